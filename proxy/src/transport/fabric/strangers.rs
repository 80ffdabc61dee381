//! Drops the tagged messages of strangers, which match none of the job's receives.
//!
//! RxM keeps each for ever, and searches them all whenever a receive is posted.

use std::ptr::null_mut;

use super::endpoint::Verb;
use super::queue::{ANY_PE, Operation, Queue, Task};

/// It looks once in this many polls.
const INTERVAL: u32 = 256;

#[derive(Default)]
pub struct Sweeper {
    polls: u32,
    /// The peek or the discard that is under way.
    started: Option<(Task, Verb)>,
}

impl Sweeper {
    /// Takes a step. `own` is the tag of this PE's packets, and its fragments' tags differ from that
    /// only in the low half.
    pub fn advance(&mut self, queue: &mut Queue, own: u64) {
        self.polls = self.polls.wrapping_add(1);
        let next = match self.started {
            None => self.polls.is_multiple_of(INTERVAL).then_some(Verb::Peek),
            Some((task, verb)) => {
                let Some(found) = queue.outcome(task) else { return };
                queue.finish(task);
                match verb {
                    Verb::Peek => found
                        .tag
                        .filter(|tag| (tag ^ own) >> 32 != 0)
                        .map(|tag| Verb::Discard { tag }),
                    _ => Some(Verb::Peek),
                }
            }
        };
        self.started = next.map(|verb| {
            let task = queue.new_task();
            // SAFETY: it has no memory.
            unsafe { queue.start(Operation::new(verb, ANY_PE, (null_mut(), 0), Some(task))) };
            queue.seal(task);
            (task, verb)
        });
    }
}
