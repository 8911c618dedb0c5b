# Models from Hugging Face's hub, kept in the test cache.
# SPDX-License-Identifier: LGPL-2.1-or-later

import shutil

import numpy as np
import pytest

from support import media


def folder(repository):
    """The model's folder, with its weights stored as float16, so that it is half as much to carry.

    Both we and the reference load them as float32. Skips the test if the hub cannot be reached.
    """

    def make(path):
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file, save_file

        names = ["config.json", "model.safetensors"]
        names += [] if repository.startswith("timm/") else ["preprocessor_config.json"]
        try:
            files = {name: hf_hub_download(repository, name) for name in names}
        # The hub's client passes on the errors of whichever HTTP library it uses.
        except Exception as error:
            pytest.skip(f"{repository} is not in the test cache, nor to be had: {error!r:.200}")
        path.mkdir()
        weights = load_file(files.pop("model.safetensors"))
        halved = {name: _halve(values) for name, values in weights.items()}
        save_file(halved, path / "model.safetensors", metadata={"format": "pt"})
        for name, source in files.items():
            shutil.copyfile(source, path / name)

    return media.cached(f"hub-{repository.partition('/')[2]}", make)


def _halve(values):
    # Variances of batch normalisation can lie outside float16's range, and are few.
    return values.astype(np.float16) if values.dtype == np.float32 and values.ndim > 1 else values
