/* Pictures that are told by their first bytes and read as one packet.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/picture-file.h"

#include "decode/jpeg.h"

#include <libavutil/avstring.h>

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
  const gchar *path = gdl_input_get_path (input);

  if (av_match_ext (path, "mjpeg,mjpg"))
    return FALSE;
  return av_match_ext (path, GDL_JPEG_SUFFIXES) ||
         memmem (io->buffer, io->buf_end - io->buffer, "MPF", 4) ||
         (gdl_input_can_seek (input) && has_one_jpeg (io));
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
