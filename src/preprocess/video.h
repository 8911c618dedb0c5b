/* What a stream's caps and tags say about its pictures.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

#include <gst/video/video.h>

/* For caps, in system and in CUDA memory alike. */
#define GDL_VIDEO_FORMATS                                                                    \
  "{ NV12, P010_10LE, P012_LE, P016_LE, I420, I420_10LE, I420_12LE, Y42B, Y444, Y444_16LE, " \
  "GBR, GBR_16LE, YUY2, GRAY8, RGB, BGR, RGBA, BGRA, RGBx, BGRx }"

typedef struct {
  GstVideoInfo info;          /* for size, format and pixel shape; not for colour */
  GstVideoColorMatrix matrix; /* never unknown */
  gboolean full_range;
  GstVideoOrientationMethod orientation; /* what a player does to the buffer; 0 is nothing */
} GdlVideo;

/* Leaves the orientation as it is. @colorimetry (nullable) overrides the caps. */
gboolean gdl_video_set_caps (GdlVideo *video, const GstCaps *caps, const gchar *colorimetry,
                             GError **error);

/* Takes the orientation from @tags, where they have one. */
void gdl_video_set_tags (GdlVideo *video, const GstTagList *tags);
