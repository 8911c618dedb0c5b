/* Takes the place of the CUDA files in a build without CUDA support.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "device/device-private.h"

static gboolean
refuse (GError **error)
{
  return gdl_fail (error, GST_DLPACK_ERROR_NO_DEVICE,
                   "This build of gst-dlpack has no CUDA support. For a GPU, build with the CUDA "
                   "Toolkit and -Dcuda=enabled.");
}

GdlDevice *
gdl_cuda_open (gint index, GError **error)
{
  refuse (error);
  return NULL;
}

gboolean
gdl_kernel_launch (GdlDevice *device, GdlStream stream, const GdlKernel *kernel,
                   const GdlLaunch *launch, gconstpointer parameters, gsize size, GError **error)
{
  return refuse (error);
}

GdlGraph *
gdl_graph_capture (GdlDevice *device, GdlStream stream, GdlCaptureFunc queue, gpointer user_data,
                   GError **error)
{
  refuse (error);
  return NULL;
}

gboolean
gdl_graph_launch (GdlGraph *graph, GdlStream stream, GError **error)
{
  return refuse (error);
}

void
gdl_graph_free (GdlGraph *graph)
{
  g_return_if_reached ();
}
