fn main() -> oxshmem::Result<()> {
    oxshmem::run(|world| {
        let (links, mut next) = (world.alloc::<usize>(4)?, [0; 4]);
        world.ctx()?.get_each(&mut next, &links, (0..4).map(|index| (next[index], 0)))
    })
}
