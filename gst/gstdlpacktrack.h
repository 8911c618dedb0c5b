/* The dlpacktrack element.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <gst/gst.h>

#define GST_TYPE_DLPACK_TRACK (gst_dlpack_track_get_type ())
G_DECLARE_FINAL_TYPE (GstDLPackTrack, gst_dlpack_track, GST, DLPACK_TRACK, GstElement)

GST_ELEMENT_REGISTER_DECLARE (dlpacktrack);
