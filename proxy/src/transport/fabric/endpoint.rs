//! libfabric's objects, and a thin function over each call on them.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::null_mut;

use oxshmem_core::Result;
use oxshmem_core::system::random_word;

use super::library::WITH_DMABUF;
use super::offer::Offer;
use super::sys::*;
use crate::transport::traits::GpuRange;

/// Room for the address of an endpoint of any provider.
pub type Address = [u8; 128];

/// How many completions the queue holds.
const COMPLETIONS: usize = 2048;

/// What an operation does.
#[derive(Clone, Copy, Debug)]
pub enum Verb {
    /// With `delivered`, it completes only once the peer has the data.
    Send {
        tag: u64,
        delivered: bool,
    },
    /// From any peer.
    Receive {
        tag: u64,
    },
    /// It completes once the data is visible at the peer.
    Write(Remote),
    Read(Remote),
    /// Finds the oldest message that no receive has matched, and fails if there is none.
    Peek,
    /// Drops such a message.
    Discard {
        tag: u64,
    },
}

/// How a peer's registered memory is named.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Remote {
    pub address: u64,
    pub key: u64,
}

/// What a receive or a peek has found.
#[derive(Clone, Copy, Default)]
pub struct Found {
    pub len: usize,
    pub tag: Option<u64>,
}

/// How an operation ended. An error is its number.
pub struct Completion {
    pub context: Context,
    pub outcome: Result<Found, c_int>,
}

/// Registered memory. It is dropped before its domain closes.
pub struct Region {
    mr: *mut fid_mr,
    /// How peers name its first byte.
    pub remote: Remote,
    _dmabuf: Option<(OwnedFd, u64)>,
}

/// A reliable endpoint without connections, and one queue for all its completions.
pub struct Endpoint {
    pub offer: Offer,
    fabric: *mut fid_fabric,
    domain: *mut fid_domain,
    cq: *mut fid_cq,
    av: *mut fid_av,
    ep: *mut fid_ep,
}

/// Calls a function in one of an object's tables, with the object as its first argument.
macro_rules! call {
    ($object:expr, $($table:ident).+ => $function:ident($($argument:expr),*)) => {
        ((*(*$object).$($table).+).$function)($object.cast(), $($argument),*)
    };
}

impl Endpoint {
    /// Opens an endpoint for a job of `pes`.
    pub fn open(offer: Offer, pes: usize) -> Result<Self> {
        let (library, info, none) = (offer.library, offer.info, null_mut::<c_void>());
        let (fabric, domain, cq, av, ep) =
            (none.cast(), none.cast(), none.cast(), none.cast(), none.cast());
        let mut new = Self { offer, fabric, domain, cq, av, ep };
        let mut cq = zeroed!(fi_cq_attr { size: COMPLETIONS, format: FI_CQ_FORMAT_TAGGED });
        let mut av = zeroed!(fi_av_attr { count: pes });
        let check = |call, status| library.check(call, status);
        // SAFETY: each object is used only once the call that opens it has succeeded.
        unsafe {
            check("fi_fabric", (library.fabric)((*info).fabric_attr, &mut new.fabric, none))?;
            check("fi_domain", call!(new.fabric, ops => domain(info, &mut new.domain, none)))?;
            check("fi_cq_open", call!(new.domain, ops => cq_open(&mut cq, &mut new.cq, none)))?;
            check("fi_av_open", call!(new.domain, ops => av_open(&mut av, &mut new.av, none)))?;
            check("fi_endpoint", call!(new.domain, ops => endpoint(info, &mut new.ep, none)))?;
            check("fi_ep_bind", call!(new.ep, fid.ops => bind(new.av.cast(), 0)))?;
            check("fi_ep_bind", call!(new.ep, fid.ops => bind(new.cq.cast(), FI_SEND | FI_RECV)))?;
            check("fi_enable", call!(new.ep, fid.ops => control(FI_ENABLE, none)))?;
        }
        Ok(new)
    }

    pub fn address(&self) -> Result<Address> {
        let (mut address, mut len) = ([0; size_of::<Address>()], size_of::<Address>());
        // SAFETY: the buffer has that length.
        let status =
            unsafe { call!(self.ep, cm => getname(address.as_mut_ptr().cast(), &mut len)) };
        self.offer.library.check("fi_getname", status).map(|()| address)
    }

    /// Adds a peer, whose address has this endpoint's format, and gives the number that names it.
    pub fn insert(&mut self, address: &Address) -> Result<u64> {
        let (aligned, mut peer) = (bytemuck::cast::<_, [u64; 16]>(*address), 0);
        // SAFETY: the buffer is longer than any address.
        let count = unsafe {
            call!(self.av, ops => insert(aligned.as_ptr().cast(), 1, &mut peer, 0, null_mut()))
        };
        self.offer.library.check("fi_av_insert", if count == 0 { -libc::EINVAL } else { count })?;
        Ok(peer)
    }

    /// Registers host or `gpu` memory for the operations in `access`. Unless the provider picks the
    /// key, it is a random one.
    ///
    /// # Safety
    /// The range stays mapped until the region is dropped.
    pub unsafe fn register(
        &mut self,
        (start, len): (*mut u8, usize),
        access: u64,
        gpu: Option<GpuRange>,
    ) -> Result<Region> {
        let (offer, range) = (&self.offer, libc::iovec { iov_base: start.cast(), iov_len: len });
        let requested_key = if offer.demands(FI_MR_PROV_KEY) {
            0
        } else {
            random_word()? >> (64 - 8 * offer.key_bytes)
        };
        let mr_iov = (&raw const range).cast();
        let mut attributes = zeroed!(fi_mr_attr { mr_iov, iov_count: 1, access, requested_key });
        if let Some(gpu) = &gpu {
            attributes.iface = if gpu.is_amd { FI_HMEM_ROCR } else { FI_HMEM_CUDA };
            attributes.device = gpu.ordinal as u64;
        }
        let exported =
            gpu.and_then(|gpu| gpu.dmabuf).filter(|_| offer.library.version >= WITH_DMABUF);
        let dmabuf = exported.as_ref().map(|(file, offset)| {
            let base_addr = start.wrapping_sub(*offset as usize).cast();
            fi_mr_dmabuf { fd: file.as_raw_fd(), offset: *offset, len, base_addr }
        });
        let flags = dmabuf.as_ref().map_or(0, |dmabuf| {
            attributes.mr_iov = std::ptr::from_ref(dmabuf).cast();
            FI_MR_DMABUF
        });
        let (mut mr, check) = (null_mut(), |call, status| offer.library.check(call, status));
        // SAFETY: the caller's promise.
        unsafe {
            check("fi_mr_regattr", call!(self.domain, mr => regattr(&attributes, flags, &mut mr)))?;
            let address = if offer.demands(FI_MR_VIRT_ADDR) { start.addr() as u64 } else { 0 };
            let mut region = Region { mr, remote: Remote { address, key: 0 }, _dmabuf: exported };
            if offer.demands(FI_MR_ENDPOINT) {
                check("fi_mr_bind", call!(mr, fid.ops => bind(self.ep.cast(), 0)))?;
                check("fi_mr_enable", call!(mr, fid.ops => control(FI_ENABLE, null_mut())))?;
            }
            region.remote.key = (*mr).key;
            Ok(region)
        }
    }

    /// Sends a copy of `data`, which is no longer than the offer allows, with no completion. Gives 0
    /// or an error number below it.
    pub fn inject(&mut self, peer: u64, tag: u64, data: &[u8]) -> isize {
        // SAFETY: the data is read during the call.
        unsafe { call!(self.ep, tagged => inject(data.as_ptr().cast(), data.len(), peer, tag)) }
    }

    /// Starts an operation on `local`, which lies in `region` if that is given. Gives 0 or an error
    /// number below it.
    ///
    /// # Safety
    /// The memory, and the `fi_context2` at `context`, are left to libfabric until the completion.
    pub unsafe fn post(
        &mut self,
        (verb, addr): (Verb, u64),
        (local, region): (libc::iovec, Option<&Region>),
        context: Context,
    ) -> isize {
        // SAFETY: a region is live.
        let mut descriptor = region.map_or(null_mut(), |region| unsafe { (*region.mr).mem_desc });
        let (msg_iov, desc, iov_count, data) = (&raw const local, &raw mut descriptor, 1, 0);
        let tagged =
            |tag| fi_msg_tagged { msg_iov, desc, iov_count, addr, tag, ignore: 0, context, data };
        let range = |at: Remote| fi_rma_iov { addr: at.address, len: local.iov_len, key: at.key };
        let rma = |rma_iov: *const fi_rma_iov| fi_msg_rma {
            msg_iov,
            desc,
            iov_count,
            addr,
            rma_iov,
            rma_iov_count: 1,
            context,
            data,
        };
        let (sent, visible) = (FI_COMPLETION, FI_COMPLETION | FI_DELIVERY_COMPLETE);
        // SAFETY: the caller's promise. Without the mode `FI_ASYNC_IOV`, the lists are read during
        // the call.
        unsafe {
            match verb {
                Verb::Send { tag, delivered } => {
                    call!(self.ep, tagged => sendmsg(&tagged(tag), if delivered { visible } else { sent }))
                }
                Verb::Receive { tag } => call!(self.ep, tagged => recvmsg(&tagged(tag), sent)),
                Verb::Peek => {
                    let any = fi_msg_tagged { ignore: self.offer.tag_mask, ..tagged(0) };
                    call!(self.ep, tagged => recvmsg(&any, sent | FI_PEEK))
                }
                Verb::Discard { tag } => {
                    call!(self.ep, tagged => recvmsg(&tagged(tag), sent | FI_PEEK | FI_DISCARD))
                }
                Verb::Write(to) => call!(self.ep, rma => writemsg(&rma(&range(to)), visible)),
                Verb::Read(from) => call!(self.ep, rma => readmsg(&rma(&range(from)), sent)),
            }
        }
    }

    /// Lets the provider make progress, and appends what has completed.
    pub fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<()> {
        let mut entries = [const { MaybeUninit::<fi_cq_tagged_entry>::uninit() }; 32];
        // SAFETY: libfabric fills as many entries as it says, and no more than there are.
        unsafe {
            match call!(self.cq, ops => read(entries.as_mut_ptr().cast(), entries.len())) {
                count @ 0.. => completions.extend(entries[..count as usize].iter().map(|entry| {
                    let entry = entry.assume_init_ref();
                    let found = Found { len: entry.len, tag: Some(entry.tag) };
                    Completion { context: entry.op_context, outcome: Ok(found) }
                })),
                status if status == -FI_EAGAIN => {}
                status if status == -FI_EAVAIL => {
                    let mut entry: fi_cq_err_entry = std::mem::zeroed();
                    if call!(self.cq, ops => readerr(&mut entry, 0)) > 0 {
                        let (context, outcome) = (entry.op_context, Err(entry.err));
                        completions.push(Completion { context, outcome });
                    }
                }
                status => return self.offer.library.check("fi_cq_read", status as c_int),
            }
        }
        Ok(())
    }

    /// Closes everything. It calls `free` when no operation is under way, and regions can still close.
    pub fn close(mut self, free: impl FnOnce()) {
        let ep = std::mem::take(&mut self.ep);
        // SAFETY: it is open, and is not used again.
        unsafe { call!(ep, fid.ops => close()) };
        free();
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        let objects: [*mut fid; 5] = [
            self.ep.cast(),
            self.av.cast(),
            self.cq.cast(),
            self.domain.cast(),
            self.fabric.cast(),
        ];
        for object in objects.into_iter().filter(|object| !object.is_null()) {
            // SAFETY: it is open, and those that depend on it have been closed.
            unsafe { call!(object, ops => close()) };
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: it is open, and so is its domain.
        unsafe { call!(self.mr, fid.ops => close()) };
    }
}
