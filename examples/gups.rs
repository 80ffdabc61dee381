//! Random access: every PE exclusive-ors random numbers into random words of one large table that is
//! spread over all PEs. The figure is billions of updates a second (GUPS).
//!
//! `oxshmem run -n 2 target/release/examples/gups [LOG2_WORDS_PER_PE [UPDATES_PER_PE]]`

use std::time::Instant;

/// A PE's updates, each a value with the PE and the word that it goes to.
fn updates(
    seed: usize,
    count: usize,
    words: usize,
    pes: usize,
) -> impl Iterator<Item = (u64, usize, usize)> {
    let mut state = 0x9e37_79b9_7f4a_7c15u64.wrapping_mul(seed as u64 + 1);
    (0..count).map(move |_| {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        (state, ((state >> 32) as usize * pes) >> 32, state as usize & (words - 1))
    })
}

fn argument(index: usize, default: usize) -> usize {
    std::env::args()
        .nth(index)
        .map_or(default, |text| text.parse().expect("arguments are whole numbers"))
}

fn main() -> oxshmem::Result<()> {
    let words = 1 << argument(1, 20).min(32);
    let count = argument(2, 4 * words);
    oxshmem::run(|world| {
        let (me, pes) = (world.pe(), world.pes());
        let table = world.atomics::<u64>(words)?;
        let ctx = world.ctx()?;

        // The first two passes cancel out, and bring every page in.
        let mut seconds = 0.0;
        for _ in 0..3 {
            world.barrier()?;
            let started = Instant::now();
            for (value, pe, word) in updates(me, count, words, pes) {
                ctx.atomic_xor(table.at(word), value, pe)?;
            }
            world.barrier()?;
            seconds = started.elapsed().as_secs_f64();
        }

        // Each PE replays everybody's updates to its own part, which must bring it back to zero.
        let mut mine = table.to_vec()?;
        let all = (0..pes).flat_map(|seed| updates(seed, count, words, pes));
        all.filter(|(_, pe, _)| *pe == me).for_each(|(value, _, word)| mine[word] ^= value);
        assert!(mine.iter().all(|word| *word == 0), "PE {me} lost updates");

        world.barrier()?;
        if me == 0 {
            println!("gups {:.5}", (pes * count) as f64 / seconds / 1e9);
        }
        Ok(())
    })
}
