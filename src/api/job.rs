//! Joining a job and leaving it.

use std::fmt::Display;
use std::ops::Deref;

use oxshmem_core::{Error, Result};

use super::last_panic;
use crate::bootstrap::{JoinMethod, UniqueId};
use crate::endpoint::Caller;
use crate::monitor::Leaving;
use crate::runtime::{Options, Runtime};
use crate::{Team, World};

/// **Collective.** Joins the job that this process was started in, runs `body`, and leaves it.
///
/// The launcher may be `oxshmem run`, `mpirun`, `srun`, `torchrun` or another; with none, the job has
/// one PE. If `body` fails or panics on one PE, the others are ended.
#[track_caller]
pub fn run<R>(body: impl FnOnce(&World<'_>) -> Result<R>) -> Result<R> {
    Job::join()?.run(body)
}

/// Membership of a job, as a value that a library can keep in a struct beside its allocations. It
/// dereferences to the [`World`].
///
/// Dropping it is [`finish`](Self::finish), except in a panic, which ends the job. So a PE that returns
/// early with `?` waits for the others, and fails the job once they all wait too; [`run`](Self::run)
/// fails it at once. Handles that outlive it stay safe, in any thread: what needs another node or a GPU
/// then gives an error.
#[derive(Debug)]
pub struct Job {
    world: World<'static>,
}

impl Job {
    /// **Collective.** Joins the job that this process was started in, as [`run`] does.
    #[track_caller]
    pub fn join() -> Result<Self> {
        Self::start(JoinMethod::Environment, Options::default())
    }

    /// **Collective** over `communicator`, whose ranks become the PEs. The job works on a duplicate
    /// of it, and must end before MPI is finalized. If its ranks span nodes, MPI must have been
    /// started with `Threading::Multiple`.
    #[cfg(feature = "mpi")]
    #[track_caller]
    pub fn from_communicator(communicator: &impl mpi::traits::Communicator) -> Result<Self> {
        let handle = communicator.as_raw();
        // SAFETY: the borrow keeps the communicator valid for the call.
        let network = unsafe { oxshmem_proxy::mpi::from_raw((&raw const handle).cast()) }?;
        Self::start(JoinMethod::Network(network), Options::default())
    }

    /// **Collective.** Joins `size` processes, on any hosts, that give the same `id`, each with its own
    /// `rank`. It needs no launcher and no MPI; between nodes it needs libfabric.
    ///
    /// ```
    /// let id = oxshmem::UniqueId::new()?; // in one process, which sends `id.to_bytes()` to the rest
    /// let job = oxshmem::Job::from_id(0, 1, &id)?;
    /// # job.finish()?;
    /// # Ok::<(), oxshmem::Error>(())
    /// ```
    #[track_caller]
    pub fn from_id(rank: usize, size: usize, id: &UniqueId) -> Result<Self> {
        Self::start(JoinMethod::Id { rank, size, id: id.clone() }, Options::default())
    }

    /// **Collective.** Joins `size` processes, on any hosts, that have an all-gather of their own.
    ///
    /// `allgather` takes this rank's bytes, at most 128 and as many on every rank, and gives all ranks'
    /// bytes in rank order. It is called once or twice, on this thread, before this returns. It carries
    /// the job's secret, so whoever can read it can join.
    #[track_caller]
    pub fn from_allgather(
        rank: usize,
        size: usize,
        allgather: impl FnMut(&[u8]) -> Result<Vec<u8>>,
    ) -> Result<Self> {
        Self::start(JoinMethod::from_allgather(rank, size, allgather)?, Options::default())
    }

    /// **Collective.** Joins `size` processes of one machine and one user that give the same `token`,
    /// each with its own `rank`. One of them makes the token with [`new_token`](Self::new_token), and
    /// the program passes it round by its own means.
    #[track_caller]
    pub fn from_token(rank: usize, size: usize, token: &str) -> Result<Self> {
        Self::start(JoinMethod::Token { rank, size, token: token.into() }, Options::default())
    }

    /// A token for [`from_token`](Self::from_token) that no other job has.
    pub fn new_token() -> Result<String> {
        oxshmem_core::system::random_token()
    }

    #[track_caller]
    pub(crate) fn start(method: JoinMethod, options: Options) -> Result<Self> {
        last_panic::watch();
        // SAFETY: only the safe API gets this runtime.
        let rt = unsafe { Runtime::start(method, options) }?;
        Ok(Self { world: World { team: Team::world(rt) } })
    }

    /// **Collective.** Runs `body`, then leaves the job, or ends it for all if `body` fails. The error
    /// type is the program's own choice, such as `Box<dyn Error>`.
    #[track_caller]
    pub fn run<R, E: From<Error> + Display>(
        self,
        body: impl FnOnce(&World<'_>) -> Result<R, E>,
    ) -> Result<R, E> {
        let value = body(&self.world).inspect_err(|error| self.runtime().abandon(error))?;
        self.finish()?;
        Ok(value)
    }

    /// **Collective.** Completes all traffic, waits for every PE, and leaves the job.
    #[track_caller]
    pub fn finish(self) -> Result<()> {
        self.runtime().finish()
    }
}

impl Deref for Job {
    type Target = World<'static>;

    #[inline]
    fn deref(&self) -> &World<'static> {
        &self.world
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let rt = self.runtime();
        if rt.has_ended() {
            return;
        }
        if std::thread::panicking() {
            rt.abandon(last_panic::describe());
        } else {
            let _named = Caller::enter("the drop of the job; Job::run would show an error at once");
            let _leaving = rt.leave(Leaving::ByDrop);
            // A failure has already been reported, and has ended the job.
            let _ = rt.finish();
        }
    }
}
