# SPDX-License-Identifier: LGPL-2.1-or-later
"""The gst-dlpack command, which also writes each `dlpack-description` to standard error as JSON."""

from __future__ import annotations

import json
import sys
from typing import Any

PREFIX = "description: "
_FIELDS = (
    "precision",
    "batch-size",
    "instances",
    "changes",
    "pending",
    "rejected",
    "width",
    "height",
)


def main() -> int:
    from gstdlpack import Message, _inference, cli

    usual = _inference.Inference._on_message

    started: set[str] = set()

    def on_message(inference: Any, name: str, message: Message) -> None:
        # Each stream begins by describing the model as given. That is news only from the first.
        is_news = message.name == "dlpack-description" and (name in started or not started)
        started.update([name] if message.name == "dlpack-description" else [])
        if is_news:
            fields = {key: message[key] for key in _FIELDS if key in message.fields}
            sys.stderr.write(f"{PREFIX}{json.dumps(fields, default=str)}\n")
        usual(inference, name, message)

    _inference.Inference._on_message = on_message  # type: ignore[method-assign,assignment]
    return cli.main()


if __name__ == "__main__":
    sys.exit(main())
