"""Arrays on the GPU, with PyTorch, CuPy and JAX."""

import importlib.util

import numpy as np
import pytest
from jobs import by_every_route, in_job, on_a_card

import oxshmem

pytestmark = on_a_card


def with_torch() -> None:
    import torch

    world = oxshmem.init()
    me, pes = world.pe, world.pes
    right, left, total = (me + 1) % pes, (me - 1) % pes, pes * (pes + 1) // 2
    x, flags = world.zeros(100_000, torch.bfloat16, "gpu"), world.zeros(2, "int64", "gpu")
    mine = torch.from_dlpack(x)
    assert mine.is_cuda
    assert mine.data_ptr() == x.address
    team = world.split(0, key=-me)

    with torch.cuda.stream(torch.cuda.Stream()):
        # The put must follow this fill, which comes late.
        torch.cuda._sleep(50_000_000)
        source = torch.full_like(mine, me + 1)
        world.put(x, source, right, signal=flags[0])
        world.wait(flags[0], "==", 1)
        assert (mine == left + 1).all()
        world.barrier(stream="current")
        world.get(source, x, right)
        assert (source == me + 1).all()
        world.barrier()
        world.all_reduce(x)
        assert (mine == total).all()
        team.all_reduce(x, "max")
        team.all_reduce(source)
        assert (source == total).all()

        # Private memory, in many pieces.
        rows = (torch.arange(pes * 5_000_001, device="cuda") % 1000).float().view(pes, -1)
        out, part = torch.empty_like(rows), torch.empty_like(rows[0])
        world.all_reduce(rows + me, out=out)
        assert (out == rows * pes + total - pes).all()
        world.scan(rows, out=out)
        assert (out == rows * (me + 1)).all()
        world.reduce_scatter(part, rows)
        assert (part == rows[me] * pes).all()
        world.all_gather(out, rows[me])
        assert (out == rows).all()
        world.all_to_all(out, rows + me)
        assert (out == rows[me] + torch.arange(pes, device="cuda")[:, None]).all()

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        world.all_reduce(source)
    source.fill_(1)
    graph.replay()
    graph.replay()
    assert (source == pes * pes).all()

    world.atomic(flags[1], "add", 1, 0)
    world.barrier()
    assert world.fetch(flags[1], 0) == pes
    world.barrier()
    world.put(flags, np.array([5, me]), right)
    world.barrier()
    world.wait(flags[0], "==", 5, stream="host")
    assert torch.from_dlpack(flags).tolist() == [5, left]
    if (theirs := flags.on(right)) is not None:
        assert torch.from_dlpack(theirs).tolist() == [5, me]
    with pytest.raises(TypeError, match="on a GPU"):
        np.asarray(x)
    with pytest.raises(ValueError, match=r"strides \(2,\)"):
        world.all_reduce(source[::2])

    address = x.address
    del x
    assert world.zeros(100_000, "bfloat16", "gpu").address != address
    del mine
    assert world.zeros(100_000, "bfloat16", "gpu").address == address


def with_cupy() -> None:
    import cupy

    world = oxshmem.init()
    x = world.zeros(1000, cupy.float16, "gpu")
    with cupy.cuda.Stream(non_blocking=True):
        mine = cupy.from_dlpack(x)
        assert mine.data.ptr == x.address
        world.put(mine, cupy.full(1000, world.pe + 1, "float16"), 1 - world.pe)
        world.barrier()
        assert (mine == 2 - world.pe).all()
        world.all_reduce(mine)
        assert (mine == 3).all()


def with_jax() -> None:
    import jax.numpy as jnp

    world = oxshmem.init()
    for device in ("gpu", "cpu"):
        x = world.zeros(1000, jnp.bfloat16, device)
        world.put(x, jnp.full(1000, world.pe + 1, jnp.bfloat16), 1 - world.pe)
        world.barrier()
        mine = jnp.from_dlpack(x)
        assert mine.unsafe_buffer_pointer() == x.address
        assert (mine == 2 - world.pe).all()
    assert (np.asarray(x) == 2 - world.pe).all()


@by_every_route
def test_pytorch(route: str) -> None:
    in_job(with_torch, 2, route)


@pytest.mark.parametrize("library", ["cupy", "jax"])
def test_other_libraries(library: str) -> None:
    if not importlib.util.find_spec(library):
        pytest.skip(f"it needs {library}")
    in_job(globals()[f"with_{library}"], 2)
