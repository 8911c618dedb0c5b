/* Sharing the primary CUDA context with stock elements.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "device/device.h"

#if GDL_HAVE_CUDA
#include <gst/cuda/gstcuda.h>
#endif

GDL_DEFINE_DEBUG_CATEGORY ("dlpackdevice", "Devices, streams and copies")

#define CONTEXT_TYPE "gst.cuda.context"

/* NULL on the host. */
static GstContext *
context_new (GdlDevice *device)
{
#if GDL_HAVE_CUDA
  if (device && gdl_device_is_cuda (device))
    return gst_context_new_cuda_context (GST_CUDA_CONTEXT (gdl_device_get_gst_context (device)));
#endif
  return NULL;
}

GstContext *
gst_dlpack_context_new (gint device_index, GError **error)
{
  return context_new (gdl_device_get_cuda (device_index, error));
}

void
gdl_context_offer (GstElement *element, GdlDevice *device)
{
  GstContext *context = context_new (device);

  if (!context)
    return;
  /* A bin hands the context to its children, also to those that it gets later. */
  gst_element_set_context (element, context);
  gst_element_post_message (element, gst_message_new_have_context (GST_OBJECT (element), context));
}

gboolean
gdl_context_answer (GstElement *element, GdlDevice *device, GstQuery *query)
{
  g_autoptr (GstContext) context = NULL;
  const gchar *type = NULL;

  if (GST_QUERY_TYPE (query) != GST_QUERY_CONTEXT || !gst_query_parse_context_type (query, &type) ||
      g_strcmp0 (type, CONTEXT_TYPE) != 0)
    return FALSE;
  context = context_new (device);
  if (!context)
    return FALSE;
  GST_DEBUG_OBJECT (element, "giving out the primary context of %s", gdl_device_get_name (device));
  gst_query_set_context (query, context);
  return TRUE;
}
