"""A rank's side of `test_torch.py`: `torchrun --nproc-per-node 4 symmetric_ranks.py`."""

import os

import pytest
import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm_mem
from torch import Tensor

import oxshmem.torch  # noqa: F401

RANK, RANKS = int(os.environ["RANK"]), 4
RIGHT, LEFT = (RANK + 1) % RANKS, (RANK - 1) % RANKS
ops = torch.ops.symm_mem


def data(count: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Every rank's tensor, which all ranks know."""
    seeded = torch.Generator().manual_seed(count)
    return torch.randint(8, (RANKS, count), generator=seeded).to("cuda", dtype)


def symmetric(values: Tensor) -> Tensor:
    return symm_mem.empty(values.shape, dtype=values.dtype, device="cuda").copy_(values)


def torchs_all_reduces() -> None:
    for count in (8, 8192, 3_000_000):
        for dtype in (torch.float32, torch.bfloat16):
            every = data(count, dtype)
            x = symmetric(every[RANK])
            assert torch.equal(ops.one_shot_all_reduce(x, "sum", WORLD), every.sum(0))
            assert torch.equal(ops.two_shot_all_reduce_(x, "sum", WORLD), every.sum(0))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ops.two_shot_all_reduce_(x, "sum", WORLD)
        symm_mem.rendezvous(x, WORLD).barrier()
    graph.replay()
    assert torch.equal(x, every.sum(0) * RANKS)


def signals_order_peers_stores() -> None:
    x = symmetric(data(1000)[RANK])
    handle = symm_mem.rendezvous(x, WORLD)
    assert (handle.rank, handle.world_size, handle.buffer_size) == (RANK, RANKS, x.nbytes)
    assert handle.buffer_ptrs[RANK] == x.data_ptr()
    theirs = handle.get_buffer(RIGHT, x.shape, x.dtype)
    handle.barrier(timeout_ms=20_000)
    assert torch.equal(theirs, data(1000)[RIGHT])
    with torch.cuda.stream(torch.cuda.Stream()):
        handle.barrier(channel=1, timeout_ms=20_000)
        # Each rank's store comes later than the last one's.
        torch.cuda._sleep(20_000_000 * (RANK + 1))
        theirs.fill_(RANK + 10)
        handle.put_signal(RIGHT, channel=2, timeout_ms=20_000)
        handle.wait_signal(LEFT, channel=2, timeout_ms=20_000)
        assert (x == LEFT + 10).all()
    assert not handle.get_signal_pad(RANK, dtype=torch.int32).any()
    with pytest.raises(ValueError, match="channel is 100000"):
        handle.barrier(channel=100_000)
    with pytest.raises(ValueError, match="no rank 4"):
        handle.put_signal(4)


def only_a_rendezvous_is_collective() -> None:
    every, pair = data(64), dist.new_group([1, 3], backend="gloo")
    x = symmetric(every[RANK])
    if RANK in (1, 3):
        for each in (x, symmetric(every[RANK])):
            assert torch.equal(
                ops.one_shot_all_reduce(each, "sum", pair.group_name), every[1::2].sum(0)
            )
    assert torch.equal(ops.one_shot_all_reduce(x, "sum", WORLD), every.sum(0))


def tensors_from_a_pool() -> None:
    every = data(64)
    # Unlike `get_mem_pool`'s, this one cuts several tensors from one allocation.
    pool = torch.cuda.MemPool(symm_mem.get_mempool_allocator("cuda"))
    with torch.cuda.use_mem_pool(pool):
        first, second = every[RANK] * 1, every[RANK] * 2
    assert torch.equal(ops.one_shot_all_reduce(second, "sum", WORLD), every.sum(0) * 2)
    assert torch.equal(ops.one_shot_all_reduce(first, "sum", WORLD), every.sum(0))
    del first, second


def torchs_fused_product() -> None:
    every = data(64 * 32).view(RANKS, 64, 32)
    _, [product] = ops.fused_all_gather_matmul(every[RANK], [every[0].t()], 0, WORLD)
    assert torch.equal(product, every.flatten(0, 1) @ every[0].t())


def memory_is_given_back() -> None:
    total = torch.cuda.mem_get_info()[1]
    for _ in range(10):
        symm_mem.rendezvous(symm_mem.empty(total // 32, dtype=torch.uint8, device="cuda"), WORLD)


def refusals() -> None:
    with pytest.raises(RuntimeError, match="allocation is from 4 to 16 bytes"):
        symm_mem.rendezvous(symm_mem.empty(RANK + 1, device="cuda"), WORLD)
    with pytest.raises(RuntimeError, match="allocating"):
        symm_mem.empty(1 << 38, device="cuda")
    os.environ["OXSHMEM_PES_PER_NODE"] = "2"
    with pytest.raises(RuntimeError, match="spans nodes"):
        symm_mem.rendezvous(symm_mem.empty(8, device="cuda"), WORLD)


torch.cuda.set_device(RANK % torch.cuda.device_count())
dist.init_process_group("oxshmem")
symm_mem.set_backend("OXSHMEM")
WORLD = dist.group.WORLD.group_name
for case in [
    torchs_all_reduces,
    signals_order_peers_stores,
    only_a_rendezvous_is_collective,
    tensors_from_a_pool,
    torchs_fused_product,
    memory_is_given_back,
    refusals,
]:
    case()
    print(f"passed {case.__name__}\n", end="")
dist.destroy_process_group()
