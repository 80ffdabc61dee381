//! Where the PEs of a job find its directory, and how PE 0 opens one.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use oxshmem_core::settings::Settings;
use oxshmem_core::{Result, error};
use rustix::io::Errno;

use super::call::Callee;
use super::directory::{Directory, taken};
use super::id::UniqueId;
use super::secret::{Secret, digest};
use super::socket::{Listener, Scope, cannot_listen};

/// A job that names no port has some from this range, which lies below those that Linux hands out, and
/// below PyTorch's usual ones.
const PORTS: std::ops::Range<u16> = 20_000..29_000;
/// How many. PE 0 takes the first that is free, and the others call them all.
const PORTS_OF_A_JOB: u8 = 4;

/// How a PE finds the directory.
#[derive(Clone)]
pub enum Meeting {
    /// By an id. With a listener, this is PE 0, and serves the directory there for each job that it joins.
    Id(UniqueId, Option<Arc<Listener>>),
    /// By the name of PE 0's host.
    Host(FirstHost),
}

/// What every PE's variables say of PE 0.
#[derive(Clone)]
pub struct FirstHost {
    pub host: String,
    pub port: Option<u16>,
    /// Public text that other jobs on that host do not have.
    pub job: String,
    pub secret: String,
}

/// A meeting, as one PE takes part in it.
pub(super) struct Opened {
    pub directory: Callee,
    /// Where this PE listens for its children.
    pub scope: Scope,
    /// In PE 0, until the job has formed.
    _served: Option<Directory>,
    _lock: Option<OwnedFd>,
}

impl Meeting {
    /// For PE 0: a meeting that can be held again and again, by the id that it gives.
    pub fn standing(settings: &Settings) -> Result<(Self, UniqueId)> {
        let (id, listener) = UniqueId::listen(&Scope::of(settings.interface.as_deref())?)?;
        Ok((Self::Id(id.clone(), Some(listener)), id))
    }

    pub(super) fn open(
        &self,
        rank: usize,
        size: usize,
        settings: &Settings,
        deadline: Instant,
    ) -> Result<Opened> {
        let scope = match self.loopback() {
            Some(ip) => Scope::only(ip),
            None => Scope::of(settings.interface.as_deref())?,
        };
        let (mut lock, mut listener) = (None, None);
        let directory = match self {
            Self::Id(id, standing) => {
                listener.clone_from(standing);
                Callee { addresses: id.address.candidates(), secret: id.secret(), was_up: true }
            }
            Self::Host(first) if rank == 0 => {
                lock = Some(first.lock()?);
                let address = &listener.insert(Arc::new(first.listen(&scope)?)).address;
                Callee { addresses: address.candidates(), secret: first.secret(), was_up: true }
            }
            Self::Host(first) => Callee {
                addresses: first.resolve(&scope, deadline)?,
                secret: first.secret(),
                was_up: false,
            },
        };
        let serve = |listener| {
            Directory::start(listener, directory.secret, Some(size), settings.join_timeout())
        };
        Ok(Opened { _served: listener.map(serve).transpose()?, directory, scope, _lock: lock })
    }

    /// The directory's address, if only this machine can reach that.
    fn loopback(&self) -> Option<IpAddr> {
        match self {
            Self::Id(id, _) => id.address.ips.first().copied().filter(IpAddr::is_loopback),
            Self::Host(first) => loopback(&first.host),
        }
    }
}

/// The address of `host`, if it is spelled so that it means the same machine on every machine. A host's
/// own name may resolve to loopback too, but only there.
pub fn loopback(host: &str) -> Option<IpAddr> {
    let named = host.eq_ignore_ascii_case("localhost").then_some(Ipv4Addr::LOCALHOST.into());
    named.or_else(|| host.parse().ok().filter(IpAddr::is_loopback))
}

impl FirstHost {
    fn secret(&self) -> Secret {
        Secret::new(&self.job, self.secret.as_bytes())
    }

    /// They come from public text, so that a PE with a wrong secret finds the job and is told so.
    fn ports(&self) -> Vec<u16> {
        let port = |index: u8| {
            let [low, high, ..] = digest(&[self.job.as_bytes(), &[index]]);
            PORTS.start + u16::from_le_bytes([low, high]) % PORTS.len() as u16
        };
        self.port.map_or_else(|| (0..PORTS_OF_A_JOB).map(port).collect(), |port| vec![port])
    }

    /// Keeps a second PE 0 from taking the job's next port, and some of its PEs.
    fn lock(&self) -> Result<OwnedFd> {
        let name = digest(&[&self.secret().key, format!("lock {:?}", self.port).as_bytes()]);
        let name: String = name[..16].iter().map(|byte| format!("{byte:02x}")).collect();
        crate::bootstrap::socket::listen(&format!("oxshmem-first-{name}")).map_err(|errno| {
            match errno {
                Errno::ADDRINUSE => error!(Launch, "{}", taken(0)),
                errno => cannot_listen(errno.into()),
            }
        })
    }

    fn listen(&self, scope: &Scope) -> Result<Listener> {
        for port in self.ports() {
            match scope.listen(port) {
                Err(why) if why.kind() == ErrorKind::AddrInUse => {}
                listener => return listener.map_err(cannot_listen),
            }
        }
        Err(error!(
            Launch,
            "PE 0 cannot listen: other programs have the ports {:?}; name a free one in \
             OXSHMEM_ADDRESS={}:PORT",
            self.ports(),
            self.host
        ))
    }

    /// A name may not resolve until its host has started, as that of a Kubernetes pod.
    fn resolve(&self, scope: &Scope, deadline: Instant) -> Result<Vec<SocketAddr>> {
        let mut ips: Vec<_> = loop {
            if let Some(ip) = loopback(&self.host) {
                break vec![ip];
            }
            match (self.host.as_str(), 0).to_socket_addrs() {
                Ok(found) => break found.map(|address| address.ip()).collect(),
                Err(_) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(250))
                }
                Err(why) => {
                    return Err(error!(
                        Launch,
                        "cannot find PE 0's host, {:?}: {why}; give its address in OXSHMEM_ADDRESS",
                        self.host
                    ));
                }
            }
        };
        // Debian gives a host's own name a loopback address, at which PE 0 may not listen.
        if loopback(&self.host).is_none() && ips.iter().all(IpAddr::is_loopback) {
            ips = vec![scope.ips[0]];
        }
        let ports = self.ports();
        Ok(ips.iter().flat_map(|ip| ports.iter().map(|port| SocketAddr::new(*ip, *port))).collect())
    }
}
