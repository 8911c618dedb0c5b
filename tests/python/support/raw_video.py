# Frames without padding, and the samples that ITU-T H.273 gives for colours, in float64.
# SPDX-License-Identifier: LGPL-2.1-or-later

import numpy as np

from support.pixels import FORMATS, KR_KB

# What cudaupload does not take.
HOST_ONLY = {"NV16", "NV61", "NV24", "A420", "Y41B", "YVYU", "AYUV", "xRGB", "xBGR", "ARGB64"}
HOST_ONLY |= {"RGBA64_LE", "RGBA64_BE", "GRAY8", "GRAY16_LE", "GRAY16_BE"}


def encode(image, name, matrix="bt601", full_range=None):
    """The unrounded samples of each component, and of alpha, for RGB levels of 0 to 255."""
    form = FORMATS[name]
    if full_range is None:
        full_range = form.components != "YUV"
    level, peak = 2 ** (form.depth - 8), 2**form.depth - 1
    r, g, b = np.moveaxis(np.asarray(image, np.float64) / 255, -1, 0)
    kr, kb = KR_KB[matrix if form.components == "YUV" else "bt601"]
    y = kr * r + (1 - kr - kb) * g + kb * b

    def luma(values):
        return values * peak if full_range else (16 + 219 * values) * level

    def chroma(values):
        across, down = form.subsampling
        # At an odd edge, the last sample stands for fewer pixels.
        edges = (0, -len(values) % down), (0, -values.shape[1] % across)
        values = np.pad(values, edges, constant_values=np.nan)
        means = np.nanmean(values.reshape(len(values) // down, down, -1, across), axis=(1, 3))
        return (128 * level + means * (peak if full_range else 224 * level)).clip(0, peak)

    samples = {"A": np.full(y.shape, float(peak))} if "A" in form.planes else {}
    if form.components == "YUV":
        u, v = (b - y) / (2 - 2 * kb), (r - y) / (2 - 2 * kr)
        return {**samples, "Y": luma(y), "U": chroma(u), "V": chroma(v)}
    if form.components == "L":
        return {"L": luma(y)}
    return {**samples, "R": luma(r), "G": luma(g), "B": luma(b)}


def _views(data, name, width, height):
    """GStreamer's default layout, which has no padding where the width is a multiple of 16."""
    form = FORMATS[name]
    words = np.frombuffer(data, "u1" if form.depth == 8 else form.byte_order + "u2")
    views = {}
    for unit in form.planes.split():
        across, down = form.subsampling if set(unit) & set("UV") else (1, 1)
        rows = height if unit.count("Y") > 1 else height // down
        size = rows * width // across * len(unit)
        plane, words = words[:size].reshape(rows, -1), words[size:]
        for letter in set(unit) - {"x"}:
            views[letter] = plane[:, unit.index(letter) :: len(unit) // unit.count(letter)]
    return views, words.nbytes


def pack(samples, name, width, height):
    data = bytearray(width * height * 8)
    views, left_over = _views(data, name, width, height)
    for letter, view in views.items():
        view[:] = np.rint(samples[letter]).astype(int) << FORMATS[name].shift
    return bytes(data[: len(data) - left_over])


def assert_samples(data, name, width, height, wanted, tolerance):
    """`tolerance` is in the format's own levels."""
    views, left_over = _views(data, name, width, height)
    assert left_over == 0 and set(views) == set(wanted)
    for letter, view in views.items():
        found = view / 2 ** FORMATS[name].shift
        np.testing.assert_allclose(found, wanted[letter], 0, tolerance, err_msg=f"{name} {letter}")
