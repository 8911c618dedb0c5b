/* What GStreamer 1.28 does itself, and we do for 1.26, must come out the same.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "support.h"

#include "meta/object-tensors.h"
#include "meta/tensors.h"

#include <gst/app/gstappsrc.h>
#include <gst/base/gstbasesink.h>
#include <gst/check/gstharness.h>

#define SIZE 10

static GstHarness *
start_sink (const gchar *limits)
{
  g_autofree gchar *description = g_strconcat ("appsink sync=false async=false ", limits, NULL);
  g_autoptr (GstElement) sink = gst_object_ref_sink (gst_parse_launch (description, NULL));
  GstHarness *harness;

  gst_dlpack_app_sink_prepare (sink);
  harness = gst_harness_new_with_element (sink, "sink", NULL);
  gst_harness_set_src_caps_str (harness, "application/octet-stream");
  return harness;
}

static void
push (GstHarness *harness, guint count)
{
  for (guint i = 0; i < count; i++)
    assert_equals_int (gst_harness_push (harness, gst_buffer_new_allocate (NULL, SIZE, NULL)),
                       GST_FLOW_OK);
}

static void
pull (GstHarness *harness)
{
  g_autoptr (GstBuffer) buffer = gst_dlpack_app_sink_pull (harness->element, 0, NULL);

  assert_equals_int (gst_buffer_get_size (buffer), SIZE);
}

GST_START_TEST (the_level_follows_pulls_and_drops)
{
  static const gchar *const limits[] = {"drop=true max-buffers=3", "drop=true max-bytes=30"};
  GstHarness *harness = start_sink (limits[__i__]);

  assert_equals_int (gst_dlpack_app_sink_get_level (harness->element), 0);
  push (harness, 2);
  assert_equals_int (gst_dlpack_app_sink_get_level (harness->element), 2);
  push (harness, 5);
  for (gint left = 2; left >= 0; left--) {
    pull (harness);
    assert_equals_int (gst_dlpack_app_sink_get_level (harness->element), left);
  }
  fail_if (gst_dlpack_app_sink_pull (harness->element, 0, NULL));
  gst_harness_teardown (harness);
}
GST_END_TEST

GST_START_TEST (a_flush_empties_the_level)
{
  GstHarness *harness = start_sink ("");

  push (harness, 3);
  gst_harness_push_event (harness, gst_event_new_flush_start ());
  gst_harness_push_event (harness, gst_event_new_flush_stop (TRUE));
  assert_equals_int (gst_dlpack_app_sink_get_level (harness->element), 0);
  gst_harness_teardown (harness);
}
GST_END_TEST

GST_START_TEST (a_prerolled_buffer_cannot_be_pulled_and_does_not_count)
{
  g_autoptr (GstElement) pipeline = gst_parse_launch ("fakesrc ! appsink name=out", NULL);
  g_autoptr (GstElement) sink = gst_bin_get_by_name (GST_BIN (pipeline), "out");

  gst_dlpack_app_sink_prepare (sink);
  gst_element_set_state (pipeline, GST_STATE_PAUSED);
  assert_equals_int (gst_element_get_state (pipeline, NULL, NULL, GST_CLOCK_TIME_NONE),
                     GST_STATE_CHANGE_SUCCESS);
  /* The sink gives up this lock when it begins to wait. */
  GST_BASE_SINK_PREROLL_LOCK (sink);
  GST_BASE_SINK_PREROLL_UNLOCK (sink);
  assert_equals_int (gst_dlpack_app_sink_get_level (sink), 0);
  gst_element_set_state (pipeline, GST_STATE_NULL);
}
GST_END_TEST

GST_START_TEST (an_end_that_waits_in_a_paused_sink_hides_no_buffer)
{
  g_autoptr (GstElement) pipeline = gst_parse_launch ("appsrc name=in ! appsink name=out", NULL);
  g_autoptr (GstElement) source = gst_bin_get_by_name (GST_BIN (pipeline), "in");
  g_autoptr (GstElement) sink = gst_bin_get_by_name (GST_BIN (pipeline), "out");

  gst_dlpack_app_sink_prepare (sink);
  gst_element_set_state (pipeline, GST_STATE_PLAYING);
  gst_app_src_push_buffer (GST_APP_SRC (source), gst_buffer_new_allocate (NULL, SIZE, NULL));
  gst_element_get_state (pipeline, NULL, NULL, GST_CLOCK_TIME_NONE);
  /* The sink has this lock until the buffer is in its queue. */
  GST_PAD_STREAM_LOCK (GST_BASE_SINK_PAD (sink));
  GST_PAD_STREAM_UNLOCK (GST_BASE_SINK_PAD (sink));

  gst_element_set_state (pipeline, GST_STATE_PAUSED);
  gst_app_src_end_of_stream (GST_APP_SRC (source));
  gst_element_get_state (pipeline, NULL, NULL, GST_CLOCK_TIME_NONE);
  GST_BASE_SINK_PREROLL_LOCK (sink);
  GST_BASE_SINK_PREROLL_UNLOCK (sink);
  assert_equals_int (gst_dlpack_app_sink_get_level (sink), 1);
  gst_element_set_state (pipeline, GST_STATE_NULL);
}
GST_END_TEST

static GstMemory *
new_tensor (guint8 bits)
{
  static guint8 zeros[8];
  static gint64 shape[] = {1};
  const DLTensor view = {zeros, {kDLCPU, 0}, 1, {kDLUInt, bits, 1}, shape};

  return gst_dlpack_memory_new_wrapped (&view, 0, GST_DLPACK_NO_STREAM, NULL, NULL, NULL);
}

/* As a stock element attaches it. */
static void
add_stock_tensor (GstBuffer *buffer, const gchar *name)
{
  GstTensor **tensors = g_new (GstTensor *, 1);

  tensors[0] = gst_tensor_new_simple (g_quark_from_string (name), GST_TENSOR_DATA_TYPE_UINT8,
                                      gst_buffer_new_allocate (NULL, 1, NULL),
                                      GST_TENSOR_DIM_ORDER_ROW_MAJOR, 1, (gsize[]){1});
  gst_tensor_meta_set (
      (GstTensorMeta *)gst_buffer_add_meta (buffer, gst_tensor_meta_get_info (), NULL), 1, tensors);
}

#define assert_tensors(buffer, expected)                            \
  G_STMT_START                                                      \
  {                                                                 \
    g_auto (GStrv) names = gst_dlpack_buffer_list_tensors (buffer); \
    g_autofree gchar *joined = g_strjoinv (" ", names);             \
    assert_equals_string (joined, expected);                        \
  }                                                                 \
  G_STMT_END

GST_START_TEST (our_tensors_survive_any_copy)
{
  GstBuffer *buffer = gst_buffer_new ();
  g_autoptr (GstBuffer) copy = NULL;

  fail_unless (gst_dlpack_buffer_add_tensor (buffer, "first", new_tensor (8), NULL));
  fail_unless (gst_dlpack_buffer_add_tensor (buffer, "second", new_tensor (8), NULL));
  copy = gst_buffer_copy (buffer);
  gst_buffer_unref (buffer);
  assert_tensors (copy, "first second");
}
GST_END_TEST

GST_START_TEST (stock_tensors_survive_our_copies_in_their_order)
{
  g_autoptr (GstBuffer) buffer = gst_buffer_new (), bare = gst_buffer_new (), writable = NULL;

  add_stock_tensor (buffer, "stock");
  fail_unless (gst_dlpack_buffer_add_tensor (buffer, "ours", new_tensor (8), NULL));
  writable = gdl_buffer_make_writable (gst_buffer_ref (buffer));
  assert_tensors (writable, "stock ours");
  gdl_buffer_copy_metadata (bare, buffer);
  assert_tensors (bare, "stock ours");
}
GST_END_TEST

GST_START_TEST (an_objects_tensor_lives_as_long_as_any_copy)
{
  g_autoptr (GstMemory) tensor = new_tensor (16), found = NULL;
  GstBuffer *buffer = gst_buffer_new (), *copy;
  GstAnalyticsODMtd object;

  gst_analytics_relation_meta_add_od_mtd (gdl_relations_ensure (buffer, 2), 0, 0, 0, 1, 1, 1,
                                          &object);
  gdl_object_add_tensors (buffer, object.id, &(GdlNamedTensor){"vector", tensor}, 1);
  copy = gdl_buffer_make_writable (gst_buffer_ref (buffer));
  gst_buffer_unref (buffer);
  found = gst_dlpack_buffer_get_tensor (copy, "vector", NULL);
  fail_unless (found && test_data (found) == test_data (tensor));
  g_clear_pointer (&found, gst_memory_unref);
  gst_buffer_unref (copy);
  assert_equals_int (GST_MINI_OBJECT_REFCOUNT_VALUE (tensor), 1);
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_loop_test (tests, the_level_follows_pulls_and_drops, 0, 2);
  tcase_add_test (tests, a_flush_empties_the_level);
  tcase_add_test (tests, a_prerolled_buffer_cannot_be_pulled_and_does_not_count);
  tcase_add_test (tests, an_end_that_waits_in_a_paused_sink_hides_no_buffer);
  tcase_add_test (tests, our_tensors_survive_any_copy);
  tcase_add_test (tests, stock_tensors_survive_our_copies_in_their_order);
  tcase_add_test (tests, an_objects_tensor_lives_as_long_as_any_copy);
}

TEST_MAIN (TEST_BOTH, add_tests)
