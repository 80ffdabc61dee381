"""Teams, and their collectives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from . import _native
from ._streams import Stream

Op = Literal["sum", "wide_sum", "prod", "min", "max", "and", "or", "xor"]


class Team:
    """An ordered set of PEs. All its methods are collective, and one thread at a time calls them.

    Their arrays are contiguous, of any library, and need not be symmetric.
    """

    __module__ = "oxshmem"

    def __init__(self, team: _native.Team) -> None:
        self._team = team
        #: This PE's number in the team.
        self.pe = team.pe
        #: Each member's number in the job, which is what puts, gets and atomics take.
        self.members = tuple(team.members)
        #: How many members there are.
        self.pes = len(self.members)

    def split(self, color: int | None, key: int = 0) -> Team | None:
        """The team of the members that give this `color`, ordered by `key`. None gets no team."""
        team = self._team.split(color, key)
        return None if team is None else Team(team)

    def barrier(self, *, stream: Stream = None) -> None:
        """Completes this PE's puts and atomics, then waits for every member."""
        self._team.barrier(stream)

    def broadcast(self, array: object, root: int, *, stream: Stream = None) -> None:
        """Copies `root`'s array to every member's."""
        self._team.collective("broadcast", array, array, None, root, stream)

    def all_reduce(
        self, array: object, op: Op = "sum", *, out: object = None, stream: Stream = None
    ) -> None:
        """Combines the members' arrays element by element, in place or into `out`."""
        self._team.collective("all_reduce", array if out is None else out, array, op, 0, stream)

    def scan(
        self,
        array: object,
        op: Op = "sum",
        *,
        exclusive: bool = False,
        out: object = None,
        stream: Stream = None,
    ) -> None:
        """Like `all_reduce`, over the members before this one and, unless `exclusive`, itself."""
        call = "exclusive_scan" if exclusive else "scan"
        self._team.collective(call, array if out is None else out, array, op, 0, stream)

    def all_gather(self, out: object, source: object, *, stream: Stream = None) -> None:
        """Joins every member's `source` in `out`."""
        self._team.collective("all_gather", out, source, None, 0, stream)

    def reduce_scatter(
        self, out: object, source: object, op: Op = "sum", *, stream: Stream = None
    ) -> None:
        """Combines the members' `source`, and gives each its own part of the result in `out`."""
        self._team.collective("reduce_scatter", out, source, op, 0, stream)

    def all_to_all(self, out: object, source: object, *, stream: Stream = None) -> None:
        """Sends part `j` of member `i`'s `source` to part `i` of member `j`'s `out`."""
        self._team.collective("all_to_all", out, source, None, 0, stream)

    def all_to_all_v(self, out: object, source: object, counts: Sequence[int]) -> list[int]:
        """Like `all_to_all`, with `counts[j]` elements for member `j`, and always from the host.

        Gives how many came from each member. They are packed at the start of `out`.
        """
        return self._team.all_to_all_v(out, source, counts)

    def __repr__(self) -> str:
        return f"<oxshmem.{type(self).__name__}: PE {self.pe} of {self.pes}>"
