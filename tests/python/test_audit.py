# The dlpackaudit tracer and gstdlpack.audit(): the copies that the CUDA driver really makes.
# SPDX-License-Identifier: LGPL-2.1-or-later

import json
import os
import subprocess
import sys

import pytest

from support.launch import launch
from support.media import ffmpeg

WIDTH, HEIGHT, FRAMES = 320, 240, 100
LUMA = WIDTH * HEIGHT
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def clip():
    pattern = f"testsrc2=size={WIDTH}x{HEIGHT}:rate=25:duration={FRAMES / 25}"
    return ffmpeg("source.mp4", "-f", "lavfi", "-i", pattern, "-c:v", "libx264", "-pix_fmt", "yuv420p")


@pytest.fixture
def audited(tmp_path):
    """Runs a pipeline under the tracer, and returns the result and the tracer's report."""

    def run(*words, env=None):
        path = tmp_path / "audit.json"
        tracer = {"GST_TRACERS": f'dlpackaudit(file="{path}")', **(env or {})}
        result = launch(words, env=tracer).check()
        return result, json.loads(path.read_text())

    return run


def steady(report, factory=None, direction=None):
    assert "error" not in report, report["error"]
    assert report["lost"] == 0
    return [
        group
        for group in report["groups"]
        if group["steady"] and factory in (None, group["factory"])
        if direction in (None, group["direction"])
    ]


def total(groups):
    return sum(group["size"] * group["count"] for group in groups)


def test_without_a_gpu_it_says_so_and_claims_nothing(audited):
    result, report = audited("videotestsrc", "num-buffers=2", "!", "fakesink", env=NO_GPU)

    assert list(report) == ["error"]
    assert result.stderr.count("dlpackaudit: Copies cannot be audited") == 1
    assert "no copies" not in result.stderr
    assert "0 copies" not in result.stderr


def test_a_file_that_cannot_be_written_is_reported(tmp_path):
    tracer = {"GST_TRACERS": f'dlpackaudit(file="{tmp_path}/absent/audit.json")', **NO_GPU}
    result = launch("videotestsrc num-buffers=2 ! fakesink", env=tracer).check()

    assert f"cannot write '{tmp_path}/absent/audit.json'" in result.stderr


@pytest.mark.gpu
def test_without_cupti_it_says_so_and_claims_nothing(audited, tmp_path):
    absent = {"GST_DLPACK_CUPTI": str(tmp_path / "libcupti.so")}
    _, report = audited("videotestsrc", "num-buffers=2", "!", "fakesink", env=absent)

    assert list(report) == ["error"]
    assert "GST_DLPACK_CUPTI" in report["error"]


@pytest.mark.gpu
def test_it_catches_a_planted_download(audited):
    download = ["!", "cudadownload", "name=planted", "!", "video/x-raw", "!", "fakesink"]
    result, report = audited("dlpackurisrc", f"uri={clip()}", "device=cuda", *download)

    planted = steady(report, "cudadownload", "download")
    assert report["frames"] == FRAMES
    assert total(planted) >= FRAMES * LUMA * 3 // 2
    assert {(group["element"], group["per_frame"]) for group in planted} == {("planted", 1)}
    assert steady(report, direction="device") == []
    assert "planted: cudadownload brings frames to the host" in result.stderr


@pytest.mark.gpu
def test_it_catches_the_stock_decoders_default_copy(audited):
    stock = ["filesrc", f"location={clip()}", "!", "qtdemux", "!", "h264parse", "!", "nvh264dec"]
    result, report = audited(*stock, "!", "video/x-raw(memory:CUDAMemory)", "!", "fakesink")

    copies = steady(report, "nvh264dec", "device")
    assert [(group["size"], group["count"]) for group in copies] == [
        (LUMA, FRAMES),
        (LUMA // 2, FRAMES),
    ]
    assert "num-output-surfaces=0" in result.stderr


@pytest.mark.gpu
def test_a_branch_that_keeps_every_frame_makes_the_decoder_copy(audited):
    keeper = ["t.", "!", "appsink", "sync=false", "max-buffers=0", "wait-on-eos=false"]
    source = ["dlpackurisrc", "name=source", f"uri={clip()}", "device=cuda", "!", "tee", "name=t"]
    result, report = audited(*source, "!", "queue", "!", "fakesink", *keeper)

    (stats,) = result.messages("dlpack-stats", "source")
    copied = FRAMES - (stats["surfaces"] - 1)
    assert (stats["frames"], stats["device-copies"]) == (FRAMES, copied)
    assert total(steady(report, "nvh264dec", "device")) == copied * LUMA * 3 // 2


@pytest.mark.gpu
def test_the_main_job_copies_no_frame_and_no_input_or_output(audited, data):
    result, report = audited(
        *["dlpackurisrc", f"uri={data / 'bottle-detection.mp4'}", "device=cuda", "!"],
        *["dlpackinfer", f"model={data / 'yolox_nano.onnx'}", "device=cuda", "postprocess=yolox"],
        *["channels=bgr", "scale=1", "fit=letterbox-top-left", f"labels={data / 'coco.names'}"],
        *["!", "dlpackjson", "!", "fdsink"],
    )
    print(result.stderr)

    assert (len(result.lines), report["frames"]) == (1189, 1189)
    assert any(group["direction"] == "upload" for group in report["groups"]), "not even weights"
    tensors = {3 * 416 * 416 * 4, 3549 * 85 * 4}
    smallest_plane = 640 * 360 // 2
    for group in steady(report):
        # What happens only a few times is weights, or a run that warms the model up.
        if group["per_frame"] > 0.02 or group["factory"]:
            inside_model = group["element"] == "dlpack-engine" and group["direction"] == "device"
            assert group["size"] not in tensors, group
            assert inside_model or group["size"] < smallest_plane, group
