//! Finds out whether this MPI's windows are worth using, for `OXSHMEM_TRANSPORT=auto`.
//!
//! A network card in a host does not mean that MPI uses it, and windows that MPI makes out of messages
//! can be fifty times slower than messages. So PE 0 tries a window on a PE of another host. Its puts must
//! arrive while that PE stays out of MPI. They must also keep up with messages, since a progress thread
//! in MPI would meet the first condition too.

use std::ffi::c_int;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use oxshmem_core::Result;
use oxshmem_mpi::{Status, Win};

use super::calls::{byte, call};
use super::communicator::Communicator;
use super::window;
use super::window_thread::{Access, complete};
use crate::protocol::wire::FRAGMENT_BYTES;
use crate::transport::traits::Bootstrap;

/// The window holds a fragment, and then a flag.
const FLAG: usize = FRAGMENT_BYTES / 8;
/// The best of so many times counts, so that connecting and other processes do not.
const ROUNDS: usize = 6;
/// How many times as long as a message a put may take. In return it spares the target's CPU.
const MOST_SLOWDOWN: u32 = 2;
/// How long the target stays out of MPI, unless the flag comes sooner.
const ABSENCE: Duration = Duration::from_millis(50);
/// The flag counts up to this. Its first value could arrive while the target is still leaving MPI.
const LAST_FLAG: u64 = 2;
const TAG: c_int = 0;

/// Collective, over two or more ranks, before the communicator has any other messages.
pub fn windows_pay(network: &Communicator) -> Result<bool> {
    let (me, target) = (network.rank(), rank_on_another_host(network)?);
    let words = if me == 0 || me == target { FLAG + 1 } else { 0 };
    // After a failure, MPI may go on using it.
    let memory = std::mem::ManuallyDrop::new(Vec::from_iter((0..words).map(|_| AtomicU64::new(0))));
    let base = memory.as_ptr().cast_mut().cast();
    // SAFETY: the memory is dropped only after the window is freed.
    let Ok(window) = (unsafe { window::create(network, base, 8 * words) }) else {
        return Ok(false);
    };
    let trial = Trial { network, window, base };
    let passed = match me {
        0 => trial.as_origin(target as c_int)?,
        _ if me == target => trial.as_target(&memory[FLAG])?,
        _ => true,
    };
    let verdicts = network.allgather(&[passed.into()])?;
    // SAFETY: the origin's puts were done before the all-gather.
    unsafe { window::free(window) }?;
    drop(std::mem::ManuallyDrop::into_inner(memory));
    Ok(!verdicts.contains(&0))
}

/// The first rank whose host is not that of rank 0, or the last rank if nodes are simulated.
fn rank_on_another_host(network: &Communicator) -> Result<usize> {
    let (system, mut name) = (rustix::system::uname(), [0; 64]);
    name.iter_mut().zip(system.nodename().to_bytes()).for_each(|(to, from)| *to = *from);
    let names = network.allgather(&name)?;
    let elsewhere = names.chunks(name.len()).position(|other| *other != names[..name.len()]);
    Ok(elsewhere.unwrap_or(network.size() - 1))
}

struct Trial<'a> {
    network: &'a Communicator,
    window: Win,
    /// This rank's memory in the window.
    base: *mut u8,
}

impl Trial<'_> {
    /// Gives whether puts keep up with messages.
    fn as_origin(&self, target: c_int) -> Result<bool> {
        let (mut by_window, mut by_message, mut works) = (Duration::MAX, Duration::MAX, true);
        for _ in 0..ROUNDS {
            let start = Instant::now();
            works &= self.put(target, 0, (self.base, FRAGMENT_BYTES)).is_ok();
            let between = Instant::now();
            self.send(target, FRAGMENT_BYTES)?;
            self.receive(target, 0)?;
            by_message = by_message.min(between.elapsed());
            by_window = by_window.min(between - start);
        }
        for mut flag in 1..=LAST_FLAG {
            works &= self.put(target, 8 * FLAG, ((&raw mut flag).cast(), 8)).is_ok();
        }
        Ok(works && by_window <= MOST_SLOWDOWN * by_message)
    }

    /// Gives whether puts arrive with no call to MPI.
    fn as_target(&self, flag: &AtomicU64) -> Result<bool> {
        (0..ROUNDS)
            .try_for_each(|_| self.receive(0, FRAGMENT_BYTES).and_then(|()| self.send(0, 0)))?;
        let left = Instant::now();
        while flag.load(Acquire) != LAST_FLAG && left.elapsed() < ABSENCE {
            std::thread::sleep(Duration::from_micros(50));
        }
        Ok(flag.load(Acquire) == LAST_FLAG)
    }

    fn put(&self, rank: c_int, offset: usize, (local, len): (*mut u8, usize)) -> Result<()> {
        let access = Access { is_put: true, window: self.window, rank, offset, local, len };
        // SAFETY: the callers' ranges are in their memory and in the window.
        unsafe { complete([&access]) }
    }

    fn send(&self, rank: c_int, len: usize) -> Result<()> {
        let (from, comm) = (self.base.cast(), self.network.comm);
        // SAFETY: the memory holds a fragment.
        unsafe { call!(MPI_Send(from, len as c_int, byte(), rank, TAG, comm)) }
    }

    fn receive(&self, rank: c_int, len: usize) -> Result<()> {
        let (to, comm, status) = (self.base.cast(), self.network.comm, &mut Status::default());
        // SAFETY: the memory holds a fragment.
        unsafe { call!(MPI_Recv(to, len as c_int, byte(), rank, TAG, comm, status)) }
    }
}
