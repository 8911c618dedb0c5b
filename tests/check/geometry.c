/* Sizes and places for each fit, and the way back from tensor to frame.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "support.h"

#include "video/geometry.h"

#include <math.h>

static GdlVideo
make_video (gint width, gint height, GstVideoOrientationMethod orientation)
{
  GdlVideo video = {.orientation = orientation};

  gst_video_info_set_format (&video.info, GST_VIDEO_FORMAT_NV12, width, height);
  return video;
}

static GdlGeometry
make_geometry (const GdlVideo *video, GdlRect region, GdlFraming framing)
{
  g_autoptr (GError) error = NULL;
  GdlGeometry geometry;

  gdl_geometry_init (&geometry, video, region, &framing, &error);
  assert_no_error (error);
  return geometry;
}

static void
assert_rect (GdlRect found, GdlRect wanted)
{
  fail_unless (memcmp (&found, &wanted, sizeof found) == 0, "%d,%d %dx%d is not %d,%d %dx%d",
               found.x, found.y, found.width, found.height, wanted.x, wanted.y, wanted.width,
               wanted.height);
}

static void
assert_box (GdlBox found, GdlBox wanted)
{
  fail_unless (fabsf (found.left - wanted.left) < 0.01 && fabsf (found.top - wanted.top) < 0.01 &&
                   fabsf (found.right - wanted.right) < 0.01 &&
                   fabsf (found.bottom - wanted.bottom) < 0.01,
               "%g,%g to %g,%g is not %g,%g to %g,%g", found.left, found.top, found.right,
               found.bottom, wanted.left, wanted.top, wanted.right, wanted.bottom);
}

static const struct {
  gint width, height;
  GdlFraming framing;
  GdlRect placed;
} placements[] = {
    {1920, 1080, {GDL_FIT_STRETCH, 320, 240}, {0, 0, 320, 240}},
    {1920, 1080, {GDL_FIT_LETTERBOX, 640, 640}, {0, 140, 640, 360}},
    /* 276.7 rows: rounded, with the odd row of padding below; truncated. */
    {451, 300, {GDL_FIT_LETTERBOX, 416, 416}, {0, 69, 416, 277}},
    {451, 300, {GDL_FIT_LETTERBOX_TOP_LEFT, 416, 416}, {0, 0, 416, 276}},
    /* Python rounds 50.5 down. */
    {200, 101, {GDL_FIT_LETTERBOX, 100, 100}, {0, 25, 100, 50}},
    {4000, 2, {GDL_FIT_LETTERBOX_TOP_LEFT, 64, 64}, {0, 0, 64, 1}},
    /* Python rounds margins of 115.5 and 58.5 to even. */
    {1920, 1080, {GDL_FIT_CROP, 224, 224, 0.875}, {-116, -16, 455, 256}},
    {640, 480, {GDL_FIT_CROP, 224, 224, 0.875}, {-58, -16, 341, 256}},
    {500, 500, {GDL_FIT_CROP, 224, 224, 224.0 / 232}, {-4, -4, 232, 232}},
    {640, 480, {GDL_FIT_CROP, 128, 256, 1}, {-106, 0, 341, 256}},
    {640, 480, {GDL_FIT_SHORTEST_EDGE, 800, 800}, {0, 0, 1066, 800}},
    {300, 451, {GDL_FIT_SHORTEST_EDGE, 224, 300}, {0, 0, 224, 336}},
};

GST_START_TEST (test_placement)
{
  const GdlRect frame = {0, 0, placements[__i__].width, placements[__i__].height};
  const GdlFraming framing = placements[__i__].framing;
  const GdlVideo video = make_video (frame.width, frame.height, GST_VIDEO_ORIENTATION_IDENTITY);
  const GdlGeometry geometry = make_geometry (&video, frame, framing);
  const gboolean dynamic = framing.fit == GDL_FIT_SHORTEST_EDGE;

  assert_rect (geometry.placed, placements[__i__].placed);
  assert_equals_int (geometry.width, dynamic ? geometry.placed.width : framing.width);
  assert_equals_int (geometry.height, dynamic ? geometry.placed.height : framing.height);
}
GST_END_TEST

/* From Ultralytics' LetterBox with auto=True. */
static const struct {
  gint width, height;
  gint most_width, most_height, stride;
  gint tensor_width, tensor_height;
  GdlRect placed;
} rectangles[] = {
    {1920, 1080, 640, 640, 32, 640, 384, {0, 12, 640, 360}},
    {1080, 1920, 640, 640, 32, 384, 640, {12, 0, 360, 640}},
    {640, 480, 640, 640, 32, 640, 480, {0, 0, 640, 480}},
    {500, 500, 640, 640, 32, 640, 640, {0, 0, 640, 640}},
    {451, 300, 416, 416, 32, 416, 288, {0, 5, 416, 277}},
    /* Python rounds 352.5 down, and 353.5 up. */
    {1280, 705, 640, 640, 32, 640, 352, {0, 0, 640, 352}},
    {1280, 707, 640, 640, 32, 640, 384, {0, 15, 640, 354}},
    {1920, 1080, 1280, 1280, 64, 1280, 768, {0, 24, 1280, 720}},
    {1000, 1000, 640, 384, 32, 384, 384, {0, 0, 384, 384}},
    {4000, 2, 640, 640, 32, 640, 32, {0, 15, 640, 1}},
    {1920, 1080, 500, 500, 32, 500, 308, {0, 13, 500, 281}},
};

/* The picture is a region of a frame that lies on its side, in pixels twice as wide as high. */
GST_START_TEST (test_smallest_rectangle)
{
  const GdlRect region = {5, 7, rectangles[__i__].height, 2 * rectangles[__i__].width};
  const GdlFraming framing = {GDL_FIT_LETTERBOX_RECT, rectangles[__i__].most_width,
                              rectangles[__i__].most_height,
                              .size_multiple = rectangles[__i__].stride};
  GdlVideo video = make_video (8192, 8192, GST_VIDEO_ORIENTATION_90R);
  GdlGeometry geometry;

  video.info.par_n = 2;
  geometry = make_geometry (&video, region, framing);
  assert_rect (geometry.placed, rectangles[__i__].placed);
  assert_equals_int (geometry.width, rectangles[__i__].tensor_width);
  assert_equals_int (geometry.height, rectangles[__i__].tensor_height);
}
GST_END_TEST

GST_START_TEST (test_pixel_shape_turns_with_the_picture)
{
  const GdlFraming framing = {GDL_FIT_LETTERBOX, 640, 640};
  const GdlRect frame = {0, 0, 720, 576};
  GdlVideo video = make_video (720, 576, GST_VIDEO_ORIENTATION_IDENTITY);

  video.info.par_n = 64;
  video.info.par_d = 45;
  assert_rect (make_geometry (&video, frame, framing).placed, (GdlRect){0, 140, 640, 360});
  video.orientation = GST_VIDEO_ORIENTATION_90R;
  assert_rect (make_geometry (&video, frame, framing).placed, (GdlRect){140, 0, 360, 640});
}
GST_END_TEST

/* Where a player shows one box, in thousandths of the picture. */
static const GdlBox shown_boxes[] = {
    [GST_VIDEO_ORIENTATION_IDENTITY] = {300, 350, 450, 600},
    [GST_VIDEO_ORIENTATION_90R] = {400, 300, 650, 450},
    [GST_VIDEO_ORIENTATION_180] = {550, 400, 700, 650},
    [GST_VIDEO_ORIENTATION_90L] = {350, 550, 600, 700},
    [GST_VIDEO_ORIENTATION_HORIZ] = {550, 350, 700, 600},
    [GST_VIDEO_ORIENTATION_VERT] = {300, 400, 450, 650},
    [GST_VIDEO_ORIENTATION_UL_LR] = {350, 300, 600, 450},
    [GST_VIDEO_ORIENTATION_UR_LL] = {400, 550, 650, 700},
};

static GdlBox
box_within (GdlRect rect, GdlBox thousandths)
{
  return (GdlBox){rect.x + thousandths.left * rect.width / 1000,
                  rect.y + thousandths.top * rect.height / 1000,
                  rect.x + thousandths.right * rect.width / 1000,
                  rect.y + thousandths.bottom * rect.height / 1000};
}

GST_START_TEST (test_round_trip)
{
  const GdlRect regions[] = {{0, 0, 1920, 1080}, {11, 7, 640, 480}, {1601, 3, 241, 321}};
  const GdlVideo video = make_video (1920, 1080, __i__);

  for (GdlFit fit = GDL_FIT_STRETCH; fit <= GDL_FIT_LETTERBOX_RECT; fit++)
    for (gsize i = 0; i < G_N_ELEMENTS (regions); i++) {
      const GdlGeometry geometry =
          make_geometry (&video, regions[i], (GdlFraming){fit, 321, 224, 0.9, .size_multiple = 32});
      GdlBox found;

      fail_unless (gdl_geometry_box_to_frame (
          &geometry, box_within (geometry.placed, shown_boxes[__i__]), &found));
      assert_box (found, box_within (regions[i], shown_boxes[GST_VIDEO_ORIENTATION_IDENTITY]));
    }
}
GST_END_TEST

GST_START_TEST (test_boxes_are_clipped_or_dropped)
{
  const GdlVideo video = make_video (400, 200, GST_VIDEO_ORIENTATION_IDENTITY);
  const GdlGeometry geometry = make_geometry (&video, (GdlRect){20, 10, 200, 100},
                                              (GdlFraming){GDL_FIT_LETTERBOX, 100, 100});
  const GdlBox dropped[] = {{10, 0, 20, 25},   {10, 80, 20, 90},  {100, 30, 110, 40},
                            {20, 30, 10, 40},  {10, 30, 10, 40},  {NAN, 30, 20, 40},
                            {10, 30, 20, NAN}, {10, NAN, 20, 40}, {10, 30, NAN, 40}};
  GdlBox found;

  fail_unless (gdl_geometry_box_to_frame (&geometry, (GdlBox){-0.5F, 24.5F, 10, 35}, &found));
  assert_box (found, (GdlBox){20, 10, 40, 30});
  fail_unless (gdl_geometry_box_to_frame (
      &geometry, (GdlBox){-INFINITY, -INFINITY, INFINITY, INFINITY}, &found));
  assert_box (found, (GdlBox){20, 10, 220, 110});
  for (gsize i = 0; i < G_N_ELEMENTS (dropped); i++)
    fail_if (gdl_geometry_box_to_frame (&geometry, dropped[i], &found), "kept box %zu", i);
}
GST_END_TEST

static const struct {
  GdlFraming framing;
  const gchar *words;
} refusals[] = {
    {{GDL_FIT_STRETCH, 16385, 8}, "16384"},
    {{GDL_FIT_SHORTEST_EDGE, 224, 224}, "448000x224"},
    {{GDL_FIT_LETTERBOX, 224, 0}, "width and height"},
    {{GDL_FIT_CROP, 224, 224, 0}, "crop-fraction"},
    {{GDL_FIT_CROP, 224, 224, NAN}, "crop-fraction"},
    {{GDL_FIT_CROP, 224, 224, 1e-320}, "crop-fraction"},
};

GST_START_TEST (test_refusal)
{
  const GdlVideo video = make_video (4000, 2, GST_VIDEO_ORIENTATION_IDENTITY);
  g_autoptr (GError) error = NULL;
  GdlGeometry geometry;

  fail_if (gdl_geometry_init (&geometry, &video, (GdlRect){0, 0, 4000, 2}, &refusals[__i__].framing,
                              &error));
  assert_error_mentions (error, refusals[__i__].words);
}
GST_END_TEST

GST_START_TEST (test_intersection)
{
  const GdlRect frame = {0, 0, 640, 480};
  GdlRect common;

  fail_unless (gdl_rect_intersect (frame, (GdlRect){-5, 470, 6, 100}, &common));
  assert_rect (common, (GdlRect){0, 470, 1, 10});
  fail_unless (gdl_rect_intersect ((GdlRect){8, 9, G_MAXINT, G_MAXINT}, frame, &common));
  assert_rect (common, (GdlRect){8, 9, 632, 471});
  fail_if (gdl_rect_intersect (frame, (GdlRect){640, 0, 10, 10}, &common));
  fail_if (gdl_rect_intersect (frame, (GdlRect){20, 20, -10, 10}, &common));
  fail_if (gdl_rect_intersect (frame, (GdlRect){G_MININT, 0, G_MININT, 10}, &common));
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_loop_test (tests, test_placement, 0, G_N_ELEMENTS (placements));
  tcase_add_loop_test (tests, test_smallest_rectangle, 0, G_N_ELEMENTS (rectangles));
  tcase_add_test (tests, test_pixel_shape_turns_with_the_picture);
  tcase_add_loop_test (tests, test_round_trip, 0, G_N_ELEMENTS (shown_boxes));
  tcase_add_test (tests, test_boxes_are_clipped_or_dropped);
  tcase_add_loop_test (tests, test_refusal, 0, G_N_ELEMENTS (refusals));
  tcase_add_test (tests, test_intersection);
}

TEST_MAIN (TEST_CPU, add_tests)
