//! Remote memory access on bytes: puts, gets, atomics, locks and waits on words.
//!
//! Operations are methods of a [`Context`], and name symmetric memory by a [`Place`]. [`route`]
//! decides whether each is a load or a store here, or goes to the proxy.

mod batch;
mod buckets;
mod cmp;
mod context;
mod lock;
mod rounds;
mod route;
mod scatter;
mod sorted;
mod strided;
mod words;

pub(crate) use buckets::Buckets;
pub use cmp::Cmp;
pub use context::{Completion, Context};
pub use route::Place;
pub(crate) use route::cpu_can_access;
pub(crate) use scatter::{check_counts, check_index};
pub use strided::Strided;
pub use words::{Condition, Words};
