/* What libavformat does not say: that it passed over frames, or that a file does not really end
 * where it stops reading.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/ending.h"

#include "decode/pes.h"

#include <libavutil/opt.h>
#include <math.h>

#define CUT_SHORT "it is cut short. Copy or record it again for the rest."

/* A first file's own index may come before the second file. */
#define MOST_SEARCHED (64 << 20)
#define BLOCK_SIZE (64 << 10)
#define LARGEST_TS_PACKET G_GINT64_CONSTANT (204)
#define AVI_CHUNK_HEADER 8
#define AVI_INDEX_ENTRY 16
#define LARGEST_PLACEHOLDER 8
#define H264_SEI 6
#define HEVC_PREFIX_SEI 39
#define END_OF_SEI 0x80

/* Timestamps that are further apart are those of another recording. */
#define LONGEST_GAP_SECONDS 10

/* Each is a request to a server, and a track with more gaps has an uneven frame rate. */
#define MOST_SEARCHES 64

/* No frame is held back this long for one that is stored later. */
#define LONGEST_DELAY_SECONDS 600

/* The counter also breaks between recordings that were joined. Their timestamps go straight on or
 * jump far, or else the second begins as a muxer does: with a key frame, counting from 0. */
static gboolean
is_join (const GdlEnding *ending, const AVStream *track, const AVPacket *packet, gint counter)
{
  const gint64 step = av_sat_sub64 (packet->dts, ending->last_dts);

  return (counter == 0 && (packet->flags & AV_PKT_FLAG_KEY)) || packet->duration <= 0 ||
         step <= packet->duration * 3 / 2 ||
         (gdouble)step * av_q2d (track->time_base) > LONGEST_GAP_SECONDS;
}

static gboolean
follows_lost_ts_packets (const GdlEnding *ending, GdlAvDemuxer *demuxer, const AVPacket *packet)
{
  const AVStream *track = demuxer->format->streams[packet->stream_index];
  gboolean is_lost = FALSE;

  for (guint i = demuxer->discontinuities->len; i-- > 0;) {
    const GdlDiscontinuity *at = &g_array_index (demuxer->discontinuities, GdlDiscontinuity, i);

    if (at->end > packet->pos + LARGEST_TS_PACKET)
      continue;
    is_lost |= at->pid == track->id &&
               (at->end <= packet->pos || !is_join (ending, track, packet, at->counter));
    g_array_remove_index_fast (demuxer->discontinuities, i);
  }
  /* Nothing is lost among the remains of a cut. */
  return is_lost && ending->has_begun;
}

/* With no break in the counter, only a gap in the timestamps hints at it. */
static gboolean
follows_lost_pes_packet (GdlEnding *ending, GdlAvDemuxer *demuxer, const AVPacket *packet)
{
  const GdlPesSearch search = {demuxer->format->streams[packet->stream_index]->id,
                               ending->last_start, packet->pos, ending->last_pts,
                               ending->last_duration};

  if (ending->last_start <= 0 || ending->last_duration <= 0 || ending->last_pts == AV_NOPTS_VALUE ||
      packet->dts == AV_NOPTS_VALUE ||
      av_sat_sub64 (packet->dts, ending->last_dts) <= ending->last_duration * 3 / 2 ||
      ending->n_searches == MOST_SEARCHES || !gdl_av_demuxer_is (demuxer, "mpegts"))
    return FALSE;
  ending->n_searches++;
  return gdl_pes_find_lost_frame (demuxer, &search);
}

/* The demuxer passes over whatever is no chunk, and its timestamps count the chunks that it finds.
 * Many an index is wrong throughout, so only one that was right until here is believed. */
static gboolean
follows_lost_avi_chunks (GdlEnding *ending, AVStream *track, const AVPacket *packet)
{
  const AVIndexEntry *entry =
      avformat_index_get_entry_from_timestamp (track, packet->dts, AVSEEK_FLAG_ANY);
  const gboolean is_listed = entry && entry->timestamp == packet->dts;
  const gboolean agreed = ending->agrees_with_index;

  ending->agrees_with_index = is_listed && entry->pos + AVI_CHUNK_HEADER == packet->pos;
  return agreed && is_listed && entry->pos + AVI_CHUNK_HEADER < packet->pos;
}

gboolean
gdl_ending_follows_gap (GdlEnding *ending, GdlAvDemuxer *demuxer, const AVPacket *packet)
{
  if (packet->pos < 0)
    return FALSE;
  if (gdl_av_demuxer_is (demuxer, "avi"))
    return follows_lost_avi_chunks (ending, demuxer->format->streams[packet->stream_index], packet);
  return follows_lost_ts_packets (ending, demuxer, packet) ||
         follows_lost_pes_packet (ending, demuxer, packet);
}

gboolean
gdl_ending_has_wild_time (const GdlEnding *ending, const GdlAvDemuxer *demuxer,
                          const AVPacket *packet)
{
  const AVStream *track = demuxer->format->streams[packet->stream_index];
  const gdouble change = fabs (((gdouble)packet->pts - (gdouble)packet->dts) -
                               ((gdouble)ending->last_pts - (gdouble)ending->last_dts));

  return ending->has_begun && packet->pts != AV_NOPTS_VALUE && packet->dts != AV_NOPTS_VALUE &&
         ending->last_pts != AV_NOPTS_VALUE && change > (gdouble)track->duration &&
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

  if (codec != AV_CODEC_ID_H264 && codec != AV_CODEC_ID_HEVC)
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
ends_with_gap (const GdlEnding *ending, const GdlAvDemuxer *demuxer, AVStream *track)
{
  for (guint i = 0; i < demuxer->discontinuities->len; i++)
    if (g_array_index (demuxer->discontinuities, GdlDiscontinuity, i).pid == track->id)
      return TRUE;
  return ending->agrees_with_index && ending->last_dts + 1 < track->nb_frames &&
         avformat_index_get_entry_from_timestamp (track, ending->last_dts + 1, AVSEEK_FLAG_ANY);
}

void
gdl_ending_note (GdlEnding *ending, const AVPacket *packet, gboolean is_of_track)
{
  if (packet->pos >= 0 && packet->pos + packet->size > ending->end) {
    ending->end = packet->pos + packet->size;
    ending->last_position = packet->pos;
  }
  ending->last_is_short = (packet->flags & AV_PKT_FLAG_CORRUPT) != 0;
  ending->has_begun |= is_of_track;
  if (!is_of_track)
    return;
  if (packet->dts != AV_NOPTS_VALUE)
    ending->last_dts = packet->dts;
  ending->last_pts = packet->dts == AV_NOPTS_VALUE ? AV_NOPTS_VALUE : packet->pts;
  ending->last_duration = packet->duration;
  ending->last_start = packet->pos;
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
is_cut_short (const GdlEnding *ending, GdlAvDemuxer *demuxer, AVStream *track)
{
  const gint64 size =
      gdl_input_can_seek (demuxer->input) ? gdl_input_get_size (demuxer->input) : demuxer->position;
  gint64 unit = 0;

  /* Its packets have one size, and those of M2TS begin 4 bytes before the position given. */
  if (gdl_av_demuxer_is (demuxer, "mpegts")) {
    av_opt_get_int (demuxer->format->priv_data, "ts_packetsize", 0, &unit);
    return size > 0 && unit > 0 && (size - ending->last_position) % unit != 0 &&
           (unit != 192 || (size - ending->last_position + 4) % unit != 0);
  }
  if (gdl_av_demuxer_is (demuxer, "mp4"))
    return size > 0 && find_indexed_end (demuxer->format) > size;
  /* Its header counts the frames. Where the last ones repeat, they are empty and not given. */
  if (gdl_av_demuxer_is (demuxer, "avi") && !ending->last_is_short)
    return ending->last_dts + 1 < track->nb_frames && size - ending->end < 8 * track->nb_frames;
  return ending->last_is_short;
}

/* As after a power cut. The demuxer passes over whatever is no packet or chunk. */
static gboolean
ends_in_zeros (const GdlEnding *ending, const GdlAvDemuxer *demuxer, const AVStream *track)
{
  if (gdl_av_demuxer_is (demuxer, "avi"))
    return ending->last_dts + 1 < track->nb_frames && demuxer->n_last_zeros > AVI_INDEX_ENTRY;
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
is_followed (const GdlEnding *ending, GdlAvDemuxer *demuxer)
{
  const gchar *signature = get_signature (demuxer);
  const gint64 start = MAX (ending->end, find_indexed_end (demuxer->format));
  g_autofree guint8 *block = g_malloc0 (BLOCK_SIZE + AVPROBE_PADDING_SIZE);
  gint count = BLOCK_SIZE;

  /* Blocks overlap, so that a header is whole in one of them. A pipe is searched from where it is.
   */
  for (gint64 at = start; signature && count == BLOCK_SIZE && at < start + MOST_SEARCHED;
       at += BLOCK_SIZE - 1024) {
    const guint8 *found = block;

    if (avio_seek (demuxer->io, at, SEEK_SET) < 0 && gdl_input_can_seek (demuxer->input))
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
gdl_ending_review (const GdlEnding *ending, GdlAvDemuxer *demuxer, AVStream *track)
{
  if (ending->end <= 0 || demuxer->is_picture)
    return NULL;
  if (is_cut_short (ending, demuxer, track))
    return CUT_SHORT;
  if (ends_in_zeros (ending, demuxer, track))
    return "it ends in zeros, so it is cut short. Copy or record it again for the rest.";
  if (ends_with_gap (ending, demuxer, track))
    return GDL_PART_MISSING;
  if (is_followed (ending, demuxer))
    return "a second file follows the first, and was not read. Join files with FFmpeg's concat, "
           "not with cat.";
  return NULL;
}
