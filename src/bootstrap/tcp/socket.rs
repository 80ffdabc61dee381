//! TCP sockets that never block, and the addresses at which one listens.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use oxshmem_core::descriptors::StandardNumbers;
use oxshmem_core::{Result, error};
use rustix::event::{PollFd, Timespec};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use serde::{Deserialize, Serialize};

/// How many of a host's addresses are passed on.
const MOST_ADDRESSES: usize = 16;

/// Where a listener is. Its host cannot know which addresses the others reach, so callers try all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub ips: Vec<IpAddr>,
    pub port: u16,
}

impl Address {
    pub fn candidates(&self) -> Vec<SocketAddr> {
        self.ips.iter().map(|ip| SocketAddr::new(*ip, self.port)).collect()
    }
}

/// The addresses of this host on which a job listens.
#[derive(Clone, Debug)]
pub struct Scope {
    bound: IpAddr,
    pub(super) ips: Vec<IpAddr>,
}

impl Scope {
    pub fn only(ip: impl Into<IpAddr>) -> Self {
        let bound = ip.into();
        Self { bound, ips: vec![bound] }
    }

    /// One address of `interface`; or with none, all that another host may reach, IPv4 first.
    pub fn of(interface: Option<&str>) -> Result<Self> {
        if let Some(name) = interface {
            return interface_address(name).map(Self::only);
        }
        let all = interfaces()?;
        let outward = all.iter().filter(|each| each.is_oper_up() && !each.is_loopback());
        let ips: Vec<_> = outward.map(|each| each.ip()).take(MOST_ADDRESSES).collect();
        Ok(match ips.last() {
            None => Self::only(Ipv4Addr::LOCALHOST),
            Some(IpAddr::V4(_)) => Self { bound: Ipv4Addr::UNSPECIFIED.into(), ips },
            Some(IpAddr::V6(_)) => Self { bound: Ipv6Addr::UNSPECIFIED.into(), ips },
        })
    }

    /// Listens on `port`, or with 0 on any.
    pub fn listen(&self, port: u16) -> io::Result<Listener> {
        let ip = self.bound;
        let fd = open(ip)?;
        sockopt::set_socket_reuseaddr(&fd, true)?;
        if ip.is_ipv6() {
            sockopt::set_ipv6_v6only(&fd, false)?;
        }
        net::bind(&fd, &SocketAddr::new(ip, port))?;
        net::listen(&fd, i32::MAX)?;
        let socket = TcpListener::from(fd);
        let address = Address { ips: self.ips.clone(), port: socket.local_addr()?.port() };
        Ok(Listener { socket, address })
    }
}

/// This host's addresses, IPv4 first.
fn interfaces() -> Result<Vec<if_addrs::Interface>> {
    let mut all = if_addrs::get_if_addrs()
        .map_err(|why| error!(System, "cannot list this host's addresses: {why}"))?;
    all.sort_by_key(|each| each.ip().is_ipv6());
    Ok(all)
}

/// The first address of the interface that `OXSHMEM_INTERFACE` names.
pub fn interface_address(name: &str) -> Result<IpAddr> {
    let all = interfaces()?;
    all.iter().find(|each| each.name == name).map(|each| each.ip()).ok_or_else(|| {
        let names: std::collections::BTreeSet<_> = all.iter().map(|each| &each.name).collect();
        error!(Setting, "OXSHMEM_INTERFACE={name:?}: the interfaces with an address are {names:?}")
    })
}

/// A socket that listens.
#[derive(Debug)]
pub struct Listener {
    socket: TcpListener,
    pub address: Address,
}

impl Listener {
    pub(super) fn accept(&self) -> Result<TcpStream, Errno> {
        let _reserved = StandardNumbers::reserve();
        let fd = net::accept_with(&self.socket, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)?;
        sockopt::set_tcp_nodelay(&fd, true)?;
        Ok(fd.into())
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Listener {
    /// A forked child may hold the descriptor too.
    fn drop(&mut self) {
        let _ = net::shutdown(&self.socket, net::Shutdown::Both);
    }
}

fn open(ip: IpAddr) -> Result<OwnedFd, Errno> {
    let _reserved = StandardNumbers::reserve();
    let family = if ip.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
}

/// Starts to connect. A failure shows at the first read.
pub(super) fn connect(to: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::from(open(to.ip())?);
    stream.set_nodelay(true)?;
    match net::connect(&stream, &to) {
        // With no listener, a socket that happens to get the port connects to itself.
        _ if stream.local_addr()? == to => Err(Errno::CONNREFUSED.into()),
        Ok(()) | Err(Errno::INPROGRESS) => Ok(stream),
        Err(errno) => Err(errno.into()),
    }
}

/// Sleeps until one of `fds` is ready, or for `most`. Every caller then looks for itself, so an
/// interruption is no error.
pub(super) fn wait(fds: &mut [PollFd<'_>], most: Duration) {
    let _ = rustix::event::poll(fds, Timespec::try_from(most).ok().as_ref());
}

pub(super) fn cannot_listen(why: io::Error) -> oxshmem_core::Error {
    error!(System, "cannot listen for the job's other PEs: {why}")
}
