"""A put of 64 MiB from a Triton kernel, beside the driver's copy to the same memory.

oxshmem run -n 2 python triton_put.py
"""

import torch
import triton
import triton.language as tl

import oxshmem
import oxshmem.triton as shmem

BYTES, EACH = 64 << 20, 8 << 10


@triton.jit
def put(ctx: tl.tensor, dest: tl.tensor, source: tl.tensor, EACH: tl.constexpr) -> None:
    start = tl.program_id(0) * EACH
    shmem.put(ctx, dest + start, source + start, EACH, 1)


world = oxshmem.init()
x = world.zeros(BYTES, "uint8", "gpu")
dest, ctx, libs = torch.from_dlpack(x), shmem.context(world), shmem.extern_libs()
if world.pe == 0:
    source, theirs = torch.randint_like(dest, 255), torch.from_dlpack(x.on(1))
    ours = triton.testing.do_bench_cudagraph(
        lambda: put[(BYTES // EACH,)](ctx, dest, source, EACH, extern_libs=libs),
        return_mode="median",
    )
    assert torch.equal(theirs, source)
    driver = triton.testing.do_bench_cudagraph(lambda: theirs.copy_(source), return_mode="median")
    print(f"Triton {ours * 1000:.1f} µs, the driver {driver * 1000:.1f} µs: {driver / ours:.3f}")
world.barrier()
