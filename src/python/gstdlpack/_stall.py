# SPDX-License-Identifier: LGPL-2.1-or-later
"""Noticing that an input gets no results, as when a model's call never returns."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

# In seconds. The first result may wait for a model to be prepared.
_LONGEST_SILENCE, _LONGEST_FIRST_SILENCE = 30, 150
_LONGEST_END, _LONGEST_STALLED_END = 60, 3
_PERIOD = 1


class Stall:
    """It counts its own periods, so a time in which the command itself stood still is only one."""

    def __init__(self) -> None:
        self.is_stalled = False
        self._frames = 0
        self._looked_at = time.monotonic()
        self._n_unprocessed = math.inf
        self._silence = self._ending = 0

    def reset(self) -> None:
        self.is_stalled, self._n_unprocessed = False, math.inf
        self._silence = self._ending = 0

    @property
    def cannot_end(self) -> bool:
        return self._ending >= (_LONGEST_STALLED_END if self.is_stalled else _LONGEST_END)

    def update(self, frames: int, is_ending: bool, count_unprocessed: Callable[[], int]) -> bool:
        """Returns whether `is_stalled` has changed.

        `count_unprocessed` gives the frames that wait or were dropped. Unless they rise, a silence
        is the camera's own.
        """
        was_stalled, now = self.is_stalled, time.monotonic()
        if frames != self._frames:
            self._frames, self._looked_at = frames, now
            self.reset()
        elif now - self._looked_at >= _PERIOD:
            self._looked_at = now
            if is_ending:
                self._ending += _PERIOD
            elif self._silence:
                self._silence += _PERIOD
            else:
                before, self._n_unprocessed = self._n_unprocessed, count_unprocessed()
                self._silence = _PERIOD if self._n_unprocessed > before else 0
        longest = _LONGEST_SILENCE if frames else _LONGEST_FIRST_SILENCE
        if self._silence >= longest and not self.is_stalled:
            # A camera with a frame a minute may just have lost one.
            self.is_stalled, self._silence = count_unprocessed() > self._n_unprocessed, 0
        return self.is_stalled != was_stalled
