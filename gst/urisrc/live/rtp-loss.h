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

/* For `deep-element-added`; it watches only depayloaders. @self must outlast their streaming. */
void gdl_rtp_loss_watch (GstBin *bin, GstBin *parent, GstElement *element, GdlRtpLoss *self);

/* Whether the parsed @packet lacks a part, or may refer to a frame that does. It is to be asked of
 * every packet, in order. */
gboolean gdl_rtp_loss_has_damaged (GdlRtpLoss *self, GstBuffer *packet);
