//! Stops new items in the whole job while any PE has a long backlog.
//!
//! A handler's sends cannot wait, or two PEs could wait for each other; what finds no room joins the
//! PE's backlog. A PE whose backlog is long counts itself in `CONGESTED_WORD` of each PE of its node.
//! Those count themselves in `HELD_WORD` of the PEs that enter the node through them, which between
//! them is every other PE. New items wait while either word is not 0.

use oxshmem_core::Result;

use super::memory::Memory;
use super::plan::{CONGESTED_WORD, HELD_WORD, Plan};

/// A backlog is long from this size, until it has fallen to half of it.
const LONG_BACKLOG: usize = 1 << 20;

/// This PE's count in one word of some PEs.
struct Flag {
    word: usize,
    pes: Vec<usize>,
    is_raised: bool,
}

impl Flag {
    fn set(&mut self, memory: &Memory, raise: bool) -> Result<()> {
        if std::mem::replace(&mut self.is_raised, raise) == raise {
            return Ok(());
        }
        let change = if raise { 1 } else { u64::MAX };
        self.pes.iter().try_for_each(|pe| memory.add(self.word, change, *pe))?;
        memory.ep().progress();
        Ok(())
    }
}

pub struct Pressure {
    congested: Flag,
    holding: Flag,
}

impl Pressure {
    pub fn new(plan: &Plan) -> Self {
        let (near, far) = plan.incoming.split_at(plan.near);
        let [congested, holding] =
            [(CONGESTED_WORD, near), (HELD_WORD, far)].map(|(word, rings)| Flag {
                word,
                pes: rings.iter().map(|ring| ring.peer).collect(),
                is_raised: false,
            });
        Self { congested, holding }
    }

    pub fn stops_new_items(memory: &Memory) -> bool {
        memory.load(CONGESTED_WORD) | memory.load(HELD_WORD) != 0
    }

    /// Tells the others of this PE's backlog, and passes on what its neighbours have told it.
    pub fn update(&mut self, memory: &Memory, backlog: usize) -> Result<()> {
        let limit = if self.congested.is_raised { LONG_BACKLOG / 2 } else { LONG_BACKLOG };
        self.congested.set(memory, backlog > limit)?;
        self.holding.set(memory, memory.load(CONGESTED_WORD) != 0)
    }

    /// Withdraws this PE's counts, since it will not update them until its next exchange.
    pub fn clear(&mut self, memory: &Memory) -> Result<()> {
        self.congested.set(memory, false)?;
        self.holding.set(memory, false)
    }
}
