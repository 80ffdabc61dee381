//! Which PEs share this node, and whether the job needs MPI.

use oxshmem_core::segment::MAX_PES;
use oxshmem_core::{Result, error};
use oxshmem_proxy::{Network, mpi};

use super::Identity;
use super::token::{hash, random_token};

/// Where the PEs of a job are.
#[derive(Debug)]
pub struct Placement {
    /// This PE.
    pub me: usize,
    /// For each PE, the lowest PE of its node.
    pub leaders: Box<[u32]>,
    /// The PEs of this node, ascending.
    pub node: Vec<usize>,
    /// This PE's rank among those of its machine, which may hold several simulated nodes.
    pub machine_rank: usize,
    /// How many PEs the machine has.
    pub machine_pes: usize,
    /// What started the job.
    pub launcher: &'static str,
    /// The secret by which the PEs of this node find each other's socket.
    pub(super) token: String,
}

impl Placement {
    /// Places the ranks of a launcher, and starts MPI only if some may be on another node.
    pub(super) fn launched(
        identity: Identity,
        per_node: Option<usize>,
    ) -> Result<(Self, Option<Box<dyn Network>>)> {
        let Identity { launcher, rank_and_size, token, starts_mpi } = identity;
        if let Some((me, pes)) = rank_and_size
            && (token.is_some() || pes == 1)
            && per_node.is_none_or(|per_node| per_node >= pes)
        {
            check_size(pes)?;
            let (leaders, node, token) =
                (vec![0; pes].into(), (0..pes).collect(), token.unwrap_or_default());
            return Ok((
                Self { me, leaders, node, machine_rank: me, machine_pes: pes, launcher, token },
                None,
            ));
        }
        if !starts_mpi {
            return Err(error!(
                Launch,
                "OXSHMEM_PES_PER_NODE needs MPI, which cannot start under {launcher}: unset it, or \
                 start the job with mpirun"
            ));
        }
        let network = mpi::start().map_err(|error| {
            error.context(format!("this job, started by {launcher}, may have PEs on other nodes"))
        })?;
        if let Some((rank, size)) = rank_and_size
            && (rank, size) != (network.rank(), network.size())
        {
            return Err(error!(
                Launch,
                "{launcher} started this process as rank {rank} of {size}, but its MPI library ({}) \
                 sees rank {} of {}: start the job with that library's own mpirun, or give srun the \
                 matching --mpi option",
                mpi::library().unwrap_or_default(),
                network.rank(),
                network.size()
            ));
        }
        Self::networked(network, launcher, per_node)
    }

    /// Places the ranks of a communicator, and keeps it only if there are several nodes.
    pub(super) fn networked(
        network: Box<dyn Network>,
        launcher: &'static str,
        per_node: Option<usize>,
    ) -> Result<(Self, Option<Box<dyn Network>>)> {
        let (me, pes) = (network.rank(), network.size());
        check_size(pes)?;
        let read = |path: &str| std::fs::read_link(path).ok();
        let machine = hash(std::fs::read("/proc/sys/kernel/random/boot_id").ok());
        // Processes in different namespaces cannot use each other's sockets or process ids.
        let name = rustix::system::uname().nodename().to_owned();
        let host = hash((machine, name, read("/proc/self/ns/net"), read("/proc/self/ns/pid")));
        let node = hash((host, per_node.map(|per_node| me / per_node)));
        let mine = [machine, node, hash(random_token()?)];
        let all: Vec<[u64; 3]> = network
            .allgather(bytemuck::bytes_of(&mine))?
            .chunks_exact(size_of_val(&mine))
            .map(bytemuck::pod_read_unaligned)
            .collect();

        let mut first = std::collections::HashMap::new();
        let leaders: Box<[u32]> =
            (0..pes).map(|pe| *first.entry(all[pe][1]).or_insert(pe as u32)).collect();
        let on_machine = |pes: &[[u64; 3]]| pes.iter().filter(|pe| pe[0] == machine).count();
        let placement = Self {
            me,
            node: (0..pes).filter(|pe| leaders[*pe] == leaders[me]).collect(),
            machine_rank: on_machine(&all[..me]),
            machine_pes: on_machine(&all),
            launcher,
            token: format!("{:x}", all[leaders[me] as usize][2]),
            leaders,
        };
        Ok((placement, (first.len() > 1).then_some(network)))
    }

    /// How many PEs the job has.
    pub fn pes(&self) -> usize {
        self.leaders.len()
    }

    /// Whether `pe` is on this node.
    #[inline]
    pub fn is_near(&self, pe: usize) -> bool {
        self.leaders.get(pe) == Some(&self.leaders[self.me])
    }

    /// Whether `mpirun`, `mpiexec` or `srun` started this process, which then must not outlive its
    /// parent.
    pub fn is_launched(&self) -> bool {
        ["mpirun", "mpiexec", "srun"].iter().any(|name| self.launcher.ends_with(name))
    }

    /// This PE's index in `node`.
    pub fn node_rank(&self) -> usize {
        self.node.partition_point(|pe| *pe < self.me)
    }

    /// A table with `base(index in node)` for the PEs of this node and 0 for the rest.
    pub fn bases(&self, base: impl Fn(usize) -> usize) -> Box<[usize]> {
        let mut bases = vec![0; self.pes()];
        for (index, pe) in self.node.iter().enumerate() {
            bases[*pe] = base(index);
        }
        bases.into()
    }
}

fn check_size(pes: usize) -> Result<()> {
    if pes > MAX_PES {
        return Err(error!(Limit, "a job can have at most {MAX_PES} PEs, and this one has {pes}"));
    }
    Ok(())
}
