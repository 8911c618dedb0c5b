/* Decoding a file that is one picture. Unlike a video's frame, it is whole or it is a failure.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/libav.h"

#include <gst/video/video.h>

/* @file is all of it, and @context is open for its codec. The frame has the packet's `pts`. */
AVFrame *gdl_picture_decode (AVCodecContext *context, const AVPacket *file,
                             GstVideoOrientationMethod *orientation, GError **error);

/* One coded picture, such as a tile, as the decoder gives it. */
AVFrame *gdl_picture_decode_packet (AVCodecContext *context, const AVPacket *packet,
                                    GError **error);

/* These give FALSE. @detail is nullable. */
gboolean gdl_picture_fail (const gchar *detail, GError **error);
gboolean gdl_picture_fail_for_memory (GError **error);
