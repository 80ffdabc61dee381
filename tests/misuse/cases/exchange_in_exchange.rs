fn main() -> oxshmem::Result<()> {
    oxshmem::run(|world| {
        let mut channel = world.channel::<u8>("bytes")?;
        for _ in channel.deliver([(1, 0)])? {
            channel.exchange(|_| Ok(()), |_, _| Ok(()))?;
        }
        Ok(())
    })
}
