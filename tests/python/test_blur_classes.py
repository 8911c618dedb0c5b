# A blur on a class that the detector can never give is an error before any frame leaves.
# SPDX-License-Identifier: LGPL-2.1-or-later

import pytest

import gstdlpack
from support import described
from support.models import needs_backend
from support.scenes import HEIGHT, PERSON, WIDTH, Stage, hidden, playing, step

pytestmark = [
    needs_backend("onnxruntime"),
    pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning"),
]

BOXES = [[PERSON[:4]] * 9]
FIRST = {"boxes": BOXES, "scores": [[[0.1, 0.9]] + [[1, 0]] * 8]}
LAST = {"boxes": BOXES, "scores": [[[0.9, 0.1]] + [[0, 1]] * 8]}
GIVEN = {"boxes": BOXES, "scores": [[0.9] * 9], "classes": [[1] * 9]}
TENSORFLOW = {f"detection_{name}": values for name, values in GIVEN.items()}
TENSORFLOW |= {"detection_boxes": [[[32, 16, 64, 48]] * 9], "num_detections": [1]}
DETR = {"logits": [[[5, 0]] + [[0, 5]] * 8], "pred_boxes": [[[0.25, 0.5, 0.25, 1 / 3]] * 9]}
ONE_CLASS = {"out": [[[32, 48, 32, 32, 0.9, 0.9]] + [[0] * 6] * 755]}


def detector(device, folder, outputs, settings):
    model = described.save(folder / "net.onnx", [1, 3, HEIGHT, WIDTH], outputs)
    return f"dlpackinfer device={device} model={model} fit=stretch {settings}"


def first_frame(elements, device, blur):
    with playing(f"{elements} ! dlpackoverlay device={device} show=none blur={blur}") as pipeline:
        return step(pipeline)


@pytest.mark.parametrize(
    ("outputs", "settings", "labels", "never", "right"),
    [
        (FIRST, "postprocess=boxes", "", "0", "1"),
        (FIRST, "postprocess=boxes", "", "2", "1"),
        (FIRST, "postprocess=boxes background-class=first", "", "0", "1"),
        (FIRST, "postprocess=boxes", "nothing,face", "nothing", "face"),
        (FIRST, "postprocess=boxes", "face", "0", "face"),
        (LAST, "postprocess=boxes", "", "1", "0"),
        (GIVEN, "postprocess=boxes background-class=first", "", "0", "1"),
        (TENSORFLOW, "postprocess=boxes", "", "0", "1"),
        (DETR, "postprocess=detr", "", "1", "0"),
        (DETR, "postprocess=detr activation=softmax", "face,nothing", "nothing", "face"),
        (ONE_CLASS, "postprocess=yolo", "", "1", "0"),
    ],
)
def test_no_frame_leaves_sharp(device, tmp_path, outputs, settings, labels, never, right):
    if labels:
        (tmp_path / "names").write_text(labels.replace(",", "\n"))
        settings += f" labels={tmp_path}/names"
    elements = detector(device, tmp_path, outputs, settings)
    with pytest.raises(gstdlpack.PipelineError, match=f"blur names '{never}'"):
        first_frame(elements, device, never)
    assert hidden(first_frame(elements, device, right)) == "person"


def test_a_later_frame_can_be_the_first_to_tell(device, tmp_path):
    people = Stage(device, tmp_path).detector([], [PERSON])
    faces = detector(device, tmp_path, FIRST, "postprocess=boxes regions=*")
    with playing(f"{people} ! {faces} ! dlpackoverlay device={device} blur=0") as pipeline:
        assert not step(pipeline, 0).objects
        with pytest.raises(gstdlpack.PipelineError, match="its only class is 1"):
            step(pipeline, 1)


def test_classes_of_a_dynamic_output_are_counted_on_the_first_frame(device, tmp_path):
    (tmp_path / "net.py").write_text(
        "import numpy\ndef find(image):\n    return numpy.zeros((1, 7, 252), 'float32')\n"
    )
    elements = f"dlpackinfer device=cpu model={tmp_path}/net.py:find postprocess=yolo"
    with pytest.raises(gstdlpack.PipelineError, match=r"numbers from 0 to 2\."):
        first_frame(f"{elements} width={WIDTH} height={HEIGHT}", device, "3")


@pytest.mark.parametrize("blur", ["face", "0", "7"])
def test_the_advice_for_a_real_face_detector_leads_to_a_blur(data, blur):
    faces = f"dlpackinfer device=cpu model={gstdlpack.quote(data / 'version-RFB-320.onnx')}"
    with pytest.raises(gstdlpack.PipelineError, match=r"blur to \* for all") as refusal:
        first_frame(f"{faces} postprocess=boxes scale=1 mean=127 std=128", "cpu", blur)
    assert "from 0" not in str(refusal.value)
