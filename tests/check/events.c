/* An event that meets a flush or a stop must not reach upstream as an error.
 *
 * Both take an element's pads one after the other. These tests hold still the moment in which the
 * source pad is down and the pad before it is not.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "support.h"

#include "urisrc/decoder/video-decoder.h"

#define CAPS "video/x-raw,format=I420,width=64,height=64,framerate=10/1"
#define FRAME_BYTES (64 * 64 * 3 / 2)

static const gchar *const filters[] = {"dlpackjson", "dlpacktrack", "dlpackoverlay",
                                       "dlpacktovideo"};

static GstElement *element;
static GstBus *bus;
static GstPad *upstream, *src;

static void
take_element (GstElement *floating)
{
  element = gst_object_ref_sink (floating);
  bus = gst_bus_new ();
  gst_element_set_bus (element, bus);
  src = gst_element_get_static_pad (element, "src");
  if (g_object_class_find_property (G_OBJECT_GET_CLASS (element), "device"))
    g_object_set (element, "device", gdl_device_get_name (test_device ()), NULL);
}

static void
feed (GstPad *pad)
{
  upstream = gst_object_ref_sink (gst_pad_new ("upstream", GST_PAD_SRC));
  gst_pad_set_active (upstream, TRUE);
  assert_equals_int (gst_pad_link_full (upstream, pad, GST_PAD_LINK_CHECK_NOTHING),
                     GST_PAD_LINK_OK);
}

static void
feed_sink_pad (void)
{
  g_autoptr (GstPad) sink = gst_element_get_static_pad (element, "sink");

  assert_equals_int (gst_element_set_state (element, GST_STATE_PAUSED), GST_STATE_CHANGE_SUCCESS);
  feed (sink);
}

/* In place of a bin's last child. */
static void
feed_ghost_pad (void)
{
  g_autoptr (GstPad) inside = GST_PAD (gst_proxy_pad_get_internal (GST_PROXY_PAD (src)));

  gst_pad_set_active (src, TRUE);
  feed (inside);
}

static GstElement *
make_decoder (void)
{
  g_autoptr (GdlSource) source =
      gdl_source_new (NULL, "clip", NULL, &(GdlSourceOptions){0}, GDL_ZERO_COPY_PREFER);

  source->device = test_device ();
  return gdl_video_decoder_new (source);
}

static void
tear_down (void)
{
  gst_element_set_state (element, GST_STATE_NULL);
  gst_bus_set_flushing (bus, TRUE);
  gst_clear_object (&upstream);
  gst_clear_object (&src);
  gst_clear_object (&element);
  gst_clear_object (&bus);
}

static void
begin_stream (void)
{
  g_autoptr (GstCaps) caps = gst_caps_from_string (CAPS);
  GstSegment segment;

  gst_segment_init (&segment, GST_FORMAT_TIME);
  gst_pad_push_event (upstream, gst_event_new_stream_start ("stream"));
  gst_pad_push_event (upstream, gst_event_new_caps (caps));
  gst_pad_push_event (upstream, gst_event_new_segment (&segment));
}

/* A pad keeps a sticky event that was refused, and tells of it in the flow of the next buffer. */
static GstFlowReturn
push_frame (void)
{
  return gst_pad_push (upstream, gst_buffer_new_wrapped (g_malloc0 (FRAME_BYTES), FRAME_BYTES));
}

static void
expect_quiet_refusal (void)
{
  GstFlowReturn flow;

  begin_stream ();
  flow = push_frame ();
  fail_unless (flow == GST_FLOW_FLUSHING, "%s answered %s", GST_ELEMENT_NAME (element),
               gst_flow_get_name (flow));
  fail_if (gst_bus_pop_filtered (bus, GST_MESSAGE_ERROR));
}

GST_START_TEST (a_filter_that_stops_is_flushing)
{
  take_element (gst_element_factory_make (filters[__i__], NULL));
  feed_sink_pad ();
  gst_pad_set_active (src, FALSE);
  expect_quiet_refusal ();
}
GST_END_TEST

GST_START_TEST (a_filter_that_is_flushed_is_flushing)
{
  take_element (gst_element_factory_make (filters[__i__], NULL));
  feed_sink_pad ();
  gst_pad_push_event (src, gst_event_new_flush_start ());
  expect_quiet_refusal ();
}
GST_END_TEST

GST_START_TEST (the_source_is_flushing)
{
  take_element (gst_element_factory_make ("dlpackurisrc", NULL));
  feed_ghost_pad ();
  gst_pad_push_event (src, gst_event_new_flush_start ());
  expect_quiet_refusal ();
}
GST_END_TEST

GST_START_TEST (the_decoder_is_flushing_to_its_codec)
{
  take_element (make_decoder ());
  feed_ghost_pad ();
  gst_pad_push_event (src, gst_event_new_flush_start ());
  expect_quiet_refusal ();
}
GST_END_TEST

GST_START_TEST (the_decoder_is_flushing_to_its_demuxer)
{
  take_element (make_decoder ());
  feed_sink_pad ();
  gst_pad_push_event (src, gst_event_new_flush_start ());
  expect_quiet_refusal ();
}
GST_END_TEST

GST_START_TEST (an_event_after_a_failure_brings_no_second_error)
{
  g_autoptr (GstMessage) error = NULL;

  take_element (gst_element_factory_make_full ("dlpackoverlay", "colorimetry", "unheard-of", NULL));
  feed_sink_pad ();
  begin_stream ();
  assert_equals_int (push_frame (), GST_FLOW_FLUSHING);
  error = gst_bus_pop_filtered (bus, GST_MESSAGE_ERROR);
  fail_unless (error != NULL);

  gst_pad_push_event (upstream, gst_event_new_tag (gst_tag_list_new (GST_TAG_TITLE, "-", NULL)));
  assert_equals_int (push_frame (), GST_FLOW_FLUSHING);
}
GST_END_TEST

GST_START_TEST (caps_that_are_refused_stay_refused)
{
  g_autoptr (GstCaps) vast = gst_caps_from_string ("video/x-raw,width=20000,height=20000");

  take_element (make_decoder ());
  feed_ghost_pad ();
  begin_stream ();
  gst_pad_push_event (upstream, gst_event_new_caps (vast));
  assert_equals_int (push_frame (), GST_FLOW_NOT_NEGOTIATED);
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_checked_fixture (tests, NULL, tear_down);
  tcase_add_loop_test (tests, a_filter_that_stops_is_flushing, 0, G_N_ELEMENTS (filters));
  tcase_add_loop_test (tests, a_filter_that_is_flushed_is_flushing, 0, G_N_ELEMENTS (filters));
  tcase_add_test (tests, the_source_is_flushing);
  tcase_add_test (tests, the_decoder_is_flushing_to_its_codec);
  tcase_add_test (tests, the_decoder_is_flushing_to_its_demuxer);
  tcase_add_test (tests, an_event_after_a_failure_brings_no_second_error);
  tcase_add_test (tests, caps_that_are_refused_stay_refused);
}

TEST_MAIN (TEST_BOTH, add_tests)
