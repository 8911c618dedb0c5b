# What the command refuses before it starts, and the words that it uses.
# SPDX-License-Identifier: LGPL-2.1-or-later
# ruff: noqa: F811

import os
import re
import subprocess
from pathlib import Path

import pytest

from gstdlpack import cli
from support import archive, cameras, onnx_models
from support.archive import video
from support.command import SETTINGS, files, in_a_folder_of_its_own, model, put, run, start  # noqa: F401


def assert_refused(result, cause):
    status, lines, said = result
    assert (status, lines) == (2, "") and cause in said and said.count("\n") == 1, said
    assert not [*Path().glob("out*"), *Path().glob("*:"), *Path().glob("-")]
    assert not re.search(r"dlpack[a-z]|s3cret|`", said), said


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("-o out1 --output out2", "--output is given twice"),
        ("--video out1.mp4 --video out2.mp4", "--video is given twice"),
        ("--list a --list b", "--list is given twice"),
        ("--video out.mp4 --overlay-blur 0 --overlay-blur 1", "commas between the labels"),
        ("--threshold 0.2 --threshold=0.3", "--threshold is given twice"),
        ("--keyframes-only --no-keyframes-only", "--keyframes-only is given twice"),
        ("--no-progress --progress", "--progress is given twice"),
        ("--max-open 1 --max-open 2", "--max-open is given twice"),
        ("-o amqp://me:s3cret@{closed}/topic", "not a URI"),
        ("-o file:///{here}/out", "not a URI"),
        ("--video rtsp://{closed}/live?jwt=s3cret", "not a URI"),
        ("-o rtsp://{closed}/live.mp4", "not a URI"),
        ("-o rtsp:/{closed}/live", "not a URI"),
        ("-o mqtt//me:s3cret@{closed}/topic", "begins with mqtt://"),
        ("-o mqtt/me:s3cret@{closed}/topic", "begins with mqtt://"),
        ("-o kafka;//{closed}/topic", "begins with mqtt://"),
        ("--video -", "standard output"),
        ("--video=", "empty"),
        ("-o out1.mp4 --video out2.mp4", "names a video"),
        ("--video out.mp4 --overlay-blur=", "names no label"),
        ("--regions car", "needs a model before"),
        ("--inputs image=image", "needs a model before"),
        ("--attach-tensors always", "no effect"),
        ("--video {closed}/live", "server's address"),
        ("-o me:s3cret@{closed}/live", "server's address"),
        ("--transport udp", "--transport affects only live sources"),
        ("--retries 2", "--retries affects only live sources"),
        ("--start 2 --end 0:01", "--end must be after --start"),
        ("--start 1:90", "MM:SS"),
        ("--resume", "Give --output a file"),
        ("--stop-after 1", "only live sources"),
        ("-o out/lines --top-k 2", "--top-k has no effect with --postprocess yolo"),
        (
            "-o out/lines --crop-fraction 0.5",
            "--crop-fraction has no effect with this fit. Set --fit crop",
        ),
        ("-o out/lines --threshold 2", "not a value of --threshold"),
        ("--labels http://{closed}/names?jwt=s3cret&p=s3cret", "Set --labels"),
        ("--fit srt://{closed}?streamid=s3cret", "letterbox"),
        ("--model gone.onnx", "error: The model 'gone.onnx' cannot be read"),
    ],
)
def test_what_could_not_work_as_typed_is_refused(run, words, cause):
    with cameras.reserve_port() as holder:
        words = words.format(closed="{}:{}".format(*holder.getsockname()), here=Path.cwd())
        assert_refused(run(video(5), *words.split()), cause)


def test_a_value_may_be_repeated(run):
    assert run(video(5), "--threshold=0.5", "--threshold", "0.5")[0] == 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("-o out/lines", "Set --postprocess to classify"),
        ("--video out/ --postprocess none", "there would be no results"),
        ("--postprocess classify --track", "no boxes to track"),
        ("--postprocess classify --iou 0.3", "--iou has no effect"),
        ("--postprocess classify --video out/ --overlay-blur 0", "no boxes to blur"),
        ("--postprocess embed --video out/", "nothing to draw"),
    ],
)
def test_a_model_that_cannot_give_what_is_asked_for_is_refused(capfd, words, cause):
    graph = onnx_models.Graph(["batch", 3, 8, 8])
    graph.save("means.onnx", graph("ReduceMean", "image", axes=[2, 3], keepdims=0), ["batch", 3])
    status = cli.main(["-m", "means.onnx", "--device=cpu", str(video(5)), *words.split()])
    assert_refused((status, *capfd.readouterr()), cause)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--overlay-blur square,persn --labels names", "--overlay-blur names 'persn'"),
        ("--overlay-blur person", "Set --labels"),
    ],
)
def test_a_blur_of_a_label_that_the_model_lacks_is_refused(run, device, words, cause):
    Path("names").write_text("square\nperson\n")
    assert_refused(run(video(5), "--video", "out/", *words.split(), device=device), cause)


def test_iou_is_refused_for_finished_boxes(capfd):
    onnx_models.constant(Path("final.onnx"), [[[2, 2, 6, 6, 0.9, 0]]], width=8, height=8)
    words = ["-m", "final.onnx", "--device=cpu", "--postprocess=yolo", "--iou=0.1", str(video(5))]
    assert_refused((cli.main(words), *capfd.readouterr()), "--iou has no effect")
    assert cli.main([*words, "--tiles=2x1"]) == 0


def test_messages_speak_of_options_and_leave_the_user_s_words_alone(run):
    names = ["Set labels `uri` dlpackinfer2 fit=crop.mp4", "it's' max-batch=1 on dlpackurisrc.mp4"]
    status, _, said = run(*names)
    assert status == 1
    for name in names:
        assert f"'{name}': there is no such file. Check the path, which is relative" in said

    failure = "Set labels, or max-batch=1 for dlpackinfer"
    Path("model.py").write_text(f"def find(images):\n    raise ValueError('{failure}')\n")
    status, _, said = run("--model", "model.py:find", video(5))
    assert status == 1 and f"ValueError: {failure}" in said


def test_warnings_speak_of_options(model, capfd):
    size = [f"--width={archive.WIDTH}", f"--height={archive.HEIGHT}"]
    assert cli.main([*model[:2], *size, "--postprocess=yolo", "--device=cpu", str(video(5))]) == 0
    said = capfd.readouterr().err
    assert said.count("set --scale, --mean and --std.") == 1 and "so --channels rgb" in said


def test_a_mistyped_uri_s_secrets_name_no_file(run):
    Path("out").mkdir()
    Path("out/live?jwt=s3cret.mp4").touch()
    status, _, said = run("http:/camera/live?jwt=s3cret", "--video=out")
    assert status == 1 and "no such file" in said and "s3cret" not in said


@pytest.mark.parametrize("producer", [["cat", "/dev/zero"], ["yes"]])
def test_an_endless_list_is_refused(start, producer):
    with subprocess.Popen(producer, stdout=subprocess.PIPE) as endless:
        limited = ["prlimit", f"--data={4 << 30}"]
        process = start("--list=-", stdin=endless.stdout, before=limited)
        endless.stdout.close()
        assert process.wait(60) == 2 and b"1,000,000 lines or 128 MB" in process.stderr.read()


def closing(redirections):
    return ["sh", "-c", f'exec "$@" {redirections}', "sh"]


def test_closed_standard_streams(start):
    for words, closed, cause in [([video(5)], ">&-", b"output"), (["--list=-"], "<&-", b"input")]:
        process = start(*words, before=closing(closed))
        assert process.wait(30) == 2 and b"Standard %s is closed" % cause in process.stderr.read()

    assert start(video(5), "gone.mp4", "-o", "lines", before=closing("<&- >&- 2>&-")).wait(30) == 1
    quiet = start(video(5), "gone.mp4", before=closing("2>&-"))
    assert quiet.communicate(timeout=30)[0] == Path("lines").read_bytes()
    assert len(Path("lines").read_text().splitlines()) == 5


def test_messages_that_nobody_reads_do_not_end_the_run(start):
    reader, writer = os.pipe()
    os.close(reader)
    process = start("gone.mp4", video(5), "-o", "lines", stderr=writer)
    os.close(writer)
    assert (process.wait(30), files()) == (1, ["lines"])
