# A model on parts of a frame: upstream detections (regions) and a grid (tiles).
# SPDX-License-Identifier: LGPL-2.1-or-later

import numpy as np
import pytest

import gstdlpack
from support import onnx_models
from support.launch import launch
from support.pixels import resize
from support.tensors import copies, peek, pixels

pytestmark = pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning")

WIDTH, HEIGHT = 96, 64
VIDEO = f"videotestsrc num-buffers=4 ! video/x-raw,format=RGB,width={WIDTH},height={HEIGHT}"
# x, y, width, height and label, the best first.
OBJECTS = [
    (3, 5, 31, 17, "cat"),
    (40, 2, 9, 50, "traffic light"),
    (60, 30, 36, 34, "cat"),
    (50, 60, 1, 1, "dog"),
]
LABELS = ["cat", "dog", "traffic light"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A detector that always finds OBJECTS, and models that return their input or its means."""
    folder = tmp_path_factory.mktemp("crops")
    rows = [
        [x, y, x + w, y + h, 0.9 - i / 10, LABELS.index(label)]
        for i, (x, y, w, h, label) in enumerate(OBJECTS)
    ]
    onnx_models.constant(folder / "detector.onnx", [rows], width=WIDTH, height=HEIGHT)
    onnx_models.rectangle_finder(folder / "finder.onnx")
    (folder / "labels.txt").write_text("\n".join(LABELS))
    (folder / "colours.txt").write_text("red\ngreen\nblue")
    for batch in ("batch", 1):
        graph = onnx_models.Graph([batch, 3, 8, 8])
        graph.save(folder / f"echo-{batch}.onnx", graph("Mul", "image", 1.0), [batch, 3, 8, 8])
    graph = onnx_models.Graph(["batch", 3, 8, 8])
    means = graph("ReduceMean", "image", axes=[2, 3], keepdims=0)
    graph.save(folder / "means.onnx", means, ["batch", 3])
    return folder


def detector(folder, device):
    return (
        f"dlpackinfer device={device} model={folder}/detector.onnx scale=1 postprocess=yolo"
        f" labels={folder}/labels.txt"
    )


def crop(picture, box):
    """The model's input for a box, from an independent resize."""
    x, y, w, h = box[:4]
    return resize(picture[y : y + h, x : x + w].astype(np.float64), 8, 8).transpose(2, 0, 1)


@pytest.mark.parametrize("batch", ["batch", 1])
def test_each_object_gets_the_tensor_of_its_own_crop(device, folder, batch):
    second = f"dlpackinfer device={device} model={folder}/echo-{batch}.onnx scale=1 regions=*"
    description = " ".join(
        f"appsrc name=in{i} ! {detector(folder, device)} ! {second} postprocess=none"
        f" name=second{i} ! appsink name=out{i}"
        for i in range(3)
    )
    pictures = {
        (f"out{stream}", number): pixels(HEIGHT, WIDTH, seed=10 * stream + number)
        for stream in range(3)
        for number in range(4)
    }
    with gstdlpack.Pipeline(description) as pipeline:
        for (sink, number), picture in pictures.items():
            pipeline.push(picture, format="RGB", pts_ns=number, source=f"in{sink[3:]}")
        pipeline.end()
        frames = list(pipeline)
        assert pipeline.stats("second0")["pictures"] == 4 * len(OBJECTS)
    assert len(frames) == len(pictures)
    for frame in frames:
        right = np.stack([crop(pictures[frame.sink, frame.pts_ns], box) for box in OBJECTS])
        assert [(*each.box, each.label) for each in frame.objects] == OBJECTS
        assert {each.tensors["output"].is_cuda for each in frame.objects} == {device == "cuda"}
        own = np.concatenate([peek(each.tensors["output"]) for each in frame.objects])
        np.testing.assert_allclose(own, right, atol=0.01)
        np.testing.assert_array_equal(peek(frame.tensors["output"]), own)


@pytest.mark.parametrize(("batch", "expected_copies"), [("batch", 0), (1, 1)])
def test_the_frames_tensor_is_copied_only_across_batches(device, folder, batch, expected_copies):
    second = f"dlpackinfer device={device} model={folder}/echo-{batch}.onnx scale=1 regions=cat"
    with gstdlpack.Pipeline(
        f"{VIDEO} ! {detector(folder, device)} ! {second} postprocess=none ! appsink"
    ) as pipeline:
        frame, *_ = pipeline
    with copies(expected_copies):
        joined = frame.tensors["output"]
    first = frame.objects[0].tensors["output"]
    assert joined.shape == (2, 3, 8, 8)
    assert (joined.data_ptr == first.data_ptr) == (expected_copies == 0)


def test_classes_go_to_the_objects_with_the_labels_named(device, folder):
    picture = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    for channel, (x, y, w, h, _) in enumerate(OBJECTS[:3]):
        picture[y : y + h, x : x + w, channel] = 255
    second = (
        f"dlpackinfer device={device} model={folder}/means.onnx mean=0 postprocess=classify top-k=1"
        f' activation=none labels={folder}/colours.txt regions="cat, traffic light"'
    )
    with gstdlpack.Pipeline(f"appsrc ! {detector(folder, device)} ! {second} ! appsink") as run:
        run.push(picture, format="RGB")
        frame = run.pull(timeout=60)
        assert not [each for each in run.warnings if "regions" in each]
    found = [[each.label for each in thing.classes] for thing in frame.objects]
    assert found == [["red"], ["green"], ["blue"], []]
    assert frame.classes == []


def test_a_detector_on_regions_gives_boxes_in_the_frames_pixels(device, folder):
    picture = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    picture[40:52, 70:88] = (255, 0, 255)
    second = (
        f"dlpackinfer device={device} model={folder}/finder.onnx width=72 height=68 scale=1"
        " postprocess=yolo regions=cat"
    )
    with gstdlpack.Pipeline(f"appsrc ! {detector(folder, device)} ! {second} ! appsink") as run:
        run.push(picture, format="RGB")
        (inner,) = run.pull(timeout=60).objects[len(OBJECTS) :]
    np.testing.assert_allclose(inner.box, (70, 40, 18, 12), atol=1)
    assert inner.parent == 2


def find_inside(folder, device, last_element):
    """Four frames of a picture whose third object holds another, sought on every second one."""
    picture = pixels(HEIGHT, WIDTH) // 8
    picture[40:52, 70:88] += np.uint8([220, 0, 220])
    second = (
        f"dlpackinfer device={device} model={folder}/finder.onnx width=72 height=68 scale=0.004"
        " postprocess=yolo regions=cat every=2"
    )
    with gstdlpack.Pipeline(
        f"appsrc ! {detector(folder, device)} ! {second} ! {last_element} ! appsink"
    ) as run:
        for _ in range(4):
            run.push(picture.copy(), format="RGB")
        run.end()
        return picture, list(run)


def test_boxes_from_regions_are_tracked_through_the_frames_that_their_model_skips(device, folder):
    _, frames = find_inside(folder, device, "dlpacktrack")
    tracks = [[each.track for each in frame.objects] for frame in frames]
    assert tracks == [[1, 2, 3, 4, 5]] * 4


def test_frames_that_a_model_on_regions_skips_are_blurred_whole(device, folder):
    overlay = f"dlpacktrack ! dlpackoverlay device={device} blur=0 show=none"
    picture, frames = find_inside(folder, device, overlay)
    changed = [(peek(frame.planes[0]) != picture).any(axis=-1).mean() for frame in frames]
    assert all(0 < share < 0.5 for share in changed[::2]) and min(changed[1::2]) > 0.99


def test_a_model_on_regions_falls_in_step_with_its_detector(device, folder):
    result = launch(
        f"{VIDEO} ! {detector(folder, device)} every=3 ! dlpackinfer device={device} regions=*"
        f" model={folder}/means.onnx mean=0 postprocess=classify every=2 ! dlpackjson ! fdsink"
    ).check()
    classified = [sum("classes" in each for each in line["objects"]) for line in result.lines]
    assert classified == [4, 0, 0, 4]


def second_model(folder, device, settings, first=True):
    stages = [VIDEO, *[detector(folder, device)] * first]
    second = f"dlpackinfer name=second device={device} model={folder}/means.onnx mean=0"
    return launch(
        f"{' ! '.join(stages)} ! {second} postprocess=classify {settings} ! dlpackjson ! fdsink"
    )


def test_regions_outside_the_roi_are_counted_and_skipping_keeps_the_detections(device, folder):
    result = second_model(folder, device, "regions=* roi=0,0,45,64 every=2").check()
    (stats,) = result.messages("dlpack-stats", "second")
    assert (stats["pictures"], stats["skipped-regions"]) == (4, 4)
    assert [line["inferred"] for line in result.lines] == [True] * 4
    classified = [sum("classes" in each for each in line["objects"]) for line in result.lines]
    assert classified == [2, 0, 2, 0]


def test_regions_without_a_detector_are_warned_of(folder):
    result = second_model(folder, "cpu", "regions=cat", False).check()
    assert len(result.lines) == 4
    assert sum("no detector" in warning for warning in result.warnings) == 1


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("tiles=3", "COLUMNSxROWS"),
        ("tiles=0x2", "COLUMNSxROWS"),
        ("tiles=100x100", "at most 256"),
        ("tiles=2x2 postprocess=none", "cannot be merged"),
        ("tiles=2x2 regions=cat", "Both tiles and regions"),
        ("regions=,", "Give labels"),
        ("regions=cat width=8 height=8 inputs=image=output", "only input is the picture"),
        ("regions=cat roi=500,0,5,5", "outside the frame"),
    ],
)
def test_bad_settings_are_one_error(folder, settings, words):
    assert [words in error for error in second_model(folder, "cpu", settings).errors] == [True]


@pytest.mark.parametrize(
    ("box", "found_without_tiles"),
    [
        pytest.param((9, 201, 5, 5), False, id="small, in one tile"),
        pytest.param((313, 153, 7, 7), False, id="small, where tiles overlap"),
        pytest.param((160, 80, 320, 160), True, id="larger than a tile's overlap"),
    ],
)
def test_tiles_find_each_object_once(device, folder, box, found_without_tiles):
    picture = np.zeros((320, 640, 3), np.uint8)
    x, y, w, h = box
    picture[y : y + h, x : x + w] = (255, 0, 255)
    # The whole frame is sampled every 8 pixels, at 0, 8, 16..., and so misses the small objects.
    element = (
        f"dlpackinfer device={device} model={folder}/finder.onnx width=80 height=40 scale=1"
        " interpolation=nearest postprocess=yolo iou=0.1"
    )

    def boxes(tiles):
        with gstdlpack.Pipeline(f"appsrc ! {element} tiles={tiles} ! appsink") as pipeline:
            pipeline.push(picture, format="RGB")
            return [each.box for each in pipeline.pull(timeout=60).objects]

    assert len(boxes("1x1")) == found_without_tiles
    (found,) = boxes("4x4")
    np.testing.assert_allclose(found, box, atol=3)
