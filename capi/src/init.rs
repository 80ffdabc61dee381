//! Starting a job, counting its initializations, and what a PE can ask about it.

use std::ffi::{c_char, c_int, c_void};

use oxshmem::Result;
use oxshmem::sys::{Identity, JoinMethod, Leaving, Options, Runtime, mpi};
use parking_lot::Mutex;

use crate::call::Call;
use crate::environment::{self, VENDOR, VERSION};
use crate::state::job::{self, Job};
use crate::{entries, exit};

const THREAD_MULTIPLE: c_int = 3;

/// Initializations that have not been finalized.
static DEPTH: Mutex<usize> = Mutex::new(0);

pub fn initialize(call: &Call, method: impl FnOnce() -> Result<JoinMethod>) -> Result<()> {
    call.refuse_forked_child();
    let mut depth = DEPTH.lock();
    if *depth == 0 {
        let options = Options {
            heap_limit: environment::heap_limit()?,
            gpu_teams: environment::team_limit()?,
            foreign_caller: true,
            ..Options::default()
        };
        // In a child that was forked before `shmem_init`, the variables are not in shared memory
        // yet. Move them now, while the library has no threads. An error comes again in
        // `Job::open`, on every PE.
        _ = crate::globals::regions();
        mpi::leave_finalizing_to_caller();
        let method = method()?;
        // SAFETY: a C program has no handles of the safe API.
        let rt = unsafe { Runtime::start(method, options) }?;
        Job::open(rt.clone(), crate::globals::attach).inspect_err(|error| rt.abandon(error))?;
        environment::print_requested_info(&rt);
        crate::gpu::choose_if_announced(&rt);
        exit::arrange();
    }
    *depth += 1;
    Ok(())
}

/// This PE and the number of PEs. They outlast the job, since programs often print them after
/// `shmem_finalize`.
fn pe_and_pes(call: &Call) -> (usize, usize) {
    job::last_pe_and_pes().unwrap_or_else(|| call.fail_without_job())
}

fn launch_rank_and_size(call: &Call) -> Option<(usize, usize)> {
    call.ok(Identity::detect()).map_or(Some((0, 1)), |identity| identity.rank_and_size)
}

entries! {
    fn oxs_init(call: &Call) {
        call.ok(initialize(call, || Ok(JoinMethod::Environment)));
    }

    fn oxs_start_pes(_npes: c_int, call: &Call) {
        if job::current().is_none() {
            call.ok(initialize(call, || Ok(JoinMethod::Environment)));
        }
    }

    fn oxs_init_thread(requested: c_int, provided: *mut c_int, call: &Call) -> c_int {
        if !(0..=THREAD_MULTIPLE).contains(&requested) {
            call.fail(format_args!("requested is {requested}, which is no SHMEM_THREAD_ level"))
        }
        // SAFETY: the caller's promise.
        if let Some(provided) = unsafe { provided.as_mut() } {
            *provided = THREAD_MULTIPLE;
        }
        call.status(initialize(call, || Ok(JoinMethod::Environment)))
    }

    fn oxs_init_comm(comm: *const c_void, call: &Call) -> c_int {
        let comm = call.non_null(comm, "comm");
        // SAFETY: the caller gives the address of a communicator.
        let method = || unsafe { mpi::from_raw(comm) }.map(JoinMethod::Network);
        if job::current().is_some() {
            call.fail("a job is running already: finalize it first")
        }
        call.status(initialize(call, method))
    }

    fn oxs_finalize(call: &Call) {
        // An exit handler may finalize a job that has ended, or that is its parent's.
        if job::current().is_none_or(|job| job.rt.has_ended()) && job::last_pe_and_pes().is_some() {
            return;
        }
        let (job, mut depth) = (call.job(), DEPTH.lock());
        *depth -= 1;
        if *depth > 0 {
            let _leaving = job.rt.leave(Leaving::ByCall);
            call.wait(|| job.rt.world().barrier());
        } else {
            drop(call.waiting(|| exit::close(job, call.name())));
        }
    }

    fn oxs_query_initialized(initialized: *mut c_int, call: &Call) {
        // SAFETY: the caller's promise.
        unsafe { call.set(initialized, "initialized", job::current().is_some().into()) }
    }

    fn oxs_was_initialized(_call: &Call) -> c_int {
        job::last_pe_and_pes().is_some().into()
    }

    fn oxs_query_thread(provided: *mut c_int, call: &Call) {
        call.job();
        // SAFETY: the caller's promise.
        unsafe { call.set(provided, "provided", THREAD_MULTIPLE) }
    }

    fn oxs_my_pe(call: &Call) -> c_int { pe_and_pes(call).0 as c_int
    }

    fn oxs_n_pes(call: &Call) -> c_int { pe_and_pes(call).1 as c_int
    }

    fn oxs_launch_rank(call: &Call) -> c_int {
        launch_rank_and_size(call).map_or(-1, |(rank, _)| rank as c_int)
    }

    fn oxs_launch_size(call: &Call) -> c_int {
        launch_rank_and_size(call).map_or(-1, |(_, size)| size as c_int)
    }

    fn oxs_get_version(major: *mut c_int, minor: *mut c_int, call: &Call) {
        // SAFETY: the caller's promise.
        unsafe { (call.set(major, "major", VERSION.0), call.set(minor, "minor", VERSION.1)) };
    }

    fn oxs_get_name(name: *mut c_char, call: &Call) {
        let text = format!("{VENDOR}\0");
        // SAFETY: the caller gives room for SHMEM_MAX_NAME_LEN bytes.
        unsafe { call.non_null(name, "name").copy_from(text.as_ptr().cast(), text.len()) }
    }

    /// The specification leaves its meaning to profiling tools, which replace it.
    fn oxs_pcontrol(_level: c_int, _call: &Call) {}
}
