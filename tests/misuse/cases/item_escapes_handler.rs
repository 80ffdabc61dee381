fn main() -> oxshmem::Result<()> {
    oxshmem::run(|world| {
        let mut kept = Vec::new();
        world.channel::<[u8]>("words")?.exchange(|_| Ok(()), |word, _| Ok(kept.push(word)))
    })
}
