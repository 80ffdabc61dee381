//! The proxy's context ids, and which of them are in use.
//!
//! A context is the unit in which the proxy orders and completes operations. The team slots
//! share the first few, the library has one for its own use, and each context that the program creates
//! takes one of the rest.

use std::sync::atomic::{AtomicBool, AtomicU32};

use oxshmem_core::{Result, error};
use oxshmem_proxy::{ContextId, MAX_CONTEXTS};
use parking_lot::Mutex;

/// The runtime's own id. Those below it belong to the team slots.
const OWN: usize = 128;

/// A context's id, and what may be outstanding on it. Threads can share one.
#[derive(Debug)]
pub(crate) struct ContextTracker {
    pub id: ContextId,
    /// Set after each operation through the proxy, and cleared when a quiet begins.
    pub dirty: AtomicBool,
    /// Quiets that have begun and not ended: a clear `dirty` means nothing while there is one.
    pub quieting: AtomicU32,
    /// An operation on this context went through the proxy to a PE of this node. A later mapped
    /// store could overtake it, so a fence must then wait as a quiet does.
    pub proxied_on_node: AtomicBool,
}

impl ContextTracker {
    fn new(id: usize) -> Self {
        Self {
            id: ContextId(id as u16),
            dirty: false.into(),
            quieting: 0.into(),
            proxied_on_node: false.into(),
        }
    }

    /// The world has a context to itself. Teams that share one wait for each other's transfers, but
    /// never for each other's members, and the proxy's state does not grow with their number.
    pub fn of_team(slot: usize) -> Self {
        Self::new(slot.checked_sub(1).map_or(0, |slot| 1 + slot % (OWN - 1)))
    }

    /// Every id that a team may have.
    pub fn of_teams() -> impl Iterator<Item = ContextId> {
        (0..OWN as u16).map(ContextId)
    }

    pub fn belongs_to_a_team(&self) -> bool {
        usize::from(self.id.0) < OWN
    }

    pub fn of_runtime() -> Self {
        Self::new(OWN)
    }
}

/// The ids that no context has.
pub(crate) struct ContextIds(Mutex<Vec<u16>>);

impl ContextIds {
    pub fn new() -> Self {
        Self(Mutex::new((OWN as u16 + 1..MAX_CONTEXTS as u16).rev().collect()))
    }

    pub fn take(&self) -> Result<ContextTracker> {
        let id = self.0.lock().pop().ok_or_else(|| {
            error!(
                Limit,
                "a PE can have at most {} contexts at once: destroy or drop some",
                MAX_CONTEXTS - OWN - 1
            )
        })?;
        Ok(ContextTracker::new(id.into()))
    }

    pub fn give(&self, tracker: &ContextTracker) {
        self.0.lock().push(tracker.id.0);
    }
}
