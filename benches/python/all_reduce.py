"""`dist.all_reduce` on CPU tensors, beside Gloo's in the same processes.

torchrun --standalone --nproc-per-node 2 all_reduce.py [SECONDS FOR EACH SAMPLE]
"""

import statistics
import sys
import time

import torch
import torch.distributed as dist

import oxshmem.torch  # noqa: F401

SAMPLE_SECONDS, SAMPLES = float(sys.argv[1]) if sys.argv[1:] else 0.05, 5


def seconds(tensor: torch.Tensor, group: dist.ProcessGroup, calls: int) -> float:
    """One call's time on the slowest rank."""
    dist.barrier(group)
    start = time.perf_counter()
    for _ in range(calls):
        dist.all_reduce(tensor, group=group)
    taken = torch.tensor((time.perf_counter() - start) / calls)
    dist.all_reduce(taken, dist.ReduceOp.MAX)
    return taken.item()


def measure(size: int, group: dist.ProcessGroup) -> float:
    tensor, ranks = torch.full((size // 4,), float(group.rank())), group.size()
    first = seconds(tensor, group, 1)
    assert (tensor == ranks * (ranks - 1) / 2).all()
    calls = max(1, round(SAMPLE_SECONDS / min(first, seconds(tensor.zero_(), group, 1))))
    return statistics.median(seconds(tensor, group, calls) for _ in range(SAMPLES))


dist.init_process_group("oxshmem")
gloo, ratios = dist.new_group(backend="gloo"), []
report = print if dist.get_rank() == 0 else lambda _: None
report(f"{dist.get_world_size()} ranks: KiB, oxshmem's µs, Gloo's µs, ratio")
for size in (1024 * 4**power for power in range(9)):
    ours, theirs = measure(size, dist.group.WORLD), measure(size, gloo)
    ratios.append(theirs / ours)
    report(f"{size >> 10:8} {ours * 1e6:10.1f} {theirs * 1e6:10.1f} {ratios[-1]:7.1f}")
report(f"geometric mean {statistics.geometric_mean(ratios):.1f}")
dist.destroy_process_group()
