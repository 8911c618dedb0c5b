# A tiny network. Run as a script, it is scripts/export-torch with the network added as `tiny`.
# SPDX-License-Identifier: LGPL-2.1-or-later

import runpy
from pathlib import Path

import torch


class Tiny(torch.nn.Module):
    def __init__(self):
        super().__init__()
        random = torch.Generator().manual_seed(1)
        self.kernel = torch.nn.Parameter(torch.randn(8, 3, 3, 3, generator=random) / 5)
        self.matrix = torch.nn.Parameter(torch.randn(8, 5, generator=random))

    def forward(self, image) -> dict[str, torch.Tensor]:
        features = torch.conv2d(image, self.kernel, stride=2).relu()
        return {"scores": features.mean((2, 3)) @ self.matrix, "features": features.contiguous()}


if __name__ == "__main__":
    from torchvision.models._api import register_model

    @register_model()
    def tiny(*, weights=None):
        return Tiny()

    runpy.run_path(str(Path(__file__).parents[3] / "scripts/export-torch"), run_name="__main__")
