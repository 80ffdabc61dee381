"""Tensors of any layout and type, as the contiguous memory that the runtime takes."""

import torch
from torch import Tensor

from .. import _native

_NAMES = {getattr(torch, name): name for name in _native.DTYPES}
#: DLPack's number for this build's GPUs.
_GPU = 10 if torch.version.hip else 2


def is_packed(tensor: Tensor) -> bool:
    """Whether its memory holds its elements as they are, in C order."""
    if tensor.layout != torch.strided or not (tensor.is_cpu or tensor.is_cuda):
        raise TypeError(
            f"oxshmem takes dense CPU or GPU tensors, not {tensor.layout} on {tensor.device}"
        )
    # Other subclasses may have no memory of their own.
    is_plain = type(tensor) is Tensor or type(tensor) is torch.nn.Parameter
    return is_plain and tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def blank(like: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A new packed tensor of the same dtype and device."""
    return torch.empty(shape, dtype=like.dtype, device=like.device)


def packed(tensor: Tensor) -> Tensor:
    """The tensor, or a packed copy."""
    return tensor if is_packed(tensor) else blank(tensor, tensor.shape).copy_(tensor.detach())


def write_back(tensor: Tensor, result: Tensor) -> None:
    """Gives `tensor` the elements of `result`, which is packed and may be the tensor itself."""
    if result is not tensor:
        tensor.detach().copy_(result.view(tensor.shape))


def joined(tensors: list[Tensor]) -> Tensor:
    """A packed copy of all their elements."""
    for tensor in tensors:
        check_alike(tensors[0], tensor)
    return torch.cat([packed(tensor).detach().view(-1) for tensor in tensors])


def spread(tensors: list[Tensor], whole: Tensor) -> None:
    """The inverse of `joined`."""
    for tensor, part in zip(tensors, whole.split([each.numel() for each in tensors]), strict=True):
        check_alike(whole, tensor)
        write_back(tensor, part)


def check_alike(first: Tensor, second: Tensor) -> None:
    if first.dtype != second.dtype:
        raise TypeError(f"one call has tensors of dtype {first.dtype} and {second.dtype}")


def memory(tensor: Tensor, *, reduces: bool = False) -> _native.Memory:
    """A packed tensor's memory, for as long as the caller keeps the tensor.

    One whose type the runtime lacks, such as an 8-bit float, moves as bytes.
    """
    device = (_GPU, tensor.get_device()) if tensor.is_cuda else (1, 0)
    name = _NAMES.get(tensor.dtype)
    if name is not None:
        return _native.Memory._borrowed(tensor.data_ptr(), tensor.numel(), name, device)
    if reduces:
        raise TypeError(f"oxshmem cannot reduce tensors of dtype {tensor.dtype}")
    return _native.Memory._borrowed(tensor.data_ptr(), tensor.nbytes, "uint8", device)


def units(tensor: Tensor) -> int:
    """How many elements of `memory(tensor)` make one of the tensor."""
    return 1 if tensor.dtype in _NAMES else tensor.element_size()
