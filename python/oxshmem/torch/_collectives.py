"""Torch's collectives, each in terms of the runtime's.

Each takes the handle of the current stream, or None for tensors on the CPU.
"""

import torch
from torch import Tensor

from .._world import World
from ._reduction import Reduction
from ._tensors import (
    blank,
    check_alike,
    is_packed,
    joined,
    memory,
    packed,
    spread,
    units,
    write_back,
)


def _room(out: Tensor) -> Tensor:
    """The tensor, or a packed one to stand in for it."""
    return out if is_packed(out) else blank(out, out.shape)


class Collectives:
    def __init__(self, world: World) -> None:
        self._team, self._rank, self._size = world._team, world.pe, world.pes

    def reduce(
        self, call: str, out: Tensor, source: Tensor, op: Reduction, stream: int | None
    ) -> None:
        """An "all_reduce", where `out` is `source`, or a "reduce_scatter"."""
        given = packed(source)
        result = given if out is source else _room(out)
        # A sum of these overflows long before their mean does.
        divides_first = op.is_mean and given.dtype == torch.float16
        if divides_first:
            given = given.detach() / self._size
        elif op.factor is not None:
            given = (given.detach() * op.factor).to(given.dtype)
        to = memory(result, reduces=True)
        read = to if given is result else memory(given, reduces=True)
        self._team.collective(call, to, read, op.name, 0, stream)
        if op.is_mean and not divides_first:
            is_exact = result.is_floating_point() or result.is_complex()
            result.detach().div_(self._size, rounding_mode=None if is_exact else "trunc")
        write_back(out, result)

    def reduce_to(self, tensor: Tensor, root: int, op: Reduction, stream: int | None) -> None:
        mine = tensor if root == self._rank else tensor.detach().clone()
        self.reduce("all_reduce", mine, mine, op, stream)

    def reduce_scatter(
        self, out: Tensor, parts: list[Tensor], op: Reduction, stream: int | None
    ) -> None:
        whole, sizes = joined(parts), self._sizes(parts)
        if len(set(sizes)) == 1:
            return self.reduce("reduce_scatter", out, whole, op, stream)
        self.reduce("all_reduce", whole, whole, op, stream)
        return spread([out], whole.split(sizes)[self._rank])

    def broadcast(self, tensor: Tensor, root: int, stream: int | None) -> None:
        result = packed(tensor) if root == self._rank else _room(tensor)
        array = memory(result)
        self._team.collective("broadcast", array, array, None, root, stream)
        if root != self._rank:
            write_back(tensor, result)

    def move(self, call: str, out: Tensor, source: Tensor, stream: int | None) -> None:
        """An "all_gather" or an "all_to_all"."""
        check_alike(out, source)
        result, given = _room(out), packed(source)
        self._team.collective(call, memory(result), memory(given), None, 0, stream)
        write_back(out, result)

    def all_gather(self, outs: list[Tensor], source: Tensor, stream: int | None) -> None:
        sizes = self._sizes(outs)
        if len(set(sizes)) == 1:
            whole = blank(source, (sum(sizes),))
            self.move("all_gather", whole, source, stream)
            return spread(outs, whole)
        spread([outs[self._rank]], packed(source).detach().view(-1))
        for root, out in enumerate(outs):
            self.broadcast(out, root, stream)
        return None

    def all_to_all_rows(
        self, out: Tensor, source: Tensor, out_rows: list[int], source_rows: list[int]
    ) -> None:
        def counts(tensor: Tensor, rows: list[int]) -> list[int]:
            each = tensor.shape[1:].numel()
            return [count * each for count in rows or [len(tensor) // self._size] * self._size]

        result = _room(out)
        self._exchange(result, packed(source), counts(out, out_rows), counts(source, source_rows))
        write_back(out, result)

    def all_to_all(self, outs: list[Tensor], sources: list[Tensor]) -> None:
        whole = blank(sources[0], (sum(self._sizes(outs)),))
        self._exchange(whole, joined(sources), self._sizes(outs), self._sizes(sources))
        spread(outs, whole)

    def gather(self, outs: list[Tensor], source: Tensor, root: int) -> None:
        takes = self._sizes(outs) if root == self._rank else [0] * self._size
        whole = blank(source, (sum(takes),))
        self._exchange(whole, packed(source), takes, self._only(root, source))
        if root == self._rank:
            spread(outs, whole)

    def scatter(self, out: Tensor, sources: list[Tensor], root: int) -> None:
        gives = self._sizes(sources) if root == self._rank else [0] * self._size
        whole, result = joined(sources) if root == self._rank else blank(out, (0,)), _room(out)
        self._exchange(result, whole, self._only(root, out), gives)
        write_back(out, result)

    def _exchange(self, out: Tensor, source: Tensor, takes: list[int], gives: list[int]) -> None:
        check_alike(out, source)
        each = units(source)
        counts = self._team.all_to_all_v(memory(out), memory(source), [n * each for n in gives])
        came = [count // each for count in counts]
        if came != takes:
            raise ValueError(f"the ranks sent {came} elements, but this rank expects {takes}")

    def _only(self, root: int, tensor: Tensor) -> list[int]:
        return [tensor.numel() if rank == root else 0 for rank in range(self._size)]

    def _sizes(self, tensors: list[Tensor]) -> list[int]:
        if len(tensors) != self._size:
            raise ValueError(f"a list has {len(tensors)} tensors, for {self._size} ranks")
        return [tensor.numel() for tensor in tensors]
