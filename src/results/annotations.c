/* A frame's GstAnalyticsRelationMeta as plain structs, whichever element wrote it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "results/annotations.h"

#include "preprocess/geometry.h"
#include "tensor/meta.h"

#include <gst/analytics/analytics.h>

/* What dlpackconvert attaches: a model's input, and so no sign that one ran. */
#define INPUT_TENSOR "image"

/* A classification or a track, which may belong to objects. */
typedef struct {
  GstAnalyticsMtd mtd;
  gboolean is_track;
  gboolean has_object;
} Entry;

GdlAnnotations *
gdl_annotations_new (void)
{
  GdlAnnotations *annotations = g_new0 (GdlAnnotations, 1);

  annotations->objects = g_array_new (FALSE, FALSE, sizeof (GdlObject));
  annotations->object_classes = g_array_new (FALSE, FALSE, sizeof (GdlClass));
  annotations->classes = g_array_new (FALSE, FALSE, sizeof (GdlClass));
  annotations->entries = g_array_new (FALSE, FALSE, sizeof (Entry));
  return annotations;
}

void
gdl_annotations_free (GdlAnnotations *annotations)
{
  if (!annotations)
    return;
  g_array_unref (annotations->objects);
  g_array_unref (annotations->object_classes);
  g_array_unref (annotations->classes);
  g_array_unref (annotations->entries);
  g_free (annotations);
}

static const gchar *
label_of (GQuark quark)
{
  return quark ? g_quark_to_string (quark) : "";
}

static gboolean
has_output_tensor (GstBuffer *buffer)
{
  gpointer state = NULL;
  GstMeta *meta;

  while ((meta = gst_buffer_iterate_meta_filtered (buffer, &state, GST_TENSOR_META_API_TYPE))) {
    const GstTensorMeta *tensors = (const GstTensorMeta *)meta;

    for (gsize i = 0; i < tensors->num_tensors; i++)
      if (!g_str_equal (label_of (tensors->tensors[i]->id), INPUT_TENSOR))
        return TRUE;
  }
  return FALSE;
}

static void
append_object (GArray *objects, const GstAnalyticsODMtd *mtd)
{
  GdlObject object = {.id = mtd->id, .label = label_of (gst_analytics_od_mtd_get_obj_type (mtd))};

  gst_analytics_od_mtd_get_oriented_location (mtd, &object.box.x, &object.box.y, &object.box.width,
                                              &object.box.height, &object.rotation, &object.score);
  g_array_append_val (objects, object);
}

static void
append_classes (GArray *classes, const GstAnalyticsClsMtd *mtd)
{
  const gsize length = gst_analytics_cls_mtd_get_length (mtd);

  for (gsize i = 0; i < length; i++) {
    const GdlClass found = {label_of (gst_analytics_cls_mtd_get_quark (mtd, i)),
                            gst_analytics_cls_mtd_get_level (mtd, i)};

    g_array_append_val (classes, found);
  }
}

static void
sort_entries (GdlAnnotations *annotations, GstAnalyticsRelationMeta *meta)
{
  gpointer state = NULL;
  GstAnalyticsMtd mtd;

  while (gst_analytics_relation_meta_iterate (meta, &state, GST_ANALYTICS_MTD_TYPE_ANY, &mtd)) {
    const GstAnalyticsMtdType type = gst_analytics_mtd_get_mtd_type (&mtd);
    const Entry entry = {mtd, type == gst_analytics_tracking_mtd_get_mtd_type (), FALSE};

    if (type == gst_analytics_od_mtd_get_mtd_type ())
      append_object (annotations->objects, &mtd);
    else if (entry.is_track || type == gst_analytics_cls_mtd_get_mtd_type ())
      g_array_append_val (annotations->entries, entry);
  }
}

/* Elements differ in the kind of relation that they set, and in its direction. */
static gboolean
are_related (const GstAnalyticsRelationMeta *meta, guint a, guint b)
{
  return gst_analytics_relation_meta_get_relation (meta, a, b) != GST_ANALYTICS_REL_TYPE_NONE ||
         gst_analytics_relation_meta_get_relation (meta, b, a) != GST_ANALYTICS_REL_TYPE_NONE;
}

static void
claim_entries (GdlAnnotations *annotations, GdlObject *object)
{
  object->first_class = annotations->object_classes->len;
  for (guint i = 0; i < annotations->entries->len; i++) {
    Entry *entry = &g_array_index (annotations->entries, Entry, i);
    GstClockTime first_seen, last_seen;
    gboolean lost;

    if (!are_related (entry->mtd.meta, object->id, entry->mtd.id))
      continue;
    entry->has_object = TRUE;
    if (entry->is_track)
      object->is_tracked = gst_analytics_tracking_mtd_get_info (&entry->mtd, &object->track,
                                                                &first_seen, &last_seen, &lost);
    else
      append_classes (annotations->object_classes, &entry->mtd);
  }
  object->n_classes = annotations->object_classes->len - object->first_class;
}

void
gdl_annotations_read (GdlAnnotations *annotations, GstBuffer *buffer)
{
  GstAnalyticsRelationMeta *meta = gst_buffer_get_analytics_relation_meta (buffer);

  annotations->inferred = !gdl_buffer_is_skipped (buffer) && (meta || has_output_tensor (buffer));
  g_array_set_size (annotations->objects, 0);
  g_array_set_size (annotations->object_classes, 0);
  g_array_set_size (annotations->classes, 0);
  g_array_set_size (annotations->entries, 0);
  if (!meta)
    return;

  sort_entries (annotations, meta);
  for (guint i = 0; i < annotations->objects->len; i++)
    claim_entries (annotations, &g_array_index (annotations->objects, GdlObject, i));
  for (guint i = 0; i < annotations->entries->len; i++) {
    const Entry *entry = &g_array_index (annotations->entries, Entry, i);

    if (!entry->is_track && !entry->has_object)
      append_classes (annotations->classes, &entry->mtd);
  }
}

void
gdl_annotations_clip (GdlAnnotations *annotations, GdlRect picture)
{
  guint n_kept = 0;

  for (guint i = 0; i < annotations->objects->len; i++) {
    GdlObject object = g_array_index (annotations->objects, GdlObject, i);

    if (object.rotation == 0 && !gdl_rect_intersect (object.box, picture, &object.box))
      continue;
    object.box.x = MAX ((gint64)object.box.x - picture.x, G_MININT);
    object.box.y = MAX ((gint64)object.box.y - picture.y, G_MININT);
    g_array_index (annotations->objects, GdlObject, n_kept++) = object;
  }
  g_array_set_size (annotations->objects, n_kept);
}
