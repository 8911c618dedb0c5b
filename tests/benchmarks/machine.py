# SPDX-License-Identifier: LGPL-2.1-or-later
"""What the benchmark runs on."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import os
import platform
import re
import subprocess
from pathlib import Path

from .common import ROOT, Failure


class Gpu:
    """The first visible GPU, through NVML, which takes no CUDA context. Raises OSError if none."""

    def __init__(self) -> None:
        self._nvml = nvml = ctypes.CDLL("libnvidia-ml.so.1")
        self._handle = ctypes.c_void_p()
        first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        by_index, by_uuid = nvml.nvmlDeviceGetHandleByIndex_v2, nvml.nvmlDeviceGetHandleByUUID
        find, key = (by_index, int(first)) if first.isdigit() else (by_uuid, first.encode())
        if status := nvml.nvmlInit_v2() or find(key, ctypes.byref(self._handle)):
            raise OSError(f"NVML finds no GPU (error {status})")

    def used_mb(self) -> float:
        total_free_used = (ctypes.c_uint64 * 3)()
        self._nvml.nvmlDeviceGetMemoryInfo(self._handle, total_free_used)
        return float(total_free_used[2]) / 1e6

    def describe(self) -> dict[str, str]:
        name, driver = ctypes.create_string_buffer(96), ctypes.create_string_buffer(96)
        self._nvml.nvmlDeviceGetName(self._handle, name, len(name))
        self._nvml.nvmlSystemGetDriverVersion(driver, len(driver))
        return {"GPU": name.value.decode(), "driver": driver.value.decode()}


def library_of_python_package() -> Path:
    spec = importlib.util.find_spec("onnxruntime")
    if not spec or not spec.origin:
        raise Failure("Python has no onnxruntime: install scripts/requirements/test.txt")
    return next(Path(spec.origin).parent.glob("capi/libonnxruntime.so*"))


def settle_onnxruntime() -> None:
    """Names one file, so that the back end and the limit load the same library."""
    path = Path(os.environ.get("GST_DLPACK_ONNXRUNTIME") or library_of_python_package())
    if path.is_dir():
        path = min(path.glob("libonnxruntime.so*"), default=path)
    os.environ["GST_DLPACK_ONNXRUNTIME"] = str(path.resolve())


def describe(gpu: Gpu | None) -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    facts = gpu.describe() if gpu else {}
    facts["CPU"] = f"{model[1] if model else platform.machine()}, {cores} cores"
    for name, command in {
        "GStreamer": ["gst-inspect-1.0", "--version"],
        "commit": ["git", "-C", str(ROOT), "describe", "--always", "--dirty"],
    }.items():
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            text = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)
            facts[name] = text.splitlines()[0].split()[-1]
    return facts
