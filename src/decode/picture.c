/* Recognising, reading and decoding a file that is one picture.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/picture.h"

#include "decode/jpeg.h"

#include <libavutil/avstring.h>
#include <libavutil/intreadwrite.h>

#define WEBP_IS_ANIMATED 2
#define TIFF_COMPRESSION 0x103
#define TIFF_JPEG 7
#define BLOCK_SIZE (256 << 10)
#define MOST_BYTES (1 << 30)

/* A JPEG with no telling name is searched this far for a second one. */
#define MOST_SEARCHED (64 << 20)

/* Those of sequences, which are video, are msf1, hevc and avis. */
#define HEIF_BRANDS "heic,heix,heim,heis,mif1,mif2,avif"

static gboolean
has_one_jpeg (AVIOContext *io)
{
  g_autoptr (AVPacket) start = av_packet_alloc ();
  gboolean is_followed = FALSE;

  for (gint step = BLOCK_SIZE;
       !is_followed && start->size < MOST_SEARCHED && av_append_packet (io, start, step) > 0;
       step *= 2) {
    const gsize first = gdl_jpeg_measure (start->data, start->size);

    is_followed = first > 0 && memmem (start->data + first, start->size - first, "\xff\xd8\xff", 3);
  }
  return avio_seek (io, 0, SEEK_SET) == 0 && !is_followed && start->size < MOST_SEARCHED;
}

/* Phones append previews and gain maps to a photo, which look like further frames. */
static gboolean
is_one_jpeg (AVIOContext *io, const GdlInput *input)
{
  const gchar *path = input->path;

  if (av_match_ext (path, "mjpeg,mjpg"))
    return FALSE;
  return av_match_ext (path, GDL_JPEG_SUFFIXES) ||
         memmem (io->buffer, io->buf_end - io->buffer, "MPF", 4) ||
         (input->can_seek && has_one_jpeg (io));
}

enum AVCodecID
gdl_picture_file_identify (AVIOContext *io, const GdlInput *input)
{
  guint8 head[32] = {0};
  gchar brand[5] = "";

  if (avio_read (io, head, sizeof head) <= 0 || avio_seek (io, 0, SEEK_SET) < 0)
    return AV_CODEC_ID_NONE;
  memcpy (brand, head + 8, 4);
  /* JPEG-LS, which has the fourth byte 0xf7, is another codec. */
  if (memcmp (head, "\xff\xd8\xff", 3) == 0 && head[3] != 0xf7)
    return is_one_jpeg (io, input) ? AV_CODEC_ID_MJPEG : AV_CODEC_ID_NONE;
  if (memcmp (head, "RIFF", 4) == 0 && g_str_equal (brand, "WEBP"))
    return AV_CODEC_ID_WEBP;
  if (memcmp (head, "II*\0", 4) == 0 || memcmp (head, "MM\0*", 4) == 0)
    return AV_CODEC_ID_TIFF;
  if (memcmp (head + 4, "ftyp", 4) == 0 && av_match_name (brand, HEIF_BRANDS))
    return memmem (head, sizeof head, "avif", 4) ? AV_CODEC_ID_AV1 : AV_CODEC_ID_HEVC;
  return AV_CODEC_ID_NONE;
}

gint
gdl_picture_file_read (AVIOContext *io, AVPacket *packet)
{
  const gint64 size = avio_size (io);
  gint result = 0;

  while (result >= 0 && !avio_feof (io) && (size <= 0 || avio_tell (io) < size))
    result = MAX (size, packet->size) >= MOST_BYTES
                 ? AVERROR (EFBIG)
                 : av_append_packet (io, packet,
                                     size > 0 ? (gint)(size - avio_tell (io))
                                              : MAX (packet->size, BLOCK_SIZE));
  if (io->error < 0 || (result < 0 && result != AVERROR_EOF)) {
    av_packet_unref (packet);
    return io->error < 0 ? io->error : result;
  }
  packet->pts = packet->dts = 0;
  packet->flags = AV_PKT_FLAG_KEY;
  return packet->size > 0 ? 0 : AVERROR_EOF;
}

gboolean
gdl_picture_fail (const gchar *detail, GError **error)
{
  return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                   "its picture is damaged or cut short%s%s%s. Copy or save it again.",
                   detail ? " (" : "", detail ? detail : "", detail ? ")" : "");
}

/* A picture's size is known only to its decoder, which refuses a large one with a line of log. */
static gboolean
check_logged_size (const gchar *logged, GError **error)
{
  gint width, height;

  /* NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): they were printed as int. */
  return !logged || sscanf (logged, "Picture size %dx%d", &width, &height) != 2 ||
         gdl_check_frame_size (width, height, error);
}

/* Exploding would make the others refuse a file for its metadata. */
static void
make_strict (AVCodecContext *context)
{
  if (context->codec_id == AV_CODEC_ID_MJPEG || context->codec_id == AV_CODEC_ID_HEVC)
    context->err_recognition = AV_EF_EXPLODE;
  if (context->codec_id == AV_CODEC_ID_PNG) {
    context->err_recognition = AV_EF_CRCCHECK;
    context->strict_std_compliance = FF_COMPLIANCE_STRICT;
  }
}

/* These decoders log the rows that they lose, and give the rest. */
static gboolean
tells_of_damage (enum AVCodecID codec, const gchar *logged)
{
  return logged && !strstr (logged, "EXIF") &&
         (codec == AV_CODEC_ID_GIF || codec == AV_CODEC_ID_TIFF || codec == AV_CODEC_ID_BMP ||
          (codec == AV_CODEC_ID_PNG && strstr (logged, "CRC")));
}

AVFrame *
gdl_picture_decode_packet (AVCodecContext *context, const AVPacket *packet, GError **error)
{
  g_autoptr (AVFrame) frame = av_frame_alloc ();
  GdlLogCapture log = {0};
  gint result;

  make_strict (context);
  gdl_libav_capture_log (&log);
  result = avcodec_send_packet (context, packet);
  if (result >= 0 && (result = avcodec_send_packet (context, NULL)) >= 0)
    result = avcodec_receive_frame (context, frame);
  avcodec_flush_buffers (context);
  gdl_libav_capture_log (NULL);

  g_autofree gchar *logged = log.first_error;
  if (result >= 0 && !frame->decode_error_flags && !(frame->flags & AV_FRAME_FLAG_CORRUPT) &&
      !tells_of_damage (context->codec_id, logged))
    return g_steal_pointer (&frame);
  if (!check_logged_size (logged, error) ||
      !gdl_check_frame_size (context->width, context->height, error))
    return NULL;
  if (result == AVERROR (ENOMEM))
    gdl_fail_to_allocate (error);
  else if (result == AVERROR_PATCHWELCOME || result == AVERROR (ENOSYS))
    gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
              "FFmpeg does not decode this kind of %s picture. Convert it to PNG.",
              avcodec_get_name (context->codec_id));
  else
    gdl_picture_fail (logged, error);
  return NULL;
}

/* Upstream fault: FFmpeg makes up a missing end, and calls a file damaged that is too small for its
 * size. Seen in FFmpeg 8.1.
 * https://github.com/FFmpeg/FFmpeg/blob/master/libavcodec/mjpegdec.c */
static gboolean
check_jpeg (const AVPacket *file, GError **error)
{
  GdlJpegSegment segment = {.data = file->data};

  while (gdl_jpeg_next_segment (&segment, file->data + file->size)) {
    if (segment.marker == GDL_JPEG_EOI)
      return TRUE;
    if (segment.marker < GDL_JPEG_DHT && segment.size >= 5 &&
        !gdl_check_frame_size (AV_RB16 (segment.data + 3), AV_RB16 (segment.data + 1), error))
      return FALSE;
  }
  return gdl_picture_fail (NULL, error);
}

/* What the decoders would pass over, or take for something else. */
static gboolean
check_file (enum AVCodecID codec, const AVPacket *file, GError **error)
{
  if (codec == AV_CODEC_ID_MJPEG)
    return check_jpeg (file, error);
  /* Upstream fault: FFmpeg knows that compression only in raw photos, and otherwise gives black.
   * Seen in FFmpeg 8.1.
   * https://github.com/FFmpeg/FFmpeg/blob/master/libavcodec/tiff.c */
  if (codec == AV_CODEC_ID_TIFF &&
      gdl_tiff_read_tag (file->data, file->size, TIFF_COMPRESSION) == TIFF_JPEG)
    return gdl_fail (
        error, GST_DLPACK_ERROR_UNSUPPORTED,
        "it is a TIFF with JPEG compression, which cannot be decoded. Convert it to JPEG or PNG.");
  if (codec != AV_CODEC_ID_WEBP || file->size <= 20)
    return TRUE;
  if (memcmp (file->data + 12, "VP8X", 4) == 0 && (file->data[20] & WEBP_IS_ANIMATED))
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                     "it is an animated WebP, which cannot be decoded. Convert it to GIF or MP4.");
  return AV_RL32 (file->data + 4) <= (guint)file->size - 8 || gdl_picture_fail (NULL, error);
}

/* Upstream fault: a PNG is refused for a fault in its EXIF. Needed for FFmpeg 8.
 * https://github.com/FFmpeg/FFmpeg/blob/master/libavcodec/pngdec.c */
static AVFrame *
decode_png (AVCodecContext *context, const AVPacket *file, GError **error)
{
  g_autoptr (AVPacket) packet = av_packet_clone (file);
  gsize length;
  const gsize at = gdl_png_find_exif (file->data, file->size, &length);

  if (at && av_packet_make_writable (packet) >= 0) {
    memmove (packet->data + at, packet->data + at + length, packet->size - at - length);
    av_shrink_packet (packet, packet->size - (gint)length);
  }
  return gdl_picture_decode_packet (context, packet, error);
}

AVFrame *
gdl_picture_decode (AVCodecContext *context, const AVPacket *file,
                    GstVideoOrientationMethod *orientation, GError **error)
{
  const enum AVCodecID codec = context->codec_id;
  AVFrame *frame = NULL;

  *orientation = gdl_exif_find_orientation (codec, file->data, file->size);
  if (codec == AV_CODEC_ID_HEVC || codec == AV_CODEC_ID_AV1)
    frame = gdl_heif_decode (file, orientation, error);
  else if (codec == AV_CODEC_ID_PNG)
    frame = decode_png (context, file, error);
  else if (check_file (codec, file, error))
    frame = gdl_picture_decode_packet (context, file, error);
  if (!frame)
    return NULL;
  frame->pts = file->pts;
  /* Viewers ignore a resolution for print, and no picture's matrix depends on its height. */
  frame->sample_aspect_ratio = (AVRational){1, 1};
  if (frame->colorspace == AVCOL_SPC_UNSPECIFIED)
    frame->colorspace = AVCOL_SPC_BT470BG;
  if (codec == AV_CODEC_ID_TIFF)
    frame->color_range = AVCOL_RANGE_JPEG;
  av_frame_remove_side_data (frame, AV_FRAME_DATA_DISPLAYMATRIX);
  return frame;
}
