# SPDX-License-Identifier: LGPL-2.1-or-later
"""Archives through other loaders. They are spared the work of making batches of one size:
each of theirs is a list of tensors."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import importlib
import importlib.util
import itertools
import multiprocessing
import re
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from . import archives, loading
from .archives import Archive
from .common import Failure, Result, Setup, cores, left_running
from .loading import SIZE, Batch

_PIXELS_AT_ONCE = 50_000_000  # That a thread holds at full size, on the GPU.
_FRAMES_AT_ONCE_ON_CPU = 8  # So few stay in the cache until they are resized.
_PICTURES_AT_ONCE = 128

_Work = TypeVar("_Work")
_Part = tuple[int, Sequence[int]]  # A file's index, and frames of it.


def _import(name: str) -> Any:
    if not importlib.util.find_spec(name):
        raise Failure("not installed: see scripts/requirements/bench.txt")
    return importlib.import_module(name)


def _import_torchcodec(setup: Setup) -> Any:
    """Where PyAV is installed, as in a GPU bundle, torchcodec gets PyAV's FFmpeg. Its libraries
    have a hash in their names, so each is loaded through an empty one that has the plain name."""
    if importlib.util.find_spec("av"):
        libraries = Path(_import("av").__file__).parents[1] / "av.libs"
        for library in libraries.glob("*"):
            if match := re.match(r"(lib(?:av|sw)\w+)-\w+(\.so\.\d+)", library.name):
                alias = setup.folder / (match[1] + match[2])
                if not alias.exists():
                    link = f"-Wl,-soname,{alias.name},--no-as-needed"
                    subprocess.check_call(["cc", "-shared", link, library, "-o", alias])
                ctypes.CDLL(str(alias))
    return _import("torchcodec")


def _resize(frames: Tensor) -> Tensor:
    """From bytes of [B, 3, H, W]. Only the CPU resizes bytes, which is its quickest way."""
    if frames.shape[2:] != (SIZE, SIZE):
        frames = frames.float() if frames.is_cuda else frames
        frames = functional.interpolate(frames, (SIZE, SIZE), mode="bilinear")
    return frames / 255


def _parts(archive: Archive, length: int) -> Iterator[_Part]:
    """The archive, again and again."""
    wanted = archive.wanted
    for file in itertools.cycle(range(archive.files)):
        yield from ((file, wanted[at : at + length]) for at in range(0, len(wanted), length))


def _pieces(archive: Archive, numbers: Sequence[int], device: str) -> Iterator[Sequence[int]]:
    on_gpu = _PIXELS_AT_ONCE // (archive.width * archive.height)
    length = on_gpu if device == "cuda" else _FRAMES_AT_ONCE_ON_CPU
    return (numbers[at : at + length] for at in range(0, len(numbers), length))


def _on_threads(
    read: Callable[[_Work], Batch], work: Iterable[_Work], threads: int, device: str
) -> Iterator[Batch]:
    """In order. Each thread has a CUDA stream of its own, and has waited for it."""

    def start() -> None:
        torch.set_num_threads(max(cores() // threads, 1))
        if device == "cuda":
            torch.cuda.set_stream(torch.cuda.Stream())

    def run(each: _Work) -> Batch:
        batch = read(each)
        if device == "cuda":
            torch.cuda.current_stream().synchronize()
        return batch

    if device == "cuda":
        torch.zeros(1, device=device)
    pool = ThreadPoolExecutor(threads, initializer=start)
    ahead: collections.deque[Future[Batch]] = collections.deque()
    for each in work:
        ahead.append(pool.submit(run, each))
        if len(ahead) == 2 * threads:
            yield ahead.popleft().result()


def _to_numpy(pieces: list[Tensor]) -> Any:
    return torch.cat(pieces).cpu().numpy()


def _measure(
    setup: Setup, archive: Archive, batches: Iterator[Batch], versions: dict[str, str], burst: int
) -> Result:
    left_running.append(batches)
    return loading.measure(setup, archive, batches, _to_numpy, burst) | {"versions": versions}


def torchcodec(
    setup: Setup, archive: Archive, device: str, threads: int, own_resize: bool = False
) -> Result:
    """Threads take whole files, or the parts between a long file's key frames. With one thread,
    FFmpeg has threads of its own. The library keeps hardware decoders for the next file."""
    library = _import_torchcodec(setup)
    paths, kept = archives.paths(setup, archive), threading.local()
    options = {
        "device": device,
        "seek_mode": "approximate",
        "num_ffmpeg_threads": 0 if threads == 1 else 1,
        "transforms": [library.transforms.Resize((SIZE, SIZE))] if own_resize else None,
    }

    def read(part: _Part) -> Batch:
        file, numbers = part
        if getattr(kept, "file", None) != file:
            kept.decoder = None  # Its hardware decoder goes back to the cache first.
            kept.file, kept.decoder = file, library.decoders.VideoDecoder(paths[file], **options)
            if kept.decoder.cpu_fallback:
                raise Failure(str(kept.decoder.cpu_fallback))
        pieces = []
        for piece in _pieces(archive, numbers, device):
            if archive.sample:
                frames = kept.decoder.get_frames_at(list(piece))
            else:
                frames = kept.decoder.get_frames_in_range(piece[0], piece[-1] + 1)
            pieces.append(_resize(frames.data))
        return Batch(pieces, [file] * len(numbers), numbers)

    batches = _on_threads(read, _parts(archive, archive.key_frame_every), threads, device)
    return _measure(setup, archive, batches, {"torchcodec": library.__version__}, threads)


def _current_context() -> int:
    torch.cuda.current_stream().synchronize()  # This gives the thread PyTorch's context.
    context = ctypes.c_void_p()
    ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context))
    return context.value or 0


def pynvvideocodec(setup: Setup, archive: Archive, threads: int) -> Result:
    """Each thread has one SimpleDecoder, which it reconfigures for the next file."""
    library = _import("PyNvVideoCodec")
    paths, kept = archives.paths(setup, archive), threading.local()

    def read(part: _Part) -> Batch:
        file, numbers = part
        stream = torch.cuda.current_stream()
        if not hasattr(kept, "decoder"):
            kept.decoder = library.SimpleDecoder(
                paths[file],
                cuda_context=_current_context(),
                cuda_stream=stream.cuda_stream,
                output_color_type=library.OutputColorType.RGBP,
            )
        elif kept.file != file or numbers[0] == 0:
            kept.decoder.reconfigure_decoder(paths[file])
        kept.file = file
        if numbers[0] and not archive.sample:
            kept.decoder.seek_to_index(numbers[0])
        pieces = []
        for piece in _pieces(archive, numbers, "cuda"):
            if archive.sample:
                frames = kept.decoder.get_batch_frames_by_index(list(piece))
            else:
                frames = kept.decoder.get_batch_frames(len(piece))
            views = [torch.from_dlpack(f.__dlpack__(stream=stream.cuda_stream)) for f in frames]
            pieces.append(_resize(torch.stack(views)))
            # The decoder's next call writes over these frames.
            stream.synchronize()
        count = sum(map(len, pieces))
        return Batch(pieces, [file] * count, numbers[:count])

    batches = _on_threads(read, _parts(archive, archive.key_frame_every), threads, "cuda")
    return _measure(setup, archive, batches, {"PyNvVideoCodec": library.__version__}, threads)


def _groups(archive: Archive, size: int) -> Iterator[list[int]]:
    files = itertools.cycle(range(archive.files))
    while True:
        yield list(itertools.islice(files, size))


def nvjpeg(setup: Setup, archive: Archive, threads: int) -> Result:
    library = _import_torchcodec(setup)
    paths = archives.paths(setup, archive)

    def read(files: list[int]) -> Batch:
        pictures = library.decoders.decode_jpeg([paths[n] for n in files], device=setup.device)
        return Batch([_resize(torch.stack(pictures))], files, [0] * len(files))

    batches = _on_threads(read, _groups(archive, _PICTURES_AT_ONCE), threads, setup.device)
    return _measure(setup, archive, batches, {"torchcodec": library.__version__}, threads)


def pillow(setup: Setup, archive: Archive) -> Result:
    """A DataLoader with a worker for each core. Bytes are uploaded, and scaled on the device."""
    from PIL import Image, __version__

    paths = archives.paths(setup, archive)

    def load(files: list[int]) -> tuple[Tensor, list[int]]:
        pictures = (Image.open(paths[file]).convert("RGB") for file in files)
        resized = [each.resize((SIZE, SIZE), Image.Resampling.BILINEAR) for each in pictures]
        return torch.from_numpy(np.stack([np.asarray(each) for each in resized])), files

    def read() -> Iterator[Batch]:
        for pixels, files in torch.utils.data.DataLoader(
            range(archive.files),
            batch_sampler=_groups(archive, setup.batch),
            num_workers=cores(),
            collate_fn=load,
            pin_memory=setup.cuda,
            multiprocessing_context="fork",
        ):
            uploaded = pixels.to(setup.device, non_blocking=True).permute(0, 3, 1, 2)
            yield Batch([_resize(uploaded)], files, [0] * len(files))

    multiprocessing.current_process().daemon = False  # A daemon may have no workers.
    with contextlib.closing(read()) as batches:  # type: ignore[type-var]
        result = _measure(setup, archive, batches, {"Pillow": __version__}, cores())
    del result["cores"]  # It leaves out the workers.
    return result


def dali(setup: Setup, archive: Archive) -> Result:
    """A long file goes through DALI's reader, and the others through its decoders."""
    library = _import("nvidia.dali")
    fn, paths = library.fn, archives.paths(setup, archive)
    decoder, is_long = "mixed" if setup.cuda else "cpu", archive.files == 1
    length = archive.key_frame_every if is_long else len(archive.wanted)

    def define() -> Any:
        if is_long:
            read = fn.experimental.readers.video
            frames = read(filenames=paths, sequence_length=length, device="gpu")
        elif archive.is_video:
            data, _ = fn.readers.file(files=paths)
            chosen = {"frames": archive.wanted} if archive.sample else {}
            frames = fn.decoders.video(data, device=decoder, **chosen)
        else:
            frames = fn.decoders.image(fn.readers.file(files=paths)[0], device=decoder)
        return fn.crop_mirror_normalize(
            fn.resize(frames, size=(SIZE, SIZE), antialias=False),
            std=255.0,
            output_layout="FCHW" if archive.is_video else "CHW",
        )

    def read() -> Iterator[Batch]:
        size = 1 if is_long else setup.streams if archive.is_video else _PICTURES_AT_ONCE
        where = {"device_id": 0 if setup.cuda else None, "num_threads": cores()}
        pipeline = library.pipeline_def(define)(batch_size=size, exec_dynamic=True, **where)
        parts = _parts(archive, length)
        while True:
            pixels = torch.from_dlpack(pipeline.run()[0].as_tensor()).reshape(-1, 3, SIZE, SIZE)
            rows = [(file, n) for file, numbers in itertools.islice(parts, size) for n in numbers]
            yield Batch([pixels], *zip(*rows, strict=True))

    return _measure(setup, archive, read(), {"DALI": library.__version__}, 2)
