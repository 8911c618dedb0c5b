/* A connection to a broker, with the thread that keeps it up and sends its queue.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "broker/connection.h"

#include "device/device.h"

#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackbroker", "Connections to brokers")

#define FIRST_RETRY_MILLISECONDS 100
#define LONGEST_RETRY_MILLISECONDS 2000
/* Waking the thread would cost a stream more than all else that publishing does. So while messages
 * keep coming, the thread looks for them by itself this often. */
#define LOOK_MILLISECONDS 2
#define IDLE_MILLISECONDS 500
/* Nothing interrupts a look-up of a name, so the thread is then left to end by itself. */
#define CLOSE_MICROSECONDS (500 * G_TIME_SPAN_MILLISECOND)
#define MOST_WARNINGS 16

static GMutex table_lock;
static GHashTable *table; /* by URI */

void
gdl_broker_connection_warn (GdlBrokerConnection *self, const gchar *format, ...)
{
  g_autofree gchar *rest = NULL, *text = NULL;
  va_list arguments;

  va_start (arguments, format);
  rest = g_strdup_vprintf (format, arguments);
  va_end (arguments);
  text = g_strdup_printf ("The broker %s %s", self->address->name, rest);
  GST_INFO ("%s", text);
  if (self->warnings.length == MOST_WARNINGS)
    g_free (g_queue_pop_head (&self->warnings));
  g_queue_push_tail (&self->warnings, g_utf8_make_valid (text, -1));
}

gboolean
gdl_broker_connection_wait (GdlBrokerConnection *self, gint64 deadline)
{
  gboolean is_in_time;

  self->n_waiters++;
  is_in_time = g_cond_wait_until (&self->changed, &self->lock, deadline);
  self->n_waiters--;
  return is_in_time;
}

void
gdl_broker_connection_wake (GdlBrokerConnection *self)
{
  if (self->must_be_woken || self->is_closing)
    eventfd_write (self->wakeup, 1);
  self->must_be_woken = FALSE;
}

gshort
gdl_broker_connection_poll (GdlBrokerConnection *self, gint fd, gshort events, gint milliseconds)
{
  struct pollfd fds[] = {{fd, events}, {self->wakeup, POLLIN}};
  eventfd_t count;

  if (poll (fds, G_N_ELEMENTS (fds), milliseconds) > 0 && fds[1].revents)
    eventfd_read (self->wakeup, &count);
  return fds[0].revents;
}

/* A login that has worked before may work again, as when the broker is being set up anew. */
void
gdl_broker_connection_set_state (GdlBrokerConnection *self, const GError *cause)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);

  if (self->error || (!cause && self->is_connected))
    return;
  GST_DEBUG ("%s: %s", self->address->name, cause ? cause->message : "connected");
  if (g_error_matches (cause, GST_DLPACK_ERROR, GST_DLPACK_ERROR_INVALID) && !self->n_connections)
    gdl_fail (&self->error, GST_DLPACK_ERROR_INVALID, "Cannot publish to %s: %s.",
              self->address->name, cause->message);
  else if (cause && !self->cause)
    gdl_broker_connection_warn (self, "is away: %s. Messages wait for it.", cause->message);
  else if (!cause && self->cause)
    gdl_broker_connection_warn (self, "is %s.", self->n_connections ? "back" : "there now");
  g_set_str (&self->cause, cause ? cause->message : NULL);
  self->is_connected = !cause;
  self->n_connections += !cause;
  g_cond_broadcast (&self->changed);
}

void
gdl_broker_connection_finish (GdlBrokerConnection *self, GdlBrokerMessage *message,
                              const gchar *refusal)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);

  self->progress_at = g_get_monotonic_time ();
  if (gdl_broker_queue_finish (self->queue, message, !refusal) && refusal &&
      g_set_str (&self->refusal, refusal))
    gdl_broker_connection_warn (self, "refuses messages: %s. Check its permissions and its limits.",
                                refusal);
}

/* Returns FALSE once the thread is to end. */
static gboolean
take_messages (GdlBrokerConnection *self, GPtrArray *messages, gint *milliseconds)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);
  const gboolean was_busy = messages->len > 0;
  GdlBrokerMessage *message = NULL;
  gboolean may_send;

  g_ptr_array_set_size (messages, 0);
  while ((may_send = self->is_connected &&
                     gdl_broker_queue_may_send (self->queue, self->funcs->most_in_flight)) &&
         (message = gdl_broker_queue_take (self->queue)))
    g_ptr_array_add (messages, message);
  if (may_send) {
    self->is_dropping = FALSE;
    gdl_broker_queue_expire (self->queue);
  }
  if (messages->len > 0)
    *milliseconds = LOOK_MILLISECONDS;
  else if (!was_busy)
    *milliseconds = IDLE_MILLISECONDS;
  self->must_be_woken = may_send && *milliseconds == IDLE_MILLISECONDS;
  if (self->n_waiters > 0)
    g_cond_broadcast (&self->changed);
  return !self->is_closing && !self->error;
}

static void
run_client (GdlBrokerConnection *self, gpointer client, GError **error)
{
  g_autoptr (GPtrArray) messages = g_ptr_array_new ();
  gint milliseconds = IDLE_MILLISECONDS;

  while (take_messages (self, messages, &milliseconds)) {
    for (guint i = 0; i < messages->len; i++)
      if (!self->funcs->send (client, messages->pdata[i], error))
        return;
    if (!self->funcs->run (client, milliseconds, error))
      return;
  }
}

/* Returns FALSE once the thread is to end. */
static gboolean
wait_to_retry (GdlBrokerConnection *self, gint64 began, gint *milliseconds)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);
  gint64 deadline;

  *milliseconds = self->progress_at > began ? FIRST_RETRY_MILLISECONDS
                                            : CLAMP (2 * *milliseconds, FIRST_RETRY_MILLISECONDS,
                                                     LONGEST_RETRY_MILLISECONDS);
  deadline = g_get_monotonic_time () + *milliseconds * G_TIME_SPAN_MILLISECOND;
  while (!self->is_closing && !self->error && gdl_broker_connection_wait (self, deadline))
    continue;
  self->has_ended = self->is_closing || self->error;
  g_cond_broadcast (&self->changed);
  return !self->has_ended;
}

static void
connection_clear (gpointer data)
{
  GdlBrokerConnection *self = data;

  g_clear_pointer (&self->queue, gdl_broker_queue_free);
  g_queue_clear_full (&self->warnings, g_free);
  gdl_broker_address_free (self->address);
  g_clear_error (&self->error);
  g_free (self->uri);
  g_free (self->cause);
  g_free (self->refusal);
  if (self->wakeup >= 0)
    close (self->wakeup);
  g_mutex_clear (&self->lock);
  g_cond_clear (&self->changed);
}

static gpointer
keep_connected (gpointer data)
{
  GdlBrokerConnection *self = data;
  gint milliseconds = 0;
  sigset_t signals;
  gint64 began;

  /* OpenSSL writes to sockets that the broker may have closed. */
  sigemptyset (&signals);
  sigaddset (&signals, SIGPIPE);
  pthread_sigmask (SIG_BLOCK, &signals, NULL);
  do {
    g_autoptr (GError) cause = NULL;
    gpointer client;

    began = g_get_monotonic_time ();
    if ((client = self->funcs->open (self, &cause))) {
      run_client (self, client, &cause);
      self->funcs->close (client);
    }
    g_mutex_lock (&self->lock);
    gdl_broker_queue_rewind (self->queue);
    g_mutex_unlock (&self->lock);
    if (cause)
      gdl_broker_connection_set_state (self, cause);
  } while (wait_to_retry (self, began, &milliseconds));
  g_atomic_rc_box_release_full (self, connection_clear);
  return NULL;
}

/* An MQTT broker hangs up on a client when another comes with its id, so two would take turns. */
static gboolean
has_same_client_id (gpointer uri, gpointer connection, gpointer address)
{
  const GdlBrokerAddress *first = ((GdlBrokerConnection *)connection)->address, *second = address;

  return !first->is_kafka && g_str_equal (first->servers, second->servers) &&
         g_str_equal (first->client_id, second->client_id);
}

/* With the table's lock. */
static gboolean
start (GdlBrokerConnection *self, GError **error)
{
  const gboolean is_kafka = self->address->is_kafka;
  GThread *thread;

  if (g_hash_table_find (table, has_same_client_id, self->address))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "Another URI of this broker has the same client-id or status-topic. Give each "
                     "URI its own, or leave it out of one.");
  if (self->wakeup < 0)
    return gdl_fail (error, GST_DLPACK_ERROR_NO_MEMORY,
                     "Cannot connect to a broker: %s. Raise the limit on open files.",
                     g_strerror (errno));
  self->funcs = is_kafka ? &gdl_kafka_client : &gdl_mqtt_client;
  if (!self->funcs)
    return gdl_fail (error, GST_DLPACK_ERROR_NOT_FOUND,
                     "This build cannot publish to %s. Build again with -D%s=enabled.",
                     is_kafka ? "Kafka" : "MQTT", is_kafka ? "kafka" : "mqtt");
  if (!self->funcs->load (error))
    return FALSE;
  self->queue = gdl_broker_queue_new (self->address);
  self->opened_at = g_get_monotonic_time ();
  thread =
      g_thread_try_new ("dlpack-broker", keep_connected, g_atomic_rc_box_acquire (self), error);
  if (thread)
    g_thread_unref (thread);
  else
    g_atomic_rc_box_release (self);
  return thread != NULL;
}

static GdlBrokerConnection *
connection_new (const gchar *uri, GError **error)
{
  GdlBrokerAddress *address = gdl_broker_address_parse (uri, error);
  GdlBrokerConnection *self;

  if (!address)
    return NULL;
  self = g_atomic_rc_box_new0 (GdlBrokerConnection);
  self->uri = g_strdup (uri);
  self->address = address;
  g_mutex_init (&self->lock);
  g_cond_init (&self->changed);
  self->wakeup = eventfd (0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (start (self, error))
    return self;
  g_atomic_rc_box_release_full (self, connection_clear);
  return NULL;
}

GdlBrokerConnection *
gdl_broker_connection_acquire (const gchar *uri, GError **error)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&table_lock);
  GdlBrokerConnection *self;

  if (!table)
    table = g_hash_table_new (g_str_hash, g_str_equal);
  self = g_hash_table_lookup (table, uri);
  if (!self && (self = connection_new (uri, error)))
    g_hash_table_insert (table, self->uri, self);
  if (self)
    self->n_users++;
  return self;
}

void
gdl_broker_connection_release (GdlBrokerConnection *self)
{
  const gint64 deadline = g_get_monotonic_time () + CLOSE_MICROSECONDS;
  gboolean is_last;

  g_mutex_lock (&table_lock);
  is_last = --self->n_users == 0;
  if (is_last)
    g_hash_table_remove (table, self->uri);
  g_mutex_unlock (&table_lock);
  if (!is_last)
    return;

  g_mutex_lock (&self->lock);
  self->is_closing = TRUE;
  gdl_broker_connection_wake (self);
  g_cond_broadcast (&self->changed);
  while (!self->has_ended && gdl_broker_connection_wait (self, deadline))
    continue;
  g_mutex_unlock (&self->lock);
  g_atomic_rc_box_release_full (self, connection_clear);
}

/* dlopen() and not GModule, so that this library's own search path counts. */
gboolean
gdl_broker_load_library (const gchar *soname, const gchar *package, const gchar *const *names,
                         gpointer functions, GError **error)
{
  gpointer library = dlopen (soname, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);

  return (library && !gdl_library_find_functions (library, names, functions)) ||
         gdl_fail (error, GST_DLPACK_ERROR_NOT_FOUND,
                   "The broker's client library cannot be loaded: %s. Install %s 2 or newer.",
                   dlerror (), package);
}
