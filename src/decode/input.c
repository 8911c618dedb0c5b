/* The bytes of a file: on disk, behind HTTP, or in an application's stream.
 *
 * None of this starts a thread or uses one of GLib's pools, so it works in a forked child.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/input.h"

#include <fcntl.h>
#include <gio/gunixinputstream.h>
#include <libavutil/opt.h>

#define SPOOL_BLOCK_SIZE (256 << 10)
#define LARGEST_ERRNO 4095

GdlInput *
gdl_input_new_for_path (const gchar *path)
{
  GdlInput *input = g_new0 (GdlInput, 1);

  input->path = g_strdup (path);
  input->type = g_strdup ("");
  input->cancellable = g_cancellable_new ();
  input->size = -1;
  return input;
}

GdlInput *
gdl_input_new_for_http (const gchar *url, gdouble timeout)
{
  g_autofree gchar *path = g_strndup (url, strcspn (url, "?#"));
  g_autofree gchar *name = g_path_get_basename (path);
  GdlInput *input = gdl_input_new_for_path (name);

  input->url = g_strdup (url);
  input->first_url = g_strdup (url);
  input->timeout = timeout;
  return input;
}

GdlInput *
gdl_input_new_for_stream (GInputStream *stream)
{
  GdlInput *input = gdl_input_new_for_path ("");

  input->stream = g_object_ref (stream);
  return input;
}

void
gdl_input_free (GdlInput *input)
{
  avio_closep (&input->http);
  g_clear_object (&input->stream);
  g_clear_object (&input->spool);
  g_object_unref (input->cancellable);
  g_free (input->path);
  g_free (input->url);
  g_free (input->first_url);
  g_free (input->type);
  g_free (input);
}

/* Takes @cause. */
static gboolean
fail_for (GError *cause, GError **error)
{
  gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED, "%s. Check that it can still be read.",
            cause->message);
  g_error_free (cause);
  return FALSE;
}

static gboolean
open_path (GdlInput *input, GError **error)
{
  GError *cause = NULL;
  gint descriptor;

  if (g_file_test (input->path, G_FILE_TEST_IS_REGULAR)) {
    /* The default VFS would load modules, and may talk to D-Bus. */
    g_autoptr (GFile) file = g_vfs_get_file_for_path (g_vfs_get_local (), input->path);

    input->stream = G_INPUT_STREAM (g_file_read (file, NULL, &cause));
    return input->stream || fail_for (cause, error);
  }
  /* A named pipe may never get a writer. This way the wait is in a read, and can be interrupted. */
  descriptor = open (input->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0)
    return fail_for (g_error_new_literal (G_IO_ERROR, G_IO_ERROR_FAILED, g_strerror (errno)),
                     error);
  input->stream = g_unix_input_stream_new (descriptor, TRUE);
  return TRUE;
}

static gboolean
measure_stream (GdlInput *input, GError **error)
{
  GError *cause = NULL;
  GSeekable *stream;

  if (!G_IS_SEEKABLE (input->stream) || !g_seekable_can_seek (G_SEEKABLE (input->stream)))
    return TRUE;
  stream = G_SEEKABLE (input->stream);
  input->can_seek = TRUE;
  input->origin = g_seekable_tell (stream);
  if (!g_seekable_seek (stream, 0, G_SEEK_END, input->cancellable, &cause))
    return fail_for (cause, error);
  input->size = g_seekable_tell (stream) - input->origin;
  return gdl_input_seek (input, 0, error);
}

static gboolean
fail_http (const GdlInput *input, gint result, GError **error)
{
  if (result == AVERROR_HTTP_UNAUTHORIZED || result == AVERROR_HTTP_FORBIDDEN)
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                     "the server refused the user name or the password. Give them in the address, "
                     "before the host, as in user:password@host/path.");
  if (result == AVERROR (ETIMEDOUT))
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                     "the server was silent for %g s. Check that it works, or raise stall-timeout.",
                     input->timeout);
  return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                   "%s. Check the address, and that the server can be reached.",
                   result == AVERROR (EIO) && input->http ? "the server broke off"
                                                          : av_err2str (result));
}

static int
is_interrupted (void *input)
{
  return gdl_input_is_interrupted (input);
}

/* The codes of HTTP's statuses are FFmpeg's own, and far from any errno. */
static gboolean
is_unanswered (gint result)
{
  return result < 0 && AVUNERROR (result) <= LARGEST_ERRNO;
}

gint
gdl_input_request (GdlInput *input, AVIOContext **io, const gchar *url, AVDictionary **options,
                   GError **error)
{
  const AVIOInterruptCB interrupt = {is_interrupted, input};
  gint result;

  av_dict_set_int (options, "rw_timeout", (gint64)(input->timeout * G_USEC_PER_SEC), 0);
  /* FFmpeg trusts any certificate unless it is told not to. */
  av_dict_set (options, "tls_verify", "1", 0);
  av_dict_set (options, "protocol_whitelist", "http,https,tcp,tls,httpproxy", 0);
  if (g_str_has_prefix (url, "crypto+"))
    av_dict_set (options, "protocol_whitelist", ",crypto", AV_DICT_APPEND);
  result = avio_open2 (io, url, AVIO_FLAG_READ, &interrupt, options);
  if (is_unanswered (result))
    fail_http (input, result, error);
  return result;
}

static void
copy_option (AVIOContext *http, const gchar *name, gchar **copy)
{
  guint8 *value = NULL;

  if (av_opt_get (http, name, AV_OPT_SEARCH_CHILDREN, &value) >= 0)
    g_set_str (copy, (const gchar *)value);
  av_free (value);
}

static gboolean
open_http (GdlInput *input, GError **error)
{
  GdlLogCapture log = {0};
  AVDictionary *options = NULL;
  gint result;

  gdl_libav_capture_log (&log);
  result = gdl_input_request (input, &input->http, input->first_url, &options, NULL);
  gdl_libav_capture_log (NULL);
  av_dict_free (&options);

  g_autofree gchar *logged = log.first_error;
  if (result == AVERROR (EIO) && logged && strstr (logged, "certificate"))
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                     "the server's certificate is not trusted. Name its authority's file in "
                     "SSL_CERT_FILE.");
  input->is_unanswered = is_unanswered (result);
  if (result < 0)
    return fail_http (input, result, error);
  copy_option (input->http, "mime_type", &input->type);
  copy_option (input->http, "location", &input->url);
  input->can_seek = (input->http->seekable & AVIO_SEEKABLE_NORMAL) != 0;
  input->size = avio_size (input->http);
  return TRUE;
}

gboolean
gdl_input_open (GdlInput *input, GError **error)
{
  if (input->url)
    return open_http (input, error);
  return (input->stream || open_path (input, error)) && measure_stream (input, error);
}

gssize
gdl_input_read (GdlInput *input, guint8 *data, gsize size, GError **error)
{
  GError *cause = NULL;
  gssize count;

  if (input->http) {
    count = avio_read_partial (input->http, data, (gint)size);
    if (count >= 0 || count == AVERROR_EOF || gdl_http_is_end ((gint)count, input->size))
      return MAX (count, 0);
    fail_http (input, (gint)count, error);
    return -1;
  }
  /* Not every kind of stream looks at the cancellable. */
  count = g_cancellable_set_error_if_cancelled (input->cancellable, &cause)
              ? -1
              : g_input_stream_read (input->stream, data, size, input->cancellable, &cause);
  if (count < 0)
    fail_for (cause, error);
  return count;
}

/* Upstream fault: FFmpeg would seek within what it has of a broken connection, and then give that
 * failure again. Seen in FFmpeg 8.1.
 * https://github.com/FFmpeg/FFmpeg/blob/master/libavformat/aviobuf.c */
static gboolean
reconnect (GdlInput *input, GError **error)
{
  AVIOContext *broken = g_steal_pointer (&input->http);

  if (open_http (input, error)) {
    avio_closep (&broken);
    return TRUE;
  }
  input->http = broken;
  return FALSE;
}

gboolean
gdl_input_seek (GdlInput *input, gint64 position, GError **error)
{
  GError *cause = NULL;

  if (input->http && input->http->error < 0 && !reconnect (input, error))
    return FALSE;
  if (input->http) {
    const gint64 result = avio_seek (input->http, position, SEEK_SET);

    return result >= 0 || fail_http (input, (gint)result, error);
  }
  return g_seekable_seek (G_SEEKABLE (input->stream), input->origin + position, G_SEEK_SET,
                          input->cancellable, &cause) ||
         fail_for (cause, error);
}

gboolean
gdl_input_spool (GdlInput *input, const guint8 *head, gsize size, GError **error)
{
  g_autofree guint8 *block = g_malloc (SPOOL_BLOCK_SIZE);
  g_autoptr (GFileIOStream) copy = NULL;
  GError *cause = NULL;
  g_autoptr (GFile) file = g_file_new_tmp (NULL, &copy, &cause);
  gssize count = (gssize)size;

  if (!file)
    return fail_for (cause, error);
  g_file_delete (file, NULL, NULL);
  for (const guint8 *data = head; count > 0; data = block) {
    if (!g_output_stream_write_all (g_io_stream_get_output_stream (G_IO_STREAM (copy)), data, count,
                                    NULL, input->cancellable, &cause))
      return fail_for (cause, error);
    count = gdl_input_read (input, block, SPOOL_BLOCK_SIZE, error);
  }
  if (count < 0)
    return FALSE;
  avio_closep (&input->http);
  g_set_object (&input->stream, g_io_stream_get_input_stream (G_IO_STREAM (copy)));
  input->spool = g_steal_pointer (&copy);
  return gdl_input_seek (input, 0, error) && measure_stream (input, error);
}

void
gdl_input_interrupt (GdlInput *input)
{
  g_cancellable_cancel (input->cancellable);
}

gboolean
gdl_input_is_interrupted (const GdlInput *input)
{
  return g_cancellable_is_cancelled (input->cancellable);
}
