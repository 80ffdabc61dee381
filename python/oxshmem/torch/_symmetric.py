"""The back end "OXSHMEM" of PyTorch's symmetric memory, compiled when it is first chosen."""

import ctypes
import functools
import threading
from ctypes import POINTER, c_char_p, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import _SymmetricMemory
from torch.distributed import distributed_c10d as c10d

from .. import _native
from ._compile import library
from ._store import join

_Share = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_size_t, c_size_t, c_char_p, POINTER(c_void_p))
#: Each thread's latest error, whose text C++ reads.
_failure = threading.local()


def _share(block: int, offset: int, pad_bytes: int, name: bytes, view: Any) -> int | None:
    """The first rendezvous of a tensor with a group, of any back end, in a short job of its own."""
    try:
        group = c10d._resolve_process_group(name.decode())
        store = dist.PrefixStore("symmetric memory", c10d._get_process_group_store(group))
        job = join(store, group.rank(), group.size())
        try:
            view[0] = job.share(block, offset, pad_bytes)
        finally:
            job.finish()
    except Exception as error:
        _failure.text = ctypes.create_string_buffer(str(error).encode())
        return ctypes.addressof(_failure.text)
    return None


@functools.cache
def _register() -> object:
    """Gives the callback, which the cache keeps."""
    path = library(Path(__file__).with_suffix(".cpp"), "the symmetric-memory back end")
    share = _Share(_share)
    ctypes.CDLL(path).oxshmem_register(c_void_p(_native.SYMMETRIC_CALLS), share)
    return share


def offer() -> None:
    """PyTorch looks only for back ends that are loaded, so this has `set_backend` load ours."""
    choose = _SymmetricMemory.set_backend

    def set_backend(name: str) -> None:
        if name == "OXSHMEM":
            _register()
        choose(name)

    _SymmetricMemory.set_backend = staticmethod(set_backend)
