//! The rows of `benches/network`, which runs by each transport beside that transport alone.

use crate::error::Result;
use crate::jobs::Figures;
use crate::row::Row;

const ROUND_TRIP: &[&str] = &["MPI round trip", "libfabric round trip"];
const WAKING: &[&str] = &[
    "MPI round trip",
    "libfabric round trip",
    "MPI round trip after a pause",
    "libfabric round trip after a pause",
    "UDP echo by a sleeping thread",
];

/// Our figure, its unit, and the figures to put beside it. A transport has only some of those.
const CASES: &[(&str, &str, &[&str])] = &[
    ("get 8 B", "µs", ROUND_TRIP),
    ("fetch-add", "µs", ROUND_TRIP),
    ("put 8 B and quiet", "µs", ROUND_TRIP),
    ("round trip polled with plain loads", "µs", &["round trip polled in the library"]),
    ("scattered 8-byte puts", "million/s", &["MPI_Put 8 B", "packed MPI_Send of puts", BY_MPI]),
    ("scattered adds", "million/s", &["packed MPI_Send of adds", BY_MPI]),
    ("scattered 64-byte puts", "million/s", &[BY_MPI]),
    ("scattered non-blocking gets", "million/s", &[BY_MPI]),
    ("scattered non-blocking fetch-adds", "million/s", &[BY_MPI]),
    ("fetch-add by each of 4 threads", "µs", ROUND_TRIP),
    (
        "put 64 KiB and quiet",
        "GB/s",
        &["MPI_Put 64 KiB", "MPI_Send 64 KiB", "fi_write 64 KiB", "fi_tsend 64 KiB"],
    ),
    (
        "put 4 MiB and quiet",
        "GB/s",
        &["MPI_Put 4 MiB", "MPI_Send 4 MiB", "fi_write 4 MiB", "fi_tsend 4 MiB"],
    ),
    ("get 4 MiB", "GB/s", &["MPI_Send 4 MiB", "fi_read 4 MiB"]),
    ("fetch-add beside another context's bulk puts, mean", "µs", &[]),
    ("fetch-add on a sleeping target, median", "µs", WAKING),
    ("fetch-add on a sleeping target, 99th percentile", "µs", &[]),
    ("fetch-add on a computing target, median", "µs", WAKING),
    ("fetch-add on a computing target, 99th percentile", "µs", &[]),
    ("an idle PE", "% of a core", &[]),
];

/// Stands for the same case by our other transport.
const BY_MPI: &str = "oxshmem by MPI";

/// The table of one transport. A peer is a figure of the `bare` transport, or another of `ours`.
pub fn rows(
    group: &str,
    (ours, bare): (&Figures, &Figures),
    by_mpi: Option<&Figures>,
) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (case, unit, peers) in CASES {
        let figure = |peer: &str| match peer {
            BY_MPI => by_mpi?.get(case).ok(),
            _ => bare.get(peer).or_else(|_| ours.get(peer)).ok(),
        };
        let mut peers: Vec<_> =
            peers.iter().filter_map(|peer| figure(peer).map(|n| Some((*peer, n)))).collect();
        peers.extend(peers.is_empty().then_some(None));
        let value = ours.get(case)?;
        rows.extend(peers.into_iter().map(|peer| Row::new(group, case, unit, value, peer)));
    }
    Ok(rows)
}
