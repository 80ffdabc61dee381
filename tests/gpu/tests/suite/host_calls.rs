//! The safe host API on the GPU heap, and the other kinds of memory that kernels use.

use oxshmem::gpu::{Grid, PointerKind};
use oxshmem::{Cmp, ErrorKind, Result};
use oxshmem_gpu_tests::{Card, gpu_tests};
use oxshmem_harness::Launch;

use crate::{Pe, SYNC, TRANSFERS, body, by_both_routes, prepared};

gpu_tests! {
    the_host_reaches_the_gpu_heap,
    one_word_is_exact_whoever_updates_it,
    an_exclusive_phase_waits_for_kernels,
    pinned_and_registered_memory_serve_kernels,
}

fn bytes(pe: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed((pe + len) as u64).fill(&mut bytes);
    bytes
}

fn host_calls(pe: &Pe<'_, '_>) -> Result<()> {
    const ROOM: usize = 3 << 20;
    let (ctx, array, signal) = (pe.world.ctx()?, pe.gpu.alloc::<u8>(ROOM)?, pe.gpu.atomic(0u64)?);
    let mut model = vec![0; ROOM];
    for (round, len) in (1..).zip([1, 8, 13, 300, 9000, ROOM - 9]) {
        let (view, values) = (array.view(round..round + len), bytes(pe.me, len));
        let mut buffer = pe.gpu.buffer_from(&values)?;
        match round % 2 {
            0 => ctx.put_signal_add(view, &values, &signal, 1, pe.right)?,
            _ => ctx.put_signal_add(view, &buffer, &signal, 1, pe.right)?,
        }
        signal.wait_until(Cmp::Eq, round as u64)?;
        model[round..round + len].copy_from_slice(&bytes(pe.left, len));
        assert!(array.to_vec()? == model, "after a put of {len} bytes");
        pe.world.barrier()?;
        let mut back = vec![0; len];
        buffer.write(0, &back)?;
        ctx.get(&mut back, view, pe.right)?;
        ctx.get(&mut buffer, view, pe.right)?;
        assert!(back == values && buffer.to_vec()? == values, "a get of {len} bytes");
        pe.world.barrier()?;
    }
    let (float, bits) = (pe.gpu.atomic(0.5f32)?, pe.gpu.atomic(12u32)?);
    assert_eq!(ctx.atomic_fetch_add(&float, 2.0, pe.right)?, 0.5);
    assert_eq!(ctx.atomic_fetch_xor(&bits, 5, pe.right)?, 12);
    assert_eq!(ctx.atomic_compare_swap(&bits, 9, u32::MAX, pe.right)?, 9);
    pe.world.barrier()?;
    assert_eq!((float.load()?, bits.load()?), (2.5, u32::MAX));
    Ok(())
}

fn the_host_reaches_the_gpu_heap(card: Card) {
    by_both_routes(card, &SYNC, host_calls);
}

/// The owner's host and kernel, a neighbour's, and those of a PE on another node, all at once.
fn one_word_is_exact_whoever_updates_it(card: Card) {
    prepared(card, Launch::nodes(3, 2)).run(body(&SYNC, |pe| {
        let (on_gpu, on_host) = (pe.gpu.atomic(0u64)?, pe.world.atomic(0u64)?);
        let (ctx, threads, rounds) = (pe.world.ctx()?, 70, pe.sized(20u32, 400));
        for word in [on_gpu.as_ptr(), on_host.as_ptr()] {
            pe.start("count", Grid::new(1, threads), (pe.gpu.context(), word, rounds))?;
        }
        for round in 0..100 * rounds {
            ctx.atomic_inc(&on_gpu, 0)?;
            ctx.atomic_inc(&on_host, 0)?;
            if round % 100 == 0 {
                ctx.quiet()?;
            }
        }
        let scattered = pe.gpu.atomics::<u64>(5)?;
        ctx.atomic_add_each(&scattered, (0..300).map(|i| (i % 5, i as u64 % 5, i % 3)))?;
        pe.stream.synchronize()?;
        pe.world.barrier()?;
        assert_eq!(scattered.to_vec()?, [0, 60, 120, 180, 240]);
        // The first waits for no other node, whose reply would give this node's GPUs time.
        for pes in [1, 3] {
            let (mut fetched, places) = ([9; 300], (0..300).map(|i| (i % 5, i % pes)));
            ctx.atomic_fetch_each(&mut fetched, &scattered, places)?;
            assert!(fetched.into_iter().eq((0..300).map(|i| i % 5 * 60)));
        }
        let total = u64::from(3 * rounds * (threads + 100));
        assert_eq!((ctx.atomic_fetch(&on_gpu, 0)?, ctx.atomic_fetch(&on_host, 0)?), (total, total));
        Ok(())
    }));
}

fn an_exclusive_phase_waits_for_kernels(card: Card) {
    by_both_routes(card.with_wave(32), &TRANSFERS, |pe| {
        let mut words = pe.world.alloc::<u64>(1024)?;
        pe.start("flood", Grid::new(2, 64), (pe.gpu.context(), &words, words.len()))?;
        let unwritten = pe.world.exclusive(&mut words, |words| words.contains(&0))?;
        assert!(!unwritten);
        Ok(())
    });
}

fn pinned_and_registered_memory_serve_kernels(card: Card) {
    prepared(card, Launch::mapped(1)).run(body(&TRANSFERS, |pe| {
        let (words, pinned) = (pe.gpu.alloc::<u32>(1024)?, pe.gpu.pinned::<u32>(2)?);
        let mut own = Box::new([0u32; 2]);
        // SAFETY: the box outlives the registration.
        let registered = unsafe { pe.gpu.register(&raw mut own[..]) }?;
        for output in [pinned.device_ptr().addr(), registered.address()] {
            pe.run("pointers", Grid::new(1, 1), (pe.gpu.context(), &words, output))?;
        }
        drop(registered);
        assert_eq!((&pinned[..], &own[..]), (&[1, 0][..], &[1, 0][..]));

        let kind =
            |pointer| Ok::<_, oxshmem::Error>(pe.gpu.pointer_info(pointer)?.map(|it| it.kind));
        assert_eq!(kind(words.as_ptr().cast_const())?, Some(PointerKind::Device));
        assert_eq!(kind(pinned.as_ptr())?, Some(PointerKind::Pinned));
        assert_eq!(kind(own.as_ptr())?, None);
        if let Err(error) = pe.gpu.export_dmabuf(&words) {
            assert_eq!((card, error.kind()), (Card::Real, ErrorKind::Unavailable), "{error}");
        }
        let overflow = pe.gpu.buffer::<u64>(usize::MAX).unwrap_err();
        assert_eq!(overflow.kind(), ErrorKind::InvalidArgument);
        assert_eq!(pe.failure.write(1, &[0]).unwrap_err().kind(), ErrorKind::OutOfBounds);
        Ok(())
    }));
}

#[test]
fn a_neighbour_that_cannot_be_mapped_costs_one_warning() {
    let launch = prepared(Card::Mock(64), Launch::mapped(3)).env("MOCK_UNREACHABLE", "1");
    let both = body(&SYNC, |pe| {
        host_calls(pe)?;
        let (data, signals) = (pe.gpu.alloc::<u32>(20_000)?, pe.world.alloc::<u64>(2)?);
        let outbox = pe.gpu.buffer::<u32>(data.len())?;
        let arguments = (pe.gpu.context(), &data, &outbox, &signals, 7u32, &pe.failure);
        pe.run("relay", Grid::new(1, 70), arguments)
    });
    launch.inspect(both, |outcome| {
        assert!(outcome.succeeded(), "{outcome}");
        assert_eq!(outcome.stderr.matches("warning").count(), 1, "{outcome}");
    });
}
