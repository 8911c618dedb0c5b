/* One source of a reader, from its opening to its report.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "app/reader/fill.h"
#include "app/reader/writer.h"

typedef struct {
  const GdlReaderContext *context;
  gchar *location, *name;
  guint n_sources;
  GdlCopyCounter *counter; /* for its decoders */
  GdlDecoding decoding;
  GdlFill fill;
  GdlInput *input;          /* NULL for what is no file */
  _Atomic gboolean is_live; /* known once it has started */

  /* The reading thread's. */
  GdlIndex *index;
  GdlWriter *writer;
  GdlVideo video;
  guint64 n_frames;
  gboolean is_complete;
  GError *error;

  GMutex lock; /* guards what follows, which the reading thread alone may read without it */
  GstDLPackRunner *runner;
  GstElement *element; /* the runner's */
  GPtrArray *warnings;
} GdlReaderSource;

/* A reader keeps one for each source until it is asked for, so it is smaller than a structure. */
typedef struct {
  guint index;
  gboolean is_complete;
  guint64 n_decoded, n_frames;
  gchar *error;   /* or NULL */
  GStrv warnings; /* or NULL */
} GdlSourceReport;

/* One thread makes these four calls, in this order. A failure to start is given at the end.
 *
 * With a @stream, @location is only its name. @n_sources are read at once, this one included. */
GdlReaderSource *gdl_reader_source_new (const GdlReaderContext *context, const gchar *location,
                                        GInputStream *stream, guint index, guint n_sources);
void gdl_reader_source_start (GdlReaderSource *source);
gboolean gdl_reader_source_run_to_end (GdlReaderSource *source, GError **error);
void gdl_reader_source_free (GdlReaderSource *source);

/* After its end. @error is what the end gave. */
GdlSourceReport gdl_reader_source_make_report (GdlReaderSource *source, const GError *error);

/* The rest is thread-safe. */

/* Ends it early, without an error. It does not wait. */
void gdl_reader_source_cancel (GdlReaderSource *source);

/* Its copy counts. */
GstStructure *gdl_reader_source_get_stats (GdlReaderSource *source);
