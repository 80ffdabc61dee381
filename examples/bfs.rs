//! Breadth-first search of a random graph whose vertices are dealt round the PEs. Channels bring the
//! edges to their owners, carry each level's frontier, and fetch the neighbours' levels for the check.
//!
//! `oxshmem run -n 4 target/release/examples/bfs`

use std::time::Instant;

use oxshmem::Op;

const VERTICES_PER_PE: usize = 1 << 16;
const EDGES_PER_PE: usize = 4 * VERTICES_PER_PE;
const UNREACHED: u32 = u32::MAX;

pub(crate) fn main() -> oxshmem::Result<()> {
    oxshmem::run(|world| {
        let (me, pes) = (world.pe(), world.pes());
        // A vertex's index on its owner, and that owner.
        let place = |vertex: usize| ((vertex / pes) as u32, vertex % pes);

        let mut random = fastrand::Rng::with_seed(me as u64);
        let edges =
            (0..EDGES_PER_PE).map(|_| [(); 2].map(|()| random.usize(..pes * VERTICES_PER_PE)));
        let both_ways = edges.flat_map(|[a, b]| [([a, b], a % pes), ([b, a], b % pes)]);
        let mut neighbours = vec![Vec::new(); VERTICES_PER_PE];
        for delivery in world.channel::<[usize; 2]>("edges")?.deliver(both_ways)? {
            let ([from, to], _) = delivery?;
            neighbours[from / pes].push(place(to));
        }

        let mut channel = world.channel::<u32>("vertices")?;
        let (mut levels, mut frontier, mut depth) =
            (vec![UNREACHED; VERTICES_PER_PE], Vec::new(), 0);
        if me == 0 {
            (levels[0], frontier) = (0, vec![0]);
        }
        let started = Instant::now();
        while world.reduce(Op::Sum, frontier.len())? > 0 {
            let last = std::mem::take(&mut frontier);
            let mut reached = last.iter().flat_map(|&vertex: &usize| &neighbours[vertex]);
            depth += 1;
            channel.exchange(
                |sender| reached.try_for_each(|(vertex, pe)| sender.send(vertex, *pe)),
                |&vertex, _| {
                    if levels[vertex as usize] == UNREACHED {
                        levels[vertex as usize] = depth;
                        frontier.push(vertex as usize);
                    }
                    Ok(())
                },
            )?;
        }
        let elapsed = started.elapsed();

        // Every vertex but the first must lie one level beyond its nearest neighbour.
        let mut theirs = vec![0; neighbours.iter().map(Vec::len).sum()];
        channel.ask(&mut theirs, neighbours.iter().flatten().copied(), |&v| levels[v as usize])?;
        let mut theirs = theirs.into_iter();
        for (vertex, neighbours) in neighbours.iter().enumerate() {
            let nearest = theirs.by_ref().take(neighbours.len()).min().unwrap_or(UNREACHED);
            let expected = if (me, vertex) == (0, 0) { 0 } else { nearest.saturating_add(1) };
            assert_eq!(levels[vertex], expected, "vertex {vertex} of PE {me}");
        }

        let reached = levels.iter().filter(|level| **level != UNREACHED).count();
        let reached = world.reduce(Op::Sum, reached)?;
        if me == 0 {
            println!("reached {reached} vertices on {depth} levels in {elapsed:.1?}");
        }
        Ok(())
    })
}
