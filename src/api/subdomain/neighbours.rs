//! The synchronization of an exchange of halos.
//!
//! A PE that enters an exchange tells each PE that puts to it that it is *ready*, and stays until each
//! has told it that its halos are *filled*. A PE puts only between hearing the one and saying the
//! other. So nobody touches a subdomain unless its owner is in an exchange.

use oxshmem_core::Result;
use oxshmem_core::atomic::AtomicOp;
use oxshmem_core::segment::Addr;
use oxshmem_proxy::Local;

use super::halo::Halo;
use crate::api::array::Allocation;
use crate::api::atomic::amo;
use crate::collectives::{CallKind, Tag};
use crate::monitor::name_pes;
use crate::rma::Context;
use crate::{Atomics, World};

#[derive(Clone, Copy)]
enum Signal {
    Ready,
    Filled,
}

/// A word for each PE and [`Signal`]: the last exchange in which that PE gave it to this one.
struct Signals<'job> {
    words: Atomics<'job, u64>,
    /// The number of the latest exchange. Finding the neighbours is the first.
    exchange: u64,
}

impl Signals<'_> {
    fn context(&self) -> Context<'_> {
        Context::ordered(&self.words.0.allocation.rt)
    }

    #[track_caller]
    fn give(&self, signal: Signal, pe: usize) -> Result<()> {
        let ctx = self.context();
        let word = self.words.at(2 * ctx.ep.me() + signal as usize);
        // SAFETY: a word is aligned, and lies in a live allocation.
        unsafe { ctx.atomic(word.place, amo(AtomicOp::Set, self.exchange), pe) }
    }

    fn has(&self, signal: Signal, pe: usize) -> bool {
        self.words.at(2 * pe + signal as usize).load().is_ok_and(|word| word >= self.exchange)
    }

    /// Sends what the proxy holds back for a batch, since this PE may not wait again for a while.
    fn flush(&self) {
        let Context { ep, tracker } = self.context();
        if ep.proxy.is_active() {
            ep.proxy.flush(tracker.id);
        }
    }
}

/// One PE's neighbours for one subdomain.
pub(super) struct Neighbours<'job> {
    signals: Signals<'job>,
    /// The PEs that this one puts to, each with its halos.
    targets: Vec<(usize, Vec<Halo>)>,
    /// The PEs that put to this one.
    origins: Vec<usize>,
}

impl<'job> Neighbours<'job> {
    /// Collective: learns who puts to this PE. Success shows that every PE keeps the allocation at
    /// `subdomain`, and the signals, as this one does: none has an array's handle to either.
    #[track_caller]
    pub fn find(world: &World<'job>, subdomain: Addr, mut halos: Vec<Halo>) -> Result<Self> {
        let signals = Signals { words: world.atomics(2 * world.pes())?, exchange: 1 };
        let mut targets: Vec<(usize, Vec<Halo>)> = Vec::new();
        halos.sort_by_key(|halo| halo.pe);
        for halo in halos {
            match targets.last_mut() {
                Some((pe, halos)) if *pe == halo.pe => halos.push(halo),
                _ => targets.push((halo.pe, vec![halo])),
            }
        }
        for (pe, _) in &targets {
            signals.give(Signal::Filled, *pe)?;
        }
        let words = signals.words.0.allocation.addr;
        world.group().barrier_as(Tag::new(CallKind::Subdomain, subdomain.0, words.0))?;
        let origins = (0..world.pes()).filter(|pe| signals.has(Signal::Filled, *pe)).collect();
        Ok(Self { signals, targets, origins })
    }

    /// # Safety
    /// The halos lie in `subdomain`. There is no reference to it during the call, nor after an error.
    #[track_caller]
    pub unsafe fn exchange(&mut self, subdomain: &Allocation) -> Result<()> {
        self.signals.exchange += 1;
        let Self { signals, targets, origins } = self;
        let ctx = signals.context();
        for pe in &*origins {
            signals.give(Signal::Ready, *pe)?;
        }
        // Targets are served as they become ready, so that a late one delays no other.
        for served in 0..targets.len() {
            signals.flush();
            let left = || targets[served..].iter().map(|(pe, _)| *pe);
            let ready = ctx.ep.wait_for(
                || left().position(|pe| signals.has(Signal::Ready, pe)),
                || format!("{} to enter an exchange of halos", named(left())),
            );
            targets.swap(served, served + ready);
            let (pe, halos) = &targets[served];
            for halo in halos {
                for [to, from] in halo.starts() {
                    let from = std::ptr::with_exposed_provenance_mut(subdomain.local + from);
                    // SAFETY: the caller's promise. The put is done with its source on return.
                    unsafe {
                        ctx.put_strided(
                            subdomain.addr.after(to),
                            Local::host(from),
                            halo.shape,
                            *pe,
                        )
                    }?;
                }
            }
            ctx.fence()?;
            signals.give(Signal::Filled, *pe)?;
        }
        signals.flush();
        let late = || origins.iter().copied().filter(|pe| !signals.has(Signal::Filled, *pe));
        ctx.ep.wait(|| late().next().is_none(), || format!("the halos of {}", named(late())));
        Ok(())
    }
}

fn named(pes: impl Iterator<Item = usize>) -> String {
    let mut pes = Vec::from_iter(pes);
    pes.sort_unstable();
    name_pes(&pes)
}
