//! A [`Tree`] as a job's network: its bootstrap and its control messages. Data goes by libfabric.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use oxshmem_core::{Error, Result, error};
use oxshmem_proxy::{Bootstrap, Connection, Control, Network, connect_fabric};
use parking_lot::{Mutex, MutexGuard};

use super::shape::relays;
use super::tree::Tree;

/// The longest that an all-gather keeps the tree from the monitor.
const SLICE: Duration = Duration::from_millis(10);

pub struct TcpNetwork {
    rank: usize,
    size: usize,
    address: Option<IpAddr>,
    tree: Arc<Mutex<Tree>>,
    /// The network that passed the id round. It is kept, so that MPI ends as after any other job.
    pub origin: Option<Box<dyn Network>>,
}

impl TcpNetwork {
    /// Collective, and returns only once every PE has its links. Of this host's `addresses`, it picks
    /// the first that some link between hosts uses, since this PE's own may all stay on the host.
    pub(super) fn new(rank: usize, size: usize, tree: Tree, addresses: &[IpAddr]) -> Result<Self> {
        let octets = |ip: IpAddr| match ip {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
            IpAddr::V6(ip) => ip.octets(),
        };
        let mine = octets(tree.outward_address().unwrap_or(Ipv6Addr::UNSPECIFIED.into()));
        let mut network =
            Self { rank, size, address: None, tree: Arc::new(Mutex::new(tree)), origin: None };
        let used = network.allgather(&mine)?;
        let is_used = |ip: &&IpAddr| used.chunks(mine.len()).any(|theirs| theirs == octets(**ip));
        network.address = addresses.iter().find(is_used).or(addresses.first()).copied();
        Ok(network)
    }
}

/// Waits for `step`. There is no deadline: a PE that gives up or dies is a failure of the tree.
fn drive<T>(
    tree: &mut MutexGuard<'_, Tree>,
    mut step: impl FnMut(&mut Tree) -> Option<T>,
) -> Result<T> {
    loop {
        if let Some(value) = step(tree) {
            return Ok(value);
        }
        if let Some(why) = tree.failure.clone() {
            tree.fail(&why);
            return Err(why);
        }
        tree.advance(SLICE);
        MutexGuard::bump(tree);
    }
}

impl Bootstrap for TcpNetwork {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn local_address(&self) -> Option<IpAddr> {
        self.address
    }

    fn allgather(&self, mine: &[u8]) -> Result<Vec<u8>> {
        if mine.len().saturating_mul(self.size) > i32::MAX as usize {
            return Err(error!(Limit, "{} bytes from each PE are too many to gather", mine.len()));
        }
        let tree = &mut self.tree.lock();
        let part = drive(tree, |tree| tree.gather_up(mine))?;
        let whole = drive(tree, |tree| tree.gather_down(&part))?;
        // A child that has the whole may leave at once, which is no failure of this call.
        while !tree.is_flushed() {
            tree.advance(SLICE);
            MutexGuard::bump(tree);
        }
        if whole.len() != mine.len() * self.size {
            return Err(error!(Mismatch, "the PEs start differently: build all with one oxshmem"));
        }
        Ok(whole)
    }
}

impl Network for TcpNetwork {
    fn open_control(&self) -> Result<Box<dyn Control>> {
        Ok(Box::new(TcpControl(Self { tree: Arc::clone(&self.tree), origin: None, ..*self })))
    }

    fn on_finalize(&self, report: Box<dyn FnOnce(Error) + Send>) -> Result<()> {
        self.origin.as_ref().map_or(Ok(()), |origin| origin.on_finalize(report))
    }

    fn connect(self: Box<Self>) -> Result<Connection> {
        connect_fabric(self)
    }
}

struct TcpControl(TcpNetwork);

impl TcpControl {
    fn advanced(&self) -> MutexGuard<'_, Tree> {
        let mut tree = self.0.tree.lock();
        tree.advance(Duration::ZERO);
        tree
    }
}

impl Control for TcpControl {
    fn send(&mut self, pe: usize, message: Vec<u8>) -> Result<()> {
        self.0.tree.lock().route(self.0.rank, pe, &message);
        Ok(())
    }

    fn undelivered(&mut self) -> Result<usize> {
        Ok(self.0.tree.lock().owed())
    }

    fn receive(&mut self) -> Result<Option<(usize, Vec<u8>)>> {
        let waiting = self.0.tree.lock().inbox.pop_front();
        Ok(waiting.or_else(|| self.advanced().inbox.pop_front()))
    }

    fn close(&mut self) -> Result<bool> {
        Ok(self.advanced().close())
    }

    fn lost(&mut self) -> Option<Error> {
        self.advanced().failure.clone()
    }

    fn watchers(&self) -> Vec<usize> {
        self.0.tree.lock().neighbours()
    }

    fn relays(&self, pe: usize) -> Vec<usize> {
        relays(self.0.rank, pe, self.0.size)
    }
}

impl Drop for TcpControl {
    fn drop(&mut self) {
        // In a forked child, the lock may belong to a thread that is not there.
        if let Some(mut tree) = self.0.tree.try_lock_for(10 * SLICE) {
            tree.leave();
        }
    }
}
