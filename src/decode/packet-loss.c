/* What libavformat does not say: that it passed over frames, or that a file does not really end
 * where it stops reading.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/packet-loss.h"

#include <libavutil/intreadwrite.h>
#include <libavutil/opt.h>
#include <math.h>

#define CUT_SHORT "it is cut short. Copy or record it again for the rest."

/* A first file's own index may come before the second file. */
#define MOST_SEARCHED (64 << 20)
#define BLOCK_SIZE (64 << 10)
#define LARGEST_TS_PACKET G_GINT64_CONSTANT (204)
#define TS_PACKET 188
#define M2TS_PACKET 192
#define COUNTER_PERIOD 16
#define PES_HEADER_WITH_PTS 14
#define PTS_PERIOD (G_GINT64_CONSTANT (1) << 33)
#define MOST_SEARCHED_IN_TS (8 << 20)
#define AVI_CHUNK_HEADER 8
#define AVI_INDEX_ENTRY 16
#define LARGEST_PLACEHOLDER 8
#define H264_SEI 6
#define HEVC_PREFIX_SEI 39
#define END_OF_SEI 0x80
#define GIF_TRAILER 0x3b

/* Timestamps that are further apart are those of another recording. */
#define LONGEST_GAP_SECONDS 10

/* Each is a request to a server, and a track with more gaps has an uneven frame rate. */
#define MOST_SEARCHES 64

/* No frame is held back this long for one that is stored later. */
#define LONGEST_DELAY_SECONDS 600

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

static gint64
get_ts_packet_size (const GdlAvDemuxer *demuxer)
{
  gint64 size = 0;

  av_opt_get_int (demuxer->format->priv_data, "ts_packetsize", 0, &size);
  return size;
}

/* The counter also breaks between recordings that were joined. Their timestamps go straight on or
 * jump far, or else the second begins as a muxer does: with a PAT and a key frame that both have
 * its first counter. The key frame alone would have that after one loss in 16. A packet with only
 * the clock may come before the key frame, and has the counter before the first. */
static gboolean
is_join (const GdlLossDetector *loss, const GdlAvDemuxer *demuxer, const AVPacket *packet,
         const GdlDiscontinuity *at)
{
  const AVStream *track = demuxer->format->streams[packet->stream_index];
  const gint64 step = av_sat_sub64 (packet->dts, loss->last_dts), position = at->end - TS_PACKET;
  const GdlTsStart *start =
      gdl_ts_starts_find (&demuxer->ts_starts, loss->last_known_start, position);
  const gboolean begins_frame = at->end > packet->pos;

  if (begins_frame && (packet->duration <= 0 || step <= packet->duration * 3 / 2 ||
                       (gdouble)step * av_q2d (track->time_base) > LONGEST_GAP_SECONDS))
    return TRUE;
  if (!start || !(packet->flags & AV_PKT_FLAG_KEY))
    return FALSE;
  return begins_frame ? at->counter == start->counter
                      : position == start->clock_position &&
                            (at->counter + 1) % COUNTER_PERIOD == start->counter;
}

static gboolean
follows_lost_ts_packets (const GdlLossDetector *loss, GdlAvDemuxer *demuxer, const AVPacket *packet)
{
  const gint pid = demuxer->format->streams[packet->stream_index]->id;
  gboolean is_lost = FALSE;

  for (guint i = demuxer->discontinuities->len; i-- > 0;) {
    const GdlDiscontinuity *at = &g_array_index (demuxer->discontinuities, GdlDiscontinuity, i);

    if (at->end > packet->pos + LARGEST_TS_PACKET)
      continue;
    is_lost |= at->pid == pid && !is_join (loss, demuxer, packet, at);
    g_array_remove_index_fast (demuxer->discontinuities, i);
  }
  /* Nothing is lost among the remains of a cut. */
  return loss->has_begun && is_lost;
}

static gint64
read_pts (const guint8 *at)
{
  return (gint64)(at[0] >> 1 & 7) << 30 | (AV_RB16 (at + 1) >> 1) << 15 | AV_RB16 (at + 3) >> 1;
}

/* A frame may go on in further PES packets, which have no time, or one within its own. */
static gboolean
begins_another_frame (const GdlLossDetector *loss, const guint8 *packet, gint pid)
{
  const gint offset = packet[3] & 0x20 ? 5 + packet[4] : 4;
  const gboolean begins_unit = packet[0] == 0x47 && (packet[1] & 0x40) && (packet[3] & 0x10);
  const guint8 *pes;

  if (!begins_unit || (AV_RB16 (packet + 1) & 0x1fff) != pid)
    return FALSE;
  if (offset > TS_PACKET - PES_HEADER_WITH_PTS)
    return offset > TS_PACKET;
  pes = packet + offset;
  if (AV_RB24 (pes) != 1 || pes[3] >> 4 < 0xe || pes[6] >> 6 != 2)
    return TRUE;
  return (pes[7] & 0x80) && (gint64)(((guint64)read_pts (pes + 9) - loss->last_pts) % PTS_PERIOD) >=
                                loss->last_duration;
}

/* Between the start of the track's last frame and @packet. A pipe has none of that left. */
static gboolean
has_frame_between (const GdlLossDetector *loss, GdlAvDemuxer *demuxer, const AVPacket *packet)
{
  const gint64 unit = get_ts_packet_size (demuxer), distance = packet->pos - loss->last_start;
  const gint pid = demuxer->format->streams[packet->stream_index]->id;
  g_autofree guint8 *data = NULL;
  gsize size = (gsize)MIN (distance, MOST_SEARCHED_IN_TS);

  if (unit < TS_PACKET || distance <= unit || demuxer->failure || !demuxer->input->can_seek)
    return FALSE;
  data = g_malloc (size);
  size = read_again (demuxer, loss->last_start, data, size);
  /* A position is that of the end of a packet less the unit, which may have bytes of its own. */
  for (gsize at = 2 * unit - TS_PACKET; at + TS_PACKET <= size; at += unit)
    if (begins_another_frame (loss, data + at, pid))
      return TRUE;
  return FALSE;
}

/* Upstream fault: the demuxer drops a PES packet whose header is overwritten, and joins a frame
 * that has lost its start code to its neighbour, without a word. The header of the transport packet
 * still says that something begins there, though only a gap in the timestamps hints at it. Seen in
 * FFmpeg 8.1.
 * https://github.com/FFmpeg/FFmpeg/blob/master/libavformat/mpegts.c */
static gboolean
follows_lost_pes_packet (GdlLossDetector *loss, GdlAvDemuxer *demuxer, const AVPacket *packet)
{
  if (loss->last_start <= 0 || loss->last_duration <= 0 || loss->last_pts == AV_NOPTS_VALUE ||
      packet->dts == AV_NOPTS_VALUE ||
      av_sat_sub64 (packet->dts, loss->last_dts) <= loss->last_duration * 3 / 2 ||
      loss->n_searches == MOST_SEARCHES || !gdl_av_demuxer_is (demuxer, "mpegts"))
    return FALSE;
  loss->n_searches++;
  return has_frame_between (loss, demuxer, packet);
}

/* Upstream fault: the demuxer passes over whatever is no chunk, and its timestamps count the chunks
 * that it finds. Many an index is wrong throughout, so only one that was right until here is
 * believed. Seen in FFmpeg 8.1.
 * https://github.com/FFmpeg/FFmpeg/blob/master/libavformat/avidec.c */
static gboolean
follows_lost_avi_chunks (GdlLossDetector *loss, AVStream *track, const AVPacket *packet)
{
  const AVIndexEntry *entry =
      avformat_index_get_entry_from_timestamp (track, packet->dts, AVSEEK_FLAG_ANY);
  const gboolean is_listed = entry && entry->timestamp == packet->dts;
  const gboolean agreed = loss->agrees_with_index;

  loss->agrees_with_index = is_listed && entry->pos + AVI_CHUNK_HEADER == packet->pos;
  return agreed && is_listed && entry->pos + AVI_CHUNK_HEADER < packet->pos;
}

/* Where TS and M2TS were joined, the demuxer passes over packets until it has found their new size.
 */
static gboolean
follows_other_packet_size (GdlLossDetector *loss, const GdlAvDemuxer *demuxer)
{
  const gint64 before = loss->ts_packet_size;

  if (gdl_av_demuxer_is (demuxer, "mpegts"))
    loss->ts_packet_size = get_ts_packet_size (demuxer);
  return before > 0 && before != loss->ts_packet_size;
}

static gboolean
follows_gap (GdlLossDetector *loss, GdlAvDemuxer *demuxer, const AVPacket *packet)
{
  if (packet->pos < 0)
    return FALSE;
  if (gdl_av_demuxer_is (demuxer, "avi"))
    return follows_lost_avi_chunks (loss, demuxer->format->streams[packet->stream_index], packet);
  return follows_lost_ts_packets (loss, demuxer, packet) ||
         follows_other_packet_size (loss, demuxer) ||
         follows_lost_pes_packet (loss, demuxer, packet);
}

/* Whether @packet is shown at a time that only an overwritten MP4 table gives.
 * Upstream fault: the demuxer takes such a frame for the end of an edit, and leaves out the rest.
 * Seen in FFmpeg 8.1.
 * https://github.com/FFmpeg/FFmpeg/blob/master/libavformat/mov.c */
static gboolean
has_invalid_pts (const GdlLossDetector *loss, const GdlAvDemuxer *demuxer, const AVPacket *packet)
{
  const AVStream *track = demuxer->format->streams[packet->stream_index];
  const gdouble change = fabs (((gdouble)packet->pts - (gdouble)packet->dts) -
                               ((gdouble)loss->last_pts - (gdouble)loss->last_dts));

  return loss->has_begun && packet->pts != AV_NOPTS_VALUE && packet->dts != AV_NOPTS_VALUE &&
         loss->last_pts != AV_NOPTS_VALUE && change > (gdouble)track->duration &&
         change * av_q2d (track->time_base) > LONGEST_DELAY_SECONDS &&
         gdl_av_demuxer_is (demuxer, "mp4");
}

/* Parameter sets and SEI can have a packet of their own, and so can a few bytes that stand for a
 * dropped frame. Where a start code is overwritten, the slice becomes the end of what is before it.
 */
gboolean
gdl_packet_has_lost_slices (const AVPacket *packet, enum AVCodecID codec)
{
  const guint8 *end = packet->data + packet->size, *unit = NULL;
  guint n_units = 0;

  if (!gdl_codec_has_nal_units (codec))
    return FALSE;
  while (end > packet->data && end[-1] == 0)
    end--;
  for (const guint8 *at = packet->data; (at = memmem (at, end - at, "\0\0\1", 3)) && at + 3 < end;
       n_units++)
    unit = at += 3;
  if (!unit)
    return end - packet->data > LARGEST_PLACEHOLDER;
  /* Some cameras' own SEI, alone in a packet, has no proper end. */
  return n_units > 1 && end[-1] != END_OF_SEI &&
         (codec == AV_CODEC_ID_H264 ? (*unit & 0x1f) == H264_SEI : *unit >> 1 == HEVC_PREFIX_SEI);
}

/* In the track's last frames, which no packet follows. */
static gboolean
ends_with_gap (const GdlLossDetector *loss, const GdlAvDemuxer *demuxer, AVStream *track)
{
  for (guint i = 0; i < demuxer->discontinuities->len; i++)
    if (g_array_index (demuxer->discontinuities, GdlDiscontinuity, i).pid == track->id)
      return TRUE;
  return loss->agrees_with_index && loss->last_dts + 1 < track->nb_frames &&
         avformat_index_get_entry_from_timestamp (track, loss->last_dts + 1, AVSEEK_FLAG_ANY);
}

/* These state no lengths, so their demuxers take whatever is left for a whole frame. */
static gboolean
lacks_end_marker (const GdlAvDemuxer *demuxer, const AVPacket *packet)
{
  if (packet->size > 0 && gdl_av_demuxer_is (demuxer, "gif"))
    return packet->data[packet->size - 1] != 0 && packet->data[packet->size - 1] != GIF_TRAILER;
  return (gdl_av_demuxer_is (demuxer, "mjpeg") || gdl_av_demuxer_is (demuxer, "jpeg_pipe")) &&
         memmem (packet->data, packet->size, "\xff\xd8\xff", 3) &&
         !memmem (packet->data, packet->size, "\xff\xd9", 2);
}

const gchar *
gdl_loss_check_packet (GdlLossDetector *loss, GdlAvDemuxer *demuxer, const AVPacket *packet,
                       gboolean is_of_track)
{
  const gchar *damage = NULL;

  if (packet->pos >= 0 && packet->pos + packet->size > loss->end) {
    loss->end = packet->pos + packet->size;
    loss->last_position = packet->pos;
  }
  loss->last_is_short = (packet->flags & AV_PKT_FLAG_CORRUPT) || lacks_end_marker (demuxer, packet);
  if (!is_of_track)
    return NULL;
  if (follows_gap (loss, demuxer, packet))
    damage = GDL_PART_MISSING;
  else if (has_invalid_pts (loss, demuxer, packet))
    damage = "its table of times is damaged, and frames may be missing: " GDL_COPY_AGAIN ".";
  loss->has_begun = TRUE;
  if (packet->dts != AV_NOPTS_VALUE)
    loss->last_dts = packet->dts;
  loss->last_pts = packet->dts == AV_NOPTS_VALUE ? AV_NOPTS_VALUE : packet->pts;
  loss->last_duration = packet->duration;
  loss->last_start = packet->pos;
  if (packet->pos >= 0)
    loss->last_known_start = packet->pos;
  return damage;
}

/* The end of all that the container's own index lists, sound included. */
static gint64
find_indexed_end (const AVFormatContext *format)
{
  gint64 end = 0;

  for (guint i = 0; i < format->nb_streams; i++) {
    const gint count = avformat_index_get_entries_count (format->streams[i]);
    const AVIndexEntry *last =
        count > 0 ? avformat_index_get_entry (format->streams[i], count - 1) : NULL;

    if (last)
      end = MAX (end, last->pos + last->size);
  }
  return end;
}

static gboolean
is_cut_short (const GdlLossDetector *loss, GdlAvDemuxer *demuxer, AVStream *track)
{
  const gint64 size = demuxer->input->can_seek ? demuxer->input->size : demuxer->position;

  /* Its packets have one size. A position is that of the sync byte less a packet's bytes beyond
   * 188, which M2TS has before that byte and the others at the end. */
  if (gdl_av_demuxer_is (demuxer, "mpegts")) {
    const gint64 unit = get_ts_packet_size (demuxer);
    const gint64 rest = unit > 0 ? (size - loss->last_position) % unit : 0;

    return size > 0 && rest != 0 && rest != (unit == M2TS_PACKET ? TS_PACKET : unit - TS_PACKET);
  }
  if (gdl_av_demuxer_is (demuxer, "mp4"))
    return size > 0 && find_indexed_end (demuxer->format) > size;
  /* Its header counts the frames. Where the last ones repeat, they are empty and not given. */
  if (gdl_av_demuxer_is (demuxer, "avi") && !loss->last_is_short)
    return loss->last_dts + 1 < track->nb_frames && size - loss->end < 8 * track->nb_frames;
  return loss->last_is_short;
}

/* As after a power cut. The demuxer passes over whatever is no packet or chunk. */
static gboolean
ends_in_zeros (const GdlLossDetector *loss, const GdlAvDemuxer *demuxer, const AVStream *track)
{
  if (gdl_av_demuxer_is (demuxer, "avi"))
    return loss->last_dts + 1 < track->nb_frames && demuxer->n_last_zeros > AVI_INDEX_ENTRY;
  return gdl_av_demuxer_is (demuxer, "mpegts") && demuxer->n_last_zeros > 2 * LARGEST_TS_PACKET;
}

/* The demuxers of these stop at the end of the first file. Others read on. */
static const gchar *
get_signature (const GdlAvDemuxer *demuxer)
{
  if (gdl_av_demuxer_is (demuxer, "mp4"))
    return "ftyp";
  if (gdl_av_demuxer_is (demuxer, "matroska"))
    return "\x1a\x45\xdf\xa3";
  if (gdl_av_demuxer_is (demuxer, "flv"))
    return "FLV\1";
  return gdl_av_demuxer_is (demuxer, "avi") ? "AVI LIST" : NULL;
}

/* Four bytes can be chance, so libavformat has to know what begins there. */
static gboolean
begins_a_file (const GdlAvDemuxer *demuxer, const guint8 *block, const guint8 *signature,
               const guint8 *end)
{
  const gint before = gdl_av_demuxer_is (demuxer, "mp4")   ? 4
                      : gdl_av_demuxer_is (demuxer, "avi") ? 8
                                                           : 0;
  const AVProbeData probe = {"", (guint8 *)signature - before, (gint)(end - signature) + before};
  gint score = 0;

  if (signature - block < before || (before == 4 && (probe.buf[0] || probe.buf[1])))
    return FALSE;
  return av_probe_input_format3 (&probe, TRUE, &score) == demuxer->format->iformat &&
         score == AVPROBE_SCORE_MAX;
}

static gboolean
is_followed (const GdlLossDetector *loss, GdlAvDemuxer *demuxer)
{
  const gchar *signature = get_signature (demuxer);
  const gint64 start = MAX (loss->end, find_indexed_end (demuxer->format));
  g_autofree guint8 *block = g_malloc0 (BLOCK_SIZE + AVPROBE_PADDING_SIZE);
  gint count = BLOCK_SIZE;

  /* Blocks overlap, so that a header is whole in one of them. A pipe is searched from where it is.
   */
  for (gint64 at = start; signature && count == BLOCK_SIZE && at < start + MOST_SEARCHED;
       at += BLOCK_SIZE - 1024) {
    const guint8 *found = block;

    if (avio_seek (demuxer->io, at, SEEK_SET) < 0 && demuxer->input->can_seek)
      break;
    count = avio_read (demuxer->io, block, BLOCK_SIZE);
    for (; count > 0 &&
           (found = memmem (found, block + count - found, signature, strlen (signature)));
         found++)
      if (begins_a_file (demuxer, block, found, block + count))
        return TRUE;
  }
  return FALSE;
}

const gchar *
gdl_loss_check_end (const GdlLossDetector *loss, GdlAvDemuxer *demuxer, AVStream *track)
{
  if (loss->end <= 0 || demuxer->is_picture)
    return NULL;
  if (is_cut_short (loss, demuxer, track))
    return CUT_SHORT;
  if (ends_in_zeros (loss, demuxer, track))
    return "it ends in zeros, so it is cut short. Copy or record it again for the rest.";
  if (ends_with_gap (loss, demuxer, track))
    return GDL_PART_MISSING;
  if (is_followed (loss, demuxer))
    return "a second file follows the first, and was not read. Join files with FFmpeg's concat, "
           "not with cat.";
  return NULL;
}
