# SPDX-License-Identifier: LGPL-2.1-or-later
"""Keeps attention on its fused kernels while a CUDA graph is recorded.

Upstream fault: transformers 5.17 takes a recording for tracing, and then gives attention a mask
that hides nothing. It is one value for all keys, which only PyTorch's unfused kernel accepts. 5.27
builds none.
https://github.com/huggingface/transformers/blob/main/src/transformers/masking_utils.py
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch


class WithoutUniformMasks(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """For a network that is given pictures alone, and so never hides every key from a query."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if function is torch.nn.functional.scaled_dot_product_attention:
            mask = kwargs.get("attn_mask")
            if mask is not None and mask.stride(-1) == 0:
                kwargs = kwargs | {"attn_mask": None}
        return function(*args, **kwargs)
