/* An object's keypoints.
 *
 * They are in a meta beside GstAnalyticsRelationMeta, because an entry of a type of ours would make
 * gst-python's `for mtd in meta` raise KeyError.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "meta/keypoints.h"

#include "meta/class-ids.h"
#include "meta/list-meta.h"
#include "meta/relations.h"

#define COCO_POINTS 17

/* An object's points follow each other, and each has its key and their count. */
typedef struct {
  guint key, count;
  GdlKeypoint point;
} Item;

static gboolean
transform_item (gpointer data, GQuark type, gconstpointer how)
{
  Item *item = data;

  return gdl_transform_point (type, how, &item->point.x, &item->point.y);
}

static GdlListMetaType kind = {"GstDLPackKeypointsMeta", sizeof (Item), transform_item};

#if __has_include(<gst/analytics/gstanalyticskeypointmtd.h>)
#include <math.h>

#define FARTHEST 1e9F

static void
add_group (const GstAnalyticsMtd *object, const GdlKeypoint *points, guint n_points)
{
  guint n_limbs;
  const GdlLimb *limbs = gdl_keypoints_get_skeleton (n_points, &n_limbs);
  g_autofree gchar *tag = g_strdup_printf ("pose-%u-kp", n_points);
  g_autofree gint *positions = g_new (gint, 2 * n_points), *ends = g_new (gint, 2 * n_limbs);
  g_autofree gfloat *scores = g_new (gfloat, n_points);
  GstAnalyticsGroupMtd group;

  for (gsize i = 0; i < n_points; i++) {
    positions[2 * i] = (gint)lroundf (CLAMP (points[i].x, -FARTHEST, FARTHEST));
    positions[2 * i + 1] = (gint)lroundf (CLAMP (points[i].y, -FARTHEST, FARTHEST));
    scores[i] = points[i].score;
  }
  for (gsize i = 0; i < n_limbs; i++) {
    ends[2 * i] = limbs[i].from;
    ends[2 * i + 1] = limbs[i].to;
  }
  if (gst_analytics_relation_meta_add_keypoints_group (
          object->meta, tag, GST_ANALYTICS_KEYPOINT_DIMENSIONS_2D, 2 * n_points, positions,
          n_points, scores, NULL, 2 * n_limbs, ends, &group))
    gdl_relate (object, &group);
}

static gboolean
find_related (const GstAnalyticsMtd *mtd, GstAnalyticsMtdType type, gpointer *state,
              GstAnalyticsMtd *found)
{
  return gst_analytics_relation_meta_get_direct_related (
      mtd->meta, mtd->id, GST_ANALYTICS_REL_TYPE_ANY, type, state, found);
}

/* By its relations, which a copy renumbers, and not by its list of members, which it does not. */
static void
read_group (const GstAnalyticsMtd *object, GArray *points)
{
  const guint before = points->len;
  GstAnalyticsKeypointDimensions dimensions;
  GstAnalyticsMtd group, mtd;
  gpointer groups = NULL;
  gint x, y, z;

  while (points->len == before &&
         find_related (object, gst_analytics_group_mtd_get_mtd_type (), &groups, &group)) {
    gpointer state = NULL;

    while (find_related (&group, gst_analytics_keypoint_mtd_get_mtd_type (), &state, &mtd)) {
      GdlKeypoint point = {0};

      if (gst_analytics_keypoint_mtd_get_position (&mtd, &x, &y, &z, &dimensions))
        point = (GdlKeypoint){(gfloat)x, (gfloat)y};
      gst_analytics_keypoint_mtd_get_confidence (&mtd, &point.score);
      g_array_append_val (points, point);
    }
  }
}
#else
#define add_group(object, points, n_points) ((void)0)
#define read_group(object, points) ((void)0)
#endif

void
gdl_keypoints_add (GstBuffer *buffer, const GstAnalyticsMtd *object, const GdlKeypoint *points,
                   guint n_points)
{
  static guint n_objects;
  /* Odd, and so never 0. */
  const guint key = 2 * (guint)g_atomic_int_add (&n_objects, 1) + 1;
  g_autofree Item *items = g_new (Item, n_points);

  for (guint i = 0; i < n_points; i++)
    items[i] = (Item){key, n_points, points[i]};
  gdl_list_meta_append (buffer, &kind, items, n_points);
  gdl_detection_set_key (object, key);
  add_group (object, points, n_points);
}

guint
gdl_keypoints_read (GstBuffer *buffer, const GstAnalyticsMtd *object, guint *cursor, GArray *points)
{
  const guint key = gdl_detection_get_key (object), before = points->len;
  const GArray *items = key ? gdl_list_meta_peek (buffer, &kind) : NULL;

  for (guint n_seen = 0; items && n_seen < items->len && points->len == before;) {
    const Item *first = &g_array_index (items, Item, *cursor);

    for (guint i = 0; first->key == key && i < first->count; i++)
      g_array_append_val (points, first[i].point);
    n_seen += first->count;
    *cursor = (*cursor + first->count) % items->len;
  }
  if (points->len == before)
    read_group (object, points);
  return points->len - before;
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
