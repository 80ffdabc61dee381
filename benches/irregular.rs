//! The histogram and the index gather, by each way that the library offers, in millions of items a second
//! over all PEs. `benches/peers/irregular.c` is the same work by `MPI_Alltoallv`.
//!
//! `oxshmem run -n PES PROGRAM [ITEMS_PER_PE [TABLE_PER_PE [PART_OF_A_NAME]]]`

use std::time::Instant;

use oxshmem::{Op, Result, Sender, World};

const SAMPLES: usize = 7;

struct Bench<'a> {
    world: &'a World<'a>,
    /// Each item's index and PE.
    items: Vec<(u32, u32)>,
    table: usize,
    only: String,
}

impl Bench<'_> {
    /// Prints the median rate of `pass`, and gives how often it has run.
    fn time(&self, name: &str, mut pass: impl FnMut() -> Result<()>) -> Result<u64> {
        if !name.contains(&self.only) {
            return Ok(0);
        }
        let mut seconds = Vec::new();
        for _ in 0..SAMPLES {
            self.world.barrier()?;
            let started = Instant::now();
            pass()?;
            self.world.barrier()?;
            seconds.push(started.elapsed().as_secs_f64());
        }
        seconds.sort_by(f64::total_cmp);
        let rate = (self.world.pes() * self.items.len()) as f64 / seconds[SAMPLES / 2] / 1e6;
        self.print(name, rate);
        Ok(SAMPLES as u64)
    }

    fn print(&self, name: &str, figure: f64) {
        if self.world.pe() == 0 {
            println!("{name}\t{figure:.1}");
        }
    }

    fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        self.items.iter().map(|&(index, pe)| (index as usize, pe as usize))
    }

    /// What the element at `index` of `pe` holds, and what a count there weighs in the check.
    fn element(&self, (index, pe): (usize, usize)) -> u64 {
        (pe * self.table + index + 1) as u64
    }

    fn check_counts(&self, counts: Vec<u64>, passes: u64) -> Result<()> {
        let weight = |(index, count)| count * self.element((index, self.world.pe()));
        let counted: u64 = counts.into_iter().enumerate().map(weight).sum();
        let sent = passes * self.places().map(|place| self.element(place)).sum::<u64>();
        assert_eq!(self.world.reduce(Op::Sum, counted)?, self.world.reduce(Op::Sum, sent)?);
        Ok(())
    }

    fn histogram(&self) -> Result<()> {
        let (world, mut counts, before) = (self.world, vec![0; self.table], resident_mib()?);
        let mut channel = world.channel::<u32>("bins")?;
        let mut exchange = |send: &dyn Fn(&mut Sender<'_, u32>) -> Result<()>| {
            let counts = &mut counts[..];
            channel.exchange(send, move |&bin, _| {
                counts[bin as usize] += 1;
                Ok(())
            })
        };
        let bins = || self.items.iter().map(|&(bin, pe)| (bin, pe as usize));
        let singly = |sender: &mut Sender<'_, u32>| {
            for (bin, pe) in bins() {
                sender.send(&bin, pe)?;
            }
            Ok(())
        };
        let passes = self
            .time("histogram by a channel", || exchange(&|sender| sender.send_each(bins())))?
            + self.time("histogram by a channel's single sends", || exchange(&singly))?;
        let grown = world.reduce(Op::Sum, resident_mib()? - before)? / world.pes() as f64;
        self.print("the channel's MiB for each PE", grown);
        self.check_counts(counts, passes)?;

        let (words, ctx) = (world.atomics::<u64>(self.table)?, world.ctx()?);
        let adds = || self.places().map(|(index, pe)| (index, 1, pe));
        let singly = |ctx: &oxshmem::Ctx<'_>, items: &[(u32, u32)]| {
            let add = |&(bin, pe): &(u32, u32)| ctx.atomic_inc(words.at(bin as usize), pe as usize);
            items.iter().try_for_each(add)
        };
        let passes = self.time("histogram by a batch", || ctx.atomic_add_each(&words, adds()))?
            + self.time("histogram by single adds", || singly(&ctx, &self.items))?
            + self.time("histogram by single adds of 4 threads", || {
                std::thread::scope(|scope| {
                    let parts = self.items.chunks(self.items.len().div_ceil(4));
                    let threads = parts.map(|part| scope.spawn(|| singly(&world.ctx()?, part)));
                    Vec::from_iter(threads)
                        .into_iter()
                        .try_for_each(|thread| thread.join().unwrap())
                })
            })?;
        self.check_counts(words.to_vec()?, passes)
    }

    fn index_gather(&self) -> Result<()> {
        let (world, mut got) = (self.world, vec![0; self.items.len()]);
        let mine = Vec::from_iter((0..self.table).map(|index| self.element((index, world.pe()))));
        let check = |got: &mut [u64], passes| {
            let expected = self.places().map(|place| self.element(place));
            assert!(passes == 0 || got.iter_mut().map(std::mem::take).eq(expected));
        };
        let (table, ctx) = (world.alloc(self.table)?, world.ctx()?);
        table.view(..).copy_from(&mine)?;
        let passes =
            self.time("index gather by a batch", || ctx.get_each(&mut got, &table, self.places()))?;
        check(&mut got, passes);

        let mut channel = world.channel::<u32>("indices")?;
        let passes = self.time("index gather by a channel", || {
            let requests = self.items.iter().map(|&(index, pe)| (index, pe as usize));
            channel.ask(&mut got, requests, |&index| mine[index as usize])
        })?;
        check(&mut got, passes);
        Ok(())
    }
}

/// This process's resident memory, with each shared page divided among those that map it.
fn resident_mib() -> Result<f64> {
    let text = std::fs::read_to_string("/proc/self/smaps")?;
    let sizes = text.lines().filter_map(|line| line.strip_prefix("Pss:")?.strip_suffix("kB"));
    Ok(sizes.map(|kib| kib.trim().parse::<f64>().expect("it is a number")).sum::<f64>() / 1024.0)
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1).filter(|argument| argument != "--bench");
    let mut number = |default| {
        arguments.next().map_or(default, |text| text.parse().expect("a size is a whole number"))
    };
    let (count, table) = (number(2_000_000), number(10_000));
    let only = arguments.next().unwrap_or_default();
    oxshmem::run(|world| {
        let mut random = fastrand::Rng::with_seed(world.pe() as u64);
        let item = |_| (random.u32(..table as u32), random.u32(..world.pes() as u32));
        let bench = Bench { world, items: (0..count).map(item).collect(), table, only };
        bench.histogram()?;
        bench.index_gather()
    })
}
