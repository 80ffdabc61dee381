//! Chooses between short and long fragments for a bulk transfer.
//!
//! Each fragment costs a rendezvous, which over TCP is a tenth of a short one's time. But other contexts'
//! messages to the same PE wait behind a fragment. So they are long while those contexts are silent.

use std::time::{Duration, Instant};

use oxshmem_core::Result;
use oxshmem_core::segment::MemoryKind;

use super::state::Engine;
use crate::protocol::RemoteOp;
use crate::protocol::wire::FRAGMENT_BYTES;

/// How long a flow keeps to short fragments once it has noticed another context.
const SHARED_FOR: Duration = Duration::from_millis(20);

impl Engine {
    /// Whether `op`, a bulk transfer of the flow at `index`, is to have long fragments.
    pub(super) fn wants_long_fragments(&mut self, index: u32, op: &RemoteOp) -> Result<bool> {
        let (RemoteOp::Put { to: at, from: local, len }
        | RemoteOp::PutSignal { to: at, from: local, len, .. }
        | RemoteOp::Get { from: at, to: local, len }) = *op
        else {
            return Ok(false);
        };
        let pe = self.outbound[index as usize].pe;
        // A GPU's staging slot holds a short one.
        let is_possible = len > FRAGMENT_BYTES
            && local.is_host()
            && self.segments.check(at, len)?.kind() == MemoryKind::Host
            && self.io.transports.to(pe)?.0.takes_long_fragments();
        if !is_possible {
            return Ok(false);
        }
        let flows =
            self.contexts.iter().filter_map(|context| context.flows.get(pe)?.checked_sub(1));
        let others =
            flows.filter(|other| *other != index).map(|other| &self.outbound[other as usize]);
        let sum = others.fold(0, |sum: u64, other| sum.wrapping_add(other.user_data_until));
        let sharing = &mut self.outbound[index as usize].pipelines.get_or_insert_default().sharing;
        if std::mem::replace(&mut sharing.seen, sum) != sum {
            sharing.grew = Some(Instant::now());
            return Ok(false);
        }
        Ok(sharing.grew.is_none_or(|grew| grew.elapsed() > SHARED_FOR))
    }
}
