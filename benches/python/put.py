"""A put of 8 bytes to a PE of the same node, beside shmem4py's on our C library.

oxshmem run -n 2 python put.py
"""

import statistics
import timeit

import numpy as np
from shmem4py import shmem

import oxshmem

world = oxshmem.init()
source = np.array([world.pe + 1.0])
ours, theirs = world.zeros(1), shmem.zeros(1, float)
view, CALLS = np.asarray(ours), 20_000
calls = {
    "oxshmem, to an Array": "world.put(ours, source, 1)",
    "oxshmem, to a NumPy view": "world.put(view, source, 1)",
    "shmem4py": "shmem.put(theirs, source, 1)",
}
if world.pe == 0:
    for name, call in calls.items():
        times = timeit.repeat(call, globals=globals(), number=CALLS, repeat=9)
        print(f"{name:26}{statistics.median(times) / CALLS * 1e9:7.0f} ns")
world.barrier()
shmem.barrier_all()
assert view[0] == theirs[0] == world.pe
