"""Heat diffusion on a grid whose rows are shared out among the PEs.

oxshmem run -n 4 python stencil.py
"""

import numpy as np

import oxshmem

ROWS, COLUMNS, STEPS = 16, 64, 50  # the rows of each PE


def relax(old: np.ndarray, new: np.ndarray) -> None:
    new[1:-1, 1:-1] = (old[:-2, 1:-1] + old[2:, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:]) / 4


world = oxshmem.init()
# Two grids take turns. Each has a halo row above and below, and its left edge is hot.
grids = np.asarray(world.zeros((2, ROWS + 2, COLUMNS)))
grids[:, :, 0] = 100
arrived = world.zeros(2, dtype="uint64")  # the latest step whose halo has come, on each side
sides = [(0, world.pe - 1, 1, -1), (1, world.pe + 1, -2, 0)]
sides = [(side, pe, edge, halo) for side, pe, edge, halo in sides if 0 <= pe < world.pes]
world.barrier()

for step in range(1, STEPS + 1):
    old, new = grids[(step - 1) % 2], grids[step % 2]
    relax(old, new)
    for side, pe, edge, halo in sides:
        world.put(new[halo], new[edge], pe, signal=arrived[1 - side], value=step)
    for side, *_ in sides:
        world.wait(arrived[side], ">=", step)

whole = np.empty((world.pes * ROWS, COLUMNS))
world.all_gather(whole, grids[STEPS % 2, 1:-1])

alone = np.zeros((2, world.pes * ROWS + 2, COLUMNS))
alone[:, :, 0] = 100
for step in range(1, STEPS + 1):
    relax(alone[(step - 1) % 2], alone[step % 2])
np.testing.assert_array_equal(whole, alone[STEPS % 2, 1:-1])
if world.pe == 0:
    print(f"{world.pes} PEs agree with one: the mean temperature is {whole.mean():.3f}")
