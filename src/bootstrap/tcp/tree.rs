//! A PE's links to its parent and children, and what travels over them: all-gathers, and control
//! messages, which each PE passes on towards their target.

use std::collections::VecDeque;
use std::net::{IpAddr, Shutdown};
use std::ops::Range;
use std::time::Duration;

use oxshmem_core::{Error, Result, error};

use super::link::{Fault, Link};
use super::liveness::{KeptFromChildren, is_acknowledged, is_ignored, probe_when_idle};
use super::socket::wait;

/// The first byte of a frame. This one has a subtree's part of an all-gather, or from the parent the whole.
const GATHERED: u8 = 0;
/// A control message, after its target and its sender.
const MESSAGE: u8 = 1;
/// From a child: its subtree sends no more messages. From the parent: none is under way any more.
const CLOSING: u8 = 2;
/// The sender has finished the job, so the end of its link is no death.
const LEAVING: u8 = 3;
/// The job cannot start, with the reason.
const FAILED: u8 = 4;

struct Neighbour {
    pe: usize,
    /// The PEs behind it. Empty for the parent, which has all the rest.
    subtree: Range<usize>,
    _kept: KeptFromChildren,
    link: Link,
    /// Cleared when the link ends.
    is_up: bool,
    /// Whether its host may not have all that was sent.
    is_owed: bool,
    gathered: VecDeque<Vec<u8>>,
    is_closing: bool,
    is_leaving: bool,
}

impl Neighbour {
    fn is_parent(&self) -> bool {
        self.subtree.is_empty()
    }

    fn send(&mut self, kind: u8, body: &[u8]) {
        if self.is_up {
            self.link.send(&[&[kind], body].concat());
            self.is_owed = true;
        }
    }
}

pub struct Tree {
    rank: usize,
    silence: Duration,
    /// The parent first, and then the children, ascending.
    neighbours: Vec<Neighbour>,
    /// The messages for this PE, each with its sender.
    pub inbox: VecDeque<(usize, Vec<u8>)>,
    /// Why the job cannot go on.
    pub failure: Option<Error>,
    has_passed_failure_on: bool,
    has_said_closing: bool,
    is_closed: bool,
}

impl Tree {
    /// A tree with no links yet. A host that ignores one for `silence` counts as dead.
    pub fn new(rank: usize, silence: Duration) -> Self {
        Self {
            rank,
            silence,
            neighbours: Vec::new(),
            inbox: VecDeque::new(),
            failure: None,
            has_passed_failure_on: false,
            has_said_closing: false,
            is_closed: false,
        }
    }

    /// Adds the link to `pe`: a child with its `subtree`, or the parent with an empty one.
    pub fn add(&mut self, pe: usize, subtree: Range<usize>, link: Link) -> Result<()> {
        probe_when_idle(&link.stream, self.silence)?;
        let at = self.neighbours.partition_point(|neighbour| neighbour.pe < pe);
        let neighbour = Neighbour {
            pe,
            subtree,
            _kept: KeptFromChildren::new(&link.stream),
            link,
            is_up: true,
            is_owed: true,
            gathered: VecDeque::new(),
            is_closing: false,
            is_leaving: false,
        };
        self.neighbours.insert(at, neighbour);
        // Frames may have come with the reply that opened the link.
        self.read(at);
        Ok(())
    }

    /// The PEs to which there is a link.
    pub fn neighbours(&self) -> Vec<usize> {
        self.neighbours.iter().map(|neighbour| neighbour.pe).collect()
    }

    /// This host's address on a link to another host, if there is one.
    pub fn outward_address(&self) -> Option<IpAddr> {
        self.neighbours.iter().find_map(|Neighbour { link, .. }| {
            let (mine, theirs) =
                (link.stream.local_addr().ok()?.ip(), link.stream.peer_addr().ok()?.ip());
            (mine != theirs && !mine.to_canonical().is_loopback()).then(|| mine.to_canonical())
        })
    }

    /// Waits for at most `most` until some link is ready, and then writes and reads all that it can.
    pub fn advance(&mut self, most: Duration) {
        let up: Vec<usize> =
            (0..self.neighbours.len()).filter(|at| self.neighbours[*at].is_up).collect();
        let mut fds: Vec<_> = up.iter().map(|at| self.neighbours[*at].link.interest()).collect();
        wait(&mut fds, most);
        let ready: Vec<bool> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        for (at, is_ready) in up.into_iter().zip(ready) {
            if is_ready {
                self.neighbours[at].link.flush();
                self.read(at);
            }
            let Neighbour { link, is_up: true, is_owed: is_owed @ true, .. } =
                &mut self.neighbours[at]
            else {
                continue;
            };
            *is_owed = !(link.is_flushed() && is_acknowledged(&link.stream));
            if *is_owed && is_ignored(&link.stream, self.silence) {
                self.lose(at, Fault::Io(std::io::ErrorKind::TimedOut.into()));
            }
        }
    }

    fn read(&mut self, at: usize) {
        loop {
            match self.neighbours[at].link.receive() {
                Ok(Some(frame)) => self.take(at, &frame),
                Ok(None) => return,
                Err(fault) => return self.lose(at, fault),
            }
        }
    }

    fn take(&mut self, at: usize, frame: &[u8]) {
        let from = &mut self.neighbours[at];
        match *frame {
            [GATHERED, ref part @ ..] => from.gathered.push_back(part.to_vec()),
            [MESSAGE, a, b, c, d, e, f, g, h, ref message @ ..] => {
                let [to, sender] =
                    [[a, b, c, d], [e, f, g, h]].map(|pe| u32::from_le_bytes(pe) as usize);
                self.route(sender, to, message);
            }
            [CLOSING] if from.is_parent() => self.close_subtree(),
            [CLOSING] => from.is_closing = true,
            [LEAVING] => from.is_leaving = true,
            [FAILED, ref why @ ..] => {
                self.fail(&error!(Launch, "{}", String::from_utf8_lossy(why)))
            }
            _ => self.lose(at, Fault::Foreign),
        }
    }

    fn lose(&mut self, at: usize, fault: Fault) {
        let Neighbour { pe, is_up, is_leaving, .. } = &mut self.neighbours[at];
        *is_up = false;
        if *is_leaving {
            return;
        }
        let (me, silence) = (self.rank, self.silence.as_secs_f64());
        self.failure.get_or_insert_with(|| match fault {
            Fault::Closed => error!(Ended, "PE {pe} has died, or has exited without leaving the job"),
            Fault::Io(why) => error!(
                Ended,
                "PE {pe}'s host is down, or out of PE {me}'s reach ({why}); OXSHMEM_SILENCE_SECONDS \
                 ({silence}) is how long it may not answer"
            ),
            _ => error!(Transport, "the connection from PE {pe} to PE {me} carries damaged data"),
        });
    }

    /// Tells every PE that is still starting why the job cannot.
    pub fn fail(&mut self, why: &Error) {
        self.failure.get_or_insert_with(|| why.clone());
        if !std::mem::replace(&mut self.has_passed_failure_on, true) {
            self.neighbours
                .iter_mut()
                .for_each(|each| each.send(FAILED, why.to_string().as_bytes()));
        }
    }

    /// Delivers a control message, or passes it on.
    pub fn route(&mut self, sender: usize, to: usize, message: &[u8]) {
        if to == self.rank {
            return self.inbox.push_back((sender, message.to_vec()));
        }
        let mut from_last = self.neighbours.iter_mut().rev();
        if let Some(next) = from_last.find(|each| each.is_parent() || each.subtree.contains(&to)) {
            let [to, sender] = [to, sender].map(|pe| (pe as u32).to_le_bytes());
            next.send(MESSAGE, &[&to, &sender, message].concat());
        }
    }

    /// How many neighbours' hosts lack something that was sent.
    pub fn owed(&self) -> usize {
        self.neighbours.iter().filter(|each| each.is_up && each.is_owed).count()
    }

    /// Whether the system has all that was sent, and will deliver it without this process.
    pub fn is_flushed(&self) -> bool {
        self.neighbours.iter().all(|each| !each.is_up || each.link.is_flushed())
    }

    fn children(&mut self) -> impl Iterator<Item = &mut Neighbour> {
        self.neighbours.iter_mut().filter(|each| !each.is_parent())
    }

    fn parent(&mut self) -> Option<&mut Neighbour> {
        self.neighbours.first_mut().filter(|first| first.is_parent())
    }

    /// The first half of an all-gather. Once every child's part has come, sends the subtree's to the
    /// parent, and gives it.
    pub fn gather_up(&mut self, mine: &[u8]) -> Option<Vec<u8>> {
        if self.children().any(|child| child.gathered.is_empty()) {
            return None;
        }
        let mut part = mine.to_vec();
        self.children()
            .for_each(|child| part.extend(child.gathered.pop_front().unwrap_or_default()));
        self.parent().into_iter().for_each(|parent| parent.send(GATHERED, &part));
        Some(part)
    }

    /// The second half. Once the whole has come, which in PE 0 is its `part`, sends it to the children.
    pub fn gather_down(&mut self, part: &[u8]) -> Option<Vec<u8>> {
        let whole = match self.parent() {
            Some(parent) => parent.gathered.pop_front()?,
            None => part.to_vec(),
        };
        self.children().for_each(|child| child.send(GATHERED, &whole));
        Some(whole)
    }

    /// Takes a step towards closing, and gives whether every message for this PE has been taken. A
    /// link keeps its order, so `CLOSING` goes up behind the last message that does, and down likewise.
    pub fn close(&mut self) -> bool {
        if !self.has_said_closing && self.children().all(|child| child.is_closing) {
            self.has_said_closing = true;
            match self.parent() {
                Some(parent) => parent.send(CLOSING, &[]),
                None => self.close_subtree(),
            }
        }
        self.is_closed && self.inbox.is_empty() && self.is_flushed()
    }

    fn close_subtree(&mut self) {
        self.is_closed = true;
        self.children().for_each(|child| child.send(CLOSING, &[]));
    }

    /// Ends the links. Unless the tree has closed, the neighbours take that for a death.
    pub fn leave(&mut self) {
        for each in &mut self.neighbours {
            if self.is_closed {
                each.send(LEAVING, &[]);
            }
            let _ = each.link.stream.shutdown(Shutdown::Write);
        }
    }
}
