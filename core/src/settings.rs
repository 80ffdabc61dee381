//! Every run-time environment variable, in one table that gives its name, parser and help.

use std::time::Duration;

use crate::{Result, error, size};

/// A variable's name and what it is for.
#[derive(Clone, Copy, Debug)]
pub struct Variable {
    /// Its name in the environment.
    pub name: &'static str,
    /// One line of help.
    pub help: &'static str,
}

macro_rules! settings {
    ($($field:ident: $type:ty = $name:literal, $parse:expr, $help:literal;)+) => {
        /// The variables' values. One that is unset or empty is `None`.
        #[derive(Clone, Debug, Default)]
        pub struct Settings {
            $(#[doc = $help] pub $field: Option<$type>,)+
        }

        /// Every variable.
        pub const VARIABLES: &[Variable] = &[$(Variable { name: $name, help: $help },)+];

        impl Settings {
            /// Reads the environment. The error names the first variable that is malformed.
            pub fn from_env() -> Result<Self> {
                Ok(Self { $($field: read($name, $parse)?,)+ })
            }
        }
    };
}

settings! {
    heap_size: usize = "OXSHMEM_HEAP_SIZE", size::parse,
        "The most that each heap may hold on each PE, such as 1.5G. Default: as memory allows.";
    pes_per_node: usize = "OXSHMEM_PES_PER_NODE", positive,
        "Count each K consecutive PEs as a node, and reach the rest through the network. Default: real nodes.";
    transport: Transport = "OXSHMEM_TRANSPORT", transport,
        "How data reaches other nodes: messages, windows (MPI's RMA), fabric (libfabric) or auto. Default: auto.";
    interface: String = "OXSHMEM_INTERFACE", |name: &str| Ok(name.into()),
        "The only network interface on which the job's sockets listen, such as eth0. Default: one that reaches the other hosts.";
    address: (String, Option<u16>) = "OXSHMEM_ADDRESS", address,
        "HOST or HOST:PORT of PE 0, where the PEs meet without MPI, with OXSHMEM_JOB as their secret. Default: as the launcher says.";
    silence_seconds: Duration = "OXSHMEM_SILENCE_SECONDS", seconds,
        "Over libfabric, end the job when a host has not answered for this long. Default: 5.";
    mpi_library: std::path::PathBuf = "OXSHMEM_MPI_LIBRARY", |path: &str| Ok(path.into()),
        "The MPI library to load if the program links none, such as /opt/mpi/lib/libmpi.so. Default: the launcher's.";
    join_seconds: Duration = "OXSHMEM_JOIN_SECONDS", seconds,
        "How long a PE waits for the others to start. Default: 60.";
    stall_seconds: Duration = "OXSHMEM_STALL_SECONDS", seconds,
        "Print a stall report after this long in one wait. Default: 60.";
    stall_fatal: bool = "OXSHMEM_STALL_FATAL", switch,
        "End the job after a stall report. Default: 0.";
    stats: bool = "OXSHMEM_STATS", switch,
        "Print each PE's operations, bytes and waiting time when the job ends. Default: 0.";
    trace: std::path::PathBuf = "OXSHMEM_TRACE", |path: &str| Ok(path.into()),
        "Write a timeline of the job's calls, which Perfetto opens, to this file. Default: none.";
    check: bool = "OXSHMEM_CHECK", switch,
        "Check every access against its allocation, and every collective's arguments. Default: 0.";
    gpu: usize = "OXSHMEM_GPU", number,
        "The GPU to use if the program has selected none. Default: by rank on the node.";
    gpu_helpers: u16 = "OXSHMEM_GPU_HELPERS", blocks,
        "How many blocks are launched to help with one block's long copy, or all: one for each multiprocessor. Default: 0.";
    gpu_collective_blocks: usize = "OXSHMEM_GPU_COLLECTIVE_BLOCKS", positive,
        "The most blocks, and so multiprocessors, that a collective on a stream uses. Default: up to 129.";
    pinned_gpu_heap: bool = "OXSHMEM_GPU_HEAP", gpu_heap,
        "Where the GPU heap lies: device (the GPU's memory) or pinned (host memory, which the CPU can load and store). Default: device.";
    gpu_teams: usize = "OXSHMEM_GPU_TEAMS", positive,
        "How many teams can have a number, by which kernels find them, at once; 4,080 at most. Default: 256.";
    gpu_rdma: bool = "OXSHMEM_GPU_RDMA", switch,
        "Register the GPU heap with libfabric, so that bulk data goes straight between GPUs. Default: 0.";
    gpu_vendor: String = "OXSHMEM_GPU_VENDOR", vendor,
        "Whose GPUs to use on a machine that has both: amd or nvidia. Default: nvidia.";
    amd_virtual_heap: bool = "OXSHMEM_AMD_HEAP", amd_heap,
        "What carries a heap on AMD GPUs: ipc (IPC handles) or vmem (virtual memory). Default: ipc.";
}

impl Settings {
    /// How long a PE waits for the others to start.
    pub fn join_timeout(&self) -> Duration {
        self.join_seconds.unwrap_or(Duration::from_secs(60))
    }
}

/// Set by `oxshmem run`, not by users: the abstract socket at which it starts MPS on request.
pub const MPS_SOCKET: &str = "OXSHMEM_MPS_SOCKET";

/// Set by `oxshmem run`, not by users: the process that is the PEs' parent.
pub const SUPERVISOR: &str = "OXSHMEM_SUPERVISOR";

/// Reads and parses one variable; unset or empty gives `None`.
pub fn read<T>(name: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<Option<T>> {
    let Some(value) = std::env::var_os(name) else { return Ok(None) };
    match value.to_string_lossy().trim() {
        "" => Ok(None),
        text => parse(text).map(Some).map_err(|why| error!(Setting, "{name}={text:?}: {why}")),
    }
}

/// Whether a variable is set, and not empty.
pub fn is_set(name: &str) -> bool {
    read(name, |_| Ok(())) == Ok(Some(()))
}

/// Parses a whole number.
pub fn number(text: &str) -> Result<usize, String> {
    text.parse().map_err(|_| "expected a whole number".to_owned())
}

/// Parses a whole number above zero.
pub fn positive(text: &str) -> Result<usize, String> {
    text.parse().ok().filter(|n| *n > 0).ok_or_else(|| "expected a whole number above 0".to_owned())
}

/// As a number of blocks, one for each multiprocessor.
pub const EVERY_MULTIPROCESSOR: u16 = u16::MAX;

fn blocks(text: &str) -> Result<u16, String> {
    if text.eq_ignore_ascii_case("all") {
        return Ok(EVERY_MULTIPROCESSOR);
    }
    text.parse().map_err(|_| format!("expected all, or a whole number from 0 to {}", u16::MAX))
}

/// Parses a time in seconds, which may have a fraction.
pub fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse::<f64>().ok().filter(|s| *s > 0.0 && *s <= 1e9);
    seconds
        .map(|seconds| Duration::from_secs_f64(seconds).max(Duration::from_nanos(1)))
        .ok_or_else(|| "expected seconds above 0, such as 30 or 0.5".to_owned())
}

/// Parses a host's name or address, and perhaps a port. An IPv6 address with a port is in brackets.
fn address(text: &str) -> Result<(String, Option<u16>), String> {
    let is_bare = |host: &str| host.parse::<std::net::Ipv6Addr>().is_ok();
    let text = text.to_ascii_lowercase();
    let (host, port) = match text.strip_prefix("tcp://").unwrap_or(&text) {
        host if is_bare(host) || host.ends_with(']') => (host, None),
        both => both.rsplit_once(':').map_or((both, None), |(host, port)| (host, Some(port))),
    };
    let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    let is_name =
        host.chars().all(|letter| letter.is_ascii_alphanumeric() || "-._".contains(letter));
    match port.map(str::parse::<std::num::NonZeroU16>).transpose() {
        Ok(port) if is_bare(host) || is_name && !host.is_empty() => {
            Ok((host.into(), port.map(Into::into)))
        }
        _ => Err("expected HOST or HOST:PORT, with a port from 1 to 65535".to_owned()),
    }
}

/// How bulk data reaches other nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// Windows where they pay and the MPI can make them, and otherwise messages.
    Auto,
    /// Messages only.
    Messages,
    /// Windows, or an error if the MPI cannot make them.
    Windows,
    /// libfabric, even if MPI started the job.
    Fabric,
}

fn transport(text: &str) -> Result<Transport, String> {
    match text.to_ascii_lowercase().as_str() {
        "auto" => Ok(Transport::Auto),
        "messages" => Ok(Transport::Messages),
        "windows" => Ok(Transport::Windows),
        "fabric" => Ok(Transport::Fabric),
        _ => Err("expected auto, messages, windows or fabric".to_owned()),
    }
}

/// Parses an on-or-off value.
pub fn switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("expected 1 or 0".to_owned()),
    }
}

/// Parses what carries a heap on AMD GPUs, as whether that is virtual memory.
pub fn amd_heap(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "ipc" => Ok(false),
        "vmem" => Ok(true),
        _ => Err("expected ipc or vmem".to_owned()),
    }
}

/// Parses where the GPU heap lies, as whether that is pinned host memory.
fn gpu_heap(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "device" => Ok(false),
        "pinned" => Ok(true),
        _ => Err("expected device or pinned".to_owned()),
    }
}

/// Parses the name of a GPU vendor.
pub fn vendor(text: &str) -> Result<String, String> {
    let name = Some(text.to_ascii_lowercase()).filter(|name| name == "amd" || name == "nvidia");
    name.ok_or_else(|| "expected amd or nvidia".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What each parser makes of `text`.
    fn readings(text: &str) -> Vec<Option<String>> {
        macro_rules! each {
            ($($parse:expr),+) => { vec![$($parse(text).ok().map(|value| format!("{value:?}"))),+] };
        }
        each!(
            size::parse,
            number,
            positive,
            blocks,
            seconds,
            transport,
            switch,
            amd_heap,
            vendor,
            address
        )
    }

    #[test]
    fn an_address_may_have_a_port_or_be_ipv6() {
        for (text, host, port) in [
            ("node-0.svc", "node-0.svc", None),
            ("tcp://10.0.0.1:29400", "10.0.0.1", Some(29400)),
            ("fd00::1", "fd00::1", None),
            ("[fd00::1]", "fd00::1", None),
            ("[fd00::1]:80", "fd00::1", Some(80)),
        ] {
            assert_eq!(address(text), Ok((host.into(), port)));
        }
        for text in [":80", "a:", "a:0", "a:65536", "a b", "a,b", "[a"] {
            assert!(address(text).is_err(), "{text}");
        }
    }

    /// `PROPTEST_CASES` asks for a longer run.
    #[test]
    fn no_text_panics_a_parser_and_letter_case_never_matters() {
        let pieces = "auto messages windows fabric true yes on off no false ipc vmem amd nvidia inf nan \
                      0 1 9 99 65536 18446744073709551616 . e e- - + k g b é \0";
        let pieces: Vec<&str> = pieces.split(' ').collect();
        assert_eq!(seconds("1e-10"), Ok(Duration::from_nanos(1)));
        let (mut random, mut accepted) = (fastrand::Rng::with_seed(7), vec![0; readings("").len()]);
        let cases = std::env::var("PROPTEST_CASES").map_or(20_000, |cases| cases.parse().unwrap());
        for _ in 0..cases {
            let text: String =
                (0..random.usize(1..6)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let mixed: String = text
                .chars()
                .map(|c| if random.bool() { c.to_ascii_uppercase() } else { c })
                .collect();
            let read = readings(&text);
            assert_eq!(readings(&mixed), read, "{mixed:?}");
            assert!(seconds(&text) != Ok(Duration::ZERO), "{text:?}");
            accepted.iter_mut().zip(read).for_each(|(n, value)| *n += usize::from(value.is_some()));
        }
        assert!(!accepted.contains(&0), "{accepted:?}");
    }
}
