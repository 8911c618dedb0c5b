/* Opening libavformat's demuxer on an input.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/demuxer.h"

#include "decode/picture.h"

#include <libavutil/avstring.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackdemux", "Containers and tracks")

#define BUFFER_SIZE (64 << 10)

/* A parser would gather them all into one packet. */
#define MOST_ZEROS (G_GINT64_CONSTANT (256) << 20)

/* More than libavformat reads ahead as it opens a file, which may all be silence. */
#define MOST_USUAL_ZEROS (8 << 20)

/* These take any text for a drawing, or name other files. */
#define NOT_VIDEO "tty,bin,xbin,adf,idf,concat,imf,sdp,vobsub,dvdvideo,svg_pipe"

static gssize
count_last_zeros (const guint8 *data, gssize size)
{
  gssize count = 0;

  if (data[0] == 0 && memcmp (data, data + 1, size - 1) == 0)
    return size;
  while (count < size && data[size - 1 - count] == 0)
    count++;
  return count;
}

/* A black frame of uncompressed video is nothing but zeros. */
static gint64
measure_black_frame (const AVFormatContext *format)
{
  gint64 most = 0;

  for (guint i = 0; format && i < format->nb_streams; i++) {
    const AVCodecParameters *codec = format->streams[i]->codecpar;
    const AVCodecDescriptor *kind = avcodec_descriptor_get (codec->codec_id);

    if (kind && !(kind->props & AV_CODEC_PROP_LOSSY))
      most = MAX (most, 8 * MIN ((gint64)codec->width * codec->height, GDL_MAX_FRAME_PIXELS));
  }
  return most;
}

/* Whether @size zeros follow @position, where the input stands before and after. A demuxer would
 * take seconds over them. */
static gboolean
has_zeros_ahead (GdlAvDemuxer *demuxer, gint64 position, gint64 size)
{
  g_autofree guint8 *block = g_malloc (BUFFER_SIZE);
  gssize count;

  while (size > 0 && (count = gdl_input_read (demuxer->input, block, BUFFER_SIZE, NULL)) > 0 &&
         count_last_zeros (block, count) == count)
    size -= count;
  return gdl_input_seek (demuxer->input, position, &demuxer->failure) && size <= 0;
}

static gboolean
has_too_many_zeros (GdlAvDemuxer *demuxer, const guint8 *data, gssize count)
{
  const gssize n_zeros = count_last_zeros (data, count);
  gint64 black, usual, most;

  demuxer->n_last_zeros = n_zeros + (n_zeros == count ? demuxer->n_last_zeros : 0);
  demuxer->n_zeros = n_zeros == count ? demuxer->n_zeros + count : 0;
  if (demuxer->n_zeros <= MOST_USUAL_ZEROS)
    return FALSE;
  black = measure_black_frame (demuxer->format);
  usual = MOST_USUAL_ZEROS + black;
  most = MAX (MOST_ZEROS, black);
  if (demuxer->n_zeros > usual && demuxer->n_zeros - count <= usual && demuxer->input->can_seek &&
      has_zeros_ahead (demuxer, demuxer->position + count, most - demuxer->n_zeros + 1))
    demuxer->n_zeros = most + 1;
  return demuxer->n_zeros > most;
}

static int
read_bytes (void *opaque, uint8_t *data, int size)
{
  GdlAvDemuxer *demuxer = opaque;
  const gssize count =
      demuxer->failure ? -1 : gdl_input_read (demuxer->input, data, size, &demuxer->failure);

  if (count <= 0)
    return count ? AVERROR (EIO) : AVERROR_EOF;
  if (has_too_many_zeros (demuxer, data, count)) {
    gdl_fail (&demuxer->failure, GST_DLPACK_ERROR_UNSUPPORTED,
              "it has more than %d MB of zeros in a row. It is damaged: " GDL_COPY_AGAIN ".",
              (gint)(MOST_ZEROS >> 20));
    return AVERROR (EIO);
  }
  if (!demuxer->format || gdl_av_demuxer_is (demuxer, "mpegts"))
    gdl_ts_starts_search (&demuxer->ts_starts, demuxer->position, data, count);
  demuxer->position += count;
  return (int)count;
}

static int64_t
seek_bytes (void *opaque, int64_t offset, int whence)
{
  GdlAvDemuxer *demuxer = opaque;
  const gint64 size = demuxer->input->size;

  if (whence == AVSEEK_SIZE)
    return size < 0 ? AVERROR (ENOSYS) : size;
  if (whence != SEEK_SET || offset < 0 || !demuxer->input->can_seek)
    return AVERROR (EINVAL);
  /* A demuxer looks at the end first, and the part before a break is still to be had. */
  g_clear_error (&demuxer->failure);
  /* Not every input can stand beyond its end, where a file that is cut short may point. */
  if (!gdl_input_seek (demuxer->input, size < 0 ? offset : MIN (offset, size), &demuxer->failure))
    return AVERROR (EIO);
  demuxer->position = offset;
  return offset;
}

static int
refuse_other_files (AVFormatContext *format, AVIOContext **io, const char *url, int flags,
                    AVDictionary **options)
{
  return AVERROR (EPERM);
}

gboolean
gdl_av_demuxer_is (const GdlAvDemuxer *demuxer, const gchar *name)
{
  return av_match_name (name, demuxer->format->iformat->name);
}

static gboolean
fail_as_no_file (GError **error)
{
  g_set_error_literal (error, GDL_NOT_A_FILE, 0,
                       "it is a camera, a live playlist or DASH, not a file. Read it from its "
                       "start to its end, or save it as a file.");
  return FALSE;
}

static const AVInputFormat *
find_playlist_format (const GdlInput *input, GError **error)
{
  const AVInputFormat *format = av_find_input_format ("hls");

  /* An upload that is named as a video must not be able to read the files beside it. */
  if (!input->url && !av_match_ext (input->path, "m3u8,m3u"))
    gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
              "it is a playlist, which names other files. Give its address, or a path that ends "
              "in .m3u8.");
  else if (!format)
    fail_as_no_file (error);
  else
    return format;
  return NULL;
}

/* By the content alone: files are often misnamed, and a name makes any bytes pass for its format.
 * DASH is left to GStreamer, since libavformat reads only one of its periods, and fetches its
 * segments unchecked. */
static const AVInputFormat *
find_format (GdlAvDemuxer *demuxer, GError **error)
{
  const gchar *type = demuxer->input->type;
  const AVInputFormat *format = NULL;
  gint score;

  if (av_stristart (type, "multipart/x-mixed-replace", NULL) || av_stristr (type, "dash+xml") ||
      av_match_ext (demuxer->input->path, "mpd")) {
    fail_as_no_file (error);
    return NULL;
  }
  score = av_probe_input_buffer2 (demuxer->io, &format, "", NULL, 0, 0);
  if (demuxer->failure && score < 0)
    gdl_fail_with_copy (demuxer->failure, error);
  else if (demuxer->io->buf_end - demuxer->io->buffer >= 7 &&
           memcmp (demuxer->io->buffer, "#EXTM3U", 7) == 0)
    return find_playlist_format (demuxer->input, error);
  else if (score > 0 && av_match_name (format->name, "hls,dash"))
    fail_as_no_file (error);
  else if (score <= 1 || av_match_name (format->name, NOT_VIDEO))
    gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
              "it is not a video or a picture in any known format. Check that it is the right "
              "file.");
  else
    return format;
  return NULL;
}

static gboolean
find_streams (GdlAvDemuxer *demuxer, GError **error)
{
  const guint n_streams = demuxer->format->nb_streams;
  g_autofree AVDictionary **options = g_new0 (AVDictionary *, n_streams + 1);
  GdlLogCapture log = {.context = demuxer->format, .discontinuities = demuxer->discontinuities};

  for (guint i = 0; i < n_streams; i++) {
    const AVCodecParameters *codec = demuxer->format->streams[i]->codecpar;

    if (!gdl_check_frame_size (codec->width, codec->height, error))
      return FALSE;
  }
  for (guint i = 0; i < n_streams; i++)
    av_dict_set_int (&options[i], "max_pixels", 2 * (gint64)GDL_MAX_FRAME_PIXELS, 0);
  /* A failure leaves something unknown, such as a sound's format. Reading shows if that matters. */
  gdl_libav_capture_log (&log);
  avformat_find_stream_info (demuxer->format, options);
  gdl_libav_capture_log (NULL);
  if (demuxer->logged)
    g_free (log.first_error);
  else
    demuxer->logged = log.first_error;
  demuxer->logged_position = demuxer->is_playlist ? 0 : log.error_position;
  if (demuxer->is_playlist)
    gdl_hls_prefer_largest (demuxer->format);
  for (guint i = 0; i < n_streams; i++)
    av_dict_free (&options[i]);
  return TRUE;
}

static gboolean
open_format (GdlAvDemuxer *demuxer, const AVInputFormat *format, GError **error)
{
  GdlLogCapture log = {0};
  AVDictionary *options = NULL;
  const gchar *base = "";
  gint result;

  demuxer->format = avformat_alloc_context ();
  demuxer->format->pb = demuxer->io;
  demuxer->format->video_codec_id = demuxer->whole_picture;
  demuxer->format->io_open = refuse_other_files;
  demuxer->is_playlist = av_match_name ("hls", format->name);
  if (demuxer->is_playlist) {
    gdl_hls_set_up (demuxer, &options);
    /* Segments' names are relative to this. A folder's name could pass for a part of a URL. */
    base = demuxer->folder ? "playlist" : demuxer->input->url;
    log.context = demuxer->format;
  }
  gdl_libav_capture_log (&log);
  result = avformat_open_input (&demuxer->format, base, format, &options);
  gdl_libav_capture_log (NULL);
  av_dict_free (&options);

  g_autofree gchar *logged = log.first_error;
  if (demuxer->is_live)
    return fail_as_no_file (error);
  /* A playlist's first segments are read while it opens. */
  if (result >= 0 && demuxer->is_playlist)
    demuxer->logged = g_steal_pointer (&logged);
  /* A playlist opens even where none of its lists could be read. */
  if (result >= 0 &&
      (demuxer->format->nb_streams > 0 || !demuxer->is_playlist || !demuxer->failure))
    return TRUE;
  if (demuxer->failure)
    return gdl_fail_with_copy (demuxer->failure, error);
  return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                   "its header cannot be read (%s). It may be damaged or cut short: " GDL_COPY_AGAIN
                   ".",
                   logged ? logged : av_err2str (result));
}

/* An MP4 normally has its index at its end, from where a pipe has no way back to the frames. A
 * playlist is small, and its segments can be fetched again. */
static gboolean
needs_to_seek (const GdlAvDemuxer *demuxer, const AVInputFormat *format)
{
  const AVIOContext *io = demuxer->io;

  return !demuxer->input->can_seek && (av_match_name ("hls", format->name) ||
                                       (av_match_name ("mp4", format->name) &&
                                        !memmem (io->buffer, io->buf_end - io->buffer, "moov", 4)));
}

/* Of a pipe or a server, only what has been read already is looked at. */
static gboolean
check_header (const GdlAvDemuxer *demuxer, const AVInputFormat *format, GError **error)
{
  GdlInput *input = demuxer->input;
  const gboolean is_at_hand = input->can_seek && !input->url;

  return !av_match_name ("mp4", format->name) ||
         gdl_mp4_check_counts (demuxer->io, is_at_hand ? input->size : demuxer->position, error);
}

gboolean
gdl_av_demuxer_open (GdlAvDemuxer *demuxer, GdlInput *input, GError **error)
{
  const AVInputFormat *format;

  *demuxer = (GdlAvDemuxer){.input = input};
  demuxer->discontinuities = g_array_new (FALSE, FALSE, sizeof (GdlDiscontinuity));
  demuxer->io = avio_alloc_context (av_malloc (BUFFER_SIZE), BUFFER_SIZE, 0, demuxer, read_bytes,
                                    NULL, seek_bytes);
  demuxer->io->seekable = input->can_seek ? AVIO_SEEKABLE_NORMAL : 0;
  gdl_libav_capture_log (NULL);
  demuxer->whole_picture = gdl_picture_file_identify (demuxer->io, input);
  format =
      demuxer->whole_picture ? av_find_input_format ("image2pipe") : find_format (demuxer, error);
  if (!format)
    return FALSE;
  GST_INFO ("libavformat's demuxer %s suits its content, and it %s", format->name,
            input->can_seek ? "can seek" : "cannot seek");
  if (needs_to_seek (demuxer, format)) {
    GST_INFO ("copying it to a temporary file, since this format needs to seek");
    if (!gdl_input_spool (input, demuxer->io->buffer, demuxer->position, error))
      return FALSE;
    gdl_av_demuxer_close (demuxer);
    return gdl_av_demuxer_open (demuxer, input, error);
  }
  if (!check_header (demuxer, format, error) || !open_format (demuxer, format, error))
    return FALSE;
  demuxer->is_picture = gdl_av_demuxer_is (demuxer, "gif")
                            ? demuxer->format->streams[0]->nb_frames == 1
                            : demuxer->whole_picture || (g_str_has_suffix (format->name, "_pipe") &&
                                                         !gdl_av_demuxer_is (demuxer, "jpeg_pipe"));
  /* Each demuxer of pictures would decode one only to learn its size. */
  return demuxer->whole_picture || (demuxer->is_picture && input->can_seek) ||
         find_streams (demuxer, error);
}

void
gdl_av_demuxer_close (GdlAvDemuxer *demuxer)
{
  avformat_close_input (&demuxer->format);
  g_clear_pointer (&demuxer->ts_segments, g_hash_table_unref);
  g_clear_pointer (&demuxer->folder, g_free);
  if (demuxer->io)
    av_freep ((void *)&demuxer->io->buffer);
  avio_context_free (&demuxer->io);
  g_clear_error (&demuxer->failure);
  g_clear_pointer (&demuxer->logged, g_free);
  g_clear_pointer (&demuxer->discontinuities, g_array_unref);
}
