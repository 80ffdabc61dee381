"""Puts, gets, atomics, signals and barriers inside `@triton.jit` kernels.

    kernel[grid](oxshmem.triton.context(world), ..., extern_libs=oxshmem.triton.extern_libs())

Each call takes that context first, and then scalars. A program makes it as one block, so it
happens once, after the program's earlier loads and stores.
"""

import functools
from pathlib import Path
from typing import Any

import torch
import triton
import triton.language as tl
from triton.language.core import builtin, extern_elementwise

from ._native import Error
from ._world import World

__all__ = [
    "atomic",
    "barrier",
    "compare_swap",
    "context",
    "extern_libs",
    "fence",
    "fetch",
    "fetch_atomic",
    "get",
    "my_pe",
    "n_pes",
    "put",
    "quiet",
    "signal",
    "wait",
]

# Each is in the order of its enumeration in C++.
_SIGNALS = ["set", "add"]
_COMPARISONS = ["==", "!=", ">", ">=", "<", "<="]
_ATOMICS = ["add", "set", "and", "or", "xor"]
_FETCH, _COMPARE_SWAP = 5, 6


def context(world: World) -> torch.Tensor:
    """The first argument of every call. It is fastest on the arrays that exist by now."""
    return torch.frombuffer(bytearray(world.kernel_context()), dtype=torch.int64).cuda()


@functools.cache
def _library(target: str) -> str:
    path = Path(__file__).with_name(f"{target}.bc")
    if not path.exists():
        raise Error(
            f"this oxshmem has no Triton calls for {target}: build it with Clang 19 or later"
        )
    return str(path)


def extern_libs(arch: int | str | None = None) -> dict[str, str]:
    """A launch's `extern_libs`, for the current GPU or for one such as 90 or "gfx942"."""
    arch = arch or triton.runtime.driver.active.get_current_target().arch
    return {"oxshmem": _library(arch if isinstance(arch, str) else "nvptx")}


def _call(name: str, arguments: list[Any], semantic: Any) -> Any:
    words = [tl.cast(each, tl.int64, _semantic=semantic) for each in arguments]
    if any(word.type.is_block() for word in words):
        raise TypeError("oxshmem's calls take scalars and single pointers, not blocks of them")
    signature = {(tl.int64,) * len(words): (f"oxshmem_{name}", tl.int64)}
    return extern_elementwise("", "", words, signature, is_pure=False, _semantic=semantic)


def _choose(what: str, given: Any, known: list[str]) -> int:
    name = getattr(given, "value", given)
    if name not in known:
        raise ValueError(f"{what} is {name!r}, which is none of: {', '.join(known)}")
    return known.index(name)


def _copy(name: str, ctx: Any, dest: Any, source: Any, count: Any, pe: Any, semantic: Any) -> None:
    ours, theirs = dest.dtype.element_ty, source.dtype.element_ty
    if ours != theirs:
        raise TypeError(f"dest points to {ours}, but source to {theirs}")
    count = tl.cast(count, tl.int64, _semantic=semantic)
    size = tl.mul(count, max(1, ours.primitive_bitwidth // 8), False, _semantic=semantic)
    _call(name, [ctx, dest, source, size, pe], semantic)


def _signal_type(word: Any) -> Any:
    if word.dtype.element_ty not in (tl.int64, tl.uint64):
        raise TypeError(f"the word is {word.dtype.element_ty}: use int64 or uint64")
    return word.dtype.element_ty


def _atomic(
    ctx: Any, word: Any, op: int, fetches: bool, values: list[Any], pe: Any, semantic: Any
) -> Any:
    kind = word.dtype.element_ty
    width, is_bitwise = kind.primitive_bitwidth, op in (2, 3, 4)
    if width < 32 or (kind.is_floating() and is_bitwise):
        raise TypeError(f"the word is {kind}, which lacks this atomic")
    raw, name = (tl.uint32, "float") if width == 32 else (tl.uint64, "double")
    name = name if kind.is_floating() and op == 0 else f"u{width}"
    cast = functools.partial(tl.cast, _semantic=semantic)
    bits = [cast(cast(value, kind), raw, bitcast=True) for value in values]
    old = _call(f"atomic_{name}", [ctx, word, op, int(fetches), *bits, pe], semantic)
    return cast(cast(old, raw), kind, bitcast=True)


@builtin
def my_pe(ctx: Any, _semantic: Any = None) -> Any:
    """This PE's number."""
    return tl.cast(_call("my_pe", [ctx], _semantic), tl.int32, _semantic=_semantic)


@builtin
def n_pes(ctx: Any, _semantic: Any = None) -> Any:
    """How many PEs the job has."""
    return tl.cast(_call("n_pes", [ctx], _semantic), tl.int32, _semantic=_semantic)


@builtin
def put(ctx: Any, dest: Any, source: Any, count: Any, pe: Any, _semantic: Any = None) -> None:
    """Copies `count` elements to `pe`'s `dest`. They have arrived after a `quiet` or a signal."""
    _copy("put", ctx, dest, source, count, pe, _semantic)


@builtin
def get(ctx: Any, dest: Any, source: Any, count: Any, pe: Any, _semantic: Any = None) -> None:
    """Copies `count` elements from `pe`'s `source`."""
    _copy("get", ctx, dest, source, count, pe, _semantic)


@builtin
def signal(
    ctx: Any, word: Any, value: Any, pe: Any, op: Any = "set", _semantic: Any = None
) -> None:
    """Sets a 64-bit word on `pe`, or adds to it, after the program's earlier puts to that PE."""
    _signal_type(word)
    _call("signal", [ctx, word, value, _choose("op", op, _SIGNALS), pe], _semantic)


@builtin
def wait(ctx: Any, word: Any, cmp: Any, value: Any, _semantic: Any = None) -> None:
    """Waits until this PE's 64-bit word compares so with `value`."""
    is_signed = int(_signal_type(word) == tl.int64)
    _call("wait", [ctx, word, _choose("cmp", cmp, _COMPARISONS), value, is_signed], _semantic)


@builtin
def atomic(ctx: Any, word: Any, op: Any, value: Any, pe: Any, _semantic: Any = None) -> None:
    """Updates a word of 32 or 64 bits on `pe`, by "add", "set", "and", "or" or "xor"."""
    _atomic(ctx, word, _choose("op", op, _ATOMICS), False, [value, 0], pe, _semantic)


@builtin
def fetch_atomic(ctx: Any, word: Any, op: Any, value: Any, pe: Any, _semantic: Any = None) -> Any:
    """Like `atomic`, and gives the word's old value."""
    return _atomic(ctx, word, _choose("op", op, _ATOMICS), True, [value, 0], pe, _semantic)


@builtin
def fetch(ctx: Any, word: Any, pe: Any, _semantic: Any = None) -> Any:
    """Reads a word on `pe` atomically."""
    return _atomic(ctx, word, _FETCH, True, [0, 0], pe, _semantic)


@builtin
def compare_swap(
    ctx: Any, word: Any, expected: Any, value: Any, pe: Any, _semantic: Any = None
) -> Any:
    """Stores `value` on `pe` if the word has the bits of `expected`, and gives its old value."""
    return _atomic(ctx, word, _COMPARE_SWAP, True, [value, expected], pe, _semantic)


@builtin
def fence(ctx: Any, _semantic: Any = None) -> None:
    """Orders the program's earlier puts and atomics to each PE before its later ones to it."""
    _call("fence", [ctx], _semantic)


@builtin
def quiet(ctx: Any, _semantic: Any = None) -> None:
    """Waits until the program's earlier puts and atomics have arrived."""
    _call("quiet", [ctx], _semantic)


@builtin
def barrier(ctx: Any, _semantic: Any = None) -> None:
    """A quiet, and then a wait for all PEs. One program of each PE calls it."""
    _call("barrier", [ctx], _semantic)
