//! Puts one request to a listener, at all the addresses where it may be, until one answers.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::link::{Fault, Link};
use super::secret::Secret;
use super::socket::wait;

/// How long every address must fail before a listener that was known to be up counts as gone.
const GONE_AFTER: Duration = Duration::from_secs(2);
/// How long a listener with another secret is taken for a stranger's, while the job's own may yet start.
const REFUSED_AFTER: Duration = Duration::from_secs(5);

/// A listener to call.
pub struct Callee {
    pub addresses: Vec<SocketAddr>,
    pub secret: Secret,
    /// Whether it was listening before its addresses were known.
    pub was_up: bool,
}

/// Why a call got no reply.
pub enum Unanswered {
    /// The listener has the request, and kept it until the deadline.
    Held,
    /// The listener has another secret.
    Refused(SocketAddr),
    /// None of the addresses led to the listener. It says what became of each.
    Unreached(String),
}

/// The calls to one address.
struct Attempt {
    to: SocketAddr,
    link: Option<Link>,
    /// How the last link ended.
    fault: Option<Fault>,
    next_at: Instant,
}

impl Callee {
    /// Gives the link on which the reply came.
    pub fn call<R: DeserializeOwned>(
        &self,
        request: &impl Serialize,
        deadline: Instant,
    ) -> Result<(Link, R), Unanswered> {
        let started = Instant::now();
        let attempt =
            |to: &SocketAddr| Attempt { to: *to, link: None, fault: None, next_at: started };
        let mut attempts: Vec<_> = self.addresses.iter().map(attempt).collect();
        // When the listener last had the request, and last showed no wrong secret.
        let (mut heard, mut unrefused) = (started, started);
        loop {
            let now = Instant::now();
            let pause =
                ((now - started) / 8).clamp(Duration::from_millis(1), Duration::from_millis(200));
            for attempt in &mut attempts {
                match attempt.advance(&self.secret, request) {
                    Ok(Some(answered)) => return Ok(answered),
                    Ok(None) => {}
                    Err(fault) => (attempt.fault, attempt.next_at) = (Some(fault), now + pause),
                }
            }
            let is_held = attempts.iter().any(Attempt::is_held);
            let refused =
                attempts.iter().find(|each| matches!(each.fault, Some(Fault::WrongSecret)));
            if is_held || attempts.iter().any(|each| each.fault.is_none()) {
                heard = now;
            }
            if is_held || refused.is_none() {
                unrefused = now;
            }
            let is_gone = self.was_up && now - heard > GONE_AFTER;
            if now >= deadline || is_gone || now - unrefused > REFUSED_AFTER {
                return Err(match refused {
                    _ if is_held => Unanswered::Held,
                    Some(attempt) => Unanswered::Refused(attempt.to),
                    None => Unanswered::Unreached(describe(&attempts)),
                });
            }
            let mut fds: Vec<_> =
                attempts.iter().flat_map(|each| &each.link).map(Link::interest).collect();
            wait(&mut fds, pause);
        }
    }
}

impl Attempt {
    fn advance<R: DeserializeOwned>(
        &mut self,
        secret: &Secret,
        request: &impl Serialize,
    ) -> Result<Option<(Link, R)>, Fault> {
        let mut link = match self.link.take() {
            Some(link) => link,
            None if Instant::now() < self.next_at => return Ok(None),
            None => Link::call(self.to, secret, request)?,
        };
        link.flush();
        let Some(frame) = link.receive()? else {
            self.link = Some(link);
            return Ok(None);
        };
        let reply = serde_json_wasm::from_slice(&frame).map_err(|_| Fault::Foreign)?;
        Ok(Some((link, reply)))
    }

    /// Whether a listener that may have the secret has the request. One with too many waiting drops it.
    fn is_held(&self) -> bool {
        match self.fault {
            Some(Fault::WrongSecret) => false,
            Some(Fault::Closed) => true,
            _ => self.link.as_ref().is_some_and(Link::is_greeted),
        }
    }
}

fn describe(attempts: &[Attempt]) -> String {
    let one = |attempt: &Attempt| match &attempt.fault {
        Some(fault) => format!("{}: {fault}", attempt.to),
        None => format!("{}: no answer", attempt.to),
    };
    attempts.iter().map(one).collect::<Vec<_>>().join("; ")
}
