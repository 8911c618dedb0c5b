# Unpacks a bundle on the GPU machine, and runs commands and the GPU tests in it.
# SPDX-License-Identifier: LGPL-2.1-or-later

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import signal
import site
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import bundle_parts
import cuda_libraries
from common import ROOT, Failure, output, prepend, run, say
from tally import Tally

_TIMED_OUT = 124
_C_TESTS_AT_ONCE = 6
_PYTEST_WORKERS = 8


def unpack(folder: Path) -> None:
    runtime = folder / "runtime"
    if bundle_parts.extract(folder, "runtime", runtime):
        _install_wheels(runtime)
    for name in bundle_parts.optional_names(folder):
        unpack_optional(folder, name)
    if bundle_parts.parts(folder, "onnxruntime"):
        bundle_parts.extract(folder, "onnxruntime", folder / "onnxruntime")
    else:
        say("The onnxruntime parts are not here, so ONNX models will not run.")
    enter(folder)
    # This builds the registry, which would otherwise be built by many tests at once.
    listing = output("gst-inspect-1.0")
    say(listing.strip().splitlines()[-1])
    for plugin in ("dlpack", "nvcodec"):
        features = re.findall(rf"^{plugin}: +([\w-]+)", listing, re.M)
        say(f"{plugin}: {' '.join(features) or 'no elements'}")


def unpack_optional(folder: Path, name: str) -> None:
    if not bundle_parts.is_complete(folder, name):
        say(f"Some of the {name} parts are not here, so they are left packed.")
        return
    target = folder / "optional" / name
    if bundle_parts.extract(folder, name, target):
        _install_wheels(target)
    for entry in target.glob("media/*"):
        link = folder / "runtime/media" / entry.name
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.exists():
            link.symlink_to(entry)


def _install_wheels(target: Path) -> None:
    if wheels := sorted(target.glob("wheels/*.whl")):
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps"]
        run(*pip, "--no-compile", "--target", target / "site", *wheels)


def enter(folder: Path) -> None:
    """Sets this process's environment to use the unpacked bundle."""
    runtime = folder / "runtime"
    if not (runtime / "manifest.json").exists():
        raise Failure("the bundle is not unpacked: run `scripts/gpu-bundle unpack` first")
    sites = [Path(path) for path in site.getsitepackages()]
    cuda_libraries.expose(sites, runtime / "cuda")
    torch = [path for folder in sites for path in folder.glob("torch/lib")]
    python = Path(sysconfig.get_config_var("LIBDIR"))
    # A system folder is searched anyway, and naming it would put it before every RUNPATH.
    own_python = [] if python.is_relative_to("/usr/lib") else [python]
    prepend("LD_LIBRARY_PATH", [runtime / "build", runtime / "lib", *torch])
    os.environ["LD_LIBRARY_PATH"] += "".join(f"{os.pathsep}{path}" for path in own_python)
    prepend("PATH", [runtime / "bin", Path(sys.executable).parent])
    prepend("PYTHONPATH", [runtime / "site", *sorted(folder.glob("optional/*/site"))])
    prepend("PKG_CONFIG_PATH", [runtime / "pkgconfig"])
    for name, entries in _manifest(runtime)["paths"].items():
        prepend(name, entries)
    os.environ.update(
        FONTCONFIG_FILE=str(runtime / "fonts/fonts.conf"),
        GST_PLUGIN_SYSTEM_PATH=str(runtime / "plugins"),
        GST_PLUGIN_SCANNER=str(runtime / "bin/gst-plugin-scanner"),
        GST_REGISTRY=str(runtime / "registry.bin"),
    )
    defaults = {
        "GST_DLPACK_TEST_CACHE": runtime / "media",
        "GST_DLPACK_TEST_DATA": runtime / "data",
        # The hub's client would try for 20 s to fetch each model that was not brought.
        "HF_HUB_OFFLINE": "1",
    }
    for library in folder.glob("onnxruntime/libonnxruntime.so*"):
        defaults["GST_DLPACK_ONNXRUNTIME"] = library
    for name, path in defaults.items():
        os.environ.setdefault(name, str(path))


def test(folder: Path, logs: Path, pytest_arguments: list[str], limit: float) -> int:
    """Runs the C and the Python GPU tests side by side, for at most `limit` seconds."""
    enter(folder)
    os.environ.setdefault("GST_DLPACK_REQUIRE_GPU", "1")
    # JAX would otherwise take most of the GPU's memory in the first worker that uses it.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    logs.mkdir(parents=True, exist_ok=True)
    start = time.monotonic()
    tally = Tally()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1 + _C_TESTS_AT_ONCE) as pool:
        report = Path(scratch, "pytest.xml")
        pytest = [sys.executable, "-m", "pytest", "-v", "-m", "gpu", "-n", str(_PYTEST_WORKERS)]
        pytest += ["--durations=10", f"--junitxml={report}", *pytest_arguments]
        python_run = pool.submit(_run_until, start + limit, pytest, {}, logs / "pytest.log")
        c_runs = [
            (name, log, pool.submit(_run_until, start + limit, command, env, log))
            for number, (name, command, env) in enumerate(_c_tests(folder / "runtime"))
            for log in [Path(scratch, f"{number}.log")]
        ]
        with (logs / "c.log").open("w") as c_log:
            for name, log, c_run in c_runs:
                status, printed = c_run.result(), log.read_text(errors="replace")
                print(f"==== {name}: exit status {status}\n{printed}", file=c_log, flush=True)
                tally.add_program(name, status, printed)
        tally.add_pytest(report, python_run.result())
    say(f"{time.monotonic() - start:.0f} s. The full logs are c.log and pytest.log in {logs}.")
    return tally.report()


def _manifest(runtime: Path) -> Any:
    """Reads the manifest, with its paths moved to this machine."""
    text = (runtime / "manifest.json").read_text()
    packed = json.loads(text)
    places = {packed["build"]: runtime / "build", packed["source"]: ROOT}
    moved = {json.dumps(old)[1:-1]: json.dumps(str(new))[1:-1] for old, new in places.items()}
    return json.loads(re.sub("|".join(map(re.escape, moved)), lambda old: moved[old[0]], text))


def _c_tests(runtime: Path) -> Iterator[tuple[str, list[str], dict[str, str]]]:
    for test in _manifest(runtime)["tests"]:
        env = test["env"]
        env.pop("LD_LIBRARY_PATH", None)
        # A copy of the ready registry spares each test a scan of the plugins.
        if "GST_REGISTRY" in env and not os.path.exists(env["GST_REGISTRY"]):
            shutil.copy(runtime / "registry.bin", env["GST_REGISTRY"])
        yield test["name"], test["cmd"], env


def _run_until(deadline: float, command: list[str], env: dict[str, str], log: Path) -> int:
    with log.open("w") as file:
        try:
            process = subprocess.Popen(
                command,
                cwd=ROOT,
                env={**os.environ, **env, "PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        except OSError as error:
            print(error, file=file)
            return 127
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(deadline - time.monotonic())
        # An interrupted pytest still writes its report.
        os.killpg(process.pid, signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(15)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print("\nStopped at the time limit.", file=file)
        return _TIMED_OUT
