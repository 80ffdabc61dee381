//! Starts operations, keeps those that the provider cannot take yet, and counts their completions.
//!
//! A *task* is a set of operations that somebody waits for together.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;
use std::time::{Duration, Instant};

use oxshmem_core::{Error, Result, error};
use slab::Slab;

use super::endpoint::{Completion, Endpoint, Found, Region, Verb};
use super::sys::*;

/// How long a failure is kept back. It usually means that the peer has ended, and meanwhile the
/// monitor ends this PE with the true cause and status.
const FAILURE_DELAY: Duration = Duration::from_secs(if cfg!(test) { 0 } else { 3 });
/// Stands for the PE of a receive.
pub const ANY_PE: usize = usize::MAX;

/// Another PE's endpoint.
#[derive(Clone, Copy)]
pub struct Peer {
    /// Its number in the address vector.
    pub number: u64,
    /// The random tag that its receives match.
    pub tag: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Task(pub usize);

struct TaskState {
    /// Its unfinished operations, and one more until it is sealed.
    unfinished: usize,
    /// What its latest operation found.
    found: Found,
}

/// Its address is the operation's context in libfabric, which may use the first field.
#[repr(C)]
pub struct Operation {
    context: fi_context2,
    verb: Verb,
    pe: usize,
    local: libc::iovec,
    task: Option<Task>,
    /// Owns the source of a send, or is empty.
    buffer: Vec<u8>,
    /// The registration of `local`, if it needed one of its own.
    region: Option<Region>,
}

impl Operation {
    pub fn new(verb: Verb, pe: usize, (start, len): (*mut u8, usize), task: Option<Task>) -> Self {
        let local = libc::iovec { iov_base: start.cast(), iov_len: len };
        let context = fi_context2 { internal: [0; 8] };
        Self { context, verb, pe, local, task, buffer: Vec::new(), region: None }
    }
}

/// Its fields drop in order: registrations before their endpoint.
pub struct Queue {
    /// By PE, in order, the operations that met `FI_EAGAIN`. A provider gives that while it connects
    /// to a peer, which must not hold up the others.
    waiting: BTreeMap<usize, VecDeque<Box<Operation>>>,
    /// The operations that libfabric has, by their address.
    posted: BTreeMap<usize, *mut Operation>,
    /// The registered chunks of the heaps, by their start, each with its end.
    pub chunks: BTreeMap<usize, (usize, Region)>,
    pub endpoint: Endpoint,
    pub peers: Vec<Peer>,
    tasks: Slab<TaskState>,
    /// How many sends that own their source are unfinished.
    sending: usize,
    /// The sources of sends that are done.
    pub spare: Vec<Vec<u8>>,
    /// When the latest put or get was started.
    pub rma_started: Instant,
    completions: Vec<Completion>,
    failure: Option<(Instant, Error)>,
}

impl Queue {
    pub fn new(endpoint: Endpoint, peers: Vec<Peer>) -> Self {
        Self {
            waiting: BTreeMap::new(),
            posted: BTreeMap::new(),
            chunks: BTreeMap::new(),
            endpoint,
            peers,
            tasks: Slab::new(),
            sending: 0,
            spare: Vec::new(),
            rma_started: Instant::now(),
            completions: Vec::new(),
            failure: None,
        }
    }

    /// A task that is not done before it has been [sealed](Self::seal).
    pub fn new_task(&mut self) -> Task {
        Task(self.tasks.insert(TaskState { unfinished: 1, found: Found::default() }))
    }

    /// Declares that a task gets no more operations.
    pub fn seal(&mut self, task: Task) {
        self.tasks[task.0].unfinished -= 1;
    }

    /// What a task has found, if it is done.
    pub fn outcome(&self, task: Task) -> Option<Found> {
        Some(&self.tasks[task.0]).filter(|state| state.unfinished == 0).map(|state| state.found)
    }

    /// Whether a task is done. If so, it is forgotten.
    pub fn finish(&mut self, task: Task) -> bool {
        self.outcome(task).inspect(|_| _ = self.tasks.remove(task.0)).is_some()
    }

    /// Whether anything that no task covers needs more polls.
    pub fn is_busy(&self) -> bool {
        self.sending > 0 || !self.has_posted_all() || self.failure.is_some()
    }

    pub fn has_posted_all(&self) -> bool {
        self.waiting.is_empty()
    }

    /// The PEs whose operations the provider has not taken yet.
    pub fn refused_pes(&self) -> impl Iterator<Item = usize> {
        self.waiting.keys().copied().filter(|pe| *pe != ANY_PE)
    }

    /// Sends `buffer` to the receives that `pe` keeps posted.
    pub fn send(&mut self, pe: usize, mut buffer: Vec<u8>, task: Option<Task>, delivered: bool) {
        let Peer { number, tag } = self.peers[pe];
        let is_small = buffer.len() <= self.endpoint.offer.inject_bytes && task.is_none();
        if is_small
            && !self.waiting.contains_key(&pe)
            && self.endpoint.inject(number, tag, &buffer) == 0
        {
            return self.spare.push(buffer);
        }
        let source = (buffer.as_mut_ptr(), buffer.len());
        let operation = Operation::new(Verb::Send { tag, delivered }, pe, source, task);
        self.sending += 1;
        // SAFETY: the operation owns its source.
        unsafe { self.start(Operation { buffer, ..operation }) }
    }

    /// Starts an operation after all earlier ones for its PE.
    ///
    /// # Safety
    /// Its memory is valid until it is done.
    pub unsafe fn start(&mut self, operation: Operation) {
        if let Some(task) = operation.task {
            self.tasks[task.0].unfinished += 1;
        }
        let (pe, operation) = (operation.pe, Box::new(operation));
        let refused =
            if self.waiting.contains_key(&pe) { Some(operation) } else { self.post(operation) };
        if let Some(operation) = refused {
            self.waiting.entry(pe).or_default().push_back(operation);
        }
    }

    /// The end of the registered chunk that holds `address`.
    pub fn chunk_end(&self, address: usize) -> Option<usize> {
        let (_, (end, _)) = self.chunks.range(..=address).next_back()?;
        Some(*end).filter(|end| address < *end)
    }

    /// Gives the operation back if the provider has no room for it.
    fn post(&mut self, mut operation: Box<Operation>) -> Option<Box<Operation>> {
        let Operation { verb, pe, local, .. } = *operation;
        let start = local.iov_base.addr();
        let chunk = self.chunks.range(..=start).next_back().map(|(_, chunk)| chunk);
        let chunk =
            chunk.filter(|(end, _)| start + local.iov_len <= *end).map(|(_, region)| region);
        let lacks_region = chunk.is_none() && operation.region.is_none() && local.iov_len > 0;
        if lacks_region && self.endpoint.offer.demands(FI_MR_LOCAL) {
            // A source may be read-only, so it asks for no more than the operation needs.
            let access = match verb {
                Verb::Send { .. } => FI_SEND,
                Verb::Write(_) => FI_WRITE,
                Verb::Read(_) => FI_READ,
                _ => FI_RECV,
            };
            // SAFETY: `start` was promised the memory, and the region ends with the operation.
            match unsafe {
                self.endpoint.register((local.iov_base.cast(), local.iov_len), access, None)
            } {
                Ok(region) => operation.region = Some(region),
                Err(why) => {
                    self.fail(error!(
                        Transport,
                        "{why}; check the limit on locked memory, `ulimit -l`"
                    ));
                    return None;
                }
            }
        }
        let peer = self.peers.get(pe).map_or(FI_ADDR_UNSPEC, |peer| peer.number);
        let operation = Box::into_raw(operation);
        // SAFETY: `start` was promised the memory, and the box is taken back only if libfabric has
        // refused it.
        unsafe {
            let region = chunk.or((*operation).region.as_ref());
            match self.endpoint.post((verb, peer), (local, region), operation.cast()) {
                0 => _ = self.posted.insert(operation.addr(), operation),
                status if status == -FI_EAGAIN => return Some(Box::from_raw(operation)),
                status => self.complete(*Box::from_raw(operation), Err(status as c_int)),
            }
        }
        None
    }

    /// Tries again to start the operations that wait.
    pub fn retry(&mut self) {
        if self.has_posted_all() {
            return;
        }
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.retain(|_, operations| {
            while let Some(operation) = operations.pop_front() {
                if let Some(refused) = self.post(operation) {
                    operations.push_front(refused);
                    return true;
                }
            }
            false
        });
        self.waiting = waiting;
    }

    /// Lets the provider make progress, and counts what has completed.
    pub fn poll(&mut self) -> Result<()> {
        self.endpoint.poll(&mut self.completions)?;
        while let Some(Completion { context, outcome }) = self.completions.pop() {
            // An error that belongs to no operation may be a stranger's doing.
            if let Some(operation) = self.posted.remove(&context.addr()) {
                // SAFETY: libfabric has given it back.
                self.complete(*unsafe { Box::from_raw(operation) }, outcome);
            }
        }
        match &self.failure {
            Some((since, failure)) if since.elapsed() > FAILURE_DELAY => Err(failure.clone()),
            _ => Ok(()),
        }
    }

    fn complete(&mut self, operation: Operation, outcome: Result<Found, c_int>) {
        let Operation { verb, pe, task, buffer, region, .. } = operation;
        drop(region);
        let found = match (outcome, verb) {
            (Ok(found), _) => found,
            (Err(_), Verb::Peek | Verb::Discard { .. }) => Found::default(),
            // Only the last barrier asks for that, and a PE that has passed it may be gone.
            (Err(_), Verb::Send { delivered: true, .. }) => Found::default(),
            (Err(code), _) => {
                let what = match verb {
                    Verb::Send { .. } => format!("send to PE {pe}"),
                    Verb::Write(_) => format!("write to PE {pe}"),
                    Verb::Read(_) => format!("read from PE {pe}"),
                    _ => "receive".to_owned(),
                };
                let why = self.endpoint.offer.library.describe(code);
                return self.fail(error!(Transport, "libfabric could not {what}: {why}"));
            }
        };
        if let Some(task) = task {
            let state = &mut self.tasks[task.0];
            *state = TaskState { unfinished: state.unfinished - 1, found };
        }
        if !buffer.is_empty() {
            self.sending -= 1;
            self.spare.push(buffer);
        }
    }

    fn fail(&mut self, why: Error) {
        self.failure.get_or_insert((Instant::now(), why));
    }

    /// Closes the endpoint, which cancels what is under way.
    pub fn close(self) {
        let Self { waiting, posted, chunks, endpoint, .. } = self;
        drop((waiting, chunks));
        // A region that is bound to the endpoint must close before it. Any other may still be in use.
        if endpoint.offer.demands(FI_MR_ENDPOINT) {
            // SAFETY: libfabric uses only the context of an operation.
            posted.values().for_each(|operation| unsafe { (**operation).region = None });
        }
        // SAFETY: libfabric has let go of them by then.
        let free = || posted.values().for_each(|each| drop(unsafe { Box::from_raw(*each) }));
        endpoint.close(free);
    }
}
