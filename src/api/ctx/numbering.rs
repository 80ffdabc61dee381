//! How a context numbers PEs: as the world does, or as one team does.

use oxshmem_core::{Error, Result, error};

/// Each member's number in the world, or `None` for the world's own numbers.
#[derive(Clone, Copy)]
pub(crate) struct Numbering<'a>(pub(super) Option<&'a [u32]>);

impl Numbering<'_> {
    /// The number in the world of `pe`. A number of the world is checked later, on the slow path.
    #[inline(always)]
    pub fn world_pe(self, pe: usize) -> Result<usize> {
        #[cold]
        fn unknown(pe: usize, pes: usize) -> Error {
            error!(InvalidPe, "there is no PE {pe}: this context's team has PEs 0 to {}", pes - 1)
        }
        let Some(members) = self.0 else { return Ok(pe) };
        members.get(pe).map(|pe| *pe as usize).ok_or_else(|| unknown(pe, members.len()))
    }

    /// The same for an iterator, which ends at a wrong PE and leaves the error in `outcome`.
    #[inline(always)]
    pub fn world_pe_or(self, pe: usize, outcome: &mut Result<()>) -> Option<usize> {
        self.world_pe(pe).map_err(|error| *outcome = Err(error)).ok()
    }
}
