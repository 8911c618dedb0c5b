# SPDX-License-Identifier: LGPL-2.1-or-later
"""Files, folders and URIs, as a list of things to read."""

from __future__ import annotations

import collections
import dataclasses
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from . import _native
from ._errors import Error
from ._video import Video

# With the suffix of each one's annotated picture.
PICTURE_SUFFIXES = {
    **{".jpeg": ".jpeg", ".jpg": ".jpg", ".png": ".png"},
    **dict.fromkeys((".avif", ".heic", ".heif", ".jfif", ".webp"), ".jpg"),
    **dict.fromkeys((".bmp", ".gif", ".tif", ".tiff"), ".png"),
}
_SUFFIXES = (
    *(".264", ".265", ".3gp", ".asf", ".avi", ".dav", ".flv", ".h264", ".h265", ".hevc", ".ivf"),
    *(".m2ts", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf"),
    *(".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m", *PICTURE_SUFFIXES),
)
# A GIF, PNG, AVIF or HEIF file with none of these in its header has one frame.
_MAY_BE_ANIMATED = re.compile(rb"^GIF8|acTL|avis|msf1")
_URI = re.compile(r"[a-z][a-z0-9+.-]*://|file:/", re.I)


@dataclasses.dataclass(frozen=True, slots=True)
class Input:
    uri: str = dataclasses.field(repr=False)
    """For dlpackurisrc, with any password."""
    name: str
    """For people and results: as it was given, without any password."""
    path: Path | None = None
    """Where it was given as a path."""
    folder: Path | None = None
    """The folder that was given, where it was found in one."""
    error: str | None = None
    """Why it cannot be read, where that is known already."""

    @property
    def is_file(self) -> bool:
        """Whether it is a regular file on this machine."""
        return self.path is not None and os.path.isfile(self.path)

    @property
    def is_camera(self) -> bool:
        """Whether its address alone says so."""
        return self.path is None and not self.uri.lower().startswith(("file:", "http"))

    def check_address(self) -> None:
        """Raises for a fault that shows without opening it."""
        try:
            _native.check_uri(self.uri)
        except ValueError as error:
            raise ValueError(f"Cannot read '{self.name}'. {error}") from None


def is_uri(text: str) -> bool:
    return bool(_URI.match(text))


def is_picture(source: Input) -> bool:
    """An animation is a video."""
    if Path(source.name).suffix.lower() not in PICTURE_SUFFIXES:
        return False
    if not source.is_file:
        return not source.name.lower().endswith(".gif")
    try:
        with open(source.path or "", "rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            header = file.read(4096)
            return not _MAY_BE_ANIMATED.search(header) or len(Video(source.uri, device="cpu")) == 1
    except (Error, OSError):
        return True  # It is reported when its turn comes.


def _as_text(location: str) -> str:
    return os.fsencode(location).decode(errors="replace")


def without_password(uri: str) -> str:
    """By dlpackurisrc's own rule, so that every message has the same name."""
    source = _native.Pipeline.parse("dlpackurisrc name=source").bin().child("source")
    source.set("uri", _as_text(uri))
    return str(source.get("stream-name"))


def to_input(location: str, folder: Path | None = None) -> Input:
    if is_uri(location):
        return Input(_as_text(location), without_password(location))
    path, name = Path(location), _as_text(location)
    # A description is UTF-8, which a path need not be.
    uri = location if name == location else path.absolute().as_uri()
    # It may be a mistyped URI.
    return Input(uri, name if os.path.exists(location) else without_password(name), path, folder)


def expand(locations: Iterable[str], pass_over: Callable[[str], object] = str) -> list[Input]:
    """Replaces each folder by the videos and pictures in and below it. Repeats are left out.

    `pass_over` gets the name of each other file there that is not hidden.
    """
    inputs: dict[str | Path, Input] = {}
    for location in dict.fromkeys(locations):
        is_folder = not is_uri(location) and os.path.isdir(location)
        for found in _search(Path(location), pass_over) if is_folder else [to_input(location)]:
            inputs.setdefault(found.path.absolute() if found.path else found.uri, found)
    return list(_tell_apart(inputs.values()))


def _tell_apart(inputs: Iterable[Input]) -> Iterator[Input]:
    """Two sources can differ only in what their names leave out."""
    counts: collections.Counter[str] = collections.Counter()
    for each in inputs:
        counts[each.name] += 1
        count = counts[each.name]
        yield each if count == 1 else dataclasses.replace(each, name=f"{each.name}#{count}")


def _search(folder: Path, pass_over: Callable[[str], object]) -> list[Input]:
    return list(_walk(folder, pass_over)) or [_broken(folder, "it holds no video and no picture")]


def _walk(folder: Path, pass_over: Callable[[str], object]) -> Iterator[Input]:
    unreadable: list[OSError] = []
    for parent, folders, files in os.walk(folder, onerror=unreadable.append):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(name for name in files if not name.startswith(".")):
            path = os.path.join(parent, name)
            is_media = name.lower().endswith(_SUFFIXES)
            # A named pipe may never get a writer. A broken link is reported.
            if is_media and (os.path.isfile(path) or not os.path.exists(path)):
                yield to_input(path, folder)
            else:
                pass_over(_as_text(path))
    for error in unreadable:
        yield _broken(Path(error.filename), str(error.strerror))


def _broken(folder: Path, cause: str) -> Input:
    found = to_input(str(folder))
    return dataclasses.replace(found, error=f"Cannot read the folder '{found.name}': {cause}.")
