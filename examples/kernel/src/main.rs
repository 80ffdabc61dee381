//! Each PE's kernel passes an array to the PE on its right: `oxshmem run -n 2 kernel`.

use oxshmem::gpu::{Grid, Image, include_kernels};

static RING: Image = include_kernels!("ring");
const COUNT: usize = 1024;

fn values_of(pe: usize) -> Vec<f32> {
    (0..COUNT).map(|i| (pe * COUNT + i) as f32).collect()
}

fn main() -> oxshmem::Result<()> {
    oxshmem::run(|world| {
        let gpu = world.gpu()?;
        let inbox = gpu.alloc::<f32>(COUNT)?;
        let arrived = gpu.atomic(0u64)?;
        let outbox = gpu.buffer_from(&values_of(world.pe()))?;

        let ring = gpu.load(&RING)?.kernel("ring")?;
        let stream = gpu.stream()?;
        let arguments = (gpu.context(), &inbox, &outbox, COUNT, &arrived);
        // SAFETY: these are the kernel's arguments, and they outlive it.
        unsafe { ring.launch(&stream, Grid::new(1, 256), arguments) }?;
        stream.synchronize()?;

        let left = world.ring(-1);
        assert_eq!(inbox.to_vec()?, values_of(left));
        println!("PE {} on {} has the array of PE {left}", world.pe(), gpu.info());
        Ok(())
    })
}
