/* Tensors that belong to a frame's detected objects, in upstream's GstAnalyticsTensorMtd.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "meta/object-tensors.h"

#include "meta/tensors.h"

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

/* The one attached last, or NULL. */
static GstMemory *
peek_tensor (const GstAnalyticsMtd *object, GQuark name)
{
  GstMemory *found = NULL;
  gpointer state = NULL;
  GstAnalyticsMtd mtd;

  while (gst_analytics_relation_meta_get_direct_related (
      object->meta, object->id, GST_ANALYTICS_REL_TYPE_ANY,
      gst_analytics_tensor_mtd_get_mtd_type (), &state, &mtd)) {
    const GstTensor *tensor = gst_analytics_tensor_mtd_get_tensor (&mtd);

    if (tensor->id == name && tensor->data && gst_buffer_n_memory (tensor->data) == 1 &&
        gst_is_dlpack_memory (gst_buffer_peek_memory (tensor->data, 0)))
      found = gst_buffer_peek_memory (tensor->data, 0);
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
    GstMemory *part = peek_tensor (&object, g_quark_try_string (name));

    if (part)
      g_ptr_array_add (parts, part);
  }
  if (parts->len == 0)
    return NULL;
  return gdl_memory_join ((GstMemory **)parts->pdata, parts->len,
                          "The tensors of a frame's objects are from several batches, so they are "
                          "copied to make one. Take each object's own tensor to avoid that.",
                          error);
}
