//! The thread that introduces a job's PEs: each claims its rank, and is told where its parent listens.
//!
//! It runs in the process that made the unique id, or in PE 0, and ends when all have been answered.
//! The first claim of a rank stands. A later one is refused, and changes nothing.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use oxshmem_core::{Result, error};
use serde::{Deserialize, Serialize};

use super::gate::Gate;
use super::link::Link;
use super::secret::Secret;
use super::shape::Shape;
use super::socket::{Address, Listener};

/// How many PEs may wait on their connections for their parents' claims. The rest call again.
const MOST_WAITING: usize = 128;

#[derive(Serialize, Deserialize)]
pub struct Claim {
    pub version: String,
    pub rank: usize,
    pub size: usize,
    /// Random. It tells a claim that is repeated from another process's.
    pub claimant: u64,
    /// Where the PE listens for its children, if it has any.
    pub address: Address,
}

#[derive(Serialize, Deserialize)]
pub enum Verdict {
    /// The secret is that of the tree, and is new, since several jobs may share the directory's.
    Admitted {
        secret: Secret,
        parent: Address,
    },
    Refused {
        why: String,
    },
}

/// The thread. Dropping this stops it.
pub struct Directory {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Directory {
    /// With no `size`, the first claim gives it. The thread gives up `timeout` after that claim.
    pub fn start(
        listener: Arc<Listener>,
        secret: Secret,
        size: Option<usize>,
        timeout: Duration,
    ) -> Result<Self> {
        let (stop, tree_secret) = (Arc::new(AtomicBool::new(false)), Secret::random()?);
        let stopped = Arc::clone(&stop);
        let serve = move || {
            oxshmem_core::signals::block_in_this_thread();
            let mut gate = Gate::new(&listener, secret);
            let mut roll = Roll {
                size,
                secret: tree_secret,
                members: HashMap::new(),
                waiting: Vec::new(),
                answered: 0,
            };
            let mut first_claim = None;
            while roll.size != Some(roll.answered)
                && !stopped.load(Relaxed)
                && first_claim.is_none_or(|at: Instant| at.elapsed() < timeout)
            {
                let pause =
                    if roll.size.is_some() { Duration::from_millis(50) } else { Duration::MAX };
                // With no descriptor left it stops listening, and the PEs say so.
                let Ok(claims) = gate.admit(pause) else { return };
                for (link, claim) in claims {
                    first_claim.get_or_insert_with(Instant::now);
                    roll.take(link, claim);
                }
            }
        };
        let thread = std::thread::Builder::new().name("oxshmem-join".into()).spawn(serve);
        let thread = thread
            .map_err(|why| error!(Limit, "cannot start a thread: {why}; raise `ulimit -u`"))?;
        Ok(Self { stop, thread: Some(thread) })
    }

    /// Lets it run on until it ends by itself.
    pub fn detach(mut self) {
        self.thread = None;
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            self.stop.store(true, Relaxed);
            let _ = thread.join();
        }
    }
}

struct Member {
    claim: Claim,
    is_answered: bool,
}

/// Who has claimed what.
struct Roll {
    size: Option<usize>,
    secret: Secret,
    members: HashMap<usize, Member>,
    /// Each link, with its PE and that PE's parent, which has made no claim yet.
    waiting: Vec<(Link, usize, usize)>,
    answered: usize,
}

impl Roll {
    fn take(&mut self, mut link: Link, claim: Claim) {
        if let Some(why) = self.objection(&claim) {
            return link.reply(&Verdict::Refused { why });
        }
        let Claim { rank, size, .. } = claim;
        self.size = Some(size);
        self.members.entry(rank).or_insert(Member { claim, is_answered: false });
        self.waiting.push((link, rank, Shape::of(rank, size).parent().unwrap_or(rank)));
        let members = &self.members;
        let ready: Vec<_> =
            self.waiting.extract_if(.., |(_, _, parent)| members.contains_key(parent)).collect();
        for (mut link, rank, parent) in ready {
            let parent = self.members[&parent].claim.address.clone();
            link.reply(&Verdict::Admitted { secret: self.secret, parent });
            let member = self.members.get_mut(&rank).expect("its claim was taken");
            self.answered += usize::from(!std::mem::replace(&mut member.is_answered, true));
        }
        self.waiting.truncate(MOST_WAITING);
    }

    fn objection(&self, claim: &Claim) -> Option<String> {
        let Claim { rank, size, version, claimant, .. } = claim;
        let (ours, job_size) = (env!("CARGO_PKG_VERSION"), self.size.unwrap_or(*size));
        if version != ours {
            Some(format!(
                "this process has oxshmem {version}, and the job has {ours}: build all with one"
            ))
        } else if *size != job_size || rank >= size {
            Some(format!(
                "this process joins as PE {rank} of {size}, but the job has {job_size} PEs"
            ))
        } else if self.members.get(rank).is_some_and(|first| first.claim.claimant != *claimant) {
            Some(taken(*rank))
        } else {
            None
        }
    }
}

/// Why a second claim of `rank` is refused.
pub fn taken(rank: usize) -> String {
    format!("another process has joined as PE {rank} already: give each its own rank")
}
