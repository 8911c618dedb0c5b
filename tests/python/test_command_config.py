# The command's --config: what a file can say, and how a wrong one is refused.
# SPDX-License-Identifier: LGPL-2.1-or-later
# ruff: noqa: F811

import json
from pathlib import Path

import pytest

from gstdlpack import cli
from support import archive, brokers, cameras, onnx_models
from support.archive import video
from support.command import in_a_folder_of_its_own, model, parse, put, run  # noqa: F401

ONE_SOURCE = '[[source]]\nuri = "a.mp4"\n'


def by_stream(text):
    lines = parse(text)
    return {n: [e for e in lines if e["stream"] == n] for n in {e["stream"] for e in lines}}


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\r"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")], ids=ascii
)
def test_a_file_gives_the_lines_of_its_options(run, capfd, encoding, newline):
    put("site/a.mp4", video(5))
    onnx_models.rectangle_finder(Path("site/finder.onnx"))
    Path("site/names").write_text("square\nother\n")
    text = f"""
        model = "finder.onnx"  # beside this file
        labels = "names"
        width = {archive.WIDTH}
        height = {archive.HEIGHT}
        postprocess = "yolo"
        mean = [0, 0, 0]
        std = 1
        device = "cpu"
        track = true
        leaky = false
        keyframes-only = false
        every = 4
        {ONE_SOURCE}"""
    Path("site/c.toml").write_text(text, encoding, newline=newline)
    assert cli.main(["--config", "site/c.toml", "--every=2"]) == 0
    lines = capfd.readouterr().out
    assert lines == run("site/a.mp4", "--labels=site/names", "--track", "--every=2")[1]
    assert parse(lines)[0]["objects"][0]["label"] == "square"


def test_each_source_has_its_own_name_and_settings(run, device):
    put("a.mp4", video(5))
    Path("c.toml").write_text(f"""
        threshold = 0.9
        {ONE_SOURCE}name = 'the "door"'
        threshold = 0.3
        start = 0.08
        {ONE_SOURCE}name = "yard"
        {ONE_SOURCE}name = "quiet"
        only = "objects"
    """)
    status, text, said = run("--config=c.toml", device=device)
    found = {n: [(e["frame"], len(e["objects"])) for e in v] for n, v in by_stream(text).items()}
    expected = {'the "door"': [(2, 1), (3, 1), (4, 1)], "yard": [(n, 0) for n in range(5)]}
    assert (status, found) == (0, expected), said


def test_tables_of_models_are_a_cascade(capfd):
    put("a.mp4", video(5))
    onnx_models.rectangle_finder(Path("finder.onnx"))
    onnx_models.constant(Path("kind.onnx"), [[0.2, 0.8]], width=8, height=8)
    first = "\n".join(f"{name} = {json.dumps(value)}" for name, value in archive.SETTINGS.items())
    Path("c.toml").write_text(f"""device = "cpu"
        [[model]]\npath = "finder.onnx"\n{first}
        [[model]]\npath = "kind.onnx"\nregions = "*"\npostprocess = "classify"\ntop-k = 1
        {ONE_SOURCE}""")
    assert cli.main(["--config=c.toml"]) == 0
    for line in parse(capfd.readouterr().out):
        assert [each["label"] for each in line["objects"][0]["classes"]] == ["1"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "# treshold = 1\n\ntreshold = 0.5",
            "line 3: There is no key 'treshold' here. The nearest is 'threshold'",
        ),
        (
            "\n[[sources]]\nuri = 'a'",
            "line 2: There is no key 'sources' here. The nearest is 'source'",
        ),
        (
            f"{ONE_SOURCE}{ONE_SOURCE}max_fps = 1",
            "line 5: There is no key 'max_fps' here. The nearest is 'max-fps'",
        ),
        (
            "source = [\n{uri = 'a'},\n{url = 'b'}]",
            "line 3: There is no key 'url' here. The nearest is 'uri'",
        ),
        (f"{ONE_SOURCE}every = 1\n{ONE_SOURCE}every = 0", "line 6: '0' is not a value of --every"),
        (f"{ONE_SOURCE}output = 'x'", "line 3: 'output' is not for one source"),
        (f"{ONE_SOURCE}top-k = 2", "line 2: --top-k has no effect"),
        (f"{ONE_SOURCE}name = 'x'\n{ONE_SOURCE}name = 'x'", "line 5: Two sources are called 'x'"),
        (f"{ONE_SOURCE}overlay-blur = '*'", "line 2: the --overlay- options need"),
        ("[[source]]\nname = 'x'", "line 2: This source has no 'uri'"),
        ("[source]\nuri = 'x'", "line 1: Begin each source with the line '[[source]]'"),
        ("[[source]]\nuri = '${UNSET}'", "line 2: The environment has no variable 'UNSET'"),
        ("[[model]]\nmodel = 'x'", "line 2: There is no key 'model' here. The nearest is 'path'"),
        ("track = 'yes'", "line 1: 'track' is true or false"),
        ("classes = {car = 0.5}", "line 1: 'classes' takes a text or a number"),
        ("\nmetrics = 'everywhere'", "line 2: argument --metrics: give a port"),
        (
            "output = 'http://me:s3cret@127.0.0.1/x'",
            "line 1: argument -o/--output: it takes a path",
        ),
        ("\n\nthreshold = ", "at end of document"),
        ("\nuri = rtsp://me:s3cret@127.0.0.1/\n", "line 2"),
        (f"{ONE_SOURCE}[[source.zones]]\nname = 'a'\npolygone = []", "line 5: "),
        (f"{ONE_SOURCE}anchor = 'center'", "line 3: 'anchor' is about this source's own zones"),
        ("uri = 'a.mp4'", "line 1: 'uri' is for one source"),
        (f"anchor = 'center'\n{ONE_SOURCE}zones = 'z'", "line 1: 'anchor' does not apply to files"),
        (f"{ONE_SOURCE}zones = 'z'\nlines = []", "line 4: 'lines' cannot be added to a file"),
        (f"{ONE_SOURCE}[source.zones]\nname = 'a'", "line 3: Begin each with the line '[[source.z"),
        (f"{ONE_SOURCE}lines = [{{name = '${{UNSET}}'}}]", "line 3: The environment has no"),
        ("[[camera]]\nuri = 'a'", "The nearest is 'source'"),
        ("", "has no source"),
    ],
)
def test_a_wrong_file_is_refused_with_its_line(run, text, cause):
    Path("c.toml").write_text(text)
    status, lines, said = run("--config=c.toml")
    assert (status, lines) == (2, "") and cause in said and said.count("\n") == 1, said
    assert "s3cret" not in said and "dlpackinfer" not in said


def test_what_is_no_configuration_is_refused(run):
    Path("ansi").write_bytes("track = true\n# Hof Süd\n".encode("cp1252"))
    faults = {"gone": "Cannot read", "/dev/zero": "over 4 MB", video(5): "TOML"}
    for path, cause in (faults | {"ansi": "line 2: wrong encoding"}).items():
        status, _, said = run("--config", path)
        assert status == 2 and cause in said


def test_secrets_come_from_the_environment_and_are_never_shown(run, monkeypatch):
    monkeypatch.setenv("PASSWORD", "s3cret@/#?%41")
    monkeypatch.setenv("TOKEN", "s3cret-token")
    asked = []

    def respond(handler):
        asked.append(handler.path)
        handler.send_error(404)

    with cameras.http_server(respond, login="me:s3cret@/#?%41") as address:
        uri = f"http://me:${{PASSWORD}}@{address}/${{TOKEN}}/a.mp4"
        Path("c.toml").write_text(f"[[source]]\nuri = '{uri}'")
        status, _, said = run("--config=c.toml")
    assert asked[0] == "/s3cret-token/a.mp4"
    assert status == 1 and "/***/a.mp4" in said and "s3cret" not in said


@pytest.mark.parametrize("start", ["", " rtsp:/", "mqtt:/"])
def test_a_mistyped_uri_is_no_path_and_keeps_its_secret(run, monkeypatch, start):
    monkeypatch.setenv("PASSWORD", "s3cret/x")
    put("site/a.mp4", video(5))
    uri = f"'{start}me:${{PASSWORD}}@{cameras.HOST}:1/live'"
    for text, expected in [(f"[[source]]\nuri = {uri}", 1), (f"output = {uri}\n{ONE_SOURCE}", 2)]:
        Path("site/c.toml").write_text(text)
        status, _, said = run("--config=site/c.toml")
        assert status == expected and "s3cret" not in said, said


def test_paths_begin_at_home_or_beside_the_file(run, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    put("my site/a.mp4", video(5))
    Path("my site/c.toml").write_text(f"snapshots = '~/shots'\n{ONE_SOURCE}")
    status, _, said = run("--config=my site/c.toml")
    assert status == 0 and Path("home/shots").is_dir() and "no source has zones" in said
    with brokers.Mosquitto(tmp_path, tls=True) as broker:
        put("my site/ca.pem", broker.certificate)
        uri = broker.uri("t", ca_file="ca.pem")
        Path("my site/c.toml").write_text(f"output = '{uri}'\n{ONE_SOURCE}")
        assert run("--config=my site/c.toml")[0] == 0


@pytest.mark.parametrize("typo", ["flie:///a.mp4", "gone.mp4"])
def test_resume_goes_on_after_a_source_that_could_not_be_opened(run, typo):
    put("a.mp4", video(5))
    Path("c.toml").write_text(f"output = 'lines'\n[[source]]\nuri = '{typo}'\n{ONE_SOURCE}")
    assert run("--config=c.toml")[0] == 1
    lines = Path("lines").read_text().splitlines(True)
    down = next(line for line in lines if '"down"' in line)
    frames = [line for line in lines if line != down]
    Path("c.toml").write_text(f"output = 'lines'\n{ONE_SOURCE}")
    Path("lines").write_text("".join([*frames[:2], down, frames[2][:20]]))
    assert run("--config=c.toml", "--resume")[0] == 0
    assert Path("lines").read_text() == "".join([*frames[:2], down, *frames[2:]])
    up = {"stream": "a.mp4", "time": "2026-03-01T17:04:05.250Z", "events": [{"type": "up"}]}
    Path("lines").write_text(json.dumps(up, separators=(",", ":")) + "\n")
    assert "is a camera" in run("--config=c.toml", "--resume")[2]


def test_resume_knows_each_source_s_settings(run):
    put("a.mp4", video(5))
    Path("c.toml").write_text(f"output = 'lines'\n{ONE_SOURCE}threshold = 0.3")
    assert run("--config=c.toml")[0] == 0
    Path("c.toml").write_text(f"output = 'lines'\n{ONE_SOURCE}threshold = 0.9")
    assert "differs in --config" in run("--config=c.toml", "--resume")[2]
    Path("c.toml").write_text(
        f"output = 'lines'\n{ONE_SOURCE}threshold = 0.3\n{ONE_SOURCE}name = 'b'"
    )
    assert run("--config=c.toml", "--resume")[0] == 0
    assert [line["stream"] for line in parse(Path("lines").read_text())] == ["a.mp4"] * 5 + [
        "b"
    ] * 5
