//! The baselines of the route through the proxy: the same work in plain MPI, on private host memory.

use oxshmem_core::size::Bytes;
use oxshmem_core::{Result, error};
use oxshmem_mpi::Request;

use super::measure::{Bench, TimedLoop, rewrite, timed};
use super::mpi_world::MpiWorld;
use super::name::Name;
use super::options::WORD;
use crate::route::{Heap, Route};

/// How many sends are in flight in a stream of them.
const WINDOW: usize = 64;
/// The size of a packed message, in words.
const PACKED_WORDS: usize = 8 << 10;

/// The baseline of one row, as work for every PE.
pub fn baseline(bench: &Bench<'_>, name: Name, bytes: usize) -> Result<TimedLoop<'static>> {
    let world = MpiWorld::get().ok_or_else(|| {
        error!(Unavailable, "this route's baseline needs MPI: set OXSHMEM_PES_PER_NODE=1")
    })?;
    let (words, (sent, received)) = (bytes / WORD, name.parts(bench.world.pes()));
    if words.saturating_mul(received) > i32::MAX as usize {
        return Err(error!(Limit, "MPI cannot count {}: lower --max-size", Bytes(bytes)));
    }
    let (mut source, mut dest) = (vec![1u64; words * sent], vec![2u64; words * received]);
    let (me, partner) = (bench.world.pe(), bench.partner());
    // The library's inputs on the GPU heap are written once, so MPI's are too.
    let rewritten = if bench.heap == Heap::Host { source.len() } else { 0 };
    Ok(timed(move |count| {
        if name.is_collective() {
            for _ in 0..count {
                rewrite(name, me, rewritten, |index| source[index] = index as u64);
                collective(world, name, std::hint::black_box(&mut source), &mut dest);
            }
        } else if let Some(partner) = partner {
            pair((world, partner), name, me == 0, count, &source, &mut dest);
        }
        Ok(())
    }))
}

/// The second baseline of `message-rate` through the proxy, which packs small puts itself. The sender
/// packs each message behind its place, and the receiver copies it to that one of `slots` places,
/// whose number is a power of two.
pub fn packed(
    bench: &Bench<'_>,
    name: Name,
    route: Route,
    bytes: usize,
    slots: usize,
) -> Option<TimedLoop<'static>> {
    if name != Name::MessageRate || route != Route::Proxy {
        return None;
    }
    let world = MpiWorld::get()?;
    let (sends, partner, words) = (bench.world.pe() == 0, bench.partner(), bytes / WORD);
    let each = (PACKED_WORDS / (1 + words)).max(1);
    let (source, mut dest) = (vec![1u64; words], vec![2u64; words * slots]);
    let mut buffer = vec![0u64; each * (1 + words)];
    // A call of memcpy would cost more than one word does.
    let copy = |to: &mut [u64], from: &[u64]| match (to, from) {
        ([to], [from]) => *to = *from,
        (to, from) => to.copy_from_slice(from),
    };
    Some(timed(move |count| {
        let Some(partner) = partner else { return Ok(()) };
        for first in (0..count as usize).step_by(each) {
            let buffer = &mut buffer[..each.min(count as usize - first) * (1 + words)];
            if sends {
                for (record, message) in buffer.chunks_exact_mut(1 + words).zip(first..) {
                    record[0] = ((message & (slots - 1)) * words) as u64;
                    copy(&mut record[1..], &source);
                }
                world.send(buffer, partner);
            } else {
                world.receive(buffer, partner);
                for record in buffer.chunks_exact(1 + words) {
                    copy(&mut dest[record[0] as usize..][..words], &record[1..]);
                }
            }
        }
        std::hint::black_box(&mut dest);
        Ok(())
    }))
}

fn collective(world: MpiWorld, name: Name, source: &mut [u64], dest: &mut [u64]) {
    match name {
        Name::Broadcast => world.broadcast(source),
        Name::Reduce => world.sum(source, dest),
        Name::Fcollect | Name::Alltoall => world.gather(source, dest, name == Name::Alltoall),
        _ => world.barrier(),
    }
}

fn pair(
    (world, other): (MpiWorld, usize),
    name: Name,
    leads: bool,
    count: u64,
    source: &[u64],
    dest: &mut [u64],
) {
    let words = source.len();
    let (there, back) = match name {
        Name::PutLatency => (words, 0),
        Name::GetLatency => (0, words),
        Name::PingPong | Name::Atomics => (words, words),
        _ => {
            return stream(
                (world, other),
                leads != (name == Name::GetBandwidth),
                count,
                source,
                dest,
            );
        }
    };
    for _ in 0..count {
        if leads {
            world.send(&source[..there], other);
            world.receive(&mut dest[..back], other);
        } else {
            world.receive(&mut dest[..there], other);
            world.send(&source[..back], other);
        }
    }
}

/// The slower PE's time counts, so the end needs no answer.
fn stream(
    (world, other): (MpiWorld, usize),
    sends: bool,
    count: u64,
    source: &[u64],
    dest: &mut [u64],
) {
    if !sends {
        return (0..count).for_each(|_| world.receive(dest, other));
    }
    let mut requests = [Request::default(); WINDOW];
    for left in (1..=count as usize).rev().step_by(WINDOW) {
        world.send_many(source, other, &mut requests[..left.min(WINDOW)]);
    }
}
