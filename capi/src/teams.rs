//! Teams: their handles, splits and queries.

use std::ffi::{c_int, c_long};

use oxshmem::sys::Group;
use oxshmem::{ErrorKind, Result};

use crate::call::Call;
use crate::state::handles::INVALID;
use crate::state::team::{SHARED, Team, WORLD};
use crate::{entries, exit};

const NUM_CONTEXTS: c_long = 1;

#[repr(C)]
struct TeamConfig {
    num_contexts: c_int,
}

impl Call {
    /// A handle's team; `None` for `SHMEM_TEAM_INVALID`.
    #[inline]
    pub fn team(&self, handle: usize) -> Option<&'static Team> {
        let team = self.job().teams.get(handle);
        if team.is_none() && handle != INVALID {
            self.fail(format_args!("team is {handle:#x}, which was destroyed or never made"))
        }
        team
    }

    fn register_team(
        &self,
        group: Group<'static>,
        config: Option<&TeamConfig>,
        mask: c_long,
    ) -> usize {
        let num_contexts = match config {
            _ if mask & NUM_CONTEXTS == 0 => 0,
            Some(config) => config.num_contexts,
            None => self.fail("config is null, but its mask is not 0"),
        };
        self.job().teams.insert(Team::new(group, num_contexts), false)
    }

    /// A split's result. It fails by its status, and the parent's first PE prints why, unless the
    /// PEs were in different calls.
    fn split<T>(
        &self,
        parent: usize,
        split: impl FnOnce(&'static Group<'static>) -> Result<T>,
    ) -> Option<T> {
        let parent = &self.team(parent)?.group;
        match self.waiting(|| split(parent)) {
            Err(error) if matches!(error.kind(), ErrorKind::Mismatch | ErrorKind::Transport) => {
                self.fail(error)
            }
            Err(error) if parent.rank() == 0 => {
                self.report(error);
                None
            }
            result => result.ok(),
        }
    }
}

entries! {
    fn oxs_team_my_pe(team: usize, call: &Call) -> c_int {
        call.team(team).map_or(-1, |team| team.group.rank() as c_int)
    }

    fn oxs_team_n_pes(team: usize, call: &Call) -> c_int {
        call.team(team).map_or(-1, |team| team.group.size() as c_int)
    }

    fn oxs_team_get_config(team: usize, mask: c_long, config: *mut TeamConfig, call: &Call) -> c_int {
        let Some(team) = call.team(team) else { return 1 };
        if mask & !NUM_CONTEXTS != 0 || mask != 0 && config.is_null() {
            return 1;
        }
        if mask != 0 {
            // SAFETY: the caller's promise.
            unsafe { config.write(TeamConfig { num_contexts: team.num_contexts }) };
        }
        0
    }

    fn oxs_team_translate_pe(from: usize, pe: c_int, to: usize, call: &Call) -> c_int {
        let translated = call.team(from).zip(call.team(to)).and_then(|(from, to)| from.group.translate(pe as usize, &to.group));
        translated.map_or(-1, |pe| pe as c_int)
    }

    fn oxs_team_ptr(team: usize, dest: *const u8, pe: c_int, call: &Call) -> *mut u8 {
        let pe = call.team(team).and_then(|team| team.group.pe(pe as usize));
        pe.map_or(std::ptr::null_mut(), |pe| call.job().pointer(dest, pe))
    }

    fn oxs_team_split_strided(parent: usize, start: c_int, stride: c_int, size: c_int, config: Option<&TeamConfig>, mask: c_long, new_team: *mut usize, call: &Call) -> c_int {
        // A negative start or size becomes one that no team has.
        let group = call.split(parent, |parent| parent.split_strided(start as u32 as usize, stride as isize, size.max(0) as usize));
        let status = group.is_none().into();
        // SAFETY: the caller's promise.
        unsafe { call.set(new_team, "new_team", group.flatten().map_or(INVALID, |group| call.register_team(group, config, mask))) };
        status
    }

    fn oxs_team_split_2d(parent: usize, xrange: c_int, x_config: Option<&TeamConfig>, x_mask: c_long, x_team: *mut usize, y_config: Option<&TeamConfig>, y_mask: c_long, y_team: *mut usize, call: &Call) -> c_int {
        let groups = call.split(parent, |parent| parent.split_2d(xrange.max(0) as usize));
        let register_team = |(x, y)| (call.register_team(x, x_config, x_mask), call.register_team(y, y_config, y_mask));
        let (x, y) = groups.map_or((INVALID, INVALID), register_team);
        // SAFETY: the caller's promise.
        unsafe { (call.set(x_team, "xaxis_team", x), call.set(y_team, "yaxis_team", y)) };
        (x == INVALID).into()
    }

    fn oxs_team_split_color(parent: usize, color: c_int, key: c_int, team: *mut usize, call: &Call) -> c_int {
        let group = call.split(parent, |parent| parent.split_by(color.try_into().ok(), key.into()));
        let status = group.is_none().into();
        // SAFETY: the caller's promise.
        unsafe { call.set(team, "team", group.flatten().map_or(INVALID, |group| call.register_team(group, None, 0))) };
        status
    }

    fn oxs_team_unique_id(call: &Call) -> u64 {
        call.job().rt.world().unique_id()
    }

    fn oxs_team_join(id: u64, size: c_int, rank: c_int, team: *mut usize, call: &Call) -> c_int {
        let join = || call.job().rt.world().join(id, size.max(0) as usize, rank as u32 as usize);
        // The other members would wait for ever for one whose arguments are wrong.
        let handle = match call.waiting(join) {
            Err(error) if error.kind() == ErrorKind::Limit => {
                (rank == 0).then(|| call.report(error));
                INVALID
            }
            joined => call.register_team(call.ok(joined), None, 0),
        };
        // SAFETY: the caller's promise.
        unsafe { call.set(team, "team", handle) };
        (handle == INVALID).into()
    }

    fn oxs_team_destroy(handle: usize, call: &Call) {
        if exit::skips_clean_up() {
            return;
        }
        let Some(team) = call.team(handle) else { return };
        if handle == WORLD || handle == SHARED {
            call.fail("team is SHMEM_TEAM_WORLD or SHMEM_TEAM_SHARED, which cannot be destroyed")
        }
        let (job, contexts) = (call.job(), std::mem::take(&mut *team.contexts.lock()));
        crate::gpu::forget_team(job, handle);
        // SAFETY: a program may not use a team or its contexts while it destroys it.
        unsafe {
            contexts.into_iter().for_each(|ctx| job.destroy_context(ctx));
            job.teams.remove(handle);
        }
    }
}
