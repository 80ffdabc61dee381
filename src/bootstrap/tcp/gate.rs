//! Accepts connections, and passes on only those that prove the job's secret.
//!
//! It never waits for any one of them, so a silent or slow stranger delays nobody.

use std::collections::VecDeque;
use std::time::Duration;

use oxshmem_core::{Result, error};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use serde::de::DeserializeOwned;

use super::link::Link;
use super::secret::Secret;
use super::socket::{Listener, wait};

/// How many connections may await their proof. Then the oldest is dropped, and a PE would call again.
const MOST_UNPROVED: usize = 128;
/// How many are accepted before the earlier ones are read again.
const BURST: usize = 16;

pub struct Gate<'a> {
    listener: &'a Listener,
    secret: Secret,
    /// From the oldest.
    unproved: VecDeque<Link>,
}

impl<'a> Gate<'a> {
    pub fn new(listener: &'a Listener, secret: Secret) -> Self {
        Self { listener, secret, unproved: VecDeque::new() }
    }

    /// Waits for at most `most`, and gives the links that have been proved, each with its request.
    pub fn admit<T: DeserializeOwned>(&mut self, most: Duration) -> Result<Vec<(Link, T)>> {
        let mut fds: Vec<_> = self.unproved.iter().map(Link::interest).collect();
        fds.push(PollFd::new(self.listener, PollFlags::IN));
        wait(&mut fds, most);
        let ready: Vec<bool> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        let mut proved = Vec::new();
        for (mut link, is_ready) in std::mem::take(&mut self.unproved).into_iter().zip(ready) {
            link.flush();
            match if is_ready { link.receive() } else { Ok(None) } {
                Ok(None) => self.unproved.push_back(link),
                Ok(Some(frame)) => {
                    proved
                        .extend(serde_json_wasm::from_slice(&frame).map(|request| (link, request)));
                }
                Err(_) => {}
            }
        }
        self.accept()?;
        Ok(proved)
    }

    fn accept(&mut self) -> Result<()> {
        for _ in 0..BURST {
            match self.listener.accept() {
                Ok(stream) => self.unproved.extend(Link::greet(stream, &self.secret)),
                Err(Errno::AGAIN) => break,
                Err(Errno::MFILE | Errno::NFILE) if self.unproved.is_empty() => {
                    return Err(error!(
                        Limit,
                        "out of file descriptors while connecting the job's PEs: raise `ulimit -n`"
                    ));
                }
                Err(Errno::MFILE | Errno::NFILE) => drop(self.unproved.pop_front()),
                // Linux passes on the errors of a connection that has failed already.
                Err(_) => {}
            }
            if self.unproved.len() > MOST_UNPROVED {
                self.unproved.pop_front();
            }
        }
        Ok(())
    }
}
