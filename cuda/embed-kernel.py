#!/usr/bin/env python3
# SPDX-License-Identifier: LGPL-2.1-or-later
"""Compiles a .cu file to a fatbin and writes that as the C array `gdl_fatbin_NAME`.

Usage: embed-kernel.py SOURCE NAME-fatbin.c DEPFILE [NVCC ARGUMENT...]
Without a compiler the array is a placeholder, for builds that have no CUDA support.
"""

import subprocess
import sys
from pathlib import Path


def main() -> int:
    source, output, depfile, *nvcc = sys.argv[1:]
    if nvcc:
        fatbin = Path(output).with_suffix(".fatbin")
        dependencies = ["-MD", "-MF", depfile, "-MT", output]
        status = subprocess.call([*nvcc, "--fatbin", *dependencies, "-o", str(fatbin), source])
        if status != 0:
            return status
        image = fatbin.read_bytes()
    else:
        Path(depfile).write_text(f"{output}:\n")
        image = b"\0"

    name = Path(output).name.removesuffix("-fatbin.c").replace("-", "_")
    rows = (",".join(map(str, image[at : at + 32])) for at in range(0, len(image), 32))
    Path(output).write_text(
        f"_Alignas (16) const unsigned char gdl_fatbin_{name}[] = {{\n" + ",\n".join(rows) + "};\n"
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
