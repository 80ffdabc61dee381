//! Processes under a time-out, with their output collected.

use std::fmt;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, OFlags, fcntl_setfl, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};

/// How a job ended.
#[derive(Debug)]
pub struct Outcome {
    /// One status for each process that the test started: every PE, or their launcher.
    pub statuses: Vec<ExitStatus>,
    /// The standard output of all of them.
    pub stdout: String,
    /// The standard error of all of them.
    pub stderr: String,
}

impl Outcome {
    /// Whether every process ended with status 0.
    pub fn succeeded(&self) -> bool {
        self.statuses.iter().all(ExitStatus::success)
    }

    /// Panics unless the job failed and its standard error holds each of `words`.
    #[track_caller]
    pub fn assert_failed_with(&self, words: &[&str]) {
        assert!(!self.succeeded(), "the job should have failed: {self}");
        for word in words {
            assert!(self.stderr.contains(word), "no {word:?} in {self}");
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let statuses: Vec<String> = self.statuses.iter().map(ToString::to_string).collect();
        write!(f, "{statuses:?}\n--- stdout\n{}\n--- stderr\n{}", self.stdout, self.stderr)
    }
}

/// A job that has started. Dropping it kills what is left of it.
#[derive(Debug)]
pub struct Running {
    children: Vec<Child>,
    stdout: File,
    stderr: File,
    timeout: Duration,
    started: Instant,
}

impl Running {
    /// Starts every command, each in a process group of its own.
    #[track_caller]
    pub fn start(commands: impl IntoIterator<Item = Command>, timeout: Duration) -> Self {
        let mut running = Self {
            children: Vec::new(),
            stdout: log(),
            stderr: log(),
            timeout,
            started: Instant::now(),
        };
        let share = |file: &File| file.try_clone().expect("a descriptor is free");
        for mut command in commands {
            command
                .stdin(Stdio::null())
                .stdout(share(&running.stdout))
                .stderr(share(&running.stderr));
            // SAFETY: the hook only calls `signal`, which is safe between `fork` and `exec`.
            let child = unsafe { command.pre_exec(heed_signals) }.process_group(0).spawn();
            match child {
                Ok(child) => running.children.push(child),
                Err(error) => panic!("cannot run {}: {error}", command.get_program().display()),
            }
        }
        running
    }

    /// The process of each command.
    pub fn pids(&self) -> Vec<u32> {
        self.children.iter().map(Child::id).collect()
    }

    /// What the job has written to standard output so far.
    pub fn stdout(&self) -> String {
        text(&self.stdout)
    }

    /// What the job has written to standard error so far.
    pub fn stderr(&self) -> String {
        text(&self.stderr)
    }

    /// Waits until `done` holds, and gives false at the time-out.
    pub(crate) fn poll(&mut self, mut done: impl FnMut(&mut Self) -> bool) -> bool {
        while !done(self) {
            if self.started.elapsed() >= self.timeout {
                return false;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        true
    }

    /// Waits until `done` holds, and panics at the time-out.
    #[track_caller]
    pub fn wait_for(&mut self, done: impl FnMut(&mut Self) -> bool) {
        assert!(
            self.poll(done),
            "timed out after {:?}\n--- stdout\n{}\n--- stderr\n{}",
            self.timeout,
            self.stdout(),
            self.stderr()
        );
    }

    /// Waits for every process, and panics at the time-out.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        self.wait_for(Self::has_ended);
        let statuses = self.statuses().into_iter().flatten().collect();
        Outcome { statuses, stdout: self.stdout(), stderr: self.stderr() }
    }

    /// The status of each process that has ended.
    pub(crate) fn statuses(&mut self) -> Vec<Option<ExitStatus>> {
        self.children.iter_mut().map(|child| child.try_wait().expect("it is our child")).collect()
    }

    fn has_ended(&mut self) -> bool {
        self.statuses().iter().all(Option::is_some)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // A launcher gets a moment to end its ranks, which may be in other process groups.
        for (signal, grace) in [(Signal::TERM, 300), (Signal::KILL, 300)] {
            for child in &mut self.children {
                if matches!(child.try_wait(), Ok(None)) {
                    let _ = kill_process_group(Pid::from_child(child), signal);
                }
            }
            for _ in 0..grace {
                if self.has_ended() {
                    return;
                }
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
}

/// Tests that run in a shell's background, or under `nohup`, inherit these signals as ignored.
fn heed_signals() -> std::io::Result<()> {
    for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP] {
        // SAFETY: the default action runs none of our code.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    Ok(())
}

fn log() -> File {
    let file = memfd_create("test-output", MemfdFlags::CLOEXEC).expect("a descriptor is free");
    fcntl_setfl(&file, OFlags::APPEND).expect("a memfd can append");
    file.into()
}

fn text(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().expect("the log is open").len() as usize];
    file.read_exact_at(&mut bytes, 0).expect("the log only grows");
    String::from_utf8_lossy(&bytes).into_owned()
}
