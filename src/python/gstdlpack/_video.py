# SPDX-License-Identifier: LGPL-2.1-or-later
"""Video: any frames of one file, by number or by time."""

from __future__ import annotations

import array
import contextlib
import math
import operator
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, SupportsIndex, overload

from . import _locations, _native
from ._errors import PipelineWarning
from ._locations import Location
from ._open import Batch, SourceError, list_settings, make_batch, to_settings
from ._tensor import Tensor

# Each request decodes from a key frame, so a loop over single frames is served from these.
_MOST_BYTES_AHEAD = 256 << 20
_MOST_FRAMES_AHEAD = 256
# A frame's time, printed to the microsecond, must not pass for a time before it.
_TOLERANCE_NS = 500


class Video:
    """One file whose frames can be had in any order, bit for bit as in reading through.

    `video[i]` is a `Tensor` of [3, H, W]. A slice, a list of numbers and `at` give a `Batch`, in
    the order asked. Without a `size`, which is (height, width), frames are as a player shows them:
    upright, at full size, in `uint8`. `properties` are `device`, `zero_copy`, `video_track`,
    `model` and the preprocessing properties of dlpackconvert, as for `open`. Any thread may use it.
    """

    width: int
    """As a player shows the first frame, whatever `size` is."""
    height: int
    fps: float
    """0 for a picture."""
    duration: float
    """In seconds, up to the end of the last frame."""
    codec: str
    """As FFmpeg names it."""
    keyframes: list[int]

    def __init__(
        self, source: Location, size: Sequence[int] | int | None = None, **properties: Any
    ) -> None:
        self.source = source
        names = (list_settings() & list_settings("dlpackconvert")) - {"every"}
        names |= {"video-track", "model"}
        settings = to_settings("Video", names, size, properties)
        texts = [f"{name}={value}".encode() for name, value in settings.items()]
        location, self._bytes = _locations.encode(source)
        with self._reporting():
            self._native: _native.Video | None = _native.Video.open(location, self._bytes, texts)
        described = self._open().describe()
        self.width, self.height, self.fps = map(described.get, ("width", "height", "fps"))  # type: ignore[assignment]
        self.duration = described["duration-ns"] / 1e9
        self.codec, self.keyframes = described["codec"], list(described["keyframes"])
        self._n_frames: int = described["frames"]
        self._lock = threading.Lock()  # Guards the rest.
        self._ahead: dict[int, Tensor] = {}
        self._next, self._n_ahead = -1, 1
        self._warn()

    def __len__(self) -> int:
        return self._n_frames

    @overload
    def __getitem__(self, key: int) -> Tensor: ...
    @overload
    def __getitem__(self, key: slice | Iterable[SupportsIndex]) -> Batch: ...
    def __getitem__(self, key: Any) -> Tensor:
        key = key.tolist() if hasattr(key, "tolist") else key
        if isinstance(key, slice):
            return self._fetch(range(*key.indices(len(self))))
        if isinstance(key, Iterable) and not isinstance(key, str | bytes | tuple):
            return self._fetch([self._check(number) for number in key])
        return self._fetch_one(self._check(key))

    def __iter__(self) -> Iterator[Tensor]:
        return map(self._fetch_one, range(len(self)))

    def at(self, seconds: float | Iterable[float]) -> Batch:
        """The frames that a player shows at those times."""
        times: Any = seconds.tolist() if hasattr(seconds, "tolist") else seconds
        return self._fetch([*map(self._find, times if isinstance(times, Iterable) else [times])])

    @property
    def error(self) -> str | None:
        """Where the file is cut short, or the first damage that has been found in it."""
        error: str | None = self._open().describe()["error"]
        return error

    @property
    def stats(self) -> dict[str, Any]:
        """The `device`, the frames `decoded` so far, and copies by kind."""
        fields = self._open().describe().items()
        ends = ("device", "decoded", "copies", "bytes")
        return {name: value for name, value in fields if name.endswith(ends)}

    def close(self) -> None:
        """Closes the file. Frames that were taken stay valid."""
        self._native = self._bytes = None
        # A frame that another thread is about to take stays in the dictionary that it holds.
        self._ahead = {}

    def __enter__(self) -> Video:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Video of {len(self)} frames, {self.width}x{self.height}, {self.codec}>"

    def __reduce__(self) -> Any:
        raise TypeError("a Video cannot be pickled; pass its path, and open it in each process")

    def _open(self) -> _native.Video:
        if (native := self._native) is None:
            raise ValueError("the video is closed")
        native.check_process()
        return native

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SourceError(str(error), self.source) from None
        finally:
            if (file := self._bytes) and file.was_interrupted:
                file.was_interrupted = False
                raise KeyboardInterrupt

    def _warn(self) -> None:
        while text := self._open().pop_warning():
            warnings.warn(text, PipelineWarning, stacklevel=3)

    def _check(self, key: Any) -> int:
        if isinstance(key, bool) or not hasattr(key, "__index__"):
            raise TypeError(
                f"a frame cannot be picked by {key!r}; give a whole number, a slice or a list of"
                " numbers, or use .at(seconds)"
            )
        number = operator.index(key)
        if not -len(self) <= number < len(self):
            raise IndexError(f"there is no frame {number}; the video has {len(self)}")
        return number % len(self)

    def _find(self, seconds: float) -> int:
        is_near = math.isfinite(seconds) and 0 <= seconds <= self.duration
        number = self._open().find_frame(round(seconds * 1e9) + _TOLERANCE_NS) if is_near else -1
        if number < 0:
            raise IndexError(f"no frame is shown at {seconds} s; the video lasts {self.duration} s")
        return number

    def _fetch(self, numbers: Sequence[int]) -> Batch:
        packed = array.array("q", numbers).tobytes()
        with self._reporting():
            batch = make_batch([self.source], *self._open().get_frames(packed))
        self._warn()
        return batch

    def _fetch_one(self, number: int) -> Tensor:
        """A frame is handed out only once, since its taker may write to it."""
        # This refuses a forked child, which may have inherited the lock while it was held.
        self._open()
        with self._lock:
            ahead = self._ahead
            if number not in ahead:
                ahead = self._ahead = self._read_ahead(number)
            self._next = number + 1
            return ahead.pop(number)

    def _read_ahead(self, first: int) -> dict[int, Tensor]:
        count = self._n_ahead if first == self._next else 1
        try:
            batch = self._fetch(range(first, min(first + count, len(self))))
        except SourceError:
            # A later frame that is lost, or has another size, is no fault of this one's.
            if count == 1:
                raise
            batch = self._fetch([first])
        most = min(_MOST_BYTES_AHEAD * len(batch) // batch.nbytes, _MOST_FRAMES_AHEAD)
        self._n_ahead = max(min(4 * len(batch), most), 1)
        return {first + row: Tensor(batch._settled().row(row)) for row in range(len(batch))}
