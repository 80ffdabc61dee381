//! Copies a put of medium length into messages, as a run of short ones.
//!
//! As bulk data it would be sent in place, but behind a message with its command, and MPI would often
//! add a rendezvous. Where every message is a system call, those cost more than a copy at each end.

use oxshmem_core::Result;
use oxshmem_core::segment::{Addr, MemoryKind};

use super::state::Engine;
use crate::protocol::{INLINE_BYTES, RemoteOp};

/// The longest such put. A longer one would take more messages than as bulk data.
const MOST_BYTES: usize = 96 << 10;

impl Engine {
    /// If `op` is such a put, adds all but its last piece to the flow at `index`, and gives that piece.
    /// The open batch then has room for it, and it need not wait for the others.
    ///
    /// # Safety
    /// A put's source is readable, and the flow has a batch with room for `op`, whose address is `at`.
    #[inline]
    pub(super) unsafe fn add_leading_pieces(
        &mut self,
        index: u32,
        op: &RemoteOp,
        at: Addr,
        mut unordered: bool,
    ) -> Result<Option<RemoteOp>> {
        let (flow, mut rest) = (&mut self.outbound[index as usize], *op);
        let (RemoteOp::Put { to, from, len } | RemoteOp::PutSignal { to, from, len, .. }) =
            &mut rest
        else {
            return Ok(None);
        };
        // A GPU would take a copy for each piece.
        let is_copied = (INLINE_BYTES + 1..=MOST_BYTES).contains(len)
            && from.is_host()
            && self.segments.check(*to, *len)?.kind() == MemoryKind::Host
            && self.io.transports.to(flow.pe)?.0.has_costly_messages();
        if !is_copied {
            return Ok(None);
        }
        while *len > INLINE_BYTES {
            let piece = RemoteOp::Put { to: *to, from: *from, len: INLINE_BYTES };
            // SAFETY: the piece lies in the source, and the batch has room.
            let _ = unsafe { Self::add_inline(flow, index, &piece, at, unordered) };
            (*to, *from) = (to.after(INLINE_BYTES), from.after(INLINE_BYTES));
            (*len, unordered) = (*len - INLINE_BYTES, true);
            if !flow.has_room_for(INLINE_BYTES.min(*len), 0) {
                flow.overflow(&mut self.io.transports)?;
            }
        }
        Ok(Some(rest))
    }
}
