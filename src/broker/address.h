/* A broker's URI, taken apart.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* Constant. Any text from @user on may be NULL. */
typedef struct {
  gboolean is_kafka, uses_tls;
  gchar *name;    /* for messages: it has no secret */
  gchar *servers; /* HOST:PORT, with commas between several */
  gchar *host;    /* the first of those */
  guint16 port;
  gchar *topic;
  gchar *client_id;
  gsize queue_size; /* bytes */
  gint64 timeout;   /* microseconds */
  gboolean is_mqtt_3;
  GHashTable *options; /* librdkafka's own keys */
  gchar *user, *password;
  gchar *status_topic;
  gchar *ca_file, *cert_file, *key_file, *key_password;
} GdlBrokerAddress;

/* The error shows no part of @uri that may be secret. */
GdlBrokerAddress *gdl_broker_address_parse (const gchar *uri, GError **error);
void gdl_broker_address_free (GdlBrokerAddress *address);

/* The topic with @stream in place of {stream}, escaped so that it is one level and no wildcard. */
gchar *gdl_broker_address_get_topic (const GdlBrokerAddress *address, const gchar *stream);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlBrokerAddress, gdl_broker_address_free)
