//! The progress engine: batches this PE's operations into messages, tracks their completion, and
//! executes the operations that other PEs send.
//!
//! The operations of one context on one target PE are a *flow*, and take effect in order.
//! `outbound.rs` is a flow's origin and `inbound.rs` its target. `state.rs` holds all flows and
//! polls them, and `submit.rs` adds operations to them. [`Proxy`] is all that behind a lock, with a
//! thread to poll it. Small operations avoid the lock: through `queue.rs` if their thread goes
//! on, and through `calls.rs` if it waits.

mod calls;
mod each;
mod fragment_size;
#[cfg(test)]
mod fuzz;
mod inbound;
mod isolation;
mod lock;
#[cfg(test)]
mod ordering_tests;
mod outbound;
mod pieces;
mod progress;
mod proxy;
mod queue;
#[cfg(test)]
mod queue_tests;
mod request_source;
mod run;
mod schedule;
mod shared;
mod state;
mod submit;
mod thread;
mod ticket;
#[cfg(test)]
mod waking_tests;

pub use calls::Call;
pub use progress::Activity;
pub use proxy::{Attending, Config, Proxy};
pub use request_source::{RequestSource, Submitter};
#[cfg(feature = "gpu")]
pub use thread::is_proxy_thread;
pub use ticket::Ticket;
