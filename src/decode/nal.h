/* The NAL units of H.264 and HEVC: their framing, their parameter sets and their kinds.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/libav.h"

#include <gst/base/gstbitwriter.h>
#include <gst/codecparsers/gsth264parser.h>
#include <gst/codecparsers/gsth265parser.h>

/* For one thread at a time. */
typedef struct GdlNalParser GdlNalParser;

/* What the units of one packet have in common. Whatever is not certain is FALSE. */
typedef struct {
  gboolean has_slices;
  gboolean is_idr;        /* it and all that follows are shown after all that came before */
  gboolean is_disposable; /* nothing refers to it, and it holds no parameter set */
} GdlNalUnits;

/* The slices of one packet, and what is needed to parse their headers. */
typedef struct {
  GstH264NalParser *h264; /* one of these two */
  GstH265Parser *h265;
  GArray *units;                /* of GstH264NalUnit or GstH265NalUnit */
  gboolean has_lasting_units;   /* such as parameter sets, which matter beyond its picture */
  gboolean are_sets_understood; /* all of the stream's so far */
  gboolean is_full_range;       /* by the latest sequence parameter set */
} GdlNalSlices;

/* NULL for any other codec. */
GdlNalParser *gdl_nal_parser_new (const AVCodecParameters *codec);
void gdl_nal_parser_free (GdlNalParser *parser);

/* Gives @packet's units start codes, and puts the parameter sets of any new configuration first.
 * FALSE where their lengths do not add up, so that no decoder would take it. */
gboolean gdl_nal_parser_to_annex_b (GdlNalParser *parser, AVPacket *packet);

/* Call it once for each packet, in order, with start codes. */
GdlNalUnits gdl_nal_parser_parse (GdlNalParser *parser, const AVPacket *packet);

/* Those of the packet that was parsed last, for as long as it lives. */
const GdlNalSlices *gdl_nal_parser_get_slices (const GdlNalParser *parser);

/* The parameter sets that are in force, with start codes. Borrowed, and the same object for as long
 * as they stay the same. */
GBytes *gdl_nal_parser_get_sets (GdlNalParser *parser);

/* Puts @bytes before @packet's own. */
void gdl_packet_prepend (AVPacket *packet, gconstpointer bytes, gsize size);

/* nal-writer.c */

void gdl_nal_put (GstBitWriter *unit, guint32 value, guint n_bits);
void gdl_nal_put_golomb (GstBitWriter *unit, guint32 value);

/* Fields whose values never change are spelt out, with a space after each. An Exp-Golomb 0 is 1. */
void gdl_nal_put_text (GstBitWriter *unit, const gchar *bits);

/* A one, and zeros up to the next byte. */
void gdl_nal_align (GstBitWriter *unit);

/* Appends @unit to @stream, with its start code and emulation prevention, and empties it. */
void gdl_nal_end_unit (GstBitWriter *unit, GByteArray *stream);
