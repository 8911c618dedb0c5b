/* The events and queries of dlpacktovideo. Its pixels are in tests/python/test_tovideo.py.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "support.h"

#include "base/negotiation.h"
#include "meta/tensors.h"
#include "tensor/frame.h"
#include "tensor/pool.h"

#include <gst/check/gstharness.h>

static GstHarness *
make_harness (void)
{
  g_autofree gchar *description =
      g_strdup_printf ("dlpacktovideo device=%s", gdl_device_get_name (test_device ()));
  g_autoptr (GstElement) element = gst_object_ref_sink (gst_parse_launch (description, NULL));

  return gst_harness_new_with_element (element, "sink", "src");
}

/* A gray picture, 4 pixels high. */
static GstMemory *
make_tensor (gint64 width)
{
  return gdl_pool_acquire (gdl_pool_get_shared (test_device (), GDL_SPACE_DEVICE), GDL_UINT8, 2,
                           (gint64[]){4, width}, NULL);
}

/* Takes @tensor. Without one, the frame is one that the model skipped. */
static void
push (GstHarness *harness, GstMemory *tensor, guint second)
{
  GstBuffer *buffer = gst_buffer_new ();

  GST_BUFFER_PTS (buffer) = second * GST_SECOND;
  GST_BUFFER_DURATION (buffer) = GST_SECOND;
  if (tensor)
    fail_unless (gst_dlpack_buffer_add_tensor (buffer, "output", tensor, NULL));
  else
    gdl_buffer_add_mark (buffer, GDL_MARK_SKIPPED);
  assert_equals_int (gst_harness_push (harness, buffer), GST_FLOW_OK);
}

static void
assert_events (GstHarness *harness, const gchar *wanted)
{
  g_autoptr (GString) log = g_string_new (NULL);

  for (GstEvent *event; (event = gst_harness_try_pull_event (harness)); gst_event_unref (event))
    g_string_append_printf (log, "%s ", GST_EVENT_TYPE_NAME (event));
  assert_equals_string (log->str, wanted);
}

GST_START_TEST (caps_come_first_and_again_only_for_a_new_size)
{
  GstHarness *harness = make_harness ();

  gst_harness_set_src_caps_str (harness, "application/x-dlpack");
  push (harness, make_tensor (8), 0);
  push (harness, make_tensor (8), 1);
  push (harness, NULL, 2);
  assert_events (harness, "stream-start caps segment gap ");
  push (harness, make_tensor (12), 3);
  assert_events (harness, "caps ");
  for (guint i = 0; i < 3; i++) {
    g_autoptr (GstBuffer) frame = gst_harness_pull (harness);

    assert_equals_uint64 (GST_BUFFER_PTS (frame), (i == 2 ? 3 : i) * GST_SECOND);
    assert_equals_uint64 (GST_BUFFER_DURATION (frame), GST_SECOND);
    assert_equals_int (gst_buffer_get_video_meta (frame)->width, i == 2 ? 12 : 8);
  }
  gst_harness_teardown (harness);
}
GST_END_TEST

GST_START_TEST (a_silent_source_passes_its_gap_and_can_begin_later)
{
  GstHarness *harness = make_harness ();

  gst_harness_set_src_caps_str (harness, "application/x-dlpack");
  gst_harness_push_event (harness, gst_event_new_gap (0, GST_SECOND));
  assert_events (harness, "stream-start caps segment gap ");
  push (harness, make_tensor (8), 1);
  assert_events (harness, "caps ");
  gst_harness_teardown (harness);
}
GST_END_TEST

GST_START_TEST (it_asks_for_tensors_and_reuses_its_frames)
{
  GstHarness *harness = make_harness ();
  g_autoptr (GstQuery) query =
      gst_query_new_custom (GST_QUERY_CUSTOM, gst_structure_new_empty (GDL_TENSORS_QUERY));
  g_autoptr (GstMemory) first = NULL;

  fail_unless (gst_pad_peer_query (harness->srcpad, query));
  gst_harness_set_src_caps_str (harness, "application/x-dlpack");
  for (guint i = 0; i < 3; i++) {
    g_autoptr (GstBuffer) frame = NULL;

    push (harness, make_tensor (8), i);
    frame = gst_harness_pull (harness);
    first = first ? first : gst_buffer_get_memory (frame, 0);
    fail_unless (gst_buffer_peek_memory (frame, 0) == first);
  }
  gst_harness_teardown (harness);
}
GST_END_TEST

GST_START_TEST (a_late_tensor_is_waited_for_and_so_is_its_frame)
{
  GstHarness *harness = make_harness ();
  GdlDevice *device = test_device ();
  GstVideoInfo info;
  GdlStream model;

  fail_unless (gdl_stream_new (device, &model, NULL));
  gst_video_info_set_format (&info, GST_VIDEO_FORMAT_GRAY8, 1, 4);
  gst_harness_set_src_caps_str (harness, "application/x-dlpack");
  /* The first round loads and allocates, which synchronises. */
  for (guint8 round = 0; round < 2; round++) {
    g_autoptr (GstMemory) source = make_tensor (1);
    GstMemory *tensor = make_tensor (1);
    g_autoptr (GstBuffer) buffer = NULL;
    g_autoptr (GdlFrame) frame = NULL;
    guint8 found;

    test_copy (test_data (tensor), "\0\0\0", 4);
    test_copy (test_data (source), (guint8[4]){100 + round}, 4);
    test_delay (model, 50);
    gdl_stream_copy (device, model, test_data (tensor), test_data (source), 4, NULL);
    gdl_memory_add_work (tensor, model, NULL);
    push (harness, tensor, round);
    buffer = gst_harness_pull (harness);
    frame = gdl_frame_open (buffer, &info, device, GST_MAP_READ, NULL, NULL);
    gdl_event_synchronize (frame->ready, NULL);
    test_copy (&found, frame->planes[0], 1);
    assert_equals_int (found, 100 + round);
  }
  gdl_stream_free (device, model);
  gst_harness_teardown (harness);
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_test (tests, caps_come_first_and_again_only_for_a_new_size);
  tcase_add_test (tests, a_silent_source_passes_its_gap_and_can_begin_later);
  tcase_add_test (tests, it_asks_for_tensors_and_reuses_its_frames);
  if (gdl_device_is_cuda (test_device ()))
    tcase_add_test (tests, a_late_tensor_is_waited_for_and_so_is_its_frame);
}

TEST_MAIN (TEST_BOTH, add_tests)
