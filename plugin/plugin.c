/* GStreamer's way in. The elements are in the library, so that it can keep its insides hidden.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include <gst/dlpack/dlpack.h>

GST_PLUGIN_DEFINE (GST_VERSION_MAJOR, GST_VERSION_MINOR, dlpack,
                   "Video to models as DLPack tensors, without a copy", gst_dlpack_register,
                   GDL_VERSION, "LGPL", "gst-dlpack", "Unknown package origin")
