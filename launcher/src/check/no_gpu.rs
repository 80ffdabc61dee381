//! Takes the place of `gpu.rs` in a build without the `gpu` feature: its kernels never open.

use std::convert::Infallible;
use std::time::Duration;

use oxshmem::{Ctx, Device, Memory, Result, World};

use super::memory::Arrays;
use super::plan::{Exchange, Outcome, Tally, Update};

pub struct Kernels<'a> {
    pub arrays: Arrays<'a, Device>,
    never: Infallible,
}

impl<'a> Kernels<'a> {
    pub fn open(_: &'a World<'a>) -> Result<Result<Self, String>> {
        Ok(Err("this build has no GPU support: build with `--features gpu`".into()))
    }

    pub fn links(&self, _: usize) -> usize {
        match self.never {}
    }

    pub fn exchange(
        &self,
        _: &Exchange,
        _: bool,
        _: (&Arrays<'_, impl Memory>, &Arrays<'_, impl Memory>),
        _: Duration,
    ) -> Result<Outcome> {
        match self.never {}
    }

    pub fn update_during(
        &self,
        _: &Ctx<'_>,
        _: (Update, &Arrays<'_, impl Memory>, usize),
        _: usize,
        _: impl FnOnce() -> Result<Tally>,
    ) -> Result<[Tally; 2]> {
        match self.never {}
    }
}
