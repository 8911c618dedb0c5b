# SPDX-License-Identifier: LGPL-2.1-or-later
"""The events of dlpackzones beside those of supervision's LineZone and PolygonZone.

    scripts/env python tests/benchmarks/zones.py PETS09-S2L1

The folder is a sequence as tracking.py takes it. supervision gets the tracks that dlpackzones got.
"""

from __future__ import annotations

import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import supervision
import tracking

# Name, type or direction, track and frame.
Event = tuple[str, str, int, int]
Lines = list[dict[str, Any]]

_ZONE = [[330, 200], [600, 190], [660, 340], [400, 400]]
_LINE = [[450, 100], [420, 500]]
_LAYOUT = {
    "zones": [{"name": "zone", "polygon": _ZONE}],
    "lines": [{"name": "line", "from": _LINE[0], "to": _LINE[1]}],
}


def their_events(lines: Lines) -> Iterator[Event]:
    ends = (supervision.Point(*end) for end in _LINE)
    gate = supervision.LineZone(*ends, [supervision.Position.BOTTOM_CENTER])
    polygon = supervision.PolygonZone(np.array(_ZONE))
    inside: dict[int, bool] = {}
    for line in lines:
        boxes = np.array([each["box"] for each in line["objects"]], float).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        tracks = np.array([each["track"] for each in line["objects"]], int)
        found = supervision.Detections(boxes, tracker_id=tracks)
        for side, crossed in zip(("left", "right"), gate.trigger(found), strict=True):
            for track in tracks[crossed].tolist():
                yield "line", side, track, line["frame"]
        for track, now in zip(tracks.tolist(), polygon.trigger(found), strict=True):
            if now != inside.get(track, False):
                yield "zone", "enter" if now else "exit", track, line["frame"]
            inside[track] = now
    print(f"  PolygonZone's own in_count is {polygon.in_count}, out_count {polygon.out_count}")


def explain(event: Event, lines: Lines, jitter: float) -> str:
    """By where the object stands in the event's frame, and stood in the last one before."""
    name, _, track, frame = event
    path = [
        (line["frame"], each["box"])
        for line in lines[: frame + 1]
        for each in line["objects"]
        if each["track"] == track
    ][-2:]
    n_seen = sum(each["track"] == track for line in lines for each in line["objects"])
    outline = np.array(_ZONE if name == "zone" else _LINE, np.float32)
    distances = [
        (abs(cv2.pointPolygonTest(outline, (x + w / 2, y + h), True)), np.sqrt(w * h))
        for _, (x, y, w, h) in path
    ]
    if name == "zone" and event[1] == "enter" and n_seen == 1:
        return "a track that is never detected again"
    if name == "zone" and any(distance < 1 for distance, _ in distances):
        return "within a pixel of the outline"
    if any(distance < jitter * size for distance, size in distances):
        return "within the margin for jitter"
    return "hidden just before" if 0 < path[0][0] < frame - 1 else f"unexplained: {event}"


def find_frame(event: dict[str, Any], line: dict[str, Any], lines: Lines) -> int:
    """An entry that had to be confirmed says how long ago it was."""
    time = line["pts_ns"] - (event.get("duration_ns", 0) if event["type"] == "enter" else 0)
    return int(next(each["frame"] for each in lines if each["pts_ns"] == time))


def compare(sequence: tracking.Sequence, jitter: float) -> None:
    print(f"jitter={jitter}")
    element = f"dlpackzones jitter={jitter} zones={json.dumps(json.dumps(_LAYOUT))}"
    lines = tracking.run_pipeline(sequence, None, element)
    theirs = set(their_events(lines))
    ours = {
        (each["name"], kind, each["track"], find_frame(each, line, lines))
        for line in lines
        for each in line.get("events", [])
        for kind in ["lost" if each.get("lost") else each.get("direction", each["type"])]
    }
    for name, events in (("dlpackzones", ours), ("supervision", theirs)):
        print(f"  {name}:", sorted(Counter(event[1] for event in events).items()))
    reasons = Counter(
        (event[0], "dlpackzones" if event in ours else "supervision", explain(event, lines, jitter))
        for event in ours ^ theirs
        if event[1] != "lost"
    )
    for (name, owner, reason), count in sorted(reasons.items()):
        print(f"  {count} of the {name} only in {owner}, {reason}")


def main() -> None:
    tracking.Gst.init(None)
    sequence = tracking.Sequence(Path(sys.argv[1]))
    for jitter in (0, 0.25):
        compare(sequence, jitter)


if __name__ == "__main__":
    main()
