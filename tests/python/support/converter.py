# Runs dlpackconvert on raw frames.
# SPDX-License-Identifier: LGPL-2.1-or-later

import itertools

import numpy as np

import gstdlpack

INTERPOLATIONS = ["bilinear", "nearest", "antialias", "bicubic"]

# In levels of 0 to 255. The second allows for OpenCV, which holds positions in float32.
CONVERTED = 0.001
RESAMPLED = 0.05


class Converter:
    """Runs dlpackconvert. Unless a test says otherwise, tensors are images of levels."""

    def __init__(self, device, upload, folder):
        self.device = device
        self.upload = upload
        self.paths = (folder / f"{number}.raw" for number in itertools.count())

    def source(self, picture, caps=""):
        """Elements that give `picture` once. Its caps hold the format, the size and `caps`."""
        data, strides, offsets = picture.pack()
        path = next(self.paths)
        path.write_bytes(data)
        size = f"width={picture.width} height={picture.height}"
        nick = picture.format_name.lower().replace("_", "-")
        return (
            f'filesrc location="{path}" blocksize={len(data)} ! rawvideoparse format={nick} {size} '
            f'frame-size={len(data)} plane-strides="<{str(strides)[1:-1]}>" '
            f'plane-offsets="<{str(offsets)[1:-1]}>" ! capssetter replace=true caps="video/x-raw,'
            f'format={picture.format_name},{size.replace(" ", ",")},framerate=25/1{caps}"'
        )

    def description(self, source, width, height, **properties):
        properties = {"scale": 1, "layout": "nhwc", "device": self.device, **properties}
        words = [f'{name.replace("_", "-")}="{value}"' for name, value in properties.items()]
        upload = "cudaupload ! video/x-raw(memory:CUDAMemory) ! " if self.upload else ""
        return f"{source} ! {upload}dlpackconvert width={width} height={height} {' '.join(words)}"

    def tensors(self, source, width, height, **properties):
        description = self.description(source, width, height, **properties)
        with gstdlpack.Pipeline(f"{description} ! appsink") as pipeline:
            return [frame.tensors["image"] for frame in pipeline]

    def __call__(self, picture, width, height, caps="", then="identity", **properties):
        source = f"{self.source(picture, caps)} ! {then}"
        (tensor,) = self.tensors(source, width, height, **properties)
        (image,) = tensor.numpy()
        return image


def assert_close(found, wanted, tolerance):
    assert found.shape == wanted.shape
    np.testing.assert_allclose(found.astype(np.float64), wanted, rtol=0, atol=tolerance)


def orientation_tag(orientation):
    return f'taginject tags="image-orientation={orientation}"'
