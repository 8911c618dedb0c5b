/* The dlpackurisrc element.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <gst/gst.h>

#define GST_TYPE_DLPACK_URI_SRC (gst_dlpack_uri_src_get_type ())
G_DECLARE_FINAL_TYPE (GstDLPackUriSrc, gst_dlpack_uri_src, GST, DLPACK_URI_SRC, GstBin)

GST_ELEMENT_REGISTER_DECLARE (dlpackurisrc);
