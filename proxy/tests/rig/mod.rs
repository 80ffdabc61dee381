//! The least of a job that a proxy needs: three segments, a mock GPU, and a barrier.

pub mod gpu;

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpu::{MockGpu, gpu_address, host_address};
use oxshmem_core::atomic::{Amo, AtomicOp, Width};
use oxshmem_core::copy::read;
use oxshmem_core::segment::{Addr, MemoryKind, Segments};
use oxshmem_proxy::{
    Config, ContextId, Local, MAILBOX_BYTES, Network, NetworkDoorbell, Proxy, RemoteOp, Ticket,
};

pub const HOST: u8 = 1;
pub const GPU: u8 = 2;
pub const SEGMENT_BYTES: usize = 64 << 20;
const BARRIER: ContextId = ContextId(4095);

/// In place of a transport's name: libfabric, with the modes of `verbs`.
#[cfg(feature = "mpi")]
const ON_MOCK: &str = "verbs;ofi_rxm";

/// Zeroed memory that is never unmapped.
pub fn map(len: usize) -> *mut u8 {
    let (access, kind) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new mapping disturbs nothing.
    let memory = unsafe { libc::mmap(std::ptr::null_mut(), len, access, kind, -1, 0) };
    assert_ne!(memory, libc::MAP_FAILED);
    host_address(memory.expose_provenance())
}

/// How a test's PEs reach each other.
#[derive(Clone, Copy, Debug)]
pub enum Reach {
    /// Threads that map each other's host and GPU memory.
    Mapped,
    /// Threads that map each other's host memory only.
    Mailboxes,
    /// Processes on nodes of their own, with this `OXSHMEM_TRANSPORT`.
    #[cfg(feature = "mpi")]
    Mpi(&'static str),
}

impl Reach {
    pub const ALL: &[Self] = &[
        Self::Mapped,
        Self::Mailboxes,
        #[cfg(feature = "mpi")]
        Self::Mpi("messages"),
        #[cfg(feature = "mpi")]
        Self::Mpi("fabric"),
        #[cfg(feature = "mpi")]
        Self::Mpi("windows"),
        #[cfg(feature = "mpi")]
        Self::Mpi(ON_MOCK),
    ];

    /// Runs `body` on each of `pes`.
    pub fn run(self, pes: usize, body: impl Fn(&Pe) + Sync) {
        let base = |segment| {
            let memory = map(SEGMENT_BYTES);
            if segment == GPU { gpu_address(memory).addr() } else { memory.addr() }
        };
        #[cfg(feature = "mpi")]
        if let Self::Mpi(transport) = self {
            // Debian's Open MPI 4 has no windows between hosts, which `tests/network.rs` covers.
            let old =
                oxshmem_proxy::mpi::library().is_some_and(|name| name.starts_with("Open MPI v4"));
            if transport == "windows" && old && oxshmem_harness::on_test_hosts() {
                return;
            }
            let launch = oxshmem_harness::Launch::mpirun(pes);
            let launch = match transport {
                ON_MOCK => launch.on_fabric_mock(ON_MOCK).env("OXSHMEM_TRANSPORT", "fabric"),
                _ => launch.env("OXSHMEM_TRANSPORT", transport),
            };
            return launch.run(|| {
                let network = oxshmem_proxy::mpi::start().unwrap();
                let (me, mailbox) = (network.rank(), map(MAILBOX_BYTES).addr());
                let bases = |segment, pe| if pe == me { base(segment) } else { 0 };
                Pe::run(me, pes, bases, (vec![me], vec![mailbox]), Some(network), &body);
            });
        }
        // A process that is a PE of a later launch has no use for this one.
        if oxshmem_harness::is_pe() {
            return;
        }
        let copies: Vec<_> = (0..pes).map(|_| [0, HOST, GPU].map(base)).collect();
        let mailboxes: Vec<_> = (0..pes).map(|_| map(MAILBOX_BYTES).addr()).collect();
        std::thread::scope(|scope| {
            for me in 0..pes {
                let (copies, body, node) =
                    (&copies, &body, ((0..pes).collect(), mailboxes.clone()));
                let bases = move |segment, pe: usize| {
                    let hidden = segment == GPU && pe != me && matches!(self, Self::Mailboxes);
                    if hidden { 0 } else { copies[pe][usize::from(segment)] }
                };
                scope.spawn(move || Pe::run(me, pes, bases, node, None, body));
            }
        });
    }
}

pub struct Pe {
    pub me: usize,
    pub pes: usize,
    pub proxy: Proxy,
    segments: Arc<Segments>,
    barriers: Cell<u64>,
}

impl Pe {
    fn run(
        me: usize,
        pes: usize,
        base: impl Fn(u8, usize) -> usize,
        (node, mailboxes): (Vec<usize>, Vec<usize>),
        network: Option<Box<dyn Network>>,
        body: impl Fn(&Self),
    ) {
        let segments = Arc::new(Segments::default());
        for (id, kind) in [(0, MemoryKind::Host), (HOST, MemoryKind::Host), (GPU, MemoryKind::Gpu)]
        {
            let segment = segments.add(kind, (0..pes).map(|pe| base(id, pe)).collect()).unwrap();
            // SAFETY: every copy is this long, and is never unmapped.
            unsafe { segment.grow(SEGMENT_BYTES) };
        }
        let fatal = Box::new(|error| {
            eprintln!("fatal: {error}");
            std::process::exit(1)
        });
        let doorbell =
            network.as_deref().map(|network| NetworkDoorbell::open(network, None).unwrap());
        let network = network.map(|network| oxshmem_proxy::connect(network).unwrap());
        let config = Config {
            me,
            pes,
            segments: segments.clone(),
            node,
            mailboxes,
            network,
            doorbell,
            fatal,
        };
        // SAFETY: nothing is ever unmapped.
        let proxy = unsafe { Proxy::start(config) }.unwrap();
        proxy.attach_gpu(Box::new(MockGpu::new(me as u64))).unwrap();
        proxy.segment_grew(HOST).unwrap();
        let pe = Self { me, pes, proxy, segments, barriers: Cell::new(0) };
        pe.barrier();
        body(&pe);
        pe.barrier();
        pe.proxy.shutdown();
    }

    #[track_caller]
    pub fn until(&self, mut done: impl FnMut() -> bool) {
        let start = Instant::now();
        while !done() {
            assert!(
                start.elapsed() < Duration::from_secs(90),
                "stuck: {}",
                self.proxy.outstanding()
            );
            if !self.proxy.progress() {
                std::thread::yield_now();
            }
        }
    }

    /// # Safety
    /// As for [`Proxy::submit`].
    #[track_caller]
    pub unsafe fn submit(&self, ctx: ContextId, pe: usize, op: RemoteOp) -> Ticket {
        // SAFETY: the caller's promise.
        if unsafe { self.proxy.append(ctx, pe, &op) } {
            return match op {
                RemoteOp::Get { .. } | RemoteOp::Atomic { result: Some(_), .. } => {
                    self.proxy.quiet(Some(ctx), Some(&[pe])).unwrap()
                }
                _ => Ticket::DONE,
            };
        }
        let mut ticket = None;
        self.until(|| {
            // SAFETY: the caller's promise.
            ticket = unsafe { self.proxy.submit(ctx, pe, &op) }.unwrap();
            ticket.is_some()
        });
        ticket.unwrap()
    }

    #[track_caller]
    pub fn wait(&self, ticket: &Ticket) {
        self.until(|| self.proxy.is_done(ticket));
    }

    /// The host memory behind this PE's own `addr`.
    pub fn own(&self, addr: Addr) -> *mut u8 {
        let segment = self.segments.get(addr.segment()).unwrap();
        host_address(segment.mapped(addr.offset(), self.me).unwrap().addr())
    }

    pub fn word(&self, addr: Addr) -> u64 {
        // SAFETY: tests name words inside their segments.
        unsafe { read(self.own(addr).cast()) }
    }

    pub fn barrier(&self) {
        self.wait(&self.proxy.quiet(None, None).unwrap());
        self.barriers.set(self.barriers.get() + 1);
        let (from, flag) = (Local::host(std::ptr::null_mut()), |pe| Addr::new(0, 8 * pe));
        let signal =
            RemoteOp::PutSignal { to: flag(0), from, len: 0, signal: flag(self.me), amo: add(1) };
        for pe in 0..self.pes {
            // SAFETY: it has no local memory.
            let _ = unsafe { self.submit(BARRIER, pe, signal) };
        }
        self.until(|| (0..self.pes).all(|pe| self.word(flag(pe)) >= self.barriers.get()));
    }
}

pub const fn add(operand: u64) -> Amo {
    Amo::new(AtomicOp::Add, Width::Eight, operand)
}

/// `buffer` as memory of either kind.
pub fn local(buffer: &mut [u8], gpu: bool) -> Local {
    let ptr = host_address(buffer.as_mut_ptr().expose_provenance());
    if gpu { Local::gpu(gpu_address(ptr)) } else { Local::host(ptr) }
}
