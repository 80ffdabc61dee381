//! Channels, on bytes: they carry *runs*, each of which is some items from one PE for one PE.
//!
//! A PE has a *link* to each PE of its node, and to one PE of each other node, which passes runs on to
//! its neighbours. A link is a ring in its receiver's symmetric memory.
//!
//! | file | its job |
//! |---|---|
//! | `plan.rs` | which links there are, and their sizes |
//! | `ring.rs` | the format of a ring |
//! | `memory.rs` | the channel's symmetric memory |
//! | `outbox.rs`, `inbox.rs` | the sending and the receiving ends of a PE's links |
//! | `pressure.rs` | stops new items while handlers' items pile up |
//! | `waves.rs` | detects the end of an exchange |
//! | `port.rs` | all of these together, for one PE |
//!
//! Nothing here can deadlock while every PE calls [`Port::serve`]. A handler's sends never wait, so the
//! rings within a node always drain; those between nodes wait only for these; and new items wait only
//! for the two.

mod inbox;
mod memory;
mod outbox;
mod plan;
mod port;
mod pressure;
mod ring;
mod waves;

pub(crate) use inbox::Run;
pub(crate) use outbox::Outbox;
pub(crate) use plan::Plan;
pub(crate) use port::Port;
pub(crate) use ring::Content;
pub(crate) use waves::Step;
