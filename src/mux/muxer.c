/* Writing H.264 and audio to a file that plays up to its latest frame at every moment.
 *
 * Each frame is an MP4 fragment or a Matroska cluster. A finished MP4 gets an ordinary index, and
 * only then are its fragments hidden. GStreamer's mp4mux writes a frame when two more have come,
 * which from a silent camera is never, and destroys its first index before it writes the last.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "mux/muxer.h"

#include <errno.h>
#include <libavutil/opt.h>
#include <sys/stat.h>
#include <unistd.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackmux", "Writing video files")

#define BUFFER_SIZE (256 << 10)
#define TIMESCALE 90000
#define ASSUMED_FPS 25

#define LIBAVFORMAT_OF_FFMPEG_8_1 AV_VERSION_INT (62, 12, 100)
#define MOV_FLAG_FRAGMENT 2

struct GdlMuxer {
  gint fd;
  gboolean is_file, is_mp4;
  gint64 whole_size; /* up to the end of the last frame that was written whole */
  gint failure;      /* the first */
  AVFormatContext *format;

  /* In the video stream's units; the duration is a guess until the next frame has come. */
  gint64 last_time, last_duration;

  GdlAudioReader *audio;
  AVPacket *next_audio;
  gint64 last_audio_time;
};

static int
write_bytes (void *opaque, const uint8_t *data, int size)
{
  const GdlMuxer *self = opaque;

  for (gssize done = 0; done < size;) {
    const gssize written = write (self->fd, data + done, size - done);

    if (written < 0 && errno != EINTR)
      return AVERROR (errno);
    done += MAX (written, 0);
  }
  return size;
}

static int64_t
seek_bytes (void *opaque, int64_t offset, int whence)
{
  const GdlMuxer *self = opaque;

  return whence == SEEK_SET ? lseek (self->fd, offset, SEEK_SET) : AVERROR (ENOSYS);
}

static void
note (GdlMuxer *self, gint result)
{
  if (result < 0 && !self->failure)
    self->failure = result;
}

/* Keeps all that was written since the last call, or none of it. */
static gboolean
commit (GdlMuxer *self, GError **error)
{
  avio_flush (self->format->pb);
  note (self, self->format->pb->error);
  if (!self->failure) {
    self->whole_size = avio_tell (self->format->pb);
    return TRUE;
  }
  if (self->is_file && ftruncate (self->fd, self->whole_size) != 0)
    GST_DEBUG ("The file ends inside a frame: %s", g_strerror (errno));
  g_set_error (error, GST_RESOURCE_ERROR, GST_RESOURCE_ERROR_WRITE, "%s.",
               av_err2str (self->failure));
  return FALSE;
}

static void
add_video_stream (GdlMuxer *self, const GstVideoInfo *info, GstBuffer *avcc)
{
  AVStream *stream = avformat_new_stream (self->format, NULL);
  AVCodecParameters *codec = stream->codecpar;
  const gsize size = gst_buffer_get_size (avcc);
  /* A multiple of the rate, so that a steady one is exact. */
  const gint spare = info->fps_n > 0 ? TIMESCALE % info->fps_n : 0;

  stream->time_base = (AVRational){1, TIMESCALE - (spare < TIMESCALE ? spare : 0)};
  stream->avg_frame_rate = (AVRational){info->fps_n, info->fps_d};
  stream->sample_aspect_ratio = codec->sample_aspect_ratio = (AVRational){info->par_n, info->par_d};
  codec->codec_type = AVMEDIA_TYPE_VIDEO;
  codec->codec_id = AV_CODEC_ID_H264;
  codec->width = info->width;
  codec->height = info->height;
  codec->extradata = av_mallocz (size + AV_INPUT_BUFFER_PADDING_SIZE);
  codec->extradata_size = (gint)gst_buffer_extract (avcc, 0, codec->extradata, size);
}

static void
add_audio_stream (GdlMuxer *self)
{
  AVStream *stream = avformat_new_stream (self->format, NULL);

  note (self, avcodec_parameters_copy (stream->codecpar, gdl_audio_reader_get_codec (self->audio)));
  stream->time_base = (AVRational){1, stream->codecpar->sample_rate};
  self->next_audio = gdl_audio_reader_read (self->audio);
}

static void
add_mp4_flags (GdlMuxer *self, const gchar *flags)
{
  if (self->is_mp4)
    note (self, av_opt_set (self->format->priv_data, "movflags", flags, 0));
}

GdlMuxer *
gdl_muxer_new (gint fd, const gchar *format, const GstVideoInfo *info, GstBuffer *avcc,
               GdlAudioReader *audio, GError **error)
{
  GdlMuxer *self = g_new0 (GdlMuxer, 1);
  struct stat status;

  self->fd = fd;
  self->is_file = fstat (fd, &status) == 0 && S_ISREG (status.st_mode);
  self->is_mp4 = !g_str_equal (format, "matroska");
  self->audio = audio;
  self->last_time = self->last_audio_time = AV_NOPTS_VALUE;
  gdl_libav_capture_log (NULL);
  if (avformat_alloc_output_context2 (&self->format, NULL, format, NULL) < 0) {
    gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED, "This FFmpeg has no muxer for %s.", format);
    gdl_muxer_free (self);
    return NULL;
  }
  self->format->pb = avio_alloc_context (av_malloc (BUFFER_SIZE), BUFFER_SIZE, 1, self, NULL,
                                         write_bytes, self->is_file ? seek_bytes : NULL);
  add_video_stream (self, info, avcc);
  if (audio)
    add_audio_stream (self);
  /* The header waits for the first packets, whose times make the edit list. */
  add_mp4_flags (self, "+frag_custom+delay_moov+default_base_moof");
  add_mp4_flags (self, self->is_file ? "+hybrid_fragmented" : "+skip_trailer");
  note (self, avformat_write_header (self->format, NULL));
  if (commit (self, error))
    return self;
  gdl_muxer_free (self);
  return NULL;
}

void
gdl_muxer_free (GdlMuxer *self)
{
  if (self->format) {
    av_freep ((void *)&self->format->pb->buffer);
    avio_context_free (&self->format->pb);
  }
  avformat_free_context (self->format);
  gdl_packet_free (self->next_audio);
  g_clear_pointer (&self->audio, gdl_audio_reader_free);
  g_free (self);
}

static AVRational
get_sample_unit (const GdlMuxer *self)
{
  return (AVRational){1, gdl_audio_reader_get_codec (self->audio)->sample_rate};
}

static void
write_audio_packet (GdlMuxer *self)
{
  g_autoptr (AVPacket) packet = self->next_audio;

  av_packet_rescale_ts (packet, get_sample_unit (self), self->format->streams[1]->time_base);
  packet->stream_index = 1;
  if (packet->pts > self->last_audio_time) {
    self->last_audio_time = packet->pts;
    note (self, av_write_frame (self->format, packet));
  }
  self->next_audio = gdl_audio_reader_read (self->audio);
}

static void
write_audio (GdlMuxer *self, GstClockTimeDiff end)
{
  while (self->next_audio && !self->failure &&
         av_compare_ts (self->next_audio->pts, get_sample_unit (self), end, GDL_NANOSECONDS) < 0)
    write_audio_packet (self);
}

/* The MP4 muxer moves a fragment to where the duration of the last one ended, unless it is told
 * otherwise. It checks a packet's time before it reads that flag, so an empty packet goes first. */
static void
announce_other_time (GdlMuxer *self)
{
  g_autoptr (AVPacket) empty = av_packet_alloc ();

  empty->pts = empty->dts = self->last_time + 1;
  add_mp4_flags (self, "+frag_discont");
  note (self, av_write_frame (self->format, empty));
}

static void
write_frame (GdlMuxer *self, GstBuffer *frame, GstClockTimeDiff time)
{
  const AVRational unit = self->format->streams[0]->time_base;
  const gboolean is_first = self->last_time == AV_NOPTS_VALUE;
  const gint64 stated =
      GST_BUFFER_DURATION_IS_VALID (frame)
          ? av_rescale_q ((gint64)GST_BUFFER_DURATION (frame), GDL_NANOSECONDS, unit)
          : 0;
  g_autoptr (AVPacket) packet = av_packet_alloc ();
  GstMapInfo bytes;

  packet->pts = packet->dts =
      MAX (av_rescale_q (time, GDL_NANOSECONDS, unit), is_first ? 0 : self->last_time + 2);
  packet->duration = is_first ? unit.den / ASSUMED_FPS : packet->pts - self->last_time;
  packet->duration = MIN (stated > 0 ? stated : packet->duration, G_MAXINT32 - 1);
  packet->flags = GST_BUFFER_FLAG_IS_SET (frame, GST_BUFFER_FLAG_DELTA_UNIT) ? 0 : AV_PKT_FLAG_KEY;
  if (self->is_mp4 && !is_first && packet->pts != self->last_time + self->last_duration)
    announce_other_time (self);
  self->last_time = packet->pts;
  self->last_duration = packet->duration;
  gst_buffer_map (frame, &bytes, GST_MAP_READ);
  packet->data = bytes.data;
  packet->size = (gint)bytes.size;
  note (self, av_write_frame (self->format, packet));
  gst_buffer_unmap (frame, &bytes);
}

/* Twice, since an MP4's first flush writes only its header. */
static gboolean
flush (GdlMuxer *self, GError **error)
{
  for (guint i = 0; i < 2 && !self->failure; i++)
    note (self, av_write_frame (self->format, NULL));
  return commit (self, error);
}

gboolean
gdl_muxer_add (GdlMuxer *self, GstBuffer *frame, GstClockTimeDiff time, GError **error)
{
  const gboolean is_first = self->last_time == AV_NOPTS_VALUE;

  /* The header needs a packet of each stream.
   * Upstream fault: with more than one in an MP4's first fragment, they count twice in the finished
   * file's index. Needed for FFmpeg 7.1.
   * https://github.com/FFmpeg/FFmpeg/blob/master/libavformat/movenc.c */
  if (is_first && self->next_audio)
    write_audio_packet (self);
  else
    write_audio (self, time);
  write_frame (self, frame, time);
  if (is_first && !flush (self, error))
    return FALSE;
  write_audio (self, av_rescale_q (self->last_time + self->last_duration,
                                   self->format->streams[0]->time_base, GDL_NANOSECONDS));
  return flush (self, error);
}

/* Upstream fault: the finished file gets the edit list of a fragmented one, which lasts 0 s, so
 * that players show nothing. The flag for that has no public name. Needed before FFmpeg 8.1.
 * https://github.com/FFmpeg/FFmpeg/blob/master/libavformat/movenc.c */
static void
end_fragments (GdlMuxer *self)
{
  gint64 flags = 0;

  if (!self->is_mp4 || !self->is_file || avformat_version () >= LIBAVFORMAT_OF_FFMPEG_8_1)
    return;
  note (self, av_opt_get_int (self->format->priv_data, "movflags", 0, &flags));
  note (self, av_opt_set_int (self->format->priv_data, "movflags", flags & ~MOV_FLAG_FRAGMENT, 0));
}

gboolean
gdl_muxer_finish (GdlMuxer *self, GstClockTimeDiff end, GError **error)
{
  write_audio (self, end);
  if (!flush (self, error))
    return FALSE;
  end_fragments (self);
  note (self, av_write_trailer (self->format));
  return commit (self, error);
}
