//! A list of arrays cannot give two slices of one.

fn main() -> oxshmem::Result<()> {
    oxshmem::run(|world| {
        let mut array = world.alloc::<u8>(1)?;
        world.exclusive(vec![&mut array, &mut array], |_| ())
    })
}
