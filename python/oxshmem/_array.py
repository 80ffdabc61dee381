"""Symmetric arrays, and their views."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex

from . import _native

Shape = SupportsIndex | Iterable[SupportsIndex]

_PYTHON_TYPES: dict[type, str] = {float: "float64", int: "int64", complex: "complex128"}


def dtype_name(dtype: object) -> str:
    """Our name for a type, given by name or as one of Python, NumPy, PyTorch, CuPy or JAX."""
    if isinstance(dtype, type):
        return _PYTHON_TYPES.get(dtype, dtype.__name__)
    return str(dtype).removeprefix("torch.")


def extents(shape: Shape) -> list[int]:
    """A shape, given as one length or several."""
    return [operator.index(each) for each in (shape if isinstance(shape, Iterable) else [shape])]


class Array(_native.Memory, _native.Exporter):
    """One PE's copy of a symmetric array, or a contiguous part of it.

    It does no arithmetic. `numpy.asarray` and any library's `from_dlpack` share its memory, which
    stays valid as long as any of them uses it.
    """

    __slots__ = ()
    __module__ = "oxshmem"

    @property
    def device(self) -> str:
        """Either "cpu" or "gpu"."""
        return "cpu" if self.__dlpack_device__()[0] == 1 else "gpu"

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self.nbytes // self.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __getitem__(self, key: SupportsIndex | slice | tuple[SupportsIndex | slice, ...]) -> Array:
        """A view, which must be contiguous. An index gives a view too, not a number."""
        keys, whole = key if isinstance(key, tuple) else (key,), self.shape
        if len(keys) > len(whole):
            raise IndexError(f"{len(keys)} indices are too many for the shape {whole}")
        first, shape, has_rows = 0, [], False
        for part, extent in zip(keys, whole, strict=False):
            if isinstance(part, slice):
                taken = range(extent)[part]
                shape.append(len(taken))
            else:
                index = operator.index(part)
                if not -extent <= index < extent:
                    raise IndexError(f"index {index} is outside an axis of length {extent}")
                taken = range(index % extent, index % extent + 1)
            if (len(taken) > 1 and taken.step != 1) or (has_rows and len(taken) not in (0, extent)):
                raise ValueError(f"the view {key} of the shape {whole} has strides with gaps")
            has_rows |= len(taken) > 1
            first = first * extent + taken.start
        rest = whole[len(keys) :]
        offset = 0 if 0 in shape else first * math.prod(rest) * self.itemsize
        return Array(self, offset, (*shape, *rest), self.dtype)

    def reshape(self, shape: Shape) -> Array:
        """The same elements in another shape, of which one length may be -1."""
        lengths = extents(shape)
        if lengths.count(-1) == 1 and 0 not in lengths:
            lengths[lengths.index(-1)] = self.size // -math.prod(lengths)
        if math.prod(lengths) != self.size:
            raise ValueError(f"an array of shape {self.shape} cannot take the shape {shape}")
        return Array(self, 0, lengths, self.dtype)

    def on(self, pe: int) -> Array | None:
        """The same part of `pe`'s copy, for plain loads and stores. None if it is not mapped."""
        theirs = self._on(pe)
        return None if theirs is None else Array(theirs, 0, self.shape, self.dtype)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """An array belongs to no stream, so `stream` waits for nothing."""
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("an oxshmem array is shared as it is: copy the view that you get")
        return _native.to_dlpack(self, max_version is not None and max_version[0] >= 1)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """NumPy asks this of an array that has no buffer."""
        if self.device != "cpu":
            raise TypeError("the array is on a GPU: use from_dlpack of PyTorch, CuPy or JAX")
        import numpy

        if self.dtype != "bfloat16":
            return numpy.array(memoryview(self), dtype, copy=copy)
        try:
            import ml_dtypes
        except ImportError:
            raise TypeError("NumPy has no bfloat16: install ml_dtypes, or use DLPack") from None
        bits = numpy.asarray(Array(self, 0, self.shape, "uint16"))
        return numpy.array(bits.view(ml_dtypes.bfloat16), dtype, copy=copy)

    def __repr__(self) -> str:
        return f"oxshmem.Array(shape={self.shape}, dtype={self.dtype!r}, device={self.device!r})"
