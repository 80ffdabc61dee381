//! Tickets: how a caller learns that its operations are complete.
//!
//! Each flow (one context's operations on one PE) has counters that only grow. A ticket names the
//! values that some of them must reach, so the engine keeps nothing for it.

/// The things that a flow counts as they complete.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Counter {
    /// The credit of the messages that the target has executed.
    Acknowledged,
    /// Bulk sources that have been read.
    Sent,
    /// Bulk gets that have arrived.
    Received,
    /// Steps that this process took on the target's memory itself.
    Direct,
}

/// A value that one counter of one flow will reach.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Threshold {
    /// The flow's index among the engine's.
    pub flow: u32,
    pub counter: Counter,
    pub value: u64,
}

/// Stands for operations that may still be under way. Dropping it cancels nothing.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Ticket(Thresholds);

#[derive(Clone, Debug, Default)]
enum Thresholds {
    #[default]
    None,
    One(Threshold),
    Many(Vec<Threshold>),
}

impl Ticket {
    /// A ticket with nothing to wait for.
    pub const DONE: Self = Self(Thresholds::None);

    /// Whether it was done when it was issued, which can be told without the engine.
    #[inline]
    pub fn was_immediate(&self) -> bool {
        matches!(self.0, Thresholds::None)
    }

    #[inline]
    pub(crate) fn at(flow: u32, counter: Counter, value: u64) -> Self {
        Self(Thresholds::One(Threshold { flow, counter, value }))
    }

    pub(crate) fn add(&mut self, threshold: Threshold) {
        match &mut self.0 {
            Thresholds::None => self.0 = Thresholds::One(threshold),
            Thresholds::One(first) => self.0 = Thresholds::Many(vec![*first, threshold]),
            Thresholds::Many(thresholds) => thresholds.push(threshold),
        }
    }

    #[inline]
    pub(crate) fn thresholds(&self) -> &[Threshold] {
        match &self.0 {
            Thresholds::None => &[],
            Thresholds::One(threshold) => std::slice::from_ref(threshold),
            Thresholds::Many(thresholds) => thresholds,
        }
    }
}
