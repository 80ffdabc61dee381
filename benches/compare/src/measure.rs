//! The comparisons: which jobs each one runs, and which of their figures make a row.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use oxshmem_harness::Launch;
use serde_json::Value;

use crate::error::Result;
use crate::jobs::{self, Figures, Job, Layout};
use crate::programs::{self, Mpi, Ours};
use crate::row::{Row, size};
use crate::{kernels, nccl, network, streams};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Comparison {
    /// `oxshmem bench all`: one node, against bare instructions
    Mapped,
    /// A put through the proxy, against MPI on shared memory
    Proxy,
    /// An empty job
    Startup,
    /// Collectives on one node, against each MPI
    Collectives,
    /// Collectives over TCP, against each MPI
    CollectivesTcp,
    /// The same on four nodes of four PEs, with each MPI on shared memory within a node
    CollectivesNodes,
    /// The barrier and an 8-byte sum from C, back to back, against Open MPI's OpenSHMEM
    CollectivesC,
    /// The barrier, with eight PEs on two cores
    Oversubscribed,
    /// Random access and the bucket sort
    Programs,
    /// The histogram and the index gather, against `MPI_Alltoallv`
    Irregular,
    /// Puts, gets and atomics over TCP, by MPI and by libfabric, against each of those alone
    Network,
    /// Kernels, against NVSHMEM
    Kernels,
    /// Collectives on a stream at 2, 4 and 8 PEs, against PyTorch and the driver's copy
    Streams,
    /// A sum on a stream over TCP, at two and four nodes, against NCCL
    StreamsTcp,
}

/// What the comparisons of one run share.
pub struct Setup {
    folder: PathBuf,
    pes: usize,
    /// Only see that everything works.
    check: bool,
    /// How often each job runs, if not as often as is usual for it.
    pub rounds: Option<usize>,
    ours: Ours,
    /// The first is the one that we are built with.
    mpis: Vec<Mpi>,
}

impl Setup {
    pub fn new(folder: &Path, pes: usize, built: Option<PathBuf>, check: bool) -> Result<Self> {
        let mpis = Mpi::installed();
        if mpis.first().is_some_and(|mpi| mpi.oshcc().is_none()) {
            eprintln!("compare: skipping Open MPI's OpenSHMEM, whose oshcc is not in PATH");
        }
        let ours = match built {
            Some(folder) => Ours::in_folder(&folder)?,
            None => Ours::build(!mpis.is_empty(), streams::has_pytorch(), !check)?,
        };
        Ok(Self { folder: folder.into(), pes, check, rounds: None, ours, mpis })
    }

    pub fn measure(&self, comparison: Comparison) -> Result<Vec<Row>> {
        let skip = |why| {
            eprintln!("compare: skipping {comparison:?}, since {why}");
            Ok(Vec::new())
        };
        let pes = self.pes;
        match comparison {
            Comparison::Mapped => self.mapped(),
            Comparison::Streams if !streams::has_pytorch() => skip("no PyTorch sees a GPU"),
            Comparison::Streams => streams::compare(&self.ours, &self.folder),
            _ if self.mpis.is_empty() => skip("no MPI is installed"),
            Comparison::Proxy => self.proxy(),
            Comparison::Startup => self.startup(),
            Comparison::Collectives => self.collectives(
                &format!("collectives, {pes} PEs on one node"),
                pes,
                Layout::OneNode,
            ),
            Comparison::CollectivesTcp => self.collectives(
                &format!("collectives, {pes} PEs over loopback TCP"),
                pes,
                Layout::Tcp,
            ),
            Comparison::CollectivesNodes if std::thread::available_parallelism()?.get() < 16 => {
                skip("it needs 16 cores")
            }
            Comparison::CollectivesNodes => self.collectives(
                "collectives, 4 nodes of 4 PEs over loopback TCP",
                16,
                Layout::Fours,
            ),
            Comparison::CollectivesC => {
                match (std::env::var_os("OXSHMEM_HOME"), self.mpis[0].oshcc()) {
                    (Some(home), Some(oshcc)) => self.collectives_in_c(Path::new(&home), &oshcc),
                    _ => skip(
                        "it needs Open MPI's oshcc in PATH, and OXSHMEM_HOME to name where ours is installed",
                    ),
                }
            }
            Comparison::Oversubscribed => self.collectives("8 PEs on 2 cores", 8, Layout::TwoCores),
            Comparison::Programs => self.programs(),
            Comparison::Irregular => self.irregular(),
            Comparison::Network => self.network(),
            Comparison::Kernels => match programs::nvshmem_home() {
                Some(home) => self.kernels(&home),
                None => skip("NVSHMEM_HOME is not set"),
            },
            Comparison::StreamsTcp => match programs::home("NCCL_HOME") {
                Some(home) => self.streams_over_tcp(&home),
                None => skip("NCCL_HOME is not set"),
            },
        }
    }

    fn kernels(&self, nvshmem: &Path) -> Result<Vec<Row>> {
        let peer = self.folder.join("nvshmem-peer");
        programs::nvshmem_peer(nvshmem, &self.mpis[0], &peer)?;
        kernels::compare(&self.ours, &peer, self.pes, self.rounds.unwrap_or(3))
    }

    fn streams_over_tcp(&self, nccl: &Path) -> Result<Vec<Row>> {
        let (peer, calls) = (self.folder.join("nccl-peer"), if self.check { "1" } else { "100" });
        nccl::build(nccl, &self.mpis[0], &peer)?;
        nccl::compare(&self.ours, &peer, calls, self.rounds.unwrap_or(3))
    }

    fn medians(&self, jobs: &[Job]) -> Result<Vec<Figures>> {
        jobs::medians(jobs, self.rounds.unwrap_or(5))
    }

    fn our_job(&self, name: &str, pes: usize, layout: Layout, args: &[&str]) -> Result<Job> {
        Ok(Job::new(layout.launch(pes, oxshmem_harness::mpirun(pes)), self.ours.get(name)?, args))
    }

    /// Compiles a peer's program, and gives a job of it under the launcher of `mpi`.
    fn peer_job(
        &self,
        mpi: &Mpi,
        source: PeerProgram,
        pes: usize,
        layout: Layout,
        args: &[&str],
    ) -> Result<Job> {
        let (compiler, name, defines) = match source {
            PeerProgram::Mpi(name, defines) => (&*mpi.mpicc, name, defines),
            PeerProgram::Shmem(name, oshcc) => (oshcc, name, &[][..]),
        };
        let program =
            self.folder.join(format!("{name}-{}-{}", defines.concat(), mpi.name).replace(' ', ""));
        programs::peer(compiler, name, defines, &program)?;
        let mut mpirun = vec![mpi.mpirun.display().to_string(), "-n".into(), pes.to_string()];
        if let PeerProgram::Mpi(..) = source {
            let launch = layout.launch_peer(pes, mpirun, mpi.name.starts_with("MPICH"));
            return Ok(Job::new(launch, &program, args));
        }
        // Open MPI 4.1's OpenSHMEM may crash at the start with random addresses, or with a small
        // /dev/shm, which UCX's other shared-memory transport does not use. It always crashes at exit.
        mpirun.extend(["setarch".into(), "-R".into()]);
        let launch = layout.launch(pes, mpirun).env("UCX_TLS", "^posix");
        Ok(Job { crashes_at_exit: true, ..Job::new(launch, &program, args) })
    }

    /// Runs `oxshmem bench`, and gives its JSON.
    fn bench(&self, launch: Launch, args: &[&str]) -> Result<String> {
        let brief: &[&str] = &["--samples=1", "--sample-time=0.0001", "--max-size=4k"];
        let args = [&["bench", "--json"][..], args, if self.check { brief } else { &[] }].concat();
        Job::new(launch, self.ours.get("oxshmem")?, &args).output()
    }

    /// The rows of a report of `oxshmem bench` that have one of `sizes`.
    fn bench_rows(group: &str, report: &Value, sizes: &[u64]) -> Result<Vec<Row>> {
        let text = |field: &str| report[field].as_str().ok_or(format!("no {field} in {report}"));
        let (name, unit) = (text("benchmark")?, text("unit")?);
        let baseline = if text("route")? == "mapped" { "bare instructions" } else { "bare MPI" };
        let mut rows = Vec::new();
        for one in report["rows"].as_array().ok_or("a report has no rows")? {
            let (Some(bytes), Some(value), Some(theirs)) =
                (one["bytes"].as_u64(), one["value"].as_f64(), one["limit"].as_f64())
            else {
                return Err(format!("{one} is not a row").into());
            };
            let case = match (one["op"].as_str(), bytes) {
                (Some(op), _) => op.to_owned(),
                (None, 0) => name.to_owned(),
                (None, _) => format!("{name} {}", size(bytes)),
            };
            let (unit, scale) = if unit == "us" && value < 1.0 { ("ns", 1e3) } else { (unit, 1.0) };
            if sizes.contains(&bytes) {
                rows.push(Row::new(
                    group,
                    &case,
                    unit,
                    value * scale,
                    Some((baseline, theirs * scale)),
                ));
            }
        }
        Ok(rows)
    }

    fn mapped(&self) -> Result<Vec<Row>> {
        let plot = format!("--plot={}", self.folder.join("limits.svg").display());
        let json =
            self.bench(Launch::through(1, ["env"]), &["all", "-n", &self.pes.to_string(), &plot])?;
        std::fs::write(self.folder.join("limits.json"), &json)?;
        let (group, mut rows) =
            (format!("{} PEs on one node, against bare hardware", self.pes), Vec::new());
        for report in serde_json::from_str::<Vec<Value>>(&json)? {
            let sizes: &[u64] = match report["benchmark"].as_str().unwrap_or_default() {
                "put-bandwidth" | "get-bandwidth" => &[4 << 10, 1 << 20, 64 << 20],
                "broadcast" | "reduce" | "fcollect" | "alltoall" => &[],
                _ => &[0, 8],
            };
            rows.extend(Self::bench_rows(&group, &report, sizes)?);
        }
        Ok(rows)
    }

    fn proxy(&self) -> Result<Vec<Row>> {
        let launch = Layout::OneNode.launch(2, oxshmem_harness::mpirun(2));
        let json = self.bench(launch.env("OXSHMEM_PES_PER_NODE", "1"), &["put-latency"])?;
        let group = "the proxy, with MPI on shared memory";
        Self::bench_rows(group, &serde_json::from_str(&json)?, &[8, 4 << 10, 1 << 20])
    }

    fn startup(&self) -> Result<Vec<Row>> {
        let (oxshmem, program) = (self.ours.get("oxshmem")?, self.ours.get("startup")?);
        // Not through the harness, which polls for a job's end.
        let milliseconds = |launcher: &Path, before: &[&str], part: &str| -> Result<f64> {
            let mut command = Command::new("timeout");
            command.arg("60").arg(launcher).args(before).args(["-n", "2"]).arg(program).arg(part);
            let started = Instant::now();
            programs::output(&mut command)?;
            Ok(started.elapsed().as_secs_f64() * 1e3)
        };
        let mut times = [const { Vec::new() }; 3];
        for _ in 0..if self.check { 1 } else { 11 } {
            times[0].push(milliseconds(oxshmem, &["run"], "empty")?);
            times[1].push(milliseconds(&self.mpis[0].mpirun, &[], "empty")?);
            times[2].push(milliseconds(&self.mpis[0].mpirun, &[], "empty-mpi")?);
        }
        let [ours, under_mpirun, peer] = times.map(jobs::median);
        let resident = self.medians(&[Job::new(Launch::mapped(2), program, &["idle"])])?;
        let (group, peer) = ("an empty job of 2 PEs", Some(("an empty MPI program", peer)));
        Ok(vec![
            Row::new(group, "started by oxshmem run", "ms", ours, peer),
            Row::new(group, "started by mpirun", "ms", under_mpirun, peer),
            Row::new(
                group,
                "resident memory of a PE",
                "MiB",
                resident[0].get("resident KiB")? / 1024.0,
                None,
            ),
        ])
    }

    fn collectives(&self, group: &str, pes: usize, layout: Layout) -> Result<Vec<Row>> {
        // MPICH cannot be told to yield, and would spin for whole time slices.
        let (mode, mpis) = match layout {
            Layout::TwoCores => ("barriers", &self.mpis[..1]),
            Layout::OneNode => ("all", &self.mpis[..]),
            Layout::Tcp | Layout::TcpUnbound | Layout::Fours => ("long", &self.mpis[..]),
        };
        let args = [mode, if self.check { "1" } else { "100" }];
        let (mut jobs, mut peers) =
            (vec![self.our_job("collectives", pes, layout, &args)?], Vec::new());
        // Open MPI 5 starts no other host through loopback.
        let fits = |mpi: &&Mpi| layout != Layout::Fours || !mpi.name.starts_with("Open MPI 5");
        for mpi in mpis.iter().filter(fits) {
            jobs.push(self.peer_job(
                mpi,
                PeerProgram::Mpi("collectives", &["USE_MPI"]),
                pes,
                layout,
                &args,
            )?);
            peers.push(mpi.name.clone());
        }
        if let Some(oshcc) = mpis[0].oshcc().filter(|_| layout == Layout::OneNode) {
            jobs.push(self.peer_job(
                &mpis[0],
                PeerProgram::Shmem("collectives", &oshcc),
                pes,
                layout,
                &args,
            )?);
            peers.push("Open MPI OpenSHMEM".into());
        }
        let by_fabric = mode == "long" && programs::has_libfabric();
        if by_fabric {
            let ours = self.our_job("collectives", pes, layout, &args)?;
            jobs.push(Job { launch: ours.launch.env("OXSHMEM_TRANSPORT", "fabric"), ..ours });
        }
        let figures = self.medians(&jobs)?;
        let mut rows = Self::collective_rows(group, &figures[0], &peers, &figures[1..])?;
        if let Some(ours) = figures.last().filter(|_| by_fabric) {
            let group = format!("{group}, by libfabric");
            rows.extend(Self::collective_rows(&group, ours, &peers, &figures[1..])?);
        }
        Ok(rows)
    }

    /// One C program, built by the `oshcc` that is installed in `home` and by Open MPI's.
    fn collectives_in_c(&self, home: &Path, oshcc: &Path) -> Result<Vec<Row>> {
        let (pes, program) = (self.pes, self.folder.join("collectives-oxshmem"));
        let args = ["short", if self.check { "1" } else { "1000" }];
        programs::peer(&home.join("bin/oshcc"), "collectives", &[], &program)?;
        let peer = PeerProgram::Shmem("collectives", oshcc);
        let figures = self.medians(&[
            Job::new(Layout::OneNode.launch(pes, oxshmem_harness::mpirun(pes)), &program, &args),
            self.peer_job(&self.mpis[0], peer, pes, Layout::OneNode, &args)?,
        ])?;
        let group = format!("collectives in C, back to back, {pes} PEs on one node");
        Self::collective_rows(&group, &figures[0], &["Open MPI OpenSHMEM".into()], &figures[1..])
    }

    fn collective_rows(
        group: &str,
        ours: &Figures,
        peers: &[String],
        theirs: &[Figures],
    ) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for (name, value) in &ours.0 {
            let case = match name.split_once(' ') {
                Some((call, bytes)) => format!("{call} {}", size(bytes.parse()?)),
                None => name.clone(),
            };
            for (peer, theirs) in peers.iter().zip(theirs) {
                rows.push(Row::new(group, &case, "us", *value, Some((peer, theirs.get(name)?))));
            }
        }
        Ok(rows)
    }

    fn programs(&self) -> Result<Vec<Row>> {
        let (pes, mpi, group) = (self.pes, &self.mpis[0], format!("programs, {} PEs", self.pes));
        let (updates, keys) = if self.check { ("10000", "10000") } else { ("1000000", "4194304") };
        let oshcc = mpi.oshcc();
        let shmem =
            oshcc.as_deref().map(|oshcc| ("Open MPI OpenSHMEM", PeerProgram::Shmem("gups", oshcc)));
        let accumulate = ("MPI_Accumulate", PeerProgram::Mpi("gups", &["WITH_MPI"]));
        let packed = ("MPI_Alltoallv", PeerProgram::Mpi("gups", &["PACKED"]));
        let mut rows = Vec::new();
        // A call for each update stands beside the same, and one call for all beside one exchange of all.
        for (layout, name, singly) in [
            (Layout::OneNode, "random access", shmem),
            (Layout::Tcp, "random access over TCP", Some(accumulate)),
        ] {
            let args = ["20", updates];
            let mut jobs = vec![self.our_job("gups", pes, layout, &args)?];
            let cases = [("0", "one by one", singly), ("1", "at once", Some(packed))];
            let cases: Vec<_> =
                cases.iter().filter_map(|(at, how, peer)| Some((at, how, (*peer)?))).collect();
            for (_, _, (_, source)) in &cases {
                jobs.push(self.peer_job(mpi, *source, pes, layout, &args)?);
            }
            let figures = self.medians(&jobs)?;
            for ((at, how, (peer, _)), theirs) in cases.iter().zip(&figures[1..]) {
                let peer = Some((*peer, theirs.get("0")?));
                rows.push(Row::new(
                    &group,
                    &format!("{name}, {how}"),
                    "GUPS",
                    figures[0].get(at)?,
                    peer,
                ));
            }
        }
        let figures = self.medians(&[
            self.our_job("bucket_sort", pes, Layout::OneNode, &[keys])?,
            self.peer_job(
                mpi,
                PeerProgram::Mpi("bucket_sort", &[]),
                pes,
                Layout::OneNode,
                &[keys],
            )?,
        ])?;
        let peer = Some(("MPI_Alltoallv", figures[1].get("0")?));
        rows.push(Row::new(&group, "bucket sort", "Mkeys/s", figures[0].get("0")?, peer));
        Ok(rows)
    }

    fn irregular(&self) -> Result<Vec<Row>> {
        let (pes, args) = (self.pes, [if self.check { "10000" } else { "2000000" }]);
        let (group, mut rows) = (format!("irregular programs, {pes} PEs"), Vec::new());
        for (layout, route) in [(Layout::OneNode, ""), (Layout::Tcp, " over TCP")] {
            let peer = PeerProgram::Mpi("irregular", &[]);
            let figures = self.medians(&[
                self.our_job("irregular", pes, layout, &args)?,
                self.peer_job(&self.mpis[0], peer, pes, layout, &args)?,
            ])?;
            for (case, value) in &figures[0].0 {
                let Some((work, _)) = case.split_once(" by ") else { continue };
                let peer = Some(("MPI_Alltoallv", figures[1].get(work)?));
                rows.push(Row::new(&group, &format!("{case}{route}"), "million/s", *value, peer));
            }
        }
        Ok(rows)
    }

    fn network(&self) -> Result<Vec<Row>> {
        let job = |side| self.our_job("network", 2, Layout::Tcp, &[side]);
        let mut jobs = vec![job("ours")?, job("bare")?];
        if programs::has_libfabric() {
            let (ours, bare) = (job("ours")?, PeerProgram::Mpi("fabric", &[]));
            jobs.push(Job { launch: ours.launch.env("OXSHMEM_TRANSPORT", "fabric"), ..ours });
            jobs.push(self.peer_job(&self.mpis[0], bare, 2, Layout::Tcp, &[])?);
        } else {
            eprintln!("compare: skipping libfabric, whose headers are not installed");
        }
        let figures = self.medians(&jobs)?;
        let (group, by_mpi) = ("2 PEs over loopback TCP", &figures[0]);
        let mut rows = network::rows(group, (by_mpi, &figures[1]), None)?;
        if let [_, _, ours, bare] = &figures[..] {
            let group = format!("{group}, by libfabric");
            rows.extend(network::rows(&group, (ours, bare), Some(by_mpi))?);
        }
        Ok(rows)
    }
}

/// A program in `benches/peers`.
#[derive(Clone, Copy)]
enum PeerProgram<'a> {
    /// Its name, and the macros that it is compiled with.
    Mpi(&'a str, &'a [&'a str]),
    /// Its name, and Open MPI's `oshcc`.
    Shmem(&'a str, &'a Path),
}
