//! Asks libfabric for the providers and interfaces that can do what the transport needs.

use std::ffi::{CStr, c_int};
use std::net::IpAddr;
use std::ptr::{null, null_mut};

use super::library::{Library, text};
use super::sys::*;
use crate::protocol::wire::FRAGMENT_BYTES;

/// One provider on one interface, and its modes and limits.
pub struct Offer {
    pub library: &'static Library,
    /// Our own copy.
    pub info: *mut fi_info,
    pub provider: String,
    /// The subnet, for most providers.
    pub fabric: String,
    pub interface: String,
    pub address_format: u32,
    pub address: Option<IpAddr>,
    /// The `FI_MR_` bits that it demands.
    pub mr_mode: c_int,
    pub key_bytes: usize,
    pub inject_bytes: usize,
    /// The bits of a tag that it matches.
    pub tag_mask: u64,
}

impl Offer {
    /// What `provider` offers, or with `None` what any does, in libfabric's order of preference.
    /// With `gpu`, an offer must reach GPU memory too.
    pub fn list(library: &'static Library, provider: Option<&CStr>, gpu: bool) -> Vec<Self> {
        let (mut offers, mut first) = (Vec::new(), null_mut());
        // SAFETY: libfabric allocates the hints and each result with all their attributes, and frees
        // the name with the hints.
        unsafe {
            let Some(hints) = (library.dupinfo)(null()).as_mut() else { return offers };
            hints.caps = FI_TAGGED | FI_RMA;
            hints.mode = FI_CONTEXT | FI_CONTEXT2;
            (*hints.ep_attr).r#type = FI_EP_RDM;
            (*hints.tx_attr).msg_order = FI_ORDER_SAS;
            (*hints.rx_attr).msg_order = FI_ORDER_SAS;
            let domain = &mut *hints.domain_attr;
            domain.threading = FI_THREAD_DOMAIN;
            domain.data_progress = FI_PROGRESS_MANUAL;
            // The provider then gives `FI_EAGAIN` before any of its queues overflows.
            domain.resource_mgmt = FI_RM_ENABLED;
            domain.mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
            if gpu {
                hints.caps |= FI_HMEM;
                domain.mr_mode |= FI_MR_HMEM;
            }
            // `efa` caches the registrations of local buffers only if they are left to it.
            if provider != Some(c"efa") {
                domain.mr_mode |= FI_MR_LOCAL;
            }
            (*hints.fabric_attr).prov_name =
                provider.map_or(null_mut(), |name| libc::strdup(name.as_ptr()));
            (library.getinfo)(library.interface(), null(), null(), 0, hints, &mut first);
            let mut next = first;
            while let Some(info) = next.as_ref() {
                offers.extend(Self::copy(library, info));
                next = info.next;
            }
            (library.freeinfo)(first);
            (library.freeinfo)(hints);
        }
        // A core provider's name also finds the layers over it.
        offers.retain(|offer| provider.is_none_or(|name| name.to_str() == Ok(&offer.provider)));
        offers
    }

    /// # Safety
    /// `info` is a result of `fi_getinfo`.
    unsafe fn copy(library: &'static Library, info: &fi_info) -> Option<Self> {
        // SAFETY: the caller's promise; a source address has the format that is stated.
        unsafe {
            let (endpoint, domain, fabric) =
                (&*info.ep_attr, &*info.domain_attr, &*info.fabric_attr);
            if endpoint.max_msg_size < FRAGMENT_BYTES {
                return None;
            }
            let address = match info.addr_format {
                FI_SOCKADDR_IN => (info.src_addr.cast::<libc::sockaddr_in>().as_ref())
                    .map(|address| address.sin_addr.s_addr.to_ne_bytes().into()),
                FI_SOCKADDR_IN6 => (info.src_addr.cast::<libc::sockaddr_in6>().as_ref())
                    .map(|address| address.sin6_addr.s6_addr.into()),
                _ => None,
            };
            Some(Self {
                library,
                info: (library.dupinfo)(info).as_mut()?,
                provider: text(fabric.prov_name),
                fabric: text(fabric.name),
                interface: text(domain.name),
                address_format: info.addr_format,
                address,
                mr_mode: domain.mr_mode,
                key_bytes: domain.mr_key_size.clamp(1, 8),
                inject_bytes: (*info.tx_attr).inject_size,
                tag_mask: u64::MAX >> (endpoint.mem_tag_format.leading_zeros() % 64),
            })
        }
    }

    pub fn demands(&self, mr_mode: c_int) -> bool {
        self.mr_mode & mr_mode != 0
    }

    /// Whether it runs over the kernel's TCP.
    pub fn uses_sockets(&self) -> bool {
        matches!(self.provider.split(';').next(), Some("tcp" | "net"))
    }

    /// Whether it is RxM, the layer that makes connections look like none.
    pub fn is_layered(&self) -> bool {
        self.provider.ends_with("ofi_rxm")
    }

    /// The longest send to make. Above its buffer size, RxM has the receiver read the data by RMA,
    /// which over TCP takes a round trip more, and keys that anyone can guess.
    pub fn send_bytes(&self) -> usize {
        if self.uses_sockets() && self.is_layered() { 16 << 10 } else { FRAGMENT_BYTES }
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        // SAFETY: the copy is ours.
        unsafe { (self.library.freeinfo)(self.info) }
    }
}
