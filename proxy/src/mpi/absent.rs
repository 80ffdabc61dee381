//! What stands in for MPI in a build without it: the same types, with no values.

use oxshmem_core::segment::Segment;
use oxshmem_core::{Result, error};

use crate::link::Link;
use crate::transfer::Remote;

/// A communicator of the job's own. This build has no MPI, so none can be made.
#[derive(Debug)]
pub enum Network {}

impl Network {
    /// Whether this build has MPI.
    pub const AVAILABLE: bool = false;

    /// Fails, and names the fix.
    pub fn start() -> Result<Self> {
        Err(error!(
            Unavailable,
            "PEs on other nodes need MPI, which this build lacks: rebuild with `--features mpi`"
        ))
    }

    /// Whether MPI is running: never.
    pub fn is_initialized() -> bool {
        false
    }

    /// MPI's name and version: none.
    pub fn library() -> Option<String> {
        None
    }

    /// Keeps MPI from being finalized at exit.
    pub fn abandon() {}

    /// This process's rank.
    pub fn rank(&self) -> usize {
        match *self {}
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        match *self {}
    }

    /// Every rank's bytes, in order.
    pub fn allgather(&self, _mine: &[u8]) -> Result<Vec<u8>> {
        match *self {}
    }
}

pub enum Session {}

impl Session {
    pub fn open(network: Network) -> Result<(Self, Box<dyn Link>)> {
        match network {}
    }

    pub fn wants_windows(&self) -> bool {
        match *self {}
    }

    pub unsafe fn windows(&self, _: &Segment) -> Result<Option<WindowProxy>> {
        match *self {}
    }

    pub fn before_finalize(&self, _: impl FnOnce() + Send + 'static) -> Result<()> {
        match *self {}
    }

    pub fn barrier(&self) -> Result<Access> {
        match *self {}
    }

    pub fn close(&self) {}
}

pub enum WindowProxy {}

impl WindowProxy {
    pub fn covers(&self, _: usize) -> bool {
        match *self {}
    }

    pub fn free(&self) -> Result<()> {
        match *self {}
    }
}

impl Remote {
    pub unsafe fn put(&self, _: usize, _: *mut u8, _: usize, _: bool) -> Result<Access> {
        match *self.pool {}
    }

    pub unsafe fn get(&self, _: usize, _: *mut u8, _: usize) -> Result<Access> {
        match *self.pool {}
    }
}

pub enum Access {}

impl Access {
    pub fn is_done(&mut self) -> Result<bool> {
        match *self {}
    }
}

/// Messages about the job between nodes. This build has no MPI, so none can be made.
pub enum Notes {}

#[allow(missing_docs, reason = "a build with MPI documents these")]
impl Notes {
    pub fn open(network: &Network) -> Result<Self> {
        match *network {}
    }

    pub fn send(&mut self, _: usize, _: Vec<u8>) -> Result<()> {
        match *self {}
    }

    pub fn undelivered(&mut self) -> Result<usize> {
        match *self {}
    }

    pub fn receive(&mut self) -> Result<Option<(usize, Vec<u8>)>> {
        match *self {}
    }

    pub fn close(&mut self) -> Result<bool> {
        match *self {}
    }

    pub fn abort(_: i32) {}
}
