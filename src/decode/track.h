/* A video track: what its container says about it, and which one of a file to read.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/libav.h"

#include <gst/video/video.h>

/* Constant. It lives as long as its container. */
typedef struct {
  gint stream; /* its place among all of the container's */
  AVCodecParameters *codec;
  AVRational time_base;
  AVRational frame_rate;   /* 0/1 for a picture, and where it is not known */
  AVRational pixel_aspect; /* the container's, which overrules the bitstream's; or 0/1 */
  GstVideoOrientationMethod orientation;
  guint crop_top, crop_bottom, crop_left, crop_right; /* beyond the bitstream's own */
  gboolean is_picture;
} GdlTrack;

GdlTrack *gdl_track_new (AVFormatContext *format, AVStream *stream, gboolean is_picture);
void gdl_track_free (GdlTrack *track);

/* Cover art is no video. */
gboolean gdl_stream_is_video (const AVStream *stream);

/* The moving video track number @wanted, or with -1 the one that a player would show. NULL with no
 * @error where no video has appeared yet. */
AVStream *gdl_track_choose (AVFormatContext *format, gint wanted, GError **error);

/* @matrix is a display matrix, or NULL. */
GstVideoOrientationMethod gdl_orientation_from_matrix (const guint8 *matrix);
