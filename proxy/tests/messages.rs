//! What crosses the network, counted through MPI's profiling interface, and what a stuck target costs.
#![cfg(feature = "mpi")]

#[allow(dead_code, reason = "each test program uses a part")]
mod rig;
#[path = "rig/sends.rs"]
mod sends;

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use mpi::ffi;
use oxshmem_core::Result;
use oxshmem_core::segment::Addr;
use oxshmem_proxy::{Activity, ContextId, INLINE_BYTES, RemoteOp, RequestSource, Submitter};
use rig::{HOST, Pe, Reach, add, local};

const CONTEXT: ContextId = ContextId(0);
const WORD: Addr = Addr::new(HOST, 0);
const DATA: Addr = Addr::new(HOST, 64);
const INCREMENT: RemoteOp = RemoteOp::Atomic { at: WORD, amo: add(1), result: None };

/// A barrier that the engine has no part in.
fn mpi_barrier() {
    // SAFETY: the rig has started MPI.
    unsafe { ffi::MPI_Barrier(ffi::RSMPI_COMM_WORLD) };
}

/// The messages that this PE sends while PE 0 does `work`, and PE 1 waits for its word to reach `value`.
fn count(pe: &Pe, value: u64, work: impl FnOnce()) -> usize {
    mpi_barrier();
    let before = sends::count();
    mpi_barrier();
    if pe.me == 0 {
        work();
    } else {
        pe.until(|| pe.word(WORD) >= value);
    }
    mpi_barrier();
    sends::count() - before
}

#[test]
fn signals_are_one_message_and_small_operations_share_them() {
    Reach::Mpi("messages").run(2, |pe| {
        let mut bytes = vec![1; INLINE_BYTES];
        let from = local(&mut bytes, false);
        // SAFETY: every source is `bytes`, which outlives the test.
        let submit = |op| drop(unsafe { pe.submit(CONTEXT, 1, op) });
        pe.proxy.relax(CONTEXT);

        let signal =
            RemoteOp::PutSignal { to: DATA, from, len: INLINE_BYTES, signal: WORD, amo: add(1) };
        assert_eq!(count(pe, 1, || submit(signal)), [1, 0][pe.me]);

        let fenced = || {
            for _ in 0..20_000 {
                submit(RemoteOp::Put { to: DATA, from, len: 8 });
                pe.proxy.fence(CONTEXT);
                submit(INCREMENT);
            }
        };
        // Nothing flushes the last batch but the proxy thread, which also sends a partly filled one
        // each time that it wakes; so the bound is generous.
        assert!(count(pe, 20_001, fenced) < 2_000);
    });
}

#[test]
fn where_sends_are_costly_a_medium_put_is_copied_into_its_messages() {
    Reach::Mpi("messages").run(2, |pe| {
        sends::SLOW.store(true, SeqCst);
        let mut signals = 0;
        // Gives the messages that it took, and whether the source was free at once.
        let mut put = |len: usize| {
            signals += 1;
            let mut bytes = Vec::from_iter((0..len).map(|at| (at / 251 + len) as u8));
            let (from, mut is_free) = (local(&mut bytes, false), false);
            let sent = count(pe, signals, || {
                let op = RemoteOp::PutSignal { to: DATA, from, len, signal: WORD, amo: add(1) };
                // SAFETY: the source is kept until its ticket is done.
                let ticket = unsafe { pe.submit(CONTEXT, 1, op) };
                is_free = ticket.was_immediate();
                pe.wait(&ticket);
            });
            let last_word = (len - 8) & !7;
            for at in (0..last_word).step_by(1000).chain([last_word]).filter(|_| pe.me == 1) {
                assert_eq!(
                    pe.word(DATA.after(at)).to_ne_bytes(),
                    bytes[at..][..8],
                    "{at} of {len}"
                );
            }
            (sent, is_free)
        };
        (0..40).for_each(|_| _ = put(8));
        let found = [INLINE_BYTES + 8, 48 << 10, 64 << 10, 96 << 10, 97 << 10].map(put);
        assert!(pe.me == 1 || found == [(1, true), (1, true), (2, true), (2, true), (2, false)]);
    });
}

static SYNCHRONOUS_SENDS: AtomicUsize = AtomicUsize::new(0);

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Issend(
    from: *const c_void,
    count: c_int,
    datatype: ffi::MPI_Datatype,
    rank: c_int,
    tag: c_int,
    comm: ffi::MPI_Comm,
    request: *mut ffi::MPI_Request,
) -> c_int {
    SYNCHRONOUS_SENDS.fetch_add(1, SeqCst);
    // SAFETY: the caller's own arguments.
    unsafe { ffi::PMPI_Issend(from, count, datatype, rank, tag, comm, request) }
}

#[test]
fn fragments_are_long_until_another_context_uses_the_same_target() {
    Reach::Mpi("messages").run(2, |pe| {
        let mut bytes = vec![7; 3 << 20];
        let (from, len) = (local(&mut bytes, false), bytes.len());
        let put = RemoteOp::PutSignal { to: DATA, from, len, signal: WORD, amo: add(1) };
        // SAFETY: the source is kept until its ticket is done.
        let complete = |ctx, op| pe.wait(&unsafe { pe.submit(ctx, 1, op) });
        // Every fragment but a transfer's last is a synchronous send.
        let early_fragments = |signals| {
            count(pe, signals, || complete(CONTEXT, put));
            SYNCHRONOUS_SENDS.swap(0, SeqCst)
        };
        let alone = early_fragments(1);
        let signal = RemoteOp::PutSignal { to: DATA, from, len: 0, signal: WORD, amo: add(1) };
        count(pe, 2, || complete(ContextId(1), signal));
        let beside_another = early_fragments(3);
        assert!(pe.me == 1 || [alone, beside_another] == [0, 2]);
        assert!(pe.me == 0 || pe.word(DATA.after(len - 8)) == u64::from_ne_bytes([7; 8]));
    });
}

/// Set to make MPI claim to be one that loses receives from any source.
static IS_MPICH_5: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Get_library_version(text: *mut c_char, len: *mut c_int) -> c_int {
    let claimed = c"MPICH Version:\t5.0.2\nMPICH Device:\tch4:ucx ofi".to_bytes_with_nul();
    // SAFETY: the caller's own arguments, and any MPI's text may be that long.
    unsafe {
        let status = ffi::PMPI_Get_library_version(text, len);
        if IS_MPICH_5.load(SeqCst) {
            text.copy_from(claimed.as_ptr().cast(), claimed.len());
        }
        status
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Irecv(
    to: *mut c_void,
    count: c_int,
    datatype: ffi::MPI_Datatype,
    rank: c_int,
    tag: c_int,
    comm: ffi::MPI_Comm,
    request: *mut ffi::MPI_Request,
) -> c_int {
    assert!(rank >= 0 || !IS_MPICH_5.load(SeqCst), "a receive from any source");
    // SAFETY: the caller's own arguments.
    unsafe { ffi::PMPI_Irecv(to, count, datatype, rank, tag, comm, request) }
}

#[test]
fn on_mpich_5_over_ucx_every_receive_names_its_source() {
    IS_MPICH_5.store(oxshmem_harness::is_pe(), SeqCst);
    Reach::Mpi("messages").run(3, |pe| {
        let signal = |target| {
            let from = local(&mut [], false);
            let op = RemoteOp::PutSignal { to: DATA, from, len: 0, signal: WORD, amo: add(1) };
            // SAFETY: it has no local memory.
            drop(unsafe { pe.submit(CONTEXT, target, op) });
        };
        (0..90).for_each(|step| signal(step % 3));
        pe.until(|| pe.word(WORD) == 90);
    });
}

static FLUSHES: AtomicUsize = AtomicUsize::new(0);
static FLUSHES_WAIT: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Win_flush(rank: c_int, window: ffi::MPI_Win) -> c_int {
    FLUSHES.fetch_add(1, SeqCst);
    while FLUSHES_WAIT.load(SeqCst) {
        std::thread::sleep(Duration::from_millis(1));
    }
    // SAFETY: the caller's own arguments.
    unsafe { ffi::PMPI_Win_flush(rank, window) }
}

#[test]
fn a_flush_that_blocks_holds_up_only_its_own_put() {
    Reach::Mpi("windows").run(2, |pe| {
        if pe.me == 1 {
            pe.until(|| pe.word(WORD) == 1);
            return;
        }
        let (mut bytes, other) = (vec![1; 1 << 20], ContextId(1));
        let put = RemoteOp::Put { to: DATA, from: local(&mut bytes, false), len: bytes.len() };
        FLUSHES_WAIT.store(true, SeqCst);
        // SAFETY: the source is kept until its ticket is done.
        let put = unsafe { pe.submit(CONTEXT, 1, put) };
        pe.until(|| FLUSHES.load(SeqCst) > 0);
        // SAFETY: it has no local memory.
        drop(unsafe { pe.submit(other, 1, INCREMENT) });
        pe.wait(&pe.proxy.quiet(Some(other), None).unwrap());
        assert!(!pe.proxy.is_done(&put));
        FLUSHES_WAIT.store(false, SeqCst);
        pe.wait(&put);
    });
}

/// Holds its PE's engine between two barriers.
struct HoldLock(bool);

impl RequestSource for HoldLock {
    fn poll(&mut self, _: &mut Submitter<'_>) -> Result<Activity> {
        if std::mem::take(&mut self.0) {
            mpi_barrier();
            mpi_barrier();
        }
        Ok(Activity::Idle)
    }
}

#[test]
fn a_stuck_target_pushes_back_and_loses_nothing() {
    const TOTAL: u64 = 200_000;
    Reach::Mpi("messages").run(2, |pe| {
        if pe.me == 1 {
            pe.proxy.attach_source(Box::new(HoldLock(true))).unwrap();
            while !pe.proxy.outstanding().contains("held up") && pe.word(WORD) == 0 {
                std::thread::sleep(Duration::from_millis(1));
            }
            assert_eq!(pe.word(WORD), 0, "a report must not wait for the engine");
            return pe.until(|| pe.word(WORD) == TOTAL);
        }
        mpi_barrier();
        // SAFETY: it has no local memory.
        let accepted =
            |_: &u64| unsafe { pe.proxy.submit(CONTEXT, 1, &INCREMENT) }.unwrap().is_some();
        let ahead = (0..TOTAL).take_while(accepted).count() as u64;
        assert!(ahead > 0 && 16 * ahead < 600 << 10, "{ahead} commands were taken");
        let report = pe.proxy.outstanding();
        assert!(report.contains("to PE 1") && report.contains("out of credit"), "{report}");
        std::thread::sleep(Duration::from_secs(1));
        mpi_barrier();
        // SAFETY: as above.
        (ahead..TOTAL).for_each(|_| drop(unsafe { pe.submit(CONTEXT, 1, INCREMENT) }));
    });
}
