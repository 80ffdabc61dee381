"""Data-parallel training, on the GPU if there is one. Several ranks may share it.

torchrun --standalone --nproc-per-node 4 ddp.py
"""

import copy
import os

import torch
import torch.distributed as dist
from torch import nn

import oxshmem.torch  # noqa: F401

device = torch.device("cpu")
if torch.cuda.is_available():
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
dist.init_process_group("oxshmem")
rank, ranks = dist.get_rank(), dist.get_world_size()


def train(model: nn.Module, inputs: torch.Tensor) -> float:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(20):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), inputs.sum(-1, keepdim=True))
        loss.backward()
        optimizer.step()
    return loss.item()


torch.manual_seed(0)
shared = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1)).to(device)
alone = copy.deepcopy(shared)
batches = torch.randn(ranks, 16, 8).to(device)

train(nn.parallel.DistributedDataParallel(shared), batches[rank])
loss = train(alone, batches)
torch.testing.assert_close(shared.state_dict(), alone.state_dict(), rtol=1e-4, atol=1e-4)
if rank == 0:
    print(f"{ranks} ranks on {device.type} agree with one: the loss is {loss:.4f}")
dist.destroy_process_group()
