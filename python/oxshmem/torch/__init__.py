"""Importing this lets `init_process_group("oxshmem")` and `symm_mem.set_backend("OXSHMEM")` work."""

import torch.distributed

from . import _symmetric
from ._group import ProcessGroup

__all__ = ["ProcessGroup"]

torch.distributed.Backend.register_backend("oxshmem", ProcessGroup, devices=["cpu", "cuda"])
_symmetric.offer()
