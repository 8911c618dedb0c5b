/* A file that is one picture. Unlike a video's frame, it is whole or it is a failure.
 *
 * The usual kinds are told by their first bytes and read as one packet, since libavformat's probing
 * would cost as much as decoding a small one.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/input.h"

#include <gst/video/video.h>

#define GDL_JPEG_SUFFIXES "jpg,jpeg,jpe,jfif,mpo"

/* The codec of a single JPEG, a WebP, a TIFF, a HEIC or an AVIF picture; else AV_CODEC_ID_NONE.
 * @io reads @input, and stands at its start before and after. */
enum AVCodecID gdl_picture_file_identify (AVIOContext *io, const GdlInput *input);

/* As av_read_frame(). */
gint gdl_picture_file_read (AVIOContext *io, AVPacket *packet);

/* @file is all of it, and @context is open for its codec. The frame has the packet's `pts`. */
AVFrame *gdl_picture_decode (AVCodecContext *context, const AVPacket *file,
                             GstVideoOrientationMethod *orientation, GError **error);

/* One coded picture, such as a tile, as the decoder gives it. */
AVFrame *gdl_picture_decode_packet (AVCodecContext *context, const AVPacket *packet,
                                    GError **error);

/* Gives FALSE. @detail is nullable. */
gboolean gdl_picture_fail (const gchar *detail, GError **error);
