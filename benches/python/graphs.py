"""Times a collective in a CUDA graph."""

import statistics
from collections.abc import Callable

import torch
import torch.distributed as dist

CALLS, SAMPLES = 20, 9


def microseconds(call: Callable[[], object]) -> float:
    """One call's median time on the slowest rank. The default group takes CPU tensors."""
    graph, times = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            call()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for _ in range(SAMPLES):
        # The first replay brings the ranks into step.
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / CALLS)
    slowest = torch.tensor(statistics.median(times))
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return slowest.item()
