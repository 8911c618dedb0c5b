# SPDX-License-Identifier: LGPL-2.1-or-later
"""Loads the extension before any other module does, to explain a missing or old library."""

import importlib
import re

_FROM_GSTREAMER = r"\blib(gst(?!dlpack)|g\w+-2\.0|json-glib|pango|fontconfig)|symbol: gst_(?!dl)"
_FROM_FFMPEG = r"\blib(avcodec|avformat|avutil|swresample|swscale)\.so"

try:
    importlib.import_module("._native", __package__)
except ImportError as error:
    if re.search(_FROM_FFMPEG, str(error)):
        raise ImportError(
            f"gstdlpack needs the FFmpeg that it was built with, which did not load ({error}).\n"
            "Install that version (apt install ffmpeg, or conda install ffmpeg), or build gstdlpack"
            " again with the one that you have.\n"
            "If it is in a prefix of its own, add that prefix's lib folder to LD_LIBRARY_PATH.",
            name=error.name,
        ) from None
    if not re.search(_FROM_GSTREAMER, str(error)):
        raise
    raise ImportError(
        f"gstdlpack needs GStreamer 1.28 or newer, which did not load ({error}).\n"
        "A Debian or Ubuntu that ships it: apt install gstreamer1.0-plugins-{base,good,bad}"
        " gstreamer1.0-libav libjson-glib-1.0-0\n"
        "conda-forge: conda install gst-plugins-{base,good,bad} gst-libav json-glib\n"
        "If it is in a prefix of its own, add that prefix's lib folder to LD_LIBRARY_PATH.",
        name=error.name,
    ) from None
