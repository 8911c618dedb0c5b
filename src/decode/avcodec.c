/* Decoding in software, with libavcodec.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/avcodec.h"

#include "decode/picture.h"

#include <libavutil/pixdesc.h>
#include <libswscale/swscale.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackdecode", "Reading and decoding files")

struct GdlAvDecoder {
  const GdlTrack *track;
  AVCodecContext *context;
  GdlSliceErrors *slice_errors; /* NULL but for HEVC video */
  struct SwsContext *converter;
  gboolean has_seen_fields;
  AVFrame *picture; /* a picture's frame, until it is received */
  GstVideoOrientationMethod picture_orientation;
};

GdlAvDecoder *
gdl_av_decoder_new (const GdlTrack *track, guint n_threads, gboolean is_live, GError **error)
{
  const enum AVCodecID id = track->codec->codec_id;
  g_autoptr (GdlAvDecoder) self = g_new0 (GdlAvDecoder, 1);
  gint result;

  if (!(self->context = gdl_codec_context_new (id))) {
    gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
              "the installed FFmpeg has no decoder for its codec, %s. Convert the file to H.264.",
              id == AV_CODEC_ID_NONE ? av_fourcc2str (track->codec->codec_tag)
                                     : avcodec_get_name (id));
    return NULL;
  }
  self->track = track;
  avcodec_parameters_to_context (self->context, track->codec);
  self->context->thread_count = track->is_picture ? 1 : (gint)n_threads;
  /* Their parameter sets come in the packets. */
  if (gdl_codec_has_nal_units (id)) {
    av_freep ((void *)&self->context->extradata);
    self->context->extradata_size = 0;
  }
  /* Upstream fault: it would guess how far frames are reordered, and lose one wherever it guessed
   * low. Seen in FFmpeg 8.1.
   * https://github.com/FFmpeg/FFmpeg/blob/master/libavcodec/h264_slice.c */
  if (id == AV_CODEC_ID_H264 && !is_live)
    self->context->strict_std_compliance = FF_COMPLIANCE_STRICT;
  if (id == AV_CODEC_ID_HEVC && !track->is_picture)
    self->slice_errors = gdl_slice_errors_new (self->context);
  const gchar *name = self->context->codec->name;

  GST_DEBUG ("opening a new %s, with %d threads", name, self->context->thread_count);
  result = avcodec_open2 (self->context, NULL, NULL);
  if (result == AVERROR (ENOMEM))
    gdl_fail_to_allocate (error);
  else if (result < 0)
    gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
              "its decoder, %s, refuses it (%s). It may be damaged: " GDL_COPY_AGAIN ".", name,
              av_err2str (result));
  return result < 0 ? NULL : g_steal_pointer (&self);
}

void
gdl_av_decoder_free (GdlAvDecoder *self)
{
  avcodec_free_context (&self->context);
  g_clear_pointer (&self->slice_errors, gdl_slice_errors_free);
  av_frame_free (&self->picture);
  sws_freeContext (self->converter);
  g_free (self);
}

const gchar *
gdl_av_decoder_get_name (const GdlAvDecoder *self)
{
  return g_intern_static_string (self->context->codec->name);
}

gboolean
gdl_av_decoder_send (GdlAvDecoder *self, const AVPacket *packet, GError **error)
{
  if (self->track->is_picture && packet) {
    av_frame_free (&self->picture);
    self->picture = gdl_picture_decode (self->context, packet, &self->picture_orientation, error);
    return self->picture != NULL;
  }
  gdl_libav_capture_log (NULL);
  return avcodec_send_packet (self->context, packet) != AVERROR (ENOMEM) ||
         gdl_fail_to_allocate (error);
}

AVFrame *
gdl_av_decoder_receive (GdlAvDecoder *self, GError **error)
{
  g_autoptr (AVFrame) frame = av_frame_alloc ();

  if (self->track->is_picture)
    return g_steal_pointer (&self->picture);
  /* Each thread can have a damaged packet to report before the next frame. */
  for (gint i = 0; i <= 2 * self->context->thread_count + 16; i++) {
    const gint result = avcodec_receive_frame (self->context, frame);

    if (result == 0 && self->slice_errors && gdl_slice_errors_take (self->slice_errors, frame->pts))
      frame->decode_error_flags |= FF_DECODE_ERROR_DECODE_SLICES;
    if (result == 0)
      return g_steal_pointer (&frame);
    if (result == AVERROR (ENOMEM))
      gdl_fail_to_allocate (error);
    if (result == AVERROR (EAGAIN) || result == AVERROR_EOF || result == AVERROR (ENOMEM))
      break;
  }
  return NULL;
}

void
gdl_av_decoder_reset (GdlAvDecoder *self)
{
  avcodec_flush_buffers (self->context);
  if (self->slice_errors)
    gdl_slice_errors_clear (self->slice_errors);
}

static gboolean
admit_conversion (const GdlAvDecoder *self, const AVFrame *frame, GdlCopyCounter *counter,
                  gsize size, GError **error)
{
  /* Other programs count expanding a picture's palette or depth as a part of decoding it. */
  if (self->track->is_picture)
    return TRUE;

  g_autofree gchar *cause = g_strdup_printf (
      "Frames are converted on the CPU, because they are decoded as %s%s. Encode the source as "
      "4:2:0 video or 8-bit RGB.",
      av_get_pix_fmt_name (frame->format), frame->linesize[0] < 0 ? ", bottom up" : "");
  return gdl_copy_counter_admit (counter, GDL_COPY_HOST, size, cause, error);
}

/* The range and the matrix stay as they are, and chroma is replicated as in preprocessing. */
static AVFrame *
convert (GdlAvDecoder *self, const AVFrame *frame, GdlCopyCounter *counter, GError **error)
{
  const enum AVPixelFormat from = gdl_format_without_range (frame->format);
  g_autoptr (AVFrame) result = av_frame_alloc ();

  result->format =
      from == AV_PIX_FMT_PAL8 ? AV_PIX_FMT_RGB24 : gdl_find_nearest_format (from, NULL, NULL);
  result->width = frame->width;
  result->height = frame->height;
  if (!self->converter)
    GST_INFO ("converting %s to %s, the nearest format that the elements take",
              av_get_pix_fmt_name (from), av_get_pix_fmt_name (result->format));
  self->converter = sws_getCachedContext (
      self->converter, frame->width, frame->height, from, frame->width, frame->height,
      result->format, SWS_POINT | SWS_ACCURATE_RND | SWS_FULL_CHR_H_INT, NULL, NULL, NULL);
  if (!self->converter) {
    gdl_fail (
        error, GST_DLPACK_ERROR_UNSUPPORTED,
        "its frames are %s, which cannot be converted. Encode it as 4:2:0 video or 8-bit RGB.",
        av_get_pix_fmt_name (frame->format));
    return NULL;
  }
  if (av_frame_get_buffer (result, 0) < 0) {
    gdl_fail_to_allocate (error);
    return NULL;
  }
  if (!admit_conversion (self, frame, counter, result->buf[0]->size, error))
    return NULL;
  sws_scale (self->converter, (const guint8 *const *)frame->data, frame->linesize, 0, frame->height,
             result->data, result->linesize);
  return g_steal_pointer (&result);
}

/* Gray with no range stated is full, as in pictures, unless a video codec has coded it. */
static gboolean
is_full_range (const AVFrame *frame)
{
  const AVPixFmtDescriptor *layout = av_pix_fmt_desc_get (frame->format);

  return frame->color_range == AVCOL_RANGE_JPEG ||
         gdl_format_without_range (frame->format) != frame->format ||
         (frame->color_range == AVCOL_RANGE_UNSPECIFIED && layout->nb_components <= 2);
}

static void
describe (GdlAvDecoder *self, const AVFrame *frame, GstVideoFormat layout, GdlFrameFormat *format)
{
  const AVFrameSideData *matrix = av_frame_get_side_data (frame, AV_FRAME_DATA_DISPLAYMATRIX);
  const GdlColour colour = {frame->colorspace, frame->color_trc, frame->color_primaries,
                            is_full_range (frame)};

  self->has_seen_fields |= (frame->flags & AV_FRAME_FLAG_INTERLACED) != 0;
  *format = (GdlFrameFormat){.format = layout,
                             .width = frame->width,
                             .height = frame->height,
                             .may_be_interlaced = self->has_seen_fields};
  gdl_frame_format_complete (format, self->track, colour, frame->sample_aspect_ratio);
  if (matrix && format->orientation == GST_VIDEO_ORIENTATION_IDENTITY)
    format->orientation = gdl_orientation_from_matrix (matrix->data);
  if (self->track->is_picture)
    format->orientation = self->picture_orientation;
}

static void
unref_plane (gpointer reference)
{
  av_buffer_unref ((AVBufferRef **)&reference);
}

/* A plane is read-only while the decoder predicts from it. */
static GstBuffer *
wrap_planes (AVFrame *frame, const GdlFrameFormat *format)
{
  const GstVideoFormatInfo *layout = gst_video_format_get_info (format->format);
  const GstMemoryFlags flags = av_frame_is_writable (frame) ? 0 : GST_MEMORY_FLAG_READONLY;
  gsize offsets[GST_VIDEO_MAX_PLANES] = {0};
  GstBuffer *buffer = gst_buffer_new ();

  for (guint plane = 0; plane < layout->n_planes; plane++) {
    AVBufferRef *owner = av_buffer_ref (av_frame_get_plane_buffer (frame, (gint)plane));
    const gsize start = frame->data[plane] - owner->data;
    gint components[GST_VIDEO_MAX_COMPONENTS];
    gsize rows;

    gst_video_format_info_component (layout, plane, components);
    rows = GST_VIDEO_FORMAT_INFO_SCALE_HEIGHT (layout, components[0], frame->height);
    offsets[plane] = gst_buffer_get_size (buffer);
    gst_buffer_append_memory (
        buffer, gst_memory_new_wrapped (flags, owner->data, owner->size, start,
                                        MIN (rows * frame->linesize[plane], owner->size - start),
                                        owner, unref_plane));
  }
  gst_buffer_add_video_meta_full (buffer, GST_VIDEO_FRAME_FLAG_NONE, format->format, frame->width,
                                  frame->height, layout->n_planes, offsets, frame->linesize);
  return buffer;
}

GstBuffer *
gdl_av_decoder_wrap (GdlAvDecoder *self, AVFrame *frame, GdlCopyCounter *counter,
                     GdlFrameFormat *format, GError **error)
{
  g_autoptr (AVFrame) converted = NULL;
  GstBuffer *buffer;

  frame->crop_top = self->track->crop_top;
  frame->crop_bottom = self->track->crop_bottom;
  frame->crop_left = self->track->crop_left;
  frame->crop_right = self->track->crop_right;
  /* It leaves a frame alone where nothing would remain of it. */
  av_frame_apply_cropping (frame, AV_FRAME_CROP_UNALIGNED);
  if (!gdl_check_frame_size (frame->width, frame->height, error))
    return NULL;
  if ((gdl_video_format_from_av (frame->format) == GST_VIDEO_FORMAT_UNKNOWN ||
       frame->linesize[0] < 0) &&
      !(converted = convert (self, frame, counter, error)))
    return NULL;
  describe (self, frame, gdl_video_format_from_av ((converted ? converted : frame)->format),
            format);
  buffer = wrap_planes (converted ? converted : frame, format);
  if (frame->flags & AV_FRAME_FLAG_INTERLACED)
    GST_BUFFER_FLAG_SET (
        buffer, GST_VIDEO_BUFFER_FLAG_INTERLACED |
                    (frame->flags & AV_FRAME_FLAG_TOP_FIELD_FIRST ? GST_VIDEO_BUFFER_FLAG_TFF : 0));
  return buffer;
}
