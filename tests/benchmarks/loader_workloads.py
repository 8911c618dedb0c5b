# SPDX-License-Identifier: LGPL-2.1-or-later
"""The workloads that only read files into batches, with no model."""

from __future__ import annotations

import functools

from . import archives
from .archives import LONG, PICTURES, SAMPLED, SHORT, Archive
from .common import Setup, cores
from .rows import Results, Row, Target, Workload, rate
from .runner import Job

_TITLES = {
    LONG: "One 1080p file of an hour, with a key frame every 250",
    SHORT: "3,000 files of 100 frames, 426×240",
    SAMPLED: "8 frames from each of 400 one-minute 720p files",
    PICTURES: "30,000 JPEGs of 500×376",
}
_NAMES = {LONG: "long", SHORT: "short", SAMPLED: "sampled", PICTURES: "jpeg"}
_BATCH_WITHOUT_GPU = 32


def _ours(archive: Archive, device: str, batch: int) -> Row:
    job = Job.of("loaders.ours", archive=archive, device=device, batch=batch)
    return Row("ours", "ours", "gst-dlpack", {"": job})


def _of_decoders(share: float) -> Target:
    def figure(r: Results) -> float:
        return rate(r["ours"]) / rate(r["decoding"])

    return Target(f"{share:.0%} of the decoders' limit", figure, "{:.1%}", least=share)


def _of_best_rival(least: float) -> Target:
    """Where torchcodec failed, a slower rival must not pass for the best."""
    others = ("pynvvideocodec", "pillow", "dali")

    def figure(r: Results) -> float:
        rivals = [r["torchcodec"], *(r[key] for key in others if key in r)]
        return rate(r["ours"]) / max(map(rate, rivals))

    text = "The best rival's rate" if least == 1 else f"{least} × the best rival"
    return Target(text, figure, "{:.2f} ×", least=least, rivals=("torchcodec", *others))


def _video_rows(setup: Setup, archive: Archive) -> list[Row]:
    job = functools.partial(Job.of, archive=archive)
    # A thread on the long file holds all the frames between two key frames.
    threads = min(setup.streams, 8) if archive.files == 1 else setup.streams
    name = f"{threads} threads"
    label = f"Decoding alone: every frame of {setup.streams} long files"
    torchcodec = job("loader_rivals.torchcodec", device=setup.device, threads=threads)
    nvidias = job("loader_rivals.pynvvideocodec", threads=threads)
    return [
        Row("decoding", "limit", label, {"": job("loaders.decoding")}),
        Row("torchcodec", "rival", "torchcodec", {name: torchcodec}),
        *([Row("pynvvideocodec", "rival", "PyNvVideoCodec", {name: nvidias})] * setup.cuda),
    ]


def _picture_rows(archive: Archive) -> list[Row]:
    job = functools.partial(Job.of, archive=archive)
    nvjpeg = functools.partial(job, "loader_rivals.nvjpeg")
    settings = {"4 threads": nvjpeg(threads=4), "1 thread": nvjpeg(threads=1)}
    return [
        Row("torchcodec", "rival", "torchcodec's nvJPEG, 128 at a time", settings),
        Row("pillow", "rival", "Pillow in a `DataLoader`", {"": job("loader_rivals.pillow")}),
    ]


def on_gpu(setup: Setup) -> list[Workload]:
    targets = {
        LONG: [_of_decoders(0.9), _of_best_rival(1)],
        SHORT: [_of_decoders(0.95), _of_best_rival(1)],
        SAMPLED: [_of_best_rival(1.5)],
        PICTURES: [_of_best_rival(1.1)],
    }
    made = []
    for whole, goals in targets.items():
        archive = whole if setup.cuda else archives.in_rehearsal(whole)
        rows = [_ours(archive, setup.device, setup.batch)]
        rows += _video_rows(setup, archive) if archive.is_video else _picture_rows(archive)
        # DALI decodes H.264 only on a GPU.
        if setup.cuda or not archive.is_video:
            dali = Job.of("loader_rivals.dali", archive=archive)
            rows.append(Row("dali", "rival", "DALI", {"": dali}, only_with="nvidia.dali"))
        made.append(Workload(f"read-{_NAMES[whole]}", _TITLES[whole], rows, goals))
    return made


def without_gpu() -> list[Workload]:
    made = []
    for archive in (LONG, SHORT, SAMPLED):
        job = functools.partial(Job.of, "loader_rivals.torchcodec", archive=archive, device="cpu")
        threads = {"a decoder for each core": cores(), "FFmpeg's threads": 1}
        resizers = {"`interpolate`": False, "its own `Resize`": True}
        settings = {
            f"{how}, {resizer}": job(threads=count, own_resize=own)
            for how, count in threads.items()
            for resizer, own in resizers.items()
        }
        rows = [_ours(archive, "cpu", _BATCH_WITHOUT_GPU)]
        rows.append(Row("torchcodec", "rival", "torchcodec", settings))
        name, title = f"no-gpu-{_NAMES[archive]}", f"No GPU. {_TITLES[archive]}"
        made.append(Workload(name, title, rows, [_of_best_rival(1)]))
    return made
