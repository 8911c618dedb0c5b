# SPDX-License-Identifier: LGPL-2.1-or-later
"""Frame: one buffer, with its planes, tensors and results."""

from __future__ import annotations

import importlib
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

from . import _library, _native
from ._results import Classification, DepthMap, Detection, Event, Mask, Results, list_changes
from ._tensor import Tensor


class _Tensors(dict[str, Tensor]):
    """A frame's tensors, which also answer to `element.name`. They do not keep the frame alive."""

    def __init__(self, frame: Frame) -> None:
        sample = frame._held()
        super().__init__({name: Tensor(sample.tensor(name)) for name in sample.tensor_names()})
        self._frame = weakref.ref(frame)

    def __missing__(self, name: str) -> Tensor:
        frame = self._frame()
        if frame is None or frame._sample is None or not isinstance(name, str):
            raise KeyError(f"no tensor is called {name!r}; there are {list(self)}")
        return Tensor(frame._sample.tensor(name))


class Frame:
    """A buffer that reached an appsink: a video frame, tensors with no video, or bytes.

    It keeps its decoder surface until it is released or collected, and so do its planes. Its
    tensors and results do not.
    """

    def __init__(self, sample: _native.Sample, sink: str | None = None) -> None:
        self._sample: _native.Sample | None = sample
        self._tensors: _Tensors | None = None
        self._planes: tuple[Tensor, ...] | None = None
        self._results: Results | None = None
        self._sets_objects = False
        pts_ns, duration_ns, width, height, video_format = sample.describe()
        self.sink = sink
        self.pts_ns = pts_ns
        self.duration_ns = duration_ns
        self.width = width if video_format else None
        self.height = height if video_format else None
        self.format = video_format

    @staticmethod
    def from_sample(sample: Any) -> Frame:
        """Views a PyGObject `Gst.Sample`."""
        _boxed_address(sample, "GstSample")
        return Frame.from_buffer(sample.get_buffer(), sample.get_caps())

    @staticmethod
    def from_buffer(buffer: Any, caps: Any = None) -> Frame:
        """Views a PyGObject `Gst.Buffer`. Planes need its `caps`, as `Gst.Caps` or as text."""
        text = caps if caps is None or isinstance(caps, str) else caps.to_string()
        return Frame(_native.Sample.from_address(_boxed_address(buffer, "GstBuffer"), text))

    @property
    def caps(self) -> str | None:
        return self._held().caps()

    @property
    def tensors(self) -> Mapping[str, Tensor]:
        """The tensors on the buffer, by name."""
        if self._tensors is None:
            self._tensors = _Tensors(self)
        return self._tensors

    @property
    def planes(self) -> tuple[Tensor, ...]:
        """Read-only views of the pixels, each [height, width] or [height, width, components]."""
        if self._planes is None:
            self._planes = tuple(map(Tensor, self._held().planes(False)))
        return self._planes

    def writable_planes(self) -> tuple[Tensor, ...]:
        """Planes to draw on, which `planes` gives too from then on.

        Where anyone else can see the pixels, such as another branch of a `tee`, the frame first
        gets a copy of its own, which is counted.
        """
        if self._planes is None or self._planes[0].readonly:
            # Our own views would count as someone else's.
            self._planes = None
            planes = tuple(map(Tensor, self._held().planes(True)))
            if not planes[0].is_cuda:
                # GStreamer copies host memory that is passed on while mapped for writing. The
                # pixels are ours alone by now, so a mapping for reading serves as well.
                del planes
                planes = tuple(_as_writable(Tensor(each)) for each in self._held().planes(False))
            self._planes = planes
        return self._planes

    @property
    def objects(self) -> list[Detection]:
        """Changes to them go on with the frame, from an `edit` function or in `Pipeline.push`."""
        return self._read_results().objects

    @objects.setter
    def objects(self, objects: Iterable[Detection]) -> None:
        self._read_results().objects = list(objects)
        self._sets_objects = True

    @property
    def classes(self) -> list[Classification]:
        """The classes of the frame as a whole."""
        return self._read_results().classes

    @property
    def class_map(self) -> Mask | None:
        """The class of each pixel, from `postprocess=segment`."""
        return self._read_results().class_map

    @property
    def depth_map(self) -> DepthMap | None:
        """The depth of each pixel, from `postprocess=depth`."""
        return self._read_results().depth_map

    @property
    def embedding(self) -> Tensor | None:
        """float32 [1, length] on the model's device, from `postprocess=embed`."""
        return self._read_results().embedding

    @property
    def events(self) -> list[Event]:
        """What `dlpackzones` saw happen in this frame."""
        return self._read_results().events

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        """By name: a zone's `inside`, `enter`, `exit` and `dwell`, a line's `left` and `right`."""
        return self._read_results().counts

    @property
    def inferred(self) -> bool:
        """False where a detector skipped this frame, or with no detector, where any model did."""
        return self._read_results().inferred

    @property
    def data(self) -> bytes:
        """The bytes of a buffer that is not raw video, such as a line from `dlpackjson`."""
        if self.format:
            raise ValueError("this is raw video; use .planes, which need no copy")
        return self._held().data()

    def release(self) -> None:
        """Lets go of the buffer. Tensors, planes and results already taken stay valid."""
        self._sample = self._tensors = self._planes = self._results = None

    def __enter__(self) -> Frame:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def __repr__(self) -> str:
        video = f" {self.format} {self.width}x{self.height}" if self.format else ""
        return f"<gstdlpack.Frame{video} pts_ns={self.pts_ns}>"

    def _held(self) -> _native.Sample:
        sample = self._sample
        if sample is None:
            raise ValueError("this frame was released; take what you need from it before that")
        return sample

    def _forward(self, pts_ns: int | None) -> _native.Sample:
        """The buffer for another pipeline."""
        objects = self._settle()
        sample = self._held().share()
        if objects is not None:
            sample.set_objects(objects)
        if pts_ns is not None:
            sample.set_times(pts_ns, self.duration_ns or -1)
        return sample

    def _settle(self) -> list[_native._Object] | None:
        """Makes the next readers wait for borrowers' writes. Returns the objects, if changed."""
        for tensor in (*(self._planes or ()), *(self._tensors or {}).values()):
            tensor._settled()
        results = self._results
        return list_changes(results, self._sets_objects) if results else None

    def _read_results(self) -> Results:
        if self._results is None:
            self._results = Results(self._held().results())
        return self._results


def _as_writable(plane: Tensor) -> Tensor:
    return Tensor.from_pointer(
        plane.data_ptr, plane.shape, plane.dtype, owner=plane, strides=plane.strides, device="cpu"
    )


def _boxed_address(boxed: Any, type_name: str) -> int:
    _library.need_system_gstreamer("Frame.from_buffer")
    if getattr(getattr(boxed, "__gtype__", None), "name", None) != type_name:
        raise TypeError(f"expected a PyGObject {type_name}, not {boxed!r}")
    # PyGObject hashes a boxed value by its address, and has no other way to give it.
    return int(importlib.import_module("gi.repository.GObject").GBoxed.__hash__(boxed))
