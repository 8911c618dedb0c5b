/* The inside of the engine, shared by its files.
 *
 * An engine has a scheduler for the model as given, and one for each prepared model. A scheduler
 * has the requests that wait for its model, and the instances that run them. The engine's lock
 * guards all that is here, and the caller holds it, unless a comment says otherwise.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "engine/batch-check.h"
#include "engine/engine.h"
#include "engine/model-check.h"

#define GDL_ENGINE_THREAD "dlpack-engine"
#define GDL_WORKERS_PER_INSTANCE 2

/* With room for those that take over from others. */
#define GDL_INSTANCE_SLOTS (2 * GDL_MAX_INSTANCES + 2)

/* The changes that the description can name: all below GDL_CHANGE_PEAKS. */
#define GDL_N_CHANGES 4

#define GDL_CHANGES_OF_SHAPE (GDL_CHANGE_BATCH | GDL_CHANGE_SIZE)

typedef struct GdlEngine GdlEngine;
typedef struct GdlScheduler GdlScheduler;
typedef struct GdlVariant GdlVariant;

/* The sizes of batch that an instance runs on zeros, before it takes frames. */
typedef enum {
  GDL_WARM_UP_NONE,
  GDL_WARM_UP_LARGEST,
  GDL_WARM_UP_EXTREMES, /* and 1 */
  GDL_WARM_UP_ALL,
} GdlWarmUp;

/* How an instance is to be opened. */
typedef struct {
  gboolean is_fused;
  GdlWarmUp warm_up;
  GdlTensorInfo input; /* of the largest batch */
  gboolean keeps_tensors;
  guint most_rows;     /* 0 for no limit of its own */
  gboolean is_interim; /* it pads every batch to @most_rows, until one with all sizes is open */
  guint n_cores;       /* its share of the CPU; 0 where it has no share of its own */
} GdlInstanceOptions;

/* One loaded copy of a model, and its workers. */
typedef struct {
  GdlScheduler *scheduler;
  GdlInstanceOptions options;    /* constant */
  GdlInstance *instance;         /* constant while it has workers; NULL unless it is open */
  GdlInstance *loading_instance; /* for cancelling */
  gboolean is_loading, is_retired;
  guint n_workers, n_running;
  GCond due;
  gint64 alarm; /* when a sleeping worker wakes by itself; G_MAXINT64 where none is known to */
  gint64 last_finish;
  GdlInstanceCheck check;

  /* For running a live frame on the thread that brings it. */
  GdlWorker *callers; /* there while it has workers, and counted among them while it runs */
  gint quick_width,
      quick_height; /* of the last batch, if that was one frame and replayed quickly */
  gint64 idle_from; /* when it will have rested for much longer than that batch took */
} GdlWorkers;

struct GdlScheduler {
  /* Constant, but for the scheduler of the model as given, until it first fuses. */
  GdlEngine *engine;
  GdlVariant *variant; /* NULL for the model as given */
  GdlPreparation preparation;
  GdlTensorInfo picture; /* one that it has had, with a batch of 1 */
  gboolean is_awaited;   /* frames of files wait for it to open */
  GdlBatchCheck *batch_check;
  GdlModelCheck *model_check; /* NULL without a model */

  GdlBatchQueue queue;
  GdlSubqueue moved; /* requests from elsewhere, whose clients may have left */
  GdlWorkers workers[GDL_INSTANCE_SLOTS];
  guint n_instances;
  gboolean is_retired, has_delivered, has_warned;
  guint approved_rows;
  guint64 serial; /* as in GdlModelState */

  /* For scaling.c. */
  guint64 n_batches;
  guint backlog;     /* how many more batches have had to queue than not, of late */
  gint64 batch_time; /* microseconds, while they queue */
  gboolean cannot_grow, cannot_fuse;
};

struct GdlEngine {
  gchar *key;       /* NULL where the engine is not shared */
  gint n_members;   /* atomic, and changed with the registry's lock */
  GMutex open_lock; /* held while the first instance opens; it guards the next three until then */
  GdlInstance *instance; /* of the first instance of the model as given */
  GdlReference *reference;
  gboolean runs_user_code;

  GMutex lock;
  GPtrArray *schedulers; /* the first is that of the model as given */
  GPtrArray *variants;
  const gchar *rejections[GDL_N_CHANGES]; /* interned: why each change was last given up */
  guint64 serial, n_batches;

  GPtrArray *threads;
  guint n_threads; /* that have not ended */
  GCond thread_ended;
  gboolean stopping, abandoned;
};

/* engine.c. @function runs without the lock, and closing the engine waits for it. */
void gdl_engine_start_thread (GdlEngine *engine, void (*function) (gpointer), gpointer data);

/* scheduler.c. The engine owns the scheduler. @preparation is copied. */
GdlScheduler *gdl_scheduler_new (GdlEngine *engine, GdlVariant *variant,
                                 const GdlPreparation *preparation);
void gdl_scheduler_free (GdlScheduler *scheduler);

/* After any change to its queue. */
void gdl_scheduler_wake (GdlScheduler *scheduler);

/* The same after a submission, with the result of gdl_client_submit(). */
GdlWorker *gdl_scheduler_dispatch (GdlScheduler *scheduler);
guint gdl_scheduler_count_running (const GdlScheduler *scheduler); /* batches */

/* Ends its workers, and sends the requests that wait where they now belong. */
void gdl_scheduler_retire (GdlScheduler *scheduler);

/* Waits, without the lock, for a batch that @workers is to run. Gives its turn on the instance, or
 * 0 where the worker is to end. @batch has the one before, which is finished. */
guint64 gdl_scheduler_wait_for_batch (GdlWorkers *workers, GPtrArray *batch);

/* Moves the next requests into the empty @batch, and gives its turn on the instance. */
guint64 gdl_scheduler_take_batch (GdlWorkers *workers, GPtrArray *batch);

/* worker.c. @workers has its instance. */
void gdl_workers_start (GdlWorkers *workers);

/* The worker for the calling thread, with @request as its batch; or NULL where it may be slow. */
GdlWorker *gdl_workers_lend (GdlWorkers *workers, const GdlRequest *request);

/* scaling.c. The instance opens on a thread of its own, unless @instance is given. */
void gdl_scheduler_add_instance (GdlScheduler *scheduler, const GdlInstanceOptions *options,
                                 GdlInstance *instance);

/* After @workers has run a batch that began with @request, and whose pictures were @input. */
void gdl_scheduler_grow (GdlWorkers *workers, const GdlRequest *request,
                         const GdlTensorInfo *input);

/* Whether the instances that share out the CPU's cores take the place of the first. */
gboolean gdl_scheduler_shares_cores (const GdlScheduler *scheduler);

/* @workers has failed to open or to agree. @large_steps is nullable. */
void gdl_workers_reject (GdlWorkers *workers, GdlVerdict verdict, const GError *reason,
                         const GArray *large_steps);

/* variant.c. The scheduler that is to run @request, which it is fitted to. @leader (nullable) is
 * where the request before it, of the same frame, has gone. */
GdlScheduler *gdl_engine_route (GdlEngine *engine, GdlRequest *request, GdlScheduler *leader);

/* As gdl_client_prepare(). */
gboolean gdl_engine_prepare (GdlEngine *engine, const GdlRequest *request);

/* For a request that has been routed before and is not waiting. Takes a reference of its own. */
void gdl_engine_reroute (GdlEngine *engine, GdlRequest *request);

/* Retires the variant's scheduler, and tries fewer changes. */
void gdl_variant_reject (GdlVariant *variant, GdlVerdict verdict, const GError *reason,
                         const GArray *large_steps);
void gdl_variant_free (GdlVariant *variant);

void gdl_engine_note_rejection (GdlEngine *engine, GdlChanges changes, const GError *reason);

/* The picture or clip of @request, as the model as given declares it but with a batch of 1. */
GdlTensorInfo gdl_engine_describe_picture (const GdlEngine *engine, const GdlRequest *request);
