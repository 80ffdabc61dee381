"""The process group: torch's method names and options, over a job of the group's own."""

import itertools
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import _ending
from .._world import World
from ._collectives import Collectives
from ._mailbox import Mailbox
from ._order import Body, Order
from ._reduction import reduction
from ._store import join
from ._work import HostWork

Tensors = list[Tensor]


class ProcessGroup(dist.ProcessGroup):
    """What `init_process_group("oxshmem")` and `new_group` make.

    Each is a job of its own, since only a subgroup's members take part in making it.
    """

    # `torch.distributed` asks these of a group's back end, for which the group stands in.
    supports_splitting = False
    supports_coalescing = False

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)
        self._name, self._description = "", ""
        self._world = World(join(store, rank, size))
        self._mailbox = Mailbox(self._world)
        self._collectives, self._order = Collectives(self._world), Order()
        self._set_default_timeout(timeout)
        _ending.running[self._world._job] = self.shutdown

    def getBackendName(self) -> str:
        return "oxshmem"

    def _get_backend(self, device: torch.device) -> Any:
        return self

    def _set_default_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout.total_seconds()
        self._world._team.set_timeout(self._timeout)

    # Torch's own class keeps these in its back ends.
    def _set_group_name(self, name: str) -> None:
        self._name = name

    def _set_group_desc(self, description: str) -> None:
        self._description = description

    def getGroupName(self) -> str:
        return self._name

    def getGroupDesc(self) -> str:
        return self._description

    group_name = property(getGroupName)
    group_desc = property(getGroupDesc)

    def shutdown(self) -> None:
        if not _ending.is_failing():
            self._order.close()
            self._mailbox.close()
            self._world.finalize()

    def abort(self) -> None:
        _ending.running.pop(self._world._job, None)
        self._world._job.abandon("its process group was aborted")

    def _run(self, opts: Any, outputs: Tensors, inputs: Tensors, body: Body) -> dist.Work:
        return self._order.run(body, outputs, inputs, getattr(opts, "asyncOp", True))

    def allreduce(self, tensors: Tensors | Tensor, opts: Any = None) -> dist.Work:
        each, op = [tensors] if isinstance(tensors, Tensor) else tensors, reduction(opts)

        def body(stream: int | None) -> None:
            for tensor in each:
                self._collectives.reduce("all_reduce", tensor, tensor, op, stream)

        return self._run(opts, each, [], body)

    def reduce(self, tensors: Tensors, opts: Any) -> dist.Work:
        [tensor], root, op = tensors, opts.rootRank, reduction(opts)
        return self._run(
            opts, tensors, [], lambda stream: self._collectives.reduce_to(tensor, root, op, stream)
        )

    def broadcast(self, tensors: Tensors, opts: Any = None) -> dist.Work:
        [tensor], root = tensors, 0 if opts is None else opts.rootRank
        return self._run(
            opts, tensors, [], lambda stream: self._collectives.broadcast(tensor, root, stream)
        )

    def allgather(self, outs: list[Tensors], sources: Tensors, opts: Any = None) -> dist.Work:
        [parts], [source] = outs, sources
        return self._run(
            opts, parts, sources, lambda stream: self._collectives.all_gather(parts, source, stream)
        )

    def allgather_coalesced(
        self, outs: list[Tensors], sources: Tensors, opts: Any = None
    ) -> dist.Work:
        def body(stream: int | None) -> None:
            for index, source in enumerate(sources):
                self._collectives.all_gather([theirs[index] for theirs in outs], source, stream)

        return self._run(opts, list(itertools.chain(*outs)), sources, body)

    def all_gather_single_coalesced(
        self, outs: Tensors, sources: Tensors, opts: Any = None
    ) -> dist.Work:
        def body(stream: int | None) -> None:
            for out, source in zip(outs, sources, strict=True):
                self._collectives.move("all_gather", out, source, stream)

        return self._run(opts, outs, sources, body)

    def all_gather_single(self, out: Tensor, source: Tensor, opts: Any = None) -> dist.Work:
        return self.all_gather_single_coalesced([out], [source], opts)

    def reduce_scatter(self, outs: Tensors, sources: list[Tensors], opts: Any = None) -> dist.Work:
        [out], [parts], op = outs, sources, reduction(opts)
        return self._run(
            opts, outs, parts, lambda on: self._collectives.reduce_scatter(out, parts, op, on)
        )

    def reduce_scatter_single_coalesced(
        self, outs: Tensors, sources: Tensors, opts: Any = None
    ) -> dist.Work:
        op = reduction(opts)

        def body(stream: int | None) -> None:
            for out, source in zip(outs, sources, strict=True):
                self._collectives.reduce("reduce_scatter", out, source, op, stream)

        return self._run(opts, outs, sources, body)

    def reduce_scatter_single(self, out: Tensor, source: Tensor, opts: Any = None) -> dist.Work:
        return self.reduce_scatter_single_coalesced([out], [source], opts)

    def all_to_all_single(
        self,
        out: Tensor,
        source: Tensor,
        out_rows: list[int] | None,
        source_rows: list[int] | None,
        opts: Any = None,
    ) -> dist.Work:
        takes, gives = list(out_rows or []), list(source_rows or [])

        def body(stream: int | None) -> None:
            if takes or gives:
                self._collectives.all_to_all_rows(out, source, takes, gives)
            else:
                self._collectives.move("all_to_all", out, source, stream)

        return self._run(opts, [out], [source], body)

    def alltoall(self, outs: Tensors, sources: Tensors, opts: Any = None) -> dist.Work:
        outs, sources = list(outs), list(sources)
        return self._run(opts, outs, sources, lambda _: self._collectives.all_to_all(outs, sources))

    def gather(self, outs: list[Tensors], sources: Tensors, opts: Any) -> dist.Work:
        parts, [source], root = outs[0] if outs else [], sources, opts.rootRank
        return self._run(
            opts, parts, sources, lambda _: self._collectives.gather(parts, source, root)
        )

    def scatter(self, outs: Tensors, sources: list[Tensors], opts: Any) -> dist.Work:
        [out], parts, root = outs, sources[0] if sources else [], opts.rootRank
        return self._run(opts, outs, parts, lambda _: self._collectives.scatter(out, parts, root))

    def barrier(self, opts: Any = None) -> dist.Work:
        def body(_: int | None) -> None:
            self._order.wait_for_gpu()
            self._world.barrier()

        return self._run(opts, [], [], body)

    def send(self, tensors: Tensors, rank: int, tag: int) -> dist.Work:
        [tensor] = tensors
        return HostWork(tensors, self._mailbox.send(tensor, rank, tag), self._timeout)

    def recv(self, tensors: Tensors, rank: int | None, tag: int) -> dist.Work:
        [tensor] = tensors
        return HostWork(tensors, self._mailbox.receive(tensor, rank, tag), self._timeout)

    def recv_anysource(self, tensors: Tensors, tag: int) -> dist.Work:
        return self.recv(tensors, None, tag)

    allreduce_coalesced = allreduce
    # Their names before PyTorch 2.13.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single
