/* One attempt at receiving a live source, apart from the user's pipeline.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "urisrc/live/pacer.h"
#include "urisrc/source.h"

/* It queues packets, from a key frame on, with the events between them. Its functions are for one
 * thread, and none waits for the network. Times are monotonic, in microseconds. */
typedef struct GdlConnection GdlConnection;

/* Called from any thread when there is something to pop, or the connection has ended. It must not
 * call back. */
typedef void (*GdlWakeFunc) (gpointer data);

/* It borrows @pacer until it is closed. */
GdlConnection *gdl_connection_open (GdlSource *source, GdlPacer *pacer, GdlWakeFunc wake,
                                    gpointer data, GError **error);

/* Frees it. The server is given a moment to answer; the rest happens in the background. */
void gdl_connection_close (GdlConnection *self);

/* The next buffer or event, or NULL. A playlist's packets count as arriving when they are due.
 */
GstMiniObject *gdl_connection_pop (GdlConnection *self, gint64 *arrival);

/* Drops the packets that are waiting, and those that follow up to the next key frame. */
void gdl_connection_skip (GdlConnection *self);

/* TRUE once it has ended, failed or stalled and nothing is left to pop; @error stays NULL for an
 * orderly end. Otherwise sets @deadline to when there is more to pop, or it will have stalled. */
gboolean gdl_connection_is_over (GdlConnection *self, gint64 *deadline, GError **error);

typedef struct {
  gboolean was_refused;          /* it has ended with no data at all */
  gboolean has_stalled_playlist; /* which gave frames and then stood still, and so may have ended */
  gboolean is_finished;          /* its playlist has come to state its end */
} GdlConnectionResult;

GdlConnectionResult gdl_connection_get_result (GdlConnection *self);
