/* What libavformat does not say: that it passed over frames, or that a file does not really end
 * where it stops reading.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/demuxer.h"

/* What was seen of the packets of all streams. */
typedef struct {
  gint64 end;                 /* of the last of them in the file, or -1 */
  gint64 last_position;       /* of that packet */
  gboolean last_is_short;     /* the latest packet was flagged as corrupt */
  gint64 last_dts;            /* of the track's latest packet */
  gboolean has_begun;         /* the track has had a packet */
  gboolean agrees_with_index; /* the track's last packet was where an AVI's index has it */
} GdlEnding;

/* Whether some of the track was lost just before @packet. Call it before gdl_ending_note(). */
gboolean gdl_ending_follows_gap (GdlEnding *ending, GdlAvDemuxer *demuxer, const AVPacket *packet);

void gdl_ending_note (GdlEnding *ending, const AVPacket *packet, gboolean is_of_track);

/* After the last packet: what is missing or left over, or NULL. It may move the input. */
const gchar *gdl_ending_review (const GdlEnding *ending, GdlAvDemuxer *demuxer, AVStream *track);
