# SPDX-License-Identifier: LGPL-2.1-or-later
"""`python -m gstdlpack` is the gst-dlpack command."""

import sys

from .cli import main

if __name__ == "__main__":
    sys.exit(main())
