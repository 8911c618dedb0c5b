/* A stream's caps and buffers, as the track and the packets that src/decode takes.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/decoder/codec-map.h"

enum AVCodecID
gdl_codec_from_caps (const GstCaps *caps)
{
  static const struct {
    const gchar *type;
    gint mpeg_version;
    enum AVCodecID codec;
  } codecs[] = {
      {"video/x-h264", 0, AV_CODEC_ID_H264},     {"video/x-h265", 0, AV_CODEC_ID_HEVC},
      {"video/x-vp8", 0, AV_CODEC_ID_VP8},       {"video/x-vp9", 0, AV_CODEC_ID_VP9},
      {"video/x-av1", 0, AV_CODEC_ID_AV1},       {"image/jpeg", 0, AV_CODEC_ID_MJPEG},
      {"video/mpeg", 1, AV_CODEC_ID_MPEG1VIDEO}, {"video/mpeg", 2, AV_CODEC_ID_MPEG2VIDEO},
      {"video/mpeg", 4, AV_CODEC_ID_MPEG4},
  };
  const GstStructure *format = gst_caps_get_structure (caps, 0);
  gint mpeg_version = 0;

  gst_structure_get_int (format, "mpegversion", &mpeg_version);
  for (gsize i = 0; i < G_N_ELEMENTS (codecs); i++)
    if (gst_structure_has_name (format, codecs[i].type) && mpeg_version == codecs[i].mpeg_version)
      return codecs[i].codec;
  return AV_CODEC_ID_NONE;
}

GdlTrack *
gdl_track_from_caps (const GstCaps *caps)
{
  const GstStructure *format = gst_caps_get_structure (caps, 0);
  const gchar *colorimetry = gst_structure_get_string (format, "colorimetry");
  GdlTrack *track = g_new0 (GdlTrack, 1);
  AVCodecParameters *codec = track->codec = avcodec_parameters_alloc ();
  g_autoptr (GstBuffer) configuration = NULL;
  GstVideoColorimetry colour;

  codec->codec_type = AVMEDIA_TYPE_VIDEO;
  codec->codec_id = gdl_codec_from_caps (caps);
  gst_structure_get_int (format, "width", &codec->width);
  gst_structure_get_int (format, "height", &codec->height);
  if (colorimetry && gst_video_colorimetry_from_string (&colour, colorimetry)) {
    codec->color_space = gst_video_color_matrix_to_iso (colour.matrix);
    codec->color_trc = gst_video_transfer_function_to_iso (colour.transfer);
    codec->color_primaries = gst_video_color_primaries_to_iso (colour.primaries);
    if (colour.range == GST_VIDEO_COLOR_RANGE_0_255)
      codec->color_range = AVCOL_RANGE_JPEG;
  }
  if (gst_structure_get (format, "codec_data", GST_TYPE_BUFFER, &configuration, NULL)) {
    const gsize size = gst_buffer_get_size (configuration);

    codec->extradata = av_mallocz (size + AV_INPUT_BUFFER_PADDING_SIZE);
    codec->extradata_size = (gint)gst_buffer_extract (configuration, 0, codec->extradata, size);
  }
  track->time_base = GDL_NANOSECONDS;
  track->frame_rate = track->pixel_aspect = (AVRational){0, 1};
  gst_structure_get_fraction (format, "framerate", &track->frame_rate.num, &track->frame_rate.den);
  gst_structure_get_fraction (format, "pixel-aspect-ratio", &track->pixel_aspect.num,
                              &track->pixel_aspect.den);
  return track;
}

AVPacket *
gdl_packet_from_buffer (GstBuffer *buffer)
{
  const gsize size = gst_buffer_get_size (buffer);
  g_autoptr (AVPacket) packet = av_packet_alloc ();

  if (size == 0 || size > G_MAXINT || av_new_packet (packet, (gint)size) < 0)
    return NULL;
  gst_buffer_extract (buffer, 0, packet->data, size);
  if (!GST_BUFFER_FLAG_IS_SET (buffer, GST_BUFFER_FLAG_DELTA_UNIT))
    packet->flags |= AV_PKT_FLAG_KEY;
  return g_steal_pointer (&packet);
}
