//! What a kernel found wrong with a collective's arguments, in words.

use oxshmem_core::{Error, error};

/// `why` is numbered as `Refusal` in `team.hpp`.
pub fn explain(why: i32, given: usize, limit: usize) -> Error {
    match why {
        0 => error!(InvalidArgument, "this PE is not in the team; pass one that the host made"),
        1 => error!(InvalidPe, "the root is {}, but the team has {limit} PEs", given.cast_signed()),
        2 => error!(OutOfBounds, "at least {given} elements arrive, but dest has room for {limit}"),
        _ => error!(
            InvalidArgument,
            "{given:#x} is in the host heap; a kernel's collectives need buffers in the GPU heap"
        ),
    }
}
