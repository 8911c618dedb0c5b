/* One frame's decoded results, and their way into GstAnalyticsRelationMeta.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/results.h"

#include <gst/analytics/analytics.h>

/* The meta grows in steps of its first size, and copies a square matrix at each step. */
#define SPARE_ENTRIES 4
#define BYTES_PER_ENTRY 64

/* Keeps a box's corners, and their differences, within a gint. */
#define LARGEST_COORDINATE 1e9F

GdlResults *
gdl_results_new (const GdlRow *row, gboolean are_boxes)
{
  const gsize size = row->count * sizeof (GdlFinding);
  GdlResults *results = g_malloc (sizeof (GdlResults) + size);

  results->are_boxes = are_boxes;
  results->remark = row->remark;
  results->count = row->count;
  memcpy (results->findings, row->findings, size);
  return results;
}

void
gdl_results_free (GdlResults *results)
{
  g_free (results);
}

const gchar *
gdl_results_get_warning (const GdlResults *results)
{
  /* Rounding can carry a true probability a little over 1. */
  if (results->are_boxes && results->count > 0 && results->findings[0].score > 1.01F)
    return "The detector's scores exceed 1. If they are logits, set activation=sigmoid; otherwise "
           "the model's output is not what postprocess expects.";
  if (results->remark == GDL_REMARK_TOO_MANY_BOXES)
    return "A frame has more than " G_STRINGIFY (
        GDL_MAX_DETECTIONS) " boxes, and only that many "
                            "of the best are kept. Raise threshold.";
  if (results->remark == GDL_REMARK_DOUBTFUL_SOFTMAX)
    return "The class scores lie between 0 and 1 but do not add up to 1, so they were taken for "
           "logits. Set activation=softmax if they are, or activation=none if each is a "
           "probability by itself.";
  return NULL;
}

static gint
to_pixel (gfloat coordinate)
{
  return (gint)lroundf (CLAMP (coordinate, 0, LARGEST_COORDINATE));
}

static void
attach_box (const GdlFinding *finding, const GdlGeometry *geometry, const GdlLabels *labels,
            GstAnalyticsRelationMeta *meta)
{
  GdlBox box = {finding->left, finding->top, finding->right, finding->bottom};

  if (geometry && !gdl_geometry_box_to_frame (geometry, box, &box))
    return;

  const gint x = to_pixel (box.left), width = to_pixel (box.right) - x;
  const gint y = to_pixel (box.top), height = to_pixel (box.bottom) - y;

  if (width > 0 && height > 0)
    gst_analytics_relation_meta_add_od_mtd (meta, gdl_labels_get (labels, finding->class_index), x,
                                            y, width, height, finding->score, NULL);
}

static void
attach_classes (const GdlResults *results, const GdlLabels *labels, GstAnalyticsRelationMeta *meta)
{
  gfloat scores[GDL_MAX_TOP_K];
  GQuark names[GDL_MAX_TOP_K];

  for (guint i = 0; i < results->count; i++) {
    scores[i] = results->findings[i].score;
    names[i] = gdl_labels_get (labels, results->findings[i].class_index);
  }
  gst_analytics_relation_meta_add_cls_mtd (meta, results->count, scores, names, NULL);
}

void
gdl_results_attach (const GdlResults *results, const GdlGeometry *geometry, const GdlLabels *labels,
                    GstBuffer *buffer)
{
  const gsize n_entries = results->count + SPARE_ENTRIES;
  GstAnalyticsRelationMetaInitParams room = {n_entries, n_entries * BYTES_PER_ENTRY};
  GstAnalyticsRelationMeta *meta = gst_buffer_add_analytics_relation_meta_full (buffer, &room);

  /* Left on a pooled buffer, an empty meta would pass for the next frame's results. */
  GST_META_FLAG_UNSET ((GstMeta *)meta, GST_META_FLAG_POOLED);
  if (results->are_boxes) {
    for (guint i = 0; i < results->count; i++)
      attach_box (&results->findings[i], geometry, labels, meta);
  } else if (results->count > 0) {
    attach_classes (results, labels, meta);
  }
}
