# SPDX-License-Identifier: LGPL-2.1-or-later
"""Ways to feed the PyTorch loop: the rivals, and gstdlpack.open."""

from __future__ import annotations

import ctypes
import itertools
import math
import os
import queue
import threading
import types
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from . import clips, loop
from .clips import Clip
from .common import Failure, Model, Result, Setup, left_running
from .loop import Loop, Numbers
from .reference import Array

_CHUNK = 8  # Frames that a decoding thread hands over at once.


class _Feed:
    """By default a batch is NHWC bytes of RGB, of the size that they have in the model's input."""

    def __init__(self, setup: Setup, clip: Clip, model: Model) -> None:
        self.setup, self.clip = setup, clip
        self.path = clips.for_one_measurement(setup, clip, setup.streams)
        self.normalise = loop.Normaliser(setup, model, clip)
        self.width, self.height = self.normalise.width, self.normalise.height
        self.shape: tuple[int, ...] = (self.height, self.width, 3)
        self._numbers = itertools.count()
        self._staging: dict[int, Tensor] = {}
        left_running.append(self)

    def make_batch(self) -> Tensor:
        shape = (self.setup.batch, *self.shape)
        return torch.zeros(shape, dtype=torch.uint8, device=self.setup.device)

    def preprocess(self, batch: Tensor) -> Tensor:
        return self.normalise(batch)

    def number(self, stream: int) -> int | None:
        return None if stream else next(self._numbers)

    def staging(self, batch: Tensor) -> Tensor:
        """Pinned memory, which is free again whenever `batch` is."""
        if id(batch) not in self._staging:
            pinned = torch.empty(batch.shape, dtype=batch.dtype, pin_memory=self.setup.cuda)
            self._staging[id(batch)] = pinned
        return self._staging[id(batch)]


class _Stock(_Feed):
    def start(self, download: bool, shared_context: bool) -> None:
        from . import stock, streams

        cuda = self.setup.cuda
        picture = f"format=RGB,width={self.width},height={self.height}"
        steps = [streams.stock_parser(self.path), streams.stock_decoder(self.setup)]
        if cuda:
            steps += ["cudaconvertscale add-borders=false"]
            steps += [f"video/x-raw(memory:CUDAMemory),{picture}"]
            steps += ["cudadownload", "video/x-raw"] if download else []
        else:
            steps += ["videoconvertscale add-borders=false", f"video/x-raw,{picture}"]
        started = [
            stock.Stream(" ! ".join(steps), cuda and shared_context, cuda and not download)
            for _ in range(self.setup.streams)
        ]
        self.release = stock.release
        self.turns = itertools.cycle(enumerate(started))


class _Downloaded(_Stock):
    def fill(self, batch: Tensor) -> Numbers:
        staging, numbers = self.staging(batch), []
        start, row_size = staging.data_ptr(), staging.stride(0)
        for row, (index, stream) in zip(range(len(batch)), self.turns, strict=False):
            sample, address, _ = stream.pull()
            ctypes.memmove(start + row * row_size, address, row_size)
            self.release(sample)
            numbers.append(self.number(index))
        batch.copy_(staging, non_blocking=True)
        return numbers


class _Wrapped(_Stock):
    """Pools recycle their buffers, so each is wrapped once. A batch is gathered by one launch on
    the default stream, which CUDA orders with GStreamer's streams, so the CPU never waits."""

    def start(self, download: bool, shared_context: bool) -> None:
        super().start(download, shared_context)
        self._views: dict[int, Tensor] = {}
        # The rows' pitch is known only from a frame. This one is of the last stream.
        index, stream = list(itertools.islice(self.turns, self.setup.streams))[-1]
        sample, _, size = stream.pull()
        self.number(index)
        self.release(sample)
        self.shape = (self.height, size // self.height)

    def fill(self, batch: Tensor) -> Numbers:
        samples, views, numbers = [], [], []
        for index, stream in itertools.islice(self.turns, len(batch)):
            sample, address, _ = stream.pull()
            if address not in self._views:
                self._views[address] = self._wrap(address)
            samples.append(sample)
            views.append(self._views[address])
            numbers.append(self.number(index))
        torch.stack(views, out=batch)
        for sample in samples:
            self.release(sample)
        return numbers

    def preprocess(self, batch: Tensor) -> Tensor:
        return self.normalise(batch[:, :, : 3 * self.width].unflatten(2, (self.width, 3)))

    def _wrap(self, address: int) -> Tensor:
        interface = {"shape": self.shape, "typestr": "|u1", "data": (address, False), "version": 2}
        if self.setup.cuda:
            holder = types.SimpleNamespace(__cuda_array_interface__=interface)
            return torch.as_tensor(holder, device="cuda")
        return torch.from_numpy(np.asarray(types.SimpleNamespace(__array_interface__=interface)))


class _PyNvVideoCodec(_Feed):
    """Its threads decode and convert to planar RGB; resizing is part of the graph."""

    def start(self) -> None:
        try:
            import PyNvVideoCodec as nvc
        except ModuleNotFoundError as error:
            raise Failure("not installed: see scripts/requirements/bench.txt") from error

        self.version = nvc.__version__
        self._chunk = self.setup.batch // math.gcd(self.setup.batch, 4)
        planar = nvc.OutputColorType.RGBP
        decoders = [
            nvc.ThreadedDecoder(str(self.path), 3 * self._chunk, output_color_type=planar)
            for _ in range(self.setup.streams)
        ]
        self._turns = itertools.cycle(enumerate(decoders))

    def fill(self, batch: Tensor) -> Numbers:
        # Frames stay valid until their decoder's next turn, by when their slot has come round.
        frames, numbers, stream = [], [], torch.cuda.current_stream().cuda_stream
        for index, decoder in itertools.islice(self._turns, len(batch) // self._chunk):
            for frame in decoder.get_batch_frames(self._chunk):
                # Asking for the capsule saves PyTorch's negotiation for every frame.
                frames.append(torch.from_dlpack(frame.__dlpack__(stream=stream)))
                numbers.append(self.number(index))
        if len(frames) < len(batch):
            raise Failure("a stream ended before the measurement did")
        torch.stack(frames, out=batch)
        return numbers

    def preprocess(self, batch: Tensor) -> Tensor:
        size = (self.height, self.width)
        pixels = batch.to(self.normalise.dtype)
        if pixels.shape[2:] != size:
            pixels = functional.interpolate(pixels, size, mode="bilinear")
        return self.normalise(pixels.permute(0, 2, 3, 1))


class _OpenCV(_Feed):
    """A thread for each stream decodes and resizes, without the GIL."""

    def start(self) -> None:
        cv2.setNumThreads(1)
        self._chunks: queue.Queue[tuple[int, Array | None]] = queue.Queue(self.setup.streams)
        self._frames = self._each_frame()
        for index in range(self.setup.streams):
            threading.Thread(target=self._decode, args=(index,), daemon=True).start()

    def _decode(self, index: int) -> None:
        threads = max(len(os.sched_getaffinity(0)) // self.setup.streams, 1)
        capture = cv2.VideoCapture(
            str(self.path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, threads]
        )
        picture: Any = None
        while True:
            chunk = np.empty((_CHUNK, *self.shape), np.uint8)
            for row in chunk:
                read, picture = capture.read(picture)
                if not read:
                    self._chunks.put((index, None))
                    return
                cv2.resize(picture, (self.width, self.height), row)
            self._chunks.put((index, chunk))

    def _each_frame(self) -> Iterator[tuple[int, Array]]:
        while True:
            index, chunk = self._chunks.get()
            if chunk is None:
                raise Failure("OpenCV cannot read the clip, or it ended before the measurement")
            yield from ((index, frame) for frame in chunk)

    def fill(self, batch: Tensor) -> Numbers:
        staging = self.staging(batch)
        indices, frames = zip(*itertools.islice(self._frames, len(batch)), strict=True)
        np.stack(frames, out=staging.numpy())
        batch.copy_(staging, non_blocking=True)
        return [self.number(index) for index in indices]

    def preprocess(self, batch: Tensor) -> Tensor:
        return self.normalise(batch.flip(3))


class _Open(_Feed):
    """The batch is copied, on the device, to the place where the graph expects it."""

    def start(self, model: Model) -> None:
        import gstdlpack

        setup = self.setup
        self.reader = gstdlpack.open(
            [self.path] * setup.streams,
            size=self.width,
            batch=setup.batch,
            max_open=setup.streams,
            device=setup.device,
            mean=model.mean,
            std=model.std,
            layout="nhwc",
            dtype=setup.dtype,
        )

    def make_batch(self) -> Tensor:
        return super().make_batch().to(self.normalise.dtype)

    def fill(self, batch: Tensor) -> Numbers:
        pulled = next(self.reader)
        batch.copy_(torch.from_dlpack(pulled))
        rows = zip(pulled.source_indices, pulled.frame_numbers, strict=True)
        return [None if index else number for index, number in rows]

    def preprocess(self, batch: Tensor) -> Tensor:
        return batch


def stock_download(setup: Setup, clip: Clip, model: Model, context: str) -> Result:
    feed = _Downloaded(setup, clip, model)
    running = Loop(setup, clip, model, feed)
    feed.start(download=True, shared_context=context == "shared")
    return running.measure()


def stock_wrapped(setup: Setup, clip: Clip, model: Model) -> Result:
    feed = _Wrapped(setup, clip, model)
    feed.start(download=False, shared_context=True)
    return Loop(setup, clip, model, feed).measure(default_stream=True)


def pynvvideocodec(setup: Setup, clip: Clip, model: Model) -> Result:
    feed = _PyNvVideoCodec(setup, clip, model)
    feed.shape = (3, clip.height, clip.width)
    running = Loop(setup, clip, model, feed)
    feed.start()
    return running.measure() | {"versions": {"PyNvVideoCodec": feed.version}}


def opencv(setup: Setup, clip: Clip, model: Model) -> Result:
    feed = _OpenCV(setup, clip, model)
    running = Loop(setup, clip, model, feed)
    feed.start()
    return running.measure() | {"versions": {"OpenCV": cv2.__version__}}


def gstdlpack_open(setup: Setup, clip: Clip, model: Model) -> Result:
    feed = _Open(setup, clip, model)
    running = Loop(setup, clip, model, feed)
    feed.start(model)
    return running.measure() | {"copies": feed.reader.stats["copies"]}
