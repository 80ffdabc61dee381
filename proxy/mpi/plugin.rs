//! The plug-in for one ABI. It links no MPI, and takes its symbols from the one that is loaded.

/// The entry point, whose name is [`oxshmem_mpi::ENTRY_POINT`].
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_mpi_table_1() -> oxshmem_mpi::Table {
    oxshmem_mpi::linked()
}
