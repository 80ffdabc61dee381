"""What the wheel holds, and how its jobs start and end."""

import importlib.metadata
import importlib.util
import os
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

import pytest
from jobs import EXAMPLES, ROUTES, SECONDS, by_every_route, call, in_job, python, run, start

import oxshmem

COUNT = """
import array, oxshmem
world = oxshmem.init()
total = array.array("q", [world.pe + 1])
world.all_reduce(total)
print(f"total {total[0]}")
"""


def test_the_wheel_has_the_command_the_headers_and_the_stubs() -> None:
    package = importlib.metadata.distribution("oxshmem")
    assert "Tag: cp310-abi3-" in package.read_text("WHEEL")
    names = {file.name for file in package.files}
    assert {"oxshmem", "oxshmem.hpp", "route.hpp", "_native.pyi", "py.typed"} <= names
    assert Path(oxshmem.get_include(), "oxshmem.hpp").exists()
    assert run(["oxshmem", "--version"]).split() == ["oxshmem", oxshmem.__version__]
    assert "libmpi" not in run(["ldd", oxshmem._native.__file__, shutil.which("oxshmem")])


def test_the_command_finds_the_plug_ins_for_mpi() -> None:
    if not any(Path(oxshmem.__file__).parent.glob("liboxshmem_*.so")):
        pytest.skip("it needs a wheel that was built with an MPI")
    assert "no plug-in" not in run(["oxshmem", "info"])


def test_a_program_runs_alone() -> None:
    assert run([sys.executable, "-c", COUNT]) == "total 1\n"


def mpirun(pes: int) -> list[str]:
    if not shutil.which("mpirun"):
        pytest.skip("it needs an MPI")
    return ["mpirun", "-n", str(pes), sys.executable]


def test_it_joins_under_mpirun() -> None:
    assert run([*mpirun(3), "-c", COUNT]).count("total 6") == 3


def join_halves() -> None:
    from mpi4py import MPI

    half = MPI.COMM_WORLD.Split(MPI.COMM_WORLD.rank % 2)
    with oxshmem.init(half) as world:
        ranks = world.zeros((), "int64")
        world.atomic(ranks, "add", MPI.COMM_WORLD.rank, 0)
        world.barrier()
        assert (world.pe, world.pes) == (half.rank, 2)
        assert world.fetch(ranks, 0) == 2 + 2 * (MPI.COMM_WORLD.rank % 2)


@pytest.mark.parametrize("per_node", ["2", "1"])
def test_it_joins_the_ranks_of_a_communicator(per_node: str) -> None:
    if not importlib.util.find_spec("mpi4py"):
        pytest.skip("it needs mpi4py")
    run(mpirun(4) + call(join_halves), OXSHMEM_PES_PER_NODE=per_node)


def test_with_no_transport_the_error_says_what_to_install(tmp_path: Path) -> None:
    # An empty library of that name hides any real one.
    empty = str(tmp_path / "empty.so")
    run(["cc", "-shared", "-Wl,-soname,libfabric.so.1", "-xc", "/dev/null", "-o", empty])
    program = f"import ctypes; ctypes.CDLL({empty!r}){COUNT}"
    command = ["oxshmem", "run", "-n", "2", "env", "OXSHMEM_PES_PER_NODE=1", sys.executable]
    assert "install libfabric" in run([*command, "-c", program], fails=True)


@by_every_route
def test_the_stencil_example(route: str) -> None:
    assert "3 PEs agree" in run([*python(3), str(EXAMPLES / "stencil.py")], **ROUTES[route])


def one_pe_raises() -> None:
    with oxshmem.init() as world:
        word = world.zeros((), "int64")
        if world.pe == 1:
            raise KeyError("the cause")
        world.wait(word, "==", 1)


@by_every_route
def test_an_uncaught_exception_ends_the_job_with_its_traceback(route: str) -> None:
    output = run(python(3) + call(one_pe_raises), fails=True, **ROUTES[route])
    assert "in one_pe_raises" in output
    assert "PE 1" in output
    assert output.count("KeyError: 'the cause'") == 2, output


def leave_early() -> None:
    world = oxshmem.init()
    if world.pe == 0:
        world.barrier()


def test_a_pe_that_leaves_early_fails_the_job() -> None:
    assert "barrier" in run(python(2) + call(leave_early), fails=True)


def wait_for_a_thread() -> None:
    world = oxshmem.init()
    word = world.zeros((), "int64")
    threading.Timer(0.1, world.signal, (word, 1, world.pe)).start()
    world.wait(word, "==", 1, timeout=SECONDS / 2)

    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        world.wait(word, "==", 2, timeout=SECONDS * 2)
    world.barrier()


def test_a_wait_lets_threads_run_and_goes_on_after_ctrl_c() -> None:
    in_job(wait_for_a_thread, 2)


def interrupt_a_barrier() -> None:
    world = oxshmem.init()
    if world.pe == 1:
        time.sleep(SECONDS * 2)
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        world.barrier()
    with pytest.raises(oxshmem.Error, match="interrupted"):
        world.barrier()
    print("both raised")


@by_every_route
def test_ctrl_c_in_a_collective_raises_and_fails_the_job(route: str) -> None:
    assert "both raised" in run(python(2) + call(interrupt_a_barrier), fails=True, **ROUTES[route])


def test_ctrl_c_ends_a_wait_to_join() -> None:
    variables = {"OXSHMEM_RANK": "0", "OXSHMEM_SIZE": "2", "OXSHMEM_JOB": f"test {os.getpid()}"}
    program = "import oxshmem; print(flush=True); oxshmem.init()"
    with start([sys.executable, "-c", program], OXSHMEM_JOIN_SECONDS="999", **variables) as process:
        process.stdout.readline()
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        assert process.wait(SECONDS) == -signal.SIGINT
