//! Detects the end of an exchange by counting pieces, in waves up and down a tree of the PEs.
//!
//! A PE reports only when it has no more new items and nothing to handle. It reports how many more
//! pieces it has sent than handled, and whether it has handled any since its last report. If none has,
//! then all the counts held at one moment, between the two waves; if they also sum to zero, nothing was
//! under way at that moment, and so nothing can be again.

use oxshmem_core::Result;

use super::memory::Memory;
use super::plan::{Plan, REPORTS_WORD, VERDICT_WORD};

/// A report is one addition to the parent's `REPORTS_WORD`: one for the report itself, this if anybody
/// in the subtree has been active, and the balance from `BALANCE_SHIFT` up, wrapping.
const ACTIVE: u64 = 1 << 16;
const BALANCE_SHIFT: u32 = 32;
/// What a parent adds to its children's `VERDICT_WORD`.
const AGAIN: u64 = 1;
const ENDED: u64 = 2;

/// What one attempt to get on has done for a wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Waiting,
    Moved,
    Ended,
}

impl Step {
    pub fn moved_if(moved: bool) -> Self {
        if moved { Self::Moved } else { Self::Waiting }
    }
}

pub struct Waves {
    parent: Option<usize>,
    children: Vec<usize>,
    /// The two words, as far as they have been acted on.
    reports: u64,
    verdicts: u64,
    awaits_verdict: bool,
    /// The count of handled pieces in this exchange's last report.
    handled: Option<u64>,
}

impl Waves {
    pub fn new(plan: &Plan) -> Self {
        let (parent, children) = (plan.parent, plan.children.clone());
        Self { parent, children, reports: 0, verdicts: 0, awaits_verdict: false, handled: None }
    }

    /// Takes the wave one step further if it can. This PE is idle, with these counts of pieces.
    pub fn advance(&mut self, memory: &Memory, sent: u64, handled: u64) -> Result<Step> {
        if self.awaits_verdict {
            let verdict = memory.load(VERDICT_WORD) - self.verdicts;
            self.verdicts += verdict;
            return if verdict == 0 { Ok(Step::Waiting) } else { self.announce(memory, verdict) };
        }
        let below = memory.load(REPORTS_WORD).wrapping_sub(self.reports);
        if below % ACTIVE != self.children.len() as u64 {
            return Ok(Step::Waiting);
        }
        self.reports = self.reports.wrapping_add(below);
        let was_active =
            self.handled.replace(handled) != Some(handled) || (below / ACTIVE) as u16 > 0;
        let balance = (below >> BALANCE_SHIFT).wrapping_add(sent.wrapping_sub(handled));
        let report = balance << BALANCE_SHIFT | if was_active { ACTIVE } else { 0 };
        let Some(parent) = self.parent else {
            return self.announce(memory, if report == 0 { ENDED } else { AGAIN });
        };
        self.awaits_verdict = true;
        memory.add(REPORTS_WORD, report + 1, parent).map(|()| Step::Moved)
    }

    fn announce(&mut self, memory: &Memory, verdict: u64) -> Result<Step> {
        self.awaits_verdict = false;
        self.children.iter().try_for_each(|child| memory.add(VERDICT_WORD, verdict, *child))?;
        if verdict == AGAIN {
            return Ok(Step::Moved);
        }
        self.handled = None;
        Ok(Step::Ended)
    }
}
