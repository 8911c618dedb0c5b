/* What libavformat does not say: that it passed over frames, or that a file does not really end
 * where it stops reading.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/demuxer.h"

/* What was seen of the packets of all streams. */
typedef struct {
  gint64 end;                                 /* of the last of them in the file, or -1 */
  gint64 last_position;                       /* of that packet */
  gboolean last_is_short;                     /* the latest packet was flagged as corrupt */
  gint64 last_dts;                            /* of the track's latest packet */
  gint64 last_pts, last_duration, last_start; /* the same; the last is its position */
  gint64 last_known_start; /* a frame that begins within a PES packet has no position */
  gint64 ts_packet_size;
  guint n_searches;           /* for a frame that a gap in the timestamps may stand for */
  gboolean has_begun;         /* the track has had a packet */
  gboolean agrees_with_index; /* the track's last packet was where an AVI's index has it */
} GdlLossDetector;

/* For each packet of any stream, in order: what is missing of the track at @packet, or NULL. */
const gchar *gdl_loss_check_packet (GdlLossDetector *loss, GdlAvDemuxer *demuxer,
                                    const AVPacket *packet, gboolean is_of_track);

/* For a packet with start codes and no picture: whether it once had one. */
gboolean gdl_packet_has_lost_slices (const AVPacket *packet, enum AVCodecID codec);

/* After the last packet: what is missing or left over, or NULL. It may move the input. */
const gchar *gdl_loss_check_end (const GdlLossDetector *loss, GdlAvDemuxer *demuxer,
                                 AVStream *track);
