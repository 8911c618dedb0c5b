/* The bytes of a file: on disk, behind HTTP, or in an application's stream.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/libav.h"

#include <gio/gio.h>

/* For one thread at a time, except for gdl_input_interrupt(). */
typedef struct {
  /* To be read once it is open. */
  gchar *path; /* or the name in the URL; "" for a stream */
  gchar *url;  /* after any redirection, and with its secrets; NULL where it is not behind HTTP */
  gchar *type; /* an HTTP server's Content-Type, or "" */
  gint64 size; /* negative where it is not known */
  gboolean can_seek;
  gboolean is_unanswered; /* it could not be opened because no server answered */

  /* Private. */
  gchar *first_url;
  gdouble timeout;
  GCancellable *cancellable;
  GInputStream *stream; /* this or @http, once it is open */
  AVIOContext *http;
  GFileIOStream *spool; /* which @stream then belongs to */
  gint64 origin;        /* of the file in @stream */
} GdlInput;

/* These do not wait, as gdl_input_open() may. @timeout is the seconds that a server may be
 * silent. Any user name and password in @url are percent-encoded. */
GdlInput *gdl_input_new_for_path (const gchar *path);
GdlInput *gdl_input_new_for_http (const gchar *url, gdouble timeout);

/* The file begins where @stream stands. Takes a reference, and does not close it. */
GdlInput *gdl_input_new_for_stream (GInputStream *stream);
void gdl_input_free (GdlInput *input);

gboolean gdl_input_open (GdlInput *input, GError **error);

/* The rest needs an open input. */

/* Opens a further HTTP address as the input's own was opened, and returns as avio_open2() does.
 * Sets @error only where no server answered. */
gint gdl_input_request (GdlInput *input, AVIOContext **io, const gchar *url, AVDictionary **options,
                        GError **error);

/* 0 at the end, and -1 with @error. */
gssize gdl_input_read (GdlInput *input, guint8 *data, gsize size, GError **error);
gboolean gdl_input_seek (GdlInput *input, gint64 position, GError **error);

/* Copies an input that cannot seek into a temporary file that can, and stands at its start. @head
 * is all that was read from it so far. */
gboolean gdl_input_spool (GdlInput *input, const guint8 *head, gsize size, GError **error);

/* Makes a read that waits, and all later ones, fail. Thread-safe, and possible before opening. */
void gdl_input_interrupt (GdlInput *input);
gboolean gdl_input_is_interrupted (const GdlInput *input);

/* Upstream fault: the end of an answer of no stated length is given as a failure. Seen in FFmpeg
 * 8.1.
 * https://github.com/FFmpeg/FFmpeg/blob/master/libavformat/http.c */
static inline gboolean
gdl_http_is_end (gint result, gint64 size)
{
  return result == AVERROR (EIO) && size < 0;
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlInput, gdl_input_free)
