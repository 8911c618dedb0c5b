# TorchScript modules and Hugging Face folders in float16, against eager PyTorch in float64.
# SPDX-License-Identifier: LGPL-2.1-or-later

import copy
import json
import threading

import numpy as np
import pytest

import gstdlpack
from support import models
from support.models import HEIGHT, SIZE, WIDTH, as_input, pictures, stacked

torch = pytest.importorskip("torch")
nn = torch.nn

pytestmark = [
    pytest.mark.xdist_group("torch"),
    pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning", "ignore::DeprecationWarning"),
]
needs_libtorch = models.needs_backend("torch")
CLASSIFY = "postprocess=classify activation=none attach-tensors=never threshold=0 top-k=1"


@pytest.fixture(autouse=True)
def prepared_anywhere(monkeypatch):
    monkeypatch.setenv("GST_DLPACK_PREPARE_ON_CPU", "1")
    torch.manual_seed(0)


def run(model, settings, images):
    """In batches of 4. Returns the frames, and the descriptions of the model."""
    with models.pipeline(model, f"{settings} max-in-flight=4 max-wait=10000000000") as running:
        for image in images:
            running.push(image, format="RGB")
        running.end()
        frames = list(running)
    return frames, [each.fields for each in running.messages if each.name == "dlpack-description"]


def reference(module, images):
    with torch.no_grad():
        return copy.deepcopy(module).double()(torch.from_numpy(as_input(images)).contiguous())


def traced(module):
    return torch.jit.trace(module, torch.zeros(1, 3, HEIGHT, WIDTH))


def frozen(module):
    return torch.jit.freeze(torch.jit.script(module))


def saved(module, folder, write=traced, **options):
    write(module.eval()).save(folder / "model.pt", **options)
    return folder / "model.pt"


def check_scores(frames, expected, tolerance):
    best = [frame.classes[0].score for frame in frames]
    np.testing.assert_allclose(best, expected.max(1).values, atol=tolerance)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        layers = nn.Conv2d(3, 4, 3, 4), nn.BatchNorm2d(4), nn.ReLU(True), nn.Dropout(inplace=True)
        self.features, self.last = nn.Sequential(*layers), nn.Linear(4 * 6 * 8, 5)
        self.features[1].running_var.fill_(0.05)

    def forward(self, image, scale: float = 2.0):
        # Channels-last has no such view.
        return (self.last(self.features(image).view(image.size(0), -1)) * scale).softmax(1)


@needs_libtorch
@pytest.mark.parametrize("write", [traced, torch.jit.script, frozen])
def test_a_module_runs_in_float16(device, tmp_path, write):
    module, images = Classifier(), pictures(40)
    model = saved(module, tmp_path, write)
    frames, descriptions = run(model, f"device={device} {SIZE} {CLASSIFY}", images)
    assert descriptions[-1]["precision"] == "float16", descriptions[-1]
    check_scores(frames, reference(module, images), 5e-3)


class Boxes(nn.Module):
    """As YOLO's head: the mean of a distribution, far enough out for float16 to step by 2."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Conv2d(3, 16, 8, 8)
        self.register_buffer("bins", torch.arange(16.0).view(1, 16, 1, 1))
        self.register_buffer("anchors", torch.full((1, 1, 3, 4), 3000.5))

    def forward(self, image):
        boxes = torch.conv2d(self.layer(image).softmax(1), self.bins)
        boxes[:, :, 1:] += self.anchors[:, :, 1:]
        return boxes.flatten(1)


@needs_libtorch
def test_box_arithmetic_stays_in_float32(device, tmp_path):
    module, images = Boxes(), pictures(8)
    settings = f"device={device} {SIZE} postprocess=none precision=float16"
    frames, descriptions = run(saved(module, tmp_path), settings, images)
    assert descriptions[-1]["precision"] == "float16"
    assert list(frames[0].tensors) == ["output"]
    boxes = stacked(frames, "output")
    np.testing.assert_allclose(boxes, reference(module, images), atol=0.02)
    # The first row has no anchors.
    assert (boxes[:, :4] != boxes[:, :4].astype(np.float16)).any()


class Amplifies(nn.Module):
    """Its first layer overflows float16 for a white pixel, which then saturates the sigmoid."""

    def __init__(self, last):
        super().__init__()
        self.first, self.last = nn.Conv2d(3, 4, 1, bias=False), last
        self.first.weight.data[:] = torch.tensor([25000, 20000, 15000, 10000]).view(4, 1, 1, 1)

    def forward(self, image):
        return self.last((self.first(image).relu() / 60000).sigmoid().mean((2, 3)))


@needs_libtorch
@pytest.mark.parametrize("is_last", [True, False])
def test_a_late_overflow_behind_a_sigmoid_is_run_again_in_float32(device, tmp_path, is_last):
    module, images = Amplifies(nn.Identity() if is_last else nn.Linear(4, 4)), pictures(60) // 2
    images[53] = 255
    frames, descriptions = run(
        saved(module, tmp_path), f"device={device} {SIZE} {CLASSIFY}", images
    )
    assert [each["precision"] for each in descriptions[-2:]] == ["float16", "float32"]
    check_scores(frames, reference(module, images), 2e-3)


class WritesToSlice(Classifier):
    def forward(self, image):
        features = self.features(image)
        features[:, 0] += 0.001
        return self.last(features.flatten(1)).softmax(1)


@needs_libtorch
def test_a_write_that_a_cast_would_lose_keeps_float32(device, tmp_path):
    model = saved(WritesToSlice(), tmp_path)
    _, descriptions = run(model, f"device={device} {SIZE} {CLASSIFY}", pictures(8))
    assert descriptions[-1]["precision"] == "float32"
    assert "in place" in descriptions[-1]["rejected"]


@needs_libtorch
@pytest.mark.parametrize("nms", [False, True])
def test_the_batch_of_an_ultralytics_export_is_lifted(device, tmp_path, nms):
    config = {"names": dict(enumerate("abcde")), "stride": 1, "task": "classify", "batch": 1}
    config |= {"imgsz": [HEIGHT, WIDTH], "args": {"nms": nms}}
    module, images = Classifier(), pictures(16)
    model = saved(module, tmp_path, _extra_files={"config.txt": json.dumps(config)})
    frames, descriptions = run(model, f"device={device} {CLASSIFY}", images)
    assert (descriptions[-1]["batch-size"] > 1) != nms
    check_scores(frames, reference(module, images), 5e-3)


@models.needs_backend("python")
def test_a_folder_runs_in_float16_and_its_replays_run_no_python(device, tmp_path, monkeypatch):
    from gstdlpack._pretrained import Pretrained

    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "patch_size": 8}
    config = transformers.ViTConfig(
        **sizes, num_hidden_layers=1, image_size=(HEIGHT, WIDTH), initializer_range=0.3
    )
    network, images = transformers.ViTForImageClassification(config).eval(), pictures(120)
    network.save_pretrained(tmp_path)
    calls, call = [], Pretrained.__call__
    monkeypatch.setattr(Pretrained, "__call__", lambda *args: calls.append(1) or call(*args))

    frames, descriptions = run(tmp_path, f"device={device} {SIZE} {CLASSIFY} instances=1", images)
    assert descriptions[-1]["precision"] == "float16", descriptions[-1]
    check_scores(frames, reference(network, images).logits, 0.02)
    assert (len(calls) < len(images) // 4) == (device == "cuda")

    stated = f"device={device} {SIZE} {CLASSIFY} dtype=float16"
    _, descriptions = run(tmp_path, stated, images[:2])
    assert {each["precision"] for each in descriptions} == {"float16"}
    with pytest.raises(gstdlpack.PipelineError, match="dtype makes it float16"):
        run(tmp_path, f"{stated} precision=float32", images[:2])


@models.needs_backend("python")
def test_stopping_does_not_wait_for_a_folder_to_be_prepared(tmp_path, monkeypatch):
    from gstdlpack._pretrained import Pretrained

    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "patch_size": 8}
    config = transformers.ViTConfig(**sizes, num_hidden_layers=1, image_size=(HEIGHT, WIDTH))
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path)
    began, may_go_on, has_ended = threading.Event(), threading.Event(), threading.Event()

    def never_ready(*args, **kwargs):
        began.set()
        # Less than the time that a stop gives a model which is at work.
        may_go_on.wait(2.5)
        has_ended.set()
        raise RuntimeError("it is no longer wanted")

    monkeypatch.setattr(Pretrained, "another", never_ready)
    stage = f"dlpackinfer model={gstdlpack.quote(tmp_path)} device=cpu {SIZE} {CLASSIFY}"
    with gstdlpack.Pipeline(f"appsrc ! {stage} ! appsink async=false") as pipeline:
        pipeline.push(pictures(1)[0], format="RGB", pts_ns=1)
        assert began.wait(60)
    assert not has_ended.is_set()
    may_go_on.set()
    assert has_ended.wait(60)
