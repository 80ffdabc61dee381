//! Runs the jobs of a comparison in turn, and takes the medians of their figures.

use std::path::{Path, PathBuf};

use oxshmem_harness::Launch;
use serde_json::Value;

use crate::error::Result;
use crate::repository;

/// Where the PEs of a job run.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// On one node, with a core each.
    OneNode,
    /// Each on a simulated node of its own, over TCP on loopback.
    Tcp,
    /// The same with no PE bound to a core, for libraries that need one for a thread of their own.
    TcpUnbound,
    /// Four to a simulated node, which they share memory in, and over TCP on loopback between those.
    Fours,
    /// All on two cores, with MPI yielding when it waits.
    TwoCores,
}

/// For Open MPI 4, Open MPI 5 and MPICH. Each ignores the others' variables.
const BOUND: [(&str, &str); 3] = [
    ("OMPI_MCA_hwloc_base_binding_policy", "core:overload-allowed"),
    ("PRTE_MCA_hwloc_default_binding_policy", "core:overload-allowed"),
    ("HYDRA_BINDING", "core"),
];
const YIELDING: [(&str, &str); 3] =
    [(BOUND[0].0, "none"), (BOUND[1].0, "none"), ("OMPI_MCA_mpi_yield_when_idle", "1")];
const TCP: [(&str, &str); 10] = [
    ("OXSHMEM_PES_PER_NODE", "1"),
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "tcp,self"),
    ("OMPI_MCA_btl_tcp_if_include", "lo"),
    ("OMPI_MCA_osc", "^ucx,sm"),
    // These collectives of Open MPI use shared memory whatever the transport.
    ("OMPI_MCA_coll", "^sm,xhc,acoll,ucc"),
    ("MPIR_CVAR_NOLOCAL", "1"),
    ("UCX_TLS", "tcp,self"),
    ("UCX_NET_DEVICES", "lo"),
    ("FI_TCP_IFACE", "lo"),
];

impl Layout {
    /// `mpirun` is the launcher with its count of ranks.
    pub fn launch(self, pes: usize, mpirun: Vec<String>) -> Launch {
        let (before, variables): (&[&str], _) = match self {
            Self::OneNode => (&[], BOUND.to_vec()),
            Self::Tcp => (&[], [&BOUND[..], &TCP].concat()),
            Self::TcpUnbound => (&[], [&YIELDING[..2], &TCP].concat()),
            Self::Fours => (&[], [&BOUND[..], &TCP, &[(TCP[0].0, "4")]].concat()),
            Self::TwoCores => (&["taskset", "-c", "0,1"], YIELDING.to_vec()),
        };
        let launch = Launch::through(pes, before.iter().map(|word| word.to_string()).chain(mpirun));
        variables.into_iter().fold(launch, |launch, (name, value)| launch.env(name, value))
    }

    /// The same for a program of that MPI's own, which has to be told of simulated nodes in its own way.
    pub fn launch_peer(self, pes: usize, mut mpirun: Vec<String>, is_mpich: bool) -> Launch {
        if self != Self::Fours {
            return self.launch(pes, mpirun);
        }
        if !is_mpich {
            let hosts = Vec::from_iter((0..pes / 4).map(|node| format!("127.0.0.{}:4", node + 2)));
            mpirun.extend(["--bind-to".into(), "none".into(), "--host".into(), hosts.join(",")]);
        }
        let (agent, nodes) = (repository::path("benches/peers/local-host"), (pes / 4).to_string());
        self.launch(pes, mpirun)
            // A machine with no ssh may be set up to start nothing on other hosts.
            .env("OMPI_MCA_plm", "rsh")
            .env("OMPI_MCA_plm_rsh_agent", agent)
            .env("OMPI_MCA_plm_rsh_no_tree_spawn", "1")
            .env("OMPI_MCA_oob_tcp_if_include", "lo")
            .env("OMPI_MCA_if_base_do_not_resolve", "1")
            .env("OMPI_MCA_btl", "tcp,vader,self")
            .env("OMPI_MCA_coll", "^ucc")
            .env("MPIR_CVAR_NOLOCAL", "0")
            .env("MPIR_CVAR_NUM_CLIQUES", nodes)
            .env("MPIR_CVAR_CLIQUES_BY_BLOCK", "1")
    }
}

/// A program that checks its data, and only then prints its figures.
pub struct Job {
    pub launch: Launch,
    pub program: PathBuf,
    pub args: Vec<String>,
    /// Its exit status says nothing, so only its figures show that it finished.
    pub crashes_at_exit: bool,
}

/// What a job measured, in the order of its output.
pub struct Figures(pub Vec<(String, f64)>);

impl Figures {
    /// The output is the JSON of `oxshmem bench`, or lines. A line is a name, a tab and a figure, or
    /// else text with decimal numbers, which get the names `0`, `1` and so on.
    fn parse(output: &str) -> Self {
        match serde_json::from_str(output) {
            Ok(Value::Array(reports)) => Self(reports.iter().flat_map(Self::of_report).collect()),
            Ok(report) => Self(Self::of_report(&report)),
            Err(_) => Self::of_lines(output),
        }
    }

    /// The names are such as `put-latency 8` and `atomics/swap 8`.
    fn of_report(report: &Value) -> Vec<(String, f64)> {
        let figure = |row: &Value| {
            let op = row["op"].as_str().map(|op| format!("/{op}")).unwrap_or_default();
            let name = format!("{}{op} {}", report["benchmark"].as_str()?, row["bytes"]);
            Some((name, row["value"].as_f64()?))
        };
        report["rows"].as_array().into_iter().flatten().filter_map(figure).collect()
    }

    fn of_lines(output: &str) -> Self {
        let named = output.lines().filter_map(|line| {
            let (name, figure) = line.split_once('\t')?;
            Some((name.to_owned(), figure.parse().ok()?))
        });
        let words =
            output.lines().filter(|line| !line.contains('\t')).flat_map(|line| line.split(' '));
        let numbers = words.filter(|word| word.contains('.')).filter_map(|word| word.parse().ok());
        Self(named.chain(numbers.enumerate().map(|(at, n)| (at.to_string(), n))).collect())
    }

    pub fn get(&self, name: &str) -> Result<f64> {
        let found = self.0.iter().find(|(other, _)| other == name);
        Ok(found.ok_or_else(|| format!("a job ended without its figure {name:?}"))?.1)
    }
}

impl Job {
    pub fn new(launch: Launch, program: &Path, args: &[&str]) -> Self {
        let args = args.iter().map(|arg| arg.to_string()).collect();
        Self { launch, program: program.into(), args, crashes_at_exit: false }
    }

    pub fn output(&self) -> Result<String> {
        let run =
            std::panic::catch_unwind(|| self.launch.start(&self.program, &self.args).finish());
        let outcome = run.map_err(|_| format!("{} did not finish", self.program.display()))?;
        if !(outcome.succeeded() || self.crashes_at_exit) || outcome.stdout.is_empty() {
            return Err(format!("{}: {outcome}", self.program.display()).into());
        }
        Ok(outcome.stdout)
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Runs the jobs one after another, `rounds` times over, so that all see the same load on the machine.
pub fn medians<'a>(jobs: impl IntoIterator<Item = &'a Job>, rounds: usize) -> Result<Vec<Figures>> {
    let jobs: Vec<_> = jobs.into_iter().collect();
    let mut runs: Vec<Vec<Figures>> = jobs.iter().map(|_| Vec::new()).collect();
    for _ in 0..rounds {
        for (job, runs) in jobs.iter().zip(&mut runs) {
            runs.push(Figures::parse(&job.output()?));
        }
    }
    let of_job = |runs: &Vec<Figures>| {
        let named = |(name, _): &(String, f64)| {
            let all = runs.iter().map(|run| run.get(name)).collect::<Result<_>>()?;
            Ok((name.clone(), median(all)))
        };
        runs[0].0.iter().map(named).collect::<Result<_>>().map(Figures)
    };
    runs.iter().map(of_job).collect()
}

#[test]
fn figures_are_read_from_each_form_of_output() {
    let report = r#"{"benchmark": "atomics", "rows": [{"bytes": 8, "op": "swap", "value": 0.5}]}"#;
    for (output, name, figure) in [
        (report, "atomics/swap 8", 0.5),
        (&format!("[{report}]"), "atomics/swap 8", 0.5),
        ("barrier\t1.5\nsum 8\t2.5\n", "sum 8", 2.5),
        ("gups 0.25 one by one, 0.75 at once\n", "1", 0.75),
    ] {
        assert_eq!(Figures::parse(output).get(name).unwrap(), figure, "{output}");
    }
    assert!(Figures::parse("barrier\t1.5\n").get("sum 8").is_err());
}
