"""Leaves every job as the program exits, or ends them all if it has failed."""

import atexit
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator

from . import _native

#: This process's jobs, oldest first, each with the call that leaves it.
running: dict[_native.Job, Callable[[], None]] = {}


@contextlib.contextmanager
def fatal_interrupt() -> Iterator[None]:
    """Lets Ctrl-C end the process while it joins or leaves a job, where no handler can run."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def is_failing() -> bool:
    """Whether an exception is on its way up, which may never be caught."""
    error = sys.exc_info()[1]
    return error is not None and not (isinstance(error, SystemExit) and not error.code)


@atexit.register
def _leave_all() -> None:
    # The interpreter has printed this exception's traceback already. At a prompt it is not fatal.
    error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    # Newest first is one order for all PEs, whichever jobs each is in.
    for job, leave in reversed(list(running.items())):
        if error is None:
            try:
                leave()
            except Exception as failure:
                print(f"oxshmem: {failure}", file=sys.stderr)
                _native.Job.fail_at_exit()
                error = failure
        if error is not None:
            job.abandon(f"{type(error).__name__}: {error}".removesuffix(": "))


os.register_at_fork(after_in_child=running.clear)
