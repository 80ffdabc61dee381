//! The operations that callers hand to the engine, and the contexts that order them.

use oxshmem_core::atomic::Amo;
use oxshmem_core::segment::{Addr, MemoryKind};

/// Ids below this are for the host's contexts and teams.
pub const MAX_CONTEXTS: usize = 4096;
/// Ids from [`MAX_CONTEXTS`] up to this are for kernels' contexts. Each takes two MPI
/// tags, of which the standard promises 32,768.
pub const ALL_CONTEXTS: usize = 8192;
/// A put from host memory of up to this many bytes is copied into its message, so its source is
/// free at once. A get of this size comes back in the reply. Anything longer is *bulk* data,
/// unless the engine cuts a put into pieces of this size.
pub const INLINE_BYTES: usize = 8 << 10;

/// The unit of ordering and completion: each context and each team has its own. Any number below
/// [`ALL_CONTEXTS`] may be used without opening it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ContextId(pub u16);

/// Host or GPU memory at an address of this process.
#[derive(Clone, Copy, Debug)]
pub struct Local {
    /// Its first byte.
    pub ptr: *mut u8,
    /// Which processor can load it.
    pub kind: MemoryKind,
}

impl Local {
    /// Host memory at `ptr`.
    #[inline]
    pub fn host(ptr: *mut u8) -> Self {
        Self { ptr, kind: MemoryKind::Host }
    }

    /// GPU memory at `ptr`.
    #[inline]
    pub fn gpu(ptr: *mut u8) -> Self {
        Self { ptr, kind: MemoryKind::Gpu }
    }

    #[inline]
    pub(crate) fn is_host(self) -> bool {
        self.kind == MemoryKind::Host
    }

    /// Whether `len` bytes here and as many at `other` have one in common.
    #[inline]
    pub(crate) fn overlaps(self, other: Self, len: usize) -> bool {
        self.ptr.addr().abs_diff(other.ptr.addr()) < len && self.kind == other.kind
    }

    #[inline]
    pub(crate) fn after(self, bytes: usize) -> Self {
        Self { ptr: self.ptr.wrapping_add(bytes), ..self }
    }
}

/// One operation on a PE's symmetric memory.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each variant's line names its fields")]
pub enum RemoteOp {
    /// Copies `len` bytes `from` here `to` the target.
    Put { to: Addr, from: Local, len: usize },
    /// Copies `len` bytes `from` the target `to` here.
    Get { to: Local, from: Addr, len: usize },
    /// Executes `amo` on the word `at`. `result` is host memory of the word's width, for its old value.
    Atomic { at: Addr, amo: Amo, result: Option<*mut u8> },
    /// A put, and once its data is visible, `amo` on the word `signal`. It is sent without waiting
    /// for its batch to fill.
    PutSignal { to: Addr, from: Local, len: usize, signal: Addr, amo: Amo },
}
