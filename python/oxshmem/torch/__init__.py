"""Importing this adds the process group "oxshmem" and the symmetric-memory back end "OXSHMEM"."""

import torch.distributed

from . import _symmetric
from ._group import ProcessGroup

__all__ = ["ProcessGroup"]

torch.distributed.Backend.register_backend("oxshmem", ProcessGroup, devices=["cpu", "cuda"])
_symmetric.offer()
