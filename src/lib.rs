//! A symmetric-heap PGAS library for CPUs and GPUs.
