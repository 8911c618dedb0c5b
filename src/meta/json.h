/* A frame's results as a line of JSON.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "meta/annotations.h"

typedef struct {
  const gchar *stream;
  guint64 index;
  GstClockTime pts;   /* or GST_CLOCK_TIME_NONE */
  gint width, height; /* 0 for tensors without video */
  GstClockTime time;  /* since 1970, UTC; 0 where unknown */
  guint64 dropped;    /* frames that were dropped under load since the line before */
  gboolean omits_tracked_embeddings;
} GdlJsonFrame;

/* The buffer's `timestamp/x-unix` reference timestamp, for GdlJsonFrame.time. */
GstClockTime gdl_json_get_time (GstBuffer *buffer);

/* In quotation marks, and as valid UTF-8. */
void gdl_json_append_string (GString *line, const gchar *text);

/* Appends one line, with its newline. It is valid UTF-8 and valid JSON, whatever the names hold.
 * It downloads embeddings and depth maps. */
void gdl_json_append_line (GString *line, const GdlJsonFrame *frame,
                           const GdlAnnotations *annotations);

/* The same for events that belong to no frame. @time is as in GdlJsonFrame. */
void gdl_json_append_events (GString *line, const gchar *stream, GstClockTime time,
                             const GdlZoneResults *zones);
