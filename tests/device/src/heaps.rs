//! The symmetric heap across processes on the AMD mocks, on both kinds of handle.

use oxshmem::sys::{CallKind, Runtime, Tag};
use oxshmem::{Job, Result};
use oxshmem_device::Gpu;

use crate::mocks::{assert_clean, fail_each_call, machine};

const HEAPS: [&str; 2] = ["ipc", "vmem"];

/// Grows a heap by each of `sizes`. Every PE writes to the end of each allocation on the PEs that
/// `maps` says it reaches, and checks what the others wrote to its own.
fn exchange(rt: &Runtime, sizes: &[usize], maps: impl Fn(usize, usize) -> bool) -> Result<()> {
    let (me, pes, tag) = (rt.me(), rt.pes(), Tag::new(CallKind::OpenHeap, 0, 0));
    let opened = Gpu::select(me).and_then(|gpu| Ok((gpu.backing()?, gpu)));
    let (backing, gpu) = rt.world().agree(tag, opened)?;
    let heap = rt.open_heap(backing)?;
    for &bytes in sizes {
        let words = heap.alloc(&rt.world(), bytes, 8, true)?.after(bytes - 8 * pes);
        let word = |from: usize, to: usize| (bytes + from * 100 + to) as u64;
        let written = (0..pes).try_for_each(|pe| {
            let mapped = rt.segment(words).mapped(words.offset() + 8 * me, pe);
            assert_eq!(mapped.is_some(), maps(me, pe), "from PE {me} to PE {pe}");
            let value = word(me, pe);
            let from = (&raw const value).expose_provenance();
            // SAFETY: the word is within the allocation.
            mapped.map_or(Ok(()), |to| unsafe { gpu.copy(to.addr(), from, 8) })
        });
        rt.world().agree(tag, written)?;
        let mut seen = vec![1u64; pes];
        let to = seen.as_mut_ptr().expose_provenance();
        // SAFETY: both ranges hold a word for each PE.
        rt.world().agree(tag, unsafe { gpu.copy(to, rt.local_address(words), 8 * pes) })?;
        let expected = (0..pes).map(|pe| if maps(pe, me) { word(pe, me) } else { 0 });
        assert_eq!(seen, expected.collect::<Vec<_>>());
    }
    Ok(())
}

fn in_job(body: impl FnOnce(&Runtime) -> Result<()>) -> Result<()> {
    let job = Job::join().unwrap();
    // SAFETY: these jobs allocate nothing through the safe API.
    let result = body(unsafe { oxshmem::sys::runtime(&job) });
    job.finish().unwrap();
    result
}

#[test]
fn a_heap_grows_on_eight_gpus_of_which_some_are_hidden_or_unreachable() {
    type Maps = fn(usize, usize) -> bool;
    let cases: [(&str, &str, Maps, &str); 3] = [
        ("MOCK_HIDDEN", "", |_, _| true, ""),
        ("MOCK_HIDDEN", "others", |from, to| from == to, "unset ROCR_VISIBLE_DEVICES"),
        (
            "MOCK_UNREACHABLE",
            "2,7",
            |from, to| from == to || (from % 5 != 2 && to % 5 != 2),
            "XGMI",
        ),
    ];
    for heap in HEAPS {
        for (name, value, maps, fix) in cases {
            let body = || in_job(|rt| exchange(rt, &[4096, 3 << 20, 9 << 20], maps)).unwrap();
            machine(8, 6, heap).env(name, value).inspect(body, |outcome| {
                assert_clean(&outcome);
                let warnings = outcome.stderr.matches("oxshmem: warning").count();
                assert_eq!(warnings, usize::from(!fix.is_empty()), "{outcome}");
                assert!(outcome.stderr.contains(fix), "{outcome}");
            });
        }
    }
}

#[test]
fn puts_gets_and_atomics_reach_hidden_and_unreachable_gpus() {
    let body = |world: &oxshmem::World<'_>| {
        let (me, pes, gpu, ctx) = (world.pe(), world.pes(), world.gpu()?, world.ctx()?);
        let (count, len) = (gpu.atomic(0u64)?, 40_000);
        let blocks = gpu.alloc::<u64>(pes * len)?;
        let block = |from: usize, to: usize| (0..len).map(move |i| (i * 64 + from * 8 + to) as u64);
        for pe in 0..pes {
            let sent: Vec<u64> = block(me, pe).collect();
            ctx.put(blocks.view(me * len..(me + 1) * len), &sent[..], pe)?;
            ctx.atomic_add(&count, 1, pe)?;
        }
        world.barrier()?;
        let (right, mut seen) = (world.ring(1), vec![0; pes * len]);
        ctx.get(&mut seen[..], &blocks, right)?;
        assert!(seen.into_iter().eq((0..pes).flat_map(|from| block(from, right))));
        assert_eq!(count.load()?, pes as u64);
        Ok(())
    };
    for heap in HEAPS {
        for (name, value) in [("MOCK_HIDDEN", "others"), ("MOCK_UNREACHABLE", "2,7")] {
            let launch = machine(8, 6, heap).env(name, value);
            launch.inspect(|| oxshmem::run(body).unwrap(), |outcome| assert_clean(&outcome));
        }
    }
}

#[test]
fn a_heap_that_runs_out_on_every_pe_stays_usable() {
    for heap in HEAPS {
        let body = |rt: &Runtime| {
            let heap = rt.open_heap(Gpu::select(rt.me())?.backing()?)?;
            let error = heap.alloc(&rt.world(), 5 << 30, 8, false).unwrap_err();
            assert_eq!(error.kind(), oxshmem::ErrorKind::OutOfMemory, "{error}");
            heap.alloc(&rt.world(), 4096, 8, true).map(drop)
        };
        machine(3, 6, heap).inspect(|| in_job(body).unwrap(), |outcome| assert_clean(&outcome));
    }
}

#[test]
fn a_programs_buffer_becomes_symmetric_on_virtual_memory() {
    for kind in HEAPS {
        let body = |rt: &Runtime| {
            let (gpu, world, right) = (Gpu::select(rt.me())?, rt.world(), (rt.me() + 1) % rt.pes());
            let (heap, own) = (rt.open_heap(gpu.backing()?)?, gpu.backing()?);
            let (bytes, mut word) = (own.granule(), rt.me());
            let (range, at) = (own.reserve(bytes)?, (&raw mut word).expose_provenance());
            // SAFETY: the range is new.
            let buffer = unsafe { own.create(bytes, range.as_ref().map(|range| range.address())) }?;
            let adopted = heap.adopt(&world, buffer.address(), bytes, None);
            if kind == "ipc" {
                assert!(adopted.unwrap_err().to_string().contains("OXSHMEM_AMD_HEAP=vmem"));
                return Ok(());
            }
            let addr = adopted?;
            // SAFETY: each copy is of one word, and nothing names `addr` once it is disowned.
            unsafe {
                gpu.copy(rt.segment(addr).mapped(addr.offset(), right).unwrap().addr(), at, 8)?;
                assert!(heap.free(&world, addr).unwrap_err().to_string().contains("unregister"));
                heap.disown(&world, addr)?;
                gpu.copy(at, buffer.address(), 8)?;
            }
            assert_eq!((word + 1) % rt.pes(), rt.me());
            Ok(())
        };
        machine(3, 6, kind).inspect(|| in_job(body).unwrap(), |outcome| assert_clean(&outcome));
    }
}

fn fail_each_call_of_one_pe(heap: &str) {
    let launch = machine(2, 6, heap).env("MOCK_GPUS", "2").env("MOCK_FAIL_RANK", "1");
    fail_each_call(&launch, 2, || in_job(|rt| exchange(rt, &[4096, 3 << 20], |_, _| true)));
}

#[test]
fn each_failing_call_is_an_error_on_every_pe_on_ipc_handles() {
    fail_each_call_of_one_pe("ipc");
}

#[test]
fn each_failing_call_is_an_error_on_every_pe_on_virtual_memory() {
    fail_each_call_of_one_pe("vmem");
}

#[test]
fn each_failing_call_in_opening_the_gpu_is_an_error_on_every_pe() {
    let launch = machine(2, 6, "ipc").env("MOCK_GPUS", "2").env("MOCK_FAIL_RANK", "1");
    fail_each_call(&launch, 2, || {
        let job = Job::join().unwrap();
        job.gpu().map(drop).and(job.finish())
    });
}
