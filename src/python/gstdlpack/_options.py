# SPDX-License-Identifier: LGPL-2.1-or-later
"""The command's options. One that could have no effect is refused."""

from __future__ import annotations

import argparse
import functools
import os
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from . import __version__, _inputs, _outputs
from ._messages import hide_secrets
from ._settings import FOR_ALL_MODELS, properties_of

OVERLAY = "overlay-"
SNAPSHOTS_MEGABYTES = 1000
# The options that --config cannot hold.
NOT_IN_FILES = ("help", "version", "config")
# Each element's heading in the help, and the prefix of its options.
_ELEMENTS = {
    "dlpackinfer": ("the model that each follows (properties of dlpackinfer)", ""),
    "dlpackurisrc": ("decoding (properties of dlpackurisrc)", ""),
    "dlpacktrack": ("tracking (properties of dlpacktrack; each implies --track)", ""),
    "dlpackzones": ("events (properties of dlpackzones; they imply --track)", ""),
    "dlpackoverlay": (
        "drawing, for --video and --snapshots (properties of dlpackoverlay)",
        OVERLAY,
    ),
}
_EXAMPLES = """in place of all other options:
  --check               what this machine has, and how to get what it lacks
  --launch DESCRIPTION  run a pipeline, as gst-launch-1.0 -q -e does
  --inspect [ELEMENT]   describe an element, as gst-inspect-1.0 does

examples:
  gst-dlpack --model yolo.onnx street.mp4
  gst-dlpack --model yolo.onnx --track --video tracked.mp4 street.mp4
  gst-dlpack -m yolo.onnx --classes car -m kind.onnx --regions car --track street.mp4
  gst-dlpack --model yolo.onnx --max-fps 2 -o results.jsonl archive/ rtsp://camera/live
  gst-dlpack -m yolo.onnx --zones yard.json --only events -o mqtt://broker/yard rtsp://camera/live
  gst-dlpack --config cameras.toml

exit status: 0; 1 if an input or an output failed; 2 if nothing could start; 130 after Ctrl-C"""
_REMEDIES = {
    "list": "Join the lists in one file",
    "overlay-blur": "Give it once, with commas between the labels",
}

_PART_OF_FILE = {
    "start": ("TIME", "Begin each file at this time, such as 90.5 or 1:30.5"),
    "end": ("TIME", "End each file just before this time, which also counts from its beginning"),
    "video-track": ("N", "Of a file's several video tracks, from 0; default: as a player chooses"),
}
_FOR_CAMERAS = ("transport", "latency", "max-lateness", "retries", "stall-timeout")
_WITHOUT_COLON = re.compile(r"\s*(mqtt|kafka|rt[sm]p|http)s?;?//", re.I)
_ADDRESS = re.compile(
    r"([^/]*@)?([\w.-]*[a-z][\w.-]*|[\d.]{7,}|\[[\w:]+\]):\d+(/|$)|(\w+/+)?[^/]*:[^/]*@", re.I
)


class Misuse(ValueError):
    """Options that cannot work as they are given."""


class _Parser(argparse.ArgumentParser):
    typed: Sequence[str] = ()

    def error(self, message: str) -> NoReturn:
        raise Misuse(hide_secrets(message, self.typed))


class _Once(argparse.Action):
    """Refuses a second value, which would replace the first. A flag may have a `--no-` form."""

    def __call__(self, parser: Any, namespace: Any, value: Any, option: str | None = None) -> None:
        name = next(each for each in self.option_strings if each.startswith("--"))[2:]
        if self.nargs == 0:
            value = option == self.option_strings[0]
        stated, key = self._find_place(namespace, name)
        if stated.get(key) not in (None, value):
            remedy = _REMEDIES.get(name, "Give it once")
            parser.error(f"--{name} is given twice, with different values. {remedy}")
        stated[key] = value

    def _find_place(self, namespace: Any, name: str) -> tuple[dict[str, Any], str]:
        if self.dest != "properties":
            return vars(namespace), self.dest
        # The default is the parser's own.
        namespace.properties = dict(namespace.properties)
        return namespace.properties, name


class _OfModel(_Once):
    """Belongs to the last --model so far. The first model's options are among `properties`."""

    def _find_place(self, namespace: Any, name: str) -> tuple[dict[str, Any], str]:
        if name == "model" and "model" in namespace.properties:
            namespace.later_models = [*namespace.later_models, {}]
        if namespace.later_models and name not in FOR_ALL_MODELS:
            return namespace.later_models[-1], name
        return super()._find_place(namespace, name)


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not (value := kind(text)) > 0:
            raise argparse.ArgumentTypeError("give a number above 0")
        return value

    return number


def looks_like_uri(text: str) -> bool:
    # A script that has handled one as a path leaves it a single slash.
    return _inputs.is_uri(text.lstrip().replace(":/", "://", 1)) or bool(_WITHOUT_COLON.match(text))


def looks_like_address(text: str, folder: str = "") -> bool:
    first = os.path.join(folder, text.partition("/")[0])
    return bool(_ADDRESS.match(text)) and not os.path.exists(first)


def _path(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("the name is empty")
    if looks_like_uri(text):
        raise argparse.ArgumentTypeError("it takes a path on this machine, and not a URI")
    if looks_like_address(text):
        raise argparse.ArgumentTypeError(
            "it takes a path on this machine, and not a URI or a server's address."
            " Begin a path that looks like one with ./"
        )
    return text


def _output(text: str) -> str:
    if re.match(r"(mqtt|kafka)s?://", text, re.I):
        return text
    try:
        return _path(text)
    except argparse.ArgumentTypeError as error:
        brokers = "A broker's address begins with mqtt://, mqtts://, kafka:// or kafkas://"
        raise argparse.ArgumentTypeError(f"{error}. {brokers}" if text else error) from None


def _address(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[([\w:.%]+)\]:|([\w.-]*):)?([0-9]{1,5})", text)
    if not found or int(found[3]) >= 1 << 16:
        raise argparse.ArgumentTypeError("give a port, or a host and a port as in 0.0.0.0:9464")
    return found[1] or found[2] or "127.0.0.1", int(found[3])


def _time(text: str) -> float:
    if not re.fullmatch(r"(\d+(:[0-5]?\d)?:(?=[0-5]?\d(\.|$)))?(\d+\.?\d*|\.\d+)", text):
        raise argparse.ArgumentTypeError("give seconds, MM:SS or HH:MM:SS")
    return sum(float(part) * 60.0**place for place, part in enumerate(reversed(text.split(":"))))


def parser() -> _Parser:
    made = _Parser(
        prog="gst-dlpack",
        usage="%(prog)s --model MODEL [OPTION ...] [--model MODEL [OPTION ...]] ... SOURCE ...",
        description="Runs a model, or several in turn, over files, folders or cameras.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = made.add_argument

    def once(*flags: str, help: str, **options: Any) -> None:
        add(*flags, action=_Once, help=help, **options)

    add("sources", nargs="*", metavar="SOURCE", help="a video, a picture, a folder or a URI")
    once("--list", metavar="FILE", type=_path, help="more sources, one a line; - is standard input")
    once("--config", metavar="FILE", type=_path, help="options and sources; SIGHUP reloads it")
    lines = "for JSON lines: a file, mqtt://host/topic, kafka://host/topic, or -"
    lines += " (the default, unless there is --video)"
    once("-o", "--output", metavar="FILE|URI", type=_output, help=lines)
    once("--only", choices=("all", "objects", "events"), help="the frames that get a line")
    embeddings = "in the lines; default: not with zones or a broker"
    once("--tracked-embeddings", "--no-tracked-embeddings", nargs=0, help=embeddings)
    once("--snapshots", metavar="FOLDER", type=_path, help="for a JPEG of each event")
    room = f"the oldest snapshots go beyond this; default: {SNAPSHOTS_MEGABYTES}"
    once("--snapshots-max-size", metavar="MB", type=_positive(float), help=room)
    metrics = "serve /metrics for Prometheus and /health; default host: 127.0.0.1"
    once("--metrics", metavar="[HOST:]PORT", type=_address, help=metrics)
    once("--video", metavar="PATH", type=_path, help="an annotated .mp4, or a folder for several")
    add("--overwrite", action="store_true", help="replace output files that exist")
    add("--resume", action="store_true", help="go on from the outputs of a run that was cut off")
    add("--track", action="store_true", help="give objects ids that stay from frame to frame")
    once("--max-open", metavar="N", type=_positive(int), help="files, or parts, read at once")
    once("--stop-after", metavar="SECONDS", type=_positive(float), help="end live sources then")
    once("--progress", "--no-progress", nargs=0, help="default: on a terminal")
    add("--version", action="version", version=f"%(prog)s {__version__}")
    made.set_defaults(properties={}, later_models=[], tables=[], secrets=())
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
        if name in _PART_OF_FILE:
            options["metavar"], blurb = _PART_OF_FILE[name]
            options["type"] = _time if options["metavar"] == "TIME" else str
        action = _OfModel if element == "dlpackinfer" else _Once
        group.add_argument(
            *flags, action=action, dest="properties", default={}, help=blurb, **options
        )


def by_property() -> dict[str, str]:
    """The option for each property. Where two elements have one, it is the model's."""
    return {name.removeprefix(OVERLAY): f"--{name}" for name in reversed(find_elements())}


@functools.cache
def find_elements() -> dict[str, str]:
    """The element of each option that is a property."""
    return {
        prefix + each.name: element
        for element, (_, prefix) in _ELEMENTS.items()
        for each in properties_of(element)
    }


def parse(words: Sequence[str]) -> argparse.Namespace:
    made = parser()
    made.typed = words
    arguments, unknown = made.parse_known_intermixed_args(words)
    if wrong := [word.partition("=")[0] for word in unknown if word.startswith("-")]:
        if wrong[0] in ("--check", "--launch", "--inspect"):
            made.error(f"{wrong[0]} must come first, and takes the rest of the line")
        made.error(f"there is no option {wrong[0]}")
    arguments.sources += unknown
    return arguments


def complete(arguments: argparse.Namespace) -> None:
    """Once --config has added its own, refuses options that do not go together."""
    output = arguments.output or ""
    if output.lower().endswith(_outputs.VIDEO_SUFFIXES) and not _inputs.is_uri(output):
        if arguments.video:
            raise Misuse("--output names a video, and so does --video. End its name in .jsonl")
        arguments.video, arguments.output = output, None
    fault = _find_fault(arguments) or find_source_fault(arguments, {})
    if fault := fault or _find_output_fault(arguments):
        raise Misuse(fault)


def _find_fault(arguments: argparse.Namespace) -> str | None:
    stated, sources = arguments.properties, arguments.sources
    models = [stated, *arguments.later_models]
    if not all(each.get("model") for each in models):
        return "give a model with --model"
    if not (sources or arguments.list or arguments.tables):
        return "give at least one file, folder or URI"
    if arguments.config and arguments.list == "-":
        return "a reload could not read standard input again. Give --list a file"
    for name in ("regions", "inputs"):
        if stated.get(name):
            return f"--{name} needs a model before this one. Put it after a second --model"
    own = [each.name for each in properties_of("dlpackinfer") if each.name not in FOR_ALL_MODELS]
    if len({tuple(map(each.get, own)) for each in models}) < len(models):
        return "--model is given twice, with the same options. Give it once"
    if models[-1].get("attach-tensors") == "always":
        return "the lines hold no tensors, so --attach-tensors has no effect. Leave it out"
    return None


def find_source_fault(arguments: argparse.Namespace, own: dict[str, Any]) -> str | None:
    """Among the options that a source may have of its `own`."""
    stated = arguments.properties | own
    if not (arguments.video or arguments.snapshots) and any(n.startswith(OVERLAY) for n in stated):
        return f"the --{OVERLAY} options need --video or --snapshots"
    if not stated.get("overlay-blur", "*").replace(",", "").strip():
        return "--overlay-blur names no label. Give labels with commas between them, or '*'"
    if stated.get("end", float("inf")) <= stated.get("start", 0):
        return "--end must be after --start. Both count from the beginning of the file"
    if stated.get("zones") == "":
        return "--zones is empty. Give it a file"
    return None


def _find_output_fault(arguments: argparse.Namespace) -> str | None:
    output, stated = arguments.output or ("" if arguments.video else "-"), arguments.properties
    if arguments.video == "-":
        return "--video cannot write to standard output. Give it a file or a folder"
    if arguments.resume and (output == "-" or _inputs.is_uri(output)):
        place = "standard output" if output == "-" else "a broker's messages"
        return f"--resume cannot read {place} back. Give --output a file"
    if not output and (arguments.only or arguments.snapshots):
        option = "--only" if arguments.only else "--snapshots"
        return f"{option} is about the JSON lines, and --video alone writes none. Give --output"
    if arguments.snapshots_max_size and not arguments.snapshots:
        return "--snapshots-max-size needs --snapshots"
    # A service may get its zones later.
    if not ("zones" in stated or arguments.config):
        given = [f"--{name}" for name in stated if find_elements()[name] == "dlpackzones"]
        given += ["--snapshots"] * bool(arguments.snapshots)
        given += ["--only events"] * (arguments.only == "events")
        return f"{given[0]} needs --zones" if given else None
    return None


def check_use(arguments: argparse.Namespace, inputs: Sequence[_inputs.Input]) -> None:
    """Refuses a camera's options where there is no camera."""
    stated = arguments.properties
    given = [name for name in _FOR_CAMERAS if name in stated]
    given += ["stop-after"] if arguments.stop_after else []
    if (
        given
        and not arguments.config
        and stated.get("live") != "yes"
        and all(each.is_file or each.folder for each in inputs)
    ):
        raise ValueError(
            f"--{given[0]} affects only live sources, and these are files. Leave it out."
        )
