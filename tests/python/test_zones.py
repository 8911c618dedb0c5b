# dlpackzones behind a detector and the tracker, against plain geometry.
# SPDX-License-Identifier: LGPL-2.1-or-later

import itertools
import json
import random
from fractions import Fraction

import numpy as np
import onnx
import pytest

import gstdlpack
from support import onnx_models
from support.launch import launch
from support.scenes import HEIGHT, VIDEO, WIDTH, Stage, picture, pixels, playing, step
from support.videos import need

FRAME_NS = 40_000_000
GATE = {"name": "gate", "from": [64, 0], "to": [64, HEIGHT]}
YARD = {"name": "yard", "polygon": [[40, 40], [80, 40], [80, HEIGHT], [40, HEIGHT]]}

pytestmark = pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning")


@pytest.fixture
def stage(tmp_path):
    return Stage("cpu", tmp_path)


def standing(x, y=70, label=0):
    """A box of 16 by 24 with its feet at that point."""
    return [x - 8, y - 24, x + 8, y, 0.9, label]


def walk(places):
    return [[] if x is None else [standing(x)] for x in places]


def element(zones, settings=""):
    return f"dlpackzones name=zones zones={gstdlpack.quote(json.dumps(zones))} {settings}"


def run(stage, scenes, zones, *, infer="", tracker="dlpacktrack", settings=""):
    detector = stage.detector(*scenes, settings=infer)
    with playing(f"{detector} ! {tracker} ! {element(zones, settings)} ! dlpackjson") as pipeline:
        return [json.loads(step(pipeline, number).data) for number in range(len(scenes))]


def events(lines):
    return [
        (number, event.get("direction", event["type"]))
        for number, line in enumerate(lines)
        for event in line.get("events", [])
    ]


def test_a_walk_gives_every_event_with_its_fields(device, tmp_path):
    places = [*range(21, 104, 2), *range(101, 50, -2)]
    zones = {"zones": [YARD | {"dwell": 0.4}], "lines": [GATE]}
    lines = run(Stage(device, tmp_path), walk(places), zones)
    yard = {"name": "yard", "track": 1, "label": "person"}
    gate = {"type": "cross", "name": "gate", "track": 1, "label": "person", "count": 1}
    assert {line["frame"]: line["events"] for line in lines if "events" in line} == {
        10: [yard | {"type": "enter", "count": 1, "inside": 1}],
        20: [yard | {"type": "dwell", "count": 1, "inside": 1, "duration_ns": 10 * FRAME_NS}],
        22: [gate | {"direction": "left"}],
        30: [yard | {"type": "exit", "count": 1, "inside": 0, "duration_ns": 20 * FRAME_NS}],
        53: [yard | {"type": "enter", "count": 2, "inside": 1}],
        61: [gate | {"direction": "right"}],
        63: [yard | {"type": "dwell", "count": 2, "inside": 1, "duration_ns": 10 * FRAME_NS}],
    }
    assert [line["objects"][0].get("zones") for line in lines] == [
        ["yard"] if 40 <= x <= 80 else None for x in places
    ]


def is_inside(corners, x, y):
    """By the angles that the edges sweep. The tests' corners put no whole point on an edge."""
    rays = np.array([complex(*corner) for corner in corners]) - complex(x, y)
    return abs(np.angle(np.roll(rays, -1) / rays).sum()) > np.pi


def crossing(line, before, after):
    """Solves before + s (after - before) = from + t (to - from)."""
    (x0, y0), (x1, y1) = ([Fraction(each) for each in line[end]] for end in ("from", "to"))
    (x, y), dx, dy = before, after[0] - before[0], after[1] - before[1]
    if (turn := dx * (y1 - y0) - dy * (x1 - x0)) == 0:
        return None
    s, t = (
        ((x0 - x) * (y1 - y0) - (y0 - y) * (x1 - x0)) / turn,
        ((x0 - x) * dy - (y0 - y) * dx) / turn,
    )
    return ("left" if turn > 0 else "right") if 0 < s <= 1 and 0 <= t <= 1 else None


@pytest.mark.parametrize("seed", range(3))
def test_random_paths_give_exactly_the_events_of_geometry(stage, seed):
    dice = random.Random(seed)

    def point():
        return [dice.uniform(10, WIDTH - 10), dice.uniform(25, HEIGHT - 2)]

    def star():
        rays = [dice.uniform(8, 45) * np.exp(1j * turn) for turn in np.arange(9) * 2 * np.pi / 9]
        return [[64 + ray.real, 60 + ray.imag] for ray in rays]

    zones = {
        "zones": [{"name": f"zone {n}", "polygon": star()} for n in range(3)],
        "lines": [{"name": f"line {n}", "from": point(), "to": point()} for n in range(5)],
    }
    paths = [
        np.concatenate(
            [np.linspace(*leg, 50) for leg in itertools.pairwise([point() for _ in range(6)])]
        ).round()
        for _ in range(3)
    ]
    scenes = [[standing(*place) for place in places] for places in zip(*paths, strict=True)]
    places, inside, expected, found = {}, set(), [], []
    for line in run(stage, scenes, zones, settings="jitter=0"):
        for each in line["objects"]:
            (x, y, width, height), track = each["box"], each["track"]
            place = (x + width // 2, y + height)
            for zone in zones["zones"]:
                if (now := is_inside(zone["polygon"], *place)) != ((track, zone["name"]) in inside):
                    inside ^= {(track, zone["name"])}
                    expected.append(
                        (line["frame"], track, zone["name"], "enter" if now else "exit")
                    )
            for gate in zones["lines"]:
                if side := crossing(gate, places.get(track, place), place):
                    expected.append((line["frame"], track, gate["name"], side))
            places[track] = place
        found += [
            (line["frame"], each["track"], each["name"], each.get("direction", each["type"]))
            for each in line.get("events", [])
            if not each.get("lost")
        ]
    assert found == expected and len(found) > 40


JITTER = [-1, 2, -3, 1, 0, -2, 3, -1] * 4


@pytest.mark.parametrize(
    ("zones", "there", "back"),
    [
        ({"lines": [GATE]}, "left", "right"),
        (
            {"zones": [{"name": "a", "polygon": [[64, 0], [128, 0], [128, 96], [64, 96]]}]},
            "enter",
            "exit",
        ),
    ],
)
def test_a_box_that_jitters_on_a_border_counts_once(stage, zones, there, back):
    start = [*range(50, 63, 2), *(64 + shake for shake in JITTER)]
    assert events(run(stage, walk([*start, *range(65, 80, 2)]), zones)) == [(8, there)]
    returns = walk([*start, *range(63, 50, -2)])
    assert events(run(stage, returns, zones)) == [(8, there), (len(start) + 2, back)]


def test_a_line_is_crossed_only_between_its_ends_and_not_by_touching_it(stage):
    short = {"lines": [GATE | {"to": [64, 60]}]}
    assert events(run(stage, walk(range(50, 80, 2)), short)) == []
    assert events(run(stage, walk([60, 62, 64, 64, 62, 60]), {"lines": [GATE]})) == []
    assert events(run(stage, walk([60, 62, 64, 64, 66]), {"lines": [GATE]})) == [(4, "left")]


@pytest.mark.parametrize("last_row", [HEIGHT, HEIGHT - 1])
def test_feet_that_the_frame_cuts_off_are_in_a_zone_that_reaches_its_edge(stage, last_row):
    zone = YARD | {"polygon": [[40, 40], [80, 40], [80, last_row], [40, last_row]]}
    scenes = [[standing(x, HEIGHT + 5)] for x in range(31, 90, 2)]
    assert events(run(stage, scenes, {"zones": [zone]})) == [(5, "enter"), (25, "exit")]


def test_classes_choose_the_objects_and_a_wavering_label_changes_nothing(stage):
    scenes = [
        [standing(x, 50, label=int(x in (59, 65))), standing(x, 90, label=1)]
        for x in range(31, 90, 2)
    ]
    zones = {"zones": [YARD | {"classes": ["person"]}], "lines": [GATE | {"classes": ["person"]}]}
    lines = run(stage, scenes, zones)
    assert events(lines) == [(5, "enter"), (17, "left"), (25, "exit")]
    assert lines[17]["events"][0]["label"] == "person"


@pytest.mark.parametrize(
    ("tracker", "last_frame"),
    [("dlpacktrack", 55), ("dlpacktrack max-lost=2", 80), ("ioutracker", 55)],
)
def test_a_track_that_is_lost_inside_leaves(stage, tracker, last_frame):
    need(tracker.split()[0])
    gap = [None if tracker.startswith("dlpack") else 60] * 20
    lines = run(
        stage, walk([60] * 5 + gap + [60] * 5 + [None] * 60), {"zones": [YARD]}, tracker=tracker
    )
    assert events(lines) == [(0, "enter"), (last_frame, "exit")]
    (event,) = lines[last_frame]["events"]
    assert (event["lost"], event["inside"], event["duration_ns"]) == (True, 0, 29 * FRAME_NS)


@pytest.mark.parametrize("infer", ["", "every=2"])
def test_a_false_detection_of_one_frame_gives_no_event(stage, infer):
    scenes = walk([None] * 4 + [60] + [None] * 30)
    lines = run(stage, scenes, {"zones": [YARD | {"dwell": 0}]}, infer=infer)
    assert lines[4]["objects"] and events(lines) == []


def test_whoever_appears_inside_enters_when_seen_again_and_keeps_their_times(stage):
    scenes = walk([None] * 4 + [*range(63, 84, 2)])
    lines = run(stage, scenes, {"zones": [YARD | {"dwell": 0.2}], "lines": [GATE]})
    assert events(lines) == [(5, "enter"), (5, "left"), (9, "dwell"), (13, "exit")]
    durations = [lines[number]["events"][0]["duration_ns"] for number in (5, 9, 13)]
    assert durations == [FRAME_NS, 5 * FRAME_NS, 9 * FRAME_NS]


def test_one_detection_counts_where_the_detector_seldom_looks(stage):
    lines = run(stage, walk([None] * 12 + [60, None]), {"zones": [YARD]}, infer="every=12")
    assert events(lines) == [(12, "enter")]


@pytest.mark.parametrize(
    ("source", "settings", "n_exits"),
    [("", "", 0), ("is-live=true", "", 1), ("", "exit-at-end=true", 1)],
)
def test_objects_leave_at_the_end_of_a_live_stream(stage, source, settings, n_exits):
    with gstdlpack.Pipeline(
        f"{VIDEO.replace('!', f'{source} !')},framerate=25/1"
        f" ! {stage.detector([standing(60)], settings='leaky=no')} ! dlpacktrack"
        f" ! {element({'zones': [YARD]}, settings)} ! dlpackjson stream-name=a ! appsink"
    ) as pipeline:
        lines = [json.loads(frame.data) for frame in pipeline]
    event = {"type": "exit", "name": "yard", "track": 1, "label": "person", "count": 1}
    event |= {"inside": 0, "duration_ns": FRAME_NS, "lost": True}
    assert lines[2:] == [{"stream": "a", "objects": [], "events": [event]}] * n_exits


def test_a_lost_track_leaves_before_a_new_one_enters(stage):
    lines = run(stage, walk([42] * 5 + [None] * 24 + [78] * 2), {"zones": [YARD]})
    found = [(each["type"], each["track"], each["inside"]) for each in lines[-1]["events"]]
    assert found == [("exit", 1, 0), ("enter", 2, 1)]


def test_an_oriented_box_is_tracked_and_stands_at_its_lowest_corner(device, tmp_path):
    """A bar of 40 by 4 turns about its centre, which is above the zone."""
    rows = np.zeros((14, 300, 7), np.float32)
    rows[:, 0] = [[60, 26, 40, 4, 0.9, 0, 0.1 * number] for number in range(len(rows))]
    graph = onnx_models.Graph([1, 3, HEIGHT, WIDTH])
    first = graph("Round", graph("Gather", graph("Reshape", "image", [-1]), [0]))
    found = graph("Gather", rows, graph("Cast", first, to=onnx.TensorProto.INT64))
    model = graph.save(tmp_path / "bar.onnx", found, [1, 300, 7])
    detector = f"dlpackinfer model={model} device={device} postprocess=obb scale=1 mean=0 std=1"
    with playing(f"{detector} ! dlpacktrack ! {element({'zones': [YARD]})}") as pipeline:
        frames = [step(pipeline, number) for number in range(len(rows))]
    depths = [20 * np.sin(turn) + 2 * np.cos(turn) for turn in rows[:, 0, 6]]
    assert [(each.track, each.zones) for frame in frames for each in frame.objects] == [
        (1, ["yard"] if 26 + depth >= 40 else []) for depth in depths
    ]
    (event,) = (each for frame in frames for each in frame.events)
    assert event == gstdlpack.Event("enter", "yard", 1, "0", count=1, inside=1)
    assert frames[-1].counts == {"yard": {"inside": 1, "enter": 1, "exit": 0, "dwell": 0}}


def test_a_predicted_box_gives_no_event_and_keeps_its_zones(stage):
    lines = run(
        stage,
        walk([*range(42, 63), *[62] * 40]),
        {"zones": [YARD], "lines": [GATE]},
        infer="every=10",
    )
    assert max(line["objects"][0]["box"][0] + 8 for line in lines) > 64
    assert events(lines) == [(0, "enter")]
    assert all(line["objects"][0]["zones"] == ["yard"] for line in lines)


def test_a_long_wait_between_inferred_frames_loses_nobody(stage):
    assert events(run(stage, walk([60] * 90), {"zones": [YARD]}, infer="every=40")) == [
        (0, "enter")
    ]


def test_a_seek_ends_the_visits_and_keeps_the_counts(stage):
    zones = element({"zones": [YARD | {"dwell": 5}]})
    with gstdlpack.Pipeline(
        f"{VIDEO.replace('num-buffers=2', '')},framerate=25/1 ! {stage.detector([standing(60)])}"
        f" ! dlpacktrack ! {zones} ! dlpackjson ! appsink"
    ) as pipeline:
        assert events([json.loads(pipeline.pull().data)]) == [(0, "enter")]
        assert pipeline.seek(1000 * 10**9)
        lines = (json.loads(frame.data) for frame in pipeline)
        first = next(line for line in lines if line["pts_ns"] >= 1000 * 10**9)
        found = [(each["type"], each["track"], each["count"]) for each in first["events"]]
        assert found == [("exit", 1, 1), ("enter", 2, 2)]
        assert next(line for line in lines if "events" in line)["pts_ns"] == 1005 * 10**9


@pytest.mark.parametrize("turns", range(4))
def test_zones_are_in_the_picture_as_a_player_shows_it(stage, turns):
    """The model sees the picture upright, so its boxes are the same whichever way it is stored."""
    scenes = walk(range(31, 90, 2))
    zone = {"name": "feet", "polygon": [[40, 66], [80, 66], [80, 74], [40, 74]]}
    with playing(
        f'taginject tags="image-orientation=rotate-{90 * turns}" ! {stage.detector(*scenes)}'
        f" ! dlpacktrack ! {element({'zones': [zone], 'lines': [GATE]})} ! dlpackjson"
    ) as pipeline:
        for number in range(len(scenes)):
            pipeline.push(np.rot90(picture(number), turns).copy(), format="RGB")
            scenes[number] = json.loads(pipeline.pull().data)
    assert events(scenes) == [(5, "enter"), (17, "left"), (25, "exit")]


def test_a_new_orientation_ends_the_visits_and_crosses_no_line(stage):
    """The object stays where it is in the stored picture, and so jumps in the one that is shown."""
    whole = YARD | {"polygon": [[0, 0], [WIDTH, 0], [WIDTH, HEIGHT], [0, HEIGHT]]}
    with playing(
        f"{stage.detector([standing(30)])} ! dlpacktrack ! taginject name=turn"
        f" ! {element({'zones': [whole], 'lines': [GATE]})} ! dlpackjson"
    ) as pipeline:
        lines = [json.loads(step(pipeline).data)]
        pipeline.set("turn", "tags", "image-orientation=rotate-180")
        lines += [json.loads(step(pipeline).data) for _ in range(2)]
    assert [kind for _, kind in events(lines)] == ["enter", "exit", "enter"]


@pytest.mark.parametrize(
    "zones",
    [
        {"lines": [GATE]},
        {"lines": [GATE | {"from": [0.5, 0], "to": [0.5, 1]}], "normalized": True},
        {"lines": [GATE | {"from": [640, 0], "to": [640, 720]}], "size": [1280, 720]},
    ],
)
def test_zones_follow_a_change_of_size(stage, zones):
    scenes = walk(range(31, 90, 2))
    detector = stage.detector(*scenes, settings="interpolation=nearest")
    with playing(f"{detector} ! dlpacktrack ! {element(zones)} ! dlpackjson") as pipeline:
        for number in range(len(scenes)):
            scale = 3 if 8 <= number < 20 else 1
            pipeline.push(picture(number).repeat(scale, 0).repeat(scale, 1), format="RGB")
            scenes[number] = json.loads(pipeline.pull().data)
    assert events(scenes) == [(17, "left")]


def test_a_file_is_read_again_and_a_broken_one_changes_nothing(stage, tmp_path):
    path = tmp_path / "zones.json"
    path.write_text(json.dumps({"zones": [YARD]}, indent=1), "utf-16", newline="\r\n")
    chain = f"{stage.detector([standing(60)])} ! dlpacktrack ! dlpackzones name=zones zones={path}"

    with playing(f"{chain} ! dlpackjson") as pipeline:

        def after(text):
            path.write_text(text)
            pipeline.set("zones", "zones", path)
            line = json.loads(step(pipeline).data)
            return [(each["type"], each["name"]) for each in line.get("events", [])]

        assert events([json.loads(step(pipeline).data)]) == [(0, "enter")]
        other = YARD | {"name": 'the "other"\n'}
        assert after(json.dumps({"zones": [other, YARD]})) == [("enter", other["name"])]
        with pytest.raises(ValueError, match=r"zones\.json: This is not valid JSON"):
            after('{"zones": [')
        assert json.loads(step(pipeline).data)["objects"][0]["zones"] == [other["name"], "yard"]
        assert after(json.dumps({"zones": [other]})) == [("exit", "yard")]


@pytest.mark.parametrize("scale", [1, 2])
def test_the_overlay_draws_zones_lines_and_counts(device, tmp_path, scale):
    stage = Stage(device, tmp_path)
    zones = {"zones": [YARD], "lines": [GATE | {"from": [110, 60], "to": [110, 96]}]}
    scaler = f"videoscale ! video/x-raw,width={WIDTH * scale},height={HEIGHT * scale}"
    with playing(
        f"{stage.detector([], [standing(60)])} ! dlpacktrack ! {element(zones)} ! {scaler}"
        f" ! {stage.overlay('show=zones font=built-in')}"
    ) as pipeline:
        empty, _, occupied = (pixels(step(pipeline, number)) for number in (0, 1, 1))
    outline, line, caption = (85 * scale, 40 * scale), (85 * scale, 110 * scale), 38 * scale
    assert empty[outline].tolist() == empty[line].tolist() == occupied[line].tolist() == [255] * 3
    assert occupied[outline].tolist() == [255, 200, 0]
    letters = [image[caption - 14 : caption, :, 0] < 60 for image in (empty, occupied)]
    assert (letters[0] != letters[1]).any()


@pytest.mark.parametrize(
    ("zones", "complaint"),
    [
        ("", "No zones are given"),
        ("absent.json", "absent.json: .*Set zones to"),
        ('{"zones":[\n{"name" "a"}]}', "not valid JSON, at character .* of line 2"),
        ('{"zones":[{"name":"a",\n"name":"b"}]}', "'name' is given again in line 2"),
        ('{"lines":[{"name":"a"}],"lines":[]}', "'lines' is given again in line 1"),
        ({"zone": []}, "no key 'zone'. Did you mean 'zones'"),
        ({"zones": YARD}, "zones must be a list"),
        ({"zones": [None]}, "zone 1: This must be an object"),
        ({"zones": [YARD | {"name": 1}]}, "zone 1: It needs a name"),
        ({"zones": [YARD], "lines": [GATE | {"name": "yard"}]}, "line 'yard': Another"),
        ({"zones": [YARD | {"polygon": [[0, 0], [9, 9]]}]}, "3 to 1024 corners"),
        ({"zones": [YARD | {"polygon": [[0, 0], [9, 9], [5, "5"]]}]}, "two numbers"),
        ({"zones": [YARD | {"polygon": [[0, 0], [9, 9], [5, 5]]}]}, "in a row"),
        ({"zones": [YARD | {"polygon": [[0, 0], [9, 0], [0, 9], [9, 9]]}]}, "crosses itself"),
        ({"zones": [YARD | {"polygon": [[0, 0], [1, 0], [0, 1]]}]}, 'add "normalized":true'),
        ({"zones": [YARD], "normalized": True}, "from 0 to 1"),
        ({"zones": [YARD | {"dwell": -1}]}, "number of seconds"),
        ({"zones": [YARD | {"classes": "person"}]}, "list of labels"),
        ({"lines": [GATE | {"dwell": 1}]}, "no key 'dwell'"),
        ({"lines": [GATE | {"to": [64, 0]}]}, "the same point"),
        ({"lines": [GATE] * 257}, "more than 256"),
        ({"size": [0, 0]}, "width and height"),
        ({"anchor": "top"}, '"bottom" or "center"'),
    ],
)
def test_wrong_zones_are_refused_at_the_start(zones, complaint):
    text = gstdlpack.quote(zones if isinstance(zones, str) else json.dumps(zones))
    with pytest.raises(gstdlpack.PipelineError, match=complaint):
        playing(f"dlpackzones zones={text}").start()


def test_objects_without_tracks_are_an_error(stage):
    with pytest.raises(gstdlpack.PipelineError, match="Put dlpacktrack between"):
        run(stage, walk([60] * 70), {"zones": [YARD]}, tracker="identity")


def test_a_zone_beside_the_frame_is_warned_of(stage):
    zones = next(stage.paths)
    zones.write_text(json.dumps({"lines": [GATE | {"from": [900, 0], "to": [900, 720]}]}))
    chain = f"{VIDEO} ! {stage.detector()} ! dlpacktrack ! dlpackzones zones={zones} ! fakesink"
    assert any("'gate' is outside the frame" in text for text in launch(chain).check().warnings)


def test_a_class_that_no_detector_gives_is_refused(stage):
    wrong = {"zones": [YARD | {"classes": ["persn"]}]}
    complaint = "The zone 'yard' names 'persn'.*nearest labels: .*person"
    with pytest.raises(gstdlpack.PipelineError, match=complaint):
        run(stage, walk([60]), wrong)
    with playing(f"{stage.detector()} ! dlpacktrack ! {element({})}") as pipeline:
        step(pipeline)
        with pytest.raises(ValueError, match=complaint):
            pipeline.set("zones", "zones", json.dumps(wrong))
