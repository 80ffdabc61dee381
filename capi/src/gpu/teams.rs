//! Teams' numbers, by which kernels and streams name them.

use std::ffi::c_int;

use oxshmem::ErrorKind;
use oxshmem::sys::{FIXED_NUMBERS, TeamNumber};

use crate::call::Call;
use crate::entries;
use crate::state::handles::INVALID;
use crate::state::job::Job;
use crate::state::team::WORLD;

/// Frees the numbers of a team that is being destroyed.
pub fn forget_team(job: &Job, handle: usize) {
    job.gpu.numbers.lock().retain(|_, (team, _)| *team != handle);
}

entries! {
    fn oxs_team_number(handle: usize, wanted: c_int, call: &Call) -> c_int {
        let (job, Some(team)) = (call.job(), call.team(handle)) else { return -1 };
        let fixed = usize::try_from(wanted).ok();
        if fixed.is_some_and(|fixed| !FIXED_NUMBERS.contains(&fixed)) {
            call.fail(format_args!("wanted is {wanted}, but must be -1, or 1 to {}", FIXED_NUMBERS.end - 1))
        }
        match call.waiting(|| TeamNumber::take(&job.owner, &team.group, fixed)) {
            Err(error) if error.kind() == ErrorKind::Limit => {
                (team.group.rank() == 0).then(|| call.report(error));
                -1
            }
            taken => {
                let taken = call.ok(taken);
                let number = taken.get();
                job.gpu.numbers.lock().insert(number, (handle, taken));
                number as c_int
            }
        }
    }

    fn oxs_team_of(number: c_int, call: &Call) -> usize {
        let numbers = &call.job().gpu.numbers;
        if number == 0 { WORLD } else { numbers.lock().get(&(number as usize)).map_or(INVALID, |(team, _)| *team) }
    }
}
