"""Symmetric arrays on the host and the GPU, with puts, gets, atomics and collectives.

    world = oxshmem.init()
    x = world.zeros(8, dtype="float32")
    numpy.asarray(x)[:] = world.pe
    world.all_reduce(x)

Start a program with `oxshmem run -n 4 python PROGRAM`, `torchrun`, `mpirun` or `srun`, or alone.
"""

from pathlib import Path

from ._array import Array
from ._native import Error, __version__
from ._team import Team
from ._world import World, init

__all__ = ["Array", "Error", "Team", "World", "__version__", "get_include", "init"]


def get_include() -> str:
    """The folder of the device header, `oxshmem.hpp`."""
    return str(Path(__file__).with_name("include"))
