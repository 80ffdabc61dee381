"""Joining a job, and what a PE does in it: allocation, puts, gets, atomics and waits."""

from __future__ import annotations

import io
import sys
from typing import Any, Literal

from . import _ending, _native
from ._array import Array, Shape, dtype_name, extents
from ._streams import Stream
from ._team import Team

Atomic = Literal["add", "set", "min", "max", "and", "or", "xor"]
Cmp = Literal["==", "!=", ">", ">=", "<", "<="]
SignalOp = Literal["set", "add"]


class World(Team):
    """The team of all PEs, from `init`.

    The symmetric side of a call is an `Array`, or any library's contiguous view of one. A word is
    one element of that, as in `x[3]`.
    """

    __module__ = "oxshmem"

    def __init__(self, job: _native.Job) -> None:
        super().__init__(job.team())
        self._job = job
        self._context = job.context()
        _ending.running[job] = self.finalize
        # A PE that another one ends has no time to flush.
        if self.pes > 1 and isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)

    def zeros(self, shape: Shape, dtype: object = "float64", device: object = "cpu") -> Array:
        """Collective: a symmetric array of zeros, on the "cpu" or the "gpu"."""
        return self._allocate(shape, dtype, device, zeroed=True)

    def empty(self, shape: Shape, dtype: object = "float64", device: object = "cpu") -> Array:
        """Collective: like `zeros`, with any contents."""
        return self._allocate(shape, dtype, device, zeroed=False)

    def _allocate(self, shape: Shape, dtype: object, device: object, zeroed: bool) -> Array:
        if str(device) not in ("cpu", "gpu", "cuda"):
            raise ValueError(
                f'device is {device!r}: give "cpu", or "gpu" for the GPU that this PE has selected'
            )
        memory = self._job.allocate(extents(shape), dtype_name(dtype), str(device) != "cpu", zeroed)
        return Array(memory, 0, memory.shape, memory.dtype)

    def put(
        self,
        dest: object,
        source: object,
        pe: int,
        *,
        signal: object = None,
        value: int = 1,
        op: SignalOp = "set",
        stream: Stream = None,
    ) -> None:
        """Copies `source`, an array or a number, to `pe`'s copy of `dest`.

        With a `signal`, it then sets that word there to `value`, or adds to it. `source` may be
        reused at once; the data has arrived after a `quiet` or a barrier, or once the signal shows.
        """
        self._context.put(dest, source, pe, None if signal is None else (signal, value, op), stream)

    def get(self, dest: object, source: object, pe: int, *, stream: Stream = None) -> None:
        """Copies `pe`'s copy of `source` to `dest`."""
        self._context.get(dest, source, pe, stream)

    def signal(
        self, word: object, value: int, pe: int, *, op: SignalOp = "set", stream: Stream = None
    ) -> None:
        """Sets a 64-bit word on `pe` to `value`, or adds to it."""
        self._context.signal(word, value, op, pe, stream)

    def atomic(self, word: object, op: Atomic, value: float, pe: int) -> None:
        """Updates a word of 32 or 64 bits on `pe`, and waits for no answer."""
        self._context.atomic(word, op, value, 0, pe, False)

    def fetch_atomic(self, word: object, op: Atomic, value: float, pe: int) -> Any:
        """Like `atomic`, and gives the word's old value."""
        return self._context.atomic(word, op, value, 0, pe, True)

    def fetch(self, word: object, pe: int) -> Any:
        """Reads a word on `pe` atomically."""
        return self._context.atomic(word, "fetch", 0, 0, pe, True)

    def compare_swap(self, word: object, expected: int, value: int, pe: int) -> int:
        """Stores `value` in an integer on `pe` if that is `expected`, and gives its old value."""
        return int(self._context.atomic(word, "compare_swap", value, expected, pe, True))

    def wait(
        self,
        words: object,
        cmp: Cmp,
        value: int,
        *,
        timeout: float | None = None,
        stream: Stream = None,
    ) -> None:
        """Waits until each of this PE's `words` has compared so, or raises `TimeoutError`."""
        self._context.wait(words, cmp, value, "all", timeout, stream)

    def wait_any(
        self, words: object, cmp: Cmp, value: int, *, timeout: float | None = None
    ) -> int | None:
        """Waits on the host for one of the words, and gives its index. None if there are none."""
        return self._context.wait(words, cmp, value, "any", timeout, None)

    def test(self, words: object, cmp: Cmp, value: int) -> bool:
        """Whether all the words compare so now."""
        return bool(self._context.wait(words, cmp, value, "test", None, None))

    def fence(self) -> None:
        """Orders the host's earlier puts and atomics to each PE before its later ones to it."""
        self._context.fence()

    def quiet(self, *, stream: Stream = None) -> None:
        """Waits until this PE's earlier puts and atomics have arrived."""
        self._context.quiet(stream)

    def kernel_context(self) -> bytes:
        """The `oxshmem::Context` that a kernel takes by value.

        It stays valid, and is fastest on the arrays that exist by now.
        """
        return self._job.kernel_context()

    def finalize(self) -> None:
        """Collective: leaves the job, as the program's exit would. Arrays keep their memory.

        While an exception is being raised or handled it waits for that exit, since the other PEs
        may be anywhere.
        """
        if not _ending.is_failing() and self._job in _ending.running:
            del _ending.running[self._job]
            with _ending.fatal_interrupt():
                self._job.finish()

    def __enter__(self) -> World:
        return self

    def __exit__(self, *exception: object) -> None:
        self.finalize()


_launched: World | None = None


def init(comm: Any = None) -> World:
    """Collective: joins the job that this process was started in, or gives it again.

    With no launcher the job has one PE. With `comm`, an mpi4py communicator, it is a new job of
    that communicator's ranks.
    """
    global _launched
    with _ending.fatal_interrupt():
        if comm is not None:
            return World(_join_ranks(comm))
        if _launched is None or _launched._job not in _ending.running:
            _launched = World(_native.Job.from_launcher())
        return _launched


def _join_ranks(comm: Any) -> _native.Job:
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not isinstance(comm, mpi.Intracomm):
        raise TypeError(f"comm is a {type(comm).__name__}: give an intracommunicator of mpi4py")
    # An MPI for which there is no plug-in still introduces the PEs to each other.
    return _native.Job.from_communicator(mpi._addressof(comm)) or _native.Job.from_allgather(
        comm.rank, comm.size, lambda mine: b"".join(comm.allgather(mine))
    )
