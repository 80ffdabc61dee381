"""A step of DDP over TCP, beside NCCL's over TCP in the same processes. Each rank is a node.

oxshmem mps -n 2 torchrun --standalone --nproc-per-node 2 ddp_step.py
"""

import copy
import os
import statistics
import time

os.environ |= {
    "OXSHMEM_PES_PER_NODE": "1",
    "OXSHMEM_INTERFACE": "lo",
    "FI_PROVIDER": "tcp,net",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_HOSTID": f"node-{os.environ['RANK']}",
    "NCCL_NET": "Socket",
    "NCCL_NET_PLUGIN": "none",
    "NCCL_IB_DISABLE": "1",
    "NCCL_SOCKET_IFNAME": "lo",
}

import torch
import torch.distributed as dist
from torch import nn

import oxshmem.torch  # noqa: F401

#: A transformer's layers and width, and a batch's sequences of 256 tokens.
MODELS = [(2, 256, 8), (8, 512, 8), (8, 512, 64)]
SAMPLES = 31


class Trainer:
    def __init__(self, model: nn.Module, group: dist.ProcessGroup | None) -> None:
        self.model = copy.deepcopy(model)
        if group is not None:
            self.model = nn.parallel.DistributedDataParallel(self.model, process_group=group)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)

    def step(self, batch: torch.Tensor) -> float:
        """Its milliseconds."""
        dist.barrier()
        start = time.perf_counter()
        self.optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            self.model(batch).sin().mean().backward()
        self.optimizer.step()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1000


def all_reduce(bucket: torch.Tensor, group: dist.ProcessGroup) -> float:
    """Its milliseconds."""
    dist.barrier()
    start = time.perf_counter()
    dist.all_reduce(bucket, group=group)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1000


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
dist.init_process_group("gloo")
groups = [dist.new_group(backend="oxshmem"), dist.new_group(backend="nccl"), None]
report = print if dist.get_rank() == 0 else lambda _: None
report(f"{dist.get_world_size()} ranks: MiB, sequences; ms on oxshmem, on NCCL, alone; ratio")
torch.manual_seed(dist.get_rank())
for layers, width, sequences in MODELS:
    layer = nn.TransformerEncoderLayer(width, 8, 4 * width, dropout=0, batch_first=True)
    model = nn.TransformerEncoder(layer, layers).cuda()
    batch = torch.randn(sequences, 256, width, device="cuda")
    trainers = [Trainer(model, group) for group in groups]
    # DDP settles its buckets in the first two steps.
    steps = [[trainer.step(batch) for trainer in trainers] for _ in range(2 + SAMPLES)][2:]
    weights = [trainer.model.state_dict() for trainer in trainers[:2]]
    torch.testing.assert_close(*weights, rtol=0, atol=1e-5)
    ours, theirs, alone = map(statistics.median, zip(*steps, strict=True))
    size = sum(weight.nbytes for weight in model.parameters()) >> 20
    report(f"{size:5} {sequences:4} {ours:8.1f} {theirs:8.1f} {alone:8.1f} {theirs / ours:6.2f}")
bucket = torch.zeros(25 << 18, device="cuda")
calls = [[all_reduce(bucket, group) for group in groups[:2]] for _ in range(SAMPLES)]
ours, theirs = map(statistics.median, zip(*calls, strict=True))
report(f"one bucket of 25 MiB alone: {ours:.1f} ms on oxshmem, {theirs:.1f} on NCCL")
dist.destroy_process_group()
