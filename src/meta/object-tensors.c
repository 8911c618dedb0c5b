/* Tensors that belong to a frame's detected objects, in upstream's GstAnalyticsTensorMtd.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "meta/object-tensors.h"

void
gdl_object_add_tensors (GstBuffer *buffer, guint object, const GdlNamedTensor *tensors,
                        guint n_tensors)
{
  GstAnalyticsRelationMeta *meta = gst_buffer_get_analytics_relation_meta (buffer);

  for (guint i = 0; i < n_tensors; i++) {
    GstAnalyticsTensorMtd mtd;

    if (!gst_analytics_relation_meta_add_tensor_mtd (
            meta, gst_dlpack_memory_get_tensor (tensors[i].memory)->ndim, &mtd))
      continue;
    gdl_tensor_fill_description (gst_analytics_tensor_mtd_get_tensor (&mtd), &tensors[i]);
    gst_analytics_relation_meta_set_relation (meta, GST_ANALYTICS_REL_TYPE_RELATE_TO, object,
                                              mtd.id);
  }
}

const GstTensor *
gdl_object_find_tensor (const GstAnalyticsMtd *object, const gchar *name)
{
  const GstTensor *found = NULL;
  gpointer state = NULL;
  GstAnalyticsMtd mtd;

  while (gst_analytics_relation_meta_get_direct_related (
      object->meta, object->id, GST_ANALYTICS_REL_TYPE_ANY,
      gst_analytics_tensor_mtd_get_mtd_type (), &state, &mtd)) {
    const GstTensor *tensor = gst_analytics_tensor_mtd_get_tensor (&mtd);

    if (tensor->data && g_strcmp0 (g_quark_to_string (tensor->id), name) == 0)
      found = tensor;
  }
  return found;
}

GstMemory *
gdl_objects_join_tensors (GstBuffer *buffer, const gchar *name, GError **error)
{
  GstAnalyticsRelationMeta *meta = gst_buffer_get_analytics_relation_meta (buffer);
  g_autoptr (GPtrArray) parts = g_ptr_array_new ();
  gpointer state = NULL;
  GstAnalyticsMtd object;

  while (meta && gst_analytics_relation_meta_iterate (
                     meta, &state, gst_analytics_od_mtd_get_mtd_type (), &object)) {
    const GstTensor *tensor = gdl_object_find_tensor (&object, name);

    if (tensor && gst_buffer_n_memory (tensor->data) == 1 &&
        gst_is_dlpack_memory (gst_buffer_peek_memory (tensor->data, 0)))
      g_ptr_array_add (parts, gst_buffer_peek_memory (tensor->data, 0));
  }
  if (parts->len == 0)
    return NULL;
  return gdl_memory_join ((GstMemory **)parts->pdata, parts->len,
                          "The tensors of a frame's objects are from several batches, so they are "
                          "copied to make one. Take each object's own tensor to avoid that.",
                          error);
}
