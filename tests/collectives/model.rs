//! Seeded collectives, back to back on random teams and with buffers that overlap in random ways,
//! against a sequential model. The GPU suite runs it too. `SEED` picks other cases.

use std::fmt::Debug;

use fastrand::Rng;
use oxshmem::{Array, Heap, Memory, Number, Op, Result, Sink, Source, Team, World, bf16, f16};

/// Elements on each side of a buffer that must stay as they are.
const GUARD: usize = 16;
/// The most bytes in a buffer: several rounds' worth.
const MOST: usize = 160 << 10;
const OPS: [Op; 7] = [Op::Sum, Op::Prod, Op::Min, Op::Max, Op::And, Op::Or, Op::Xor];

trait Element: Number + PartialEq + Debug {
    const OPS: usize;
    /// Floats come from a set whose sums and products are exact, so that any order gives one result.
    fn from_bits(bits: u64) -> Self;
    fn model(op: Op, a: Self, b: Self) -> Self;
    fn neutral(op: Op) -> Self;
}

macro_rules! elements {
    ($($int:ty),+; $($float:ty: $narrow:expr),+) => {
        $(impl Element for $int {
            const OPS: usize = 7;
            fn from_bits(bits: u64) -> Self {
                bits as Self
            }
            fn model(op: Op, a: Self, b: Self) -> Self {
                [a.wrapping_add(b), a.wrapping_mul(b), a.min(b), a.max(b), a & b, a | b, a ^ b][op as usize]
            }
            fn neutral(op: Op) -> Self {
                [0, 1, Self::MAX, Self::MIN, !0, 0, 0][op as usize]
            }
        })+
        $(impl Element for $float {
            const OPS: usize = 4;
            fn from_bits(bits: u64) -> Self {
                $narrow([1.0f32, -1.0, 2.0, -2.0, 0.5][(bits % 5) as usize])
            }
            fn model(op: Op, a: Self, b: Self) -> Self {
                match op {
                    Op::Sum => a + b,
                    Op::Prod => a * b,
                    Op::Min => a.min(b),
                    _ => a.max(b),
                }
            }
            fn neutral(op: Op) -> Self {
                $narrow([0.0, 1.0, f32::INFINITY, f32::NEG_INFINITY][op as usize])
            }
        })+
    };
}
elements!(u8, i16, u32, i64; f16: f16::from_f32, bf16: bf16::from_f32, f32: f32::from, f64: f64::from);

#[derive(Clone, Copy, Debug)]
enum Kind {
    Broadcast { root: usize },
    Fcollect,
    Collect,
    Alltoall,
    Strided { dest: usize, source: usize },
    Alltoallv,
    Reduce(Op),
    ReduceScatter(Op),
    Scan { op: Op, inclusive: bool },
}

#[derive(Clone, Copy, Debug)]
struct Case {
    seed: u64,
    kind: Kind,
    pes: usize,
    count: usize,
    /// How far after the destination the source starts, in one array. Without it, the seed says.
    shift: Option<isize>,
    /// With a shift, whether the destination and the source are private.
    private: [bool; 2],
}

impl Case {
    fn new<T: Element>(seed: u64, pes: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let op = OPS[rng.usize(..T::OPS)];
        let (kind, spread) = match rng.usize(..11) {
            0 => (Kind::Broadcast { root: rng.usize(..pes) }, 1),
            1 => (Kind::Fcollect, pes),
            2 => (Kind::Collect, pes),
            3 => (Kind::Alltoall, pes),
            4 => (Kind::Strided { dest: rng.usize(1..4), source: rng.usize(1..4) }, 3 * pes),
            5 => (Kind::Alltoallv, pes),
            6 => (Kind::ReduceScatter(op), pes),
            7 | 8 => (Kind::Scan { op, inclusive: rng.bool() }, 1),
            _ => (Kind::Reduce(op), 1),
        };
        let most = MOST / size_of::<T>() / spread;
        let count = match rng.usize(..8) {
            0 | 1 if size_of::<T>() >= 4 => rng.usize(most / 2..=most),
            0..=2 => rng.usize(..=most.min(1500)),
            3 | 4 => rng.usize(..100),
            _ => rng.usize(..4),
        };
        Self { seed, kind, pes, count, shift: None, private: [false; 2] }
    }

    /// A count that varies by sender and receiver, and is often zero.
    fn varied(&self, from: usize, to: usize) -> usize {
        let mut rng = Rng::with_seed(self.seed ^ (from * 64 + to) as u64);
        if rng.usize(..4) == 0 { 0 } else { rng.usize(..=self.count) }
    }

    fn value<T: Element>(&self, pe: usize, index: usize) -> T {
        T::from_bits(
            (self.seed ^ (pe << 24 | index) as u64)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .rotate_left(29),
        )
    }

    fn source<T: Element>(&self, pe: usize) -> Vec<T> {
        let len = match self.kind {
            Kind::Collect => self.varied(pe, 0),
            Kind::Alltoall | Kind::ReduceScatter(_) => self.count * self.pes,
            Kind::Strided { source, .. } => self.count * self.pes * source,
            Kind::Alltoallv => (0..self.pes).map(|to| self.varied(pe, to)).sum(),
            _ => self.count,
        };
        (0..len).map(|index| self.value(pe, index)).collect()
    }

    /// The elements that `me`'s destination must get, without the gaps of a strided one.
    fn expected<T: Element>(&self, me: usize) -> Vec<T> {
        let (pes, count) = (self.pes, self.count);
        let fold = |op: Op, pes: usize, start: usize| {
            let at =
                |index| (0..pes).map(|pe| self.value(pe, index)).reduce(|a, b| T::model(op, a, b));
            (start..start + count).map(|index| at(index).unwrap_or(T::neutral(op))).collect()
        };
        let blocks = |block: &dyn Fn(usize) -> (usize, usize), stride: usize| -> Vec<T> {
            let of = |pe| (0..block(pe).1).map(move |i| self.value(pe, (block(pe).0 + i) * stride));
            (0..pes).flat_map(of).collect()
        };
        match self.kind {
            Kind::Broadcast { root } => self.source(root),
            Kind::Fcollect | Kind::Collect => (0..pes).flat_map(|pe| self.source(pe)).collect(),
            Kind::Alltoall => blocks(&|_| (me * count, count), 1),
            Kind::Strided { source, .. } => blocks(&|_| (me * count, count), source),
            Kind::Alltoallv => {
                let starts: Vec<usize> =
                    (0..pes).map(|pe| (0..me).map(|to| self.varied(pe, to)).sum()).collect();
                blocks(&|pe| (starts[pe], self.varied(pe, me)), 1)
            }
            Kind::Reduce(op) => fold(op, pes, 0),
            Kind::ReduceScatter(op) => fold(op, pes, me * count),
            Kind::Scan { op, inclusive } => fold(op, me + usize::from(inclusive), 0),
        }
    }

    fn call<T: Element>(
        &self,
        team: &Team<'_>,
        dest: impl Sink<T>,
        source: impl Source<T>,
    ) -> Result<()> {
        let each = |count: &dyn Fn(usize) -> usize| (0..self.pes).map(count).collect::<Vec<_>>();
        match self.kind {
            Kind::Broadcast { root } => team.broadcast(dest, source, root),
            Kind::Fcollect => team.fcollect(dest, source),
            Kind::Collect => team
                .collect(dest, source)
                .map(|all| assert_eq!(all, each(&|pe| self.varied(pe, 0)).iter().sum())),
            Kind::Alltoall => team.alltoall(dest, source),
            Kind::Strided { dest: to, source: from } => {
                team.alltoall_strided(dest, source, to, from, self.count)
            }
            Kind::Alltoallv => {
                let counts = team.alltoallv(dest, source, &each(&|to| self.varied(team.pe(), to)));
                counts.map(|counts| assert_eq!(counts, each(&|from| self.varied(from, team.pe()))))
            }
            Kind::Reduce(op) => team.reduce_into(op, dest, source),
            Kind::ReduceScatter(op) => team.reduce_scatter(op, dest, source),
            Kind::Scan { op, inclusive: true } => team.inclusive_scan(op, dest, source),
            Kind::Scan { op, .. } => team.exclusive_scan(op, dest, source),
        }
    }

    /// How far after the start of a destination of `written` elements `me`'s source of `read` starts.
    fn random_shift(&self, rng: &mut Rng, me: usize, written: usize, read: usize) -> isize {
        let (written, read, slack) =
            (written as isize, read as isize, rng.isize(0..GUARD as isize));
        let own_part = match self.kind {
            Kind::Fcollect => (me * self.count) as isize,
            Kind::Collect => (0..me).map(|pe| self.varied(pe, 0) as isize).sum(),
            Kind::ReduceScatter(_) => -((me * self.count) as isize),
            _ => 0,
        };
        match rng.usize(..10) {
            0 | 1 => written + slack,
            2 | 3 => -read - slack,
            4 => 0,
            5 => own_part,
            6 | 7 => own_part + rng.isize(-2..=2),
            _ => rng.isize(-read..=written),
        }
    }

    /// Runs the case with both buffers in `array`, or either in private memory, and compares all
    /// that lies around them too.
    fn check<T: Element, M: Memory>(&self, team: &Team<'_>, array: &Array<'_, T, M>) -> Result<()> {
        let me = team.pe();
        // Mostly all members place their buffers alike, but they need not.
        let mut rng =
            Rng::with_seed(self.seed / 3 + if self.seed.is_multiple_of(5) { me as u64 } else { 0 });
        let (source, expected) = (self.source::<T>(me), self.expected::<T>(me));
        let stride = if let Kind::Strided { dest, .. } = self.kind { dest } else { 1 };
        let drawn = [(); 2].map(|()| rng.usize(..5) == 0);
        let private = if self.shift.is_some() { self.private } else { drawn };
        let first = GUARD + rng.usize(..GUARD);
        let (written, read) = (expected.len() * stride, source.len());
        let shift = self.shift.unwrap_or_else(|| self.random_shift(&mut rng, me, written, read));
        let [to, from] = [-shift, shift].map(|after| first + after.max(0) as usize);
        let (to, from) = (to..to + written, from..from + read);

        let mut before = vec![T::from_bits(!self.seed); to.end.max(from.end) + GUARD];
        before[from.clone()].copy_from_slice(&source);
        let (mut want, mut own) = (before.clone(), before.clone());
        want[to.clone()]
            .iter_mut()
            .step_by(stride)
            .zip(expected)
            .for_each(|(to, value)| *to = value);
        let all = array.view(..before.len());
        all.copy_from(&before)?;
        match private {
            [false, false] => self.call(team, all.view(to.clone()), all.view(from.clone())),
            [false, true] => self.call(team, all.view(to.clone()), &source),
            [true, false] => self.call(team, &mut own[to.clone()], all.view(from.clone())),
            [true, true] => self.call(team, &mut own[to.clone()], &source),
        }?;
        let (after, untouched) =
            if private[0] { (own, all.to_vec()?) } else { (all.to_vec()?, own) };
        let wrong = want.iter().zip(&after).position(|(want, got)| want != got);
        let name = std::any::type_name::<T>();
        assert_eq!(
            wrong, None,
            "{self:?} of {name} on rank {me}, {from:?} to {to:?}, private {private:?}"
        );
        assert!(untouched == before, "{self:?} changed its source");
        Ok(())
    }
}

/// A random strided part of `parent`, either way round.
fn random_split<'job>(parent: &Team<'job>, rng: &mut Rng) -> Result<Option<Team<'job>>> {
    let stride = rng.usize(1..3);
    let size =
        rng.usize((parent.pes() / 2).max(1)..=parent.pes()).min(parent.pes().div_ceil(stride));
    let start = rng.usize(..parent.pes() - (size - 1) * stride);
    match rng.bool() {
        true => parent.split_strided(start, stride as isize, size),
        false => parent.split_strided(start + (size - 1) * stride, -(stride as isize), size),
    }
}

fn of_type<T: Element, M: Memory>(
    world: &World<'_>,
    heap: Heap<'_, '_, M>,
    rng: &mut Rng,
    cases: usize,
    strided: usize,
) -> Result<()> {
    let array = heap.alloc::<T>(2 * MOST / size_of::<T>() + 5 * GUARD)?;
    let (shared, (row, column)) = (world.shared(), world.split_2d(rng.usize(1..=world.pes()))?);
    let (part, mut inner) = (random_split(world, rng)?, rng.fork());
    let nested = part.as_ref().map_or(Ok(None), |part| random_split(part, &mut inner))?;
    let teams = [Some(&shared), Some(&row), Some(&column), part.as_ref(), nested.as_ref()];
    for _ in 0..cases {
        let (team, seed) =
            (*teams.get(rng.usize(..2 * teams.len())).unwrap_or(&Some(world)), rng.u64(..));
        if let Some(team) = team {
            let mut case = Case::new::<T>(seed, team.pes());
            if let Kind::Strided { .. } = case.kind {
                case.count = case.count.min(strided);
            }
            case.check(team, &array)?;
        }
    }
    Ok(())
}

/// Runs each collective on the world with a destination that starts at, or just beside, its source,
/// at a size that takes several rounds.
pub fn compare_overlaps<M: Memory>(
    world: &World<'_>,
    heap: Heap<'_, '_, M>,
    strided: bool,
) -> Result<()> {
    let (array, pes) = (heap.alloc::<u32>(MOST)?, world.pes());
    let kinds = [
        Kind::Broadcast { root: pes - 1 },
        Kind::Fcollect,
        Kind::Collect,
        Kind::Alltoall,
        Kind::Alltoallv,
        Kind::Reduce(Op::Sum),
        Kind::ReduceScatter(Op::Xor),
        Kind::Scan { op: Op::Sum, inclusive: true },
        Kind::Strided { dest: 2, source: 1 },
    ];
    for kind in kinds.into_iter().filter(|kind| strided || !matches!(kind, Kind::Strided { .. })) {
        for (seed, shift) in [(1, -1), (2, 0), (3, 1)] {
            Case { seed, kind, pes, count: 17_000, shift: Some(shift), private: [false; 2] }
                .check(world, &array)?;
        }
    }
    Ok(())
}

/// Runs the collectives that are sent in bulk across nodes, with about `bytes` in the longer buffer: in
/// symmetric buffers apart and in place, and with one PE's destination or source private.
pub fn compare_long<M: Memory>(
    team: &Team<'_>,
    array: &Array<'_, i64, M>,
    bytes: usize,
) -> Result<()> {
    let (me, pes, len) = (team.pe(), team.pes(), bytes / size_of::<i64>());
    let (block, apart) = (len / pes, len as isize + 3);
    let cases = [
        (Kind::Broadcast { root: pes / 2 }, len, 0),
        (Kind::Fcollect, block, (me * block) as isize),
        (Kind::Collect, block, apart),
        (Kind::Alltoall, block, 0),
        (Kind::Reduce(Op::Sum), len, 0),
        (Kind::ReduceScatter(Op::Sum), block, -((me * block) as isize)),
    ];
    for (kind, count, in_place) in cases {
        let is_odd = me == pes / 2;
        let layouts = [
            (apart, [false; 2]),
            (in_place, [false; 2]),
            (apart, [is_odd, false]),
            (apart, [false, is_odd]),
        ];
        for (seed, (shift, private)) in (1..).zip(layouts) {
            Case { seed, kind, pes, count, shift: Some(shift), private }.check(team, array)?;
        }
    }
    Ok(())
}

/// Runs `cases` collectives on each of eight types, with at most `strided` elements in a strided block.
pub fn compare<M: Memory>(
    world: &World<'_>,
    heap: Heap<'_, '_, M>,
    cases: usize,
    strided: usize,
) -> Result<()> {
    let seed = std::env::var("SEED").map_or(0, |seed| seed.parse().unwrap());
    let mut rng = Rng::with_seed(
        seed + world.broadcast_value(world.pes() * 100 + world.shared().pes(), 0)? as u64,
    );
    macro_rules! each {
        ($($type:ty),+) => {$(of_type::<$type, M>(world, heap, &mut rng, cases, strided)?;)+};
    }
    each!(u8, i16, u32, i64, f16, bf16, f32, f64);
    Ok(())
}
