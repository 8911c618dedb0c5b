# What users depend on stays, is explained, and is all that is exported.
# SPDX-License-Identifier: LGPL-2.1-or-later

import os
import re
from pathlib import Path

import pytest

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


def documented(element):
    """The rows of the element's section: each property's default, and the rest of its row."""
    page = (ROOT / "docs/elements.md").read_text()
    # A heading names the elements that its table is for.
    sections = [s for s in re.split("^## ", page, flags=re.M) if f"`{element}`" in s.split("\n")[0]]
    rows = re.findall(r"^\| `([\w-]+)` \|([^|\n]*)\|(.+)", "".join(sections), re.M)
    return {name: (default.strip(" `"), rest) for name, default, rest in rows}


def is_same_default(written, shown):
    if number := re.fullmatch(r"([\d.]+)(?:/(\d+))?", written):
        return float(shown) == pytest.approx(float(number[1]) / int(number[2] or 1), rel=1e-5)
    return written == shown or (not written and shown == "null")


def test_the_manual_has_every_element_property_default_and_value():
    faults = []
    for element, properties in interface.elements().items():
        rows = documented(element)
        faults += [f"{element} {name}: only on one side" for name in rows.keys() ^ properties]
        for name in rows.keys() & properties:
            (default, rest), shown = rows[name], properties[name]
            if not is_same_default(default, shown.default):
                faults.append(f"{element} {name}: the default is {shown.default}, not {default}")
            named = {default, *re.findall(r"`([^`]+)`", rest)}
            faults += [
                f"{element} {name}: {value} is missing" for value in shown.values.keys() - named
            ]
    assert not faults, "docs/elements.md differs from gst-inspect-1.0:\n" + "\n".join(faults)


def test_the_manual_names_everything_that_python_exports():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert not [name for name in gstdlpack.__all__ if not re.search(rf"[`.]{name}\b", manual)]
