"""An all-gather fused with a matrix product: each program gets a PE's rows, and multiplies them.

oxshmem run -n 4 python all_gather_matmul.py
"""

import torch
import triton
import triton.language as tl

import oxshmem
import oxshmem.triton as shmem

ROWS, K, N, TILE = 512, 128, 64, 64  # the rows of each PE


@triton.jit
def all_gather_matmul(
    ctx: tl.tensor,
    shard: tl.tensor,
    gathered: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    K: tl.constexpr,
    N: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    tile, pe = tl.program_id(0), tl.program_id(1)
    first = (pe * tl.num_programs(0) + tile) * TILE
    shmem.get(ctx, gathered + first * K, shard + tile * TILE * K, TILE * K, pe)
    rows, inner, columns = first + tl.arange(0, TILE), tl.arange(0, K), tl.arange(0, N)
    a = tl.load(gathered + rows[:, None] * K + inner)
    b = tl.load(weights + inner[:, None] * N + columns)
    tl.store(out + rows[:, None] * N + columns, tl.dot(a, b))


world = oxshmem.init()
shard = torch.from_dlpack(world.empty((ROWS, K), "bfloat16", "gpu"))
torch.manual_seed(0)
whole = torch.randint(-3, 4, (world.pes * ROWS, K)).to(shard)
weights = torch.randint(-3, 4, (K, N)).to(shard)
shard.copy_(whole.chunk(world.pes)[world.pe])
gathered, out = torch.empty_like(whole), torch.empty(len(whole), N, device=shard.device)
ctx = shmem.context(world)
world.barrier()

all_gather_matmul[ROWS // TILE, world.pes](
    ctx, shard, gathered, weights, out, K, N, TILE, extern_libs=shmem.extern_libs()
)
world.barrier()
torch.testing.assert_close(out, whole.float() @ weights.float())
if world.pe == 0:
    print(f"{world.pes} PEs agree with PyTorch on a product of shape {tuple(out.shape)}")
