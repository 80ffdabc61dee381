//! Tells a network on which each message costs a system call, such as TCP, from one on which it costs
//! a few stores, such as InfiniBand. MPI does not say which it uses, so some sends are timed.

use std::time::Duration;

/// A short send takes several microseconds through the kernel, and a fraction of one without.
const COSTLY: Duration = Duration::from_nanos(1500);
/// A longer message's time would include its copy.
const SHORT_BYTES: usize = 256;
/// One short send in so many is timed.
const INTERVAL: u8 = 4;
/// It takes this many samples of one kind to change a settled verdict. A send is quick on any network
/// when MPI only queues it, and slow when its thread is interrupted.
const INERTIA: i8 = 4;

pub struct SendCost {
    short_sends: u8,
    /// Costly samples less cheap ones, kept within [`INERTIA`].
    balance: i8,
}

impl SendCost {
    /// It starts low, since the first sends are slow on any network.
    pub const LOW: Self = Self { short_sends: 0, balance: -INERTIA };

    /// Whether to time the send of a message of `len` bytes.
    pub fn wants_sample(&mut self, len: usize) -> bool {
        len <= SHORT_BYTES && {
            self.short_sends = (self.short_sends + 1) % INTERVAL;
            self.short_sends == 0
        }
    }

    pub fn sample(&mut self, time: Duration) {
        self.balance = (self.balance + if time > COSTLY { 1 } else { -1 }).clamp(-INERTIA, INERTIA);
    }

    pub fn is_high(&self) -> bool {
        self.balance > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_odd_sends_and_all_long_ones_leave_the_verdict() {
        let mut cost = SendCost::LOW;
        for (count, len, nanos, is_high) in [
            (8, 32, 90_000, false),
            (100, 32, 200, false),
            (8, 32, 90_000, false),
            (100, 60_000, 9000, false),
            (1000, 32, 4000, true),
            (8, 32, 200, true),
            (32, 32, 200, false),
        ] {
            for _ in 0..count {
                if cost.wants_sample(len) {
                    cost.sample(Duration::from_nanos(nanos));
                }
            }
            assert_eq!(cost.is_high(), is_high, "after {count} of {len} bytes in {nanos} ns");
        }
    }
}
