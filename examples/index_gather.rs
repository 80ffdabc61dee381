//! Index gather: every PE reads random elements of a table that is spread over all PEs, in two ways. A
//! batch of gets reads a symmetric array, and needs nothing of the other PEs. Requests on a channel are
//! answered by the owner's own code, so they suit any table, such as a hash map.
//!
//! `oxshmem run -n 4 target/release/examples/index_gather`

use std::time::Instant;

const READS_PER_PE: usize = 1 << 20;
const ELEMENTS_PER_PE: usize = 10_000;

fn element(index: usize, pe: usize) -> u64 {
    (pe * ELEMENTS_PER_PE + index + 1) as u64
}

pub(crate) fn main() -> oxshmem::Result<()> {
    oxshmem::run(|world| {
        let (me, pes) = (world.pe(), world.pes());
        let mut random = fastrand::Rng::with_seed(me as u64);
        let place = |_| (random.usize(..ELEMENTS_PER_PE), random.usize(..pes));
        let places = Vec::from_iter((0..READS_PER_PE).map(place));
        let mine = Vec::from_iter((0..ELEMENTS_PER_PE).map(|index| element(index, me)));
        let [mut got, mut replies] = [1, 2].map(|fill| vec![fill; READS_PER_PE]);

        let table = world.alloc::<u64>(ELEMENTS_PER_PE)?;
        table.view(..).copy_from(&mine)?;
        world.barrier()?;
        let started = Instant::now();
        world.ctx()?.get_each(&mut got, &table, places.iter().copied())?;
        let by_gets = started.elapsed();

        let mut channel = world.channel::<u32>("indices")?;
        let requests = places.iter().map(|&(index, pe)| (index as u32, pe));
        let started = Instant::now();
        channel.ask(&mut replies, requests, |&index| mine[index as usize])?;
        let by_requests = started.elapsed();

        let expected = Vec::from_iter(places.iter().map(|&(index, pe)| element(index, pe)));
        assert!(got == expected && replies == expected, "PE {me} has read wrong elements");
        world.barrier()?;
        if me == 0 {
            let reads = pes * READS_PER_PE;
            println!(
                "read {reads} elements in {by_gets:.1?} by gets, {by_requests:.1?} by requests"
            );
        }
        Ok(())
    })
}
