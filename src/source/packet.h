/* What depends on a compressed frame, read from its headers.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* Whatever is not known for certain is FALSE. */
typedef struct {
  gboolean is_key;        /* it decodes on its own */
  gboolean starts_afresh; /* nothing from here on refers to an earlier frame */
  gboolean is_disposable; /* nothing refers to it */
  gboolean has_headers;   /* it holds parameter sets */
  gboolean is_empty;      /* it holds no picture */
} GdlPacket;

typedef struct GdlPacketParser GdlPacketParser;

GdlPacketParser *gdl_packet_parser_new (GstCaps *caps);
void gdl_packet_parser_free (GdlPacketParser *parser);

/* Whether each buffer is a whole frame, so that leaving one out cannot spoil part of another. */
gboolean gdl_packet_parser_has_whole_frames (const GdlPacketParser *parser);

/* Whether any packet of this codec can have `starts_afresh`. */
gboolean gdl_packet_parser_finds_fresh_starts (const GdlPacketParser *parser);

/* Call it for every buffer, in order. */
GdlPacket gdl_packet_parser_parse (GdlPacketParser *parser, GstBuffer *buffer);
