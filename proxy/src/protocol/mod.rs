//! The operations that the proxy carries out, and their format in messages between PEs.

mod op;
pub mod wire;

pub use op::{ALL_CONTEXTS, ContextId, INLINE_BYTES, Local, MAX_CONTEXTS, RemoteOp, Update};
