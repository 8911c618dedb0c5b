# SPDX-License-Identifier: LGPL-2.1-or-later
"""An appsrc: turning frames and tensors into its buffers, and knowing when it is full."""

import re
from collections.abc import Mapping
from typing import Any

from . import _native
from ._frame import Frame
from ._tensor import Tensor, as_tensor

_UNKNOWN_TIME = -1
_SECOND = 1_000_000_000
# By the dimensions after height and width.
_USUAL_FORMATS: dict[tuple[int, ...], str] = {(): "GRAY8", (1,): "GRAY8", (3,): "RGB", (4,): "RGBA"}


class Source:
    def __init__(self, element: _native.Element) -> None:
        self._element = element
        self._count = 0
        self._stated_caps: str | None = element.get("caps")
        self._format = self._stated(r"format=\(string\)(\w+)")
        rate = self._stated(r"framerate=\(fraction\)([1-9]\d*/\d+)")
        self._rate = tuple(map(int, rate.split("/"))) if rate else None
        # The pipeline waits in its place, where Ctrl-C and errors can reach the caller.
        self.blocks: bool = element.get("block")
        element.set("block", "false")

    def _stated(self, field: str) -> str | None:
        found = re.search(rf", {field}", self._stated_caps or "")
        return found[1] if found else None

    def must_wait(self) -> bool:
        get = self._element.get
        return self.blocks and any(
            0 < get(f"max-{unit}") <= get(f"current-level-{unit}")
            for unit in ("buffers", "bytes", "time")
        )

    def make_sample(
        self, item: Any, video_format: str | None, pts_ns: int | None
    ) -> _native.Sample:
        if pts_ns is not None and not 0 <= pts_ns < 2**63:
            raise ValueError(f"pts_ns must be from 0 to 2**63 - 1, not {pts_ns}")
        if video_format and isinstance(item, Frame | Mapping):
            raise ValueError("format= is for one tensor that holds pixels")
        if isinstance(item, Frame):
            return item._forward(pts_ns)
        if isinstance(item, Mapping):
            sample = _native.Sample.new()
            for name, tensor in item.items():
                sample.add_tensor(name, as_tensor(tensor)._settled())
        else:
            pixels = as_tensor(item)
            video_format = video_format or self._format or _usual_format(pixels)
            sample = _native.Sample.from_memory(pixels._settled(), video_format)
        start, end = self._time_of(self._count), self._time_of(self._count + 1)
        sample.set_times(start if pts_ns is None else pts_ns, end - start or _UNKNOWN_TIME)
        return sample

    def _time_of(self, index: int) -> int:
        return index * _SECOND * self._rate[1] // self._rate[0] if self._rate else _UNKNOWN_TIME

    def push(self, sample: _native.Sample) -> bool:
        self._count += 1
        return self._element.push(sample, self._stated_caps)

    def end(self) -> None:
        self._element.end()


def _usual_format(pixels: Tensor) -> str:
    if pixels.dtype != "uint8" or pixels.ndim < 2 or pixels.shape[2:] not in _USUAL_FORMATS:
        raise ValueError(
            f"cannot tell the video format of {pixels!r}; pass format=, or push {{name: tensor}}"
            " for a tensor that is not a picture"
        )
    return _USUAL_FORMATS[pixels.shape[2:]]
