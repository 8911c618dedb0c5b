/* What the writers of results share: the meta, its relations, and following a changed picture.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "meta/relations.h"

#include <gst/video/video.h>

/* The meta grows in steps of its first size, and copies a square matrix at each step. */
#define SPARE_ENTRIES 4
#define BYTES_PER_ENTRY 64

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

static gboolean
has_detection (GstAnalyticsRelationMeta *meta)
{
  gpointer state = NULL;
  GstAnalyticsMtd mtd;

  return gst_analytics_relation_meta_iterate (meta, &state, gst_analytics_od_mtd_get_mtd_type (),
                                              &mtd);
}

/* The faulty releases keep detections in a scaling, so the copy is made again as a scaling by 1. */
static void
mend_copy (GstBuffer *to, GstBuffer *from)
{
  GstAnalyticsRelationMeta *source = gst_buffer_get_analytics_relation_meta (from);
  GstAnalyticsRelationMeta *copy = gst_buffer_get_analytics_relation_meta (to);
  GstVideoInfo unit = {.width = 1, .height = 1};
  GstVideoMetaTransform identity = {&unit, &unit};

  /* A longer one holds entries from elsewhere too, which must stay. */
  if (!source || !copy || !has_detection (source) || has_detection (copy) ||
      gst_analytics_relation_get_length (copy) > gst_analytics_relation_get_length (source))
    return;
  gst_buffer_remove_meta (to, (GstMeta *)copy);
  ((GstMeta *)source)
      ->info->transform_func (to, (GstMeta *)source, from,
                              gst_video_meta_transform_scale_get_quark (), &identity);
}

static gboolean
transform_guard (GstBuffer *to, GstCustomMeta *meta, GstBuffer *from, GQuark type, gpointer how,
                 gpointer user_data)
{
  if (GST_META_TRANSFORM_IS_COPY (type))
    mend_copy (to, from);
  gdl_relations_guard (to);
  return TRUE;
}

void
gdl_relations_guard (GstBuffer *buffer)
{
  static const gchar name[] = "GstDLPackRelationGuardMeta";
  static const GstMetaInfo *info;
  GstMeta *earlier;

  /* With the relation meta's tags, elements put both through the same transforms. */
  if (g_once_init_enter_pointer (&info))
    g_once_init_leave_pointer (
        &info, gst_meta_register_custom (name, gdl_position_tags (), transform_guard, NULL, NULL));
  earlier = gst_buffer_get_meta (buffer, info->api);
  if (earlier)
    gst_buffer_remove_meta (buffer, earlier);
  gst_buffer_add_custom_meta (buffer, name);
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
  return GST_META_TRANSFORM_IS_COPY (type);
}
