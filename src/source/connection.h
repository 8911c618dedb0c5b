/* One attempt at receiving a live source, apart from the user's pipeline.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "source/source.h"

/* It queues packets, from a key frame on, with the events between them. Its functions are for one
 * thread, and none waits for the network. Times are monotonic, in microseconds. */
typedef struct GdlConnection GdlConnection;

/* Called from any thread when there is something to pop, or the connection has ended. It must not
 * call back. */
typedef void (*GdlWakeFunc) (gpointer data);

GdlConnection *gdl_connection_open (GdlSource *source, GdlWakeFunc wake, gpointer data,
                                    GError **error);

/* Frees it. The server is given a moment to answer; the rest happens in the background. */
void gdl_connection_close (GdlConnection *self);

/* The next buffer or event, or NULL. */
GstMiniObject *gdl_connection_pop (GdlConnection *self, gint64 *arrival);

/* Drops the packets that are waiting, and those that follow up to the next key frame. */
void gdl_connection_skip (GdlConnection *self);

/* TRUE once it has ended, failed or stalled and nothing is left to pop; @error stays NULL for an
 * orderly end. Otherwise sets @deadline to when it will have stalled. */
gboolean gdl_connection_is_over (GdlConnection *self, gint64 *deadline, GError **error);
