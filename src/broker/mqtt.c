/* MQTT at QoS 1, through libmosquitto.
 *
 * The library's own loop is not used, since its select() takes no descriptor above 1023. Nor is its
 * reconnecting: the connection's queue says what to send again.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "broker/connection.h"

#include <errno.h>
#include <fcntl.h>
#include <mosquitto.h>
#include <mqtt_protocol.h>
#include <poll.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackbroker", "Connections to brokers")

#define KEEPALIVE_SECONDS 10
/* The library holds back what is beyond the broker's own limit. */
#define MOST_IN_FLIGHT 512
/* For the status topic, as Home Assistant expects them. */
#define ONLINE "online"
#define OFFLINE "offline"

/* clang-format off */
#define FUNCTIONS(F) \
  F (lib_init) F (new) F (destroy) F (userdata) F (int_option) F (username_pw_set) F (tls_set) \
  F (will_set) F (connect) F (disconnect) F (publish) F (socket) F (want_write) \
  F (loop_read) F (loop_write) F (loop_misc) F (strerror) F (reason_string) F (connack_string) \
  F (connect_callback_set) F (disconnect_callback_set) F (publish_v5_callback_set) \
  F (log_callback_set)
/* clang-format on */
#define AS_FIELD(name) __typeof__ (mosquitto_##name) *(name);
#define AS_TEXT(name) "mosquitto_" #name,

static struct {
  FUNCTIONS (AS_FIELD)
} mqtt;

typedef struct {
  GdlBrokerConnection *connection;
  struct mosquitto *handle;
  gboolean is_mqtt_3, is_accepted;
  gint refusal;          /* the code of a CONNACK */
  gint farewell;         /* that of a DISCONNECT */
  gint online_id;        /* the library's id of ONLINE, while that is in flight */
  gchar *tls_fault;      /* the first that the library has logged */
  GHashTable *in_flight; /* by the library's id */
} Client;

static gboolean
load (GError **error)
{
  static const gchar *const names[] = {FUNCTIONS (AS_TEXT) NULL};
  static gboolean is_loaded;

  if (!is_loaded &&
      gdl_broker_load_library ("libmosquitto.so.1", "libmosquitto", names, &mqtt, error)) {
    mqtt.lib_init ();
    is_loaded = TRUE;
  }
  return is_loaded;
}

/* A peer that goes away in the middle of the handshake is no fault of the settings. */
static void
on_log (struct mosquitto *handle, void *data, int level, const char *text)
{
  Client *client = data;

  GST_LOG ("%s", text);
  if (level == MOSQ_LOG_ERR && !client->tls_fault && !strstr (text, "unexpected eof") &&
      !strstr (text, "system library")) {
    client->tls_fault = g_strdup (strrchr (text, ':') ? strrchr (text, ':') + 1 : text);
    if (g_str_has_suffix (g_strstrip (client->tls_fault), "."))
      client->tls_fault[strlen (client->tls_fault) - 1] = '\0';
  }
}

static void
on_connect (struct mosquitto *handle, void *data, int code)
{
  Client *client = data;

  client->refusal = code;
  client->is_accepted = code == 0;
}

static void
on_disconnect (struct mosquitto *handle, void *data, int code)
{
  ((Client *)data)->farewell = code >= MQTT_RC_UNSPECIFIED ? code : 0;
}

static void
on_publish (struct mosquitto *handle, void *data, int id, int code,
            const mosquitto_property *unused)
{
  Client *client = data;
  gpointer message;

  if (g_hash_table_steal_extended (client->in_flight, GINT_TO_POINTER (id), NULL, &message))
    gdl_broker_connection_finish (client->connection, message,
                                  code >= MQTT_RC_UNSPECIFIED ? mqtt.reason_string (code) : NULL);
  if (id != client->online_id)
    return;
  client->online_id = 0;
  if (code >= MQTT_RC_UNSPECIFIED) {
    g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&client->connection->lock);

    gdl_broker_connection_warn (client->connection,
                                "refuses status-topic: %s. Check its permissions.",
                                mqtt.reason_string (code));
  }
}

/* Without this function OpenSSL would ask at the terminal. */
static int
give_key_password (char *buffer, int size, int is_for_writing, void *handle)
{
  const Client *client = mqtt.userdata (handle);
  const gchar *password = client->connection->address->key_password;

  g_strlcpy (buffer, password ? password : "", size);
  return (int)strlen (buffer);
}

static gboolean
is_passing_refusal (gint code)
{
  return code == CONNACK_REFUSED_SERVER_UNAVAILABLE || code == MQTT_RC_UNSPECIFIED ||
         code == MQTT_RC_SERVER_UNAVAILABLE || code == MQTT_RC_SERVER_BUSY ||
         code == MQTT_RC_QUOTA_EXCEEDED || code == MQTT_RC_CONNECTION_RATE_EXCEEDED;
}

/* Call it while errno is still that of @status. */
static gboolean
fail (const Client *client, gint status, GError **error)
{
  const gboolean has_hung_up =
      status == MOSQ_ERR_CONN_LOST || status == MOSQ_ERR_NO_CONN ||
      (status == MOSQ_ERR_ERRNO && (errno == EPROTO || errno == ECONNRESET || errno == EPIPE));
  const gchar *text = status == MOSQ_ERR_ERRNO ? g_strerror (errno) : mqtt.strerror (status);

  if (is_passing_refusal (client->refusal))
    return gdl_fail (error, GST_DLPACK_ERROR_NOT_FOUND, "it takes no connections for now");
  if (client->refusal == MQTT_RC_RETAIN_NOT_SUPPORTED ||
      client->refusal == MQTT_RC_QOS_NOT_SUPPORTED)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "it refuses the last will (%s). Allow that there, or leave status-topic out",
                     mqtt.reason_string (client->refusal));
  if (client->refusal)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "it refuses the login (%s). Check the user and the password",
                     (client->refusal >= MQTT_RC_UNSPECIFIED
                          ? mqtt.reason_string
                          : mqtt.connack_string) (client->refusal));
  if (client->tls_fault)
    return gdl_fail (
        error, GST_DLPACK_ERROR_INVALID,
        "TLS has failed (%s). Check the host, the port, ca-file, cert-file and key-file",
        client->tls_fault);
  if (client->farewell)
    return gdl_fail (error, GST_DLPACK_ERROR_NOT_FOUND, "it has hung up (%s)",
                     mqtt.reason_string (client->farewell));
  if (has_hung_up)
    text = client->is_accepted ? "the connection was lost"
                               : "it hangs up, as one does that wants mqtts for mqtt or the other "
                                 "way round, or version=3.1.1";
  else if (status == MOSQ_ERR_EAI)
    text = "its host's name is not known";
  else if (status == MOSQ_ERR_PROTOCOL || status == MOSQ_ERR_MALFORMED_PACKET)
    text = "what it sends is not MQTT";
  else if (status == MOSQ_ERR_KEEPALIVE)
    text = "it does not answer";
  return gdl_fail (error, GST_DLPACK_ERROR_NOT_FOUND, "%.*s",
                   (gint)strlen (text) - g_str_has_suffix (text, "."), text);
}

static gint
set_tls (struct mosquitto *handle, const GdlBrokerAddress *address)
{
  if (!address->ca_file)
    mqtt.int_option (handle, MOSQ_OPT_TLS_USE_OS_CERTS, 1);
  /* The call needs a file or a folder. */
  return mqtt.tls_set (handle, address->ca_file, address->ca_file ? NULL : "/etc/ssl/certs",
                       address->cert_file, address->key_file, give_key_password);
}

/* It blocks, because mosquitto_connect_async() tries only the first of a host's addresses. */
static gboolean
connect_client (Client *client, GError **error)
{
  const GdlBrokerAddress *address = client->connection->address;
  struct mosquitto *handle = client->handle = mqtt.new (address->client_id, true, client);
  gint status;

  if (!handle || mqtt.username_pw_set (handle, address->user, address->password))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "MQTT cannot carry that user or client-id. Give text in UTF-8");
  mqtt.int_option (handle, MOSQ_OPT_PROTOCOL_VERSION,
                   client->is_mqtt_3 ? MQTT_PROTOCOL_V311 : MQTT_PROTOCOL_V5);
  mqtt.int_option (handle, MOSQ_OPT_TCP_NODELAY, 1);
  if (!client->is_mqtt_3)
    mqtt.int_option (handle, MOSQ_OPT_SEND_MAXIMUM, MOST_IN_FLIGHT);
  mqtt.connect_callback_set (handle, on_connect);
  mqtt.disconnect_callback_set (handle, on_disconnect);
  mqtt.publish_v5_callback_set (handle, on_publish);
  mqtt.log_callback_set (handle, on_log);
  if (address->status_topic)
    mqtt.will_set (handle, address->status_topic, strlen (OFFLINE), OFFLINE, 1, true);
  /* Only a file that has gone since the URI was read can fail here. */
  if (address->uses_tls && set_tls (handle, address))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID, "a file for TLS cannot be read");
  status = mqtt.connect (handle, address->host, address->port, KEEPALIVE_SECONDS);
  if (status)
    return fail (client, status, error);
  fcntl (mqtt.socket (handle), F_SETFD, FD_CLOEXEC);
  return TRUE;
}

static void
close_client (gpointer data)
{
  g_autofree Client *client = data;

  /* After a DISCONNECT the broker would not publish the last will. */
  if (client->is_accepted && !client->connection->address->status_topic)
    mqtt.disconnect (client->handle);
  mqtt.destroy (client->handle);
  g_hash_table_unref (client->in_flight);
  g_free (client->tls_fault);
}

static gpointer
open_client (GdlBrokerConnection *connection, GError **error)
{
  Client *client = g_new0 (Client, 1);

  client->connection = connection;
  client->is_mqtt_3 = connection->address->is_mqtt_3;
  client->in_flight = g_hash_table_new (NULL, NULL);
  if (!connect_client (client, error))
    g_clear_pointer (&client, close_client);
  return client;
}

static gboolean
send_message (gpointer data, GdlBrokerMessage *message, GError **error)
{
  Client *client = data;
  gint id = 0;
  const gint status =
      mqtt.publish (client->handle, &id, message->stream->topic,
                    (gint)MIN (message->size, G_MAXINT), message->payload, 1, false);

  switch (status) {
    case MOSQ_ERR_SUCCESS:
      g_hash_table_insert (client->in_flight, GINT_TO_POINTER (id), message);
      return TRUE;
    case MOSQ_ERR_OVERSIZE_PACKET:
    case MOSQ_ERR_PAYLOAD_SIZE:
      gdl_broker_connection_finish (client->connection, message, "they are too large");
      return TRUE;
    case MOSQ_ERR_QOS_NOT_SUPPORTED:
      gdl_broker_connection_finish (client->connection, message, "it has no QoS 1");
      return TRUE;
    case MOSQ_ERR_INVAL:
    case MOSQ_ERR_MALFORMED_UTF8:
      gdl_broker_connection_finish (client->connection, message, "their topic is not valid");
      return TRUE;
    default:
      return fail (client, status, error);
  }
}

/* MQTT 3.1.1 refuses with a CONNACK of its own form, which libmosquitto 2.0 finds malformed. */
static gboolean
wants_mqtt_3 (const Client *client, gint status)
{
  return !client->is_mqtt_3 && !client->is_accepted &&
         (client->refusal == MQTT_RC_UNSUPPORTED_PROTOCOL_VERSION ||
          status == MOSQ_ERR_MALFORMED_PACKET);
}

static void
announce_login (Client *client)
{
  GdlBrokerConnection *connection = client->connection;

  /* With this callback, the library formats two lines for each message. */
  mqtt.log_callback_set (client->handle, NULL);
  if (connection->address->status_topic)
    mqtt.publish (client->handle, &client->online_id, connection->address->status_topic,
                  strlen (ONLINE), ONLINE, 1, true);
  g_mutex_lock (&connection->lock);
  if (client->is_mqtt_3 && !connection->address->is_mqtt_3 && !connection->n_connections)
    gdl_broker_connection_warn (connection,
                                "has only MQTT 3.1.1, in which it cannot say that it refuses a "
                                "message. Add version=3.1.1 to its URI to accept that.");
  g_mutex_unlock (&connection->lock);
  gdl_broker_connection_set_state (connection, NULL);
}

static gboolean
run (gpointer data, gint milliseconds, GError **error)
{
  Client *client = data;
  struct mosquitto *handle = client->handle;
  const gboolean was_accepted = client->is_accepted;
  /* During the handshake of TLS, CONNECT waits to be written while the socket has room. */
  const gboolean may_spin = !was_accepted && client->connection->address->uses_tls;
  const gshort wanted = mqtt.want_write (handle) && !may_spin ? POLLIN | POLLOUT : POLLIN;
  const gshort events =
      gdl_broker_connection_poll (client->connection, mqtt.socket (handle), wanted, milliseconds);
  gint status = events & ~POLLOUT ? mqtt.loop_read (handle, 1) : MOSQ_ERR_SUCCESS;

  if (!status && mqtt.want_write (handle))
    status = mqtt.loop_write (handle, 1);
  if (!status)
    status = mqtt.loop_misc (handle);
  if (wants_mqtt_3 (client, status)) {
    mqtt.destroy (handle);
    client->is_mqtt_3 = TRUE;
    client->refusal = 0;
    return connect_client (client, error);
  }
  if (status)
    return fail (client, status, error);
  if (client->is_accepted && !was_accepted)
    announce_login (client);
  return TRUE;
}

const GdlBrokerClientFuncs gdl_mqtt_client = {MOST_IN_FLIGHT, load, open_client,
                                              send_message,   run,  close_client};
