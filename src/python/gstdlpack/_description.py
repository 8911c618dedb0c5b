# SPDX-License-Identifier: LGPL-2.1-or-later
"""The text of pipeline descriptions."""

import os
import re

# A property that the description sets comes later, and so wins. Without `async=false`, one sink
# that has no frame yet would hold up the others.
_DEFAULTS = {
    "appsink": "sync=false async=false max-buffers=2 enable-last-sample=false",
    "appsrc": "format=time",
}
_QUOTED = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_VALUE_OR_END = re.compile(
    rf"=\s*(?:{_QUOTED}|(?:\\.|[^\s!])*)|{_QUOTED}|(?<![^\s!(])(appsink|appsrc)(?![^\s!)])", re.S
)


def with_defaults(description: str) -> str:
    """Adds our defaults to each appsink and appsrc.

    It is done in the text because an element cannot tell `sync=true` from its own default.
    """
    return _VALUE_OR_END.sub(
        lambda found: f"{found[1]} {_DEFAULTS[found[1]]} " if found[1] else found[0], description
    )


def to_text(value: object) -> str:
    """A Python value as GStreamer reads a property's."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, tuple | list):
        return ",".join(map(to_text, value))
    return str(value)


def quote(value: object) -> str:
    """Quotes a path or any other value, to follow `property=` in a description."""
    return '"' + re.sub(r'(["\\])', r"\\\1", to_text(value)) + '"'
