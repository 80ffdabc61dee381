"""Arrays on the host, and the operations on them."""

import gc

import numpy as np
import pytest
from jobs import by_every_route, in_job

import oxshmem

NUMPY_TYPES = [name for name in oxshmem._native.DTYPES if name != "bfloat16"]


def transfers() -> None:
    world = oxshmem.init()
    me, right, left = world.pe, (world.pe + 1) % world.pes, (world.pe - 1) % world.pes
    for dtype in NUMPY_TYPES:
        for size in (0, 1, 70_001):
            x, got = world.zeros((2, size), dtype), np.empty(size, dtype)
            mine, theirs = (((np.arange(size) + pe) % 7).astype(dtype) for pe in (me, left))
            world.put(x[1], mine, right)
            world.barrier()
            np.testing.assert_array_equal(x, [np.zeros(size), theirs])
            world.get(got, np.asarray(x)[1], right)
            np.testing.assert_array_equal(got, mine)

    x, flags = world.zeros(3, "float16"), world.zeros(world.pes, "uint64")
    world.put(x[-1], me + 0.5, right, signal=flags[me], value=7)
    assert world.wait_any(flags, "==", 7) == left
    assert list(np.asarray(x)) == [0, 0, left + 0.5]
    assert not world.test(flags, "==", 7)
    with pytest.raises(TimeoutError, match="to be == 7"):
        world.wait(flags, "==", 7, timeout=0.01)
    world.barrier()
    world.signal(flags[me], 2, right, op="add")
    world.wait(flags[left], ">", 8)


def atomics() -> None:
    world = oxshmem.init()
    for dtype in ("int32", "uint32", "int64", "uint64", "float32", "float64"):
        x, tickets = world.zeros(3, dtype), np.empty((world.pes, 20))
        mine = [world.fetch_atomic(x[0], "add", 1, 0) for _ in range(20)]
        world.all_gather(tickets, np.array(mine, float))
        assert sorted(tickets.flat) == list(range(tickets.size))
        sign = 1 if dtype.startswith("u") else -1
        world.atomic(x[1], "max" if sign == 1 else "min", sign * world.pe, 1)
        world.barrier()
        assert world.fetch(x[1], 1) == sign * (world.pes - 1)
    word = world.zeros((), "int32")
    winners = np.array([world.compare_swap(word, 0, -1 - world.pe, 0) == 0], "int64")
    world.all_reduce(winners)
    assert winners[0] == 1


def collectives() -> None:
    world = oxshmem.init()
    team = world.split(world.pe % 2, key=-world.pe)
    assert team.members == tuple(reversed(range(world.pe % 2, world.pes, 2)))
    assert world.split(None) is None
    for each in (world, team):
        for dtype in ("float16", "int8", "float64", "complex64"):
            for size in (3, 40_000):
                check_collectives(each, dtype, size)
    flags = np.array([True, world.pe == 0, False])
    world.all_reduce(flags)
    assert flags.view("uint8").tolist() == [1, 1, 0]
    out = np.zeros(world.pes**2, "int32")
    counts = world.all_to_all_v(
        out, np.full(world.pe * world.pes, world.pe, "int32"), [world.pe] * world.pes
    )
    assert counts == list(range(world.pes))
    np.testing.assert_array_equal(out[: sum(counts)], np.repeat(counts, counts))


def check_collectives(team: oxshmem.Team, dtype: str, size: int) -> None:
    every = np.random.default_rng(size).integers(9, size=(team.pes, team.pes, size)).astype(dtype)
    mine, part = every[team.pe], np.empty(size, dtype)
    out = np.empty_like(mine)
    team.all_reduce(mine, out=out)
    np.testing.assert_array_equal(out, every.sum(0))
    team.scan(mine, exclusive=True, out=out)
    np.testing.assert_array_equal(out, every[: team.pe].sum(0))
    team.all_gather(out, mine[0])
    np.testing.assert_array_equal(out, every[:, 0])
    team.all_to_all(out, mine)
    np.testing.assert_array_equal(out, every[:, team.pe])
    team.reduce_scatter(part, mine)
    np.testing.assert_array_equal(part, every[:, team.pe].sum(0))
    team.broadcast(part, team.pes - 1)
    np.testing.assert_array_equal(part, every[:, -1].sum(0))


def operations() -> None:
    transfers()
    atomics()
    collectives()


@by_every_route
def test_operations(route: str) -> None:
    in_job(operations, 3, route)


def views_keep_memory() -> None:
    world = oxshmem.init()
    for share in (np.asarray, np.from_dlpack, lambda x: np.asarray(x.on(1 - world.pe))):
        x = world.zeros(1000, "int64")
        address, view = x.address, share(x[10:])
        view[:] = 5
        del x
        # Only one PE collects, which would hang if that were collective.
        if world.pe == 0:
            gc.collect()
        other = world.zeros(1000, "int64")
        assert other.address != address
        assert (view == 5).all()
        del view
        assert world.zeros(1000, "int64").address == address
        del other
    x = world.zeros(4)
    np.asarray(x.on(1 - world.pe))[:] = world.pe + 1
    world.finalize()
    assert (np.asarray(x) == 2 - world.pe).all()
    with pytest.raises(oxshmem.Error, match="ended"):
        world.put(x, x, 0)


def test_memory_is_reused_only_after_its_last_view() -> None:
    in_job(views_keep_memory, 2)


def no_view_across_nodes() -> None:
    world = oxshmem.init()
    x = world.zeros(1)
    assert x.on(1 - world.pe) is None
    assert x.on(world.pe).address == x.address


def test_another_nodes_copy_has_no_view() -> None:
    in_job(no_view_across_nodes, 2, "network")


def test_indexing_is_numpys_or_is_refused() -> None:
    x = oxshmem.init().zeros((3, 4, 2), np.int16)
    whole = np.asarray(x)
    whole.flat = range(x.size)
    keys = [0, -1, slice(None), slice(1, 3), slice(2, 1), slice(1, 2), slice(None, None, -2)]
    for key in [*keys, *((a, b) for a in keys for b in keys), (1, 2, 1)]:
        try:
            view = x[key]
        except ValueError:
            assert not whole[key].flags.c_contiguous or whole[key].size == 0
        else:
            np.testing.assert_array_equal(np.asarray(view), whole[key], strict=True)
    assert x.reshape((-1, 6)).shape == (4, 6)
    assert len(list(x)) == 3


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("world.put(x, np.zeros(4, 'int32'), 0)", TypeError, "int32, but dest has float32"),
        ("world.put(x, np.zeros((2, 3), 'f4'), 0)", ValueError, r"shape \(2, 3\)"),
        ("world.put(x, np.zeros(8, 'f4')[::2], 0)", ValueError, r"strides \(8,\)"),
        ("world.put(x, np.zeros(4, '>f4'), 0)", TypeError, "dtype >f4"),
        ("world.put(x, [1, 2, 3, 4], 0)", TypeError, "source is a list"),
        ("world.put(x, 1, 0)", ValueError, "source is a number"),
        ("world.put(np.zeros(4, 'f4'), x, 0)", ValueError, "dest is not symmetric"),
        ("world.put(x, x, 1)", ValueError, "no PE 1"),
        ("world.put(x, x, -1)", ValueError, "no PE -1"),
        ("world.put(x, x, 0, signal=x[0])", TypeError, "signal has dtype float32"),
        ("world.put(x, x, 0, stream=0)", ValueError, "array on the host"),
        ("world.get(bytes(16), x, 0)", ValueError, "dest is read-only"),
        ("world.atomic(x, 'add', 1, 0)", ValueError, "one element"),
        ("world.atomic(x[0], 'xor', 1, 0)", TypeError, "no atomic xor"),
        ("world.atomic(world.zeros(1, 'int32'), 'add', 2**31, 0)", OverflowError, "int32"),
        ("world.wait(x, '==', 1)", TypeError, "float32"),
        ("world.all_reduce(x, 'mean')", ValueError, "none of: sum"),
        ("world.all_reduce(x, 'xor')", TypeError, "float32 has no reduction"),
        ("world.all_gather(x[:3], x)", ValueError, "needs 4 elements"),
        ("world.broadcast(x, 1)", ValueError, "root is 1"),
        ("world.zeros(-1)", ValueError, "negative"),
        ("world.zeros((2**40, 2**40))", ValueError, "too large"),
        ("world.zeros(2**50)", MemoryError, "cannot allocate"),
        ("world.zeros(1, 'float128')", TypeError, "float128"),
        ("world.zeros(1, device='tpu')", ValueError, "tpu"),
        ("x[4]", IndexError, "length 4"),
        ("oxshmem.init('world')", TypeError, "mpi4py"),
    ],
)
def test_a_wrong_argument_is_named(call: str, error: type[Exception], words: str) -> None:
    world = oxshmem.init()
    with pytest.raises(error, match=words):
        eval(call, globals(), {"world": world, "x": world.zeros(4, "float32")})
