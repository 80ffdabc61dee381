//! Collectives that push their data through the members' eager buffers, as `eager.hpp` describes.

use oxshmem_core::Result;
use oxshmem_device::Grid;

use super::call::{Buffers, KernelCall};
use super::launch::Queue;
use super::number::Combining;
use crate::endpoint::gpu::team_handle::TeamHandle;
use crate::endpoint::gpu::topology::VECTOR_BYTES;

/// Each member's slots start on a cache line.
const LINE_VECTORS: usize = 8;
/// A two-shot costs one more trip between cards, which takes as long as sending about this much.
const TRIP_BYTES: usize = 384 << 10;

/// The largest block that all kernels of `eager_short.hip` can have.
const SHORT_THREADS: u32 = 768;

/// As in `eager.hpp`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum Method {
    Gather,
    OneShot,
    TwoShot,
}

/// As in `eager.hpp`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Arguments {
    buffers: Buffers,
    given: usize,
    dest_stride: usize,
    source_stride: usize,
    slice: usize,
    buffer: usize,
    signature: u64,
    half: u32,
    slots: u32,
    passes: u32,
    blocks: u32,
    inputs: u32,
    call: KernelCall,
    method: Method,
}

/// How a call passes through the eager buffers. All members come to the same.
pub(super) struct Eager<'a> {
    team: &'a TeamHandle,
    call: KernelCall,
    buffers: Buffers,
    method: Method,
    /// The vectors in each half of the buffer.
    half: usize,
    /// The vectors that each member sends to each other at once, and how often it does.
    slots: usize,
    pub passes: usize,
}

impl<'a> Eager<'a> {
    pub fn new(team: &'a TeamHandle, call: KernelCall, buffers: Buffers) -> Self {
        let (pes, others) = (team.pes(), (team.pes() - 1).max(1));
        let saved = buffers.bytes / pes * others * pes.saturating_sub(2);
        let method = match call {
            KernelCall::Collect | KernelCall::CollectInPlace | KernelCall::Alltoall => {
                Method::Gather
            }
            KernelCall::Reduce | KernelCall::Broadcast if saved > TRIP_BYTES => Method::TwoShot,
            _ => Method::OneShot,
        };
        let (slices, shots) = if method == Method::TwoShot { (pes, 2) } else { (1, 1) };
        // Each vector has a mark of one byte.
        let half = team.eager_buffer().len() / (VECTOR_BYTES + 1) / 2 / LINE_VECTORS * LINE_VECTORS;
        let (room, vectors) =
            (half / (shots * others), buffers.bytes.div_ceil(VECTOR_BYTES * slices));
        let unit = if room < LINE_VECTORS { 1 } else { LINE_VECTORS };
        let passes = vectors.div_ceil(room / unit * unit);
        let slots = vectors.div_ceil(passes.max(1)).next_multiple_of(unit);
        Self { team, call, buffers, method, half, slots, passes }
    }

    /// How many bytes each member receives in all.
    pub fn received(&self) -> usize {
        let shots = if self.method == Method::TwoShot { 2 } else { 1 };
        self.passes * self.slots * VECTOR_BYTES * shots * (self.team.pes() - 1)
    }

    /// Queues it on at most `most_blocks`. A broadcast is the `Or` of the root's data with zeros.
    ///
    /// # Safety
    /// As for [`Queue::gather`], and the team is mapped.
    pub unsafe fn queue(
        self,
        queue: Queue<'_>,
        (op, root): (Combining, usize),
        most_blocks: usize,
    ) -> Result<()> {
        let Self { team, call, mut buffers, method, half, slots, passes } = self;
        let (pes, rank, bytes) = (team.pes(), team.rank as usize, buffers.bytes);
        let slice = if method == Method::TwoShot { passes * slots * VECTOR_BYTES } else { 0 };
        let [dest_stride, source_stride] = match call {
            KernelCall::Collect | KernelCall::CollectInPlace => [bytes, 0],
            KernelCall::Alltoall => [bytes, bytes],
            KernelCall::ReduceScatter => [0, bytes],
            _ => [slice, slice],
        };
        if call == KernelCall::CollectInPlace {
            buffers.source += rank * bytes;
        }
        let inputs = match call {
            KernelCall::Scan => rank + 1,
            KernelCall::ExclusiveScan => rank,
            _ => pes,
        };

        // The comparison of the members' calls gets a block of its own if it can.
        let moving = queue.waiting_grid(slots, most_blocks.min(queue.most_blocks() - 1).max(1));
        let blocks = moving.blocks[0];
        let all_blocks = (blocks as usize + 1).min(queue.most_blocks());
        let arguments = Arguments {
            buffers,
            given: if call == KernelCall::Broadcast && rank != root { 0 } else { bytes },
            dest_stride,
            source_stride,
            slice,
            buffer: team.eager_buffer().start,
            signature: buffers.signature(call, (op, root), true),
            half: half as u32,
            slots: slots as u32,
            passes: passes as u32,
            blocks,
            inputs: inputs as u32,
            call: call.in_kernels(),
            method,
        };
        let (kernels, is_plain) = (queue.kernels(), buffers.are_plain(call, op));
        let grid = Grid::new(all_blocks as u32, moving.threads[0]);
        let threads = moving.threads[0];
        let is_short = is_plain
            && passes == 1
            && slots <= (blocks * threads) as usize
            && threads <= SHORT_THREADS;
        // SAFETY: these are the kernels' arguments, and the caller vouches for the ranges.
        unsafe {
            match is_short.then(|| Rows::find(queue, team, slots)).flatten() {
                Some(rows) => {
                    let kernel = &kernels.eager_short[(pes - 1).ilog2() as usize];
                    queue.launch(kernel, grid, &[team, &arguments, &op, &rows])
                }
                None => {
                    queue.launch(kernels.eager.pick(pes, is_plain), grid, &[team, &arguments, &op])
                }
            }
        }
    }
}

/// As in `eager_short.hip`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Rows {
    outgoing: [usize; 7],
    members: [u32; 7],
    incoming: [u32; 8],
}

impl Rows {
    /// `None` for a team that those kernels cannot serve.
    fn find(queue: Queue<'_>, team: &TeamHandle, slots: usize) -> Option<Self> {
        let (mut rows, me, pes) = (Self::default(), team.rank as usize, team.pes());
        let (segment, offset) = queue.rt.segments.find(team.eager_buffer().start, queue.rt.me())?;
        let row =
            |sender: usize, receiver: usize| (sender - usize::from(sender > receiver)) * slots;
        if !(2..=rows.incoming.len()).contains(&pes) {
            return None;
        }
        for index in 0..rows.members.len() {
            let member = (me + 1 + index % (pes - 1)) % pes;
            let start = offset + row(me, member) * VECTOR_BYTES;
            rows.outgoing[index] = segment.mapped(start, team.spaced_pe(member)?)?.addr();
            rows.members[index] = member as u32;
            rows.incoming[member] = row(member, me) as u32;
        }
        Some(rows)
    }
}
