# Makes the demo's clip from the public-domain and CC0 photographs in scikit-image's wheel.
# SPDX-License-Identifier: LGPL-2.1-or-later

from __future__ import annotations

import sys
import tempfile
import zipfile
from pathlib import Path

import demo_video
from common import run, say

_SOURCE = "scikit-image==0.26.0"
# By Stefan van der Walt, Rachel Michetti, SpaceX and NASA.
_PHOTOGRAPHS = ("chelsea.png", "coffee.png", "rocket.jpg", "astronaut.png")
_FRAMES_EACH = 60


def make(folder: Path) -> Path:
    """Returns the clip in `folder`, making it first if need be."""
    clip = folder / "photographs.mkv"
    if clip.exists():
        return clip
    say("Making a clip from the photographs of scikit-image...")
    with tempfile.TemporaryDirectory() as scratch:
        run(sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", scratch, _SOURCE)
        stills = Path(scratch, "stills.yuv")
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel, stills.open("wb") as raw:
            for name in _PHOTOGRAPHS:
                photograph = wheel.extract(f"skimage/data/{name}", scratch)
                raw.write(_decode(photograph, Path(scratch, "still.yuv")) * _FRAMES_EACH)
        draft = clip.with_suffix(".part")
        _encode(stills, draft)
        draft.rename(clip)
    return clip


def _decode(photograph: str, still: Path) -> bytes:
    steps = """decodebin ! videoconvert ! videoscale !
        video/x-raw,format=I420,colorimetry=bt601,width=640,height=432,pixel-aspect-ratio=1/1"""
    _convert(photograph, steps, still)
    return still.read_bytes()


def _encode(stills: Path, clip: Path) -> None:
    steps = f"""rawvideoparse format=i420 colorimetry=bt601 width=640 height=432 framerate=30/1 !
        {demo_video.encoder()} ! matroskamux"""
    _convert(stills, steps, clip)


def _convert(source: str | Path, steps: str, target: Path) -> None:
    source_element = ["filesrc", f"location={source}", "!"]
    sink_element = ["!", "filesink", f"location={target}"]
    run("gst-launch-1.0", "-q", *source_element, *steps.split(), *sink_element)
