//! The examples, which check their own results.

#[path = "../../examples/bfs.rs"]
mod bfs;
#[path = "../../examples/histogram.rs"]
mod histogram;
#[path = "../../examples/index_gather.rs"]
mod index_gather;
#[allow(dead_code, reason = "its `main` would read the test's arguments")]
#[path = "../../examples/kmers.rs"]
mod kmers;

use std::collections::HashSet;

use oxshmem::ErrorKind;

use crate::common::{Launch, assert_error, in_job, pattern};

#[test]
fn the_examples_get_their_results_right() {
    for example in [bfs::main, histogram::main, index_gather::main] {
        Launch::mapped(2).run(|| example().unwrap());
    }
}

/// The lesser of a k-mer and its reverse complement.
fn canonical(kmer: &[u8]) -> Vec<u8> {
    let complement = |base: &u8| b"TGCA"[b"ACGT".iter().position(|b| b == base).unwrap()];
    kmer.to_vec().min(kmer.iter().rev().map(complement).collect())
}

#[test]
fn the_kmers_of_a_fasta_file_are_counted_once_each() {
    in_job(&Launch::mapped(3), |world| {
        // Longer than one PE's piece, with an unknown base, and partly repeated in lower case.
        let mut long = Vec::from_iter(pattern(1, 70_000).iter().map(|n| b"ACGT"[*n as usize % 4]));
        long[500] = b'N';
        let records = [long.clone(), long[..900].to_ascii_lowercase(), b"ACGT".to_vec()];
        let fasta = records.iter().flat_map(|bases| {
            [&b">name"[..]].into_iter().chain(bases.chunks(60)).flat_map(|line| [line, b"\n"])
        });
        let path = format!("{}/kmers-{}.fa", env!("CARGO_TARGET_TMPDIR"), std::process::id());
        std::fs::write(&path, Vec::from_iter(fasta).concat())?;
        let counted = kmers::count(world, Some(&path))?;
        std::fs::remove_file(&path)?;

        let kmers = long.windows(21).chain(long[..900].windows(21));
        let kmers = Vec::from_iter(kmers.filter(|kmer| !kmer.contains(&b'N')).map(canonical));
        assert_eq!(counted, (kmers.len() as u64, HashSet::<_>::from_iter(&kmers).len()));

        assert!(kmers::count(world, None)?.0 > 0);
        assert_error(kmers::count(world, Some(&path)), ErrorKind::Other, &["cannot read", &path]);
        Ok(())
    });
}
