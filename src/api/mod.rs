//! The safe, typed API. `lib.rs` exports its public items.

pub(crate) mod array;
pub(crate) mod atomic;
pub(crate) mod channel;
mod collectives;
pub(crate) mod ctx;
pub(crate) mod exclusive;
pub(crate) mod heap;
pub(crate) mod job;
mod last_panic;
pub(crate) mod lock;
pub(crate) mod memory;
pub(crate) mod subdomain;
pub(crate) mod team;
pub(crate) mod view;
pub(crate) mod when;
pub(crate) mod world;
