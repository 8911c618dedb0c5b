# The command with several models.
# SPDX-License-Identifier: LGPL-2.1-or-later
# ruff: noqa: F811

from pathlib import Path

import pytest

import gstdlpack
from gstdlpack import cli
from support import archive, media, onnx_models
from support.archive import video
from support.command import frames_of, in_a_folder_of_its_own, model, parse, put, run  # noqa: F401


def second(*words, head="classify"):
    """A model that gives the mean of red, green and blue."""
    graph = onnx_models.Graph(["batch", 3, 8, 8])
    graph.save("means.onnx", graph("ReduceMean", "image", axes=[2, 3], keepdims=0), ["batch", 3])
    return ["-m", "means.onnx", f"--postprocess={head}", "--mean=0", "--std=1", *words]


def long_video():
    looped = ["-stream_loop", -1, "-i", video(20), "-frames:v", 800, "-c:v", "libx264", "-g", 13]
    return put("long.mp4", media.ffmpeg("cascade.mp4", *looped))


@pytest.fixture
def opened(monkeypatch):
    """The `start` of each stream."""
    starts, add = [], gstdlpack.Streams.add

    def note(self, name, uri, *settings, **source):
        add(self, name, uri, *settings, **source)
        starts.append(source.get("start", 0))

    monkeypatch.setattr(gstdlpack.Streams, "add", note)
    return starts


def test_options_belong_to_the_model_that_they_follow(run, device):
    Path("things").write_text("square\nother\n")
    Path("colours").write_text("red\ngreen\nblue\n")
    colours = second("--regions=square", "--labels=colours", "--top-k=2", "--activation=none")
    status, text, said = run("--labels=things", video(5), *colours, device=device)
    assert status == 0, said
    for number, line in enumerate(parse(text)):
        (found,) = line["objects"]
        assert (found["label"], found["box"]) == ("square", archive.box_of(number, 40))
        assert [each["label"] for each in found["classes"]] == ["red", "blue"]
        assert [each["score"] for each in found["classes"]] == pytest.approx([1, 0.5], abs=0.05)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--iou=0.3", "'means.onnx': --iou has no effect"),
        ("--top-k=1 --top-k=2", "--top-k is given twice"),
        ("--device=cpu --device=cuda", "--device is given twice"),
        ("--labels=gone", "'means.onnx': "),
        ("-m gone.onnx", "error: The model 'gone.onnx' cannot be read"),
        ("-m means.onnx --postprocess=classify --mean=0 --std=1", "--model is given twice"),
    ],
)
def test_a_refusal_names_its_model(run, words, cause):
    status, text, said = run(video(5), *second(*words.split()))
    assert (status, text) == (2, "") and cause in said and "dlpackinfer" not in said, said


def test_regions_need_a_detector_before_them(capfd):
    status = cli.main([*second(), *second("--regions=*"), "--device=cpu", str(video(5))])
    assert status == 2 and "--regions has no boxes to work on" in capfd.readouterr().err


def test_only_objects_needs_a_detector(capfd):
    status = cli.main([*second(), "--only=objects", "--device=cpu", str(video(5))])
    assert status == 2 and "--only objects would leave no line" in capfd.readouterr().err


def test_a_later_model_s_failure_and_warnings_name_it(run):
    Path("bad.py").write_text("def run(images):\n    raise ValueError('no')\n")
    words = ["-m", "bad.py:run", "--width=8", "--height=8", "--postprocess=classify"]
    status, _, said = run(video(5), *words)
    assert status == 1 and "warning: 'bad.py:run': " in said
    assert "bad.py" in said.partition("error: ")[2] and "dlpackinfer" not in said


def test_a_blur_hides_what_a_cascade_classifies(run, device):
    words = [*second("--regions=*", "--every=3"), "--overlay-blur=*", "--video=out.mp4", "-o-"]
    status, text, said = run(video(5), *words, "--track", device=device)
    assert status == 0 and "--every is set aside" in said
    assert all(line["objects"][0]["classes"] for line in parse(text))
    for number, frame in enumerate(frames_of("out.mp4")):
        # Blue falls from 255 to 0 in the middle of the square.
        blue = frame[56, 4 * number : 4 * number + 32, 0].astype(int)
        assert blue[13] - blue[18] < 170


@pytest.mark.parametrize(
    ("words", "is_cut"), [("--top-k=1", True), ("--every=3", False), ("--track", False)]
)
def test_a_cascade_is_cut_only_where_that_changes_no_line(run, opened, words, is_cut):
    words = [long_video(), "--every=2", *second("--regions=*", words)]
    status, text, _ = run(*words, "--max-open=4")
    assert status == 0 and any(opened) == is_cut
    assert not is_cut or text == run(*words, "--max-open=1")[1]


def test_resume_knows_the_later_models(run):
    words = [video(20), "-o", "lines", *second("--regions=*", "--every=3")]
    assert run(*words)[0] == 0
    whole = Path("lines").read_bytes()
    Path("lines").write_bytes(whole[: len(whole) // 2])
    status, _, said = run(*words, "--top-k=1", "--resume")
    assert status == 2 and "differs in --top-k of model 2" in said
    assert run(*words, "--resume")[0] == 0 and Path("lines").read_bytes() == whole


COUNTER = """
import pathlib
import numpy as np

def run(images):
    images = np.from_dlpack(images)
    with open(pathlib.Path(__file__).with_suffix(".count"), "a") as count:
        count.write("x" * len(images))
    return images.mean(axis=(2, 3))
"""


def test_a_classifier_keeps_its_answers_and_an_embedder_sees_every_object(run):
    words = []
    for head in ("classify", "embed"):
        Path(f"{head}.py").write_text(COUNTER)
        words += ["-m", f"{head}.py:run", "--width=8", "--height=8", f"--postprocess={head}"]
        words += ["--regions=*", *(["--reclassify-interval=8"] if head == "classify" else [])]
    status, text, said = run(video(20), *words, "--track")
    assert status == 0, said
    objects = [line["objects"][0] for line in parse(text)]
    assert all(each["classes"] and each["embedding"] and each["track"] == 1 for each in objects)
    assert len(Path("classify.count").read_text()) <= 4
    assert len(Path("embed.count").read_text()) == 20

    status, _, said = run(video(20), *words)
    assert status == 2 and "--reclassify-interval applies only" in said


def test_classes_and_min_size_choose_the_objects(run):
    Path("names").write_text("square\nother\n")
    for option, count in [("--classes=square", 1), ("--classes=other", 0), ("--min-size=33", 0)]:
        status, text, _ = run(video(5), "--labels=names", option)
        assert status == 0 and {len(line["objects"]) for line in parse(text)} == {count}
    for words, cause in [
        ("--classes=sqare", "square"),
        ("--classes=other --overlay-blur=square --video=out.mp4", "--overlay-blur names 'square'"),
        (" ".join(second("--regions=sqare")), "'means.onnx': --regions names 'sqare'"),
    ]:
        status, _, said = run(video(5), "--labels=names", *words.split())
        assert status == 2 and cause in said, said


def test_a_model_of_clips_reads_a_file_through_even_to_resume(run, opened):
    graph = onnx_models.Graph(["batch", 4, 3, 8, 8])
    first = graph("Gather", graph("Gather", "image", 0, axis=1), 0, axis=1)
    graph.save("clips.onnx", graph("ReduceMean", first, axes=[1], keepdims=0), ["batch", 8])
    words = ["--model", "clips.onnx", "--postprocess=classify", "--activation=none", "--top-k=1"]
    words = [*words, "--clip-step=3", "--device=cpu", long_video(), "--max-open=4", "-o", "lines"]
    assert cli.main(words) == 0
    whole = Path("lines").read_text()
    assert [line["frame"] for line in parse(whole) if line["inferred"]] == [*range(3, 800, 3)]
    Path("lines").write_text(whole[: len(whole) * 3 // 4])
    assert cli.main([*words, "--resume"]) == 0
    assert Path("lines").read_text() == whole and opened == [0, 0]
