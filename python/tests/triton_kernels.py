"""A PE's side of `test_kernels.py`."""

import re

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

import oxshmem
import oxshmem.triton as shmem

PROGRAMS, COUNT = 4, 3001


@triton.jit
def exchange(
    ctx: tl.tensor, x: tl.tensor, mine: tl.tensor, words: tl.tensor, COUNT: tl.constexpr
) -> None:
    """Passes this program's part of `mine` to the right, and replaces it with what came."""
    start, me = tl.program_id(0) * COUNT, shmem.my_pe(ctx)
    right = (me + 1) % shmem.n_pes(ctx)
    shmem.put(ctx, x + start, mine + start, COUNT, right)
    shmem.fence(ctx)
    shmem.signal(ctx, words, 1, right, "add")
    shmem.wait(ctx, words, ">=", tl.num_programs(0))
    shmem.get(ctx, mine + start, x + start, COUNT, me)


@triton.jit
def count(ctx: tl.tensor, words: tl.tensor, total: tl.tensor, out: tl.tensor) -> None:
    tl.store(out, shmem.fetch_atomic(ctx, words + 1, "add", -1, 0))
    tl.store(out + 1, shmem.compare_swap(ctx, words + 2, 0, 7, 0))
    shmem.atomic(ctx, total, "add", 1.5, 0)
    shmem.quiet(ctx)
    shmem.barrier(ctx)
    tl.store(out + 2, shmem.fetch(ctx, total, 0).to(tl.int64))


def run_them() -> None:
    world = oxshmem.init()
    x = torch.from_dlpack(world.zeros(PROGRAMS * COUNT, "float16", "gpu"))
    words = torch.from_dlpack(world.zeros(3, "int64", "gpu"))
    total = torch.from_dlpack(world.zeros(1, "float32", "gpu"))
    pattern, out = (torch.arange(len(x)) % 999).to(x), torch.empty_like(words)
    mine, ctx, libs = pattern + world.pe, shmem.context(world), shmem.extern_libs()
    exchange[(PROGRAMS,)](ctx, x, mine, words, COUNT, extern_libs=libs)
    torch.cuda.current_stream().synchronize()
    assert torch.equal(mine, pattern + 1 - world.pe)
    count[(1,)](ctx, words, total, out, extern_libs=libs)
    world.barrier()
    both = torch.empty(2, 3, dtype=torch.int64)
    world.all_gather(both, out.cpu())
    assert both.sort(0).values.t().tolist() == [[-1, 0], [0, 7], [3, 3]]


def compile_them() -> None:
    types = {"ctx": "*i64", "x": "*fp16", "mine": "*fp16", "words": "*i64", "COUNT": "constexpr"}
    types |= {"total": "*fp32", "out": "*i64"}
    for target, code in [
        (GPUTarget("cuda", 90, 32), "cubin"),
        (GPUTarget("hip", "gfx942", 64), "hsaco"),
    ]:
        for kernel, constants in [(exchange, {"COUNT": COUNT}), (count, {})]:
            signature = {name: types[name] for name in kernel.arg_names}
            source = triton.compiler.ASTSource(kernel, signature, constants)
            options = {"extern_libs": shmem.extern_libs(target.arch)}
            compiled = triton.compile(source, target, options)
            assert compiled.asm[code]
            assert "declare i64 @oxshmem_" not in compiled.asm["llir"]
            # Triton's shared memory follows these variables, and must start at a multiple of 1 KiB.
            for line in re.findall(r"\.shared \.align.*", compiled.asm.get("ptx", "")):
                assert re.search(r"align 1024 .*\[1024\];|global_smem", line), line
