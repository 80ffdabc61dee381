//! No put can name a subdomain, whose owner may hold a slice.

fn main() -> oxshmem::Result<()> {
    oxshmem::run(|world| {
        let cells = world.subdomain::<u8>(1, [])?;
        world.ctx()?.put(&cells, &[1u8], 0)
    })
}
