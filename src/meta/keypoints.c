/* An object's keypoints, as an entry of GstAnalyticsRelationMeta. GStreamer 1.28 has none.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "meta/keypoints.h"

#include "meta/relations.h"

#define COCO_POINTS 17

typedef struct {
  guint count;
  GdlKeypoint points[];
} Data;

static gboolean
transform (GstBuffer *to, GstAnalyticsMtd *mtd, GstBuffer *from, GQuark type, gpointer how)
{
  Data *data = gst_analytics_relation_meta_get_mtd_data (mtd->meta, mtd->id);

  for (guint i = 0; i < data->count; i++)
    gdl_transform_point (type, how, &data->points[i].x, &data->points[i].y);
  return TRUE;
}

static const GstAnalyticsMtdImpl keypoints_impl = {
    .name = "dlpack-keypoints",
    .mtd_meta_transform = transform,
};

GstAnalyticsMtdType
gdl_keypoints_get_mtd_type (void)
{
  return (GstAnalyticsMtdType)&keypoints_impl;
}

void
gdl_keypoints_add (const GstAnalyticsMtd *object, const GdlKeypoint *points, guint n_points)
{
  const gsize size = n_points * sizeof *points;
  GstAnalyticsMtd mtd;
  Data *data = gst_analytics_relation_meta_add_mtd (object->meta, &keypoints_impl,
                                                    sizeof (Data) + size, &mtd);

  data->count = n_points;
  memcpy (data->points, points, size);
  gdl_relate (object, &mtd);
}

const GdlKeypoint *
gdl_keypoints_get (const GstAnalyticsMtd *mtd, guint *n_points)
{
  const Data *data = gst_analytics_relation_meta_get_mtd_data (mtd->meta, mtd->id);

  *n_points = data->count;
  return data->points;
}

const GdlLimb *
gdl_keypoints_get_skeleton (guint n_points, guint *n_limbs)
{
  /* The nose, then left and right of: eyes, ears, shoulders, elbows, wrists, hips, knees, ankles */
  static const GdlLimb coco[] = {
      {0, 1}, {0, 2},  {1, 2},  {1, 3},  {2, 4},   {3, 5},   {4, 6},   {5, 6},   {5, 7},   {7, 9},
      {6, 8}, {8, 10}, {5, 11}, {6, 12}, {11, 12}, {11, 13}, {13, 15}, {12, 14}, {14, 16},
  };

  *n_limbs = n_points == COCO_POINTS ? G_N_ELEMENTS (coco) : 0;
  return coco;
}
