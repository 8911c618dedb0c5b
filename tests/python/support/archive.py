# Small videos whose every frame is known, and a model that says which frame it saw.
# SPDX-License-Identifier: LGPL-2.1-or-later

from support import media

WIDTH, HEIGHT = 192, 144
SIDE = 32

# The model finds the red square. It logs each load, and may be made to stall or to print.
MODEL = """
import os, pathlib, time
import numpy as np

folder = pathlib.Path(__file__).parent
with open(folder / "loads", "a") as loads:
    print(os.getpid(), file=loads)
print("a remark of the model's")
n_frames = 0


def find(images):
    global n_frames
    images = np.from_dlpack(images)
    n_frames += len(images)
    trap = folder / "stall-at"
    if trap.exists() and n_frames >= int(trap.read_text()):
        trap.unlink()
        (folder / "stalled.new").write_text(str(os.getpid()))
        (folder / "stalled.new").rename(folder / "stalled")
        time.sleep(60)
    boxes = np.zeros((len(images), 1, 6), np.float32)
    for box, is_red in zip(boxes, images[:, 0] - images[:, 1] > 0.5):
        rows, columns = np.nonzero(is_red)
        box[0] = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1, 0.9, 0
    return boxes
"""
SETTINGS = {"width": WIDTH, "height": HEIGHT, "postprocess": "yolo", "mean": 0, "std": 1}


def python_model(folder):
    (folder / "model.py").write_text(MODEL)
    return f"{folder / 'model.py'}:find"


def box_of(frame, top):
    return [4 * frame, top, SIDE, SIDE]


def video(n_frames, top=40, suffix=".mp4"):
    """A red square, half of it magenta, at `box_of` on grey."""
    inside = f"between(X,4*N,4*N+{SIDE - 1})*between(Y,{top},{top + SIDE - 1})"
    colours = f"r='if({inside},255,90)':g='if({inside},0,90)':b='if({inside},255*lt(X,4*N+16),90)'"
    picture = f"color=size={WIDTH}x{HEIGHT}:rate=25,format=gbrp,geq={colours}:interpolation=n"
    encoding = ["-c:v", "libx264", "-crf", 8, "-pix_fmt", "yuv420p"] if suffix == ".mp4" else []
    return media.ffmpeg(
        f"archive{suffix}", "-f", "lavfi", "-i", picture, "-frames:v", n_frames, *encoding
    )
