# SPDX-License-Identifier: LGPL-2.1-or-later
"""Noticing that an input gets no results, as when a model's call never returns."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

# In seconds. The first result may wait for a model to be prepared.
_LONGEST_SILENCE, _LONGEST_END, _LONGEST_FIRST_WAIT = 30, 60, 150
_LONGEST_STALLED_END = 3
_PERIOD = 1
# Inputs take turns at a slow model, but one of its instances can hang while another goes on.
_MOST_TURNS = 100


class Stall:
    """It counts its own periods, so a time in which the command itself stood still is only one."""

    def __init__(self, count_unprocessed: Callable[[], int]) -> None:
        """That gives the frames that wait or were dropped. Unless they rise, a silence is the
        camera's own.
        """
        self._count_unprocessed = count_unprocessed
        self._has_result = False
        self._looked_at = time.monotonic()
        self._n_results: int | None = None
        self.reset()

    def reset(self, *, has_result: bool = False) -> None:
        self.is_stalled = False
        self._has_result |= has_result
        self._n_unprocessed = math.inf
        self._silence = self._ending = 0
        self._turns = 0.0

    @property
    def cannot_end(self) -> bool:
        longest = _LONGEST_END if self._has_result else _LONGEST_FIRST_WAIT
        return self._ending >= (_LONGEST_STALLED_END if self.is_stalled else longest)

    def update(self, n_results: int, n_inputs: int, is_ending: bool) -> bool:
        """Returns whether it has just stalled. The counts are of all that share the models."""
        if (now := time.monotonic()) - self._looked_at < _PERIOD:
            return False
        n_new = 0 if self._n_results is None else n_results - self._n_results
        self._n_results, self._looked_at = n_results, now
        self._turns += n_new / n_inputs
        if n_new and self._turns < _MOST_TURNS:
            self._silence = self._ending = 0
        elif is_ending:
            self._ending += _PERIOD
        elif not self.is_stalled:
            self._follow_silence()
            return self.is_stalled
        return False

    def _follow_silence(self) -> None:
        if not self._silence:
            before, self._n_unprocessed = self._n_unprocessed, self._count_unprocessed()
            self._silence = _PERIOD if self._n_unprocessed > before else 0
            return
        self._silence += _PERIOD
        if self._silence >= (_LONGEST_SILENCE if self._has_result else _LONGEST_FIRST_WAIT):
            # A camera with a frame a minute may just have lost one.
            self.is_stalled, self._silence = self._count_unprocessed() > self._n_unprocessed, 0
