/* A file's frames by number: their times, their packets and the key frames that they need.
 *
 * It grows as the file is read, so that reading straight through needs no pass beforehand.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/container.h"

#define GDL_NO_FRAME G_MAXUINT
#define GDL_AT_THE_END G_MAXUINT

typedef struct {
  GstClockTime time, duration;
  guint packet, last_packet; /* it can be had once the decoder has got the last */
  guint key;                 /* the packet at which decoding has to begin */
  guint16 width, height;     /* as coded, or 0 where only decoding tells */
  guint is_key : 1;
  guint lacks_key : 1;    /* its track begins with no key frame, and it comes before the first */
  guint is_unordered : 1; /* its number is right, but its packet may be a neighbour's */
} GdlIndexFrame;

typedef struct {
  const GdlTrack *track;
  GBytes *state; /* as gdl_bitstream_get_state() */
  gint64 position, timestamp;
  gint size;
  guint frame;                /* GDL_NO_FRAME where it shows none */
  guint32 refers_to, kept;    /* as in GdlDependence, and so is @is_optional */
  guint placeholder;          /* its place among the index's */
  guint placeholder_size : 8; /* 0 where an optional packet can be left out */
  guint is_optional : 1;
  guint is_key : 1;
  guint is_disposable : 1; /* no frame but its own needs it */
  guint is_settled : 1;    /* @frame is known */
} GdlIndexPacket;

/* For one thread at a time. Damage ends or interrupts a file, and is no error. */
typedef struct GdlIndex GdlIndex;

/* As gdl_container_open(). */
GdlIndex *gdl_index_open (GdlInput *input, gint video_track, GError **error);
void gdl_index_free (GdlIndex *index);

const GdlContainer *gdl_index_get_container (const GdlIndex *index);

/* These read as far as they must, and give FALSE beyond the end. */
gboolean gdl_index_get_frame (GdlIndex *index, guint number, GdlIndexFrame *frame);
gboolean gdl_index_get_packet (GdlIndex *index, guint number, GdlIndexPacket *packet);

/* Reads to the end. */
guint gdl_index_count_frames (GdlIndex *index);

/* The first frame whose time is @time or later; the number of frames where there is none. */
guint gdl_index_find_frame (GdlIndex *index, GstClockTime time);

/* Lets the index begin anew shortly before @time, where that saves reading much of the file. The
 * frames then have their own times, but not their own numbers. */
gboolean gdl_index_skip_to (GdlIndex *index, GstClockTime time, GError **error);

/* The data of a packet that is in the index, ready for a decoder. */
AVPacket *gdl_index_load_packet (GdlIndex *index, guint number, GError **error);

/* What a decoder gets in place of @packet, where no frame needs its picture. */
AVPacket *gdl_index_load_placeholder (const GdlIndex *index, const GdlIndexPacket *packet);

/* After a packet could not be loaded, the file is not read again until this has succeeded. */
gboolean gdl_index_recover (GdlIndex *index, GError **error);

/* The packets before @number are not going to be loaded, or not soon. */
void gdl_index_release_packets (GdlIndex *index, guint number);

/* Whether packets that cannot be read again have piled up, and must be loaded and released. */
gboolean gdl_index_is_full (const GdlIndex *index);

/* The first damage that was found from packet @first to packet @last, with its place; or NULL.
 * GDL_AT_THE_END stands for the place after the last packet. */
gchar *gdl_index_describe_damage (GdlIndex *index, guint first, guint last);

/* Why the file gives no frame at all. */
void gdl_index_explain_emptiness (GdlIndex *index, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlIndex, gdl_index_free)
