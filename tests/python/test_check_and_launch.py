# --check, --launch and --inspect, and the encoder for machines without x264.
# SPDX-License-Identifier: LGPL-2.1-or-later

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest

import gstdlpack
from gstdlpack import _check, _library, _outputs
from support import cameras, placeholders
from support.command import COMMAND, frames_of, in_a_folder_of_its_own  # noqa: F401
from support.models import needs_backend

# As much of NVIDIA's driver as --check asks, with one GPU that decodes H.264 alone.
DRIVER = """
#include <string.h>
int cuDriverGetVersion (int *version) { *version = VERSION; return 0; }
int cuDeviceGetCount (int *count) { *count = 1; return 0; }
int cuDeviceGetName (char *name, int size, int device) { strcpy (name, "Imagined"); return 0; }
int cuvidGetDecoderCaps (int *caps) {
  caps[6] = caps[0] == 4 && caps[1] == 1 ? 1 | 3 << 8 : 0;
  caps[7] = 4096;
  caps[8] = 2048;
  return 0;
}
int cuInit () { return 0; }
int cuDeviceGet () { return 0; }
int cuDevicePrimaryCtxRetain () { return 0; }
int cuDevicePrimaryCtxRelease_v2 () { return 0; }
int cuCtxPushCurrent_v2 () { return 0; }
int cuCtxPopCurrent_v2 () { return 0; }
"""


def command(*words, **variables):
    environment = {**os.environ, **variables}
    return subprocess.run([*COMMAND, *words], env=environment, capture_output=True, text=True)


@needs_backend("onnxruntime")
def test_check_runs_a_model(device):
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    done = command("--check", **hidden)
    assert re.search(rf"ONNX Runtime: .*a model ran on {device}", done.stdout), done
    if device == "cuda":
        assert done.returncode == 0 and "needed:" not in done.stdout
        assert re.search(r"Driver: +\d+\.\d+\S* for CUDA 1\d", done.stdout)
        assert re.search(r"decoders: .*H\.264 to \d{4}x\d{4}, HEVC", done.stdout)


@pytest.mark.parametrize(
    ("version", "has_decoder", "major", "texts"),
    [
        (12040, True, 12, ["for CUDA 12.4", "Imagined", "3 for H.264 to 4096x2048'"]),
        (13000, False, 13, ["libnvcuvid.so.1 is missing", "NVIDIA_DRIVER_CAPABILITIES"]),
        (11080, True, None, ["525 or newer is needed", "ubuntu-drivers install"]),
    ],
)
def test_check_describes_the_driver(version, has_decoder, major, texts, tmp_path, monkeypatch):
    compiler = ["cc", "-shared", "-fPIC", f"-DVERSION={version}", "-xc", "-", "-odriver.so"]
    subprocess.run(compiler, input=DRIVER, text=True, check=True)
    driver = _check.load_library(str(tmp_path / "driver.so"))
    libraries = {"libcuda.so.1": driver, "libnvcuvid.so.1": driver if has_decoder else None}
    monkeypatch.setattr(_check, "load_library", libraries.get)
    findings, found = _check._check_gpus()
    assert found == major
    assert all(text in repr(findings) for text in texts), findings
    assert any(each.is_fault for each in findings) == (major != 12)


@pytest.mark.parametrize(
    ("major", "wanted"),
    [
        (None, "onnxruntime"),
        (12, "'onnxruntime-gpu[cuda,cudnn]<1.27'"),
        (13, "'onnxruntime-gpu[cuda,cudnn]'"),
    ],
)
def test_check_names_the_runtime_that_suits_the_driver(major, wanted, monkeypatch):
    monkeypatch.setattr(_check, "_try_pipeline", lambda description: "It failed.")
    finding = _check._check_onnxruntime(major)
    assert finding.is_fault and finding.remedy.endswith(f"pip install {wanted}")


@pytest.mark.parametrize("sees_gpu", [True, False])
def test_check_is_content_with_a_pytorch_that_sees_the_gpu(sees_gpu, monkeypatch):
    Path("torch.py").write_text(f"class cuda: is_available = lambda: {sees_gpu}")
    monkeypatch.setattr(_check, "_version", lambda name: "torch 2.11" if name == "torch" else None)
    monkeypatch.setattr(_check, "_try_pipeline", lambda text: "model" in text and "It failed.")
    onnxruntime, pytorch = _check._check_runtimes(12)
    assert onnxruntime.remedy and onnxruntime.is_fault != sees_gpu
    assert ("'torch<2.11'" in str(pytorch.remedy)) != sees_gpu


@needs_backend("onnxruntime")
def test_launch_takes_the_words_of_gst_launch(tmp_path):
    placeholders.fill(tmp_path)
    Path("street.mp4").rename("a street.mp4")
    words = ["-q", "dlpackurisrc", "uri=a street.mp4", "!", "dlpackinfer", 'model="yolo.onnx"']
    done = command("--launch", *words, "!", "dlpackjson", "!", "fdsink")
    found = [json.loads(line)["objects"] for line in done.stdout.splitlines()]
    boxes = [[(each["label"], each["box"]) for each in objects] for objects in found]
    assert (done.returncode, boxes) == (0, [placeholders.OBJECTS] * placeholders.FRAMES)


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        ([], 2, "takes only -m and a description"),
        (["videotestsrc ! absent"], 2, 'no element "absent"'),
        (["dlpackurisrc uri=absent.mp4 ! fakesink"], 1, "absent.mp4"),
    ],
)
def test_launch_explains_a_failure(words, status, text):
    done = command("--launch", *words)
    assert done.returncode == status and text in done.stderr and "Traceback" not in done.stderr


def test_launch_prints_messages():
    description = "videotestsrc num-buffers=1 ! multifilesink location=é post-messages=true"
    name, fields = command("--launch", "-qm", description).stdout.split(" {")
    assert name == "multifilesink0: GstMultiFileSink"
    assert json.loads("{" + fields)["filename"] == "é"


def test_launch_completes_its_file_after_a_signal():
    description = "videotestsrc is-live=true ! jpegenc ! qtmux ! filesink location=out.mov"
    with subprocess.Popen([*COMMAND, "--launch", description]) as process:
        try:
            cameras.wait_for(lambda: sum(p.stat().st_size for p in Path().iterdir()), "a frame")
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 128 + signal.SIGTERM
        finally:
            process.kill()
    assert frames_of("out.mov")


def test_inspect_describes_an_element():
    assert "threshold" in command("--inspect", "dlpackinfer").stdout


def test_a_private_gstreamer_names_the_source_build(monkeypatch):
    monkeypatch.setattr(_library, "HAS_PRIVATE_GSTREAMER", True)
    with pytest.raises(RuntimeError, match="source build"):
        gstdlpack.Frame.from_buffer(None)


def encode(frames):
    ending = f"dlpackvideoconvert ! {_outputs._OPENH264} ! dlpackmuxsink format=mp4 sync=false"
    with (
        open("out.mp4", "wb") as file,
        gstdlpack.Pipeline(f"appsrc ! {ending} fd={file.fileno()}") as pipeline,
    ):
        for number, frame in enumerate(frames):
            pipeline.push(frame, format="BGR", pts_ns=number * 40_000_000)
        pipeline.end()
        pipeline.wait()


def test_openh264_keeps_every_frame_and_its_colours():
    noise = np.random.default_rng(1).integers(0, 256, (12, 6, 10, 3), np.uint8)
    frames = [cv2.resize(each, (322, 182), interpolation=cv2.INTER_CUBIC) for each in noise]
    encode(frames)
    decoded = frames_of("out.mp4")
    assert min(cv2.PSNR(*pair) for pair in zip(frames, decoded, strict=True)) > 33


@pytest.mark.parametrize("size", [(8, 8), (2400, 4200)])
def test_openh264_names_the_sizes_that_it_takes(size):
    with pytest.raises(gstdlpack.PipelineError, match="from 16x16 to 4096x2304"):
        encode([np.zeros((*size, 3), np.uint8)])
