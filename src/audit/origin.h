/* Which element a thread is working for, and where frames go: what GStreamer's tracer hooks tell.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* The strings are interned, so they outlive the element and compare as pointers. */
typedef struct {
  const gchar *name;    /* the element's, or outside any element the thread's */
  const gchar *factory; /* NULL for a thread */
  gboolean running;     /* a buffer has reached a sink since a pipeline last started */
} GdlCopyOrigin;

/* A frame has reached @element (interned), or with @is_new has been made by it. A reader's
 * frames have no element. */
typedef void (*GdlFrameFunc) (const gchar *element, gboolean is_new);

/* Installs the hooks, for good: GStreamer cannot remove them. Only the first call counts. */
void gdl_origin_watch (GdlFrameFunc count_frame);

/* For the calling thread. */
GdlCopyOrigin gdl_origin_get (void);

/* Whether @element is a pipeline, and not part of another one. */
gboolean gdl_origin_is_pipeline (GstElement *element);
