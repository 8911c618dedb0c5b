/* Seeded random sequences of state changes, seeks, flushes and changes of source and model.
 *
 * Several threads act at once. The seed fixes what each does, and the scheduler how that
 * interleaves. GST_DLPACK_TEST_SEEDS=FIRST-LAST chooses the seeds.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "stamps.h"

#include <glib/gstdio.h>

#define DEFAULT_SEEDS "1-2"
#define STEPS 150
#define CLIP_FRAMES 60
#define N_CLIPS 2
#define N_BRANCHES 4
#define N_NAMES 3
#define PATIENCE_MICROSECONDS (60 * G_TIME_SPAN_SECOND)

/* The id of each is its index. Those of stampsrc come after them. */
static gchar *clips[N_CLIPS];

/* Atomic: from one model to another, in the pipelines of branches. */
static guint n_switches;

#define PICK(random, ...) \
  ((const gchar *[]){     \
      __VA_ARGS__})[g_rand_int_range (random, 0, G_N_ELEMENTS (((const gchar *[]){__VA_ARGS__})))]

/* Settings that travel with each frame, so that all still share one engine. */
static gchar *
describe_elements (GRand *random, guint branch)
{
  const gchar *device = gdl_device_get_name (test_device ());
  g_autofree gchar *before =
      g_rand_int_range (random, 0, 4)
          ? g_strdup ("")
          : g_strdup_printf ("dlpackconvert device=%s " STAMP_PREPROCESSING " !", device);
  const gchar *head = PICK (random, STAMP_RAW, STAMP_DECODED);
  const gchar *flight = PICK (random, "", "max-in-flight=1", "max-in-flight=16");
  const gchar *batch = PICK (random, "", "", "max-batch=2", "max-wait=2000000");

  return g_strdup_printf ("%s " STAMP_MODEL
                          " name=infer%u device=%s %s %s %s ! stampcheck name=check%u",
                          before, branch, device, head, flight, batch, branch);
}

static GstElement *
find (GstElement *pipeline, const gchar *kind, guint branch)
{
  g_autofree gchar *name = g_strdup_printf ("%s%u", kind, branch);

  return gst_bin_get_by_name (GST_BIN (pipeline), name);
}

static void
seek (GstElement *element, GRand *random)
{
  gst_element_seek_simple (element, GST_FORMAT_TIME, GST_SEEK_FLAG_FLUSH | GST_SEEK_FLAG_ACCURATE,
                           g_rand_int_range (random, 0, CLIP_FRAMES) * STAMP_FRAME_TIME);
}

/* Each name has an engine of its own, and all give the same stamps. */
static void
change_model (GstElement *pipeline, guint branch, GRand *random)
{
  g_autoptr (GstElement) infer = find (pipeline, "infer", branch);

  g_object_set (infer, "model", PICK (random, "stamps", "stamps", "twin", "triplet"), NULL);
}

static void
dawdle (GRand *random)
{
  if (g_rand_boolean (random))
    g_usleep (g_rand_int_range (random, 0, 3000));
}

/* One pipeline of several branches, each with a sink that prerolls. Branch 0 reads a file. */

static void
change_source (GstElement *pipeline, guint branch, GRand *random)
{
  g_autoptr (GstElement) source = find (pipeline, "source", branch);
  g_autoptr (GstElement) check = find (pipeline, "check", branch);
  const guint id = branch ? g_rand_int_range (random, N_CLIPS, G_MAXUINT16)
                          : g_rand_int_range (random, 0, N_CLIPS);

  if (branch)
    g_object_set (source, "id", id, NULL);
  else
    g_object_set (source, "uri", clips[id], NULL);
  g_object_set (check, "id", id, NULL);
}

/* The first description comes before the element has left READY. */
static void
count_switch (GstMessage *description)
{
  GstElement *element = GST_ELEMENT (GST_MESSAGE_SRC (description));

  GST_OBJECT_LOCK (element);
  if (GST_STATE (element) > GST_STATE_READY)
    g_atomic_int_inc (&n_switches);
  GST_OBJECT_UNLOCK (element);
}

static GstBusSyncReply
refuse_errors (GstBus *bus, GstMessage *message, gpointer description)
{
  GError *error;
  gchar *debug;

  if (gst_message_has_name (message, "dlpack-description"))
    count_switch (message);
  if (GST_MESSAGE_TYPE (message) == GST_MESSAGE_ERROR) {
    gst_message_parse_error (message, &error, &debug);
    g_error ("%s failed: %s %s\nin %s", GST_MESSAGE_SRC_NAME (message), error->message, debug,
             (const gchar *)description);
  }
  gst_message_unref (message);
  return GST_BUS_DROP;
}

static GstElement *
make_branches (GRand *random)
{
  g_autoptr (GString) text = g_string_new (NULL);
  g_autoptr (GError) error = NULL;
  g_autoptr (GstBus) bus = NULL;
  GstElement *pipeline;

  for (guint i = 0; i < N_BRANCHES; i++) {
    g_autofree gchar *elements = describe_elements (random, i);

    if (i == 0)
      g_string_append_printf (text, "dlpackurisrc device=%s", gdl_device_get_name (test_device ()));
    else
      g_string_append_printf (text, " stampsrc frames=%u", CLIP_FRAMES);
    g_string_append_printf (text, " name=source%u ! %s %s ! fakesink name=sink%u sync=%s", i,
                            elements, PICK (random, "", "! dlpackjson", "! queue"), i,
                            i % 2 ? "true" : "false");
  }
  pipeline = gst_parse_launch (text->str, &error);
  g_assert_no_error (error);
  bus = gst_element_get_bus (pipeline);
  gst_bus_set_sync_handler (bus, refuse_errors, g_strdup (text->str), g_free);
  for (guint i = 0; i < N_BRANCHES; i++)
    change_source (pipeline, i, random);
  return pipeline;
}

static GstElement *
find_unsettled_child (GstElement *pipeline)
{
  for (const GList *child = GST_BIN_CHILDREN (pipeline); child; child = child->next)
    if (gst_element_get_state (child->data, NULL, NULL, 0) != GST_STATE_CHANGE_SUCCESS)
      return child->data;
  return NULL;
}

static gboolean
reaches (GstElement *pipeline, GstState state)
{
  gst_element_set_state (pipeline, state);
  return gst_element_get_state (pipeline, NULL, NULL, PATIENCE_MICROSECONDS * GST_USECOND) ==
         GST_STATE_CHANGE_SUCCESS;
}

/* A GstBin in which flushes meet changes of state now and then goes on waiting after all its
 * children are done. It does so with stock elements alone, and has to be stopped. */
static void
settle (GstElement *pipeline, GstState state)
{
  GstElement *child;

  if (reaches (pipeline, state))
    return;
  child = find_unsettled_child (pipeline);
  if (child)
    g_error ("%s never reached state %d", GST_ELEMENT_NAME (child), state);
  g_print ("restarting a pipeline that waits for none of its elements\n");
  gst_element_set_state (pipeline, GST_STATE_READY);
  if (!reaches (pipeline, state))
    g_error ("the pipeline never reached state %d", state);
}

static guint
count_checked (GstElement *pipeline, guint branch)
{
  g_autoptr (GstElement) check = find (pipeline, "check", branch);
  guint count;

  g_object_get (check, "checked", &count, NULL);
  return count;
}

/* Whatever came before, a seek to the start must now bring every frame of every branch. */
static void
play_through (GstElement *pipeline)
{
  guint before[N_BRANCHES];
  gint64 deadline;

  settle (pipeline, GST_STATE_PAUSED);
  for (guint i = 0; i < N_BRANCHES; i++)
    before[i] = count_checked (pipeline, i);
  gst_element_seek_simple (pipeline, GST_FORMAT_TIME, GST_SEEK_FLAG_FLUSH, 0);
  settle (pipeline, GST_STATE_PLAYING);
  deadline = g_get_monotonic_time () + PATIENCE_MICROSECONDS;
  for (guint i = 0; i < N_BRANCHES; i++) {
    while (count_checked (pipeline, i) - before[i] < CLIP_FRAMES) {
      if (g_get_monotonic_time () > deadline)
        g_error ("branch %u is stuck", i);
      g_usleep (2000);
    }
  }
}

static void
disturb_branch (GstElement *pipeline, guint branch, GRand *random)
{
  g_autoptr (GstElement) source = find (pipeline, "source", branch);
  g_autoptr (GstElement) sink = find (pipeline, "sink", branch);

  if (branch == 0 || g_rand_boolean (random)) {
    seek (sink, random);
  } else {
    gst_element_send_event (source, gst_event_new_flush_start ());
    dawdle (random);
    gst_element_send_event (source, gst_event_new_flush_stop (TRUE));
  }
}

static gpointer
act_on_branches (gpointer random)
{
  g_autoptr (GstElement) pipeline = make_branches (random);
  gboolean has_prerolled = FALSE;

  for (guint step = 0; step < STEPS; step++, dawdle (random)) {
    const guint branch = g_rand_int_range (random, 0, N_BRANCHES);
    const guint dice = g_rand_int_range (random, 0, 100);

    if (step % 3 == 0)
      change_model (pipeline, branch, random);
    if (dice < 15) {
      gst_element_set_state (pipeline, g_rand_boolean (random) ? GST_STATE_READY : GST_STATE_NULL);
      change_source (pipeline, branch, random);
      has_prerolled = FALSE;
    } else if (dice < 50) {
      gst_element_set_state (pipeline, dice % 2 ? GST_STATE_PAUSED : GST_STATE_PLAYING);
    } else if (dice < 60 || !has_prerolled) {
      /* Stock demuxers take seeks only once they have prerolled. */
      settle (pipeline, dice % 2 ? GST_STATE_PAUSED : GST_STATE_PLAYING);
      has_prerolled = TRUE;
    } else if (dice < 75) {
      seek (pipeline, random);
    } else if (dice < 98) {
      disturb_branch (pipeline, branch, random);
    } else {
      play_through (pipeline);
    }
  }
  play_through (pipeline);
  gst_element_set_state (pipeline, GST_STATE_NULL);
  return NULL;
}

/* A set of streams, which two threads change while a third takes the items. Each stream is called
 * OWNER-SLOT-ID, so that an item can be checked against its name. */

typedef struct {
  GstDLPackStreams *streams;
  GRand *random;
  guint owner;
  gchar *names[N_NAMES];
} Hand;

static void
add_stream (Hand *hand, guint slot)
{
  const guint kind = g_rand_int_range (hand->random, 0, 6);
  const guint id = kind < N_CLIPS ? kind : (guint)g_rand_int_range (hand->random, N_CLIPS, 9999);
  const gboolean live = kind == 3;
  g_autofree gchar *check = g_strdup_printf ("check0.id=%u", id);
  g_autofree gchar *device = g_strconcat ("device=", gdl_device_get_name (test_device ()), NULL);
  g_autoptr (GError) error = NULL;

  hand->names[slot] = g_strdup_printf ("%u-%u-%u", hand->owner, slot, id);
  if (kind <= N_CLIPS)
    gst_dlpack_streams_add (hand->streams, hand->names[slot],
                            kind < N_CLIPS ? clips[id] : "/no/such/file.mov",
                            (const gchar *[]){check, device, NULL}, &error);
  else
    gst_dlpack_streams_add_element (hand->streams, hand->names[slot],
                                    gst_element_factory_make_full ("stampsrc", "id", id, "frames",
                                                                   CLIP_FRAMES, "live", live, NULL),
                                    (const gchar *[]){check, live ? "check0.lossy=1" : NULL, NULL},
                                    &error);
  g_assert_no_error (error);
}

static void
remove_stream (Hand *hand, guint slot)
{
  g_autofree gchar *name = g_steal_pointer (&hand->names[slot]);

  if (name)
    gst_dlpack_streams_remove (hand->streams, name);
}

static gpointer
change_streams (gpointer data)
{
  Hand *hand = data;

  for (guint step = 0; step < STEPS; step++, dawdle (hand->random)) {
    const guint slot = g_rand_int_range (hand->random, 0, N_NAMES);
    const guint dice = g_rand_int_range (hand->random, 0, 100);
    const gchar *name = hand->names[slot];
    g_autoptr (GstElement) pipeline =
        name ? gst_dlpack_streams_get_pipeline (hand->streams, name) : NULL;

    if (pipeline && step % 2 == 0)
      change_model (pipeline, 0, hand->random);
    if (!name || dice < 35) {
      remove_stream (hand, slot);
      add_stream (hand, slot);
    } else if (dice < 45) {
      remove_stream (hand, slot);
    } else if (dice < 55) {
      gst_dlpack_streams_end (hand->streams, name);
    } else if (dice < 75) {
      gst_dlpack_streams_set_paused (hand->streams, name, dice % 2);
    } else if (pipeline && count_checked (pipeline, 0) > 0) {
      gst_dlpack_streams_seek (hand->streams, name, dice * 7 % CLIP_FRAMES * STAMP_FRAME_TIME);
    }
  }
  for (guint slot = 0; slot < N_NAMES; slot++)
    g_free (hand->names[slot]);
  return NULL;
}

static gpointer
take_items (gpointer streams)
{
  GstDLPackItem *item;
  guint n_frames = 0;

  while ((item = gst_dlpack_streams_next (streams, GST_CLOCK_TIME_NONE))) {
    const gchar *name = gst_dlpack_item_get_stream (item);
    GstBuffer *buffer = gst_dlpack_item_get_buffer (item, NULL);
    GstMessage *message = gst_dlpack_item_get_message (item);
    g_autoptr (GError) error = NULL;

    if (buffer && stamps_read_id (buffer) != g_ascii_strtoull (strrchr (name, '-') + 1, NULL, 10))
      g_error ("stream %s delivered a frame of stream %u", name, stamps_read_id (buffer));
    if (message && GST_MESSAGE_TYPE (message) == GST_MESSAGE_ERROR)
      gst_message_parse_error (message, &error, NULL);
    if (error && !strstr (error->message, "/no/such/file"))
      g_error ("stream %s failed: %s", name, error->message);
    /* So that streams are often blocked. */
    if (buffer && ++n_frames % 64 == 0)
      g_usleep (5000);
    gst_dlpack_item_unref (item);
  }
  return GUINT_TO_POINTER (n_frames);
}

static guint
act_on_set (GRand *random)
{
  g_autofree gchar *description = describe_elements (random, 0);
  g_autoptr (GError) error = NULL;
  g_autoptr (GstDLPackStreams) streams = gst_dlpack_streams_new (description, &error);
  GThread *taker, *threads[2];
  Hand hands[2];

  assert_no_error (error);
  taker = g_thread_new ("taker", take_items, streams);
  for (guint i = 0; i < G_N_ELEMENTS (hands); i++) {
    hands[i] = (Hand){streams, g_rand_new_with_seed (g_rand_int (random)), i};
    threads[i] = g_thread_new ("hand", change_streams, &hands[i]);
  }
  for (guint i = 0; i < G_N_ELEMENTS (hands); i++) {
    g_thread_join (threads[i]);
    g_rand_free (hands[i].random);
  }
  gst_dlpack_streams_close (streams);
  return GPOINTER_TO_UINT (g_thread_join (taker));
}

/* The pipelines outlast the set, so that the engine also closes and opens under them. */
static guint
run_seed (guint seed)
{
  g_autoptr (GRand) random = g_rand_new_with_seed (seed);
  g_autoptr (GRand) first = g_rand_new_with_seed (g_rand_int (random));
  g_autoptr (GRand) second = g_rand_new_with_seed (g_rand_int (random));
  GThread *one = g_thread_new ("branches", act_on_branches, first);
  GThread *other = g_thread_new ("branches", act_on_branches, second);
  const guint n_frames = act_on_set (random);

  g_thread_join (one);
  g_thread_join (other);
  return n_frames;
}

GST_START_TEST (no_result_is_stale_or_on_the_wrong_stream)
{
  const gchar *seeds = g_getenv ("GST_DLPACK_TEST_SEEDS");
  gchar *dash;
  const guint first = g_ascii_strtoull (seeds ? seeds : DEFAULT_SEEDS, &dash, 10);
  const guint last = *dash ? g_ascii_strtoull (dash + 1, NULL, 10) : first;
  guint n_frames = 0;

  for (guint id = 0; id < N_CLIPS; id++)
    clips[id] = stamps_write_clip (id, CLIP_FRAMES);
  for (guint seed = first; seed <= last; seed++) {
    g_print ("seed %u\n", seed);
    n_frames += run_seed (seed);
    assert_equals_int (stamps_count_open (), 0);
  }
  g_print ("%u models took over while playing\n", n_switches);
  fail_unless (n_frames > 0 && n_switches > 0);
  for (guint id = 0; id < N_CLIPS; id++) {
    g_unlink (clips[id]);
    g_free (clips[id]);
  }
}
GST_END_TEST

static gpointer
count_under (gpointer lock)
{
  static volatile guint counter;

  g_mutex_lock (lock);
  counter++;
  g_mutex_unlock (lock);
  return NULL;
}

static int
count_in_two_threads (gboolean with_one_lock)
{
  static GMutex locks[2];
  GThread *other = g_thread_new ("other", count_under, &locks[0]);

  count_under (&locks[!with_one_lock]);
  g_thread_join (other);
  return EXIT_SUCCESS;
}

static gboolean
tsan_objects_to (const gchar *mode)
{
  const gchar *command[] = {"/proc/self/exe", mode, NULL};
  g_autofree gchar *printed = NULL;

  fail_unless (g_spawn_sync (NULL, (gchar **)command, NULL, G_SPAWN_DEFAULT, NULL, NULL, NULL,
                             &printed, NULL, NULL));
  return strstr (printed, "data race") != NULL;
}

GST_START_TEST (tsan_sees_a_planted_race_and_accepts_a_glib_lock)
{
  fail_unless (tsan_objects_to ("--two-locks"));
  fail_if (tsan_objects_to ("--one-lock"));
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  stamps_register ();
  if (UNDER_TSAN)
    tcase_add_test (tests, tsan_sees_a_planted_race_and_accepts_a_glib_lock);
  tcase_add_test (tests, no_result_is_stale_or_on_the_wrong_stream);
}

int
main (int argc, char **argv)
{
  if (argc > 1 && strstr (argv[1], "-lock"))
    return count_in_two_threads (g_str_equal (argv[1], "--one-lock"));
  return stamps_main (argc, argv, TEST_BOTH, add_tests);
}
