/* Telling which frames a lost RTP packet has damaged. Decoders conceal that, and say nothing.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* Start it as {0}. It is for the one thread that depayloads and parses the video. */
typedef struct {
  gboolean has_started;
  guint16 next_number;
  GstClockTime resumed_at; /* the timestamp of the RTP packet after the last loss */
  gboolean is_damaged;
  guint keys; /* since then */
} GdlRtpLoss;

/* Does nothing unless @element is a depayloader. @self must outlast its streaming. */
void gdl_rtp_loss_watch (GdlRtpLoss *self, GstElement *element);

/* Whether the parsed @packet lacks a part, or may refer to a frame that does. It is to be asked of
 * every packet, in order. */
gboolean gdl_rtp_loss_has_damaged (GdlRtpLoss *self, GstBuffer *packet);
