"""The process group. PyTorch takes seconds to import, so one job runs all of `ranks.py`."""

import collections
import functools
import sys
from pathlib import Path

import pytest
from jobs import EXAMPLES, TESTS, in_job, on_a_card, python, run, torchrun

CASES = ["collectives", "layouts", "messages", "subgroups", "asynchronous", "ddp", "fsdp", "tp"]
DEVICES = ["cpu", pytest.param("cuda", marks=on_a_card)]


@functools.cache
def output(device: str) -> str:
    try:
        return run([*torchrun(4), str(TESTS / "ranks.py"), device, *CASES])
    except AssertionError as failure:
        return str(failure)


@pytest.mark.parametrize("case", [*CASES, "arrays", "exit"])
@pytest.mark.parametrize("device", DEVICES)
def test_four_ranks_on_one_node_and_on_two(device: str, case: str) -> None:
    assert output(device).count(f"passed {case}\n") == 4, output(device)


def flags_change_while_they_are_read() -> None:
    import oxshmem
    from oxshmem.torch._mailbox import Mailbox

    world = oxshmem.init()
    mailbox, ended = Mailbox(world), world.zeros((), "int64")
    flag = mailbox._full[1]
    world.barrier()
    if world.pe == 0:
        seen = collections.Counter()
        while min(seen[()], seen[(1,)]) < 5000:
            seen[tuple(mailbox._senders())] += 1
        assert len(seen) == 2
        world.signal(ended, 1, 1)
    while world.pe == 1 and not world.test(ended, "==", 1):
        for value in [0, 1] * 100:
            world.signal(flag, value, 0)


def test_a_receiver_reads_flags_that_senders_are_setting() -> None:
    in_job(flags_change_while_they_are_read, 2)


def test_the_ddp_example() -> None:
    assert "agree with one" in run([*torchrun(2), str(EXAMPLES / "ddp.py")])


CHOOSE = """
import os, torch.distributed._symmetric_memory as symm_mem, oxshmem.torch
os.environ["CXX"], given = "no-such-compiler", os.environ.get("CXX", "")
try:
    symm_mem.set_backend("OXSHMEM")
except oxshmem.Error as error:
    print(error)
    os.environ["CXX"] = given
    symm_mem.set_backend("OXSHMEM")
print("the back end is", symm_mem.get_backend("cuda"))
"""


def test_the_symmetric_memory_back_end_is_compiled_once(tmp_path: Path) -> None:
    cache = str(tmp_path / "a cache")
    first, again = (run([sys.executable, "-c", CHOOSE], TORCH_EXTENSIONS_DIR=cache) for _ in "12")
    assert "needs a C++ compiler" in first
    assert "compiling the symmetric-memory back end" in first
    assert "the back end is OXSHMEM" in first
    assert again == "the back end is OXSHMEM\n"


@on_a_card
def test_torchs_operators_run_on_the_symmetric_memory_back_end() -> None:
    assert run([*torchrun(4), str(TESTS / "symmetric_ranks.py")]).count("passed refusals") == 4


TIME_OUT = """
import datetime, sys, time, torch, torch.distributed as dist, oxshmem, oxshmem.torch
world = oxshmem.init()
store, timeout = dist.FileStore(sys.argv[1], 2), datetime.timedelta(seconds=0.2)
dist.init_process_group("oxshmem", None, timeout, 2, world.pe, store)
if world.pe == 1:
    time.sleep(999)
for call in (lambda: dist.recv(torch.ones(1), 1), lambda: dist.all_reduce(torch.ones(1))):
    try:
        call()
    except dist.DistBackendError as error:
        print(error)
"""


def test_a_time_out_raises_and_then_fails_the_job(tmp_path: object) -> None:
    text = run([*python(2), "-c", TIME_OUT, f"{tmp_path}/store"], fails=True)
    assert "operation timed out after 0.2 s" in text
    assert "all_reduce timed out after 200ms" in text


STREAM_TIME_OUT = """
import datetime, sys, time, torch, torch.distributed as dist, oxshmem, oxshmem.torch
world = oxshmem.init()
dist.init_process_group("oxshmem", None, None, 2, world.pe, dist.FileStore(sys.argv[1], 2))
x = torch.ones(1, device=world.pe % torch.cuda.device_count())
dist.all_reduce(x)
dist.barrier()
dist.group.WORLD._set_default_timeout(datetime.timedelta(seconds=0.5))
if world.pe == 0:
    dist.all_reduce(x)
time.sleep(999)
"""


@on_a_card
def test_a_time_out_on_a_stream_ends_the_job(tmp_path: object) -> None:
    # It ends with a kernel running, which could harm other clients of an MPS daemon.
    away = {"CUDA_MPS_PIPE_DIRECTORY": str(tmp_path)}
    text = run([*python(2), "-c", STREAM_TIME_OUT, f"{tmp_path}/store"], fails=True, **away)
    assert "on a stream timed out after 500ms" in text
