# gstdlpack.ray on a real cluster, of this machine alone.
# SPDX-License-Identifier: LGPL-2.1-or-later

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap

import pytest

from support import ROOT, archive, cameras, onnx_models
from support.archive import box_of, video
from support.tensors import run_python

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="Ray is not installed")

# A process of its own, since Ray reads its environment on import and leaves threads behind.
SCRIPT = """
    import json, os, pathlib, signal, sys, threading, time
    import ray
    import gstdlpack.ray

    folder, model, settings = pathlib.Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
    cluster = ray.init(
        "local", num_cpus=3, num_gpus=0, include_dashboard=False, object_store_memory=100 << 20,
        log_to_driver=False, _node_ip_address="127.0.0.1", _temp_dir=os.environ["HOME"],
    )

    def kill_the_stalled_worker():
        while not (folder / "stalled").exists():
            time.sleep(0.02)
        os.kill(int((folder / "stalled").read_text()), signal.SIGKILL)

    threading.Thread(target=kill_the_stalled_worker, daemon=True).start()
    videos = gstdlpack.ray.read_videos(folder / "videos", files_per_task=3)
    results = gstdlpack.ray.infer(videos, model, workers=2, track=True, max_open=2, **settings)
    (folder / "rows.json").write_text(json.dumps(results.take_all()))
    ray.shutdown()
"""

# Each block goes straight to a worker of its own.
WITHOUT_CLUSTER = """
        import json, sys
        import pyarrow as pa, ray.data
        import gstdlpack.ray

        class Blocks:
            def __init__(self, rows, **options):
                self.blocks = [pa.Table.from_pylist([row]) for row in rows]

            def map_batches(self, stage, fn_constructor_args=None, **options):
                if fn_constructor_args:
                    self.blocks = [stage(*fn_constructor_args)(block) for block in self.blocks]
                else:
                    self.blocks = [table for block in self.blocks for table in stage(block)]
                return self

        ray.data.from_items, ray.cluster_resources = Blocks, dict
"""


@pytest.fixture
def on_loopback():
    """The environment of a cluster that talks to no other address."""
    # The name is short, because Ray puts sockets in it.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as home:
        # Without this file Ray asks the clouds' metadata servers where it is, statistics or not.
        with open(f"{home}/ray_bootstrap_config.yaml", "w") as config:
            config.write("provider: {type: local}\n")
        yield {
            **os.environ,
            "HOME": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            # On Linux too, this keeps Ray from looking for the machine's outward address.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_memory_monitor_refresh_ms": "0",
            # The rest only saves time.
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
        }


def run_without_cluster(script, *arguments):
    return run_python(textwrap.dedent(WITHOUT_CLUSTER + script), *arguments)


def test_the_exits_at_a_file_s_end_have_a_row(tmp_path):
    script = """
        model, settings, path = sys.argv[1:]
        videos = Blocks([{"path": path, "stream": '","frame":0,"pts_ns":0'}])
        (table,) = gstdlpack.ray.infer(videos, model, **json.loads(settings)).blocks
        print(json.dumps(table.to_pylist()))
    """
    whole = {"name": "all", "polygon": [[0, 0], [1, 0], [1, 1], [0, 1]]}
    zones = json.dumps({"normalized": True, "zones": [whole]})
    settings = json.dumps(archive.SETTINGS | {"zones": zones, "exit_at_end": True})
    finder = onnx_models.rectangle_finder(tmp_path / "finder.onnx")
    rows = json.loads(run_without_cluster(script, finder, settings, video(5)))
    assert [row["frame"] for row in rows] == [0, 1, 2, 3, 4, None]
    events = [(row["frame"], each["type"]) for row in rows for each in row["events"] or ()]
    assert events == [(0, "enter"), (None, "exit")] and not rows[-1]["error"]


def test_sources_that_differ_only_in_a_secret_have_names_of_their_own(tmp_path):
    script = """
        model, settings, *uris = sys.argv[1:]
        for videos in gstdlpack.ray.read_videos(uris), Blocks({"path": uri} for uri in uris):
            results = gstdlpack.ray.infer(videos, model, **json.loads(settings))
            print(json.dumps([block["stream"][0].as_py() for block in results.blocks]))
    """
    finder = onnx_models.rectangle_finder(tmp_path / "finder.onnx")
    with cameras.http_server(lambda handler: handler.send_error(404)) as address:
        uris = [f"http://{address}/clip?key=s3cret{number}" for number in range(2)]
        printed = run_without_cluster(script, finder, json.dumps(archive.SETTINGS), *uris)
    ours, foreign = map(json.loads, printed.splitlines())
    name = f"http://{address}/clip?key=***"
    assert ours == [name, f"{name}#2"]
    assert len(set(foreign)) == 2 and all(each.startswith(f"{name}#") for each in foreign)
    assert "s3cret" not in printed


@pytest.mark.timeout(400)
def test_a_worker_is_killed_and_no_frame_is_lost_or_doubled(tmp_path, on_loopback):
    (tmp_path / "videos").mkdir()
    expected = []
    for number in range(11):
        n_frames, top = (20, 40) if number % 2 else (5, 8)
        path = shutil.copy(video(n_frames, top), tmp_path / "videos" / f"{number:02}.mp4")
        expected += [(str(path), frame, box_of(frame, top), 1) for frame in range(n_frames)]
    (tmp_path / "videos" / "broken.mp4").write_text("not a video" * 50)
    # No task has this many frames, and one of two workers must get there: it has then delivered
    # one task, and is inside another.
    (tmp_path / "stall-at").write_text("50")

    model = archive.python_model(tmp_path)
    command = [sys.executable, "-c", textwrap.dedent(SCRIPT), tmp_path, model]
    subprocess.run(
        [*command, json.dumps(archive.SETTINGS)], env=on_loopback, timeout=360, check=True
    )

    loads = (tmp_path / "loads").read_text().split()
    assert (tmp_path / "stalled").read_text() in loads
    assert len(loads) == len(set(loads)) <= 3
    rows = json.loads((tmp_path / "rows.json").read_text())
    (failure,) = [row for row in rows if row["error"]]
    assert failure["frame"] is None and failure["stream"] in failure["error"]
    assert failure["stream"].endswith("broken.mp4")
    found = [
        (row["stream"], row["frame"], each["box"], each["track"])
        for row in rows
        if row is not failure
        for each in row["objects"]
    ]
    assert sorted(found) == expected and len(rows) == len(expected) + 1


def test_the_schema_keeps_the_manual_s_maps():
    page = (ROOT / "docs/reference/results.md").read_text()
    example = re.search(r'\{"mask":.*?\}\n```', page, re.S)[0].removesuffix("```")
    run_python(f"""
        import json, pyarrow, gstdlpack.ray
        maps = json.loads({example!r})
        table = pyarrow.Table.from_pylist([maps | {{"objects": [maps]}}], gstdlpack.ray.SCHEMA)
        (row,) = table.to_pylist()
        for name, fields in maps.items():
            assert row["objects"][0][name].keys() == fields.keys()
            assert name == "mask" or row[name] == row["objects"][0][name]
    """)
