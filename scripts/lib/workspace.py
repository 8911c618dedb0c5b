# Keeps the local environment in .env/ and the build up to date, and enters them.
# SPDX-License-Identifier: LGPL-2.1-or-later

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import re
import shutil
import sys
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import cuda_libraries
import toolchain
from common import REQUIREMENTS, ROOT, meson_search_paths, output, prepend, run, say, succeeds

FOLDER = (ROOT / ".env").resolve()  # A link lets several checkouts share one.
PYTHON = FOLDER / "python/bin/python"
_CONDA = FOLDER / "conda"
_PROTOBUF = _CONDA / "envs/protobuf"
_CUDA = FOLDER / "cuda"
_OLDEST_GPU = 75
_STAMP = ".made-from"


def enter(
    requirements: Sequence[str] = (),
    meson_options: Sequence[str] = (),
    *,
    installed_targets_only: bool = False,
) -> Path:
    """Installs what is missing, builds, and sets this process's environment. Returns the build.

    `requirements` names lists in scripts/requirements. Prints on standard error only.
    """
    build = Path(os.environ.get("GST_DLPACK_BUILD") or ROOT / "build").resolve()
    gpu = toolchain.driver_cuda_major()
    with _locked("conda"):
        _forget_if_moved()
        cuda_major = gpu or (13 if "-Dcuda=enabled" in meson_options else None)
        _use_conda(cuda_major, for_tests="test" in requirements)
        _use_python()
        _use_protobuf()
    if requirements or gpu:
        with _locked("pip"):
            _use_requirements(requirements)
            if gpu:
                _use_cuda_wheels(gpu)
    with _locked(f"build-{zlib.crc32(bytes(build)):x}"):
        if not (build / "meson-private/coredata.dat").exists():
            meson_options = [_local_architectures(bool(gpu)), *meson_options]
        _configure(build, meson_options)
        _compile(build, installed_targets_only)
        for name, entries in meson_search_paths(build).items():
            prepend(name, entries)
    return build


@contextlib.contextmanager
def _locked(name: str) -> Iterator[None]:
    # Both ends of a shell pipeline, or several builds, may be setting up at once.
    FOLDER.mkdir(exist_ok=True)
    with (FOLDER / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _made_from(folder: Path, name: str = _STAMP) -> str:
    return (folder / name).read_text() if (folder / name).exists() else ""


def _forget_if_moved() -> None:
    # Environments hold their own absolute path in hundreds of files.
    if _made_from(FOLDER) != str(FOLDER):
        for folder in (_CONDA, PYTHON.parents[1]):
            shutil.rmtree(folder, ignore_errors=True)
        (FOLDER / _STAMP).write_text(str(FOLDER))


def _use_conda(cuda_major: int | None, for_tests: bool) -> None:
    groups = set(_made_from(_CONDA, ".groups").split())
    if groups:
        toolchain.activate(_CONDA)
    missing = toolchain.missing_groups(cuda_major, for_tests)
    if any(group.startswith("cuda") for group in missing):
        groups -= {"cuda12", "cuda13"}
    groups |= missing
    packages = toolchain.specifications(groups)
    if _made_from(_CONDA).splitlines() != packages:
        say(f"Installing from conda-forge into {_CONDA}: {', '.join(sorted(groups))}...")
        toolchain.install(_CONDA, packages)
        (_CONDA / ".groups").write_text(" ".join(groups))
        (_CONDA / _STAMP).write_text("\n".join(packages))
        toolchain.activate(_CONDA)


def _use_python() -> None:
    venv = PYTHON.parents[1]
    base = _CONDA / "bin/python3"
    if not base.exists():
        base = Path(sys.base_prefix, "bin", "python{}.{}".format(*sys.version_info))
    if _made_from(venv) != str(base):
        # PyGObject, which has no wheel, is seen through the base's packages.
        run(base, "-m", "venv", "--clear", "--system-site-packages", venv)
        (venv / _STAMP).write_text(str(base))
    prepend("PATH", [PYTHON.parent])
    os.environ["VIRTUAL_ENV"] = str(venv)


def _use_protobuf() -> None:
    packages = toolchain.protobuf_specifications()
    wanted = "tools" in _made_from(_CONDA, ".groups").split()
    if wanted and _made_from(_PROTOBUF).splitlines() != packages:
        say(f"Installing protobuf-c, xxHash and ONNX's schema into {_PROTOBUF}...")
        toolchain.install_protobuf(_PROTOBUF, _CONDA / "lib/pkgconfig", PYTHON)
        (_PROTOBUF / _STAMP).write_text("\n".join(packages))


def _use_requirements(requirements: Sequence[str]) -> None:
    venv = PYTHON.parents[1]
    for name in requirements:
        pins = _pins(REQUIREMENTS / f"{name}.txt")
        if _made_from(venv, f".{name}") != pins:
            say(f"Installing the Python packages of scripts/requirements/{name}.txt...")
            _pip_install("--requirement", REQUIREMENTS / f"{name}.txt")
            (venv / f".{name}").write_text(pins)


def _use_cuda_wheels(cuda_major: int) -> None:
    # They have a folder of their own: onnxruntime-gpu and onnxruntime overwrite each other.
    listing = REQUIREMENTS / f"cuda{cuda_major}.txt"
    if _made_from(_CUDA) != _pins(listing):
        say(f"Installing ONNX Runtime's CUDA build into {_CUDA} (about 2 GB)...")
        shutil.rmtree(_CUDA, ignore_errors=True)
        _pip_install("--no-deps", "--target", _CUDA, "--requirement", listing)
        (_CUDA / _STAMP).write_text(_pins(listing))
    cuda_libraries.expose([_CUDA], _CUDA / "links")
    library = next(_CUDA.glob("onnxruntime/capi/libonnxruntime.so*"))
    os.environ.setdefault("GST_DLPACK_ONNXRUNTIME", str(library))


def _pins(listing: Path) -> str:
    text = listing.read_text()
    included = re.findall(r"^-r (\S+)", text, re.M)
    return text + "".join(_pins(listing.with_name(name)) for name in included)


def _pip_install(*arguments: str | Path) -> None:
    quiet = [] if sys.stderr.isatty() else ["--quiet"]
    pip = ["-m", "pip", "install", "--disable-pip-version-check", "--no-compile", *quiet]
    run(PYTHON, *pip, *arguments)


def _local_architectures(has_gpu: bool) -> str:
    # Compiling for every GPU is most of a build's time. The oldest gives the PTX, for all others.
    here = toolchain.gpu_architectures() if has_gpu else set()
    wanted = sorted({_OLDEST_GPU, *(found for found in here if found > _OLDEST_GPU)})
    return f"-Dcuda-archs={','.join(map(str, wanted))}"


def _configure(build: Path, options: Sequence[str]) -> None:
    # Meson remembers what it found, so it starts afresh when there is something new to find.
    torch = [path.name for path in PYTHON.parents[1].glob("lib/*/site-packages/torch-*")]
    findable = " ".join([str(FOLDER), _made_from(_CONDA), *torch])
    if _made_from(build) != findable or not (build / "build.ninja").exists():
        afresh = ["--wipe"] if (build / "meson-private/coredata.dat").exists() else []
        run("meson", "setup", *afresh, build, ROOT, *options)
        (build / _STAMP).write_text(findable)
    elif options:
        run("meson", "configure", build, *options)


def _compile(build: Path, installed_targets_only: bool) -> None:
    if not succeeds("ninja", "-C", build, "build.ninja"):
        run("ninja", "-C", build, "build.ninja")
    targets = []
    if installed_targets_only:
        for target in json.loads((build / "meson-info/intro-targets.json").read_text()):
            if target["installed"] and target["type"].startswith("shared"):
                targets += [os.path.relpath(name, build) for name in target["filename"]]
    if "no work to do" not in output("ninja", "-C", build, "-n", *targets):
        run("ninja", "-C", build, *targets)
