//! Records a PE's operations and waits, for `OXSHMEM_STATS` and `OXSHMEM_TRACE`.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use oxshmem_core::backing::Handle;
use oxshmem_core::settings::Settings;
use oxshmem_core::{Result, error};
use oxshmem_proxy::{Network, RemoteOp};
use parking_lot::Mutex;

use super::output::{json, print_message};
use super::stats::{Column, Counts, Totals};
use super::trace::{self, Trace};
use crate::bootstrap::{Node, Placement};

/// What PE 0 decides for the job, so that no launcher has to pass the variables on.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct TrafficConfig {
    /// Nanoseconds since 1970, which also name the job.
    pub start: u64,
    stats: u32,
    /// 0 for no trace, 1 for one, and 2 if its file cannot be written.
    trace: u32,
}

/// One PE's statistics and trace.
pub(crate) struct Traffic {
    pub(super) totals: Option<Totals>,
    pub(super) trace: Option<Trace>,
    /// The trace's file, in the PEs of PE 0's node, until a write fails.
    file: Mutex<Option<File>>,
    /// In PE 0, the totals of the PEs of other nodes.
    pub(super) remote_totals: Mutex<Vec<(usize, Counts)>>,
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

fn create(path: &Path) -> Result<File> {
    let open = || -> std::io::Result<File> {
        let mut file = File::create(path)?;
        rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::APPEND)?;
        file.write_all(trace::OPENING.as_bytes()).map(|()| file)
    };
    open().map_err(|why| error!(Setting, "OXSHMEM_TRACE={path:?} cannot be written: {why}"))
}

impl Traffic {
    /// Collective: gives a recorder if PE 0's settings ask for statistics or a trace.
    pub(super) fn open(
        placement: &Placement,
        node: &Node,
        network: Option<&dyn Network>,
        settings: &Settings,
    ) -> Result<(TrafficConfig, Option<Self>)> {
        let file = settings.trace.as_deref().filter(|_| placement.me == 0).map(create).transpose();
        let trace = file.as_ref().map_or(2, |file| file.is_some().into());
        let mine =
            TrafficConfig { start: now(), stats: settings.stats.unwrap_or(false).into(), trace };
        let mut bytes = bytemuck::bytes_of(&mine).to_vec();
        if let Some(network) = network {
            bytes = network.allgather(&bytes)?[..size_of::<TrafficConfig>()].to_vec();
        }
        let refusal = file.as_ref().err().cloned();
        let fd = file.ok().flatten().map(Into::into);
        let shared = node.broadcast(|| Ok(Handle { bytes, fd }))?;
        let config: TrafficConfig = bytemuck::try_pod_read_unaligned(&shared.bytes)
            .map_err(|_| error!(Launch, "the node's first PE sent a damaged message"))?;
        if config.trace > 1 {
            return Err(refusal.unwrap_or(error!(Setting, "PE 0 cannot write OXSHMEM_TRACE")));
        }
        let ago = Duration::from_nanos(now().saturating_sub(config.start));
        let traffic = (config.stats | config.trace != 0).then(|| Self {
            totals: (config.stats != 0).then(Totals::default),
            trace: (config.trace != 0).then(|| Trace::new(placement.me, ago)),
            file: Mutex::new(shared.fd.map(File::from)),
            remote_totals: Mutex::default(),
        });
        Ok((config, traffic))
    }

    fn add(&self, column: Column, amount: usize) {
        self.totals.iter().for_each(|totals| totals.add(column, amount as u64));
    }

    /// The time, if operations are timed.
    pub fn start(&self) -> Option<Instant> {
        self.trace.is_some().then(Instant::now)
    }

    /// Records `op` on `pe`, which began at [`start`](Self::start).
    pub fn operation(&self, op: &RemoteOp, pe: usize, proxied: bool, start: Option<Instant>) {
        let (name, bytes, count, volume) = match *op {
            RemoteOp::Put { len, .. } => ("put", len, Column::Puts, Some(Column::PutBytes)),
            RemoteOp::PutSignal { len, .. } => {
                ("put_signal", len, Column::Puts, Some(Column::PutBytes))
            }
            RemoteOp::Get { len, .. } => ("get", len, Column::Gets, Some(Column::GetBytes)),
            RemoteOp::Atomic { amo, .. } => ("atomic", amo.width.bytes(), Column::Atomics, None),
        };
        self.add(count, 1);
        volume.into_iter().for_each(|volume| self.add(volume, bytes));
        self.add(Column::Proxied, proxied.into());
        if let Some((trace, start)) = self.trace.as_ref().zip(start) {
            trace.span(name, start, format_args!(r#""pe":{pe},"bytes":{bytes},"proxy":{proxied}"#));
        }
    }

    /// Records a wait for `what`, at the source line `at`, which `wait` carries out.
    pub fn wait(&self, what: &dyn Fn() -> String, at: &str, wait: impl FnOnce()) {
        let start = Instant::now();
        let traced = self.trace.as_ref().map(|trace| (trace, format!("wait for {}", what())));
        wait();
        self.add(Column::Waits, 1);
        self.add(Column::WaitNanos, start.elapsed().as_nanos() as usize);
        if let Some((trace, name)) = traced {
            trace.span(&name, start, format_args!(r#""at":{}"#, json(at)));
        }
    }

    /// Adds to the trace's file.
    pub(super) fn append(&self, events: &str) {
        let mut file = self.file.lock();
        if let Some(Err(why)) = file.as_mut().map(|file| file.write_all(events.as_bytes())) {
            print_message(&format!("warning: the trace is incomplete: {why}"));
            *file = None;
        }
    }

    pub(super) fn keep_totals(&self, pe: usize, totals: Counts) {
        self.remote_totals.lock().push((pe, totals));
    }
}
