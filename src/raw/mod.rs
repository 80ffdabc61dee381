//! The untyped layer under the safe API, which the C library and the `oxshmem` command also use.
//! It is no part of the public interface, and changes without notice.

mod channels;
mod context;
mod control;
mod failure;
mod group;
mod lock;
#[cfg(not(feature = "gpu"))]
mod no_gpu;
mod observed;
mod reducer;
mod runtime;
mod scatter;
mod strided;
mod tag;
mod wait;
mod words;

pub use context::{Completion, Context, OwnedContext, Place};
pub use control::{CONTROL_SEGMENT, Control, MAX_TEAMS};
pub use group::{Extremes, Group, Members, TEAM_SLOTS};
pub use oxshmem_core::atomic::{Amo, AtomicOp, Width};
pub use oxshmem_core::segment::{Addr, Segment, Segments};
pub use oxshmem_proxy::{Local, Network};
pub use reducer::{Combine, Number, Op, Reducer};
pub use runtime::{Options, Runtime};
pub use strided::Strided;
pub use tag::{Call, Tag};
pub use wait::Caller;
pub use words::{Condition, Words};

pub use crate::heap::{Allocator, HeapLimit, Mapping, Memfd, RawHeap, headroom, sparse_file};
pub use crate::join::{Identity, Node, Placement, Source, random_token};
pub use crate::watch::{RunningJob, name_pes};
