//! One PE's way into the tree: it claims its rank, calls its parent, and admits its children.

use std::ops::Range;
use std::time::{Duration, Instant};

use oxshmem_core::settings::Settings;
use oxshmem_core::system::random_bytes;
use oxshmem_core::{Error, Result, error};

use super::call::{Callee, Unanswered};
use super::directory::{Claim, Verdict};
use super::gate::Gate;
use super::meeting::Meeting;
use super::network::TcpNetwork;
use super::shape::Shape;
use super::socket::cannot_listen;
use super::tree::Tree;

/// Collective: connects the PEs that come to `meeting`. Nothing listens any more when it returns.
pub fn join(
    meeting: &Meeting,
    rank: usize,
    size: usize,
    settings: &Settings,
) -> Result<TcpNetwork> {
    let timeout = settings.join_timeout();
    let deadline = Instant::now() + timeout;
    let opened = meeting.open(rank, size, settings, deadline)?;
    let shape = Shape::of(rank, size);
    let children: Vec<_> = shape.children().collect();
    let listener = (!children.is_empty())
        .then(|| opened.scope.listen(0))
        .transpose()
        .map_err(cannot_listen)?;
    let claim = Claim {
        version: env!("CARGO_PKG_VERSION").into(),
        rank,
        size,
        claimant: u64::from_ne_bytes(random_bytes()?),
        address: listener.as_ref().map(|listener| listener.address.clone()).unwrap_or_default(),
    };
    let parent = shape.parent();
    let (secret, address) = match opened.directory.call(&claim, deadline) {
        Ok((_, Verdict::Admitted { secret, parent })) => (secret, parent),
        Ok((_, Verdict::Refused { why })) => return Err(error!(Launch, "{why}")),
        Err(Unanswered::Held) => return Err(late(&[parent.unwrap_or(0)], timeout)),
        Err(why) => return Err(unmet(meeting, why, timeout)),
    };

    let mut tree = Tree::new(rank, settings.silence_seconds.unwrap_or(Duration::from_secs(5)));
    if let Some(parent) = parent {
        let callee = Callee { addresses: address.candidates(), secret, was_up: true };
        let (link, _): (_, bool) = callee.call(&rank, deadline).map_err(|why| match why {
            Unanswered::Unreached(how) => error!(
                Launch,
                "PE {rank} cannot reach PE {parent} ({how}): see whether that PE has failed, or name an \
                 interface that all hosts share in OXSHMEM_INTERFACE"
            ),
            _ => late(&shape.ancestors, timeout),
        })?;
        tree.add(parent, 0..0, link)?;
    }
    if let Some(listener) = listener {
        let admitted = admit(Gate::new(&listener, secret), children, &mut tree, deadline, timeout);
        admitted.inspect_err(|why| tree.fail(why))?;
    }
    TcpNetwork::new(rank, size, tree, &opened.scope.ips)
}

fn admit(
    mut gate: Gate<'_>,
    mut absent: Vec<Range<usize>>,
    tree: &mut Tree,
    deadline: Instant,
    timeout: Duration,
) -> Result<()> {
    while !absent.is_empty() {
        for (mut link, child) in gate.admit::<usize>(Duration::from_millis(50))? {
            // A child calls every address of this host, and keeps the link that is answered.
            if let Some(at) = absent.iter().position(|subtree| subtree.start == child) {
                link.reply(&true);
                tree.add(child, absent.remove(at), link)?;
            }
        }
        tree.advance(Duration::ZERO);
        tree.failure.clone().map_or(Ok(()), Err)?;
        if Instant::now() > deadline && !absent.is_empty() {
            return Err(late(
                &absent.iter().map(|subtree| subtree.start).collect::<Vec<_>>(),
                timeout,
            ));
        }
    }
    Ok(())
}

fn late(pes: &[usize], timeout: Duration) -> Error {
    error!(
        Launch,
        "PEs {pes:?} did not join within {timeout:?}: check that every process of the job starts \
         oxshmem, with the same id or OXSHMEM_JOB, or raise OXSHMEM_JOIN_SECONDS"
    )
}

/// The error of a PE that got no verdict from the directory.
fn unmet(meeting: &Meeting, why: Unanswered, timeout: Duration) -> Error {
    let how = match why {
        Unanswered::Refused(at) if matches!(meeting, Meeting::Host(_)) => {
            return error!(
                Launch,
                "the job at {at} has another secret: give all its PEs the same OXSHMEM_JOB"
            );
        }
        Unanswered::Refused(at) => format!("{at}: the job there has another id"),
        Unanswered::Unreached(how) => how,
        Unanswered::Held => "no answer".into(),
    };
    match meeting {
        Meeting::Id(..) => error!(
            Launch,
            "cannot reach the process that made the job's id ({how}): an id serves one job, its maker \
             must live until all have joined, and OXSHMEM_INTERFACE names the interface to use"
        ),
        Meeting::Host(first) => error!(
            Launch,
            "PE 0 did not answer on {:?} within {timeout:?} ({how}): check that it runs there and starts \
             oxshmem, or raise OXSHMEM_JOIN_SECONDS; if it has OXSHMEM_INTERFACE, give its address on that \
             interface in OXSHMEM_ADDRESS",
            first.host
        ),
    }
}
