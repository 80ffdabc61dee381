//! Channels: typed streams of small items from any PE to any other.

mod ask;
mod deliver;
mod exchange;
mod handle;
mod item;

pub use deliver::Deliveries;
pub use exchange::{Arrival, Sender};
pub use handle::Channel;
pub use item::Item;
