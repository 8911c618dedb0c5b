/* The properties of dlpackurisrc that say how to read.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

#define GDL_N_SOURCE_OPTIONS 10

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
  gdouble stall_timeout; /* seconds */
  gint retries;
  gboolean share_decoder;
} GdlSourceOptions;

/* They are construct properties, so each object is given the defaults. */
void gdl_source_options_install (GObjectClass *klass, guint first_id);

/* @index is a property's id less the first one. */
void gdl_source_options_set (GdlSourceOptions *options, guint index, const GValue *value);
void gdl_source_options_get (const GdlSourceOptions *options, guint index, GValue *value);

/* Whether they suit each other. */
gboolean gdl_source_options_check (const GdlSourceOptions *options, GError **error);
