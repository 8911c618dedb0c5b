# SPDX-License-Identifier: LGPL-2.1-or-later
"""Ray Data: a source of videos, and a stage that runs a model over them on many GPUs.

Only names go to a worker and only results come back: frames never enter Ray's object store.
"""

from __future__ import annotations

import dataclasses
import hmac
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

try:
    import pyarrow as pa
    import ray
    import ray.data
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError(
        f"gstdlpack.ray needs {missing.name}; install it with: pip install 'ray[data]'"
    ) from None

from . import _inputs
from ._errors import PipelineError
from ._inference import Inference
from ._open import check_count
from ._parts import Job
from ._settings import Settings

__all__ = ["SCHEMA", "infer", "read_videos"]

_INTEGERS = pa.list_(pa.int32())
_EMBEDDING = pa.list_(pa.float32())
_LABELLED = [("label", pa.string()), ("class_id", pa.int32()), ("score", pa.float64())]
_CLASSES = pa.list_(pa.struct(_LABELLED))
_PLACE = [("box", _INTEGERS), ("width", pa.int32()), ("height", pa.int32())]
_GRID = [*_PLACE, ("runs", _INTEGERS)]
_DEPTH_MAP = pa.struct([*_PLACE, ("values", pa.list_(pa.float32()))])
_CLASS_MAP = pa.struct([*_GRID, ("labels", pa.map_(pa.string(), pa.string()))])
_OBJECT = pa.struct(
    [
        *_LABELLED,
        ("box", _INTEGERS),
        ("rotation", pa.float64()),
        ("track", pa.int64()),
        ("parent", pa.int32()),
        ("classes", _CLASSES),
        ("keypoints", pa.list_(pa.list_(pa.float64()))),
        ("mask", pa.struct(_GRID)),
        ("class_map", _CLASS_MAP),
        ("depth_map", _DEPTH_MAP),
        ("embedding", _EMBEDDING),
        ("zones", pa.list_(pa.string())),
    ]
)
_EVENT = pa.struct(
    [
        *((name, pa.string()) for name in ("type", "name", "direction", "label")),
        *((name, pa.int64()) for name in ("track", "count", "inside", "duration_ns")),
        ("lost", pa.bool_()),
    ]
)
SCHEMA = pa.schema(
    [
        ("stream", pa.string()),
        ("frame", pa.int64()),
        ("pts_ns", pa.int64()),
        ("dropped", pa.int64()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("inferred", pa.bool_()),
        ("objects", pa.list_(_OBJECT)),
        ("classes", _CLASSES),
        ("class_map", _CLASS_MAP),
        ("depth_map", _DEPTH_MAP),
        ("embedding", _EMBEDDING),
        ("events", pa.list_(_EVENT)),
        ("error", pa.string()),
    ]
)
"""The columns of `infer`: the fields of a JSON line, and `error`."""

_ROWS_IN_TABLE = 10_000


def read_videos(
    sources: str | os.PathLike[str] | Iterable[str | os.PathLike[str]], *, files_per_task: int = 32
) -> ray.data.Dataset:
    """A dataset with the `path` and the `stream` of each source. Folders are searched here and now.

    A block of `files_per_task` files is the unit of `infer`'s work, and of what it does again.
    """
    check_count("files_per_task", files_per_task)
    listed = [sources] if isinstance(sources, str | os.PathLike) else sources
    # A worker has another working directory.
    inputs = _inputs.expand(_absolute(os.fsdecode(each)) for each in listed)
    if not inputs:
        raise ValueError("the list of sources is empty; give at least one path or URI")
    for each in inputs:
        if each.error:
            raise ValueError(each.error)
    return ray.data.from_items(
        [{"path": each.uri, "stream": each.name} for each in inputs],
        override_num_blocks=-(-len(inputs) // files_per_task),
    )


def _absolute(location: str) -> str:
    return location if _inputs.is_uri(location) else os.path.abspath(location)


def infer(
    videos: ray.data.Dataset,
    model: str | os.PathLike[str],
    *,
    workers: int | None = None,
    num_gpus: float | None = None,
    num_cpus: float = 1,
    max_open: int | None = None,
    track: bool = False,
    on_error: Literal["skip", "fail"] = "skip",
    column: str = "path",
    **properties: Any,
) -> ray.data.Dataset:
    """A dataset with a row for each frame of the files in `column`, and for each failure.

    With `exit_at_end`, a file's last events have a row of their own, with no `frame`.
    Each worker loads the model once. By default there is one for each GPU of the cluster, or a
    single one on the CPU; `num_gpus` and `num_cpus` are what each reserves. `properties` are those
    of dlpackinfer, dlpackurisrc, dlpacktrack and dlpackzones.
    """
    if on_error not in ("skip", "fail"):
        raise ValueError(f"on_error cannot be {on_error!r}; give 'skip' or 'fail'")
    if max_open is not None:
        check_count("max_open", max_open)
    stated = {"model": model} | {name: properties.pop(name, None) for name in ("labels", "prompts")}
    properties |= {name: _absolute(os.fsdecode(path)) for name, path in stated.items() if path}
    if os.path.isfile(properties.get("zones") or ""):
        properties["zones"] = os.path.abspath(properties["zones"])
    device = str(properties.get("device") or "auto")
    gpus = ray.cluster_resources().get("GPU", 0)
    if num_gpus is None:
        num_gpus = 1 if device.startswith("cuda") or (device == "auto" and gpus) else 0
    if device == "auto":
        # A worker that has no GPU reserved must not take one, and one that has must not idle it.
        properties["device"] = "cuda" if num_gpus else "cpu"
    if num_gpus and not gpus and workers is None:
        raise ValueError(
            "the cluster has no GPU; pass device='cpu', or workers= to wait for GPUs to be added"
        )
    if workers is None:
        workers = max(int(gpus / num_gpus), 1) if num_gpus else 1
    key = os.urandom(16)
    packed = videos.map_batches(
        _Worker,
        fn_constructor_args=(Settings.sort(properties, track), max_open, column, on_error, key),
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_gpus=num_gpus,
        num_cpus=num_cpus,
    )
    return packed.map_batches(_unpack, batch_size=None, batch_format="pyarrow")


class _Worker:
    """Gives a block's results as one row, which Ray cannot split.

    When Ray runs a task again, it passes over as many output blocks as it has had already. That
    loses or doubles rows unless both runs cut their blocks alike, and ours would not: files share
    batches as they happen to arrive, which moves scores across the threshold.
    """

    def __init__(
        self, settings: Settings, max_open: int | None, column: str, on_error: str, key: bytes
    ) -> None:
        self._settings, self._max_open = settings, max_open
        self._column, self._on_error, self._key = column, on_error, key
        self._inference: Inference | None = None
        self._lines: list[bytearray] = []

    def __call__(self, block: pa.Table) -> pa.Table:
        if self._column not in block.column_names:
            raise ValueError(f"pass column= with one of {block.column_names}, not {self._column!r}")
        # Not in the constructor, whose error would reach the user as the death of an actor.
        self._inference = self._inference or Inference(self._settings, self._max_open)
        paths = block[self._column].to_pylist()
        names = block["stream"].to_pylist() if "stream" in block.column_names else []
        inputs = [self._to_input(*pair) for pair in itertools.zip_longest(paths, names)]
        self._lines = [bytearray() for _ in inputs]
        self._inference.run([Job(each, index) for index, each in enumerate(inputs)], self)
        lines, self._lines = b"".join(self._lines), []
        return pa.table({"lines": pa.array([lines], pa.large_binary())})

    def _to_input(self, path: str, name: object) -> _inputs.Input:
        found = _inputs.to_input(path)
        if name is not None:
            return dataclasses.replace(found, name=str(name))
        if found.path or found.name == found.uri:
            return found
        # Another task may have a source that differs only in what the name hides. The key keeps
        # anyone from trying passwords against the digest.
        digest = hmac.new(self._key, found.uri.encode(), "sha256").hexdigest()
        return dataclasses.replace(found, name=f"{found.name}#{digest[:12]}")

    def begin(self, job: Job) -> Mapping[str, object]:
        return {}

    def take(self, job: Job, line: bytes) -> None:
        self._lines[job.index] += line

    take_exits = take

    def finish(self, job: Job) -> None:
        if job.error and self._on_error == "fail":
            raise PipelineError(job.error)
        if job.error:
            failure = {"stream": job.input.name, "error": job.error}
            self.take(job, json.dumps(failure).encode() + b"\n")

    def tick(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            if job.is_live:
                raise ValueError(f"'{job.input.name}' is live, and never ends; give Ray only files")


def _unpack(block: pa.Table) -> Iterator[pa.Table]:
    for packed in block["lines"]:
        lines = packed.as_py().splitlines()
        for start in range(0, len(lines), _ROWS_IN_TABLE):
            rows = [json.loads(line) for line in lines[start : start + _ROWS_IN_TABLE]]
            yield pa.Table.from_pylist(rows, SCHEMA)
