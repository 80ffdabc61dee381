"""`dist.all_reduce` on ordinary GPU tensors in a graph, beside the better of PyTorch's one-shot and
two-shot symmetric all-reduce with the copies that those need.

oxshmem mps torchrun --standalone --nproc-per-node 2 gpu_all_reduce.py
"""

import os
from collections.abc import Callable

os.environ["TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES"] = "1"
os.environ["TORCH_SYMM_MEM_DISABLE_MULTICAST"] = "1"

import graphs
import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm_mem

import oxshmem.torch  # noqa: F401

LARGEST = 64 << 20

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
dist.init_process_group("gloo")
ours, name, ranks = (
    dist.new_group(backend="oxshmem"),
    dist.group.WORLD.group_name,
    dist.get_world_size(),
)
symmetric = symm_mem.empty(LARGEST // 2, dtype=torch.bfloat16, device="cuda")
symm_mem.rendezvous(symmetric, name)


def one_shot(x: torch.Tensor) -> None:
    torch.ops.symm_mem.one_shot_all_reduce_out(symmetric[: len(x)].copy_(x), "sum", name, x)


def two_shot(x: torch.Tensor) -> None:
    x.copy_(torch.ops.symm_mem.two_shot_all_reduce_(symmetric[: len(x)].copy_(x), "sum", name))


def microseconds(call: Callable[[torch.Tensor], object], size: int) -> float:
    x = torch.full((size // 2,), dist.get_rank(), dtype=torch.bfloat16, device="cuda")
    call(x)
    assert (x == ranks * (ranks - 1) // 2).all()
    x.zero_()
    return graphs.microseconds(lambda: call(x))


report = print if dist.get_rank() == 0 else lambda _: None
report(f"{ranks} ranks: KiB, oxshmem's µs, PyTorch's µs, ratio")
for size in (1024 * 4**power for power in range(9)):
    mine = microseconds(lambda x: dist.all_reduce(x, group=ours), size)
    theirs = min(microseconds(call, size) for call in (one_shot, two_shot))
    report(f"{size >> 10:8} {mine:10.1f} {theirs:10.1f} {theirs / mine:7.2f}")
dist.destroy_process_group()
