/* The dlpackjson element.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <gst/gst.h>

#define GST_TYPE_DLPACK_JSON (gst_dlpack_json_get_type ())
G_DECLARE_FINAL_TYPE (GstDLPackJson, gst_dlpack_json, GST, DLPACK_JSON, GstElement)

GST_ELEMENT_REGISTER_DECLARE (dlpackjson);
