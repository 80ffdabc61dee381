//! The one byte that a ring carries.

/// What a ring asks of the thread that it wakes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ring {
    /// To look at what its own process has left for it.
    Own,
    /// To receive a message.
    Message,
    /// To poll for a while, since a transfer by RMA moves only while its target does.
    Rma,
}
