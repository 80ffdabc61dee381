//! Decides whether a test's job has passed, and says why not.

use std::process::ExitStatus;
use std::time::{Duration, Instant};

use crate::rerun::FINISHED;
use crate::{Plan, Running};

/// How long the other PEs have to end by themselves once one has failed. Those that have joined the
/// job do; the rest would wait for the failed one to join.
const GRACE: Duration = Duration::from_secs(2);

impl Plan {
    /// Runs `body` on every PE, and panics unless all of them return from it in time. At the time-out,
    /// `report` says what the job of a process waits for.
    #[track_caller]
    pub fn run(&self, body: impl FnOnce(), report: impl Fn(u32) -> Option<String>) {
        let Some(mut job) = self.rerun(body) else { return };
        let mut first_failure: Option<(Instant, usize, ExitStatus)> = None;
        let is_in_time = job.poll(|job| {
            let statuses = job.statuses();
            first_failure = first_failure.or_else(|| {
                let mut ended =
                    statuses.iter().zip(0..).filter_map(|(end, at)| Some((at, (*end)?)));
                ended.find(|(_, end)| !end.success()).map(|(at, end)| (Instant::now(), at, end))
            });
            statuses.iter().all(Option::is_some)
                || first_failure.is_some_and(|(since, ..)| since.elapsed() > GRACE)
        });
        let (finished, (stdout, stderr)) = (job.stdout().matches(FINISHED).count(), output(&job));
        let why = if let Some((_, at, status)) = first_failure {
            let who =
                if self.launcher.is_empty() { format!("PE {at}") } else { "its launcher".into() };
            cause(&stderr).map_or_else(|| format!("{who} ended with {status}"), Into::into)
        } else if !is_in_time {
            let waits = job.pids().into_iter().find_map(report);
            let waits = waits.map(|waits| format!(", with {}", waits.trim_end()));
            format!("timed out after {:?}{}", self.timeout, waits.unwrap_or_default())
        } else if finished != self.pes {
            format!(
                "{finished} reached the end of the body. No PE may exit in it, a launcher must start all \
                 of them, and the test's own thread must start the job"
            )
        } else {
            print!("{stdout}");
            return eprint!("{stderr}");
        };
        drop(job);
        let parts = [("standard error", stderr), ("standard output", stdout)].into_iter();
        let parts = parts.filter(|(_, text)| !text.trim().is_empty());
        let parts = parts.map(|(name, text)| format!("\n--- the PEs' {name}\n{}", text.trim()));
        panic!("{} failed: {why}{}", self.describe(), String::from_iter(parts));
    }

    /// Enough to tell a test's jobs apart.
    fn describe(&self) -> String {
        let variables =
            self.env.iter().map(|(name, value)| format!("{}={}", name.display(), value.display()));
        let launcher = self.launcher.iter().map(|word| word.display().to_string());
        let how = Vec::from_iter(variables.chain(launcher)).join(" ");
        let job = format!("the job of {} PE{}", self.pes, if self.pes == 1 { "" } else { "s" });
        if how.is_empty() { job } else { format!("{job} ({how})") }
    }
}

/// What the PEs have printed, without the lines of libtest and of this crate.
fn output(job: &Running) -> (String, String) {
    let stdout = job.stdout().replace(&format!("{FINISHED}\n"), "");
    (stdout.replace("\nrunning 1 test\n", ""), job.stderr())
}

/// The library's own message, which names the PE that failed first.
fn cause(stderr: &str) -> Option<&str> {
    let mut messages = stderr.lines().filter_map(|line| Some(line.split_once("oxshmem: ")?.1));
    messages.find(|message| message.starts_with("PE "))
}
