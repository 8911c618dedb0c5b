/* Which parts of a frame a model looks at, for any boxes that an element upstream may attach.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "support.h"

#include "engine/crops.h"

#include <gst/analytics/analytics.h>

static const GdlRect picture = {0, 0, 200, 100};

static GdlCropper *
make_cropper (const gchar *name, const gchar *value)
{
  static const GdlModelInfo model = {.n_inputs = 1};
  g_autoptr (GdlSettings) settings = gdl_settings_new ();
  g_autoptr (GdlCopyCounter) counter = gdl_copy_counter_new (NULL, GDL_ZERO_COPY_PREFER);
  const GdlSetup setup = {
      .settings = settings, .counter = counter, .model = &model, .decode.head = GDL_HEAD_YOLO};

  fail_unless (gdl_settings_set_text (settings, GDL_SETTINGS_MODEL, name, value, NULL));
  return gdl_cropper_new (&setup, NULL);
}

static guint
add_box (GstBuffer *buffer, GdlRect box, gfloat rotation)
{
  GstAnalyticsODMtd mtd;

  fail_unless (gst_analytics_relation_meta_add_oriented_od_mtd (
      gst_buffer_add_analytics_relation_meta (buffer), g_quark_from_static_string ("thing"), box.x,
      box.y, box.width, box.height, rotation, 1, &mtd));
  return mtd.id;
}

static void
assert_area (const GArray *crops, guint index, GdlRect right)
{
  const GdlRect area = g_array_index (crops, GdlCrop, index).area;

  fail_unless (memcmp (&area, &right, sizeof area) == 0, "crop %u is %d,%d,%d,%d", index, area.x,
               area.y, area.width, area.height);
}

GST_START_TEST (regions_are_clipped_or_skipped_and_counted)
{
  const GdlRect useless[] = {{5, 5, 0, 10},
                             {5, 5, -3, -3},
                             {200, 0, 10, 10},
                             {-20, -20, 20, 20},
                             {G_MAXINT, G_MAXINT, G_MAXINT, G_MAXINT}};
  g_autoptr (GdlCropper) cropper = make_cropper ("regions", "*");
  g_autoptr (GstBuffer) buffer = gst_buffer_new ();
  const GArray *crops;
  guint skipped = 0, first_id;

  for (gsize i = 0; i < G_N_ELEMENTS (useless); i++)
    add_box (buffer, useless[i], 0);
  first_id = add_box (buffer, (GdlRect){199, 99, 1, 1}, 0);
  add_box (buffer, (GdlRect){-10, -5, 30, 20}, 0);
  add_box (buffer, (GdlRect){-1000, -1000, G_MAXINT, G_MAXINT}, 0);
  add_box (buffer, (GdlRect){40, 40, 60, 20}, (gfloat)G_PI_2);

  crops = gdl_cropper_list (cropper, buffer, picture, GST_VIDEO_ORIENTATION_IDENTITY, &skipped);
  assert_equals_int (skipped, G_N_ELEMENTS (useless));
  assert_equals_int (crops->len, 4);
  assert_equals_int (g_array_index (crops, GdlCrop, 0).object, first_id);
  assert_area (crops, 0, (GdlRect){199, 99, 1, 1});
  assert_area (crops, 1, (GdlRect){0, 0, 20, 15});
  assert_area (crops, 2, picture);
  assert_area (crops, 3, (GdlRect){60, 20, 20, 60});
}
GST_END_TEST

GST_START_TEST (regions_beyond_the_limit_are_counted)
{
  GstAnalyticsRelationMetaInitParams room = {GDL_MAX_REGIONS + 3, 1 << 17};
  g_autoptr (GdlCropper) cropper = make_cropper ("regions", "thing");
  g_autoptr (GstBuffer) buffer = gst_buffer_new ();
  guint skipped = 0;

  gst_buffer_add_analytics_relation_meta_full (buffer, &room);
  for (guint i = 0; i < GDL_MAX_REGIONS + 3; i++)
    add_box (buffer, picture, 0);
  assert_equals_int (
      gdl_cropper_list (cropper, buffer, picture, GST_VIDEO_ORIENTATION_IDENTITY, &skipped)->len,
      GDL_MAX_REGIONS);
  assert_equals_int (skipped, 3);
}
GST_END_TEST

/* Two tiles that overlap by a fifth cover 1.8 times their side: 200 / 1.8 and 100 / 1.8, rounded
 * up. */
GST_START_TEST (columns_are_those_of_the_picture_as_it_is_shown)
{
  g_autoptr (GdlCropper) cropper = make_cropper ("tiles", "2x1");
  g_autoptr (GstBuffer) buffer = gst_buffer_new ();
  const GArray *crops =
      gdl_cropper_list (cropper, buffer, picture, GST_VIDEO_ORIENTATION_IDENTITY, NULL);

  assert_equals_int (crops->len, 3);
  assert_area (crops, 0, picture);
  assert_area (crops, 1, (GdlRect){0, 0, 112, 100});
  assert_area (crops, 2, (GdlRect){88, 0, 112, 100});
  crops = gdl_cropper_list (cropper, buffer, picture, GST_VIDEO_ORIENTATION_90R, NULL);
  assert_area (crops, 1, (GdlRect){0, 0, 200, 56});
  assert_area (crops, 2, (GdlRect){0, 44, 200, 56});
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_test (tests, regions_are_clipped_or_skipped_and_counted);
  tcase_add_test (tests, regions_beyond_the_limit_are_counted);
  tcase_add_test (tests, columns_are_those_of_the_picture_as_it_is_shown);
}

TEST_MAIN (TEST_CPU, add_tests)
