//! Values that the host keeps where kernels can read them.

use std::marker::PhantomData;
use std::ptr::NonNull;

use bytemuck::Pod;
use oxshmem_core::{Result, error};

use crate::memory::check_range;
use crate::{DeviceBuffer, Gpu, PinnedBuffer};

/// Where a [`DeviceProxy`] lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// Pinned host memory: the CPU loads and stores it, and kernels cross the bus.
    Pinned,
    /// Device memory: kernels are near it, and the CPU goes through copies.
    Device,
}

#[derive(Debug)]
enum Memory {
    Pinned(PinnedBuffer),
    Device(DeviceBuffer),
}

/// One `T`, or an array of them, at an address that kernels can use and that never changes. The
/// host may read and write it while they run. Dropping it may wait for the whole device.
#[derive(Debug)]
pub struct DeviceProxy<T> {
    memory: Memory,
    count: usize,
    element: PhantomData<T>,
}

impl<T: Pod> DeviceProxy<T> {
    /// Places one value.
    pub fn new(gpu: &Gpu, placement: Placement, value: T) -> Result<Self> {
        Self::from_slice(gpu, placement, &[value])
    }

    /// Places a copy of `values`.
    pub fn from_slice(gpu: &Gpu, placement: Placement, values: &[T]) -> Result<Self> {
        let proxy = Self::zeroed(gpu, placement, values.len())?;
        proxy.write(0, values).map(|()| proxy)
    }

    /// Places `count` zeroed elements.
    pub fn zeroed(gpu: &Gpu, placement: Placement, count: usize) -> Result<Self> {
        const { assert!(align_of::<T>() <= 256, "GPU allocations are aligned to 256 bytes") };
        let size = size_of::<T>();
        let bytes = count
            .checked_mul(size)
            .ok_or_else(|| error!(InvalidArgument, "{count} elements of {size} bytes overflow"))?;
        let memory = match placement {
            Placement::Pinned => Memory::Pinned(gpu.alloc_pinned(bytes)?),
            Placement::Device => Memory::Device(gpu.alloc_coherent(bytes)?),
        };
        Ok(Self { memory, count, element: PhantomData })
    }

    /// Where kernels find the first element.
    pub fn address(&self) -> usize {
        match &self.memory {
            Memory::Pinned(buffer) => buffer.address(),
            Memory::Device(buffer) => buffer.address(),
        }
    }

    /// Where the CPU finds the first element, if it is pinned.
    pub fn host(&self) -> Option<NonNull<T>> {
        match &self.memory {
            Memory::Pinned(buffer) => Some(buffer.host().cast()),
            Memory::Device(_) => None,
        }
    }

    /// How many elements it holds.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Replaces the elements from `index` on. They are in place when this returns.
    pub fn write(&self, index: usize, from: &[T]) -> Result<()> {
        check_range(index, from.len(), self.count, "elements")?;
        let offset = index * size_of::<T>();
        match &self.memory {
            Memory::Device(buffer) => return buffer.write(offset, from),
            // SAFETY: the range was checked, and this copy tolerates races.
            Memory::Pinned(buffer) => unsafe {
                let to = buffer.host().as_ptr().add(offset);
                oxshmem_core::copy::copy(to, from.as_ptr().cast(), size_of_val(from));
            },
        }
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        Ok(())
    }

    /// Fills `to` with the elements from `index` on.
    pub fn read(&self, index: usize, to: &mut [T]) -> Result<()> {
        check_range(index, to.len(), self.count, "elements")?;
        let offset = index * size_of::<T>();
        match &self.memory {
            Memory::Device(buffer) => return buffer.read(offset, to),
            // SAFETY: the range was checked, this copy tolerates races, and any bytes are a `T`.
            Memory::Pinned(buffer) => unsafe {
                let from = buffer.host().as_ptr().add(offset);
                oxshmem_core::copy::copy(to.as_mut_ptr().cast(), from, size_of_val(to));
            },
        }
        Ok(())
    }

    /// The first element.
    pub fn get(&self) -> Result<T> {
        let mut value = [T::zeroed()];
        self.read(0, &mut value).map(|()| value[0])
    }

    /// Replaces the first element.
    pub fn set(&self, value: T) -> Result<()> {
        self.write(0, &[value])
    }
}
