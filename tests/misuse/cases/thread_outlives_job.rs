//! Threads may share the world, but none that the job's closure does not wait for.

fn main() -> oxshmem::Result<()> {
    oxshmem::run(|world| {
        std::thread::spawn(move || world.barrier());
        Ok(())
    })
}
