"""Compiles a C++ file against the installed PyTorch, once for each version of either."""

import fcntl
import hashlib
import os
import shlex
import subprocess
import sys
from pathlib import Path

import torch

from .._native import Error


def library(source: Path, what: str) -> Path:
    """The shared library of `source`, from the cache if it is there. Messages call it `what`."""
    from torch.utils import cpp_extension

    options = ["-std=c++20", "-O1", "-shared", "-fPIC"]
    options.append(f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}")
    for folder in cpp_extension.include_paths():
        options += ["-isystem", folder]
    options += [f"-L{folder}" for folder in cpp_extension.library_paths()]
    key = repr((source.read_text(), options, torch.__version__, torch.version.git_version))
    cache = Path(os.environ.get("TORCH_EXTENSIONS_DIR") or cpp_extension.get_default_build_root())
    built = cache.absolute() / "oxshmem" / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.so"
    if built.exists():
        return built
    built.parent.mkdir(parents=True, exist_ok=True)
    # One rank compiles and the others wait. The lock ends with its process.
    with built.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not built.exists():
            message = f"compiling {what} for PyTorch {torch.__version__}, once, into {built.parent}"
            print(f"oxshmem: {message}\n", end="", file=sys.stderr, flush=True)
            partial = built.with_suffix(f".{os.getpid()}")
            _run([*options, str(source), "-o", str(partial), "-lc10", "-ltorch_cpu"], what)
            partial.replace(built)
    return built


def _run(arguments: list[str], what: str) -> None:
    compiler = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    try:
        ended = subprocess.run([*compiler, *arguments], stderr=subprocess.PIPE, text=True)
    except OSError as error:
        raise Error(f"{what} needs a C++ compiler: install g++, or set CXX ({error})") from None
    if ended.returncode:
        raise Error(f"{what} does not compile for PyTorch {torch.__version__}:\n{ended.stderr}")
