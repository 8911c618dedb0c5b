/* Keypoints beside the relation meta: they stay with their objects, and out of that meta.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "meta/annotations.h"
#include "meta/relations.h"
#include "support.h"

#include <gst/video/video.h>

/* Object i has i points, whose x is 10 i. */
static GstBuffer *
make_poses (guint n_objects)
{
  GstBuffer *buffer = gst_buffer_new ();
  GstAnalyticsRelationMeta *meta = gdl_relations_ensure (buffer, n_objects);

  for (guint i = 0; i < n_objects; i++) {
    const GdlKeypoint point = {10.0F * i, 5, 1}, points[] = {point, point, point};
    const GstAnalyticsMtd object =
        gdl_detection_add (meta, g_quark_from_string ("person"), 0, 1, (GdlRect){0, 0, 40, 40}, 0);

    if (i > 0)
      gdl_keypoints_add (buffer, &object, points, i);
  }
  return buffer;
}

/* @expected has the x of each object's points. */
static void
assert_points (GstBuffer *buffer, const gchar *expected)
{
  g_autoptr (GdlAnnotations) annotations = gdl_annotations_new ();
  g_autoptr (GString) text = g_string_new (NULL);

  gdl_annotations_read (annotations, buffer);
  for (guint i = 0; i < annotations->objects->len; i++) {
    const GdlObject object = g_array_index (annotations->objects, GdlObject, i);

    for (guint j = 0; j < object.n_keypoints; j++)
      g_string_append_printf (
          text, "%.0f ",
          g_array_index (annotations->keypoints, GdlKeypoint, object.first_keypoint + j).x);
    g_string_append (text, "| ");
  }
  assert_equals_string (g_strchomp (text->str), expected);
}

/* gst-python's `for mtd in meta` raises KeyError for any other. */
GST_START_TEST (a_pose_adds_only_entries_of_upstreams_types)
{
  g_autoptr (GstBuffer) buffer = make_poses (2);
  GstAnalyticsRelationMeta *meta = gst_buffer_get_analytics_relation_meta (buffer);
  gpointer state = NULL;
  GstAnalyticsMtd mtd;

  assert_points (buffer, "| 10 |");
  while (gst_analytics_relation_meta_iterate (meta, &state, GST_ANALYTICS_MTD_TYPE_ANY, &mtd))
    fail_if (g_str_has_prefix (
        gst_analytics_mtd_type_get_name (gst_analytics_mtd_get_mtd_type (&mtd)), "dlpack"));
}
GST_END_TEST

GST_START_TEST (points_stay_with_objects_that_are_reordered_and_dropped)
{
  g_autoptr (GstBuffer) buffer = make_poses (4);
  g_autoptr (GArray) objects = gst_dlpack_buffer_get_objects (buffer);
  const GstDLPackDetection *old = (const GstDLPackDetection *)objects->data;
  GstDLPackDetection listed[] = {old[3], old[2], old[0], old[1]};

  listed[1].id = 0;
  fail_unless (gst_dlpack_buffer_set_objects (buffer, listed, G_N_ELEMENTS (listed), NULL));
  assert_points (buffer, "30 30 30 | | | 10 |");
}
GST_END_TEST

GST_START_TEST (a_frame_that_is_composed_twice_has_its_points_in_both_places)
{
  g_autoptr (GstBuffer) buffer = make_poses (2), composed = gst_buffer_new ();

  for (gint factor = 1; factor <= 2; factor++) {
    GstVideoInfo from = {.width = 100, .height = 100}, to = {.width = 100 * factor, .height = 100};
    gpointer state = NULL;
    GstMeta *meta;

    while ((meta = gst_buffer_iterate_meta (buffer, &state)))
      meta->info->transform_func (composed, meta, buffer,
                                  gst_video_meta_transform_scale_get_quark (),
                                  &(GstVideoMetaTransform){&from, &to});
  }
  assert_points (composed, "| 10 | | 20 |");
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_test (tests, a_pose_adds_only_entries_of_upstreams_types);
  tcase_add_test (tests, points_stay_with_objects_that_are_reordered_and_dropped);
  tcase_add_test (tests, a_frame_that_is_composed_twice_has_its_points_in_both_places);
}

TEST_MAIN (TEST_CPU, add_tests)
