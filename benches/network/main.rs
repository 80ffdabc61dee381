//! The route between nodes against bare MPI, two PEs over TCP on loopback.
//!
//! `cargo bench --features mpi --bench network`, with `HARNESS_MPIRUN` naming the launcher of the MPI
//! that it is built with. Jobs of each side take turns. Bare MPI is a job of its own, so that it runs
//! at its best: with one thread, and with the window component that refuses more. `-- --tsv` prints
//! the rows that have a limit, for `scripts/compare`.

mod bare;
mod ours;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use oxshmem_harness::Launch;

const BULK_BYTES: usize = 4 << 20;
const MEDIUM_BYTES: usize = 64 << 10;
/// Small puts go to this many words, each once in a pass.
const WORDS: usize = 1 << 17;
const ROUNDS: usize = 5;

/// Our measure, its unit, and the bare measures whose best is its limit.
const ROWS: &[(&str, &str, &[&str])] = &[
    ("get 8 B", "µs", &["round trip"]),
    ("fetch-add", "µs", &["round trip"]),
    ("put 8 B and quiet", "µs", &["round trip"]),
    ("scattered 8-byte puts", "million/s", &["MPI_Put 8 B"]),
    ("scattered adds", "million/s", &["MPI_Put 8 B"]),
    ("put 64 KiB and quiet", "GB/s", &["MPI_Put 64 KiB", "MPI_Send 64 KiB"]),
    ("put 4 MiB and quiet", "GB/s", &["MPI_Put 4 MiB", "MPI_Send 4 MiB"]),
    ("get 4 MiB", "GB/s", &["MPI_Put 4 MiB", "MPI_Send 4 MiB"]),
    ("fetch-add beside another context's bulk puts, mean", "µs", &[]),
    ("fetch-add on a sleeping target, median", "µs", &[]),
    ("fetch-add on a sleeping target, 99th percentile", "µs", &[]),
    ("fetch-add on a computing target, median", "µs", &[]),
    ("fetch-add on a computing target, 99th percentile", "µs", &[]),
    ("an idle PE", "% of a core", &[]),
];

/// Holds both MPIs to TCP on loopback, with a core for each rank.
const TCP: [(&str, &str); 8] = [
    ("HYDRA_BINDING", "core"),
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "tcp,self"),
    ("OMPI_MCA_btl_tcp_if_include", "lo"),
    ("OMPI_MCA_osc", "^ucx"),
    ("MPIR_CVAR_NOLOCAL", "1"),
    ("UCX_TLS", "tcp,self"),
    ("UCX_NET_DEVICES", "lo"),
];

fn main() -> oxshmem::Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("bare") => bare::run(),
        Some("ours") => ours::run()?,
        _ => compare(),
    }
    Ok(())
}

fn compare() {
    let launch =
        TCP.into_iter().fold(Launch::nodes(2, 1), |job, (name, value)| job.env(name, value));
    let program = std::env::current_exe().expect("the program has a path");
    let mut samples = BTreeMap::<String, Vec<f64>>::new();
    for side in ["bare", "ours"].repeat(ROUNDS) {
        let outcome = launch.start(&program, [side]).finish();
        assert!(outcome.succeeded(), "{outcome}");
        for (name, value) in outcome.stdout.lines().filter_map(|line| line.split_once('\t')) {
            samples.entry(name.into()).or_default().push(value.parse().expect("a number"));
        }
    }
    let mut median = |name: &str| samples.get_mut(name).map(|values| quantile(values, 0.5));
    let tabs = std::env::args().any(|argument| argument == "--tsv");
    if !tabs {
        println!("| work | oxshmem | bare MPI | ratio |\n|---|---|---|---|");
    }
    for (name, unit, limits) in ROWS {
        let value = median(name).expect("every row is measured");
        let limits = limits.iter().filter_map(|limit| Some((median(limit)?, limit)));
        match limits.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((limit, _)) if tabs => {
                println!("between nodes\t{name}\t{unit}\tbare MPI\t{value:.2}\t{limit:.2}");
            }
            Some((limit, how)) => {
                let ratio = value / limit;
                println!("| {name} | {value:.2} {unit} | {limit:.2} ({how}) | {ratio:.2} |");
            }
            None if tabs => {}
            None => println!("| {name} | {value:.2} {unit} | | |"),
        }
    }
}

fn quantile(values: &mut [f64], fraction: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() as f64 * fraction) as usize]
}

fn micros(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e6
}

/// The median time of `work` in microseconds, over about a tenth of a second and five runs at least.
fn time(mut work: impl FnMut()) -> f64 {
    work();
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < 5 || start.elapsed() < Duration::from_millis(100) {
        times.push(micros(&mut work));
    }
    quantile(&mut times, 0.5)
}

fn report(name: &str, value: f64) {
    println!("{name}\t{value}");
}

fn gigabytes_per_second(bytes: usize, micros: f64) -> f64 {
    bytes as f64 / micros / 1e3
}

/// Visits each of [`WORDS`] once as `step` does, never two neighbours in a row.
fn scatter(step: usize) -> usize {
    step * 12_347 % WORDS
}
