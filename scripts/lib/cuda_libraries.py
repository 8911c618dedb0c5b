# Puts NVIDIA's libraries where ONNX Runtime and GStreamer's nvcodec plugin look for them.
# SPDX-License-Identifier: LGPL-2.1-or-later

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from common import prepend

# These are opened by their unversioned names, which wheels do not include.
_UNVERSIONED = ("libcudnn.so", "libcufft.so", "libnvrtc.so")


def expose(site_folders: Iterable[Path], links: Path) -> None:
    """Extends LD_LIBRARY_PATH with the nvidia-* wheels in `site_folders`, then the toolkit.

    The wheels come first because PyTorch, JAX and CuPy use them, and one process cannot mix two
    versions of cuDNN. `links` is a folder for the unversioned names.
    """
    wheels = [folder for site in site_folders for folder in sorted(site.glob("nvidia/*/lib"))]
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")
    last = [path for path in (toolkit / "lib64", toolkit / "extras/CUPTI/lib64") if path.is_dir()]
    given = os.environ.pop("LD_LIBRARY_PATH", "").split(os.pathsep)

    links.mkdir(parents=True, exist_ok=True)
    for name in _UNVERSIONED:
        found = (path for folder in wheels + last for path in sorted(folder.glob(f"{name}.*")))
        if target := next(found, None):
            draft = links / f"{name}.{os.getpid()}"
            draft.symlink_to(target)
            draft.replace(links / name)
    prepend("LD_LIBRARY_PATH", [*wheels, links, *given, *last])
