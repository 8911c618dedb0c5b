# The end of a pipeline that writes video with a software encoder, which every machine can run.
# SPDX-License-Identifier: LGPL-2.1-or-later

from __future__ import annotations

from common import Failure, succeeds

_ENCODERS = {
    "x264enc": "x264enc pass=quant quantizer=18 speed-preset=veryfast ! h264parse",
    "openh264enc": "openh264enc bitrate=4000000 ! h264parse",
    "jpegenc": "jpegenc quality=95",
}

_UPRIGHT = "videoconvert ! videoflip video-direction=auto"
# The one format and the even sizes that every player takes.
_PLAYABLE = "videoconvertscale ! video/x-raw,format=I420,width=[2,32766,2],height=[2,32766,2]"


def encoder() -> str:
    for name, steps in _ENCODERS.items():
        if succeeds("gst-inspect-1.0", "--exists", name):
            return steps
    raise Failure(f"GStreamer has none of the encoders {', '.join(_ENCODERS)}: install one")


def annotator(suffix: str) -> list[str]:
    """The words between dlpackinfer and the sink of a .mp4 or .png file that shows its results."""
    if suffix == ".png":
        ending = "videoconvert ! pngenc"
    else:
        steps = encoder()
        ending = f"{_PLAYABLE} ! {steps} ! {'mp4mux' if 'h264' in steps else 'qtmux'}"
    return f"dlpacktrack ! dlpackoverlay ! {_UPRIGHT} ! {ending}".split()
