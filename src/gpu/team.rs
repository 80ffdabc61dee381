//! Teams for the collectives of kernels and streams, and their scratch memory.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use oxshmem_core::segment::MemoryKind;
use oxshmem_core::{ErrorKind, Result, error};

use super::buffer::FreedWhenIdle;
use super::{Argument, Gpu};
use crate::api::array::Allocation;
use crate::collectives::{CallKind, Group, Op, Reducer, Tag};
use crate::endpoint::gpu::RawGpu;
use crate::endpoint::gpu::relay::Region;
use crate::endpoint::gpu::team_handle::TeamHandle;
use crate::runtime::Runtime;
use crate::runtime::gpu_numbers::{end_of_numbers, place_in_pool};

/// Collective over the job: the untyped [`Gpu::team`]. Dropping the box releases the scratch once
/// our streams are idle.
#[track_caller]
pub fn create_team(
    rt: &Arc<Runtime>,
    members: Option<&Group<'_>>,
) -> Result<(Option<TeamHandle>, Box<dyn Send + Sync>)> {
    let (RawGpu { device, team_layout, .. }, world) = (rt.open_gpu()?, rt.world());
    let _held = world.hold()?;
    let heap = rt.heap(MemoryKind::Gpu).expect("it opens with the GPU");
    let scratch =
        heap.alloc(&rt.world(), team_layout.bytes, 1, true).map_err(|error| match error.kind() {
            ErrorKind::OutOfMemory => {
                error.context("no room for another GPU team (destroy one on all its members first)")
            }
            _ => error,
        });
    let scratch = Scratch(Allocation::new(rt, scratch?));
    let (Allocation { addr, local, .. }, region) = (&scratch.0, spare_region(rt)?);
    let handle = members.map(|group| {
        let members: Vec<i32> = group.members().iter().map(|pe| pe as i32).collect();
        let handle =
            TeamHandle::initialize(&rt.placement, device, (*local, *team_layout), &members)?;
        region.map_or(Ok(()), |region| rt.relay_team(region, (&handle, *team_layout), &members))?;
        Ok(handle)
    });
    let tag = Tag::new(CallKind::Initialize, addr.0, 0);
    let handle = rt.world().agree(tag, handle.transpose())?;
    Ok((handle, Box::new(FreedWhenIdle::new(rt, scratch))))
}

/// Collective over the job: a region of the relay that is free on every PE, if there is one.
#[track_caller]
fn spare_region(rt: &Runtime) -> Result<Option<Region>> {
    let Some(relay) = &rt.opened_gpu().relay else { return Ok(None) };
    let mut free = relay.free_regions();
    let (words, count) = (free.as_mut_ptr().cast(), free.len());
    // SAFETY: the array has these words.
    unsafe { rt.world().reduce(words, words, count, Reducer::of::<u64>(Op::And)?) }?;
    Ok((0..64 * count).find(|bit| free[bit / 64] >> (bit % 64) & 1 == 1).map(Region::Spare))
}

/// Collective over the job the first time: the untyped [`Gpu::enable_team_numbers`].
#[track_caller]
pub fn enable_team_numbers(rt: &Arc<Runtime>) -> Result<()> {
    let (layout, world) = (rt.open_gpu()?.team_layout, rt.world());
    let _held = world.hold()?;
    if rt.team_numbers.has_pool() {
        return Ok(());
    }
    let heap = rt.heap(MemoryKind::Gpu).expect("it opens with the GPU");
    let (bytes, _) = place_in_pool(layout, end_of_numbers(rt));
    heap.exempt.fetch_add(bytes, Relaxed);
    let pool = heap.alloc(&world, bytes, 1, false).map_err(|error| {
        heap.exempt.fetch_sub(bytes, Relaxed);
        error.context("setting scratch aside for teams (OXSHMEM_GPU_TEAMS says for how many)")
    })?;
    let published = rt.team_numbers.set_pool(rt, rt.local_address(pool));
    world.agree(Tag::new(CallKind::Initialize, pool.0, 0), published)
}

/// A team's number, which is free again on this PE once this is dropped.
pub struct TeamNumber {
    rt: Arc<Runtime>,
    number: usize,
}

impl TeamNumber {
    /// Collective over `group`: gives it the number `wanted`, which is one of
    /// [`FIXED_NUMBERS`](crate::sys::FIXED_NUMBERS), or else any. It needs no GPU yet.
    #[track_caller]
    pub fn take(rt: &Arc<Runtime>, group: &Group<'_>, wanted: Option<usize>) -> Result<Self> {
        rt.team_numbers.take(group, wanted).map(|number| Self { rt: Arc::clone(rt), number })
    }

    /// The number.
    pub fn get(&self) -> usize {
        self.number
    }

    /// The team that kernels find under `number`.
    pub fn handle_of(rt: &Runtime, number: usize) -> Option<TeamHandle> {
        rt.team_numbers.handle(rt, number)
    }
}

impl Drop for TeamNumber {
    fn drop(&mut self) {
        self.rt.team_numbers.release(&self.rt, self.number);
    }
}

/// How many destroyed teams checked mode remembers.
const REMEMBERED: usize = 16;

/// A team's scratch memory. Like any allocation, it is reused only once every PE has dropped it.
struct Scratch(Allocation);

impl Drop for Scratch {
    fn drop(&mut self) {
        let Self(allocation) = self;
        allocation.rt.opened_gpu().relay.as_ref().inspect(|relay| relay.remove(allocation.local));
        if allocation.rt.settings.check == Some(true) {
            let mut destroyed = allocation.rt.opened_gpu().destroyed_teams.lock();
            destroyed.push_back(allocation.addr);
            // The oldest one is released in this one's place.
            match (destroyed.len() > REMEMBERED).then(|| destroyed.pop_front()).flatten() {
                Some(oldest) => allocation.addr = oldest,
                None => allocation.heap = None,
            }
        }
    }
}

/// PEs whose kernels and streams run collectives together. A kernel takes it as an `oxshmem::Team`.
///
/// A team runs one collective at a time, in the same order on all members, so blocks or streams that
/// run at once need a team each. Only the GPU heap limits their number. Each holds about 130 KiB
/// of it if every PE's GPU is mapped, and else 580 KiB, whatever the messages' sizes. The
/// world's and the first seven numbered ones hold 8 MiB more.
pub struct Team<'job> {
    pub(super) handle: TeamHandle,
    pub(super) rt: Arc<Runtime>,
    number: Option<usize>,
    _scratch: Option<Box<dyn Send + Sync>>,
    marker: PhantomData<&'job ()>,
}

impl<'job> Gpu<'_, 'job> {
    /// The team of all PEs, which kernels also get from `team_world(ctx)`. This is not collective.
    pub fn world_team(&self) -> Team<'job> {
        let rt = Arc::clone(self.world.runtime());
        Team {
            handle: self.raw.world_team,
            rt,
            number: Some(0),
            _scratch: None,
            marker: PhantomData,
        }
    }

    /// **Collective** over the whole job. Makes a new team of the PEs of `members`. PEs may give
    /// different teams that do not overlap, such as each its own row, and a PE that is in none gives
    /// `None`.
    #[track_caller]
    pub fn team(&self, members: Option<&crate::Team<'job>>) -> Result<Option<Team<'job>>> {
        let rt = self.world.runtime();
        rt.world().check(members.map_or(Ok(()), |team| rt.check_same_job(&team.rt)))?;
        let (handle, scratch) = create_team(rt, members.map(|team| team.group()))?;
        let (rt, _scratch) = (Arc::clone(rt), Some(scratch));
        Ok(handle.map(|handle| Team { handle, rt, number: None, _scratch, marker: PhantomData }))
    }

    /// **Collective** over the whole job the first time. Sets memory of the GPU heap aside for the
    /// teams of [`numbered_team`](Self::numbered_team): for 256, or as `OXSHMEM_GPU_TEAMS` says.
    #[track_caller]
    pub fn enable_team_numbers(&self) -> Result<()> {
        enable_team_numbers(self.world.runtime())
    }

    /// **Collective** over `members` alone. Makes a new team of those PEs, which kernels also find by
    /// its [number](Team::number), with `team_at(ctx, number)`.
    #[track_caller]
    pub fn numbered_team(&self, members: &crate::Team<'job>) -> Result<Team<'job>> {
        let (rt, group) = (self.world.runtime(), members.group());
        let enabled = rt.team_numbers.has_pool().then_some(()).ok_or_else(|| {
            error!(
                InvalidArgument,
                "teams have no numbers yet: call enable_team_numbers on every PE"
            )
        });
        group.check(rt.check_same_job(&members.rt).and(enabled))?;
        let taken = TeamNumber::take(rt, group, None)?;
        let handle = TeamNumber::handle_of(rt, taken.number).expect("there is a pool");
        let (number, scratch) = (Some(taken.number), Box::new(FreedWhenIdle::new(rt, taken)));
        Ok(Team {
            handle,
            rt: Arc::clone(rt),
            number,
            _scratch: Some(scratch),
            marker: PhantomData,
        })
    }
}

impl Team<'_> {
    /// This PE's number in the team.
    pub fn pe(&self) -> usize {
        self.handle.rank as usize
    }

    /// How many PEs the team has.
    pub fn pes(&self) -> usize {
        self.handle.size as usize
    }

    /// The number by which kernels find it, the same on all members: 0 for the world, and none for a
    /// team from [`Gpu::team`].
    pub fn number(&self) -> Option<usize> {
        self.number
    }

    /// The team as plain data, which is valid while the team lives.
    pub fn handle(&self) -> TeamHandle {
        self.handle
    }
}

impl Argument for TeamHandle {
    type Value = Self;

    fn value(&self) -> Self {
        *self
    }
}

impl Argument for Team<'_> {
    type Value = TeamHandle;

    fn value(&self) -> TeamHandle {
        self.handle
    }
}

impl fmt::Debug for Team<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Team")
            .field("pe", &self.pe())
            .field("pes", &self.pes())
            .finish_non_exhaustive()
    }
}
