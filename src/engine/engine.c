/* The engines of the process, their threads and their clients.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "engine/engine-private.h"

#include "device/capture-lock.h"

/* How long stopping waits for a call of the user's code, which may never return. */
#define PATIENCE_MICROSECONDS (3 * G_TIME_SPAN_SECOND)

/* And for Python to set up a prepared model, which cannot be interrupted and is of no use now. */
#define PATIENCE_WHILE_PREPARING (50 * G_TIME_SPAN_MILLISECOND)

/* Guarded by the engine's lock. */
struct GdlClient {
  GdlEngine *engine;
  gint64 max_wait;         /* as in GdlSubqueue */
  GPtrArray *subqueues;    /* one for each scheduler that it has used */
  GdlScheduler *scheduler; /* that of its latest request */
  GdlSubqueue *subqueue;
};

typedef struct {
  GdlEngine *engine;
  void (*function) (gpointer);
  gpointer data;
} Thread;

static GMutex registry_lock;
static GSList *registry;

static void
engine_free (GdlEngine *engine)
{
  /* The model as given goes last: the others report to it. */
  while (engine->schedulers->len > 0)
    g_ptr_array_remove_index (engine->schedulers, engine->schedulers->len - 1);
  g_ptr_array_unref (engine->schedulers);
  g_ptr_array_unref (engine->variants);
  g_clear_pointer (&engine->reference, gdl_reference_free);
  g_clear_pointer (&engine->instance, gdl_instance_close);
  g_ptr_array_unref (engine->threads);
  g_mutex_clear (&engine->open_lock);
  g_mutex_clear (&engine->lock);
  g_cond_clear (&engine->thread_ended);
  g_free (engine->key);
  g_free (engine);
}

static gpointer
run_thread (gpointer data)
{
  g_autofree Thread *thread = data;
  GdlEngine *engine = thread->engine;
  gboolean last_to_go;

  thread->function (thread->data);
  g_mutex_lock (&engine->lock);
  last_to_go = --engine->n_threads == 0 && engine->abandoned;
  g_cond_signal (&engine->thread_ended);
  g_mutex_unlock (&engine->lock);
  if (last_to_go)
    engine_free (engine);
  return NULL;
}

void
gdl_engine_start_thread (GdlEngine *engine, void (*function) (gpointer), gpointer data)
{
  const Thread thread = {engine, function, data};

  g_assert (!engine->stopping);
  engine->n_threads++;
  g_ptr_array_add (engine->threads, g_thread_new (GDL_ENGINE_THREAD, run_thread,
                                                  g_memdup2 (&thread, sizeof thread)));
}

static gboolean
engine_open (GdlEngine *engine, GdlDevice *device, const GdlRuntime *runtime, GError **error)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&engine->open_lock);

  if (engine->instance)
    return TRUE;
  engine->instance = gdl_instance_open (device, runtime, error);
  if (!engine->instance)
    return FALSE;
  engine->runs_user_code = runtime && runtime->runs_user_code;
  engine->reference = runtime ? gdl_reference_new (engine->instance) : NULL;
  g_mutex_lock (&engine->lock);
  gdl_scheduler_add_instance (gdl_scheduler_new (engine, NULL, &(GdlPreparation){0}),
                              &(GdlInstanceOptions){0}, engine->instance);
  g_mutex_unlock (&engine->lock);
  return TRUE;
}

static void
stop_work (GdlEngine *engine)
{
  engine->stopping = TRUE;
  if (engine->reference)
    gdl_reference_cancel (engine->reference);
  for (guint i = 0; i < engine->schedulers->len; i++) {
    GdlScheduler *scheduler = engine->schedulers->pdata[i];

    for (GdlWorkers *each = scheduler->workers; each < scheduler->workers + scheduler->n_instances;
         each++) {
      g_cond_broadcast (&each->due);
      if (each->loading_instance)
        gdl_instance_cancel (each->loading_instance);
      /* Its run may outlast the stop, and must then record no graph. */
      if (each->instance && engine->runs_user_code)
        gdl_instance_cancel (each->instance);
    }
  }
}

static gboolean
is_preparing (const GdlEngine *engine)
{
  for (guint i = 1; i < engine->schedulers->len; i++) {
    const GdlScheduler *scheduler = engine->schedulers->pdata[i];

    if (!scheduler->is_retired &&
        (scheduler->workers[scheduler->n_instances - 1].is_loading ||
         (!scheduler->has_delivered && scheduler->workers[0].n_running > 0)))
      return TRUE;
  }
  return FALSE;
}

/* Where a thread is stuck in the user's code, it frees the engine if it ever comes back. */
static void
engine_close (GdlEngine *engine)
{
  gint64 deadline = g_get_monotonic_time ();
  g_autoptr (GPtrArray) threads = g_ptr_array_ref (engine->threads);
  gboolean abandoned = FALSE, was_preparing;

  g_mutex_lock (&engine->lock);
  was_preparing = is_preparing (engine);
  deadline += was_preparing ? PATIENCE_WHILE_PREPARING : PATIENCE_MICROSECONDS;
  stop_work (engine);
  while (engine->runs_user_code && engine->n_threads > 0 && !abandoned)
    abandoned = !g_cond_wait_until (&engine->thread_ended, &engine->lock, deadline) &&
                engine->n_threads > 0;
  engine->abandoned = abandoned;
  g_mutex_unlock (&engine->lock);

  for (guint i = 0; i < threads->len; i++) {
    if (abandoned)
      g_thread_unref (threads->pdata[i]);
    else
      g_thread_join (threads->pdata[i]);
  }
  if (!abandoned)
    engine_free (engine);
  /* A capture that is under way would make the application's next wait for the device fail. */
  if (abandoned && was_preparing)
    gdl_capture_lock_release (gdl_capture_lock_exclude ());
}

/* Takes @key. */
static GdlEngine *
engine_obtain (gchar *key)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&registry_lock);
  GdlEngine *engine = NULL;

  for (GSList *link = registry; key && link && !engine; link = link->next)
    if (g_strcmp0 (((GdlEngine *)link->data)->key, key) == 0)
      engine = link->data;
  if (engine) {
    g_free (key);
  } else {
    engine = g_new0 (GdlEngine, 1);
    engine->key = key;
    engine->schedulers = g_ptr_array_new_with_free_func ((GDestroyNotify)gdl_scheduler_free);
    engine->variants = g_ptr_array_new_with_free_func ((GDestroyNotify)gdl_variant_free);
    engine->threads = g_ptr_array_new ();
    g_mutex_init (&engine->open_lock);
    g_mutex_init (&engine->lock);
    g_cond_init (&engine->thread_ended);
    registry = g_slist_prepend (registry, engine);
  }
  g_atomic_int_inc (&engine->n_members);
  return engine;
}

static void
engine_release (GdlEngine *engine)
{
  gboolean last;

  g_mutex_lock (&registry_lock);
  last = g_atomic_int_dec_and_test (&engine->n_members);
  if (last)
    registry = g_slist_remove (registry, engine);
  g_mutex_unlock (&registry_lock);
  if (last)
    engine_close (engine);
}

/* So that no batch there waits for it. */
static void
leave_subqueue (GdlClient *client)
{
  gdl_subqueue_set_state (client->subqueue, GDL_CLIENT_STALLED);
  gdl_subqueue_set_capacity (client->subqueue, 0);
  gdl_scheduler_wake (client->scheduler);
}

static void
enter_subqueue (GdlClient *client, GdlScheduler *scheduler)
{
  if (client->scheduler != scheduler) {
    if (client->subqueue)
      leave_subqueue (client);
    client->scheduler = scheduler;
    client->subqueue = NULL;
  }
  for (guint i = 0; !client->subqueue && i < client->subqueues->len; i++)
    if (((GdlSubqueue *)client->subqueues->pdata[i])->queue == &scheduler->queue)
      client->subqueue = client->subqueues->pdata[i];
  if (!client->subqueue) {
    client->subqueue = g_new (GdlSubqueue, 1);
    *client->subqueue = (GdlSubqueue){.queue = &scheduler->queue, .max_wait = client->max_wait};
    g_ptr_array_add (client->subqueues, client->subqueue);
  }
  gdl_subqueue_set_state (client->subqueue, GDL_CLIENT_FLOWING);
}

GdlClient *
gdl_client_join (GdlDevice *device, const GdlRuntime *runtime, GstClockTime max_wait,
                 GError **error)
{
  /* Batching gains nothing for preprocessing on the host, and threads of its own do. */
  const gboolean shared = runtime || gdl_device_is_cuda (device);
  GdlEngine *engine = engine_obtain (shared ? g_strjoin (" ", gdl_device_get_name (device),
                                                         runtime ? runtime->identity : NULL, NULL)
                                            : NULL);
  GdlClient *client;

  if (!engine_open (engine, device, runtime, error)) {
    engine_release (engine);
    return NULL;
  }
  client = g_new0 (GdlClient, 1);
  client->engine = engine;
  client->subqueues = g_ptr_array_new_with_free_func (g_free);
  client->max_wait = GST_CLOCK_TIME_IS_VALID (max_wait) ? (gint64)GST_TIME_AS_USECONDS (max_wait)
                                                        : GDL_AUTOMATIC_WAIT;
  g_mutex_lock (&engine->lock);
  enter_subqueue (client, engine->schedulers->pdata[0]);
  g_mutex_unlock (&engine->lock);
  return client;
}

void
gdl_client_leave (GdlClient *client)
{
  g_mutex_lock (&client->engine->lock);
  leave_subqueue (client);
  g_mutex_unlock (&client->engine->lock);
  engine_release (client->engine);
  g_ptr_array_unref (client->subqueues);
  g_free (client);
}

GdlInstance *
gdl_client_get_instance (const GdlClient *client)
{
  return client->engine->instance;
}

guint
gdl_client_count_members (const GdlClient *client)
{
  return (guint)g_atomic_int_get (&client->engine->n_members);
}

gboolean
gdl_client_prepare (GdlClient *client, const GdlRequest *request)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&client->engine->lock);

  return gdl_engine_prepare (client->engine, request);
}

GdlWorker *
gdl_client_submit (GdlClient *client, const GPtrArray *requests)
{
  GdlEngine *engine = client->engine;
  const gint64 now = g_get_monotonic_time ();
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&engine->lock);

  for (guint i = 0; i < requests->len; i++) {
    GdlRequest *request = requests->pdata[i];

    request->submitted = now;
    request->continues_frame = i > 0;
    enter_subqueue (client, gdl_engine_route (engine, request, i > 0 ? client->scheduler : NULL));
    gdl_subqueue_set_capacity (client->subqueue, request->capacity * requests->len);
    gdl_subqueue_add (client->subqueue, request);
  }
  return gdl_scheduler_dispatch (client->scheduler);
}

gboolean
gdl_client_cancel (GdlClient *client, const GPtrArray *requests, gboolean all_or_none)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&client->engine->lock);

  for (guint i = 0; all_or_none && i < requests->len; i++)
    if (!((GdlRequest *)requests->pdata[i])->subqueue)
      return FALSE;
  for (guint i = 0; i < requests->len; i++) {
    GdlRequest *request = requests->pdata[i];

    if (request->subqueue) {
      gdl_subqueue_remove (request);
      gdl_request_unref (request); /* never the last reference: @requests has one */
    }
  }
  /* Another instance may suit what is left. */
  gdl_scheduler_wake (client->scheduler);
  return TRUE;
}

void
gdl_client_set_state (GdlClient *client, GdlClientState state)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&client->engine->lock);

  gdl_subqueue_set_state (client->subqueue, state);
  gdl_scheduler_wake (client->scheduler);
}
