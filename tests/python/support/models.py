# Runs pictures through dlpackinfer, for the tests of the back ends.
# SPDX-License-Identifier: LGPL-2.1-or-later

import os
from pathlib import Path

import numpy as np
import pytest

import gstdlpack

WIDTH, HEIGHT = 32, 24
SIZE = f"width={WIDTH} height={HEIGHT}"
# Stated, so that nothing warns of assumed normalisation.
PLAIN = "mean=0 std=1"


def needs_backend(name):
    folders = os.environ.get("GST_DLPACK_BACKEND_PATH", "").split(os.pathsep)
    built = any(Path(folder, f"libgstdlpack-{name}.so").exists() for folder in folders)
    return pytest.mark.skipif(not built, reason=f"the {name} back end was not built")


def pictures(count):
    """RGB pictures at the models' size. Each has a tint of its own, so no two results agree."""
    random = np.random.default_rng(count)
    tints = random.random((count, 1, 1, 3))
    return (random.integers(0, 256, (count, HEIGHT, WIDTH, 3)) * tints).astype(np.uint8)


def as_input(images):
    return images.transpose(0, 3, 1, 2) / 255


def pipeline(model, settings):
    return gstdlpack.Pipeline(
        f"appsrc max-bytes=0 max-buffers=0 ! dlpackinfer name=infer {PLAIN} {settings}"
        f" model={gstdlpack.quote(str(model))} ! appsink max-buffers=0"
    )


def infer(model, settings, images):
    """Returns the frames, held together until after the pipeline is gone, and the warnings."""
    with pipeline(model, settings) as running:
        for image in images:
            running.push(image, format="RGB")
        running.end()
        return list(running), running.warnings


def stacked(frames, name):
    return np.concatenate([frame.tensors[name].numpy() for frame in frames])


def refusal(model, settings):
    with pytest.raises(gstdlpack.PipelineError) as raised:
        infer(model, settings, pictures(1))
    return raised.value.message


def solid_source(frames):
    """For gst-launch-1.0. A negative count never ends."""
    return (
        f"videotestsrc num-buffers={frames} pattern=solid-color foreground-color=0xff3399cc"
        f" ! video/x-raw,format=RGB,width={WIDTH},height={HEIGHT}"
    )
