"""A rank's side of `test_torch.py`: `torchrun --nproc-per-node 4 ranks.py DEVICE CASE...`."""

import atexit
import os
import sys
import warnings
from collections.abc import Callable
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

# It runs after the package's own handler.
atexit.register(lambda: print("passed exit\n", end="") if is_done else None)
is_done = False

warnings.simplefilter("ignore", FutureWarning)

import oxshmem.torch  # noqa: E402

Group = dist.ProcessGroup
DEVICE, RANK, RANKS = sys.argv[1], int(os.environ["RANK"]), 4


def same(got: Tensor | list[Tensor], expected: Tensor | list[Tensor]) -> None:
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def data(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Every rank's tensor of this shape, which all ranks know."""
    seeded = torch.Generator().manual_seed(sum(shape))
    return torch.randint(4, (RANKS, *shape), generator=seeded).to(DEVICE, dtype)


def collectives(group: Group) -> None:
    for dtype in (torch.float32, torch.bfloat16, torch.int64):
        for size in (0, 3, 30_001):
            every = data(RANKS, size, dtype=dtype)
            mine, total = every[RANK], every.sum(0)
            out, part = torch.empty_like(mine), torch.empty_like(mine[0])
            for op, expected in [
                ("SUM", total),
                ("MAX", every.amax(0)),
                ("PRODUCT", every.prod(0)),
            ]:
                dist.all_reduce(out.copy_(mine), getattr(dist.ReduceOp, op), group)
                same(out, expected)
            dist.reduce(out.copy_(mine), 2, group=group)
            same(out, total if RANK == 2 else mine)
            dist.broadcast(out.copy_(mine), 1, group)
            same(out, every[1])
            dist.all_gather_into_tensor(out, mine[0], group)
            same(out, every[:, 0])
            dist.all_gather(list(out), mine[1], group)
            same(out, every[:, 1])
            dist.reduce_scatter_tensor(part, mine, group=group)
            same(part, total[RANK])
            dist.reduce_scatter(part, list(mine), dist.ReduceOp.MIN, group)
            same(part, every.amin(0)[RANK])
            dist.all_to_all_single(out, mine, group=group)
            same(out, every[:, RANK])
            dist.all_to_all(list(out.zero_()), list(mine), group)
            same(out, every[:, RANK])
            dist.gather(mine[2], list(out) if RANK == 3 else None, 3, group)
            same(out, every[:, 2 if RANK == 3 else RANK])
            dist.scatter(part, list(mine) if RANK == 1 else None, 1, group)
            same(part, every[1, RANK])
    # Rounding at each step would give 256.
    total = torch.tensor(1.0 if RANK else 256.0, dtype=torch.bfloat16, device=DEVICE)
    dist.all_reduce(total, group=group)
    assert total == 260
    mean = data(5)[RANK]
    dist.all_reduce(mean, dist.ReduceOp.AVG, group)
    same(mean, data(5).mean(0))
    scaled = data(5)[RANK]
    dist.all_reduce(scaled, dist._make_nccl_premul_sum(0.5), group, async_op=True).wait()
    same(scaled, data(5).sum(0) / 2)
    uneven = [data(rank, 2)[rank] for rank in range(RANKS)]
    out = torch.empty_like(torch.cat(uneven))
    dist.all_to_all_single(out, uneven[RANK].repeat(RANKS, 1), [0, 1, 2, 3], [RANK] * RANKS, group)
    same(out, torch.cat(uneven))
    dist.all_gather(list(out.zero_().split([0, 1, 2, 3])), uneven[RANK], group)
    same(out, torch.cat(uneven))
    objects = [None] * RANKS
    dist.all_gather_object(objects, "x" * RANK, group)
    assert objects == ["", "x", "xx", "xxx"]
    dist.barrier(group)


def layouts(group: Group) -> None:
    every = data(6, 5)
    kinds: list[Callable[[Tensor], Tensor]] = [
        lambda x: x.t(),
        lambda x: x[:, ::2],
        lambda x: x[1, 2],
        lambda x: x.bool(),
        lambda x: x.half(),
        lambda x: x * 1j,
        lambda x: nn.Parameter(x.t()),
    ]
    for kind in kinds:
        mine = kind(every[RANK].clone())
        dist.all_reduce(mine, group=group)
        same(mine, kind(every.sum(0)))
    narrow = every[RANK].to(torch.float8_e5m2)
    dist.broadcast(narrow, 2, group)
    same(narrow.float(), every[2])
    with pytest.raises(TypeError, match="sparse"):
        dist.all_reduce(every[RANK].to_sparse(), group=group)
    with pytest.raises(ValueError, match="needs 120 elements"):
        dist.all_gather_into_tensor(torch.empty_like(every[:3]), every[RANK], group)


def messages(group: Group) -> None:
    right, left = (RANK + 1) % RANKS, (RANK - 1) % RANKS
    every = [data(0), data(), data(300_001), data(7, 3).transpose(1, 2)]
    got = [torch.full_like(each[0], -1) for each in every]
    sends = [dist.isend(each[RANK], right, group, tag) for tag, each in enumerate(every)]
    for tag in reversed(range(len(every))):
        dist.recv(got[tag], left, group, tag)
    for send in sends:
        send.wait()
    same(got, [each[left] for each in every])
    pair = [
        dist.P2POp(dist.irecv, got[2], right, group),
        dist.P2POp(dist.isend, every[2][RANK], left, group),
    ]
    for work in dist.batch_isend_irecv(pair):
        work.wait()
    same(got[2], every[2][right])
    if RANK == 0:
        senders = [(dist.recv(got[1], group=group, tag=9), got[1].item()) for _ in range(3)]
        assert sorted(senders) == [(1, 1), (2, 2), (3, 3)]
        with pytest.raises(ValueError, match="sent 8 bytes"):
            dist.recv(got[1], 1, group)
    else:
        dist.send(got[1].fill_(RANK), 0, group, 9)
        if RANK == 1:
            dist.send(data(2)[0], 0, group)


def subgroups(_: Group) -> None:
    for members in ([0, 1, 3], [2], [1, 2]):
        group = dist.new_group(members)
        if RANK in members:
            mine = data(9)[RANK]
            dist.all_reduce(mine, group=group)
            same(mine, data(9)[members].sum(0))
            dist.destroy_process_group(group)


def one_rank_is_early(group: Group) -> None:
    mine = data(9)[RANK]
    if RANK == 0:
        work = dist.all_reduce(mine, group=group, async_op=True)
        with pytest.raises(dist.DistBackendError, match="timed out"):
            work.wait(timedelta(milliseconds=20))
        assert not work.is_completed()
    dist.barrier(gloo)
    if RANK != 0:
        work = dist.all_reduce(mine, group=group, async_op=True)
    work.wait()
    same(mine, data(9).sum(0))


def asynchronous(group: Group) -> None:
    every = data(5, 1000)
    mine = every[RANK].clone()
    if DEVICE == "cuda":
        # The collectives must follow this stream's work, which comes late.
        torch.cuda._sleep(50_000_000)
    mine *= 2
    works = [dist.all_reduce(row, group=group, async_op=True) for row in mine[:4]]
    dist.all_reduce(mine[4], group=group)
    doubled = works[0].get_future().then(lambda future: future.value()[0] * 2)
    assert all(work.wait() for work in works)
    same(mine, every.sum(0) * 2)
    same(doubled.wait(), mine[0] * 2)

    one_rank_is_early(group)

    if DEVICE == "cuda":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            dist.all_reduce(mine, group=group)
            dist.all_reduce(mine, group=group, async_op=True).wait()
        mine.copy_(every[RANK])
        graph.replay()
        same(mine, every.sum(0) * RANKS)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.mix = (nn.Linear(32, 32) for _ in range(4))
        self.norm, self.up, self.down = nn.LayerNorm(32), nn.Linear(32, 64), nn.Linear(64, 32)

    def forward(self, x: Tensor) -> Tensor:
        parts = (self.query, self.key, self.value)
        heads = [part(x).unflatten(-1, (-1, 8)).transpose(1, 2) for part in parts]
        attended = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.down(self.up(self.norm(x)).relu())


Parallel = Callable[[nn.Module, DeviceMesh], nn.Module]


def losses(parallel: Parallel, group: Group, device: str, batch: int) -> Tensor:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(20, 32), Block(), Block(), nn.Linear(32, 20)).to(device)
    tokens = torch.randint(20, (RANKS, 4, 9))[batch].to(device)
    model = parallel(model, DeviceMesh.from_group(group, device))
    optimizer, seen = torch.optim.SGD(model.parameters(), lr=0.2, foreach=False), []
    for _ in range(4):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(tokens[:, :-1]).transpose(1, 2), tokens[:, 1:])
        loss.backward()
        optimizer.step()
        seen.append(loss.item())
    assert seen[-1] < seen[0]
    return torch.tensor(seen)


def match_gloo(parallel: Parallel, group: Group, batch: int = RANK) -> None:
    expected = losses(parallel, gloo, "cpu", batch)
    torch.testing.assert_close(losses(parallel, group, DEVICE, batch), expected, rtol=1e-4, atol=0)


def ddp(group: Group) -> None:
    def parallel(model: nn.Module, mesh: DeviceMesh) -> nn.Module:
        return nn.parallel.DistributedDataParallel(
            model, process_group=mesh.get_group(), bucket_cap_mb=0.01
        )

    match_gloo(parallel, group)


def fsdp(group: Group) -> None:
    def parallel(model: nn.Module, mesh: DeviceMesh) -> nn.Module:
        for part in (model[1], model[2], model):
            fully_shard(part, mesh=mesh)
        return model

    match_gloo(parallel, group)


def tp(group: Group) -> None:
    def parallel(model: nn.Module, mesh: DeviceMesh) -> nn.Module:
        plan = {name: ColwiseParallel() for name in ("query", "key", "value", "up")}
        for block in model[1:3]:
            parallelize_module(
                block, mesh, plan | {"mix": RowwiseParallel(), "down": RowwiseParallel()}
            )
        return model

    match_gloo(parallel, group, batch=0)


def arrays() -> None:
    world = oxshmem.init()
    x = world.zeros((2, 3), torch.bfloat16)
    mine = torch.from_dlpack(x).fill_(world.pe)
    world.all_reduce(x[0])
    world.barrier()
    world.put(mine[1], torch.full((3,), world.pe + 0.5).bfloat16(), (world.pe + 1) % RANKS)
    world.barrier()
    assert mine.tolist() == [[6] * 3, [(RANK - 1) % RANKS + 0.5] * 3]
    with pytest.raises(ValueError, match=r"strides \(1, 3\)"):
        world.all_reduce(mine.t())


if DEVICE == "cuda":
    torch.cuda.set_device(RANK % torch.cuda.device_count())
arrays()
print("passed arrays\n", end="")
dist.init_process_group("oxshmem", timeout=timedelta(seconds=100))
gloo = dist.new_group(backend="gloo")
os.environ["OXSHMEM_PES_PER_NODE"] = "2"
two_nodes = dist.new_group()
for case in sys.argv[2:]:
    for each in (dist.group.WORLD, two_nodes):
        globals()[case](each)
    print(f"passed {case}\n", end="")
dist.destroy_process_group()
is_done = True
