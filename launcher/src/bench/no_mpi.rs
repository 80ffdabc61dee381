//! What a build without MPI says when a benchmark wants MPI for its limit.

use oxshmem_core::{Result, error};

use super::measure::{Bench, Work};
use super::name::Name;

pub fn describe(_: Name) -> &'static str {
    "plain MPI"
}

pub fn limit(_: &Bench<'_>, _: Name, _: usize) -> Result<Work<'static>> {
    Err(error!(Unavailable, "this route's limit needs MPI: build with `--features mpi`"))
}
