"""Starts a job from torch's store."""

import itertools

import torch.distributed as dist

from .. import _ending, _native


def join(store: dist.Store, rank: int, size: int) -> _native.Job:
    # A store may outlive a group, and then serve another of the same name.
    generation, rounds = (store.add("oxshmem/joined", 1) - 1) // size, itertools.count()

    def allgather(mine: bytes) -> bytes:
        prefix = f"oxshmem/{generation}/{next(rounds)}"
        store.set(f"{prefix}/{rank}", mine)
        return b"".join(store.multi_get([f"{prefix}/{each}" for each in range(size)]))

    with _ending.fatal_interrupt():
        return _native.Job.from_allgather(rank, size, allgather)
