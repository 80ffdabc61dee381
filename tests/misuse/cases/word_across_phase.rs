//! A word cannot be updated while its atomics are a slice.

fn main() -> oxshmem::Result<()> {
    oxshmem::run(|world| {
        let (mut words, ctx) = (world.atomics::<u64>(1)?, world.ctx()?);
        let word = words.at(0);
        world.exclusive(&mut words, |_| ctx.atomic_inc(word, 0))?
    })
}
