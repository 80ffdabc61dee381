//! Reads this process's rank, the job's size, and where its other ranks are, from the launcher's
//! environment variables.

use std::os::fd::BorrowedFd;
use std::sync::LazyLock;

use oxshmem_core::settings::{number, positive, read};
use oxshmem_core::{Result, error};

use super::socket::{is_of_another_network, peer};
use super::tcp::loopback;

/// What a launcher says of this process.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Identity {
    /// The launcher's name, for messages.
    pub launcher: &'static str,
    /// This process's rank and the number of ranks, if the launcher tells both.
    pub rank_and_size: Option<(usize, usize)>,
    /// Text that only this job has, if all ranks are known to be on this machine.
    pub token: Option<String>,
    /// Whether MPI can start under this launcher.
    pub starts_mpi: bool,
    /// The rank, even if the size is unknown.
    pub(super) rank: Option<usize>,
    /// How many ranks there are at least.
    pub(super) least_size: usize,
    /// The host of rank 0.
    pub(super) first_host: Option<String>,
    /// Public text that all ranks have, and other jobs on that host do not.
    pub(super) job: String,
}

/// The variables of a launcher that MPI can start under.
struct Launcher {
    name: &'static str,
    /// Shows the launcher.
    sign: &'static str,
    /// The first of these that is set counts.
    rank: &'static [&'static str],
    size: &'static str,
    /// Whether a rank with no size is a fault.
    always_has_size: bool,
    on_node: OnNode,
    /// Together they name the job.
    job: &'static [&'static str],
}

/// How a launcher shows that all ranks are on this node.
enum OnNode {
    /// This variable counts the node's ranks.
    Ranks(&'static str),
    /// This one counts the nodes.
    Nodes(&'static str),
    Unknown,
}

const HYDRA: &str = "MPICH's mpiexec";
const SRUN: &str = "srun";
const FLUX: &str = "flux run";
const JSRUN: &str = "jsrun";

/// Where launchers nest, the usual inner one comes first. `jsrun` sets Open MPI's variables too.
const LAUNCHERS: [Launcher; 10] = [
    Launcher {
        name: JSRUN,
        sign: "JSM_NAMESPACE_RANK",
        rank: &["JSM_NAMESPACE_RANK"],
        size: "JSM_NAMESPACE_SIZE",
        always_has_size: true,
        on_node: OnNode::Ranks("JSM_NAMESPACE_LOCAL_SIZE"),
        job: &["LSB_JOBID", "PMIX_NAMESPACE"],
    },
    Launcher {
        name: "Open MPI's mpirun",
        sign: "OMPI_COMM_WORLD_RANK",
        rank: &["OMPI_COMM_WORLD_RANK"],
        size: "OMPI_COMM_WORLD_SIZE",
        always_has_size: true,
        on_node: OnNode::Ranks("OMPI_COMM_WORLD_LOCAL_SIZE"),
        // A namespace alone is a short hash; the server's folder holds mpirun's process id.
        job: &["PMIX_NAMESPACE", "PMIX_SERVER_TMPDIR"],
    },
    // With -pmi-port, it gives an id, which is the rank, and no size.
    Launcher {
        name: HYDRA,
        sign: "MPI_LOCALNRANKS",
        rank: &["PMI_RANK", "PMI_ID"],
        size: "PMI_SIZE",
        always_has_size: false,
        on_node: OnNode::Ranks("MPI_LOCALNRANKS"),
        job: &[],
    },
    Launcher {
        name: FLUX,
        sign: "FLUX_TASK_RANK",
        rank: &["FLUX_TASK_RANK"],
        size: "FLUX_JOB_SIZE",
        always_has_size: true,
        on_node: OnNode::Nodes("FLUX_JOB_NNODES"),
        // A job's id is unique only within its instance, whose local broker the address names.
        job: &["FLUX_JOB_ID", "FLUX_URI"],
    },
    // It gives a size with Cray's PMI, and none with PMIx.
    Launcher {
        name: "PALS's mpiexec",
        sign: "PALS_RANKID",
        rank: &["PALS_RANKID"],
        size: "PMI_SIZE",
        always_has_size: false,
        on_node: OnNode::Ranks("PALS_LOCAL_SIZE"),
        job: &["PALS_APID"],
    },
    Launcher {
        name: SRUN,
        sign: "SLURM_STEP_ID",
        rank: &["SLURM_PROCID"],
        size: "SLURM_STEP_NUM_TASKS",
        always_has_size: true,
        on_node: OnNode::Nodes("SLURM_STEP_NUM_NODES"),
        job: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    },
    Launcher::other("a PMI launcher", &["PMI_RANK", "PMI_ID"], "PMI_SIZE"),
    Launcher::other("a PMIx launcher", &["PMIX_RANK"], "PMI_SIZE"),
    Launcher::other("MVAPICH's mpirun_rsh", &["MV2_COMM_WORLD_RANK"], "MV2_COMM_WORLD_SIZE"),
    Launcher::other("aprun", &["ALPS_APP_PE"], "PMI_SIZE"),
];

/// Slurm numbers its batch, extern and interactive steps from here up. Those have one process.
const SLURM_SPECIAL_STEPS: usize = 0xffff_fff0;

impl Launcher {
    /// One that is known only by its variables for the rank.
    const fn other(name: &'static str, rank: &'static [&'static str], size: &'static str) -> Self {
        let on_node = OnNode::Unknown;
        Self { name, sign: "", rank, size, always_has_size: false, on_node, job: &[] }
    }

    fn read(&self) -> Result<Option<Identity>> {
        let Some(rank_name) = self.rank.iter().find(|name| text(name).is_some()) else {
            return Ok(None);
        };
        if !self.sign.is_empty() && text(self.sign).is_none()
            || self.name == SRUN && read(self.sign, number)? >= Some(SLURM_SPECIAL_STEPS)
        {
            return Ok(None);
        }
        let has_size = self.always_has_size || text(self.size).is_some();
        let place = if has_size { rank_and_size(rank_name, self.size)? } else { None };
        let (size, mut least_size) = (place.map(|(_, size)| size), 1);
        let is_one_node = match self.on_node {
            OnNode::Ranks(name) => {
                read(name, positive)?.inspect(|ranks| least_size = *ranks) == size
            }
            OnNode::Nodes(name) => read(name, positive)? == Some(1),
            OnNode::Unknown => false,
        };
        let job = joined(self.job);
        let token = if self.name == HYDRA { hydra_token() } else { job.clone() };
        let nodes = text("SLURM_STEP_NODELIST").filter(|_| self.name == SRUN);
        Ok(Some(Identity {
            launcher: self.name,
            rank_and_size: place,
            token: token.filter(|_| is_one_node && place.is_some() && !is_in_a_container()),
            starts_mpi: true,
            rank: read(rank_name, number)?,
            least_size,
            first_host: nodes.map(|nodes| first_of(&nodes)),
            job: job.filter(|_| self.name == SRUN).unwrap_or_default(),
        }))
    }
}

impl Identity {
    /// Reads the environment; `None` means that no launcher started this process. Where launchers
    /// nest, the usual inner one wins.
    pub fn detect() -> Result<Option<Self>> {
        if let Some(place) = rank_and_size("OXSHMEM_RANK", "OXSHMEM_SIZE")? {
            let token = secret().ok_or_else(|| missing("OXSHMEM_RANK", "OXSHMEM_JOB"))?;
            return Ok(Some(Self::given("oxshmem run", place, token)));
        }
        if text("TORCHELASTIC_RUN_ID").is_some()
            && let Some(identity) = Self::of_torch("torchrun")?
        {
            return Ok(Some(identity));
        }
        let outer =
            LAUNCHERS.iter().find_map(|launcher| launcher.read().transpose()).transpose()?;
        // A scheduler's task may start more processes, as DeepSpeed's launcher does. An mpirun, on the other
        // hand, runs inside whatever has set PyTorch's variables.
        let has_more = |outer: &Self| {
            let inner =
                read("WORLD_SIZE", positive).ok().flatten().filter(|_| text("RANK").is_some());
            [SRUN, FLUX, JSRUN].contains(&outer.launcher)
                && inner > outer.rank_and_size.map(|(_, size)| size)
        };
        match outer {
            Some(outer) if !has_more(&outer) => Ok(Some(outer)),
            _ => Self::of_torch("a launcher that sets RANK and WORLD_SIZE"),
        }
    }

    /// The identity of a process that was told its rank, the size and a token.
    pub(crate) fn given(launcher: &'static str, place: (usize, usize), token: String) -> Self {
        Self { launcher, rank_and_size: Some(place), token: Some(token), ..Self::default() }
    }

    /// By the variables of `torch.distributed`, which Kubeflow, Ray Train and DeepSpeed set too.
    fn of_torch(launcher: &'static str) -> Result<Option<Self>> {
        let first_host = text("MASTER_ADDR");
        // The names are common, so one alone is taken for the program's own.
        if text("WORLD_SIZE").is_none() || text("RANK").is_none() && first_host.is_none() {
            return Ok(None);
        }
        let place = match read("WORLD_SIZE", positive)? {
            Some(1) if text("RANK").is_none() => Some((0, 1)),
            _ => rank_and_size("RANK", "WORLD_SIZE")?,
        };
        let is_one_node = read("LOCAL_WORLD_SIZE", positive)? == place.map(|(_, size)| size)
            || first_host.as_deref().and_then(loopback).is_some();
        // Containers of one machine need the network, and with a secret they can have it.
        let may_be_apart = launcher != "torchrun" && first_host.is_some() && secret().is_some();
        // The port of PyTorch's store is not ours to use, but no other job on its host has it.
        let job = format!("torch {}", text("MASTER_PORT").unwrap_or_default());
        let run = ["TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "OXSHMEM_JOB"].map(text);
        Ok(Some(Self {
            launcher,
            rank_and_size: place,
            token: (is_one_node && !may_be_apart).then(|| format!("{job} {run:?}")),
            first_host,
            job,
            ..Self::default()
        }))
    }
}

/// The value of `OXSHMEM_JOB`.
pub(super) fn secret() -> Option<String> {
    text("OXSHMEM_JOB")
}

/// A variable that is set and not blank.
pub(super) fn text(name: &str) -> Option<String> {
    read(name, |text| Ok(text.to_owned())).ok()?
}

fn joined(names: &[&str]) -> Option<String> {
    let values = names.iter().map(|name| text(name)).collect::<Option<Vec<_>>>()?;
    (!values.is_empty()).then(|| values.join(" "))
}

fn missing(present: &str, absent: &str) -> oxshmem_core::Error {
    error!(
        Setting,
        "{present} is set and {absent} is not: set both, or start the job with `oxshmem run`"
    )
}

fn rank_and_size(rank_name: &str, size_name: &str) -> Result<Option<(usize, usize)>> {
    match (read(rank_name, number)?, read(size_name, positive)?) {
        (Some(rank), Some(size)) if rank < size => Ok(Some((rank, size))),
        (Some(rank), Some(size)) => {
            Err(error!(Setting, "{rank_name}={rank} is not below {size_name}={size}"))
        }
        (Some(_), None) => Err(missing(rank_name, size_name)),
        (None, Some(_)) => Err(missing(size_name, rank_name)),
        (None, None) => Ok(None),
    }
}

/// The first host of a list of Slurm's, such as `rack[2-3]n[07-09,12],login`.
fn first_of(hosts: &str) -> String {
    let (mut first, mut in_brackets, mut skips) = (String::new(), false, false);
    for letter in hosts.chars() {
        match letter {
            '[' | ']' => (in_brackets, skips) = (letter == '[', false),
            ',' | '-' if in_brackets => skips = true,
            ',' => break,
            _ => first.extend((!skips).then_some(letter)),
        }
    }
    first
}

/// The socket to the launcher that this process has inherited, if it has one.
fn pmi_socket() -> Option<BorrowedFd<'static>> {
    let fd = i32::try_from(read("PMI_FD", number).ok()??).ok()?;
    // SAFETY: the descriptor is only asked for its options, which is harmless whatever it is by now.
    Some(unsafe { BorrowedFd::borrow_raw(fd) })
}

/// Hydra puts no job name in the environment, but one proxy process made every rank's PMI socket.
fn hydra_token() -> Option<String> {
    let proxy = match peer(pmi_socket()?) {
        Some(peer) => peer.pid,
        // MPI_Finalize has closed the socket.
        None => rustix::process::getppid()?.as_raw_nonzero().get(),
    };
    (proxy != 0).then(|| format!("hydra {proxy}"))
}

/// Whether this process is known to have left its launcher's network namespace, so that the launcher's
/// node may be several. The answer is kept, since the socket that shows it gets closed.
fn is_in_a_container() -> bool {
    static HAS_LEFT: LazyLock<bool> =
        LazyLock::new(|| pmi_socket().is_some_and(is_of_another_network));
    *HAS_LEFT
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_of_slurms_hosts_keeps_its_zeros_and_dashes() {
        for (hosts, first) in [
            ("gpu-a", "gpu-a"),
            ("gpu-a,gpu-b", "gpu-a"),
            ("nid[000017-000020,000031]", "nid000017"),
            ("rack[2-3]-n[07,12]-ib,login[1-2]", "rack2-n07-ib"),
        ] {
            assert_eq!(super::first_of(hosts), first);
        }
    }
}
