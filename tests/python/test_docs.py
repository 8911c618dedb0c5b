# The README and the manual: every block runs, and every link leads somewhere.
# SPDX-License-Identifier: LGPL-2.1-or-later

import contextlib
import os
import re
import signal
import subprocess
import sys

import pytest

import gstdlpack
from support import ROOT, interface, placeholders, snippets

PAGES = snippets.pages(ROOT)
OFFLINE = {"HF_HUB_OFFLINE": "1", "PIP_NO_INDEX": "1", "RAY_USAGE_STATS_ENABLED": "0"}


def cases():
    for page in snippets.pages():
        blocks = snippets.read(page)
        if blocks:
            yield pytest.param(page, "cpu", id=f"{page.stem}-cpu")
        if any(block.runs and block.arguments("gpu") for block in blocks):
            yield pytest.param(page, "cuda", id=f"{page.stem}-cuda", marks=pytest.mark.gpu)


def run_page(page, device, folder):
    """Returns the exit status, and all that was printed."""
    search = [str(ROOT / "tests/python"), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    with (folder / ".printed").open("w+", errors="replace") as printed:
        process = subprocess.Popen(
            [sys.executable, "-m", "support.snippets", page, device],
            cwd=folder,
            env=os.environ | OFFLINE | {"PYTHONPATH": os.pathsep.join(filter(None, search))},
            stdin=subprocess.DEVNULL,
            stdout=printed,
            stderr=printed,
            start_new_session=True,
        )
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(280)
        # This also ends what a block left running in the background.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        printed.seek(0)
        return process.wait(), printed.read()


@pytest.mark.timeout(300)
@pytest.mark.parametrize(("page", "device"), list(cases()))
def test_every_block_runs(page, device, tmp_path):
    faults = [fault for block in snippets.read(page) for fault in snippets.faults(block)]
    assert not faults, "\n".join(faults)
    placeholders.fill(tmp_path)
    status, printed = run_page(page, device, tmp_path)
    last_block = printed[printed.rfind("==== ") :]
    assert status == 0, f"{last_block.splitlines()[:1]}\n{last_block[-3000:]}"
    assert "-CRITICAL **" not in printed, printed


@pytest.mark.parametrize(
    "block", ["sh\nfalse | cat\ntrue", "python\nassert paths", 'json\n{"a": 1,}']
)
def test_a_block_that_fails_is_noticed(block, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```sh\ntouch first\n```\n\n```{block}\n```\n")
    status, printed = run_page(page, "cpu", tmp_path)
    assert status == 1 and "==== page.md:5" in printed and (tmp_path / "first").exists()


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("```sh\necho rtsp://me:secret@camera.invalid:554/a\n```", "would reach camera.invalid"),
        ("<!-- test: skip -->\n```sh\ntrue\n```", "lacks its argument"),
        ("<!-- test: in .ci/run::test_absent -->\n```sh\ntrue\n```", "there is no"),
        ("```\ntrue\n```", "name its language"),
    ],
)
def test_a_block_cannot_leave_this_machine_or_be_exempt_without_a_reason(text, fault, tmp_path):
    (tmp_path / "page.md").write_text(text)
    (block,) = snippets.read(tmp_path / "page.md")
    assert fault in "".join(snippets.faults(block))


def without_blocks(page):
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", without_blocks(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", without_blocks(page)):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken


def test_every_page_is_linked_from_the_readme():
    readme = (ROOT / "README.md").read_text()
    names = [str(page.relative_to(ROOT)) for page in PAGES if page.name != "README.md"]
    assert not [name for name in names if f"({name})" not in readme]


def test_paths_in_the_code_name_pages_that_exist():
    code = (path for top in ("src", "gst", "scripts", "tests") for path in (ROOT / top).rglob("*"))
    texts = (path.read_text() for path in code if path.suffix in (".c", ".h", ".cpp", ".py"))
    named = {name for text in texts for name in re.findall(r"(?<![\w/])docs/[\w/-]+\.md", text)}
    assert named and not [name for name in named if not (ROOT / name).exists()]


def test_the_reference_names_every_element_header_and_python_export():
    """Their details are left to gst-inspect-1.0, the headers and the docstrings."""
    text = "".join(page.read_text() for page in (ROOT / "docs/reference").glob("*.md"))
    headers = [header.name for header in (ROOT / "include/gst/dlpack").glob("dlpack-*.h")]
    names = [*interface.elements(), *headers, *gstdlpack.__all__]
    assert not [name for name in names if not re.search(rf"[`.]{name}\b", text)]
