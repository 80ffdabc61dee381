"""Compiles `python/triton/calls.hip` to the LLVM bitcode that Triton links into its kernels."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

#: Triton reads no bitcode from a later LLVM than its own, so the oldest that will do comes first.
COMPILERS = ["clang-19", "clang-20", "clang-21", "clang"]
SOURCE = "python/triton/calls.hip"
BYVAL = r"byval\(([^)]*)\) align (\d+) (%[a-zA-Z_][\w.]*)"
SHARED = r"^(@\S+) = .*addrspace\(3\) global (\S+) undef.*\n"
TARGETS = "gfx90a,gfx942,sm_80"
#: The flag for denormals must be Triton's for the two to link.
NVIDIA = "-x cuda --cuda-gpu-arch=sm_80 --cuda-feature=+ptx75 -fgpu-flush-denormals-to-zero"


def build(folder: Path) -> None:
    """Writes a file for each AMD target, and one for all of NVIDIA's. With no Clang, none."""
    named = os.environ.get("OXSHMEM_CLANG")
    clang = named or next(filter(None, map(shutil.which, COMPILERS)), "none")
    targets = os.environ.get("OXSHMEM_GPU_TARGETS") or TARGETS
    if "none" in (clang, targets):
        return
    names = {"nvptx" if "sm_" in each else each for each in targets.replace(",", " ").split()}
    for name in sorted(names):
        own = NVIDIA if name == "nvptx" else f"-x hip --offload-arch={name} --no-gpu-bundle-output"
        own += " --cuda-device-only -nogpuinc -nogpulib -std=c++17 -O3 -fno-discard-value-names"
        parse = f"{own} -Xclang -disable-llvm-passes -emit-llvm -S -o - -Idevice/include {SOURCE}"
        triple = "nvptx64-nvidia-cuda" if name == "nvptx" else "amdgcn-amd-amdhsa"
        optimize = f"-cc1 -triple {triple} -x ir -O3 -emit-llvm-bc - -o"
        try:
            text = _without_byval(subprocess.check_output([clang, *parse.split()], text=True))
            text = _with_one_shared_variable(text) if name == "nvptx" else text
            output = str(folder / f"{name}.bc")
            subprocess.run([clang, *optimize.split(), output], input=text, text=True, check=True)
        except subprocess.CalledProcessError:
            # Like a missing compiler, one that is too old costs only this part of the package.
            print(f"oxshmem: {clang} cannot build the Triton calls for {name}", file=sys.stderr)


def _without_byval(text: str) -> str:
    """Has each function copy the structures that it takes by value, from a plain pointer.

    Triton 3.6 uses 32-bit pointers to the stack, with which its LLVM aborts on a `byval` parameter.
    """

    def copy_on_entry(function: re.Match[str]) -> str:
        copies = "".join(
            f"  {name} = alloca {kind}, align {align}\n"
            f"  call void @llvm.memcpy.p0.p0.i64(ptr align {align} {name}, ptr align {align} "
            f"{name}.given, i64 ptrtoint (ptr getelementptr ({kind}, ptr null, i32 1) to i64), "
            "i1 0)\n"
            for kind, align, name in re.findall(BYVAL, function[0])
        )
        return re.sub(BYVAL, r"\3.given", function[0]) + copies

    text = re.sub(r"^define .*\nentry:\n", copy_on_entry, text, flags=re.MULTILINE)
    return re.sub(r" byval\([^)]*\)", "", text)


def _with_one_shared_variable(text: str) -> str:
    """Makes the header's words of shared memory the fields of one variable, of whole KiB.

    Triton's shared memory follows it, and must start at a multiple of 1 KiB for `tl.dot`.
    """
    fields = re.findall(SHARED, text, flags=re.MULTILINE)
    kind = "{ " + "".join(f"{each}, " for _, each in fields) + "[0 x <256 x i32>] }"
    text = re.sub(SHARED, "", text, flags=re.MULTILINE)
    for index, (name, _) in enumerate(fields):
        field = f"getelementptr ({kind}, ptr addrspace(3) @oxshmem_shared, i32 0, i32 {index})"
        text = re.sub(re.escape(name) + r"(?![\w.$])", field, text)
    return f"{text}\n@oxshmem_shared = linkonce_odr addrspace(3) global {kind} undef, align 1024\n"
