/* Finding a frame of a transport stream that libavformat has passed over without a word.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/demuxer.h"

typedef struct {
  gint pid;
  gint64 first, next;   /* the positions of two frames that the demuxer gave one after the other */
  gint64 pts, duration; /* of the first */
} GdlPesSearch;

/* Whether another frame begins between the two. FALSE where the input cannot be read again. */
gboolean gdl_pes_find_lost_frame (GdlAvDemuxer *demuxer, const GdlPesSearch *search);
