/* What dlpackoverlay draws for results made by hand, against known answers.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "draw-support.h"

#include <math.h>

/* A row of the picture below, with its padding. */
typedef guint8 Rgb[64 * 8 + 12];

/* Of 64 by 48 pixels, with results from @add. */
static Rgb *
draw_on_black (const gchar *properties, void (*add) (GstBuffer *))
{
  g_auto (Picture) picture = make_picture ("RGB", 64, 48, 0);
  g_autoptr (GstHarness) harness = make_harness (test_device (), &picture, properties);
  guint8 *data, *bytes;
  g_autoptr (GstBuffer) buffer = make_frame (&picture, test_device (), &data);

  add (buffer);
  buffer = gst_harness_push_and_pull (harness, buffer);
  bytes = read_frame (buffer, &picture, data);
  return memmove (bytes, bytes + picture.info.offset[0], 48 * sizeof (Rgb));
}

static gint
brightness (Rgb *rows, gint x, gint y)
{
  return rows[y][3 * x] + rows[y][3 * x + 1] + rows[y][3 * x + 2];
}

GST_START_TEST (a_class_map_tints_its_cells_but_not_the_background)
{
  g_autofree Rgb *solid = draw_on_black ("show=masks mask-opacity=1", add_only_map);
  g_autofree Rgb *faint = draw_on_black ("show=masks mask-opacity=0.25", add_only_map);

  for (gint y = 0; y < 48; y++)
    for (gint x = 0; x < 64; x++)
      if ((brightness (solid, x, y) > 0) != (x >= 40 && x < 50 && y >= 21 && y < 36) ||
          fabs (brightness (faint, x, y) - brightness (solid, x, y) / 4.0) > 1.5)
        fail ("wrong at %d,%d", x, y);
}
GST_END_TEST

static void
add_only_mask (GstBuffer *buffer)
{
  const GstAnalyticsMtd object = add_object (buffer, "cat", (GdlRect){8, 4, 48, 24}, 0);
  const GstAnalyticsMtd mask = add_grid (object.meta, (GdlRect){8, 4, 48, 24});

  gdl_relate (&object, &mask);
}

GST_START_TEST (a_mask_ends_where_its_bilinear_enlargement_is_a_half)
{
  g_autofree Rgb *rows = draw_on_black ("show=masks mask-opacity=1", add_only_mask);
  const gint solid = brightness (rows, 55, 27);

  fail_unless (solid > 0);
  for (gint y = 0; y < 48; y++) {
    for (gint x = 0; x < 64; x++) {
      /* The centre of the last cell is at 50,22, and cells are 12 pixels wide and high. */
      const gdouble value = CLAMP ((x + 0.5 - 38) / 12, 0, 1) * CLAMP ((y + 0.5 - 10) / 12, 0, 1);
      const gdouble inside = x < 56 && y < 28 ? value : 0;

      if (fabs (inside - 0.5) > 0.05 && brightness (rows, x, y) != (inside > 0.5 ? solid : 0))
        fail ("wrong at %d,%d", x, y);
    }
  }
}
GST_END_TEST

/* The left shoulder and elbow are sure, and the wrist is not. */
static void
add_only_arm (GstBuffer *buffer)
{
  const GdlKeypoint points[17] = {[5] = {10, 10, 0.9F}, [7] = {40, 40, 0.9F}, [9] = {58, 10, 0.1F}};
  const GstAnalyticsMtd object = add_object (buffer, "person", (GdlRect){0, 0, 64, 48}, 0);

  gdl_keypoints_add (buffer, &object, points, G_N_ELEMENTS (points));
}

GST_START_TEST (sure_keypoints_are_dots_with_a_limb_between_them)
{
  g_autofree Rgb *rows = draw_on_black ("show=keypoints line-width=4", add_only_arm);

  fail_unless (brightness (rows, 10, 10) == 3 * 255 && brightness (rows, 39, 39) == 3 * 255);
  for (gint y = 0; y < 48; y++) {
    for (gint x = 0; x < 64; x++) {
      const gdouble to_dot = fmin (hypot (x - 9.5, y - 9.5), hypot (x - 39.5, y - 39.5)) - 6.5;
      const gdouble to_limb = x + y > 20 && x + y < 80 ? abs (x - y) / G_SQRT2 - 2 : INFINITY;
      const gdouble outside = fmin (to_dot, to_limb);

      if (fabs (outside) > 0.5 && (brightness (rows, x, y) > 0) != (outside < 0))
        fail ("wrong at %d,%d", x, y);
    }
  }
}
GST_END_TEST

static void
add_only_rotated (GstBuffer *buffer)
{
  add_object (buffer, "ship", (GdlRect){12, 18, 40, 12}, 0.5F);
}

GST_START_TEST (a_rotated_box_turns_about_its_centre)
{
  g_autofree Rgb *rows = draw_on_black ("show=boxes line-width=2", add_only_rotated);

  for (gint y = 0; y < 48; y++) {
    for (gint x = 0; x < 64; x++) {
      const gdouble along = (x - 31.5) * cos (0.5) + (y - 23.5) * sin (0.5);
      const gdouble across = (y - 23.5) * cos (0.5) - (x - 31.5) * sin (0.5);
      const gdouble to_side = fabs (fmax (fabs (along) - 20, fabs (across) - 6));

      if (fabs (to_side - 1) > 0.51 && (brightness (rows, x, y) > 0) != (to_side < 1))
        fail ("wrong at %d,%d", x, y);
    }
  }
}
GST_END_TEST

static void
add_beyond_crop (GstBuffer *buffer)
{
  GstVideoCropMeta *crop = gst_buffer_add_video_crop_meta (buffer);

  crop->x = 9;
  crop->y = 5;
  crop->width = 40;
  crop->height = 36;
  add_object (buffer, "wider than the picture", (GdlRect){0, 0, 64, 48}, 0);
}

GST_START_TEST (drawing_stays_inside_the_crop)
{
  g_autofree Rgb *rows = draw_on_black ("", add_beyond_crop);

  for (gint y = 0; y < 48; y++) {
    for (gint x = 0; x < 64; x++) {
      const gint depth = MIN (MIN (x - 9, 48 - x), MIN (y - 5, 40 - y));

      if (depth < 2 && (brightness (rows, x, y) > 0) != (depth >= 0))
        fail ("wrong at %d,%d", x, y);
    }
  }
}
GST_END_TEST

static void
add_named (GstBuffer *buffer, const gchar *best, const gchar *second, guint64 id)
{
  const GstAnalyticsMtd object = add_object (buffer, "", (GdlRect){0, 40, 8, 8}, 0);
  const GstAnalyticsMtd classes = add_classes (object.meta, best, second);
  GstAnalyticsMtd track;

  gst_analytics_relation_meta_add_tracking_mtd (object.meta, id, 0, &track);
  gdl_relate (&object, &classes);
  gdl_relate (&object, &track);
}

static void
add_tabby (GstBuffer *buffer)
{
  add_named (buffer, "tabby", "tiger", 3);
}

/* The id has the same colour. */
static void
add_other_id (GstBuffer *buffer)
{
  add_named (buffer, "tabby", "lynx", 20);
}

static void
add_other_class (GstBuffer *buffer)
{
  add_named (buffer, "tiger", "tabby", 3);
}

GST_START_TEST (an_object_has_a_line_for_its_id_and_one_for_its_best_class)
{
  const gchar *properties = "show=tracks+classes font=built-in font-size=10";
  g_autofree Rgb *tabby = draw_on_black (properties, add_tabby);
  g_autofree Rgb *other_id = draw_on_black (properties, add_other_id);
  g_autofree Rgb *other_class = draw_on_black (properties, add_other_class);
  const gsize line = 14 * sizeof (Rgb);

  fail_unless (!brightness (tabby, 0, 11) && brightness (tabby, 0, 12) &&
               brightness (tabby, 0, 39) && !brightness (tabby, 0, 40));
  fail_unless (memcmp (tabby + 12, other_id + 12, line) != 0);
  fail_unless (memcmp (tabby + 26, other_id + 26, line) == 0);
  fail_unless (memcmp (tabby + 12, other_class + 12, line) == 0);
  fail_unless (memcmp (tabby + 26, other_class + 26, line) != 0);
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_test (tests, a_class_map_tints_its_cells_but_not_the_background);
  tcase_add_test (tests, a_mask_ends_where_its_bilinear_enlargement_is_a_half);
  tcase_add_test (tests, sure_keypoints_are_dots_with_a_limb_between_them);
  tcase_add_test (tests, a_rotated_box_turns_about_its_centre);
  tcase_add_test (tests, drawing_stays_inside_the_crop);
  tcase_add_test (tests, an_object_has_a_line_for_its_id_and_one_for_its_best_class);
}

TEST_MAIN (TEST_BOTH, add_tests)
