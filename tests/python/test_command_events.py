# The command's --zones, --only and --snapshots.
# SPDX-License-Identifier: LGPL-2.1-or-later
# ruff: noqa: F811

import json
from pathlib import Path

import cv2
import numpy as np
import pytest

import gstdlpack
from gstdlpack._inputs import Input
from gstdlpack._lines import Lines
from gstdlpack._parts import Job
from support import archive, service
from support.archive import video
from support.command import frames_of, in_a_folder_of_its_own, model, parse, put, run  # noqa: F401

# The square stands at x = 4 * frame + 16.
GATES = {"lines": [{"name": f"gate {x}", "from": [x, 0], "to": [x, 144]} for x in (42, 66)]}
ZONES = f"--zones={json.dumps(GATES)}"


def test_only_keeps_the_lines_that_dlpackjson_would(run, model, capfd):
    Path("zones.json").write_text(json.dumps(GATES))
    settings = " ".join(word.removeprefix("--") for word in model[2:])
    blinking = archive.MODEL.replace("0.9, 0", "0.9 * (columns.min() != 8), 0")
    Path("blinking.py").write_text(blinking)
    head = f"dlpackurisrc uri={put('a.mp4', video(20))} device=cpu ! dlpackinfer device=cpu"
    head += f" model=blinking.py:find {settings} ! dlpacktrack ! dlpackzones zones=zones.json"
    for only, count in [("all", 20), ("objects", 19), ("events", 2)]:
        with gstdlpack.Pipeline(f"{head} ! dlpackjson only={only} ! appsink") as pipeline:
            expected = [frame.data.decode() for frame in pipeline]
        capfd.readouterr()
        words = ["--model", "blinking.py:find", "a.mp4", "--zones=zones.json", "--only", only]
        status, text, said = run(*words, "--max-open=4")
        assert (status, text, len(expected)) == (0, "".join(expected), count)
        assert "20 frames" in said


def test_a_line_tells_of_the_drops_of_those_left_out():
    job, lines = Job(Input("a", "a"), 0, only="objects"), Lines(None, None, False)
    with open("lines", "wb") as file:
        lines.descriptor = file.fileno()
        for dropped, objects in [(2, ""), (3, "{}"), (4, ""), (0, "{}"), (0, "{}")]:
            told = f',"dropped":{dropped}' if dropped else ""
            lines.take(job, f'{{"stream":"a"{told},"width":1,"objects":[{objects}]}}\n'.encode())
    assert [line.get("dropped") for line in service.read_lines("lines")] == [5, 4, None]


def test_resume_with_only_gives_each_event_once(run):
    put("a.mp4", video(20)), put("b.mp4", video(20))
    words = ["a.mp4", "b.mp4", ZONES, "--only=events", "--max-open=1", "-o", "lines"]
    assert run(*words)[0] == 0
    whole = Path("lines").read_text()
    Path("lines").write_text("".join(whole.splitlines(True)[:3]))
    status, _, said = run(*words, "--resume")
    assert (status, Path("lines").read_text()) == (0, whole) and "1 of 2 inputs finished" in said


def test_the_exits_at_a_file_s_end_are_no_frame(run):
    whole = {"zones": [{"name": "all", "polygon": [[0, 0], [192, 0], [192, 144], [0, 144]]}]}
    words = [put("a.mp4", video(5)), put("b.mp4", video(5)), f"--zones={json.dumps(whole)}"]
    words += ["--exit-at-end", "--max-open=1", "-o", "lines"]
    status, _, said = run(*words)
    text = Path("lines").read_text()
    assert status == 0 and "10 frames" in said
    assert [line.get("frame") for line in parse(text)] == [*range(5), None] * 2
    Path("lines").write_text("".join(text.splitlines(True)[:8]))
    status, _, said = run(*words, "--resume")
    assert (status, Path("lines").read_text()) == (0, text) and "1 of 2 inputs finished" in said


@pytest.mark.parametrize("also", [[], ["--video=out.mp4", "-o-"]])
def test_each_event_names_a_picture_of_its_frame(run, device, also):
    words = [video(20), ZONES, "--snapshots=shots", "--overlay-show=none", *also]
    status, text, said = run(*words, device=device)
    lines = [line for line in parse(text) if "events" in line]
    assert (status, len(lines), len(parse(text))) == (0, 2, 20) and "warning" not in said, said
    named = [Path(line["events"][0].pop("snapshot")) for line in lines]
    assert sorted(Path("shots").absolute().iterdir()) == named
    assert lines == parse(run(video(20), ZONES, "--only=events", device=device)[1])
    for line, path in zip(lines, named, strict=True):
        picture = cv2.imread(str(path)).astype(int)
        errors = [np.abs(picture - frame).mean() for frame in frames_of(video(20))]
        assert np.argmin(errors) == line["frame"] and min(errors) < 3


def test_a_snapshot_is_blurred_and_only_its_frame_is_copied(run, device):
    counts = [gstdlpack.copy_stats()["copies"]]
    assert run(video(20), ZONES, device=device)[0] == 0
    counts.append(gstdlpack.copy_stats()["copies"])
    words = [video(20), ZONES, "--snapshots=shots", "--only=events", "--overlay-blur=*"]
    status, text, _ = run(*words, "--overlay-show=none", device=device)
    assert status == 0 and len(parse(text)) == 2
    # On a GPU, one to draw on and one to download.
    plain, with_snapshots = np.diff([*counts, gstdlpack.copy_stats()["copies"]])
    assert with_snapshots - plain <= 2 * (1 if device == "cpu" else 2)
    for line in parse(text):
        left = 4 * line["frame"]
        sharp, blurred = (
            frames_of(video(20))[line["frame"]],
            cv2.imread(line["events"][0]["snapshot"]),
        )
        # Blue falls from 255 to 0 in the middle of the square.
        falls = [
            int(each[56, left + 13, 0]) - int(each[56, left + 18, 0]) for each in (sharp, blurred)
        ]
        assert falls[0] > 200 and falls[1] < 170


def test_a_snapshot_is_an_ordinary_jpeg_with_the_frame_s_colours(run):
    words = [video(20), ZONES, "--snapshots=shots", "--only=events", "--overlay-show=none"]
    line = parse(run(*words)[1])[0]
    path = line["events"][0]["snapshot"]
    # One in RGB has Adobe's marker here, and fills the folder much sooner.
    assert Path(path).read_bytes()[6:10] == b"JFIF"
    frame, picture = frames_of(video(20))[line["frame"]].astype(int), cv2.imread(path)
    left = 4 * line["frame"]
    for place in [(2, 2), (56, left + 8), (56, left + 24)]:
        assert abs(picture[place] - frame[place]).max() <= 8


def test_the_oldest_snapshots_go_and_no_other_file(run):
    words = [video(20), ZONES, "--snapshots=shots", "--only=events"]
    first = [Path(line["events"][0]["snapshot"]) for line in parse(run(*words)[1])]
    Path("shots/holiday.jpg").write_bytes(bytes(100_000))
    room = (first[0].stat().st_size + 2 * first[1].stat().st_size) / 1e6
    status, text, _ = run(*words, f"--snapshots-max-size={room + 1e-5}")
    second = [Path(line["events"][0]["snapshot"]) for line in parse(text)]
    kept = {*Path("shots").absolute().iterdir()}
    assert status == 0 and kept == {first[1], *second, Path("shots/holiday.jpg").absolute()}

    status, text, said = run(*words, "--snapshots-max-size=0.0001")
    assert (
        status == 1 and "2 snapshots could not be saved" in said and said.count("Cannot save") == 1
    )
    assert ["snapshot" in line["events"][0] for line in parse(text)] == [False, False]


def test_sources_have_their_own_zones(run):
    Path("gates.json").write_text(json.dumps(GATES))
    own = {"inline": {"lines": GATES["lines"][1:]}, "file": {"zones": "gates.json"}, "none": {}}
    sources = {name: {"uri": video(20), **each} for name, each in own.items()}
    service.write_config("c.toml", {"only": "events"}, sources)
    status, text, said = run("--config=c.toml")
    found = sorted((line["stream"], line["events"][0]["name"]) for line in parse(text))
    assert found == [("file", "gate 42"), ("file", "gate 66"), ("inline", "gate 66")]
    assert status == 0, said


def test_a_source_s_own_shapes_have_the_common_scale(run):
    gate = {"name": "gate", "from": [42 / archive.WIDTH, 0], "to": [42 / archive.WIDTH, 1]}
    in_pixels = {"lines": GATES["lines"][:1], "normalized": False}
    sources = {"common": {"lines": [gate]}, "own": in_pixels}
    sources = {name: {"uri": video(20), **each} for name, each in sources.items()}
    service.write_config("c.toml", {"only": "events", "normalized": True}, sources)
    frames = {line["stream"]: line["frame"] for line in parse(run("--config=c.toml")[1])}
    assert frames["common"] == frames["own"]


def test_zones_that_break_during_the_run_fail_only_their_source(run):
    Path("zones.json").write_text(json.dumps(GATES))
    breaking = "import pathlib\ndef run(images):\n    pathlib.Path('zones.json').write_text('{')\n"
    Path("breaking.py").write_text(f"{archive.MODEL}\n{breaking}    return find(images)\n")
    own = {"first": {}, "broken": {"zones": "zones.json"}, "last": {}}
    sources = {name: {"uri": video(5), **each} for name, each in own.items()}
    service.write_config("c.toml", {"max-open": 1}, sources)
    status, text, said = run("--config=c.toml", "--model", "breaking.py:run")
    assert [line["stream"] for line in parse(text)] == ["first"] * 5 + ["last"] * 5
    assert status == 1 and "error: 'broken': " in said


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--only=events"], "--only events needs --zones"),
        (["--snapshots=out"], "--snapshots needs --zones"),
        (["--snapshots-max-size=1"], "needs --snapshots"),
        (["--tracked-embeddings"], "needs --track"),
        ([ZONES, "--snapshots=out", "--video=out.mp4"], "Give --output"),
        (["--zones=gone.json"], "gone.json"),
        (['--zones={"zones":[{"name":"a","polygon":[[0,0],[9,0],[9,9]],"classes":["x"]}]}'], "'x'"),
        ([ZONES, "--snapshots=out", "--overlay-blur=person"], "--overlay-blur names 'person'"),
        ([ZONES, "--snapshots=/dev/null/out"], "Give --snapshots another folder"),
        (["--metrics=70000"], "give a port"),
        (["-o", "mqtt://127.0.0.1:1/a", "--resume"], "a broker's messages"),
    ],
)
def test_what_could_give_no_event_is_refused(run, words, cause):
    status, text, said = run(video(5), *words)
    assert (status, text) == (2, "") and cause in said and "dlpackzones" not in said, said
    assert not [*Path().glob("out*")]
