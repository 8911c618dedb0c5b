# SPDX-License-Identifier: LGPL-2.1-or-later
"""A service's max-lateness for one camera, where the user has stated none.

Until it is prepared, a model may run at half the rate that its cameras need, and afterwards at
twice that rate. Their frames wait for that. Under lasting overload, waiting would only make every
event late.
"""

from __future__ import annotations

import time

from ._pipeline import Message

# In seconds.
_USUAL, _RAISED = 5, 30
_TIME_TO_CATCH_UP = 30
# A model stays pending for as long as it gets no picture, as a second one behind a quiet camera.
_LONGEST_PREPARATION = 120


class Lateness:
    def __init__(self) -> None:
        self.seconds = _RAISED
        self._pending: set[str] = set()
        self._raised_until = time.monotonic() + _LONGEST_PREPARATION

    def follow(self, description: Message) -> None:
        """Takes each `dlpack-description` of the camera's models."""
        was_pending = description.element in self._pending
        self._pending.discard(description.element)
        now = time.monotonic()
        if description["pending"]:
            self._pending.add(description.element)
            self._raised_until = now + _LONGEST_PREPARATION
        elif not self._pending and (was_pending or now < self._raised_until):
            self._raised_until = now + _TIME_TO_CATCH_UP

    def update(self) -> bool:
        """Returns whether `seconds` has changed."""
        before = self.seconds
        self.seconds = _RAISED if time.monotonic() < self._raised_until else _USUAL
        return self.seconds != before
