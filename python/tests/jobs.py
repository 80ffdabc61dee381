"""Starts real processes for the tests, with the installed `oxshmem` command."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
EXAMPLES = TESTS.parent / "examples"
SECONDS = 240
#: Networks stay on loopback, and libraries to one thread.
VARIABLES = {
    "FI_PROVIDER": "tcp,net",
    "OXSHMEM_INTERFACE": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "UCX_TLS": "self,sm",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
ROUTES = {"mapped": {}, "network": {"OXSHMEM_PES_PER_NODE": "1", "OXSHMEM_TRANSPORT": "fabric"}}

by_every_route = pytest.mark.parametrize("route", ROUTES)
on_a_card = pytest.mark.skipif(
    not any(map(os.path.exists, ["/dev/nvidiactl", "/dev/kfd"])), reason="it needs a GPU"
)


def python(pes: int) -> list[str]:
    return ["oxshmem", "run", "-n", str(pes), sys.executable]


def torchrun(ranks: int) -> list[str]:
    options = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    return [sys.executable, "-m", "torch.distributed.run", *options]


def call(body: Callable[[], None]) -> list[str]:
    """Python's arguments to run a function of a test module."""
    return ["-c", f"import {body.__module__} as tests; tests.{body.__name__}()"]


@contextlib.contextmanager
def start(command: list[str], **variables: str) -> Iterator[subprocess.Popen[str]]:
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    with subprocess.Popen(
        command,
        env=os.environ | VARIABLES | variables | {"PYTHONPATH": path},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        # A shell's background job ignores Ctrl-C, and so would everything that it starts.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)


def run(command: list[str], *, fails: bool = False, **variables: str) -> str:
    """Gives the command's output."""
    with start(command, **variables) as process:
        try:
            output = process.communicate(timeout=SECONDS)[0]
        except subprocess.TimeoutExpired as late:
            pytest.fail(f"it timed out, after printing:\n{(late.output or b'').decode()}")
    assert (process.returncode != 0) == fails, output
    return output


def in_job(body: Callable[[], None], pes: int, route: str = "mapped") -> None:
    run(python(pes) + call(body), **ROUTES[route])
