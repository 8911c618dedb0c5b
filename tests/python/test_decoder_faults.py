# A decoder that cannot open, as on a full GPU. GStreamer's decoders say nothing of it themselves.
# SPDX-License-Identifier: LGPL-2.1-or-later

import subprocess

import pytest

from support.cameras import Server, camera_clip
from support.launch import launch

# Preloaded, it fails NVIDIA's and FFmpeg's decoders with their codes for "out of memory".
NO_MEMORY = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <string.h>

int avcodec_send_packet (void) { return -ENOMEM; }

static int create_decoder (void) { return 2; }

/* NVIDIA's library is loaded at run time, by us with this. */
void *dlsym (void *library, const char *name)
{
  void *(*real) (void *, const char *) = dlvsym (RTLD_NEXT, "dlsym", "GLIBC_2.34");

  if (strcmp (name, "cuvidCreateDecoder") == 0)
    return create_decoder;
  return real (library, name);
}

/* GStreamer's plugin, which decodes cameras, loads it with this. */
int g_module_symbol (void *module, const char *name, void **symbol)
{
  int (*real) (void *, const char *, void **) = dlsym (RTLD_NEXT, "g_module_symbol");

  if (strcmp (name, "cuvidCreateDecoder") != 0)
    return real (module, name, symbol);
  *symbol = create_decoder;
  return 1;
}
"""


@pytest.fixture(scope="module")
def starved(tmp_path_factory):
    library = tmp_path_factory.mktemp("faults") / "no-memory.so"
    # Optimised, it jumps to the real dlsym(), for which RTLD_NEXT depends on the caller.
    command = ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", library, "-ldl"]
    subprocess.run(command, input=NO_MEMORY, text=True, check=True)
    return {"LD_PRELOAD": str(library)}


def assert_one_error(result, device):
    (error,) = result.errors
    assert result.returncode != 0 and "Cannot" in error
    assert ("the GPU may be out of memory" in error) == (device == "cuda")


@pytest.mark.parametrize("thinning", ["", "keyframes-only=true"])
def test_a_camera_is_tried_again_and_then_fails(device, starved, thinning):
    with Server({"cam": camera_clip()}) as server:
        source = f"dlpackurisrc uri={server.uri('cam')} device={device} stall-timeout=30"
        result = launch(f"{source} retries=1 {thinning} ! fakesink", env=starved, timeout=90)

    assert_one_error(result, device)
    assert result.warnings == [f"{result.errors[0]} Trying again."]


def test_a_file_fails(device, starved):
    result = launch(f"dlpackurisrc uri={camera_clip()} device={device} ! fakesink", env=starved)
    assert_one_error(result, device)
