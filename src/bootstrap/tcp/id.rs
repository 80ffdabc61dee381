//! The unique id: where a job's directory listens, and its secret.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;
use std::sync::Arc;

use oxshmem_core::settings::Settings;
use oxshmem_core::system::random_bytes;
use oxshmem_core::{Error, Result, error};

use super::directory::Directory;
use super::secret::Secret;
use super::socket::{Address, Listener, Scope};

const MAGIC: [u8; 4] = *b"oxs1";
const SECRET_BYTES: usize = 16;
/// The rest is zero, which leaves room for the version number in the ids of other libraries' interfaces.
const USED_BYTES: usize = 120;

/// What the processes of one job, on any hosts, need in order to [join](crate::Job::from_id) it.
///
/// One process makes it, and the program passes it round as [bytes](Self::to_bytes), or as the text of
/// `to_string` and `parse`. It holds the job's secret, so keep it off command lines and out of logs.
#[derive(Clone, PartialEq, Eq)]
pub struct UniqueId {
    hidden: [u8; SECRET_BYTES],
    pub(super) address: Address,
}

impl UniqueId {
    /// The length of an id.
    pub const BYTES: usize = 128;

    /// Makes the id of one job. This process need not be one of its PEs, but must live until all have
    /// joined: a thread of it listens on a TCP port until then, and introduces them to each other.
    pub fn new() -> Result<Self> {
        let settings = Settings::from_env()?;
        Self::serve(&Scope::of(settings.interface.as_deref())?, &settings)
    }

    /// An id that only this machine's processes can use.
    pub(crate) fn on_loopback(settings: &Settings) -> Result<Self> {
        Self::serve(&Scope::only(Ipv4Addr::LOCALHOST), settings)
    }

    /// Collective: the id that rank 0 makes, passed round by `allgather`.
    pub(crate) fn shared(
        rank: usize,
        make: impl FnOnce() -> Result<Self>,
        allgather: impl FnOnce(&[u8]) -> Result<Vec<u8>>,
    ) -> Result<Self> {
        // Rank 0 takes part even if it has failed, so that the others do not wait for it.
        let made = (rank == 0).then(make).transpose();
        let mine = made.iter().flatten().next().map_or([0; Self::BYTES], Self::to_bytes);
        let first = Self::from_bytes(&allgather(&mine)?[..Self::BYTES]);
        made?;
        first.map_err(|_| error!(Launch, "PE 0 gave up on starting the job: see its message"))
    }

    fn serve(scope: &Scope, settings: &Settings) -> Result<Self> {
        let (id, listener) = Self::listen(scope)?;
        Directory::start(listener, id.secret(), None, settings.join_timeout())?.detach();
        Ok(id)
    }

    /// An id and its listener, which no directory serves yet.
    pub(super) fn listen(scope: &Scope) -> Result<(Self, Arc<Listener>)> {
        let listener = scope.listen(0).map_err(super::socket::cannot_listen)?;
        let id = Self { hidden: random_bytes()?, address: listener.address.clone() };
        // That leaves out the addresses that do not fit.
        Ok((Self::from_bytes(&id.to_bytes())?, Arc::new(listener)))
    }

    pub(super) fn secret(&self) -> Secret {
        Secret::new("a unique id", &self.hidden)
    }

    /// The id as bytes, for [`from_bytes`](Self::from_bytes) on a host of any kind.
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let mut bytes = [&MAGIC[..], &self.hidden, &self.address.port.to_le_bytes()].concat();
        for ip in &self.address.ips {
            let octets = match ip {
                IpAddr::V4(ip) => ip.octets().to_vec(),
                IpAddr::V6(ip) => ip.octets().to_vec(),
            };
            if bytes.len() + 1 + octets.len() <= USED_BYTES {
                bytes.push(octets.len() as u8);
                bytes.extend(octets);
            }
        }
        std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::decode(bytes).ok_or_else(|| {
            error!(
                InvalidArgument,
                "these {} bytes are no unique id: pass on all {} that one process has made",
                bytes.len(),
                Self::BYTES
            )
        })
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let used = bytes.get(..USED_BYTES).filter(|_| bytes.len() == Self::BYTES)?;
        let (hidden, rest) = used.strip_prefix(&MAGIC)?.split_first_chunk()?;
        let (port, mut rest) = rest.split_first_chunk()?;
        let mut ips = Vec::new();
        while let Some((len @ 1.., after)) = rest.split_first() {
            let octets;
            (octets, rest) = after.split_at_checked(usize::from(*len))?;
            let v6 = || <[u8; 16]>::try_from(octets).ok().map(IpAddr::from);
            ips.push(<[u8; 4]>::try_from(octets).ok().map(IpAddr::from).or_else(v6)?);
        }
        let address = Address { ips, port: u16::from_le_bytes(*port) };
        (!address.ips.is_empty()).then_some(Self { hidden: *hidden, address })
    }
}

/// Shows the secret too, in hexadecimal digits.
impl fmt::Display for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_bytes().iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// Leaves the secret out.
impl fmt::Debug for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UniqueId").field("at", &self.address.candidates()).finish_non_exhaustive()
    }
}

impl FromStr for UniqueId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let digits: Option<Vec<u32>> =
            text.trim().chars().map(|digit| digit.to_digit(16)).collect();
        let digits = digits.filter(|digits| digits.len() == 2 * Self::BYTES).ok_or_else(|| {
            error!(
                InvalidArgument,
                "a unique id is {} hexadecimal digits, and this text is not",
                2 * Self::BYTES
            )
        })?;
        Self::from_bytes(
            &digits.chunks(2).map(|pair| (pair[0] << 4 | pair[1]) as u8).collect::<Vec<_>>(),
        )
    }
}
