# Labels files on heads that do not declare their classes, and errors about the number of labels.
# SPDX-License-Identifier: LGPL-2.1-or-later

import numpy as np
import pytest

from support import described, models

pytestmark = pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning")

BOXES = [[2, 2, 10, 10], [12, 12, 20, 20]]
FINISHED = {"output0": [[[*BOXES[0], 0.9, 0], [*BOXES[1], 0.8, 1]]]}
APART = {"boxes": [BOXES], "scores": [[0.9, 0.8]], "classes": [[0, 1]]}
UNCOUNTED = [
    ("yolo", FINISHED),
    ("yolo", {"output0": [[0, *BOXES[0], 0, 0.9], [0, *BOXES[1], 1, 0.8]]}),
    ("detr", FINISHED),
    ("boxes", APART),
    ("segment", {"ids": np.ones((1, 24, 32))}),
]


def prepare(folder, text, outputs, head, metadata=None):
    model = described.save(folder / "net.onnx", [1, 3, 24, 32], outputs, metadata)
    (folder / "mine.txt").write_text(text)
    more = "outputs=classes=ids" if "ids" in outputs else ""
    return model, f"device=cpu postprocess={head} labels={folder}/mine.txt {more}"


def labels_found(model, settings):
    (frame,), _ = models.infer(model, settings, models.pictures(1))
    return [found.label for found in frame.objects]


@pytest.mark.parametrize(
    "text",
    [
        "# my classes\ncat\ndog\n",
        '["cat","dog"]',
        '{"1": "dog", "0": "cat"}',
        "cat;dog",
        "names: {0: cat, 1: dog}",
        "# Pets\npath: ../pets\ntrain: images\nnc: 2\nnames:\n  - cat\n  - dog\n",
        "name,id\ndog,1\ncat,0\n",
        "n02123045 cat\nn02084071 dog\n",
        "0 - cat\n1 - dog\n",
        "0=cat\n1=dog\n",
        "0 | cat\n1 | dog\n",
    ],
)
def test_class_0_is_the_first_name(text, tmp_path):
    assert labels_found(*prepare(tmp_path, text, FINISHED, "yolo")) == ["cat", "dog"]


@pytest.mark.parametrize(("head", "outputs"), UNCOUNTED)
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,cat\n2,dog\n", "they start at 1"),
        ("#pets\ncat\ndog\n", "line 1 may be a comment"),
        ("cat\n; pets\ndog\n", "line 2 has punctuation"),
    ],
)
def test_what_only_a_count_could_settle_is_refused(head, outputs, text, cause, tmp_path):
    message = models.refusal(*prepare(tmp_path, text, outputs, head))
    assert f"Cannot use the labels from '{tmp_path}/mine.txt': {cause}" in message
    assert "cannot decode" not in message


@pytest.mark.parametrize(
    ("name", "first"), [("coco.names", "person"), ("imagenet-labels.txt", "tench, Tinca tinca")]
)
def test_real_label_sets_need_no_count(name, first, data, tmp_path):
    assert labels_found(*prepare(tmp_path, (data / name).read_text(), FINISHED, "yolo"))[0] == first


@pytest.mark.parametrize("text", ['"cat",\n"dog",\n"owl"\n', "cat,\r\ndog,\r\nowl,\r\n"])
def test_a_comma_after_every_name_is_no_part_of_it(text, tmp_path):
    assert labels_found(*prepare(tmp_path, text, FINISHED, "yolo")) == ["cat", "dog"]


def test_a_declared_count_settles_it(tmp_path):
    scores = {"boxes": [BOXES], "scores": [[[0.9, 0, 0], [0, 0.8, 0]]]}
    assert labels_found(*prepare(tmp_path, "name\n#1\nx", scores, "boxes")) == ["name", "#1"]
    metadata = described.ultralytics("detect", ["a", "b"])
    assert labels_found(*prepare(tmp_path, "name\n#1", FINISHED, "yolo", metadata)) == [
        "name",
        "#1",
    ]


def test_labels_from_1_suit_a_model_that_counts_from_1(tmp_path):
    text = "item { id: 1 name: 'cat' }\nitem { id: 2 name: 'dog' }\n"
    outputs = APART | {"classes": [[1, 2]]}
    model, settings = prepare(tmp_path, text, outputs, "boxes")
    assert labels_found(model, f"{settings} background-class=first") == ["cat", "dog"]
    outputs = {f"detection_{name}": values for name, values in outputs.items()}
    outputs["num_detections"] = [2]
    assert labels_found(*prepare(tmp_path, text, outputs, "boxes")) == ["cat", "dog"]


@pytest.mark.parametrize(
    ("head", "outputs"),
    [
        *UNCOUNTED,
        ("classify", {"scores": [[0.1, 0.2, 0.7]]}),
        ("yolo", {"output0": np.zeros((1, 9, 40))}),
        ("yolox", {"output0": np.zeros((1, 17, 8))}),
        ("detr", {"logits": np.zeros((1, 2, 7)), "pred_boxes": [BOXES]}),
        ("segment", {"out": np.zeros((1, 5, 24, 32))}),
    ],
)
def test_too_few_labels_name_their_file(head, outputs, tmp_path):
    if head == "detr" and outputs is FINISHED:
        outputs = {"output0": [[[0.5, 0.5, 0.2, 0.2, 0.9, 1]]]}
    assert f"{tmp_path}/mine.txt" in models.refusal(*prepare(tmp_path, "cat\n", outputs, head))


def test_labels_are_counted_against_an_exports_own_names(tmp_path):
    metadata = described.ultralytics("detect", ["a", "b"])
    message = models.refusal(*prepare(tmp_path, "Pets\ncat\ndog\n", FINISHED, "yolo", metadata))
    assert "2 classes by its metadata, but there are 3 labels" in message
    assert f"{tmp_path}/mine.txt" in message


def test_a_models_own_labels_are_named_as_such(tmp_path):
    described.hub_folder(tmp_path, "ViTForImageClassification", {"logits": [[0, 1, 2]]})
    assert f"labels are from {tmp_path}/config.json:1" in models.refusal(tmp_path, "device=cpu")
    model = described.save(tmp_path / "a.onnx", [1, 3, 24, 32], FINISHED, {"names": "['cat']"})
    assert "from the model's metadata" in models.refusal(model, "device=cpu postprocess=yolo")
