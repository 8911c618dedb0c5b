/* Whether a file really ends where libavformat stops reading, which it does not say.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/demuxer.h"

/* What was seen of the packets of all streams. */
typedef struct {
  gint64 end;             /* of the last of them in the file, or -1 */
  gint64 last_position;   /* of that packet */
  gboolean last_is_short; /* the latest packet was flagged as corrupt */
  gint64 last_dts;        /* of the track's latest packet */
} GdlEnding;

void gdl_ending_note (GdlEnding *ending, const AVPacket *packet, gboolean is_of_track);

/* After the last packet: what is missing or left over, or NULL. It may move the input. */
const gchar *gdl_ending_review (const GdlEnding *ending, GdlAvDemuxer *demuxer, AVStream *track);
