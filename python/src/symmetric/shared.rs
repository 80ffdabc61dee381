//! A block that a group has mapped, with a signal pad for each rank.

use std::ffi::c_void;

use oxshmem::sys::{CallKind, Runtime, Tag};
use oxshmem_core::backing::{Handle, Reach};
use oxshmem_core::{Result, error};
use oxshmem_device::Grid;

use super::block::{Card, Mapping};

/// What `_symmetric.cpp` reads of a [`Shared`].
#[repr(C)]
pub struct View {
    rank: u32,
    ranks: u32,
    /// Each rank's buffer, and then each rank's pad.
    table: *const usize,
    table_on_gpu: usize,
}

/// A barrier, or one side of a signal, as in `pads.hip`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Handshake {
    channel: u32,
    first_peer: u32,
    peers: u32,
    sends: u32,
    waits: u32,
    timeout_ms: u32,
}

#[repr(C)]
pub struct Shared {
    view: View,
    card: &'static Card,
    _table: Vec<usize>,
    _imports: Vec<Mapping>,
    /// This rank's pad, after the table.
    _pad: Mapping,
}

impl Shared {
    /// Collective: maps every PE's `block`, of which `bytes` were asked for, from `offset` on.
    pub fn new(
        rt: &Runtime,
        (card, block): (&'static Card, &Mapping),
        (offset, bytes): (usize, usize),
        pad_bytes: usize,
    ) -> Result<Self> {
        let (world, tag, ranks) = (rt.world(), Tag::new(CallKind::GrowHeap, 0, 0), rt.pes());
        if rt.placement.node.len() < ranks {
            return Err(error!(
                Unavailable,
                "PyTorch's symmetric memory is reached by loads and stores, but this group spans \
                 nodes: give rendezvous a group within a node"
            ));
        }
        let sizes = [("allocation", bytes), ("offset", offset), ("signal pad", pad_bytes)];
        for (what, value) in sizes {
            let all = world.min_max(tag, value as u64)?;
            if all.least != all.most {
                return Err(error!(
                    Mismatch,
                    "the tensor's {what} is from {} to {} bytes on these ranks: allocate alike on all",
                    all.least,
                    all.most
                ));
            }
        }
        let identity = world.agree(tag, card.backing.identity())?;
        let reached = rt.node.exchange(&identity, |rank, theirs| check_reach(card, rank, &theirs));
        world.agree(tag, reached)?;

        let pad_offset = (2 * ranks * size_of::<usize>()).next_multiple_of(256);
        let pad = world.agree(tag, card.create(pad_offset + pad_bytes))?;
        let (mut table, mut imports) = (Vec::new(), Vec::new());
        for (own, offset) in [(block, offset), (&pad, pad_offset)] {
            let mut addresses = vec![own.chunk.address() + offset; ranks];
            let handle = world.agree(tag, own.chunk.export())?;
            let imported = rt.node.exchange(&handle, |rank, theirs| {
                // SAFETY: `map` gives an unused place, and all ranks' blocks have one size.
                let import = |at| unsafe { card.backing.import(theirs, own.bytes, at) };
                let mapping = card.map(own.bytes, import)?;
                addresses[rank] = mapping.chunk.address() + offset;
                imports.push(mapping);
                Ok(())
            });
            world.agree(tag, imported)?;
            table.append(&mut addresses);
        }
        let table_on_gpu = pad.chunk.address();
        // SAFETY: the pad's block has room for both, and no rank uses it before they agree.
        let written = unsafe {
            card.backing.zero(table_on_gpu + pad_offset, pad_bytes).and_then(|()| {
                card.gpu.copy(table_on_gpu, table.as_ptr() as usize, size_of_val(&*table))
            })
        };
        world.agree(tag, written)?;
        let (rank, ranks) = (rt.me() as u32, ranks as u32);
        let view = View { rank, ranks, table: table.as_ptr(), table_on_gpu };
        Ok(Self { view, card, _table: table, _imports: imports, _pad: pad })
    }

    /// # Safety
    /// `stream` is a live stream of the card, and the call's channel and peers lie in the pads.
    pub unsafe fn queue(&self, call: Handshake, stream: *mut c_void) -> Result<()> {
        let View { rank, ranks, table_on_gpu, .. } = self.view;
        let pads = table_on_gpu + ranks as usize * size_of::<usize>();
        // SAFETY: the caller's promise. A block is released only once the GPU is idle.
        unsafe {
            let stream = self.card.gpu.borrow_stream(stream);
            self.card.handshake.launch(&stream, Grid::new(1, 64), &[&pads, &rank, &ranks, &call])
        }
    }
}

fn check_reach(card: &Card, rank: usize, identity: &Handle) -> Result<()> {
    match card.backing.reaches(identity) {
        Ok(Reach::Full) => Ok(()),
        Ok(Reach::NoAtomics) => Err(error!(
            Unavailable,
            "signal pads need atomics on the GPU of rank {rank}, and its link has none: choose GPUs \
             that NVLink or xGMI joins"
        )),
        Err(why) => Err(why.context(format_args!("mapping the GPU of rank {rank}"))),
    }
}
