# SPDX-License-Identifier: LGPL-2.1-or-later
"""A Hugging Face folder of safetensors as a model for the Python back end.

Only the classes that transformers and timm come with are used: no code in the folder runs.
"""

from __future__ import annotations

import importlib
import json
import sys
from pathlib import Path
from typing import Any

from ._errors import Error

# A model that has one of these also returns its inner states, which nobody asked for.
_ANSWERS = ("logits", "pred_boxes", "pred_masks", "predicted_depth", "reconstruction")


class Pretrained:
    """Takes a batch of preprocessed pictures, and returns the model's outputs by name."""

    def __init__(self, folder: Path, device: str) -> None:
        if not (folder / "config.json").is_file():
            raise Error(f"{folder} has no config.json. Get the model's whole folder.")
        # From bytes, json reads UTF-16 and a byte order mark too.
        config = json.loads((folder / "config.json").read_bytes())
        is_timm = "pretrained_cfg" in config
        library = _need("timm" if is_timm else "transformers", folder)
        self._torch = _need("torch", folder)
        self._network = (_load_timm if is_timm else _load_transformers)(library, folder, config)
        self._network.eval().to(device)
        self._output = "logits" if not is_timm or self._network.num_classes else "embedding"
        self.runtime = f"{library.__name__} {library.__version__}, torch {self._torch.__version__}"
        self.names = _imagenet_names(config) if is_timm else None

    def __call__(self, pictures: Any) -> dict[str, Any]:
        torch = self._torch
        batch = torch.from_dlpack(pictures)
        is_half = batch.dtype in (torch.float16, torch.bfloat16)
        precision = torch.autocast(batch.device.type, batch.dtype if is_half else None, is_half)
        with torch.no_grad(), precision:
            result = self._network(batch)
        if torch.is_tensor(result):
            result = {self._output: result}
        names = [name for name in _ANSWERS if name in result] or result
        return {name: result[name].contiguous() for name in names if torch.is_tensor(result[name])}


def _need(package: str, folder: Path) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise Error(
            f"The model in {folder} needs {package}, which {sys.executable} cannot import"
            f" ({error}). Run `pip install {package}`, or put an ONNX export in the folder as"
            " model.onnx."
        ) from None


def _load_timm(timm: Any, folder: Path, config: dict[str, Any]) -> Any:
    name = str(config.get("architecture"))
    if not timm.is_model(name) or ":" in name:
        raise Error(f"timm {timm.__version__} has no architecture `{name}`. Install a newer timm.")
    arguments = {key: config[key] for key in ("num_classes", "global_pool") if key in config}
    network = timm.create_model(
        name,
        pretrained=False,
        checkpoint_path=None,
        pretrained_cfg=config["pretrained_cfg"],
        **{**config.get("model_args", {}), **arguments},
    )
    weights = _need("safetensors.torch", folder).load_file(folder / "model.safetensors")
    network.load_state_dict(weights)
    return network


def _imagenet_names(config: dict[str, Any]) -> str | None:
    """timm's files leave out the names of ImageNet's classes, since timm has them."""
    data = importlib.import_module("timm.data")
    subset = None if "label_names" in config else data.infer_imagenet_subset(config)
    if not subset:
        return None
    classes = data.ImageNetInfo(subset)
    return repr([classes.index_to_description(index) for index in range(classes.num_classes())])


def _load_transformers(transformers: Any, folder: Path, config: dict[str, Any]) -> Any:
    name = str((config.get("architectures") or ["(none)"])[0])
    kind: Any = getattr(transformers, name, None)
    if not (isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)):
        raise Error(
            f"transformers {transformers.__version__} has no architecture `{name}`, and code in a"
            " model's folder is never run. Install a newer transformers, or load the model in a"
            " file of your own and set model=file.py:callable."
        )
    return _load_weights(transformers, kind, folder, config)


def _load_weights(transformers: Any, kind: Any, folder: Path, config: dict[str, Any]) -> Any:
    if kind.main_input_name != "pixel_values":
        raise Error(
            f"{kind.__name__} takes {kind.main_input_name}, and not pictures alone. Call it from a"
            " file of your own and set model=file.py:callable."
        )
    had_bar = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    try:
        network, report = kind.from_pretrained(
            folder,
            config=kind.config_class.from_dict(_without_kernels(config)),
            dtype="float32",
            local_files_only=True,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    finally:
        if had_bar:
            transformers.logging.enable_progress_bar()
    # transformers fills these with random numbers and carries on.
    if missing := sorted(report["missing_keys"]):
        raise Error(
            f"The weights in {folder} lack {len(missing)} of {kind.__name__}'s tensors, such as"
            f" {missing[0]}. Check that config.json belongs to them."
        )
    return network


def _without_kernels(config: dict[str, Any]) -> dict[str, Any]:
    """Keys such as attn_implementation can name code on the hub, which would be fetched."""
    return {
        key: _without_kernels(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if "_implementation" not in key
    }
