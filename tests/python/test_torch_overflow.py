# A late overflow in a TorchScript module, behind steps that make a number of it again.
# SPDX-License-Identifier: LGPL-2.1-or-later

import numpy as np
import pytest

from support import models
from support.models import HEIGHT, SIZE, WIDTH, as_input, pictures

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional

pytestmark = [
    models.needs_backend("torch"),
    pytest.mark.xdist_group("torch"),
    pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning", "ignore::DeprecationWarning"),
]

HIDINGS = {
    "exp2": lambda values: torch.exp2(-values),
    "softplus": lambda values: functional.softplus(1 - values),
    "elu": lambda values: functional.elu(-values),
    "relu": lambda values: (2 - values).relu(),
    "power": lambda values: (1 + values) ** -0.5,
}


class Amplifies(nn.Module):
    """Its first layer overflows float16 for a white pixel."""

    def __init__(self, hide):
        super().__init__()
        self.first, self.hide, self.last = nn.Conv2d(3, 2, 1, bias=False), hide, nn.Linear(2, 2)
        self.first.weight.data[:] = 25000
        self.last.weight.data[:] = torch.eye(2)
        self.last.bias.data[:] = 1

    def forward(self, image):
        return self.last(self.hide(self.first(image).relu() / 60000).mean((2, 3)))


@pytest.mark.parametrize("hiding", HIDINGS)
def test_a_late_overflow_is_run_again_in_float32(device, tmp_path, monkeypatch, hiding):
    monkeypatch.setenv("GST_DLPACK_PREPARE_ON_CPU", "1")
    module, images = Amplifies(HIDINGS[hiding]).eval(), pictures(120) // 2
    images[113] = 255
    torch.jit.trace(module, torch.zeros(1, 3, HEIGHT, WIDTH)).save(tmp_path / "model.pt")
    head = "postprocess=classify activation=none attach-tensors=never threshold=0 top-k=1"
    settings = f"device={device} {SIZE} {head} max-in-flight=4 max-wait=10000000000"
    with models.pipeline(tmp_path / "model.pt", settings) as running:
        for image in images:
            running.push(image, format="RGB")
        running.end()
        scores = [frame.classes[0].score for frame in running]
    with torch.no_grad():
        expected = module.double()(torch.from_numpy(as_input(images)).contiguous())
    np.testing.assert_allclose(scores, expected[:, 0], atol=4e-3)
    described = [each.fields for each in running.messages if each.name == "dlpack-description"]
    assert [each["precision"] for each in described[-2:]] == ["float16", "float32"]
