fn main() -> oxshmem::Result<()> {
    oxshmem::run(|world| {
        let last = std::cell::Cell::new(0);
        world.channel::<u8>("bytes")?.exchange(|_| Ok(()), |byte, _| Ok(last.set(*byte)))
    })
}
