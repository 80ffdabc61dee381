//! Measures oxshmem beside the peers that are installed, and writes the results as tables, JSON and a
//! chart. `scripts/compare` starts it.

mod chart;
mod error;
mod jobs;
mod kernels;
mod manual;
mod measure;
mod nccl;
mod network;
mod programs;
mod repository;
mod row;
mod streams;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};

use error::Result;
use measure::{Comparison, Setup};

/// Compares oxshmem with whichever peers are installed. Set NVSHMEM_HOME to compare kernels, and NCCL_HOME
/// for streams across nodes.
#[derive(Parser)]
#[command(name = "scripts/compare")]
struct Args {
    /// Where to write comparisons.{tsv,json,svg} and limits.{json,svg} [default: target/compare]
    folder: Option<PathBuf>,
    /// How many PEs the collectives, the programs and the kernels have
    #[arg(default_value_t = 2, value_parser = clap::value_parser!(u16).range(2..))]
    pes: u16,
    /// Run only these comparisons
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    only: Vec<Comparison>,
    /// Take our programs from this folder, in place of building them: oxshmem, gups, bucket_sort,
    /// collectives, irregular, network, startup, streams, jacobi and experts
    #[arg(long, value_name = "FOLDER")]
    programs: Option<PathBuf>,
    /// Run each job once, briefly and unoptimized, to see that it works. Its figures mean nothing
    #[arg(long, conflicts_with = "docs")]
    check: bool,
    /// Run each job this many times, and take the median [default: 5, or 3 on a GPU]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// Also put the results into docs/figures.tsv, and redraw the manual's tables and chart from that
    #[arg(long)]
    docs: bool,
    /// Measure nothing, and only redraw the manual's tables and chart
    #[arg(long, exclusive = true)]
    redraw: bool,
}

fn main() -> ExitCode {
    match run(Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("compare: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: Args) -> Result<()> {
    if args.redraw {
        return manual::update(&[]);
    }
    let folder = args.folder.unwrap_or_else(|| repository::path("target/compare"));
    fs::create_dir_all(&folder).map_err(|why| format!("{}: {why}", folder.display()))?;
    let mut setup =
        Setup::new(&fs::canonicalize(&folder)?, args.pes.into(), args.programs, args.check)?;
    setup.rounds = args.rounds.map(usize::from).or(args.check.then_some(1));
    let chosen = if args.only.is_empty() { Comparison::value_variants() } else { &args.only };

    // One comparison that fails does not cost the results of the others.
    let (mut rows, mut failures) = (Vec::new(), 0);
    for comparison in chosen {
        match setup.measure(*comparison) {
            Ok(new) => {
                print!("{}", row::to_tsv(&new));
                rows.extend(new);
            }
            Err(error) => {
                eprintln!("compare: {comparison:?} failed: {error}");
                failures += 1;
            }
        }
    }
    fs::write(folder.join("comparisons.tsv"), row::to_tsv(&rows))?;
    fs::write(folder.join("comparisons.json"), format!("{:#}\n", row::to_json(&rows)))?;
    fs::write(folder.join("comparisons.svg"), chart::every_case(&rows)?)?;
    if args.docs {
        manual::update(&rows)?;
    }
    eprintln!("compare: the results are in {}", folder.display());
    if failures > 0 { Err(format!("{failures} comparisons failed").into()) } else { Ok(()) }
}
