//! Collectives on a stream at 2, 4 and 8 PEs, with one GPU split evenly between them: sums against
//! PyTorch's symmetric memory, and the others against the driver's copy.

use std::path::Path;
use std::process::Command;

use oxshmem_harness::Launch;

use crate::error::Result;
use crate::jobs::{self, Figures, Job};
use crate::programs::Ours;
use crate::repository;
use crate::row::{Row, size};

/// The most that PyTorch's kernels use.
const PEER_BLOCKS: &str = "24";
/// The sizes that have rows of their own, as powers of two.
const SHOWN: [u32; 6] = [10, 14, 17, 20, 23, 26];

/// Whether `python3` has a PyTorch that sees a GPU.
pub fn has_pytorch() -> bool {
    let script = "import sys, torch; sys.exit(not torch.cuda.device_count())";
    let run = Command::new("python3").args(["-c", script]).output();
    run.is_ok_and(|run| run.status.success())
}

/// `folder` is for the peer's ranks to meet in.
pub fn compare(ours: &Ours, folder: &Path) -> Result<Vec<Row>> {
    let (oxshmem, bench) = (ours.get("oxshmem")?.display().to_string(), ours.get("streams")?);
    let (script, mut rows) =
        (repository::path("benches/python/symmetric_all_reduce.py"), Vec::new());
    for pes in [2, 4, 8] {
        let count = pes.to_string();
        let words = [&oxshmem, "run", "-n", &count, "--mps", "on", "--"];
        let launch = || Launch::through(pes, words.map(String::from));
        let meeting = folder.join(format!("pytorch-{}-{pes}", std::process::id()));
        let arguments = [script.display().to_string(), meeting.display().to_string()];
        let jobs = [
            Job::new(launch(), Path::new("python3"), &[&arguments[0], &arguments[1]]),
            Job::new(launch(), bench, &[]),
            Job::new(launch().env("OXSHMEM_GPU_COLLECTIVE_BLOCKS", PEER_BLOCKS), bench, &["sums"]),
        ];
        let figures = jobs::medians(&jobs, 1)?;
        let [theirs, free, capped] = &figures[..] else { unreachable!("one a job") };
        let all =
            figures.iter().zip(["PyTorch", "oxshmem", "capped"]).flat_map(|(figures, job)| {
                figures.0.iter().map(move |(name, time)| format!("{job}\t{name}\t{time}\n"))
            });
        std::fs::write(folder.join(format!("streams-{pes}.tsv")), String::from_iter(all))?;
        rows.extend(sums(pes, theirs, free, capped)?);
        rows.extend(exchanges(pes, free)?);
    }
    rows.sort_by(|a, b| b.group.cmp(&a.group));
    Ok(rows)
}

fn sums(pes: usize, theirs: &Figures, free: &Figures, capped: &Figures) -> Result<Vec<Row>> {
    let row = |case: String, (ours, peer)| {
        let case = format!("{case}, {pes} PEs");
        Row::new("sum on a stream, one GPU", &case, "us", ours, Some(("PyTorch", peer)))
    };
    let pair = |ours: &Figures, power: u32| -> Result<(f64, f64)> {
        let time = |figures: &Figures, name| figures.get(&format!("{name} {}", 1u64 << power));
        Ok((time(ours, "sum")?, time(theirs, "one-shot")?.min(time(theirs, "two-shot")?)))
    };
    let mut rows = Vec::new();
    for power in SHOWN {
        rows.push(row(size(1 << power), pair(free, power)?));
    }
    for (ours, how) in [(free, String::new()), (capped, format!(" on {PEER_BLOCKS} blocks"))] {
        let powers = SHOWN[0]..=SHOWN[SHOWN.len() - 1];
        let all: Vec<_> =
            powers.map(|power| Ok((power, pair(ours, power)?))).collect::<Result<_>>()?;
        let mean = |time: fn((f64, f64)) -> f64| {
            (all.iter().map(|(_, pair)| time(*pair).ln()).sum::<f64>() / all.len() as f64).exp()
        };
        let share = |(_, (ours, peer)): &&(u32, (f64, f64))| peer / ours;
        let (power, worst) =
            all.iter().min_by(|a, b| share(a).total_cmp(&share(b))).expect("sizes");
        rows.push(row(format!("mean{how}"), (mean(|pair| pair.0), mean(|pair| pair.1))));
        rows.push(row(format!("worst{how}: {}", size(1 << power)), *worst));
    }
    Ok(rows)
}

fn exchanges(pes: usize, ours: &Figures) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for name in ["all-gather", "reduce-scatter", "alltoall"] {
        for bytes in [8 << 20, 64 << 20] {
            let (case, copy) =
                (format!("{name} {}, {pes} PEs", size(bytes)), ours.get(&format!("copy {bytes}"))?);
            let (time, peer) = (ours.get(&format!("{name} {bytes}"))?, ("the driver's copy", copy));
            rows.push(Row::new("exchanges on a stream, one GPU", &case, "us", time, Some(peer)));
        }
    }
    Ok(rows)
}
