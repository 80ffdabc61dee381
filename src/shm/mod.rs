//! Host memory that the processes of a node share: creating it, mapping it, and how much is left.

mod headroom;
mod memfd;
#[cfg(feature = "gpu")]
mod pinned;

pub use headroom::headroom;
#[cfg(feature = "gpu")]
pub(crate) use memfd::take_pages;
pub use memfd::{Mapping, Memfd, sparse_file};
#[cfg(feature = "gpu")]
pub(crate) use pinned::PinnedHeap;
