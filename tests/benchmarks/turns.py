# SPDX-License-Identifier: LGPL-2.1-or-later
"""A row's side of warming up beside other rows: it is timed only once they are all stopped."""

from __future__ import annotations

from multiprocessing.connection import Connection

READY = "ready"

# To the runner, in a row's process, for as long as that shares the machine.
runner: Connection | None = None


def wait() -> None:
    """Returns when this process has the machine to itself."""
    global runner
    if runner:
        runner.send(READY)
        runner.recv()
    runner = None
