# SPDX-License-Identifier: LGPL-2.1-or-later
"""--config: the command's options as TOML, with a table for each source and for each model."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import difflib
import json
import os
import re
import urllib.parse
from collections.abc import Callable, Collection
from typing import Any

from . import _inputs, _options
from ._description import quote
from ._errors import Error
from ._pipeline import Pipeline
from ._settings import FOR_ALL_MODELS, FOR_EACH_STREAM, check, properties_of
from ._toml import Document, Place

# The keys of a file of zones, which a table may have itself.
_SHAPE_KEYS, _SCALE_KEYS = ("zones", "lines"), ("normalized", "size")
_ZONE_KEYS = (*_SHAPE_KEYS, *_SCALE_KEYS, "anchor")
_RELATIVE_TLS_FILE = re.compile(r"[?&](?:ca|cert|key)-file=(?!/|%2F)", re.I)
_PATHS = ("model", "labels", "prompts", "zones", "output", "video", "snapshots", "list", "uri")


@dataclasses.dataclass(frozen=True)
class Source:
    uri: str
    name: str | None
    own: argparse.Namespace
    """The options that its table has."""
    blaming: Callable[[], contextlib.AbstractContextManager[None]]
    """Makes a context in which an error gets the table's line."""


def _find_nearest(key: str, value: object, known: Collection[str]) -> str:
    first = value[0] if value and isinstance(value, list) else value
    if "source" in known and isinstance(first, dict) and first.keys() & {"uri", "url"}:
        return "source"
    meant = "path" if key == "model" and "path" in known else key.lower()
    return difflib.get_close_matches(meant, known, 1, 0)[0]


class _Reader:
    def __init__(self, path: str) -> None:
        self.document = Document(path)
        self._parser = _options.parser()
        self._elements = _options.find_elements()
        self._actions = {
            next(flag for flag in action.option_strings if flag.startswith("--"))[2:]: action
            for action in self._parser._actions
            if action.option_strings and action.dest not in _options.NOT_IN_FILES
        }

    def read(self) -> argparse.Namespace:
        top = dict(self.document.tables)
        sources = self._pop_tables(top, "source")
        models = self._pop_tables(top, "model") if isinstance(top.get("model"), list | dict) else []
        arguments = self._parser.parse_args([])
        self._add_table(arguments, top, (), [*self._actions, *_ZONE_KEYS, "source"])
        for place, table in models:
            self._add_model(arguments, dict(table), place)
        arguments.tables = [self._read_source(dict(table), place) for place, table in sources]
        self._check_common_zones([table for _, table in sources])
        arguments.secrets = self.document.secrets
        return arguments

    def _check_common_zones(self, sources: list[dict[str, Any]]) -> None:
        top = self.document.tables
        shapes = (table.get(key) for table in [top, *sources] for key in _SHAPE_KEYS)
        keys = [key for key in _ZONE_KEYS if key in top and key not in _SHAPE_KEYS]
        has_files = any(isinstance(table.get("zones"), str) for table in sources)
        if keys and has_files and not any(isinstance(each, list) for each in shapes):
            fault = f"'{keys[0]}' does not apply to files of zones. Move it into them."
            raise self.document.refuse((keys[0],), fault)

    def _pop_tables(self, top: dict[str, Any], key: str) -> list[tuple[Place, dict[str, Any]]]:
        tables = top.pop(key, [])
        if not isinstance(tables, list) or not all(isinstance(each, dict) for each in tables):
            raise self.document.refuse((key,), f"Begin each {key} with the line '[[{key}]]'.")
        return [((key, index), table) for index, table in enumerate(tables)]

    def _check_keys(self, table: dict[str, Any], place: Place, known: Collection[str]) -> None:
        for key in (key for key in table if key not in known):
            if key in self._actions and key != "model":
                fault = f"'{key}' is not for one {place[0]}. Move it above the first table."
            elif key in ("uri", "name") and not place:
                fault = f"'{key}' is for one source. Put the line '[[source]]' above it."
            else:
                nearest = _find_nearest(key, table[key], known)
                fault = f"There is no key '{key}' here. The nearest is '{nearest}'."
            raise self.document.refuse((*place, key), fault)

    def _add_model(
        self, arguments: argparse.Namespace, table: dict[str, Any], place: Place
    ) -> None:
        known = {"path", *(each.name for each in properties_of("dlpackinfer"))}
        known -= {"model", *FOR_ALL_MODELS}
        self._check_keys(table, place, known)
        if "path" not in table:
            raise self.document.refuse(place, "This model has no 'path'. Add one.")
        with self.document.at((*place, "path")):
            self._add(arguments, "model", table.pop("path"))
        self._add_table(arguments, table, place, known)

    def _read_source(self, table: dict[str, Any], place: Place) -> Source:
        known = {"uri", "name", "only", *_ZONE_KEYS, *FOR_EACH_STREAM}
        known |= {name for name, element in self._elements.items() if element != "dlpackinfer"}
        known -= {f"{_options.OVERLAY}{name}" for name in FOR_ALL_MODELS}
        self._check_keys(table, place, known)
        if "uri" not in table:
            raise self.document.refuse(place, "This source has no 'uri'. Add one.")
        texts = {}
        for key in table.keys() & {"uri", "name"}:
            with self.document.at((*place, key)):
                texts[key] = self._to_text(key, table.pop(key))
                if not texts[key]:
                    raise ValueError(f"'{key}' is empty. Give it a value.")
        own = argparse.Namespace(properties={}, later_models=[], only=None)
        self._add_table(own, table, place, known)
        return Source(texts["uri"], texts.get("name"), own, lambda: self.document.at(place))

    def _add_table(
        self, to: argparse.Namespace, table: dict[str, Any], place: Place, known: Collection[str]
    ) -> None:
        self._check_keys(table, place, known)
        zones = {key: table.pop(key) for key in _ZONE_KEYS if key in table}
        if isinstance(zones.get("zones"), str) and len(zones) == 1:
            table |= zones
        elif isinstance(zones.get("zones"), str):
            key = next(key for key in zones if key != "zones")
            fault = f"'{key}' cannot be added to a file of zones. Move it into that file."
            raise self.document.refuse((*place, key), fault)
        elif wrong := [key for key in _SHAPE_KEYS if isinstance(zones.get(key), dict)]:
            heading = f"[[{'source.' if place else ''}{wrong[0]}]]"
            raise self.document.refuse((*place, wrong[0]), f"Begin each with the line '{heading}'.")
        elif zones:
            zones = self._complete_zones(zones, place) if place else zones
            to.properties = {**to.properties, "zones": self._write_zones(zones, place)}
        for key, value in table.items():
            with self.document.at((*place, key)):
                self._add(to, key, value)

    def _complete_zones(self, own: dict[str, Any], place: Place) -> dict[str, Any]:
        """A source's shapes replace the common ones, and are read in the same way."""
        if own.keys().isdisjoint(_SHAPE_KEYS):
            key = next(iter(own))
            fault = f"'{key}' is about this source's own zones and lines. Add some, or take it out."
            raise self.document.refuse((*place, key), fault)
        keys = ["anchor", *(_SCALE_KEYS if own.keys().isdisjoint(_SCALE_KEYS) else ())]
        common = self.document.tables
        return own | {key: common[key] for key in keys if key in common and key not in own}

    def _expand_all(self, value: object) -> object:
        if isinstance(value, dict):
            return {key: self._expand_all(each) for key, each in value.items()}
        if isinstance(value, list):
            return [*map(self._expand_all, value)]
        return self.document.expand(value) if isinstance(value, str) else value

    def _write_zones(self, zones: dict[str, Any], place: Place) -> str:
        """As JSON, which dlpackzones takes in place of a file."""
        try:
            text = json.dumps(self._expand_all(zones), default=str, ensure_ascii=False)
            with Pipeline(f"appsrc ! dlpacktrack ! dlpackzones zones={quote(text)} ! appsink"):
                pass
        except (Error, ValueError) as error:
            tables = [
                ((key, index), table)
                for key, listed in zones.items()
                for index, table in enumerate(listed if isinstance(listed, list) else [])
                if isinstance(table, dict)
            ]
            quoted = re.findall(r"""['"](.*?)['"]""", str(error))
            places: list[Place] = [(*at, word) for word in quoted for at, t in tables if word in t]
            places += [at for at, table in tables if table.get("name") in quoted]
            with self.document.at((*place, *[*places, (next(iter(zones)),)][0])):
                raise
        return text

    def _add(self, to: argparse.Namespace, key: str, value: object) -> None:
        action = self._actions[key]
        if action.nargs == 0 and not isinstance(value, bool):
            raise ValueError(f"'{key}' is true or false, with no quotation marks.")
        if action.nargs == 0:
            words = [f"--{key}"] if value else action.option_strings[1:]
        elif isinstance(value, bool) and "yes" in (action.choices or ()):
            words = [f"--{key}={'yes' if value else 'no'}"]
        else:
            words = [f"--{key}={self._to_text(key, value)}"]
        self._parser.typed = words
        try:
            self._parser.parse_args(words, to)
        except _options.Misuse as error:
            raise ValueError(f"{error}.") from None
        if element := self._elements.get(key):
            is_later = element == "dlpackinfer" and to.later_models
            stated = to.later_models[-1] if is_later else to.properties
            check(element, {key.removeprefix(_options.OVERLAY): stated[key]})

    def _to_text(self, key: str, value: object) -> str:
        items = value if isinstance(value, list) and key not in _PATHS else [value]
        if any(isinstance(each, dict | list | bool) for each in items):
            raise ValueError(f"'{key}' takes a text or a number here. See gst-dlpack --help.")
        text = ",".join(self.document.expand(str(each)) for each in items)
        if "\0" in text:
            raise ValueError(f"'{key}' has a null character. Take it out.")
        return self._find_file(key, text) if key in _PATHS else text

    def _find_file(self, key: str, text: str) -> str:
        """A relative path begins at the folder of the configuration."""
        # One that was pasted often has a space beside it.
        text = text.strip() if _inputs.is_uri(text.strip()) else text
        folder = os.path.dirname(self.document.path)
        path = os.path.join(folder, os.path.expanduser(text))
        if key == "output" and _options.looks_like_uri(text):
            start = urllib.parse.quote(os.fsencode(os.path.join(folder, "")))
            return _RELATIVE_TLS_FILE.sub(lambda found: found[0] + start, text)
        # Within a path, a mistyped URI would neither be refused nor have its password hidden.
        is_uri = _options.looks_like_uri(text) or _options.looks_like_address(text, folder)
        is_module = key == "model" and ":" in text and not os.path.exists(path.rpartition(":")[0])
        is_json = key == "zones" and text.lstrip().startswith("{")
        return text if text in ("", "-") or is_uri or is_module or is_json else path


def _lay_over(arguments: argparse.Namespace, typed: argparse.Namespace) -> None:
    defaults = _options.parser().parse_args([])
    for name, value in vars(typed).items():
        if name == "properties":
            arguments.properties = {**arguments.properties, **value}
        elif value != getattr(defaults, name):
            setattr(arguments, name, value)


def read(typed: argparse.Namespace) -> argparse.Namespace:
    """The options of the file that `typed` names, under those that it has itself."""
    try:
        arguments = _Reader(typed.config).read()
    except OSError as error:
        raise ValueError(f"Cannot read '{typed.config}': {error.strerror}.") from None
    _lay_over(arguments, typed)
    if "model" not in arguments.properties:
        raise ValueError(
            f"'{typed.config}' names no model. Add a line such as model = 'yolo.onnx'."
        )
    if not (arguments.sources or arguments.list or arguments.tables):
        raise ValueError(
            f"'{typed.config}' has no source. Add '[[source]]', with a 'uri' below it."
        )
    return arguments
