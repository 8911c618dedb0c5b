/* A file's video packets in their stored order, from libavformat, with any damage among them.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/input.h"
#include "decode/track.h"

/* Opening fails with this where the address is a camera's or a playlist's. */
#define GDL_NOT_A_FILE (g_quark_from_static_string ("gst-dlpack-not-a-file"))

/* For one thread at a time. */
typedef struct GdlContainer GdlContainer;

/* @input is borrowed, and not open yet. @video_track is as in gdl_track_choose(). Each error here
 * and further on completes "Cannot read 'NAME': ". */
GdlContainer *gdl_container_open (GdlInput *input, gint video_track, GError **error);
void gdl_container_free (GdlContainer *container);

/* That of the last packet. It changes where one programme of a broadcast follows another. */
const GdlTrack *gdl_container_get_track (const GdlContainer *container);

/* NULL at the end, which a failure to read is too. */
AVPacket *gdl_container_read (GdlContainer *container);

/* What went wrong since the last call, or NULL. */
gchar *gdl_container_take_damage (GdlContainer *container);

/* Why the input could not be read on, or NULL. */
const GError *gdl_container_get_failure (const GdlContainer *container);

/* The timestamp, in @track's units, at which a player begins; AV_NOPTS_VALUE if none is stated. */
gint64 gdl_container_get_start (const GdlContainer *container, const GdlTrack *track);

/* As the container states it, or 0. */
GstClockTime gdl_container_get_duration (const GdlContainer *container);

/* Whether its timestamps are made up, or may jump as a broadcast's do while time goes on. */
gboolean gdl_container_has_jumps (const GdlContainer *container);

/* Whether it stores each frame's time and has a table of key frames, as MP4 and Matroska do. */
gboolean gdl_container_is_indexed (const GdlContainer *container);
gboolean gdl_container_can_seek (const GdlContainer *container);

/* Whether a seek can pass over packets. A playlist can only be read again from its start. */
gboolean gdl_container_can_skip (const GdlContainer *container);

/* Aims at a key frame of @track that was read before. Reading goes on near it, perhaps after it,
 * and at first perhaps with part of a packet. */
gboolean gdl_container_seek (GdlContainer *container, const GdlTrack *track, gint64 position,
                             gint64 timestamp);

/* The packets come again exactly as they did the first time. */
gboolean gdl_container_rewind (GdlContainer *container, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlContainer, gdl_container_free)
