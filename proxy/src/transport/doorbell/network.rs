//! The doorbell between nodes: a UDP socket, which takes only datagrams that start with its cookie.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};
use oxshmem_core::system::{boot_id, namespace, random_word};
use oxshmem_core::{Result, error};
use socket2::{SockFilter, SockRef};

use super::ring::Ring;
use crate::transport::traits::Bootstrap;

/// How many of its host's addresses a PE offers.
const ADDRESSES: usize = 8;

/// What a PE tells the others of its socket.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Offer {
    cookie: u64,
    /// 0 if it has no socket.
    port: u64,
    /// IPv4 addresses are mapped into IPv6, and unused places are zero.
    addresses: [[u8; 16]; ADDRESSES],
}

/// One PE's UDP socket, and where to ring each of the others.
pub struct NetworkDoorbell {
    socket: UdpSocket,
    cookie: u64,
    /// By PE, its address and cookie.
    peers: Vec<Option<(SocketAddr, u64)>>,
    has_rung: AtomicBool,
}

fn allgather<T: Pod>(bootstrap: &dyn Bootstrap, mine: T) -> Result<Vec<T>> {
    let all = bootstrap.allgather(bytemuck::bytes_of(&mine))?;
    Ok(all.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
}

impl NetworkDoorbell {
    /// Collective. Among the PEs of one network namespace it uses loopback, and if all share one
    /// it listens nowhere else. Given `only`, it listens at that address alone.
    pub fn open(bootstrap: &dyn Bootstrap, only: Option<IpAddr>) -> Result<Self> {
        let mut host = DefaultHasher::new();
        (boot_id(), namespace("net")).hash(&mut host);
        let (me, hosts) = (bootstrap.rank(), allgather(bootstrap, host.finish())?);
        let is_alone = hosts.iter().all(|host| *host == hosts[me]);
        let own = if is_alone || only.is_some() { Vec::from_iter(only) } else { host_addresses() };
        let (local, any): (IpAddr, IpAddr) = match (only, own.first()) {
            (Some(only), _) => (only, only),
            (_, Some(IpAddr::V6(_))) => (Ipv6Addr::LOCALHOST.into(), Ipv6Addr::UNSPECIFIED.into()),
            _ => (Ipv4Addr::LOCALHOST.into(), Ipv4Addr::UNSPECIFIED.into()),
        };
        let cookie = random_word()?;
        let bound = bind(if is_alone { local } else { any }, cookie);
        // The others go on even if this PE is about to fail, rather than wait for it here.
        let port = bound.as_ref().map_or(0, |(_, port)| u64::from(*port));
        let mut offer = Offer { cookie, port, ..Offer::zeroed() };
        offer.addresses.iter_mut().zip(&own).for_each(|(to, ip)| *to = bits(*ip).to_be_bytes());
        let offers = allgather(bootstrap, offer)?;
        let (socket, _) =
            bound.map_err(|why| error!(System, "opening the proxy's doorbell, over UDP: {why}"))?;

        let peer = |(offer, host): (&Offer, &u64)| {
            let offered = offer.addresses.map(|bytes| Ipv6Addr::from(bytes).to_canonical());
            let ip = if *host == hosts[me] { local } else { nearest(&offered, &own)? };
            Some((SocketAddr::new(ip, offer.port as u16), offer.cookie))
        };
        let peers = offers.iter().zip(&hosts).map(peer).collect();
        let doorbell = Self { socket, cookie, peers, has_rung: AtomicBool::new(false) };
        greeted_by(me, &hosts).for_each(|pe| doorbell.ring(pe, Ring::Message));
        Ok(doorbell)
    }

    pub(super) fn ring(&self, pe: usize, ring: Ring) {
        let Some((address, cookie)) = self.peers[pe] else { return };
        let mut datagram = [ring as u8; 9];
        datagram[..8].copy_from_slice(&cookie.to_be_bytes());
        // The target's timer stands behind a ring that cannot be sent, as behind one that is lost.
        let _ = self.socket.send_to(&datagram, address);
    }

    /// Takes one ring. Any other makes the next sleep return at once.
    pub(super) fn take(&self) -> Option<Ring> {
        let mut datagram = [0; 9];
        self.socket.recv(&mut datagram).ok()?;
        let [cookie @ .., ring] = datagram;
        (cookie == self.cookie.to_be_bytes()).then(|| {
            self.has_rung.store(true, Relaxed);
            if ring == Ring::Rma as u8 { Ring::Rma } else { Ring::Message }
        })
    }

    pub(super) fn has_rung(&self) -> bool {
        self.has_rung.load(Relaxed)
    }
}

impl AsFd for NetworkDoorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Gives the socket and its port. The kernel drops datagrams without the cookie, so that they do
/// not even wake the thread.
fn bind(ip: IpAddr, cookie: u64) -> std::io::Result<(UdpSocket, u16)> {
    const LOAD: u16 = (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16;
    const IF_EQUAL: u16 = (libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K) as u16;
    const KEEP_BYTES: u16 = (libc::BPF_RET | libc::BPF_K) as u16;
    const UDP_HEADER: u32 = 8;
    let socket = UdpSocket::bind((ip, 0))?;
    socket.set_nonblocking(true)?;
    // gVisor has no filters, and `take` checks the cookie in any case.
    let _ = SockRef::from(&socket).attach_filter(&[
        SockFilter::new(LOAD, 0, 0, UDP_HEADER),
        SockFilter::new(IF_EQUAL, 0, 3, (cookie >> 32) as u32),
        SockFilter::new(LOAD, 0, 0, UDP_HEADER + 4),
        SockFilter::new(IF_EQUAL, 0, 1, cookie as u32),
        SockFilter::new(KEEP_BYTES, 0, 0, u32::MAX),
        SockFilter::new(KEEP_BYTES, 0, 0, 0),
    ]);
    let port = socket.local_addr()?.port();
    Ok((socket, port))
}

/// The addresses at which other hosts may reach this one: of IPv4 if it has any, or else of IPv6.
fn host_addresses() -> Vec<IpAddr> {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let outer = interfaces.iter().filter(|at| !at.is_loopback() && !at.is_link_local());
    let (v4, v6): (Vec<_>, _) = outer.map(if_addrs::Interface::ip).partition(IpAddr::is_ipv4);
    if v4.is_empty() { v6 } else { v4 }
}

fn bits(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().to_bits(),
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

/// Of another host's addresses, the one that shares the longest prefix with one of ours. One that
/// both hosts have, such as Docker's bridge, does not lead there.
fn nearest(offered: &[IpAddr], own: &[IpAddr]) -> Option<IpAddr> {
    let distance = |ip: IpAddr| {
        let same_family = own.iter().filter(|own| own.is_ipv4() == ip.is_ipv4());
        same_family.map(|own| 128 - (bits(*own) ^ bits(ip)).leading_zeros()).min()
    };
    let usable = offered.iter().filter(|ip| !ip.is_unspecified());
    let ranked = usable.filter_map(|ip| Some((distance(*ip).filter(|bits| *bits > 0)?, *ip)));
    ranked.min_by_key(|(distance, _)| *distance).map(|(_, ip)| ip)
}

/// The PEs that `me` rings at the start, so that each PE learns whether rings reach it from
/// another host: the PEs of a host share out those of the next.
fn greeted_by(me: usize, hosts: &[u64]) -> impl Iterator<Item = usize> {
    let mut members = HashMap::<_, Vec<_>>::new();
    hosts.iter().enumerate().for_each(|(pe, host)| members.entry(host).or_default().push(pe));
    let mut members = Vec::from_iter(members.into_values());
    members.sort();
    let host = members.iter().position(|pes| pes.contains(&me)).expect("every PE has a host");
    let (rank, count) = (members[host].partition_point(|pe| *pe < me), members[host].len());
    members.swap_remove((host + 1) % members.len()).into_iter().skip(rank).step_by(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_is_rung_on_the_network_that_both_hosts_share() {
        let ips = |text: &str| Vec::from_iter(text.split(' ').map(|ip| ip.parse().unwrap()));
        for (offered, own, expected) in [
            ("172.17.0.1 192.168.7.9 10.1.0.6 ::", "172.17.0.1 10.1.0.5", Some("10.1.0.6")),
            ("10.244.3.7", "10.244.9.2", Some("10.244.3.7")),
            ("fd00:1::2 2001:db8::9", "2001:db8::1", Some("2001:db8::9")),
            ("172.17.0.1 ::", "172.17.0.1 10.1.0.5", None),
            ("2001:db8::9", "10.1.0.5", None),
        ] {
            let expected = expected.map(|ip| ip.parse().unwrap());
            assert_eq!(nearest(&ips(offered), &ips(own)), expected, "{offered}");
        }
    }

    #[test]
    fn every_pe_is_greeted_once_from_another_host() {
        for hosts in [&[7, 7, 7][..], &[1, 2], &[5, 3, 5, 3, 9], &[4, 8, 8, 8, 8, 2, 2]] {
            let mut greeted = Vec::new();
            for me in 0..hosts.len() {
                greeted.extend(greeted_by(me, hosts).inspect(|pe| {
                    assert_eq!(hosts[*pe] == hosts[me], hosts[0] == 7, "{hosts:?}");
                }));
            }
            greeted.sort();
            assert_eq!(greeted, Vec::from_iter(0..hosts.len()));
        }
    }

    #[test]
    fn a_datagram_without_the_cookie_never_reaches_the_thread() {
        let cookie = 0x0123_4567_89ab_cdef_u64;
        let (socket, port) = bind(Ipv4Addr::LOCALHOST.into(), cookie).unwrap();
        let stranger = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let [high, low, right] = [cookie ^ 1 << 40, cookie ^ 1, cookie].map(u64::to_be_bytes);
        for datagram in [&[][..], &right[..7], &high, &low, &[0xff; 1400], &right] {
            stranger.send_to(datagram, (Ipv4Addr::LOCALHOST, port)).unwrap();
        }
        socket.set_nonblocking(false).unwrap();
        socket.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
        let mut first = [0; 16];
        let len = socket.recv(&mut first).unwrap();
        assert_eq!(first[..len], right);
    }
}
