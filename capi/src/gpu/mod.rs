//! The extensions that give C and C++ programs the GPU heap and streams, and their kernels a context
//! and teams.

mod kernels;
mod memory;
mod names;
mod open;
mod sources;
mod streams;
mod teams;

pub use memory::{is_device_memory, store};
pub use open::{choose_if_announced, heap};
pub use teams::forget_team;
