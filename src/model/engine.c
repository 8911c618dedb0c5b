/* The engine's queues and threads.
 *
 * Two threads share the lane. While one sleeps on its batch, the other queues the next behind it,
 * so that a busy GPU never idles.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "model/engine.h"

#include "model/batch.h"

#define N_WORKERS 2

/* How long stopping waits for a call of the user's code, which may never return. */
#define PATIENCE_MICROSECONDS (3 * G_TIME_SPAN_SECOND)

typedef struct {
  gchar *key;      /* NULL where the engine is not shared */
  guint n_members; /* guarded by registry_lock */
  gboolean runs_user_code;

  GMutex open_lock; /* guards the next two until the lane is open */
  GdlLane *lane;
  GThread *workers[N_WORKERS];

  GMutex lock; /* guards what follows, and the clients */
  GCond changed;
  GQueue turns; /* the clients with waiting requests, in the order that they are served */
  guint n_waiting, n_supplying, n_running, n_workers;
  guint64 n_batches;
  gboolean stopping, abandoned;
} Engine;

struct GdlClient {
  Engine *engine;
  gint64 max_wait; /* microseconds */
  GList turn;
  GQueue requests;
  gboolean supplying;
};

static GMutex registry_lock;
static GSList *registry;

static GdlRequest *
peek_request (GList *turn)
{
  return g_queue_peek_head (&((GdlClient *)turn->data)->requests);
}

/* When a batch should start, in monotonic microseconds; G_MAXINT64 for not yet. */
static gint64
find_start_time (Engine *engine)
{
  gint64 start = G_MAXINT64;

  if (engine->n_waiting == 0)
    return G_MAXINT64;
  if (engine->n_waiting >= peek_request (engine->turns.head)->max_batch)
    return 0;
  /* A part of a batch would only wait behind the running one. Here it can still grow. */
  if (engine->n_running > 0)
    return G_MAXINT64;
  if (engine->n_supplying == 0)
    return 0;
  for (GList *turn = engine->turns.head; turn; turn = turn->next)
    start = MIN (start, peek_request (turn)->submitted + ((GdlClient *)turn->data)->max_wait);
  return start;
}

static void
unlink_request (GdlClient *client, GdlRequest *request)
{
  g_queue_unlink (&client->requests, &request->link);
  request->waiting = FALSE;
  client->engine->n_waiting--;
  if (client->requests.length == 0)
    g_queue_unlink (&client->engine->turns, &client->turn);
}

/* One request from each client in turn, so that no stream starves another. Clients that do not fit
 * this batch stay at the front, and begin the next. */
static void
take_batch (Engine *engine, GPtrArray *batch)
{
  GList *turn = engine->turns.head, *last_passed = NULL;
  guint limit = G_MAXUINT;

  while (turn && batch->len < limit) {
    GdlClient *client = turn->data;
    GdlRequest *request = peek_request (turn);

    if (batch->len == 0 ||
        (batch->len < request->max_batch && gdl_batch_accepts (batch->pdata[0], request))) {
      g_ptr_array_add (batch, request);
      limit = MIN (limit, request->max_batch);
      unlink_request (client, request);
      if (client->requests.length > 0) {
        g_queue_unlink (&engine->turns, turn);
        g_queue_push_tail_link (&engine->turns, turn);
      }
    } else {
      last_passed = turn;
    }
    turn = last_passed ? last_passed->next : engine->turns.head;
  }
  engine->n_batches++;
  for (guint i = 0; i < batch->len; i++) {
    ((GdlRequest *)batch->pdata[i])->batch_size = batch->len;
    ((GdlRequest *)batch->pdata[i])->batch_number = engine->n_batches;
  }
}

static void
wake_if_due (Engine *engine)
{
  if (engine->n_running < N_WORKERS && find_start_time (engine) != G_MAXINT64)
    g_cond_signal (&engine->changed);
}

/* FALSE once the engine stops. */
static gboolean
wait_for_batch (Engine *engine, GPtrArray *batch)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&engine->lock);

  engine->n_running -= batch->len > 0;
  g_ptr_array_set_size (batch, 0);
  while (!engine->stopping) {
    const gint64 start = find_start_time (engine);

    if (start == G_MAXINT64) {
      g_cond_wait (&engine->changed, &engine->lock);
    } else if (start > g_get_monotonic_time ()) {
      g_cond_wait_until (&engine->changed, &engine->lock, start);
    } else {
      take_batch (engine, batch);
      engine->n_running++;
      wake_if_due (engine);
      return TRUE;
    }
  }
  return FALSE;
}

static void
engine_free (Engine *engine)
{
  g_clear_pointer (&engine->lane, gdl_lane_close);
  g_mutex_clear (&engine->open_lock);
  g_mutex_clear (&engine->lock);
  g_cond_clear (&engine->changed);
  g_free (engine->key);
  g_free (engine);
}

static gpointer
work (gpointer data)
{
  Engine *engine = data;
  GdlBatchRunner *runner = gdl_batch_runner_new (engine->lane);
  g_autoptr (GPtrArray) batch = g_ptr_array_new ();
  gboolean last_to_go;

  while (wait_for_batch (engine, batch)) {
    gdl_batch_run (runner, (GdlRequest **)batch->pdata, batch->len);
    for (guint i = 0; i < batch->len; i++) {
      g_autoptr (GdlRequest) request = batch->pdata[i];

      g_atomic_int_set (&request->finished, TRUE);
      request->done (request->user_data);
    }
  }
  gdl_batch_runner_free (runner);

  g_mutex_lock (&engine->lock);
  last_to_go = --engine->n_workers == 0 && engine->abandoned;
  g_cond_broadcast (&engine->changed);
  g_mutex_unlock (&engine->lock);
  if (last_to_go)
    engine_free (engine);
  return NULL;
}

static gboolean
engine_open (Engine *engine, GdlDevice *device, const GdlRuntime *runtime, GError **error)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&engine->open_lock);

  if (engine->lane)
    return TRUE;
  engine->lane = gdl_lane_open (device, runtime, error);
  if (!engine->lane)
    return FALSE;
  engine->runs_user_code = runtime && runtime->runs_user_code;
  engine->n_workers = N_WORKERS;
  for (guint i = 0; i < N_WORKERS; i++)
    engine->workers[i] = g_thread_new ("dlpack-engine", work, engine);
  return TRUE;
}

/* Where a worker is stuck in the user's code, it frees the engine if it ever comes back. */
static void
engine_close (Engine *engine)
{
  const gint64 deadline = g_get_monotonic_time () + PATIENCE_MICROSECONDS;
  GThread *workers[N_WORKERS];
  gboolean abandoned = FALSE;

  memcpy ((gpointer)workers, (gpointer)engine->workers, sizeof workers);
  g_mutex_lock (&engine->lock);
  engine->stopping = TRUE;
  g_cond_broadcast (&engine->changed);
  while (engine->runs_user_code && engine->n_workers > 0 && !abandoned)
    abandoned =
        !g_cond_wait_until (&engine->changed, &engine->lock, deadline) && engine->n_workers > 0;
  engine->abandoned = abandoned;
  g_mutex_unlock (&engine->lock);

  for (guint i = 0; i < N_WORKERS && workers[i]; i++) {
    if (abandoned)
      g_thread_unref (workers[i]);
    else
      g_thread_join (workers[i]);
  }
  if (!abandoned)
    engine_free (engine);
}

/* Takes @key. */
static Engine *
engine_obtain (gchar *key)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&registry_lock);
  Engine *engine = NULL;

  for (GSList *link = registry; key && link && !engine; link = link->next)
    if (g_strcmp0 (((Engine *)link->data)->key, key) == 0)
      engine = link->data;
  if (engine) {
    g_free (key);
  } else {
    engine = g_new0 (Engine, 1);
    engine->key = key;
    g_mutex_init (&engine->open_lock);
    g_mutex_init (&engine->lock);
    g_cond_init (&engine->changed);
    registry = g_slist_prepend (registry, engine);
  }
  engine->n_members++;
  return engine;
}

static void
engine_release (Engine *engine)
{
  gboolean last;

  g_mutex_lock (&registry_lock);
  last = --engine->n_members == 0;
  if (last)
    registry = g_slist_remove (registry, engine);
  g_mutex_unlock (&registry_lock);
  if (last)
    engine_close (engine);
}

static void
set_supplying (GdlClient *client, gboolean supplying)
{
  client->engine->n_supplying += supplying - client->supplying;
  client->supplying = supplying;
}

GdlClient *
gdl_client_join (GdlDevice *device, const GdlRuntime *runtime, GstClockTime max_wait,
                 GError **error)
{
  /* Batching gains nothing for preprocessing on the host, and threads of its own do. */
  const gboolean shared = runtime || gdl_device_is_cuda (device);
  Engine *engine = engine_obtain (shared ? g_strjoin (" ", gdl_device_get_name (device),
                                                      runtime ? runtime->identity : NULL, NULL)
                                         : NULL);
  GdlClient *client;

  if (!engine_open (engine, device, runtime, error)) {
    engine_release (engine);
    return NULL;
  }
  client = g_new0 (GdlClient, 1);
  client->engine = engine;
  client->max_wait = (gint64)GST_TIME_AS_USECONDS (max_wait);
  client->turn.data = client;
  g_mutex_lock (&engine->lock);
  set_supplying (client, TRUE);
  g_mutex_unlock (&engine->lock);
  return client;
}

void
gdl_client_leave (GdlClient *client)
{
  gdl_client_stall (client);
  engine_release (client->engine);
  g_free (client);
}

GdlLane *
gdl_client_get_lane (const GdlClient *client)
{
  return client->engine->lane;
}

void
gdl_client_submit (GdlClient *client, GdlRequest *request)
{
  Engine *engine = client->engine;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&engine->lock);

  request->submitted = g_get_monotonic_time ();
  request->waiting = TRUE;
  if (client->requests.length == 0)
    g_queue_push_tail_link (&engine->turns, &client->turn);
  g_queue_push_tail_link (&client->requests, &gdl_request_ref (request)->link);
  engine->n_waiting++;
  set_supplying (client, TRUE);
  wake_if_due (engine);
}

gboolean
gdl_client_cancel (GdlClient *client, GdlRequest *request)
{
  gboolean waiting;

  g_mutex_lock (&client->engine->lock);
  waiting = request->waiting;
  if (waiting)
    unlink_request (client, request);
  g_mutex_unlock (&client->engine->lock);
  if (waiting)
    gdl_request_unref (request);
  return waiting;
}

void
gdl_client_stall (GdlClient *client)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&client->engine->lock);

  set_supplying (client, FALSE);
  wake_if_due (client->engine);
}
