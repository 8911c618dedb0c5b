/* dlpackjson: the text of its lines, its negotiation and its events.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "common/events.h"
#include "meta/tensors.h"
#include "support.h"

#include <glib/gstdio.h>
#include <gst/analytics/analytics.h>
#include <gst/app/app.h>
#include <gst/check/gstharness.h>
#include <gst/video/video.h>
#include <json-glib/json-glib.h>
#include <math.h>

#define VIDEO "video/x-raw,format=NV12,width=640,height=360,framerate=30/1"
#define CUDA_VIDEO "video/x-raw(memory:CUDAMemory),format=NV12,width=640,height=360"

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GstHarness, gst_harness_teardown)

static GstHarness *
start (const gchar *caps)
{
  g_autoptr (GstElement) element =
      gst_object_ref_sink (gst_element_factory_make ("dlpackjson", "results"));
  GstHarness *harness = gst_harness_new_with_element (element, "sink", "src");

  if (caps)
    gst_harness_set_src_caps_str (harness, caps);
  return harness;
}

/* The buffers of these tests have no memory, so mapping one could not give a frame. */
static gchar *
line_of (GstHarness *harness, GstBuffer *buffer)
{
  g_autoptr (GstBuffer) line = gst_harness_push_and_pull (harness, buffer);
  const gsize size = gst_buffer_get_size (line);
  gchar *text = g_malloc0 (size + 1);

  gst_buffer_extract (line, 0, text, size);
  return text;
}

static void
assert_line_has (GstHarness *harness, GstBuffer *buffer, const gchar *words)
{
  g_autofree gchar *line = line_of (harness, buffer);

  fail_unless (strstr (line, words), "expected %s in %s", words, line);
}

static guint
add_object (GstBuffer *buffer, const gchar *label, gfloat score, GdlRect box, gfloat rotation)
{
  GstAnalyticsODMtd object;

  gst_analytics_relation_meta_add_oriented_od_mtd (gst_buffer_add_analytics_relation_meta (buffer),
                                                   g_quark_from_string (label), box.x, box.y,
                                                   box.width, box.height, rotation, score, &object);
  return object.id;
}

static guint
add_class (GstBuffer *buffer, const gchar *label, gfloat score)
{
  GstAnalyticsClsMtd found;

  gst_analytics_relation_meta_add_one_cls_mtd (gst_buffer_add_analytics_relation_meta (buffer),
                                               score, g_quark_from_string (label), &found);
  return found.id;
}

GST_START_TEST (a_line_has_every_field)
{
  g_autoptr (GstHarness) harness = start (CUDA_VIDEO);
  GstBuffer *buffer = gst_buffer_new ();
  const guint bottle = add_object (buffer, "bottle", 0.92F, (GdlRect){509, 106, 62, 212}, 0);
  const guint ship = add_object (buffer, "ship", 1, (GdlRect){-4, 2, 30, 10}, -0.5F);
  GstAnalyticsRelationMeta *meta = gst_buffer_get_analytics_relation_meta (buffer);
  GstAnalyticsTrackingMtd track;
  g_autofree gchar *line = NULL;

  add_class (buffer, "lab coat", 0.123456F);
  gst_analytics_relation_meta_set_relation (meta, GST_ANALYTICS_REL_TYPE_IS_PART_OF,
                                            add_class (buffer, "ferry", 0.00002F), ship);
  gst_analytics_relation_meta_set_relation (meta, GST_ANALYTICS_REL_TYPE_CONTAIN, bottle,
                                            add_class (buffer, "water", 0.71F));
  gst_analytics_relation_meta_add_tracking_mtd (meta, G_MAXUINT64, 0, &track);
  gst_analytics_relation_meta_set_relation (meta, GST_ANALYTICS_REL_TYPE_RELATE_TO, bottle,
                                            track.id);
  GST_BUFFER_PTS (buffer) = 40 * GST_MSECOND;
  line = line_of (harness, buffer);
  g_strdelimit (line, "\"", '\'');
  assert_equals_string (
      line, "{'stream':'results','frame':0,'pts_ns':40000000,'width':640,'height':360,"
            "'inferred':true,'objects':[{'label':'bottle','score':0.92,'box':[509,106,62,212],"
            "'track':18446744073709551615,'classes':[{'label':'water','score':0.71}]},"
            "{'label':'ship','score':1,'box':[-4,2,30,10],'rotation':-0.5,"
            "'classes':[{'label':'ferry','score':2e-05}]}],"
            "'classes':[{'label':'lab coat','score':0.1235}]}\n");
}
GST_END_TEST

static GstBuffer *
buffer_with_tensor (const gchar *name)
{
  static gfloat value;
  const DLTensor tensor = {&value, {kDLCPU, 0}, 1, GDL_FLOAT32, (gint64[]){1}};
  GstMemory *memory = gst_dlpack_memory_new_wrapped (&tensor, 0, NULL, NULL, NULL, NULL);
  GstBuffer *buffer = gst_buffer_new ();

  fail_unless (gst_dlpack_buffer_add_tensor (buffer, name, memory, NULL));
  return buffer;
}

GST_START_TEST (a_line_counts_the_frames_dropped_since_the_one_before)
{
  g_autoptr (GstHarness) harness = start (VIDEO);

  fail_unless (gst_harness_push_event (harness, gdl_event_new_dropped (1)));
  assert_line_has (harness, gst_buffer_new (), "\"frame\":0,\"pts_ns\":null,\"dropped\":1,");
  assert_line_has (harness, gst_buffer_new (), "\"frame\":1,\"pts_ns\":null,\"width\"");
  fail_unless (gst_harness_push_event (harness, gdl_event_new_dropped (G_MAXUINT32)));
  fail_unless (gst_harness_push_event (harness, gdl_event_new_dropped (3)));
  assert_line_has (harness, gst_buffer_new (), "\"dropped\":4294967298,");
}
GST_END_TEST

GST_START_TEST (inferred_says_whether_a_model_ran)
{
  g_autoptr (GstHarness) harness = start ("application/x-dlpack");
  GstBuffer *nothing_found = gst_buffer_new (), *skipped = gst_buffer_new ();

  gst_buffer_add_analytics_relation_meta (nothing_found);
  add_object (skipped, "carried", 1, (GdlRect){1, 2, 3, 4}, 0);
  gdl_buffer_add_mark (skipped, GDL_MARK_SKIPPED);
  assert_line_has (harness, gst_buffer_new (),
                   "\"frame\":0,\"pts_ns\":null,\"width\":null,\"height\":null,"
                   "\"inferred\":false,\"objects\":[]}\n");
  assert_line_has (harness, nothing_found, "\"inferred\":true,\"objects\":[]}");
  assert_line_has (harness, skipped, "\"inferred\":false,\"objects\":[{\"label\":\"carried\"");
  assert_line_has (harness, buffer_with_tensor ("image"), "\"inferred\":false");
  assert_line_has (harness, buffer_with_tensor ("embedding"), "\"inferred\":true");
  assert_line_has (harness, gst_buffer_new (), "\"frame\":5,");
}
GST_END_TEST

GST_START_TEST (any_text_and_any_score_make_valid_json)
{
  g_autoptr (GstHarness) harness = start (VIDEO);
  GstBuffer *buffer = gst_buffer_new ();

  add_class (buffer, "\"a\\b\"\n\u2028猫\xff", NAN);
  add_class (buffer, NULL, INFINITY);
  assert_line_has (harness, buffer,
                   "[{\"label\":\"\\\"a\\\\b\\\"\\u000a\\u2028猫\ufffd\",\"score\":null},"
                   "{\"label\":\"\",\"score\":null}]}");
}
GST_END_TEST

GST_START_TEST (boxes_are_clipped_to_the_picture)
{
  g_autoptr (GstHarness) harness = start (VIDEO);

  for (gint cropped = 0; cropped < 2; cropped++) {
    GstBuffer *buffer = gst_buffer_new ();

    add_object (buffer, "outside", 1, (GdlRect){G_MAXINT, 0, G_MAXINT, 10}, 0);
    add_object (buffer, "edge", 1, (GdlRect){-10, 300, 50, 100}, 0);
    if (cropped) {
      GstVideoCropMeta *crop = gst_buffer_add_video_crop_meta (buffer);

      *crop = (GstVideoCropMeta){crop->meta, 8, 20, 640, 360};
    }
    assert_line_has (harness, buffer,
                     cropped ? ":[{\"label\":\"edge\",\"score\":1,\"box\":[0,280,32,80]}]"
                             : ":[{\"label\":\"edge\",\"score\":1,\"box\":[0,300,40,60]}]");
  }
}
GST_END_TEST

GST_START_TEST (the_property_beats_the_source_which_beats_the_name)
{
  g_autoptr (GstHarness) harness = start (VIDEO);
  GstStructure *named = gst_structure_new ("dlpack-stream", "name", G_TYPE_STRING, "door", NULL);

  assert_line_has (harness, gst_buffer_new (), "{\"stream\":\"results\",");
  gst_harness_push_event (harness,
                          gst_event_new_custom (GST_EVENT_CUSTOM_DOWNSTREAM_STICKY, named));
  assert_line_has (harness, gst_buffer_new (), "{\"stream\":\"door\",");
  g_object_set (harness->element, "stream-name", "cam \"1\"", NULL);
  assert_line_has (harness, gst_buffer_new (), "{\"stream\":\"cam \\\"1\\\"\",");
}
GST_END_TEST

GST_START_TEST (upstream_need_not_copy)
{
  g_autoptr (GstHarness) harness = start (VIDEO);
  g_autoptr (GstCaps) offered = gst_caps_from_string (VIDEO ";" CUDA_VIDEO ";audio/x-raw");
  g_autoptr (GstCaps) chosen = gst_pad_peer_query_caps (harness->srcpad, offered);
  g_autoptr (GstCaps) audio = gst_caps_from_string ("audio/x-raw");
  g_autoptr (GstCaps) video = gst_caps_from_string (VIDEO);
  g_autoptr (GstQuery) query = gst_query_new_allocation (video, TRUE);

  fail_unless (gst_caps_features_contains (gst_caps_get_features (chosen, 0), "memory:CUDAMemory"));
  fail_if (gst_pad_peer_query_accept_caps (harness->srcpad, audio));
  fail_unless (gst_pad_peer_query (harness->srcpad, query));
  fail_unless (gst_query_find_allocation_meta (query, GST_VIDEO_META_API_TYPE, NULL));
  fail_unless (gst_query_find_allocation_meta (query, GST_VIDEO_CROP_META_API_TYPE, NULL));
  assert_equals_int (gst_query_get_n_allocation_pools (query), 0);
}
GST_END_TEST

GST_START_TEST (a_gap_passes_before_caps)
{
  const GstEventType expected[] = {GST_EVENT_STREAM_START, GST_EVENT_CAPS, GST_EVENT_SEGMENT,
                                   GST_EVENT_GAP};
  g_autoptr (GstHarness) harness = start (NULL);
  GstSegment segment;

  gst_segment_init (&segment, GST_FORMAT_TIME);
  fail_unless (gst_harness_push_event (harness, gst_event_new_segment (&segment)));
  fail_unless (gst_harness_push_event (harness, gst_event_new_gap (0, GST_SECOND)));
  for (gsize i = 0; i < G_N_ELEMENTS (expected); i++) {
    g_autoptr (GstEvent) event = gst_harness_try_pull_event (harness);

    fail_unless (event && GST_EVENT_TYPE (event) == expected[i]);
  }
}
GST_END_TEST

#define N_STREAMS 16
#define N_FRAMES 10
#define N_OBJECTS 400 /* which makes lines of 20 kB */

/* Feeds @pipeline's sources in turn. An appsrc's segment is in bytes, where file sinks seek. */
static void
feed_streams (GstElement *pipeline)
{
  for (guint i = 0; i < N_STREAMS * N_FRAMES; i++) {
    g_autofree gchar *name = g_strdup_printf ("source%u", i % N_STREAMS);
    g_autoptr (GstElement) source = gst_bin_get_by_name (GST_BIN (pipeline), name);
    GstBuffer *buffer = gst_buffer_new ();

    for (guint object = 0; object < N_OBJECTS; object++)
      add_object (buffer, "something", 0.5F, (GdlRect){10, 20, 30, 40}, 0);
    gst_app_src_push_buffer (GST_APP_SRC (source), buffer);
    if (i / N_STREAMS == N_FRAMES - 1)
      gst_app_src_end_of_stream (GST_APP_SRC (source));
  }
}

static void
assert_lines_whole (const gchar *path)
{
  g_autofree gchar *text = NULL;
  g_auto (GStrv) lines = NULL;
  guint n_frames[N_STREAMS] = {0};

  fail_unless (g_file_get_contents (path, &text, NULL, NULL));
  lines = g_strsplit (text, "\n", -1);
  assert_equals_int (g_strv_length (lines), N_STREAMS * N_FRAMES + 1);
  for (guint i = 0; i < N_STREAMS * N_FRAMES; i++) {
    g_autoptr (JsonNode) node = json_from_string (lines[i], NULL);
    JsonObject *line = json_node_get_object (node);
    const guint64 stream =
        g_ascii_strtoull (json_object_get_string_member (line, "stream"), NULL, 10);

    assert_equals_int (json_object_get_int_member (line, "frame"), n_frames[stream]);
    assert_equals_int (json_array_get_length (json_object_get_array_member (line, "objects")),
                       N_OBJECTS);
    n_frames[stream]++;
  }
}

GST_START_TEST (streams_meet_in_a_funnel)
{
  g_autofree gchar *path = NULL;
  const gint fd = g_file_open_tmp (NULL, &path, NULL);
  g_autoptr (GString) description = g_string_new ("funnel name=all ! ");
  g_autoptr (GstElement) pipeline = NULL;
  g_autoptr (GstMessage) end = NULL;

  if (__i__ == 0)
    g_string_append_printf (description, "fdsink fd=%d", fd);
  else
    g_string_append_printf (description, "filesink location=\"%s\"", path);
  for (guint i = 0; i < N_STREAMS; i++)
    g_string_append_printf (
        description, " appsrc name=source%u caps=" VIDEO " ! dlpackjson stream-name=%u ! all.", i,
        i);
  pipeline = gst_parse_launch (description->str, NULL);
  gst_element_set_state (pipeline, GST_STATE_PLAYING);
  feed_streams (pipeline);
  end = gst_bus_timed_pop_filtered (GST_ELEMENT_BUS (pipeline), 30 * GST_SECOND,
                                    GST_MESSAGE_EOS | GST_MESSAGE_ERROR);
  gst_element_set_state (pipeline, GST_STATE_NULL);
  fail_unless (end && GST_MESSAGE_TYPE (end) == GST_MESSAGE_EOS);
  assert_lines_whole (path);
  g_close (fd, NULL);
  g_unlink (path);
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_test (tests, a_line_has_every_field);
  tcase_add_test (tests, a_line_counts_the_frames_dropped_since_the_one_before);
  tcase_add_test (tests, inferred_says_whether_a_model_ran);
  tcase_add_test (tests, any_text_and_any_score_make_valid_json);
  tcase_add_test (tests, boxes_are_clipped_to_the_picture);
  tcase_add_test (tests, the_property_beats_the_source_which_beats_the_name);
  tcase_add_test (tests, upstream_need_not_copy);
  tcase_add_test (tests, a_gap_passes_before_caps);
  tcase_add_loop_test (tests, streams_meet_in_a_funnel, 0, 2);
}

TEST_MAIN (TEST_CPU, add_tests)
