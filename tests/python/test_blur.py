# Nothing that `blur` names leaves dlpackoverlay sharp, and nothing that the source says of itself.
# SPDX-License-Identifier: LGPL-2.1-or-later

import json
import shutil
import subprocess

import cv2
import numpy as np
import pytest
from PIL import Image

import gstdlpack
from support import described, media, raw_video
from support.launch import launch
from support.models import needs_backend
from support.pixels import FORMATS
from support.scenes import (
    CAR,
    HEIGHT,
    PERSON,
    VIDEO,
    WIDTH,
    Stage,
    hidden,
    is_smooth,
    picture,
    pixels,
    playing,
    step,
)
from support.videos import need, need_gstreamer

pytestmark = [
    needs_backend("onnxruntime"),
    pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning"),
]


@pytest.fixture
def stage(device, tmp_path):
    return Stage(device, tmp_path)


@pytest.fixture
def host(tmp_path):
    return Stage("cpu", tmp_path)


def run(stage, elements, blur="person", numbers=(0,)):
    """What is hidden in each frame."""
    with playing(f"{elements} ! {stage.overlay(f'show=none blur={blur}')}") as pipeline:
        return [hidden(step(pipeline, number)) for number in numbers]


def class_map(stage, box, labels):
    scores = np.zeros((1, 2, HEIGHT, WIDTH))
    scores[0, 0] = 0.5
    scores[0, 1, box[1] : box[3], box[0] : box[2]] = 1
    return stage.constant(scores, "postprocess=segment", labels)


def numbered(stage):
    """It has three classes and no labels, and the person is the last."""
    table = np.zeros((1, 7, 252))
    table[0, :, 0] = [32, 48, 32, 32, 0, 0, 0.9]
    return stage.constant(table, "postprocess=yolo", labels="")


def stock_detector(stage, settings="", scenes=(PERSON,)):
    need("yolov8tensordec")
    rows = [
        ((x + r) / 2, (y + b) / 2, r - x, b - y, kind, score) for x, y, r, b, score, kind in scenes
    ]
    model, labels = next(stage.paths).with_suffix(".onnx"), next(stage.paths)
    labels.write_text("person\ncar\nbus\n")
    outputs = {"output0": described.yolo_table(rows, 3)}
    metadata = described.ultralytics("detect", ["person", "car", "bus"])
    described.save(model, [1, 3, HEIGHT, WIDTH], outputs, metadata)
    return (
        f"dlpackinfer device={stage.device} model={model} {settings}"
        f" ! yolov8tensordec label-file={labels}"
    )


@pytest.mark.parametrize(
    ("upstream", "blur", "words"),
    [
        (lambda s: s.detector(), "car,persn", r"'persn'.*nearest labels: 'person'\."),
        (lambda s: s.detector(labels="Person,Car"), "persn", r"nearest labels: 'Person'\."),
        (lambda s: s.detector(), "0", r"'0'.*The labels: 'person', 'car'\."),
        (lambda s: s.detector(labels="Human face,car"), "face", r"nearest labels: 'Human face'\."),
        (lambda s: f"{s.detector()} ! queue ! tee ! dlpacktrack ! videoconvert", "cars", ": 'car'"),
        (lambda s: f"{s.detector()} ! {s.detector(labels='face,plate')}", "plates", ": 'plate'"),
        (lambda s: s.detector(labels=""), "person", "has no labels"),
        (lambda s: s.detector(labels=""), "01", "has no labels"),
        (lambda s: numbered(s), "3", r"'3'.*numbers from 0 to 2\."),
        (lambda s: f"{s.detector()} ! {numbered(s)}", "80", r"numbers from 0 to 2\."),
        (lambda s: class_map(s, PERSON, ""), "2", r"numbers from 0 to 1\."),
        (
            lambda s: f"{s.detector(labels='a,b')} ! {s.classifier('regions=*')}",
            "car",
            ": 'a', 'b'",
        ),
        (lambda s: s.classifier(), "person", "a classifier"),
        (lambda s: s.classifier(), "*", "a classifier"),
        (lambda s: s.constant([[1, 2]], "postprocess=none"), "*", "raw tensors"),
        (lambda s: "dlpackconvert device=cpu width=8 height=8", "*", "no model is upstream"),
        (lambda s: "identity", "person", "no model is upstream"),
        (lambda s: s.detector(), '" , "', "Give labels"),
        (lambda s: f"videoscale ! video/x-raw,width=64 ! {stock_detector(s)}", "*", "resizing"),
    ],
)
def test_a_label_that_cannot_be_found_is_an_error_before_any_frame(host, upstream, blur, words):
    overlay = host.overlay(f"blur={blur}")
    refusal = pytest.raises(gstdlpack.PipelineError, match=words)
    with refusal, gstdlpack.Pipeline(f"{VIDEO} ! {upstream(host)} ! {overlay} ! appsink") as frames:
        next(frames)


def test_a_misspelt_label_fails_gst_launch_with_one_error_and_no_output(host):
    result = launch(f"{VIDEO} ! {host.detector()} ! {host.overlay('blur=persn')} ! fdsink")
    assert (result.returncode != 0, len(result.errors), result.output) == (True, 1, b"")


@pytest.mark.parametrize(
    ("upstream", "blur", "wanted"),
    [
        (lambda s: s.detector(), "PERSON", "person"),
        (lambda s: s.detector(labels="Élève,жук"), "ЖУК,e\u0301le\u0300ve", "person+car"),
        (lambda s: s.detector(labels=""), "1", "car"),
        (lambda s: numbered(s), "2", "person"),
        (lambda s: s.detector(labels=""), "*", "person+car"),
        (
            lambda s: f"{s.detector([PERSON])} ! {s.detector([CAR], labels='a,b')}",
            "b,person",
            "person+car",
        ),
        (
            lambda s: (
                f"{class_map(s, PERSON, 'background,a')} ! {class_map(s, CAR, 'background,b')}"
            ),
            "a",
            "person",
        ),
        (lambda s: class_map(s, PERSON, "background,a"), "*", "person"),
        (lambda s: class_map(s, PERSON, "background,a"), "background", "all"),
        (lambda s: f"{s.detector([CAR], labels='a,b')} ! {stock_detector(s)}", "person", "person"),
        (lambda s: stock_detector(s, scenes=[]), "person", ""),
    ],
)
def test_every_label_that_can_be_found_is_blurred(stage, upstream, blur, wanted):
    assert run(stage, upstream(stage), blur) == [wanted]


def test_labels_of_a_stock_decoder_are_reviewed_at_the_end(host):
    overlay = host.overlay("blur=person,cars")
    result = launch(f"{VIDEO} ! {stock_detector(host)} ! {overlay} ! fakesink").check()
    (warning,) = [each for each in result.warnings if "blurred" in each]
    assert "'cars'" in warning and "found: person." in warning


def test_a_number_that_never_occurs_is_reported_at_the_end(host):
    result = launch(f"{VIDEO} ! {host.detector(labels='')} ! {host.overlay('blur=80')} ! fakesink")
    assert any("'80'" in each and "found: 0, 1." in each for each in result.check().warnings)


def test_a_label_that_is_right_and_never_occurs_is_not_warned_of(host):
    description = f"{VIDEO} ! {host.detector([PERSON])} ! {host.overlay('blur=car show=none')}"
    assert launch(f"{description} ! fakesink").check().warnings == []


@pytest.mark.parametrize(
    ("upstream", "wanted"),
    [
        (lambda s: s.detector([], [PERSON], settings="every=3"), ["", "all", "all", "person"]),
        (
            lambda s: f"{s.detector([], [PERSON], settings='every=3')} ! dlpacktrack ! dlpacktrack",
            ["", "all", "all", "person"],
        ),
        (
            lambda s: (
                f"{s.detector([PERSON], settings='every=2')} ! {s.detector([CAR])} ! dlpacktrack"
            ),
            ["person", "all"] * 2,
        ),
        (lambda s: f"{stock_detector(s, 'every=2')} ! ioutracker", ["person", "all"] * 2),
        (lambda s: f"{s.detector()} ! {s.classifier('every=2')}", ["person"] * 4),
    ],
)
def test_a_frame_that_a_detector_skipped_is_blurred_whole(stage, upstream, wanted):
    assert run(stage, upstream(stage), numbers=range(4)) == wanted


def test_results_from_another_pipeline_keep_their_marks(host):
    with playing(f"{host.detector(settings='every=2')} ! dlpacktrack") as first:
        frames = [step(first) for _ in range(3)]
    with gstdlpack.Pipeline(
        f"appsrc ! {host.overlay('blur=person show=none')} ! appsink"
    ) as second:
        found = []
        for frame in frames:
            second.push(frame)
            found.append(hidden(second.pull(timeout=60)))
        found.append(hidden(step(second)))
    assert found == ["person", "all", "person", "all"]


@pytest.mark.parametrize("behind", ["identity", "dlpacktrack", "classifier", "detector"])
def test_a_frame_whose_results_were_lost_is_blurred_whole(host, behind):
    need("gdppay")
    models = {"classifier": host.classifier, "detector": lambda: host.detector([CAR])}
    behind = models[behind]() if behind in models else behind
    lossy = "gdppay ! gdpdepay"
    with playing(
        f"{host.detector()} ! {lossy} ! {behind} ! {host.overlay('blur=person show=none')}"
    ) as run:
        run.push(picture(), format="RGB")
        run.end()
        assert [hidden(frame) for frame in run] == ["all"]
        assert any("drops metadata" in warning for warning in run.warnings)


@pytest.mark.parametrize("stock", [False, True])
@pytest.mark.parametrize(
    "between",
    [
        "tee name=t t. ! queue ! fakesink async=false t. ! queue ! identity single-segment=true",
        "videoconvert ! video/x-raw,format=BGRx ! videoconvert",
        "pngenc ! pngdec",
        "videoscale method=0 ! video/x-raw,width=256,height=192 ! videoscale method=0",
        " ! ".join(f"videoflip video-direction={way}" for way in ("180", "horiz", "vert")),
    ],
)
def test_results_that_follow_the_picture_still_count(host, between, stock):
    if "videoflip" in between:
        need_gstreamer("1.28")  # Before that it drops them.
    detector = stock_detector(host) if stock else host.detector()
    size = f"video/x-raw,format=RGB,width={WIDTH},height={HEIGHT}"
    assert run(host, f"{detector} ! {between} ! {size}") == ["person"]


def test_two_streams_that_join_are_not_taken_for_skipped(host):
    branches = " ".join(f"appsrc name={name} ! {host.detector()} ! both." for name in "ab")
    overlay = host.overlay("blur=person show=none")
    with gstdlpack.Pipeline(f"funnel name=both ! {overlay} ! appsink {branches}") as pipeline:
        for name in "ab":
            pipeline.push(picture(), format="RGB", source=name)
            assert hidden(pipeline.pull(timeout=60)) == "person"


@pytest.mark.parametrize(("score", "wanted"), [(0.95, "all"), (0.15, "person")])
def test_a_frame_with_more_boxes_than_are_kept_is_blurred_whole(stage, score, wanted):
    crowd = [[x, y, 2, 2, 0, score] for x in range(1, 127, 2) for y in range(1, 17)]
    table = np.transpose([*crowd, [32, 48, 32, 32, 0.9, 0]])[None]
    assert run(stage, f"{stage.constant(table, 'postprocess=yolo')} ! dlpacktrack") == [wanted]


@pytest.mark.parametrize("score", [0.15, 0])
def test_a_tracked_object_stays_blurred_while_the_detector_misses_it(stage, score):
    detector = stage.detector([PERSON, CAR], [[*PERSON[:4], score, 0]])
    overlay = stage.overlay("blur=person show=none")
    with playing(f"{detector} ! dlpacktrack max-lost=0.1 ! dlpacktrack ! {overlay}") as pipeline:
        frames = [step(pipeline, number) for number in (0, 0, 1, 1, 1, 1)]
    assert [len(frame.objects) for frame in frames] == [2, 2, 0, 0, 0, 0]
    assert [hidden(frame) for frame in frames] == ["person"] * 4 + ["person" * (score > 0)] * 2


@pytest.mark.parametrize("fit", ["crop", "letterbox", "stretch"])
def test_what_a_crop_hides_from_the_model_is_blurred(stage, fit):
    wide = np.hstack([picture(), picture()[:, :-28]])
    detector = stage.detector([], settings=f"fit={fit}")
    with playing(f"{detector} ! dlpacktrack ! {stage.overlay('blur=person')}") as pipeline:
        pipeline.push(wide.copy(), format="RGB")
        drawn = pixels(pipeline.pull(timeout=60))
    assert is_smooth(drawn[:, :50]) == is_smooth(drawn[:, -50:]) == (fit == "crop")
    kept = slice(60, -60) if fit == "crop" else slice(None)
    np.testing.assert_array_equal(drawn[:, kept], wide[:, kept])


@pytest.mark.parametrize("name", FORMATS)
def test_a_whole_frame_keeps_sixteen_means_in_every_format(stage, name):
    coarse = np.random.default_rng(1).integers(0, 256, (9, 13, 3), np.uint8)
    samples = raw_video.encode(cv2.resize(coarse, (WIDTH, HEIGHT)), name)
    frame, source, output = (
        raw_video.pack(samples, name, WIDTH, HEIGHT),
        *(next(stage.paths) for _ in "ab"),
    )
    source.write_bytes(frame * 2)
    on_gpu = stage.device == "cuda" and name not in raw_video.HOST_ONLY
    with gstdlpack.Pipeline(
        f"filesrc location={source} blocksize={len(frame)}"
        f" ! video/x-raw,format={name},width={WIDTH},height={HEIGHT},framerate=25/1"
        f" ! {'cudaupload ! video/x-raw(memory:CUDAMemory) ! ' * on_gpu}"
        f"{stage.detector([], settings='every=2')} ! {stage.overlay('blur=person')}"
        f" ! video/x-raw ! filesink location={output}"
    ) as pipeline:
        pipeline.wait()
    wanted = {}
    for letter, plane in samples.items():
        means = cv2.resize(np.rint(plane), (4, 4), interpolation=cv2.INTER_AREA)
        smooth = cv2.resize(means, (WIDTH, HEIGHT))
        wanted[letter] = cv2.resize(smooth, plane.shape[::-1], interpolation=cv2.INTER_AREA)
    raw_video.assert_samples(output.read_bytes()[len(frame) :], name, WIDTH, HEIGHT, wanted, 0.6)


def test_a_real_face_that_fills_a_skipped_frame_is_not_found_again(data, device):
    portrait = Image.open(data / "astronaut.png").convert("RGB").crop((96, 0, 352, 256))
    faces = f"dlpackinfer device={device} model={gstdlpack.quote(data / 'version-RFB-320.onnx')}"
    faces += " postprocess=boxes scale=1 mean=127 std=128 threshold=0.5"

    def through(elements, images):
        with playing(elements) as pipeline:
            for image in images:
                pipeline.push(np.array(image), format="RGB")
            pipeline.end()
            return list(pipeline)

    overlay = f"dlpacktrack ! dlpackoverlay device={device} blur=*"
    _, entered = through(f"{faces} every=10 ! {overlay}", [np.zeros_like(portrait), portrait])
    assert [len(each.objects) for each in through(faces, [portrait, pixels(entered)])] == [1, 0]
    assert is_smooth(pixels(entered))


SECRETS = {"title": "Private title", "location": "+48.8577+002.2950/", "comment": "Private words"}
# The demuxer does not read the location as FFmpeg writes it.
LOCATED = 'taginject scope=global tags="geo-location-latitude=48.8577,geo-location-longitude=2.295"'


@pytest.fixture(scope="module")
def tagged():
    """A turned clip with a cover picture and SECRETS, and that picture's bytes."""
    lavfi = ("-f", "lavfi", "-i", f"testsrc2=size={WIDTH}x{HEIGHT}")
    cover = media.ffmpeg("blur-cover.jpg", *lavfi, "-frames:v", 1)
    h264 = ("-c:v", "libx264", "-profile:v", "baseline", "-pix_fmt", "yuv420p")
    clip = media.ffmpeg("blur-plain.mp4", *lavfi, "-frames:v", 8, *h264)
    return media.ffmpeg(
        "blur-tagged.mp4",
        *("-display_rotation", 180, "-i", clip, "-i", cover, "-map", 0, "-map", 1, "-c", "copy"),
        *("-disposition:v:1", "attached_pic"),
        *(word for pair in SECRETS.items() for word in ("-metadata", "=".join(pair))),
    ), cover.read_bytes()


def leaks(path, cover):
    data = path.read_bytes()
    needles = {"cover": cover[-200:], "words": b"Private"}
    places = (b"loci", b"GPSLatitude", b"\x88\x25\x00\x04", b"\x25\x88\x04\x00")
    found = {name for name, needle in needles.items() if needle in data}
    return found | ({"location"} if any(each in data for each in places) else set())


def probe(path):
    if not shutil.which("ffprobe"):
        pytest.skip("FFmpeg is not installed")
    command = ["ffprobe", "-v", "error", "-show_format", "-show_streams", "-of", "json", path]
    return json.loads(subprocess.check_output(command))


ENDINGS = {"mp4": "x264enc ! mp4mux", "mkv": "x264enc ! matroskamux", "jpg": "jpegenc ! jifmux"}


@pytest.mark.parametrize("when", ["never", "at the start", "while playing"])
@pytest.mark.parametrize("suffix", ENDINGS)
def test_a_blurred_file_has_none_of_the_sources_tags(host, tagged, tmp_path, suffix, when):
    need("avdec_h264", "nvh264dec")
    clip, cover = tagged
    output = tmp_path / f"out.{suffix}"
    sink = "multifilesink" if suffix == "jpg" else "filesink"
    overlay = host.overlay("blur=person" * (when == "at the start"))
    # The appsink holds the stream back until its frames are taken. A stock demuxer sends all of a
    # file's tags, and dlpackurisrc only its orientation.
    with gstdlpack.Pipeline(
        f"filesrc location={gstdlpack.quote(clip)} ! decodebin ! video/x-raw ! {LOCATED}"
        f" ! {host.detector()} ! {overlay}"
        f" ! tee name=t ! queue ! {ENDINGS[suffix]} ! {sink} location={output} async=false"
        " t. ! appsink max-buffers=1"
    ) as pipeline:
        next(pipeline)
        if when == "while playing":
            pipeline.set("overlay", "blur", "person")
        pipeline.wait()
    if when == "never":
        assert "words" in leaks(output, cover)
        assert suffix != "mp4" or "cover" in leaks(output, cover)
        assert suffix != "jpg" or "location" in leaks(output, cover)
        return
    assert leaks(output, cover) == set()
    found = probe(output)
    (stream,) = found["streams"]
    assert not SECRETS.keys() & {key.lower() for key in found["format"].get("tags", ())}
    if suffix == "mp4":
        assert abs(stream["side_data_list"][0]["rotation"]) == 180
    if suffix == "jpg":
        assert Image.open(output).getexif()[0x112] == 3
