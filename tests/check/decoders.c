/* dlpackurisrc on several decoders. On the CPU, software decoders take the engines' place.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "support.h"

#include "decode/parallel.h"

#include <glib/gstdio.h>
#include <gst/app/gstappsink.h>

#define FRAMES 900
#define FRAME_TIME (GST_SECOND / 25)
#define ENGINES 4
#define PATIENCE (60 * GST_SECOND)

static gchar *close_keys, *far_keys;
static GPtrArray *sums; /* of the frames of @close_keys, from one decoder */

static GstElement *pipeline, *source, *sink;
static atomic_uint n_engines, n_decoders, n_sent, failing_frame, n_failures, damaged_frame;
static _Thread_local GdlDecoding *own_decoding;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
guint __wrap_gdl_nvdec_count_engines (GdlDevice *device, const GdlTrack *track);
GdlFrameDecoder *__real_gdl_frame_decoder_new (GdlDecoding *, const GdlFrameSink *, gpointer);
GdlFrameDecoder *__wrap_gdl_frame_decoder_new (GdlDecoding *, const GdlFrameSink *, gpointer);
gboolean __real_gdl_frame_decoder_send (GdlFrameDecoder *, GdlStep *, GError **);
gboolean __wrap_gdl_frame_decoder_send (GdlFrameDecoder *, GdlStep *, GError **);

guint
__wrap_gdl_nvdec_count_engines (GdlDevice *device, const GdlTrack *track)
{
  return n_engines;
}

GdlFrameDecoder *
__wrap_gdl_frame_decoder_new (GdlDecoding *decoding, const GdlFrameSink *frames, gpointer user_data)
{
  n_decoders++;
  own_decoding = decoding;
  return __real_gdl_frame_decoder_new (decoding, frames, user_data);
}

gboolean
__wrap_gdl_frame_decoder_send (GdlFrameDecoder *decoder, GdlStep *step, GError **error)
{
  n_sent++;
  if (damaged_frame && step->frame.index == damaged_frame)
    own_decoding->first_damage = step->frame.time;
  if (step->frame.index != failing_frame || n_failures == 0)
    return __real_gdl_frame_decoder_send (decoder, step, error);
  n_failures--;
  gdl_packet_free (step->packet);
  return gdl_fail (error, GST_DLPACK_ERROR_DEVICE, "its decoder broke.");
}
/* NOLINTEND(bugprone-reserved-identifier) */

static gchar *
make_clip (guint key_interval)
{
  g_autofree gchar *encoder = g_strdup_printf ("cpu-used=16 keyframe-max-dist=%u", key_interval);

  return test_make_clip ("pattern=ball num-buffers=" G_STRINGIFY (FRAMES), 25, encoder);
}

static GstElement *
launch (const gchar *path, const gchar *settings)
{
  g_autofree gchar *description =
      g_strdup_printf ("dlpackurisrc name=source uri=\"%s\" device=%s zero-copy=require %s "
                       "! appsink name=sink sync=false max-buffers=2",
                       path, gdl_device_get_name (test_device ()), settings);
  GstElement *launched = gst_parse_launch (description, NULL);

  gst_element_set_state (launched, GST_STATE_PLAYING);
  return launched;
}

static void
play (const gchar *path, const gchar *settings)
{
  n_decoders = n_sent = 0;
  pipeline = launch (path, settings);
  source = gst_bin_get_by_name (GST_BIN (pipeline), "source");
  sink = gst_bin_get_by_name (GST_BIN (pipeline), "sink");
}

static void
stop (void)
{
  gst_element_set_state (pipeline, GST_STATE_NULL);
  gst_clear_object (&sink);
  gst_clear_object (&source);
  gst_clear_object (&pipeline);
}

/* The checksum of the luma of the next frame, which must be @number. */
static gchar *
pull (guint number)
{
  g_autoptr (GstSample) sample = gst_app_sink_try_pull_sample (GST_APP_SINK (sink), PATIENCE);
  g_autoptr (GChecksum) sum = g_checksum_new (G_CHECKSUM_MD5);
  GstVideoFrame frame;
  GstVideoInfo info;

  fail_unless (sample != NULL, "frame %u did not come", number);
  assert_equals_uint64 (GST_BUFFER_PTS (gst_sample_get_buffer (sample)), number * FRAME_TIME);
  gst_video_info_from_caps (&info, gst_sample_get_caps (sample));
  fail_unless (gst_video_frame_map (&frame, &info, gst_sample_get_buffer (sample), GST_MAP_READ));
  for (gsize row = 0; row < (gsize)info.height; row++)
    g_checksum_update (sum, (guchar *)frame.data[0] + row * frame.info.stride[0], info.width);
  gst_video_frame_unmap (&frame);
  return g_strdup (g_checksum_get_string (sum));
}

static void
expect_frames (guint first, guint end, guint step)
{
  for (guint i = first; i < end; i += step) {
    g_autofree gchar *sum = pull (i);

    fail_unless (g_str_equal (sum, sums->pdata[i]), "frame %u differs", i);
  }
}

static void
expect_end (void)
{
  fail_if (gst_app_sink_try_pull_sample (GST_APP_SINK (sink), PATIENCE));
  fail_unless (gst_app_sink_is_eos (GST_APP_SINK (sink)));
}

/* A GPU that does not decode VP8 leaves it to one software decoder. */
static void
expect_several_decoders (void)
{
  g_autoptr (GstStructure) stats = NULL;

  g_object_get (source, "stats", &stats, NULL);
  if (!gdl_device_is_cuda (test_device ()) ||
      g_str_has_prefix (gst_structure_get_string (stats, "decoder"), "nv"))
    fail_unless (n_decoders > 1);
}

static void
set_up (void)
{
  close_keys = make_clip (10);
  far_keys = make_clip (100);
  sums = g_ptr_array_new_with_free_func (g_free);
  n_engines = 1;
  play (close_keys, "");
  for (guint i = 0; i < FRAMES; i++)
    g_ptr_array_add (sums, pull (i));
  assert_equals_int (n_decoders, 1);
  stop ();
  n_engines = ENGINES;
}

static void
tear_down (void)
{
  g_unlink (close_keys);
  g_unlink (far_keys);
  g_free (close_keys);
  g_free (far_keys);
  g_ptr_array_unref (sums);
}

GST_START_TEST (the_frames_and_the_counts_are_those_of_one_decoder)
{
  play (close_keys, "");
  expect_frames (0, 500, 1);
  assert_equals_uint64 (test_get_stat (source, "skipped"), 0);
  expect_frames (500, FRAMES, 1);
  expect_end ();
  expect_several_decoders ();
  fail_unless (n_decoders <= 1 + ENGINES);
  assert_equals_uint64 (test_get_stat (source, "decoded"), FRAMES);
  assert_equals_uint64 (test_get_stat (source, "skipped") + test_get_stat (source, "discarded"), 0);
  stop ();

  play (close_keys, "max-fps=5");
  expect_frames (0, FRAMES, 5);
  expect_end ();
  expect_several_decoders ();
  assert_equals_uint64 (test_get_stat (source, "decoded"), n_sent);
  assert_equals_uint64 (test_get_stat (source, "decoded") + test_get_stat (source, "discarded"),
                        FRAMES);
  stop ();
}
GST_END_TEST

GST_START_TEST (decoders_wait_for_a_blocked_sink_and_give_way_to_a_seek_or_a_stop)
{
  play (close_keys, "");
  expect_frames (0, 300, 1);
  g_usleep (G_USEC_PER_SEC / 5);
  expect_several_decoders ();
  fail_unless (n_sent < 320 + ENGINES * GDL_MAX_SURFACES);
  fail_unless (gst_element_seek_simple (
      pipeline, GST_FORMAT_TIME, GST_SEEK_FLAG_FLUSH | GST_SEEK_FLAG_ACCURATE, 33 * FRAME_TIME));
  expect_frames (33, 400, 1);
  stop ();
}
GST_END_TEST

GST_START_TEST (one_decoder_is_enough_for_far_keys_a_short_part_or_stated_surfaces)
{
  const struct {
    const gchar *path, *settings;
    guint n_frames;
  } cases[] = {
      {far_keys, "", FRAMES}, {close_keys, "end=16", 400}, {close_keys, "surfaces=8", FRAMES}};

  for (gsize i = 0; i < G_N_ELEMENTS (cases); i++) {
    play (cases[i].path, cases[i].settings);
    for (guint number = 0; number < cases[i].n_frames; number++)
      g_free (pull (number));
    expect_end ();
    assert_equals_int (n_decoders, 1);
    stop ();
  }
}
GST_END_TEST

GST_START_TEST (it_leaves_the_engines_to_sources_that_open_later)
{
  GstElement *others[ENGINES - 1];
  guint n_before;

  play (close_keys, "");
  expect_frames (0, 303, 1);
  expect_several_decoders ();
  for (gsize i = 0; i < G_N_ELEMENTS (others); i++) {
    others[i] = launch (close_keys, "");
    gst_element_get_state (others[i], NULL, NULL, PATIENCE);
  }
  expect_frames (303, 320, 1);
  n_before = n_decoders;
  n_sent = 0;
  expect_frames (320, FRAMES, 1);
  expect_end ();
  /* Several decoders would have been far ahead already. */
  fail_unless (n_sent >= FRAMES - 360);
  assert_equals_int (n_decoders, n_before);
  for (gsize i = 0; i < G_N_ELEMENTS (others); i++) {
    gst_element_set_state (others[i], GST_STATE_NULL);
    gst_object_unref (others[i]);
  }
  stop ();
}
GST_END_TEST

GST_START_TEST (a_failure_comes_after_the_frames_before_it_and_only_if_one_decoder_has_it_too)
{
  g_autoptr (GstBus) bus = NULL;
  g_autoptr (GstMessage) message = NULL;
  g_autoptr (GError) error = NULL;

  failing_frame = 505;
  n_failures = G_MAXUINT;
  play (close_keys, "");
  /* A decoder holds back a frame for each of its threads. */
  expect_frames (0, 480, 1);
  for (GstSample *rest; (rest = gst_app_sink_try_pull_sample (GST_APP_SINK (sink), PATIENCE));)
    gst_sample_unref (rest);
  bus = gst_element_get_bus (pipeline);
  message = gst_bus_timed_pop_filtered (bus, PATIENCE, GST_MESSAGE_ERROR);
  gst_message_parse_error (message, &error, NULL);
  assert_error_mentions (error, "its decoder broke");
  stop ();

  n_failures = 1;
  play (close_keys, "max-fps=5");
  expect_frames (0, 480, 5);
  if (n_decoders > 1) {
    expect_frames (480, FRAMES, 5);
    expect_end ();
    assert_equals_int (n_failures, 0);
  }
  expect_several_decoders ();
  stop ();
}
GST_END_TEST

typedef struct {
  atomic_bool has_failed, is_aborted;
  atomic_uint n_ended_before;
} Ending;

static guint
count_few_surfaces (gpointer ending, const GdlFrameFormat *format)
{
  return 2;
}

/* It holds the decoders back, so that the plan cannot end before the failure. */
static gboolean
drop_frame (gpointer ending, const GdlPlannedFrame *frame, GstBuffer *buffer,
            const GdlFrameFormat *format, GError **error)
{
  while (!((Ending *)ending)->has_failed)
    g_usleep (1000);
  gst_clear_buffer (&buffer);
  return TRUE;
}

static gpointer
open_output (gpointer ending, GError **error)
{
  return ending;
}

static gboolean
flush_output (gpointer ending, GError **error)
{
  return TRUE;
}

static void
note_close (gpointer data)
{
  Ending *ending = data;

  ending->n_ended_before += !ending->is_aborted;
}

static void
note_end (gpointer ending, guint n_opened)
{
  note_close (ending);
}

/* As slow as a thread that has lost its core. */
static void
abort_slowly (gpointer ending)
{
  ((Ending *)ending)->has_failed = TRUE;
  g_usleep (G_USEC_PER_SEC / 2);
  ((Ending *)ending)->is_aborted = TRUE;
}

/* A sink that saw the others end first would take the failed decoder's frames for none. */
GST_START_TEST (a_failure_is_told_before_the_decoders_end)
{
  static const GdlParallelSink slow = {{count_few_surfaces, drop_frame},
                                       open_output,
                                       flush_output,
                                       note_close,
                                       abort_slowly,
                                       note_end};
  g_autoptr (GdlCopyCounter) counter = gdl_copy_counter_new (NULL, GDL_ZERO_COPY_REQUIRE);
  g_autoptr (GdlInput) input = gdl_input_new_for_path (close_keys);
  g_autoptr (GdlIndex) index = gdl_index_open (input, -1, NULL);
  g_autoptr (GdlPlan) plan = gdl_plan_new (index, &GDL_SELECT_ALL);
  g_autoptr (GError) error = NULL;
  GdlDecoding decoding;
  Ending ending = {0};

  failing_frame = 0;
  n_failures = 1;
  gdl_decoding_init (&decoding, test_device (), counter, "clip");
  fail_if (gdl_decode_in_parallel (&decoding, plan, ENGINES, &slow, &ending, &error));
  assert_error_mentions (error, "its decoder broke");
  fail_unless (ending.is_aborted);
  assert_equals_int (ending.n_ended_before, 0);
}
GST_END_TEST

GST_START_TEST (damage_is_told_before_its_frame)
{
  g_autoptr (GstBus) bus = NULL;
  g_autoptr (GstMessage) message = NULL;

  damaged_frame = 505;
  play (close_keys, "");
  expect_frames (0, damaged_frame + 1, 1);
  expect_several_decoders ();
  bus = gst_element_get_bus (pipeline);
  message = gst_bus_pop_filtered (bus, GST_MESSAGE_ELEMENT);
  fail_unless (message && gst_message_has_name (message, "dlpack-damage"));
  stop ();
  damaged_frame = 0;
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_unchecked_fixture (tests, set_up, tear_down);
  tcase_add_test (tests, the_frames_and_the_counts_are_those_of_one_decoder);
  tcase_add_test (tests, decoders_wait_for_a_blocked_sink_and_give_way_to_a_seek_or_a_stop);
  tcase_add_test (tests, one_decoder_is_enough_for_far_keys_a_short_part_or_stated_surfaces);
  tcase_add_test (tests, it_leaves_the_engines_to_sources_that_open_later);
  tcase_add_test (tests,
                  a_failure_comes_after_the_frames_before_it_and_only_if_one_decoder_has_it_too);
  tcase_add_test (tests, a_failure_is_told_before_the_decoders_end);
  tcase_add_test (tests, damage_is_told_before_its_frame);
}

TEST_MAIN (TEST_BOTH, add_tests)
