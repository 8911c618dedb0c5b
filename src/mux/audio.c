/* A file's audio, as packets that another container takes.
 *
 * It has a demuxer of its own. The video's gives only the packets that its plan asks for, and
 * runs ahead of the encoder by the frames that are in the model.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "mux/audio.h"

#include "decode/demuxer.h"
#include "mux/aac.h"

#include <libavcodec/bsf.h>
#include <libavutil/avstring.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackmux", "Writing video files")

/* What players take in each container. Any other audio is transcoded. */
#define COPIED_TO_MOV "aac,mp3,ac3,eac3,alac"
#define COPIED_TO_MP4 COPIED_TO_MOV ",opus,flac"
#define COPIED_TO_MATROSKA COPIED_TO_MP4 ",vorbis,mp2,dts"

#define PREROLL_MS 50
#define ROUNDING_MS 5

/* As in FFmpeg, a broadcast's timestamps that leap this far do not mean that time has passed. */
#define LEAST_JUMP_MS 10000
#define LEAST_JUMP_BACK_MS 100

struct GdlAudioReader {
  GdlInput *input;
  GdlAvDemuxer demuxer;
  AVStream *stream;
  AVCodecParameters *codec;
  AVBSFContext *filter;
  GdlAacTranscoder *transcoder;
  AVPacket *first;
  gboolean has_ended;

  /* In the source's samples. */
  AVRational time_base;
  gint64 shift, earliest, next_time;
};

static gint64
to_samples (const GdlAudioReader *self, gint64 milliseconds)
{
  return av_rescale_q (milliseconds, (AVRational){1, 1000}, self->time_base);
}

static void
retime (GdlAudioReader *self, AVPacket *packet)
{
  const gint n_samples = av_get_audio_frame_duration2 (self->stream->codecpar, packet->size);
  const gboolean follows = self->next_time != AV_NOPTS_VALUE;

  av_packet_rescale_ts (packet, self->stream->time_base, self->time_base);
  if (n_samples > 0)
    packet->duration = n_samples;
  if (packet->pts == AV_NOPTS_VALUE)
    packet->pts = follows ? self->next_time - self->shift : 0;
  packet->pts += self->shift;

  const gint64 gap = follows ? packet->pts - self->next_time : 0;
  const gboolean is_jump =
      (self->demuxer.format->iformat->flags & AVFMT_TS_DISCONT) &&
      (gap > to_samples (self, LEAST_JUMP_MS) || -gap > to_samples (self, LEAST_JUMP_BACK_MS));

  if (is_jump)
    self->shift -= gap;
  if (is_jump || ABS (gap) <= to_samples (self, ROUNDING_MS))
    packet->pts -= gap;
  packet->dts = packet->pts;
  self->next_time = packet->pts + packet->duration;
}

static AVPacket *
read_source (GdlAudioReader *self)
{
  g_autoptr (AVPacket) packet = av_packet_alloc ();

  for (; av_read_frame (self->demuxer.format, packet) >= 0; av_packet_unref (packet)) {
    self->demuxer.n_zeros = 0;
    if (packet->stream_index != self->stream->index || packet->size == 0)
      continue;
    retime (self, packet);
    /* A packet to transcode can be seconds long, and its samples before the start are cut later. */
    if ((self->transcoder ? self->next_time : packet->pts) < self->earliest)
      continue;
    if (!self->filter || (av_bsf_send_packet (self->filter, packet) >= 0 &&
                          av_bsf_receive_packet (self->filter, packet) >= 0))
      return g_steal_pointer (&packet);
  }
  return NULL;
}

AVPacket *
gdl_audio_reader_read (GdlAudioReader *self)
{
  AVPacket *encoded;

  if (self->first)
    return g_steal_pointer (&self->first);
  if (!self->transcoder)
    return read_source (self);
  while (!(encoded = gdl_aac_transcoder_receive (self->transcoder)) && !self->has_ended) {
    g_autoptr (AVPacket) packet = read_source (self);

    self->has_ended = !packet;
    gdl_aac_transcoder_send (self->transcoder, packet);
  }
  return encoded;
}

/* A broadcast's AAC describes itself in each packet, and files do that once. */
static gboolean
open_adts_filter (GdlAudioReader *self)
{
  const AVBitStreamFilter *filter = av_bsf_get_by_name ("aac_adtstoasc");

  return filter && av_bsf_alloc (filter, &self->filter) >= 0 &&
         avcodec_parameters_copy (self->filter->par_in, self->codec) >= 0 &&
         av_bsf_init (self->filter) >= 0;
}

static void
take_extradata (GdlAudioReader *self)
{
  size_t size;
  const guint8 *data = av_packet_get_side_data (self->first, AV_PKT_DATA_NEW_EXTRADATA, &size);

  if (!data || self->codec->extradata_size > 0)
    return;
  av_freep ((void *)&self->codec->extradata);
  self->codec->extradata = memcpy (av_mallocz (size + AV_INPUT_BUFFER_PADDING_SIZE), data, size);
  self->codec->extradata_size = (gint)size;
  /* The Matroska muxer would write it into a header that has no room for it. */
  av_packet_free_side_data (self->first);
}

static gboolean
choose_codec (GdlAudioReader *self, const gchar *format)
{
  const AVCodecParameters *source = self->stream->codecpar;
  const gchar *copied = g_str_equal (format, "mov")   ? COPIED_TO_MOV
                        : g_str_equal (format, "mp4") ? COPIED_TO_MP4
                                                      : COPIED_TO_MATROSKA;

  self->codec = avcodec_parameters_alloc ();
  if (!av_match_name (avcodec_get_name (source->codec_id), copied)) {
    GST_INFO ("transcoding %s to AAC, since players do not take it in %s",
              avcodec_get_name (source->codec_id), format);
    self->transcoder = gdl_aac_transcoder_new (source, self->codec);
    return self->transcoder != NULL;
  }
  if (avcodec_parameters_copy (self->codec, source) < 0)
    return FALSE;
  self->codec->codec_tag = 0;
  return source->codec_id != AV_CODEC_ID_AAC || open_adts_filter (self);
}

static void
go_to_start (GdlAudioReader *self, GstClockTime start)
{
  AVFormatContext *format = self->demuxer.format;
  const gint64 aim = (gint64)(start / GST_USECOND) +
                     (format->start_time == AV_NOPTS_VALUE ? 0 : format->start_time);

  self->time_base = (AVRational){1, self->stream->codecpar->sample_rate};
  self->shift = -av_rescale_q (aim, AV_TIME_BASE_Q, self->time_base);
  self->next_time = AV_NOPTS_VALUE;
  /* Opus states its own preroll. */
  self->earliest = self->codec->codec_id == AV_CODEC_ID_OPUS
                       ? -self->codec->initial_padding - to_samples (self, 1)
                       : -to_samples (self, PREROLL_MS);
  /* In other containers a seek does not keep the timestamps of reading through. */
  if (start > 10 * GST_SECOND &&
      (gdl_av_demuxer_is (&self->demuxer, "mp4") || gdl_av_demuxer_is (&self->demuxer, "matroska")))
    av_seek_frame (format, -1, aim - AV_TIME_BASE, AVSEEK_FLAG_BACKWARD);
  for (guint i = 0; i < format->nb_streams; i++)
    if (format->streams[i] != self->stream)
      format->streams[i]->discard = AVDISCARD_ALL;
}

static gboolean
begin (GdlAudioReader *self, const gchar *format, GstClockTime start, GError **error)
{
  gint index;

  if (!gdl_input_open (self->input, error) ||
      !gdl_av_demuxer_open (&self->demuxer, self->input, error))
    return FALSE;
  index = av_find_best_stream (self->demuxer.format, AVMEDIA_TYPE_AUDIO, -1, -1, NULL, 0);
  if (index < 0)
    return FALSE;
  self->stream = self->demuxer.format->streams[index];
  if (!choose_codec (self, format))
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED, "FFmpeg cannot decode its codec, %s.",
                     avcodec_get_name (self->stream->codecpar->codec_id));
  go_to_start (self, start);
  self->first = gdl_audio_reader_read (self);
  if (!self->first)
    return FALSE;
  take_extradata (self);
  /* Matroska has no negative times, but can say how many samples to leave out. */
  if (self->codec->codec_id != AV_CODEC_ID_OPUS)
    self->codec->initial_padding = (gint)MAX (-self->first->pts, 0);
  return TRUE;
}

GdlAudioReader *
gdl_audio_reader_open (GdlInput *input, const gchar *format, GstClockTime start, GError **error)
{
  GdlAudioReader *self = g_new0 (GdlAudioReader, 1);

  self->input = input;
  if (begin (self, format, start, error))
    return self;
  gdl_audio_reader_free (self);
  return NULL;
}

void
gdl_audio_reader_free (GdlAudioReader *self)
{
  gdl_packet_free (self->first);
  g_clear_pointer (&self->transcoder, gdl_aac_transcoder_free);
  av_bsf_free (&self->filter);
  avcodec_parameters_free (&self->codec);
  gdl_av_demuxer_close (&self->demuxer);
  gdl_input_free (self->input);
  g_free (self);
}

const AVCodecParameters *
gdl_audio_reader_get_codec (const GdlAudioReader *self)
{
  return self->codec;
}
