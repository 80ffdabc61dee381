//! Collectives of a team that spans nodes: picks the method of `across.hip`, its lanes and its windows.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use oxshmem_core::Result;
use oxshmem_core::segment::MemoryKind;
use oxshmem_device::Grid;

use super::call::{Buffers, KernelCall};
use super::launch::{ONE_WAVE, Queue};
use super::number::{Combining, Order};
use crate::collectives::Element;
use crate::endpoint::gpu::team_handle::TeamHandle;
use crate::endpoint::gpu::topology::{CHANNELS, Topology, VECTOR_BYTES};

/// A lane carries at least this much of a message, or fewer lanes are used.
const LEAST_SPAN: usize = 32 << 10;
/// Over TCP each message costs as much as 100 KiB of data, so no more windows are cut than give it this much.
const USUAL_SPAN: usize = 512 << 10;
/// With more windows than this to fill the pipeline, they grow instead, as far as the slots allow.
const WINDOWS: usize = 16;
/// A reduction is short if a node would send no more than this in giving all of it to every other.
const SHORT_BYTES: usize = 64 << 10;
/// With more nodes, a logarithmic number of steps is faster than a message to each.
const FEW_NODES: usize = 4;

/// As in `across.hip`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u8)]
enum Method {
    /// Each node sends each other all that it has for that.
    Exchange,
    /// A reduce-scatter over the nodes, and then an fcollect.
    Halves,
    Doubling,
    /// Each node goes on from the partial result of the one before.
    Chain,
    /// A broadcast.
    Tree,
}

/// As in `across.hip`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Plan {
    buffers: Buffers,
    window: u32,
    lanes: u32,
    channels: u32,
    root_node: u32,
    root_lane: u32,
    fan: u32,
    tag: u32,
    method: Method,
    from_left: bool,
    excludes: bool,
}

fn method(topology: &Topology, call: KernelCall, bytes: usize, op: Combining) -> Method {
    let (nodes, is_flat) = (topology.nodes as usize, topology.widest == 1);
    let (from_left, is_short) = (op.order() == Order::FromLeft, bytes <= SHORT_BYTES / (nodes - 1));
    match call {
        KernelCall::Broadcast => Method::Tree,
        KernelCall::Collect | KernelCall::Alltoall => Method::Exchange,
        _ if from_left && !is_flat || call.is_scan() => Method::Chain,
        KernelCall::ReduceScatter => Method::Exchange,
        _ if is_short && nodes > FEW_NODES && !from_left => Method::Doubling,
        // Two nodes send as many bytes either way, unless partial results are longer than the result.
        _ if is_short || nodes == 2 && (is_flat || !op.widens()) => Method::Exchange,
        _ => Method::Halves,
    }
}

/// How many lanes carry a part of `bytes`, how much of it a window has, and the longest span of that.
/// Gives nothing if a slot cannot hold a unit of each row.
fn shape(
    topology: &Topology,
    (call, method): (KernelCall, Method),
    bytes: usize,
    widens: bool,
) -> Option<[usize; 3]> {
    let widest = topology.widest as usize;
    let rows = match call {
        KernelCall::Alltoall => widest * widest,
        KernelCall::Collect | KernelCall::ReduceScatter => widest,
        _ => 1,
    };
    let shares = if method == Method::Halves { topology.nodes as usize } else { 1 };
    let growth = if widens && (widest > 1 || matches!(method, Method::Doubling | Method::Chain)) {
        2
    } else {
        1
    };
    let slot = topology.slot_bytes as usize / growth;
    let lanes =
        bytes.next_multiple_of(VECTOR_BYTES).saturating_mul(rows) / shares / slot.min(LEAST_SPAN);
    let lanes = lanes.clamp(1, topology.narrowest as usize);
    // The window in which a span has about so many bytes.
    let window_of = |span: usize| span * lanes * shares / rows / VECTOR_BYTES * VECTOR_BYTES;
    let window = (bytes / WINDOWS / VECTOR_BYTES * VECTOR_BYTES)
        .max(window_of(USUAL_SPAN))
        .min(window_of(slot));
    (window > 0).then(|| [lanes, window, window.min(bytes) * rows / lanes / shares])
}

impl Queue<'_> {
    /// Queues `call`, if the team spans nodes and no buffer is in the host heap. Gives whether it did,
    /// which is the same on all members.
    ///
    /// # Safety
    /// The team is of this job, and the buffers have their [parts](KernelCall::parts). They
    /// lie apart, or are in place.
    pub(super) unsafe fn across(
        self,
        (team, call): (&TeamHandle, KernelCall),
        (buffers, kind): (Buffers, MemoryKind),
        (op, root): (Combining, usize),
        element: Element,
    ) -> Result<bool> {
        let order = if call.is_scan() { Order::FromLeft } else { op.order() };
        let (Some(relay), MemoryKind::Gpu, bytes @ 1..) = (&self.gpu.relay, kind, buffers.bytes)
        else {
            return Ok(false);
        };
        let Some((nodes, topology)) = relay.view(team, order != Order::ByNode)? else {
            return Ok(false);
        };
        // A chain has a step for each node. Cells bring each member all values in far fewer.
        let is_symmetric = |at| self.rt.segments.find(at, self.rt.me()).is_some();
        if order == Order::FromLeft
            && call != KernelCall::ReduceScatter
            && topology.nodes as usize > FEW_NODES
            && bytes <= team.cell_bytes()
            && is_symmetric(buffers.dest)
            && is_symmetric(buffers.source)
        {
            return Ok(false);
        }
        let method = method(&topology, call, bytes, op);
        let Some([lanes, window, span]) = shape(&topology, (call, method), bytes, op.widens())
        else {
            return Ok(false);
        };
        let windows = bytes.div_ceil(window);
        let (root_node, root_lane) =
            if method == Method::Chain { (topology.nodes - 1, 0) } else { nodes.find(root as u32) };
        let hash =
            BuildHasherDefault::<DefaultHasher>::new().hash_one((bytes, root, method, call as u8));
        let plan = Plan {
            buffers,
            window: window as u32,
            lanes: lanes as u32,
            channels: CHANNELS as u32,
            root_node,
            root_lane,
            // With enough windows to fill it the tree is a chain, in which no node sends a byte twice.
            fan: if method == Method::Tree && windows >= 2 * topology.nodes as usize {
                1
            } else {
                2
            },
            tag: (hash as u32) << 8 | call.in_kernels() as u32,
            method,
            from_left: order == Order::FromLeft,
            excludes: call == KernelCall::ExclusiveScan,
        };
        let blocks = windows.min(CHANNELS).min(self.most_blocks());
        let threads = (span * lanes).div_ceil(VECTOR_BYTES).clamp(1, 1024).next_multiple_of(64);
        let grid = Grid::new(blocks as u32, threads as u32);
        // SAFETY: these are the kernels' arguments, and the caller vouches for the ranges.
        unsafe {
            if self.rt.settings.check == Some(true) {
                self.check_across((team, call), buffers, (op, root), element)?;
            }
            self.launch(&self.kernels().across, grid, &[team, &topology, &plan, &op])?;
        }
        Ok(true)
    }

    /// Queues the comparison of the members' arguments.
    ///
    /// # Safety
    /// As for [`across`](Self::across).
    unsafe fn check_across(
        self,
        (team, call): (&TeamHandle, KernelCall),
        buffers @ Buffers { dest, source, bytes }: Buffers,
        (op, root): (Combining, usize),
        element: Element,
    ) -> Result<()> {
        let [written, read] = call.parts(team.pes());
        let [mut dest, mut source] = [[dest, written * bytes], [source, read * bytes]];
        // In place, the shorter buffer differs between the members.
        if buffers.are_in_place(team, call)? {
            [dest, source] = [if written > read { dest } else { source }; 2];
        }
        // SAFETY: these are the kernel's arguments.
        unsafe {
            let check = &self.kernels().across_check;
            self.launch(
                check,
                ONE_WAVE,
                &[team, &call.in_kernels(), &bytes, &op, &element, &root, &dest, &source],
            )
        }
    }
}
