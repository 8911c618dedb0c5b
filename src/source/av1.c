/* An AV1 decoder of last resort, on dav1d: gst-libav has none, and many builds have no other.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "source/av1.h"

#include "source/video-decoder.h"

#include <dav1d/dav1d.h>
#include <gst/video/gstvideodecoder.h>

#define FACTORY_NAME "dlpackav1dec"
#define MOST_THREADS 8

#define GDL_TYPE_AV1_DECODER (gdl_av1_decoder_get_type ())
G_DECLARE_FINAL_TYPE (GdlAv1Decoder, gdl_av1_decoder, GDL, AV1_DECODER, GstVideoDecoder)

struct _GdlAv1Decoder {
  GstVideoDecoder parent;
  guint threads; /* set before it starts */

  /* Under the stream lock. */
  Dav1dContext *context;
  GstVideoCodecState *input;
  GstVideoCodecState *output;
};

G_DEFINE_FINAL_TYPE (GdlAv1Decoder, gdl_av1_decoder, GST_TYPE_VIDEO_DECODER)

static GstStaticPadTemplate sink_template = GST_STATIC_PAD_TEMPLATE (
    "sink", GST_PAD_SINK, GST_PAD_ALWAYS,
    GST_STATIC_CAPS ("video/x-av1, stream-format=obu-stream, alignment=tu"));

static GstStaticPadTemplate src_template =
    GST_STATIC_PAD_TEMPLATE ("src", GST_PAD_SRC, GST_PAD_ALWAYS, GST_STATIC_CAPS ("video/x-raw"));

/* Grey has no chroma, which is filled in: the grey formats are all of full range. */
static GstVideoFormat
find_format (const Dav1dPictureParameters *picture)
{
  static const GstVideoFormat formats[][3] = {
      {GST_VIDEO_FORMAT_I420, GST_VIDEO_FORMAT_I420_10LE, GST_VIDEO_FORMAT_I420_12LE},
      {GST_VIDEO_FORMAT_Y42B, GST_VIDEO_FORMAT_I422_10LE, GST_VIDEO_FORMAT_I422_12LE},
      {GST_VIDEO_FORMAT_Y444, GST_VIDEO_FORMAT_Y444_10LE, GST_VIDEO_FORMAT_Y444_12LE},
  };

  return formats[MAX (picture->layout, DAV1D_PIXEL_LAYOUT_I420) - DAV1D_PIXEL_LAYOUT_I420]
                [(picture->bpc - 8) / 2];
}

static void
update_output (GdlAv1Decoder *self, const Dav1dPictureParameters *picture)
{
  const GstVideoFormat format = find_format (picture);
  const GstVideoInfo *info = self->output ? &self->output->info : NULL;

  if (info && GST_VIDEO_INFO_FORMAT (info) == format && info->width == picture->w &&
      info->height == picture->h)
    return;
  g_clear_pointer (&self->output, gst_video_codec_state_unref);
  self->output = gst_video_decoder_set_output_state (GST_VIDEO_DECODER (self), format, picture->w,
                                                     picture->h, self->input);
}

static void
fill_with_grey (guint8 *row, gint samples, gint depth)
{
  if (depth == 8)
    memset (row, 128, samples);
  for (gsize x = 0; depth > 8 && x < (gsize)samples; x++)
    GST_WRITE_UINT16_LE (row + 2 * x, 1 << (depth - 1));
}

static void
write_planes (const Dav1dPicture *picture, GstVideoFrame *frame)
{
  for (guint plane = 0; plane < 3; plane++) {
    const gint samples = GST_VIDEO_FRAME_COMP_WIDTH (frame, plane);

    for (gssize y = 0; y < GST_VIDEO_FRAME_COMP_HEIGHT (frame, plane); y++) {
      guint8 *row = (guint8 *)frame->data[plane] + y * GST_VIDEO_FRAME_PLANE_STRIDE (frame, plane);

      if (plane > 0 && picture->p.layout == DAV1D_PIXEL_LAYOUT_I400)
        fill_with_grey (row, samples, picture->p.bpc);
      else
        memcpy (row, (const guint8 *)picture->data[plane] + y * picture->stride[plane > 0],
                (gsize)samples * GST_VIDEO_FRAME_COMP_PSTRIDE (frame, plane));
    }
  }
}

/* Pictures come in the order of their packets, so an older packet has given none. */
static GstVideoCodecFrame *
find_frame (GstVideoDecoder *decoder, guint32 number)
{
  GstVideoCodecFrame *frame;

  while ((frame = gst_video_decoder_get_oldest_frame (decoder)) &&
         frame->system_frame_number < number)
    gst_video_decoder_release_frame (decoder, frame);
  if (frame && frame->system_frame_number != number)
    g_clear_pointer (&frame, gst_video_codec_frame_unref);
  return frame;
}

static GstFlowReturn
push_picture (GdlAv1Decoder *self, const Dav1dPicture *picture)
{
  GstVideoDecoder *decoder = GST_VIDEO_DECODER (self);
  GstVideoCodecFrame *frame = find_frame (decoder, (guint32)picture->m.offset);
  GstVideoFrame mapped;

  if (!frame)
    return GST_FLOW_OK;
  update_output (self, &picture->p);

  const GstFlowReturn flow = gst_video_decoder_allocate_output_frame (decoder, frame);
  if (flow != GST_FLOW_OK ||
      !gst_video_frame_map (&mapped, &self->output->info, frame->output_buffer, GST_MAP_WRITE)) {
    gst_video_decoder_release_frame (decoder, frame);
    return flow == GST_FLOW_OK ? GST_FLOW_ERROR : flow;
  }
  write_planes (picture, &mapped);
  gst_video_frame_unmap (&mapped);
  return gst_video_decoder_finish_frame (decoder, frame);
}

static GstFlowReturn
count_damage (GdlAv1Decoder *self, gint result)
{
  GstFlowReturn flow = GST_FLOW_OK;

  GST_VIDEO_DECODER_ERROR (self, 1, STREAM, DECODE, (NULL), ("%s", g_strerror (-result)), flow);
  return flow;
}

/* Returns whether there may be more. Asking again with no new data waits for dav1d's threads. */
static gboolean
pull_picture (GdlAv1Decoder *self, GstFlowReturn *flow)
{
  Dav1dPicture picture = {0};
  const gint result = dav1d_get_picture (self->context, &picture);

  if (result == DAV1D_ERR (EAGAIN))
    return FALSE;
  *flow = result < 0 ? count_damage (self, result) : push_picture (self, &picture);
  dav1d_picture_unref (&picture);
  return *flow == GST_FLOW_OK;
}

static GstFlowReturn
handle_frame (GstVideoDecoder *decoder, GstVideoCodecFrame *frame)
{
  GdlAv1Decoder *self = GDL_AV1_DECODER (decoder);
  const gsize size = gst_buffer_get_size (frame->input_buffer);
  GstFlowReturn flow = GST_FLOW_OK;
  Dav1dData data = {0};
  guint8 *bytes = size ? dav1d_data_create (&data, size) : NULL;

  if (bytes)
    gst_buffer_extract (frame->input_buffer, 0, bytes, size);
  data.m.offset = frame->system_frame_number;
  gst_video_codec_frame_unref (frame);

  while (data.sz > 0 && flow == GST_FLOW_OK) {
    const gint result = dav1d_send_data (self->context, &data);

    if (result < 0 && result != DAV1D_ERR (EAGAIN)) {
      flow = count_damage (self, result);
      break;
    }
    pull_picture (self, &flow);
  }
  dav1d_data_unref (&data);
  return flow;
}

static GstFlowReturn
drain (GstVideoDecoder *decoder)
{
  GdlAv1Decoder *self = GDL_AV1_DECODER (decoder);
  GstFlowReturn flow = GST_FLOW_OK;

  /* The first call after new data does not wait. */
  pull_picture (self, &flow);
  for (gboolean more = flow == GST_FLOW_OK; more;)
    more = pull_picture (self, &flow);
  return flow;
}

static gboolean
flush (GstVideoDecoder *decoder)
{
  dav1d_flush (GDL_AV1_DECODER (decoder)->context);
  return TRUE;
}

static gboolean
set_format (GstVideoDecoder *decoder, GstVideoCodecState *state)
{
  GdlAv1Decoder *self = GDL_AV1_DECODER (decoder);

  drain (decoder);
  g_clear_pointer (&self->input, gst_video_codec_state_unref);
  g_clear_pointer (&self->output, gst_video_codec_state_unref);
  self->input = gst_video_codec_state_ref (state);
  return TRUE;
}

static gboolean
start (GstVideoDecoder *decoder)
{
  GdlAv1Decoder *self = GDL_AV1_DECODER (decoder);
  Dav1dSettings settings;

  dav1d_default_settings (&settings);
  settings.n_threads = (gint)self->threads;
  settings.all_layers = FALSE;
  settings.frame_size_limit = GDL_MAX_FRAME_PIXELS;
  settings.logger.callback = NULL;
  return dav1d_open (&self->context, &settings) == 0;
}

static gboolean
stop (GstVideoDecoder *decoder)
{
  GdlAv1Decoder *self = GDL_AV1_DECODER (decoder);

  dav1d_close (&self->context);
  g_clear_pointer (&self->input, gst_video_codec_state_unref);
  g_clear_pointer (&self->output, gst_video_codec_state_unref);
  return TRUE;
}

static void
set_property (GObject *object, guint id, const GValue *value, GParamSpec *spec)
{
  GDL_AV1_DECODER (object)->threads = g_value_get_uint (value);
}

static void
gdl_av1_decoder_class_init (GdlAv1DecoderClass *klass)
{
  GstElementClass *element_class = GST_ELEMENT_CLASS (klass);
  GstVideoDecoderClass *decoder_class = GST_VIDEO_DECODER_CLASS (klass);

  G_OBJECT_CLASS (klass)->set_property = set_property;
  g_object_class_install_property (G_OBJECT_CLASS (klass), 1,
                                   g_param_spec_uint ("threads", NULL, NULL, 1, MOST_THREADS, 1,
                                                      G_PARAM_WRITABLE | G_PARAM_STATIC_STRINGS));
  gst_element_class_add_static_pad_template (element_class, &sink_template);
  gst_element_class_add_static_pad_template (element_class, &src_template);
  gst_element_class_set_static_metadata (element_class, "AV1 decoder", "Codec/Decoder/Video",
                                         "Decodes AV1 with dav1d, for dlpackurisrc", "gst-dlpack");
  decoder_class->start = start;
  decoder_class->stop = stop;
  decoder_class->set_format = set_format;
  decoder_class->handle_frame = handle_frame;
  decoder_class->drain = drain;
  decoder_class->finish = drain;
  decoder_class->flush = flush;
}

static void
gdl_av1_decoder_init (GdlAv1Decoder *self)
{
  self->threads = MIN (g_get_num_processors (), MOST_THREADS);
  gst_video_decoder_set_needs_format (GST_VIDEO_DECODER (self), TRUE);
}

GstElementFactory *
gdl_av1_find_factory (void)
{
  static gsize registered;

  if (g_once_init_enter (&registered)) {
    gst_element_register (NULL, FACTORY_NAME, GST_RANK_NONE, GDL_TYPE_AV1_DECODER);
    g_once_init_leave (&registered, TRUE);
  }
  return gst_element_factory_find (FACTORY_NAME);
}
