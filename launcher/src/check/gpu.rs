//! Launches the kernels of `check.hip`, and reads what they saw.

use std::time::Duration;

use oxshmem::gpu::{Argument, Buffer, Gpu, Grid, Image, Kernel, Stream, include_kernels};
use oxshmem::{Array, Atomic, Ctx, Device, ErrorKind, Memory, Op, Result, World};

use super::memory::Arrays;
use super::plan::{DATA_WORDS, Exchange, Order, Outcome, Tally, Update};
use super::stress::Stress;
use crate::gather::all_gather;

static IMAGE: Image = include_kernels!("check");

const THREADS: usize = 256;
/// The blocks and threads that update a word. More would only starve the hosts.
const UPDATERS: (u32, u32) = (2, 32);

/// `Exchange` in `check.hip`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Arguments {
    data: *mut u64,
    flags: *mut u64,
    acks: *mut u64,
    buffer: *mut u64,
    outcome: *mut Outcome,
    first_round: u64,
    rounds: u64,
    timeout: u64,
    order: Order,
    words: u32,
    peer: i32,
    holder: i32,
}

impl Argument for Arguments {
    type Value = Self;

    fn value(&self) -> Self {
        *self
    }
}

pub struct Kernels<'a> {
    pub arrays: Arrays<'a, Device>,
    gpu: Gpu<'a, 'a>,
    stream: Stream<'a>,
    send: Kernel<'a>,
    receive: Kernel<'a>,
    update: Kernel<'a>,
    stress: Stress<'a>,
    /// How many blocks every PE can run at once, with room left for the stress and the library's kernels.
    blocks: usize,
    buffer: Array<'a, u64, Device>,
    outcome: Array<'a, Outcome, Device>,
    stop: Atomic<'a, u64, Device>,
    tallies: Buffer<'a, Tally>,
}

impl<'a> Kernels<'a> {
    /// Collective. The inner error says why this job cannot run kernels, and is the same on all PEs.
    pub fn open(world: &'a World<'a>) -> Result<Result<Self, String>> {
        let opened = match world.gpu().and_then(|gpu| Ok((gpu, gpu.load(&IMAGE)?))) {
            Err(why) if why.kind() != ErrorKind::Unavailable => return Err(why),
            opened => opened.map_err(|why| why.to_string()),
        };
        let uuid = opened.as_ref().map(|(gpu, _)| gpu.info().uuid.clone()).map_err(String::clone);
        let uuids = Result::<Vec<_>, _>::from_iter(all_gather(world, &uuid)?);
        let (uuids, (gpu, module)) = match uuids.and_then(|uuids| Ok((uuids, opened?))) {
            Ok(all) => all,
            Err(why) => return Ok(Err(why)),
        };
        let (send, receive) = (module.kernel("check_send")?, module.kernel("check_receive")?);
        let resident = |kernel: &Kernel<'_>| kernel.resident_blocks(THREADS as u32, 0);
        let sharers = uuids.iter().filter(|uuid| **uuid == gpu.info().uuid).count();
        let blocks = resident(&send)?.min(resident(&receive)?) as usize / (2 * sharers);
        Ok(Ok(Self {
            arrays: Arrays::new(*gpu)?,
            stream: gpu.stream()?,
            update: module.kernel("check_update")?,
            stress: Stress::new(gpu, &module)?,
            blocks: 1 << world.reduce(Op::Min, blocks)?.max(2).ilog2(),
            buffer: gpu.alloc(DATA_WORDS)?,
            outcome: gpu.alloc(1)?,
            stop: gpu.atomic(0)?,
            tallies: gpu.buffer((UPDATERS.0 * UPDATERS.1) as usize)?,
            send,
            receive,
            gpu,
        }))
    }

    /// How many links of messages of this size a kernel can serve. It is a power of two.
    pub fn links(&self, words: usize) -> usize {
        if words == 1 { self.blocks * THREADS } else { self.blocks }
    }

    /// Runs one end of an exchange, whose data and flags are in `to`, and acknowledgements in `back`.
    pub fn exchange(
        &self,
        exchange: &Exchange,
        sends: bool,
        (to, back): (&Arrays<'_, impl Memory>, &Arrays<'_, impl Memory>),
        timeout: Duration,
    ) -> Result<Outcome> {
        let Exchange { order, words, links, first_round, rounds, .. } = *exchange;
        assert!(exchange.data(links) <= DATA_WORDS && links.is_power_of_two());
        let arguments = Arguments {
            data: to.data.view(exchange.offset..).as_ptr(),
            flags: if order == Order::Signal { to.signals.as_ptr() } else { to.flags.as_ptr() },
            acks: back.acks.as_ptr(),
            buffer: self.buffer.as_ptr(),
            outcome: self.outcome.as_ptr(),
            first_round,
            rounds,
            timeout: timeout.as_nanos().try_into().unwrap_or(u64::MAX),
            order,
            words: words as u32,
            peer: exchange.peer as i32,
            holder: exchange.holder as i32,
        };
        let grid = match words {
            // Waves are spread over the multiprocessors, so that each polls as fast as it can.
            1 => {
                let threads = (links / self.blocks).max(32).min(links);
                Grid::new((links / threads) as u32, threads as u32)
            }
            _ => Grid::new(links as u32, THREADS as u32),
        };
        let stress = exchange.stress.map(|seed| self.stress.pattern(seed, self.blocks / 2));
        let stress = stress.transpose()?.flatten();
        self.outcome.view(..).copy_from(&[Outcome::default()])?;
        let kernel = if sends { &self.send } else { &self.receive };
        // SAFETY: these are the kernel's arguments, and the links fit the arrays, which outlive it.
        unsafe { kernel.launch(&self.stream, grid, (self.gpu.context(), arguments)) }?;
        if let Some(stress) = stress {
            // SAFETY: the array outlives the call.
            unsafe { stress.run_beside(self.outcome.as_ptr()) }?;
        }
        self.stream.synchronize()?;
        Ok(self.outcome.to_vec()?[0])
    }

    /// Updates a word of `arrays` on `target` from a kernel, for as long as `meanwhile` runs.
    pub fn update_during(
        &self,
        ctx: &Ctx<'_>,
        (update, arrays, target): (Update, &Arrays<'_, impl Memory>, usize),
        pe: usize,
        meanwhile: impl FnOnce() -> Result<Tally>,
    ) -> Result<[Tally; 2]> {
        let word = match update {
            Update::FloatAdd => arrays.float.as_ptr().cast(),
            _ => arrays.integers.at(update as usize).as_ptr(),
        };
        let run = self.stop.load()? + 1;
        let (job, grid) = (self.gpu.context(), Grid::new(UPDATERS.0, UPDATERS.1));
        let arguments = (job, update as u32, word, target as i32, &self.stop, run, &self.tallies);
        // SAFETY: these are the kernel's arguments. They outlive it, unless an error ends the job.
        unsafe { self.update.launch(&self.stream, grid, arguments) }?;
        let host = meanwhile()?;
        ctx.atomic_set(&self.stop, run, pe)?;
        ctx.quiet()?;
        self.stream.synchronize()?;
        Ok([host, self.tallies.to_vec()?.into_iter().sum()])
    }
}
