# SPDX-License-Identifier: LGPL-2.1-or-later
"""Keeps SIGHUP from killing a service that is starting or ending.

Every way to start the command imports the package first, which takes seconds where GStreamer has
to scan its plugins. The configuration is read after that, so a reload until then needs no action.
"""

import os
import signal
import sys

if any(word.partition("=")[0] == "--config" for word in sys.argv[1:]):
    # The script, or the module after -m.
    _program = sys.orig_argv[-len(sys.argv) :][:1]
    if {"gst-dlpack", "gstdlpack"} & {*map(os.path.basename, _program)}:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
