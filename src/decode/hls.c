/* A finished HLS playlist as one file: what libavformat's demuxer may open for it, and what of that
 * is missing. A playlist on a server can name only HTTP addresses, and a local one only files
 * within its own folder.
 *
 * Upstream fault: the demuxer passes over a segment that fails, and follows a list that names
 * itself for ever. So lists are counted, and each failure is logged here as an error of the
 * demuxer's, which counts as damage. Seen in FFmpeg 8.1.
 * https://github.com/FFmpeg/FFmpeg/blob/master/libavformat/hls.c
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/demuxer.h"

#include "decode/track.h"

#include <libavutil/avstring.h>

/* Some other formats name files of their own. */
#define FORMATS "hls,mpegts,mov,aac,ac3,eac3,mp3,webvtt"
#define MOST_LISTS 500
#define TS_SYNC_BYTE 0x47
#define TS_PACKET_SIZE 188

static int
must_stop (void *data)
{
  const GdlAvDemuxer *self = data;

  return self->is_live || self->failure || gdl_input_is_interrupted (self->input);
}

/* The demuxer asks for an encrypted segment as `crypto:PATH` or `crypto+URL`. */
static const gchar *
skip_encryption (const gchar *url)
{
  av_strstart (url, "crypto:", &url);
  av_strstart (url, "crypto+", &url);
  return url;
}

static gint
open_local (GdlAvDemuxer *self, AVIOContext **io, const gchar *url, AVDictionary **options)
{
  const gchar *name = skip_encryption (url);
  g_autofree gchar *from_uri = g_filename_from_uri (name, NULL, NULL);
  g_autofree gchar *path = g_canonicalize_filename (from_uri ? from_uri : name, self->folder);
  g_autofree gchar *checked = g_strconcat (name == url ? "file:" : "crypto:file:", path, NULL);

  if (!g_str_has_prefix (path, self->folder) || (!from_uri && strstr (name, "://")))
    return AVERROR (EXDEV);
  if (!g_file_test (path, G_FILE_TEST_IS_REGULAR))
    return AVERROR (ENOENT);
  av_dict_set (options, "protocol_whitelist", "file,crypto", 0);
  return avio_open2 (io, checked, AVIO_FLAG_READ, NULL, options);
}

static gint
open_remote (GdlAvDemuxer *self, AVIOContext **io, const gchar *url, AVDictionary **options)
{
  const gchar *address = skip_encryption (url);

  if (!av_strstart (address, "http://", NULL) && !av_strstart (address, "https://", NULL))
    return AVERROR (EXDEV);
  return gdl_input_request (self->input, io, url, options, &self->failure);
}

static void
look_at_start (GdlAvDemuxer *self, AVFormatContext *format, AVIOContext *io)
{
  guint8 first;

  if (avio_read (io, &first, 1) != 1) {
    av_log (format, AV_LOG_ERROR, "a part that its playlist names is empty");
    return;
  }
  avio_seek (io, -1, SEEK_CUR);
  if (first == TS_SYNC_BYTE)
    g_hash_table_add (self->ts_segments, io);
}

static int
open_part (AVFormatContext *format, AVIOContext **io, const char *url, int flags,
           AVDictionary **given)
{
  GdlAvDemuxer *self = format->opaque;
  AVDictionary *options = NULL;
  gint result;

  /* By the time that it has made programs, the demuxer has read all lists. Only those that end
   * have a duration. */
  self->is_live |= format->nb_programs > 0 && format->duration == AV_NOPTS_VALUE;
  if (format->nb_programs == 0 && ++self->n_lists > MOST_LISTS && !self->failure)
    gdl_fail (&self->failure, GST_DLPACK_ERROR_UNSUPPORTED,
              "it leads to more than %d further playlists, and may name itself. Give one that "
              "lists segments.",
              MOST_LISTS);
  if (must_stop (self))
    return AVERROR_EXIT;
  av_dict_copy (&options, given ? *given : NULL, 0);
  result =
      self->folder ? open_local (self, io, url, &options) : open_remote (self, io, url, &options);
  av_dict_free (&options);
  if (result == AVERROR (EXDEV))
    av_log (format, AV_LOG_ERROR, "its playlist names a part that is not %s, which is refused",
            self->folder ? "within the playlist's folder" : "on an HTTP server");
  else if (result < 0)
    av_log (format, AV_LOG_ERROR, "a part that its playlist names is missing: %s",
            av_err2str (result));
  else
    look_at_start (self, format, *io);
  return result;
}

static int
close_part (AVFormatContext *format, AVIOContext *io)
{
  GdlAvDemuxer *self = format->opaque;
  const gboolean is_ts = g_hash_table_remove (self->ts_segments, io);

  if ((io->error < 0 && !gdl_http_is_end (io->error, avio_size (io))) ||
      (is_ts && io->eof_reached && avio_tell (io) % TS_PACKET_SIZE != 0))
    av_log (format, AV_LOG_ERROR, "one of its segments breaks off");
  return avio_close (io);
}

void
gdl_hls_set_up (GdlAvDemuxer *self, AVDictionary **options)
{
  AVFormatContext *format = self->format;

  self->ts_segments = g_hash_table_new (NULL, NULL);
  if (!self->input->url) {
    self->folder = g_canonicalize_filename (self->input->path, NULL);
    strrchr (self->folder, '/')[1] = '\0';
  }
  format->opaque = self;
  format->io_open = open_part;
  format->io_close2 = close_part;
  format->interrupt_callback = (AVIOInterruptCB){must_stop, self};
  av_dict_set (options, "format_whitelist", FORMATS, 0);
  /* Otherwise it makes requests that do not pass through here. */
  av_dict_set (options, "http_persistent", "0", 0);
  av_dict_set (options, "http_multiple", "0", 0);
  /* The checks here take the place of those on names, which keys and signed addresses fail. */
  av_dict_set (options, "allowed_extensions", "ALL", 0);
  av_dict_set (options, "extension_picky", "0", 0);
}

static gint64
count_pixels (const AVStream *stream)
{
  return (gint64)stream->codecpar->width * stream->codecpar->height;
}

static gint64
get_bit_rate (const AVStream *stream)
{
  const AVDictionaryEntry *tag = av_dict_get (stream->metadata, "variant_bitrate", NULL, 0);

  return tag ? g_ascii_strtoll (tag->value, NULL, 10) : 0;
}

void
gdl_hls_prefer_largest (AVFormatContext *format)
{
  AVStream *best = NULL;

  for (guint i = 0; i < format->nb_streams; i++) {
    AVStream *stream = format->streams[i];

    if (!gdl_stream_is_video (stream))
      continue;
    stream->disposition &= ~AV_DISPOSITION_DEFAULT;
    if (!best || count_pixels (stream) > count_pixels (best) ||
        (count_pixels (stream) == count_pixels (best) &&
         get_bit_rate (stream) > get_bit_rate (best)))
      best = stream;
  }
  if (best)
    best->disposition |= AV_DISPOSITION_DEFAULT;
}
