/* One attempt at receiving a live source, apart from the user's pipeline.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "urisrc/playout.h"
#include "urisrc/source.h"

/* It queues packets, from a key frame on, with the events between them. Its functions are for one
 * thread, and none waits for the network. Times are monotonic, in microseconds. */
typedef struct GdlConnection GdlConnection;

/* Called from any thread when there is something to pop, or the connection has ended. It must not
 * call back. */
typedef void (*GdlWakeFunc) (gpointer data);

/* It borrows @playout until it is closed. */
GdlConnection *gdl_connection_open (GdlSource *source, GdlPlayout *playout, GdlWakeFunc wake,
                                    gpointer data, GError **error);

/* Frees it. The server is given a moment to answer; the rest happens in the background. */
void gdl_connection_close (GdlConnection *self);

/* The next buffer or event, or NULL. A playlist's packets count as arriving when it is their turn.
 */
GstMiniObject *gdl_connection_pop (GdlConnection *self, gint64 *arrival);

/* Drops the packets that are waiting, and those that follow up to the next key frame. */
void gdl_connection_skip (GdlConnection *self);

/* TRUE once it has ended, failed or stalled and nothing is left to pop; @error stays NULL for an
 * orderly end. Otherwise sets @deadline to when there is more to pop, or it will have stalled. */
gboolean gdl_connection_is_over (GdlConnection *self, gint64 *deadline, GError **error);

/* Whether it has ended with no data at all. */
gboolean gdl_connection_was_refused (GdlConnection *self);

/* Whether it gave frames of a playlist that then stood still, and so may have ended. */
gboolean gdl_connection_has_run_dry (GdlConnection *self);

/* Whether it reads a playlist that has come to state its end. */
gboolean gdl_connection_is_finished (GdlConnection *self);
