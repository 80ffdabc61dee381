"""Runs a group's collectives one at a time, in the order of their calls.

On the CPU, asynchronous ones go to a thread. On the GPU they go to a stream of the group's own.
"""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import wait

import torch
import torch.distributed as dist
from torch import Tensor

from ._work import HostWork, Outcome, StreamWork

#: A collective. It gets the handle of its stream, or None on the CPU.
Body = Callable[[int | None], None]


def _carry_out(body: Body, stream: int | None) -> None:
    try:
        body(stream)
    except TimeoutError as error:
        raise dist.DistBackendError(f"oxshmem's {error}") from None


class Order:
    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[tuple[Body, Outcome] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._newest: Outcome | None = None
        self._side_stream: torch.cuda.Stream | None = None
        #: The stream of the latest collective on the GPU.
        self._latest: torch.cuda.Stream | None = None

    def run(
        self, body: Body, outputs: list[Tensor], inputs: list[Tensor], is_async: bool
    ) -> dist.Work:
        tensors = outputs + inputs
        if tensors and tensors[0].is_cuda:
            self._wait_for_thread()
            with torch.cuda.device(tensors[0].get_device()):
                return StreamWork(outputs, self._queue_on_gpu(body, tensors, is_async))
        # A future's callback runs on the thread, and may wait for a collective of its own.
        if is_async and threading.current_thread() is not self._thread:
            return HostWork(outputs, self._hand_over(body))
        self._wait_for_thread()
        _carry_out(body, None)
        return HostWork(outputs)

    def wait_for_gpu(self) -> None:
        if self._latest is not None:
            self._latest.synchronize()

    def close(self) -> None:
        self._wait_for_thread()
        self._queue.put(None)
        if self._thread is not None and self._thread is not threading.current_thread():
            self._thread.join()

    def _wait_for_thread(self) -> None:
        if self._newest is not None and threading.current_thread() is not self._thread:
            wait([self._newest])
            self._newest = None

    def _hand_over(self, body: Body) -> Outcome:
        if self._thread is None:
            # A daemon, so that it does not hold up the exit after an uncaught exception.
            self._thread = threading.Thread(target=self._serve, name="oxshmem", daemon=True)
            self._thread.start()
        self._newest = outcome = Outcome()
        self._queue.put((body, outcome))
        return outcome

    def _serve(self) -> None:
        for body, outcome in iter(self._queue.get, None):
            try:
                # In this mode it can write to tensors from any mode.
                with torch.inference_mode():
                    _carry_out(body, None)
            except Exception as error:
                outcome.set_exception(error)
            else:
                outcome.set_result(None)
            del body, outcome

    def _queue_on_gpu(self, body: Body, tensors: list[Tensor], is_async: bool) -> torch.cuda.Stream:
        stream = current = torch.cuda.current_stream(tensors[0].get_device())
        if self._side_stream is None:
            # That makes the GPU's context current, which is how the runtime picks its GPU.
            torch.cuda.synchronize()
            self._side_stream = torch.cuda.Stream(priority=-1)
        if is_async:
            self._side_stream.wait_stream(stream)
            stream = self._side_stream
            for tensor in tensors:
                tensor.record_stream(stream)
        if self._latest is not None and self._latest != stream:
            # A graph can wait only for work in the same capture.
            is_captured = torch.cuda.is_current_stream_capturing()
            with torch.cuda.stream(self._latest):
                is_comparable = torch.cuda.is_current_stream_capturing() == is_captured
            if is_comparable:
                stream.wait_stream(self._latest)
        self._latest = stream
        # `torch.cuda.stream` would look the current one up again, which is slow.
        torch.cuda.set_stream(stream)
        try:
            _carry_out(body, stream.cuda_stream)
        finally:
            torch.cuda.set_stream(current)
        return stream
