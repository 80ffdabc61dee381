//! A TCP connection that only holders of the job's secret can read or write.
//!
//! The listener greets with [`MAGIC`], the secret's label and a nonce. The caller answers with a nonce
//! and its first frame. A frame is its length and a ChaCha20-Poly1305 ciphertext, under a key made of
//! the secret and both nonces, so one that can be opened proves the secret and cannot be a replay. The
//! caller sends nothing to a program that does not greet, and the listener seals nothing for a stranger.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use chacha20poly1305::aead::{Aead, KeyInit};
use chacha20poly1305::{ChaCha20Poly1305, Nonce};
use oxshmem_core::system::random_bytes;
use rustix::event::{PollFd, PollFlags};
use serde::Serialize;

use super::secret::{Secret, digest};
use super::socket;

const MAGIC: [u8; 8] = *b"oxshmem1";
const NONCE_BYTES: usize = 16;
/// The longest frame that is awaited before the other end has proved the secret.
const FIRST_FRAME_BYTES: usize = 2048;
/// What a listener sends for a frame that it cannot open: a length that no ciphertext has.
const REFUSAL: [u8; 4] = [0; 4];

/// Why a link is of no more use.
#[derive(Debug)]
pub enum Fault {
    /// The other end closed it.
    Closed,
    /// The other end is another program, or another job.
    Foreign,
    /// The two ends have different secrets.
    WrongSecret,
    Io(io::Error),
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Closed => f.write_str("the connection was closed"),
            Self::Foreign => f.write_str("another program or job listens there"),
            Self::WrongSecret => f.write_str("the job there has another secret"),
            Self::Io(why) => why.fmt(f),
        }
    }
}

impl From<io::Error> for Fault {
    fn from(why: io::Error) -> Self {
        if why.kind() == ErrorKind::ConnectionReset { Self::Closed } else { Self::Io(why) }
    }
}

/// One end.
pub struct Link {
    pub stream: TcpStream,
    is_caller: bool,
    secret: Secret,
    nonce: [u8; NONCE_BYTES],
    /// Present once the other end's nonce has come.
    cipher: Option<ChaCha20Poly1305>,
    /// A caller's first frame, until then.
    request: Vec<u8>,
    /// Counts of frames.
    sent: u64,
    received: u64,
    incoming: VecDeque<u8>,
    outgoing: VecDeque<u8>,
}

impl Link {
    fn new(stream: TcpStream, secret: &Secret, request: Option<Vec<u8>>) -> Result<Self, Fault> {
        Ok(Self {
            stream,
            is_caller: request.is_some(),
            secret: *secret,
            nonce: random_bytes().map_err(io::Error::other)?,
            cipher: None,
            request: request.unwrap_or_default(),
            sent: 0,
            received: 0,
            incoming: VecDeque::new(),
            outgoing: VecDeque::new(),
        })
    }

    /// The listener's end.
    pub fn greet(stream: TcpStream, secret: &Secret) -> Result<Self, Fault> {
        let mut link = Self::new(stream, secret, None)?;
        link.outgoing.extend([&MAGIC[..], &secret.label, &link.nonce].concat());
        link.flush();
        Ok(link)
    }

    /// The caller's end, which sends `request` once it has been greeted.
    pub fn call(to: SocketAddr, secret: &Secret, request: &impl Serialize) -> Result<Self, Fault> {
        Self::new(socket::connect(to)?, secret, Some(json(request)))
    }

    /// Whether the other end has greeted, or has answered the greeting.
    pub fn is_greeted(&self) -> bool {
        self.cipher.is_some()
    }

    /// Starts to send a frame, on a link that [is greeted](Self::is_greeted).
    pub fn send(&mut self, frame: &[u8]) {
        let cipher = self.cipher.as_ref().expect("a frame follows the greeting");
        let sealed = cipher.encrypt(&frame_nonce(self.is_caller, self.sent), frame);
        let sealed = sealed.expect("a frame is shorter than the cipher's limit");
        self.sent += 1;
        self.outgoing.extend((sealed.len() as u32).to_le_bytes());
        self.outgoing.extend(sealed);
        self.flush();
    }

    /// Answers a caller's request.
    pub fn reply(&mut self, reply: &impl Serialize) {
        self.send(&json(reply));
    }

    /// Gives the system what it will take. A failure shows in [`receive`](Self::receive), after the
    /// frames that the other end sent before it.
    pub fn flush(&mut self) {
        while !self.outgoing.is_empty() {
            match self.stream.write(self.outgoing.as_slices().0) {
                Ok(written) => drop(self.outgoing.drain(..written)),
                Err(why) if why.kind() == ErrorKind::WouldBlock => return,
                Err(_) => self.outgoing.clear(),
            }
        }
    }

    /// Whether the system has all that was sent.
    pub fn is_flushed(&self) -> bool {
        self.outgoing.is_empty()
    }

    /// What to sleep on until [`flush`](Self::flush) or [`receive`](Self::receive) can go on.
    pub fn interest(&self) -> PollFd<'_> {
        let writes = if self.is_flushed() { PollFlags::empty() } else { PollFlags::OUT };
        PollFd::new(&self.stream, PollFlags::IN | writes)
    }

    /// The next frame that has arrived whole.
    pub fn receive(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        let mut chunk = [0; 16 << 10];
        loop {
            if let Some(frame) = self.take_frame()? {
                return Ok(Some(frame));
            }
            match self.stream.read(&mut chunk) {
                Ok(0) => return Err(Fault::Closed),
                Ok(len) => self.incoming.extend(&chunk[..len]),
                Err(why) if why.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(why) => return Err(why.into()),
            }
        }
    }

    fn take_frame(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        if self.cipher.is_none() {
            self.take_nonce()?;
        }
        let Some(cipher) = &self.cipher else { return Ok(None) };
        let Some((len, rest)) = self.incoming.make_contiguous().split_first_chunk() else {
            return Ok(None);
        };
        let len = u32::from_le_bytes(*len) as usize;
        if self.received == 0 && len > FIRST_FRAME_BYTES {
            return Err(Fault::Foreign);
        }
        let Some(sealed) = rest.get(..len) else { return Ok(None) };
        let Ok(frame) = cipher.decrypt(&frame_nonce(!self.is_caller, self.received), sealed) else {
            self.outgoing.extend(REFUSAL);
            self.flush();
            return Err(Fault::WrongSecret);
        };
        self.received += 1;
        self.incoming.drain(..size_of::<u32>() + len);
        Ok(Some(frame))
    }

    /// Makes the cipher, if the other end's nonce has come.
    fn take_nonce(&mut self) -> Result<(), Fault> {
        let opening = if self.is_caller { [MAGIC, self.secret.label].concat() } else { Vec::new() };
        if self.incoming.iter().zip(&opening).any(|(got, wanted)| got != wanted) {
            return Err(Fault::Foreign);
        }
        if self.incoming.len() < opening.len() + NONCE_BYTES {
            return Ok(());
        }
        let theirs: Vec<u8> =
            self.incoming.drain(..opening.len() + NONCE_BYTES).skip(opening.len()).collect();
        let (listener, caller) = if self.is_caller {
            (&theirs[..], &self.nonce[..])
        } else {
            (&self.nonce[..], &theirs[..])
        };
        let key = digest(&[&self.secret.key, listener, caller]);
        self.cipher = Some(ChaCha20Poly1305::new(&key.into()));
        if self.is_caller {
            self.outgoing.extend(self.nonce);
            let request = std::mem::take(&mut self.request);
            self.send(&request);
        }
        Ok(())
    }
}

/// Differs for each frame of a link, in either direction.
fn frame_nonce(from_caller: bool, count: u64) -> Nonce {
    let mut nonce = [u8::from(from_caller); 12];
    nonce[..8].copy_from_slice(&count.to_le_bytes());
    nonce.into()
}

fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json_wasm::to_vec(value).expect("requests and replies are plain data")
}
