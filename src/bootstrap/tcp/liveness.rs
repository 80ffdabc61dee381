//! Makes a connection end when the process or the host at its other end does, and at no other time.
//!
//! A host that has died sends nothing. The probes that find that out are the kernel's, and so are the
//! answers: a PE that is stopped in a debugger, suspended or short of processor time still counts as alive.

use std::io;
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::sync::Once;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::net::sockopt;

/// Has the kernel probe an idle connection, and end it after about `silence` with no answer.
pub fn probe_when_idle(stream: &TcpStream, silence: Duration) -> io::Result<()> {
    // Linux takes whole seconds, below 2^15.
    let every = (silence.as_secs() / 10).clamp(1, 32_000);
    let probes = (silence.as_secs() / every).clamp(2, 100) - 1;
    sockopt::set_tcp_keepidle(stream, Duration::from_secs(every))?;
    sockopt::set_tcp_keepintvl(stream, Duration::from_secs(every))?;
    sockopt::set_tcp_keepcnt(stream, probes as u32)?;
    Ok(sockopt::set_socket_keepalive(stream, true)?)
}

/// Whether the other host has acknowledged all that was written.
pub fn is_acknowledged(stream: &TcpStream) -> bool {
    let mut bytes: libc::c_int = 0;
    // SAFETY: the request writes one integer.
    unsafe { libc::ioctl(stream.as_raw_fd(), libc::TIOCOUTQ, &mut bytes) };
    bytes == 0
}

/// Whether the other host has ignored what was written for `silence`. The kernel sends no idle probe
/// meanwhile, and its own limit, `TCP_USER_TIMEOUT`, would also end a link to a stopped PE that is full.
pub fn is_ignored(stream: &TcpStream, silence: Duration) -> bool {
    // SAFETY: the structure is made of integers, and the call writes at most `len` bytes of it.
    let info = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let (to, mut len) = ((&raw mut info).cast(), size_of_val(&info) as libc::socklen_t);
        libc::getsockopt(stream.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, to, &mut len);
        info
    };
    (info.tcpi_retransmits > 1 || info.tcpi_probes > 1)
        && Duration::from_millis(info.tcpi_last_ack_recv.into()) > silence
}

/// The descriptors that a forked child gives up; -1 where there is none. It is enough for 30 jobs at the
/// root of full trees.
static KEPT_FROM_CHILDREN: [AtomicI32; 1024] = [const { AtomicI32::new(-1) }; 1024];

/// While it lives, a forked child does not inherit a connection, which would keep that open after this
/// process has died.
pub struct KeptFromChildren(Option<&'static AtomicI32>);

impl KeptFromChildren {
    /// It must be dropped before `stream`.
    pub fn new(stream: &TcpStream) -> Self {
        static HANDLER: Once = Once::new();
        // SAFETY: the handler makes only calls that are safe after a fork.
        HANDLER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(give_up)) });
        let take = |slot: &&AtomicI32| {
            slot.compare_exchange(-1, stream.as_raw_fd(), SeqCst, SeqCst).is_ok()
        };
        Self(KEPT_FROM_CHILDREN.iter().find(take))
    }
}

impl Drop for KeptFromChildren {
    fn drop(&mut self) {
        self.0.inspect(|slot| slot.store(-1, SeqCst));
    }
}

extern "C" fn give_up() {
    for fd in KEPT_FROM_CHILDREN.iter().map(|slot| slot.load(SeqCst)).filter(|fd| *fd >= 0) {
        // SAFETY: the number stays open, on a file that allows nothing, so its owner may still close it.
        unsafe {
            let nothing = libc::open(c"/".as_ptr(), libc::O_PATH | libc::O_CLOEXEC);
            libc::dup3(nothing, fd, libc::O_CLOEXEC);
            libc::close(nothing);
        }
    }
}
