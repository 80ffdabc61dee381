fn main() -> oxshmem::Result<()> {
    oxshmem::run(|world| {
        let (mut channel, mut kept) = (world.channel::<u8>("bytes")?, Vec::new());
        channel.exchange(|sender| Ok(kept.push(sender.clone())), |_, _| Ok(()))
    })
}
