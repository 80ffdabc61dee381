//! The operations that the proxy carries out, and their format in messages between PEs.

mod each;
mod op;
pub mod wire;

pub use each::{EACH_BYTES, Each, EachOp, INDEX_BYTES};
pub use op::{ALL_CONTEXTS, ContextId, INLINE_BYTES, Local, MAX_CONTEXTS, RemoteOp};
pub use wire::FRAGMENT_BYTES;
