//! How the PEs of a node find each other: the lowest listens, and the rest connect to it.

use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use oxshmem_core::backing::Handle;
use oxshmem_core::{Error, Result, error};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::hash::hash;
use super::placement::Placement;
use super::socket::{Socket, listen};

/// The first packet of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
struct Hello {
    /// Shows knowledge of the token, which the socket's name does not reveal.
    proof: u64,
    version: u64,
    pes: u64,
    pe: u64,
}

// SAFETY: four integers with no padding.
unsafe impl Zeroable for Hello {}
// SAFETY: as above.
unsafe impl Pod for Hello {}

/// How many connections that have sent nothing yet are kept, beyond one for each PE.
const SILENT_CONNECTIONS: usize = 32;

impl Hello {
    fn of(placement: &Placement) -> Self {
        Self {
            proof: hash(("proof", &placement.token)),
            version: hash(env!("CARGO_PKG_VERSION")),
            pes: placement.pes() as u64,
            pe: placement.me as u64,
        }
    }

    /// The sender's index in the node; `None` for a packet that is not from this job.
    fn validate(bytes: &[u8], placement: &Placement) -> Result<Option<usize>> {
        let mine = Self::of(placement);
        let Ok(Self { proof, version, pes, pe }) = bytemuck::try_pod_read_unaligned(bytes) else {
            return Ok(None);
        };
        if proof != mine.proof {
            return Ok(None);
        }
        if version != mine.version {
            return Err(error!(
                Launch,
                "PE {pe} has another version of oxshmem than PE {}: build all with one", mine.pe
            ));
        }
        match placement.node.binary_search(&(pe as usize)) {
            Ok(index) if pes == mine.pes => Ok(Some(index)),
            _ => Err(error!(
                Launch,
                "a process joined as PE {pe} of {pes}, but PE {} has a job of {}",
                mine.pe,
                mine.pes
            )),
        }
    }
}

/// Connects the node. The leader gets a socket to each other PE, in order; the rest get one to it.
pub(super) fn connect(placement: &Placement, timeout: Duration) -> Result<Vec<Socket>> {
    let user = rustix::process::geteuid().as_raw();
    let name = format!("oxshmem-{user}-{:016x}", hash(("name", &placement.token)));
    match placement.node_rank() {
        0 if placement.node.len() == 1 => Ok(Vec::new()),
        0 => lead(placement, &name, timeout),
        _ => follow(placement, &name, timeout).map(|leader| vec![leader]),
    }
}

fn lead(placement: &Placement, name: &str, timeout: Duration) -> Result<Vec<Socket>> {
    let deadline = Instant::now() + timeout;
    let listener = listen(name).map_err(|errno| match errno {
        Errno::ADDRINUSE => twice(placement.me),
        errno => socket_error(errno),
    })?;
    let mut joined: Vec<Option<Socket>> = placement.node[1..].iter().map(|_| None).collect();
    let mut silent: Vec<Socket> = Vec::new();
    while joined.iter().any(Option::is_none) {
        let Some(left) = deadline.checked_duration_since(Instant::now()) else {
            let absent =
                placement.node[1..].iter().zip(&joined).filter(|(_, socket)| socket.is_none());
            return Err(late(&absent.map(|(pe, _)| *pe).collect::<Vec<_>>(), timeout));
        };
        let mut fds: Vec<_> =
            silent.iter().map(|socket| PollFd::new(socket, PollFlags::IN)).collect();
        fds.push(PollFd::new(&listener, PollFlags::IN));
        match poll(&mut fds, Timespec::try_from(left).ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(socket_error(errno)),
        }
        let spoke: Vec<usize> =
            (0..silent.len()).filter(|i| !fds[*i].revents().is_empty()).collect();
        for i in spoke.into_iter().rev() {
            let socket = silent.remove(i);
            let Ok(packet) = socket.receive() else { continue };
            let Some(index) = Hello::validate(&packet.bytes, placement)? else { continue };
            if index == 0 || joined[index - 1].replace(socket).is_some() {
                return Err(twice(placement.node[index]));
            }
        }
        match Socket::accept(&listener) {
            Ok(socket) => silent.push(socket),
            Err(Errno::AGAIN | Errno::ACCESS | Errno::INTR | Errno::CONNABORTED) => {}
            Err(errno) => return Err(socket_error(errno)),
        }
        // A PE whose connection is dropped here tries again.
        if silent.len() > joined.len() + SILENT_CONNECTIONS {
            silent.remove(0);
        }
    }
    // Closed before any PE gets its reply, so that a later job with the same token cannot connect
    // to it.
    drop(listener);
    let sockets: Vec<Socket> = joined.into_iter().flatten().collect();
    for (socket, pe) in sockets.iter().zip(&placement.node[1..]) {
        socket.send(&Handle::default()).map_err(|errno| link_error(errno, *pe))?;
    }
    Ok(sockets)
}

fn follow(placement: &Placement, name: &str, timeout: Duration) -> Result<Socket> {
    let started = Instant::now();
    let hello = Handle { bytes: bytemuck::bytes_of(&Hello::of(placement)).to_vec(), fd: None };
    let mut was_heard = false;
    loop {
        let welcomed = Socket::connect(name).and_then(|socket| {
            was_heard = true;
            socket.send(&hello)?;
            socket.receive().map(|_| socket)
        });
        let leader = placement.node[0];
        match welcomed {
            Ok(socket) => return Ok(socket),
            Err(Errno::CONNREFUSED) if was_heard => {
                return Err(error!(
                    Launch,
                    "PE {leader} gave up on starting the job: see its message"
                ));
            }
            Err(Errno::ACCESS) => {
                return Err(error!(
                    Launch,
                    "another user's process holds this job's socket, @{name}: use another token"
                ));
            }
            Err(
                Errno::CONNREFUSED | Errno::AGAIN | Errno::CONNRESET | Errno::PIPE | Errno::INTR,
            ) => {}
            Err(errno) => return Err(socket_error(errno)),
        }
        if started.elapsed() > timeout {
            return Err(late(&[leader], timeout));
        }
        std::thread::sleep(
            (started.elapsed() / 8).clamp(Duration::from_micros(100), Duration::from_millis(20)),
        );
    }
}

fn late(pes: &[usize], timeout: Duration) -> Error {
    error!(
        Launch,
        "PEs {pes:?} did not join within {timeout:?}: check that every process of the job starts \
         oxshmem, on this machine and with the same token, or raise OXSHMEM_JOIN_SECONDS; containers \
         with networks of their own need OXSHMEM_ADDRESS and OXSHMEM_JOB, or a unique id"
    )
}

fn twice(pe: usize) -> Error {
    error!(
        Launch,
        "two processes joined as PE {pe}: give each its own rank, and each job its own token"
    )
}

/// The error of a connection to `pe`.
pub(super) fn link_error(errno: Errno, pe: usize) -> Error {
    match errno {
        Errno::CONNRESET | Errno::PIPE => error!(Ended, "PE {pe} has died, or has left the job"),
        errno => socket_error(errno),
    }
}

fn socket_error(errno: Errno) -> Error {
    match errno {
        Errno::MFILE => error!(
            Limit,
            "out of file descriptors while connecting the node's PEs: raise `ulimit -n`"
        ),
        errno => error!(System, "cannot talk to the node's other PEs: {errno}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn junk_is_ignored_and_a_damaged_hello_is_never_admitted_out_of_range() {
        let place = |rank| Placement::one_node("a test", (rank, 3), "t").unwrap();
        let (leader, hello) = (place(0), Hello::of(&place(2)));
        assert_eq!(Hello::validate(bytemuck::bytes_of(&hello), &leader), Ok(Some(2)));
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let junk: Vec<u8> = (0..random.usize(..40)).map(|_| random.u8(..)).collect();
            assert_eq!(Hello::validate(&junk, &leader), Ok(None));
            let mut damaged = bytemuck::bytes_of(&hello).to_vec();
            let at = random.usize(..damaged.len());
            damaged[at] ^= random.u8(1..);
            if let Ok(Some(index)) = Hello::validate(&damaged, &leader) {
                assert!(at == 24 && index < 3);
            }
        }
    }
}
