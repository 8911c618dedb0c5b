/* Pictures that are told by their first bytes and read as one packet.
 *
 * libavformat's probing would cost as much as decoding a small one.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/input.h"

#define GDL_JPEG_SUFFIXES "jpg,jpeg,jpe,jfif,mpo"

/* The codec of a single JPEG, a WebP, a TIFF, a HEIC or an AVIF picture; else AV_CODEC_ID_NONE.
 * @io reads @input, and stands at its start before and after. */
enum AVCodecID gdl_picture_file_identify (AVIOContext *io, const GdlInput *input);

/* As av_read_frame(). */
gint gdl_picture_file_read (AVIOContext *io, AVPacket *packet);
