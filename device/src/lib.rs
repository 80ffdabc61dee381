//! GPU runtimes, kernels and the device header of oxshmem.
