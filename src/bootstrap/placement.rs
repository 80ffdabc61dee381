//! Which PEs share this node, and whether the job needs a network.

use bytemuck::Pod;
use oxshmem_core::segment::MAX_PES;
use oxshmem_core::system::{boot_id, namespace, random_word};
use oxshmem_core::{Result, error};
use oxshmem_proxy::Network;

use super::hash::hash;

/// A placement, and the job's network if it has several nodes.
pub(super) type Placed = (Placement, Option<Box<dyn Network>>);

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
    /// Places ranks that are all on one node, and share `token`.
    pub(super) fn one_node(
        launcher: &'static str,
        (me, pes): (usize, usize),
        token: &str,
    ) -> Result<Self> {
        check_size(pes)?;
        let (leaders, node, token) = (vec![0; pes].into(), (0..pes).collect(), token.into());
        Ok(Self { me, leaders, node, machine_rank: me, machine_pes: pes, launcher, token })
    }

    /// Places the ranks of a network, and keeps it only if there are several nodes.
    pub(super) fn networked(
        network: Box<dyn Network>,
        launcher: &'static str,
        per_node: Option<usize>,
    ) -> Result<Placed> {
        let (me, pes) = (network.rank(), network.size());
        check_size(pes)?;
        let (machine, host) = this_host();
        let node = hash((host, per_node.map(|per_node| me / per_node)));
        let all = gather(&*network, [machine, node, random_word()?])?;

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

    /// Whether a launcher that stays with its job started this process, which then must not outlive
    /// its parent.
    pub fn is_launched(&self) -> bool {
        ["mpirun", "mpiexec", "srun", "torchrun", "flux run"]
            .iter()
            .any(|name| self.launcher.ends_with(name))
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

/// Collective: every rank's value.
pub(super) fn gather<T: Pod>(network: &dyn Network, mine: T) -> Result<Vec<T>> {
    let all = network.allgather(bytemuck::bytes_of(&mine))?;
    Ok(all.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
}

/// Hashes that name this machine, and the processes of it that can share a node with this one.
pub(super) fn this_host() -> (u64, u64) {
    let machine = hash(boot_id());
    let name = rustix::system::uname().nodename().to_owned();
    // Processes in different namespaces cannot use each other's sockets or process ids.
    (machine, hash((machine, name, namespace("net"), namespace("pid"))))
}

/// Checks a rank and a size that the program gives.
pub(super) fn check_place(rank: usize, size: usize) -> Result<(usize, usize)> {
    if rank >= size {
        return Err(error!(InvalidPe, "rank {rank} is not below the job's size, {size}"));
    }
    check_size(size).map(|()| (rank, size))
}

pub(super) fn check_size(pes: usize) -> Result<()> {
    if pes > MAX_PES {
        return Err(error!(Limit, "a job can have at most {MAX_PES} PEs, and this one has {pes}"));
    }
    Ok(())
}
