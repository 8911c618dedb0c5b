# Running the gst-dlpack command. A test module gets the fixtures by importing them.
# SPDX-License-Identifier: LGPL-2.1-or-later

import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import pytest

from gstdlpack import cli
from support import archive, onnx_models

SETTINGS = [f"--{name}={value}" for name, value in archive.SETTINGS.items()]
COMMAND = [sys.executable, "-m", "gstdlpack"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    finder = onnx_models.rectangle_finder(tmp_path_factory.mktemp("command") / "finder.onnx")
    return ["--model", str(finder), *SETTINGS]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(model, capfd):
    """In this process, which is quicker. Gives the status, the output and the messages."""

    def run(*words, device="cpu"):
        words = [*map(str, words)]
        words += [] if "--device" in words else ["--device", device]
        try:
            status = cli.main([*(SETTINGS if "--model" in words else model), *words])
        except SystemExit as end:
            status = end.code
        return status, *capfd.readouterr()

    return run


def parse(text):
    return [json.loads(line) for line in text.splitlines()]


def put(name, source):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return shutil.copy(source, name)


def files():
    return sorted(str(path) for path in Path().rglob("*") if path.is_file())


def frames_of(path):
    capture, frames = cv2.VideoCapture(str(path)), []
    while capture.grab():
        frames.append(capture.retrieve()[1])
    return frames


@pytest.fixture
def start(model):
    started = []

    def start(*words, before=(), **options):
        command = [*before, *COMMAND, *model, "--device=cpu", *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(command, **(pipes | options)))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
