"""The streams of PyTorch and CuPy, as the driver's handles. Neither library is imported here."""

import sys
from typing import Any

#: Where a call runs: None, "host", "current", a library's stream, or a stream's handle.
Stream = Any


def current(gpu: int) -> int:
    """This thread's stream in PyTorch, or else in CuPy, or else the default stream."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    found = 0
    if torch is not None and torch.cuda.is_initialized():
        found = torch.cuda.current_stream(gpu).cuda_stream
    if not found and cupy is not None:
        found = cupy.cuda.get_current_stream(gpu).ptr
    return found


def handle(stream: Stream, gpu: int) -> int:
    """The `cudaStream_t` or `hipStream_t` that a call's `stream` argument stands for."""
    if stream is None or (isinstance(stream, str) and stream == "current"):
        return current(gpu)
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    for name in ("cuda_stream", "ptr"):
        if hasattr(stream, name):
            return int(getattr(stream, name))
    raise TypeError(
        f'stream is {stream!r}: give a stream of PyTorch or CuPy, its handle, "current" or "host"'
    )
