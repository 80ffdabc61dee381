//! The transport between nodes: MPI's sends and receives, which every MPI has on every network.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::time::Instant;

use oxshmem_core::Result;
use oxshmem_mpi::{Comm, Status};

use super::calls::{Request, byte, call, source_and_len, version};
use super::library::table;
use super::send_cost::SendCost;
use crate::protocol::wire::MESSAGE_BYTES;
use crate::transport::traits::{Buffers, Envelope, Pending, Transport};

/// How many receives for messages are kept posted, for all peers together.
const POSTED: usize = 8;
const MESSAGE_TAG: c_int = 0;

pub struct MpiTransport {
    comm: Comm,
    /// Whether a receive is posted only for a message that a probe has found.
    probes: bool,
    /// MPI fills these in order, so only the first needs a test.
    posted: VecDeque<(Request, Vec<u8>)>,
    /// The buffer to post at the next `receive`. Posting it at once would delay the reply to the
    /// message that has just arrived.
    unposted: Option<Vec<u8>>,
    sending: VecDeque<(Request, Vec<u8>)>,
    /// The sends and receives of fragments, by token.
    fragments: Vec<Option<Request>>,
    free_tokens: Vec<usize>,
    send_cost: SendCost,
}

// SAFETY: requests are handles, and the thread level is `MPI_THREAD_MULTIPLE`.
unsafe impl Send for MpiTransport {}

/// In MPICH 5.0 on UCX, a receive from `MPI_ANY_SOURCE` never completes if its message had arrived
/// before it was posted. Version 4.0 is the latest that is known to be free of that.
fn may_lose_wildcard_receives(version: &str) -> bool {
    let number = version.strip_prefix("MPICH Version:").unwrap_or_default().trim_start();
    version.contains("ch4:ucx") && !number.starts_with("3.") && !number.starts_with("4.0")
}

impl MpiTransport {
    /// `comm` outlives the transport's use.
    pub(super) fn new(comm: Comm) -> Result<Self> {
        let mut transport = Self {
            comm,
            probes: version().is_some_and(|text| may_lose_wildcard_receives(&text)),
            posted: VecDeque::new(),
            unposted: None,
            sending: VecDeque::new(),
            fragments: Vec::new(),
            free_tokens: Vec::new(),
            send_cost: SendCost::LOW,
        };
        if !transport.probes {
            (0..POSTED).try_for_each(|_| transport.post(Vec::new(), table().any_source))?;
        }
        Ok(transport)
    }

    fn post(&mut self, mut buffer: Vec<u8>, rank: c_int) -> Result<()> {
        buffer.clear();
        buffer.reserve_exact(MESSAGE_BYTES);
        let (to, count) = (buffer.as_mut_ptr().cast(), MESSAGE_BYTES as c_int);
        // SAFETY: the buffer has that capacity, and is kept beside the request.
        let request = Request::start(|request| unsafe {
            call!(MPI_Irecv(to, count, byte(), rank, MESSAGE_TAG, self.comm, request))
        })?;
        self.posted.push_back((request, buffer));
        Ok(())
    }

    /// Posts a receive for the next message that has none, if one has arrived.
    fn probe(&mut self) -> Result<()> {
        let (mut found, mut status) = (0, Status::default());
        // SAFETY: the communicator is live.
        unsafe {
            call!(MPI_Iprobe(table().any_source, MESSAGE_TAG, self.comm, &mut found, &mut status))
        }?;
        if found == 0 {
            return Ok(());
        }
        let buffer = self.unposted.take().unwrap_or_default();
        self.post(buffer, (table().source)(&status))
    }

    fn token_for(&mut self, request: Request) -> u64 {
        let token = self.free_tokens.pop().unwrap_or_else(|| {
            self.fragments.push(None);
            self.fragments.len() - 1
        });
        self.fragments[token] = Some(request);
        token as u64
    }
}

impl Transport for MpiTransport {
    fn send(&mut self, pe: usize, message: Vec<u8>, _: &mut Buffers) -> Result<()> {
        let (from, count) = (message.as_ptr().cast(), message.len() as c_int);
        let started = self.send_cost.wants_sample(message.len()).then(Instant::now);
        // SAFETY: the message is kept beside the request.
        let request = Request::start(|request| unsafe {
            call!(MPI_Isend(from, count, byte(), pe as c_int, MESSAGE_TAG, self.comm, request))
        })?;
        if let Some(started) = started {
            self.send_cost.sample(started.elapsed());
        }
        self.sending.push_back((request, message));
        Ok(())
    }

    fn has_costly_messages(&self) -> bool {
        self.send_cost.is_high()
    }

    fn takes_long_fragments(&self) -> bool {
        true
    }

    fn receive(&mut self, message: &mut Vec<u8>) -> Result<Option<usize>> {
        if self.probes {
            if self.posted.len() < POSTED {
                self.probe()?;
            }
        } else if let Some(buffer) = self.unposted.take() {
            self.post(buffer, table().any_source)?;
        }
        let Some((first, _)) = self.posted.front_mut() else { return Ok(None) };
        let Some(status) = first.test()? else { return Ok(None) };
        let (_, mut buffer) = self.posted.pop_front().expect("it was just tested");
        let (pe, len) = source_and_len(&status)?;
        // SAFETY: MPI has written this many bytes into the buffer.
        unsafe { buffer.set_len(len) };
        self.unposted = Some(std::mem::replace(message, buffer));
        Ok(Some(pe))
    }

    fn advance(&mut self, spare: &mut Buffers) -> Result<bool> {
        while let Some((request, _)) = self.sending.front_mut() {
            if !request.is_done()? {
                // A slow peer's send must not keep the buffers of those behind it.
                self.sending.rotate_left(1);
                return Ok(true);
            }
            spare.give(self.sending.pop_front().expect("it has a front").1);
        }
        Ok(false)
    }

    unsafe fn start_send(
        &mut self,
        to: Envelope,
        from: *mut u8,
        len: usize,
        synchronous: bool,
    ) -> Result<u64> {
        let (from, count, rank, tag) = (from.cast(), len as c_int, to.pe as c_int, to.tag.into());
        // SAFETY: the caller's promise.
        let request = Request::start(|request| unsafe {
            if synchronous {
                call!(MPI_Issend(from, count, byte(), rank, tag, self.comm, request))
            } else {
                call!(MPI_Isend(from, count, byte(), rank, tag, self.comm, request))
            }
        })?;
        Ok(self.token_for(request))
    }

    unsafe fn start_receive(&mut self, to: *mut u8, from: Envelope, len: usize) -> Result<u64> {
        let (rank, tag) = (from.pe as c_int, from.tag.into());
        // SAFETY: the caller's promise.
        let request = Request::start(|request| unsafe {
            call!(MPI_Irecv(to.cast(), len as c_int, byte(), rank, tag, self.comm, request))
        })?;
        Ok(self.token_for(request))
    }

    fn has_arrived(&mut self, from: Envelope) -> Result<bool> {
        let (rank, tag, mut found) = (from.pe as c_int, from.tag.into(), 0);
        // SAFETY: the communicator is live.
        unsafe { call!(MPI_Iprobe(rank, tag, self.comm, &mut found, &mut Status::default())) }?;
        Ok(found != 0)
    }

    fn is_done(&mut self, token: u64) -> Result<bool> {
        let slot = &mut self.fragments[token as usize];
        let done = slot.as_mut().expect("a token is asked for until it is done").is_done()?;
        if done {
            *slot = None;
            self.free_tokens.push(token as usize);
        }
        Ok(done)
    }

    fn close(&mut self) -> Result<()> {
        self.posted.iter_mut().try_for_each(|(Request(request), _)| {
            // SAFETY: the request is live, and its buffer is kept until the wait is over.
            unsafe {
                call!(MPI_Cancel(request))?;
                call!(MPI_Wait(request, &mut Status::default()))
            }
        })
    }
}
