/* One open model with its stream and its memory: the engine's side of the back-end seam.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "config/runtime.h"
#include "tensor/pool.h"

#include <glib/gstdio.h>

typedef struct GdlInstance GdlInstance;
struct GdlInstance {
  /* Constant once it is open. */
  GdlBackendHost host; /* first, so that the back end's calls find the instance */
  GdlDevice *device;
  GdlPool *pool;            /* only work on the host's stream may write to its tensors */
  const GdlModelInfo *info; /* NULL without a model */
  const GdlBackend *backend;
  gpointer model;           /* atomic for gdl_instance_cancel() */
  gboolean keeps_one_shape; /* as its model does, or because this was set before it loaded */

  /* The rest is private. */
  GdlInstance *first; /* the instance that keeps what all have in common */
  gchar *path;
  GHashTable *options;
  GStatBuf file; /* as it was before the model was read */
  GdlPreparation preparation;

  GMutex turn_lock; /* guards the counts of turns */
  GCond turn_ended;
  guint64 turns_taken, turns_ended;

  /* For the batch whose turn it is; not used on the host. */
  GPtrArray *transient_inputs;
  guint eager_rows, avoidable_padding;
  gboolean has_replayed; /* in the last run; the batch may read it */

  /* Atomic: the rows that it has run, where it keeps one shape. */
  gint kept_rows;

  GMutex warnings_lock;
  GPtrArray *warnings;
};

/* With a NULL @runtime there is no model, only the stream and the pool. */
GdlInstance *gdl_instance_open (GdlDevice *device, const GdlRuntime *runtime, GError **error);

/* For a further copy of @first's model, which gdl_instance_load() opens. It is the model as given
 * where @preparation has no changes. That is copied, but its large steps must outlive the instance,
 * and so must @first, which gets its warnings. @n_cores is as in GdlBackendHost. */
GdlInstance *gdl_instance_new_another (GdlInstance *first, const GdlPreparation *preparation,
                                       guint n_cores, GError **error);
gboolean gdl_instance_load (GdlInstance *instance, GError **error);

/* Runs the model on zeros, so that frames of this shape will not wait for its first run. */
gboolean gdl_instance_warm_up (GdlInstance *instance, const GdlTensorInfo *input,
                               gboolean transient, GError **error);

/* From another thread: makes loading and warming up fail soon, and the instance useless. */
void gdl_instance_cancel (GdlInstance *instance);

void gdl_instance_close (GdlInstance *instance);

/* For the users of all of the model's instances, once for each text. Thread-safe. */
void gdl_instance_warn (GdlInstance *instance, const gchar *text);

/* The warning number @index, or NULL while there is none. Thread-safe. */
const gchar *gdl_instance_get_warning (GdlInstance *instance, guint index);

/* Batches have the instance in turns, numbered from 1, so that a model with state sees its frames
 * in order. The turn is needed to queue any work on the stream, since a graph that is being
 * recorded would swallow it. Waiting again during the turn returns at once. Every batch must end
 * its turn.
 */
guint64 gdl_instance_take_turn (GdlInstance *instance);
gboolean gdl_instance_is_free (GdlInstance *instance);
void gdl_instance_wait_for_turn (GdlInstance *instance, guint64 turn);
void gdl_instance_end_turn (GdlInstance *instance, guint64 turn);

/* To 1, 2, 4, 8, 12, 16, 24, 32, 48 and so on: a third of a large batch is padding at the most. */
guint gdl_round_up_rows (guint count);

/* The rows to run @n_frames pictures with, which is more where the model wants padding. Padding
 * costs nothing unless @is_urgent: something waits for the model. */
guint gdl_instance_choose_rows (GdlInstance *instance, guint n_frames, guint limit,
                                gboolean transient, gboolean is_urgent);

/* The first transient run of each batch size can take a second. This pays for all sizes below
 * @input's at once, so that live streams are held up when they start and not again later. */
void gdl_instance_warm_up_smaller_batches (GdlInstance *instance, const GdlTensorInfo *input);

/* An input tensor. @transient is cleared where it cannot be the one that such runs always get. */
GstMemory *gdl_instance_acquire_input (GdlInstance *instance, const GdlTensorInfo *info,
                                       gboolean *transient, GError **error);

/* Queues the model. Keep @inputs and @outputs, an array of GdlNamedTensor that is appended to,
 * until the stream has finished; also on failure. @peaks (nullable) takes those of a model that has
 * any out of @outputs. */
gboolean gdl_instance_run (GdlInstance *instance, GstMemory *const *inputs, guint n_inputs,
                           gboolean transient, GArray *outputs, GstMemory **peaks, GError **error);

/* An empty array of GdlNamedTensor that owns their memories. */
GArray *gdl_named_tensors_new (void);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlInstance, gdl_instance_close)
