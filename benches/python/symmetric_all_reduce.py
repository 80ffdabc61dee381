"""PyTorch's one-shot and two-shot sums of `bf16` in its symmetric memory, in microseconds a call.

A sample is a graph of calls, and a figure is the slowest rank's median. Neither copies its input.

oxshmem run -n 2 --mps on python3 symmetric_all_reduce.py FILE, a new one where the ranks meet
"""

import os
import sys
from collections.abc import Callable

os.environ["TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES"] = "1"
os.environ["TORCH_SYMM_MEM_DISABLE_MULTICAST"] = "1"
os.environ["GLOO_SOCKET_IFNAME"] = "lo"

import graphs
import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm_mem

SIZES = [1 << power for power in range(10, 27)]

rank, ranks = int(os.environ["OXSHMEM_RANK"]), int(os.environ["OXSHMEM_SIZE"])
torch.cuda.set_device(rank % torch.cuda.device_count())
dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=ranks)
group = dist.group.WORLD.group_name
symmetric = symm_mem.empty(SIZES[-1] // 2, dtype=torch.bfloat16, device="cuda")
symm_mem.rendezvous(symmetric, group)
out = torch.empty(SIZES[-1] // 2, dtype=torch.bfloat16, device="cuda")


def one_shot(x: torch.Tensor) -> torch.Tensor:
    return torch.ops.symm_mem.one_shot_all_reduce_out(x, "sum", group, out[: len(x)])


def two_shot(x: torch.Tensor) -> torch.Tensor:
    return torch.ops.symm_mem.two_shot_all_reduce_(x, "sum", group)


def microseconds(call: Callable[[torch.Tensor], torch.Tensor], size: int) -> float:
    x = symmetric[: size // 2].fill_(rank)
    assert (call(x) == ranks * (ranks - 1) // 2).all()
    return graphs.microseconds(lambda: call(x))


for size in SIZES:
    for name, call in [("one-shot", one_shot), ("two-shot", two_shot)]:
        time = microseconds(call, size)
        if rank == 0:
            print(f"{name} {size}\t{time:.3f}", flush=True)
dist.destroy_process_group()
