/* What a packet's headers say of its picture, without decoding it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/nal.h"

/* Among a packet's flags, beyond FFmpeg's own: no picture reads this one's pixels. */
#define GDL_PACKET_IS_PLACEHOLDER (1 << 30)

/* Whatever is not certain is FALSE. */
typedef struct {
  gboolean has_picture;     /* decoding it gives a frame */
  gboolean is_first_field;  /* the next packet may complete it */
  gboolean is_second_field; /* it completes the picture before, and has none of its own */
  gboolean is_key;          /* it and the frames shown after it refer to nothing earlier */
  gboolean is_idr;          /* nothing after it is shown before anything that came earlier */
  gboolean is_disposable;   /* nothing refers to it */
  gboolean may_be_early;    /* it is of a kind that can be shown before an earlier packet's */
  gboolean has_order;
  gint64 order;       /* pictures are shown in this order, up to the next IDR picture */
  gint width, height; /* 0 where they are not known */
} GdlCodedPicture;

/* For one track, and one thread at a time. */
typedef struct GdlBitstream GdlBitstream;

/* @codec is borrowed. */
GdlBitstream *gdl_bitstream_new (const AVCodecParameters *codec);
void gdl_bitstream_free (GdlBitstream *bitstream);

/* Puts @packet into the form that the decoders take, each time that it is read. FALSE where it is
 * too damaged for that. */
gboolean gdl_bitstream_prepare (GdlBitstream *bitstream, AVPacket *packet);

/* Call it once for each prepared packet, in order. */
GdlCodedPicture gdl_bitstream_parse (GdlBitstream *bitstream, const AVPacket *packet);

/* As gdl_nal_parser_get_slices(); NULL for any codec but H.264 and HEVC. */
const GdlNalSlices *gdl_bitstream_get_slices (const GdlBitstream *bitstream);

/* What a decoder that began with the last parsed packet would have missed: parameter sets, or a
 * palette. Borrowed, or NULL. */
GBytes *gdl_bitstream_get_state (GdlBitstream *bitstream);
void gdl_bitstream_restore_state (enum AVCodecID codec, GBytes *state, AVPacket *packet);

/* Whether its frames are shown in another order than they are stored. */
gboolean gdl_codec_reorders (const AVCodecParameters *codec);

/* Whether GdlCodedPicture then tells that order. */
gboolean gdl_codec_tells_order (const AVCodecParameters *codec);
