//! A mock of a node with eight NVIDIA cards, joined and hidden in each way. It aborts on a
//! read-modify-write that crosses a link without atomics.

use oxshmem::gpu::Grid;
use oxshmem::{Cmp, MemoryKind, Op, Result, sys};
use oxshmem_gpu_tests::Card;
use oxshmem_harness::Launch;

use crate::{Pe, SYNC, body, prepared};

/// How a PE reaches another's GPU heap.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Route {
    Mapped,
    NoAtomics,
    Proxy,
}

fn route_to(pe: &Pe<'_, '_>, other: usize) -> Route {
    // SAFETY: it only reads the table.
    let segments = &unsafe { sys::runtime(pe.world) }.segments;
    let heap = segments.iter().find(|segment| segment.kind() == MemoryKind::Gpu).unwrap();
    match heap.mapped(0, other) {
        None => Route::Proxy,
        Some(_) if heap.lacks_atomics(other) => Route::NoAtomics,
        Some(_) => Route::Mapped,
    }
}

/// Kernels and hosts update one word together, and pass data around the ring.
fn exercise(pe: &Pe<'_, '_>) -> Result<()> {
    let (ctx, pes, gpu) = (pe.world.ctx()?, pe.world.pes() as u64, pe.gpu.context());
    let word = pe.gpu.atomic(0u64)?;
    pe.start("count", Grid::new(1, 3), (gpu, &word, 4u32))?;
    ctx.atomic_fetch_add(&word, 100, 0)?;
    ctx.quiet()?;
    pe.stream.synchronize()?;
    pe.world.barrier()?;
    assert_eq!(ctx.atomic_fetch(&word, 0)?, 112 * pes);

    let (data, outbox) = (pe.gpu.alloc::<u32>(20_000)?, pe.gpu.buffer::<u32>(20_000)?);
    let signals = pe.gpu.alloc::<u64>(2)?;
    pe.run("relay", Grid::new(1, 4), (gpu, &data, &outbox, &signals, 3u32, &pe.failure))?;

    let arrived = pe.gpu.atomic(0u64)?;
    ctx.put_signal_add(&data, &vec![pe.me as u32; data.len()], &arrived, 1, pe.right)?;
    arrived.wait_until(Cmp::Eq, 1)?;
    assert!(data.to_vec()?.iter().all(|value| *value == pe.left as u32));
    pe.world.barrier()
}

/// Runs `test` where PE `i` reaches each other PE `j` by `route(i, j)`. `warning` is the job's only one.
#[track_caller]
fn node(
    (pes, settings): (usize, &[(&str, &str)]),
    route: fn(usize, usize) -> Route,
    warning: Option<&str>,
    test: impl FnOnce(&Pe<'_, '_>) -> Result<()>,
) {
    let mock = prepared(Card::Mock(64), Launch::mapped(pes)).on_cuda_mock();
    let launch = settings.iter().fold(mock, |launch, (name, value)| launch.env(name, value));
    let checked = body(&SYNC, |pe| {
        assert!(pe.gpu.info().uuid.ends_with(&pe.me.to_string()), "{}", pe.gpu.info().uuid);
        for other in 0..pes {
            let expected = if other == pe.me { Route::Mapped } else { route(pe.me, other) };
            assert_eq!(route_to(pe, other), expected, "from PE {} to PE {other}", pe.me);
        }
        test(pe)
    });
    launch.inspect(checked, |outcome| {
        let warnings = outcome.stderr.matches("warning").count();
        assert!(outcome.succeeded() && warnings == usize::from(warning.is_some()), "{outcome}");
        assert!(outcome.stderr.contains(warning.unwrap_or("")), "{outcome}");
    });
}

#[test]
fn eight_cards_take_the_best_route_that_each_pair_has() {
    let settings = [("MOCK_NO_ATOMICS", "2,3"), ("MOCK_UNREACHABLE", "6")];
    let route = |from, to| match (from, to) {
        (6, _) | (_, 6) => Route::Proxy,
        (2 | 3, _) | (_, 2 | 3) => Route::NoAtomics,
        _ => Route::Mapped,
    };
    node((8, &settings), route, Some("has no peer access to GPU 6"), exercise);
}

#[test]
fn over_pcie_only_atomics_use_the_proxy() {
    let settings = [("MOCK_NO_ATOMICS", "0,1,2")];
    node(
        (3, &settings),
        |_, _| Route::NoAtomics,
        None,
        |pe| {
            let words = pe.gpu.alloc::<u64>(8 * 3)?;
            pe.run("atomics", Grid::new(1, 2), (pe.gpu.context(), &words, &pe.failure))?;

            // The kernel of a long collective loads and stores every PE's copy, on many blocks.
            let (sums, ones) = (pe.gpu.alloc::<u32>(1 << 17)?, pe.gpu.alloc::<u32>(1 << 17)?);
            ones.view(..).copy_from(&vec![1; ones.len()])?;
            pe.stream.reduce(&pe.gpu.world_team(), Op::Sum, &sums, &ones)?;
            pe.stream.synchronize()?;
            assert!(sums.to_vec()?.iter().all(|sum| *sum == 3));
            exercise(pe)
        },
    );
}

#[test]
fn cards_that_are_hidden_from_cuda_are_mapped() {
    const HIDDEN: (&str, &str) = ("MOCK_HIDDEN", "others");
    let route = |from, to| if from == 2 || to == 2 { Route::NoAtomics } else { Route::Mapped };
    node((3, &[HIDDEN, ("MOCK_NO_ATOMICS", "2")]), route, None, exercise);
    // Without NVML, nothing shows that atomics work.
    let no_nvml = ("MOCK_FAIL", "nvmlInit_v2");
    node((2, &[HIDDEN, no_nvml]), |_, _| Route::NoAtomics, None, |_| Ok(()));
    let apart = ("MOCK_UNREACHABLE", "1");
    node((2, &[HIDDEN, apart]), |_, _| Route::Proxy, Some("no peer access"), |_| Ok(()));
    node((2, &[HIDDEN, apart, no_nvml]), |_, _| Route::Proxy, Some("cuMemSetAccess"), |_| Ok(()));
}

#[test]
fn cards_outside_the_cgroup_are_reached_through_the_proxy() {
    let settings = [("MOCK_HIDDEN", "others"), ("MOCK_ISOLATED", "1")];
    node((2, &settings), |_, _| Route::Proxy, Some("--gpu-bind=none"), exercise);
}
