# SPDX-License-Identifier: LGPL-2.1-or-later
"""gst-dlpack --launch and --inspect: GStreamer's two tools, for the GStreamer of this package."""

from __future__ import annotations

import itertools
import json
import os
import re
import signal
import warnings
from collections.abc import Sequence

from . import _library
from ._errors import PipelineError, PipelineWarning
from ._messages import FAILED, MISUSED, SIGNALLED, say
from ._pipeline import Message, Pipeline

# Of gst-launch-1.0's. What -q and -e ask for is always done.
_OPTION = re.compile(r"-[qem]+|--quiet|--eos-on-shutdown|--messages")
_QUOTED_OR_SPACE = re.compile(r'("(?:\\.|[^"\\])*")| ')


def join(words: Sequence[str]) -> str:
    """One word is a whole description. Of several, each keeps its spaces, as in gst-launch-1.0."""
    if len(words) == 1:
        return words[0]
    return " ".join(_QUOTED_OR_SPACE.sub(lambda found: found[1] or r"\ ", word) for word in words)


def _warn(message: Warning | str, *where: object) -> None:
    say(f"warning: {message}")


def _print(message: Message) -> None:
    fields = json.dumps(message.fields, ensure_ascii=False, default=str)
    try:
        print(f"{message.element}: {message.name} {fields}", flush=True)
    except BrokenPipeError:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.raise_signal(signal.SIGPIPE)


def _run(pipeline: Pipeline) -> int:
    received: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        # The pipeline now completes its files, unless a second signal comes.
        signal.signal(number, signal.SIG_DFL)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    try:
        with pipeline:
            pipeline.wait()
    except KeyboardInterrupt:
        return SIGNALLED + received[0]
    except PipelineError as error:
        say(f"error: {error}")
        return FAILED
    return 0


def main(words: Sequence[str]) -> int:
    options = list(itertools.takewhile(_OPTION.fullmatch, words))
    words = words[len(options) :]
    prints = any(re.fullmatch(r"-\w*m\w*|--messages", each) for each in options)
    if not words or words[0].startswith("-"):
        say("error: --launch takes only -m and a description, such as: videotestsrc ! fakesink")
        return MISUSED
    warnings.simplefilter("always", PipelineWarning)
    warnings.showwarning = _warn  # type: ignore[assignment]
    try:
        pipeline = Pipeline(join(words), on_message=_print if prints else None)
    except (PipelineError, ValueError) as error:
        say(f"error: {error}")
        if _library.HAS_PRIVATE_GSTREAMER and "no element" in str(error):
            say("--inspect lists this wheel's elements. The source build has the system's.")
        return MISUSED
    return _run(pipeline)


def inspect(words: Sequence[str]) -> int:
    program = "gst-inspect-1.0"
    if _library.HAS_PRIVATE_GSTREAMER:
        program = str(_library.PROGRAMS / program)
    elif _library.FOLDER.is_dir():
        folders = [str(_library.FOLDER / "gstreamer-1.0"), os.environ.get("GST_PLUGIN_PATH")]
        os.environ["GST_PLUGIN_PATH"] = os.pathsep.join(filter(None, folders))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvp(program, [program, *words])
    except OSError as error:
        say(f"error: Cannot run {program}: {error.strerror}. Install gstreamer1.0-tools.")
        return MISUSED
