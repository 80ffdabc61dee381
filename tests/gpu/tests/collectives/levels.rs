//! Collectives of kernels among many nodes.

use oxshmem::gpu::Grid;
use oxshmem_gpu_tests::{Card, gpu_tests};

use crate::{TEAMS, in_jobs, sends};

gpu_tests! {
    only_the_first_pe_of_each_node_uses_the_network,
}

fn only_the_first_pe_of_each_node_uses_the_network(card: Card) {
    for (pes, per_node) in [(7, 3), (5, 1)] {
        in_jobs(card, &[(pes, per_node)], |world, gpu| {
            let (words, failure) = (gpu.alloc::<u32>((2 + pes) * 9001)?, gpu.buffer::<u32>(1)?);
            let (kernel, stream) = (gpu.load(&TEAMS)?.kernel("shared_parts")?, gpu.stream()?);
            world.barrier()?;
            let before = sends::count();
            // Up to 128 words travel in cells. A longer sum goes straight to each member.
            for count in [1u32, 127, 129, 9001] {
                let arguments = (gpu.context(), &words, count, u8::from(count <= 128), &failure);
                // SAFETY: these are the kernel's arguments, and they outlive it.
                unsafe { kernel.launch(&stream, Grid::new(1, 70), arguments) }?;
            }
            stream.synchronize()?;
            assert_eq!(failure.to_vec()?, [0], "the kernel failed at this line");
            assert_eq!(sends::count() > before, world.pe() % per_node == 0);
            Ok(())
        });
    }
}
