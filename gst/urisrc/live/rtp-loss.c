/* Telling which frames a lost RTP packet has damaged. Decoders conceal that, and say nothing.
 *
 * Only some depayloaders have `wait-for-keyframe`, and they do not count what they leave out.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/live/rtp-loss.h"

#define SEQUENCE_NUMBER_OFFSET 2

static gboolean
note_packet (GstBuffer **packet, guint index, gpointer user_data)
{
  GdlRtpLoss *self = user_data;
  guint16 number = 0;

  gst_buffer_extract (*packet, SEQUENCE_NUMBER_OFFSET, &number, sizeof number);
  number = GUINT16_FROM_BE (number);
  if (self->has_started && number != self->next_number) {
    self->is_damaged = TRUE;
    self->keys = 0;
    self->resumed_at = GST_BUFFER_PTS (*packet);
  }
  self->has_started = TRUE;
  self->next_number = number + 1;
  return TRUE;
}

static GstPadProbeReturn
watch_input (GstPad *pad, GstPadProbeInfo *info, gpointer self)
{
  GstBuffer *packet = info->data;

  if (info->type & GST_PAD_PROBE_TYPE_BUFFER_LIST)
    gst_buffer_list_foreach (info->data, note_packet, self);
  else
    note_packet (&packet, 0, self);
  return GST_PAD_PROBE_OK;
}

void
gdl_rtp_loss_watch (GstBin *bin, GstBin *parent, GstElement *element, GdlRtpLoss *self)
{
  const gchar *kind = gst_element_get_metadata (element, GST_ELEMENT_METADATA_KLASS);

  if (!kind || !strstr (kind, "Depayloader/Network/RTP"))
    return;

  g_autoptr (GstPad) input = gst_element_get_static_pad (element, "sink");
  gst_pad_add_probe (input, GST_PAD_PROBE_TYPE_BUFFER | GST_PAD_PROBE_TYPE_BUFFER_LIST, watch_input,
                     self, NULL);
}

/* The frame that follows a loss may lack its start, and the parser may still hold the one before.
 * The count is for timestamps that are not RTP's, as in a transport stream. */
gboolean
gdl_rtp_loss_has_damaged (GdlRtpLoss *self, GstBuffer *packet)
{
  const GstClockTime time = GST_BUFFER_PTS (packet);

  if (!GST_BUFFER_FLAG_IS_SET (packet, GST_BUFFER_FLAG_DELTA_UNIT) &&
      (++self->keys > 2 || (GST_CLOCK_TIME_IS_VALID (time) && time > self->resumed_at)))
    self->is_damaged = FALSE;
  return self->is_damaged;
}
