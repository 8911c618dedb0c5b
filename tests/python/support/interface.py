# Lists everything that users' programs and pipelines can depend on, one name a line.
# SPDX-License-Identifier: LGPL-2.1-or-later

import argparse
import ast
import ctypes
import dataclasses
import functools
import importlib
import inspect
import os
import re
import subprocess
from pathlib import Path

import gstdlpack
from support import ROOT
from support.launch import launch

_PROPERTY = r"^  ([\w-]+) *: (.*)\n((?: {4,}.*\n)*)"
_INHERITED = {"name", "parent", "qos", "async-handling", "message-forward"}
_MADE_BY_USERS = {"Pipeline", "Streams"}
_PROTOCOLS = re.compile(r"__(dlpack|cuda_array|array|enter|exit|iter|next|len|getitem)\w*__")


@dataclasses.dataclass
class Property:
    blurb: str
    default: str
    values: dict[str, str]  # An enumeration's, with their explanations.


def _output(*command):
    env = os.environ | {"LC_ALL": "C.UTF-8"}
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout


def library():
    maps = Path("/proc/self/maps").read_text()
    return Path(re.search(r"/.*/libgstdlpack-1\.0\.so\.0$", maps, re.M)[0])


def exported(binary):
    """What a binary defines for others, less weak copies of C++ templates and the linker's own."""
    found = re.findall(r" [A-UX-Z] (\S+)", _output("nm", "--dynamic", "--defined-only", binary))
    return set(found) - {"_init", "_fini", "_edata", "_end", "__bss_start"}


@functools.cache
def elements():
    """Each element's own properties, as gst-inspect-1.0 shows them."""
    names = re.findall(r"^  (dlpack\w+): (?!.*Tracer)", _output("gst-inspect-1.0", "dlpack"), re.M)
    return {name: _properties(_output("gst-inspect-1.0", name)) for name in names}


def _properties(text):
    section = re.split(r"^\S", text.partition("Element Properties:\n")[2], flags=re.M)[0]
    found = {}
    for name, blurb, details in re.findall(_PROPERTY, section, re.M):
        default = re.search(r'Default: +(?:[-\w]+, )?"?(.*?)"? *$', details, re.M)
        values = dict(re.findall(r"^ +\(\w+\): (\S+) +- (.*)", details, re.M))
        found[name] = Property(blurb, default[1] if default else "", values)
    return {name: each for name, each in found.items() if name not in _INHERITED}


def _c():
    symbols = exported(library())
    yield from (f"c {symbol}" for symbol in symbols)
    for header in (ROOT / "include/gst/dlpack").glob("*.h"):
        yield f"c-header {header.name}"
        code = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.S)
        yield from (f"c {name}" for name in re.findall(r"\bG(?:ST_\w*DLPACK|stDLPack)\w+", code))
    for symbol in symbols:
        if symbol.endswith("_get_type"):
            yield from _class_members(symbol)


def _class_members(get_type):
    handle = ctypes.CDLL(library())

    def call(name, result, *arguments):
        function = handle[name]
        function.restype = result
        return function(*arguments)

    kind = ctypes.c_size_t(call(get_type, ctypes.c_size_t))
    if call("g_type_fundamental", ctypes.c_size_t, kind) != call(
        "g_object_get_type", ctypes.c_size_t
    ):
        return
    owner, count = call("g_type_name", ctypes.c_char_p, kind).decode(), ctypes.c_uint()
    members = ctypes.c_void_p(call("g_type_class_ref", ctypes.c_void_p, kind))
    listing = ("g_object_class_list_properties", ctypes.POINTER(ctypes.c_void_p), members)
    for spec in call(*listing, ctypes.byref(count))[: count.value]:
        name = call("g_param_spec_get_name", ctypes.c_char_p, ctypes.c_void_p(spec))
        yield f"c {owner}:{name.decode()}"


def _python():
    for path in Path(gstdlpack.__file__).parent.glob("[a-z]*.py"):
        # These import their frameworks, so they are read and not run.
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
                yield from (f"python {path.stem}.{name}" for name in ast.literal_eval(node.value))
    for name in gstdlpack.__all__:
        value = getattr(gstdlpack, name)
        yield from _with_parameters(name, value)
        if inspect.isclass(value):
            for member in _members(value):
                yield from _with_parameters(f"{name}.{member}", getattr(value, member, None))


def _members(kind):
    for owner in kind.__mro__:
        if owner.__module__.startswith("gstdlpack.") and owner.__module__ != "gstdlpack._native":
            assigned = re.findall(r"\bself\.(\w+)(?:: .*)? = ", inspect.getsource(owner))
            for name in {*vars(owner), *inspect.get_annotations(owner), *assigned}:
                if not name.startswith("_") or _PROTOCOLS.fullmatch(name):
                    yield name


def _with_parameters(name, value):
    yield f"python {name}"
    function = value.__init__ if name in _MADE_BY_USERS else value
    if inspect.isfunction(function) or inspect.ismethod(function):
        for parameter in inspect.signature(function).parameters.values():
            named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
            if named and parameter.name != "self" and not parameter.name.startswith("_"):
                yield f"python {name}({parameter.name})"


def _plugin():
    tracers = re.findall(
        r"^  (\w+) \(GstTracerFactory\)", _output("gst-inspect-1.0", "dlpack"), re.M
    )
    yield from (f"tracer {name}" for name in tracers)
    for element, properties in elements().items():
        yield f"element {element}"
        for name, each in properties.items():
            yield f"element {element} {name}"
            yield from (f"element {element} {name}={value}" for value in each.values)


def _command(parser, prefix):
    for action in parser._actions:
        yield from (f"{prefix} {flag}" for flag in action.option_strings)
        if isinstance(action, argparse._SubParsersAction):
            for verb, inner in action.choices.items():
                yield f"{prefix} {verb}"
                yield from _command(inner, f"{prefix} {verb}")


def _json():
    """From the writer's text, since no one stream has every optional field."""
    writer = "".join(path.read_text() for path in (ROOT / "src/meta").glob("json*.c"))
    yield from (f"json {name}" for name in re.findall(r'\\"([a-z_]+)\\":', writer))


def _messages():
    model = ROOT / "examples/models/numpy_colour.py"
    infer = ["dlpackinfer", "device=cpu", f"model={model}:mean_colour", "width=8", "height=8"]
    result = launch(["videotestsrc", "num-buffers=1", "!", *infer, "!", "fakesink"]).check()
    for name in ("dlpack-description", "dlpack-stats"):
        yield from (f"message {name} {field}" for field in result.messages(name)[0])


def current():
    command = _command(importlib.import_module("gstdlpack.cli").parser(), "command gst-dlpack")
    return {*_c(), *_python(), *_plugin(), *command, *_json(), *_messages()}
