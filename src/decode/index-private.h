/* The inside of GdlIndex, for building it and for reading its packets again.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/index.h"
#include "decode/references.h"
#include "decode/reorder.h"

typedef struct {
  guint packet; /* the first after it */
  gchar *text;
} GdlDamage;

struct GdlIndex {
  GdlContainer *container;
  GArray *packets; /* of GdlIndexPacket */
  GArray *frames;  /* of GdlIndexFrame */
  GArray *damage;  /* of GdlDamage */
  GByteArray *placeholders;
  gboolean is_complete;
  gboolean has_skipped; /* it does not begin with the file */
  GError *failure;      /* the container is not read while there is one */

  /* Building, for the present track. */
  const GdlTrack *track;
  GdlBitstream *bitstream;
  GdlReorderQueue *reorder;
  GdlReferences *references;
  guint first_packet; /* of the track */
  guint key;          /* of the frames that are shown next, or GDL_NO_FRAME */
  guint first_shown;  /* the packet of the first frame that a decoder gives, or GDL_NO_FRAME */
  gboolean has_probed, has_frames;
  guint doubtful; /* a broadcast's packet after which some were lost or a file was joined on */

  /* Reading. The packets just before @cursor are kept, until they are released or too many. */
  guint cursor;      /* the packet that the container gives next */
  GstVecDeque *kept; /* of AVPacket */
  gsize kept_bytes;
  GHashTable *bitstreams; /* by track, for preparing packets */
};

static inline GdlIndexPacket *
gdl_index_packet_at (const GdlIndex *index, guint number)
{
  return &g_array_index (index->packets, GdlIndexPacket, number);
}

/* index-packets.c */

GdlBitstream *gdl_index_get_bitstream (GdlIndex *index, const GdlTrack *track);

/* Takes @packet, which is the one at the cursor, and moves that on. */
void gdl_index_keep_packet (GdlIndex *index, AVPacket *packet);

/* Makes the container give packet @number next, which may be the first that is not indexed yet. */
gboolean gdl_index_move_cursor (GdlIndex *index, guint number);
