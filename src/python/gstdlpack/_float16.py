# SPDX-License-Identifier: LGPL-2.1-or-later
"""Runs a float32 network of transformers or timm in float16, and reports overflows.

The network is given float32 pictures, so what it derives from their type, such as position
embeddings, stays float32. Values become float16 where they meet weights that are.
"""

from __future__ import annotations

import copy
import functools
import re
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

# Box arithmetic needs more than float16's 11 bits. These modules are small.
_BOX_HEADS = re.compile(r"bbox|box_head|reference_points|sampling_offsets")

# By the place of their `weight`. They refuse an input of another type.
_WEIGHTED = {
    **dict.fromkeys(("linear", "prelu", "conv1d", "conv2d", "conv3d", "conv_transpose2d"), 1),
    **dict.fromkeys(("layer_norm", "group_norm", "rms_norm"), 2),
}
# They refuse operands of different types.
_PRODUCTS = frozenset({
    "matmul", "mm", "bmm", "addmm", "baddbmm", "einsum", "scaled_dot_product_attention",
    "multi_head_attention_forward",
})  # fmt: skip
# They deal in positions and sizes.
_NEED_FLOAT32 = frozenset({"arange", "linspace", "cumsum", "sin", "cos", "exp", "grid_sample"})
# They can make a finite result of Inf or NaN. So can whatever has a result of another type.
_HIDE_OVERFLOW = frozenset({
    "sigmoid", "tanh", "hardsigmoid", "hardtanh", "relu6", "clamp", "clip", "clamp_max", "erf",
    "atan", "atan2", "sign", "min", "max", "amin", "amax", "minimum", "maximum", "topk", "sort",
    "reciprocal", "rsqrt", "rdiv", "rtruediv", "nan_to_num", "normalize", "exp2", "expm1", "erfc",
    "special_expit", "fmin", "fmax", "median", "elu", "selu", "celu", "softplus", "threshold",
    "rpow",
})  # fmt: skip
_DIVIDE = frozenset({"div", "truediv", "itruediv", "divide", "true_divide"})
# They make a number of -Inf. That is the right one where a layer's own sum has overflowed, but not
# where arithmetic has scaled that sum since.
_ONE_SIDED = frozenset({"relu", "clamp_min"})
_SCALING = _DIVIDE | {"neg", "mul", "sub", "rsub"}


def convert(given: Any) -> Any:
    """A copy of the network with float16 weights, to be called under `Float16`."""
    weights = {}
    for path, module in given.named_modules():
        # Variances can lie outside float16's range, and batch_norm() takes both types at once.
        stays = _BOX_HEADS.search(path) or hasattr(module, "running_var")
        for weight in module.parameters(recurse=False):
            values = weight.detach()
            if values.dtype == torch.float32 and not stays:
                values = values.half()
            if values.ndim == 4 and isinstance(module, torch.nn.Conv2d | torch.nn.ConvTranspose2d):
                values = values.to(memory_format=torch.channels_last)
            weights[id(weight)] = torch.nn.Parameter(values, requires_grad=False)
    network = copy.deepcopy(given, weights)
    for module in network.modules():
        # Its own arithmetic takes two passes over the features, and makes them float32.
        if type(module).__name__.endswith("FrozenBatchNorm2d"):
            module.forward = functools.partial(_frozen_batch_norm, module)
    # timm's modules forget what they have derived from their weights when they are set to train.
    return network.train().eval()


def _frozen_batch_norm(module: Any, features: Any) -> Any:
    statistics = module.running_mean, module.running_var, module.weight, module.bias
    return torch.nn.functional.batch_norm(features, *statistics, eps=getattr(module, "eps", 1e-5))


class Float16(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """For one call of a converted network. It never waits for the device."""

    def __init__(self) -> None:
        super().__init__()
        self._sums: list[Any] = []
        self._scaled = WeakIdKeyDictionary()

    def finish(self, outputs: dict[str, Any]) -> dict[str, Any]:
        """The outputs in float32, and last a vector that is finite unless something overflowed."""
        self._watch(outputs.values())
        device = next(iter(outputs.values())).device
        peaks = torch.stack(self._sums) if self._sums else torch.zeros(1, device=device)
        widened = {name: _cast(value, torch.float32) for name, value in outputs.items()}
        return {**widened, "peaks": peaks}

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        spelling = getattr(function, "__name__", "")
        name = spelling.strip("_")
        halves = _halves([*args, *kwargs.values()])
        # A cast is a copy, so a write to it would be lost.
        writes = spelling == f"{name}_" or "out" in kwargs
        if not writes and (dtype := _operand_type(name, args, kwargs, has_half=bool(halves))):
            args = _cast(args, dtype)
            kwargs = {key: _cast(value, dtype) for key, value in kwargs.items()}
        is_scaled = any(each in self._scaled for each in halves)
        if (
            name in _HIDE_OVERFLOW
            or (writes and name == "exp")
            or (is_scaled and name in _ONE_SIDED)
            or (name in ("pow", "ipow") and not _is_positive(args[1] if len(args) > 1 else None))
        ):
            self._watch(halves)
        elif name in _DIVIDE:
            self._watch([*args[1:], *kwargs.values()])
        result = function(*args, **kwargs)
        written = args[0] if name == "setitem" else result
        if isinstance(written, torch.Tensor) and written.dtype != torch.float16:
            self._watch(halves)
        elif name in _SCALING or (is_scaled and name == "add"):
            for each in _halves([result]):
                self._scaled[each] = True
        return result

    def _watch(self, values: Iterable[Any]) -> None:
        # No number of finite float16 values that fits in memory adds up to float32's limit.
        self._sums += [each.sum(dtype=torch.float32) for each in _halves(values)]


def _operand_type(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], has_half: bool) -> Any:
    """The type that all floating-point operands are to have, or None to leave them."""
    if (place := _WEIGHTED.get(name)) is not None:
        weight = args[place] if place < len(args) else kwargs.get("weight")
        return None if weight is None else weight.dtype
    if name in _PRODUCTS and has_half:
        return torch.float16
    return torch.float32 if name in _NEED_FLOAT32 else None


def _is_positive(exponent: Any) -> bool:
    return isinstance(exponent, int | float) and exponent > 0


def _halves(values: Iterable[Any]) -> list[Any]:
    found = []
    for value in values:
        if type(value) in (list, tuple):
            found += _halves(value)
        elif isinstance(value, torch.Tensor) and value.dtype == torch.float16:
            found.append(value)
    return found


def _cast(value: Any, dtype: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_cast(each, dtype) for each in value)
    if isinstance(value, torch.Tensor) and value.dtype in (torch.float16, torch.float32):
        return value.to(dtype)
    return dtype if value is torch.float16 else value
