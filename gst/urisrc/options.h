/* The properties of dlpackurisrc that say how to read.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/plan.h"

typedef enum {
  GDL_ON_ERROR_FAIL,
  GDL_ON_ERROR_SKIP,
} GdlOnError;

typedef enum {
  GDL_LIVENESS_AUTO,
  GDL_LIVENESS_YES,
  GDL_LIVENESS_NO,
} GdlLiveness;

typedef enum {
  GDL_TRANSPORT_TCP,
  GDL_TRANSPORT_UDP,
} GdlTransport;

typedef struct {
  guint surfaces;
  gdouble max_fps;
  gboolean keyframes_only;
  GdlOnError on_error;
  GdlLiveness live;
  GdlTransport transport;
  guint latency;         /* milliseconds */
  gdouble max_lateness;  /* seconds */
  gdouble stall_timeout; /* seconds */
  gint retries;
  gboolean share_decoder;
  gdouble start, end; /* seconds; an end of -1 is none */
  gint video_track;
} GdlSourceOptions;

/* As fields (base/fields.h) of the options that the object has at @offset. */
void gdl_source_options_install (GObjectClass *klass, gsize offset);

GdlSelection gdl_source_options_select (const GdlSourceOptions *options);

/* These apply `max-fps` and `keyframes-only` to a frame rate, and to a writable frame's duration.
 */
AVRational gdl_source_options_limit_rate (const GdlSourceOptions *options, AVRational rate);
void gdl_source_options_set_duration (const GdlSourceOptions *options, GstBuffer *frame);

/* The name of one that is set and that only a file can heed, or NULL. */
const gchar *gdl_source_options_find_for_files (const GdlSourceOptions *options);

/* Whether they suit each other. */
gboolean gdl_source_options_check (const GdlSourceOptions *options, GError **error);
