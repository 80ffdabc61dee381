//! Calls on streams.

use std::ffi::{c_int, c_void};

use oxshmem::gpu::TeamHandle;
use oxshmem::sys::{
    Buffers, Data, Element, KernelCall, NumberType, Queue, Signal, SignalUpdate, TeamNumber,
    WaitWords,
};
use oxshmem::{MemoryKind, Op, Result};
use oxshmem_device::Priority;

use super::memory::address_in_kernels;
use super::names::number_of;
use super::open::{device, open_for_one};
use crate::address::NamedPointer;
use crate::call::Call;
use crate::rma::shape;
use crate::state::context::DEFAULT;
use crate::state::job::Job;
use crate::waits::comparison;
use crate::{entries, exit};

/// `SHMEMX_STREAM_BLOCKING`.
const BLOCKING: usize = usize::MAX;

/// By the value of its `SHMEMX_` constant.
const OPERATIONS: [Op; 8] =
    [Op::Sum, Op::Prod, Op::Min, Op::Max, Op::And, Op::Or, Op::Xor, Op::WideSum];

/// A call and its stream.
#[derive(Clone, Copy)]
struct OnStream<'a> {
    call: &'a Call,
    job: &'static Job,
    stream: *mut c_void,
}

impl<'a> OnStream<'a> {
    /// # Safety
    /// `stream` is null, [`BLOCKING`], or a stream of the heap's GPU.
    unsafe fn new(call: &'a Call, stream: *mut c_void) -> Self {
        Self { call, job: open_for_one(call), stream }
    }

    /// Has `operation` queue its kernels. On the library's own stream, waits for them.
    fn queue(self, operation: impl FnOnce(Queue<'_>) -> Result<()>) {
        let (Self { call, job, stream }, name) = (self, number_of(self.call.name()));
        if stream.addr() != BLOCKING {
            // SAFETY: `new` was promised it.
            let stream = unsafe { device(job).borrow_stream(stream) };
            return call.ok(Queue::new(job.rt, &stream, name).and_then(operation));
        }
        // Each thread has a stream to itself, or one's collective could hold up another's.
        let idle = job.gpu.idle_streams.lock().pop();
        let own = call.ok(idle.map_or_else(|| device(job).stream(Priority::Normal), Ok));
        call.ok(Queue::new(job.rt, &own, name).and_then(operation));
        call.wait(|| job.rt.wait_for_stream(&own));
        job.gpu.idle_streams.lock().push(own);
    }

    fn pe(self, pe: c_int) -> usize {
        self.call.pe(pe, self.job.rt.pes(), "pe")
    }

    /// Where kernels find memory that need not be symmetric.
    fn reachable(self, (pointer, name): NamedPointer) -> usize {
        let found = address_in_kernels(self.job, self.call.non_null(pointer, name));
        self.call.ok(found).unwrap_or_else(|| {
            self.call.fail(format_args!(
                "{name} is {pointer:p}, in host memory that kernels cannot reach: pin or register it"
            ))
        })
    }

    /// The two sides of a contiguous transfer.
    fn data(self, [remote, local]: [NamedPointer; 2], bytes: usize, puts: bool) -> Data {
        if bytes == 0 {
            return Data::default();
        }
        self.job.place(self.call, remote, bytes);
        Data { remote: remote.0.addr(), local: self.reachable(local), bytes, puts }
    }

    /// A put or a get with no signal. The runtime's own copy takes a local side that is not pinned.
    fn transfer(
        self,
        sides @ [remote, local]: [NamedPointer; 2],
        bytes: usize,
        puts: bool,
        pe: c_int,
    ) {
        let (Self { call, job, .. }, pe) = (self, self.pe(pe));
        if bytes == 0 {
            return;
        }
        let at = job.place(call, remote, bytes).addr();
        let segment = Some(job.rt.segment(at)).filter(|segment| segment.kind() == MemoryKind::Gpu);
        let mapped = segment.and_then(|segment| segment.mapped(at.offset(), pe));
        let own = call.ok(address_in_kernels(job, call.non_null(local.0, local.1)));
        // SAFETY: the remote side is checked, and the caller vouches for the local one.
        self.queue(|queue| unsafe {
            let data = match (own, mapped) {
                (Some(local), _) => Data { remote: remote.0.addr(), local, bytes, puts },
                (None, None) => self.data(sides, bytes, puts),
                (None, Some(there)) if puts => {
                    return queue.stream().copy(there.addr(), local.0.addr(), bytes);
                }
                (None, Some(there)) => {
                    return queue.stream().copy(local.0.addr(), there.addr(), bytes);
                }
            };
            queue.transfer(data, SignalUpdate::default(), pe)
        });
    }

    /// The strides are in elements of `size` bytes, the remote side's first.
    fn strided(
        self,
        [remote, local]: [NamedPointer; 2],
        strides: [isize; 2],
        (size, count): (usize, usize),
        puts: bool,
        pe: c_int,
    ) {
        let (Self { call, job, .. }, pe) = (self, self.pe(pe));
        let Some((shape, before, len)) = shape(call, size, [strides[1], strides[0]], 1, count)
        else {
            return;
        };
        job.place(call, (remote.0.wrapping_sub(before), remote.1), len);
        let data =
            Data { remote: remote.0.addr(), local: self.reachable(local), bytes: size, puts };
        // SAFETY: the remote side is checked, and the caller vouches for the local one.
        self.queue(|queue| unsafe { queue.strided(data, [shape.remote, shape.local], count, pe) });
    }

    fn number_type(self, number: c_int) -> NumberType {
        let known = NumberType::ALL.get(number as usize).copied();
        known.unwrap_or_else(|| {
            self.call.fail(format_args!("type is {number}, which is no SHMEMX_ type"))
        })
    }

    fn word_size(self, size: usize) -> usize {
        if !matches!(size, 1 | 2 | 4 | 8) {
            self.call.fail(format_args!("size is {size}, not 1, 2, 4 or 8"))
        }
        size
    }

    /// Has `operation` queue a collective on the team with this number, and gives the call's status.
    fn collective(
        self,
        number: c_int,
        operation: impl FnOnce(Queue<'_>, &TeamHandle) -> Result<()>,
    ) -> c_int {
        let Ok(number) = usize::try_from(number) else { return 1 };
        let Some(team) = TeamNumber::handle_of(self.job.rt, number) else {
            if self.job.gpu.numbers.lock().contains_key(&number) {
                self.call.fail("teams' numbers do not work yet: call shmemx_gpu_open on every PE")
            }
            self.call.fail(format_args!("team is {number}, which was destroyed or never made"))
        };
        self.queue(|queue| operation(queue, &team));
        0
    }

    /// Checks a collective's buffers, whose parts have `bytes`. The queue refuses memory that is not
    /// symmetric if the team cannot take it.
    fn buffers(
        self,
        (team, call): (&TeamHandle, KernelCall),
        [dest, source]: [*const u8; 2],
        bytes: usize,
    ) -> (Buffers, MemoryKind) {
        let (mut addresses, mut kind) = ([dest.addr(), source.addr()], MemoryKind::Gpu);
        let sides = [(dest, "dest"), (source, "source")].into_iter().zip(call.parts(team.pes()));
        for (address, (side, parts)) in addresses.iter_mut().zip(sides).filter(|_| bytes > 0) {
            if self.job.locate(side.0).is_none() {
                *address = self.reachable(side);
                continue;
            }
            let at = self.job.place(self.call, side, bytes.saturating_mul(parts)).addr();
            if self.job.rt.segment(at).kind() == MemoryKind::Host {
                kind = MemoryKind::Host;
            }
        }
        (Buffers { dest: addresses[0], source: addresses[1], bytes }, kind)
    }

    fn sync(self, team: c_int, call: KernelCall) -> c_int {
        // SAFETY: the program keeps the team until its operations have run.
        self.collective(team, |queue, team| unsafe { queue.sync(team, call) })
    }

    fn gather(
        self,
        (team, call): (c_int, KernelCall),
        sides: [*const u8; 2],
        bytes: usize,
        root: c_int,
    ) -> c_int {
        self.collective(team, |queue, team| {
            let (root, buffers) = (
                self.call.pe(root, team.pes(), "PE_root"),
                self.buffers((team, call), sides, bytes),
            );
            // SAFETY: the buffers are checked, and the program keeps the team.
            unsafe { queue.gather((team, call), buffers, root, Element::DATA) }
        })
    }

    fn fold(
        self,
        (team, call): (c_int, KernelCall),
        sides: [*const u8; 2],
        count: usize,
        [number, op]: [c_int; 2],
    ) -> c_int {
        let (number, known) = (self.number_type(number), OPERATIONS.get(op as usize));
        let op = known.unwrap_or_else(|| {
            self.call.fail(format_args!("op is {op}, which is no SHMEMX_ operation"))
        });
        self.collective(team, |queue, team| {
            let buffers = self.buffers((team, call), sides, count.saturating_mul(number.size()));
            // SAFETY: the buffers are checked, and the program keeps the team.
            unsafe { queue.fold((team, call), buffers, number.with(*op)?) }
        })
    }
}

/// Defines entry points that end with a stream, whose bodies have the call on it as `$on`.
macro_rules! on_streams {
    ($(fn $name:ident($on:ident $(, $param:ident: $type:ty)*) $(-> $result:ty)? $body:block)+) => {
        entries! {$(
            fn $name($($param: $type,)* stream: *mut c_void, call: &Call) $(-> $result)? {
                // A program's clean-up may come after the job has ended.
                if exit::skips_clean_up() {
                    return Default::default();
                }
                // SAFETY: the caller's promise.
                let $on = unsafe { OnStream::new(call, stream) };
                $body
            }
        )+}
    };
}

on_streams! {
    fn oxs_put_on_stream(on, dest: *const u8, source: *const u8, bytes: usize, pe: c_int) {
        on.transfer([(dest, "dest"), (source, "source")], bytes, true, pe);
    }

    fn oxs_get_on_stream(on, dest: *const u8, source: *const u8, bytes: usize, pe: c_int) {
        on.transfer([(source, "source"), (dest, "dest")], bytes, false, pe);
    }

    fn oxs_p_on_stream(on, dest: *const u8, value: *const u8, size: usize, pe: c_int) {
        let (size, pe, mut bits) = (on.word_size(size), on.pe(pe), [0; 8]);
        on.job.words(on.call, (dest, "dest"), size, size);
        // SAFETY: the word is checked, and the caller vouches for the value.
        unsafe {
            on.call.non_null(value, "value").copy_to(bits.as_mut_ptr(), size);
            on.queue(|queue| queue.store(dest.addr(), u64::from_le_bytes(bits), size, pe));
        }
    }

    fn oxs_g_on_stream(on, value: *mut u8, source: *const u8, size: usize, pe: c_int) {
        let (size, (job, ctx, pe)) = (on.word_size(size), on.call.target(DEFAULT, pe));
        let (to, from) = (job.local(on.call, (value, "value")), job.place(on.call, (source, "source"), size));
        on.queue(|queue| on.call.waiting(|| job.rt.wait_for_stream(queue.stream())));
        // SAFETY: the source is checked, and the caller vouches for the value.
        on.call.wait(|| unsafe { ctx.get(to, from, size, pe, oxshmem::sys::Completion::Blocking) });
    }

    fn oxs_iput_on_stream(on, dest: *const u8, source: *const u8, dst: isize, sst: isize, size: usize, nelems: usize, pe: c_int) {
        on.strided([(dest, "dest"), (source, "source")], [dst, sst], (size, nelems), true, pe);
    }

    fn oxs_iget_on_stream(on, dest: *const u8, source: *const u8, dst: isize, sst: isize, size: usize, nelems: usize, pe: c_int) {
        on.strided([(source, "source"), (dest, "dest")], [sst, dst], (size, nelems), false, pe);
    }

    fn oxs_put_signal_on_stream(on, dest: *const u8, source: *const u8, bytes: usize, sig_addr: *const u8, value: u64, sig_op: c_int, pe: c_int) {
        let how = [Signal::Set, Signal::Add].get(sig_op as usize).copied().unwrap_or_else(|| {
            on.call.fail(format_args!("sig_op is {sig_op}, not SHMEM_SIGNAL_SET or SHMEM_SIGNAL_ADD"))
        });
        on.job.words(on.call, (sig_addr, "sig_addr"), 8, 8);
        let (data, pe) = (on.data([(dest, "dest"), (source, "source")], bytes, true), on.pe(pe));
        // SAFETY: the remote side and the signal are checked, and the caller vouches for the source.
        on.queue(|queue| unsafe { queue.transfer(data, SignalUpdate { word: sig_addr.addr(), value, how }, pe) });
    }

    fn oxs_wait_on_stream(on, ivars: *const u8, number: c_int, count: usize, status: *const u8, cmp: c_int, value: u64, values: *const u8) {
        let (number, cmp) = (on.number_type(number), comparison(on.call, cmp));
        if count > 0 {
            on.job.words(on.call, (ivars, "ivars"), number.size(), count.saturating_mul(number.size()));
            let [skip, values] = [(status, "status"), (values, "cmp_values")]
                .map(|list| if list.0.is_null() { 0 } else { on.reachable(list) });
            let words = WaitWords { words: ivars.addr(), values, skip, count, value, number, cmp };
            // SAFETY: the words are checked, and the caller vouches for the lists.
            on.queue(|queue| unsafe { queue.wait_all(words) });
        }
    }

    fn oxs_quiet_on_stream(on) {
        on.queue(|queue| queue.quiet());
    }

    fn oxs_sync_on_stream(on, team: c_int) -> c_int {
        on.sync(team, KernelCall::Sync)
    }

    fn oxs_barrier_on_stream(on, team: c_int) -> c_int {
        on.sync(team, KernelCall::Barrier)
    }

    fn oxs_broadcast_on_stream(on, team: c_int, dest: *const u8, source: *const u8, bytes: usize, root: c_int) -> c_int {
        on.gather((team, KernelCall::Broadcast), [dest, source], bytes, root)
    }

    fn oxs_fcollect_on_stream(on, team: c_int, dest: *const u8, source: *const u8, bytes: usize) -> c_int {
        on.gather((team, KernelCall::Collect), [dest, source], bytes, 0)
    }

    fn oxs_alltoall_on_stream(on, team: c_int, dest: *const u8, source: *const u8, bytes: usize) -> c_int {
        on.gather((team, KernelCall::Alltoall), [dest, source], bytes, 0)
    }

    fn oxs_reduce_on_stream(on, team: c_int, dest: *const u8, source: *const u8, nelems: usize, number: c_int, op: c_int) -> c_int {
        on.fold((team, KernelCall::Reduce), [dest, source], nelems, [number, op])
    }

    fn oxs_reduce_scatter_on_stream(on, team: c_int, dest: *const u8, source: *const u8, nelems: usize, number: c_int, op: c_int) -> c_int {
        on.fold((team, KernelCall::ReduceScatter), [dest, source], nelems, [number, op])
    }
}
