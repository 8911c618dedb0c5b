/* A stream's caps and buffers, as the track and the packets that src/decode takes.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/track.h"

/* AV_CODEC_ID_NONE for all but the codecs that cameras send. */
enum AVCodecID gdl_codec_from_caps (const GstCaps *caps);

GdlTrack *gdl_track_from_caps (const GstCaps *caps);

/* A copy, or NULL for an empty @buffer. */
AVPacket *gdl_packet_from_buffer (GstBuffer *buffer);
