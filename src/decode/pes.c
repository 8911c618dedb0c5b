/* Finding a frame of a transport stream that libavformat has passed over without a word.
 *
 * It drops a PES packet whose header is overwritten, and joins a frame that has lost its start code
 * to its neighbour. The header of the transport packet still says that something begins there.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/pes.h"

#include <libavutil/opt.h>

#define TS_PACKET 188
#define M2TS_PACKET 192
#define PES_HEADER_WITH_PTS 14
#define PTS_PERIOD (G_GINT64_CONSTANT (1) << 33)
#define MOST_SEARCHED (8 << 20)

static gint64
read_pts (const guint8 *at)
{
  return (gint64)(at[0] >> 1 & 7) << 30 | (GST_READ_UINT16_BE (at + 1) >> 1) << 15 |
         GST_READ_UINT16_BE (at + 3) >> 1;
}

/* A frame may go on in further PES packets, which have no time, or one within its own. */
static gboolean
begins_another_frame (const guint8 *packet, const GdlPesSearch *search)
{
  const gint offset = packet[3] & 0x20 ? 5 + packet[4] : 4;
  const gboolean begins_unit = packet[0] == 0x47 && (packet[1] & 0x40) && (packet[3] & 0x10);
  const guint8 *pes;

  if (!begins_unit || (GST_READ_UINT16_BE (packet + 1) & 0x1fff) != search->pid)
    return FALSE;
  if (offset > TS_PACKET - PES_HEADER_WITH_PTS)
    return offset > TS_PACKET;
  pes = packet + offset;
  if (GST_READ_UINT24_BE (pes) != 1 || pes[3] >> 4 < 0xe || pes[6] >> 6 != 2)
    return TRUE;
  return (pes[7] & 0x80) &&
         (gint64)(((guint64)read_pts (pes + 9) - search->pts) % PTS_PERIOD) >= search->duration;
}

/* Gives as many as there are, and leaves the input where the demuxer has it. */
static gsize
read_again (GdlAvDemuxer *demuxer, gint64 position, guint8 *data, gsize size)
{
  gsize n_read = 0;
  gssize count = gdl_input_seek (demuxer->input, position, NULL);

  while (count > 0 && n_read < size) {
    count = gdl_input_read (demuxer->input, data + n_read, size - n_read, NULL);
    n_read += MAX (count, 0);
  }
  gdl_input_seek (demuxer->input, demuxer->position, &demuxer->failure);
  return n_read;
}

gboolean
gdl_pes_find_lost_frame (GdlAvDemuxer *demuxer, const GdlPesSearch *search)
{
  g_autofree guint8 *data = NULL;
  gint64 unit = 0;
  gsize size;

  av_opt_get_int (demuxer->format->priv_data, "ts_packetsize", 0, &unit);
  if (unit < TS_PACKET || search->next - search->first <= unit || demuxer->failure ||
      !gdl_input_can_seek (demuxer->input))
    return FALSE;
  size = (gsize)MIN (search->next - search->first, MOST_SEARCHED);
  data = g_malloc (size);
  size = read_again (demuxer, search->first, data, size);
  /* A position is that of the end of a packet less the unit, which may have bytes of its own. */
  for (gsize at = unit + (unit == M2TS_PACKET ? unit - TS_PACKET : 0); at + TS_PACKET <= size;
       at += unit)
    if (begins_another_frame (data + at, search))
      return TRUE;
  return FALSE;
}
