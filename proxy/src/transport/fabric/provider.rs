//! Agrees on a provider among the PEs, and picks this PE's interface.

use std::ffi::CStr;
use std::net::IpAddr;

use bytemuck::{Pod, Zeroable};
use oxshmem_core::settings::{Settings, is_set, read};
use oxshmem_core::system::{boot_id, namespace};
use oxshmem_core::{Result, error};

use super::library::Library;
use super::offer::Offer;
use crate::transport::traits::Bootstrap;

/// The best first. `None` is any other, which is taken only if `FI_PROVIDER` asks for it. In versions
/// 1.16 and 1.17, `net` is the name of what then became `tcp`.
const PROVIDERS: [Option<&CStr>; 7] = [
    Some(c"efa"),
    Some(c"cxi"),
    Some(c"verbs;ofi_rxm"),
    Some(c"tcp"),
    Some(c"net"),
    Some(c"tcp;ofi_rxm"),
    None,
];

/// How the names start of interfaces that lead only to a host's own containers.
const LOCAL_BRIDGES: [&str; 5] = ["docker", "br-", "virbr", "veth", "cni"];

/// What each PE tells the others.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Available {
    /// A bit for each of [`PROVIDERS`].
    providers: u64,
    /// The kernel's boot and the network namespace: PEs with the same share a loopback interface.
    host: [u64; 3],
}

/// Gives every rank's value. Collective.
pub fn gather<T: Pod>(bootstrap: &dyn Bootstrap, mine: T) -> Result<Vec<T>> {
    let bytes = bootstrap.allgather(bytemuck::bytes_of(&mine))?;
    Ok(bytes.chunks(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
}

/// Collective: it fails on every PE or on none.
pub fn choose(bootstrap: &dyn Bootstrap, settings: &Settings) -> Result<Offer> {
    let found = Library::get().and_then(|library| offers(library, settings));
    let lists = found.iter().flatten().enumerate();
    let providers = lists.map(|(index, list)| u64::from(!list.is_empty()) << index).sum();
    let mine = Available { providers, host: host() };
    let all = gather(bootstrap, mine)?;
    let mut found = found?;
    if let Some(pe) = all.iter().position(|pe| pe.providers == 0) {
        return Err(error!(
            Unavailable,
            "PE {pe} has no libfabric, or no provider that can be used"
        ));
    }
    let common = all.iter().fold(!0, |common, pe| common & pe.providers);
    if common == 0 {
        let fix = "give them the same libfabric and the same FI_PROVIDER";
        return Err(error!(Unavailable, "the PEs have no libfabric provider in common: {fix}"));
    }
    let mut offers = found.swap_remove(common.trailing_zeros() as usize);
    let shares_host = |pe: &&Available| pe.host == mine.host;
    let index = if offers[0].uses_sockets() {
        let interfaces = offers.iter().map(|offer| (&*offer.interface, offer.address));
        best_interface(interfaces, all.iter().all(|pe| shares_host(&pe)), bootstrap.local_address())
    } else {
        card(&offers, all[..bootstrap.rank()].iter().filter(shares_host).count())
    };
    Ok(offers.swap_remove(index))
}

/// The offers of each of [`PROVIDERS`], of which there is one at least.
fn offers(library: &'static Library, settings: &Settings) -> Result<Vec<Vec<Offer>>> {
    // `net` does not read the variable of `tcp`, though it stands in for that.
    let wanted = settings.interface.clone().or(read("FI_TCP_IFACE", |name| Ok(name.to_owned()))?);
    let gpu = settings.gpu_rdma == Some(true);
    let list = |provider: Option<&CStr>| {
        let asked = provider.is_some() || is_set("FI_PROVIDER");
        let mut offers = if asked { Offer::list(library, provider, gpu) } else { Vec::new() };
        offers.retain(|offer| {
            !offer.uses_sockets() || wanted.as_ref().is_none_or(|name| *name == offer.interface)
        });
        offers
    };
    let lists = Vec::from(PROVIDERS.map(list));
    if lists.iter().all(Vec::is_empty) {
        let show = |name| Some(format!(" with {name}={:?}", std::env::var_os(name)?));
        let given: String =
            ["FI_PROVIDER", "FI_TCP_IFACE", "OXSHMEM_INTERFACE", "OXSHMEM_GPU_RDMA"]
                .into_iter()
                .filter_map(show)
                .collect();
        return Err(error!(
            Unavailable,
            "{} has no provider of ordered, tagged messages and RMA{given}: `fi_info -t FI_EP_RDM` \
             lists what it has",
            library.name()
        ));
    }
    Ok(lists)
}

fn host() -> [u64; 3] {
    // A process that cannot tell counts as a host of its own.
    let boot = boot_id().unwrap_or_else(|| std::process::id().into());
    [boot as u64, (boot >> 64) as u64, namespace("net").unwrap_or(0)]
}

/// The index of the interface to listen on. A job on `one_host` stays off the network, and any other
/// prefers the address by which it `joined`.
fn best_interface<'a>(
    interfaces: impl Iterator<Item = (&'a str, Option<IpAddr>)>,
    one_host: bool,
    joined: Option<IpAddr>,
) -> usize {
    let drawbacks = |(name, address): &(&str, Option<IpAddr>)| {
        [
            address.is_some_and(|address| address.is_loopback()) != one_host,
            one_host || *address != joined.map(|address| address.to_canonical()),
            LOCAL_BRIDGES.iter().any(|start| name.starts_with(start)),
            address.is_none_or(|address| address.is_ipv6()),
        ]
    };
    interfaces.enumerate().min_by_key(|(_, each)| drawbacks(each)).map_or(0, |(index, _)| index)
}

/// The index of a card for the PE that is `nth` on its host: the PEs take turns among the cards on
/// the first one's network.
fn card(offers: &[Offer], nth: usize) -> usize {
    let network = |index: usize| (&offers[index].fabric, offers[index].address_format);
    let is_first = |index: usize| {
        (0..index).all(|earlier| offers[earlier].interface != offers[index].interface)
    };
    let cards: Vec<_> = (0..offers.len())
        .filter(|&index| network(index) == network(0) && is_first(index))
        .collect();
    cards[nth % cards.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interface_is_one_that_other_pes_can_reach() {
        let all = [
            ("docker0", "172.17.0.1"),
            ("eth0", "fd00::1"),
            ("eth0", "10.0.0.1"),
            ("eth1", "10.1.0.1"),
            ("lo", "::1"),
            ("lo", "127.0.0.1"),
        ];
        let best = |one_host, joined: &str| {
            let interfaces = all.iter().map(|(name, address)| (*name, address.parse().ok()));
            all[best_interface(interfaces, one_host, joined.parse().ok())].1
        };
        assert_eq!(best(false, ""), "10.0.0.1");
        assert_eq!(best(false, "127.0.0.1"), "10.0.0.1");
        assert_eq!(best(false, "::ffff:10.1.0.1"), "10.1.0.1");
        assert_eq!(best(false, "fd00::1"), "fd00::1");
        assert_eq!(best(true, "10.1.0.1"), "127.0.0.1");
        assert_eq!(best(true, "::1"), "127.0.0.1");
    }
}
