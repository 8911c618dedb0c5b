# The dlpackaudit tracer and gstdlpack.audit(): the copies that the CUDA driver really makes.
# SPDX-License-Identifier: LGPL-2.1-or-later

import json
import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from support.launch import launch
from support.media import ffmpeg

WIDTH, HEIGHT, FRAMES = 320, 240, 100
LUMA = WIDTH * HEIGHT
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def clip(*options):
    pattern = f"testsrc2=size={WIDTH}x{HEIGHT}:rate=25:duration={FRAMES / 25}"
    encoding = ["-c:v", "libx264", "-pix_fmt", "yuv420p", *options]
    return ffmpeg("source.mp4", "-f", "lavfi", "-i", pattern, *encoding)


@pytest.fixture(scope="module", autouse=True)
def files_of_the_gpu_tests():
    """A run on the CPU makes them too, because a GPU machine may have no FFmpeg."""
    if shutil.which("ffmpeg"):
        clip()
        clip("-g", 2)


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
    # A surface is copied whole, with the padding of its rows.
    (group,) = steady(report, "dlpackurisrc", "device")
    assert group["count"] == copied and group["size"] >= LUMA * 3 // 2


@pytest.mark.gpu
def test_a_shared_decoder_copies_no_frame(audited):
    source = ["dlpackurisrc", f"uri={clip('-g', 2)}", "keyframes-only=1", "share-decoder=1"]
    _, report = audited(*[*source, "device=cuda", "!", "queue", "!", "fakesink"] * 2)

    assert report["frames"] == FRAMES
    assert [group for group in steady(report) if group["size"] >= LUMA // 2] == []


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


def run_python(program, env=None):
    """In a process of its own: a profiler that another test has used may still hold CUPTI."""
    command = [sys.executable, "-c", textwrap.dedent(program)]
    done = subprocess.run(
        command, capture_output=True, text=True, env={**os.environ, **(env or {})}
    )
    assert done.returncode == 0, done.stderr
    return done


def test_python_raises_where_it_cannot_audit():
    program = """
        import gstdlpack
        try:
            with gstdlpack.audit():
                print("entered")
        except gstdlpack.Error as error:
            print(error)
    """
    assert run_python(program, NO_GPU).stdout.startswith("Copies cannot be audited")


@pytest.mark.gpu
def test_python_audits_nest_and_see_replayed_graphs():
    program = """
        import ctypes as c, json, gstdlpack

        driver = c.CDLL("libcuda.so.1")
        def call(name, *arguments):
            assert getattr(driver, name)(*arguments) == 0, name
        context, memory, stream, graph, replay = (c.c_void_p() for _ in range(5))
        call("cuInit", 0)
        call("cuDevicePrimaryCtxRetain", c.byref(context), 0)
        call("cuCtxSetCurrent", context)
        call("cuMemAlloc_v2", c.byref(memory), c.c_size_t(1 << 23))
        call("cuStreamCreate", c.byref(stream), 1)
        host = c.create_string_buffer(5000)

        with gstdlpack.audit() as outer:
            call("cuMemcpyHtoD_v2", memory, host, c.c_size_t(5000))
            call("cuCtxSynchronize")
            with gstdlpack.audit() as inner:
                call("cuMemcpyDtoH_v2", host, memory, c.c_size_t(3000))
        with gstdlpack.audit() as nothing:
            pass
        with gstdlpack.audit() as replayed:
            call("cuStreamBeginCapture_v2", stream, 1)
            for size in (256, 1 << 22):
                target = c.c_void_p(memory.value + (1 << 22))
                call("cuMemcpyDtoDAsync_v2", target, memory, c.c_size_t(size), stream)
            call("cuStreamEndCapture", stream, c.byref(graph))
            call("cuGraphInstantiateWithFlags", c.byref(replay), graph, c.c_ulonglong(0))
            for _ in range(7):
                call("cuGraphLaunch", replay, stream)
            call("cuStreamSynchronize", stream)
        audits = outer, inner, nothing, replayed
        print(json.dumps([[vars(group) for group in copies] for copies in audits]))
    """
    outer, inner, nothing, replayed = json.loads(run_python(program).stdout)

    def summary(groups):
        return [(group["direction"], group["size"], group["count"]) for group in groups]

    assert summary(outer) == [("upload", 5000, 1), ("download", 3000, 1)]
    assert summary(inner) == [("download", 3000, 1)]
    assert nothing == []
    assert sum(group["count"] for group in replayed) == 2 * 7, replayed
    assert all(group["in_graph"] and group["direction"] == "device" for group in replayed)
    assert all(group["element"].startswith("python") for group in outer + replayed)
