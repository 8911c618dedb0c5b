# SPDX-License-Identifier: LGPL-2.1-or-later
"""What models found in a frame, as plain values."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from ._tensor import Tensor


@dataclasses.dataclass(frozen=True)
class Classification:
    label: str
    score: float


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
class Detection:
    """An object in a frame. `box` is x, y, width and height in the frame's pixels.

    `parent` is the place, in the frame's `objects`, of the object in whose crop this one was found.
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


class Results(NamedTuple):
    objects: list[Detection]
    classes: list[Classification]
    class_map: Mask | None
    inferred: bool


def read_results(fields: dict[str, Any]) -> Results:
    """From the structure that `gst_dlpack_buffer_get_results()` gives."""
    objects = [_detection(each) for each in fields["objects"]]
    return Results(objects, _classes(fields), _mask(fields.get("class-map")), fields["inferred"])


def _box(fields: dict[str, Any]) -> tuple[int, int, int, int]:
    return fields["x"], fields["y"], fields["width"], fields["height"]


def _classes(fields: dict[str, Any]) -> list[Classification]:
    return [Classification(each["label"], each["score"]) for each in fields["classes"]]


def _mask(fields: dict[str, Any] | None) -> Mask | None:
    if fields is None:
        return None
    labels = {each["id"]: each["label"] for each in fields.get("labels", ())}
    return Mask(Tensor(fields["memory"]), _box(fields), labels)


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
    )
