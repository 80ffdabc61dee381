//! Reverse offload for oxshmem: the progress engine and its transports.
