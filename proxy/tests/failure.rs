//! A failure that may leave a transfer half begun ends the job before any caller gets its buffer back.

use std::alloc::{Layout, alloc_zeroed};
use std::sync::{Arc, OnceLock, Weak, mpsc};

use oxshmem_core::segment::{Addr, MemoryKind, Segments};
use oxshmem_core::{Error, ErrorKind, Result};
use oxshmem_proxy::{Config, ContextId, GpuMemory, GpuOp, Local, MAILBOX_BYTES, Proxy, RemoteOp};

/// A GPU that refuses every copy.
struct Refusing(ErrorKind);

// SAFETY: it completes nothing, and copies within a GPU use no staging memory.
unsafe impl GpuMemory for Refusing {
    fn staging(&mut self) -> *mut u8 {
        std::ptr::dangling_mut()
    }

    unsafe fn copy(&mut self, _: Local, _: Local, _: usize) -> Result<u64> {
        Err(Error::new(self.0, "no copy"))
    }

    fn copy_done(&mut self, _: u64) -> Result<bool> {
        Ok(false)
    }

    unsafe fn execute(&mut self, _: &[GpuOp]) -> Result<usize> {
        Ok(0)
    }

    fn executed(&mut self, _: &mut Vec<u64>) -> Result<u64> {
        Ok(0)
    }
}

#[test]
fn a_refused_transfer_is_fatal_before_other_threads_see_the_end() {
    for kind in [ErrorKind::Gpu, ErrorKind::OutOfMemory] {
        let segments = Arc::new(Segments::default());
        // SAFETY: nothing follows the GPU's addresses, and a mailbox is not empty.
        let mailbox = unsafe {
            segments.add(MemoryKind::Gpu, [1 << 60].into()).unwrap().grow(1 << 20);
            alloc_zeroed(Layout::from_size_align(MAILBOX_BYTES, 128).unwrap())
        };
        let ((report, reports), later) =
            (mpsc::channel(), Arc::new(OnceLock::<Weak<Proxy>>::new()));
        let (proxy, caller) = (Arc::clone(&later), std::thread::current().id());
        let fatal = Box::new(move |error: Error| {
            // The proxy's thread may meet the refusal too, and must not be the one to end the engine.
            if std::thread::current().id() != caller {
                let stopping = || proxy.get().is_some_and(|proxy| proxy.strong_count() == 0);
                while !stopping() {
                    std::thread::yield_now();
                }
                return;
            }
            let proxy = proxy.get().and_then(Weak::upgrade).unwrap();
            report.send((error.kind(), proxy.quiet(Some(ContextId(1)), None).is_ok())).unwrap();
        });
        let mailboxes = vec![mailbox.expose_provenance()];
        let config = Config {
            me: 0,
            pes: 1,
            segments,
            node: vec![0],
            mailboxes,
            network: None,
            doorbell: None,
            fatal,
        };
        // SAFETY: the mailbox is never freed.
        let proxy = Arc::new(unsafe { Proxy::start(config) }.unwrap());
        later.set(Arc::downgrade(&proxy)).unwrap();
        proxy.attach_gpu(Box::new(Refusing(kind))).unwrap();

        let from = Local::gpu(std::ptr::without_provenance_mut(1 << 61));
        // SAFETY: nothing follows the GPU's addresses.
        let put = unsafe {
            proxy.submit(ContextId(0), 0, &RemoteOp::Put { to: Addr(0), from, len: 4096 })
        };
        assert_eq!(put.unwrap_err().kind(), kind);
        assert_eq!(reports.try_recv(), Ok((kind, true)));
        assert_eq!(proxy.quiet(None, None).unwrap_err().kind(), ErrorKind::Ended);
    }
}
