//! libfabric's constants and structures, under their C names. `bindings.rs` compares them with its
//! headers.
//!
//! Most of its calls are inline functions that go through a table in each object. A structure that
//! libfabric allocates is declared only as far as it is read, since new versions add fields at the end.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_void};

use libc::iovec;

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)+) => {
        $(pub const $name: $type = $value;)+

        #[cfg(test)]
        pub const CONSTANTS: &[(&str, u64)] = &[$((stringify!($name), $name as u64)),+];
    };
}

/// Declares structures and tables of functions. `_ name` is an entry that is never called.
macro_rules! structures {
    (
        $(struct $name:ident { $($field:ident: $type:ty),+ $(,)? })+
        tables:
        $($table:ident { $($(_ $unused:ident,)* fn $call:ident($($argument:ty),*) -> $result:ty;)+ })+
    ) => {
        $(#[repr(C)] pub struct $name { $(pub $field: $type),+ })+
        $(#[repr(C)] pub struct $table {
            size: usize,
            $($($unused: usize,)* pub $call: unsafe extern "C" fn($($argument),*) -> $result,)+
        })+

        /// Each field: its structure, its name, its offset and its size.
        #[cfg(test)]
        pub const FIELDS: &[(&str, &str, usize, usize)] = &[$($((
            stringify!($name), stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>(),
        ),)+)+];

        /// Each function: its table, its name, its offset, and the sizes of its result and arguments.
        #[cfg(test)]
        pub const FUNCTIONS: &[(&str, &str, usize, &[usize])] = &[$($((
            stringify!($table), stringify!($call), std::mem::offset_of!($table, $call),
            &[size_of::<$result>(), $(size_of::<$argument>()),*],
        ),)+)+];
    };
}

constants! {
    FI_RMA: u64 = 1 << 2;
    FI_TAGGED: u64 = 1 << 3;
    FI_READ: u64 = 1 << 8;
    FI_WRITE: u64 = 1 << 9;
    FI_RECV: u64 = 1 << 10;
    FI_SEND: u64 = 1 << 11;
    FI_REMOTE_READ: u64 = 1 << 12;
    FI_REMOTE_WRITE: u64 = 1 << 13;
    FI_PEEK: u64 = 1 << 19;
    FI_COMPLETION: u64 = 1 << 24;
    FI_DELIVERY_COMPLETE: u64 = 1 << 28;
    FI_MR_DMABUF: u64 = 1 << 40;
    FI_HMEM: u64 = 1 << 47;
    FI_CONTEXT2: u64 = 1 << 52;
    FI_DISCARD: u64 = 1 << 58;
    FI_CONTEXT: u64 = 1 << 59;
    FI_ORDER_SAS: u64 = 1 << 8;
    FI_ADDR_UNSPEC: u64 = u64::MAX;
    FI_MR_LOCAL: c_int = 1 << 2;
    FI_MR_VIRT_ADDR: c_int = 1 << 4;
    FI_MR_ALLOCATED: c_int = 1 << 5;
    FI_MR_PROV_KEY: c_int = 1 << 6;
    FI_MR_ENDPOINT: c_int = 1 << 9;
    FI_MR_HMEM: c_int = 1 << 10;
    FI_HMEM_CUDA: c_int = 1;
    FI_HMEM_ROCR: c_int = 2;
    FI_SOCKADDR_IN: u32 = 2;
    FI_SOCKADDR_IN6: u32 = 3;
    FI_EP_RDM: c_int = 3;
    FI_THREAD_DOMAIN: c_int = 3;
    FI_PROGRESS_MANUAL: c_int = 2;
    FI_RM_ENABLED: c_int = 2;
    FI_CQ_FORMAT_TAGGED: c_int = 4;
    FI_ENABLE: c_int = 6;
    FI_EAGAIN: isize = 11;
    FI_EAVAIL: isize = 259;
}

pub type Context = *mut c_void;

structures! {
    struct fi_info {
        next: *mut fi_info, caps: u64, mode: u64, addr_format: u32, src_addrlen: usize,
        dest_addrlen: usize, src_addr: *mut c_void, dest_addr: *mut c_void, handle: *mut fid,
        tx_attr: *mut fi_tx_attr, rx_attr: *mut fi_rx_attr, ep_attr: *mut fi_ep_attr,
        domain_attr: *mut fi_domain_attr, fabric_attr: *mut fi_fabric_attr,
    }
    struct fi_tx_attr {
        caps: u64, mode: u64, op_flags: u64, msg_order: u64, comp_order: u64, inject_size: usize,
    }
    struct fi_rx_attr { caps: u64, mode: u64, op_flags: u64, msg_order: u64 }
    struct fi_ep_attr {
        r#type: c_int, protocol: u32, protocol_version: u32, max_msg_size: usize,
        msg_prefix_size: usize, max_order_raw_size: usize, max_order_war_size: usize,
        max_order_waw_size: usize, mem_tag_format: u64,
    }
    struct fi_domain_attr {
        domain: *mut fid_domain, name: *mut c_char, threading: c_int, control_progress: c_int,
        data_progress: c_int, resource_mgmt: c_int, av_type: c_int, mr_mode: c_int,
        mr_key_size: usize,
    }
    struct fi_fabric_attr { fabric: *mut fid_fabric, name: *mut c_char, prov_name: *mut c_char }

    struct fid { fclass: usize, context: Context, ops: *const fi_ops }
    struct fid_fabric { fid: fid, ops: *const fi_ops_fabric }
    struct fid_domain { fid: fid, ops: *const fi_ops_domain, mr: *const fi_ops_mr }
    struct fid_av { fid: fid, ops: *const fi_ops_av }
    struct fid_cq { fid: fid, ops: *const fi_ops_cq }
    struct fid_mr { fid: fid, mem_desc: *mut c_void, key: u64 }
    struct fid_ep {
        fid: fid, ops: *const c_void, cm: *const fi_ops_cm, msg: *const c_void,
        rma: *const fi_ops_rma, tagged: *const fi_ops_tagged,
    }

    struct fi_context2 { internal: [usize; 8] }
    struct fi_av_attr {
        r#type: c_int, rx_ctx_bits: c_int, count: usize, ep_per_node: usize, name: *const c_char,
        map_addr: *mut c_void, flags: u64,
    }
    struct fi_cq_attr {
        size: usize, flags: u64, format: c_int, wait_obj: c_int, signaling_vector: c_int,
        wait_cond: c_int, wait_set: *mut c_void,
    }
    struct fi_cq_tagged_entry {
        op_context: Context, flags: u64, len: usize, buf: *mut c_void, data: u64, tag: u64,
    }
    struct fi_cq_err_entry {
        op_context: Context, flags: u64, len: usize, buf: *mut c_void, data: u64, tag: u64,
        olen: usize, err: c_int, prov_errno: c_int, err_data: *mut c_void, err_data_size: usize,
        src_addr: u64,
    }
    struct fi_mr_attr {
        mr_iov: *const c_void, iov_count: usize, access: u64, offset: u64, requested_key: u64,
        context: Context, auth_key_size: usize, auth_key: *mut u8, iface: c_int, device: u64,
        hmem_data: *mut c_void, page_size: usize, base_mr: *const fid_mr, sub_mr_cnt: usize,
    }
    struct fi_mr_dmabuf { fd: c_int, offset: u64, len: usize, base_addr: *mut c_void }
    struct fi_msg_tagged {
        msg_iov: *const iovec, desc: *mut *mut c_void, iov_count: usize, addr: u64, tag: u64,
        ignore: u64, context: Context, data: u64,
    }
    struct fi_rma_iov { addr: u64, len: usize, key: u64 }
    struct fi_msg_rma {
        msg_iov: *const iovec, desc: *mut *mut c_void, iov_count: usize, addr: u64,
        rma_iov: *const fi_rma_iov, rma_iov_count: usize, context: Context, data: u64,
    }

    tables:
    fi_ops {
        fn close(*mut fid) -> c_int;
        fn bind(*mut fid, *mut fid, u64) -> c_int;
        fn control(*mut fid, c_int, *mut c_void) -> c_int;
    }
    fi_ops_fabric {
        fn domain(*mut fid_fabric, *mut fi_info, *mut *mut fid_domain, Context) -> c_int;
    }
    fi_ops_domain {
        fn av_open(*mut fid_domain, *mut fi_av_attr, *mut *mut fid_av, Context) -> c_int;
        fn cq_open(*mut fid_domain, *mut fi_cq_attr, *mut *mut fid_cq, Context) -> c_int;
        fn endpoint(*mut fid_domain, *mut fi_info, *mut *mut fid_ep, Context) -> c_int;
    }
    fi_ops_mr {
        _ reg, _ regv, fn regattr(*mut fid, *const fi_mr_attr, u64, *mut *mut fid_mr) -> c_int;
    }
    fi_ops_av {
        fn insert(*mut fid_av, *const c_void, usize, *mut u64, u64, Context) -> c_int;
    }
    fi_ops_cq {
        fn read(*mut fid_cq, *mut fi_cq_tagged_entry, usize) -> isize;
        _ readfrom, fn readerr(*mut fid_cq, *mut fi_cq_err_entry, u64) -> isize;
    }
    fi_ops_cm {
        _ setname, fn getname(*mut fid, *mut c_void, *mut usize) -> c_int;
    }
    fi_ops_tagged {
        _ recv, _ recvv, fn recvmsg(*mut fid_ep, *const fi_msg_tagged, u64) -> isize;
        _ send, _ sendv, fn sendmsg(*mut fid_ep, *const fi_msg_tagged, u64) -> isize;
        fn inject(*mut fid_ep, *const c_void, usize, u64, u64) -> isize;
    }
    fi_ops_rma {
        _ read, _ readv, fn readmsg(*mut fid_ep, *const fi_msg_rma, u64) -> isize;
        _ write, _ writev, fn writemsg(*mut fid_ep, *const fi_msg_rma, u64) -> isize;
    }
}

/// A structure of this file, with every field 0 or null.
macro_rules! zeroed {
    ($name:ident { $($field:ident $(: $value:expr)?),* }) => {
        // SAFETY: its fields are integers and raw pointers.
        $name { $($field $(: $value)?,)* ..unsafe { std::mem::zeroed() } }
    };
}
pub(super) use zeroed;
