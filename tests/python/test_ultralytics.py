# Each of Ultralytics' tasks, given as `model` alone, against its own predictor on its own export.
# It needs GST_DLPACK_TEST_FULL=1, and the package `ultralytics` until the test cache has the
# exports. `-s` prints the figures.
# SPDX-License-Identifier: LGPL-2.1-or-later


import cv2
import numpy as np
import pytest

import gstdlpack
from support import FULL, tiny_folders, ultralytics_exports

pytestmark = [
    pytest.mark.skipif(
        not FULL,
        reason="it exports many models, and runs with GST_DLPACK_TEST_FULL=1",
    ),
    pytest.mark.xdist_group("torch"),
    pytest.mark.timeout(1800),
    pytest.mark.filterwarnings("ignore"),
]


@pytest.fixture(params=["exact", "photographs"])
def is_exact(request):
    """Whether both networks get the same input and, unless a test says so, compute in float32.

    Otherwise Ultralytics' resizing rounds to 8 bits, and a GPU may take float16. Untrained boxes
    are unlike their neighbours, so each near tie that this turns is a miss.
    """
    return request.param == "exact"


@pytest.fixture
def compared(data, device, is_exact):
    """Gives pairs of Ultralytics' results and our frame."""

    def compare(name, precision="float32" if is_exact else "auto", **options):
        path, pictures, theirs = ultralytics_exports.get(name, data, is_exact, **options)
        element = f"dlpackinfer device={device} model={gstdlpack.quote(path)}"
        stated = "" if precision == "auto" else f" precision={precision}"
        frames, description = tiny_folders.run(element + stated, pictures)
        changes = description["changes"] or "as given"
        print(f"\n{name} {options} on {device}, exact={is_exact}, {changes}:", end=" ")
        return zip(theirs, frames, strict=True)

    return compare


def match(theirs, ours, tolerances):
    """Each row is a class, a score and a box. Returns pairs of indices, with none used twice."""
    gaps = np.abs(theirs[:, None] - np.reshape(ours, (-1, theirs.shape[1])))
    pairs = {}
    for first, second in np.argwhere((gaps <= tolerances).all(2)):
        if second not in pairs.values():
            pairs.setdefault(first, second)
    return pairs


def assert_share(pairs, theirs, ours, least):
    print(f"{pairs} pairs, of their {theirs} and our {ours}: {pairs / max(theirs, ours):.2%}")
    assert theirs > 200 and pairs / max(theirs, ours) >= least


def count_oriented_boxes(compared):
    """Returns how many pairs there are, and how many boxes on each side."""
    pairs, counts = 0, np.zeros(2, int)
    for results, frame in compared:
        theirs = results["obb"][:, [6, 5, 0, 1, 2, 3, 4]]
        theirs[:, 6] = (theirs[:, 6] + np.pi) % (2 * np.pi) - np.pi
        ours = [
            [each.class_id, each.score, x + width / 2, y + height / 2, width, height, each.rotation]
            for each in frame.objects
            for x, y, width, height in [each.box]
        ]
        pairs += len(match(theirs, ours, [0, 0.01, 2, 2, 2, 2, 0.02]))
        counts += len(theirs), len(ours)
    return pairs, *counts


def test_oriented_boxes(compared, is_exact, monkeypatch):
    """No option is set, and the CPU prepares the model as a GPU does.

    On photographs, Ultralytics' resizing alone costs YOLO11n a little over 1%.
    """
    monkeypatch.setenv("GST_DLPACK_PREPARE_ON_CPU", "1")
    totals = np.zeros(3, int)
    for name, options in [
        ("yolo11n-obb", {}),
        ("yolo11n-obb", {"dynamic": True}),
        ("yolo11n-obb", {"nms": True}),
        ("yolo26n-obb", {}),
        ("yolo26n-obb", {"nms": False}),
    ]:
        counts = count_oriented_boxes(compared(name, precision="auto", **options))
        assert_share(*counts, least=0.99 if is_exact else 0.98)
        totals += counts
    assert_share(*totals, least=0.99)


@pytest.mark.parametrize("task", ["", "-seg", "-pose"])
@pytest.mark.parametrize(
    ("family", "options"),
    [("yolo11n", {}), ("yolo11n", {"nms": True}), ("yolo26n", {"nms": False})],
    ids=["raw", "with NMS", "end to end"],
)
def test_boxes_masks_and_keypoints(family, options, task, compared, is_exact):
    pairs, counts, agreeing = 0, np.zeros(2, int), []
    for results, frame in compared(family + task, **options):
        theirs = results["boxes"][:, [5, 4, 0, 1, 2, 3]]
        ours = [
            [each.class_id, each.score, x, y, x + width, y + height]
            for each in frame.objects
            for x, y, width, height in [each.box]
        ]
        found = match(theirs, ours, [0, 0.01, 2, 2, 2, 2])
        pairs += len(found)
        # Ultralytics also reports what lies in the padding, with no area.
        counts[0] += (np.round(theirs[:, 4:]) > np.round(theirs[:, 2:4])).all(1).sum()
        # It leaves out an object whose mask is empty.
        counts[1] += sum(
            place in found.values() or not each.mask or each.mask.pixels.numpy().any()
            for place, each in enumerate(frame.objects)
        )
        agreeing += [agreement(results, n, frame, m) for n, m in found.items() if task]
    assert_share(pairs, *counts, least=0.99 if is_exact else 0.8)
    if task:
        print(f"{np.mean(agreeing):.2%} of the masks' cells or of the keypoints")
        assert np.mean(agreeing) > (0.97 if is_exact else 0.8)


def agreement(results, index, frame, place):
    """The share of an object's keypoints, or of its mask's cells, that are the same."""
    found = frame.objects[place]
    if "keypoints" in results:
        clipped = np.clip(found.keypoints, 0, [frame.width, frame.height, 1])
        gaps = np.abs(results["keypoints"][index] - clipped)
        return (gaps <= [0.5, 0.5, 0.01]).all(1).mean()
    (x, y, width, height), cells = found.mask.box, found.mask.pixels.numpy()
    theirs = np.float32(results["masks"][index, y : y + height, x : x + width])
    return ((cv2.resize(theirs, cells.shape[::-1]) > 0.5) == cells).mean()


def test_classes(compared):
    theirs, frames = zip(*compared("yolo11n-cls"), strict=True)
    expected = np.array([each["probs"] for each in theirs])
    difference = np.abs(tiny_folders.scores(frames, "0123") - expected).max()
    print(f"scores within {difference:.5f}")
    assert np.ptp(expected, axis=0).max() > 0.2 and difference < 0.01


@pytest.mark.parametrize("options", [{}, {"dynamic": True}], ids=str)
def test_semantic_maps(options, compared, is_exact):
    shares = []
    for results, frame in compared("yolo26n-sem", **options):
        theirs, ours = results["semantic_mask"], frame.class_map.pixels.numpy()
        assert len(np.unique(theirs)) > 1 and frame.class_map.box == (0, 0, *theirs.shape[::-1])
        ours = cv2.resize(ours, theirs.shape[::-1], interpolation=cv2.INTER_NEAREST)
        shares.append((ours == theirs).mean())
    print(f"{np.mean(shares):.2%} of the pixels")
    assert np.mean(shares) > (0.99 if is_exact else 0.98)


def test_depth(compared):
    torch, errors = pytest.importorskip("torch"), []
    for results, frame in compared("yolo26n-depth"):
        theirs = results["depth"]
        ours = torch.from_numpy(frame.depth_map.values.copy("cpu").numpy())
        ours = torch.nn.functional.interpolate(
            ours[None], theirs.shape, mode="bilinear", align_corners=True
        )
        assert theirs.std() > 0.1 * theirs.mean()
        assert frame.depth_map.box == (0, 0, *theirs.shape[::-1])
        errors.append(np.abs(ours[0, 0].numpy() / theirs - 1).mean())
    print(f"a mean relative error of {np.mean(errors):.3%}")
    assert np.mean(errors) < 0.005
