# SPDX-License-Identifier: LGPL-2.1-or-later
"""audit(): the copies that the CUDA driver makes during a block, whoever asks for them."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator

from . import _native
from ._errors import Error


@dataclasses.dataclass(frozen=True)
class CopyGroup:
    """Copies of one size and direction, issued by one element or, outside any, by one thread."""

    element: str
    factory: str  # Empty for a thread.
    direction: str  # upload, download, device, host, peer or unknown.
    size: int  # Bytes in each copy; 0 where the driver does not say.
    count: int
    in_graph: bool
    steady: bool  # Made while frames flowed, and not only at start-up.
    per_frame: float
    remedy: str


@dataclasses.dataclass(frozen=True)
class _Report:
    groups: list[CopyGroup]
    frames: int
    lost: int
    text: str


class Audit:
    """What `audit()` found, once its block has ended. It is a sequence of `CopyGroup`s, most bytes
    first, so it is false where nothing was copied. `str()` gives the tracer's report.

    Where CUPTI lost records, whatever would understate the copies raises `Error`.
    """

    def __init__(self) -> None:
        self._report: _Report | None = None

    def _ended(self) -> _Report:
        if self._report is None:
            raise Error("the audit is still running: read it after its `with` block")
        return self._report

    @property
    def groups(self) -> list[CopyGroup]:
        """Every kind of copy, those at start-up included."""
        report = self._ended()
        if report.lost:
            raise Error(f"the audit is incomplete, so it proves nothing:\n{report.text}")
        return list(report.groups)

    @property
    def steady(self) -> list[CopyGroup]:
        """The kinds of copy that went on while frames flowed."""
        return [group for group in self.groups if group.steady]

    @property
    def count(self) -> int:
        """The number of copies."""
        return sum(group.count for group in self.groups)

    @property
    def bytes(self) -> int:
        """The bytes copied."""
        return sum(group.count * group.size for group in self.groups)

    @property
    def frames(self) -> int:
        """The frames that decoders and sources produced."""
        return self._ended().frames

    def __iter__(self) -> Iterator[CopyGroup]:
        return iter(self.groups)

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, index: int) -> CopyGroup:
        return self.groups[index]

    def __repr__(self) -> str:
        return self._report.text.rstrip() if self._report else "<running gstdlpack.Audit>"


@contextlib.contextmanager
def audit() -> Iterator[Audit]:
    """Records every copy that the CUDA driver makes in the process during a `with` block.

    Audits may nest. Leaving the block does not wait for the GPU, so finish the work inside it.
    Raises `Error` where there is no driver or no CUPTI, or another profiler is running.
    """
    copies = Audit()
    handle = _native.audit_start()
    try:
        yield copies
    finally:
        encoded, text = _native.audit_stop(handle)
        fields = json.loads(encoded)
        groups = [CopyGroup(**group) for group in fields["groups"]]
        copies._report = _Report(groups, fields["frames"], fields["lost"], text)
