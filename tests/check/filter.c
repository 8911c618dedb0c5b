/* The data flow of dlpackconvert and dlpackinfer, which share it: order, flushes, drops, queries.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "common/events.h"
#include "support.h"

#include <gst/check/gstharness.h>

#define CAPS "video/x-raw,format=GRAY8,width=8,height=4,framerate=30/1"

static GstHarness *
make_harness (const gchar *properties, gboolean live)
{
  g_autofree gchar *description = g_strdup_printf (
      "dlpackconvert name=it device=%s width=8 height=4 channels=gray dtype=uint8 %s",
      gdl_device_get_name (test_device ()), properties);
  g_autoptr (GstElement) element = gst_object_ref_sink (gst_parse_launch (description, NULL));
  GstHarness *harness = gst_harness_new_with_element (element, "sink", "src");

  gst_harness_set_live (harness, live);
  gst_harness_set_src_caps_str (harness, CAPS);
  return harness;
}

static GstFlowReturn
push (GstHarness *harness, guint8 number)
{
  GstBuffer *buffer = gst_buffer_new_allocate (NULL, 32, NULL);

  gst_buffer_memset (buffer, 0, number, 32);
  GST_BUFFER_PTS (buffer) = number * GST_SECOND;
  return gst_harness_push (harness, buffer);
}

/* The number of the next frame, after checking that its tensor is its own. */
static guint
pull (GstHarness *harness)
{
  g_autoptr (GstBuffer) buffer = gst_harness_pull (harness);
  g_autoptr (GstMemory) image = gst_dlpack_buffer_get_tensor (buffer, "image", NULL);
  guint8 value;

  test_copy (&value, test_data (image), 1);
  assert_equals_uint64 (value, GST_BUFFER_PTS (buffer) / GST_SECOND);
  return value;
}

static void
drain (GstHarness *harness)
{
  g_autoptr (GstQuery) query = gst_query_new_drain ();

  gst_pad_peer_query (harness->srcpad, query);
}

static GstPadProbeReturn
note_item (GstPad *pad, GstPadProbeInfo *info, gpointer log)
{
  g_string_append_printf (log, "%s ",
                          GST_IS_BUFFER (info->data) ? "frame" : GST_EVENT_TYPE_NAME (info->data));
  return GST_PAD_PROBE_OK;
}

static GstPadProbeReturn
hold (GstPad *pad, GstPadProbeInfo *info, gpointer blocked)
{
  g_async_queue_push (blocked, pad);
  return GST_PAD_PROBE_OK;
}

/* Pushes frame 0 and returns once the element is stuck in pushing it on. */
static gulong
block_downstream (GstHarness *harness, GstPad **pad)
{
  GAsyncQueue *blocked = g_async_queue_new ();
  gulong probe;

  *pad = GST_PAD_PEER (harness->sinkpad);
  probe = gst_pad_add_probe (*pad, GST_PAD_PROBE_TYPE_BLOCK | GST_PAD_PROBE_TYPE_BUFFER, hold,
                             blocked, (GDestroyNotify)g_async_queue_unref);
  push (harness, 0);
  g_async_queue_pop (blocked);
  return probe;
}

GST_START_TEST (frames_and_events_leave_in_order_and_drain_waits_for_them)
{
  GstHarness *harness = make_harness ("", FALSE);
  g_autoptr (GString) log = g_string_new (NULL);

  drain (harness);
  gst_pad_add_probe (harness->sinkpad, GST_PAD_PROBE_TYPE_DATA_DOWNSTREAM, note_item, log, NULL);
  push (harness, 1);
  push (harness, 2);
  gst_harness_push_event (harness, gst_event_new_gap (3 * GST_SECOND, GST_SECOND));
  push (harness, 4);
  drain (harness);
  assert_equals_string (log->str, "frame frame gap frame ");
  assert_equals_int (pull (harness), 1);
  assert_equals_int (pull (harness), 2);
  assert_equals_int (pull (harness), 4);
  gst_harness_teardown (harness);
}
GST_END_TEST

GST_START_TEST (a_file_loses_no_frame)
{
  GstHarness *harness = make_harness ("max-in-flight=2", FALSE);

  for (guint8 i = 0; i < 200; i++)
    assert_equals_int (push (harness, i), GST_FLOW_OK);
  for (guint i = 0; i < 200; i++)
    assert_equals_int (pull (harness), i);
  assert_equals_uint64 (test_get_stat (harness->element, "drops"), 0);
  assert_equals_uint64 (test_get_stat (harness->element, "upload-copies"),
                        gdl_device_is_cuda (test_device ()) ? 200 : 0);
  gst_harness_teardown (harness);
}
GST_END_TEST

GST_START_TEST (a_live_stream_drops_its_oldest_frames_and_reports_each)
{
  GstHarness *harness = make_harness ("", TRUE);
  g_autoptr (GstBus) bus = gst_bus_new ();
  GstMessage *message;
  guint n_reports = 0, last = 0;
  GstPad *pad;
  gulong probe = block_downstream (harness, &pad);

  gst_element_set_bus (harness->element, bus);
  for (guint8 i = 1; i <= 20; i++) {
    assert_equals_int (push (harness, i), GST_FLOW_OK);
    g_usleep (2000);
  }
  gst_pad_remove_probe (pad, probe);
  assert_equals_int (pull (harness), 0);
  for (guint i = 0; i < 3; i++) {
    const guint number = pull (harness);

    fail_unless (number > last);
    last = number;
  }
  fail_unless (last > 3, "the newest frames were dropped");
  assert_equals_uint64 (test_get_stat (harness->element, "drops"), 17);
  for (; (message = gst_bus_pop_filtered (bus, GST_MESSAGE_QOS)); n_reports++)
    gst_message_unref (message);
  assert_equals_int (n_reports, 17);
  gst_element_set_bus (harness->element, NULL);
  gst_harness_teardown (harness);
}
GST_END_TEST

/* Frames as their numbers, and drops as their counts in brackets. */
static GstPadProbeReturn
note_drops (GstPad *pad, GstPadProbeInfo *info, gpointer log)
{
  if (GST_IS_BUFFER (info->data))
    g_string_append_printf (log, "%u ", (guint)(GST_BUFFER_PTS (info->data) / GST_SECOND));
  else if (gdl_event_get_dropped (info->data))
    g_string_append_printf (log, "(%u) ", (guint)gdl_event_get_dropped (info->data));
  else if (GST_EVENT_TYPE (info->data) == GST_EVENT_EOS)
    g_string_append (log, "eos");
  return GST_PAD_PROBE_OK;
}

static void
end_stream (GstHarness *harness)
{
  gst_harness_push_event (harness, gst_event_new_eos ());
  for (gboolean has_ended = FALSE; !has_ended;) {
    g_autoptr (GstEvent) event = gst_harness_pull_event (harness);

    has_ended = GST_EVENT_TYPE (event) == GST_EVENT_EOS;
  }
}

/* Which frames go depends on which are running, so the log is checked against its own frames. */
GST_START_TEST (dropped_frames_are_counted_in_their_place)
{
  GstHarness *harness = make_harness (__i__ ? "max-in-flight=1" : "", TRUE);
  g_autoptr (GString) log = g_string_new (NULL), right = g_string_new (NULL);
  guint next = 0;
  GstPad *pad;
  gulong probe;

  gst_pad_add_probe (harness->sinkpad, GST_PAD_PROBE_TYPE_DATA_DOWNSTREAM, note_drops, log, NULL);
  probe = block_downstream (harness, &pad);
  for (guint8 i = 1; i < 200; i++)
    push (harness, i);
  gst_pad_remove_probe (pad, probe);
  end_stream (harness);
  fail_unless (gst_harness_buffers_in_queue (harness) <= 4);
  while (gst_harness_buffers_in_queue (harness) > 0) {
    const guint number = pull (harness);

    if (number > next)
      g_string_append_printf (right, "(%u) ", number - next);
    g_string_append_printf (right, "%u ", number);
    next = number + 1;
  }
  if (next < 200)
    g_string_append_printf (right, "(%u) ", 200 - next);
  g_string_append (right, "eos");
  assert_equals_string (log->str, right->str);
  gst_harness_teardown (harness);
}
GST_END_TEST

GST_START_TEST (upstream_drops_keep_their_place_and_do_not_pile_up)
{
  GstHarness *harness = make_harness ("", FALSE);
  g_autoptr (GString) log = g_string_new (NULL);
  GstPad *pad;
  gulong probe;

  gst_pad_add_probe (harness->sinkpad, GST_PAD_PROBE_TYPE_DATA_DOWNSTREAM, note_drops, log, NULL);
  probe = block_downstream (harness, &pad);
  for (guint i = 0; i < 1000; i++)
    gst_harness_push_event (harness, gdl_event_new_dropped (2));
  push (harness, 1);
  push (harness, 2);
  gst_harness_push_event (harness, gdl_event_new_dropped (7));
  gst_pad_remove_probe (pad, probe);
  end_stream (harness);
  assert_equals_string (log->str, "0 (2000) 1 2 (7) eos");
  gst_harness_teardown (harness);
}
GST_END_TEST

GST_START_TEST (a_flush_unblocks_and_leaves_no_stale_frame)
{
  GstHarness *harness = make_harness ("", FALSE);
  GstSegment segment;
  GstPad *pad;
  gulong probe = block_downstream (harness, &pad);

  for (guint8 i = 1; i <= 8; i++)
    push (harness, i);
  fail_unless (gst_harness_push_event (harness, gst_event_new_flush_start ()));
  gst_pad_remove_probe (pad, probe);
  fail_unless (gst_harness_push_event (harness, gst_event_new_flush_stop (TRUE)));
  gst_segment_init (&segment, GST_FORMAT_TIME);
  gst_harness_push_event (harness, gst_event_new_segment (&segment));
  assert_equals_int (push (harness, 100), GST_FLOW_OK);
  assert_equals_int (pull (harness), 100);
  gst_harness_teardown (harness);
}
GST_END_TEST

GST_START_TEST (a_blocked_stream_delays_no_other_and_still_stops)
{
  GstHarness *blocked = make_harness ("", FALSE), *flowing = make_harness ("", FALSE);
  GstPad *pad;

  block_downstream (blocked, &pad);
  for (guint8 i = 1; i <= 8; i++)
    push (blocked, i);
  for (guint8 i = 0; i < 50; i++) {
    push (flowing, i);
    assert_equals_int (pull (flowing), i);
  }
  assert_equals_int (gst_element_set_state (blocked->element, GST_STATE_NULL),
                     GST_STATE_CHANGE_SUCCESS);
  gst_harness_teardown (blocked);
  gst_harness_teardown (flowing);
}
GST_END_TEST

GST_START_TEST (max_wait_fills_a_batch_but_not_beyond_what_the_stream_can_supply)
{
  GstHarness *harness = make_harness ("max-wait=10000000000 max-in-flight=4", FALSE);

  for (guint8 i = 0; i < 4; i++)
    push (harness, i);
  for (guint i = 0; i < 4; i++)
    assert_equals_int (pull (harness), i);
  assert_equals_uint64 (test_get_stat (harness->element, "batches"), 1);
  fail_unless (test_get_stat (harness->element, "latency-p99-ns") < 10 * GST_SECOND);
  gst_harness_teardown (harness);
}
GST_END_TEST

GST_START_TEST (the_allocation_query_gets_a_minimum_and_no_pool)
{
  GstHarness *harness = make_harness ("max-in-flight=5", FALSE);
  g_autoptr (GstCaps) caps = gst_caps_from_string (CAPS);
  g_autoptr (GstQuery) query = gst_query_new_allocation (caps, TRUE);
  GstBufferPool *pool;
  guint size, least, most;

  fail_unless (gst_pad_peer_query (harness->srcpad, query));
  assert_equals_int (gst_query_get_n_allocation_pools (query), 1);
  gst_query_parse_nth_allocation_pool (query, 0, &pool, &size, &least, &most);
  fail_unless (!pool && size == 32 && least == 7 && most == 0);
  gst_harness_teardown (harness);
}
GST_END_TEST

GST_START_TEST (latency_includes_the_wait_for_a_batch)
{
  GstHarness *harness = make_harness ("max-wait=7000000", TRUE);

  gst_harness_set_upstream_latency (harness, 3 * GST_MSECOND);
  assert_equals_uint64 (gst_harness_query_latency (harness), 10 * GST_MSECOND);
  gst_harness_teardown (harness);
}
GST_END_TEST

GST_START_TEST (other_formats_and_media_are_refused)
{
  GstHarness *harness = make_harness ("", FALSE);
  const gchar *const refused[] = {"video/x-raw,format=v210,width=8,height=4", "audio/x-raw",
                                  "application/x-dlpack",
                                  "video/x-raw(memory:GLMemory),format=RGBA,width=8,height=4"};

  for (gsize i = 0; i < G_N_ELEMENTS (refused); i++) {
    g_autoptr (GstCaps) caps = gst_caps_from_string (refused[i]);

    fail_if (gst_pad_peer_query_accept_caps (harness->srcpad, caps), "%s", refused[i]);
  }
  gst_harness_teardown (harness);
}
GST_END_TEST

GST_START_TEST (a_gap_passes_before_any_caps)
{
  GstHarness *harness = gst_harness_new_parse ("dlpackconvert device=cpu width=8 height=4");
  g_autoptr (GString) log = g_string_new (NULL);
  GstSegment segment;

  drain (harness);
  gst_pad_add_probe (harness->sinkpad, GST_PAD_PROBE_TYPE_DATA_DOWNSTREAM, note_item, log, NULL);
  gst_segment_init (&segment, GST_FORMAT_TIME);
  gst_harness_push_event (harness, gst_event_new_segment (&segment));
  gst_harness_push_event (harness, gst_event_new_gap (0, GST_SECOND));
  drain (harness);
  assert_equals_string (log->str, "segment gap ");
  gst_harness_teardown (harness);
}
GST_END_TEST

GST_START_TEST (a_short_buffer_is_one_error_after_the_good_frames)
{
  GstHarness *harness = make_harness ("", FALSE);
  g_autoptr (GstBus) bus = gst_bus_new ();
  g_autoptr (GstMessage) message = NULL;
  g_autoptr (GError) error = NULL;

  gst_element_set_bus (harness->element, bus);
  push (harness, 1);
  assert_equals_int (gst_harness_push (harness, gst_buffer_new_allocate (NULL, 5, NULL)),
                     GST_FLOW_FLUSHING);
  assert_equals_int (push (harness, 2), GST_FLOW_FLUSHING);
  drain (harness);
  assert_equals_int (pull (harness), 1);
  message = gst_bus_pop_filtered (bus, GST_MESSAGE_ERROR);
  gst_message_parse_error (message, &error, NULL);
  assert_error_mentions (error, "5 bytes does not hold the 8x4 GRAY8 frame");
  fail_if (gst_bus_pop_filtered (bus, GST_MESSAGE_ERROR));
  gst_element_set_bus (harness->element, NULL);
  gst_harness_teardown (harness);
}
GST_END_TEST

GST_START_TEST (an_error_is_posted_once_and_ends_the_branch)
{
  GstHarness *harness = gst_harness_new ("dlpacktovideo");
  g_autoptr (GstBus) bus = gst_bus_new ();
  g_autoptr (GstMessage) error = NULL;
  g_autoptr (GstEvent) end = NULL;

  gst_element_set_bus (harness->element, bus);
  gst_harness_set_src_caps_str (harness, "application/x-dlpack");
  /* A buffer without a tensor. */
  for (gint i = 0; i < 2; i++)
    assert_equals_int (gst_harness_push (harness, gst_buffer_new ()), GST_FLOW_FLUSHING);
  error = gst_bus_pop_filtered (bus, GST_MESSAGE_ERROR);
  fail_unless (error && !gst_bus_pop_filtered (bus, GST_MESSAGE_ERROR));
  end = gst_pad_get_sticky_event (harness->sinkpad, GST_EVENT_EOS, 0);
  fail_unless (end);
  /* Its messages would keep the element, and the element the bus. */
  gst_bus_set_flushing (bus, TRUE);
  gst_harness_teardown (harness);
}
GST_END_TEST

GST_START_TEST (a_setting_out_of_range_is_an_error_outside_elements_too)
{
  g_autoptr (GstDLPackReader) reader = gst_dlpack_reader_new ((const gchar *[]){"/no/file", NULL});
  g_autoptr (GError) error = NULL;

  g_object_set (reader, "device", "cpu", "width", 8, "height", 8, "pad-value", 256.0, NULL);
  fail_if (gst_dlpack_reader_start (reader, &error));
  assert_equals_string (error->message, "pad-value is 256. Give a number from 0 to 255.");
}
GST_END_TEST

GST_START_TEST (a_negative_number_is_named_with_its_sign)
{
  g_autoptr (GstDLPackReader) reader = gst_dlpack_reader_new ((const gchar *[]){"/no/file", NULL});
  g_autoptr (GError) error = NULL;

  g_object_set (reader, "device", "cpu", "width", -2, "height", 8, NULL);
  fail_if (gst_dlpack_reader_start (reader, &error));
  assert_error_mentions (error, "width is 4294967294 (or -2, wrapped around). Give");
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_test (tests, frames_and_events_leave_in_order_and_drain_waits_for_them);
  tcase_add_test (tests, a_file_loses_no_frame);
  tcase_add_test (tests, a_live_stream_drops_its_oldest_frames_and_reports_each);
  tcase_add_loop_test (tests, dropped_frames_are_counted_in_their_place, 0, 2);
  tcase_add_test (tests, upstream_drops_keep_their_place_and_do_not_pile_up);
  tcase_add_test (tests, a_flush_unblocks_and_leaves_no_stale_frame);
  tcase_add_test (tests, a_blocked_stream_delays_no_other_and_still_stops);
  tcase_add_test (tests, max_wait_fills_a_batch_but_not_beyond_what_the_stream_can_supply);
  tcase_add_test (tests, the_allocation_query_gets_a_minimum_and_no_pool);
  tcase_add_test (tests, latency_includes_the_wait_for_a_batch);
  tcase_add_test (tests, other_formats_and_media_are_refused);
  tcase_add_test (tests, a_gap_passes_before_any_caps);
  tcase_add_test (tests, a_short_buffer_is_one_error_after_the_good_frames);
  tcase_add_test (tests, an_error_is_posted_once_and_ends_the_branch);
  tcase_add_test (tests, a_setting_out_of_range_is_an_error_outside_elements_too);
  tcase_add_test (tests, a_negative_number_is_named_with_its_sign);
}

TEST_MAIN (TEST_BOTH, add_tests)
