# A Video after a read that failed, with no frame asked for, and a reader or a Video after a fork.
# SPDX-License-Identifier: LGPL-2.1-or-later

import io
import os
import re
import shlex

import numpy as np
import pytest

import gstdlpack
from support import cameras
from support.sampling import video
from test_c_api import compiler, pkg_config, run

pytestmark = pytest.mark.filterwarnings("ignore::gstdlpack.PipelineWarning")

N_FRAMES = 150


@pytest.fixture(scope="module")
def content():
    """Too large for its packets to be kept. Each frame's luma is its number."""
    header = b"YUV4MPEG2 W512 H512 F25:1 Ip A1:1 Cmono XCOLORRANGE=FULL\n"
    return header + b"".join(b"FRAME\n" + bytes([n]) * 512**2 for n in range(N_FRAMES))


def check_frames(picked):
    for numbers in ([3, 90], [N_FRAMES - 1], [0]):
        assert picked[numbers].numpy()[:, 0, 0, 0].tolist() == numbers


def test_a_video_goes_on_after_its_file_has_failed(device, content):
    class File(io.BytesIO):
        is_away = False

        def read(self, size):
            if self.is_away:
                raise OSError("the disk is away")
            return super().read(size)

    file = File(content)
    picked = gstdlpack.Video(file, 8, dtype="uint8", device=device)
    file.is_away = True
    for number in (5, 0, 6):
        with pytest.raises(gstdlpack.SourceError, match="the disk is away"):
            picked[number]
    file.is_away = False
    check_frames(picked)
    assert picked.error is None


@pytest.mark.parametrize("failure", ["refuses", "breaks off"])
def test_a_video_goes_on_after_its_server_has_failed(content, failure):
    is_failing = False

    def respond(handler):
        if is_failing and failure == "refuses":
            handler.send_error(503)
            return
        start = int(re.fullmatch(r"bytes=(\d+)-", handler.headers["Range"])[1])
        handler.send_response(206)
        handler.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        handler.send_header("Content-Length", str(len(content) - start))
        handler.end_headers()
        handler.wfile.write(memoryview(content)[start : start + 1000 if is_failing else None])

    with cameras.http_server(respond) as address:
        picked = gstdlpack.Video(f"http://{address}/clip", 8, dtype="uint8", device="cpu")
        is_failing = True
        with pytest.raises(gstdlpack.SourceError, match="server"):
            picked[5]
        is_failing = False
        check_frames(picked)
        picked.close()


@pytest.mark.parametrize("options", [{}, {"size": (6, 8), "dtype": "float16"}])
def test_no_frame_is_an_empty_batch(device, options):
    picked = gstdlpack.Video(video(), device=device, **options)
    one = picked[:1].numpy()
    for batch in (picked[7:7], picked[60:], picked[[]], picked[np.arange(0)], picked.at([])):
        assert (len(batch), batch.frame_numbers, batch.pts_ns, batch.sources) == (0, [], [], [])
        assert (batch.numpy().shape, batch.numpy().dtype) == ((0, *one.shape[1:]), one.dtype)


FORKING = r"""
#define _POSIX_C_SOURCE 200809L
#include <gst/dlpack/dlpack.h>
#include <sys/wait.h>
#include <unistd.h>

static void
expect_refusal (gconstpointer result, GError **error)
{
  g_assert_true (!result && *error && strstr ((*error)->message, "spawn"));
  g_clear_error (error);
}

static void
be_the_child (GstDLPackReader *reader, GstDLPackVideo *video)
{
  g_autoptr (GstStructure) stats = NULL, description = gst_dlpack_video_describe (video);
  GError *error = NULL;

  alarm (20);
  expect_refusal (gst_dlpack_reader_next (reader, GST_CLOCK_TIME_NONE, &error), &error);
  expect_refusal (gst_dlpack_video_get_frames (video, (guint64[]){3}, 1, &error), &error);
  g_assert_nonnull (strstr (gst_structure_get_string (description, "error"), "spawn"));
  g_assert_true (gst_dlpack_reader_has_ended (reader) && !gst_dlpack_reader_pop_report (reader));
  g_object_get (reader, "stats", &stats, NULL);
  gst_dlpack_reader_stop (reader);
  g_object_unref (reader);
  g_object_unref (video);
}

int
main (int argc, char **argv)
{
  guint n_rows = 0;
  int status;

  gst_init (&argc, &argv);
  GstDLPackVideo *video =
      gst_dlpack_video_open (argv[1], NULL, (const gchar *[]){"device=cpu", NULL}, NULL);
  GstDLPackReader *reader = gst_dlpack_reader_new ((const gchar *[]){argv[1], argv[1], NULL});
  g_object_set (reader, "device", "cpu", NULL);
  gst_dlpack_reader_start (reader, NULL);
  if (fork () == 0) {
    be_the_child (reader, video);
    return 0;
  }
  wait (&status);
  for (GstDLPackBatch *batch; (batch = gst_dlpack_reader_next (reader, -1, NULL)); n_rows++)
    gst_dlpack_batch_unref (batch);
  g_assert_nonnull (gst_dlpack_video_get_frames (video, (guint64[]){3}, 1, NULL));
  g_print ("%d %u", status, n_rows);
  return 0;
}
"""


def test_in_c_an_inherited_reader_or_video_fails_and_can_be_freed(tmp_path):
    (tmp_path / "app.c").write_text(FORKING)
    flags = [*pkg_config("--cflags", "--libs"), *shlex.split(os.environ.get("LDFLAGS", ""))]
    run(*compiler("c"), "app.c", "-o", "app", *flags, cwd=tmp_path)
    assert run(tmp_path / "app", video()).stdout == "0 100"
