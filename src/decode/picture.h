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

/* exif.c */

/* @file is all of a JPEG, PNG, WebP or TIFF file. Upright where it states nothing readable. */
GstVideoOrientationMethod gdl_exif_find_orientation (enum AVCodecID codec, const guint8 *file,
                                                     gsize size);

/* A tag of the first directory that holds one number, or 0. */
guint32 gdl_tiff_read_tag (const guint8 *tiff, gsize size, guint tag);

/* The place of a PNG file's whole EXIF chunk, or 0. */
gsize gdl_png_find_exif (const guint8 *file, gsize size, gsize *length);

/* heif.c */

/* @file is all of it. The frame is cropped, and @orientation makes it upright. */
AVFrame *gdl_heif_decode (const AVPacket *file, GstVideoOrientationMethod *orientation,
                          GError **error);
