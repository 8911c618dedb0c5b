/* What a stream's caps and tags say about its pictures.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

#include <gst/video/video.h>

/* For caps, in system and in CUDA memory alike. Any format whose samples are whole bytes or 16-bit
 * words at regular steps can join the list: its GstVideoFormatInfo is all that is needed. */
#define GDL_VIDEO_FORMATS                                                      \
  "{ NV12, P010_10LE, P012_LE, P016_LE, NV21, NV16, NV61, NV24, "              \
  "I420, YV12, A420, I420_10LE, I420_12LE, Y41B, Y42B, I422_10LE, I422_12LE, " \
  "Y444, Y444_10LE, Y444_12LE, Y444_16LE, YUY2, UYVY, YVYU, AYUV, VUYA, "      \
  "RGB, BGR, RGBA, BGRA, RGBx, BGRx, ARGB, ABGR, xRGB, xBGR, RGBP, BGRP, "     \
  "GBR, GBRA, GBR_10LE, GBR_12LE, GBR_16LE, RGBA64_LE, RGBA64_BE, ARGB64, "    \
  "GRAY8, GRAY16_LE, GRAY16_BE }"

typedef struct {
  GstVideoInfo info;          /* for size, format and pixel shape; not for colour */
  GstVideoColorMatrix matrix; /* never unknown */
  gboolean full_range;
  GstVideoTransferFunction transfer;
  GstVideoColorPrimaries primaries;      /* never unknown for HDR */
  GstVideoOrientationMethod orientation; /* what a player does to the buffer; 0 is nothing */
} GdlVideo;

static inline gboolean
gdl_transfer_is_hdr (GstVideoTransferFunction transfer)
{
  return transfer == GST_VIDEO_TRANSFER_SMPTE2084 || transfer == GST_VIDEO_TRANSFER_ARIB_STD_B67;
}

/* The bytes before the first sample of @component in its plane. */
guint gdl_video_get_sample_offset (const GstVideoFormatInfo *format, guint component);

/* For YUV frames of this @height that name no matrix. */
GstVideoColorMatrix gdl_video_guess_matrix (gint height);

/* Leaves the orientation as it is. @colorimetry (nullable) overrides the caps, in the fields that
 * it states: GStreamer's names and numbers, `full` or `limited`, or several with commas between. */
gboolean gdl_video_set_caps (GdlVideo *video, const GstCaps *caps, const gchar *colorimetry,
                             GError **error);

/* Fails where gdl_video_set_caps() would for this @colorimetry (nullable). */
gboolean gdl_colorimetry_check (const gchar *colorimetry, GError **error);

/* Takes the orientation from @tags, where they have one. */
void gdl_video_set_tags (GdlVideo *video, const GstTagList *tags);
