/* The engine prepares a model with faults while streams run, start, stop and flush. No frame may be
 * lost, out of order or wrong. GST_DLPACK_TEST_SEEDS=FIRST-LAST chooses the seeds.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "preparation-model.h"
#include "stamps.h"

#define DEFAULT_SEEDS "1-12"
#define N_STREAMS 3
#define STEPS 6
#define PATIENCE_MICROSECONDS (60 * G_TIME_SPAN_SECOND)

#define PICK(random, ...) \
  ((const gchar *[]){     \
      __VA_ARGS__})[g_rand_int_range (random, 0, G_N_ELEMENTS (((const gchar *[]){__VA_ARGS__})))]

/* What the description comes to say of streams that keep the model at its limit. */
static const struct {
  const gchar *changes, *rejected;
} outcomes[N_FAULTS] = {
    [FAULT_NONE] = {"dynamic batch, float16, fused", ""},
    [FAULT_FLOAT16_CANNOT_OPEN] = {"dynamic batch", "Not float16: It cannot open."},
    [FAULT_FLOAT16_DIFFERS] = {"dynamic batch", "Not float16: An output has a cosine"},
    [FAULT_FLOAT16_FAILS_LATE] = {"dynamic batch", "Not float16: It cannot run."},
    [FAULT_OVERFLOWS_LATE] = {"dynamic batch", "Not float16: Values in the model exceed"},
    [FAULT_HAS_A_LARGE_STEP] = {"dynamic batch, float16, fused", ""},
    [FAULT_BATCH_CANNOT_OPEN] = {"float16", "Not dynamic batch: It cannot open."},
    [FAULT_BATCH_MIXES_ROWS] = {"float16", "Not dynamic batch: Once changed"},
    [FAULT_FUSED_CANNOT_OPEN] = {"dynamic batch, float16", "Not fused: It cannot open."},
    [FAULT_FUSED_DIFFERS] = {"dynamic batch, float16", "Not fused: An output has a cosine"},
    [FAULT_FUSED_OVERFLOWS] = {"dynamic batch", "Not float16: Values in the model exceed"},
    [FAULT_REFERENCE_CANNOT_OPEN] = {"dynamic batch, float16, fused", ""},
};

typedef struct {
  GstElement *pipeline, *source, *check;
  Fault fault;
  GRand *random;
  gint has_outcome; /* atomic: whether the latest description is that of outcomes[] */
} Stream;

static gboolean
is_outcome (const GstStructure *description, Fault fault)
{
  const gchar *rejected = gst_structure_get_string (description, "rejected");

  return !g_strcmp0 (gst_structure_get_string (description, "changes"), outcomes[fault].changes) &&
         (rejected ? *outcomes[fault].rejected && strstr (rejected, outcomes[fault].rejected)
                   : !*outcomes[fault].rejected);
}

static GstBusSyncReply
take_message (GstBus *bus, GstMessage *message, gpointer data)
{
  Stream *stream = data;
  GError *error;

  if (GST_MESSAGE_TYPE (message) == GST_MESSAGE_ERROR) {
    gst_message_parse_error (message, &error, NULL);
    g_error ("a stream failed with fault %d: %s", stream->fault, error->message);
  }
  if (gst_message_has_name (message, "dlpack-description"))
    g_atomic_int_set (&stream->has_outcome,
                      is_outcome (gst_message_get_structure (message), stream->fault));
  gst_message_unref (message);
  return GST_BUS_DROP;
}

static void
open_stream (Stream *stream, guint id, gboolean is_live, const gchar *settings)
{
  g_autofree gchar *text = g_strdup_printf (
      "stampsrc name=source id=%u live=%d ! dlpackinfer device=cpu model=%d %s " STAMP_PREPROCESSING
      " ! stampcheck name=check id=%u lossy=%d ! fakesink sync=false async=false",
      id, is_live, stream->fault, settings, id, is_live);
  g_autoptr (GError) error = NULL;
  g_autoptr (GstBus) bus = NULL;

  stream->pipeline = gst_parse_launch (text, &error);
  g_assert_no_error (error);
  stream->source = gst_bin_get_by_name (GST_BIN (stream->pipeline), "source");
  stream->check = gst_bin_get_by_name (GST_BIN (stream->pipeline), "check");
  bus = gst_element_get_bus (stream->pipeline);
  gst_bus_set_sync_handler (bus, take_message, stream, NULL);
  gst_element_set_state (stream->pipeline, GST_STATE_PLAYING);
}

static void
close_stream (Stream *stream)
{
  gst_element_set_state (stream->pipeline, GST_STATE_NULL);
  gst_clear_object (&stream->source);
  gst_clear_object (&stream->check);
  gst_clear_object (&stream->pipeline);
}

static guint
count_checked (const Stream *stream)
{
  guint count;

  g_object_get (stream->check, "checked", &count, NULL);
  return count;
}

static void
wait_for_frames (const Stream *stream, guint count)
{
  const gint64 deadline = g_get_monotonic_time () + PATIENCE_MICROSECONDS;

  for (const guint before = count_checked (stream); count_checked (stream) - before < count;) {
    if (g_get_monotonic_time () > deadline)
      g_error ("a stream is stuck with fault %d", stream->fault);
    g_usleep (500);
  }
}

GST_START_TEST (each_fault_costs_only_its_own_change)
{
  Stream streams[N_STREAMS] = {0};

  for (guint i = 0; i < N_STREAMS; i++) {
    streams[i].fault = __i__;
    open_stream (&streams[i], 1 + i, FALSE, STAMP_DECODED " max-batch=4 max-in-flight=16");
  }
  for (guint i = 0; i < N_STREAMS; i++) {
    while (!g_atomic_int_get (&streams[i].has_outcome) ||
           count_checked (&streams[i]) <= LATE_FRAME) {
      if (count_checked (&streams[i]) > G_MAXUINT16 / 2)
        g_error ("fault %d never gave '%s'", __i__, outcomes[__i__].changes);
      wait_for_frames (&streams[i], 1);
    }
  }
  for (guint i = 0; i < N_STREAMS; i++)
    close_stream (&streams[i]);
  assert_equals_int (preparation_model_count_open (), 0);
}
GST_END_TEST

/* Most of these settings need a prepared model of their own. */
static void
open_random_stream (Stream *stream)
{
  GRand *random = stream->random;
  const gchar *head = PICK (random, STAMP_RAW, STAMP_DECODED, STAMP_DECODED, STAMP_DECODED);
  const gchar *batch = PICK (random, "", "max-batch=2", "max-batch=2", "max-batch=4");
  const gchar *flight = PICK (random, "", "max-in-flight=1", "max-in-flight=16");
  const gchar *other =
      PICK (random, "", "", "", "instances=2", "prepare=false", "max-wait=2000000");
  const gchar *stated =
      strstr (outcomes[stream->fault].changes, "float16") ? "precision=float16" : "";
  const gchar *precision = PICK (random, "", "", "", "precision=float32", stated);
  g_autofree gchar *settings = g_strjoin (" ", head, batch, flight, other, precision, NULL);
  const guint id = g_rand_int_range (random, 1, G_MAXUINT16);

  open_stream (stream, id, g_rand_int_range (random, 0, 4) == 0, settings);
}

static gpointer
disturb (gpointer data)
{
  Stream *stream = data;

  open_random_stream (stream);
  for (guint step = 0; step < STEPS; step++) {
    const guint dice = g_rand_int_range (stream->random, 0, 100);

    g_usleep (g_rand_int_range (stream->random, 0, 4000));
    if (dice < 25) {
      close_stream (stream);
      open_random_stream (stream);
    } else if (dice < 50) {
      wait_for_frames (stream, 1);
      gst_element_seek_simple (stream->source, GST_FORMAT_TIME, GST_SEEK_FLAG_FLUSH,
                               (LATE_FRAME - dice + 25) * STAMP_FRAME_TIME);
    } else {
      wait_for_frames (stream, dice / 2 - 24);
    }
  }
  wait_for_frames (stream, 1);
  close_stream (stream);
  return NULL;
}

static void
run_seed (guint seed)
{
  Stream streams[N_STREAMS];
  GThread *threads[N_STREAMS];

  for (guint i = 0; i < N_STREAMS; i++) {
    streams[i] =
        (Stream){.fault = seed % N_FAULTS, .random = g_rand_new_with_seed (seed * N_STREAMS + i)};
    threads[i] = g_thread_new ("disturb", disturb, &streams[i]);
  }
  for (guint i = 0; i < N_STREAMS; i++) {
    g_thread_join (threads[i]);
    g_rand_free (streams[i].random);
  }
}

GST_START_TEST (starts_stops_and_seeks_meet_every_stage)
{
  const gchar *seeds = g_getenv ("GST_DLPACK_TEST_SEEDS");
  gchar *dash;
  const guint first = g_ascii_strtoull (seeds ? seeds : DEFAULT_SEEDS, &dash, 10);
  const guint last = *dash ? g_ascii_strtoull (dash + 1, NULL, 10) : first;

  for (guint seed = first; seed <= last; seed++) {
    g_print ("seed %u\n", seed);
    run_seed (seed);
    assert_equals_int (preparation_model_count_open (), 0);
  }
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  stamps_register ();
  tcase_add_loop_test (tests, each_fault_costs_only_its_own_change, 0, N_FAULTS);
  tcase_add_test (tests, starts_stops_and_seeks_meet_every_stage);
}

int
main (int argc, char **argv)
{
  g_setenv ("GST_DLPACK_PREPARE_ON_CPU", "1", TRUE);
  return stamps_main (argc, argv, TEST_CPU, add_tests);
}
