//! The numbers by which kernels and streams find teams.
//!
//! Only a team's members take part in giving it a number, so they cannot allocate its scratch from the
//! heap. Instead the whole job sets a pool aside, with scratch for each number. A number can be given
//! before that, even before the GPU is chosen, and works in kernels once the pool is there.

use std::collections::BTreeMap;
use std::ops::Range;

use bytemuck::Zeroable;
use oxshmem_core::{Result, error};
use oxshmem_proxy::gpu::TEAM_NUMBERS;
use parking_lot::Mutex;

use crate::collectives::{CallKind, Group, Tag};
use crate::endpoint::Endpoint;
use crate::endpoint::gpu::relay::Region;
use crate::endpoint::gpu::team_handle::{ScratchLayout, TeamHandle};

/// The numbers that are given only to those who ask for them. 0 is the world's.
pub const FIXED_NUMBERS: Range<usize> = 1..16;
/// The numbers whose teams have a long eager buffer. They are the first to be given out.
const LONG_NUMBERS: Range<usize> = FIXED_NUMBERS.end..FIXED_NUMBERS.end + 7;
const DEFAULT_TEAMS: usize = 256;

#[derive(Default)]
pub(crate) struct TeamNumbers(Mutex<Table>);

#[derive(Default)]
struct Table {
    /// Where the scratch of number 1 lies, with that of the others after it.
    pool: Option<usize>,
    taken: BTreeMap<usize, Entry>,
}

struct Entry {
    members: Vec<i32>,
    /// What kernels have been given, once there is a pool.
    handle: Option<TeamHandle>,
}

/// The first number that no team can have.
pub(crate) fn end_of_numbers(ep: &Endpoint) -> usize {
    let teams = ep.settings.gpu_teams.unwrap_or(DEFAULT_TEAMS);
    FIXED_NUMBERS.end.saturating_add(teams).min(TEAM_NUMBERS)
}

/// Where the scratch of `number` starts in the pool, and its layout. Most teams' is `usual`.
pub(crate) fn place_in_pool(usual: ScratchLayout, number: usize) -> (usize, ScratchLayout) {
    let long = usual.lengthened();
    let long_before = number.clamp(LONG_NUMBERS.start, LONG_NUMBERS.end) - LONG_NUMBERS.start;
    let offset = (number - 1 - long_before) * usual.pitch() + long_before * long.pitch();
    (offset, if LONG_NUMBERS.contains(&number) { long } else { usual })
}

impl Table {
    /// Clears the scratch of `number` and shows the team to kernels, if there is a pool.
    fn publish(&mut self, ep: &Endpoint, number: usize) -> Result<()> {
        let (Some(pool), Some(entry)) = (self.pool, self.taken.get_mut(&number)) else {
            return Ok(());
        };
        let gpu = ep.opened_gpu();
        let (offset, layout) = place_in_pool(gpu.team_layout, number);
        let base = pool + offset;
        // SAFETY: the pool has this scratch, which no other team uses.
        unsafe { gpu.device.fill(base, 0, layout.bytes) }?;
        let handle =
            TeamHandle::initialize(&ep.placement, &gpu.device, (base, layout), &entry.members)?;
        entry.handle = Some(handle);
        ep.relay_team(Region::OfNumber(number), (&handle, layout), &entry.members)?;
        gpu.service.set_team(number, bytemuck::cast(handle))
    }
}

impl TeamNumbers {
    pub fn has_pool(&self) -> bool {
        self.0.lock().pool.is_some()
    }

    /// Takes over the pool at `address`, and shows kernels the teams that have numbers already.
    pub fn set_pool(&self, ep: &Endpoint, address: usize) -> Result<()> {
        let table = &mut *self.0.lock();
        table.pool = Some(address);
        let numbers = Vec::from_iter(table.taken.keys().copied());
        numbers.into_iter().try_for_each(|number| table.publish(ep, number))
    }

    /// Collective over `group`: gives it the number `wanted`, or else the lowest after
    /// [`FIXED_NUMBERS`] that is free on all its members.
    #[track_caller]
    pub fn take(&self, group: &Group<'_>, wanted: Option<usize>) -> Result<usize> {
        let _held = group.hold()?;
        let (ep, end) = (group.ep, end_of_numbers(group.ep));
        let tag = Tag::new(CallKind::NumberTeam, wanted.unwrap_or(0) as u64, 0);
        let mut range = wanted.map_or(FIXED_NUMBERS.end..end, |wanted| wanted..wanted + 1);
        // Each member holds its lowest free number while they compare, since another thread may be
        // looking for one too.
        let number = loop {
            let held = self.claim(group, range.clone());
            let all = group.min_max(tag, held.map_or(u64::MAX, |number| number as u64));
            match (held, all.as_ref()) {
                (Some(number), Ok(all)) if all.least == all.most => break number,
                _ => _ = held.map(|number| self.0.lock().taken.remove(&number)),
            }
            range.start = all?.most as usize;
            match wanted {
                Some(wanted) => {
                    return Err(error!(InvalidArgument, "another team has the number {wanted}"));
                }
                None if range.is_empty() => {
                    return Err(error!(
                        Limit,
                        "none of the {} numbers for teams is free on all PEs of this one: destroy \
                         a team, or raise OXSHMEM_GPU_TEAMS",
                        end - FIXED_NUMBERS.end
                    ));
                }
                None => {}
            }
        };
        // No member's kernels may write to another's scratch before that is clear.
        let published = self.0.lock().publish(ep, number);
        group.agree(tag, published).map(|()| number).inspect_err(|_| self.release(ep, number))
    }

    fn claim(&self, group: &Group<'_>, mut range: Range<usize>) -> Option<usize> {
        let taken = &mut self.0.lock().taken;
        let number = range.find(|number| !taken.contains_key(number))?;
        let members = group.members().iter().map(|pe| pe as i32).collect();
        taken.insert(number, Entry { members, handle: None });
        Some(number)
    }

    /// Frees a number on this PE, whose kernels no longer use it.
    pub fn release(&self, ep: &Endpoint, number: usize) {
        let table = &mut *self.0.lock();
        let shown = table.taken.remove(&number).and_then(|entry| entry.handle);
        if let Some(team) = shown.filter(|_| !ep.has_ended()) {
            ep.opened_gpu().relay.as_ref().inspect(|relay| relay.remove(team.scratch()));
            // If the GPU has failed, its next call says so.
            _ = ep.opened_gpu().service.set_team(number, Zeroable::zeroed());
        }
    }

    /// The team that kernels find under `number`.
    pub fn handle(&self, ep: &Endpoint, number: usize) -> Option<TeamHandle> {
        match number {
            0 => ep.gpu().map(|gpu| gpu.world_team),
            _ => self.0.lock().taken.get(&number)?.handle,
        }
    }
}
