# Pictures of every common format through dlpackurisrc, open() and Video, against Pillow.
# SPDX-License-Identifier: LGPL-2.1-or-later

import io
import shutil
import struct
import subprocess
import warnings
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import gstdlpack
from support import heif
from support.media import cached, ffmpeg, named_pipe

pytestmark = pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning")

ORIENTATION = 0x112
TILE = 64


def scene(width=131, height=94, seed=0):
    """Smooth colours with fine detail in the brightness, and no symmetry."""
    random = np.random.default_rng(seed)
    coarse = Image.fromarray(random.integers(30, 226, (3, 4, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BILINEAR))
    return Image.fromarray((smooth + random.integers(-20, 21, (height, width, 1))).astype(np.uint8))


def encode(kind, mode="RGB", picture=None, orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][ORIENTATION] = orientation
    stored = io.BytesIO()
    (picture or scene()).convert(mode).save(stored, kind, **options)
    return stored.getvalue()


def as_pillow_shows(content):
    with Image.open(io.BytesIO(content)) as picture:
        return np.asarray(ImageOps.exif_transpose(picture).convert("RGB"))


def assert_close(image, expected, levels=4):
    assert image.shape == expected.shape
    assert np.abs(image.astype(float) - expected).mean() < levels


def through_pipeline(path, device, height, width):
    with gstdlpack.Pipeline(
        f"dlpackurisrc uri={gstdlpack.quote(str(path))} device={device} "
        f"! dlpackconvert width={width} height={height} scale=1 layout=nhwc device={device} "
        "! appsink"
    ) as pipeline:
        images = [frame.tensors["image"].numpy()[0] for frame in pipeline]
        assert not any("in software" in text for text in pipeline.warnings)
        return images


def through_open(source, device):
    with gstdlpack.open(source, device=device, layout="nhwc") as reader:
        return [image for batch in reader for image in batch.numpy()]


@pytest.fixture
def check(device, tmp_path):
    """Every way of reading gives one picture, with no name to go by."""

    def check(content, expected=None, levels=4):
        path = tmp_path / "picture"
        path.write_bytes(content)
        expected = as_pillow_shows(content) if expected is None else expected
        (piped,) = through_pipeline(path, device, *expected.shape[:2])
        (opened,) = through_open(path, device)
        with gstdlpack.Video(memoryview(content), device=device, layout="nhwc") as video:
            assert (len(video), video.height, video.width) == (1, *expected.shape[:2])
            assert not video.fps
            for image in piped, opened, video[0].numpy():
                assert_close(image, expected, levels)

    return check


KINDS = {
    "JPEG": ("JPEG",),
    "JPEG 4:2:2": ("JPEG", {"subsampling": 1}),
    "JPEG 4:4:4": ("JPEG", {"subsampling": 0}),
    "JPEG progressive": ("JPEG", {"progressive": True}),
    "JPEG with restarts": ("JPEG", {"restart_marker_rows": 1}),
    "JPEG gray": ("JPEG", {"mode": "L"}),
    "JPEG RGB": ("JPEG", {"keep_rgb": True}),
    "JPEG CMYK": ("JPEG", {"mode": "CMYK"}),
    "JPEG CMYK subsampled": ("JPEG", {"mode": "CMYK", "subsampling": 2}),
    "JPEG with uneven dpi": ("JPEG", {"dpi": (300, 150)}),
    "JPEG with broken EXIF": ("JPEG", {"exif": b"Exif\0\0II*\0\xff\xff\0\0"}),
    "PNG": ("PNG",),
    "PNG palette": ("PNG", {"mode": "P"}),
    "PNG palette with alpha": ("PNG", {"mode": "P", "transparency": 100}),
    "PNG alpha": ("PNG", {"mode": "RGBA"}),
    "PNG gray with alpha": ("PNG", {"mode": "LA"}),
    "PNG 1-bit": ("PNG", {"mode": "1"}),
    "PNG with broken EXIF": ("PNG", {"exif": b"Exif\0\0II*\0\xff\xff\0\0"}),
    "WebP": ("WEBP",),
    "WebP lossless": ("WEBP", {"lossless": True}),
    "WebP alpha": ("WEBP", {"mode": "RGBA"}),
    "BMP": ("BMP",),
    "BMP palette": ("BMP", {"mode": "P"}),
    "TIFF": ("TIFF",),
    "TIFF LZW": ("TIFF", {"compression": "tiff_lzw"}),
    "TIFF CMYK": ("TIFF", {"mode": "CMYK"}),
    "TIFF fax": ("TIFF", {"mode": "1", "compression": "group4"}),
    "TIFF YCbCr": ("TIFF", {"mode": "YCbCr"}),
    "GIF": ("GIF",),
    "AVIF": ("AVIF",),
    "AVIF 4:4:4, limited": ("AVIF", {"subsampling": "4:4:4", "range": "limited"}),
    "AVIF gray": ("AVIF", {"mode": "L", "subsampling": "4:0:0"}),
    "AVIF alpha": ("AVIF", {"mode": "RGBA"}),
}


def make(name, **more):
    """From the cache, since not every build of Pillow writes them all."""
    kind, options = (*KINDS[name], {})[:2]
    picture = scene().convert("RGBA")
    picture.putalpha(scene(seed=1).convert("L"))
    key = zlib.crc32(repr((options, more)).encode())
    path = cached(
        f"picture-{key:08x}.{kind}",
        lambda path: path.write_bytes(encode(kind, picture=picture, **options, **more)),
    )
    return path.read_bytes()


@pytest.mark.filterwarnings("ignore:Corrupt EXIF", "ignore:Palette images")
@pytest.mark.parametrize("name", KINDS)
def test_a_picture_is_as_pillow_shows_it(check, name):
    # Some versions of Pillow cannot read their own TIFF in YCbCr.
    check(make(name), np.asarray(scene()) if name == "TIFF YCbCr" else None)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["JPEG", "PNG", "WebP", "TIFF LZW", "AVIF"])
def test_a_picture_is_upright(check, name, orientation):
    content = make(name, orientation=orientation)
    assert as_pillow_shows(content).shape[:2] == ((131, 94) if orientation > 4 else (94, 131))
    check(content)


@pytest.mark.parametrize("sampling", ["4x1", "1x2", "4x2", "1x4", "2x4", "3x1", "2x2,2x1,2x1"])
def test_a_jpeg_of_any_sampling(check, sampling):
    def compress(path):
        if not shutil.which("cjpeg"):
            pytest.skip("libjpeg-turbo's cjpeg is not installed")
        command = ["cjpeg", "-sample", sampling, "-outfile", path]
        subprocess.run(command, input=encode("PPM", picture=scene(331, 294)), check=True)

    check(cached(f"sampled-{sampling}.jpg", compress).read_bytes())


@pytest.mark.parametrize("subsampling", [0, 2])
def test_a_jpeg_in_ycck(check, subsampling):
    inks = [*scene().convert("YCbCr").split(), scene(seed=1).convert("L").point(lambda v: v // 3)]
    content = bytearray(encode("JPEG", "CMYK", Image.merge("CMYK", inks), subsampling=subsampling))
    content[content.index(b"Adobe") + 11] = 2
    frame, scan = content.index(b"\xff\xc0") + 10, content.index(b"\xff\xda") + 5
    content[frame : frame + 12 : 3] = content[scan : scan + 8 : 2] = range(1, 5)
    check(bytes(content))


@pytest.mark.parametrize("layout", ["rgb48be", "rgba64be", "gray16be", "ya16be"])
def test_a_png_of_16_bits(check, layout):
    picture = scene().convert("RGB" if layout.startswith("rgb") else "L")
    source = cached(f"scene-{picture.mode}.png", picture.save)
    deep = ffmpeg("deep.png", "-i", source, "-pix_fmt", layout)
    # Pillow clips gray of 16 bits instead of scaling it.
    check(deep.read_bytes(), np.asarray(picture.convert("RGB")), levels=1)


def test_the_pictures_that_once_failed(check, data):
    paths = sorted((data.parent / "faults" / "pictures").glob("*"))
    if not paths:
        pytest.skip("the test data has no faults/pictures")
    for path in paths:
        check(path.read_bytes())


def phone_photo(transforms=(), claimed=(180, 122)):
    """Six tiles, behind a thumbnail and a depth map, and before a gain map that is a grid too."""
    source = cached("scene-tiles.png", scene(3 * TILE, 2 * TILE).save)
    filters = "untile=3x2,scale=out_color_matrix=bt709:out_range=full,format=yuv420p"
    options = ["-c:v", "libx265", "-x265-params", "log-level=none:keyint=1:qp=4:info=0"]
    coded = ffmpeg("tiles.mp4", "-i", source, "-vf", filters, *options, "-tag:v", "hvc1")
    setup, samples = heif.split_mp4(coded.read_bytes())
    colour = heif.box("colr", b"nclx", struct.pack(">3HB", 1, 13, 1, 128))
    tiles = [("hvc1", sample, [setup, heif.size(TILE, TILE), colour]) for sample in samples]
    depth = heif.full_box("auxC", b"urn:mpeg:hevc:2015:auxid:2\0")
    gain = heif.full_box("auxC", b"urn:com:apple:photo:2020:aux:hdrgainmap\0")
    items = [
        tiles[4],
        ("hvc1", samples[1], [*tiles[1][2], depth]),
        *reversed(tiles),
        ("grid", struct.pack(">4B2H", 0, 0, 1, 2, *claimed), [heif.size(*claimed), *transforms]),
        ("grid", struct.pack(">4B2H", 0, 0, 0, 1, 128, 64), [heif.size(128, 64), gain]),
    ]
    links = [("dimg", 10, [3, 4]), ("dimg", 9, range(8, 2, -1))]
    links += [("thmb", 1, [9]), ("auxl", 2, [9]), ("auxl", 10, [9])]
    return heif.write(items, 9, links)


def turn(quarters):
    return heif.box("irot", bytes([quarters]))


TRANSFORMS = {
    "plain": ([], lambda a: a),
    "upright phone": ([turn(3)], lambda a: np.rot90(a, 3)),
    "upside down": ([turn(2)], lambda a: np.rot90(a, 2)),
    "flipped": ([heif.box("imir", b"\0")], np.flipud),
    "selfie": ([turn(1), heif.box("imir", b"\1")], lambda a: np.fliplr(np.rot90(a))),
    "cropped, turned": (
        [heif.aperture(100, 50, 20, -6), turn(1)],
        lambda a: np.rot90(a[30:80, 60:160]),
    ),
    "turned, cropped": (
        [turn(1), heif.aperture(50, 100, -6, 20)],
        lambda a: np.rot90(a)[60:160, 30:80],
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_phones_heic_is_its_whole_primary_picture(check, name):
    boxes, show = TRANSFORMS[name]
    check(phone_photo(boxes), show(np.asarray(scene(3 * TILE, 2 * TILE))[:122, :180]))


@pytest.mark.parametrize("name", ["JPEG", "PNG", "WebP", "TIFF", "AVIF", "GIF"])
def test_a_picture_from_a_pipe(tmp_path, name):
    content = make(name)
    with named_pipe(tmp_path / "pipe", content) as path:
        (image,) = through_open(path, "cpu")

    assert_close(image, as_pillow_shows(content))


@pytest.mark.parametrize("kind", ["GIF", "AVIF", "PNG"])
def test_an_animation_is_video(kind):
    more = [scene(seed=1), scene(seed=2)]
    content = encode(kind, save_all=True, append_images=more, duration=100)
    with gstdlpack.Video(memoryview(content), device="cpu") as video:
        assert (len(video), video.fps) == (3, 10)


def assert_refused(path, device, reason):
    with pytest.raises(gstdlpack.PipelineError, match=reason):
        through_pipeline(path, device, 8, 8)
    with pytest.raises(gstdlpack.PipelineError, match=reason):
        through_open(path, device)
    with pytest.raises(gstdlpack.PipelineError, match=reason):
        gstdlpack.Video(path, device=device)[0]


def test_an_animated_webp_is_not_called_damaged(tmp_path):
    scene().save(tmp_path / "moving.webp", save_all=True, append_images=[scene(seed=1)])
    assert_refused(tmp_path / "moving.webp", "cpu", "animated WebP")


def test_a_tiff_that_ffmpeg_would_give_as_black_is_refused(tmp_path):
    scene().save(tmp_path / "scan.tiff", compression="jpeg")
    assert_refused(tmp_path / "scan.tiff", "cpu", "TIFF with JPEG compression")


WHOLE = ["JPEG", "JPEG progressive", "PNG", "WebP", "WebP lossless", "BMP", "TIFF", "GIF", "AVIF"]


@pytest.mark.parametrize("share", [0.3, 0.6, 0.97])
@pytest.mark.parametrize("name", [*WHOLE, "HEIC"])
def test_a_cut_picture_is_a_failure(device, tmp_path, name, share):
    content = phone_photo() if name == "HEIC" else make(name)
    (tmp_path / "cut").write_bytes(content[: int(share * len(content))])
    assert_refused(tmp_path / "cut", device, "damaged or cut short")


def test_a_png_that_is_cut_between_its_chunks_is_a_failure(tmp_path):
    content = encode("PNG", picture=scene(400, 300))
    assert content.count(b"IDAT") > 1
    (tmp_path / "cut").write_bytes(content[: content.rindex(b"IDAT") - 4])
    assert_refused(tmp_path / "cut", "cpu", "damaged or cut short")


@pytest.mark.parametrize("name", ["JPEG", "JPEG with restarts", "PNG", "WebP", "GIF", "AVIF"])
def test_a_picture_that_lacks_its_middle_is_a_failure(device, tmp_path, name):
    content = make(name)
    (tmp_path / "gap").write_bytes(content[: len(content) // 2] + content[-len(content) // 4 :])
    assert_refused(tmp_path / "gap", device, "damaged or cut short")


@pytest.mark.parametrize("name", ["JPEG", "PNG", "BMP", "TIFF", "GIF", "AVIF", "HEIC"])
def test_an_absurd_size_is_refused_by_its_numbers(tmp_path, name):
    size = 60000, 50000
    content = bytearray(phone_photo(claimed=size) if name == "HEIC" else make(name))
    if name == "JPEG":
        struct.pack_into(">HH", content, content.index(b"\xff\xc0") + 5, *size[::-1])
    elif name == "PNG":
        struct.pack_into(">II", content, 16, *size)
        struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    elif name == "BMP":
        struct.pack_into("<II", content, 18, *size)
    elif name == "TIFF":
        struct.pack_into("<I", content, 18, size[0])
        struct.pack_into("<I", content, 30, size[1])
    elif name == "GIF":
        struct.pack_into("<HH", content, 6, *size)
    elif name == "AVIF":
        struct.pack_into(">II", content, content.index(b"ispe") + 8, *size)
    (tmp_path / "huge").write_bytes(content)
    assert_refused(tmp_path / "huge", "cpu", "60000x50000")


def test_a_heic_with_wrong_bytes_in_its_boxes_is_read_or_refused():
    content, random, refused = (
        phone_photo([turn(1), heif.aperture(50, 100, 0, 0)]),
        np.random.default_rng(0),
        0,
    )
    for _ in range(150):
        changed = np.frombuffer(content, np.uint8).copy()
        changed[random.integers(24, content.index(b"mdat"), 2)] = random.integers(0, 256, 2)
        try:
            assert len(through_open(memoryview(changed), "cpu")) == 1
        except gstdlpack.PipelineError:
            refused += 1
    assert 0 < refused < 150


def read_list(paths, device, **options):
    with gstdlpack.open(
        paths, device=device, layout="nhwc", dtype="uint8", batch=7, **options
    ) as reader:
        rows = [
            row for batch in reader for row in zip(batch.source_indices, batch.numpy(), strict=True)
        ]
        return rows, sorted(reader.reports, key=lambda report: report.index), reader.stats


@pytest.fixture(scope="module")
def album(tmp_path_factory):
    """Enough JPEG files for the GPU to decode them, and the places of the broken ones."""
    folder, paths = tmp_path_factory.mktemp("album"), []
    kinds = [{}, {"subsampling": 0}, {"subsampling": 1}, {"mode": "L"}, {"optimize": True}]
    kinds += [{"restart_marker_blocks": 3}, {"quality": 100}]
    odd = {9: {"progressive": True}, 10: {"mode": "CMYK"}, 33: {"keep_rgb": True}}
    for i in range(100):
        options = odd.get(i, kinds[i % len(kinds)])
        picture = scene(150 + i // 2, 120 - i // 3, seed=i)
        content = encode("JPEG", picture=picture, orientation=i // 2 % 9, **options)
        paths.append(folder / f"{i}.jpg")
        paths[i].write_bytes(content)
    content = paths[0].read_bytes()
    paths[20].write_bytes(encode("PNG"))
    paths[40].write_bytes(content[: len(content) // 2])
    paths[41].write_bytes(content[: len(content) // 2] + b"\xff\xd9")
    paths[70].unlink()
    return paths, [40, 41, 70]


@pytest.mark.parametrize("max_open", [1, 5])
def test_many_jpegs_are_each_their_own_picture(device, album, max_open):
    paths, broken = album
    rows, reports, stats = read_list(paths, device, max_open=max_open)

    order = [source for source, _ in rows]
    assert (order if max_open == 1 else sorted(order)) == sorted({*range(100)} - {*broken})
    for source, image in rows:
        assert_close(image, as_pillow_shows(paths[source].read_bytes()))
    assert [(each.index, each.frames, each.complete, bool(each.error)) for each in reports] == [
        (i, int(i not in broken), i not in broken, i in broken) for i in range(100)
    ]
    assert (stats["sources-closed"], stats["sources-failed"]) == (100, 3)


def test_many_jpegs_get_the_crops_and_the_pixels_of_few(device, album):
    paths, _ = album
    options = {"size": 48, "random_crop": (0.2, 1), "random_flip": 0.5, "seed": 1, "max_open": 1}
    many, few = (read_list(each, device, **options)[0] for each in (paths, paths[:30]))

    np.testing.assert_allclose(
        [row for _, row in many[:30]], [row for _, row in few], rtol=0, atol=4
    )


@pytest.mark.parametrize("max_open", [1, 5])
def test_many_jpegs_are_read_up_to_the_first_failure(device, album, max_open):
    paths, given = album[0], []
    options = {"device": device, "size": 8, "batch": 7, "max_open": max_open, "on_error": "fail"}
    with (
        pytest.raises(gstdlpack.SourceError, match=r"40\.jpg"),
        gstdlpack.open(paths, **options) as reader,
    ):
        for batch in reader:
            given += list(batch.source_indices)

    assert (given if max_open == 1 else sorted(given)[:40]) == list(range(40))


@pytest.mark.gpu
def test_many_jpegs_are_not_uploaded_as_pixels(album):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        _, _, stats = read_list(album[0], "cuda", size=8)
    if any("no nvJPEG" in str(each.message) for each in caught):
        pytest.skip("nvJPEG is not installed")

    assert stats["upload-copies"] == 4
