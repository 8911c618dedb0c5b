# SPDX-License-Identifier: LGPL-2.1-or-later
"""The gst-dlpack command: runs a model over files, folders or cameras."""

from __future__ import annotations

import argparse
import collections
import contextlib
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from . import __version__, _inputs, _outputs
from ._command import Command, abandon, say
from ._errors import Error, PipelineWarning
from ._inference import Inference, Settings, check, describe, properties_of
from ._inputs import Input

__all__ = ["main", "parser"]

_FAILED, _MISUSED, _SIGNALLED = 1, 2, 128
_OVERLAY = "overlay-"
# Each element's heading in the help, and the prefix of its options.
_ELEMENTS = {
    "dlpackinfer": ("the model (properties of dlpackinfer)", ""),
    "dlpackurisrc": ("decoding (properties of dlpackurisrc)", ""),
    "dlpacktrack": ("tracking (properties of dlpacktrack; each implies --track)", ""),
    "dlpackoverlay": ("drawing, for --video (properties of dlpackoverlay)", _OVERLAY),
}
_EXAMPLES = """examples:
  gst-dlpack --model yolo.onnx street.mp4
  gst-dlpack --model yolo.onnx --track --video tracked.mp4 street.mp4
  gst-dlpack --model yolo.onnx --max-fps 2 -o results.jsonl archive/ rtsp://camera/live

exit status: 0; 1 if an input or an output failed; 2 if nothing could start; 130 after Ctrl-C"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = _inputs.hide_passwords(message)
        self.exit(_MISUSED, f"{self.prog}: error: {message}. See {self.prog} --help.\n")


class _Property(argparse.Action):
    """Gathers the options that are properties in `properties`, by name."""

    def __call__(self, parser: Any, namespace: Any, value: Any, option: str | None = None) -> None:
        name = self.option_strings[0].removeprefix("--")
        if self.nargs == 0:
            value = option == self.option_strings[0]
        namespace.properties = {**namespace.properties, name: value}


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not (value := kind(text)) > 0:
            raise argparse.ArgumentTypeError("give a number above 0")
        return value

    return number


def parser() -> argparse.ArgumentParser:
    made = _Parser(
        prog="gst-dlpack",
        usage="%(prog)s --model MODEL [OPTION ...] SOURCE ...",
        description="Runs a model over files, folders or cameras, many at once.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = made.add_argument
    add("sources", nargs="*", metavar="SOURCE", help="a video, a picture, a folder or a URI")
    add("--list", metavar="FILE", help="more sources, one a line; - is standard input")
    add("-o", "--output", metavar="FILE", help="for JSON lines; - is standard output (default)")
    add("--video", metavar="PATH", type=Path, help="an annotated .mp4, or a folder for several")
    add("--overwrite", action="store_true", help="replace output files that exist")
    add("--track", action="store_true", help="give objects ids that stay from frame to frame")
    add("--max-open", metavar="N", type=_positive(int), help="files that are read at once")
    add("--stop-after", metavar="SECONDS", type=_positive(float), help="end live sources then")
    add("--progress", action=argparse.BooleanOptionalAction, help="default: on a terminal")
    add("--version", action="version", version=f"%(prog)s {__version__}")
    made.set_defaults(properties={})
    for element, (heading, prefix) in _ELEMENTS.items():
        _add_properties(made.add_argument_group(heading), element, prefix)
    return made


def _add_properties(group: argparse._ArgumentGroup, element: str, prefix: str) -> None:
    for each in properties_of(element):
        name = prefix + each.name
        flags = [f"--{name}", *(["-m"] if name == "model" else [])]
        options: dict[str, Any] = {"metavar": "VALUE"}
        if isinstance(each.default, bool):
            flags, options = [*flags, f"--no-{name}"], {"nargs": 0}
        elif each.choices:
            options = {"choices": each.choices}
        blurb = each.blurb.replace("%", "%%")
        group.add_argument(
            *flags, action=_Property, dest="properties", default={}, help=blurb, **options
        )


def _parse(words: Sequence[str]) -> argparse.Namespace:
    made = parser()
    arguments, unknown = made.parse_known_intermixed_args(words)
    if wrong := [word.partition("=")[0] for word in unknown if word.startswith("-")]:
        made.error(f"there is no option {wrong[0]}")
    arguments.sources += unknown
    if not arguments.properties.get("model"):
        made.error("give a model with --model")
    if not arguments.sources and not arguments.list:
        made.error("give at least one file, folder or URI")
    output = arguments.output or ""
    if output.lower().endswith(_outputs.VIDEO_SUFFIXES) and not arguments.video:
        arguments.video, arguments.output = Path(output), None
    if not arguments.video and any(name.startswith(_OVERLAY) for name in arguments.properties):
        made.error(f"the --{_OVERLAY} options need --video")
    return arguments


def _read_list(name: str) -> list[str]:
    content = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        content = content.decode("utf-16").encode()
    if b"\0" in content:
        raise ValueError(f"'{name}' is not text. Give --list a file with one source a line.")
    lines = (line.strip() for line in content.removeprefix(b"\xef\xbb\xbf").splitlines())
    return [os.fsdecode(line) for line in lines if line and not line.startswith(b"#")]


def _plan(arguments: argparse.Namespace) -> tuple[list[Input], dict[Input, Path]]:
    """The inputs and their videos. Raises if an output may not be written."""
    listed = _read_list(arguments.list) if arguments.list else []
    inputs = _inputs.expand([*arguments.sources, *listed])
    if not inputs:
        raise ValueError(f"'{arguments.list}' lists no source. Put one on each line.")
    videos = _outputs.name_videos(inputs, arguments.video) if arguments.video else {}
    lines = [Path(arguments.output)] if arguments.output not in (None, "-") else []
    if lines and lines[0] in videos.values():
        raise ValueError("--output and --video name the same file. Give each its own.")
    side_files = [arguments.list, *map(arguments.properties.get, ("model", "labels"))]
    needed = [each.path for each in inputs if each.path] + [Path(n) for n in side_files if n]
    _outputs.check_free([*lines, *videos.values()], needed, arguments.overwrite)
    _outputs.check_encoders(videos.values())
    return inputs, videos


def _group(
    inputs: list[Input], videos: dict[Input, Path], overlay: dict[str, object]
) -> dict[str, list[Input]]:
    """The inputs by the end of their pipeline. Pictures come first, since cameras never finish."""
    if not videos:
        return {"dlpackjson": inputs}
    check("dlpackoverlay", overlay)
    drawing = describe("dlpackoverlay", overlay)
    groups = collections.defaultdict(list)
    for each in sorted(inputs, key=lambda each: not _outputs.is_picture(videos[each])):
        video = f"{_outputs.encoder(videos[each])} ! fdsink name=video sync=false async=false"
        groups[
            f"{drawing} ! tee name=both ! queue max-size-buffers=2 ! {video} both. ! dlpackjson"
        ].append(each)
    return groups


@contextlib.contextmanager
def _on_signals(handler: Callable[[int, FrameType | None], None] | int) -> Iterator[None]:
    previous = {each: signal.signal(each, handler) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for each, earlier in previous.items():
            signal.signal(each, earlier)


def _work(command: Command, runs: list[tuple[Inference, list[Input]]]) -> None:
    def on_signal(number: int, frame: FrameType | None) -> None:
        command.signal = number
        signal.signal(number, signal.SIG_DFL)

    with contextlib.closing(command), _on_signals(on_signal), warnings.catch_warnings():
        warnings.simplefilter("always", PipelineWarning)
        warnings.showwarning = command.warn  # type: ignore[assignment]
        for inference, inputs in runs:
            command.run(inference, inputs)


def _run(arguments: argparse.Namespace, stack: contextlib.ExitStack) -> int:
    inputs, videos = _plan(arguments)
    stated: dict[str, object] = arguments.properties
    overlay = {n.removeprefix(_OVERLAY): stated.pop(n) for n in [*stated] if n.startswith(_OVERLAY)}
    settings = Settings.sort(stated, arguments.track)
    runs = [
        (
            stack.enter_context(contextlib.closing(Inference(settings, arguments.max_open, end))),
            some,
        )
        for end, some in _group(inputs, videos, overlay).items()
    ]

    to_stdout = arguments.output == "-" or not (arguments.output or videos)
    to_file = arguments.output and not to_stdout
    output = _outputs.Output(Path(arguments.output), arguments.overwrite) if to_file else None
    progress = arguments.progress
    if progress is None:
        progress = os.isatty(2) and not (to_stdout and os.isatty(1))
    command = Command(
        len(inputs),
        videos,
        overwrite=arguments.overwrite,
        progress=progress,
        stop_after=arguments.stop_after,
    )
    command.lines = output.descriptor if output else 1 if to_stdout else None
    try:
        _work(command, runs)
        if output and command.has_read_all and command.n_frames:
            complete, output = output, None
            complete.complete()
    except BrokenPipeError:
        return _SIGNALLED + signal.SIGPIPE
    except OSError as error:
        say(f"error: Cannot write the JSON lines: {error}.")
        return _FAILED
    finally:
        if output:
            abandon(output)
    say(f"{command.summary()}.")
    return _SIGNALLED + command.signal if command.signal else _FAILED if command.n_failed else 0


def main(words: Sequence[str] | None = None) -> int:
    """Returns the exit status. Call it from the main thread."""
    arguments = _parse(sys.argv[1:] if words is None else words)
    with contextlib.ExitStack() as stack:
        # Until files are written there is nothing to complete, and loading a model can take long.
        stack.enter_context(_on_signals(signal.SIG_DFL))
        # What a Python model prints must not get among the lines.
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        try:
            return _run(arguments, stack)
        except (Error, OSError, ValueError) as error:
            say(f"error: {_inputs.hide_passwords(str(error))}")
            return _MISUSED
