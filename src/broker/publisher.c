/* GstDLPackPublisher: one user of a connection, with its own streams and counts.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "broker/connection.h"

#define FIRST_ANSWER_MICROSECONDS (2 * G_TIME_SPAN_SECOND)

struct _GstDLPackPublisher {
  GObject parent;
  GdlBrokerConnection *connection;

  /* Under the connection's lock. */
  GHashTable *streams; /* by name */
  GdlBrokerCounts *counts;
  gint64 waiting_since; /* the first of the calls that have waited in vain since a line, or 0 */
};

G_DEFINE_FINAL_TYPE (GstDLPackPublisher, gst_dlpack_publisher, G_TYPE_OBJECT)

static GMutexLocker *
lock (GstDLPackPublisher *self)
{
  return g_mutex_locker_new (&self->connection->lock);
}

static gboolean
check_login (const GdlBrokerConnection *connection, GError **error)
{
  return !connection->error || gdl_fail_with_copy (connection->error, error);
}

/* So that a wrong password is an error before any work is done. */
static gboolean
await_first_answer (GstDLPackPublisher *self, GError **error)
{
  g_autoptr (GMutexLocker) locker = lock (self);
  GdlBrokerConnection *connection = self->connection;

  while (!connection->is_connected && !connection->cause &&
         gdl_broker_connection_wait (connection, connection->opened_at + FIRST_ANSWER_MICROSECONDS))
    continue;
  return check_login (connection, error);
}

GstDLPackPublisher *
gst_dlpack_publisher_new (const gchar *uri, GError **error)
{
  g_autoptr (GstDLPackPublisher) self = NULL;
  GdlBrokerConnection *connection;

  g_return_val_if_fail (uri, NULL);
  if (!(connection = gdl_broker_connection_acquire (uri, error)))
    return NULL;
  self = g_object_new (GST_TYPE_DLPACK_PUBLISHER, NULL);
  self->connection = connection;
  return await_first_answer (self, error) ? g_steal_pointer (&self) : NULL;
}

gboolean
gst_dlpack_publisher_add (GstDLPackPublisher *self, const gchar *name, GError **error)
{
  g_autoptr (GMutexLocker) locker = NULL;
  GdlBrokerStream *stream;

  g_return_val_if_fail (GST_IS_DLPACK_PUBLISHER (self) && name, FALSE);
  locker = lock (self);
  stream = gdl_broker_queue_add_stream (self->connection->queue, name);
  if (!stream) {
    g_autofree gchar *valid = g_utf8_make_valid (name, -1);

    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "Two streams are called '%s', so their messages could not be told apart. "
                     "Give each a name of its own, with stream-name.",
                     valid);
  }
  g_hash_table_insert (self->streams, stream->name, stream);
  return TRUE;
}

void
gst_dlpack_publisher_remove (GstDLPackPublisher *self, const gchar *name)
{
  g_autoptr (GMutexLocker) locker = NULL;
  gpointer stream;

  g_return_if_fail (GST_IS_DLPACK_PUBLISHER (self) && name);
  locker = lock (self);
  if (g_hash_table_steal_extended (self->streams, name, NULL, &stream))
    gdl_broker_queue_remove_stream (self->connection->queue, stream);
}

static gsize
trim_end (const gchar *text, gsize size)
{
  while (size > 0 && g_ascii_isspace (text[size - 1]))
    size--;
  return size;
}

gboolean
gst_dlpack_publisher_publish (GstDLPackPublisher *self, const gchar *name, const gchar *line,
                              gsize size, gboolean is_live, GError **error)
{
  g_autoptr (GMutexLocker) locker = NULL;
  GdlBrokerConnection *connection;
  GdlBrokerStream *stream;

  g_return_val_if_fail (GST_IS_DLPACK_PUBLISHER (self) && name && line, FALSE);
  size = trim_end (line, size);
  if (size < 2 || line[0] != '{' || line[size - 1] != '}')
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "A line is no JSON object. Publish lines as dlpackjson writes them.");
  locker = lock (self);
  connection = self->connection;
  if (!(stream = g_hash_table_lookup (self->streams, name)))
    return gdl_fail (error, GST_DLPACK_ERROR_NOT_FOUND,
                     "The publisher has no such stream. Add it first.");
  if (!check_login (connection, error))
    return FALSE;
  if (gdl_broker_queue_push (connection->queue, stream, self->counts, line,
                             trim_end (line, size - 1), is_live) &&
      !connection->is_dropping) {
    connection->is_dropping = TRUE;
    gdl_broker_connection_warn (
        connection, "has not taken messages as they came, and the queue is full, so "
                    "the oldest are dropped. Raise queue-size, or publish only events.");
  }
  self->waiting_since = 0;
  gdl_broker_connection_wake (connection);
  return is_live || gdl_broker_queue_has_room (connection->queue);
}

static guint64
count_queued (const GdlBrokerCounts *counts)
{
  return counts->published - counts->delivered - counts->dropped - counts->refused;
}

static gboolean
fail_as_undelivered (const GstDLPackPublisher *self, GError **error)
{
  const GdlBrokerConnection *connection = self->connection;
  const GdlBrokerCounts *counts = self->counts;
  g_autoptr (GString) text = g_string_new (NULL);

  g_string_printf (text, "%" G_GUINT64_FORMAT " of %" G_GUINT64_FORMAT " messages %s %s.",
                   counts->published - counts->delivered + counts->in_doubt, counts->published,
                   counts->in_doubt ? "may not have reached" : "did not reach",
                   connection->address->name);
  if (counts->in_doubt)
    g_string_append_printf (text,
                            " It went away just after acknowledging %" G_GUINT64_FORMAT
                            ", which it may not have saved. Check the broker.",
                            counts->in_doubt);
  if (count_queued (counts))
    g_string_append_printf (text,
                            " %" G_GUINT64_FORMAT " were still queued when it had taken none for "
                            "%g s: %s. Check the broker, or raise timeout in its URI.",
                            count_queued (counts),
                            (gdouble)connection->address->timeout / G_USEC_PER_SEC,
                            connection->cause ? connection->cause : "it does not answer");
  if (counts->dropped)
    g_string_append_printf (text,
                            " %" G_GUINT64_FORMAT " were dropped from a full queue. Raise "
                            "queue-size in its URI.",
                            counts->dropped);
  if (counts->refused)
    g_string_append_printf (text,
                            " %" G_GUINT64_FORMAT " were refused: %s. Check its permissions and "
                            "its limits.",
                            counts->refused, connection->refusal);
  g_set_error_literal (error, GST_RESOURCE_ERROR, GST_RESOURCE_ERROR_WRITE, text->str);
  return FALSE;
}

static gboolean
is_ready (const GstDLPackPublisher *self, gboolean for_all)
{
  return for_all ? count_queued (self->counts) + self->counts->in_doubt == 0
                 : gdl_broker_queue_has_room (self->connection->queue);
}

/* With the lock. A file loses nothing by waiting, so it gives up only on a broker that may not
 * exist. */
static gboolean
wait_until_ready (GstDLPackPublisher *self, gboolean for_all, GstClockTime timeout, GError **error)
{
  GdlBrokerConnection *connection = self->connection;
  const gint64 began = g_get_monotonic_time ();
  const gint64 latest = began + (gint64)GST_TIME_AS_USECONDS (timeout);

  if (!self->waiting_since)
    self->waiting_since = began;
  while (check_login (connection, error)) {
    const gint64 now = g_get_monotonic_time ();
    const gint64 since =
        MAX (self->waiting_since ? self->waiting_since : now, connection->progress_at);
    const gint64 limit =
        for_all || !connection->n_connections ? since + connection->address->timeout : G_MAXINT64;

    if (is_ready (self, for_all)) {
      self->waiting_since = 0;
      return TRUE;
    }
    if (now >= limit)
      return fail_as_undelivered (self, error);
    if (now >= latest)
      break;
    gdl_broker_connection_wait (connection, MIN (latest, limit));
  }
  return FALSE;
}

gboolean
gst_dlpack_publisher_wait_for_room (GstDLPackPublisher *self, GstClockTime timeout, GError **error)
{
  g_autoptr (GMutexLocker) locker = NULL;

  g_return_val_if_fail (GST_IS_DLPACK_PUBLISHER (self), FALSE);
  locker = lock (self);
  return wait_until_ready (self, FALSE, timeout, error);
}

gboolean
gst_dlpack_publisher_flush (GstDLPackPublisher *self, GstClockTime timeout, GError **error)
{
  g_autoptr (GMutexLocker) locker = NULL;

  g_return_val_if_fail (GST_IS_DLPACK_PUBLISHER (self), FALSE);
  locker = lock (self);
  return wait_until_ready (self, TRUE, timeout, error) &&
         (self->counts->delivered == self->counts->published || fail_as_undelivered (self, error));
}

GstStructure *
gst_dlpack_publisher_get_stats (GstDLPackPublisher *self)
{
  g_autoptr (GMutexLocker) locker = NULL;
  const GdlBrokerCounts *counts;

  g_return_val_if_fail (GST_IS_DLPACK_PUBLISHER (self), NULL);
  locker = lock (self);
  counts = self->counts;
  return gst_structure_new (
      "dlpack-broker-stats", "connected", G_TYPE_BOOLEAN, self->connection->is_connected,
      "published", G_TYPE_UINT64, counts->published, "delivered", G_TYPE_UINT64, counts->delivered,
      "queued", G_TYPE_UINT64, count_queued (counts), "dropped", G_TYPE_UINT64, counts->dropped,
      "refused", G_TYPE_UINT64, counts->refused, "reconnects", G_TYPE_UINT64,
      MAX (self->connection->n_connections, 1) - 1, NULL);
}

gchar *
gst_dlpack_publisher_pop_warning (GstDLPackPublisher *self)
{
  g_autoptr (GMutexLocker) locker = NULL;

  g_return_val_if_fail (GST_IS_DLPACK_PUBLISHER (self), NULL);
  locker = lock (self);
  return g_queue_pop_head (&self->connection->warnings);
}

static gboolean
remove_stream (gpointer name, gpointer stream, gpointer queue)
{
  gdl_broker_queue_remove_stream (queue, stream);
  return TRUE;
}

static void
finalize (GObject *object)
{
  GstDLPackPublisher *self = GST_DLPACK_PUBLISHER (object);

  if (self->connection) {
    g_mutex_lock (&self->connection->lock);
    g_hash_table_foreach_remove (self->streams, remove_stream, self->connection->queue);
    g_clear_pointer (&self->counts, g_rc_box_release);
    g_mutex_unlock (&self->connection->lock);
    gdl_broker_connection_release (self->connection);
  }
  g_clear_pointer (&self->counts, g_rc_box_release);
  g_hash_table_unref (self->streams);
  G_OBJECT_CLASS (gst_dlpack_publisher_parent_class)->finalize (object);
}

static void
gst_dlpack_publisher_class_init (GstDLPackPublisherClass *klass)
{
  G_OBJECT_CLASS (klass)->finalize = finalize;
}

static void
gst_dlpack_publisher_init (GstDLPackPublisher *self)
{
  self->streams = g_hash_table_new (g_str_hash, g_str_equal);
  self->counts = g_rc_box_new0 (GdlBrokerCounts);
}
