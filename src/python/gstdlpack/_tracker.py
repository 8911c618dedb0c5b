# SPDX-License-Identifier: LGPL-2.1-or-later
"""One tracker for all the parts of a file, behind the point where they are put in order."""

from __future__ import annotations

from collections.abc import Iterator

from ._description import quote
from ._frame import Frame
from ._pipeline import Pipeline

# Waiting for each line would leave the two threads taking turns.
_MOST_UNDER_WAY = 32


class Tracker:
    """Turns what dlpackresults gives into lines."""

    def __init__(self, description: str, name: str) -> None:
        lines = f"dlpackjson stream-name={quote(name)}"
        self._pipeline = Pipeline(
            f"appsrc block=false ! {description} ! {lines} ! appsink sync=false"
        )
        self._n_under_way = 0

    def push(self, results: Frame) -> Iterator[bytes]:
        """Yields earlier frames' lines."""
        self._pipeline.push(results, pts_ns=results.pts_ns)
        self._n_under_way += 1
        return self.drain(_MOST_UNDER_WAY)

    def drain(self, n_left: int = 0) -> Iterator[bytes]:
        while self._n_under_way > n_left and (line := self._pipeline.pull()) is not None:
            self._n_under_way -= 1
            yield line.data

    def close(self) -> None:
        self._pipeline.close()
