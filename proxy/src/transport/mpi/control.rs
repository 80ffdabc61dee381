//! Control messages over MPI, on a communicator of their own so that they never meet the engine's.

use std::ffi::c_int;

use oxshmem_core::{Result, error};
use oxshmem_mpi::{Comm, Status};

use super::calls::{Request, byte, call, source_and_len};
use super::communicator::Communicator;
use super::library::table;
use crate::transport::traits::{Control, Pending};

const TAG: c_int = 0;

/// One PE's end of the job's control messages.
pub struct MpiControl {
    /// Gone after a clean close, and leaked otherwise.
    network: Option<Communicator>,
    /// Synchronous sends, each of which completes when its receiver has taken it.
    sending: Vec<(Request, Vec<u8>)>,
    receiving: Option<(Request, usize, Vec<u8>)>,
    /// The barrier that this PE enters once all that it sent has been taken.
    closing: Option<Request>,
}

// SAFETY: requests are handles, and no other thread gets this before the thread level is checked.
unsafe impl Send for MpiControl {}

impl MpiControl {
    /// Collective.
    pub fn open(network: &Communicator) -> Result<Self> {
        // SAFETY: a network's communicator is live.
        let network = Some(unsafe { Communicator::from_raw(network.comm) }?);
        Ok(Self { network, sending: Vec::new(), receiving: None, closing: None })
    }

    fn comm(&self) -> Result<Comm> {
        let network = self.network.as_ref().filter(|_| super::process::is_initialized());
        network.map(|network| network.comm).ok_or_else(|| error!(Ended, "the job has ended"))
    }
}

impl Control for MpiControl {
    fn send(&mut self, pe: usize, message: Vec<u8>) -> Result<()> {
        let count = c_int::try_from(message.len())
            .map_err(|_| error!(Limit, "a control message is too long"))?;
        let (from, comm) = (message.as_ptr().cast(), self.comm()?);
        // SAFETY: the message is kept beside the request.
        let request = Request::start(|request| unsafe {
            call!(MPI_Issend(from, count, byte(), pe as c_int, TAG, comm, request))
        })?;
        self.sending.push((request, message));
        Ok(())
    }

    fn undelivered(&mut self) -> Result<usize> {
        self.comm()?;
        let mut index = 0;
        while let Some((request, _)) = self.sending.get_mut(index) {
            if request.is_done()? {
                self.sending.swap_remove(index);
            } else {
                index += 1;
            }
        }
        Ok(index)
    }

    fn receive(&mut self) -> Result<Option<(usize, Vec<u8>)>> {
        let comm = self.comm()?;
        // The first probe may only drive the progress whose result the second sees.
        for _ in 0..2 {
            if self.receiving.is_none() {
                self.receiving = start_receive(comm)?;
            }
        }
        let Some((request, ..)) = &mut self.receiving else { return Ok(None) };
        let whole = request.is_done()?;
        Ok(self.receiving.take_if(|_| whole).map(|(_, pe, message)| (pe, message)))
    }

    fn close(&mut self) -> Result<bool> {
        let comm = self.comm()?;
        if self.closing.is_none() && self.undelivered()? == 0 {
            // SAFETY: the communicator is live.
            let barrier = Request::start(|request| unsafe { call!(MPI_Ibarrier(comm, request)) });
            self.closing = Some(barrier?);
        }
        let Some(barrier) = &mut self.closing else { return Ok(false) };
        let closed = self.receiving.is_none() && barrier.is_done()?;
        self.network.take_if(|_| closed);
        Ok(closed)
    }
}

fn start_receive(comm: Comm) -> Result<Option<(Request, usize, Vec<u8>)>> {
    let (mut found, mut status) = (0, Status::default());
    // SAFETY: nobody else receives on this communicator, so the message that was probed is the one
    // received, and its buffer is kept beside the request.
    unsafe {
        call!(MPI_Iprobe(table().any_source, TAG, comm, &mut found, &mut status))?;
        if found == 0 {
            return Ok(None);
        }
        let (pe, len) = source_and_len(&status)?;
        let mut message = vec![0u8; len];
        let (to, count, rank) = (message.as_mut_ptr().cast(), len as c_int, pe as c_int);
        let request = Request::start(|request| {
            call!(MPI_Irecv(to, count, byte(), rank, TAG, comm, request))
        })?;
        Ok(Some((request, pe, message)))
    }
}

impl Drop for MpiControl {
    fn drop(&mut self) {
        // Without a close, MPI may still use these.
        std::mem::forget((self.network.take(), self.receiving.take()));
        self.sending.drain(..).for_each(std::mem::forget);
    }
}
