# SPDX-License-Identifier: LGPL-2.1-or-later
"""A TOML file whose errors name their line, and whose strings take in environment variables."""

from __future__ import annotations

import contextlib
import functools
import json
import operator
import os
import re
import sys
import urllib.parse
from collections.abc import Iterator
from typing import Any, TypeAlias

from ._errors import Error

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Place: TypeAlias = tuple[str | int, ...]

_MOST_MEGABYTES = 4
_SYNTAX = (
    "Give each key once, begin each source with [[source]], put a text in plain single quotation"
    " marks ('), and write true or false."
)
_VARIABLE = re.compile(r"\$(\$?)\{([^}]*)\}")
# A shorter text would be found in the words of messages too.
_SHORTEST_SECRET = 6


class Document:
    def __init__(self, path: str) -> None:
        self.path = path
        self.secrets: set[str] = set()
        """What variables have put in the paths of URIs, where nothing else would hide it."""
        with open(path, "rb") as file:
            content = file.read((_MOST_MEGABYTES << 20) + 1)
        if len(content) > _MOST_MEGABYTES << 20:
            raise ValueError(f"'{path}' is over {_MOST_MEGABYTES} MB. Give --config a TOML file.")
        try:
            self._text = re.sub("\r\n?", "\n", content.decode(json.detect_encoding(content)))
            self.tables: dict[str, Any] = tomllib.loads(self._text)
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise ValueError(
                f"'{path}', line {line}: wrong encoding. Save it as TOML in UTF-8."
            ) from None
        except (ValueError, RecursionError) as error:
            raise ValueError(f"'{path}' is not TOML: {error}. {_SYNTAX}") from None

    def find_line(self, place: Place) -> int | None:
        """tomllib keeps no lines. So the key is renamed after its line, wherever it stands."""
        *parents, key = place
        if isinstance(key, int):
            table = _get(self.tables, place)
            has_keys = isinstance(table, dict) and table
            return self.find_line((*place, next(iter(table))) if has_keys else tuple(parents))
        for follower in ("=", r"[\].]"):
            pattern = re.compile(rf"""(?<![\w-]){re.escape(key)}(?=["']?\s*{follower})""")
            lines = enumerate(self._text.split("\n"), 1)
            renamed = "\n".join(pattern.sub(rf"\g<0>--{number}", line) for number, line in lines)
            with contextlib.suppress(ValueError, LookupError):
                for name in _get(tomllib.loads(renamed), tuple(parents)):
                    if name.startswith(f"{key}--"):
                        return int(name.rpartition("--")[2])
        return None

    def refuse(self, place: Place, fault: str) -> ValueError:
        line = self.find_line(place)
        return ValueError(f"'{self.path}'{f', line {line}' if line else ''}: {fault}")

    @contextlib.contextmanager
    def at(self, place: Place) -> Iterator[None]:
        """An error in the block gets that line."""
        try:
            yield
        except (Error, ValueError) as error:
            raise self.refuse(place, re.sub(r"^dlpack\w+: ", "", str(error))) from None

    def expand(self, text: str) -> str:
        """Replaces `${NAME}` by the variable, and `$${` by `${`."""

        def replace(found: re.Match[str]) -> str:
            if found[1]:
                return found[0][1:]
            if (value := os.environ.get(found[2])) is None:
                raise ValueError(f"The environment has no variable '{found[2]}'. Set it.")
            before, after = text[: found.start()], text[found.end() :]
            # In a mistyped URI too, whose password could not be hidden if it had a slash.
            if re.fullmatch(r"[^/]*:/*[^/]*", before) and re.match(r"[^/]*@", after):
                return urllib.parse.quote(os.fsencode(value), safe=":")
            if re.match(r"(mqtt|kafka)s?://.*\?.*=", before, re.I):
                return urllib.parse.quote(os.fsencode(value))
            if re.match(r"\w+://[^/]*/", before) and len(value) >= _SHORTEST_SECRET:
                self.secrets.add(value)
            return value

        return _VARIABLE.sub(replace, text)


def _get(tables: Any, place: Place) -> Any:
    return functools.reduce(operator.getitem, place, tables)
