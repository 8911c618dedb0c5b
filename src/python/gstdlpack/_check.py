# SPDX-License-Identifier: LGPL-2.1-or-later
"""gst-dlpack --check: what this machine has, and the command for each thing that it lacks."""

from __future__ import annotations

import ctypes
import importlib.metadata
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from . import _library, _native
from ._cuda import load_library
from ._description import quote
from ._errors import PipelineError
from ._messages import FAILED, MISUSED, say
from ._pipeline import Pipeline

# The values of cudaVideoCodec, for the codecs that are given to the GPU.
_CODECS = {"H.264": 4, "HEVC": 8, "VP8": 9, "VP9": 10, "AV1": 11, "MPEG-1": 0, "MPEG-2": 1}
_CHROMA_420 = 1
# An ONNX model of one convolution, which needs cuDNN as real ones do: x[1,3,16,16] to y[1,1,16,16].
_MODEL = bytes.fromhex(
    "08083a6b0a0f0a01780a01771201792204436f6e761201672a1b080108030801080110014201774a0c0000803f00"
    "00803f0000803f5a1b0a017812160a14080112100a0208010a0208030a0208100a020810621b0a017912160a1408"
    "0112100a0208010a0208010a0208100a02081042040a001011"
)
_INSTALL_DRIVER = "sudo ubuntu-drivers install (on Debian: sudo apt install nvidia-driver)"
_IN_CONTAINER = "docker run --gpus all -e NVIDIA_DRIVER_CAPABILITIES=compute,video,utility ..."


class Finding(NamedTuple):
    subject: str
    text: str
    remedy: str | None = None
    is_fault: bool = False  # A model would not run, or would not use the GPU.


class _DecoderCaps(ctypes.Structure):
    """CUVIDDECODECAPS."""

    _fields_ = (
        ("codec", ctypes.c_int),
        ("chroma", ctypes.c_int),
        ("depth_and_reserved", ctypes.c_uint * 4),
        ("is_supported", ctypes.c_ubyte),
        ("n_engines", ctypes.c_ubyte),
        ("formats", ctypes.c_ushort),
        ("width", ctypes.c_uint),
        ("height", ctypes.c_uint),
        ("rest", ctypes.c_uint * 13),
    )


def _version(*distributions: str) -> str | None:
    for name in distributions:
        for found in importlib.metadata.distributions(name=name):
            return f"{name} {found.version}"
    return None


def _has_nvidia_gpu() -> bool:
    """With a driver or without, as in src/device/toolkit.c."""
    return Path("/dev/nvidiactl").exists() or any(
        (each / "vendor").read_text().startswith("0x10de")
        and (each / "class").read_text().startswith("0x03")
        for each in Path("/sys/bus/pci/devices").glob("*")
    )


def _driver_release() -> str:
    text, nvml = ctypes.create_string_buffer(80), load_library("libnvidia-ml.so.1")
    if nvml and nvml.nvmlInit_v2() == 0:
        nvml.nvmlSystemGetDriverVersion(text, len(text))
        nvml.nvmlShutdown()
    return text.value.decode()


def _check_decoders(driver: ctypes.CDLL, device: ctypes.c_int) -> Finding:
    cuvid, context = load_library("libnvcuvid.so.1"), ctypes.c_void_p()
    if not cuvid:
        package = f"libnvidia-decode-{_driver_release().partition('.')[0] or 'VERSION'}"
        remedy = f"sudo apt install {package} (on Debian: libnvcuvid1), or {_IN_CONTAINER}"
        return Finding("  decoders", "none: the driver's libnvcuvid.so.1 is missing", remedy, True)
    if status := driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device):
        text = f"unknown: the GPU does not open (CUDA error {status})"
        return Finding("  decoders", text, "nvidia-smi, to see what is using it", True)
    driver.cuCtxPushCurrent_v2(context)
    found, n_engines = [], 0
    for name, codec in _CODECS.items():
        caps = _DecoderCaps(codec, _CHROMA_420)
        if cuvid.cuvidGetDecoderCaps(ctypes.byref(caps)) == 0 and caps.is_supported:
            found.append(f"{name} to {caps.width}x{caps.height}")
            n_engines = max(n_engines, caps.n_engines)
    driver.cuCtxPopCurrent_v2(ctypes.byref(context))
    driver.cuDevicePrimaryCtxRelease_v2(device)
    engines = f"{n_engines} for " if n_engines else ""
    return Finding("  decoders", engines + (", ".join(found) or "none, so the CPU decodes"))


def _check_gpus() -> tuple[list[Finding], int | None]:
    """Also returns the driver's generation of CUDA, if there is a GPU to use it on."""
    driver, version, count = load_library("libcuda.so.1"), ctypes.c_int(), ctypes.c_int()
    is_there = _has_nvidia_gpu()
    if not driver:
        text = "none, although there is an NVIDIA GPU" if is_there else "none, and no NVIDIA GPU"
        remedy = f"{_INSTALL_DRIVER}, or {_IN_CONTAINER}" if is_there else None
        return [Finding("Driver", text, remedy, is_there)], None
    driver.cuDriverGetVersion(ctypes.byref(version))
    major, minor = version.value // 1000, version.value % 1000 // 10
    text = f"{_driver_release()} for CUDA {major}.{minor}".strip()
    if major < 12:
        return [Finding("Driver", f"{text}; 525 or newer is needed", _INSTALL_DRIVER, True)], None
    findings = [Finding("Driver", text)]
    if status := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        remedy = "unset CUDA_VISIBLE_DEVICES, and see nvidia-smi" if is_there else None
        findings.append(Finding("GPU", f"none is usable (CUDA error {status})", remedy, is_there))
    for index in range(count.value):
        device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
        driver.cuDeviceGet(ctypes.byref(device), index)
        driver.cuDeviceGetName(name, len(name), device)
        findings += [Finding(f"cuda:{index}", name.value.decode()), _check_decoders(driver, device)]
    return findings, major if count.value else None


def _try_pipeline(description: str) -> str | None:
    """Returns the first line of its error."""
    frame = "videotestsrc num-buffers=1 ! video/x-raw,format=NV12,width=64,height=64"
    try:
        with warnings.catch_warnings(), Pipeline(f"{frame} ! {description} ! fakesink") as pipeline:
            warnings.simplefilter("ignore")
            pipeline.wait()
    except PipelineError as error:
        return str(error).partition("\n")[0].removesuffix(" Looked in:")
    return None


def _check_onnxruntime(cuda_major: int | None, has_other_runtime: bool = False) -> Finding:
    device = "cuda" if cuda_major else "cpu"
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "check.onnx")
        model.write_bytes(_MODEL)
        failure = _try_pipeline(
            f"dlpackinfer model={quote(model)} device={device} precision=float32 postprocess=none"
        )
    installed = [*filter(None, map(_version, ("onnxruntime", "onnxruntime-gpu")))]
    text = " and ".join(installed) or ("none" if failure else "a library that pip did not install")
    if not failure:
        return Finding("ONNX Runtime", f"{text}; a model ran on {device}")
    wanted = "onnxruntime"
    if cuda_major:
        wanted = f"'onnxruntime-gpu[cuda,cudnn]{'<1.27' if cuda_major == 12 else ''}'"
    # The two packages overwrite each other's files.
    clear = "pip uninstall -y onnxruntime onnxruntime-gpu && " if installed else ""
    text += f"; no model runs on {device}. {failure}" if installed else ""
    is_fault = bool(installed) or not has_other_runtime
    return Finding("ONNX Runtime", text, f"{clear}pip install {wanted}", is_fault)


def _check_pytorch(cuda_major: int | None) -> Finding:
    if not (found := _version("torch")):
        return Finding("PyTorch", "none; only Hugging Face models need it", "pip install torch")
    asking = [sys.executable, "-c", "import torch; assert torch.cuda.is_available()"]
    if not cuda_major or subprocess.run(asking, capture_output=True).returncode == 0:
        return Finding("PyTorch", found)
    # Later releases are built for CUDA 13.
    wanted = "'torch<2.11'" if cuda_major == 12 else "torch"
    remedy = f"pip install --force-reinstall {wanted} torchvision"
    return Finding("PyTorch", f"{found}, which cannot use the GPU", remedy)


def _check_runtimes(cuda_major: int | None) -> list[Finding]:
    if cuda_major and (failure := _try_pipeline("dlpackconvert device=cuda width=16 height=16")):
        remedy = 'pip install --force-reinstall "$(scripts/build-wheel)"'
        return [Finding("CUDA", failure, remedy, True)]
    pytorch = _check_pytorch(cuda_major)
    return [_check_onnxruntime(cuda_major, has_other_runtime=not pytorch.remedy), pytorch]


def _check_encoder() -> Finding:
    if _native.Element.properties("x264enc") is not None:
        return Finding("--video", "x264")
    if _try_pipeline("dlpackvideoconvert ! dlpackh264enc"):
        return Finding("--video", "no encoder", "sudo apt install gstreamer1.0-plugins-ugly")
    return Finding("--video", "OpenH264")


def _check_optional(cuda_major: int | None) -> Iterator[Finding]:
    packages = [
        ("Transformers", ["transformers"], "Hugging Face models"),
        ("Hub client", ["huggingface-hub"], "hf:// models"),
    ]
    if cuda_major:
        names = (
            ["nvidia-nvjpeg-cu12"] if cuda_major == 12 else ["nvidia-nvjpeg", "nvidia-nvjpeg-cu12"]
        )
        packages.append(("nvJPEG", names, "long lists of JPEG files"))
    for subject, names, use in packages:
        found = _version(*names)
        remedy = None if found else f"pip install {names[0]}"
        yield Finding(subject, found or f"none from pip; only {use} need it", remedy)


def _findings() -> Iterator[Finding]:
    whose = "its own" if _library.HAS_PRIVATE_GSTREAMER else "the system's"
    yield Finding("gst-dlpack", f"{_native.VERSION}, with {whose} GStreamer")
    findings, cuda_major = _check_gpus()
    yield from findings
    yield from _check_runtimes(cuda_major)
    yield from _check_optional(cuda_major)
    yield _check_encoder()


def main(words: Sequence[str]) -> int:
    if words:
        say("error: --check takes no other argument.")
        return MISUSED
    status = 0
    for finding in _findings():
        print(f"{finding.subject + ':':14}{finding.text}", flush=True)
        if finding.remedy:
            print(f"{'':14}{'needed' if finding.is_fault else 'to get it'}: {finding.remedy}")
        status = FAILED if finding.is_fault else status
    return status
