//! The GPU's copy of the segment table, in which kernels look up symmetric addresses.
//!
//! Kernels have a *fast route* for the first GPU segment on PEs whose copies are evenly spaced,
//! which needs no look-up. An access that the table does not cover is sent here to be checked:
//! either it is an error, or the heap has grown and the table is brought up to date.

use std::mem::offset_of;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use oxshmem_core::segment::{Addr, MAX_SEGMENTS, MemoryKind, Segments};
use oxshmem_core::{Result, error};
use oxshmem_device::{DeviceProxy, Global, Gpu, Placement};
use parking_lot::Mutex;

use super::command::AccessCheck;
use super::layout::{ABI_VERSION, Context, RINGS, RingState, Segment, State, StateHeader};
use super::names::written_name;
use crate::protocol::Local;

/// For checked mode: fails unless this many bytes at this address lie in one live allocation. It is
/// called under the engine's lock.
pub type Checker = Box<dyn Fn(Addr, usize) -> Result<()> + Send + Sync>;

/// What has been written to the GPU.
#[derive(Default)]
struct Published {
    /// By segment, how much is backed.
    backed: Vec<usize>,
    /// The default contexts of loaded modules.
    defaults: Vec<Global>,
}

pub struct DeviceTable {
    segments: Arc<Segments>,
    me: usize,
    /// The PEs whose GPU heaps are mapped here, ascending.
    mapped: Vec<usize>,
    /// Everything but `backed`, which grows.
    context: Context,
    /// The segment of the fast route.
    fast_segment: u8,
    checker: Option<Checker>,
    state: DeviceProxy<u8>,
    /// For each segment, a row with its address on each of `mapped`.
    bases: DeviceProxy<usize>,
    /// For each PE, its index in a row of `bases`, coded as `State::places` in `layout.hpp` says.
    _places: DeviceProxy<i32>,
    published: Mutex<Published>,
}

impl DeviceTable {
    /// `pinned` is where kernels find the rings.
    pub fn new(
        gpu: &Gpu,
        segments: Arc<Segments>,
        me: usize,
        pinned: usize,
        helped: bool,
        checker: Option<Checker>,
    ) -> Result<Self> {
        let fast = segments.iter().find(|segment| segment.kind() == MemoryKind::Gpu);
        let fast = fast.ok_or_else(|| error!(InvalidArgument, "there is no GPU heap yet"))?;
        let bases = fast.bases();
        let mapped: Vec<usize> = (0..bases.len()).filter(|pe| bases[*pe] != 0).collect();
        let place = |pe| match mapped.binary_search(&pe) {
            Ok(place) if fast.lacks_atomics(pe) => -2 - place as i32,
            Ok(place) => place as i32,
            Err(_) => -1,
        };
        let places: Vec<i32> = (0..bases.len()).map(place).collect();
        let places = DeviceProxy::from_slice(gpu, Placement::Device, &places)?;
        let state = DeviceProxy::zeroed(gpu, Placement::Device, size_of::<State>())?;
        // The fast route executes atomics inline, so it leaves out the PEs that are mapped without
        // them.
        let with_atomics: Vec<usize> =
            (0..bases.len()).map(|pe| if fast.lacks_atomics(pe) { 0 } else { bases[pe] }).collect();
        let (first, count, stride) = evenly_spaced(&with_atomics, me);
        let (pe, pes, version) = (me as u32, bases.len() as u32, ABI_VERSION);
        let checked = checker.is_some().into();
        let header = StateHeader { version, checked, pe, pes, pinned, places: places.address() };
        state.write(0, bytemuck::bytes_of(&header))?;
        let context = Context {
            version,
            pe,
            pes,
            first_fast: first as u32,
            fast_pes: count as u32,
            remote: with_atomics.contains(&0).into(),
            helped: helped.into(),
            checked: checked as u16,
            segment: if count == mapped.len() { fast.id().into() } else { 0 },
            heap: bases[me],
            stride,
            state: state.address(),
            ..Context::zeroed()
        };
        let table = Self {
            bases: DeviceProxy::zeroed(gpu, Placement::Device, MAX_SEGMENTS * mapped.len())?,
            fast_segment: fast.id(),
            segments: segments.clone(),
            me,
            mapped,
            context,
            checker,
            state,
            _places: places,
            published: Mutex::default(),
        };
        table.publish().map(|()| table)
    }

    /// Where kernels find the `State`.
    pub fn state(&self) -> usize {
        self.state.address()
    }

    /// Whether the GPU heap of some PE is reached through the proxy, if only by atomics.
    pub fn has_remote_pes(&self) -> bool {
        self.context.remote != 0
    }

    /// A context whose fast route covers the heap as it is now. In checked mode it has none.
    pub fn context(&self) -> Context {
        let fast = self.segments.get(self.fast_segment).filter(|_| self.checker.is_none());
        Context { backed: fast.map_or(0, |segment| segment.backed()), ..self.context }
    }

    pub fn write(&self, offset: usize, value: impl Pod) -> Result<()> {
        self.state.write(offset, bytemuck::bytes_of(&value))
    }

    /// How many commands kernels have begun to write into each ring.
    pub fn issued(&self) -> Result<[u64; RINGS]> {
        let mut rings = [RingState::zeroed(); RINGS];
        self.state.read(offset_of!(State, rings), bytemuck::cast_slice_mut(&mut rings))?;
        Ok(rings.map(|ring| ring[0][0]))
    }

    /// Brings the GPU's copy up to date. Kernels may be reading it, so a count grows only after what
    /// it counts is there.
    pub fn publish(&self) -> Result<()> {
        let mut published = self.published.lock();
        for (id, segment) in self.segments.iter().enumerate() {
            let entry = offset_of!(State, segments) + id * size_of::<Segment>();
            // Kernels may not access the library's own segment.
            let backed = if id == 0 { 0 } else { segment.backed() };
            match published.backed.get_mut(id) {
                Some(known) if *known == backed => continue,
                Some(known) => {
                    self.write(entry + offset_of!(Segment, backed), backed)?;
                    *known = backed;
                }
                None => {
                    let mut bases = 0;
                    if segment.kind() == MemoryKind::Gpu {
                        let row: Vec<_> =
                            self.mapped.iter().map(|pe| segment.bases()[*pe]).collect();
                        self.bases.write(id * row.len(), &row)?;
                        bases = self.bases.address() + id * size_of_val(&row[..]);
                    }
                    self.write(entry, Segment { local: segment.bases()[self.me], backed, bases })?;
                    self.write(offset_of!(State, segment_count), id + 1)?;
                    published.backed.push(backed);
                }
            }
            if segment.id() == self.fast_segment {
                published.defaults.iter().try_for_each(|default| default.set(&self.context()))?;
            }
        }
        Ok(())
    }

    /// Sets a module's default context, now and whenever the heap grows.
    pub fn keep_default(&self, default: Global) -> Result<()> {
        let mut published = self.published.lock();
        default.set(&self.context())?;
        published.defaults.push(default);
        Ok(())
    }

    /// Undoes [`DeviceTable::keep_default`] for the variable at `address`.
    pub fn forget_default(&self, address: usize) {
        let defaults = &mut self.published.lock().defaults;
        if let Some(index) = defaults.iter().position(|default| default.address() == address) {
            defaults.swap_remove(index);
        }
    }

    /// The local side of a transfer, which a kernel says is this PE's memory of that `kind`.
    pub fn own_range(&self, at: Addr, len: usize, kind: MemoryKind) -> Result<Local> {
        let segment = self.segments.check(at, len)?;
        let own = segment.mapped(at.offset(), self.me).filter(|_| segment.kind() == kind);
        let outside = || error!(OutOfBounds, "{at} is not in this PE's {kind} heap");
        own.map(|ptr| Local { ptr, kind }).ok_or_else(outside)
    }

    /// Fails if the access is wrong. Otherwise the GPU's table covers it on return. `wrapper` is
    /// the number of the call that the user wrote, or 0.
    #[cold]
    pub fn check_access(&self, access: AccessCheck, wrapper: u32) -> Result<()> {
        let AccessCheck { call, pointer, len, align, pe, block, thread } = access;
        let (call, pes) = (written_name(wrapper, call), self.context.pes);
        let check = || {
            if align == 0 {
                return Err(super::refusal::explain(pe, pointer, len));
            }
            if pe.cast_unsigned() >= pes {
                return Err(error!(InvalidPe, "there is no PE {pe} in a job of {pes}"));
            }
            let found = self.segments.find(pointer, self.me).filter(|(found, _)| found.id() != 0);
            let (segment, offset) = found.ok_or_else(|| {
                error!(OutOfBounds, "{pointer:#x} is not an address in this PE's symmetric memory")
            })?;
            if len > segment.backed() - offset {
                let kind = segment.kind();
                return Err(error!(
                    OutOfBounds,
                    "{len} bytes at {pointer:#x} run past the end of the {kind} heap"
                ));
            }
            if let Some(checker) = &self.checker {
                checker(Addr::new(segment.id(), offset), len)?;
            }
            if pointer % align != 0 {
                return Err(error!(
                    InvalidArgument,
                    "the {align}-byte word at {pointer:#x} is not aligned to its size"
                ));
            }
            self.publish()
        };
        let me = self.me;
        check().map_err(|why| {
            why.context(format!("{call} in a kernel of PE {me} (block {block}, thread {thread})"))
        })
    }
}

/// The longest run of PEs around `me` whose bases are mapped and equally far apart: its first PE, its
/// length and that distance.
fn evenly_spaced(bases: &[usize], me: usize) -> (usize, usize, isize) {
    let step = |pe: usize| {
        let (low, high) = (*bases.get(pe)?, *bases.get(pe + 1)?);
        (low != 0 && high != 0).then(|| high.wrapping_sub(low).cast_signed())
    };
    let Some(stride) = step(me).or_else(|| step(me.checked_sub(1)?)) else { return (me, 1, 0) };
    let even = |pe: &usize| step(*pe) == Some(stride);
    let (before, after) = ((0..me).rev().take_while(even).count(), (me..).take_while(even).count());
    (me - before, before + 1 + after, stride)
}

#[test]
fn the_fast_route_stops_at_a_gap() {
    let bases = [0, 100, 200, 300, 0, 900, 700];
    let routes: Vec<_> = [1, 3, 5, 6].map(|me| evenly_spaced(&bases, me)).into();
    assert_eq!(routes, [(1, 3, 100), (1, 3, 100), (5, 2, -200), (5, 2, -200)]);
    assert_eq!(evenly_spaced(&[0, 8, 0], 1), (1, 1, 0));
}
