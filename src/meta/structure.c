/* A buffer's results for applications, as a GstStructure.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "meta/annotations.h"
#include "meta/tensors.h"

#include <gst/dlpack/dlpack-results.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackmeta", "Results on buffers")

static GstStructure *
labelled (const gchar *kind, const gchar *label, gint class_id, gfloat score)
{
  GstStructure *fields =
      gst_structure_new (kind, "label", G_TYPE_STRING, label, "score", G_TYPE_FLOAT, score, NULL);

  if (class_id >= 0)
    gst_structure_set (fields, "class-id", G_TYPE_INT, class_id, NULL);
  return fields;
}

static void
set_tensor (GstStructure *parent, const gchar *name, GstMemory *memory)
{
  if (memory)
    gst_structure_set (parent, name, GST_TYPE_MEMORY, memory, NULL);
}

static void
set_classes (GstStructure *parent, const GArray *classes, guint first, guint count)
{
  GValue array = G_VALUE_INIT;

  gst_value_array_init (&array, count);
  for (guint i = first; i < first + count; i++) {
    const GdlClass *found = &g_array_index (classes, GdlClass, i);

    gdl_array_take_structure (&array,
                              labelled ("class", found->label, found->class_id, found->score));
  }
  gst_structure_take_value (parent, "classes", &array);
}

static void
set_tensors (GstStructure *parent, GstAnalyticsRelationMeta *meta, guint object)
{
  GValue array = G_VALUE_INIT;
  gpointer state = NULL;
  GstAnalyticsMtd mtd;

  gst_value_array_init (&array, 0);
  while (gst_analytics_relation_meta_get_direct_related (meta, object, GST_ANALYTICS_REL_TYPE_ANY,
                                                         gst_analytics_tensor_mtd_get_mtd_type (),
                                                         &state, &mtd)) {
    const GstTensor *tensor = gst_analytics_tensor_mtd_get_tensor (&mtd);
    g_autoptr (GError) error = NULL;
    g_autoptr (GstMemory) memory =
        tensor->id && tensor->data ? gdl_tensor_get_memory (tensor, &error) : NULL;

    if (memory)
      gdl_array_take_structure (&array, gst_structure_new ("tensor", "name", G_TYPE_STRING,
                                                           g_quark_to_string (tensor->id), "memory",
                                                           GST_TYPE_MEMORY, memory, NULL));
    else if (error)
      GST_WARNING ("an object's tensor is left out: %s", error->message);
  }
  gst_structure_take_value (parent, "tensors", &array);
}

static void
set_keypoints (GstStructure *parent, const GArray *keypoints, guint first, guint count)
{
  GValue array = G_VALUE_INIT;

  gst_value_array_init (&array, count);
  for (guint i = first; i < first + count; i++) {
    const GdlKeypoint *point = &g_array_index (keypoints, GdlKeypoint, i);

    gdl_array_take_structure (&array, gst_structure_new ("keypoint", "x", G_TYPE_FLOAT, point->x,
                                                         "y", G_TYPE_FLOAT, point->y, "score",
                                                         G_TYPE_FLOAT, point->score, NULL));
  }
  gst_structure_take_value (parent, "keypoints", &array);
}

static void
set_rect (GstStructure *fields, GdlRect rect)
{
  gst_structure_set (fields, "x", G_TYPE_INT, rect.x, "y", G_TYPE_INT, rect.y, "width", G_TYPE_INT,
                     rect.width, "height", G_TYPE_INT, rect.height, NULL);
}

/* A copy, so that it is compact, the caller's to change, and 0 or 1 whoever made the mask. */
static GstMemory *
copy_mask (const GdlMask *mask)
{
  gint64 shape[] = {mask->height, mask->width};
  guint8 *pixels = g_malloc ((gsize)mask->height * mask->width), *to = pixels;
  const DLTensor tensor = {
      .data = pixels, .device = {kDLCPU, 0}, .ndim = 2, .dtype = GDL_UINT8, .shape = shape};

  for (gint y = 0; y < mask->height; y++) {
    const guint8 *row = mask->pixels + (gsize)y * mask->stride;

    for (gint x = 0; x < mask->width; x++)
      *to++ = mask->labels ? row[x] : row[x] != 0;
  }
  return gdl_memory_new (gdl_device_get_host (), &tensor, 0, pixels, g_free);
}

static void
set_legend (GstStructure *parent, const gchar *const *labels)
{
  GValue array = G_VALUE_INIT;

  gst_value_array_init (&array, 0);
  for (gint id = 0; id < GDL_MASK_IDS; id++)
    if (labels[id])
      gdl_array_take_structure (&array, gst_structure_new ("class", "id", G_TYPE_INT, id, "label",
                                                           G_TYPE_STRING, labels[id], NULL));
  gst_structure_take_value (parent, "labels", &array);
}

static void
set_mask (GstStructure *parent, const GdlMask *mask)
{
  const gchar *name = mask->labels ? "class-map" : "mask";
  g_autoptr (GstStructure) fields = NULL;
  g_autoptr (GstMemory) memory = NULL;

  if (!mask->pixels)
    return;
  memory = copy_mask (mask);
  fields = gst_structure_new (name, "memory", GST_TYPE_MEMORY, memory, NULL);
  set_rect (fields, mask->rect);
  if (mask->labels)
    set_legend (fields, mask->labels);
  gst_structure_set (parent, name, GST_TYPE_STRUCTURE, fields, NULL);
}

static void
set_depth (GstStructure *parent, GdlDepth depth)
{
  g_autoptr (GstStructure) fields = NULL;

  if (!depth.memory)
    return;
  fields = gst_structure_new ("depth-map", "memory", GST_TYPE_MEMORY, depth.memory, NULL);
  set_rect (fields, depth.rect);
  gst_structure_set (parent, "depth-map", GST_TYPE_STRUCTURE, fields, NULL);
}

static GstStructure *
describe_object (const GdlAnnotations *annotations, const GdlObject *object, GstBuffer *buffer)
{
  GstStructure *fields = labelled ("object", object->label, object->class_id, object->score);
  const gint parent = gdl_annotations_find_parent (annotations, object);

  set_rect (fields, object->box);
  gst_structure_set (fields, "rotation", G_TYPE_FLOAT, object->rotation, NULL);
  if (parent >= 0)
    gst_structure_set (fields, "parent", G_TYPE_INT, parent, NULL);
  if (object->is_tracked) {
    gst_structure_set (fields, "track", G_TYPE_UINT64, object->track, NULL);
    gdl_zone_results_describe_zones (annotations->zones, object->track, fields);
  }
  set_classes (fields, annotations->object_classes, object->first_class, object->n_classes);
  set_keypoints (fields, annotations->keypoints, object->first_keypoint, object->n_keypoints);
  set_mask (fields, &object->mask);
  set_mask (fields, &object->class_map);
  set_depth (fields, object->depth);
  set_tensor (fields, "embedding", object->embedding);
  set_tensors (fields, gst_buffer_get_analytics_relation_meta (buffer), object->id);
  return fields;
}

GstStructure *
gst_dlpack_buffer_get_results (GstBuffer *buffer)
{
  g_autoptr (GdlAnnotations) annotations = NULL;
  GValue objects = G_VALUE_INIT;
  GstStructure *results;

  g_return_val_if_fail (GST_IS_BUFFER (buffer), NULL);
  annotations = gdl_annotations_new ();
  gdl_annotations_read (annotations, buffer);
  results =
      gst_structure_new ("dlpack-results", "inferred", G_TYPE_BOOLEAN, annotations->inferred, NULL);
  gst_value_array_init (&objects, annotations->objects->len);
  for (guint i = 0; i < annotations->objects->len; i++)
    gdl_array_take_structure (
        &objects,
        describe_object (annotations, &g_array_index (annotations->objects, GdlObject, i), buffer));
  gst_structure_take_value (results, "objects", &objects);
  set_classes (results, annotations->classes, 0, annotations->classes->len);
  set_mask (results, &annotations->class_map);
  set_depth (results, annotations->depth);
  set_tensor (results, "embedding", annotations->embedding);
  gdl_zone_results_describe (annotations->zones, results);
  return results;
}

GstBuffer *
gst_dlpack_buffer_make_writable (GstBuffer *buffer)
{
  g_return_val_if_fail (GST_IS_BUFFER (buffer), NULL);
  return gdl_buffer_make_writable (buffer);
}
