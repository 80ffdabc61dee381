//! The same kernels on oxshmem and on NVSHMEM, with one GPU split evenly between the PEs.

use std::path::Path;

use oxshmem_harness::Launch;

use crate::error::Result;
use crate::jobs::{self, Job};
use crate::programs::Ours;
use crate::row::{Row, size};

/// How far the source and the destination are off alignment, in the cases that the peer measures.
const OFFSETS: [&str; 4] = ["1,0", "4,0", "0,1", "3,10"];

/// A job of ours, and how its figures find the peer's.
struct Side {
    job: Job,
    /// What the peer adds to a benchmark's name.
    suffix: String,
    helpers: bool,
}

/// `peer` is the build of `benches/nvshmem/peer.cu`. Operations between two PEs run only at two.
pub fn compare(ours: &Ours, peer: &Path, pes: usize, rounds: usize) -> Result<Vec<Row>> {
    let (oxshmem, count) = (ours.get("oxshmem")?, pes.to_string());
    let under = |subcommand: &str, rest: Vec<String>| {
        let words =
            [&oxshmem.display().to_string(), subcommand, "-n", &count, "--"].map(String::from);
        Launch::through(pes, words.into_iter().chain(rest))
            .env("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", (100 / pes).to_string())
    };
    let bench = |args: &str, suffix: &str, helpers: bool| {
        let args = format!("bench --json --heap gpu --samples 7 --sample-time 0.001 {args}");
        let launch = under("run", vec![]);
        let launch = launch.env("OXSHMEM_GPU_HELPERS", if helpers { "all" } else { "0" });
        let job = Job::new(launch, oxshmem, &args.split(' ').collect::<Vec<_>>());
        Side { job, suffix: suffix.into(), helpers }
    };
    let mut sides = vec![bench("barrier broadcast fcollect alltoall reduce", "", false)];
    let mut groups = vec!["collectives", "examples"];
    if pes == 2 {
        groups.push("pairs");
        sides.push(bench("put-latency get-latency ping-pong atomics", "", false));
        sides.push(bench("put-latency get-latency broadcast alltoall --min-size 1M", "", true));
        sides.push(bench("put-latency --min-size 64M", "", true));
        sides.push(bench("put-bandwidth get-bandwidth --min-size 64M", "", false));
        sides.extend(OFFSETS.map(|offsets| {
            let args = format!("put-bandwidth get-bandwidth --min-size 64M --offsets {offsets}");
            bench(&args, &format!("/{offsets}"), false)
        }));
    }
    let launch = under("mps", oxshmem_harness::mpirun(pes))
        .env("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "lo")
        .env("NVSHMEM_REMOTE_TRANSPORT", "none")
        .env("NVSHMEM_DISABLE_NCCL", "1");
    let example =
        |name| -> Result<Job> { Ok(Job::new(under("run", vec![]), ours.get(name)?, &[])) };
    let others = [Job::new(launch, peer, &groups), example("jacobi")?, example("experts")?];

    let figures = jobs::medians(others.iter().chain(sides.iter().map(|side| &side.job)), rounds)?;
    let [theirs, jacobi, experts, benches @ ..] = &figures[..] else { unreachable!("one a job") };
    if jacobi.get("1")? != theirs.get("jacobi/checksum 0")? {
        return Err("the Jacobi results differ".into());
    }
    let group = format!("kernels, {pes} PEs on one GPU");
    let row = |case: &str, unit, value, peer| {
        Row::new(&group, case, unit, value, Some(("NVSHMEM", peer)))
    };
    let mut rows = vec![
        row("Jacobi, a sweep of 4 rows of 1,024", "us", jacobi.get("0")?, theirs.get("jacobi 0")?),
        row("mixture of experts, a layer", "us", experts.get("0")?, theirs.get("experts 0")?),
    ];
    for (side, figures) in sides.iter().zip(benches) {
        let before = rows.len();
        for (name, value) in &figures.0 {
            let (name, bytes) = name.split_once(' ').ok_or("a figure has no size")?;
            // The peer measures fewer sizes.
            if let Ok(peer) = theirs.get(&format!("{name}{} {bytes}", side.suffix)) {
                let unit = if name.ends_with("bandwidth") { "GB/s" } else { "us" };
                rows.push(row(&side.case(name, bytes.parse()?), unit, *value, peer));
            }
        }
        if rows.len() == before {
            return Err(format!("the peer has no figure for {}", side.job.args.join(" ")).into());
        }
    }
    Ok(rows)
}

impl Side {
    fn case(&self, benchmark: &str, bytes: u64) -> String {
        let (size, op) = (size(bytes), benchmark.split('-').next().unwrap_or_default());
        let how = if self.helpers { ", with helpers" } else { "" };
        match (benchmark, bytes) {
            ("barrier", _) => "barrier".into(),
            ("put-latency", 8) => "put of one element and quiet".into(),
            ("get-latency", 8) => "get of one element".into(),
            ("ping-pong", 8) => "put with signal, round trip".into(),
            ("put-latency" | "get-latency", _) => format!("one block's {op} of {size}{how}"),
            ("put-bandwidth" | "get-bandwidth", _) => {
                format!("a grid's {op} of {size}{}", self.suffix.replace('/', ", offsets "))
            }
            ("reduce", _) => format!("sum {size}"),
            _ => match benchmark.strip_prefix("atomics/") {
                Some(atomic) => atomic.into(),
                None => format!("{benchmark} {size}{how}"),
            },
        }
    }
}
