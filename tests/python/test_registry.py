# Hardware decoding with a GStreamer registry that was written with no GPU, or with another.
# SPDX-License-Identifier: LGPL-2.1-or-later

import os
import shlex
import shutil
import subprocess

import pytest

from support import ROOT
from support.cameras import camera_clip
from support.launch import launch

# As nvcodec does, it registers what the GPU of the moment can do, and declares no dependency.
PLUGIN = r"""
#include <gst/gst.h>
#define PACKAGE "test"

static void class_init (gpointer klass, gpointer unused) {
  GstCaps *caps = gst_caps_new_empty_simple (g_getenv ("CODEC"));
  gst_element_class_add_pad_template (
      klass, gst_pad_template_new ("sink", GST_PAD_SINK, GST_PAD_ALWAYS, caps));
  gst_element_class_set_static_metadata (klass, "Decoder", "Codec/Decoder/Video", "Test", "Test");
}

static gboolean init (GstPlugin *plugin) {
  return !*g_getenv ("CODEC") || gst_element_register (plugin, "nvtestdec", GST_RANK_PRIMARY,
      g_type_register_static_simple (GST_TYPE_ELEMENT, "TestDec", sizeof (GstElementClass),
                                     class_init, sizeof (GstElement), NULL, 0));
}

GST_PLUGIN_DEFINE (1, 0, nvcodec, "Test", init, "1", "LGPL", "test", "test")
"""

# Prints whether the registry lists the decoder, what it is found to take, and whether H.264 is.
PROGRAM = r"""
#include "urisrc/decoder/factories.c"

int main (void) {
  gst_init (NULL, NULL);
  g_print ("%s ", gst_element_factory_find ("nvtestdec") ? "listed" : "unlisted");
  load_nvcodec (NULL);
  GstElementFactory *factory = gst_element_factory_find ("nvtestdec");
  g_print ("%s", factory ? gst_caps_to_string (get_sink_caps (factory)) : "EMPTY");
  if (factory && gdl_factories_can_sink (factory, gst_caps_new_empty_simple ("video/x-h264")))
    g_print (" taken");
  return 0;
}
"""


def output_of(*command, env=None, source=None):
    environment = {**os.environ, **(env or {})}
    return subprocess.run(
        command, env=environment, input=source, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def use_registry(path):
    return {"GST_REGISTRY": str(path), "GST_REGISTRY_1_0": str(path), "GST_REGISTRY_UPDATE": "yes"}


@pytest.mark.gpu
def test_a_registry_written_with_no_gpu_still_decodes_in_hardware(tmp_path):
    env = use_registry(tmp_path / "registry.bin")
    # gst-inspect-1.0 would load the plugin that it is asked about.
    output_of("gst-inspect-1.0", "--exists", "fakesink", env=env | {"CUDA_VISIBLE_DEVICES": ""})
    assert b"nvh264dec" not in (tmp_path / "registry.bin").read_bytes()

    source = f"dlpackurisrc uri={camera_clip()} ! fakesink"
    result = launch(f"{source} {source}", env=env).check()

    found = [(stats["decoder"], stats["frames"]) for stats in result.messages("dlpack-stats")]
    assert (found, result.warnings) == ([("nvh264dec", 50)] * 2, [])


def test_the_decoders_are_those_of_the_gpu_that_is_there(tmp_path):
    compiler = shlex.split(os.environ.get("CC", "cc"))
    if not (shutil.which(compiler[0]) and shutil.which("pkg-config")):
        pytest.skip("there is no C compiler")
    packages = ["gstreamer-dlpack-1.0", "gstreamer-pbutils-1.0"]
    flags = shlex.split(output_of("pkg-config", "--cflags", "--libs", *packages))
    # The rest of the file needs more of the library than it exports.
    flags += ["-ffunction-sections", "-Wl,--gc-sections"]
    flags += ["-Wl,-rpath," + output_of("pkg-config", "--variable=libdir", "gstreamer-1.0").strip()]
    build = [*compiler, "-x", "c", "-", f"-I{ROOT / 'src'}", f"-I{ROOT / 'gst'}", *flags, "-o"]
    (tmp_path / "plugins").mkdir()
    output_of(*build, tmp_path / "plugins/libgstnvcodec.so", "-shared", "-fPIC", source=PLUGIN)
    output_of(*build, tmp_path / "program", source=PROGRAM)

    def run(registry, codec):
        env = use_registry(tmp_path / registry)
        for name in ("GST_PLUGIN_PATH_1_0", "GST_PLUGIN_SYSTEM_PATH_1_0"):
            env[name] = str(tmp_path / "plugins")
        return output_of(tmp_path / "program", env=env | {"CODEC": codec})

    assert run("no-gpu", "") == "unlisted EMPTY"
    assert run("no-gpu", "video/x-h264") == "unlisted video/x-h264 taken"
    assert run("other-gpu", "video/x-av1") == "listed video/x-av1"
    assert run("other-gpu", "video/x-h264") == "listed video/x-h264 taken"
    assert run("other-gpu", "") == "listed EMPTY"
