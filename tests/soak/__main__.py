# SPDX-License-Identifier: LGPL-2.1-or-later
"""Checks that nothing grows and every stream delivers while streams are killed and restarted."""

import argparse
import ctypes
import faulthandler
import sys
import tempfile
import warnings
from pathlib import Path

import pytest

import gstdlpack
from soak import churn, endurance, inputs, usage

# Beyond the run's own length. After it, the stacks are printed and the run fails.
HANG_SECONDS = endurance.PREPARATION_SECONDS + 60


def parse():
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    add = parser.add_argument
    add("--streams", type=int, default=64, help="half of them cameras, half files (64)")
    add("--seconds", type=float, default=300, help="the soak's length (300)")
    add("--churn", type=int, metavar="N", help="in its place, add and remove a stream N times")
    add("--removal-limit", type=float, default=1, metavar="SECONDS", help="for each removal (1)")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    add("--small", action="store_true", help="use small clips and a tiny detector, for a CPU")
    add("--prepare", action="store_true", help="only make the clips, for a machine without FFmpeg")
    options = parser.parse_args()
    if options.streams < 4 or options.seconds < 150 or (options.churn or 100) < 50:
        # In shorter rounds a lost camera has no time to come back.
        parser.error("it takes at least 4 streams and 150 seconds, or a churn of 50")
    return options


def main():
    options = parse()
    material = inputs.make(options.small)
    if options.prepare:
        print(*material.files, *material.cameras.values(), sep="\n")
        return 0

    # The runner's warnings name each element that is slow to stop, and say how slow.
    gstreamer = ctypes.CDLL("libgstreamer-1.0.so.0")
    gstreamer.gst_debug_set_threshold_from_string(b"dlpackrunner:WARNING", False)
    faulthandler.enable()
    faulthandler.dump_traceback_later((options.churn or options.seconds) + HANG_SECONDS, exit=True)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        # Lost cameras are the point, and whether they come back is what is checked.
        warnings.simplefilter("ignore", gstdlpack.PipelineWarning)
        description = f"{inputs.detector(material, Path(folder))} device={options.device}"
        if options.churn:
            # Pools grow with the largest batch so far, and instances are added at a backlog. Both
            # are chance, and would hide a leak.
            description += " max-batch=1 instances=1"
        else:
            # So is the moment at which a backlog brings a fused or a second instance.
            description += " instances=1 backend-options=fuse=off"
        gauge = usage.Gauge(options.device)
        print(f"{description}\nGPU memory: {gauge.gpu_measure}", flush=True)
        run = churn.run if options.churn else endurance.run
        faults = run(f"{description} ! dlpacktrack", material, gauge, options)
    print("\n".join(f"FAILED: {fault}" for fault in faults) or "PASSED")
    return 1 if faults else 0


try:
    sys.exit(main())
except (pytest.skip.Exception, pytest.fail.Exception, gstdlpack.Error) as obstacle:
    sys.exit(f"error: {obstacle}")
