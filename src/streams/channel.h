/* A channel is one stream of a set: its pipeline, and what that has delivered and nobody has taken
 * yet.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "streams/blueprint.h"

/* Reference counted. All functions are thread-safe. */
typedef struct GdlChannel GdlChannel;

/* Called from any thread, with no lock of the stream's, when there may be something to take. It is
 * not called once gdl_channel_stop() has returned. */
typedef void (*GdlNewsFunc) (GdlChannel *channel, gpointer user_data);

GdlChannel *gdl_channel_new (const GdlBlueprint *blueprint, const gchar *name, GstElement *source,
                             const gchar *const *settings, GdlNewsFunc on_news, gpointer user_data,
                             GError **error);
GdlChannel *gdl_channel_ref (GdlChannel *channel);
void gdl_channel_unref (GdlChannel *channel);

const gchar *gdl_channel_get_name (const GdlChannel *channel);
GstElement *gdl_channel_get_pipeline (const GdlChannel *channel);

/* A failure to start is delivered as the end. After a stop, it does nothing. */
void gdl_channel_start (GdlChannel *channel);

/* Needed before the last reference goes. */
void gdl_channel_stop (GdlChannel *channel);

/* These do nothing, and give FALSE, after a stop. */
gboolean gdl_channel_set_paused (GdlChannel *channel, gboolean paused);
gboolean gdl_channel_seek (GdlChannel *channel, GstClockTime position);

/* Sends EOS in the source's place, without waiting. */
void gdl_channel_end (GdlChannel *channel);

/* Never waits. With NULL, @retry gets the monotonic time at which to ask again even if there has
 * been no news, or G_MAXINT64. */
GstDLPackItem *gdl_channel_take (GdlChannel *channel, gint64 *retry);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlChannel, gdl_channel_unref)
