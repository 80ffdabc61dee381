//! The host memory through which streams' collectives cross the network, and the teams that have some.
//!
//! Kernels write and read it, and the proxy sends it, so the proxy needs no call to the GPU's driver. It is
//! one sparse segment with a *region* for each team, at the same offset on all members. A region is pinned when a
//! team first uses it, and stays so for the next team that has it.

use std::collections::{BTreeSet, HashMap};
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::Arc;

use oxshmem_core::segment::{Addr, MemoryKind, Segments};
use oxshmem_core::{Result, error};
use oxshmem_device::{Gpu, Registration};
use oxshmem_proxy::gpu::TEAM_NUMBERS;
use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::mm::{self, Advice, MprotectFlags};
use rustix::process::{Resource, getrlimit};

use super::team_handle::{ScratchLayout, TeamHandle};
use super::topology::{Nodes, Share, Topology};
use crate::bootstrap::Placement;
use crate::shm::{Mapping, sparse_file, take_pages};

/// Enough for slots of about a fragment between two nodes.
const REGION_BYTES: usize = 32 << 20;
/// Teams with a number have the even regions, and as many others the odd ones.
const MOST_REGIONS: usize = 2 * TEAM_NUMBERS;

/// Which region a team has.
#[derive(Clone, Copy)]
pub(crate) enum Region {
    OfNumber(usize),
    /// One of those for which [`Relay::free_regions`] has a bit.
    Spare(usize),
}

impl Region {
    fn index(self) -> usize {
        match self {
            Self::OfNumber(number) => 2 * number,
            Self::Spare(bit) => 2 * bit + 1,
        }
    }
}

/// A team that spans nodes. Its second topology is by runs, if its ranks mix the nodes.
struct RelayedTeam {
    region: usize,
    views: Vec<(Arc<Nodes>, Topology)>,
}

#[derive(Default)]
struct Table {
    /// By the address of their scratch.
    teams: HashMap<usize, RelayedTeam>,
    pinned: HashMap<usize, Registration>,
    taken_spares: BTreeSet<usize>,
}

/// Present in a job on several nodes. Fields drop in order: the memory is mapped while it is pinned.
pub(crate) struct Relay {
    table: Mutex<Table>,
    file: OwnedFd,
    /// The second reserves the addresses of the first.
    mapping: Arc<[Mapping; 2]>,
    segments: Arc<Segments>,
    segment: u8,
    regions: usize,
    /// For each PE, a name that it shares with those that count as its node.
    machines: Vec<u32>,
    me: usize,
    gpu: Gpu,
}

impl Relay {
    /// How many regions fit in a small share of this process's limits.
    pub fn regions_within_limits() -> usize {
        let share =
            |limit, parts: usize| getrlimit(limit).current.map(|most| most as usize / parts);
        let room = share(Resource::As, 16).into_iter().chain(share(Resource::Fsize, 1)).min();
        room.map_or(MOST_REGIONS, |room| (room / REGION_BYTES).min(MOST_REGIONS))
    }

    /// Adds the segment, as all PEs must. Unless the GPUs of every node `are_mapped` by each other, each
    /// PE counts as a node.
    pub fn open(
        (placement, segments): (&Placement, &Arc<Segments>),
        gpu: &Gpu,
        regions: usize,
        are_mapped: bool,
    ) -> Result<Self> {
        let (bytes, me, pes) = (regions * REGION_BYTES, placement.me, placement.pes());
        let file = sparse_file("oxshmem-relay", bytes)?;
        let mapping = Mapping::inaccessible_and_aligned(file.as_fd(), bytes)?;
        // A core dump would read, and so allocate, all of it.
        // SAFETY: the advice changes no content.
        let _ = unsafe { mm::madvise(pointer(mapping[0].start()), bytes, Advice::LinuxDontDump) };
        let bases = (0..pes).map(|pe| if pe == me { mapping[0].start() } else { 0 });
        let machine = |pe: usize| if are_mapped { placement.leaders[pe] } else { pe as u32 };
        Ok(Self {
            segment: segments.add(MemoryKind::Host, bases.collect())?.id(),
            table: Mutex::default(),
            file,
            mapping: Arc::new(mapping),
            segments: Arc::clone(segments),
            regions,
            machines: (0..pes).map(machine).collect(),
            me,
            gpu: gpu.clone(),
        })
    }

    /// Keeps the segment mapped until the process ends.
    pub fn leak(&self) {
        std::mem::forget(Arc::clone(&self.mapping));
    }

    /// A bit for each [spare](Region::Spare) region that no team of this PE has.
    pub fn free_regions(&self) -> [u64; TEAM_NUMBERS / 64] {
        let mut free = [u64::MAX; TEAM_NUMBERS / 64];
        self.table.lock().taken_spares.iter().for_each(|bit| free[bit / 64] &= !(1 << (bit % 64)));
        free
    }

    /// Whether an earlier team may have sent from `region`. Those sends must end before another has it.
    pub fn has_been_used(&self, region: Region) -> bool {
        self.table.lock().pinned.contains_key(&region.index())
    }

    /// Gives `region` to a new team, if that spans nodes and the job has so many. The members synchronize
    /// before they use it.
    pub fn add(
        &self,
        region: Region,
        (team, layout): (&TeamHandle, ScratchLayout),
        members: &[i32],
    ) -> Result<()> {
        let machines = Vec::from_iter(members.iter().map(|pe| self.machines[*pe as usize]));
        let (index, scratch) = (region.index(), team.scratch());
        if index >= self.regions || machines.iter().all(|machine| *machine == machines[0]) {
            return Ok(());
        }
        let mut table = self.table.lock();
        self.allow((index + 1) * REGION_BYTES)?;
        let (heap, _) = self.segments.find(scratch, self.me).expect("scratch is in the GPU heap");
        let base = |pe: usize| heap.bases()[pe].cast_signed();
        let distance = |rank: u32| base(members[rank as usize] as usize) - base(self.me);
        let mut all = vec![Nodes::by_machine(&machines), Nodes::by_run(&machines)];
        all.dedup();
        let (count, staging, mut views) = (all.len(), team.staging(), Vec::new());
        for (view, nodes) in all.into_iter().enumerate() {
            let staging_bytes = staging.len() / count / 128 * 128;
            let links = Addr::new(self.segment, index * REGION_BYTES + view * REGION_BYTES / count);
            let share = Share {
                scratch: scratch + layout.topology(view, self.machines.len()),
                staging: (staging.start + view * staging_bytes, staging_bytes),
                links: (links, REGION_BYTES / count),
            };
            let Some(topology) = nodes.write(&self.gpu, share, team.rank, distance)? else {
                return Ok(());
            };
            let (flags, bytes) = topology.link_flags();
            // SAFETY: the flags lie in the region, which nobody uses yet.
            unsafe {
                pointer::<u8>(self.mapping[0].start() + flags.offset()).write_bytes(0, bytes)
            };
            views.push((Arc::new(nodes), topology));
        }
        if let Region::Spare(bit) = region {
            table.taken_spares.insert(bit);
        }
        table.teams.insert(scratch, RelayedTeam { region: index, views });
        Ok(())
    }

    /// Frees the region of the team at `scratch`, whose kernels have ended.
    pub fn remove(&self, scratch: usize) {
        let table = &mut *self.table.lock();
        if let Some(team) = table.teams.remove(&scratch).filter(|team| team.region % 2 == 1) {
            table.taken_spares.remove(&(team.region / 2));
        }
    }

    /// The nodes of a team that has a region, which this pins, and their topology. With `in_order`, a
    /// member's seat is its rank.
    pub fn view(
        &self,
        team: &TeamHandle,
        in_order: bool,
    ) -> Result<Option<(Arc<Nodes>, Topology)>> {
        let Table { teams, pinned, .. } = &mut *self.table.lock();
        let Some(RelayedTeam { region, views }) = teams.get(&team.scratch()) else {
            return Ok(None);
        };
        if !pinned.contains_key(region) {
            let new = self.pin(region * REGION_BYTES);
            pinned.insert(*region, new.map_err(|why| why.context("pinning a team's host memory"))?);
        }
        let (nodes, mut topology) = views[if in_order { views.len() - 1 } else { 0 }].clone();
        topology.pinned =
            pinned[region].address() + topology.link_flags().0.offset() % REGION_BYTES;
        Ok(Some((nodes, topology)))
    }

    /// Pins the region at `offset`, in huge pages where the system has them.
    fn pin(&self, offset: usize) -> Result<Registration> {
        let start = self.mapping[0].start() + offset;
        take_pages(start, REGION_BYTES, |at, len| {
            fallocate(&self.file, FallocateFlags::empty(), (offset + at) as u64, len as u64)
        })?;
        // SAFETY: the mapping outlives the table.
        self.gpu.while_current(|| unsafe { self.gpu.register(pointer(start), REGION_BYTES) })
    }

    /// Makes the first `bytes` of the segment accessible.
    fn allow(&self, bytes: usize) -> Result<()> {
        let segment = self.segments.get(self.segment).expect("it was added");
        if segment.backed() < bytes {
            let access = MprotectFlags::READ | MprotectFlags::WRITE;
            // SAFETY: the range is ours, no access is taken away, and the mapping lasts for the job.
            unsafe {
                mm::mprotect(pointer(self.mapping[0].start()), bytes, access)
                    .map_err(|errno| error!(System, "cannot map a team's host memory: {errno}"))?;
                segment.grow(bytes);
            }
        }
        Ok(())
    }
}
