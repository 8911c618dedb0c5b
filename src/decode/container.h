/* A file's video packets in their stored order, from libavformat, with any damage among them.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/packet-loss.h"
#include "decode/track.h"

/* For one thread at a time. */
typedef struct {
  /* To be read. */
  GdlAvDemuxer demuxer;
  const GdlTrack *track; /* of the last packet; it changes with the program of a broadcast */
  gboolean has_jumps;    /* timestamps are made up, or may jump as a broadcast's do */
  gboolean is_indexed; /* it has each frame's time and a table of key frames, as MP4 and Matroska */
  gboolean can_seek;
  gboolean can_skip; /* a seek can pass over packets; a playlist is read again from its start */

  /* Private. */
  gint wanted_track;
  GPtrArray *tracks;       /* all that there have been */
  AVPacket *first_packet;  /* read while looking for a track that begins late */
  GArray *first_positions; /* of gint64, for each video stream; 0 until it has had a packet */
  gint64 last_position;    /* of the track's packets */
  gint64 replaced_at;      /* where a stream began that has taken the track's place since, or 0 */
  GdlLossDetector loss;
  gboolean has_ended;
  gchar *damage;
} GdlContainer;

/* @input is borrowed, and not open yet. @video_track is as in gdl_track_choose(). Each error here
 * and further on completes "Cannot read 'NAME': ". */
GdlContainer *gdl_container_open (GdlInput *input, gint video_track, GError **error);
void gdl_container_free (GdlContainer *container);

/* NULL at the end, which a failure to read is too. */
AVPacket *gdl_container_read (GdlContainer *container);

/* What went wrong since the last call, or NULL. */
gchar *gdl_container_take_damage (GdlContainer *container);

/* The timestamp, in @track's units, at which a player begins; AV_NOPTS_VALUE if none is stated. */
gint64 gdl_container_get_start (const GdlContainer *container, const GdlTrack *track);

/* As the container states it, or 0. */
GstClockTime gdl_container_get_duration (const GdlContainer *container);

/* Aims at a key frame of @track that was read before. Reading goes on near it, perhaps after it,
 * and at first perhaps with part of a packet. */
gboolean gdl_container_seek (GdlContainer *container, const GdlTrack *track, gint64 position,
                             gint64 timestamp);

/* The packets come again exactly as they did the first time. */
gboolean gdl_container_rewind (GdlContainer *container, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlContainer, gdl_container_free)
