# SPDX-License-Identifier: LGPL-2.1-or-later
"""The main job on two cores: one video through YOLOX-nano to JSON."""

from __future__ import annotations

import dataclasses
import json
import os
import queue
import threading
from typing import Any

from . import clips, reference, timing
from .clips import Clip
from .common import PAD_VALUE, Model, Result, Setup
from .machine import library_of_python_package
from .reference import Array, Line, Reference

_CORES = 2


def _confine(setup: Setup) -> Setup:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:_CORES])
    # Both sides get the runtime of Python's package.
    os.environ["GST_DLPACK_ONNXRUNTIME"] = str(library_of_python_package())
    return dataclasses.replace(setup, device="cpu", streams=1)


def ours(setup: Setup, clip: Clip, model: Model, extra: str = "") -> Result:
    setup = _confine(setup)
    from .ours import files

    return files(setup, clip, model, "onnxruntime", extra=extra)


def python(setup: Setup, clip: Clip, model: Model, sessions: int) -> Result:
    """`sessions` threads share the cores, each running the model on a frame of its own."""
    setup = _confine(setup)
    import cv2
    import numpy as np
    import onnxruntime

    cv2.setNumThreads(1)
    size, options = model.size(setup), onnxruntime.SessionOptions()
    options.intra_op_num_threads = _CORES // sessions
    options.add_session_config_entry("session.force_spinning_stop", "1")
    width, height, _ = reference.placement(model, size, clip.width, clip.height)
    capture = cv2.VideoCapture(str(clips.for_one_measurement(setup, clip, 1)))
    frames: queue.Queue[tuple[int, Array]] = queue.Queue(2)
    lines: list[Line] = []

    def detect() -> None:
        path = model.path(setup, "onnxruntime")
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        name = session.get_inputs()[0].name
        image = np.full((1, 3, size, size), PAD_VALUE, np.float32)
        while True:
            number, picture = frames.get()
            image[0, :, :height] = cv2.resize(picture, (width, height)).transpose(2, 0, 1)
            table: Any = session.run(None, {name: image})[0][0]
            rows = reference.candidates(reference.yolox_as_yolo(table, size))
            lines.append({"frame": number, "objects": reference.objects(rows, model, size, clip)})
            json.dumps(lines[-1])

    def read() -> None:
        frames.put((round(capture.get(cv2.CAP_PROP_POS_FRAMES)), capture.read()[1]))

    for _ in range(sessions):
        threading.Thread(target=detect, daemon=True).start()
    while not lines:
        read()
    timing.warm_up(setup, lambda: len(lines), read)
    result = timing.windows(setup, lambda: len(lines), read)
    versions = {"OpenCV": cv2.__version__, "ONNX Runtime on the CPU": onnxruntime.__version__}
    return result | {
        "check": Reference(setup, model, clip).check(list(lines)),
        "versions": versions,
    }
