/* The runner, the scheduler, removing a stream, a prepared appsink, and the reader's properties.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "support.h"

#include "app/runner.h"
#include "app/source-scheduler.h"
#include "common/report.h"

#include <glib/gstdio.h>
#include <gst/app/gstappsink.h>

#define FRAMES_QUEUED 2
#define ROUNDS 50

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

/* Runs and frees @runner, and gives the frames that reached `out` before the error of `faulty`. */
static guint
count_until_error (GstDLPackRunner *runner)
{
  guint64 cookie = 0;
  guint count = 0;

  while (!gst_dlpack_runner_has_ended (runner)) {
    GstElement *sink;
    g_autoptr (GstBuffer) buffer = gst_dlpack_runner_pull (runner, NULL, &sink);

    if (buffer)
      count += g_str_equal (GST_OBJECT_NAME (sink), "out");
    else
      cookie = gst_dlpack_runner_wait (runner, cookie, GST_CLOCK_TIME_NONE);
  }
  assert_equals_string (GST_MESSAGE_SRC_NAME (gst_dlpack_runner_get_error (runner)), "faulty");
  gst_dlpack_runner_free (runner);
  return count;
}

GST_START_TEST (the_frames_before_an_error_are_delivered_while_other_branches_go_on)
{
  for (guint i = 0; i < ROUNDS; i++) {
    GstDLPackRunner *runner = gst_dlpack_runner_new (
        "fakesrc ! queue ! tee name=t ! identity name=faulty error-after=21 ! queue "
        "! appsink name=out  t. ! queue ! fakesink  fakesrc ! appsink",
        NULL);

    fail_unless (gst_dlpack_runner_start (runner));
    assert_equals_int (count_until_error (runner), 20);
  }
}
GST_END_TEST

/* As dlpackurisrc does with the frames that its decoder holds when its demuxer fails. */
GST_START_TEST (a_source_bin_that_fails_delivers_what_it_holds)
{
  const GType type = g_type_register_static_simple (
      GST_TYPE_BIN, "TestSourceBin", sizeof (GstBinClass), NULL, sizeof (GstBin), NULL, 0);
  GstElement *bin = g_object_new (type, "name", "faulty", NULL);
  GstElement *source = gst_parse_launch ("fakesrc num-buffers=20", NULL);
  GstElement *sink =
      gst_parse_launch ("appsink name=out sync=false async=false max-buffers=2", NULL);
  GstElement *pipeline = gst_object_ref_sink (gst_pipeline_new (NULL));
  g_autoptr (GError) error =
      g_error_new_literal (GST_STREAM_ERROR, GST_STREAM_ERROR_DEMUX, "Damage");
  GstDLPackRunner *runner;

  gst_bin_add (GST_BIN (bin), source);
  gst_element_add_pad (bin, gst_ghost_pad_new ("src", source->srcpads->data));
  gst_bin_add_many (GST_BIN (pipeline), bin, sink, NULL);
  fail_unless (gst_element_link (bin, sink));
  runner = gdl_runner_new (pipeline, "test", NULL, NULL);
  fail_unless (gst_dlpack_runner_start (runner));
  while (gst_dlpack_app_sink_get_level (sink) == 0)
    g_usleep (G_TIME_SPAN_MILLISECOND);
  gdl_report_error (bin, error);
  assert_equals_int (count_until_error (runner), 20);
}
GST_END_TEST

/* Where a driver or a model can keep an element for seconds. */
typedef enum {
  IN_START,
  IN_STREAMING,
  IN_STOP,
  IN_FINALIZE,
  N_PLACES
} Place;

static Place slow_place;
static gint is_stuck, may_go_on, is_finalized; /* atomic */

static void
pass (Place place)
{
  if (place != slow_place)
    return;
  g_atomic_int_set (&is_stuck, TRUE);
  for (guint i = 0; i < 5000 && !g_atomic_int_get (&may_go_on); i++)
    g_usleep (G_TIME_SPAN_MILLISECOND);
  /* So that a close that does not wait is seen. */
  g_usleep (50 * G_TIME_SPAN_MILLISECOND);
}

static GstStateChangeReturn
change_state_slowly (GstElement *source, GstStateChange transition)
{
  if (transition == GST_STATE_CHANGE_READY_TO_PAUSED)
    pass (IN_START);
  if (transition == GST_STATE_CHANGE_PAUSED_TO_READY)
    pass (IN_STOP);
  return change_state (source, transition);
}

static void
on_handoff (GstElement *source, GstBuffer *buffer, GstPad *pad, gint *count)
{
  if (g_atomic_int_add (count, 1) == 1)
    pass (IN_STREAMING);
}

static void
on_finalize (gpointer unused)
{
  pass (IN_FINALIZE);
  g_atomic_int_set (&is_finalized, TRUE);
}

typedef struct {
  GstDLPackStreams *streams;
  gchar *setting;
  gint n_buffers; /* atomic */
} SlowStream;

static gpointer
add_slow_stream (gpointer data)
{
  SlowStream *slow = data;
  GstElement *source = gst_parse_launch (
      "fakesrc num-buffers=2 sizetype=fixed sizemax=7 filltype=zero signal-handoffs=true", NULL);

  g_signal_connect (source, "handoff", G_CALLBACK (on_handoff), &slow->n_buffers);
  g_object_set_data_full (G_OBJECT (source), "test", source, on_finalize);
  fail_unless (gst_dlpack_streams_add_element (slow->streams, "slow", source,
                                               (const gchar *[]){slow->setting, NULL}, NULL));
  return NULL;
}

GST_START_TEST (a_removal_waits_for_no_element_and_closing_waits_for_all)
{
  g_autoptr (GstDLPackStreams) streams =
      gst_dlpack_streams_new ("filesink name=file buffer-mode=full async=false", NULL);
  g_autoptr (GstElement) sample = gst_element_factory_make ("fakesrc", NULL);
  g_autofree gchar *path = NULL;
  SlowStream slow = {streams};
  GStatBuf removed, closed;
  GThread *adder;
  gint64 start;

  g_close (g_file_open_tmp (NULL, &path, NULL), NULL);
  slow.setting = g_strconcat ("file.location=", path, NULL);
  slow_place = __i__;
  is_stuck = may_go_on = is_finalized = FALSE;
  change_state = GST_ELEMENT_GET_CLASS (sample)->change_state;
  GST_ELEMENT_GET_CLASS (sample)->change_state = change_state_slowly;
  adder = g_thread_new ("adder", add_slow_stream, &slow);
  while (slow_place <= IN_STREAMING ? !g_atomic_int_get (&is_stuck)
                                    : g_atomic_int_get (&slow.n_buffers) < 2)
    g_usleep (G_TIME_SPAN_MILLISECOND);
  if (slow_place != IN_START)
    g_thread_join (g_steal_pointer (&adder));

  start = g_get_monotonic_time ();
  fail_unless (gst_dlpack_streams_remove (streams, "slow"));
  fail_unless (g_get_monotonic_time () - start < G_USEC_PER_SEC);
  assert_equals_int (gst_dlpack_streams_get_count (streams), 0);
  fail_if (g_atomic_int_get (&is_finalized));
  g_stat (path, &removed);
  fail_unless (slow_place == IN_START || removed.st_size >= 7, "The file is still open");

  g_atomic_int_set (&may_go_on, TRUE);
  g_clear_pointer (&adder, g_thread_join);
  fail_if (gst_dlpack_streams_next (streams, 0));
  gst_dlpack_streams_close (streams);
  fail_unless (g_atomic_int_get (&is_finalized));
  g_stat (path, &closed);
  assert_equals_int (closed.st_size, removed.st_size);
  GST_ELEMENT_GET_CLASS (sample)->change_state = change_state;
  g_remove (path);
  g_free (slow.setting);
}
GST_END_TEST

GST_START_TEST (each_part_of_a_file_counts_as_open_and_a_live_source_does_not)
{
  g_autofree GdlSourceScheduler *scheduler = gdl_source_scheduler_new (4, 2, FALSE);
  guint position;

  fail_unless (gdl_source_scheduler_open_next (scheduler, &position) && position == 0);
  fail_if (gdl_source_scheduler_may_split (scheduler));
  fail_unless (gdl_source_scheduler_update (scheduler, 0, 1, FALSE));
  fail_if (gdl_source_scheduler_update (scheduler, 0, 2, FALSE));
  fail_if (gdl_source_scheduler_open_next (scheduler, &position));

  gdl_source_scheduler_update (scheduler, 0, 1, TRUE);
  fail_unless (gdl_source_scheduler_open_next (scheduler, &position) && position == 1);
  fail_unless (gdl_source_scheduler_open_next (scheduler, &position) && position == 2);
  fail_if (gdl_source_scheduler_open_next (scheduler, &position));

  gdl_source_scheduler_skip_to (scheduler, G_MAXUINT);
  gdl_source_scheduler_close (scheduler, 0);
  gdl_source_scheduler_close (scheduler, 1);
  fail_if (gdl_source_scheduler_open_next (scheduler, &position));
  fail_unless (gdl_source_scheduler_may_split (scheduler));
}
GST_END_TEST

GST_START_TEST (a_reader_that_has_started_refuses_every_property)
{
  static const gchar *const settings[][2] = {{"batch", "7"}, {"max-fps", "7"}, {"width", "7"}};
  g_autoptr (GstDLPackReader) reader =
      gst_dlpack_reader_new ((const gchar *[]){"/no/such/file", NULL});
  guint batch;

  g_object_set (reader, "width", 8, "height", 8, "batch", 2, "device", "cpu", NULL);
  fail_unless (gst_dlpack_reader_start (reader, NULL));
  for (gsize i = 0; i < G_N_ELEMENTS (settings); i++) {
    g_autoptr (GError) error = NULL;

    fail_if (gst_dlpack_reader_configure (reader, settings[i][0], settings[i][1], &error));
    fail_unless (strstr (error->message, "cannot change"));
  }
  ASSERT_WARNING (g_object_set (reader, "batch", 7, NULL));
  g_object_get (reader, "batch", &batch, NULL);
  assert_equals_int (batch, 2);
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_test (tests, a_sink_that_fills_up_while_it_is_set_playing_does_not_hang_the_caller);
  tcase_add_test (tests, the_frames_before_an_error_are_delivered_while_other_branches_go_on);
  tcase_add_test (tests, a_source_bin_that_fails_delivers_what_it_holds);
  tcase_add_loop_test (tests, a_removal_waits_for_no_element_and_closing_waits_for_all, 0,
                       N_PLACES);
  tcase_add_test (tests, each_part_of_a_file_counts_as_open_and_a_live_source_does_not);
  tcase_add_test (tests, a_reader_that_has_started_refuses_every_property);
}

TEST_MAIN (TEST_CPU, add_tests)
