# What users depend on stays, is explained, and is all that is exported.
# SPDX-License-Identifier: LGPL-2.1-or-later

import os
from pathlib import Path

import gstdlpack
from support import ROOT, interface

RECORD = ROOT / "tests/interface.txt"
UPDATE = "scripts/test --only python -k recorded --record-interface"


def test_nothing_recorded_has_disappeared(request):
    current = interface.current()
    if request.config.getoption("--record-interface"):
        heading = "# The public interface. A test fails if one of these disappears. To update:"
        RECORD.write_text("\n".join([heading, f"# {UPDATE}", *sorted(current), ""]))
    recorded = {line for line in RECORD.read_text().splitlines() if not line.startswith("#")}
    kinds = {"c", "c-header", "command", "element", "json", "message", "python", "tracer"}
    assert {line.split()[0] for line in recorded} == kinds
    gone = "\n".join(sorted(recorded - current))
    assert not gone, f"Users depend on these. If they are meant to go, run {UPDATE}\n{gone}"


def test_modules_export_their_entry_points_alone():
    """The library's own symbols are checked in test_c_api.py."""

    def modules(variable, pattern):
        folders = filter(None, os.environ.get(variable, "").split(os.pathsep))
        return [path for folder in folders for path in Path(folder).glob(pattern)]

    plugin, *_ = modules("GST_PLUGIN_PATH", "libgstdlpack.so")
    assert interface.exported(plugin) == {
        "gst_plugin_dlpack_get_desc",
        "gst_plugin_dlpack_register",
    }
    assert interface.exported(gstdlpack._native.__file__) == {"PyInit__native"}
    backends = modules("GST_DLPACK_BACKEND_PATH", "libgstdlpack-*.so")
    assert backends and all(interface.exported(path) == {"gdl_backend_get"} for path in backends)


def test_gst_inspect_explains_every_property():
    def explains(text, name):
        return len(text.split()) >= 3 and text.lower() != name.replace("-", " ")

    properties = [(e, n, p) for e, each in interface.elements().items() for n, p in each.items()]
    assert len(properties) > 50
    assert not [f"{e} {name}" for e, name, each in properties if not explains(each.blurb, name)]
    assert all(text.strip() for *_, each in properties for text in each.values.values())
