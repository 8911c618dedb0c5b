# SPDX-License-Identifier: LGPL-2.1-or-later
"""The text of pipeline descriptions."""

import os
import re
from collections.abc import Mapping, Sequence
from numbers import Real


def to_text(value: object) -> str:
    """A Python value as GStreamer reads a property's."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return ",".join(map(to_text, value))
    if isinstance(value, Mapping) and all(isinstance(each, Real) for each in value.values()):
        return ",".join(f"{to_text(key)}:{each}" for key, each in value.items())
    return "" if value is None else str(value)


def quote(value: object) -> str:
    """Quotes a path or any other value, to follow `property=` in a description."""
    return '"' + re.sub(r'(["\\])', r"\\\1", to_text(value)) + '"'
