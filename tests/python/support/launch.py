# Runs gst-launch-1.0 as a user would, and sorts what it prints.
# SPDX-License-Identifier: LGPL-2.1-or-later

import dataclasses
import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
import time

import pytest

_POLL_SECONDS = 2
_REPORT = r"^{}: from element [^\n]*?: (.*?)(?=^Additional debug info:|^ERROR: |^Got message |\Z)"
_PARSE_ERROR = r"^(?:WARNING: erroneous pipeline|ERROR: pipeline could not be constructed): (.*)"
_ELEMENT_MESSAGE = r'Got message #\d+ from element "([^"]*)" \(element\): ([\w/-]+)(.*)'
_FIELD = r', ([\w-]+)=\((\w+)\)("(?:\\.|[^"\\])*"|<.*?>|\{.*?\}|[^,;]*)'


@dataclasses.dataclass
class Result:
    returncode: int
    output: bytes  # What `fdsink` wrote.
    log: str  # What gst-launch-1.0 printed, bus messages included.
    stderr: str

    @property
    def lines(self):
        """The output as JSON, one value for each line."""
        return [json.loads(line) for line in self.output.splitlines()]

    @property
    def errors(self):
        """The text of each bus error, or of the error in parsing the description."""
        return _reports("ERROR", self.stderr) + re.findall(_PARSE_ERROR, self.stderr, re.M)

    @property
    def warnings(self):
        """The text of each bus warning."""
        return _reports("WARNING", self.log)

    def messages(self, name, element=None):
        """The fields of each element message called `name`, such as `dlpack-stats`, as a dict."""
        return [
            {key: _value(kind, text) for key, kind, text in re.findall(_FIELD, fields)}
            for source, found, fields in re.findall(_ELEMENT_MESSAGE, self.log)
            if found == name and element in (None, source)
        ]

    def check(self):
        """Fails the test unless the pipeline ran to its end with no error. Returns the result."""
        if self.returncode or self.errors:
            pytest.fail(f"gst-launch-1.0 ended with status {self.returncode}:\n{self.stderr}")
        return self


def launch(description, *, timeout=60, env=None):
    """Runs a pipeline, given as a list of arguments or as one string with a shell's quoting.

    `env` is added to the environment. Fails the test if the pipeline outlasts `timeout` seconds.
    """
    words = shlex.split(description) if isinstance(description, str) else map(str, description)
    # gst-launch-1.0 prints warnings and messages on standard output, and not at all with -q,
    # so `fdsink` is given a file of its own.
    with tempfile.TemporaryFile() as output:
        command = ["gst-launch-1.0", "--messages", "--no-fault"]
        for word in words:
            command += [word, f"fd={output.fileno()}"] if word == "fdsink" else [word]
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[output.fileno()],
            env={**os.environ, "LC_ALL": "C.UTF-8", **(env or {})},
        ) as process:
            try:
                log, stderr = _wait(process, timeout)
            finally:
                process.kill()
        output.seek(0)
        return Result(process.returncode, output.read(), _text(log), _text(stderr))


def _wait(process, timeout):
    """What the process printed. gst-launch-1.0 prints an error that comes before its main loop
    runs, and then does not stop. It gets Ctrl-C then, so a pipeline that cannot stop still fails.
    """
    deadline = time.monotonic() + timeout
    polls_since_error = 0
    while True:
        try:
            return process.communicate(timeout=min(_POLL_SECONDS, deadline - time.monotonic()))
        except subprocess.TimeoutExpired as waiting:
            log, stderr = waiting.stdout or b"", waiting.stderr or b""
        if time.monotonic() >= deadline:
            printed = _text(log[-30000:] + stderr)
            pytest.fail(f"still running after {timeout} s: {shlex.join(process.args)}\n{printed}")
        if b"doesn't want to preroll" in stderr and b"Setting pipeline to NULL" not in log:
            polls_since_error += 1
            if polls_since_error == 2:
                process.send_signal(signal.SIGINT)


def _text(raw):
    return raw.decode(errors="replace")


def _reports(level, text):
    return [found.strip() for found in re.findall(_REPORT.format(level), text, re.M | re.S)]


def _value(kind, text):
    if text.startswith('"'):
        return _text(re.sub(rb"\\([0-7]{3}|.)", _unescape, text[1:-1].encode()))
    if text.startswith(("<", "{")):
        return [_value(kind, item.strip()) for item in text[1:-1].split(",") if item.strip()]
    if re.fullmatch(r"g?u?int(64)?", kind):
        return int(text)
    if kind in ("float", "double"):
        return float(text)
    return text == "true" if kind == "boolean" else text


def _unescape(match):
    escaped = match[1]
    return bytes([int(escaped, 8)]) if len(escaped) == 3 else escaped
