//! The memory behind `symm_mem.set_backend("OXSHMEM")`, as C functions for `torch/_symmetric.cpp`.
//!
//! PyTorch allocates with no group and frees at any time, so a block is in no symmetric heap, and only
//! its rendezvous is collective. PyTorch's pools call under their own lock, so these functions never
//! take the interpreter's.

mod block;
mod shared;

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int, c_void};

use oxshmem::Result;
use oxshmem::sys::Runtime;
use parking_lot::Mutex;

use block::{Card, Mapping};
use shared::{Handshake, Shared};

/// One of PyTorch's allocations. Fields drop in order.
pub struct Block {
    /// One for each rendezvous. C++ keeps their addresses.
    #[allow(clippy::vec_box)]
    shared: Mutex<Vec<Box<Shared>>>,
    own: Mapping,
    card: &'static Card,
    /// As asked for.
    bytes: usize,
}

impl Block {
    /// Collective: maps every PE's block, from `offset` on. The result lasts as long as the block.
    pub fn share(&self, rt: &Runtime, offset: usize, pad_bytes: usize) -> Result<usize> {
        let shared = Shared::new(rt, (self.card, &self.own), (offset, self.bytes), pad_bytes)?;
        let shared = Box::new(shared);
        let address = &raw const *shared as usize;
        self.shared.lock().push(shared);
        Ok(address)
    }
}

/// Null, or an error's text, which lasts until this thread's next.
type Failure = *const c_char;

#[repr(C)]
pub struct Calls {
    allocate: extern "C" fn(c_int, usize, &mut *mut Block, &mut usize) -> Failure,
    release: extern "C" fn(Box<Block>),
    handshake: unsafe extern "C" fn(&Shared, &Handshake, *mut c_void) -> Failure,
}

pub static CALLS: Calls = Calls { allocate, release, handshake };

fn failure(outcome: Result<()>) -> Failure {
    thread_local!(static TEXT: RefCell<CString> = RefCell::default());
    let Err(error) = outcome else { return std::ptr::null() };
    TEXT.set(CString::new(error.to_string()).unwrap_or_default());
    TEXT.with_borrow(|text| text.as_ptr())
}

extern "C" fn allocate(
    gpu: c_int,
    bytes: usize,
    block: &mut *mut Block,
    address: &mut usize,
) -> Failure {
    failure(Card::open(gpu as usize).and_then(|card| {
        let own = card.create(bytes)?;
        *address = own.chunk.address();
        *block = Box::into_raw(Box::new(Block { shared: Mutex::default(), own, card, bytes }));
        Ok(())
    }))
}

/// The driver keeps the memory for as long as another rank maps it.
extern "C" fn release(block: Box<Block>) {
    // Kernels may still use it. If the GPU has failed, or the process is ending, it stays mapped.
    if block.card.gpu.synchronize().is_err() {
        std::mem::forget(block);
    }
}

/// # Safety
/// As for [`Shared::queue`].
unsafe extern "C" fn handshake(shared: &Shared, call: &Handshake, stream: *mut c_void) -> Failure {
    // SAFETY: the caller's promise.
    failure(unsafe { shared.queue(*call, stream) })
}
