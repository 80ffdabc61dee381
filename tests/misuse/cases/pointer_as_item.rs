fn main() -> oxshmem::Result<()> {
    oxshmem::run(|world| {
        world.channel::<Box<u8>>("boxes");
        Ok(())
    })
}
