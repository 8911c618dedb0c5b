/* Transcoding any audio to AAC, with FFmpeg's own encoder.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "mux/aac.h"

#include <libswresample/swresample.h>

#define RATE 48000
#define BITS_PER_CHANNEL 80000

/* A smaller gap is taken for the rounding of timestamps. */
#define LEAST_GAP (RATE / 50)

struct GdlAacTranscoder {
  AVCodecContext *decoder, *encoder;
  SwrContext *resampler; /* also holds the samples that do not fill a frame yet */
  AVRational time_base;
  gint64 next_time; /* of the resampler's first sample */
  gboolean has_ended;
};

static gboolean
open_encoder (GdlAacTranscoder *self, gint n_channels)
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

GdlAacTranscoder *
gdl_aac_transcoder_new (const AVCodecParameters *source, AVCodecParameters *encoded)
{
  const AVCodec *codec = avcodec_find_decoder (source->codec_id);
  GdlAacTranscoder *self = g_new0 (GdlAacTranscoder, 1);

  self->decoder = avcodec_alloc_context3 (codec);
  self->decoder->pkt_timebase = self->time_base = (AVRational){1, source->sample_rate};
  self->resampler = swr_alloc ();
  self->next_time = AV_NOPTS_VALUE;
  if (codec && avcodec_parameters_to_context (self->decoder, source) >= 0 &&
      avcodec_open2 (self->decoder, codec, NULL) >= 0 &&
      open_encoder (self, source->ch_layout.nb_channels) &&
      avcodec_parameters_from_context (encoded, self->encoder) >= 0)
    return self;
  gdl_aac_transcoder_free (self);
  return NULL;
}

void
gdl_aac_transcoder_free (GdlAacTranscoder *self)
{
  avcodec_free_context (&self->decoder);
  avcodec_free_context (&self->encoder);
  swr_free (&self->resampler);
  g_free (self);
}

static AVFrame *
make_frame (const GdlAacTranscoder *self)
{
  AVFrame *frame = av_frame_alloc ();

  frame->format = self->encoder->sample_fmt;
  frame->sample_rate = RATE;
  frame->nb_samples = self->encoder->frame_size;
  av_channel_layout_copy (&frame->ch_layout, &self->encoder->ch_layout);
  return frame;
}

static void
resample (GdlAacTranscoder *self, AVFrame *decoded)
{
  if (decoded->ch_layout.order == AV_CHANNEL_ORDER_UNSPEC)
    av_channel_layout_default (&decoded->ch_layout, decoded->ch_layout.nb_channels);

  const gint64 held =
      swr_is_initialized (self->resampler) ? swr_get_delay (self->resampler, RATE) : 0;
  const gint64 time = av_rescale_q (decoded->pts, self->time_base, self->encoder->time_base) - held;

  if (decoded->pts != AV_NOPTS_VALUE &&
      (self->next_time == AV_NOPTS_VALUE || time > self->next_time + LEAST_GAP))
    self->next_time = time;
  /* A broadcast changes its channels from one program to the next. */
  if (!swr_is_initialized (self->resampler) ||
      swr_convert_frame (self->resampler, NULL, decoded) == AVERROR_INPUT_CHANGED) {
    g_autoptr (AVFrame) wanted = make_frame (self);

    if (swr_config_frame (self->resampler, wanted, decoded) >= 0 && swr_init (self->resampler) >= 0)
      swr_convert_frame (self->resampler, NULL, decoded);
  }
}

void
gdl_aac_transcoder_send (GdlAacTranscoder *self, const AVPacket *packet)
{
  g_autoptr (AVFrame) decoded = av_frame_alloc ();

  self->has_ended = !packet;
  avcodec_send_packet (self->decoder, packet);
  while (avcodec_receive_frame (self->decoder, decoded) >= 0)
    resample (self, decoded);
}

/* FALSE where there is nothing more to give the encoder. */
static gboolean
feed_encoder (GdlAacTranscoder *self)
{
  /* The resampler's filter keeps some samples back until the end. */
  const gint least = self->has_ended ? 1 : 2 * self->encoder->frame_size;
  const guint8 *nothing[AV_NUM_DATA_POINTERS * 8] = {0};
  g_autoptr (AVFrame) frame = make_frame (self);

  if (swr_is_initialized (self->resampler) && swr_get_delay (self->resampler, RATE) >= least &&
      av_frame_get_buffer (frame, 0) >= 0) {
    frame->nb_samples = swr_convert (self->resampler, frame->data, frame->nb_samples,
                                     self->has_ended ? NULL : nothing, 0);
    frame->pts = self->next_time;
    self->next_time += MAX (frame->nb_samples, 0);
    if (frame->nb_samples > 0)
      return avcodec_send_frame (self->encoder, frame) >= 0;
  }
  return self->has_ended && avcodec_send_frame (self->encoder, NULL) >= 0;
}

AVPacket *
gdl_aac_transcoder_receive (GdlAacTranscoder *self)
{
  g_autoptr (AVPacket) packet = av_packet_alloc ();

  while (avcodec_receive_packet (self->encoder, packet) < 0)
    if (!feed_encoder (self))
      return NULL;
  return g_steal_pointer (&packet);
}
