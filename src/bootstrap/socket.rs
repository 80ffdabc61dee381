//! Packets with descriptors over abstract Unix sockets, which leave no file behind.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use bytemuck::Pod;
use oxshmem_core::backing::Handle;
use oxshmem_core::descriptors::StandardNumbers;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

/// One end of a connection to a process of the same user.
#[derive(Debug)]
pub(super) struct Socket {
    fd: OwnedFd,
}

/// Starts every packet, so that an empty one differs from the end of the stream.
const MARK: [u8; 1] = [0x0c];

fn open(flags: SocketFlags) -> Result<OwnedFd, Errno> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC | flags, None)
}

/// A socket that listens at `name` and does not block.
pub(super) fn listen(name: &str) -> Result<OwnedFd, Errno> {
    let fd = open(SocketFlags::NONBLOCK)?;
    net::bind(&fd, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    net::listen(&fd, i32::MAX)?;
    Ok(fd)
}

/// The process at the other end. One in another namespace has process id 0, which rustix cannot hold.
pub(super) fn peer(socket: BorrowedFd<'_>) -> Option<libc::ucred> {
    let [pid, uid, gid] = option::<[u32; 3]>(socket, libc::SO_PEERCRED)?;
    Some(libc::ucred { pid: pid.cast_signed(), uid, gid })
}

/// Whether `socket` was made in another network namespace than this thread's. Linux tells from 5.14.
pub(super) fn is_of_another_network(socket: BorrowedFd<'_>) -> bool {
    let namespace = |socket: BorrowedFd<'_>| option::<u64>(socket, libc::SO_NETNS_COOKIE);
    let ours = open(SocketFlags::empty()).ok().and_then(|fresh| namespace(fresh.as_fd()));
    namespace(socket).zip(ours).is_some_and(|(its, ours)| its != ours)
}

fn option<T: Pod>(socket: BorrowedFd<'_>, name: libc::c_int) -> Option<T> {
    let (mut value, mut len) = (T::zeroed(), size_of::<T>() as libc::socklen_t);
    // SAFETY: it writes at most `len` bytes, and any are a `T`.
    let status = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            name,
            (&raw mut value).cast(),
            &mut len,
        )
    };
    (status == 0).then_some(value)
}

impl Socket {
    /// Fails with `ACCESS` if the listener belongs to another user.
    pub fn connect(name: &str) -> Result<Self, Errno> {
        let fd = open(SocketFlags::NONBLOCK)?;
        net::connect(&fd, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        rustix::io::ioctl_fionbio(&fd, false)?;
        Self::same_user(fd)
    }

    /// Fails with `ACCESS` if the caller is another user.
    pub fn accept(listener: &OwnedFd) -> Result<Self, Errno> {
        Self::same_user(net::accept_with(listener, SocketFlags::CLOEXEC)?)
    }

    fn same_user(fd: OwnedFd) -> Result<Self, Errno> {
        if peer(fd.as_fd()).is_none_or(|peer| peer.uid != rustix::process::geteuid().as_raw()) {
            return Err(Errno::ACCESS);
        }
        Ok(Self { fd })
    }

    pub fn send(&self, packet: &Handle) -> Result<(), Errno> {
        let fds: Vec<BorrowedFd<'_>> = packet.fd.iter().map(AsFd::as_fd).collect();
        loop {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if !fds.is_empty() {
                control.push(SendAncillaryMessage::ScmRights(&fds));
            }
            let parts = [IoSlice::new(&MARK), IoSlice::new(&packet.bytes)];
            match net::sendmsg(&self.fd, &parts, &mut control, SendFlags::NOSIGNAL) {
                // Descriptors in flight count against `ulimit -n` until their receivers take them.
                Err(Errno::TOOMANYREFS | Errno::INTR) => {
                    std::thread::sleep(Duration::from_micros(200))
                }
                sent => return sent.map(drop),
            }
        }
    }

    /// Fails with `CONNRESET` at the end of the stream, `BADMSG` for junk, and `MFILE` if the
    /// descriptor was lost for want of room.
    pub fn receive(&self) -> Result<Handle, Errno> {
        let mut bytes = vec![0; MARK.len() + Handle::MAX_BYTES];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let _reserved = StandardNumbers::reserve();
        let got = retry_on_intr(|| {
            net::recvmsg(
                &self.fd,
                &mut [IoSliceMut::new(&mut bytes)],
                &mut control,
                RecvFlags::CMSG_CLOEXEC,
            )
        })?;
        let fd = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
            _ => None,
        });
        match bytes[..got.bytes].strip_prefix(&MARK) {
            None if got.bytes == 0 => Err(Errno::CONNRESET),
            Some(_) if got.flags.contains(ReturnFlags::CTRUNC) => Err(Errno::MFILE),
            Some(body) if !got.flags.contains(ReturnFlags::TRUNC) => {
                Ok(Handle { bytes: body.to_vec(), fd })
            }
            _ => Err(Errno::BADMSG),
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
