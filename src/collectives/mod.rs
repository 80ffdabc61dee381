//! Collectives on bytes, over a [`Group`]: the untyped form of a team.
//!
//! Every collective is a series of *rounds*. In a round each member writes a *post* to its scratch
//! [area] in shared memory, and waits for the posts of all the others. A post has a [`Tag`], which
//! names the call and its arguments, a 64-bit value, and up to 64 KiB of data. Between nodes, each
//! node's [leader] merges its posts and exchanges the result.
//!
//! The first round shows whether all members made the same call, and carries a small message too.
//! For a large one, members read each other's buffers if those are symmetric, and otherwise pass
//! them through the posts, a chunk in each round, or for a long reduction by [`shuttle`]. Across nodes,
//! they send it as a [`bulk`] transfer.
//!
//! The algorithms are in [`gather`], [`exchange`], [`uneven`] and [`reduce`].

mod active;
mod area;
mod buffer;
mod bulk;
mod bulk_exchange;
mod bulk_gather;
mod bulk_reduce;
mod element;
mod exchange;
mod fold;
mod gather;
mod group;
mod joined;
mod leader;
mod levels;
mod members;
mod reduce;
mod reducer;
mod round;
mod set_cache;
mod set_inbox;
mod shuttle;
mod slots;
mod snapshot;
mod split;
mod summary;
mod tag;
mod teams;
mod transfer;
mod turn;
mod uneven;
mod wide;

pub(crate) use area::area_bytes;
pub use element::{Element, Family};
pub use group::Group;
pub use members::Members;
pub use reducer::{Combine, Number, Op, Reducer};
pub use slots::TEAM_SLOTS;
pub use tag::{CallKind, Tag};
pub(crate) use teams::Teams;
pub(crate) use turn::Hold;
pub use uneven::{Pattern, Room};
