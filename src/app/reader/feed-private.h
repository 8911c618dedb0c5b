/* A feed's state, shared by its files: the feed itself, and reading through a pipeline.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "app/reader/feed.h"
#include "app/reader/fill.h"
#include "app/reader/writer.h"

struct GdlFeed {
  const GdlReading *reading;
  gchar *location, *name;
  guint n_sources;
  GdlCopyCounter *counter; /* for its decoders */
  GdlDecoding decoding;
  GdlFill fill;
  GdlInput *input; /* NULL for what is no file */
  gint is_live;    /* atomic */

  /* The reading thread's. */
  GdlIndex *index;
  GdlWriter *writer;
  GdlVideo video;
  guint64 n_frames;
  gboolean is_complete;
  GError *error;

  GMutex lock; /* guards what follows, which the reading thread alone may read without it */
  GstDLPackRunner *runner;
  GstElement *source; /* the runner's */
  GPtrArray *warnings;
};

/* Passes @text on to the reader, and keeps it for the report. Thread-safe. */
void gdl_feed_warn (gpointer feed, const gchar *text);

/* feed-pipeline.c: for a camera, a playlist, and any URI but HTTP's. */
void gdl_feed_start_pipeline (GdlFeed *feed);
void gdl_feed_run_pipeline (GdlFeed *feed);
