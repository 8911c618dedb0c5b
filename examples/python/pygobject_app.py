# SPDX-License-Identifier: LGPL-2.1-or-later
"""An existing PyGObject application, with its own main loop, takes tensors from its samples."""

import sys

import gi

import gstdlpack

gi.require_version("Gst", "1.0")
from gi.repository import GLib, Gst  # noqa: E402


def on_sample(sink: Gst.Element) -> Gst.FlowReturn:
    with gstdlpack.Frame.from_sample(sink.emit("pull-sample")) as frame:
        # Give these to torch.from_dlpack(), or to any other framework.
        print(frame.pts_ns, frame.planes[0], frame.tensors["image"])
    return Gst.FlowReturn.OK


def main() -> None:
    Gst.init([])
    pipeline = Gst.parse_launch(
        "videotestsrc num-buffers=3 ! video/x-raw,format=NV12,width=64,height=48,framerate=10/1"
        " ! dlpackconvert width=32 height=32 ! appsink name=sink emit-signals=true sync=false"
    )
    pipeline.get_by_name("sink").connect("new-sample", on_sample)

    loop, errors = GLib.MainLoop(), []
    bus = pipeline.get_bus()
    bus.add_signal_watch()
    bus.connect("message::error", lambda _, message: errors.append(message.parse_error()[0]))
    bus.connect("message::error", lambda *_: loop.quit())
    bus.connect("message::eos", lambda *_: loop.quit())
    pipeline.set_state(Gst.State.PLAYING)
    try:
        loop.run()
    finally:
        pipeline.set_state(Gst.State.NULL)
    if errors:
        sys.exit(errors[0].message)


if __name__ == "__main__":
    main()
