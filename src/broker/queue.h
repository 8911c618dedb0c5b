/* A connection's messages, from when they are published until the broker can be trusted with them.
 * It has no lock of its own.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "broker/address.h"

/* What has become of one publisher's messages. A GRcBox. */
typedef struct {
  guint64 published, delivered, dropped, refused;
  guint64 in_doubt; /* delivered just before a connection was lost, and not again since */
} GdlBrokerCounts;

/* The messages of one name. It lasts while a publisher has added it or a message is left, so that
 * a name that is added again keeps its order. */
typedef struct {
  gchar *name, *topic; /* constant */
  gboolean is_added;

  /* Private. */
  gchar run[17];
  guint64 next_number;
  guint n_messages;
  gboolean is_live;
  GQueue waiting;
  gsize waiting_bytes;
  GList turn;
} GdlBrokerStream;

typedef struct {
  GList link;
  GdlBrokerStream *stream;
  GdlBrokerCounts *counts;
  guint n_deliveries;
  gint64 delivered_at;
  gsize size;
  gchar payload[];
} GdlBrokerMessage;

typedef struct GdlBrokerQueue GdlBrokerQueue;

/* It borrows @address. */
GdlBrokerQueue *gdl_broker_queue_new (const GdlBrokerAddress *address);
void gdl_broker_queue_free (GdlBrokerQueue *queue);

/* NULL where the name is taken. */
GdlBrokerStream *gdl_broker_queue_add_stream (GdlBrokerQueue *queue, const gchar *name);
void gdl_broker_queue_remove_stream (GdlBrokerQueue *queue, GdlBrokerStream *stream);

/* @fields is a JSON object without its closing brace. Returns whether any message was dropped. */
gboolean gdl_broker_queue_push (GdlBrokerQueue *queue, GdlBrokerStream *stream,
                                GdlBrokerCounts *counts, const gchar *fields, gsize size,
                                gboolean is_live);

/* For streams that are not live. */
gboolean gdl_broker_queue_has_room (const GdlBrokerQueue *queue);

/* Whether fewer than @most are in flight, and not too many bytes. */
gboolean gdl_broker_queue_may_send (const GdlBrokerQueue *queue, guint most);

/* The next message, which is in flight from now on; or NULL. Streams take turns. */
GdlBrokerMessage *gdl_broker_queue_take (GdlBrokerQueue *queue);

/* Ends the flight of @message. Returns FALSE where it had been delivered before. */
gboolean gdl_broker_queue_finish (GdlBrokerQueue *queue, GdlBrokerMessage *message,
                                  gboolean is_delivered);

/* Frees the messages that were delivered long enough ago. Call it only while connected. */
void gdl_broker_queue_expire (GdlBrokerQueue *queue);

/* After a connection is lost: what was in flight, or only just delivered, waits again. */
void gdl_broker_queue_rewind (GdlBrokerQueue *queue);
