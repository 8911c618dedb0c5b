/* A file's video packets in their stored order, from libavformat, with any damage among them.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/container.h"

#include "decode/picture.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackdemux", "Containers and tracks")

/* A demuxer can fail for each sample that its index lists, and is asked again as FFmpeg does. */
#define MOST_FAILURES_IN_A_ROW 1000

/* Keeps the first. @text may be NULL. */
static void
note_damage (GdlContainer *self, const gchar *text)
{
  if (!text)
    return;
  GST_DEBUG ("damage: %s", text);
  if (!self->damage)
    self->damage = g_strdup (text);
}

static void
note_error (GdlContainer *self, const gchar *cause)
{
  g_autofree gchar *text = g_strdup_printf (
      "it is damaged or cut short (%s). Copy or record it again for the rest.", cause);

  note_damage (self, text);
}

static AVStream *
get_stream (const GdlContainer *self, gint index)
{
  return self->demuxer.format->streams[index];
}

static void
follow (GdlContainer *self, AVStream *stream)
{
  self->last_position = self->replaced_at = self->loss.last_start = 0;
  for (guint i = 0; i < self->tracks->len; i++) {
    self->track = self->tracks->pdata[i];
    if (self->track->stream == stream->index &&
        self->track->codec->codec_id == stream->codecpar->codec_id)
      return;
  }
  self->track = gdl_track_new (self->demuxer.format, stream, self->demuxer.is_picture);
  g_ptr_array_add (self->tracks, (gpointer)self->track);
}

static gboolean
follows_programs (const GdlContainer *self)
{
  return self->wanted_track < 0 && gdl_av_demuxer_is (&self->demuxer, "mpegts");
}

/* A stream that began at @first is only reached from the track's end, and so not at all where the
 * track comes back. */
static void
check_for_return (GdlContainer *self, const AVPacket *packet, gint64 first)
{
  if (packet->stream_index != self->track->stream) {
    if (self->last_position > 0 && first > self->last_position &&
        !av_find_program_from_stream (self->demuxer.format, NULL, self->track->stream))
      self->replaced_at = first;
  } else if (self->replaced_at > 0 && packet->pos > self->replaced_at) {
    self->replaced_at = 0;
    note_damage (self, "its video is in another track for a while, which was not read. Set "
                       "`video-track` to read that one.");
  }
}

static void
note_position (GdlContainer *self, const AVPacket *packet)
{
  gint64 *first;

  if (packet->pos < 0 || !gdl_stream_is_video (get_stream (self, packet->stream_index)))
    return;
  g_array_set_size (self->first_positions, self->demuxer.format->nb_streams);
  first = &g_array_index (self->first_positions, gint64, packet->stream_index);
  if (*first == 0)
    *first = MAX (packet->pos, 1);
  if (self->track && follows_programs (self))
    check_for_return (self, packet, *first);
  if (self->track && packet->stream_index == self->track->stream)
    self->last_position = MAX (self->last_position, packet->pos);
}

/* A broadcast gives a new program's video a new stream. That is read after the old one's end,
 * since the demuxer holds back a stream's last packets until the file's. */
static gboolean
go_to_next_program (GdlContainer *self)
{
  gint64 earliest = G_MAXINT64;
  gint next = -1;

  for (guint i = 0; i < self->first_positions->len; i++) {
    const gint64 first = g_array_index (self->first_positions, gint64, i);

    if ((gint)i != self->track->stream && first > self->last_position && first < earliest) {
      earliest = first;
      next = (gint)i;
    }
  }
  if (next < 0 || !follows_programs (self))
    return FALSE;
  if (!self->can_seek || av_seek_frame (self->demuxer.format, -1, earliest, AVSEEK_FLAG_BYTE) < 0) {
    note_damage (
        self, "its video goes on in another track, which was not read. Save it as a file first.");
    return FALSE;
  }
  follow (self, get_stream (self, next));
  self->last_position = earliest;
  return TRUE;
}

/* Of any stream. FALSE at the end. */
static gboolean
read_any (GdlContainer *self, AVPacket *packet)
{
  gint result = AVERROR (EAGAIN);

  for (guint i = 0; result < 0 && result != AVERROR_EOF && i < MOST_FAILURES_IN_A_ROW; i++) {
    GdlLogCapture log = {.context = self->demuxer.format,
                         .discontinuities = self->demuxer.discontinuities};

    gdl_libav_capture_log (&log);
    result = self->demuxer.whole_picture ? gdl_picture_file_read (self->demuxer.io, packet)
                                         : av_read_frame (self->demuxer.format, packet);
    gdl_libav_capture_log (NULL);
    if (result < 0 && self->demuxer.failure) {
      g_free (log.first_error);
      note_damage (self, self->demuxer.failure->message);
      return FALSE;
    }
    /* Timestamps are mended later, and no frame is lost by them. */
    if (log.first_error && strstr (log.first_error, "pts"))
      g_clear_pointer (&log.first_error, g_free);
    if (log.first_error || (result < 0 && result != AVERROR_EOF && result != AVERROR (EAGAIN)))
      note_error (self, log.first_error ? log.first_error : av_err2str (result));
    g_free (log.first_error);
  }
  if (self->demuxer.logged && (result < 0 || packet->pos < 0 ||
                               packet->pos + packet->size >= self->demuxer.logged_position)) {
    note_error (self, self->demuxer.logged);
    g_clear_pointer (&self->demuxer.logged, g_free);
  }
  if (result < 0)
    return FALSE;
  self->demuxer.n_zeros = 0;
  note_position (self, packet);

  const gboolean is_of_track = self->track && packet->stream_index == self->track->stream;
  note_damage (self, gdl_loss_check_packet (&self->loss, &self->demuxer, packet, is_of_track));
  return TRUE;
}

static void
reach_end (GdlContainer *self)
{
  const gchar *fault =
      gdl_loss_check_end (&self->loss, &self->demuxer, get_stream (self, self->track->stream));

  /* It says more than the failure that came of it. */
  if (fault && !self->demuxer.failure)
    g_set_str (&self->damage, fault);
  self->has_ended = TRUE;
}

/* Upstream fault: the demuxer replaces a stream's parser while that still holds a frame. Seen in
 * FFmpeg 8.1.
 * https://github.com/FFmpeg/FFmpeg/blob/master/libavformat/demux.c */
static void
follow_new_codec (GdlContainer *self, AVStream *stream, const AVPacket *packet)
{
  if (gdl_av_demuxer_is (&self->demuxer, "mpegts") && packet->pos >= 0 &&
      packet->pos > g_array_index (self->first_positions, gint64, stream->index))
    g_set_str (&self->damage, "its codec changes, and the last frames before that are lost. If "
                              "recordings were joined, read each by itself.");
  follow (self, stream);
}

AVPacket *
gdl_container_read (GdlContainer *self)
{
  g_autoptr (AVPacket) packet = g_steal_pointer (&self->first_packet);

  if (packet)
    return g_steal_pointer (&packet);
  packet = av_packet_alloc ();
  while (!self->has_ended) {
    if (!read_any (self, packet)) {
      if (!go_to_next_program (self))
        reach_end (self);
    } else if (packet->stream_index == self->track->stream && packet->size > 0) {
      AVStream *stream = get_stream (self, packet->stream_index);

      if (stream->codecpar->codec_id != self->track->codec->codec_id)
        follow_new_codec (self, stream, packet);
      return g_steal_pointer (&packet);
    }
    av_packet_unref (packet);
  }
  return NULL;
}

/* Some containers have no list of their streams, and video can begin long after the sound. */
static AVStream *
wait_for_video (GdlContainer *self)
{
  g_autoptr (AVPacket) packet = av_packet_alloc ();

  while ((self->demuxer.format->ctx_flags & AVFMTCTX_NOHEADER) && read_any (self, packet)) {
    AVStream *stream = get_stream (self, packet->stream_index);

    if (gdl_stream_is_video (stream)) {
      self->first_packet = g_steal_pointer (&packet);
      return stream;
    }
    av_packet_unref (packet);
  }
  return NULL;
}

static gboolean
start (GdlContainer *self, GdlInput *input, GError **error)
{
  GError *failure = NULL;
  AVStream *stream;

  self->loss = (GdlLossDetector){0};
  self->has_ended = FALSE;
  self->track = NULL;
  if (!gdl_av_demuxer_open (&self->demuxer, input, error))
    return FALSE;
  self->can_seek = input->can_seek;
  self->can_skip = input->can_seek && !self->demuxer.is_playlist;
  self->has_jumps = self->demuxer.format->iformat->flags & (AVFMT_TS_DISCONT | AVFMT_NOTIMESTAMPS);
  self->is_indexed =
      gdl_av_demuxer_is (&self->demuxer, "mp4") || gdl_av_demuxer_is (&self->demuxer, "matroska");
  stream = gdl_track_choose (self->demuxer.format, self->wanted_track, &failure);
  if (failure) {
    g_propagate_error (error, failure);
    return FALSE;
  }
  if (!stream && !(stream = wait_for_video (self)))
    return gdl_fail (
        error, GST_DLPACK_ERROR_UNSUPPORTED, "%s",
        self->damage || self->demuxer.format->nb_streams == 0
            ? "it ends before its first frame. It may be damaged or cut short: " GDL_COPY_AGAIN "."
            : "it has no video stream. Give a video or a picture.");
  follow (self, stream);
  /* MP4 lists where each packet is, and HLS each variant, so the others need not be read. Elsewhere
   * they show a cut. */
  for (guint i = 0; (self->demuxer.is_playlist || gdl_av_demuxer_is (&self->demuxer, "mp4")) &&
                    i < self->demuxer.format->nb_streams;
       i++)
    if (get_stream (self, (gint)i) != stream)
      get_stream (self, (gint)i)->discard = AVDISCARD_ALL;
  return gdl_check_frame_size (stream->codecpar->width, stream->codecpar->height, error);
}

GdlContainer *
gdl_container_open (GdlInput *input, gint video_track, GError **error)
{
  g_autoptr (GdlContainer) self = g_new0 (GdlContainer, 1);

  self->wanted_track = video_track;
  self->tracks = g_ptr_array_new_with_free_func ((GDestroyNotify)gdl_track_free);
  self->first_positions = g_array_new (FALSE, TRUE, sizeof (gint64));
  if (!gdl_input_open (input, error) || !start (self, input, error))
    return NULL;
  GST_INFO ("reading stream %d (%s) of %u: %s", self->track->stream,
            avcodec_get_name (self->track->codec->codec_id), self->demuxer.format->nb_streams,
            video_track >= 0 ? "`video-track` names it"
                             : "moving video comes first, then the default");
  return g_steal_pointer (&self);
}

void
gdl_container_free (GdlContainer *self)
{
  gdl_av_demuxer_close (&self->demuxer);
  gdl_packet_free (self->first_packet);
  g_ptr_array_unref (self->tracks);
  g_array_unref (self->first_positions);
  g_free (self->damage);
  g_free (self);
}

gchar *
gdl_container_take_damage (GdlContainer *self)
{
  return g_steal_pointer (&self->damage);
}

gint64
gdl_container_get_start (const GdlContainer *self, const GdlTrack *track)
{
  const gint64 start = self->demuxer.format->start_time;

  return start == AV_NOPTS_VALUE ? start : av_rescale_q (start, AV_TIME_BASE_Q, track->time_base);
}

GstClockTime
gdl_container_get_duration (const GdlContainer *self)
{
  const AVFormatContext *format = self->demuxer.format;

  if (format->duration <= 0 || format->duration_estimation_method == AVFMT_DURATION_FROM_BITRATE)
    return 0;
  return (GstClockTime)MIN (format->duration, G_MAXINT64 / 1000) * GST_USECOND;
}

gboolean
gdl_container_seek (GdlContainer *self, const GdlTrack *track, gint64 position, gint64 timestamp)
{
  AVFormatContext *format = self->demuxer.format;
  /* Where timestamps jump or are made up, they do not tell a place. */
  const gboolean by_bytes = self->has_jumps && !gdl_av_demuxer_is (&self->demuxer, "ogg");
  gint result;

  if ((guint)track->stream >= format->nb_streams ||
      (by_bytes ? position < 0 : timestamp == AV_NOPTS_VALUE))
    return FALSE;
  result = by_bytes ? av_seek_frame (format, -1, position, AVSEEK_FLAG_BYTE)
                    : av_seek_frame (format, track->stream, timestamp, AVSEEK_FLAG_BACKWARD);
  g_clear_pointer (&self->first_packet, gdl_packet_free);
  /* What was read ahead is gone, and reading it again gives its error again. */
  g_clear_pointer (&self->demuxer.logged, g_free);
  self->track = track;
  self->last_position = MAX (position, 0);
  self->replaced_at = self->loss.last_start = 0;
  self->has_ended = FALSE;
  return result >= 0;
}

gboolean
gdl_container_rewind (GdlContainer *self, GError **error)
{
  GdlInput *input = self->demuxer.input;
  const GdlTrack *track = self->track;

  if (!self->can_seek)
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                     "it can be read only once, from its start to its end. Save it as a file.");
  if (!gdl_input_seek (input, 0, error))
    return FALSE;
  g_clear_pointer (&self->first_packet, gdl_packet_free);
  gdl_av_demuxer_close (&self->demuxer);
  if (start (self, input, error))
    return TRUE;
  self->track = track;
  return FALSE;
}
