//! A private daemon of NVIDIA's Multi-Process Service, without which processes that share a card take
//! turns on it, a few milliseconds each.
//!
//! Most jobs on a GPU machine cannot be told from host jobs beforehand. So the daemon starts when a
//! PE first loads the driver: the library connects to a socket of ours, and goes on when we close it.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::DirBuilder;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use clap::ValueEnum;
use oxshmem_core::settings::MPS_SOCKET;
use oxshmem_core::system::random_word;
use oxshmem_core::{Result, error};

use super::{program, signals};
use crate::print::say;

const CONTROL: &str = "nvidia-cuda-mps-control";
const PIPES: &str = "CUDA_MPS_PIPE_DIRECTORY";
const SHARE: &str = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE";
/// How many hardware queues a process has. MPS gives two, so that two streams which wait for a third
/// hang; a card of one's own has eight. Its clients share a pool of about a hundred.
const QUEUES: &str = "CUDA_DEVICE_MAX_CONNECTIONS";
const MOST_SHARERS_WITH_EIGHT_QUEUES: usize = 8;
const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";
/// Where the machine's own daemon listens.
const SYSTEM_DAEMON: &str = "/tmp/nvidia-mps/control";

/// Starts the daemon, says so, and stops it when its input closes, which also happens if the launcher
/// is killed. It waits for the daemon to go, so that the next job finds the card free. `$1` is the
/// control program and `$2` the folder.
const DAEMON_SCRIPT: &str = r#"trap '' HUP INT TERM PIPE
if (trap - HUP INT TERM PIPE; exec "$1" -d) </dev/null >"$2/start.log" 2>&1; then
    echo started
    exec >/dev/null
    read -r _
    read -r daemon <"$2/nvidia-cuda-mps-control.pid"
    echo 'quit -t 2' | timeout -s KILL 10 "$1"
    for _ in $(seq 250); do
        [ -e "/proc/${daemon:-none}/exe" ] || break
        sleep 0.02
    done
else
    cat -- "$2/start.log"
fi
rm -rf -- "$2""#;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum When {
    /// When PEs that share a card first use it, unless a daemon is running already
    Auto,
    /// From the start: for scripts and interpreters that use CUDA before they call oxshmem
    On,
    /// Never
    Off,
}

pub struct Mps {
    /// It exists only while the daemon runs.
    folder: PathBuf,
    /// How many processes share a card.
    sharers: usize,
    /// Where PEs ask for the daemon, and its name.
    socket: Option<(UnixListener, String)>,
    /// The shell that runs [`DAEMON_SCRIPT`].
    script: Option<Child>,
}

impl Mps {
    /// Decides whether a job may need a daemon, and starts it if it surely does.
    pub fn prepare(when: When, pes: usize, gpus: &[usize], program: &Path) -> Result<Option<Self>> {
        let chosen = gpus.iter().take(pes).collect::<HashSet<_>>().len();
        let cards = if chosen == 0 { cards() } else { cards().min(chosen) };
        let sharers = pes.div_ceil(cards.max(1));
        let wanted = || cards > 0 && sharers > 1 && !Path::new(SYSTEM_DAEMON).exists();
        if when == When::Off || is_set(PIPES) || when == When::Auto && !wanted() {
            return Ok(None);
        }
        // The daemon's sockets are in the folder, and a socket's path has at most 107 bytes.
        let parent = Some(std::env::temp_dir())
            .filter(|path| path.is_absolute() && path.as_os_str().len() < 32);
        let folder =
            parent.unwrap_or("/tmp".into()).join(format!("oxshmem-mps-{:016x}", random_word()?));
        let mut mps = Self { folder, sharers, socket: None, script: None };
        if when == When::On {
            mps.start()?;
        } else if program::uses_cuda(program) {
            mps.start_or_warn();
        } else {
            let name = format!("oxshmem-mps-{:016x}", random_word()?);
            let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
            listener.set_nonblocking(true)?;
            mps.socket = Some((listener, name));
        }
        Ok(Some(mps))
    }

    /// The variables that lead a process to this daemon and give it its share of the card.
    pub fn environment(&self) -> Vec<(&'static str, OsString)> {
        let mut variables = vec![(PIPES, self.folder.clone().into())];
        if self.sharers > 1 && !is_set(SHARE) {
            variables.push((SHARE, (100 / self.sharers).max(1).to_string().into()));
        }
        if (2..=MOST_SHARERS_WITH_EIGHT_QUEUES).contains(&self.sharers) && !is_set(QUEUES) {
            variables.push((QUEUES, "8".into()));
        }
        variables.extend(self.socket.iter().map(|(_, name)| (MPS_SOCKET, name.into())));
        variables
    }

    /// What becomes readable when a PE asks for the daemon.
    pub fn requests(&self) -> Option<&UnixListener> {
        self.socket.as_ref().map(|(listener, _)| listener)
    }

    /// Starts the daemon if a PE has asked. Closing the socket then lets every PE go on.
    pub fn serve(&mut self) {
        let Some(Ok((asker, _))) = self.requests().map(UnixListener::accept) else { return };
        let peer = rustix::net::sockopt::socket_peercred(&asker);
        if peer.is_ok_and(|peer| peer.uid == rustix::process::geteuid()) {
            self.start_or_warn();
            self.socket = None;
        }
    }

    /// In a forked child: closes its copies of the descriptors, and leaves the daemon alone.
    pub fn disown(mut self) {
        self.script = None;
    }

    fn start_or_warn(&mut self) {
        if let Err(why) = self.start() {
            say(format_args!(
                "warning: {why}. PEs that share a GPU will take turns on it, so a kernel's wait for \
                 another takes milliseconds (--mps off hides this warning)"
            ));
        }
    }

    fn start(&mut self) -> Result<()> {
        let control = program::locate(CONTROL).ok_or_else(|| {
            error!(
                Unavailable,
                "cannot start MPS: {CONTROL}, a part of the NVIDIA driver, is not on PATH"
            )
        })?;
        DirBuilder::new().mode(0o700).create(&self.folder).map_err(|why| {
            error!(System, "cannot start MPS: {}: {why}: set TMPDIR", self.folder.display())
        })?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", DAEMON_SCRIPT, "oxshmem-mps"]).arg(control).arg(&self.folder);
        command.env(PIPES, &self.folder).env("CUDA_MPS_LOG_DIRECTORY", &self.folder);
        // Clients count cards within those of the daemon, so a list of numbers must apply only once.
        if !std::env::var(VISIBLE)
            .is_ok_and(|list| list.starts_with("GPU-") || list.starts_with("MIG-"))
        {
            command.env_remove(VISIBLE);
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let spawned = signals::release(&mut command).process_group(0).spawn();
        let script = self.script.insert(spawned.inspect_err(|_| {
            let _ = std::fs::remove_dir(&self.folder);
        })?);
        let answer = script.stdout.take().map(std::io::read_to_string).transpose()?;
        match answer.unwrap_or_default().trim() {
            "started" => Ok(()),
            why => Err(error!(Unavailable, "cannot start MPS: {CONTROL} failed: {why}")),
        }
    }
}

impl Drop for Mps {
    fn drop(&mut self) {
        // Waiting closes the script's input.
        let _ = self.script.as_mut().map(Child::wait);
    }
}

fn is_set(name: &str) -> bool {
    std::env::var_os(name).is_some_and(|value| !value.is_empty())
}

/// How many NVIDIA cards a PE will see, found without loading the driver, which is slow.
fn cards() -> usize {
    if let Ok(list) = std::env::var(VISIBLE) {
        return list
            .split(',')
            .take_while(|card| !card.is_empty() && !card.starts_with('-'))
            .count();
    }
    let is_card =
        |name: &str| name.strip_prefix("nvidia").is_some_and(|n| n.parse::<u32>().is_ok());
    let devices = std::fs::read_dir("/dev").into_iter().flatten().flatten();
    devices.filter(|device| device.file_name().to_str().is_some_and(is_card)).count()
}
