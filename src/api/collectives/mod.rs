//! A team's collectives, typed: they check lengths, and leave the work to the untyped layer.

mod custom;
mod even;
mod uneven;

use oxshmem_proxy::Local;

/// A buffer's start, and its length in elements.
type Extent = (Local, usize);
