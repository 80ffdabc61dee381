//! Runs GPU jobs on a real card, or on the CPU in its place.

mod emulation;

pub use emulation::emulate;
