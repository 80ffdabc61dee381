//! Long reductions and reduce-scatters across nodes.
//!
//! A node first reduces its own members' values, and only those partial results travel. They are
//! combined in the order that a round's leaders have, so the bits do not depend on the size.

use std::ops::Range;

use oxshmem_core::Result;
use oxshmem_core::segment::Addr;

use super::buffer::{Operand, slice, windows};
use super::bulk::{Bulk, STAGE, Stage};
use super::fold::{finish, fold_partial, fold_tree, unit};
use super::levels::{LeaderStep, Plan};
use super::reducer::Reducer;

/// Up to this size, the last step's partners swap all that they have and both reduce it. That sends
/// as many bytes as halving and doubling would, in one message less.
const SWAP_UP_TO: usize = 256 << 10;

impl Bulk<'_, '_> {
    /// Each lane reduces a slice of each window: over its node, and then with that lane of the others.
    /// The copies of a GPU's next window and of its last run meanwhile.
    ///
    /// # Safety
    /// Both buffers have `bytes`, and are the same or apart.
    #[track_caller]
    pub(super) unsafe fn reduce(
        mut self,
        dest: Operand,
        source: Operand,
        bytes: usize,
        reducer: &Reducer,
    ) -> Result<()> {
        let (lanes, lane, unit) = (self.lanes(bytes), self.levels.lane(), unit(reducer));
        let growth = reducer.of_partials()?.element / reducer.element;
        let most = lanes * (STAGE / growth / unit * unit);
        let step =
            if self.dest.and(self.source).is_some() { most } else { most.min(STAGE / unit * unit) };
        let is_alone = self.levels.node.len() == 1 && !source.gpu;
        let is_staged = self.source.is_none() && !is_alone;
        // SAFETY: each window lies in both buffers, and fits in a stage if it uses one.
        unsafe {
            if is_staged {
                self.load(Stage::Source(0).addr(), source, step.min(bytes))?;
            }
            if self.source.is_none() {
                self.call.meet()?;
            }
            for (index, window) in windows(bytes, step).enumerate() {
                if is_staged && window.end < bytes {
                    let len = step.min(bytes - window.end);
                    self.load(Stage::Source(index + 1).addr(), source.after(window.end), len)?;
                }
                let place = |direct: Option<Addr>, stage: Stage| {
                    direct.map_or(stage.addr(), |addr| addr.after(window.start))
                };
                let (values, result) = (
                    place(self.source, Stage::Source(index)),
                    place(self.dest, Stage::Dest(index)),
                );
                if lane < lanes {
                    let mine = slice(window.len(), unit, lanes, lane);
                    let own = is_alone.then(|| source.after(window.start + mine.start).ptr);
                    let room = self.own(Stage::Partial.addr());
                    let values = (values.after(mine.start), own);
                    let partial = match self.sends_values(reducer) {
                        true => own.unwrap_or(self.own(values.0)),
                        false => self.fold_node(room, values, mine.len(), reducer),
                    };
                    // A swap does not tell a partner when its message has been read.
                    let may_swap = bytes <= step && growth == 1;
                    self.reduce_lane(
                        result.after(mine.start),
                        partial,
                        mine.len(),
                        reducer,
                        may_swap,
                    )?;
                }
                self.call.meet()?;
                self.share_slices(dest.after(window.start), result, window.len(), (unit, lanes))?;
            }
        }
        self.end()
    }

    /// Whether the first step sends values where it would send partial results, which are twice as long
    /// and would hold no more.
    fn sends_values(&self, reducer: &Reducer) -> bool {
        reducer.wide().is_some() && self.levels.widest == 1 && self.levels.nodes().is_power_of_two()
    }

    /// Gives this node's partial result of the `bytes` at `values`, which it may write in `room`. A member
    /// that is alone may give its `own` values instead.
    ///
    /// # Safety
    /// Every member of the node has those bytes, and `room` has room.
    unsafe fn fold_node(
        &self,
        room: *mut u8,
        (values, own): (Addr, Option<*mut u8>),
        bytes: usize,
        reducer: &Reducer,
    ) -> *mut u8 {
        let (width, source) =
            (self.levels.node.len(), |lane| own.unwrap_or_else(|| self.in_lane(values, lane)));
        if width == 1 && reducer.wide().is_none() {
            return source(0);
        }
        // SAFETY: the caller's promise.
        unsafe { fold_partial(room, bytes, reducer, width, |lane| source(lane).cast_const()) };
        room
    }

    /// Reduces each node's `partial` into every node's `result`, by recursive halving and then doubling.
    ///
    /// A partner's next message to an inbox follows one that this member sends after reading the last.
    ///
    /// # Safety
    /// `result` has `bytes` on this lane of every node, and `partial` as many elements, which fit in a
    /// stage. It is this member's result, or its stage for partials, or apart from both.
    #[track_caller]
    unsafe fn reduce_lane(
        &mut self,
        result: Addr,
        partial: *mut u8,
        bytes: usize,
        reducer: &Reducer,
        may_swap: bool,
    ) -> Result<()> {
        let (levels, partials) = (self.levels, reducer.of_partials()?);
        let (count, element, wide) = (bytes / reducer.element, reducer.element, partials.element);
        let (room, out) = (self.own(Stage::Partial.addr()), Operand::private(self.own(result)));
        let partner = |step: &LeaderStep| (levels.member(step.partner, levels.lane()), step.inbox);
        let sender = |step: &LeaderStep| (Some(partner(step).0), step.inbox);
        let mut partial = Operand::private(partial);
        // SAFETY: every part lies in the slice, and the parts that arrive add up to what an inbox holds.
        unsafe {
            let (delegator, steps) = match levels.plan.as_ref().expect("there are several nodes") {
                Plan::Doubling { delegator, steps } => (delegator, steps),
                Plan::Delegate(step) => {
                    self.send(Stage::Delegated.addr(), partial, count * wide, partner(step))?;
                    self.receive(1, sender(step));
                    self.settle();
                    return Ok(());
                }
            };
            if let Some(step) = delegator {
                self.receive(1, sender(step));
                partials.apply(room, self.own(Stage::Delegated.addr()), partial.ptr, count * wide);
                partial.ptr = room;
            }
            // The elements that this node still reduces, the most that any does, and those after each halving.
            let (mut part, mut most, mut halves) =
                (0..count, count, Vec::<(_, Range<usize>)>::new());
            let mut inbox = Stage::Inbox.addr();
            for step in steps {
                let (is_last, is_upper) = (step.inbox == steps.len(), step.partner < levels.index);
                let mut given = part.clone();
                if !(is_last && may_swap && part.len() * wide <= SWAP_UP_TO) {
                    let middle = part.start + part.len() / 2;
                    let (lower, upper) = (part.start..middle, middle..part.end);
                    (part, given) = if is_upper { (upper, lower) } else { (lower, upper) };
                    halves.push((step, part.clone()));
                }
                let each =
                    if step.inbox == 1 && self.sends_values(reducer) { element } else { wide };
                self.send(
                    inbox,
                    partial.after(given.start * each),
                    given.len() * each,
                    partner(step),
                )?;
                self.receive(1, sender(step));
                self.settle();
                let (mine, theirs) = (partial.after(part.start * each).ptr, self.own(inbox));
                let [left, right] = if is_upper { [theirs, mine] } else { [mine, theirs] };
                partial.ptr = if is_last && wide == element { out.ptr } else { room };
                let (to, len) = (partial.after(part.start * wide).ptr, part.len() * each);
                match each == wide {
                    true => partials.apply(to, left, right, len),
                    false => {
                        fold_partial(to, len, reducer, 2, |side| [left, right][side].cast_const())
                    }
                }
                most = most.div_ceil(2);
                inbox = inbox.after(most * wide);
            }
            let sums = partial.after(part.start * wide).ptr;
            finish(out.after(part.start * element).ptr, sums, part.len() * element, reducer);
            for (step, part) in halves.into_iter().rev() {
                let at = part.start * element;
                self.send(result.after(at), out.after(at), part.len() * element, partner(step))?;
                self.receive(1, sender(step));
            }
            if let Some(step) = delegator {
                self.send(result, out, bytes, partner(step))?;
            }
        }
        self.settle();
        Ok(())
    }

    /// Each node sends each other node's members its partial result of their blocks.
    ///
    /// # Safety
    /// `source` has `each` bytes for every member. `dest` is this member's block of it, or as many bytes
    /// apart from it. A stage has room for a partial element for each member.
    #[track_caller]
    pub(super) unsafe fn reduce_scatter(
        mut self,
        dest: Operand,
        source: Operand,
        each: usize,
        reducer: &Reducer,
    ) -> Result<()> {
        let (levels, partials, direct) = (self.levels, reducer.of_partials()?, self.source);
        let (size, growth) = (self.call.size(), partials.element / reducer.element);
        let shares = if direct.is_some() { levels.nodes() } else { size };
        let step = STAGE / shares / partials.element * reducer.element;
        let (room, inbox) = (self.own(Stage::Partial.addr()), Stage::Inbox.addr());
        for window in windows(each, step) {
            if window.start > 0 {
                self.recycle()?;
            }
            let (len, wide) = (window.len(), window.len() * growth);
            let values = |rank: usize| match direct {
                Some(addr) => addr.after(rank * each + window.start),
                None => Stage::Source(0).addr().after(rank * len),
            };
            // SAFETY: a stage has room for a partial window for each node, and if need be each member.
            unsafe {
                if direct.is_none() {
                    for rank in 0..size {
                        self.load(values(rank), source.after(rank * each + window.start), len)?;
                    }
                    self.call.meet()?;
                }
                let seats = levels.others().flat_map(|node| levels.seats(node));
                let mine = seats.filter(|seat| seat % levels.node.len() == levels.lane());
                for (index, rank) in mine.map(|seat| levels.rank_in(seat)).enumerate() {
                    let slot = index % (STAGE / wide);
                    if slot == 0 {
                        self.settle();
                    }
                    let partial =
                        self.fold_node(room.add(slot * wide), (values(rank), None), len, reducer);
                    self.send(
                        inbox.after(levels.index * wide),
                        Operand::private(partial),
                        wide,
                        (rank, 0),
                    )?;
                }
                let own = self.own(inbox.after(levels.index * wide));
                let own = self.fold_node(own, (values(self.call.rank()), None), len, reducer);
                self.receive(levels.nodes() - 1, (None, 0));
                self.settle();
                let sums = fold_tree(room, wide, &partials, levels.nodes(), &|node, _| {
                    if node == levels.index { own } else { self.own(inbox.after(node * wide)) }
                });
                let result = finish(self.own(Stage::Dest(0).addr()), sums, len, reducer);
                self.store(dest.after(window.start), result, len)?;
            }
        }
        self.end()
    }
}
