//! Barriers and the collectives that move data, over teams and over active sets.

use std::ffi::c_int;

use oxshmem::MemoryKind::Host;
use oxshmem::sys::{Element, Group};

use crate::call::Call;
use crate::{entries, exit};

impl Call {
    /// Runs a collective over a team, and gives its status.
    #[inline(always)]
    pub fn over_team(&self, team: usize, collective: impl FnOnce(&Group<'_>)) -> c_int {
        self.team(team).map(|team| collective(&team.group)).is_none().into()
    }

    /// The set of all PEs is the commonest by far, and costs no division.
    #[inline(always)]
    pub fn active_set(
        &self,
        start: c_int,
        log_stride: c_int,
        size: c_int,
        psync: *mut u8,
    ) -> Group<'static> {
        let job = self.job();
        let (first, stride) = match (start, log_stride, size as usize) == (0, 0, job.rt.pes()) {
            true => (0, 1),
            false => self.subset(start, log_stride, size),
        };
        let psync = job.words(self, (psync, "pSync"), 8, 16).addr();
        // Out of line, it would give the group through memory, and the copy would stall on those stores.
        self.wait(
            #[inline(always)]
            || job.rt.world().active_set(first, stride, size as usize, psync),
        )
    }

    /// Checks an active set, and gives its first PE and its stride.
    #[inline(never)]
    fn subset(&self, start: c_int, log_stride: c_int, size: c_int) -> (usize, isize) {
        let job = self.job();
        let (me, pes, first) =
            (job.rt.me(), job.rt.pes(), self.pe(start, job.rt.pes(), "PE_start"));
        let stride = if size == 1 { 1 } else { 1usize << (log_stride as u32).min(31) };
        let fail = |why: String| -> ! {
            self.fail(format_args!("the active set with PE_start {start}, logPE_stride {log_stride} and PE_size {size} {why}"))
        };
        if size < 1 || first + (size as usize - 1) * stride >= pes {
            fail(format!("does not fit PEs 0 to {}", pes - 1))
        }
        if me < first || (me - first) % stride != 0 || (me - first) / stride >= size as usize {
            fail("does not hold this PE, and only its members may call".into())
        }
        (first, stride as isize)
    }

    /// Checks a collective's buffers, of so many elements. Other libraries let a source be private,
    /// and programs rely on that, so only checked mode refuses one.
    #[inline]
    pub fn buffers(&self, (dest, written): (*mut u8, usize), (source, read): (*const u8, usize)) {
        let job = self.job();
        if written > 0 {
            job.place(self, (dest, "dest"), self.bytes(written, "the number of elements"));
        }
        if read > 0
            && job.ranges.find(source, read.saturating_mul(self.size())).is_none()
            && (job.rt.settings.check == Some(true)
                || job.locate(job.buffer(self, (source, "source"))).is_some())
        {
            job.source(self, source, self.bytes(read, "the number of elements"));
        }
    }
}

/// Active sets leave the root's `dest` alone.
unsafe fn broadcast<const TO_ROOT: bool>(
    call: &Call,
    group: &Group<'_>,
    dest: *mut u8,
    source: *const u8,
    nelems: usize,
    root: c_int,
) {
    let root = call.pe(root, group.size(), "PE_root");
    let is_root = root == group.rank();
    let skipped = is_root && !TO_ROOT;
    call.buffers(
        (dest, if skipped { 0 } else { nelems }),
        (source, if is_root { nelems } else { 0 }),
    );
    let dest = if skipped { source.cast_mut() } else { dest };
    // SAFETY: the buffers are checked.
    call.wait(|| unsafe { group.broadcast(dest, source, call.bytes(nelems, "nelems"), root) });
}

unsafe fn collect(call: &Call, group: &Group<'_>, dest: *mut u8, source: *const u8, nelems: usize) {
    call.buffers((dest, nelems), (source, nelems));
    // Only the collective learns the total, so it is told how much `dest` can take.
    let job = call.job();
    let room = job.locate(dest).map_or(0, |(segment, offset)| segment.backed() - offset);
    // SAFETY: the buffers are checked.
    let total =
        call.wait(|| unsafe { group.collect(dest, room, source, call.bytes(nelems, "nelems")) });
    call.buffers((dest, total / call.size()), (source, 0));
}

unsafe fn fcollect(
    call: &Call,
    group: &Group<'_>,
    dest: *mut u8,
    source: *const u8,
    nelems: usize,
) {
    call.buffers((dest, nelems.saturating_mul(group.size())), (source, nelems));
    // SAFETY: the buffers are checked.
    call.wait(|| unsafe { group.fcollect(dest, source, nelems * call.size()) });
}

unsafe fn alltoall(
    call: &Call,
    group: &Group<'_>,
    dest: *mut u8,
    source: *const u8,
    nelems: usize,
) {
    let all = nelems.saturating_mul(group.size());
    call.buffers((dest, all), (source, all));
    // SAFETY: the buffers are checked.
    call.wait(|| unsafe { group.alltoall(dest, source, nelems * call.size()) });
}

unsafe fn alltoalls(
    call: &Call,
    group: &Group<'_>,
    dest: *mut u8,
    source: *const u8,
    dst: isize,
    sst: isize,
    nelems: usize,
) {
    if dst < 1 || sst < 1 {
        call.fail(format_args!("dst is {dst} and sst is {sst}, but both must be at least 1"))
    }
    let (dst, sst, last) =
        (dst as usize, sst as usize, nelems.saturating_mul(group.size()).checked_sub(1));
    let span = |stride: usize| last.map_or(0, |last| last.saturating_mul(stride).saturating_add(1));
    call.buffers((dest, span(dst)), (source, span(sst)));
    // SAFETY: the buffers are checked.
    call.wait(|| unsafe { group.alltoall_strided(dest, source, dst, sst, nelems, call.size()) });
}

/// Defines a collective's entry points for a team and for an active set. Only the former have types.
macro_rules! collectives {
    ($($team:ident => $by_team:expr, $set:ident => $by_set:expr, ($($param:ident: $type:ty),+);)+) => {
        entries! {$(
            fn $team(team: usize, dest: *mut u8, source: *const u8, $($param: $type,)+ call: &Call) -> c_int {
                let element = Element::number(call.family(), call.size());
                // SAFETY: the caller's promise.
                call.over_team(team, |group| unsafe { $by_team(call, &group.on(Host, Host).of(element), dest, source, $($param),+) })
            }

            fn $set(dest: *mut u8, source: *const u8, $($param: $type,)+ start: c_int, log_stride: c_int, size: c_int, psync: *mut u8, call: &Call) {
                // SAFETY: the caller's promise.
                unsafe { $by_set(call, &call.active_set(start, log_stride, size, psync), dest, source, $($param),+) }
            }
        )+}
    };
}

collectives! {
    oxs_broadcast => broadcast::<true>, oxs_set_broadcast => broadcast::<false>, (nelems: usize, root: c_int);
    oxs_collect => collect, oxs_set_collect => collect, (nelems: usize);
    oxs_fcollect => fcollect, oxs_set_fcollect => fcollect, (nelems: usize);
    oxs_alltoall => alltoall, oxs_set_alltoall => alltoall, (nelems: usize);
    oxs_alltoalls => alltoalls, oxs_set_alltoalls => alltoalls, (dst: isize, sst: isize, nelems: usize);
}

entries! {
    fn oxs_barrier_all(call: &Call) {
        if exit::skips_clean_up() {
            return;
        }
        call.wait(|| call.job().rt.world().barrier());
    }

    fn oxs_sync_all(call: &Call) {
        call.wait(|| call.job().rt.world().sync());
    }

    fn oxs_team_sync(team: usize, call: &Call) -> c_int {
        call.over_team(team, |group| call.wait(|| group.sync()))
    }

    fn oxs_set_barrier(start: c_int, log_stride: c_int, size: c_int, psync: *mut u8, call: &Call) {
        let group = call.active_set(start, log_stride, size, psync);
        call.wait(|| group.barrier());
    }

    fn oxs_set_sync(start: c_int, log_stride: c_int, size: c_int, psync: *mut u8, call: &Call) {
        let group = call.active_set(start, log_stride, size, psync);
        call.wait(|| group.sync());
    }
}
