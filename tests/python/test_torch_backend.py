# The libtorch back end and scripts/export-torch, against eager PyTorch in float64.
# SPDX-License-Identifier: LGPL-2.1-or-later

import json
import runpy
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import gstdlpack
from support import ROOT, media, models
from support.launch import launch
from support.models import PLAIN, SIZE, as_input, infer, pictures, refusal, stacked

torch = pytest.importorskip("torch")

from support import tiny_network  # noqa: E402

pytestmark = [
    models.needs_backend("torch"),
    pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning", "ignore::DeprecationWarning"),
]
compiles = [pytest.mark.xdist_group("aotinductor"), pytest.mark.timeout(600)]

# float16 and TF32 keep 11 bits, and the values reach about 3.
TOLERANCE = {"cpu": 1e-5, "cuda": 2e-2}
CLASSIFY = "postprocess=classify activation=none attach-tensors=never threshold=0 top-k=1"


def reference(images):
    with torch.no_grad():
        outputs = tiny_network.Tiny().double()(torch.from_numpy(as_input(images)))
    return {name: value.numpy() for name, value in outputs.items()}


def scripted(module, folder):
    torch.jit.script(module).save(folder / "model.pt")
    return folder / "model.pt"


def exported(device):
    def make(folder):
        folder.mkdir()
        options = f"--device {device} --no-pretrained --size 32x24 --max-batch 8".split()
        command = [sys.executable, tiny_network.__file__, "tiny", folder / "tiny.pt2", *options]
        subprocess.run(command, check=True)

    hardware = torch.backends.cpu.get_cpu_capability()
    if device == "cuda":
        hardware += "-sm{}{}".format(*torch.cuda.get_device_capability())
    return media.cached(f"tiny-{torch.__version__}-{hardware}", make) / "tiny.pt2"


def altered(package, folder, *, drop="", **metadata):
    """A copy without the file that ends in `drop`, in which a key given None is gone too."""
    with zipfile.ZipFile(package) as old, zipfile.ZipFile(folder / "altered.pt2", "w") as new:
        for name in old.namelist():
            content = old.read(name)
            if name.endswith("_metadata.json"):
                merged = json.loads(content) | metadata
                content = json.dumps({k: v for k, v in merged.items() if v is not None})
            if not (drop and name.endswith(drop)):
                new.writestr(name, content)
    return folder / "altered.pt2"


UNDECLARED = {"gst-dlpack.inputs": None, "gst-dlpack.outputs": None}


def check_tensors(model, settings, device):
    images = pictures(20)
    frames, warnings = infer(model, f"device={device} postprocess=none {settings}", images)
    # On a GPU, AOTInductor leaves a convolution's output channels-last whatever the model says.
    if model.suffix != ".pt2" or device == "cpu":
        assert not [text for text in warnings if "contiguous" in text]
    for name, expected in reference(images).items():
        assert frames[0].tensors[name].device.startswith(device)
        np.testing.assert_allclose(stacked(frames, name), expected, atol=TOLERANCE[device])


def check_classes(model, settings, device):
    """Decoded results with no tensors attached: on a GPU, these come from replayed graphs."""
    images = pictures(40)
    settings += " prepare=false"
    frames, warnings = infer(model, f"device={device} {CLASSIFY} max-batch=2 {settings}", images)
    best = [frame.classes[0].score for frame in frames]
    np.testing.assert_allclose(best, reference(images)["scores"].max(1), atol=TOLERANCE[device])
    return [text for text in warnings if "CUDA graph" in text]


def check_launch(model, settings, device):
    done = launch(
        f"{models.solid_source(12)} ! dlpackinfer model={model} device={device} {PLAIN} {CLASSIFY}"
        f" max-batch=1 {settings} ! dlpackjson ! fdsink",
        env={"GST_DEBUG": "dlpack*:5"},
    ).check()
    image = np.broadcast_to([0x33, 0x99, 0xCC], pictures(1).shape)
    expected = pytest.approx(reference(image)["scores"].max(), abs=TOLERANCE[device] + 1e-3)
    assert [line["classes"][0]["score"] for line in done.lines] == [expected] * 12
    assert ("captured a CUDA graph" in done.stderr) == (device == "cuda")


class TestPackage:
    pytestmark = compiles

    def test_agrees_with_eager(self, device):
        check_tensors(exported(device), "max-batch=8", device)
        assert check_classes(exported(device), "", device) == []

    def test_under_gst_launch(self, device):
        check_launch(exported(device), "", device)

    def test_without_our_metadata_it_is_read_from_its_source(self, device, tmp_path):
        check_tensors(altered(exported(device), tmp_path, **UNDECLARED), "max-batch=8", device)

    @pytest.mark.gpu
    def test_one_for_another_gpu_is_refused_before_its_code_is_loaded(self, tmp_path):
        package = altered(exported("cuda"), tmp_path, drop=".so", AOTI_COMPUTE_CAPABILITY="61")
        ours = "{}.{}".format(*torch.cuda.get_device_capability())
        assert f"capability 6.1, and this one has {ours}." in refusal(package, "device=cuda")

    def test_unknown_inputs_are_refused(self, tmp_path):
        package = altered(exported("cpu"), tmp_path, drop=".wrapper.cpp", **UNDECLARED)
        assert "gst-dlpack.inputs" in refusal(package, "device=cpu")

    @pytest.mark.parametrize(
        ("metadata", "words"),
        [
            ({"AOTI_DEVICE_KEY": "cuda"}, "compiled for cuda, and cannot run on cpu"),
            ({"AOTI_MACHINE": "riscv64"}, "compiled for riscv64, and this machine is"),
            ({"gst-dlpack.inputs": "image[1,3]"}, "The form is"),
            ({"gst-dlpack.inputs": "image:float7[1,3]"}, "float7"),
        ],
    )
    def test_wrong_metadata(self, tmp_path, metadata, words):
        assert words in refusal(altered(exported("cpu"), tmp_path, **metadata), "device=cpu")

    @pytest.mark.parametrize(
        ("shape", "dtype"),
        [((1, 24, 16, 3), "float32"), ((1, 24, 32, 3), "float64"), ((9, 24, 32, 3), "float32")],
    )
    def test_other_inputs_are_refused(self, shape, dtype):
        description = f"appsrc ! dlpackinfer device=cpu model={exported('cpu')} ! appsink"
        with (
            pytest.raises(gstdlpack.PipelineError) as raised,
            gstdlpack.Pipeline(description) as running,
        ):
            running.push({"image": np.zeros(shape, dtype)})
            running.pull(timeout=20)
        assert f"{dtype} [{','.join(map(str, shape))}]" in raised.value.message


def test_torchscript_agrees_with_eager(device, tmp_path):
    model = scripted(tiny_network.Tiny(), tmp_path)
    check_tensors(model, SIZE, device)
    assert check_classes(model, SIZE, device) == []


def test_torchscript_under_gst_launch(tmp_path):
    check_launch(scripted(tiny_network.Tiny(), tmp_path), SIZE, "cpu")


class ReadsOnHost(tiny_network.Tiny):
    def forward(self, image) -> torch.Tensor:
        features = torch.conv2d(image, self.kernel, stride=2).relu()
        if bool(features.min() < 0):
            features = -features
        return features.mean((2, 3)) @ self.matrix


@pytest.mark.gpu
@pytest.mark.parametrize(("option", "warnings"), [("true", 1), ("false", 0)])
def test_a_failed_capture_falls_back_and_breaks_nothing(tmp_path, option, warnings):
    settings = f"{SIZE} backend-options=graphs={option}"
    assert len(check_classes(scripted(ReadsOnHost(), tmp_path), settings, "cuda")) == warnings
    assert torch.rand(1000, device="cuda").mean().item() == pytest.approx(0.5, abs=0.1)


class Counts(torch.nn.Module):
    calls: int

    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, image):
        self.calls += 1
        return torch.full_like(image[:, :, 0, 0], self.calls).contiguous()


def test_state_on_the_host_is_not_frozen_by_a_graph(device, tmp_path):
    settings = f"device={device} {SIZE} {CLASSIFY} max-batch=1"
    frames, _ = infer(scripted(Counts(), tmp_path), settings, pictures(12))
    assert [frame.classes[0].score for frame in frames] == list(range(1, 13))


class Nested(torch.nn.Module):
    def forward(self, image):
        return image, [image.transpose(2, 3), image > 0.25]


def test_nested_and_strided_outputs(device, tmp_path):
    images = pictures(3)
    settings = f"device={device} {SIZE} postprocess=none"
    frames, warnings = infer(scripted(Nested(), tmp_path), settings, images)
    expected = as_input(images)
    np.testing.assert_allclose(stacked(frames, "output"), expected, atol=1e-6)
    np.testing.assert_allclose(stacked(frames, "output1"), expected.swapaxes(2, 3), atol=1e-6)
    np.testing.assert_array_equal(stacked(frames, "output2"), expected > 0.25)
    assert ["`output1`" in text for text in warnings if "contiguous" in text] == [True]


def test_tensors_are_wrapped_and_not_copied(device, tmp_path):
    model = scripted(torch.nn.Flatten(), tmp_path)
    given = torch.rand(2, 3, 4, device=device)
    description = f"appsrc ! dlpackinfer device={device} model={model} postprocess=none ! appsink"
    with gstdlpack.Pipeline(description) as running:
        running.push({"input": given})
        output = running.pull(timeout=20).tensors["output"]
    assert (output.data_ptr, output.shape) == (given.data_ptr(), (2, 12))


class Number(torch.nn.Module):
    def forward(self, image):
        return image.dim()


def truncated(path):
    torch.jit.script(tiny_network.Tiny()).save(path)
    path.write_bytes(path.read_bytes()[:900])


def plain_export(path):
    torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.zeros(1),)), path)


@pytest.mark.parametrize(
    ("name", "write", "words"),
    [
        ("empty.pt2", lambda path: path.touch(), "damaged"),
        ("truncated.pt", truncated, "damaged"),
        ("weights.pt", lambda path: torch.save({"w": torch.zeros(1)}, path), "torch.jit.save()"),
        ("program.pt2", plain_export, "aoti_compile_and_package()"),
        ("number.pt", lambda path: torch.jit.script(Number()).save(path), "Return a tensor"),
        ("misfit.pt", lambda path: torch.jit.script(torch.nn.Linear(5, 1)).save(path), "shapes"),
    ],
)
def test_bad_files(tmp_path, name, write, words):
    write(tmp_path / name)
    assert words in refusal(tmp_path / name, f"device=cpu {SIZE}")


@pytest.mark.parametrize("option", ["graphs=maybe", "threads=2"])
def test_bad_options(tmp_path, option):
    model = scripted(torch.nn.ReLU(), tmp_path)
    assert option in refusal(model, f"device=cpu {SIZE} backend-options={option}")


def test_the_process_can_exit_while_the_model_runs(tmp_path):
    # Nothing stops this pipeline, as in a C application that calls exit().
    script = f"""
import gstdlpack, gstdlpack._pipeline
running = gstdlpack.Pipeline('''{models.solid_source(-1)} ! dlpackinfer device=cpu {PLAIN} {SIZE}
    postprocess=none model={scripted(tiny_network.Tiny(), tmp_path)} ! appsink drop=true''')
held = running.pull().tensors["scores"]
gstdlpack._pipeline._pipelines.clear()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert done.returncode == 0, done.stderr


def test_the_export_script_states_timms_preprocessing(tmp_path):
    pytest.importorskip("timm")
    script = runpy.run_path(str(ROOT / "scripts/export-torch"))
    source = script["find_source"]("timm/test_vit", pretrained=False)
    element = script["element_for"](source, True, 4, scripted(torch.nn.Identity(), tmp_path))
    description = f"appsrc ! {element} device=cpu width=8 height=8 ! appsink"
    with gstdlpack.Pipeline(description) as running:
        running.push(np.full((16, 16, 3), 51, np.uint8), format="RGB")
        seen = running.pull(timeout=20).tensors["output"].numpy()
    np.testing.assert_allclose(seen, np.full((1, 8, 8, 3), (0.2 - 0.5) / 0.5), atol=1e-5)
    with pytest.raises(SystemExit, match="no model timm/absent"):
        script["find_source"]("timm/absent", pretrained=False)
