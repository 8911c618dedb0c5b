# dlpacktrack behind a model that gives each object an embedding: its colour.
# SPDX-License-Identifier: LGPL-2.1-or-later

import json

import numpy as np
import pytest

from support import onnx_models
from support.scenes import HEIGHT, WIDTH, Stage, playing

RED, BLUE, GREEN = (220, 30, 30), (30, 30, 220), (30, 220, 30)

pytestmark = pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning")


@pytest.fixture
def stage(device, tmp_path):
    return Stage(device, tmp_path)


def embedder(stage, kind):
    """Its 300 values are a projection of the crop's mean colour, constant, or as good as random."""
    graph = onnx_models.Graph(["batch", 3, 8, 8])
    weights = np.random.default_rng(0).normal(size=(3, 300)).astype(np.float32)
    vector = graph("MatMul", graph("ReduceMean", "image", axes=[2, 3], keepdims=0), weights)
    if kind == "noise":
        vector = graph("Sin", graph("Mul", vector, 1e5))
    elif kind != "colour":
        vector = graph("Add", graph("Mul", vector, 0.0), {"constant": 1.0, "zero": 0.0}[kind])
    model = graph.save(next(stage.paths).with_suffix(".onnx"), vector, ["batch", 300])
    return (
        f"dlpackinfer name=embedder device={stage.device} model={model} mean=0 std=1 fit=stretch"
        " regions=person postprocess=embed precision=float32"
    )


def run(stage, scenes, kind="colour", after=""):
    """`scenes` has the colour, x and y of each frame's objects. Yields the frames."""
    width, height = 12, 20
    boxes = [[[x, y, x + width, y + height, 0.9, 0] for _, x, y in scene] for scene in scenes]
    models = stage.detector(*boxes) + (f" ! {embedder(stage, kind)}" if kind else "")
    dice = np.random.default_rng(0)
    with playing(f"{models} ! dlpacktrack {after}") as pipeline:
        for number, scene in enumerate(scenes):
            image = dice.integers(0, 30, (HEIGHT, WIDTH, 3), np.uint8)
            for colour, x, y in scene:
                image[y : y + height, x : x + width] += np.uint8(colour)
            image[0, 0, 0] = number
            pipeline.push(image, format="RGB")
            yield pipeline.pull(timeout=60)
        assert not kind or "json" in after or pipeline.stats("embedder")["download-copies"] == 0


def ids_by_colour(stage, scenes, *arguments, **options):
    """The ids that each colour had, in their order. Objects that overlap are left out."""
    ids = {}
    for scene, frame in zip(scenes, list(run(stage, scenes, *arguments, **options)), strict=True):
        for colour, x, _ in scene:
            near = [each for each in frame.objects if abs(each.box[0] - x) < 12]
            if len(near) == 1 and [near[0].track] != ids.setdefault(colour, [])[-1:]:
                ids[colour].append(near[0].track)
    return ids


def hidden(seconds, returning=RED, bystander=True):
    """Red walks behind something, and `returning` comes out where no motion would predict it."""
    scenes = [[(RED, 20 + n, 20)] for n in range(20)] + [[]] * (25 * seconds)
    scenes += [[(returning, 50 - n, 30)] for n in range(5)]
    return [[*scene, (BLUE, 100, 60)] if bystander else scene for scene in scenes]


# They meet, and each goes back the way that it came.
MEETING = [[(RED, 58 - 2 * abs(n), 40), (BLUE, 58 + 2 * abs(n), 40)] for n in range(-20, 21)]
# They are hidden where they meet, so motion alone takes each for the other.
HIDDEN_MEETING = [[] if 15 < n < 26 else scene for n, scene in enumerate(MEETING)]


@pytest.mark.parametrize("bystander", [True, False])
def test_whoever_was_hidden_for_seconds_keeps_their_id(stage, bystander):
    assert ids_by_colour(stage, hidden(5, bystander=bystander))[RED] == [1]


@pytest.mark.parametrize("bystander", [True, False])
def test_a_stranger_in_their_place_does_not_get_it(stage, bystander):
    assert ids_by_colour(stage, hidden(2, GREEN, bystander))[GREEN] == [2 + bystander]


@pytest.mark.parametrize("setting", ["remember=0", "remember=0.5"])
def test_a_track_is_remembered_only_so_long(stage, setting):
    assert ids_by_colour(stage, hidden(2), after=setting)[RED] == [1, 3]


@pytest.mark.parametrize("scenes", [MEETING, HIDDEN_MEETING], ids=["seen", "hidden"])
def test_two_who_meet_keep_their_ids(stage, scenes):
    assert ids_by_colour(stage, scenes, None) == {RED: [1, 2], BLUE: [2, 1]}
    assert ids_by_colour(stage, scenes) == {RED: [1], BLUE: [2]}


@pytest.mark.parametrize("kind", ["noise", "constant", "zero"])
def test_embeddings_that_tell_nothing_change_nothing(stage, kind):
    scenes = MEETING + hidden(2, GREEN)
    assert ids_by_colour(stage, scenes, kind) == ids_by_colour(stage, scenes, None)


@pytest.mark.parametrize(
    ("after", "is_written"),
    [
        ("! dlpackjson", True),
        ("! dlpackjson tracked-embeddings=no", False),
        ("! dlpackzones zones={} ! dlpackjson", False),
        ("! dlpackzones zones={} ! dlpackjson tracked-embeddings=yes", True),
    ],
)
def test_lines_behind_zones_have_no_embeddings_unless_asked(stage, after, is_written):
    (frame,) = run(stage, MEETING[:1], after=after.replace("{}", '"{}"'))
    assert ["embedding" in each for each in json.loads(frame.data)["objects"]] == [is_written] * 2


def test_a_line_that_was_crossed_unseen_counts(stage):
    zones = next(stage.paths)
    zones.write_text('{"lines":[{"name":"gate","from":[49,0],"to":[49,96]}]}')
    frames = run(stage, hidden(3), after=f"! dlpackzones zones={zones} ! dlpackjson")
    events = [event for frame in frames for event in json.loads(frame.data).get("events", [])]
    assert [(event["direction"], event["track"]) for event in events] == [("left", 1)]


def test_whoever_is_recognised_late_is_not_counted_again(stage):
    """Red comes out half hidden, and has entered and crossed under a new id before it is known."""
    zones = next(stage.paths)
    yard = {"name": "yard", "polygon": [[47, 0], [80, 0], [80, 96], [47, 96]]}
    gate = {"name": "gate", "from": [47, 0], "to": [47, 96]}
    zones.write_text(json.dumps({"zones": [yard], "lines": [gate]}))
    back = [[(GREEN if n < 6 else RED, 30 + 3 * n, 30), (BLUE, 100, 60)] for n in range(19)]
    frames = list(run(stage, hidden(2)[:-5] + back, after=f"! dlpackzones zones={zones}"))
    events = [(each.type, each.track, each.count) for frame in frames for each in frame.events]
    assert events == [("enter", 3, 1), ("cross", 3, 1), ("exit", 1, 1)]
