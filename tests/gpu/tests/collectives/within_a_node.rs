//! The stream collectives of a team whose members map each other, against the host's, bit for bit.

use bytemuck::cast_slice;
use oxshmem::gpu::{Gpu, Operand, Stream, Team};
use oxshmem::{Memory, Number, Op, Result, World, bf16, f16};
use oxshmem_gpu_tests::{Card, gpu_tests};
use oxshmem_harness::Launch;

use crate::model::Kind::{self, *};
use crate::{in_jobs, prepared};

gpu_tests! {
    any_memory_gives_the_host_s_bits,
    a_wide_sum_rounds_once_by_every_method,
    collectives_keep_to_the_cap_on_blocks,
}

const KINDS: [Kind; 7] = [Reduce, ReduceScatter, Fcollect, Alltoall, Broadcast, Inscan, Exscan];
/// The word that `eager.hpp` cannot send as its own flag.
const SCRAMBLE: u32 = 0xffa7_ffd3;

/// One collective of parts of `count`, with this PE's input and what the host makes of it.
struct Call<T> {
    kind: Kind,
    op: Op,
    source: Vec<T>,
    expected: Vec<T>,
}

impl<T: Number> Call<T> {
    /// Any bits at all, so among floats there are NaNs, infinities and subnormal numbers.
    fn new(world: &World<'_>, kind: Kind, op: Op, count: usize) -> Result<Self> {
        let parts = |many| count * if kind == many || kind == Alltoall { world.pes() } else { 1 };
        let [mut expected, mut source] =
            [Fcollect, ReduceScatter].map(|many| vec![T::zeroed(); parts(many)]);
        let bytes = bytemuck::cast_slice_mut::<T, u8>(&mut source);
        fastrand::Rng::with_seed((count * 64 + world.pe()) as u64).fill(bytes);
        // On every member, so that some results are that word too.
        for word in bytes.chunks_exact_mut(4).step_by(1001) {
            let is_given = op != Op::Xor || world.pe() == 1;
            word.copy_from_slice(&(SCRAMBLE * u32::from(is_given)).to_ne_bytes());
        }
        match kind {
            Reduce => world.reduce_into(op, &mut expected, &source),
            ReduceScatter => world.reduce_scatter(op, &mut expected, &source),
            Fcollect => world.fcollect(&mut expected, &source),
            Alltoall => world.alltoall(&mut expected, &source),
            Broadcast => world.broadcast(&mut expected, &source, world.pes() - 1),
            Inscan => world.inclusive_scan(op, &mut expected, &source),
            _ => world.exclusive_scan(op, &mut expected, &source),
        }?;
        Ok(Self { kind, op, source, expected })
    }

    fn queue<'a, M: Memory, O: Operand<'a, T, M>>(
        &self,
        (stream, team): (&Stream<'_>, &Team<'_>),
        [dest, source]: [O; 2],
    ) -> Result<()> {
        match self.kind {
            Reduce => stream.reduce(team, self.op, dest, source),
            ReduceScatter => stream.reduce_scatter(team, self.op, dest, source),
            Fcollect => stream.fcollect(team, dest, source),
            Alltoall => stream.alltoall(team, dest, source),
            Broadcast => stream.broadcast(team, dest, source, team.pes() - 1),
            Inscan => stream.inclusive_scan(team, self.op, dest, source),
            _ => stream.exclusive_scan(team, self.op, dest, source),
        }?;
        stream.synchronize()
    }

    #[track_caller]
    fn check(&self, found: &[T], memory: &str) {
        let [ours, theirs] = [found, &self.expected].map(cast_slice::<T, u8>);
        let differs = |at: &usize| ours[*at] != theirs[*at];
        let wrong = (ours != theirs).then(|| (0..ours.len()).find(differs));
        let (Self { kind, op, .. }, name) = (self, std::any::type_name::<T>());
        assert_eq!(wrong, None, "{kind:?}, {op:?}, of {} {name} in {memory}", found.len());
    }

    /// In place, if the call can have one buffer as both.
    fn run_in_buffers(&self, gpu: Gpu<'_, '_>, on: (&Stream<'_>, &Team<'_>)) -> Result<()> {
        let (apart, source) = (gpu.buffer(self.expected.len())?, gpu.buffer_from(&self.source)?);
        let is_in_place = matches!(self.kind, Reduce | Broadcast | Inscan | Exscan);
        let dest = if is_in_place { &source } else { &apart };
        self.queue(on, [dest, &source])?;
        self.check(&dest.to_vec()?, "buffers");
        Ok(())
    }

    fn run_in_heap<M: Memory>(
        &self,
        heap: oxshmem::Heap<'_, '_, M>,
        on: (&Stream<'_>, &Team<'_>),
    ) -> Result<()> {
        let (dest, source) = (heap.alloc(self.expected.len())?, heap.alloc(self.source.len())?);
        source.view(..).copy_from(&self.source)?;
        self.queue(on, [&dest, &source])?;
        self.check(&dest.to_vec()?, "the heap");
        Ok(())
    }
}

/// A team with a short eager buffer takes several passes for these counts, or the direct kernels.
fn any_memory_gives_the_host_s_bits(card: Card) {
    let shapes = card.pick(&[(2, 2), (5, 5)][..], &[(1, 1), (2, 2), (3, 3), (8, 8)]);
    in_jobs(card, shapes, |world, gpu| {
        let (stream, short) = (gpu.stream()?, gpu.team(Some(world))?.unwrap());
        let mut cases = vec![(&short, 0), (&short, 808), (&short, 9001), (&short, 20_000)];
        let long = gpu.world_team();
        cases.extend(card.pick(&[][..], &[40_000, 600_008]).iter().map(|count| (&long, *count)));
        for (team, count) in cases {
            for kind in KINDS {
                let call = Call::<bf16>::new(world, kind, Op::WideSum, count)?;
                call.run_in_buffers(gpu, (&stream, team))?;
                call.run_in_heap(*gpu, (&stream, team))?;
            }
        }
        // At five PEs these take two shots: in one pass and in many.
        for (team, count) in [(&long, 41_000), (&short, 50_000), (&short, 50_001)] {
            for kind in [Reduce, Broadcast] {
                Call::<u32>::new(world, kind, Op::Xor, count)?
                    .run_in_buffers(gpu, (&stream, team))?;
            }
        }
        Ok(())
    });
}

fn a_wide_sum_rounds_once_by_every_method(card: Card) {
    let test = |world: &World<'_>| {
        let gpu = world.gpu()?;
        let (stream, team, sum) = (gpu.stream()?, gpu.world_team(), gpu.alloc::<bf16>(8)?);
        for (op, total) in [(Op::Sum, 256.0), (Op::WideSum, 258.0)] {
            sum.view(..).copy_from(&[bf16::from_f32([256.0, 1.0, 1.0][world.pe()]); 8])?;
            stream.reduce(&team, op, &sum, &sum).and(stream.synchronize())?;
            assert_eq!(sum.to_vec()?, [bf16::from_f32(total); 8]);
        }
        for (kind, count) in [(Reduce, 40), (Reduce, 5003), (ReduceScatter, 3000), (Exscan, 3000)] {
            let call = Call::<f16>::new(world, kind, Op::WideSum, count)?;
            call.run_in_buffers(gpu, (&stream, &team))?;
            call.run_in_heap(*gpu, (&stream, &team))?;
            call.run_in_heap(world.heap(), (&stream, &team))?;
        }
        Ok(())
    };
    for check in ["0", "1"] {
        let launch = prepared(card, Launch::mapped(3)).env("OXSHMEM_CHECK", check);
        launch.run(|| oxshmem::run(test).unwrap());
    }
}

/// The mock refuses a launch of more blocks than `MOCK_MOST_BLOCKS`.
fn collectives_keep_to_the_cap_on_blocks(card: Card) {
    for cap in ["1", "3"] {
        let launch = prepared(card, Launch::mapped(2)).env("MOCK_MOST_BLOCKS", cap);
        launch.env("OXSHMEM_GPU_COLLECTIVE_BLOCKS", cap).run(|| {
            oxshmem::run(|world| {
                let gpu = world.gpu()?;
                let (stream, team) = (gpu.stream()?, gpu.team(Some(world))?.unwrap());
                for kind in [Reduce, Alltoall] {
                    let call = Call::<f16>::new(world, kind, Op::WideSum, 40_000)?;
                    call.run_in_buffers(gpu, (&stream, &gpu.world_team()))?;
                    call.run_in_heap(*gpu, (&stream, &team))?;
                }
                Ok(())
            })
            .unwrap();
        });
    }
}
