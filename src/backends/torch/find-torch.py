# Prints PyTorch's folder, version and kind (cuda or cpu), without the slow import.
# SPDX-License-Identifier: LGPL-2.1-or-later

import importlib.util
import runpy
import sys
from pathlib import Path

spec = importlib.util.find_spec("torch")
if not spec or not spec.origin:
    sys.exit(1)
folder = Path(spec.origin).parent
build = runpy.run_path(str(folder / "version.py"))
print(folder, build["__version__"].split("+")[0], "cuda" if build["cuda"] else "cpu", sep="\n")
