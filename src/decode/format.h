/* The format of decoded frames, as GStreamer states it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/track.h"

/* Plain data with no padding, so that memcmp() tells a change. */
typedef struct {
  GstVideoFormat format;
  gint width, height;
  AVRational pixel_aspect, frame_rate;
  GstVideoColorimetry colorimetry;
  GstVideoOrientationMethod orientation;
  gboolean may_be_interlaced; /* each buffer's flags say whether it is */
  gboolean is_on_gpu;
} GdlFrameFormat;

/* What a bitstream or a container says of colour, in FFmpeg's numbers, which are H.273's. */
typedef struct {
  gint matrix, transfer, primaries;
  gboolean is_full_range;
} GdlColour;

/* Fills in what comes from @track and @colour. The size and the format must be set. @pixel_aspect
 * is the bitstream's. */
void gdl_frame_format_complete (GdlFrameFormat *format, const GdlTrack *track, GdlColour colour,
                                AVRational pixel_aspect);

/* With the layout that GStreamer takes for granted where a buffer has no video metadata. */
void gdl_frame_format_to_info (const GdlFrameFormat *format, GstVideoInfo *info);
GstCaps *gdl_frame_format_to_caps (const GdlFrameFormat *format);
/* Takes @frame, in system memory, and gives a copy with no padding. @converter is nullable. */
GstBuffer *gdl_frame_pack (GstBuffer *frame, const GstVideoInfo *given, const GstVideoInfo *wanted,
                           GstVideoConverter *converter);

/* GST_VIDEO_FORMAT_UNKNOWN for any that our elements do not take. */
GstVideoFormat gdl_video_format_from_av (enum AVPixelFormat format);

/* Of the formats that our elements take and @allows (nullable) does too, the one that loses least
 * of @format. AV_PIX_FMT_NONE where there is none. */
enum AVPixelFormat gdl_find_nearest_format (enum AVPixelFormat format,
                                            gboolean (*allows) (GstVideoFormat, gpointer),
                                            gpointer user_data);
enum AVPixelFormat gdl_video_format_to_av (GstVideoFormat format);

/* The same layout without the claim of full range, for one of FFmpeg's JPEG formats. */
enum AVPixelFormat gdl_format_without_range (enum AVPixelFormat format);
