/* What all users of FFmpeg's libraries need: clean-up, error texts and the log.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/libav.h"

#define FIRST_HEVC_UNIT_WITHOUT_SLICE 32
#define MOST_DISCONTINUITIES 1024

GDL_DEFINE_DEBUG_CATEGORY ("dlpackffmpeg", "FFmpeg's warnings and errors")

static GPrivate current_capture;

gboolean
gdl_check_frame_size (gint width, gint height, GError **error)
{
  if (MAX (width, height) <= GDL_MAX_FRAME_SIDE && (gint64)width * height <= GDL_MAX_FRAME_PIXELS)
    return TRUE;
  return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                   "its frames are %dx%d, and the limit is %d pixels a side and %d megapixels. "
                   "Scale it down, or cut it into tiles.",
                   width, height, GDL_MAX_FRAME_SIDE, GDL_MAX_FRAME_PIXELS / 1000000);
}

gboolean
gdl_fail_to_allocate (GError **error)
{
  return gdl_fail (error, GST_DLPACK_ERROR_NO_MEMORY,
                   "its decoder ran out of memory. Read fewer files at once, or smaller ones.");
}

AVCodecContext *
gdl_codec_context_new (enum AVCodecID id)
{
  /* FFmpeg's own decoder of AV1 only drives hardware. */
  const AVCodec *codec =
      id == AV_CODEC_ID_AV1 ? avcodec_find_decoder_by_name ("libdav1d") : avcodec_find_decoder (id);
  AVCodecContext *context = codec ? avcodec_alloc_context3 (codec) : NULL;

  if (!context)
    return NULL;
  /* It counts padding too, and gdl_check_frame_size() has the exact limit. */
  context->max_pixels = GDL_MAX_FRAME_PIXELS + 128 * GDL_MAX_FRAME_SIDE;
  context->flags |= AV_CODEC_FLAG_UNALIGNED;
  return context;
}

struct GdlSliceErrors {
  GMutex lock;         /* guards what follows */
  GHashTable *current; /* by each thread's own context: the pts of the frame that it is at */
  GHashTable *damaged; /* of pts */
};

static int
begin_frame (AVCodecContext *context, AVFrame *frame, int flags)
{
  GdlSliceErrors *errors = context->opaque;

  g_mutex_lock (&errors->lock);
  g_hash_table_insert (errors->current, context, GSIZE_TO_POINTER (frame->pts));
  g_mutex_unlock (&errors->lock);
  return avcodec_default_get_buffer2 (context, frame, flags);
}

GdlSliceErrors *
gdl_slice_errors_new (AVCodecContext *context)
{
  GdlSliceErrors *errors = g_new0 (GdlSliceErrors, 1);

  g_mutex_init (&errors->lock);
  errors->current = g_hash_table_new (NULL, NULL);
  errors->damaged = g_hash_table_new (NULL, NULL);
  context->opaque = errors;
  context->get_buffer2 = begin_frame;
  return errors;
}

void
gdl_slice_errors_free (GdlSliceErrors *errors)
{
  g_hash_table_unref (errors->current);
  g_hash_table_unref (errors->damaged);
  g_mutex_clear (&errors->lock);
  g_free (errors);
}

gboolean
gdl_slice_errors_take (GdlSliceErrors *errors, gint64 pts)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&errors->lock);

  return g_hash_table_remove (errors->damaged, GSIZE_TO_POINTER (pts));
}

void
gdl_slice_errors_clear (GdlSliceErrors *errors)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&errors->lock);

  g_hash_table_remove_all (errors->current);
  g_hash_table_remove_all (errors->damaged);
}

/* Its other errors also come of sound files: of a frame that was rightly left out, or of a unit
 * that is no slice. */
static gboolean
tells_of_a_damaged_slice (const gchar *text)
{
  static const gchar skipped[] = "Skipping invalid undecodable NALU: ";

  if (g_str_has_prefix (text, skipped))
    return g_ascii_strtoull (text + strlen (skipped), NULL, 10) < FIRST_HEVC_UNIT_WITHOUT_SLICE;
  return g_str_has_prefix (text, "CABAC_MAX_BIN") || g_str_has_prefix (text, "The cu_qp_delta");
}

static void
note_slice_error (void *source, const gchar *text)
{
  const AVCodecContext *context = source;
  GdlSliceErrors *errors;
  gpointer pts;

  /* Other users of FFmpeg in the process log here too. */
  if (!source || *(const AVClass **)source != avcodec_get_class () ||
      context->get_buffer2 != begin_frame || !tells_of_a_damaged_slice (text))
    return;
  errors = context->opaque;
  g_mutex_lock (&errors->lock);
  if (g_hash_table_lookup_extended (errors->current, context, NULL, &pts))
    g_hash_table_add (errors->damaged, pts);
  g_mutex_unlock (&errors->lock);
}

/* Upstream fault: the demuxer flags a packet only where it is still gathering one, and otherwise
 * just logs the break. Seen in FFmpeg 8.1.
 * https://github.com/FFmpeg/FFmpeg/blob/master/libavformat/mpegts.c */
static void
note_discontinuity (GArray *all, AVFormatContext *demuxer, const char *format, va_list arguments)
{
  GdlDiscontinuity found;

  if (!demuxer || strcmp (format, "Continuity check failed for pid %d expected %d got %d\n") != 0 ||
      all->len >= MOST_DISCONTINUITIES)
    return;
  found.end = avio_tell (demuxer->pb);
  found.pid = va_arg (arguments, int);
  (void)va_arg (arguments, int);
  found.counter = va_arg (arguments, int);
  g_array_append_val (all, found);
}

/* A playlist's demuxer has others for its segments, and only warns of one that it refuses. */
static gboolean
is_captured (const GdlLogCapture *capture, const void *context, int level, const gchar *text)
{
  const AVClass *class = context ? *(const AVClass *const *)context : NULL;

  return (level <= AV_LOG_ERROR || g_str_has_prefix (text, "Failed to open segment")) &&
         (!capture->context || class == avformat_get_class ());
}

/* An address can hold secrets. */
static void
cut_at_address (gchar *text)
{
  gchar *address = strstr (text, "://");

  while (address && address > text && address[-1] != ' ')
    address--;
  if (address)
    *address = '\0';
}

/* The levels below a warning are left out: they repeat URLs and HTTP headers, secrets included. */
static void
on_log (void *context, int level, const char *format, va_list arguments)
{
  const AVClass *class = context ? *(const AVClass **)context : NULL;
  GdlLogCapture *capture = g_private_get (&current_capture);
  g_autofree gchar *text = NULL;

  if (level > AV_LOG_WARNING && capture && capture->discontinuities && capture->context == context)
    note_discontinuity (capture->discontinuities, context, format, arguments);
  if (level > AV_LOG_WARNING)
    return;
  text = g_strdup_vprintf (format, arguments);
  cut_at_address (text);
  g_strstrip (text);
  /* A protocol's warnings quote addresses and the server's answer, which can hold secrets. */
  if (!class || strcmp (class->class_name, "URLContext") != 0)
    GST_DEBUG ("%s", text);
  note_slice_error (context, text);
  if (capture && !capture->first_error && *text && is_captured (capture, context, level, text)) {
    AVIOContext *io =
        context && context == capture->context ? ((AVFormatContext *)context)->pb : NULL;

    capture->first_error = g_utf8_make_valid (text, strlen (text) - g_str_has_suffix (text, "."));
    capture->error_position = io ? avio_tell (io) : 0;
  }
}

void
gdl_libav_capture_log (GdlLogCapture *capture)
{
  /* Each time, since the process has one callback and gst-libav sets its own when it is loaded. */
  av_log_set_callback (on_log);
  g_private_set (&current_capture, capture);
}

void
gdl_packet_free (AVPacket *packet)
{
  av_packet_free (&packet);
}

void
gdl_av_frame_free (AVFrame *frame)
{
  av_frame_free (&frame);
}
