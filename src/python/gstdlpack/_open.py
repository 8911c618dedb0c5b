# SPDX-License-Identifier: LGPL-2.1-or-later
"""open(): videos as batches of preprocessed frames."""

from __future__ import annotations

import atexit
import dataclasses
import difflib
import operator
import threading
import time
import warnings
import weakref
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, Literal

from . import _arrays, _description, _locations, _native
from ._errors import PipelineError, PipelineWarning
from ._locations import Location
from ._pipeline import SIGNAL_INTERVAL
from ._tensor import Tensor

# The library's seeds have 63 bits, and PyTorch's have 64.
_N_SEEDS = 1 << 63

_readers: weakref.WeakSet[Reader] = weakref.WeakSet()


class SourceError(PipelineError):
    """A source could not be read. `source` is as it was given, at `index` in the list."""

    def __init__(self, message: str, source: Location = "", index: int = 0) -> None:
        super().__init__(message)
        self.source = source
        self.index = index


@dataclasses.dataclass(frozen=True)
class SourceReport:
    """What became of one source of `open`."""

    source: Location = dataclasses.field(repr=False)
    """As it was given, with any password."""
    index: int
    """Its place in the list."""
    decoded: int
    """The frames that it had for the reader, including those that `every` passed over."""
    frames: int
    """Those of them that went into batches: all that `every` did not pass over."""
    complete: bool
    """It was read to its end, with no error."""
    error: str | None
    warnings: list[str]


class Batch(Tensor):
    """A tensor of [B, C, H, W], or of clips [B, N, C, H, W], and where each row came from.

    Each attribute has an entry for each row. With clips, an entry of `frame_numbers` or `pts_ns`
    is a list of N.
    """

    sources: list[Location]
    """As they were given to `open`."""
    source_indices: list[int]
    """The sources' places in the list that was given to `open`."""
    frame_numbers: list[Any]
    """Counted from 0 in each source, with the frames that `every` passed over."""
    pts_ns: list[Any]
    """Times in the stream; None for a frame that has none."""
    lengths: list[int]
    """The frames that were read into each row. The rest of a short clip repeats its last frame."""

    def __len__(self) -> int:
        return self.shape[0]


class Reader:
    """What `open` returns: an iterator of `Batch`es, and a context manager.

    It closes itself at the end, on an error and when it is dropped. Any thread may use it.
    """

    def __init__(self, native: _native.Reader, sources: list[Location]) -> None:
        self._native = native
        self._sources = sources
        self._reports: list[SourceReport] = []
        self._reports_lock = threading.Lock()
        _readers.add(self)

    def close(self) -> None:
        """Stops at once. Batches that were taken stay valid."""
        self._native.stop()

    def __enter__(self) -> Reader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Reader:
        return self

    def __next__(self) -> Batch:
        batch = self._pull(None)
        if batch is None:
            raise StopIteration
        return batch

    def pull(self, timeout: float | None = None) -> Batch | None:
        """The next batch, or None at the end. Raises `TimeoutError` after `timeout` seconds."""
        return self._pull(timeout)

    @property
    def stats(self) -> dict[str, Any]:
        """The `device`, the `frames` and `batches` delivered, sources, and copies by kind."""
        self._native.check_process()
        return self._native.stats()

    @property
    def reports(self) -> list[SourceReport]:
        """One for each source that has closed, in the order of their closing. Do not change it."""
        # Before the lock, which a forked child may have inherited while it was held.
        self._native.check_process()
        with self._reports_lock:
            while fields := self._native.pop_report():
                self._reports.append(SourceReport(self._sources[fields["index"]], **fields))
        return self._reports

    @property
    def failures(self) -> list[SourceReport]:
        """The reports of the broken sources, in the order of the list."""
        return sorted((each for each in self.reports if each.error), key=lambda each: each.index)

    def _pull(self, timeout: float | None) -> Batch | None:
        self._native.check_process()
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        while True:
            seconds = min(max(deadline - time.monotonic(), 0), SIGNAL_INTERVAL)
            try:
                fields, ended, failure = self._native.next(seconds)
            except Exception:
                self.close()
                raise
            while text := self._native.pop_warning():
                warnings.warn(text, PipelineWarning, stacklevel=3)
            if fields:
                return make_batch(self._sources, *fields)
            if ended:
                self.close()
                if failure:
                    index, message = failure
                    raise SourceError(message, self._sources[index], index)
                return None
            if time.monotonic() >= deadline:
                raise TimeoutError(f"no batch was complete in {timeout} s")


def make_batch(
    sources: list[Location],
    memory: _native.Memory,
    indices: list[int],
    lengths: list[int],
    numbers: list[int],
    times: list[int | None],
) -> Batch:
    batch = Batch(memory)
    batch.sources = [sources[index] for index in indices]
    batch.source_indices, batch.lengths = indices, lengths
    batch.frame_numbers, batch.pts_ns = numbers, times
    if batch.ndim == 5:
        clip = batch.shape[1]
        starts = range(0, len(numbers), clip)
        batch.frame_numbers = [numbers[start : start + clip] for start in starts]
        batch.pts_ns = [times[start : start + clip] for start in starts]
    return batch


def open(
    sources: Location | Iterable[Location],
    size: Sequence[int] | int | None = None,
    *,
    batch: int = 1,
    clip: int | None = None,
    every: int = 1,
    sample: int | None = None,
    max_open: int | None = None,
    prefetch: int | None = None,
    on_error: Literal["skip", "fail"] = "skip",
    **properties: Any,
) -> Reader:
    """Reads one source, or many, as batches of frames of `size`, which is (height, width).

    A source is a path, a URI, a binary file object or a memoryview. Without a `size`, frames are as
    a player shows them: upright, at full size, in `uint8`.

    `batch` is the rows of a batch; the last one may have fewer. With `clip`, a row is that many
    consecutive frames of one source. `every` takes every Nth frame, and `sample` that many rows
    from all over each file. `max_open` files are read at once, and `prefetch` batches ahead. A
    broken source is a warning and an entry in the reader's `failures`; it raises `SourceError`
    with `on_error="fail"`, or if all sources are broken.

    `properties` are `device`, `zero_copy`, `start`, `end`, `video_track`, `max_fps`,
    `keyframes_only`, `shuffle`, `seed`, `shard`, `random_crop`, `random_flip` and the preprocessing
    properties of dlpackconvert, such as `fit`, `mean`, `std` and `dtype`; None is the default.
    `model` names a model as for dlpackinfer, and gives its own size and preprocessing wherever
    these do not say otherwise. The model is not run.
    """
    listed = _locations.list_sources(sources)
    encoded = [_locations.encode(source) for source in listed]
    counts = {"batch": batch, "clip": clip, "every": every, "sample": sample}
    counts |= {"max_open": max_open, "prefetch": prefetch}
    properties |= {name: check_count(name, n) for name, n in counts.items() if n is not None}
    if isinstance(seed := properties.get("seed"), Integral) and int(seed) > 0:
        properties["seed"] = int(seed) % _N_SEEDS
    settings = to_settings("open", list_settings(), size, properties | {"on_error": on_error})
    native = _native.Reader.new([location for location, _ in encoded])
    for index, (_, file) in enumerate(encoded):
        if file:
            native.set_file(index, file)
    for name, text in settings.items():
        native.configure(name, text)
    native.start()
    return Reader(native, listed)


def list_settings(element: str | None = None) -> set[str]:
    """Those of an element, or else of the reader."""
    return {name for name, *_ in _native.Element.properties(element) or []}


def to_settings(
    caller: str, names: Iterable[str], size: Any, properties: dict[str, Any]
) -> dict[str, str]:
    """Keywords as the library's settings. `names` are those that `caller` takes."""
    known = sorted(["size", *(name.replace("-", "_") for name in names)])
    for name in properties:
        if name.replace("-", "_") not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {close[0]!r}? It" if close else "it"
            raise TypeError(f"{caller}() has no keyword {name!r}; {hint} takes {', '.join(known)}")
    stated = {name: value for name, value in properties.items() if value is not None}
    stated |= _settle_size(size, stated)
    return {name: _to_text(name, value) for name, value in stated.items()}


def check_count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} cannot be {value!r}; give a whole number")
    if value < 1:
        raise ValueError(f"{name} cannot be {value}; give 1 or more")
    return operator.index(value)


def _settle_size(size: Any, stated: dict[str, Any]) -> dict[str, int]:
    if size is None:
        return {}
    if "width" in stated or "height" in stated:
        raise TypeError("size contradicts width and height; pass only size=(height, width)")
    sides = list(size) if isinstance(size, Iterable) and not isinstance(size, str) else [size] * 2
    if len(sides) != 2:
        raise ValueError(f"size cannot be {size!r}; give (height, width)")
    named = zip(("height", "width"), sides, strict=True)
    return {name: check_count(f"size's {name}", side) for name, side in named}


def _to_text(name: str, value: Any) -> str:
    if name == "dtype" and not isinstance(value, str):
        return _arrays.dtype_name(_arrays.parse_dtype(value))
    text = _description.to_text(value)
    if not text:
        raise ValueError(f"{name} is empty; give a value, or None for the default")
    return text


def _close_all() -> None:
    for reader in list(_readers):
        reader.close()


atexit.register(_close_all)
