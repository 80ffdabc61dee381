//! Decides when a sender rings.
//!
//! A ring costs its sender a system call, and interrupts a target that shares a core with its proxy
//! thread. So every message says whether its sender is polling, and a PE that is gets no ring. It
//! may have stopped since; then it is rung when its reply is overdue.

use std::time::{Duration, Instant};

/// For how long a PE that said it was polling is believed.
const BELIEVED_FOR: Duration = Duration::from_millis(1);
/// For how long after a ring its target's timer is short enough to make another needless.
const AFTER_RING: Duration = Duration::from_micros(100);
/// When a reply is first overdue: after a round trip over a slow network, or after a bulk transfer.
const PATIENCE: Duration = Duration::from_micros(100);
const BULK_PATIENCE: Duration = Duration::from_millis(2);
/// Patience doubles with each ring, up to this.
const MOST_PATIENCE: Duration = Duration::from_millis(100);
/// How often the target of a transfer by RMA is asked to go on polling.
const RMA_INTERVAL: Duration = Duration::from_micros(500);

/// What matters here of a request.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// It is to take effect even if its target never calls the library, as a barrier's flag need not.
    pub is_urgent: bool,
    pub wants_reply: bool,
    /// Bulk data follows it.
    pub is_bulk: bool,
}

#[derive(Clone, Copy)]
struct Peer {
    /// Until then it is taken to find its messages by itself.
    awake_until: Instant,
    next_rma_ring: Instant,
    /// When the reply that is awaited becomes overdue, and how long that wait is.
    reply: Option<(Instant, Duration)>,
    /// Whether it is on the list `awaited`.
    is_listed: bool,
}

pub struct Policy {
    peers: Vec<Peer>,
    /// The PEs from which a reply may be awaited.
    awaited: Vec<usize>,
    /// No reply is overdue before then.
    next_check: Instant,
    /// The start of the latest poll.
    pub now: Instant,
}

impl Policy {
    pub fn new(pes: usize, now: Instant) -> Self {
        let peer = Peer { awake_until: now, next_rma_ring: now, reply: None, is_listed: false };
        Self { peers: vec![peer; pes], awaited: Vec::new(), next_check: now, now }
    }

    /// Notes a request to `pe`, and gives whether to ring now.
    pub fn requested(&mut self, pe: usize, request: Request, now: Instant) -> bool {
        let peer = &mut self.peers[pe];
        if request.wants_reply && peer.reply.is_none() {
            let patience = if request.is_bulk { BULK_PATIENCE } else { PATIENCE };
            peer.reply = Some((now + patience, patience));
            self.next_check = self.next_check.min(now + patience);
            if !std::mem::replace(&mut peer.is_listed, true) {
                self.awaited.push(pe);
            }
        }
        let rings = request.is_urgent && now >= peer.awake_until;
        if rings {
            peer.awake_until = now + AFTER_RING;
        }
        rings
    }

    /// Notes a message from `pe`, which the current poll has received.
    pub fn heard(&mut self, pe: usize, is_polling: bool, is_reply: bool) {
        let peer = &mut self.peers[pe];
        peer.awake_until = if is_polling { self.now + BELIEVED_FOR } else { self.now };
        peer.reply.take_if(|_| is_reply);
    }

    /// Begins a poll, and calls `ring` for each PE whose reply is overdue.
    #[inline]
    pub fn overdue(&mut self, now: Instant, mut ring: impl FnMut(usize)) {
        self.now = now;
        if now < self.next_check {
            return;
        }
        let mut next_check = now + MOST_PATIENCE;
        self.awaited.retain(|pe| {
            let peer = &mut self.peers[*pe];
            if let Some((due, patience)) = &mut peer.reply {
                if now >= *due {
                    ring(*pe);
                    *patience = (*patience * 2).min(MOST_PATIENCE);
                    *due = now + *patience;
                }
                next_check = next_check.min(*due);
            }
            peer.is_listed = peer.reply.is_some();
            peer.is_listed
        });
        // Checks stay apart, or thousands of awaited PEs would each cause a pass over all.
        self.next_check = next_check.max(now + PATIENCE / 2);
    }

    /// Whether to ring `pe` in the current poll, for a transfer by RMA that is under way.
    pub fn needs_polling(&mut self, pe: usize) -> bool {
        let next = &mut self.peers[pe].next_rma_ring;
        let rings = self.now >= *next;
        if rings {
            *next = self.now + RMA_INTERVAL;
        }
        rings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PUT: Request = Request { is_urgent: true, wants_reply: false, is_bulk: false };
    const FETCH: Request = Request { wants_reply: true, ..PUT };

    /// A policy for three PEs, and a clock in microseconds.
    fn start() -> (Policy, impl Fn(u64) -> Instant) {
        let start = Instant::now();
        (Policy::new(3, start), move |micros| start + Duration::from_micros(micros))
    }

    /// Polls each 50 µs in `times`, and gives when which PE was rung.
    fn rings(
        policy: &mut Policy,
        at: impl Fn(u64) -> Instant,
        times: std::ops::Range<u64>,
    ) -> Vec<(u64, usize)> {
        let mut rings = Vec::new();
        times.step_by(50).for_each(|now| policy.overdue(at(now), |pe| rings.push((now, pe))));
        rings
    }

    #[test]
    fn a_burst_rings_once_and_a_pe_that_went_back_to_sleep_is_rung_again() {
        let (mut policy, at) = start();
        assert_eq!([0, 5, 10].map(|now| policy.requested(1, PUT, at(now))), [true, false, false]);
        assert!(policy.requested(2, PUT, at(10)));
        policy.overdue(at(20), |_| unreachable!());
        policy.heard(1, false, false);
        assert!(policy.requested(1, PUT, at(25)));
    }

    #[test]
    fn no_ring_for_a_barriers_flag_or_for_a_pe_that_polled_just_now() {
        let (mut policy, at) = start();
        assert!(!policy.requested(1, Request { is_urgent: false, ..PUT }, at(0)));
        policy.heard(1, true, false);
        assert_eq!([900, 1100].map(|now| policy.requested(1, PUT, at(now))), [false, true]);
    }

    #[test]
    fn an_overdue_reply_rings_ever_more_rarely_until_it_comes() {
        let (mut policy, at) = start();
        (1..3).for_each(|pe| policy.heard(pe, true, false));
        assert!(!policy.requested(1, FETCH, at(0)));
        assert!(!policy.requested(2, Request { is_bulk: true, ..FETCH }, at(0)));
        policy.heard(1, true, false);
        assert_eq!(rings(&mut policy, &at, 0..1000), [(100, 1), (300, 1), (700, 1)]);
        policy.heard(1, false, true);
        assert_eq!(rings(&mut policy, &at, 1000..5000), [(2000, 2)]);
        assert!(policy.requested(1, FETCH, at(5000)));
        assert_eq!(rings(&mut policy, &at, 5000..5200), [(5100, 1)]);
    }
}
