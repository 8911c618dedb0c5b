/* dlpackurisrc under an application's control: seeks, restarts, and the count of surfaces.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "support.h"

#include "base/surfaces.h"

#include <glib/gstdio.h>
#include <gst/app/gstappsink.h>

#define FRAMES 30
#define KEY_INTERVAL 10
#define FRAME_TIME (GST_SECOND / 10)
#define PATIENCE (20 * GST_SECOND)

static gchar *clip;
static GstElement *pipeline;
static GstElement *source;
static GstElement *sink;

static void
set_up (void)
{
  clip = test_make_clip ("num-buffers=" G_STRINGIFY (FRAMES), 10, "keyframe-max-dist=10");
  pipeline = gst_parse_launch (
      "dlpackurisrc name=source ! appsink name=sink sync=false max-buffers=2", NULL);
  source = gst_bin_get_by_name (GST_BIN (pipeline), "source");
  sink = gst_bin_get_by_name (GST_BIN (pipeline), "sink");
  g_object_set (source, "uri", clip, "device", gdl_device_get_name (test_device ()), NULL);
}

static void
tear_down (void)
{
  gst_element_set_state (pipeline, GST_STATE_NULL);
  gst_clear_object (&sink);
  gst_clear_object (&source);
  gst_clear_object (&pipeline);
  g_unlink (clip);
  g_clear_pointer (&clip, g_free);
}

static void
expect_frames_from (guint first)
{
  for (guint i = first; i < FRAMES; i++) {
    g_autoptr (GstSample) sample = gst_app_sink_try_pull_sample (GST_APP_SINK (sink), PATIENCE);

    fail_unless (sample != NULL, "frame %u did not come", i);
    assert_equals_uint64 (GST_BUFFER_PTS (gst_sample_get_buffer (sample)), i * FRAME_TIME);
  }
  fail_if (gst_app_sink_try_pull_sample (GST_APP_SINK (sink), PATIENCE));
  fail_unless (gst_app_sink_is_eos (GST_APP_SINK (sink)));
  assert_equals_uint64 (test_get_stat (source, "copies"), 0);
}

static void
play_to_the_end (void)
{
  g_autoptr (GstBus) bus = gst_element_get_bus (pipeline);

  gst_element_set_state (pipeline, GST_STATE_PLAYING);
  g_autoptr (GstMessage) end =
      gst_bus_timed_pop_filtered (bus, PATIENCE, GST_MESSAGE_EOS | GST_MESSAGE_ERROR);
  fail_unless (end && GST_MESSAGE_TYPE (end) == GST_MESSAGE_EOS);
  assert_equals_uint64 (test_get_stat (source, "frames"), FRAMES);
}

/* An appsink keeps its frames and its EOS through READY. */
static void
use_fakesink (void)
{
  gst_bin_remove (GST_BIN (pipeline), sink);
  gst_object_unref (sink);
  sink = gst_object_ref_sink (gst_element_factory_make ("fakesink", NULL));
  gst_bin_add (GST_BIN (pipeline), sink);
  fail_unless (gst_element_link (source, sink));
}

static void
seek_to (guint frame)
{
  fail_unless (gst_element_seek_simple (
      pipeline, GST_FORMAT_TIME, GST_SEEK_FLAG_FLUSH | GST_SEEK_FLAG_ACCURATE, frame * FRAME_TIME));
}

GST_START_TEST (it_seeks_when_paused_and_after_the_end)
{
  gint64 duration;

  gst_element_set_state (pipeline, GST_STATE_PAUSED);
  assert_equals_int (gst_element_get_state (pipeline, NULL, NULL, PATIENCE),
                     GST_STATE_CHANGE_SUCCESS);
  fail_unless (gst_element_query_duration (pipeline, GST_FORMAT_TIME, &duration));
  assert_equals_int64 (duration, FRAMES * FRAME_TIME);

  seek_to (17);
  gst_element_set_state (pipeline, GST_STATE_PLAYING);
  expect_frames_from (17);
  seek_to (4);
  expect_frames_from (4);
  gst_element_set_state (pipeline, GST_STATE_NULL);
}
GST_END_TEST

GST_START_TEST (it_starts_again_from_ready_and_from_null)
{
  const GstState stops[] = {GST_STATE_READY, GST_STATE_NULL, GST_STATE_READY};

  use_fakesink ();
  for (gsize i = 0; i < G_N_ELEMENTS (stops); i++) {
    play_to_the_end ();
    gst_element_set_state (pipeline, stops[i]);
  }
  gst_element_set_state (pipeline, GST_STATE_NULL);
}
GST_END_TEST

GST_START_TEST (it_can_be_stopped_while_it_starts)
{
  g_autoptr (GstBus) bus = gst_element_get_bus (pipeline);

  use_fakesink ();
  for (guint i = 0; i < 30; i++) {
    gst_element_set_state (pipeline, GST_STATE_PLAYING);
    g_usleep (i * 100);
    gst_element_set_state (pipeline, GST_STATE_READY);
  }
  fail_if (gst_bus_pop_filtered (bus, GST_MESSAGE_ERROR));
  play_to_the_end ();
  gst_element_set_state (pipeline, GST_STATE_NULL);
}
GST_END_TEST

GST_START_TEST (a_failure_does_not_spoil_the_next_start)
{
  g_object_set (source, "uri", "/no/such/clip.webm", NULL);
  assert_equals_int (gst_element_set_state (pipeline, GST_STATE_PLAYING), GST_STATE_CHANGE_FAILURE);
  gst_element_set_state (pipeline, GST_STATE_NULL);

  g_object_set (source, "uri", clip, NULL);
  gst_element_set_state (pipeline, GST_STATE_PLAYING);
  expect_frames_from (0);
  gst_element_set_state (pipeline, GST_STATE_NULL);
}
GST_END_TEST

/* Starts, reads, seeks and stops a stream of key frames, over and over. */
static gpointer
take_turns (gpointer unused)
{
  g_autofree gchar *description =
      g_strdup_printf ("dlpackurisrc uri=%s device=%s keyframes-only=true share-decoder=true "
                       "! appsink name=sink sync=false max-buffers=1",
                       clip, gdl_device_get_name (test_device ()));
  g_autoptr (GstElement) own = gst_parse_launch (description, NULL);
  g_autoptr (GstElement) end = gst_bin_get_by_name (GST_BIN (own), "sink");

  for (guint round = 0; round < 10; round++) {
    const guint first = round % 3 * KEY_INTERVAL;

    gst_element_set_state (own, GST_STATE_PAUSED);
    g_assert_cmpint (gst_element_get_state (own, NULL, NULL, PATIENCE), ==,
                     GST_STATE_CHANGE_SUCCESS);
    g_assert_true (
        gst_element_seek_simple (own, GST_FORMAT_TIME, GST_SEEK_FLAG_FLUSH, first * FRAME_TIME));
    gst_element_set_state (own, GST_STATE_PLAYING);
    for (guint frame = first; frame < FRAMES; frame += KEY_INTERVAL) {
      g_autoptr (GstSample) sample = gst_app_sink_try_pull_sample (GST_APP_SINK (end), PATIENCE);

      g_assert_nonnull (sample);
      g_assert_cmpuint (GST_BUFFER_PTS (gst_sample_get_buffer (sample)), ==, frame * FRAME_TIME);
    }
    gst_element_set_state (own, GST_STATE_NULL);
  }
  return NULL;
}

GST_START_TEST (streams_join_and_leave_a_shared_decoder_at_any_time)
{
  GThread *threads[4];

  for (gsize i = 0; i < G_N_ELEMENTS (threads); i++)
    threads[i] = g_thread_new ("sharer", take_turns, NULL);
  for (gsize i = 0; i < G_N_ELEMENTS (threads); i++)
    g_thread_join (threads[i]);
}
GST_END_TEST

/* For 1080p frames of 3.1 MB, where the allocation query's minimum is @asked. */
static guint
count_held (const gchar *downstream, guint asked)
{
  g_autofree gchar *description = g_strconcat ("fakesrc name=decoder ! ", downstream, NULL);
  g_autoptr (GstElement) bin = gst_parse_launch (description, NULL);
  g_autoptr (GstElement) decoder = gst_bin_get_by_name (GST_BIN (bin), "decoder");
  g_autoptr (GstPad) pad = gst_element_get_static_pad (decoder, "src");
  g_autoptr (GstCaps) caps = gst_caps_from_string (
      "video/x-raw(memory:CUDAMemory),format=NV12,width=1920,height=1080,framerate=30/1");
  g_autoptr (GstQuery) query = gst_query_new_allocation (caps, TRUE);

  if (asked)
    gst_query_add_allocation_pool (query, NULL, 0, asked, 0);
  return gdl_surfaces_count_held (pad, query);
}

GST_START_TEST (surfaces_cover_what_the_allocation_query_leaves_out)
{
  assert_equals_int (count_held ("fakesink", 0), 2);
  assert_equals_int (count_held ("identity ! fakesink", 5), 5);
  assert_equals_int (count_held ("appsink max-buffers=4", 0), 4 + 2 + 2);
  /* A default queue is full at 10 MB, which the fourth frame passes. */
  assert_equals_int (count_held ("queue ! fakesink", 5), 5 + 4 + 1);
  assert_equals_int (count_held ("( queue max-size-buffers=2 ) ! queue ! fakesink", 5), 5 + 3 + 5);
  assert_equals_int (count_held ("tee name=t ! queue ! fakesink t. ! queue ! fakesink", 0),
                     2 + 5 + 10);
  assert_equals_int (count_held ("queue ! fakesink", G_MAXUINT), 62);
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  TCase *counting = tcase_create ("counting");

  tcase_add_checked_fixture (tests, set_up, tear_down);
  tcase_add_test (tests, it_seeks_when_paused_and_after_the_end);
  tcase_add_test (tests, it_starts_again_from_ready_and_from_null);
  tcase_add_test (tests, it_can_be_stopped_while_it_starts);
  tcase_add_test (tests, a_failure_does_not_spoil_the_next_start);
  tcase_add_test (tests, streams_join_and_leave_a_shared_decoder_at_any_time);
  suite_add_tcase (suite, counting);
  tcase_add_test (counting, surfaces_cover_what_the_allocation_query_leaves_out);
}

TEST_MAIN (TEST_BOTH, add_tests)
