# A label in `regions` that no detector upstream gives is an error, and one that may come is not.
# SPDX-License-Identifier: LGPL-2.1-or-later

import numpy as np
import pytest

import gstdlpack
from support.launch import launch
from support.models import needs_backend
from support.scenes import HEIGHT, VIDEO, WIDTH, Stage, playing, step

pytestmark = [
    needs_backend("onnxruntime"),
    pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning"),
]


@pytest.fixture
def host(tmp_path):
    return Stage("cpu", tmp_path)


def class_map(stage):
    return stage.constant(np.zeros((1, 2, HEIGHT, WIDTH)), "postprocess=segment", "sky,road")


@pytest.mark.parametrize(
    ("upstream", "regions", "words"),
    [
        (lambda s: f"{s.detector()} ! queue", "car,persn", r"'persn'.*nearest labels: 'person'\."),
        (lambda s: s.detector(), "Person", r"nearest labels: 'person'\."),
        (lambda s: s.detector(labels=""), "person", "has no labels"),
        (lambda s: f"{s.detector()} ! {class_map(s)}", "road", r"The labels: 'person', 'car'\."),
    ],
)
def test_a_label_that_cannot_be_found_is_an_error(host, upstream, regions, words):
    elements = f"{upstream(host)} ! {host.classifier(f'regions={regions}')}"
    refusal = pytest.raises(gstdlpack.PipelineError, match=f"regions names.*{words}")
    with refusal, playing(elements) as pipeline:
        step(pipeline)


def test_it_fails_gst_launch_with_one_error(host):
    result = launch(f"{VIDEO} ! {host.detector()} ! {host.classifier('regions=cars')} ! fdsink")
    assert (result.returncode != 0, len(result.errors), result.output) == (True, 1, b"")


@pytest.mark.parametrize(
    ("upstream", "regions", "wanted"),
    [
        (lambda s: s.detector(labels=""), "1", ["1"]),
        (lambda s: f"{s.detector()} ! {s.detector(labels='a,b')}", "car,a", ["a", "car"]),
        (
            lambda s: f"{s.detector()} ! f. fakesrc num-buffers=0 ! funnel name=f",
            "car,bus",
            ["car"],
        ),
        (lambda s: "identity", "car", []),
    ],
)
def test_a_label_that_may_come_is_taken(host, upstream, regions, wanted):
    with playing(f"{upstream(host)} ! {host.classifier(f'regions={regions}')}") as pipeline:
        assert sorted(each.label for each in step(pipeline).objects if each.classes) == wanted
