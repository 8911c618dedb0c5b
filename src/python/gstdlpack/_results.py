# SPDX-License-Identifier: LGPL-2.1-or-later
"""What models found in a frame, as plain values."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

from . import _native
from ._tensor import Tensor

_NO_CLASS_ID = -1
_serials = itertools.count(1)


@dataclasses.dataclass(frozen=True)
class Classification:
    label: str
    score: float
    class_id: int | None = dataclasses.field(default=None, compare=False)


class Keypoint(NamedTuple):
    """A point in the frame's pixels."""

    x: float
    y: float
    score: float


@dataclasses.dataclass(frozen=True)
class Mask:
    """A uint8 [rows, columns] host tensor, stretched over `box` in the frame's pixels.

    An object's mask is 1 on the object and 0 elsewhere. A class map holds ids, named in `labels`.
    """

    pixels: Tensor
    box: tuple[int, int, int, int]
    labels: Mapping[int, str]


@dataclasses.dataclass(frozen=True)
class DepthMap:
    """A float32 [1, rows, columns] tensor on the model's device, stretched over `box`."""

    values: Tensor
    box: tuple[int, int, int, int]


@dataclasses.dataclass
class Detection:
    """An object in a frame. `box` is x, y, width and height in the frame's pixels.

    `parent` is the place, in the frame's `objects`, of the object in whose crop this one was found.
    `embedding` is float32 [1, length] on the model's device.

    An application can set `label`, `class_id`, `score`, `box`, `rotation`, `track` and `parent`.
    """

    label: str
    score: float
    box: tuple[int, int, int, int]
    track: int | None = None
    rotation: float = 0.0
    classes: list[Classification] = dataclasses.field(default_factory=list)
    tensors: Mapping[str, Tensor] = dataclasses.field(default_factory=dict, compare=False)
    keypoints: list[Keypoint] = dataclasses.field(default_factory=list)
    mask: Mask | None = dataclasses.field(default=None, compare=False)
    class_map: Mask | None = dataclasses.field(default=None, compare=False)
    parent: int | None = None
    class_id: int | None = dataclasses.field(default=None, compare=False)
    embedding: Tensor | None = dataclasses.field(default=None, compare=False)
    depth_map: DepthMap | None = dataclasses.field(default=None, compare=False)
    zones: list[str] = dataclasses.field(default_factory=list)
    # Which object of which frame this is, also after `dataclasses.replace`. 0 for a new one.
    # It is no field, so that `dataclasses.asdict` leaves it out.
    _serial: dataclasses.InitVar[int] = 0

    def __post_init__(self, _serial: int) -> None:
        vars(self)["_serial"] = _serial


@dataclasses.dataclass(frozen=True)
class Event:
    """What `dlpackzones` saw: an `enter`, `exit`, `dwell` or `cross` of the zone or line `name`.

    The fields are those of the JSON line. `count` is the total of such events so far.
    """

    type: str
    name: str
    track: int
    label: str
    count: int
    direction: str | None = None
    inside: int | None = None
    duration_ns: int | None = None
    lost: bool = False


_NEW = Detection("", 0, (0, 0, 0, 0))
_FIXED = ("classes", "tensors", "keypoints", "mask", "class_map", "depth_map", "embedding", "zones")


class Results:
    def __init__(self, fields: dict[str, Any]) -> None:
        """From the structure that `gst_dlpack_buffer_get_results()` gives."""
        self.objects = [_detection(each) for each in fields["objects"]]
        self.classes = _classes(fields)
        self.class_map = _mask(fields.get("class-map"))
        self.depth_map = _depth_map(fields.get("depth-map"))
        self.embedding = _tensor(fields.get("embedding"))
        self.inferred: bool = fields["inferred"]
        self.events = [_event(**each) for each in fields.get("events", ())]
        self.counts = {each.pop("name"): each for each in fields.get("counts", ())}
        # The fields of each object, before anyone changed them.
        self.as_read = [_copy_fields(each) for each in self.objects]


def list_changes(results: Results, always: bool) -> list[_native._Object] | None:
    """The objects for `gst_dlpack_buffer_set_objects()`.

    None where there are none and were none, unless `always`: to look is not to have found nothing.
    """
    unlisted = {each["_serial"]: place for place, each in enumerate(results.as_read)}
    listed = []
    for found in results.objects:
        if not isinstance(found, Detection):
            raise TypeError(f"a frame's objects must be gstdlpack.Detection, not {found!r}")
        place = unlisted.pop(vars(found)["_serial"], -1)
        before = results.as_read[place] if place >= 0 else vars(_NEW)
        for name in _FIXED:
            if not _is_same(getattr(found, name), before[name]):
                raise ValueError(
                    f"an object's {name} cannot be set, nor taken from another object or frame;"
                    " leave that as it is, or add a new Detection(label, score, box)"
                )
        listed.append(_to_native(found, place + 1))
    return listed if always or results.as_read or listed else None


def _copy_fields(found: Detection) -> dict[str, Any]:
    return vars(found) | {
        "classes": [*found.classes],
        "tensors": {**found.tensors},
        "keypoints": [*found.keypoints],
        "zones": [*found.zones],
    }


def _is_same(value: object, before: object) -> bool:
    return type(value) is type(before) and value == before


def _to_native(found: Detection, number: int) -> _native._Object:
    if not isinstance(found.label, str):
        raise TypeError(f"a label must be a str, not {found.label!r}")
    try:
        x, y, width, height = map(float, found.box)
        left, top = round(x), round(y)
        box = left, top, round(x + width) - left, round(y + height) - top
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"a box must be x, y, width and height, not {found.box!r}") from None
    parent = _check_number("parent", found.parent, 30, -1) + 1
    class_id = _check_number("class_id", found.class_id, 31, _NO_CLASS_ID)
    track = found.track is not None, _check_number("track", found.track, 64, 0)
    return number, parent, found.label, found.score, box, found.rotation, class_id, *track


def _check_number(name: str, number: int | None, bits: int, default: int) -> int:
    if number is not None and not (hasattr(number, "__index__") and 0 <= int(number) < 1 << bits):
        raise ValueError(f"{name} must be None or an int from 0 to 2**{bits} - 1, not {number!r}")
    return default if number is None else int(number)


def _box(fields: dict[str, Any]) -> tuple[int, int, int, int]:
    return fields["x"], fields["y"], fields["width"], fields["height"]


def _classes(fields: dict[str, Any]) -> list[Classification]:
    return [
        Classification(each["label"], each["score"], each.get("class-id"))
        for each in fields["classes"]
    ]


def _tensor(memory: _native.Memory | None) -> Tensor | None:
    return None if memory is None else Tensor(memory)


def _mask(fields: dict[str, Any] | None) -> Mask | None:
    if fields is None:
        return None
    labels = {each["id"]: each["label"] for each in fields.get("labels", ())}
    return Mask(Tensor(fields["memory"]), _box(fields), labels)


def _depth_map(fields: dict[str, Any] | None) -> DepthMap | None:
    return None if fields is None else DepthMap(Tensor(fields["memory"]), _box(fields))


def _event(duration: int | None = None, **fields: Any) -> Event:
    return Event(duration_ns=duration, **fields)


def _detection(fields: dict[str, Any]) -> Detection:
    return Detection(
        label=fields["label"],
        score=fields["score"],
        box=_box(fields),
        track=fields.get("track"),
        rotation=fields["rotation"],
        classes=_classes(fields),
        tensors={each["name"]: Tensor(each["memory"]) for each in fields["tensors"]},
        keypoints=[Keypoint(each["x"], each["y"], each["score"]) for each in fields["keypoints"]],
        mask=_mask(fields.get("mask")),
        class_map=_mask(fields.get("class-map")),
        parent=fields.get("parent"),
        class_id=fields.get("class-id"),
        depth_map=_depth_map(fields.get("depth-map")),
        embedding=_tensor(fields.get("embedding")),
        zones=fields.get("zones", []),
        _serial=next(_serials),
    )
