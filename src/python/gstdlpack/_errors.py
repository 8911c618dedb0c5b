# SPDX-License-Identifier: LGPL-2.1-or-later
"""The package's exceptions and warnings."""

from ._native import Error

__all__ = ["ContextError", "Error", "PipelineError", "PipelineWarning"]


class PipelineError(Error):
    """An error on a pipeline's bus, or in its description."""

    def __init__(self, message: str, element: str | None = None, debug: str | None = None) -> None:
        super().__init__(f"{element}: {message}" if element else message)
        self.message = message
        self.element = element
        self.debug = debug


class ContextError(Error):
    """Memory or a caller is in a CUDA context other than its device's primary one."""


class PipelineWarning(UserWarning):
    """A warning on a pipeline's bus."""

    # From a set of streams: the element that warns, and the kind of copy that it warns of.
    _copy: tuple[str, str | None] = ("", None)
