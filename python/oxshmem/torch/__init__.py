"""Importing this lets `torch.distributed.init_process_group("oxshmem")` work."""

import torch.distributed

from ._group import ProcessGroup

__all__ = ["ProcessGroup"]

torch.distributed.Backend.register_backend("oxshmem", ProcessGroup, devices=["cpu", "cuda"])
