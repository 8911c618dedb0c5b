# Raw frames of every format, and independent references for what preprocessing makes of them.
# SPDX-License-Identifier: LGPL-2.1-or-later

import dataclasses
import math

import cv2
import numpy as np
from PIL import Image

MARKER = 0xFF  # Fills the padding after each row and between the planes.
KR_KB = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}


@dataclasses.dataclass(frozen=True)
class Format:
    planes: str  # One word for each plane, with a letter for each sample of its repeating unit.
    subsampling: tuple = (1, 1)  # Of U and V: across, down.
    depth: int = 8
    shift: int = 0
    byte_order: str = "<"

    @property
    def components(self):
        """L is gray. A and x are not read."""
        return next(names for names in ("YUV", "RGB", "L") if names[0] in self.planes)


_PACKED_RGB = ["RGB", "BGR", "RGBA", "BGRA", "RGBx", "BGRx", "ARGB", "ABGR", "xRGB", "xBGR"]
FORMATS = {
    "NV12": Format("Y UV", (2, 2)),
    "P010_10LE": Format("Y UV", (2, 2), 10, 6),
    "P012_LE": Format("Y UV", (2, 2), 12, 4),
    "P016_LE": Format("Y UV", (2, 2), 16),
    "NV21": Format("Y VU", (2, 2)),
    "NV16": Format("Y UV", (2, 1)),
    "NV61": Format("Y VU", (2, 1)),
    "NV24": Format("Y UV"),
    "I420": Format("Y U V", (2, 2)),
    "YV12": Format("Y V U", (2, 2)),
    "A420": Format("Y U V A", (2, 2)),
    "Y41B": Format("Y U V", (4, 1)),
    "Y42B": Format("Y U V", (2, 1)),
    "Y444": Format("Y U V"),
    **{f"I420_{depth}LE": Format("Y U V", (2, 2), depth) for depth in (10, 12)},
    **{f"I422_{depth}LE": Format("Y U V", (2, 1), depth) for depth in (10, 12)},
    **{f"Y444_{depth}LE": Format("Y U V", depth=depth) for depth in (10, 12, 16)},
    "YUY2": Format("YUYV", (2, 1)),
    "UYVY": Format("UYVY", (2, 1)),
    "YVYU": Format("YVYU", (2, 1)),
    "AYUV": Format("AYUV"),
    "VUYA": Format("VUYA"),
    **{name: Format(name) for name in _PACKED_RGB},
    "RGBP": Format("R G B"),
    "BGRP": Format("B G R"),
    "GBR": Format("G B R"),
    "GBRA": Format("G B R A"),
    **{f"GBR_{depth}LE": Format("G B R", depth=depth) for depth in (10, 12, 16)},
    "RGBA64_LE": Format("RGBA", depth=16),
    "RGBA64_BE": Format("RGBA", depth=16, byte_order=">"),
    "ARGB64": Format("ARGB", depth=16, byte_order="="),
    "GRAY8": Format("L"),
    "GRAY16_LE": Format("L", depth=16),
    "GRAY16_BE": Format("L", depth=16, byte_order=">"),
}

# What a player does for each value of the image-orientation tag: mirror, then turn clockwise.
ORIENTATIONS = {
    "rotate-0": lambda image: image,
    "rotate-90": lambda image: np.rot90(image, -1),
    "rotate-180": lambda image: np.rot90(image, 2),
    "rotate-270": lambda image: np.rot90(image, 1),
    "flip-rotate-0": np.fliplr,
    "flip-rotate-90": lambda image: np.rot90(np.fliplr(image), -1),
    "flip-rotate-180": lambda image: np.rot90(np.fliplr(image), 2),
    "flip-rotate-270": lambda image: np.rot90(np.fliplr(image), 1),
}


@dataclasses.dataclass
class Picture:
    format_name: str
    width: int
    height: int
    samples: dict  # An array for each component, at its own size.

    @classmethod
    def noise(cls, format_name, width, height):
        """Every code occurs, so many colours are out of gamut and must be clamped."""
        form = FORMATS[format_name]
        random = np.random.default_rng([width, height])
        samples = {}
        for name in form.components:
            across, down = form.subsampling if name in "UV" else (1, 1)
            shape = math.ceil(height / down), math.ceil(width / across)
            samples[name] = random.integers(0, 1 << form.depth, shape, np.uint16)
        return cls(format_name, width, height, samples)

    @classmethod
    def from_rgb(cls, image):
        height, width, _ = image.shape
        return cls("RGB", width, height, {name: image[..., i] for i, name in enumerate("RGB")})

    def field(self, bottom=False):
        """Every other row of each component, less a last row that has no chroma."""
        samples = {name: rows[int(bottom) :: 2] for name, rows in self.samples.items()}
        down = FORMATS[self.format_name].subsampling[1]
        height = min(len(rows) * (down if name in "UV" else 1) for name, rows in samples.items())
        samples = {name: rows[:height] for name, rows in samples.items()}
        return Picture(self.format_name, self.width, height, samples)

    def pack(self):
        """Returns the frame's bytes, with marked padding, and its planes' strides and offsets."""
        data, strides, offsets = b"", [], []
        for unit in FORMATS[self.format_name].planes.split():
            rows = self._interleave(unit).view(np.uint8)
            padding = 32 - rows.shape[1] % 16
            plane = np.pad(rows, ((0, 8), (0, padding)), constant_values=MARKER)
            strides.append(plane.shape[1])
            offsets.append(len(data))
            data += plane.tobytes()
        return data, strides, offsets

    def _interleave(self, unit):
        form = FORMATS[self.format_name]
        dtype = np.dtype("u1" if form.depth == 8 else form.byte_order + "u2")
        parts = {name: self.samples[name] for name in unit if name in self.samples}
        sizes = [(len(s), math.ceil(s.shape[1] / unit.count(name))) for name, s in parts.items()]
        height, units = max(sizes, default=(self.height, self.width))
        rows = np.full((height, units * len(unit)), MARKER, dtype)
        for name, samples in parts.items():
            columns = rows[:, unit.index(name) :: len(unit) // unit.count(name)]
            columns[:, : samples.shape[1]] = samples << form.shift
        return rows

    def to_rgb(self, matrix="bt601", full_range=None):
        """By ITU-T H.273 in float64: replicate chroma, convert, clamp. Values are 0 to 255."""
        form = FORMATS[self.format_name]
        if full_range is None:
            full_range = form.components != "YUV"
        level, peak = 2 ** (form.depth - 8), 2**form.depth - 1

        def luma(name):
            codes = self.samples[name].astype(np.float64)
            return codes / peak if full_range else (codes / level - 16) / 219

        def chroma(name):
            across, down = form.subsampling
            codes = self.samples[name].repeat(down, 0).repeat(across, 1).astype(np.float64)
            centred = codes[: self.height, : self.width] - 128 * level
            return centred / (peak if full_range else 224 * level)

        if form.components == "YUV":
            kr, kb = KR_KB[matrix]
            y = luma("Y")
            r, b = y + 2 * (1 - kr) * chroma("V"), y + 2 * (1 - kb) * chroma("U")
            channels = [r, (y - kr * r - kb * b) / (1 - kr - kb), b]
        else:
            channels = [luma(name) for name in ("LLL" if form.components == "L" else "RGB")]
        return np.stack(channels, -1).clip(0, 1) * 255


def resize(image, width, height, interpolation="bilinear"):
    """OpenCV's or Pillow's result, with no rounding to 8 bits."""
    if interpolation in ("bilinear", "nearest"):
        flag = cv2.INTER_LINEAR if interpolation == "bilinear" else cv2.INTER_NEAREST
        return cv2.resize(np.ascontiguousarray(image), (width, height), interpolation=flag)

    method = Image.Resampling.BICUBIC if interpolation == "bicubic" else Image.Resampling.BILINEAR
    channels = [image[..., i].astype(np.float32) for i in range(3)]
    # Pillow clamps between its passes only in 8-bit images.
    for size in (width, len(image)), (width, height):
        channels = [np.clip(Image.fromarray(c).resize(size, method), 0, 255) for c in channels]
    return np.stack(channels, -1)


def fit(image, name, width, height, interpolation="bilinear", crop_fraction=1.0, aspect=1.0):
    """The steps of each fit's usual Python pipeline. `aspect` is the shape of a pixel."""
    h, w = image.shape[0], image.shape[1] * aspect
    if name == "stretch":
        return resize(image, width, height, interpolation)

    if name.startswith("letterbox"):
        ratio = min(height / h, width / w)
        if name == "letterbox":
            new_w, new_h = round(w * ratio), round(h * ratio)
            left, top = round((width - new_w) / 2 - 0.1), round((height - new_h) / 2 - 0.1)
        else:
            new_w, new_h, left, top = int(w * ratio), int(h * ratio), 0, 0
        padded = np.full((height, width, 3), 114.0)
        padded[top : top + new_h, left : left + new_w] = resize(image, new_w, new_h, interpolation)
        return padded

    if name == "shortest-edge" or width == height:
        edge = math.floor(min(width, height) / (crop_fraction if name == "crop" else 1))
        new_w, new_h = (edge, int(edge * h / w)) if w <= h else (int(edge * w / h), edge)
    else:
        ratio = min(w / math.floor(width / crop_fraction), h / math.floor(height / crop_fraction))
        new_w, new_h = round(w / ratio), round(h / ratio)
    resized = resize(image, new_w, new_h, interpolation)
    if name == "shortest-edge":
        return resized
    left, top = round((new_w - width) / 2), round((new_h - height) / 2)
    return resized[top : top + height, left : left + width]
