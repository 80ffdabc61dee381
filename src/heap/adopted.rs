//! Buffers of the program's that are symmetric, since the heap has mapped them a second time.

use oxshmem_core::segment::Addr;
use oxshmem_core::size::Bytes;
use oxshmem_core::{Result, error};

use super::RawHeap;
use crate::collectives::{CallKind, Group};

impl RawHeap {
    /// Collective: gives each PE's `buffer`, which is one mapping of a GPU's virtual memory, a
    /// symmetric address. That is `wish` if an earlier buffer has left it free.
    #[track_caller]
    pub fn adopt(
        &self,
        world: &Group<'_>,
        buffer: usize,
        bytes: usize,
        wish: Option<Addr>,
    ) -> Result<Addr> {
        let tag = self.tag(CallKind::Adopt, bytes as u64, wish.map_or(0, |wish| wish.0));
        let mut call = self.enter(world, tag)?;
        let space = call.state.space.as_mut().ok_or_else(|| error!(Ended, "the job has ended"))?;
        let allowed = match world.ep.settings.gpu_rdma {
            Some(true) => Err(error!(
                Unavailable,
                "a network card would keep it after its end; unset OXSHMEM_GPU_RDMA"
            )),
            _ => Ok(()),
        };
        let addr = (world.agree(tag, allowed))
            .and_then(|()| space.adopt(world, &*self.backing, (buffer, bytes), wish))
            .map_err(|why| why.context(format!("making a buffer of {} symmetric", Bytes(bytes))))?;
        self.live.write().insert(addr, bytes);
        Ok(addr)
    }

    /// Collective: ends the symmetric address of an adopted buffer, and leaves the buffer as it is.
    ///
    /// # Safety
    /// Nothing names that address afterwards.
    #[track_caller]
    pub unsafe fn disown(&self, world: &Group<'_>, addr: Addr) -> Result<()> {
        let mut call = self.enter(world, self.tag(CallKind::Disown, 0, addr.0))?;
        let space = (call.state.space.as_mut().filter(|space| space.has_adopted(addr)))
            .ok_or_else(|| {
                error!(InvalidArgument, "no registered buffer has this symmetric address")
            })?;
        let bytes = self.live.write().remove(&addr).expect("an adopted buffer is live");
        space.disown(world, addr, bytes)
    }
}
