"""Sends and receives, over puts and signals.

Each rank has a slot for each sender, which holds one piece of a message at a time. A thread moves
the pieces, and sleeps on one word that every arrival, receipt and new request adds to. It takes
messages in whether or not their receives have been posted, so no order of tags can block another.
"""

import threading
from collections import deque
from dataclasses import dataclass, field

import torch
from torch import Tensor

from .._world import World
from ._tensors import is_packed, memory, write_back
from ._work import Outcome

_SLOT_BYTES = 512 << 10
#: In a large group the slots shrink, to share this.
_ALL_SLOTS_BYTES = 8 << 20


@dataclass(eq=False)
class _Message:
    tag: int
    #: Its bytes, on the CPU.
    data: Tensor
    moved: int = 0
    outcome: Outcome = field(default_factory=Outcome)


@dataclass(eq=False)
class _Receive:
    source: int | None
    tag: int
    tensor: Tensor
    outcome: Outcome = field(default_factory=Outcome)

    def matches(self, source: int, message: _Message) -> bool:
        return self.source in (None, source) and self.tag == message.tag

    def fill(self, source: int, message: _Message) -> None:
        tensor, size = self.tensor, len(message.data)
        try:
            if size != tensor.nbytes:
                raise ValueError(
                    f"rank {source} sent {size} bytes, but the tensor of shape "
                    f"{tuple(tensor.shape)} has {tensor.nbytes}"
                )
            if size:
                with torch.inference_mode():
                    write_back(tensor, message.data.view(tensor.dtype))
        except Exception as error:
            self.outcome.set_exception(error)
        else:
            self.outcome.set_result(source)


class Mailbox:
    def __init__(self, world: World) -> None:
        """Collective."""
        self._world, pes = world, world.pes
        self._slot_bytes = max(4096, min(_SLOT_BYTES, _ALL_SLOTS_BYTES // pes))
        self._slots = world.empty((pes, self._slot_bytes), "uint8")
        #: The tag and the size of the message in each slot.
        self._headers = world.zeros((pes, 2), "int64")
        #: 1 while the slot for a sender holds a piece.
        self._full = world.zeros(pes, "int64")
        #: 1 until a receiver has emptied this rank's slot.
        self._busy = world.zeros(pes, "int64")
        self._doorbell = world.zeros((), "int64")
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._is_closed = False
        self._outgoing: dict[int, deque[_Message]] = {}
        self._incoming: dict[int, _Message] = {}
        self._arrived: list[tuple[int, _Message]] = []
        self._receives: list[_Receive] = []

    def send(self, tensor: Tensor, rank: int, tag: int) -> Outcome:
        self._check(rank)
        plain = tensor.detach()
        if not (is_packed(tensor) and tensor.is_cpu):
            plain = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(plain)
        # The strides of a tensor of one element may be anything.
        message = _Message(tag, plain.as_strided([plain.numel()], [1]).view(torch.uint8))
        with self._lock:
            self._outgoing.setdefault(rank, deque()).append(message)
            self._wake()
        return message.outcome

    def receive(self, tensor: Tensor, rank: int | None, tag: int) -> Outcome:
        self._check(rank or 0)
        if tensor.is_cuda:
            # The thread writes to it, after the work that is queued on it now.
            torch.cuda.current_stream(tensor.device).synchronize()
        receive = _Receive(rank, tag, tensor)
        with self._lock:
            self._receives.append(receive)
            self._wake()
        return receive.outcome

    def close(self) -> None:
        with self._lock:
            self._is_closed, thread = True, self._thread
        if thread is not None:
            self._ring(self._world.pe)
            thread.join()

    def _check(self, rank: int) -> None:
        if not 0 <= rank < self._world.pes:
            raise ValueError(f"there is no rank {rank} in a group of {self._world.pes}")

    def _wake(self) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="oxshmem-p2p", daemon=True)
            self._thread.start()
        self._ring(self._world.pe)

    def _ring(self, rank: int) -> None:
        self._world.fence()
        self._world.atomic(self._doorbell, "add", 1, rank)

    def _serve(self) -> None:
        world = self._world
        while True:
            rings = world.fetch(self._doorbell, world.pe)
            with self._lock:
                if self._is_closed or not (self._outgoing or self._receives):
                    self._thread = None
                    break
                sent = [self._send_piece(rank) for rank in list(self._outgoing)]
                for rank in self._senders():
                    self._take_piece(rank)
                matched = self._match()
                is_idle = not (self._outgoing or self._receives)
            # Outcomes may have callbacks, which may send.
            for message in filter(None, sent):
                message.outcome.set_result(None)
            for receive, source, message in matched:
                receive.fill(source, message)
            if not is_idle:
                world.wait(self._doorbell, "!=", rings)
        world.quiet()

    def _senders(self) -> list[int]:
        """The ranks whose slots hold a piece."""
        # A copy, since `nonzero` reads twice, and fails if a sender sets its flag in between.
        return list(torch.from_dlpack(self._full).clone().nonzero().view(-1).tolist())

    def _send_piece(self, rank: int) -> _Message | None:
        """Gives the message if that was its last piece."""
        world, me, messages = self._world, self._world.pe, self._outgoing[rank]
        if world.compare_swap(self._busy[rank], 0, 1, me):
            return None
        message = messages[0]
        piece = message.data[message.moved : message.moved + self._slot_bytes]
        if message.moved == 0:
            world.put(self._headers[me, 0], message.tag, rank)
            world.put(self._headers[me, 1], len(message.data), rank)
            world.fence()
        world.put(self._slots[me, : len(piece)], memory(piece), rank, signal=self._full[me])
        self._ring(rank)
        message.moved += len(piece)
        if message.moved < len(message.data):
            return None
        if len(messages) == 1:
            del self._outgoing[rank]
        return messages.popleft()

    def _take_piece(self, rank: int) -> None:
        world, me = self._world, self._world.pe
        world.fetch_atomic(self._full[rank], "set", 0, me)
        if rank not in self._incoming:
            tag, size = memoryview(self._headers[rank])
            self._incoming[rank] = _Message(tag, torch.empty(size, dtype=torch.uint8, device="cpu"))
        message = self._incoming[rank]
        piece = message.data[message.moved : message.moved + self._slot_bytes]
        world.get(memory(piece), self._slots[rank, : len(piece)], me)
        world.signal(self._busy[me], 0, rank)
        self._ring(rank)
        message.moved += len(piece)
        if message.moved == len(message.data):
            self._arrived.append((rank, self._incoming.pop(rank)))

    def _match(self) -> list[tuple[_Receive, int, _Message]]:
        """Gives each message, oldest first, to the oldest receive that takes it."""
        matched, left = [], []
        for source, message in self._arrived:
            receive = next((each for each in self._receives if each.matches(source, message)), None)
            if receive is None:
                left.append((source, message))
            else:
                self._receives.remove(receive)
                matched.append((receive, source, message))
        self._arrived = left
        return matched
