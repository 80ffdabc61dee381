//! Tests the GPU runtimes and the build helper as a user's crate would use them.
#![cfg(test)]

mod compilers;
mod disassembly;
mod heaps;
mod mocks;
mod registers;
mod rocm;
mod suite;
