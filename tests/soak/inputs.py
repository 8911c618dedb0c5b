# The soak's clips and detector: real ones where the test data is present, otherwise generated.
# SPDX-License-Identifier: LGPL-2.1-or-later

import dataclasses
import os
from pathlib import Path

import gstdlpack
from support import ROOT, media, placeholders

DATA = Path(os.environ.get("GST_DLPACK_TEST_DATA") or ROOT.parent / "shared" / "data").resolve()

_H264 = ["-c:v", "libx264", "-preset", "veryfast", "-crf", 30]
_HEVC = ["-c:v", "libx265", "-preset", "ultrafast", "-x265-params", "log-level=none:open-gop=0"]
_VP9 = ["-c:v", "libvpx-vp9", "-deadline", "realtime", "-cpu-used", 8]
_8_BITS = ["-pix_fmt", "yuv420p"]
# The suffix, the height, the repeats of one second, and the coding.
_FILES = [
    ("mp4", 1080, 10, _H264 + _8_BITS),
    ("ts", 360, 10, _H264 + _8_BITS),
    ("mkv", 720, 10, _HEVC + _8_BITS),
    ("mp4", 540, 10, [*_HEVC, "-pix_fmt", "yuv420p10le"]),
    ("webm", 480, 10, _VP9 + _8_BITS),
    ("avi", 360, 3, ["-c:v", "mjpeg", "-q:v", 12, "-pix_fmt", "yuvj420p"]),
]
_CAMERAS = {"h264-1080": (1080, _H264), "h264-480": (480, _H264), "hevc-720": (720, _HEVC)}


@dataclasses.dataclass
class Material:
    files: list
    cameras: dict  # A clip for each path of a server.
    is_real: bool


def _one_second(suffix, height, coding, small):
    real = DATA / "bottle-detection.mp4"
    source = ["-i", real] if real.exists() and not small else ["-f", "lavfi", "-i", "testsrc2"]
    height = 144 + height // 20 * 2 if small else height
    picture = ["-vf", f"fps=25,scale={height * 8 // 9 * 2}:{height},setsar=1", "-frames:v", 25]
    # Cameras send no B-frames, and the server would mistime them.
    return media.ffmpeg(f"soak-second.{suffix}", *source, "-an", *picture, *coding, "-bf", 0)


def make(small):
    def file(suffix, height, repeats, coding):
        second = _one_second("mkv", height, coding, small)
        return media.ffmpeg(
            f"soak.{suffix}", "-stream_loop", repeats - 1, "-i", second, "-c", "copy"
        )

    cameras = {
        path: _one_second("mp4", height, coding + _8_BITS, small)
        for path, (height, coding) in _CAMERAS.items()
    }
    is_real = not small and (DATA / "bottle-detection.mp4").exists()
    return Material([file(*each) for each in _FILES], cameras, is_real)


def detector(material, folder):
    """An element that finds objects in every frame of the material."""
    if material.is_real:
        model, labels = (gstdlpack.quote(DATA / name) for name in ("yolox_nano.onnx", "coco.names"))
        settings = "postprocess=yolox channels=bgr scale=1 fit=letterbox-top-left"
        return f"dlpackinfer name=infer model={model} labels={labels} {settings}"
    placeholders.detector(folder / "yolo.onnx")
    return f"dlpackinfer name=infer model={gstdlpack.quote(folder / 'yolo.onnx')}"
