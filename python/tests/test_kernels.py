"""Calls in the kernels of Triton and CuPy."""

import importlib.util
import sys

import numpy as np
import pytest
from jobs import EXAMPLES, ROUTES, by_every_route, in_job, on_a_card, python, run

import oxshmem

with_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="it needs Triton")

RING = """
#include <oxshmem.hpp>
extern "C" __global__ void ring(oxshmem::Context ctx, long long *x) {
  oxshmem::p(ctx, x, ctx.my_pe() + 10, (ctx.my_pe() + 1) % ctx.n_pes());
  oxshmem::barrier_all(ctx);
}
"""


@with_triton
def test_triton_compiles_the_calls_for_both_vendors() -> None:
    run([sys.executable, "-c", "import triton_kernels; triton_kernels.compile_them()"])


@on_a_card
@with_triton
@by_every_route
def test_the_calls_in_triton(route: str) -> None:
    run([*python(2), "-c", "import triton_kernels; triton_kernels.run_them()"], **ROUTES[route])


@on_a_card
@with_triton
@by_every_route
def test_the_fused_example(route: str) -> None:
    assert "agree" in run([*python(2), str(EXAMPLES / "all_gather_matmul.py")], **ROUTES[route])


def raw_kernel() -> None:
    import cupy

    world = oxshmem.init()
    x = cupy.from_dlpack(world.zeros(1, "int64", "gpu"))
    ring = cupy.RawKernel(RING, "ring", options=("-std=c++17", f"-I{oxshmem.get_include()}"))
    ring((1,), (1,), (np.void(world.kernel_context()), x))
    world.barrier()
    assert x.item() == 11 - world.pe


@on_a_card
@pytest.mark.skipif(not importlib.util.find_spec("cupy"), reason="it needs CuPy")
@by_every_route
def test_cupy_takes_the_header(route: str) -> None:
    in_job(raw_kernel, 2, route)
