//! Integer bucket sort: each PE owns one range of keys. PEs send every key to its owner, who sorts by
//! counting. The figure is millions of keys a second.
//!
//! A sender reserves room with a fetch-add and puts a batch there, so nobody has to count first.
//!
//! `oxshmem run -n 2 target/release/examples/bucket_sort [KEYS_PER_PE]`

use std::time::Instant;

use oxshmem::{Op, Result};

/// Each PE owns this many different keys.
const RANGE: usize = 1 << 13;
const BATCH: usize = 1024;

fn keys(pe: usize, count: usize, pes: usize) -> Vec<u32> {
    let mut state = pe as u64;
    let mut next = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (((state >> 32) * (RANGE * pes) as u64) >> 32) as u32
    };
    (0..count).map(|_| next()).collect()
}

/// Sorts keys of the range that starts at `first`.
fn counting_sort(keys: &mut [u32], first: usize) {
    let mut counts = [0u32; RANGE];
    keys.iter().for_each(|key| counts[*key as usize % RANGE] += 1);
    let mut at = 0;
    for (key, count) in (first as u32..).zip(counts) {
        keys[at..at + count as usize].fill(key);
        at += count as usize;
    }
}

fn main() -> Result<()> {
    let count: usize = std::env::args()
        .nth(1)
        .map_or(1 << 22, |text| text.parse().expect("a whole number of keys"));
    oxshmem::run(|world| {
        let (me, pes, ctx) = (world.pe(), world.pes(), world.ctx()?);
        let mine = keys(me, count, pes);
        // Keys are spread evenly. If they were not, a put beyond this room would be an error.
        let mut inbox = world.alloc::<u32>(count.saturating_add(count / 4 + BATCH))?;
        let (mut batches, mut seconds, mut received) = (vec![([0; BATCH], 0); pes], Vec::new(), 0);

        for _ in 0..7 {
            let used = world.atomic(0usize)?;
            let started = Instant::now();
            let send = |batch: &[u32], pe: usize| {
                let at = ctx.atomic_fetch_add(&used, batch.len(), pe)?;
                ctx.put(inbox.try_view(at..at + batch.len())?, batch, pe)
            };
            for &key in &mine {
                let pe = key as usize / RANGE;
                let (batch, len) = &mut batches[pe];
                let slot = *len % BATCH;
                (batch[slot], *len) = (key, slot + 1);
                if slot + 1 == BATCH {
                    send(batch, pe)?;
                }
            }
            for (pe, (batch, len)) in batches.iter_mut().enumerate() {
                send(&batch[..std::mem::take(len) % BATCH], pe)?;
            }
            world.barrier()?;
            received = used.load()?;
            world
                .exclusive(&mut inbox, |inbox| counting_sort(&mut inbox[..received], me * RANGE))?;
            seconds.push(started.elapsed().as_secs_f64());
        }

        let sorted = inbox.view(..received).to_vec()?;
        let digest = |keys: &[u32]| {
            keys.iter().fold(0u64, |sum, key| sum.wrapping_add((u64::from(*key) + 1).pow(2)))
        };
        assert!(sorted.is_sorted() && sorted.iter().all(|key| *key as usize / RANGE == me));
        assert_eq!(world.reduce(Op::Sum, digest(&sorted))?, world.reduce(Op::Sum, digest(&mine))?);
        seconds.sort_by(f64::total_cmp);
        if me == 0 {
            println!("mkeys {:.1}", (pes * count) as f64 / seconds[seconds.len() / 2] / 1e6);
        }
        Ok(())
    })
}
