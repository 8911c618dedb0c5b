/* What the writers of results share: the meta, its relations, and following a changed picture.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "meta/relations.h"

#include <gst/video/video.h>

/* The meta grows in steps of its first size, and copies a square matrix at each step. */
#define SPARE_ENTRIES 4
#define BYTES_PER_ENTRY 96

GstAnalyticsRelationMeta *
gdl_relations_ensure (GstBuffer *buffer, guint n_entries)
{
  const gsize order = n_entries + SPARE_ENTRIES;
  GstAnalyticsRelationMetaInitParams room = {order, order * BYTES_PER_ENTRY};
  GstAnalyticsRelationMeta *meta = gst_buffer_add_analytics_relation_meta_full (buffer, &room);

  /* Left on a pooled buffer, an empty meta would pass for the next frame's results. */
  GST_META_FLAG_UNSET ((GstMeta *)meta, GST_META_FLAG_POOLED);
  gdl_relations_guard (buffer);
  return meta;
}

void
gdl_relate (const GstAnalyticsMtd *a, const GstAnalyticsMtd *b)
{
  gst_analytics_relation_meta_set_relation (a->meta, GST_ANALYTICS_REL_TYPE_RELATE_TO, a->id,
                                            b->id);
  gst_analytics_relation_meta_set_relation (a->meta, GST_ANALYTICS_REL_TYPE_RELATE_TO, b->id,
                                            a->id);
}

void
gdl_relate_as_part (const GstAnalyticsMtd *whole, const GstAnalyticsMtd *part)
{
  gst_analytics_relation_meta_set_relation (whole->meta, GST_ANALYTICS_REL_TYPE_CONTAIN, whole->id,
                                            part->id);
  gst_analytics_relation_meta_set_relation (whole->meta, GST_ANALYTICS_REL_TYPE_IS_PART_OF,
                                            part->id, whole->id);
}

const gchar **
gdl_position_tags (void)
{
  static const gchar *tags[] = {GST_META_TAG_VIDEO_STR, GST_META_TAG_VIDEO_SIZE_STR,
                                GST_META_TAG_VIDEO_ORIENTATION_STR, NULL};

  return tags;
}

gboolean
gdl_transform_point (GQuark type, gconstpointer how, gfloat *x, gfloat *y)
{
  if (GST_VIDEO_META_TRANSFORM_IS_SCALE (type)) {
    const GstVideoMetaTransform *scale = how;

    *x *= (gfloat)scale->out_info->width / (gfloat)scale->in_info->width;
    *y *= (gfloat)scale->out_info->height / (gfloat)scale->in_info->height;
    return TRUE;
  }
#if GST_CHECK_VERSION(1, 28, 0)
  /* Upstream's own function takes only whole pixels. */
  if (GST_VIDEO_META_TRANSFORM_IS_MATRIX (type)) {
    const GstVideoMetaTransformMatrix *warp = how;
    const gfloat across = *x - (gfloat)warp->in_rectangle.x;
    const gfloat down = *y - (gfloat)warp->in_rectangle.y;
    gfloat moved[3];

    for (gsize i = 0; i < G_N_ELEMENTS (moved); i++)
      moved[i] = warp->matrix[i][0] * across + warp->matrix[i][1] * down + warp->matrix[i][2];
    *x = moved[0] / moved[2] + (gfloat)warp->out_rectangle.x;
    *y = moved[1] / moved[2] + (gfloat)warp->out_rectangle.y;
    return TRUE;
  }
#endif
  return GST_META_TRANSFORM_IS_COPY (type);
}

GdlRect
gdl_buffer_find_picture (GstBuffer *buffer, gint width, gint height)
{
  const GstVideoCropMeta *crop = gst_buffer_get_video_crop_meta (buffer);

  return crop ? (GdlRect){crop->x, crop->y, crop->width, crop->height}
              : (GdlRect){0, 0, width, height};
}

void
gdl_array_take_structure (GValue *array, GstStructure *structure)
{
  GValue item = G_VALUE_INIT;

  g_value_take_boxed (g_value_init (&item, GST_TYPE_STRUCTURE), structure);
  gst_value_array_append_and_take_value (array, &item);
}
