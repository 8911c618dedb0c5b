# gstdlpack.open(): ranges, samples, shuffling, shards, random crops, and forked workers.
# SPDX-License-Identifier: LGPL-2.1-or-later

import collections
import io
import os

import numpy as np
import pytest

import gstdlpack
from support import frames
from support.media import cached, ffmpeg
from support.sampling import KINDS, read_through, video
from support.tensors import run_python

# On a GPU that has no video decoder, frames are uploaded, and each reader says so.
pytestmark = pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning")


def read(sources, device, size=frames.SIZE, **options):
    return list(gstdlpack.open(sources, size=size, device=device, on_error="fail", **options))


def rows_by_source(batches):
    """The frame numbers and the pixels of each row."""
    rows = collections.defaultdict(list)
    for batch in batches:
        for index, *row in zip(
            batch.source_indices, batch.frame_numbers, batch.numpy(), strict=True
        ):
            rows[index].append(row)
    return rows


def numbers_of(batches, expected):
    """Of one source, whose pixels have to be those of the frames with these numbers."""
    (rows,) = rows_by_source(batches).values()
    for numbers, pixels in rows:
        np.testing.assert_array_equal(pixels, np.array(expected.images)[numbers])
    return [numbers for numbers, _ in rows]


@pytest.mark.parametrize("name", ["closed.mp4", "open.ts", "hevc.mov"])
def test_a_long_file_comes_in_order(device, name):
    """On a GPU, several decoders read it at once."""
    path = video(name, count=600, gop=50)
    expected = read_through(path, device)
    expected.assert_rows(read(path, device, batch=32), range(600))
    expected.assert_rows(read(path, device, prefetch=1), range(600))
    expected.assert_rows(read(path, device, batch=7, every=11, start=3), range(75, 600, 11))
    with gstdlpack.open(path, size=frames.SIZE, device=device, batch=5) as left_early:
        expected.assert_rows([next(left_early)], range(5))


def test_long_files_that_share_batches_each_come_in_order(device):
    path = video(count=600, gop=50)
    rows = rows_by_source(read([path] * 2, device, batch=48, every=3, max_open=2))
    for index in range(2):
        assert [number for number, _ in rows[index]] == list(range(0, 600, 3))
        np.testing.assert_array_equal(
            [pixels for _, pixels in rows[index]], read_through(path, device).images[::3]
        )


def test_without_a_size_a_batch_ends_where_the_size_changes(device):
    parts = [
        ffmpeg("picked.h264", "-i", video(width=width), "-c", "copy") for width in (176, 192, 176)
    ]
    name = f"{parts[0].stem}-{parts[1].name}"
    path = cached(name, lambda to: to.write_bytes(b"".join(part.read_bytes() for part in parts)))
    batches = read(path, device, size=None, batch=32)
    assert [number for batch in batches for number in batch.frame_numbers] == list(range(150))
    assert [batch.shape for batch in batches] == [
        (rows, 3, 144, width) for width in (176, 192, 176) for rows in (32, 18)
    ]
    picked = gstdlpack.Video(path, device=device)
    assert [frame.shape[-1] for frame in picked] == [176] * 50 + [192] * 50 + [176] * 50
    with pytest.raises(gstdlpack.SourceError, match="Give a size"):
        picked[[0, 60]]


@pytest.mark.parametrize("name", KINDS)
def test_from_start_up_to_end(device, name):
    expected = read_through(video(name), device)
    at = [time / 1e9 for time in expected.times]
    for options, numbers in [
        ({"start": at[11], "end": at[26]}, range(11, 26)),
        ({"start": at[11] + 0.001, "end": at[26] + 0.001}, range(12, 27)),
        ({"start": at[49], "end": 1000}, [49]),
        ({"end": at[1]}, [0]),
        ({"start": 1000}, []),
    ]:
        expected.assert_rows(read(video(name), device, batch=8, **options), numbers)


@pytest.mark.parametrize("name", ["closed.mp4", "open.ts"])
@pytest.mark.parametrize(
    ("options", "numbers"),
    [
        ({"sample": 1}, [25]),
        ({"sample": 4}, [6, 18, 31, 43]),
        ({"sample": 50}, list(range(50))),
        ({"sample": 2, "start": 0.4, "end": 1.2}, [15, 25]),
        ({"sample": 4, "end": 0.08}, [0, 0, 1, 1]),
        ({"sample": 2, "clip": 3}, [[11, 12, 13], [36, 37, 38]]),
        ({"sample": 2, "clip": 3, "every": 15}, [[0, 15, 30], [19, 34, 49]]),
        ({"sample": 2, "clip": 4, "every": 20}, [[0, 20, 40, 40]] * 2),
    ],
)
def test_samples_are_from_the_middles_of_equal_parts(device, name, options, numbers):
    expected = read_through(video(name), device)
    assert numbers_of(read(video(name), device, batch=3, **options), expected) == numbers


def test_a_shuffled_sample_is_from_anywhere_in_its_part(device):
    rows = rows_by_source(read([video()] * 12, device, batch=8, sample=5, shuffle=True, seed=1))
    numbers = np.array([[number for number, _ in rows[index]] for index in range(12)])
    assert (numbers // 10 == np.arange(5)).all()
    assert set((numbers % 10).flat) == set(range(10))
    for number, pixels in (row for each in rows.values() for row in each):
        np.testing.assert_array_equal(pixels, read_through(video(), device).images[number])


def order(count=12, **options):
    batches = read([video(count=3)] * count, "cpu", sample=1, batch=5, max_open=1, **options)
    return [index for batch in batches for index in batch.source_indices]


def test_a_seed_settles_the_order():
    shuffled = order(shuffle=True, seed=0)
    assert sorted(shuffled) == order() == list(range(12))
    assert order(shuffle=True, seed=np.int64(0)) == shuffled != order(shuffle=True, seed=1)
    assert order(shuffle=True) != order(shuffle=True)


def test_the_seeds_that_pytorch_gives_are_taken():
    """torch.initial_seed() has 64 bits."""
    assert order(shuffle=True, seed=2**64 - 1) == order(shuffle=True, seed=2**64 - 1) != order()


@pytest.mark.parametrize(("count", "n_shards"), [(11, 3), (2, 4)])
def test_shards_have_each_source_once_whatever_their_seeds(count, n_shards):
    shares = [order(count, shard=(n, n_shards), shuffle=True, seed=n) for n in range(n_shards)]
    assert sorted(index for share in shares for index in share) == list(range(count))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_a_seed_settles_every_row_however_the_reading_is_done(device):
    def rows(**options):
        chance = {"shuffle": True, "random_crop": (0.08, 1), "random_flip": 0.5}
        found = rows_by_source(read([video()] * 3, device, **chance, **options))
        return np.array([[pixels for _, pixels in found[index]] for index in range(3)])

    for selection in ({"sample": 4}, {"every": 2}, {"sample": 3, "clip": 20}):
        first = rows(seed=5, max_open=1, **selection)
        np.testing.assert_array_equal(rows(seed=5, max_open=3, batch=7, **selection), first)
        assert (first[0] != first[1]).any()
        assert (first != rows(seed=6, **selection)).any()


@pytest.mark.parametrize("turn", [0, 90, 180, 270])
def test_a_flip_is_left_to_right_and_the_same_for_a_whole_clip(device, turn):
    path = ffmpeg("picked-turned.mp4", "-display_rotation", turn, "-i", video(), "-c", "copy")
    (plain,) = read(path, device, None, clip=2, batch=25)
    (mixed,) = read(path, device, None, clip=2, batch=25, random_flip=0.5, seed=2)
    pairs = list(zip(plain.numpy(), mixed.numpy(), strict=True))
    kept = sum(np.array_equal(a, b) for a, b in pairs)
    flipped = sum(np.array_equal(a[..., ::-1], b) for a, b in pairs)
    assert kept + flipped == 25
    assert min(kept, flipped) >= 5


def test_random_crops_have_torchvisions_areas_and_shapes(device):
    """Red is a pixel's x and green its y, so a row's corners tell its crop."""
    ramps = "color=size=256x256,format=gbrp,geq=r=X:g=Y:b=0,loop=-1:1"
    lossless = ["-frames:v", 200, "-c:v", "qtrle", "-g", 200]
    path = ffmpeg("ramps.mov", "-f", "lavfi", "-i", ramps, *lossless)
    options = {"clip": 2, "batch": 100, "random_crop": (0.2, 0.7), "seed": 3, "scale": 1}
    (batch,) = read(path, device, 64, **options)
    clips = batch.numpy()
    np.testing.assert_array_equal(clips[:, 0], clips[:, 1])
    first, last = clips[:, 0, :2, 0, 0], clips[:, 0, :2, -1, -1]
    width, height = ((last - first) * 64 / 63).T
    area, shape = width * height / 256**2, width / height
    assert 0.19 < area.min() < 0.25 and 0.65 < area.max() < 0.71
    assert 0.74 < shape.min() < 0.8 and 1.25 < shape.max() < 1.35
    assert (first.min(0) < 10).all() and (last.max(0) > 245).all()


def test_file_objects_memory_and_pipes_among_paths(device):
    path = video("open.ts")
    file = io.BytesIO(path.read_bytes())
    rows = rows_by_source(read([file, path, file, file.getbuffer()], device, batch=9, max_open=4))
    for index in range(4):
        pixels = [pixels for _, pixels in rows[index]]
        np.testing.assert_array_equal(pixels, read_through(path, device).images)

    def pipe():
        reading, writing = os.pipe()
        os.write(writing, video("open.ts", 3).read_bytes())
        os.close(writing)
        return open(reading, "rb")

    with pipe() as source:
        read_through(video("open.ts", 3), device).assert_rows(read(source, device), range(3))
    with pipe() as source, pytest.raises(gstdlpack.SourceError, match="Save it as a file"):
        read(source, device, sample=2)


@pytest.mark.parametrize(
    ("options", "exception", "remedy"),
    [
        ({"start": 2, "end": 1}, ValueError, "Give a later end"),
        ({"start": -1}, ValueError, "from 0"),
        ({"end": -0.5}, ValueError, "Give a later end"),
        ({"sample": 0}, ValueError, "1 or more"),
        ({"seed": 1.5}, ValueError, "whole number"),
        ({"shard": (2, 2)}, ValueError, "rank, from 0"),
        ({"shard": 1}, ValueError, "rank, from 0"),
        ({"random_crop": (1, 0.5)}, ValueError, "the least and the most"),
        ({"random_crop": True}, ValueError, "the least and the most"),
        ({"random_crop": (0.5, 1), "size": None}, ValueError, "Give a size"),
        ({"random_flip": 2}, ValueError, "from 0 to 1"),
        ({"random_flip": True}, ValueError, "from 0 to 1"),
        ({"fit": "letterbox", "size": None}, ValueError, "needs a size"),
        ({"size": None, "width": 8}, ValueError, "height"),
        ({"sources": bytearray(b"abc")}, TypeError, "bytearray.*memoryview"),
    ],
)
def test_bad_arguments_name_the_remedy(options, exception, remedy):
    with pytest.raises(exception, match=remedy):
        gstdlpack.open(**{"sources": "unread.mp4", "size": 8, "device": "cpu", **options})


def test_a_forked_child_reads_after_its_parent_and_beside_it(device):
    script = """
        import os, signal, sys, threading, gstdlpack
        path, device = sys.argv[1:]

        def read(device):
            (batch,) = gstdlpack.open(path, size=8, batch=50, device=device)
            return batch.numpy().tobytes(), gstdlpack.Video(path, device=device)[30].shape

        expected = read("cpu")
        read(device)
        busy = gstdlpack.open([path] * 20_000, size=8, batch=65536, every=60, device=device)
        for _ in range(8):
            if os.fork() == 0:
                signal.alarm(30)
                if device == "cuda":
                    try:
                        read("cuda")
                        os._exit(2)
                    except Exception as error:
                        assert "spawn" in str(error), error
                os._exit(read("cpu") != expected)
            print(os.wait()[1], flush=True)
    """
    assert run_python(script, video(), device).split() == ["0"] * 8


@pytest.mark.xdist_group("torch")
def test_the_workers_of_a_dataloader():
    pytest.importorskip("torch")
    script = """
        import sys, torch, gstdlpack
        paths = sys.argv[1:] * 5
        expected = torch.from_dlpack(gstdlpack.Video(paths[0], size=8, device="cpu")[[12, 37]])

        class Samples(torch.utils.data.IterableDataset):
            inherited = None

            def __iter__(self):
                worker = torch.utils.data.get_worker_info()
                for batch in self.inherited or gstdlpack.open(
                    paths, size=8, sample=2, batch=2, max_open=1, device="cpu", seed=worker.seed,
                    shard=(worker.id, worker.num_workers),
                ):
                    yield torch.from_dlpack(batch), batch.source_indices[0]

        def load():
            return list(torch.utils.data.DataLoader(Samples(), None, num_workers=2, timeout=60,
                                                    multiprocessing_context="fork"))

        loaded = load()
        assert all(torch.equal(pixels, expected) for pixels, _ in loaded)
        print(sorted(index for _, index in loaded))
        Samples.inherited = gstdlpack.open(paths, size=8, device="cpu")
        try:
            load()
        except RuntimeError as error:
            print("start workers with spawn" in str(error))
    """
    assert run_python(script, video()).splitlines() == ["[0, 1, 2, 3, 4]", "True"]


@pytest.mark.parametrize("many", ["files", "frames"])
def test_memory_does_not_grow_with_the_length(many):
    """Apart from the index, which takes some 200 bytes for a frame."""
    n_files, n_frames = (1200, 10) if many == "files" else (1, 12000)
    source = ["-f", "lavfi", "-i", "testsrc2=size=176x144", "-frames:v", str(n_frames)]
    path = ffmpeg("length.mp4", *source, "-c:v", "libx264", "-preset", "ultrafast", "-g", "50")
    script = f"""
        import ctypes, gstdlpack

        class Mallinfo(ctypes.Structure):
            _fields_ = [("fields", ctypes.c_size_t * 10)]

        mallinfo, heap = ctypes.CDLL(None).mallinfo2, []
        mallinfo.restype = Mallinfo
        reader = gstdlpack.open([{str(path)!r}] * {n_files}, size=16, batch=100, device="cpu")
        for batch in reader:
            fields = mallinfo().fields
            heap.append(fields[4] + fields[7])  # Mapped, and in use.
        print(max(heap[90:110]) - max(heap[10:30]))
    """
    assert int(run_python(script)) < 4 << 20
