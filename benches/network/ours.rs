//! The work through oxshmem. PE 0 measures; PE 1 waits in the library, then sleeps, then computes.

use std::time::{Duration, Instant};

use oxshmem::{Array, Atomic, Atomics, Ctx, Result, World};

use crate::work::{BULK_BYTES, MEDIUM_BYTES, WORDS};
use crate::work::{after_pauses, gigabytes_per_second, micros, quantile, report, scatter, time};

const IDLE: Duration = Duration::from_millis(400);

struct Bench<'job> {
    ctx: Ctx<'job>,
    data: Array<'job, u64>,
    counters: Atomics<'job, u64>,
    word: Atomic<'job, u64>,
    source: Vec<u64>,
}

pub fn run() -> Result<()> {
    oxshmem::run(|world| {
        let source: Vec<u64> = (0..BULK_BYTES as u64 / 8).collect();
        let (data, counters) = (world.alloc(source.len())?, world.atomics(WORDS)?);
        let bench = Bench { ctx: world.ctx()?, data, counters, word: world.atomic(0)?, source };
        if world.pe() == 0 {
            bench.small()?;
            bench.bulk(world)?;
        }
        crate::singles::run(world)?;
        crate::round_trips::run(world)?;
        bench.passive(world)
    })
}

impl Bench<'_> {
    /// Checks that PE 1 holds the source's first `len` words, and clears them.
    fn check(&self, len: usize) -> Result<()> {
        let (mut found, view) = (vec![0; len], self.data.view(..len));
        self.ctx.get(&mut found[..], view, 1)?;
        assert!(found == self.source[..len]);
        self.ctx.put(view, &vec![0; len][..], 1)?;
        self.ctx.quiet()
    }

    /// The time of one fetch-add, whose result is checked against `count`.
    fn fetch_add(&self, count: &mut u64) -> f64 {
        *count += 1;
        micros(|| assert_eq!(self.ctx.atomic_fetch_inc(&self.word, 1).unwrap() + 1, *count))
    }

    fn small(&self) -> Result<()> {
        let Self { ctx, data, counters, .. } = self;
        let quietly = |work: &dyn Fn() -> Result<()>| work().and_then(|()| ctx.quiet()).unwrap();
        report("put 8 B and quiet", time(|| quietly(&|| ctx.put_value(data, 1, 1, 1))));
        report("get 8 B", time(|| assert_eq!(ctx.get_value(data, 1, 1).unwrap(), 1)));
        let mut count = 0;
        report("fetch-add", time(|| _ = self.fetch_add(&mut count)));

        let places = || (0..WORDS).map(scatter);
        let puts = || places().try_for_each(|at| ctx.put_value(data, at, at as u64, 1));
        report("scattered 8-byte puts", WORDS as f64 / time(|| quietly(&puts)));
        self.check(WORDS)?;

        let (adds, mut passes) =
            (|| places().try_for_each(|at| ctx.atomic_inc(counters.at(at), 1)), 0);
        report("scattered adds", WORDS as f64 / time(|| _ = (quietly(&adds), passes += 1)));
        for at in places().step_by(101) {
            assert_eq!(ctx.atomic_fetch(counters.at(at), 1)?, passes);
        }
        Ok(())
    }

    fn bulk(&self, world: &World<'_>) -> Result<()> {
        let Self { ctx, data, source, .. } = self;
        for (name, bytes) in [("64 KiB", MEDIUM_BYTES), ("4 MiB", BULK_BYTES)] {
            let (to, from) = (data.view(..bytes / 8), &source[..bytes / 8]);
            let micros = time(|| ctx.put(to, from, 1).and_then(|()| ctx.quiet()).unwrap());
            report(&format!("put {name} and quiet"), gigabytes_per_second(bytes, micros));
            self.check(from.len())?;
        }

        let (other, landed) = (world.ctx()?, self.counters.at(0));
        let mut count = ctx.atomic_fetch(&self.word, 1)?;
        let (mut times, mut waited) = (0.0, 0.0);
        for mark in u64::MAX - 20..u64::MAX {
            other.nbi(|scope| {
                (0..6).try_for_each(|_| scope.put(data, &source[..], 1))?;
                scope.put_signal(data, &source[..], landed, mark, 1)?;
                while ctx.atomic_fetch(landed, 1)? != mark {
                    (times, waited) = (times + 1.0, waited + self.fetch_add(&mut count));
                }
                Ok(())
            })?;
        }
        report("fetch-add beside another context's bulk puts, mean", waited / times);

        let mut back = vec![0; source.len()];
        let micros = time(|| ctx.get(&mut back[..], data, 1).unwrap());
        report("get 4 MiB", gigabytes_per_second(BULK_BYTES, micros));
        assert!(back == *source);
        Ok(())
    }

    fn passive(&self, world: &World<'_>) -> Result<()> {
        let (started, used) = (Instant::now(), processor_time());
        std::thread::sleep(IDLE);
        if world.pe() == 1 {
            report(
                "an idle PE",
                100.0 * (processor_time() - used).div_duration_f64(started.elapsed()),
            );
        }
        let sleep = || std::thread::sleep(Duration::from_millis(50));
        let pauses: [(_, fn()); 2] = [("sleeping", sleep), ("computing", std::hint::spin_loop)];
        for (index, (name, pause)) in pauses.into_iter().enumerate() {
            if world.pe() == 1 {
                while self.data.view(..).load(index) != u64::MAX {
                    pause();
                }
                continue;
            }
            let mut count = self.ctx.atomic_fetch(&self.word, 1)?;
            let mut times = after_pauses(|| self.fetch_add(&mut count));
            for (label, fraction) in [("median", 0.5), ("99th percentile", 0.99)] {
                report(
                    &format!("fetch-add on a {name} target, {label}"),
                    quantile(&mut times, fraction),
                );
            }
            self.ctx.put_value(&self.data, index, u64::MAX, 1)?;
            self.ctx.quiet()?;
        }
        Ok(())
    }
}

fn processor_time() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    time.try_into().expect("it is not negative")
}
