/* A file's audio, as packets that another container takes.
 *
 * It has a demuxer of its own. The video's gives only the packets that its plan asks for, and
 * runs ahead of the encoder by the frames that are in the model.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "mux/audio.h"

#include "decode/demuxer.h"

#include <libavcodec/bsf.h>
#include <libavutil/avstring.h>
#include <libswresample/swresample.h>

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

/* Of the AAC that is made. */
#define RATE 48000
#define BITS_PER_CHANNEL 80000

/* A smaller gap is taken for the rounding of timestamps. */
#define LEAST_GAP (RATE / 50)

struct GdlAudioReader {
  GdlInput *input;
  GdlAvDemuxer demuxer;
  AVStream *stream;
  AVCodecParameters *codec;
  AVBSFContext *filter;
  AVPacket *first;
  gboolean has_ended;

  /* In the source's samples. */
  AVRational time_base;
  gint64 shift, earliest, next_time;

  /* NULL unless it transcodes. */
  AVCodecContext *decoder, *encoder;
  SwrContext *resampler; /* also holds the samples that do not fill a frame yet */
  gint64 resampled_time; /* of the first of those */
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
    if ((self->encoder ? self->next_time : packet->pts) < self->earliest)
      continue;
    if (!self->filter || (av_bsf_send_packet (self->filter, packet) >= 0 &&
                          av_bsf_receive_packet (self->filter, packet) >= 0))
      return g_steal_pointer (&packet);
  }
  return NULL;
}

static AVFrame *
make_frame (const GdlAudioReader *self)
{
  AVFrame *frame = av_frame_alloc ();

  frame->format = self->encoder->sample_fmt;
  frame->sample_rate = RATE;
  frame->nb_samples = self->encoder->frame_size;
  av_channel_layout_copy (&frame->ch_layout, &self->encoder->ch_layout);
  return frame;
}

static void
resample (GdlAudioReader *self, AVFrame *decoded)
{
  if (decoded->ch_layout.order == AV_CHANNEL_ORDER_UNSPEC)
    av_channel_layout_default (&decoded->ch_layout, decoded->ch_layout.nb_channels);

  const gint64 held =
      swr_is_initialized (self->resampler) ? swr_get_delay (self->resampler, RATE) : 0;
  const gint64 time = av_rescale_q (decoded->pts, self->time_base, self->encoder->time_base) - held;

  if (decoded->pts != AV_NOPTS_VALUE &&
      (self->resampled_time == AV_NOPTS_VALUE || time > self->resampled_time + LEAST_GAP))
    self->resampled_time = time;
  /* A broadcast changes its channels from one program to the next. */
  if (!swr_is_initialized (self->resampler) ||
      swr_convert_frame (self->resampler, NULL, decoded) == AVERROR_INPUT_CHANGED) {
    g_autoptr (AVFrame) wanted = make_frame (self);

    if (swr_config_frame (self->resampler, wanted, decoded) >= 0 && swr_init (self->resampler) >= 0)
      swr_convert_frame (self->resampler, NULL, decoded);
  }
}

static void
decode_packet (GdlAudioReader *self)
{
  g_autoptr (AVPacket) packet = read_source (self);
  g_autoptr (AVFrame) decoded = av_frame_alloc ();

  self->has_ended = !packet;
  /* Damage leaves a gap. */
  avcodec_send_packet (self->decoder, packet);
  while (avcodec_receive_frame (self->decoder, decoded) >= 0)
    resample (self, decoded);
}

/* FALSE where there is nothing more to give the encoder. */
static gboolean
feed_encoder (GdlAudioReader *self)
{
  /* The resampler's filter keeps some samples back until the end. */
  const gint least = self->has_ended ? 1 : 2 * self->encoder->frame_size;
  const guint8 *nothing[AV_NUM_DATA_POINTERS * 8] = {0};
  g_autoptr (AVFrame) frame = make_frame (self);

  if (swr_is_initialized (self->resampler) && swr_get_delay (self->resampler, RATE) >= least &&
      av_frame_get_buffer (frame, 0) >= 0) {
    frame->nb_samples = swr_convert (self->resampler, frame->data, frame->nb_samples,
                                     self->has_ended ? NULL : nothing, 0);
    frame->pts = self->resampled_time;
    self->resampled_time += MAX (frame->nb_samples, 0);
    if (frame->nb_samples > 0)
      return avcodec_send_frame (self->encoder, frame) >= 0;
  }
  return self->has_ended && avcodec_send_frame (self->encoder, NULL) >= 0;
}

AVPacket *
gdl_audio_reader_read (GdlAudioReader *self)
{
  if (self->first)
    return g_steal_pointer (&self->first);
  if (!self->encoder)
    return read_source (self);

  g_autoptr (AVPacket) encoded = av_packet_alloc ();
  while (avcodec_receive_packet (self->encoder, encoded) < 0) {
    if (feed_encoder (self))
      continue;
    if (self->has_ended)
      return NULL;
    decode_packet (self);
  }
  return g_steal_pointer (&encoded);
}

static gboolean
open_encoder (GdlAudioReader *self, gint n_channels)
{
  const AVCodec *codec = avcodec_find_encoder_by_name ("aac");

  if (!codec)
    return FALSE;
  self->encoder = avcodec_alloc_context3 (codec);
  av_channel_layout_default (&self->encoder->ch_layout, n_channels >= 6 ? 6 : MIN (n_channels, 2));
  self->encoder->sample_fmt = AV_SAMPLE_FMT_FLTP;
  self->encoder->sample_rate = RATE;
  self->encoder->time_base = (AVRational){1, RATE};
  self->encoder->bit_rate = (gint64)BITS_PER_CHANNEL * self->encoder->ch_layout.nb_channels;
  self->encoder->flags |= AV_CODEC_FLAG_GLOBAL_HEADER | AV_CODEC_FLAG_BITEXACT;
  return avcodec_open2 (self->encoder, codec, NULL) >= 0;
}

static gboolean
open_transcoder (GdlAudioReader *self, const AVCodecParameters *source)
{
  const AVCodec *codec = avcodec_find_decoder (source->codec_id);

  self->decoder = avcodec_alloc_context3 (codec);
  self->decoder->pkt_timebase = (AVRational){1, source->sample_rate};
  self->resampler = swr_alloc ();
  self->resampled_time = AV_NOPTS_VALUE;
  return codec && avcodec_parameters_to_context (self->decoder, source) >= 0 &&
         avcodec_open2 (self->decoder, codec, NULL) >= 0 &&
         open_encoder (self, source->ch_layout.nb_channels) &&
         avcodec_parameters_from_context (self->codec, self->encoder) >= 0;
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
    return open_transcoder (self, source);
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
  avcodec_free_context (&self->decoder);
  avcodec_free_context (&self->encoder);
  swr_free (&self->resampler);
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
