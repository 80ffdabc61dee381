"""The package's build back end: maturin's, with what maturin cannot add.

A wheel also gets the `oxshmem` command, the device headers, the bitcode for Triton, and a plug-in
for each MPI whose header is here. A source archive is the whole workspace, which builds those.

`pip wheel . -C profile=dev` picks another Cargo profile than `release`.
"""

import base64
import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import maturin
import triton_bitcode

Settings = dict[str, Any] | None

prepare_metadata_for_build_wheel = maturin.prepare_metadata_for_build_wheel


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    settings = dict(config_settings or {})
    profile = settings.pop("profile", "release")
    options = [*maturin.get_maturin_pep517_args(settings), "--locked", "--profile", profile]
    settings["maturin.build-args"] = options
    name: str = maturin.build_wheel(wheel_directory, settings)

    release = "-".join(name.split("-")[:2])
    files = {f"{release}.data/scripts/oxshmem": _build_command(profile)}
    for header in sorted(Path("device/include").rglob("*.h*")):
        # The headers in `compat` need the C library.
        if "compat" not in header.parts:
            files[f"oxshmem/{header.relative_to('device')}"] = header
    with tempfile.TemporaryDirectory() as folder:
        if os.environ.get("MPICC") or shutil.which("mpicc"):
            subprocess.run(["proxy/mpi/assemble", folder, "--profile", profile], check=True)
        triton_bitcode.build(Path(folder))
        files |= {f"oxshmem/{file.name}": file for file in Path(folder).iterdir()}
        # The command looks for plug-ins in the `lib` beside its own folder.
        files |= {
            f"{release}.data/data/lib/{file.name}": file for file in Path(folder).glob("*.so")
        }
        _add(Path(wheel_directory, name), files, f"{release}.dist-info/RECORD")
    return name


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    with tempfile.TemporaryDirectory() as folder:
        info = prepare_metadata_for_build_wheel(folder, config_settings)
        release = info.removesuffix(".dist-info")
        tracked = subprocess.check_output(["git", "ls-files", "-z"]).split(b"\0")[:-1]
        with tarfile.open(Path(sdist_directory, f"{release}.tar.gz"), "w:gz") as archive:
            archive.add(Path(folder, info, "METADATA"), f"{release}/PKG-INFO")
            for path in map(os.fsdecode, tracked):
                archive.add(path, f"{release}/{path}", recursive=False)
    return f"{release}.tar.gz"


def _build_command(profile: str) -> Path:
    build = ["cargo", "build", "--locked", "--profile", profile, "--package", "oxshmem-cli"]
    messages = subprocess.check_output([*build, "--message-format", "json-render-diagnostics"])
    [command] = filter(None, (json.loads(line).get("executable") for line in messages.splitlines()))
    return Path(command)


def _add(wheel: Path, files: dict[str, Path], record: str) -> None:
    """Writes the wheel again with `files`, which its `record` must list."""
    with (
        zipfile.ZipFile(io.BytesIO(wheel.read_bytes())) as old,
        zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for entry in old.infolist():
            if entry.filename != record:
                new.writestr(entry, old.read(entry))
        lines = old.read(record).decode().splitlines()
        for name, path in files.items():
            new.write(path, name)
            digest = base64.urlsafe_b64encode(hashlib.sha256(path.read_bytes()).digest())
            lines.append(f"{name},sha256={digest.decode().rstrip('=')},{path.stat().st_size}")
        new.writestr(old.getinfo(record), "\n".join(lines) + "\n")
