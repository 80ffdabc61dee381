"""Torch's reduce operations, in the runtime's terms."""

from dataclasses import dataclass
from typing import Any

import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True, slots=True)
class Reduction:
    #: The runtime's name for it.
    name: str
    is_mean: bool = False
    #: What each rank multiplies its values by first.
    factor: float | Tensor | None = None


_Type = dist.ReduceOp.RedOpType
_SUM, _PREMUL_SUM = Reduction("wide_sum"), _Type.PREMUL_SUM.value
# By number, since comparing two of torch's enums takes as long as a short collective.
_REDUCTIONS = {
    _Type.SUM.value: _SUM,
    _Type.AVG.value: Reduction(_SUM.name, is_mean=True),
    _Type.PRODUCT.value: Reduction("prod"),
    _Type.MIN.value: Reduction("min"),
    _Type.MAX.value: Reduction("max"),
    _Type.BAND.value: Reduction("and"),
    _Type.BOR.value: Reduction("or"),
    _Type.BXOR.value: Reduction("xor"),
}


def reduction(opts: Any) -> Reduction:
    """The one that a call's options ask for. Options from C++ last only as long as the call."""
    if opts is None:
        return _SUM
    op = opts.reduceOp
    number = op.op.value
    if number == _PREMUL_SUM:
        return Reduction(_SUM.name, factor=op.__getstate__()[1])
    return _REDUCTIONS[number]
