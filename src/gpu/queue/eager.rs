//! Collectives that push their data through the members' eager buffers, as `eager.hip` describes.

use std::hash::{DefaultHasher, Hash, Hasher};

use oxshmem_core::Result;
use oxshmem_device::Grid;

use super::call::{Buffers, KernelCall};
use super::launch::Queue;
use super::number::Combining;
use crate::endpoint::gpu::team_handle::TeamHandle;

const VECTOR_BYTES: usize = 16;
/// Each member's slots start on a cache line.
const LINE_VECTORS: usize = 8;
/// A two-shot costs one more trip between cards, which takes as long as sending about this much.
const TRIP_BYTES: usize = 384 << 10;

/// As in `eager.hip`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum Method {
    Gather,
    OneShot,
    TwoShot,
}

/// As in `eager.hip`.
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
        let mut signature = DefaultHasher::new();
        (call as u8, bytes, op.operation(), root).hash(&mut signature);

        // Small blocks spread a short call over more multiprocessors.
        let threads = slots.div_ceil(most_blocks).next_multiple_of(64).clamp(128, 512);
        let blocks = slots.div_ceil(threads).min(most_blocks);
        // The comparison of the members' calls gets a block of its own if it can.
        let all_blocks = (blocks + 1).min(queue.most_blocks());
        let arguments = Arguments {
            buffers,
            given: if call == KernelCall::Broadcast && rank != root { 0 } else { bytes },
            dest_stride,
            source_stride,
            slice,
            buffer: team.eager_buffer().start,
            signature: signature.finish(),
            half: half as u32,
            slots: slots as u32,
            passes: passes as u32,
            blocks: blocks as u32,
            inputs: inputs as u32,
            call: call.in_kernels(),
            method,
        };
        let kernel = queue.kernels().eager.pick(pes, buffers.are_plain(call, op));
        let grid = Grid::new(all_blocks as u32, threads as u32);
        // SAFETY: these are the kernel's arguments, and the caller vouches for the ranges.
        unsafe { queue.launch(kernel, grid, &[team, &arguments, &op]) }
    }
}
