# The float16 copies of Hugging Face folders, against the same networks in float64.
# SPDX-License-Identifier: LGPL-2.1-or-later

import copy

import pytest

torch = pytest.importorskip("torch")

from gstdlpack._float16 import Float16, convert  # noqa: E402
from gstdlpack._pretrained import Pretrained  # noqa: E402

pytestmark = pytest.mark.xdist_group("torch")


def vit(transformers):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.ViTConfig(**sizes, num_hidden_layers=1, image_size=64)
    return transformers.ViTForImageClassification(config)


def detr(transformers):
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"]
    )
    sizes = {"layers": 1, "ffn_dim": 16, "attention_heads": 2}
    halves = {f"{half}_{key}": n for half in ("encoder", "decoder") for key, n in sizes.items()}
    config = transformers.DetrConfig(backbone_config=backbone, d_model=16, num_queries=5, **halves)
    return transformers.DetrForObjectDetection(config)


def saved(make, folder):
    torch.manual_seed(0)
    network = make(pytest.importorskip("transformers")).eval()
    network.save_pretrained(folder)
    return network


@pytest.mark.parametrize("make", [vit, detr])
def test_the_copy_agrees_and_leaves_the_given_model_alone(make, device, tmp_path):
    pictures = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        expected = saved(make, tmp_path).double()(pictures.double())
    given = Pretrained(tmp_path, device)
    (tmp_path / "model.safetensors").unlink()
    before = given(pictures.to(device))
    *outputs, (_, peaks) = given.another(device, None, float16=True)(pictures.to(device)).items()

    assert [name for name, _ in outputs] == list(before)
    assert peaks.dtype == torch.float32
    assert peaks.isfinite().all()
    for name, values in outputs:
        assert values.dtype == torch.float32
        assert values.is_contiguous()
        torch.testing.assert_close(values.cpu().double(), expected[name], atol=5e-3, rtol=5e-3)
        # Scores come from float16. Boxes do not, since it cannot place them within a pixel.
        assert values.equal(values.half().float()) == (name == "logits")
    torch.testing.assert_close(given(pictures.to(device)), before, atol=0, rtol=0)


def test_no_position_embedding_is_shared_between_instances(tmp_path):
    saved(detr, tmp_path)
    embed = Pretrained(tmp_path, "cpu")._network.model.position_embedding
    first, second = (embed(torch.Size([1, 16, 4, 4]), "cpu", torch.float32) for _ in range(2))
    assert first.data_ptr() != second.data_ptr()


class Amplifies(torch.nn.Module):
    """Its first layer overflows float16 for values above 0.66."""

    def __init__(self, step):
        super().__init__()
        self.layer, self.step = torch.nn.Linear(4, 2, bias=False), step
        torch.nn.init.constant_(self.layer.weight, 25000)

    def forward(self, values):
        return self.step(self.layer(values))


def written_to_float32(values):
    result = torch.zeros(values.shape, device=values.device)
    result[:] = values
    return result.sigmoid()


STEPS = {
    "output": lambda x: x,
    "sigmoid": torch.sigmoid,
    "in place": lambda x: x.tanh_(),
    "relu6": torch.nn.ReLU6(inplace=True),
    "clamp": lambda x: x.clamp(max=1),
    "divisor": lambda x: torch.ones_like(x) / x,
    "reciprocal": lambda x: 1 / x,
    "exp": lambda x: (-x).exp(),
    "comparison": lambda x: x > 0,
    "argmax": lambda x: x.argmax(1),
    "topk": lambda x: x.topk(1).indices,
    "cast": lambda x: x.float().sigmoid(),
    "promotion": lambda x: (x * torch.ones(2, device=x.device)).sigmoid(),
    "assignment": written_to_float32,
    "negated relu": lambda x: (20 - x).relu(),
    "scaled relu": lambda x: torch.nn.functional.relu(x * -1e-4 + 10),
    "scaled in place": lambda x: x.div_(-1e4).add_(10).clamp_min(0),
    "negative power": lambda x: x**-0.5,
    "exponent": lambda x: 0.5**x,
}


@pytest.mark.parametrize("step", STEPS)
def test_an_overflow_is_reported_whatever_hides_it(step, device):
    network = convert(Amplifies(copy.copy(STEPS[step])).to(device))
    # The values of the dark batch add up to more than float16 holds.
    for brightness, overflows in (0.6, False), (0.7, True):
        values = torch.full((8, 4), 0.6, device=device)
        values[5] = brightness
        with torch.no_grad(), Float16() as mode:
            result = network(values)
        assert mode.finish({"result": result})["peaks"].isfinite().all() != overflows


def test_a_mask_that_hides_nothing_is_left_out_of_a_recording():
    """transformers 5.17 builds one such, expanded from a column, whenever it is being traced."""
    torch = pytest.importorskip("torch")
    from gstdlpack._attention import WithoutUniformMasks
    from gstdlpack._float16 import Float16

    attend, masks = torch.nn.functional.scaled_dot_product_attention, []

    class Spy(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function is attend:
                masks.append(kwargs["attn_mask"])
            return function(*args, **(kwargs or {}))

    tokens = torch.randn(2, 2, 5, 8, generator=torch.Generator().manual_seed(0))
    uniform = torch.ones(5, 1, dtype=torch.bool).expand(2, 1, 5, 5)
    for mask in uniform, uniform.tril():
        with Spy(), WithoutUniformMasks(), Float16():
            found = attend(tokens, tokens, tokens, attn_mask=mask)
        torch.testing.assert_close(found, attend(tokens, tokens, tokens, attn_mask=mask))
    assert [mask is None for mask in masks] == [True, False]
