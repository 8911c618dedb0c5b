/* A failed allocation or a back-end error at any point is one bus error for each stream concerned,
 * and a new pipeline works afterwards.
 *
 * Each chain of elements is run with its first fallible call failing, then its second, and so on,
 * until a run makes too few calls to fail. Linked with --wrap for the allocator.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "stamps.h"

#define FRAMES 4
#define N_STREAMS 2
#define PATIENCE (60 * GST_SECOND)
#define PLANTED "This failure was planted."

#define CONVERT "dlpackconvert device=DEVICE " STAMP_PREPROCESSING
#define DETECT STAMP_DETECTOR " device=DEVICE"
#define INFER STAMP_MODEL " device=DEVICE "

static const gchar *const chains[] = {
    CONVERT,
    INFER STAMP_RAW " ! stampcheck id=ID",
    INFER STAMP_RAW " max-batch=1 max-in-flight=1 ! stampcheck id=ID",
    INFER STAMP_DECODED " ! stampcheck id=ID ! dlpackjson",
    INFER STAMP_DECODED " attach-tensors=always ! stampcheck id=ID",
    CONVERT " ! dlpackinfer model=stamps device=DEVICE inputs=image=image " STAMP_RAW
            " ! stampcheck id=ID",
    DETECT " tiles=2x2 ! dlpacktrack ! dlpackjson",
    DETECT " ! " INFER STAMP_DECODED " regions=*",
    DETECT " ! " INFER STAMP_RAW " regions=*",
    INFER STAMP_RAW " instances=2 ! stampcheck id=ID",
    CONVERT " ! dlpacktovideo",
    DETECT " ! dlpackoverlay",
};

/* Atomic. The call that takes @countdown to 0 fails. */
static gint countdown, n_blocks;

gpointer real_alloc (GdlDevice *device, GdlSpace space, gsize size,
                     GError **error) __asm__ ("__real_gdl_device_alloc");
gpointer failing_alloc (GdlDevice *device, GdlSpace space, gsize size,
                        GError **error) __asm__ ("__wrap_gdl_device_alloc");
void real_free (GdlDevice *device, GdlSpace space,
                gpointer data) __asm__ ("__real_gdl_device_free");
void counting_free (GdlDevice *device, GdlSpace space,
                    gpointer data) __asm__ ("__wrap_gdl_device_free");

gpointer
failing_alloc (GdlDevice *device, GdlSpace space, gsize size, GError **error)
{
  static _Thread_local gboolean is_second_try;
  gpointer data;

  if (is_second_try || g_atomic_int_dec_and_test (&countdown)) {
    /* A pool first tries without asking why, and then again with its idle blocks freed. */
    is_second_try = !error && !is_second_try;
    gdl_fail (error, GST_DLPACK_ERROR_NO_MEMORY, PLANTED);
    return NULL;
  }
  data = real_alloc (device, space, size, error);
  g_atomic_int_add (&n_blocks, data != NULL);
  return data;
}

void
counting_free (GdlDevice *device, GdlSpace space, gpointer data)
{
  g_atomic_int_add (&n_blocks, -(data != NULL));
  real_free (device, space, data);
}

static gboolean
model_may_go_on (GError **error)
{
  return !g_atomic_int_dec_and_test (&countdown) ||
         gdl_fail (error, GST_DLPACK_ERROR_MODEL, PLANTED);
}

typedef struct {
  GstElement *pipeline;
  gboolean has_started;
  gint n_frames; /* atomic */
} Run;

static void
count_frame (GstElement *sink, GstBuffer *buffer, GstPad *pad, Run *run)
{
  g_atomic_int_inc (&run->n_frames);
}

static void
start (Run *run, const gchar *chain, guint id)
{
  g_autoptr (GString) text = g_string_new (NULL);
  g_autofree gchar *number = g_strdup_printf ("%u", id);
  g_autoptr (GError) error = NULL;
  g_autoptr (GstElement) sink = NULL;

  g_string_printf (text, "stampsrc id=ID frames=%u ! %s ! fakesink name=sink", FRAMES, chain);
  g_string_replace (text, "ID", number, 0);
  g_string_replace (text, "DEVICE", gdl_device_get_name (test_device ()), 0);
  *run = (Run){.pipeline = gst_parse_launch (text->str, &error)};
  assert_no_error (error);
  sink = gst_bin_get_by_name (GST_BIN (run->pipeline), "sink");
  /* An error during preroll would keep any pipeline from playing, and so from ending. */
  g_object_set (sink, "signal-handoffs", TRUE, "sync", FALSE, "async", FALSE, NULL);
  g_signal_connect (sink, "handoff", G_CALLBACK (count_frame), run);
  run->has_started =
      gst_element_set_state (run->pipeline, GST_STATE_PLAYING) != GST_STATE_CHANGE_FAILURE;
}

/* Whether it failed. A stream that fails on its way must still end, or others would wait for it. */
static gboolean
run_to_end (Run *run)
{
  g_autoptr (GstBus) bus = gst_element_get_bus (run->pipeline);
  guint n_errors = 0;

  while (TRUE) {
    g_autoptr (GstMessage) message = gst_bus_timed_pop_filtered (
        bus, run->has_started ? PATIENCE : 0, GST_MESSAGE_EOS | GST_MESSAGE_ERROR);
    g_autoptr (GError) error = NULL;

    fail_unless (message || !run->has_started, "a stream never ended");
    if (!message || GST_MESSAGE_TYPE (message) == GST_MESSAGE_EOS)
      break;
    gst_message_parse_error (message, &error, NULL);
    assert_error_mentions (error, PLANTED);
    n_errors++;
  }
  fail_unless (n_errors <= 1, "one failure gave %u errors", n_errors);
  if (n_errors == 0)
    assert_equals_int (g_atomic_int_get (&run->n_frames), FRAMES);
  return n_errors > 0;
}

static void
stop (Run *run)
{
  g_autoptr (GstBus) bus = gst_element_get_bus (run->pipeline);

  /* READY ends every thread, and unlike NULL leaves their last words on the bus. */
  gst_element_set_state (run->pipeline, GST_STATE_READY);
  fail_if (gst_bus_pop_filtered (bus, GST_MESSAGE_ERROR), "an error came after the end");
  gst_element_set_state (run->pipeline, GST_STATE_NULL);
  gst_object_unref (run->pipeline);
}

/* FALSE where the streams made fewer than @nth calls. */
static gboolean
run_with_failure (const gchar *chain, gint nth)
{
  Run runs[N_STREAMS], afterwards;
  gboolean was_reached, was_reported = FALSE;

  g_atomic_int_set (&countdown, nth);
  for (guint i = 0; i < N_STREAMS; i++)
    start (&runs[i], chain, i + 1);
  for (guint i = 0; i < N_STREAMS; i++)
    was_reported |= run_to_end (&runs[i]);
  was_reached = g_atomic_int_exchange (&countdown, 0) <= 0;
  /* Where a further instance cannot be opened, the first does its work. */
  fail_unless (was_reported == was_reached || strstr (chain, "instances"),
               "the failure of call %d was not reported", nth);

  /* On the engine that met the failure, where that is still open. The next run opens a new one. */
  start (&afterwards, chain, N_STREAMS + 1);
  fail_if (run_to_end (&afterwards));
  stop (&afterwards);
  for (guint i = 0; i < N_STREAMS; i++)
    stop (&runs[i]);
  assert_equals_int (stamps_count_open (), 0);
  return was_reached;
}

GST_START_TEST (each_failure_is_one_error_and_a_new_pipeline_works)
{
  gint nth = 1;

  stamps_model_may_go_on = model_may_go_on;
  while (run_with_failure (chains[__i__], nth))
    nth++;
  g_print ("chain %d: %d failures\n", __i__, nth - 1);
  fail_unless (nth > N_STREAMS);
  /* A GPU has pools that last as long as the process. */
  if (!gdl_device_is_cuda (test_device ()))
    assert_equals_int (g_atomic_int_get (&n_blocks), 0);
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  stamps_register ();
  tcase_add_loop_test (tests, each_failure_is_one_error_and_a_new_pipeline_works, 0,
                       G_N_ELEMENTS (chains));
}

int
main (int argc, char **argv)
{
  return stamps_main (argc, argv, TEST_BOTH, add_tests);
}
