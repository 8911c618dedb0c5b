/* dlpackoverlay with results made by hand: memory, sharing and ordering. Colours, text and blurs
 * are compared with other libraries in tests/python/test_overlay.py.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "draw-support.h"

#include "draw/render-target.h"
#include "draw/renderer.h"
#include "draw/visualization.h"
#include "meta/tensors.h"

#include <gst/video/video-sei.h>

/* One of everything, over every edge, and then values that no detector should give. */
static void
add_everything (GstBuffer *buffer, gint width, gint height)
{
  const GdlKeypoint points[17] = {
      {3, 4, 1}, {width + 5, height / 2.0F, 1}, {NAN, 1, 1}, {1e30F, 1, 1}, {width, height, NAN}};
  const GdlRect box = {width / 3, height / 3, width, height};
  const GstAnalyticsMtd object = add_object (buffer, "cat", box, 0);
  const GstAnalyticsMtd mask = add_grid (object.meta, box);
  const GstAnalyticsMtd classes = add_classes (object.meta, "tabby", "siamese");
  GstAnalyticsMtd track;

  gst_analytics_relation_meta_add_tracking_mtd (object.meta, G_MAXUINT64, 0, &track);
  gdl_relate (&object, &mask);
  gdl_relate (&object, &classes);
  gdl_relate (&object, &track);
  gdl_keypoints_add (buffer, &object, points, G_N_ELEMENTS (points));
  add_classes (object.meta, "indoors", "\xff\n<b>");
  add_class_map (buffer, "floor", (GdlRect){-3, 0, width + 3, height + 1});
  add_object (buffer, "face", (GdlRect){-5, height / 2, width * 2 / 3 + 5, height}, 0);
  add_object (buffer, "face", (GdlRect){width - 1, 0, 1, 1}, 0);
  add_object (buffer, "plane", (GdlRect){width / 2, -4, width / 2, height / 2}, 0.4F);
  for (gint i = 0; i < 8; i++)
    add_object (buffer, i & 1 ? "face" : "far",
                (GdlRect){i & 2 ? G_MININT : G_MAXINT, 1, i & 4 ? G_MAXINT : -9, 5},
                i % 3 ? 0 : NAN);
  add_object (buffer, "vast", (GdlRect){-(1 << 30), -(1 << 30), G_MAXINT, G_MAXINT}, 1);
}

static guint8 *
draw_everything (const Picture *picture, GdlDevice *device)
{
  g_autoptr (GstHarness) harness = make_harness (device, picture, "blur=face zero-copy=require");
  guint8 *data;
  g_autoptr (GstBuffer) buffer = make_frame (picture, device, &data);

  add_everything (buffer, picture->info.width, picture->info.height);
  buffer = gst_harness_push_and_pull (harness, buffer);
  return read_frame (buffer, picture, data);
}

static void
check_everything (const gchar *format, gint width, gint height)
{
  g_auto (Picture) picture = make_picture (format, width, height, -1);
  g_autofree guint8 *found = draw_everything (&picture, test_device ());
  g_autofree guint8 *in_c = gdl_device_is_cuda (test_device ())
                                ? draw_everything (&picture, gdl_device_get_host ())
                                : NULL;
  const GdlSampling sampling = gdl_surface_of (&(GdlFrame){.format = picture.info.finfo,
                                                           .planes = {found, found, found, found}})
                                   .sampling;
  gint most = 0;

  fail_if (memcmp (found, picture.bytes, picture.info.size) == 0, "nothing drawn on %s", format);
  for (gsize at = 0; at < picture.info.size; at++)
    if (!picture.is_pixel[at] && found[at] != MARKER)
      fail ("%s %dx%d: byte %zu of the padding was written", format, width, height, at);
  for (gsize at = 0; in_c && at < picture.info.size; at += sampling.depth > 8 ? 2 : 1)
    most = MAX (most, (gint)fabsf (gdl_sample_read (&sampling, found + at) -
                                   gdl_sample_read (&sampling, in_c + at)));
  /* A GPU fuses multiplications and additions, which 16 bits can show. */
  fail_unless (most <= (sampling.depth == 16 ? 8 : 1), "%s differs from C by %d", format, most);
}

GST_START_TEST (every_format_is_drawn_in_place_as_in_c_and_no_padding_is_touched)
{
  g_auto (GStrv) formats = g_strsplit_set (GDL_VIDEO_FORMATS, "{, }", -1);

  for (gchar **format = formats; *format; format++)
    if (**format)
      check_everything (*format, 101, 75);
  check_everything ("NV12", 241, 321);
  check_everything ("NV12", 642, 64);
  check_everything ("I420", 2, 2);
  check_everything ("Y41B", 1, 1);
}
GST_END_TEST

static void
assert_same_pixels (GstBuffer *buffer, const Picture *picture, const guint8 *wanted)
{
  g_autoptr (GdlFrame) frame = open_settled (buffer, picture);

  for (guint plane = 0; plane < frame->format->n_planes; plane++) {
    gsize rows, row_bytes;
    g_autofree guint8 *bytes = NULL;

    gdl_frame_get_plane_size (frame, plane, &rows, &row_bytes);
    bytes = g_malloc (rows * frame->strides[plane]);
    test_copy (bytes, frame->planes[plane], (rows - 1) * frame->strides[plane] + row_bytes);
    for (gsize row = 0; row < rows; row++)
      if (memcmp (bytes + row * frame->strides[plane],
                  wanted + picture->info.offset[plane] + row * picture->info.stride[plane],
                  row_bytes) != 0)
        fail ("row %zu of plane %u differs", row, plane);
  }
}

GST_START_TEST (a_shared_frame_is_copied_where_it_is_and_keeps_its_results)
{
  g_auto (Picture) picture = make_picture ("I420", 101, 75, -1);
  g_autoptr (GstHarness) harness = make_harness (test_device (), &picture, "blur=face");
  g_autofree guint8 *in_place = draw_everything (&picture, test_device ());
  const gchar *kind = gdl_device_is_cuda (test_device ()) ? "device-copies" : "host-copies";
  guint8 *data;
  g_autoptr (GstBuffer) kept = make_frame (&picture, test_device (), &data);

  gdl_relations_ensure (kept, 8);
  gst_buffer_unref (gst_harness_push_and_pull (harness, gst_buffer_ref (kept)));
  fail_unless (test_get_stat (harness->element, "copies") == 0, "nothing to draw needs no copy");
  add_everything (kept, 101, 75);
  for (guint round = 1; round <= 2; round++) {
    /* The whole buffer is shared, and then only its memory. */
    g_autoptr (GstBuffer) given = gst_buffer_ref (kept);
    g_autoptr (GstBuffer) drawn = NULL;
    g_autoptr (GdlAnnotations) annotations = gdl_annotations_new ();

    if (round == 2)
      given = gdl_buffer_make_writable (given);
    drawn = gst_harness_push_and_pull (harness, g_steal_pointer (&given));
    assert_same_pixels (drawn, &picture, in_place);
    assert_same_pixels (kept, &picture, picture.bytes);
    gdl_annotations_read (annotations, drawn);
    assert_equals_int (annotations->objects->len, 13);
    fail_unless (g_array_index (annotations->objects, GdlObject, 0).mask.pixels);
    fail_unless (test_get_stat (harness->element, kind) == round &&
                 test_get_stat (harness->element, "copies") == round);
  }
}
GST_END_TEST

/* The greatest step between neighbours in @area of one component. */
static gint
get_roughness (const Picture *picture, const guint8 *bytes, guint plane, GdlRect area)
{
  const gint stride = picture->info.stride[plane];
  gint most = 0;

  for (gint y = area.y; y < area.y + area.height; y++) {
    const guint8 *row = bytes + picture->info.offset[plane] + (gsize)y * stride;

    for (gint x = area.x + 1; x < area.x + area.width; x++)
      most = MAX (most, abs (row[x] - row[x - 1]));
  }
  return most;
}

/* The frame has an odd size, and its crop leaves out most of it. */
GST_START_TEST (a_frame_that_was_not_searched_is_blurred_to_its_edges)
{
  g_auto (Picture) picture = make_picture ("I420", 101, 75, -1);
  g_autoptr (GstHarness) harness = make_harness (test_device (), &picture, "blur=Face");

  for (gint number = 0; number < 4; number++) {
    guint8 *data;
    g_autoptr (GstBuffer) buffer = make_frame (&picture, test_device (), &data);
    GstVideoCropMeta *crop = gst_buffer_add_video_crop_meta (buffer);
    g_autofree guint8 *bytes = NULL;

    crop->x = crop->y = 11;
    crop->width = crop->height = 21;
    if (number < 3)
      add_object (buffer, "face", (GdlRect){20, 20, 40, 40}, 0);
    if (number == 1)
      gdl_buffer_set_missing (buffer, GDL_MISSING_BOXES);
    if (number == 2)
      gdl_buffer_add_mark (buffer, GDL_MARK_SKIPPED);
    buffer = gst_harness_push_and_pull (harness, buffer);
    bytes = read_frame (buffer, &picture, data);
    fail_unless (get_roughness (&picture, bytes, 0, (GdlRect){20, 20, 40, 40}) < 8);
    assert_equals_int (get_roughness (&picture, bytes, 0, (GdlRect){0, 0, 101, 75}) < 8,
                       number > 0);
    assert_equals_int (get_roughness (&picture, bytes, 2, (GdlRect){0, 0, 51, 38}) < 8, number > 0);
  }
}
GST_END_TEST

GST_START_TEST (a_blur_takes_whole_chroma_samples)
{
  g_auto (Picture) picture = make_picture ("Y41B", 64, 48, -1);
  g_autoptr (GstHarness) harness = make_harness (test_device (), &picture, "blur=face");
  guint8 *data;
  g_autoptr (GstBuffer) buffer = make_frame (&picture, test_device (), &data);
  g_autofree guint8 *bytes = NULL;

  add_object (buffer, "face", (GdlRect){11, 8, 6, 8}, 0);
  buffer = gst_harness_push_and_pull (harness, buffer);
  bytes = read_frame (buffer, &picture, data);
  fail_unless (get_roughness (&picture, bytes, 1, (GdlRect){2, 8, 3, 8}) <= 1);
}
GST_END_TEST

GST_START_TEST (captions_user_data_and_chapters_pass_only_without_a_blur)
{
  g_auto (Picture) picture = make_picture ("GRAY8", 64, 48, -1);

  for (gint blurs = 0; blurs < 2; blurs++) {
    g_autoptr (GstHarness) harness = make_harness (test_device (), &picture, blurs ? "blur=*" : "");
    GstToc *chapters = gst_toc_new (GST_TOC_SCOPE_GLOBAL);
    guint8 *data, place[16] = "48.8577,2.2950";
    g_autoptr (GstBuffer) buffer = make_frame (&picture, test_device (), &data);
    g_autoptr (GstEvent) passed = NULL;

    gst_harness_push_event (harness, gst_event_new_toc (chapters, FALSE));
    gst_toc_unref (chapters);
    gdl_relations_ensure (buffer, 1);
    gst_buffer_add_video_caption_meta (buffer, GST_VIDEO_CAPTION_TYPE_CEA708_RAW, place, 15);
    gst_buffer_add_video_sei_user_data_unregistered_meta (buffer, place, place, 15);
    buffer = gst_harness_push_and_pull (harness, buffer);
    passed = gst_pad_get_sticky_event (harness->sinkpad, GST_EVENT_TOC, 0);
    assert_equals_int (!passed, blurs);
    assert_equals_int (!gst_buffer_get_video_caption_meta (buffer), blurs);
    assert_equals_int (!gst_buffer_get_video_sei_user_data_unregistered_meta (buffer), blurs);
  }
}
GST_END_TEST

GST_START_TEST (a_class_of_a_map_is_blurred_too)
{
  g_auto (Picture) picture = make_picture ("GRAY8", 64, 48, -1);
  g_autoptr (GstHarness) harness = make_harness (test_device (), &picture, "blur=floor");
  guint8 *data;
  g_autoptr (GstBuffer) buffer = make_frame (&picture, test_device (), &data);
  g_autofree guint8 *bytes = NULL;

  add_only_map (buffer);
  buffer = gst_harness_push_and_pull (harness, buffer);
  bytes = read_frame (buffer, &picture, data);
  for (gint y = 0; y < 48; y++) {
    for (gint x = 0; x < 64; x++) {
      const gsize at = picture.info.offset[0] + (gsize)y * picture.info.stride[0] + x;

      if (x >= 40 && x < 50 && y >= 21 && y < 36
              ? abs (bytes[at] - bytes[at - 1]) > 4
              : (x < 36 || y < 16) && bytes[at] != picture.bytes[at])
        fail ("wrong at %d,%d", x, y);
    }
  }
}
GST_END_TEST

GST_START_TEST (new_ids_and_scores_need_no_new_words)
{
  g_autoptr (GdlDisplayList) list = gdl_display_list_new ();
  g_autoptr (GdlFont) font = gdl_font_new ("Sans", 13, 200);
  const GdlTextTarget target = {list, font};
  guint size = 0;

  for (guint64 track = 0; track < 1000; track++) {
    const GdlCaption caption = {"car", TRUE, 1234567890 + track, (gfloat)track / 1000};

    gdl_display_list_begin (list, (GdlRect){0, 0, 640, 360});
    gdl_captions_draw (&target, (GdlRect){50, 50, 10, 10}, &caption, 1);
    size = size ? size : font->atlas.bytes->len;
  }
  fail_unless (size > 0);
  assert_equals_int (font->atlas.bytes->len, size);
}
GST_END_TEST

/* Each frame has a label of its own, so the atlas grows on the device, and is begun again. */
GST_START_TEST (words_stay_right_while_labels_never_repeat)
{
  g_auto (Picture) picture = make_picture ("GRAY8", 2800, 44, 0);
  g_autoptr (GstHarness) harness = make_harness (test_device (), &picture, "font-size=100");

  for (gint number = 0; number < 40; number++) {
    g_autofree gchar *label =
        g_strdup_printf ("%d is one of many labels, all of them long", number);
    g_autoptr (GstHarness) fresh =
        number % 13 == 0 ? make_harness (test_device (), &picture, "font-size=100") : NULL;
    g_autofree guint8 *found = NULL;

    for (gint pass = 0; pass < (fresh ? 2 : 1); pass++) {
      guint8 *data;
      g_autoptr (GstBuffer) buffer = make_frame (&picture, test_device (), &data);

      add_object (buffer, label, (GdlRect){0, 0, 8, 8}, 0);
      buffer = gst_harness_push_and_pull (pass ? fresh : harness, buffer);
      if (pass)
        assert_same_pixels (buffer, &picture, found);
      else
        found = read_frame (buffer, &picture, data);
    }
  }
}
GST_END_TEST

GST_START_TEST (the_allocation_query_gets_a_minimum_and_no_pool)
{
  g_auto (Picture) picture = make_picture ("NV12", 64, 48, 0);
  g_autoptr (GstHarness) harness = make_harness (test_device (), &picture, "");
  g_autoptr (GstCaps) caps = gst_pad_get_current_caps (harness->srcpad);
  g_autoptr (GstQuery) query = gst_query_new_allocation (caps, TRUE);
  GstBufferPool *pool;
  guint size, least;

  gst_harness_add_propose_allocation_meta (harness, GST_VIDEO_META_API_TYPE, NULL);
  fail_unless (gst_pad_peer_query (harness->srcpad, query));
  gst_query_parse_nth_allocation_pool (query, 0, &pool, &size, &least, NULL);
  fail_unless (!pool && size == 64 * 48 * 3 / 2);
  assert_equals_int (least, gdl_device_is_cuda (test_device ()) ? 8 : 2);
  fail_unless (gst_query_find_allocation_meta (query, GST_VIDEO_META_API_TYPE, NULL));
}
GST_END_TEST

/* A late producer must not paint over us, and a reader must not get ahead of a late renderer. */
GST_START_TEST (painting_follows_the_producer_and_readers_follow_the_painting)
{
  GdlDevice *device = test_device ();
  g_auto (Picture) picture = make_picture ("GRAY8", 64, 48, 9);
  g_autoptr (GdlDisplayList) list = gdl_display_list_new ();
  g_autoptr (GdlRenderer) renderer = NULL;
  GdlStream producer, own;

  fail_unless (gdl_stream_new (device, &producer, NULL) && gdl_stream_new (device, &own, NULL));
  renderer = gdl_renderer_new (device, own);
  gdl_display_list_begin (list, (GdlRect){0, 0, 64, 48});
  gdl_display_list_fill (list, (GdlRect){0, 0, 1, 1}, (GdlInk){{200}, 1});
  /* The first round loads and allocates, which synchronises. */
  for (gint round = 0; round < 3; round++) {
    guint8 *data;
    g_autoptr (GstBuffer) buffer = make_frame (&picture, device, &data);
    g_autoptr (GdlEvent) produced = NULL;
    g_autofree guint8 *bytes = NULL;

    test_delay (round == 1 ? producer : own, 50);
    gdl_stream_zero (device, producer, data, picture.info.size, NULL);
    gdl_event_record (device, producer, &produced, NULL);
    gdl_cuda_frame_mark_written (buffer, device, produced);
    fail_unless (gdl_renderer_draw (
        renderer, gdl_frame_open (buffer, &picture.info, device, GST_MAP_READWRITE, NULL, NULL),
        list, NULL, NULL));
    fail_unless (gdl_buffer_is_private (buffer), "the next element would copy the frame");
    bytes = read_frame (buffer, &picture, data);
    fail_unless (bytes[picture.info.offset[0]] == 200 && bytes[picture.info.offset[0] + 1] == 0);
    /* For the staged list to return to its pool, so that the next round allocates nothing. */
    g_usleep (10 * G_TIME_SPAN_MILLISECOND);
  }
  g_clear_pointer (&renderer, gdl_renderer_free);
  gdl_stream_free (device, producer);
  gdl_stream_free (device, own);
}
GST_END_TEST

GST_START_TEST (a_slow_gpu_is_left_no_more_frames_than_were_asked_of_the_decoder)
{
  GdlDevice *device = test_device ();
  g_auto (Picture) picture = make_picture ("GRAY8", 64, 48, 9);
  g_autoptr (GdlDisplayList) list = gdl_display_list_new ();
  g_autoptr (GdlRenderer) renderer = NULL;
  g_autoptr (GdlEvent) delayed = NULL;
  guint8 *data;
  g_autoptr (GstBuffer) buffer = make_frame (&picture, device, &data);
  GdlStream own;

  fail_unless (gdl_stream_new (device, &own, NULL));
  renderer = gdl_renderer_new (device, own);
  gdl_display_list_begin (list, (GdlRect){0, 0, 64, 48});
  gdl_display_list_fill (list, (GdlRect){0, 0, 1, 1}, (GdlInk){{200}, 1});
  /* The first round loads and allocates, which synchronises. */
  for (gint round = 0; round < 3; round++) {
    g_clear_pointer (&delayed, gdl_event_unref);
    test_delay (own, 50);
    gdl_event_record (device, own, &delayed, NULL);
    for (gint i = 0; i <= GDL_MOST_FRAMES_QUEUED; i++)
      fail_unless (gdl_renderer_draw (
          renderer, gdl_frame_open (buffer, &picture.info, device, GST_MAP_READWRITE, NULL, NULL),
          list, NULL, NULL));
    fail_unless (gdl_event_is_done (delayed));
  }
  g_clear_pointer (&renderer, gdl_renderer_free);
  gdl_stream_free (device, own);
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_test (tests, every_format_is_drawn_in_place_as_in_c_and_no_padding_is_touched);
  tcase_add_test (tests, a_shared_frame_is_copied_where_it_is_and_keeps_its_results);
  tcase_add_test (tests, a_frame_that_was_not_searched_is_blurred_to_its_edges);
  tcase_add_test (tests, a_blur_takes_whole_chroma_samples);
  tcase_add_test (tests, captions_user_data_and_chapters_pass_only_without_a_blur);
  tcase_add_test (tests, a_class_of_a_map_is_blurred_too);
  tcase_add_test (tests, new_ids_and_scores_need_no_new_words);
  tcase_add_test (tests, words_stay_right_while_labels_never_repeat);
  tcase_add_test (tests, the_allocation_query_gets_a_minimum_and_no_pool);
  if (gdl_device_is_cuda (test_device ())) {
    tcase_add_test (tests, painting_follows_the_producer_and_readers_follow_the_painting);
    tcase_add_test (tests, a_slow_gpu_is_left_no_more_frames_than_were_asked_of_the_decoder);
  }
}

TEST_MAIN (TEST_BOTH, add_tests)
