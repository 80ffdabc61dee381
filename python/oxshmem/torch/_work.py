"""What a process group's calls return."""

import concurrent.futures
import time
from datetime import timedelta
from typing import TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor

Outcome = concurrent.futures.Future[int | None]
TensorFuture: TypeAlias = torch.futures.Future[list[Tensor]]


class HostWork(dist.Work):
    """An operation that a thread carries out, or that is complete if it has no `outcome`.

    A receive's outcome is its sender. `limit` is the time-out of a wait that gives none.
    """

    def __init__(
        self, tensors: list[Tensor], outcome: Outcome | None = None, limit: float | None = None
    ) -> None:
        super().__init__()
        self._tensors, self._outcome, self._limit = tensors, outcome, limit

    def wait(self, timeout: timedelta | None = None) -> bool:
        if self._outcome is not None:
            seconds = timeout.total_seconds() if timeout else self._limit
            if not concurrent.futures.wait([self._outcome], seconds).done:
                raise dist.DistBackendError(f"an oxshmem operation timed out after {seconds} s")
            self._outcome.result()
        return True

    def is_completed(self) -> bool:
        return self._outcome is None or self._outcome.done()

    def exception(self) -> BaseException | None:
        return self._outcome.exception() if self._outcome and self._outcome.done() else None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[Tensor]:
        return self._tensors

    def _source_rank(self) -> int:
        rank = self._outcome.result() if self._outcome else None
        if rank is None:
            raise ValueError("only a receive has a source rank")
        return rank

    source_rank = _source_rank

    def get_future(self) -> TensorFuture:
        ended: TensorFuture = torch.futures.Future()
        outcome, tensors = self._outcome, self._tensors
        if outcome is None:
            ended.set_result(tensors)
            return ended

        def tensors_or_error(_: TensorFuture) -> list[Tensor]:
            outcome.result()
            return tensors

        # Only an exception from a callback is one to torch's C++ too.
        future = ended.then(tensors_or_error)
        outcome.add_done_callback(lambda _: ended.set_result([]))
        return future


class StreamWork(dist.Work):
    """An operation that has just been queued on `stream`."""

    def __init__(self, tensors: list[Tensor], stream: torch.cuda.Stream) -> None:
        super().__init__()
        self._tensors, self._stream, self._event = tensors, stream, stream.record_event()

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Holds the current stream back. With a time-out it holds this thread back too."""
        torch.cuda.current_stream(self._stream.device).wait_event(self._event)
        deadline = time.monotonic() + timeout.total_seconds() if timeout else None
        while deadline is not None and not self._event.query():
            if time.monotonic() > deadline:
                raise dist.DistBackendError(f"an oxshmem operation timed out after {timeout}")
            time.sleep(1e-4)
        return True

    def synchronize(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        return bool(self._event.query())

    def is_success(self) -> bool:
        return True

    def result(self) -> list[Tensor]:
        return self._tensors

    def get_future(self) -> TensorFuture:
        future: TensorFuture = torch.futures.Future(devices=[self._stream.device])
        with torch.cuda.stream(self._stream):
            future.set_result(self._tensors)
        return future
