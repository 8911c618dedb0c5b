/* dlpacktrack on generated objects.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "common/events.h"
#include "meta/annotations.h"
#include "meta/tensors.h"
#include "meta/weak.h"
#include "support.h"

#include <gst/analytics/analytics.h>
#include <gst/check/gstharness.h>
#include <gst/video/video.h>
#include <math.h>

#define VIDEO "video/x-raw(memory:CUDAMemory),format=NV12,width=1920,height=1080"
#define FRAME (GST_SECOND / 30)

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GstHarness, gst_harness_teardown)

static GstHarness *
start (const gchar *description)
{
  GstHarness *harness = gst_harness_new_parse (description);

  gst_harness_set_src_caps_str (harness, VIDEO);
  return harness;
}

/* It has no memory, so mapping it could not give a frame. */
static GstBuffer *
frame_at (guint number)
{
  GstBuffer *buffer = gst_buffer_new ();

  GST_BUFFER_PTS (buffer) = number * FRAME;
  return buffer;
}

static GstBuffer *
with_object (GstBuffer *buffer, const gchar *label, GdlRect box)
{
  gst_analytics_relation_meta_add_od_mtd (gst_buffer_add_analytics_relation_meta (buffer),
                                          g_quark_from_string (label), box.x, box.y, box.width,
                                          box.height, 0.9F, NULL);
  return buffer;
}

static GstBuffer *
with_weak_box (GstBuffer *buffer, GdlRect box)
{
  const GdlWeakBox weak = {.box = box, .label = g_intern_string ("car"), .score = 0.15F};

  gdl_weak_add (buffer, &weak, 1);
  return buffer;
}

static GstBuffer *
skipped (GstBuffer *buffer)
{
  gdl_buffer_add_mark (buffer, GDL_MARK_SKIPPED);
  gdl_buffer_set_missing (buffer, GDL_MISSING_BOXES);
  return buffer;
}

static GdlAnnotations *
run (GstHarness *harness, GstBuffer *buffer)
{
  g_autoptr (GstBuffer) output = gst_harness_push_and_pull (harness, buffer);
  GdlAnnotations *annotations = gdl_annotations_new ();

  gdl_annotations_read (annotations, output);
  return annotations;
}

static const GdlObject *
object_at (const GdlAnnotations *annotations, guint index)
{
  fail_unless (index < annotations->objects->len);
  fail_unless (g_array_index (annotations->objects, GdlObject, index).is_tracked);
  return &g_array_index (annotations->objects, GdlObject, index);
}

static guint
count_objects (GstHarness *harness, GstBuffer *buffer)
{
  g_autoptr (GdlAnnotations) found = run (harness, buffer);

  return found->objects->len;
}

/* The id of the frame's only object. */
static guint64
id_of (GstHarness *harness, GstBuffer *buffer)
{
  g_autoptr (GdlAnnotations) found = run (harness, buffer);

  fail_unless_equals_int (found->objects->len, 1);
  return object_at (found, 0)->track;
}

static guint64
id_of_car (GstHarness *harness, guint number, gint x)
{
  return id_of (harness, with_object (frame_at (number), "car", (GdlRect){x, 100, 60, 40}));
}

static GdlRect
shaken (GRand *random, GdlRect box)
{
  return (GdlRect){
      box.x + g_rand_int_range (random, -2, 3), box.y + g_rand_int_range (random, -2, 3),
      box.width + g_rand_int_range (random, -2, 3), box.height + g_rand_int_range (random, -2, 3)};
}

/* Two like objects meet at frame 40. The second is unseen while the first covers half of it. */
static void
cross (guint seed, guint every)
{
  g_autoptr (GstHarness) harness = start ("dlpacktrack");
  g_autoptr (GRand) random = g_rand_new_with_seed (seed);
  const gint speeds[] = {g_rand_int_range (random, 3, 9), -g_rand_int_range (random, 3, 9)};
  const gint climb = g_rand_int_range (random, -4, 5);

  for (gint number = 0; number < 80; number += (gint)every) {
    const gint time = number - 40;
    const GdlRect first = {900 + speeds[0] * time, 500, 60, 120};
    const GdlRect second = {900 + speeds[1] * time, 500 + climb * time, 60, 120};
    GstBuffer *buffer = with_object (frame_at (number), "person", shaken (random, first));
    g_autoptr (GdlAnnotations) found = NULL;

    if (ABS (first.x - second.x) > 30)
      with_object (buffer, "person", shaken (random, second));
    found = run (harness, buffer);
    /* From two boxes straight to one that fits both, nothing says which is in front. */
    if (time == 0 && (speeds[0] - speeds[1]) * every > 30)
      continue;
    for (guint i = 0; i < found->objects->len; i++)
      fail_unless (object_at (found, i)->track == i + 1, "seed %u, frame %d", seed, number);
  }
}

/* A bar of 300 by 30, in the form that detectors give: with a rotation below a quarter turn. */
static GstBuffer *
with_bar (GstBuffer *buffer, gint x, gint y, gdouble rotation)
{
  const gint quarters = (gint)floor (rotation / G_PI_2);
  const gint width = quarters % 2 ? 30 : 300, height = 330 - width;

  gst_analytics_relation_meta_add_oriented_od_mtd (
      gst_buffer_add_analytics_relation_meta (buffer), g_quark_from_string ("ship"), x - width / 2,
      y - height / 2, width, height, (gfloat)(rotation - quarters * G_PI_2), 0.9F, NULL);
  return buffer;
}

GST_START_TEST (bars_that_differ_only_in_rotation_keep_their_ids_as_they_turn)
{
  g_autoptr (GstHarness) harness = start ("dlpacktrack");

  for (gint n = 0; n < 200; n++) {
    const gdouble turns[] = {0.04 * n, 0.04 * n + 0.7};
    const gint front = n % 3 == 1;
    g_autoptr (GdlAnnotations) found =
        run (harness,
             with_bar (with_bar (frame_at (n), 500, 500, turns[front]), 500, 500, turns[!front]));

    fail_unless_equals_uint64 (object_at (found, front)->track, 1);
    fail_unless_equals_uint64 (object_at (found, !front)->track, 2);
  }
}
GST_END_TEST

GST_START_TEST (a_carried_bar_goes_on_turning)
{
  g_autoptr (GstHarness) harness = start ("dlpacktrack");

  for (gint n = 0; n < 120; n++) {
    g_autoptr (GdlAnnotations) found =
        run (harness, n % 4 ? skipped (frame_at (n)) : with_bar (frame_at (n), 500, 500, 0.03 * n));
    const GdlObject *bar = object_at (found, 0);
    const gdouble rotation = bar->rotation + (bar->box.width == 30 ? G_PI_2 : 0);

    fail_unless_equals_uint64 (bar->track, 1);
    fail_unless (n < 40 || fabs (remainder (rotation - 0.03 * n, G_PI)) < 0.01, "frame %d", n);
  }
}
GST_END_TEST

GST_START_TEST (crossing_objects_keep_their_ids)
{
  for (guint seed = 0; seed < 50; seed++) {
    cross (seed, 1);
    cross (seed, 4);
  }
}
GST_END_TEST

GST_START_TEST (a_number_out_of_range_is_a_warning_only_while_it_runs)
{
  g_autoptr (GstElement) tracker =
      gst_object_ref_sink (gst_element_factory_make ("dlpacktrack", NULL));
  g_autoptr (GstBus) bus = gst_bus_new ();
  g_autoptr (GstMessage) warning = NULL;
  g_autoptr (GError) error = NULL;
  gdouble kept;

  gst_element_set_bus (tracker, bus);
  gst_element_set_state (tracker, GST_STATE_PLAYING);
  g_object_set (tracker, "max-lost", 2.0, NULL);
  g_object_set (tracker, "max-lost", -1.0, NULL);
  g_object_get (tracker, "max-lost", &kept, NULL);
  assert_equals_float (kept, 2);
  warning = gst_bus_pop_filtered (bus, GST_MESSAGE_WARNING | GST_MESSAGE_ERROR);
  fail_unless (warning && GST_MESSAGE_TYPE (warning) == GST_MESSAGE_WARNING);
  gst_message_parse_warning (warning, &error, NULL);
  assert_error_mentions (error, "max-lost is -1. Give a number from 0 to 600.");

  gst_element_set_state (tracker, GST_STATE_READY);
  g_object_set (tracker, "max-lost", -1.0, NULL);
  assert_equals_int (gst_element_set_state (tracker, GST_STATE_PAUSED), GST_STATE_CHANGE_FAILURE);
  g_object_set (tracker, "max-lost", 3.0, NULL);
  assert_equals_int (gst_element_set_state (tracker, GST_STATE_PAUSED), GST_STATE_CHANGE_SUCCESS);
  gst_element_set_state (tracker, GST_STATE_NULL);
  gst_bus_set_flushing (bus, TRUE);
}
GST_END_TEST

GST_START_TEST (a_hidden_object_keeps_its_id_for_max_lost)
{
  g_autoptr (GstHarness) harness = start ("dlpacktrack max-lost=1");

  for (gint number = 0; number < 140; number++) {
    /* It moves on by more than its width meanwhile. */
    if ((number >= 30 && number < 55) || (number >= 80 && number < 120)) {
      fail_unless_equals_int (count_objects (harness, frame_at (number)), 0);
    } else {
      fail_unless_equals_int (id_of_car (harness, number, 5 * number), number < 120 ? 1 : 2);
    }
  }
}
GST_END_TEST

/* The car turns back while it is half hidden, which no prediction could know. */
static guint64
id_after_turning (gboolean has_weak_boxes)
{
  g_autoptr (GstHarness) harness = start ("dlpacktrack");

  for (gint number = 0; number < 20; number++)
    id_of_car (harness, number, 400 + 3 * number);
  for (gint number = 20; number < 45; number++) {
    GstBuffer *buffer = frame_at (number);

    if (has_weak_boxes)
      with_weak_box (buffer, (GdlRect){460 - 3 * (number - 20), 100, 60, 40});
    fail_unless_equals_int (count_objects (harness, buffer), 0);
  }
  return id_of_car (harness, 45, 385);
}

GST_START_TEST (weak_boxes_continue_tracks_and_begin_none)
{
  g_autoptr (GstHarness) harness = start ("dlpacktrack");

  fail_unless_equals_int (id_after_turning (TRUE), 1);
  fail_unless_equals_int (id_after_turning (FALSE), 2);

  count_objects (harness, with_weak_box (frame_at (0), (GdlRect){900, 100, 60, 40}));
  fail_unless_equals_int (id_of_car (harness, 1, 0), 1);
  count_objects (harness, with_weak_box (frame_at (2), (GdlRect){0, 100, 60, 40}));
  fail_unless_equals_int (count_objects (harness, skipped (frame_at (3))), 0);
}
GST_END_TEST

GST_START_TEST (boxes_are_carried_through_skipped_frames_and_clipped)
{
  g_autoptr (GstHarness) harness = start ("dlpacktrack");

  /* Between two looks it moves by most of its width, and it leaves the frame at number 100. */
  for (gint number = 0; number < 100; number++) {
    const gint x = 920 + 10 * number;
    g_autoptr (GdlAnnotations) found = NULL;

    if (number % 5 == 0 && number < 95) {
      fail_unless_equals_int (id_of_car (harness, number, x), 1);
      continue;
    }
    found = run (harness, skipped (frame_at (number)));
    fail_if (found->inferred);
    fail_unless_equals_int (object_at (found, 0)->track, 1);
    fail_unless_equals_string (object_at (found, 0)->label, "car");
    fail_unless (number < 20 || ABS (object_at (found, 0)->box.x - x) <= 2);
    fail_unless (object_at (found, 0)->box.x + object_at (found, 0)->box.width <= 1920);
  }
  fail_unless_equals_int (count_objects (harness, skipped (frame_at (102))), 0);
}
GST_END_TEST

GST_START_TEST (time_counts_and_not_frames)
{
  g_autoptr (GstHarness) harness = start ("dlpacktrack");
  GstBuffer *untimed = with_object (gst_buffer_new (), "car", (GdlRect){808, 100, 60, 40});

  for (gint number = 0; number < 20; number++)
    id_of_car (harness, number, 8 * number);
  /* The frames between were dropped, so nobody has missed the car. */
  fail_unless_equals_int (id_of_car (harness, 100, 800), 1);
  fail_unless_equals_int (id_of (harness, untimed), 1);
  fail_unless_equals_int (id_of_car (harness, 0, 816), 1);
}
GST_END_TEST

/* A car stands there before and after @seconds in which no frame came. */
static guint64
id_after_gap (guint seconds, GstEvent *event, GstBufferFlags flags)
{
  g_autoptr (GstHarness) harness = start ("dlpacktrack max-lost=2");
  GstBuffer *after = with_object (frame_at (30 * seconds), "car", (GdlRect){800, 100, 60, 40});

  id_of_car (harness, 0, 800);
  gst_harness_push_event (harness, gst_event_new_gap (0, seconds * GST_SECOND));
  if (event)
    gst_harness_push_event (harness, event);
  GST_BUFFER_FLAG_SET (after, flags);
  return id_of (harness, after);
}

GST_START_TEST (objects_are_hidden_while_a_camera_is_down)
{
  fail_unless_equals_int (id_after_gap (5, NULL, 0), 1);
  fail_unless_equals_int (id_after_gap (1, NULL, GST_BUFFER_FLAG_DISCONT), 1);
  fail_unless_equals_int (id_after_gap (5, NULL, GST_BUFFER_FLAG_DISCONT), 2);
  fail_unless_equals_int (id_after_gap (5, gdl_event_new_dropped (1), 0), 2);
}
GST_END_TEST

GST_START_TEST (the_rate_of_playback_changes_nothing)
{
  const gdouble rates[] = {0.3, 1, 3};

  for (gsize i = 0; i < G_N_ELEMENTS (rates); i++) {
    g_autoptr (GstHarness) harness = start ("dlpacktrack max-lost=1");
    GstSegment segment;

    gst_segment_init (&segment, GST_FORMAT_TIME);
    segment.rate = rates[i];
    gst_harness_push_event (harness, gst_event_new_segment (&segment));
    id_of_car (harness, 0, 800);
    count_objects (harness, frame_at (1));
    fail_unless_equals_int (id_of_car (harness, 30, 800), 1);
    count_objects (harness, frame_at (31));
    fail_unless_equals_int (id_of_car (harness, 61, 800), 2);
  }
}
GST_END_TEST

GST_START_TEST (a_label_may_change_only_where_the_box_stays)
{
  g_autoptr (GstHarness) harness = start ("dlpacktrack");

  id_of_car (harness, 0, 100);
  fail_unless_equals_int (
      id_of (harness, with_object (frame_at (1), "truck", (GdlRect){101, 100, 60, 40})), 1);
  fail_unless_equals_int (
      id_of (harness, with_object (frame_at (2), "person", (GdlRect){110, 100, 30, 40})), 2);
}
GST_END_TEST

GST_START_TEST (tracks_end_with_a_flush_or_a_stream_and_follow_a_new_size)
{
  g_autoptr (GstHarness) harness = start ("dlpacktrack");
  GstSegment segment;

  fail_unless_equals_int (id_of_car (harness, 0, 800), 1);
  gst_segment_init (&segment, GST_FORMAT_TIME);
  gst_harness_push_event (harness, gst_event_new_flush_start ());
  gst_harness_push_event (harness, gst_event_new_flush_stop (TRUE));
  gst_harness_push_event (harness, gst_event_new_segment (&segment));
  fail_unless_equals_int (id_of_car (harness, 1, 800), 2);
  gst_harness_push_event (harness, gst_event_new_stream_start ("another"));
  fail_unless_equals_int (id_of_car (harness, 2, 800), 3);

  gst_harness_set_src_caps_str (harness, "video/x-raw,format=RGB,width=960,height=540");
  fail_unless_equals_int (
      id_of (harness, with_object (frame_at (3), "car", (GdlRect){400, 50, 30, 20})), 3);
}
GST_END_TEST

GST_START_TEST (ids_begin_again_only_with_the_pipeline)
{
  g_autoptr (GstHarness) harness = start ("dlpacktrack name=tracker");
  g_autoptr (GstElement) tracker = gst_bin_get_by_name (GST_BIN (harness->element), "tracker");
  GstElement *const restarted[] = {tracker, harness->element};

  fail_unless_equals_int (id_of_car (harness, 0, 800), 1);
  for (gint i = 0; i < 2; i++) {
    gst_element_set_state (restarted[i], GST_STATE_READY);
    gst_element_set_state (restarted[i], GST_STATE_PLAYING);
    gst_harness_push_event (harness, gst_event_new_stream_start (i ? "third" : "second"));
    gst_harness_set_src_caps_str (harness, VIDEO);
    fail_unless_equals_int (id_of_car (harness, 0, 800), 2 - i);
  }
}
GST_END_TEST

GST_START_TEST (ids_keep_clear_of_an_applications_own)
{
  g_autoptr (GstHarness) harness = start ("dlpacktrack");
  GstBuffer *buffer = with_object (frame_at (0), "car", (GdlRect){1, 2, 60, 40});

  gst_analytics_relation_meta_add_tracking_mtd (gst_buffer_get_analytics_relation_meta (buffer), 1,
                                                0, &(GstAnalyticsMtd){0});
  fail_unless_equals_uint64 (id_of (harness, buffer), 1000000001);
}
GST_END_TEST

GST_START_TEST (a_shared_buffer_keeps_its_detections_and_its_memory)
{
  g_autoptr (GstHarness) harness = start ("dlpacktrack");
  g_autoptr (GstBuffer) shared = with_object (frame_at (4), "car", (GdlRect){1, 2, 60, 40});
  g_autoptr (GstBuffer) output = NULL;
  GstAnalyticsMtd track;
  GstClockTime first_seen, last_seen;
  gpointer state = NULL;
  gboolean lost;
  guint64 id;

  id_of (harness, with_object (frame_at (3), "car", (GdlRect){1, 2, 60, 40}));
  gst_buffer_append_memory (shared, gst_allocator_alloc (NULL, 16, NULL));
  output = gst_harness_push_and_pull (harness, gst_buffer_ref (shared));
  fail_unless (gst_buffer_peek_memory (output, 0) == gst_buffer_peek_memory (shared, 0));
  fail_unless_equals_int (
      gst_analytics_relation_get_length (gst_buffer_get_analytics_relation_meta (shared)), 1);

  /* As upstream's overlay finds it. */
  fail_unless (gst_analytics_relation_meta_get_direct_related (
      gst_buffer_get_analytics_relation_meta (output), 0, GST_ANALYTICS_REL_TYPE_RELATE_TO,
      gst_analytics_tracking_mtd_get_mtd_type (), &state, &track));
  gst_analytics_tracking_mtd_get_info (&track, &id, &first_seen, &last_seen, &lost);
  fail_unless (id == 1 && first_seen == 3 * FRAME && last_seen == 4 * FRAME && !lost);
}
GST_END_TEST

GST_START_TEST (a_crowd_with_absurd_boxes_among_it)
{
  g_autoptr (GstHarness) harness = start ("dlpacktrack ! dlpacktrack");
  const GdlRect absurd[] = {{5, 5, 0, 0}, {9, 9, -4, -4}, {G_MININT, G_MAXINT, G_MAXINT, G_MAXINT}};

  for (gint number = 0; number < 5; number++) {
    GstBuffer *buffer = frame_at (number);
    g_autoptr (GdlAnnotations) found = NULL;

    for (gint i = 0; i < 200; i++)
      with_object (buffer, "bee", (GdlRect){i % 20 * 15 + 2 * number, i / 20 * 15, 40, 40});
    for (gsize i = 0; i < G_N_ELEMENTS (absurd); i++)
      with_object (buffer, "bee", absurd[i]);
    found = run (harness, buffer);
    for (guint i = 0; i < 200; i++)
      fail_unless_equals_int (object_at (found, i)->track, i + 1);
  }
  fail_unless (count_objects (harness, skipped (frame_at (5))) >= 200);
}
GST_END_TEST

static GstPadProbeReturn
answer_context (GstPad *pad, GstPadProbeInfo *info, gpointer data)
{
  return GST_QUERY_TYPE (GST_PAD_PROBE_INFO_QUERY (info)) == GST_QUERY_CONTEXT
             ? GST_PAD_PROBE_HANDLED
             : GST_PAD_PROBE_OK;
}

GST_START_TEST (queries_and_gaps_pass_through)
{
  g_autoptr (GstHarness) harness = gst_harness_new ("dlpacktrack");
  g_autoptr (GstCaps) caps = gst_caps_from_string (VIDEO);
  g_autoptr (GstQuery) allocation = gst_query_new_allocation (caps, FALSE);
  g_autoptr (GstQuery) context = gst_query_new_context ("gst.cuda.context");
  g_autoptr (GstCaps) allowed = NULL;
  GstEvent *event;
  gboolean has_gap = FALSE;
  GstSegment segment;

  gst_segment_init (&segment, GST_FORMAT_TIME);
  gst_harness_push_event (harness, gst_event_new_segment (&segment));
  fail_unless (gst_harness_push_event (harness, gst_event_new_gap (0, FRAME)));
  for (; (event = gst_harness_try_pull_event (harness)); gst_event_unref (event))
    has_gap |= GST_EVENT_TYPE (event) == GST_EVENT_GAP;
  fail_unless (has_gap);

  gst_harness_set_sink_caps_str (harness, VIDEO);
  allowed = gst_pad_peer_query_caps (harness->srcpad, NULL);
  fail_unless (gst_caps_is_equal (allowed, caps));

  gst_harness_add_propose_allocation_meta (harness, GST_VIDEO_CROP_META_API_TYPE, NULL);
  fail_unless (gst_pad_peer_query (harness->srcpad, allocation));
  fail_unless (gst_query_find_allocation_meta (allocation, GST_VIDEO_CROP_META_API_TYPE, NULL));

  fail_if (gst_pad_peer_query (harness->srcpad, context));
  gst_pad_add_probe (harness->sinkpad, GST_PAD_PROBE_TYPE_QUERY_DOWNSTREAM, answer_context, NULL,
                     NULL);
  fail_unless (gst_pad_peer_query (harness->srcpad, context));
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_test (tests, bars_that_differ_only_in_rotation_keep_their_ids_as_they_turn);
  tcase_add_test (tests, a_carried_bar_goes_on_turning);
  tcase_add_test (tests, crossing_objects_keep_their_ids);
  tcase_add_test (tests, a_number_out_of_range_is_a_warning_only_while_it_runs);
  tcase_add_test (tests, a_hidden_object_keeps_its_id_for_max_lost);
  tcase_add_test (tests, weak_boxes_continue_tracks_and_begin_none);
  tcase_add_test (tests, boxes_are_carried_through_skipped_frames_and_clipped);
  tcase_add_test (tests, time_counts_and_not_frames);
  tcase_add_test (tests, objects_are_hidden_while_a_camera_is_down);
  tcase_add_test (tests, the_rate_of_playback_changes_nothing);
  tcase_add_test (tests, a_label_may_change_only_where_the_box_stays);
  tcase_add_test (tests, tracks_end_with_a_flush_or_a_stream_and_follow_a_new_size);
  tcase_add_test (tests, ids_begin_again_only_with_the_pipeline);
  tcase_add_test (tests, ids_keep_clear_of_an_applications_own);
  tcase_add_test (tests, a_shared_buffer_keeps_its_detections_and_its_memory);
  tcase_add_test (tests, a_crowd_with_absurd_boxes_among_it);
  tcase_add_test (tests, queries_and_gaps_pass_through);
}

TEST_MAIN (TEST_CPU, add_tests)
