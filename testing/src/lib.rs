//! Starts a test's PEs, and watches them under a time-out. Programs use it through `oxshmem::testing`:
//! this crate's own interface changes without notice.
//!
//! The test program starts itself again as each PE, with the name of the running test. There the same
//! test function runs up to the [`Plan`] that started it, whose closure is the PE's body.

mod plan;
mod process;
mod rerun;
mod verdict;

pub use plan::Plan;
pub use process::{Outcome, Running};
pub use rerun::{is_pe, own_test, test_name};
