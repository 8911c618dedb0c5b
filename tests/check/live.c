/* Live sources under an application's control, and the arithmetic of their timestamps.
 *
 * The camera is MPEG-TS over UDP on loopback, which needs no server.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "support.h"

#include "common/events.h"
#include "urisrc/live/live-output.h"
#include "urisrc/live/pacer.h"

#include <arpa/inet.h>
#include <gst/app/gstappsink.h>
#include <sys/socket.h>
#include <unistd.h>

#define INTERVAL (40 * GST_MSECOND)
#define PATIENCE (60 * GST_SECOND)

static GstElement *camera;
static GstElement *pipeline;
static GstElement *source;
static GstElement *sink;
static GstClockTime last_time;

static guint
find_free_port (void)
{
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl (INADDR_LOOPBACK)};
  socklen_t size = sizeof address;
  const gint probe = socket (AF_INET, SOCK_DGRAM, 0);

  g_assert (probe >= 0);
  fail_if (bind (probe, (struct sockaddr *)&address, size));
  fail_if (getsockname (probe, (struct sockaddr *)&address, &size));
  close (probe);
  return ntohs (address.sin_port);
}

static void
set_up (void)
{
  const guint port = find_free_port ();
  g_autofree gchar *uri = g_strdup_printf ("udp://127.0.0.1:%u", port);
  g_autofree gchar *sender = g_strdup_printf (
      "videotestsrc is-live=true ! video/x-raw,format=I420,width=160,height=144,framerate=100/1 "
      "! x264enc tune=zerolatency speed-preset=ultrafast key-int-max=5 threads=1 ! mpegtsmux "
      "alignment=7 ! udpsink host=127.0.0.1 port=%u bind-address=127.0.0.1 sync=false",
      port);

  camera = gst_parse_launch (sender, NULL);
  pipeline = gst_parse_launch ("dlpackurisrc name=source ! appsink name=sink", NULL);
  source = gst_bin_get_by_name (GST_BIN (pipeline), "source");
  sink = gst_bin_get_by_name (GST_BIN (pipeline), "sink");
  g_object_set (source, "uri", uri, "device", gdl_device_get_name (test_device ()), NULL);
  last_time = 0;
}

static void
tear_down (void)
{
  gst_clear_object (&sink);
  gst_clear_object (&source);
  gst_clear_object (&pipeline);
  gst_clear_object (&camera);
}

static void
stop_both (void)
{
  gst_element_set_state (pipeline, GST_STATE_NULL);
  gst_element_set_state (camera, GST_STATE_NULL);
}

static void
play (void)
{
  gst_element_set_state (pipeline, GST_STATE_PLAYING);
  assert_equals_int (gst_element_get_state (pipeline, NULL, NULL, PATIENCE),
                     GST_STATE_CHANGE_SUCCESS);
}

static void
expect_frames (guint count)
{
  g_autoptr (GstCaps) unix_time = gst_caps_new_empty_simple ("timestamp/x-unix");

  for (guint i = 0; i < count; i++) {
    g_autoptr (GstSample) sample = gst_app_sink_try_pull_sample (GST_APP_SINK (sink), PATIENCE);

    fail_unless (sample != NULL);
    GstBuffer *frame = gst_sample_get_buffer (sample);
    fail_unless (GST_BUFFER_PTS (frame) > last_time);
    fail_unless (gst_buffer_get_reference_timestamp_meta (frame, unix_time) != NULL);
    last_time = GST_BUFFER_PTS (frame);
  }
}

static void
wait_for_state (const gchar *state)
{
  g_autoptr (GstBus) bus = gst_element_get_bus (pipeline);

  for (gboolean found = FALSE; !found;) {
    g_autoptr (GstMessage) message =
        gst_bus_timed_pop_filtered (bus, PATIENCE, GST_MESSAGE_ELEMENT);

    fail_unless (message != NULL, "the source never was %s", state);
    found =
        !g_strcmp0 (gst_structure_get_string (gst_message_get_structure (message), "state"), state);
  }
}

GST_START_TEST (it_plays_before_its_camera_and_through_an_outage)
{
  g_autoptr (GstQuery) latency = gst_query_new_latency ();
  g_autoptr (GstPad) output = gst_element_get_static_pad (source, "src");
  GstClockTime least;
  gboolean is_live;

  g_object_set (source, "stall-timeout", 0.3, "latency", 70, NULL);
  assert_equals_int (gst_element_set_state (pipeline, GST_STATE_PAUSED),
                     GST_STATE_CHANGE_NO_PREROLL);
  play ();
  fail_unless (gst_pad_query (output, latency));
  gst_query_parse_latency (latency, &is_live, &least, NULL);
  fail_unless (is_live);
  assert_equals_uint64 (least, 70 * GST_MSECOND);

  gst_element_set_state (camera, GST_STATE_PLAYING);
  expect_frames (3);
  gst_element_set_state (camera, GST_STATE_NULL);
  wait_for_state ("reconnecting");
  gst_element_set_state (camera, GST_STATE_PLAYING);
  wait_for_state ("streaming");
  expect_frames (20);
  stop_both ();
}
GST_END_TEST

GST_START_TEST (it_goes_on_after_a_pause_and_refuses_to_seek)
{
  g_object_set (source, "max-fps", 30.0, NULL);
  gst_element_set_state (camera, GST_STATE_PLAYING);
  for (guint i = 0; i < 3; i++) {
    play ();
    expect_frames (2);
    fail_if (gst_element_seek_simple (sink, GST_FORMAT_TIME, GST_SEEK_FLAG_FLUSH, 0));
    gst_element_set_state (pipeline, GST_STATE_PAUSED);
    g_usleep (50 * G_TIME_SPAN_MILLISECOND);
  }
  stop_both ();
}
GST_END_TEST

static guint64
get_drops (void)
{
  g_autoptr (GstStructure) stats = NULL;
  guint64 drops = 0;

  g_object_get (source, "stats", &stats, NULL);
  gst_structure_get_uint64 (stats, "drops", &drops);
  return drops;
}

/* It holds up the first frame until packets are being dropped. */
static GstPadProbeReturn
watch_drops (GstPad *pad, GstPadProbeInfo *info, gpointer user_data)
{
  _Atomic guint64 *told = user_data;

  if (GST_IS_EVENT (info->data)) {
    *told += gdl_event_get_dropped (info->data);
    return GST_PAD_PROBE_OK;
  }
  while (get_drops () == 0)
    g_usleep (10 * G_TIME_SPAN_MILLISECOND);
  return GST_PAD_PROBE_OK;
}

GST_START_TEST (every_drop_is_told_downstream)
{
  g_autoptr (GstPad) output = gst_element_get_static_pad (source, "src");
  _Atomic guint64 told = 0;

  gst_pad_add_probe (output, GST_PAD_PROBE_TYPE_DATA_DOWNSTREAM, watch_drops, (gpointer)&told,
                     NULL);
  /* With the first limit, the frame would be held up for longer than this test waits. */
  g_object_set (source, "max-lateness", 60.0, NULL);
  play ();
  g_object_set (source, "max-lateness", 0.2, NULL);
  gst_element_set_state (camera, GST_STATE_PLAYING);
  expect_frames (2);
  fail_unless (told > 0);

  gst_element_send_event (pipeline, gst_event_new_eos ());
  for (GstSample *sample; (sample = gst_app_sink_try_pull_sample (GST_APP_SINK (sink), PATIENCE));)
    gst_sample_unref (sample);
  fail_unless (gst_app_sink_is_eos (GST_APP_SINK (sink)));
  assert_equals_uint64 (told, get_drops ());
  stop_both ();
}
GST_END_TEST

GST_START_TEST (a_running_source_keeps_its_properties)
{
  g_autoptr (GstBus) bus = gst_element_get_bus (pipeline);
  gdouble max_fps;

  play ();
  g_object_set (source, "max-fps", 2.0, NULL);
  g_object_get (source, "max-fps", &max_fps, NULL);
  assert_equals_float (max_fps, 0);

  g_autoptr (GstMessage) warning = gst_bus_pop_filtered (bus, GST_MESSAGE_WARNING);
  fail_unless (warning != NULL);
  stop_both ();
}
GST_END_TEST

GST_START_TEST (it_can_be_stopped_at_any_moment)
{
  g_autoptr (GstBus) bus = gst_element_get_bus (pipeline);

  gst_element_set_state (camera, GST_STATE_PLAYING);
  for (gulong i = 0; i < 16; i++) {
    gst_element_set_state (pipeline, GST_STATE_PLAYING);
    g_usleep (i * i * 400);
    gst_element_set_state (pipeline, GST_STATE_READY);
  }
  fail_if (gst_bus_pop_filtered (bus, GST_MESSAGE_ERROR));
  stop_both ();
}
GST_END_TEST

/* Eight hours of a camera whose clock is @drift fast, behind a network that adds up to 30 ms. */
static void
check_drift (gdouble drift)
{
  g_autoptr (GRand) random = g_rand_new_with_seed (1);
  GdlTimeline timeline = {0};
  GstClockTime previous = 0;
  GstClockTimeDiff worst = 0;
  guint uneven = 0;

  for (guint64 i = 0; i < G_GUINT64_CONSTANT (8) * 3600 * 25; i++) {
    const GstClockTime captured =
        GST_SECOND + (GstClockTime)((gdouble)(i * INTERVAL) / (1 + drift));
    const GstClockTime arrival = captured + g_rand_int_range (random, 0, 30) * GST_MSECOND;
    const GstClockTime time = gdl_timeline_place (&timeline, i * INTERVAL, arrival);

    worst = MAX (worst, ABS (GST_CLOCK_DIFF (captured, time)));
    uneven += time - previous != INTERVAL;
    previous = time;
  }
  fail_unless (worst <= (GstClockTimeDiff)(30 * GST_MSECOND));
  fail_unless (uneven < 1000, "%u intervals are not the camera's", uneven);
}

GST_START_TEST (timestamps_follow_a_drifting_clock_overnight)
{
  check_drift (2e-4);
  check_drift (-2e-4);
}
GST_END_TEST

/* Wherever it falls in the window. */
GST_START_TEST (frames_that_a_network_held_back_keep_their_times)
{
  const guint64 n_held = 4 * GST_SECOND / INTERVAL;

  for (guint64 first = 1; first < n_held; first++) {
    GdlTimeline timeline = {0};

    for (guint64 i = 0; i < 3 * n_held; i++) {
      const GstClockTime arrival =
          GST_SECOND + (i < first ? i : MAX (i, first + n_held)) * INTERVAL;

      assert_equals_uint64 (gdl_timeline_place (&timeline, i * INTERVAL, arrival),
                            GST_SECOND + i * INTERVAL);
    }
  }
}
GST_END_TEST

GST_START_TEST (timestamps_only_increase)
{
  GdlTimeline timeline = {0};
  GstClockTime now = 10 * GST_SECOND;

  /* A server begins with two seconds of the past, at once. They must not reach into the future. */
  for (guint i = 0; i < 50; i++)
    assert_equals_uint64 (gdl_timeline_place (&timeline, i * INTERVAL, now), now + i * GST_MSECOND);
  now += 2 * INTERVAL;
  assert_equals_uint64 (gdl_timeline_place (&timeline, 51 * INTERVAL, now), now);
  now += INTERVAL;
  assert_equals_uint64 (gdl_timeline_place (&timeline, 0, now), now);
  now += INTERVAL;
  assert_equals_uint64 (gdl_timeline_place (&timeline, 3600 * GST_SECOND, now), now);
  now += INTERVAL;
  assert_equals_uint64 (gdl_timeline_place (&timeline, GST_CLOCK_TIME_NONE, now), now);
  now += 60 * GST_SECOND;
  gdl_timeline_break (&timeline);
  assert_equals_uint64 (gdl_timeline_place (&timeline, 3601 * GST_SECOND, now), now);
}
GST_END_TEST

/* Eight hours of segments of @length seconds, from a server whose clock is @drift fast. */
static void
check_pacer (guint length, gdouble drift)
{
  g_autoptr (GRand) random = g_rand_new_with_seed (1);
  g_autoptr (GstBuffer) packet = gst_buffer_new ();
  GdlPacer *pacer = &(GdlPacer){0};
  const gint64 span = length * G_TIME_SPAN_SECOND;
  gint64 now = 1, due = 0;

  GST_BUFFER_DTS (packet) = 0;
  for (guint segment = 0; segment < 8 * 3600 / length; segment++) {
    /* Three are there at the start, and each further one is found up to half its length late. */
    if (segment >= 3) {
      const gint64 before = now;

      now = (gint64)((gdouble)((segment - 2) * span) / (1 + drift)) +
            g_rand_int_range (random, 0, (gint32)span / 2);
      fail_unless (now < gdl_pacer_get_deadline (pacer, before));
    }
    for (guint i = 0; i < 25 * length; i++, GST_BUFFER_DTS (packet) += INTERVAL) {
      const gint64 previous = due;

      due = gdl_pacer_schedule (pacer, packet, now);
      if (previous && due - previous < (gint64)GST_TIME_AS_USECONDS (INTERVAL) * 9 / 10)
        ck_abort_msg ("the packets of segment %u come in a burst", segment);
    }
    fail_unless (due - now < 8 * span);
  }
  gdl_pacer_clear (pacer);
}

GST_START_TEST (a_playlist_is_played_evenly_and_stays_recent_overnight)
{
  check_pacer (2, 1e-3);
  check_pacer (10, -1e-3);
}
GST_END_TEST

GST_START_TEST (a_segment_that_is_passed_over_is_counted)
{
  g_autoptr (GstBuffer) packet = gst_buffer_new ();
  GdlPacer *pacer = &(GdlPacer){0};

  GST_BUFFER_DTS (packet) = 3600 * GST_SECOND;
  GST_BUFFER_DURATION (packet) = INTERVAL;
  assert_equals_int (gdl_pacer_count_missing (pacer, packet), 0);
  gdl_pacer_schedule (pacer, packet, 1);
  GST_BUFFER_DTS (packet) += INTERVAL;
  assert_equals_int (gdl_pacer_count_missing (pacer, packet), 0);
  GST_BUFFER_DTS (packet) += 2 * GST_SECOND;
  assert_equals_int (gdl_pacer_count_missing (pacer, packet), 50);
  gdl_pacer_clear (pacer);
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  TCase *timing = tcase_create ("timing");

  tcase_add_checked_fixture (tests, set_up, tear_down);
  tcase_add_test (tests, it_plays_before_its_camera_and_through_an_outage);
  tcase_add_test (tests, it_goes_on_after_a_pause_and_refuses_to_seek);
  tcase_add_test (tests, every_drop_is_told_downstream);
  tcase_add_test (tests, a_running_source_keeps_its_properties);
  tcase_add_test (tests, it_can_be_stopped_at_any_moment);
  suite_add_tcase (suite, timing);
  tcase_add_test (timing, timestamps_follow_a_drifting_clock_overnight);
  tcase_add_test (timing, timestamps_only_increase);
  tcase_add_test (timing, frames_that_a_network_held_back_keep_their_times);
  tcase_add_test (timing, a_playlist_is_played_evenly_and_stays_recent_overnight);
  tcase_add_test (timing, a_segment_that_is_passed_over_is_counted);
}

TEST_MAIN (TEST_BOTH, add_tests)
