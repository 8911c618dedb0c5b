# SPDX-License-Identifier: LGPL-2.1-or-later
"""ViT-B with seeded random weights: timm's for the reference and the limit, and the same as a
folder for transformers, laid out as google/vit-base-patch16-224 is."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import exports, networks
from .build import THREADS, inputs_of
from .clips import Clip
from .common import VIT, Model, Result, Setup
from .reference import Reference

_CLASSES, _HEADS, _PATCH, _EPSILON = 1000, 12, 16, 1e-6
# Parts of timm's names, and the hub's for them.
_NAMES = {
    "cls_token": "vit.embeddings.cls_token",
    "pos_embed": "vit.embeddings.position_embeddings",
    "patch_embed.proj": "vit.embeddings.patch_embeddings.projection",
    "blocks.": "vit.encoder.layer.",
    "norm.": "vit.layernorm.",
    "norm1": "layernorm_before",
    "norm2": "layernorm_after",
    "attn.qkv": "attention.attention.qkv",
    "attn.proj": "attention.output.dense",
    "mlp.fc1": "intermediate.dense",
    "mlp.fc2": "output.dense",
    "head.": "classifier.",
}


def _layers(setup: Setup) -> Any:
    """With no weights yet."""
    from timm.models.vision_transformer import VisionTransformer

    width, depth = (768, 12) if setup.cuda else (48, 2)
    with torch.device("meta"):
        return VisionTransformer(
            VIT.size(setup), _PATCH, embed_dim=width, depth=depth, num_heads=_HEADS
        ).eval()


def network(setup: Setup) -> Any:
    made = _layers(setup)
    made.load_state_dict(torch.load(VIT.path(setup, "libtorch"), mmap=True), assign=True)
    return made


def _as_on_the_hub(weights: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    for name, values in weights.items():
        for timm_part, hub_part in _NAMES.items():
            name = name.replace(timm_part, hub_part)
        parts = ("query", "key", "value") if "qkv" in name else ("",)
        for part, chunk in zip(parts, values.chunk(len(parts)), strict=True):
            yield name.replace("qkv", part), chunk.clone()


def _write_folder(setup: Setup, model: Model, made: Any) -> None:
    from safetensors.torch import save_file

    folder, size = exports.path(setup, model), model.size(setup)
    folder.mkdir()
    weights = dict(_as_on_the_hub(made.state_dict()))
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    config = {
        "architectures": ["ViTForImageClassification"],
        "model_type": "vit",
        "image_size": size,
        "patch_size": _PATCH,
        "hidden_size": made.embed_dim,
        "intermediate_size": 4 * made.embed_dim,
        "num_hidden_layers": len(made.blocks),
        "num_attention_heads": _HEADS,
        "layer_norm_eps": _EPSILON,
        "id2label": {index: str(index) for index in range(_CLASSES)},
    }
    processor = {"do_normalize": True, "do_resize": True, "size": size}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(
        json.dumps(processor | {"image_mean": model.mean, "image_std": model.std})
    )


def build(setup: Setup, model: Model, clip: Clip) -> Result:
    torch.set_num_threads(THREADS)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    made = _layers(setup).to_empty(device="cpu")
    for name, values in made.named_parameters():
        values.normal_(1 if "norm" in name and name.endswith("weight") else 0, 0.02)
    made.head.bias.zero_()
    # As a trained one does, the first layer looks for edges: decoders differ by a level or so.
    patches = made.patch_embed.proj.weight
    patches -= 0.9 * patches.mean((2, 3), keepdim=True)
    made.pos_embed.normal_(0, 0.3)
    images = torch.from_numpy(inputs_of(setup, model, clip))
    with made.head.register_forward_hook(networks.spread_classes):
        outputs = made(torch.cat([images, images[:2].flip(1), -images[:1]]))[: len(images)]
    # A trained head has logits far from 0 for every picture, and magnifies no rounding.
    priors = 2 * torch.randn(_CLASSES)
    made.head.weight *= 0.5
    made.head.bias.copy_(0.5 * made.head.bias + priors)
    outputs = 0.5 * outputs + priors
    np.savez(Reference.path(setup, model, clip), inputs=images.numpy(), outputs=outputs.numpy())
    torch.save(made.state_dict(), model.path(setup, "libtorch"))
    _write_folder(setup, model, made)
    return {}
