//! The instructions of the mapped route, each beside the bare ones. One PE is its own target here,
//! which takes the same path as a neighbour; `oxshmem bench` measures between processes.
#![allow(missing_docs, reason = "criterion's macros make public items")]

use std::hint::black_box;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use oxshmem::Job;

fn words(criterion: &mut Criterion) {
    let job = Job::join().expect("one PE needs no launcher");
    let (array, counter) = (job.alloc::<u64>(1).unwrap(), job.atomic(0u64).unwrap());
    let (ctx, pe, bare) = (job.ctx().unwrap(), job.pe(), AtomicU64::new(0));
    let bare = black_box(&bare);
    let mut group = criterion.benchmark_group("mapped");

    group.bench_function("put and quiet", |bencher| {
        bencher.iter(|| ctx.put_value(&array, 0, 7, pe).and_then(|()| ctx.quiet()).unwrap());
        assert_eq!(array.view(..).load(0), 7);
    });
    group.bench_function("bare store and fence", |bencher| {
        bencher.iter(|| {
            bare.store(7, Relaxed);
            fence(SeqCst);
        });
    });
    array.view(..).store(0, 9);
    group.bench_function("get", |bencher| {
        bencher.iter(|| assert!(ctx.get_value(&array, 0, pe).unwrap() == 9));
    });
    group.bench_function("bare load", |bencher| bencher.iter(|| bare.load(Relaxed)));
    let mut adds = 0;
    group.bench_function("fetch-add", |bencher| {
        bencher.iter(|| {
            adds += 1;
            ctx.atomic_fetch_add(&counter, 1, pe).unwrap()
        });
        assert_eq!(counter.load().unwrap(), adds);
    });
    group.bench_function("bare fetch-add", |bencher| bencher.iter(|| bare.fetch_add(1, AcqRel)));
}

fn slices(criterion: &mut Criterion) {
    let job = Job::join().expect("one PE needs no launcher");
    let (ctx, pe) = (job.ctx().unwrap(), job.pe());
    let mut group = criterion.benchmark_group("mapped slices");
    for bytes in [64, 4096, 1 << 20] {
        let source: Vec<u8> = (0..bytes).map(|index| (index % 251) as u8).collect();
        let mut array = job.alloc::<u8>(bytes).unwrap();
        group.throughput(Throughput::Bytes(bytes as u64));
        group.bench_function(BenchmarkId::new("put", bytes), |bencher| {
            bencher.iter(|| ctx.put(&array, &source, pe).unwrap());
            assert!(array.to_vec().unwrap() == source);
        });
        // SAFETY: there is no other PE, and every put has finished.
        let dest = unsafe { array.as_mut_slice() };
        group.bench_function(BenchmarkId::new("memcpy", bytes), |bencher| {
            bencher.iter(|| black_box(&mut *dest).copy_from_slice(&source));
        });
    }
}

criterion_group!(benches, words, slices);
criterion_main!(benches);
