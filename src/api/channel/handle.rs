//! A channel's making, and the waits that all its calls share.

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::Arc;

use oxshmem_core::Result;

use super::item::{Item, spill};
use crate::channel::{Content, Outbox, Plan, Port, Step};
use crate::collectives::{CallKind, Element, Tag};
use crate::endpoint::Endpoint;
use crate::rma::Buckets;
use crate::runtime::OwnedContext;
use crate::{Array, World};

/// A stream of small items from any PE to any other. It collects them into large messages, makes a
/// sender wait when its receiver falls behind, and finds out when all have arrived.
///
/// Items flow during an *exchange*, which is one collective call: [`exchange`](Self::exchange) gives them
/// to a handler, [`deliver`](Self::deliver) to an iterator, and [`ask`](Self::ask) returns a reply for
/// each. Items from one sender to one PE arrive in order. A channel serves any number of exchanges, but
/// none after one that has failed.
///
/// ```
/// oxshmem::run(|world| {
///     let mut sum = 0;
///     world.channel::<u64>("terms")?.exchange(
///         |sender| (1..=100).try_for_each(|term| sender.send(&term, world.ring(1))),
///         |term, _| {
///             sum += term;
///             Ok(())
///         },
///     )?;
///     assert_eq!(sum, 5050);
///     Ok(())
/// })?;
/// # Ok::<(), oxshmem::Error>(())
/// ```
pub struct Channel<'job, T: ?Sized> {
    /// It uses `memory`, so it drops first.
    pub(super) port: Port,
    /// For the one thread that sends in `deliver` and `ask`, or for the handler of `exchange`.
    pub(super) buckets: Buckets,
    /// For the senders of `exchange`.
    pub(super) spare: Vec<Buckets>,
    pub(super) name: String,
    pub(super) memory: Array<'job, u8>,
    marker: PhantomData<fn(&T)>,
}

impl<'job> World<'job> {
    /// **Collective.** Makes a channel between all PEs, for items of type `T`. Stall reports and errors
    /// call it by `name`.
    #[track_caller]
    pub fn channel<T: Item + ?Sized>(&self, name: &str) -> Result<Channel<'job, T>> {
        const {
            let fits = size_of::<T::Element>() > 0 && align_of::<T::Element>() <= 16;
            assert!(fits, "a channel's items must not be empty, nor aligned to over 16 bytes");
        }
        let rt = self.runtime();
        let plan = Plan::new(rt.me(), &rt.placement.leaders);
        let size = size_of::<T::Element>() as u64;
        let tag = match T::IS_SLICE {
            true => Tag::new(CallKind::SliceChannel, size, align_of::<T::Element>() as u64),
            false => Tag::new(CallKind::Channel, size, 0),
        };
        let world = rt.world();
        let _held = world.hold()?;
        let ctx = OwnedContext::new(Arc::clone(rt));
        let ctx = rt.world().of(Element::of::<T::Element>()).agree(tag, ctx)?;
        let memory = self.alloc(plan.bytes)?;
        let addr = memory.allocation.addr;
        world.min_max(Tag::new(CallKind::ChannelMemory, addr.0, 0), 0)?;
        Ok(Channel {
            // SAFETY: the array is new and outlives the port. The last tag shows that every PE has it
            // as a channel's memory, which is never lent out.
            port: unsafe { Port::new(name, ctx, addr, &plan) },
            buckets: Buckets::new(rt.pes(), plan.payload),
            spare: Vec::new(),
            name: name.into(),
            memory,
            marker: PhantomData,
        })
    }
}

impl<T: ?Sized> fmt::Debug for Channel<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Channel").field("name", &self.name).finish_non_exhaustive()
    }
}

/// The slow path of a send that never waits: posts `pe`'s bucket, and starts the next with `item`.
#[inline(never)]
pub(super) fn post_and_push<T: Item + ?Sized>(
    (buckets, outbox): (&mut Buckets, &mut Outbox),
    content: Content,
    item: &T,
    pe: usize,
) -> Result<()> {
    outbox.check_pe(pe)?;
    spill(buckets, item, pe, |run| outbox.post(content, run, pe))
}

/// Waits in one call on a channel, so that stall reports name both.
#[derive(Clone, Copy)]
pub(super) struct Waiter<'a> {
    pub ep: &'a Endpoint,
    name: &'a str,
    at: &'static Location<'static>,
}

impl<'a> Waiter<'a> {
    #[track_caller]
    pub fn new(memory: &'a Array<'_, u8>, name: &'a str) -> Self {
        Self { ep: &memory.allocation.rt, name, at: Location::caller() }
    }

    /// Repeats `step` until it gives [`Step::Ended`]. It waits for room to send to `pe`, or with no PE,
    /// for the end of the exchange. Each step that moves anything starts the wait anew.
    pub fn until(self, pe: Option<usize>, mut step: impl FnMut() -> Result<Step>) -> Result<()> {
        let name = self.name;
        let what = || match pe {
            Some(pe) => format!("room to send to PE {pe} on the channel {name:?}"),
            None => format!("every PE to end its exchange on the channel {name:?}"),
        };
        let mut moved = || Some(step()).filter(|step| *step != Ok(Step::Waiting));
        while self.ep.wait_at(self.at, &mut moved, what)? != Step::Ended {}
        Ok(())
    }
}
