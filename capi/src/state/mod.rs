//! What the library keeps between calls. The entry points use it, and it knows none of them.

pub mod context;
#[cfg(feature = "gpu")]
pub mod gpu;
pub mod handles;
pub mod job;
mod ranges;
pub mod shortcut;
pub mod team;
