//! Picks the way in which the ranks of a launcher find each other.
//!
//! | in this order | if |
//! |---|---|
//! | TCP, at `OXSHMEM_ADDRESS` | that is set |
//! | the node's socket alone | all ranks are on this machine |
//! | MPI | it can start under the launcher |
//! | TCP, by an id in the launcher's store | it serves PMI or PMIx |
//! | TCP, at the host of rank 0 | the launcher names that, and `OXSHMEM_JOB` is set |

use oxshmem_core::backing::Handle;
use oxshmem_core::settings::{Settings, Transport};
use oxshmem_core::{Error, Result, error};
use oxshmem_proxy::{Network, mpi};
use parking_lot::Mutex;

use super::identity::{Identity, secret, text};
use super::node::Node;
use super::placement::{Placed, Placement, check_size, gather, this_host};
use super::pmi::Pmi;
use super::pmix::Pmix;
use super::store::Store;
use super::tcp::{self, FirstHost, Meeting, UniqueId};

/// Collective: places the ranks that the environment describes.
pub(super) fn place(identity: &Identity, settings: &Settings) -> Result<Placed> {
    let Identity { launcher, rank_and_size: place, ref token, .. } = *identity;
    if let Some(place @ (_, 1)) = place {
        return on_machine(launcher, place, "", settings);
    }
    if let Some((host, port)) = &settings.address
        && place.is_some()
    {
        return at_host(identity, host, *port, settings);
    }
    let has_store = Pmi::is_offered() || Pmix::is_offered();
    let is_simulated = place.zip(settings.pes_per_node).is_some_and(|((_, pes), each)| each < pes);
    // Without a store, only an MPI that is linked to Slurm's own PMI library could start.
    let prefers_tcp = !has_store
        && text("PMI_RANK").is_none()
        && identity.first_host.is_some()
        && secret().is_some();
    let uses_mpi =
        || identity.starts_mpi && (mpi::is_initialized() || !prefers_tcp && can_start_mpi());
    if let Some((place, token)) = place.zip(token.as_ref())
        && !(is_simulated && uses_mpi())
    {
        return on_machine(launcher, place, token, settings);
    }
    if uses_mpi() {
        return by_mpi(identity, settings);
    }
    let host = identity.first_host.as_deref();
    if identity.starts_mpi && has_store {
        match by_store(identity, settings) {
            Err(why) if why.kind() == oxshmem_core::ErrorKind::Unavailable => {
                if host.zip(secret()).is_none() {
                    return Err(unjoinable(identity).context(why));
                }
            }
            placed => return placed,
        }
    }
    at_host(identity, host.ok_or_else(|| unjoinable(identity))?, None, settings)
}

/// Under `mpiexec -pmi-port` no variable gives the size, so nothing would show that Open MPI, which
/// cannot use that port, had made a job of each rank.
fn can_start_mpi() -> bool {
    let is_open_mpi = || mpi::library().is_some_and(|name| name.starts_with("Open MPI"));
    mpi::is_available()
        && !(text("PMI_PORT").is_some() && text("PMI_SIZE").is_none() && is_open_mpi())
}

/// Collective: places ranks that are all on this machine. Simulated nodes get a network on loopback.
pub(super) fn on_machine(
    launcher: &'static str,
    (rank, size): (usize, usize),
    token: &str,
    settings: &Settings,
) -> Result<Placed> {
    let together = Placement::one_node(launcher, (rank, size), token)?;
    if settings.pes_per_node.is_none_or(|each| each >= size) {
        return Ok((together, None));
    }
    let make =
        || Ok(Handle { bytes: UniqueId::on_loopback(settings)?.to_bytes().into(), fd: None });
    let id = Node::connect(&together, settings.join_timeout())?.broadcast(make)?;
    by_tcp(launcher, (rank, size), &Meeting::Id(UniqueId::from_bytes(&id.bytes)?, None), settings)
}

/// Collective: places the ranks that come to `meeting`.
pub(super) fn by_tcp(
    launcher: &'static str,
    (rank, size): (usize, usize),
    meeting: &Meeting,
    settings: &Settings,
) -> Result<Placed> {
    check_size(size)?;
    let network = tcp::join(meeting, rank, size, settings)?;
    Placement::networked(Box::new(network), launcher, settings.pes_per_node)
}

fn at_host(
    identity: &Identity,
    host: &str,
    port: Option<u16>,
    settings: &Settings,
) -> Result<Placed> {
    let place = identity.rank_and_size.ok_or_else(|| unjoinable(identity))?;
    let secret = secret().ok_or_else(|| {
        error!(
            Launch,
            "{} started this process as rank {} of {}, and the others may be on other hosts: give them \
             all the same secret in OXSHMEM_JOB, such as one from `openssl rand -hex 16`, so that nobody \
             else can join",
            identity.launcher,
            place.0,
            place.1
        )
    })?;
    let first = FirstHost { host: host.into(), port, job: identity.job.clone(), secret };
    by_tcp(identity.launcher, place, &Meeting::Host(first), settings)
}

fn unjoinable(identity: &Identity) -> Error {
    let fix = match identity.rank_and_size {
        Some(_) => {
            "set OXSHMEM_ADDRESS to the host of rank 0, and OXSHMEM_JOB to a secret, on every rank"
        }
        None => {
            "set OXSHMEM_RANK and OXSHMEM_SIZE on every rank, with OXSHMEM_ADDRESS, the host of rank 0, and OXSHMEM_JOB, a secret"
        }
    };
    let mpi = if identity.starts_mpi { "; or install oxshmem with the launcher's MPI" } else { "" };
    error!(
        Launch,
        "{} started this process as one of several ranks, and nothing says where the others are: {fix}{mpi}",
        identity.launcher
    )
}

fn by_mpi(identity: &Identity, settings: &Settings) -> Result<Placed> {
    let launcher = identity.launcher;
    let network = mpi::start().map_err(|error| {
        error.context(format!("this job, started by {launcher}, may have PEs on other nodes"))
    })?;
    identity.check_mpi()?;
    by_communicator(launcher, network, settings)
}

/// Collective: places the ranks of a communicator. If they have all chosen libfabric, it only passes an id
/// round, since the TCP tree notices a dead PE or host and MPI does not.
pub(super) fn by_communicator(
    launcher: &'static str,
    network: Box<dyn Network>,
    settings: &Settings,
) -> Result<Placed> {
    let (placement, network) = Placement::networked(network, launcher, settings.pes_per_node)?;
    let Some(network) = network else { return Ok((placement, None)) };
    let mine = [u64::from(settings.transport == Some(Transport::Fabric)), this_host().1];
    let all: Vec<[u64; 2]> = gather(&*network, mine)?;
    if all.iter().any(|[has_chosen, _]| *has_chosen == 0) {
        return Ok((placement, Some(network)));
    }
    // That also prepares MPI for its finalization across nodes.
    let mut control = network.open_control()?;
    while !control.close()? {
        std::thread::yield_now();
    }
    let is_one_host = all.iter().all(|theirs| *theirs == mine);
    let make = || if is_one_host { UniqueId::on_loopback(settings) } else { UniqueId::new() };
    let id = UniqueId::shared(placement.me, make, |mine| network.allgather(mine))?;
    let mut tree = tcp::join(&Meeting::Id(id, None), placement.me, placement.pes(), settings)?;
    tree.origin = Some(network);
    Ok((placement, Some(Box::new(tree))))
}

impl Identity {
    /// Fails unless a running MPI agrees with the launcher. One that cannot talk to the launcher makes
    /// each process a job of its own, and says nothing.
    pub fn check_mpi(&self) -> Result<()> {
        let Some((rank, size)) = mpi::rank_and_size() else { return Ok(()) };
        let given = match (self.rank_and_size, self.rank) {
            (Some(place), _) if place != (rank, size) => format!("rank {} of {}", place.0, place.1),
            (None, Some(given)) if given != rank || size < self.least_size => {
                format!("rank {given} of several")
            }
            _ => return Ok(()),
        };
        Err(error!(
            Launch,
            "{} started this process as {given}, but its MPI library ({}) sees rank {rank} of {size}: \
             start the job with that library's own mpirun, or give srun the matching --mpi option",
            self.launcher,
            mpi::library().unwrap_or_default(),
        ))
    }
}

/// How the ranks found each other through the store, which serves each process once.
enum Found {
    OneNode(String),
    At(Meeting),
}

fn by_store(identity: &Identity, settings: &Settings) -> Result<Placed> {
    static FOUND: Mutex<Option<((usize, usize), Found)>> = Mutex::new(None);
    let mut kept = FOUND.lock();
    let (place, found) = match &mut *kept {
        Some(kept) => kept,
        empty => empty.insert(ask_store(identity, settings)?),
    };
    let (placement, network) = match found {
        Found::OneNode(token) => on_machine(identity.launcher, *place, token, settings),
        Found::At(meeting) => by_tcp(identity.launcher, *place, meeting, settings),
    }?;
    if network.is_none() {
        *found = Found::OneNode(placement.token.clone());
    }
    Ok((placement, network))
}

fn ask_store(identity: &Identity, settings: &Settings) -> Result<((usize, usize), Found)> {
    let store: Box<dyn Store> = if Pmi::is_offered() {
        Box::new(Pmi::open(identity.rank_and_size, settings.join_timeout())?)
    } else {
        Box::new(Pmix::open()?)
    };
    let place = store.place();
    if place.0 >= place.1 || identity.rank_and_size.is_some_and(|given| given != place) {
        return Err(error!(
            Launch,
            "the variables of {} and its PMI server, which says rank {} of {}, disagree: start the job \
             with one launcher alone",
            identity.launcher,
            place.0,
            place.1
        ));
    }
    let mine = (place.0 == 0).then(|| Meeting::standing(settings)).transpose()?;
    let id = store.broadcast(mine.as_ref().map(|(_, id)| id.to_string()))?.parse()?;
    Ok((place, Found::At(mine.map_or(Meeting::Id(id, None), |(meeting, _)| meeting))))
}
