//! Random access: every PE exclusive-ors random numbers into random words of one large table that is
//! spread over all PEs. The figures are billions of updates a second (GUPS), with a call for each update
//! and with one call for all.
//!
//! `oxshmem run -n 2 target/release/examples/gups [LOG2_WORDS_PER_PE [UPDATES_PER_PE]]`

use std::time::Instant;

/// A PE's updates, each a word, a value and a PE.
fn updates(
    seed: usize,
    count: usize,
    words: usize,
    pes: usize,
) -> impl Iterator<Item = (usize, u64, usize)> {
    let mut state = 0x9e37_79b9_7f4a_7c15u64.wrapping_mul(seed as u64 + 1);
    (0..count).map(move |_| {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        (state as usize & (words - 1), state, ((state >> 32) as usize * pes) >> 32)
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

        let one_by_one = || {
            updates(me, count, words, pes)
                .try_for_each(|(word, value, pe)| ctx.atomic_xor(table.at(word), value, pe))
        };
        let at_once = || ctx.atomic_xor_each(&table, updates(me, count, words, pes));
        let gups = |pass: &dyn Fn() -> oxshmem::Result<()>| {
            world.barrier()?;
            let started = Instant::now();
            pass()?;
            world.barrier().map(|()| (pes * count) as f64 / started.elapsed().as_secs_f64() / 1e9)
        };

        // Two passes cancel out. These bring every page in.
        gups(&one_by_one)?;
        gups(&at_once)?;
        let singly = gups(&one_by_one)?;
        let after_three = table.to_vec()?;
        let together = gups(&at_once)?;

        // Each PE replays everybody's updates to its own part.
        let mut expected = vec![0; words];
        let all = (0..pes).flat_map(|seed| updates(seed, count, words, pes));
        all.filter(|(_, _, pe)| *pe == me).for_each(|(word, value, _)| expected[word] ^= value);
        let is_zero = table.to_vec()?.iter().all(|word| *word == 0);
        assert!(after_three == expected && is_zero, "PE {me} lost updates");

        world.barrier()?;
        if me == 0 {
            println!("gups {singly:.5} one by one, {together:.5} at once");
        }
        Ok(())
    })
}
