//! The transport over libfabric, which is loaded at run time. Each file uses only those after it:
//!
//! | file | its job |
//! |---|---|
//! | `domain`, `memory` | register the heaps' chunks, and put and get by RMA |
//! | `gather` | an all-gather, for keys and as a barrier |
//! | `link` | the shared state, and the `Transport` |
//! | `fragments` | bulk data that does not go by RMA |
//! | `packets` | ordered packets over tagged sends |
//! | `strangers` | drops the messages that are not the job's |
//! | `queue` | operations under way, `FI_EAGAIN` and failures |
//! | `endpoint` | libfabric's objects |
//! | `provider`, `offer` | choose a provider and an interface |
//! | `library`, `sys` | the bindings |

#[cfg(test)]
mod bindings;
mod domain;
mod endpoint;
mod fragments;
mod gather;
mod library;
mod link;
mod memory;
mod offer;
mod packets;
mod provider;
mod queue;
mod strangers;
mod sys;
#[cfg(test)]
mod tests;

use std::mem::ManuallyDrop;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use oxshmem_core::settings::{Settings, Transport as Choice};
use oxshmem_core::{Result, error};
use parking_lot::Mutex;

use super::traits::{Bootstrap, Connection, Network, Transport};
use domain::FabricDomain;
use endpoint::{Address, Endpoint};
use gather::Gather;
use link::SharedLink;
use packets::Packets;
use queue::{Peer, Queue};

/// What each PE tells the others of its endpoint.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Contact {
    address: Address,
    tag: u64,
    address_format: u32,
    is_open: u16,
    reaches_gpus: u16,
}

/// Opens the libfabric transport among the PEs of `network`. Collective. It uses the all-gather only
/// during this call, and then holds `network` until the job ends.
pub fn connect(network: Box<dyn Network>) -> Result<Connection> {
    let domain = Box::new(start(network)?);
    Ok(Connection { transport: ManuallyDrop::new(Box::new(domain.link.clone())), domain })
}

/// Opens an endpoint, and checks that the PEs reach each other.
fn start(network: Box<dyn Network>) -> Result<FabricDomain> {
    let settings = Settings::from_env()?;
    let mut link = SharedLink::new(Packets::new(open(&*network, &settings)?, network.rank()));
    let (name, interface, has_cards) = {
        let offer = &link.lock()?.packets.queue.endpoint.offer;
        let name = format!("{} ({})", offer.library.name(), offer.provider);
        (name, offer.interface.clone(), !offer.uses_sockets())
    };
    // A provider tries for ever to connect, so a wrong interface would be a silent hang.
    let limit = settings.join_seconds.unwrap_or(Duration::from_secs(60));
    let reached = Gather::new(&link, &[0], false)?.wait(limit).and_then(|outcome| {
        outcome.map_err(|pe| {
            error!(
                Launch,
                "{name} on {interface} has not reached PE {pe} in {limit:?}: choose an interface that \
                 joins the hosts, with OXSHMEM_INTERFACE or FI_PROVIDER, and open it in their firewalls"
            )
        })
    });
    reached.inspect_err(|_| _ = link.close())?;
    Ok(FabricDomain {
        link,
        name: name.leak(),
        uses_rma: settings.transport != Some(Choice::Messages),
        has_cards,
        reaches_gpus: settings.gpu_rdma == Some(true),
        segments: Mutex::default(),
        network: Mutex::new(Some(network)),
    })
}

/// Opens an endpoint, and exchanges addresses. Collective.
fn open(bootstrap: &dyn Bootstrap, settings: &Settings) -> Result<Queue> {
    let opened = Endpoint::open(provider::choose(bootstrap, settings)?, bootstrap.size()).and_then(
        |endpoint| {
            let (address, address_format) = (endpoint.address()?, endpoint.offer.address_format);
            let tag = oxshmem_core::system::random_word()? & endpoint.offer.tag_mask;
            let reaches_gpus = (settings.gpu_rdma == Some(true)).into();
            Ok((endpoint, Contact { address, tag, address_format, is_open: 1, reaches_gpus }))
        },
    );
    let all =
        provider::gather(bootstrap, opened.as_ref().map_or(Contact::zeroed(), |(_, mine)| *mine))?;
    let (mut endpoint, mine) = opened?;
    if let Some(pe) = all.iter().position(|pe| pe.is_open == 0) {
        return Err(error!(Transport, "PE {pe} could not open an endpoint of libfabric"));
    }
    if let Some(pe) = all.iter().position(|pe| pe.address_format != mine.address_format) {
        let fix = "choose interfaces of one network, with OXSHMEM_INTERFACE";
        return Err(error!(Transport, "PE {pe} has another kind of address than this PE: {fix}"));
    }
    if all.iter().any(|pe| pe.reaches_gpus != mine.reaches_gpus) {
        return Err(error!(Setting, "OXSHMEM_GPU_RDMA must be the same on every PE"));
    }
    let peer = |pe: &Contact| Ok(Peer { number: endpoint.insert(&pe.address)?, tag: pe.tag });
    let peers = all.iter().map(peer).collect::<Result<_>>()?;
    Ok(Queue::new(endpoint, peers))
}
