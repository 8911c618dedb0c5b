/* What the library's own users of a runner need beyond <gst/dlpack/dlpack-runner.h>.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

struct _GstDLPackItem {
  GstDLPackItemKind kind;
  gchar *stream; /* a GRefString */
  GstBuffer *buffer;
  GstCaps *caps;
  GstMessage *message;
};

/* Called from any thread, when there may be something to take. It must not call the
 * runner, except for its name. It is not called once gst_dlpack_runner_stop() has returned. */
typedef void (*GdlRunnerNotify) (GstDLPackRunner *runner, gpointer user_data);

/* Takes @pipeline, which is complete and in the NULL state. Its sinks may be of any kind, and the
 * runner delivers what reaches the appsinks. @notify may be NULL. */
GstDLPackRunner *gdl_runner_new (GstElement *pipeline, const gchar *name, GdlRunnerNotify notify,
                                 gpointer user_data);

/* A runner is an atomic GRcBox. It must be stopped before its last reference goes. */
void gdl_runner_unref (GstDLPackRunner *runner);

/* A GRefString. */
gchar *gdl_runner_get_name (const GstDLPackRunner *runner);

/* A message, else a frame, else the end. It does not wait, and gives NULL where there is none. */
GstDLPackItem *gdl_runner_take_item (GstDLPackRunner *runner);

/* The monotonic time at which to ask for the end again even with no notification, or G_MAXINT64. */
gint64 gdl_runner_get_deadline (GstDLPackRunner *runner);

/* Stops the sinks other than appsinks for good, so that their files are closed. Unlike a stop of
 * the pipeline, it waits for no other element. */
void gdl_runner_stop_outputs (GstDLPackRunner *runner);

/* It does nothing, and gives FALSE, after a stop. */
gboolean gdl_runner_set_paused (GstDLPackRunner *runner, gboolean paused);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GstDLPackRunner, gdl_runner_unref)
