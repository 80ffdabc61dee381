//! Locks, strided transfers, non-blocking atomics and waits on many words, on either heap. The GPU
//! suite runs these too.

use std::time::Duration;

use oxshmem::{Cmp, ErrorKind, Heap, Memory, MemoryKind, Op, Result, Strides, World};

pub fn a_lock_guards_a_count<M: Memory>(world: &World<'_>, heap: Heap<'_, '_, M>) -> Result<()> {
    // Each atomic on GPU memory takes a kernel.
    let rounds = if M::KIND == MemoryKind::Host { 25 } else { 3 };
    let (lock, count, ctx) = (heap.alloc_lock()?, heap.alloc::<usize>(1)?, world.ctx()?);
    let (me, last) = (world.pe(), world.pes() - 1);
    assert_eq!(ctx.lock_holder(&lock)?, None);
    world.barrier()?;
    let held = (me == last).then(|| ctx.try_lock(&lock)).transpose()?;
    world.barrier()?;
    assert!(ctx.try_lock(&lock)?.is_none());
    assert_eq!(ctx.lock_holder(&lock)?, Some(last));
    world.barrier()?;
    held.map_or(Ok(()), |held| held.unwrap().unlock())?;

    std::thread::scope(|scope| {
        for ctx in [world.ctx().unwrap(), world.ctx().unwrap()] {
            let (lock, count) = (&lock, &count);
            scope.spawn(move || {
                for _ in 0..rounds {
                    let _held = ctx.lock(lock).unwrap();
                    ctx.put_value(count, 0, ctx.get_value(count, 0, last).unwrap() + 1, last)
                        .unwrap();
                }
            });
        }
    });
    world.barrier()?;
    assert_eq!(ctx.get_value(&count, 0, last)?, 2 * rounds * world.pes());
    world.barrier()
}

pub fn strided_transfers_keep_their_gaps<M: Memory>(
    world: &World<'_>,
    heap: Heap<'_, '_, M>,
) -> Result<()> {
    const LEN: usize = 9000;
    let (array, ctx) = (heap.alloc::<u32>(LEN)?, world.ctx()?);
    let values = |pe: usize| (1..=LEN).map(|i| (pe * LEN + i) as u32).collect::<Vec<_>>();
    for (count, block, far, near) in [
        (40, 1, 3, 2),
        (7, 2, 2, 5),
        (5, 3, 3, 3),
        (3, 2500, 3000, 2600),
        (0, 4, 4, 4),
        (1, 9, 0, 0),
    ] {
        let (mut there, mut back) = (vec![0; LEN], vec![0; LEN]);
        array.view(..).copy_from(&there)?;
        world.barrier()?;
        ctx.put_strided(
            &array,
            &values(world.pe()),
            Strides::new(count, far, near).blocks_of(block),
            world.ring(1),
        )?;
        world.barrier()?;
        ctx.get_strided(
            &mut back,
            &array,
            Strides::new(count, near, far).blocks_of(block),
            world.ring(1),
        )?;
        let (mut returned, left, mine) = (vec![0; LEN], values(world.ring(-1)), values(world.pe()));
        for i in 0..count {
            there[i * far..][..block].copy_from_slice(&left[i * near..][..block]);
            returned[i * near..][..block].copy_from_slice(&mine[i * near..][..block]);
        }
        assert!(array.to_vec()? == there && back == returned, "{count} blocks of {block}");
        world.barrier()?;
    }
    let refusal =
        |strides, pe| ctx.put_strided(array.view(..6), &[0; 6], strides, pe).unwrap_err().kind();
    assert_eq!(refusal(Strides::new(3, 3, 1), 0), ErrorKind::OutOfBounds);
    assert_eq!(refusal(Strides::new(3, 1, usize::MAX), 0), ErrorKind::OutOfBounds);
    assert_eq!(refusal(Strides::new(2, 1, 2).blocks_of(2), 0), ErrorKind::InvalidArgument);
    assert_eq!(refusal(Strides::new(1, 1, 1), world.pes()), ErrorKind::InvalidPe);
    Ok(())
}

pub fn transfers_to_oneself_may_overlap<M: Memory>(
    world: &World<'_>,
    heap: Heap<'_, '_, M>,
) -> Result<()> {
    // More than two of the proxy's fragments.
    const LONG: usize = 600_000;
    let (array, signal) = (heap.alloc::<u32>(2 * LONG)?, heap.atomic(0u64)?);
    let (ctx, me, values) = (world.ctx()?, world.pe(), Vec::from_iter(0..2 * LONG as u32));
    // How many blocks, their length, and the start and the stride of the destination and the source.
    let shapes = [
        (1, 2, (1, 0), (0, 0)),
        (1, 5000, (0, 0), (0, 0)),
        (1, LONG, (3, 0), (0, 0)),
        (1, LONG, (0, 0), (LONG / 2, 0)),
        (1, LONG, (LONG / 2, 0), (0, 0)),
        (40, 1, (2, 2), (0, 2)),
        (40, 1, (1, 2), (0, 2)),
        (40, 1, (0, 3), (0, 1)),
        (40, 2, (9, 2), (0, 5)),
        (3, 2500, (2000, 3000), (0, 3000)),
    ];
    for (count, block, (to, to_stride), (from, from_stride)) in shapes {
        let span = |start: usize, stride: usize| start..start + (count - 1) * stride + block;
        let (dest, source) = (span(to, to_stride), span(from, from_stride));
        let before = &values[..=dest.end.max(source.end)];
        let mut want = before.to_vec();
        for i in 0..count {
            want[to + i * to_stride..][..block]
                .copy_from_slice(&before[from + i * from_stride..][..block]);
        }
        let (all, dest, source) = (array.view(..want.len()), array.view(dest), array.view(source));
        let strides = Strides::new(count, to_stride, from_stride).blocks_of(block);
        let calls: [&dyn Fn() -> Result<()>; 6] = [
            &|| ctx.put_strided(dest, source, strides, me),
            &|| ctx.get_strided(dest, source, strides, me),
            &|| ctx.put(dest, source, me),
            &|| ctx.nbi(|scope| scope.get(dest, source, me)),
            &|| ctx.put_signal(dest, source, &signal, 1, me),
            &|| dest.copy_from(source),
        ];
        for (index, call) in calls.iter().enumerate().take(if count == 1 { calls.len() } else { 2 })
        {
            all.copy_from(before)?;
            call().and_then(|()| ctx.quiet())?;
            assert!(all.to_vec()? == want, "call {index} with {strides:?}, from {from} to {to}");
        }
    }
    Ok(())
}

pub fn non_blocking_atomics_fetch<M: Memory>(
    world: &World<'_>,
    heap: Heap<'_, '_, M>,
) -> Result<()> {
    let (words, ctx, pe) = (heap.atomics::<i32>(8)?, world.ctx()?, world.ring(1));
    (0..8).try_for_each(|i| ctx.atomic_set(words.at(i), 12, pe))?;
    ctx.fence()?;
    let mut old = [0; 9];
    let [a, b, c, d, e, f, g, h, _] = &mut old;
    ctx.nbi(|s| {
        s.atomic_fetch(a, words.at(0), pe)?;
        s.atomic_swap(b, words.at(1), -5, pe)?;
        s.atomic_fetch_add(c, words.at(2), -20, pe)?;
        s.atomic_fetch_inc(d, words.at(3), pe)?;
        s.atomic_fetch_and(e, words.at(4), 6, pe)?;
        s.atomic_fetch_or(f, words.at(5), 6, pe)?;
        s.atomic_fetch_xor(g, words.at(6), 6, pe)?;
        s.atomic_compare_swap(h, words.at(7), 12, 1, pe)
    })?;
    assert_eq!(old, [12, 12, 12, 12, 12, 12, 12, 12, 0]);
    world.barrier()?;
    assert_eq!(words.to_vec()?, [12, -5, -8, 13, 4, 14, 10, 1]);
    Ok(())
}

pub fn minima_and_maxima_follow_the_words_type<M: Memory>(
    world: &World<'_>,
    heap: Heap<'_, '_, M>,
) -> Result<()> {
    let (ctx, pe) = (world.ctx()?, world.ring(1));
    macro_rules! check {
        ($($type:ty: $start:expr, $low:expr, $high:expr;)+) => {$({
            let (words, [start, low, high]) = (heap.atomics::<$type>(2)?, [$start, $low, $high]);
            ctx.atomic_set_each(&words, [(0, start, pe), (1, start, pe)])?;
            ctx.fence()?;
            ctx.atomic_min_each(&words, [(0, high, pe), (0, low, pe), (0, start, pe)])?;
            ctx.atomic_max_each(&words, [(1, low, pe), (1, high, pe), (1, start, pe)])?;
            ctx.fence()?;
            assert_eq!(ctx.atomic_fetch_min(words.at(0), high, pe)?, low);
            assert_eq!(ctx.atomic_fetch_max(words.at(1), low, pe)?, high);
            world.barrier()?;
            assert_eq!(words.to_vec()?, [low, high]);
        })+};
    }
    check! {
        u32: 2, 1, u32::MAX - 1;
        u64: 2, 1, u64::MAX - 1;
        i32: -2, -3, -1;
        i64: 0, -1, 1 << 40;
        f32: f32::NAN, -2.0, -1.0;
        f64: f64::NAN, -2.0, -1.0;
    }
    Ok(())
}

pub fn atomics_are_filled_read_and_reduced_in_bulk<M: Memory>(
    world: &World<'_>,
    heap: Heap<'_, '_, M>,
) -> Result<()> {
    const LEN: usize = 40_000;
    let (words, guard, ctx) = (heap.atomics::<u32>(LEN)?, heap.atomic(7u32)?, world.ctx()?);
    words.fill(world.pe() as u32 + 1)?;
    world.barrier()?;
    let (mut all, mut last) = (vec![0; LEN], [0]);
    ctx.get(&mut all, &words, world.ring(1))?;
    ctx.get(&mut last, words.view(LEN - 1..), world.ring(1))?;
    assert!(all == vec![world.ring(1) as u32 + 1; LEN] && last == all[..1]);
    world.barrier()?;
    world.reduce_in_place(Op::Max, &words)?;
    assert!(words.to_vec()? == vec![world.pes() as u32; LEN] && guard.load()? == 7);
    Ok(())
}

pub fn many_words_are_tested_and_awaited<M: Memory>(
    world: &World<'_>,
    heap: Heap<'_, '_, M>,
) -> Result<()> {
    const LEN: usize = 600;
    let (words, ctx, pe) = (heap.atomics::<i32>(LEN)?, world.ctx()?, world.ring(1));
    let (negative, mut skip) = (words.when(Cmp::Lt, 0), [true; LEN]);
    assert_eq!(
        (negative.test_all()?, negative.test_any()?, negative.test_some()?),
        (false, None, vec![])
    );
    let none = negative.skipping(&skip);
    assert_eq!(
        (none.test_all()?, none.wait_all()?, none.wait_any()?, none.wait_some()?),
        (true, (), None, vec![])
    );
    assert_eq!(
        negative.skipping(&skip[1..]).test_all().unwrap_err().kind(),
        ErrorKind::OutOfBounds
    );
    let brief = negative.timeout(Duration::from_millis(2));
    let (any, some) = (brief.wait_any().map(drop), brief.wait_some().map(drop));
    let one = words.at(1).wait_until_timeout(Cmp::Lt, 0, Duration::ZERO).map(drop);
    for error in [brief.wait_all(), any, some, one].map(Result::unwrap_err) {
        assert_eq!(error.kind(), ErrorKind::TimedOut);
        assert!(error.to_string().ends_with("to be < 0; it is 0"), "{error}");
    }
    world.barrier()?;

    let (set, mut values) = ([3, 300, LEN - 1], [0; LEN]);
    for index in set {
        (values[index], skip[index]) = (-(index as i32), false);
        ctx.atomic_set(words.at(index), values[index], pe)?;
    }
    assert!(set.contains(&negative.timeout(Duration::MAX).wait_any()?.unwrap()));
    words.when_each(Cmp::Eq, &values).wait_all()?;
    assert_eq!(negative.wait_some()?, set);
    assert_eq!(words.at(3).wait_until_timeout(Cmp::Lt, 0, Duration::ZERO)?, -3);
    assert!(negative.skipping(&skip).test_all()? && !negative.test_all()?);
    let seen: std::collections::BTreeSet<_> =
        (0..20).filter_map(|_| negative.test_any().unwrap()).collect();
    assert_eq!(Vec::from_iter(seen), set, "each word has its turn");
    Ok(())
}
