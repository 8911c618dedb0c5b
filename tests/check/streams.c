/* A prepared appsink, as sets of streams and Python's pipelines use it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "support.h"

#include <gst/app/gstappsink.h>

#define FRAMES_QUEUED 2

static GstStateChangeReturn (*change_state) (GstElement *sink, GstStateChange transition);
static GstPad *frames;
static gulong dam;

/* As when the thread that starts a pipeline is kept from running at the worst moment. */
static GstStateChangeReturn
change_state_late (GstElement *sink, GstStateChange transition)
{
  if (transition == GST_STATE_CHANGE_PAUSED_TO_PLAYING) {
    gst_pad_remove_probe (frames, dam);
    g_usleep (G_USEC_PER_SEC / 4);
  }
  return change_state (sink, transition);
}

GST_START_TEST (a_sink_that_fills_up_while_it_is_set_playing_does_not_hang_the_caller)
{
  g_autoptr (GstElement) pipeline = gst_parse_launch (
      "fakesrc name=source num-buffers=10 ! appsink name=sink sync=false async=false", NULL);
  g_autoptr (GstElement) source = gst_bin_get_by_name (GST_BIN (pipeline), "source");
  g_autoptr (GstElement) sink = gst_bin_get_by_name (GST_BIN (pipeline), "sink");
  guint count = 0;

  gst_app_sink_set_max_buffers (GST_APP_SINK (sink), FRAMES_QUEUED);
  gst_dlpack_app_sink_prepare (sink);
  frames = source->srcpads->data;
  dam = gst_pad_add_probe (frames, GST_PAD_PROBE_TYPE_BLOCK | GST_PAD_PROBE_TYPE_BUFFER, NULL, NULL,
                           NULL);
  change_state = GST_ELEMENT_GET_CLASS (sink)->change_state;
  GST_ELEMENT_GET_CLASS (sink)->change_state = change_state_late;
  gst_element_set_state (pipeline, GST_STATE_PLAYING);
  GST_ELEMENT_GET_CLASS (sink)->change_state = change_state;

  for (GstBuffer *buffer; (buffer = gst_dlpack_app_sink_pull (sink, 60 * GST_SECOND, NULL));
       count++)
    gst_buffer_unref (buffer);
  assert_equals_int (count, 10);
  gst_element_set_state (pipeline, GST_STATE_NULL);
}
GST_END_TEST

static Suite *
make_suite (void)
{
  Suite *suite;
  TCase *tests;

  if (gdl_device_is_cuda (test_device ()))
    return NULL;
  suite = suite_create ("streams");
  tests = tcase_create ("streams");
  suite_add_tcase (suite, tests);
  tcase_add_test (tests, a_sink_that_fills_up_while_it_is_set_playing_does_not_hang_the_caller);
  return suite;
}

int
main (int argc, char **argv)
{
  return test_main (argc, argv, make_suite);
}
