//! A slice of a subdomain cannot be held while neighbours write its halos.

fn main() -> oxshmem::Result<()> {
    oxshmem::run(|world| {
        let mut cells = world.subdomain::<u8>(2, [(0..1, 1..2, 0)])?;
        let halo = &cells[..1];
        cells.exchange()?;
        assert_eq!(halo, [0]);
        Ok(())
    })
}
