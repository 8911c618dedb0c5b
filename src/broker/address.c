/* A broker's URI, taken apart.
 *
 * GUri would not do: Kafka has several hosts, and where a password has a bare `/` or `?`, GUri
 * finds a host and a path in it, which messages would show. Here no `@` may follow the host.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "broker/address.h"

#include "common/text.h"

#include <errno.h>
#include <gio/gio.h>
#include <unistd.h>

#define URI                                                                            \
  "^(?<scheme>mqtt|kafka)(?<tls>s?)://(?:(?<user>[^/?:]*)(?::(?<password>[^/?]*))?@)?" \
  "(?<servers>[\\w.:,%\\[\\]-]+)(?:/(?<topic>[^?@]*))?(?:\\?(?<query>[^@]*))?\\z"
#define PLACEHOLDER "{stream}"
#define PASSWORD_VARIABLE "GST_DLPACK_BROKER_PASSWORD"

#define DEFAULT_MEBIBYTES 64
#define DEFAULT_SECONDS 30
#define LARGEST_NUMBER 1e6

static const gchar *const keys[] = {"ca-file",   "cert-file",  "key-file",     "key-password",
                                    "client-id", "queue-size", "status-topic", "timeout",
                                    "version",   NULL};

static gboolean
fail_as_malformed (GError **error)
{
  return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "The broker's URI is malformed. Give mqtt://HOST/TOPIC, or mqtts, kafka or "
                   "kafkas, with any port after a colon and any USER:PASSWORD@ before the host. In "
                   "a password, a topic or a value, write / as %%2F, ? as %%3F, @ as %%40, & as "
                   "%%26 and %% as %%25.");
}

/* An empty part is NULL. */
static gboolean
read_part (const GMatchInfo *match, const gchar *name, gchar **part, GError **error)
{
  g_autofree gchar *text = g_match_info_fetch_named (match, name);

  return !text || !*text || (*part = g_uri_unescape_string (text, NULL)) ||
         fail_as_malformed (error);
}

static gboolean
read_servers (GdlBrokerAddress *address, const gchar *text, GError **error)
{
  static const guint16 usual_ports[2][2] = {{1883, 8883}, {9092, 9093}};
  g_auto (GStrv) servers = g_strsplit (text, ",", -1);

  if (!address->is_kafka && servers[1])
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID, "MQTT takes one host. Give only one.");
  for (gchar **server = servers; *server; server++) {
    g_autoptr (GSocketConnectable) parsed =
        g_network_address_parse (*server, usual_ports[address->is_kafka][address->uses_tls], NULL);
    const gchar *host = parsed ? g_network_address_get_hostname (G_NETWORK_ADDRESS (parsed)) : "";
    const guint16 port = parsed ? g_network_address_get_port (G_NETWORK_ADDRESS (parsed)) : 0;

    if (!*host || !port || (strchr (host, ':') && !g_hostname_is_ip_address (host)))
      return fail_as_malformed (error);
    if (server == servers) {
      address->host = g_strdup (host);
      address->port = port;
    }
    g_free (*server);
    *server = g_strdup_printf (strchr (host, ':') ? "[%s]:%u" : "%s:%u", host, port);
  }
  address->servers = g_strjoinv (",", servers);
  return TRUE;
}

/* MQTT lets a broker hang up on these. */
static gboolean
is_forbidden (gunichar character)
{
  return g_unichar_iscntrl (character) || (character >= 0xfdd0 && character <= 0xfdef) ||
         (character & 0xfffe) == 0xfffe;
}

static gboolean
is_mqtt_topic (const gchar *topic)
{
  gboolean is_text = g_utf8_validate (topic, -1, NULL);

  for (const gchar *at = topic; is_text && *at; at = g_utf8_next_char (at))
    is_text = !is_forbidden (g_utf8_get_char (at));
  return is_text && *topic && !strpbrk (topic, "+#") && strlen (topic) <= G_MAXUINT16;
}

static gboolean
check_topic (const GdlBrokerAddress *address, GError **error)
{
  const gchar *topic = address->topic;

  if (!topic)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "The broker's URI has no topic. Add one after the host, such as /events.");
  if (address->is_kafka)
    return g_regex_match_simple ("^[A-Za-z0-9._-]{1,249}\\z", topic, G_REGEX_RAW, 0) ||
           gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "Kafka cannot have that topic. Give up to 249 ASCII letters, digits, points, "
                     "hyphens and underscores. A stream's name is its messages' key.");
  if (!is_mqtt_topic (topic))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "Nothing can be published to that topic. Give one in UTF-8, with no control "
                     "character and neither of the wildcards + and #.");
  if (g_regex_match_simple ("\\{(?!stream\\})\\w*\\}", topic, 0, 0))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "The topic has a word in braces that stands for nothing. Use " PLACEHOLDER
                     ".");
  return TRUE;
}

static gchar *
take_option (GdlBrokerAddress *address, const gchar *key)
{
  gchar *value = g_strdup (g_hash_table_lookup (address->options, key));

  g_hash_table_remove (address->options, key);
  return value;
}

static gboolean
take_number (GdlBrokerAddress *address, const gchar *key, const gchar *unit, gdouble *number,
             GError **error)
{
  g_autofree gchar *text = take_option (address, key);
  gchar *end = NULL;

  if (text)
    *number = g_ascii_strtod (text, &end);
  return !text || (!*end && *number > 0 && *number <= LARGEST_NUMBER) ||
         gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "%s in the broker's URI is wrong. Give a number of %s, above 0 and up to %.0f.",
                   key, unit, LARGEST_NUMBER);
}

static gboolean
take_file (GdlBrokerAddress *address, const gchar *key, gchar **path, GError **error)
{
  *path = take_option (address, key);
  if (*path && !address->uses_tls)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "%s is for TLS, which this URI does not use. Change its scheme to %s.", key,
                     address->is_kafka ? "kafkas" : "mqtts");
  return !*path || access (*path, R_OK) == 0 ||
         gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "The %s in the broker's URI cannot be read: %s. Give the path of a PEM file.",
                   key, g_strerror (errno));
}

static gboolean
take_status_topic (GdlBrokerAddress *address, GError **error)
{
  const gchar *topic = address->status_topic = take_option (address, "status-topic");

  if (topic && address->is_kafka)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "status-topic needs MQTT's last will, which Kafka lacks. Leave it out.");
  return !topic ||
         (is_mqtt_topic (topic) && !strstr (topic, PLACEHOLDER) &&
          !g_str_equal (topic, address->topic)) ||
         gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "status-topic must be one topic for all streams, with no wildcard, and not that "
                   "of the lines. Give one such as status/yard.");
}

/* An unknown key is not shown, since it may be the rest of a secret that has an `&`. */
static gboolean
check_other_keys (const GdlBrokerAddress *address, GError **error)
{
  g_autofree gchar *all = g_strjoinv (", ", (gchar **)keys);
  GHashTableIter iterator;
  gpointer key;

  g_hash_table_iter_init (&iterator, address->options);
  while (g_hash_table_iter_next (&iterator, &key, NULL)) {
    const gchar *nearest = g_utf8_validate (key, -1, NULL) ? gdl_text_suggest (key, keys) : NULL;

    if (address->is_kafka && !strpbrk (key, "-") && !g_str_equal (key, "version"))
      continue;
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID, "The broker's URI has a wrong key. %s %s.",
                     nearest && !g_str_equal (nearest, key) ? "The nearest is" : "The keys are",
                     nearest && !g_str_equal (nearest, key) ? nearest : all);
  }
  return TRUE;
}

/* Every MQTT broker takes 23 letters and digits. A forked process would repeat the numbers of
 * GLib's own generator, and a broker hangs up on a client whose id another takes.
 *
 * A @status_topic has one id. A new connection then ends a dead one, whose last will would
 * otherwise come after the new one's `online`. */
static gchar *
make_client_id (const gchar *status_topic)
{
  g_autoptr (GRand) random = g_rand_new ();

  if (status_topic) {
    g_autofree gchar *digest = g_compute_checksum_for_string (G_CHECKSUM_SHA256, status_topic, -1);

    return g_strdup_printf ("gstdlpack%.14s", digest);
  }
  return g_strdup_printf ("gstdlpack%07x%07x", g_rand_int (random) >> 4, g_rand_int (random) >> 4);
}

static gboolean
read_query (GdlBrokerAddress *address, const gchar *query, GError **error)
{
  gdouble mebibytes = DEFAULT_MEBIBYTES, seconds = DEFAULT_SECONDS;
  g_autofree gchar *version = NULL;

  address->options = g_uri_parse_params (query ? query : "", -1, "&", G_URI_PARAMS_NONE, NULL);
  if (!address->options)
    return fail_as_malformed (error);
  if (!take_file (address, "ca-file", &address->ca_file, error) ||
      !take_file (address, "cert-file", &address->cert_file, error) ||
      !take_file (address, "key-file", &address->key_file, error) ||
      !take_number (address, "queue-size", "MiB", &mebibytes, error) ||
      !take_number (address, "timeout", "seconds", &seconds, error) ||
      !take_status_topic (address, error))
    return FALSE;
  address->queue_size = (gsize)(mebibytes * 1024 * 1024);
  address->timeout = (gint64)(seconds * G_USEC_PER_SEC);
  address->key_password = take_option (address, "key-password");
  address->client_id = take_option (address, "client-id");
  if (!address->client_id)
    address->client_id = make_client_id (address->status_topic);
  if (!address->cert_file != !address->key_file)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "cert-file and key-file go together. Give both, even if they are one file.");
  version = address->is_kafka ? NULL : take_option (address, "version");
  address->is_mqtt_3 = g_strcmp0 (version, "3.1.1") == 0;
  if (version && !address->is_mqtt_3 && !g_str_equal (version, "5"))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID, "MQTT has no such version. Give 5 or 3.1.1.");
  return check_other_keys (address, error);
}

static gboolean
read_match (GdlBrokerAddress *address, const GMatchInfo *match, GError **error)
{
  g_autofree gchar *scheme = g_match_info_fetch_named (match, "scheme");
  g_autofree gchar *tls = g_match_info_fetch_named (match, "tls");
  g_autofree gchar *servers = g_match_info_fetch_named (match, "servers");
  g_autofree gchar *query = g_match_info_fetch_named (match, "query");

  address->is_kafka = g_ascii_strcasecmp (scheme, "kafka") == 0;
  address->uses_tls = *tls != '\0';
  if (!read_part (match, "user", &address->user, error) ||
      !read_part (match, "password", &address->password, error) ||
      !read_part (match, "topic", &address->topic, error) ||
      !read_servers (address, servers, error) || !check_topic (address, error) ||
      !read_query (address, query, error))
    return FALSE;
  if (address->password && !address->user)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "The broker's URI has a password but no user. Put one before the colon.");
  if (address->user && !address->password)
    address->password = g_strdup (g_getenv (PASSWORD_VARIABLE));
  address->name = g_strdup_printf ("%s%s://%s/%s", scheme, tls, address->servers, address->topic);
  return TRUE;
}

GdlBrokerAddress *
gdl_broker_address_parse (const gchar *uri, GError **error)
{
  g_autoptr (GRegex) regex = g_regex_new (URI, G_REGEX_RAW | G_REGEX_CASELESS, 0, NULL);
  g_autoptr (GdlBrokerAddress) address = g_new0 (GdlBrokerAddress, 1);
  g_autoptr (GMatchInfo) match = NULL;

  if (g_regex_match (regex, uri, 0, &match) ? read_match (address, match, error)
                                            : fail_as_malformed (error))
    return g_steal_pointer (&address);
  return NULL;
}

void
gdl_broker_address_free (GdlBrokerAddress *address)
{
  gchar *const texts[] = {address->name,     address->servers,      address->host,
                          address->topic,    address->client_id,    address->user,
                          address->password, address->ca_file,      address->cert_file,
                          address->key_file, address->key_password, address->status_topic};

  for (gsize i = 0; i < G_N_ELEMENTS (texts); i++)
    g_free (texts[i]);
  g_clear_pointer (&address->options, g_hash_table_unref);
  g_free (address);
}

gchar *
gdl_broker_address_get_topic (const GdlBrokerAddress *address, const gchar *stream)
{
  g_autoptr (GString) level = g_string_new (NULL);
  g_auto (GStrv) around = g_strsplit (address->topic, PLACEHOLDER, -1);

  for (const gchar *at = stream, *end; *at; at = end) {
    const gunichar character = g_utf8_get_char_validated (at, -1);
    const gboolean is_valid = g_unichar_validate (character);

    end = is_valid ? g_utf8_next_char (at) : at + 1;
    if (is_valid && !is_forbidden (character) && !strchr ("/+#$%", *at))
      g_string_append_len (level, at, end - at);
    else
      while (at < end)
        g_string_append_printf (level, "%%%02X", (guchar)*at++);
  }
  return g_strjoinv (level->str, around);
}
