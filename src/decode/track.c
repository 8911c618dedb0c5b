/* A video track: what its container says about it, and which one of a file to read.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/track.h"

#include <libavutil/intreadwrite.h>
#include <libavutil/parseutils.h>

GstVideoOrientationMethod
gdl_orientation_from_matrix (const guint8 *matrix)
{
  gint32 m[5];

  if (!matrix)
    return GST_VIDEO_ORIENTATION_IDENTITY;
  /* A stored (x, y) is shown at (m0 x + m3 y, m1 x + m4 y). Other angles go to the nearest. */
  memcpy (m, matrix, sizeof m);
  if (llabs (m[0]) >= llabs (m[1])) {
    if (m[0] >= 0)
      return m[4] >= 0 ? GST_VIDEO_ORIENTATION_IDENTITY : GST_VIDEO_ORIENTATION_VERT;
    return m[4] >= 0 ? GST_VIDEO_ORIENTATION_HORIZ : GST_VIDEO_ORIENTATION_180;
  }
  if (m[1] > 0)
    return m[3] < 0 ? GST_VIDEO_ORIENTATION_90R : GST_VIDEO_ORIENTATION_UL_LR;
  return m[3] < 0 ? GST_VIDEO_ORIENTATION_UR_LL : GST_VIDEO_ORIENTATION_90L;
}

static const guint8 *
get_side_data (const AVCodecParameters *codec, enum AVPacketSideDataType type, gsize size)
{
  const AVPacketSideData *found =
      av_packet_side_data_get (codec->coded_side_data, codec->nb_coded_side_data, type);

  return found && found->size >= size ? found->data : NULL;
}

GdlTrack *
gdl_track_new (AVFormatContext *format, AVStream *stream, gboolean is_picture)
{
  const guint8 *crop = get_side_data (stream->codecpar, AV_PKT_DATA_FRAME_CROPPING, 16);
  const AVRational rate = av_guess_frame_rate (format, stream, NULL);
  GdlTrack *track = g_new0 (GdlTrack, 1);

  track->stream = stream->index;
  track->codec = avcodec_parameters_alloc ();
  avcodec_parameters_copy (track->codec, stream->codecpar);
  track->time_base = stream->time_base;
  track->is_picture = is_picture;
  track->frame_rate = is_picture || rate.num <= 0 || rate.den <= 0 ? (AVRational){0, 1} : rate;
  track->pixel_aspect = stream->sample_aspect_ratio;
  track->orientation =
      gdl_orientation_from_matrix (get_side_data (stream->codecpar, AV_PKT_DATA_DISPLAYMATRIX, 36));
  if (crop) {
    track->crop_top = AV_RL32 (crop);
    track->crop_bottom = AV_RL32 (crop + 4);
    track->crop_left = AV_RL32 (crop + 8);
    track->crop_right = AV_RL32 (crop + 12);
  }
  return track;
}

void
gdl_track_free (GdlTrack *track)
{
  avcodec_parameters_free (&track->codec);
  g_free (track);
}

gboolean
gdl_stream_is_video (const AVStream *stream)
{
  return stream->codecpar->codec_type == AVMEDIA_TYPE_VIDEO &&
         !(stream->disposition & AV_DISPOSITION_ATTACHED_PIC);
}

/* Matroska counts no frames, but its writers state when each track ends. */
static gboolean
has_one_frame (const AVStream *stream)
{
  const AVDictionaryEntry *tag = av_dict_get (stream->metadata, "DURATION", NULL, 0);
  gint64 end;

  if (stream->nb_frames > 0 || (stream->disposition & AV_DISPOSITION_STILL_IMAGE))
    return stream->nb_frames <= 1;
  if (!tag || av_parse_time (&end, tag->value, TRUE) < 0 || stream->start_time == AV_NOPTS_VALUE)
    return FALSE;

  const gdouble seconds =
      (gdouble)end / AV_TIME_BASE - (gdouble)stream->start_time * av_q2d (stream->time_base);
  return seconds == 0 || (stream->avg_frame_rate.num > 0 &&
                          fabs (seconds * av_q2d (stream->avg_frame_rate) - 1) < 0.5);
}

/* A track that a broadcast announces may have no data. */
static gint
rank (const AVStream *stream)
{
  return 4 * !has_one_frame (stream) + 2 * (stream->codecpar->width > 0) +
         ((stream->disposition & AV_DISPOSITION_DEFAULT) != 0);
}

AVStream *
gdl_track_choose (AVFormatContext *format, gint wanted, GError **error)
{
  g_autoptr (GPtrArray) moving = g_ptr_array_new ();
  AVStream *best = NULL;

  for (guint i = 0; i < format->nb_streams; i++) {
    AVStream *stream = format->streams[i];

    if (!gdl_stream_is_video (stream))
      continue;
    if (!has_one_frame (stream))
      g_ptr_array_add (moving, stream);
    if (!best || rank (stream) > rank (best))
      best = stream;
  }
  if (wanted < 0 || (wanted == 0 && moving->len == 0))
    return best;
  if ((guint)wanted < moving->len)
    return moving->pdata[wanted];
  gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
            "it has %u moving video track%s, and video-track is %d. Tracks count from 0.",
            moving->len, moving->len == 1 ? "" : "s", wanted);
  return NULL;
}
