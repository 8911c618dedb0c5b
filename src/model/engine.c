/* The engine's lanes and threads.
 *
 * Two threads share each lane. While one sleeps on its batch, the other queues the next behind it,
 * so that a busy GPU never idles. A small model that takes one frame at a time leaves most of a GPU
 * unused even so, and gets further lanes while frames pile up.
 *
 * On the CPU such a model spreads badly over the cores. There the further lanes share the cores out
 * among themselves, and stand in for the first, which has them all, while frames pile up.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "model/engine.h"

#include "model/batch-check.h"

#define WORKERS_PER_LANE 2
#define MOST_AUTOMATIC_LANES 8

/* More than one file keeps waiting, so that a single short clip does not pay for loading twice. */
#define BACKLOG_PER_LANE 8

/* One file has frames enough in flight for this many. */
#define MOST_LANES_SHARING_CORES 4
#define BATCHES_BEFORE_SHARING_CORES 8

/* More than one camera's 3 and a finished one that still counts as running. A share of the cores
 * would make each of that camera's frames later. */
#define FRAMES_IN_A_PILE 5

/* How long stopping waits for a call of the user's code, which may never return. */
#define PATIENCE_MICROSECONDS (3 * G_TIME_SPAN_SECOND)

typedef struct Engine Engine;

/* A lane and its workers. Guarded by the engine's lock. */
typedef struct {
  Engine *engine;
  GdlLane *lane;       /* NULL while it opens, and where that failed; then constant */
  GdlTensorInfo input; /* what a further lane rehearses with */
  guint n_cores;       /* its share of the CPU; 0 where it has no share of its own */
  GThread *workers[WORKERS_PER_LANE];
  GCond due;
  gint64 alarm; /* when a sleeping worker wakes by itself; G_MAXINT64 where none is known to */
  guint n_running;
  guint64 n_turns;
} Crew;

struct Engine {
  gchar *key;      /* NULL where the engine is not shared */
  guint n_members; /* guarded by registry_lock */
  gboolean runs_user_code;
  GdlBatchCheck *check;
  GMutex open_lock; /* held while the first lane opens */

  GMutex lock; /* guards what follows, and the clients' lines */
  GCond worker_left;
  GdlLineup lineup;
  Crew crews[GDL_MAX_INSTANCES];
  guint n_crews, n_workers;
  gboolean stopping, abandoned;
};

struct GdlClient {
  Engine *engine;
  GdlLine line;
};

static GMutex registry_lock;
static GSList *registry;

static gpointer work (gpointer data);
static gpointer open_and_work (gpointer data);

static void
start_worker (Crew *crew, GThreadFunc function)
{
  crew->workers[crew->workers[0] ? 1 : 0] = g_thread_new ("dlpack-engine", function, crew);
  crew->engine->n_workers++;
}

static Crew *
add_crew (Engine *engine)
{
  Crew *crew = &engine->crews[engine->n_crews++];

  crew->engine = engine;
  crew->alarm = G_MAXINT64;
  g_cond_init (&crew->due);
  return crew;
}

static guint
count_lanes_sharing_cores (void)
{
  static gsize count;

  if (g_once_init_enter (&count))
    g_once_init_leave (&count, MIN (g_get_num_processors (), MOST_LANES_SHARING_CORES));
  return (guint)count;
}

/* The shares add up to all the cores, which can have become fewer than the lanes. */
static guint
share_out_cores (guint index)
{
  return MAX ((g_get_num_processors () + index) / count_lanes_sharing_cores (), 1);
}

static gboolean
frames_pile_up (const Engine *engine)
{
  guint n_frames = engine->lineup.n_waiting;

  for (guint i = 0; i < engine->n_crews; i++)
    n_frames += engine->crews[i].n_running;
  return n_frames >= FRAMES_IN_A_PILE;
}

/* Only a complete set of lanes uses all the cores. */
static gboolean
shares_cores (const Engine *engine)
{
  guint n_open = 0;

  for (guint i = 1; i < engine->n_crews; i++)
    n_open += engine->crews[i].lane && engine->crews[i].n_cores > 0;
  return n_open == count_lanes_sharing_cores () && frames_pile_up (engine);
}

/* Of the crews whose kind is on duty: those with a share of the cores, or those without. */
static Crew *
find_least_busy (Engine *engine)
{
  const gboolean sharing = shares_cores (engine);
  Crew *best = &engine->crews[sharing ? 1 : 0];

  for (Crew *crew = best + 1; crew < engine->crews + engine->n_crews; crew++)
    if (crew->lane && (crew->n_cores > 0) == sharing && crew->n_running < best->n_running)
      best = crew;
  return best;
}

static gboolean
is_next (const Crew *crew)
{
  const Crew *best = find_least_busy (crew->engine);

  return (crew->n_cores > 0) == (best->n_cores > 0) && crew->n_running <= best->n_running;
}

static void
wake_if_due (Engine *engine)
{
  Crew *crew = find_least_busy (engine);

  if (crew->n_running < WORKERS_PER_LANE &&
      gdl_lineup_find_start_time (&engine->lineup, crew->n_running > 0) < crew->alarm)
    g_cond_signal (&crew->due);
}

/* The batch's turn on the crew's lane, or 0 once the engine stops. */
static guint64
wait_for_batch (Crew *crew, GPtrArray *batch)
{
  Engine *engine = crew->engine;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&engine->lock);

  crew->n_running -= batch->len > 0;
  g_ptr_array_set_size (batch, 0);
  engine->lineup.limit = gdl_batch_check_get_limit (engine->check);
  while (!engine->stopping) {
    const gint64 start = gdl_lineup_find_start_time (&engine->lineup, crew->n_running > 0);

    if (!is_next (crew)) {
      wake_if_due (engine);
      g_cond_wait (&crew->due, &engine->lock);
    } else if (start == G_MAXINT64) {
      g_cond_wait (&crew->due, &engine->lock);
    } else if (start > g_get_monotonic_time ()) {
      crew->alarm = start;
      g_cond_wait_until (&crew->due, &engine->lock, start);
      crew->alarm = G_MAXINT64;
    } else {
      gdl_lineup_take_batch (&engine->lineup, batch);
      crew->n_running++;
      wake_if_due (engine);
      return ++crew->n_turns;
    }
  }
  return 0;
}

static gboolean
is_on_host (const Engine *engine)
{
  return !gdl_device_is_cuda (gdl_lane_get_device (engine->crews[0].lane));
}

static guint
count_lanes_wanted (const Engine *engine, const GdlRequest *request, const GdlTensorInfo *input)
{
  const GdlModelInfo *model = gdl_lane_get_info (engine->crews[0].lane);

  if (!model || engine->runs_user_code || engine->stopping || request->error)
    return 1;
  if (request->instances > 0)
    return request->instances;
  if ((request->max_batch > 1 && !gdl_batch_check_has_failed (engine->check)) ||
      !model->is_cheap_to_repeat)
    return 1;
  if (!is_on_host (engine))
    return input ? MIN (1 + engine->lineup.n_waiting / BACKLOG_PER_LANE, MOST_AUTOMATIC_LANES) : 1;
  /* Another element has stated the number of instances. */
  if (engine->n_crews > 1 && engine->crews[engine->n_crews - 1].n_cores == 0)
    return 1;
  if (count_lanes_sharing_cores () == 1 || !frames_pile_up (engine) ||
      engine->lineup.n_batches < BATCHES_BEFORE_SHARING_CORES)
    return 1;
  return 1 + count_lanes_sharing_cores ();
}

/* After @request has run. @input is NULL where it ran without a graph. */
static void
grow_if_wanted (Engine *engine, const GdlRequest *request, const GdlTensorInfo *input)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&engine->lock);

  /* One at a time: runtimes take turns at setting up anyway, and so each lane helps sooner. */
  if (engine->crews[engine->n_crews - 1].lane &&
      engine->n_crews < count_lanes_wanted (engine, request, input)) {
    Crew *crew = add_crew (engine);

    crew->input = input ? *input : (GdlTensorInfo){.ndim = -1};
    if (is_on_host (engine) && request->instances == 0)
      crew->n_cores = share_out_cores ((guint)(crew - engine->crews) - 1);
    start_worker (crew, open_and_work);
  }
}

static void
engine_free (Engine *engine)
{
  /* The first lane goes last: the others report to it. */
  for (guint i = engine->n_crews; i-- > 0;) {
    g_clear_pointer (&engine->crews[i].lane, gdl_lane_close);
    g_cond_clear (&engine->crews[i].due);
  }
  g_mutex_clear (&engine->open_lock);
  g_mutex_clear (&engine->lock);
  g_cond_clear (&engine->worker_left);
  gdl_batch_check_free (engine->check);
  g_free (engine->key);
  g_free (engine);
}

static gpointer
leave_work (Engine *engine)
{
  gboolean last_to_go;

  g_mutex_lock (&engine->lock);
  last_to_go = --engine->n_workers == 0 && engine->abandoned;
  g_cond_signal (&engine->worker_left);
  g_mutex_unlock (&engine->lock);
  if (last_to_go)
    engine_free (engine);
  return NULL;
}

/* All are finished before the first client hears, so that each is woken once for all of its own. */
static void
hand_back (Crew *crew, const GPtrArray *batch)
{
  for (guint i = 0; i < batch->len; i++) {
    GdlRequest *request = batch->pdata[i];

    g_clear_pointer (&request->frame, gdl_frame_free);
    request->instance = (guint)(crew - crew->engine->crews);
    g_atomic_int_set (&request->finished, TRUE);
  }
  for (guint i = 0; i < batch->len; i++) {
    g_autoptr (GdlRequest) request = batch->pdata[i];

    request->done (request->user_data);
  }
}

static gpointer
work (gpointer data)
{
  Crew *crew = data;
  GdlBatchRunner *runner = gdl_batch_runner_new (crew->lane);
  g_autoptr (GPtrArray) batch = g_ptr_array_new ();

  for (guint64 turn; (turn = wait_for_batch (crew, batch));) {
    gdl_batch_check_run (crew->engine->check, runner, crew->lane, turn, (GdlRequest **)batch->pdata,
                         batch->len);
    if (crew == crew->engine->crews)
      grow_if_wanted (crew->engine, batch->pdata[0], gdl_batch_get_transient_input (runner));
    hand_back (crew, batch);
  }
  gdl_batch_runner_free (runner);
  return leave_work (crew->engine);
}

/* A further lane takes no frames until it is as fast as the first. */
static gpointer
open_and_work (gpointer data)
{
  Crew *crew = data;
  Engine *engine = crew->engine;
  GdlLane *lane = gdl_lane_open_another (engine->crews[0].lane,
                                         crew->input.ndim < 0 ? NULL : &crew->input, crew->n_cores);

  g_mutex_lock (&engine->lock);
  crew->lane = lane;
  if (lane && !engine->stopping)
    start_worker (crew, work);
  g_mutex_unlock (&engine->lock);
  return lane ? work (crew) : leave_work (engine);
}

static gboolean
engine_open (Engine *engine, GdlDevice *device, const GdlRuntime *runtime, GError **error)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&engine->open_lock);
  GdlLane *lane;
  Crew *crew;

  if (engine->crews[0].lane)
    return TRUE;
  lane = gdl_lane_open (device, runtime, error);
  if (!lane)
    return FALSE;
  g_mutex_lock (&engine->lock);
  engine->runs_user_code = runtime && runtime->runs_user_code;
  crew = add_crew (engine);
  crew->lane = lane;
  for (guint i = 0; i < WORKERS_PER_LANE; i++)
    start_worker (crew, work);
  g_mutex_unlock (&engine->lock);
  return TRUE;
}

/* Where a worker is stuck in the user's code, it frees the engine if it ever comes back. */
static void
engine_close (Engine *engine)
{
  const gint64 deadline = g_get_monotonic_time () + PATIENCE_MICROSECONDS;
  g_autoptr (GPtrArray) workers = g_ptr_array_new ();
  gboolean abandoned = FALSE;

  g_mutex_lock (&engine->lock);
  engine->stopping = TRUE;
  for (Crew *crew = engine->crews; crew < engine->crews + engine->n_crews; crew++) {
    g_cond_broadcast (&crew->due);
    for (guint i = 0; i < WORKERS_PER_LANE && crew->workers[i]; i++)
      g_ptr_array_add (workers, crew->workers[i]);
  }
  while (engine->runs_user_code && engine->n_workers > 0 && !abandoned)
    abandoned =
        !g_cond_wait_until (&engine->worker_left, &engine->lock, deadline) && engine->n_workers > 0;
  engine->abandoned = abandoned;
  g_mutex_unlock (&engine->lock);

  for (guint i = 0; i < workers->len; i++) {
    if (abandoned)
      g_thread_unref (workers->pdata[i]);
    else
      g_thread_join (workers->pdata[i]);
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
    engine->check = gdl_batch_check_new ();
    engine->lineup.limit = G_MAXUINT;
    g_mutex_init (&engine->open_lock);
    g_mutex_init (&engine->lock);
    g_cond_init (&engine->worker_left);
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
  client->line.max_wait = (gint64)GST_TIME_AS_USECONDS (max_wait);
  gdl_client_set_supply (client, GDL_SUPPLY_FLOWING);
  return client;
}

void
gdl_client_leave (GdlClient *client)
{
  gdl_client_set_supply (client, GDL_SUPPLY_STALLED);
  engine_release (client->engine);
  g_free (client);
}

GdlLane *
gdl_client_get_lane (const GdlClient *client)
{
  return client->engine->crews[0].lane;
}

void
gdl_client_submit (GdlClient *client, const GPtrArray *requests)
{
  Engine *engine = client->engine;
  const gint64 now = g_get_monotonic_time ();
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&engine->lock);

  for (guint i = 0; i < requests->len; i++) {
    GdlRequest *request = requests->pdata[i];

    request->submitted = now;
    request->continues_frame = i > 0;
    gdl_lineup_add (&engine->lineup, &client->line, request);
  }
  wake_if_due (engine);
}

gboolean
gdl_client_cancel (GdlClient *client, const GPtrArray *requests, gboolean all_or_none)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&client->engine->lock);

  /* They start in order. */
  if (all_or_none && requests->len > 0 && !((GdlRequest *)requests->pdata[0])->waiting)
    return FALSE;
  for (guint i = 0; i < requests->len; i++) {
    GdlRequest *request = requests->pdata[i];

    if (request->waiting) {
      gdl_lineup_remove (&client->engine->lineup, &client->line, request);
      gdl_request_unref (request); /* never the last reference: @requests has one */
    }
  }
  return TRUE;
}

void
gdl_client_set_supply (GdlClient *client, GdlSupply supply)
{
  Engine *engine = client->engine;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&engine->lock);

  gdl_lineup_set_supply (&engine->lineup, &client->line, supply);
  wake_if_due (engine);
}
