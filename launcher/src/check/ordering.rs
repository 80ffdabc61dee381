//! The ordering tests of `oxshmem check`: one PE puts data and then a flag, and the PE that sees the
//! flag must see the data.
//!
//! The host or a kernel sends. The receiver is the processor that owns the memory, since it polls
//! fastest and has the last round's data in its caches.

use std::sync::atomic::{Ordering, fence};
use std::time::{Duration, Instant};

use oxshmem::{Cmp, Memory, Op, Result};

use super::memory::Arrays;
use super::plan::{self, DATA_WORDS, Exchange, LINE_WORDS, Order, Outcome, SIZES, hash, stamp};
use super::results::{Count, Failure, Issuer, Path};
use super::tester::{Budget, Tester};
use crate::route::Heap;

/// The most rounds of an exchange under stress. Many short ones try more patterns.
const STRESSED_ROUNDS: u64 = 64;

/// One test, which every ordered pair of PEs runs.
#[derive(Clone, Copy)]
struct Test {
    heap: Heap,
    issuer: Issuer,
    order: Order,
    words: usize,
}

/// Collective. Tells whether all tests ran: after a time-out, the rest would only wait as long again.
pub fn run(tester: &Tester<'_>, time: Duration) -> Result<bool> {
    let (pes, mut tests) = (tester.world.pes(), Vec::new());
    let kinds = if tester.kernels.is_some() { 2 } else { 1 };
    for &heap in &[Heap::Host, Heap::Gpu][..kinds] {
        for &issuer in &[Issuer::Host, Issuer::Kernel][..kinds] {
            let sizes = |order| SIZES.map(|words| Test { heap, issuer, order, words });
            tests.extend(Order::ALL.into_iter().flat_map(sizes).filter(|test| match test.order {
                Order::ThirdPe => pes > 2,
                Order::ManyBlocks => issuer == Issuer::Kernel && test.words == SIZES[1],
                _ => true,
            }));
        }
    }
    let parts: u32 = tests.iter().map(|test| test.parts()).sum();
    let mut budget = Budget::new(time, parts as usize * plan::steps(pes));
    for test in tests {
        for step in 0..plan::steps(pes) {
            let pair = plan::pair(tester.world.pe(), pes, step);
            if !test.run(tester, pair, budget.share(test.parts(), tester.timeout))? {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

impl Test {
    /// Whether it is repeated under stress: between kernels, where a reader can be quick enough to see
    /// a store arrive late.
    fn is_stressed(self) -> bool {
        self.heap == Heap::Gpu && self.issuer == Issuer::Kernel && self.words != SIZES[2]
    }

    /// Its parts of the time. One is without stress.
    fn parts(self) -> u32 {
        if self.is_stressed() { 6 } else { 1 }
    }

    /// Collective: runs exchanges in every pair for about `time`, and tells whether all waits ended.
    /// They grow first, so that one setting suits any speed of machine. Those under stress follow, with
    /// random sizes up to the one reached.
    fn run(
        self,
        tester: &Tester<'_>,
        pair: Option<(usize, usize)>,
        time: Duration,
    ) -> Result<bool> {
        let (pe, start) = (tester.world.pe(), Instant::now());
        let (from, to) = pair.unwrap_or((pe, pe));
        let is_mapped = match (&tester.kernels, self.heap) {
            (Some(kernels), Heap::Gpu) => kernels.arrays.is_mapped(from + to - pe),
            _ => tester.host.is_mapped(from + to - pe),
        };
        let (path, bytes) = (Path::new(self.heap, self.issuer, is_mapped), 8 * self.words);
        let name = format!("{} of {bytes} bytes, {path}", self.order.name());
        let doing = Failure::unfinished(name, pair.map(|_| from), pair.map(|_| to));
        // The PE after the receiver, or after that if it is the sender.
        let pes = tester.world.pes();
        let further = usize::from((to + 1) % pes == from);
        let (holder, offset) = match self.order {
            Order::ThirdPe => ((to + 1 + further) % pes, further * DATA_WORDS),
            _ => (to, 0),
        };
        let most = self.most_links(tester);
        let (mut links, mut rounds, mut messages) = (most.min(2), 2, 0);
        // Once the growth has ended: the number of links that it reached, and the trials since.
        let (mut reached, mut trials) = (None, 0);
        let (failed, timed_out) = loop {
            tester.watchdog.step(&doing);
            let first_round = tester.next_round.replace(tester.next_round.get() + rounds);
            let (Self { order, words, .. }, peer, began) = (self, from + to - pe, Instant::now());
            // Each PE has its own load, and the first is the lightest.
            let stress =
                reached.map(|_| if trials == 0 { 0 } else { first_round << 20 | pe as u64 });
            let exchange =
                Exchange { order, words, links, first_round, rounds, peer, holder, offset, stress };
            let outcome = pair.map(|_| self.exchange(tester, &exchange, pe == from)).transpose()?;
            messages += links as u64 * rounds;
            let failure =
                outcome.and_then(|outcome| judge(outcome, &exchange, pe == from, tester.timeout));
            let growth = if links < most { 8.min(most / links) } else { 2 };
            let mut ends = [
                failure.is_some(),
                outcome.is_some_and(|outcome| outcome.timed_out != 0),
                match reached {
                    None => start.elapsed() + began.elapsed() * growth as u32 > time / self.parts(),
                    Some(_) => start.elapsed() > time,
                },
            ]
            .map(u32::from);
            let failed = failure.is_some();
            if let Some((expected, seen)) = failure {
                tester.watchdog.progress().results.fail(Failure {
                    expected,
                    seen,
                    ..doing.clone()
                });
            }
            tester.world.reduce_in_place(Op::Max, &mut ends)?;
            match (ends, reached) {
                ([0, 0, 0], None) if links < most => links *= growth,
                ([0, 0, 0], None) => rounds *= 2,
                ([0, 0, _], None) if self.is_stressed() => {
                    (reached, rounds) = (Some(links), rounds.min(STRESSED_ROUNDS));
                }
                ([0, 0, 0], Some(reached)) => {
                    links = reached >> (hash(first_round) % u64::from(reached.ilog2() + 1));
                    trials += 1;
                }
                ([_, timed_out, _], _) => break (failed, timed_out != 0),
            }
        };
        // The sender counts, since the path is its own.
        let failed = tester.world.fcollect_value(u64::from(failed))?;
        if pair.is_some() && pe == from {
            tester.watchdog.progress().results.count(Count {
                test: self.order.name().into(),
                path,
                bytes: Some(bytes),
                pairs: 1,
                operations: messages,
                failed_pairs: failed[from] | failed[to],
            });
        }
        Ok(!timed_out)
    }

    fn most_links(self, tester: &Tester<'_>) -> usize {
        match (&tester.kernels, self.heap, self.issuer) {
            // The library shares a long copy among all multiprocessors only if the kernel is small.
            _ if self.words == SIZES[2] => 1,
            (Some(kernels), Heap::Gpu, Issuer::Kernel) => {
                kernels.links(self.words).min(DATA_WORDS / self.words.max(LINE_WORDS))
            }
            // A host serves its links in turn, and would come late to the flags of many.
            _ => 2,
        }
    }

    /// Runs this PE's end.
    fn exchange(self, tester: &Tester<'_>, exchange: &Exchange, sends: bool) -> Result<Outcome> {
        let (host, timeout) = (&tester.host, tester.timeout);
        match (tester.kernels.as_ref(), self.heap, self.issuer) {
            (Some(gpu), Heap::Gpu, Issuer::Kernel) => {
                gpu.exchange(exchange, sends, (&gpu.arrays, &gpu.arrays), timeout)
            }
            (Some(gpu), Heap::Gpu, Issuer::Host) if sends => send(tester, exchange, &gpu.arrays),
            (Some(gpu), Heap::Gpu, Issuer::Host) => {
                gpu.exchange(exchange, false, (&gpu.arrays, host), timeout)
            }
            (Some(gpu), Heap::Host, Issuer::Kernel) if sends => {
                gpu.exchange(exchange, true, (host, &gpu.arrays), timeout)
            }
            (Some(gpu), Heap::Host, Issuer::Kernel) => receive(tester, exchange, &gpu.arrays),
            _ if sends => send(tester, exchange, host),
            _ => receive(tester, exchange, host),
        }
    }
}

/// What was expected and what was seen, if they differ.
fn judge(
    outcome: Outcome,
    exchange: &Exchange,
    sends: bool,
    timeout: Duration,
) -> Option<(String, String)> {
    let Outcome { wrong, expected, seen, timed_out, finished, .. } = outcome;
    let last = exchange.rounds().end - 1;
    if wrong != 0 {
        let age = if seen < expected && (expected - seen) % stamp(1, 0) == 0 {
            ", which is older than the flag"
        } else {
            ""
        };
        let words = exchange.rounds * (exchange.links * exchange.words) as u64;
        Some((format!("{expected:#x}"), format!("{seen:#x}{age} ({wrong} of {words} words wrong)")))
    } else if timed_out != 0 {
        let awaited = if sends { "an acknowledgement" } else { "a flag" };
        Some((format!("{awaited} for round {timed_out}"), format!("none in {timeout:?}")))
    } else {
        (finished != last)
            .then(|| (format!("round {last} to be done"), format!("round {finished}")))
    }
}

/// The host's end that sends, to the arrays `to`.
fn send(tester: &Tester<'_>, exchange: &Exchange, to: &Arrays<'_, impl Memory>) -> Result<Outcome> {
    let (Exchange { order, words, peer, holder, offset, .. }, ctx) = (*exchange, &tester.ctx);
    let (mut outcome, mut source) = (Outcome::default(), vec![0; words]);
    for round in exchange.rounds() {
        for link in 0..exchange.links {
            let (at, flag) = (exchange.data(link), exchange.flag(link));
            source.iter_mut().zip(at..).for_each(|(word, index)| *word = stamp(round, index));
            let data = to.data.view(offset + at..offset + at + words);
            match order {
                Order::Signal if (round - exchange.first_round) % 2 == 1 => {
                    ctx.put_signal_add(data, &source, to.signals.at(flag), 1, peer)?;
                }
                Order::Signal => ctx.put_signal(data, &source, to.signals.at(flag), round, peer)?,
                Order::Fence => ctx.nbi(|scope| {
                    scope.put(data, &source, peer)?;
                    ctx.fence()?;
                    ctx.put_value(&to.flags, flag, round, peer)
                })?,
                _ => {
                    ctx.put(data, &source, holder)?;
                    ctx.quiet()?;
                    tester.other_ctx.put_value(&to.flags, flag, round, peer)?;
                }
            }
        }
        for link in 0..exchange.links {
            let ack = tester.host.acks.at(exchange.flag(link));
            if !tester.arrives(|| ack.test(Cmp::Ge, round))? {
                return Ok(Outcome { timed_out: round, ..outcome });
            }
        }
        outcome.finished = round;
    }
    Ok(outcome)
}

/// The host's end that receives, and acknowledges to the arrays `back`.
fn receive(
    tester: &Tester<'_>,
    exchange: &Exchange,
    back: &Arrays<'_, impl Memory>,
) -> Result<Outcome> {
    let (Exchange { order, words, peer, holder, offset, .. }, ctx) = (*exchange, &tester.ctx);
    let (mut outcome, mut fetched) = (Outcome::default(), vec![0; words]);
    let (host, flags) = (&tester.host, tester.host.flags.view(..));
    for round in exchange.rounds() {
        for link in 0..exchange.links {
            let (at, flag) = (exchange.data(link), exchange.flag(link));
            let data = host.data.view(offset + at..offset + at + words);
            // Only one of the two reaches this round. The test also drives the proxy.
            let signal = host.signals.at(flag);
            if !tester.arrives(|| Ok(signal.test(Cmp::Ge, round)? || flags.load(flag) >= round))? {
                return Ok(Outcome { timed_out: round, ..outcome });
            }
            fence(Ordering::Acquire);
            if order == Order::ThirdPe {
                ctx.get(&mut fetched, data, holder)?;
            }
            // What was written last is read first.
            for index in (0..words).rev() {
                let seen = if order == Order::ThirdPe { fetched[index] } else { data.load(index) };
                let expected = stamp(round, at + index);
                if seen != expected {
                    outcome = Outcome { wrong: outcome.wrong + 1, expected, seen, ..outcome };
                }
            }
            ctx.fence()?;
            ctx.atomic_set(back.acks.at(flag), round, peer)?;
        }
        outcome.finished = round;
    }
    Ok(outcome)
}
