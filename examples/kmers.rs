//! Counts the 21-mers of DNA sequences in a hash table that is spread over all PEs. A k-mer and its
//! reverse complement count as one. With no file, it makes up reads of a random genome.
//!
//! `oxshmem run -n 4 target/release/examples/kmers [FASTA_OR_FASTQ[.gz]]`

use std::time::Instant;

use needletail::Sequence;
use oxshmem::{Error, ErrorKind, Op, Result, World};
use rustc_hash::FxHashMap;

const K: usize = 21;
/// PEs take turns at pieces of this many k-mers, so that they share even one long chromosome.
const PIECE: usize = 1 << 16;

/// Gives `each` this PE's share of the file's bases.
fn read(
    path: &str,
    me: usize,
    pes: usize,
    mut each: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let unreadable = |why| Error::new(ErrorKind::Other, format!("cannot read {path}: {why}"));
    let (mut reader, mut turn) = (needletail::parse_fastx_file(path).map_err(unreadable)?, 0);
    while let Some(record) = reader.next() {
        let record = record.map_err(unreadable)?;
        let bases = record.seq();
        for start in (0..bases.len()).step_by(PIECE) {
            if turn % pes == me {
                each(&bases[start..bases.len().min(start + PIECE + K - 1)])?;
            }
            turn += 1;
        }
    }
    Ok(())
}

/// This PE's share of the reads that cover a random genome ten times.
fn made_up_reads(me: usize, pes: usize) -> Vec<Vec<u8>> {
    const GENOME: usize = if cfg!(debug_assertions) { 20_000 } else { 4_000_000 };
    const READ: usize = 150;
    let mut random = fastrand::Rng::with_seed(1);
    let genome = Vec::from_iter((0..GENOME).map(|_| b"ACGT"[random.usize(..4)]));
    let starts = Vec::from_iter((0..10 * GENOME / READ).map(|_| random.usize(..GENOME - READ)));
    starts.iter().skip(me).step_by(pes).map(|&start| genome[start..][..READ].to_vec()).collect()
}

/// Gives how many k-mers the file has, and how many of them are distinct.
pub(crate) fn count(world: &World<'_>, path: Option<&str>) -> Result<(u64, usize)> {
    let (me, pes) = (world.pe(), world.pes());
    let reads = if path.is_none() { made_up_reads(me, pes) } else { Vec::new() };
    let owner = |kmer: u64| ((kmer.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize * pes) >> 32;
    let (mut counts, mut sent_sum) = (FxHashMap::<u64, u64>::default(), 0u64);
    let mut channel = world.channel::<u64>("k-mers")?;

    let started = Instant::now();
    channel.exchange(
        |sender| {
            let mut send = |bases: &[u8]| {
                bases.bit_kmers(K as u8, true).try_for_each(|(_, (kmer, _), _)| {
                    sent_sum = sent_sum.wrapping_add(kmer);
                    sender.send(&kmer, owner(kmer))
                })
            };
            match path {
                Some(path) => read(path, me, pes, send),
                None => reads.iter().try_for_each(|read| send(read)),
            }
        },
        |&kmer, _| {
            *counts.entry(kmer).or_default() += 1;
            Ok(())
        },
    )?;
    let elapsed = started.elapsed();

    // What the tables hold must add up to what was sent.
    let held = counts.iter().map(|(kmer, count)| kmer.wrapping_mul(*count));
    let missing = held.fold(sent_sum, u64::wrapping_sub);
    assert_eq!(world.reduce(Op::Sum, missing)?, 0, "k-mers have been lost");
    let total = world.reduce(Op::Sum, counts.values().sum::<u64>())?;
    let distinct = world.reduce(Op::Sum, counts.len())?;
    if me == 0 {
        println!("counted {total} {K}-mers, {distinct} of them distinct, in {elapsed:.1?}");
    }
    Ok((total, distinct))
}

fn main() -> Result<()> {
    let path = std::env::args().nth(1);
    oxshmem::run(|world| count(world, path.as_deref()).map(drop))
}
