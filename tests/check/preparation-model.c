/* The back end of preparation.c. Each wrong result is one that stampcheck refuses.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "preparation-model.h"

#include "config/runtime.h"
#include "engine/batch.h"

#include <math.h>

#define DIGITS 16
#define N_STEPS 2
#define LARGE_STEP 1

typedef struct {
  const GdlBackendHost *host;
  Fault fault;
  GdlChanges changes;
  gboolean has_large_step_in_float32;
  GdlTensorInfo input, output;
  GdlModelInfo info;
  guint n_runs; /* not guarded, so that TSan reports runs that overlap */
} Model;

static guint n_open;

static gboolean
has_fault (const Model *model, Fault fault, GdlChanges change)
{
  return model->fault == fault && (model->changes & change);
}

/* Slowly, so that stops and flushes meet it. */
static gboolean
load (const Model *model, GError **error)
{
  for (guint step = 0; model->changes && step < 5; step++) {
    if (g_atomic_int_get (&model->host->cancelled))
      return gdl_fail (error, GST_DLPACK_ERROR_MODEL, "Cancelled.");
    g_usleep (500);
  }
  if (has_fault (model, FAULT_FLOAT16_CANNOT_OPEN, GDL_CHANGE_FLOAT16) ||
      has_fault (model, FAULT_BATCH_CANNOT_OPEN, GDL_CHANGE_BATCH) ||
      has_fault (model, FAULT_FUSED_CANNOT_OPEN, GDL_CHANGE_FUSE) ||
      has_fault (model, FAULT_REFERENCE_CANNOT_OPEN, GDL_CHANGE_PEAKS))
    return gdl_fail (error, GST_DLPACK_ERROR_MODEL, "It cannot open.");
  return TRUE;
}

static gpointer
open_model (const GdlBackendHost *host, const gchar *path, GHashTable *options, GError **error)
{
  const GdlPreparation *preparation = host->preparation;
  const GdlChanges changes = preparation ? preparation->changes : 0;
  const gint64 rows = changes & GDL_CHANGE_BATCH ? -1 : 1;
  g_autofree Model *model = g_new (Model, 1);

  *model = (Model){
      .host = host,
      .fault = preparation
                   ? ((Model *)preparation->given_model)->fault
                   : (Fault)g_ascii_strtoull (g_hash_table_lookup (options, "fault"), NULL, 10),
      .changes = changes,
      .has_large_step_in_float32 = preparation && preparation->n_large_steps == 1 &&
                                   preparation->large_steps[0] == LARGE_STEP,
      .input = {g_intern_string ("image"), GDL_FLOAT32, 4, {rows, 1, 4, 4}},
      .output = {g_intern_string ("stamp"), GDL_FLOAT32, 2, {rows, DIGITS}},
  };
  model->info = (GdlModelInfo){
      .inputs = &model->input,
      .outputs = &model->output,
      .n_inputs = 1,
      .n_outputs = 1,
      .keeps_rows = TRUE,
      .needs_batch_check = TRUE,
      .is_cheap_to_repeat = TRUE,
      .runtime = "stamps",
      .precision = changes & GDL_CHANGE_FLOAT16 ? "float16" : "float32",
      .possible_changes =
          changes ? 0 : GDL_CHANGE_BATCH | GDL_CHANGE_FLOAT16 | GDL_CHANGE_FUSE | GDL_CHANGE_PEAKS,
      .has_peaks = (changes & (GDL_CHANGE_FLOAT16 | GDL_CHANGE_PEAKS)) != 0,
  };
  if (!load (model, error))
    return NULL;
  g_atomic_int_inc (&n_open);
  return g_steal_pointer (&model);
}

static const GdlModelInfo *
describe_model (gpointer model)
{
  return &((Model *)model)->info;
}

/* The frame's number is the second four digits of its stamp. */
static gboolean
has_late_frame (const gfloat *stamps, gint64 rows)
{
  for (const gfloat *stamp = stamps; stamp < stamps + rows * DIGITS; stamp += DIGITS) {
    glong number = 0;

    for (guint i = 0; i < 4; i++)
      number += lroundf ((stamp[4 + i] * 255 - 8) / 16) * (1L << 4 * i);
    if (number == LATE_FRAME)
      return TRUE;
  }
  return FALSE;
}

static gfloat *
add_output (const Model *model, GdlBackendRun *run, GdlTensorInfo info)
{
  run->output_names[run->n_outputs] = info.name;
  run->outputs[run->n_outputs] = model->host->allocate (model->host, &info, NULL);
  return run->outputs[run->n_outputs++]->dl_tensor.data;
}

static void
add_peaks (const Model *model, GdlBackendRun *run, gboolean overflows)
{
  gfloat *peaks = add_output (
      model, run, (GdlTensorInfo){g_intern_string ("peaks"), GDL_FLOAT32, 1, {N_STEPS}});

  peaks[0] = 1;
  peaks[LARGE_STEP] = overflows                                                     ? INFINITY
                      : has_fault (model, FAULT_HAS_A_LARGE_STEP, GDL_CHANGE_PEAKS) ? 1e6F
                                                                                    : 1;
}

static gboolean
answer (const Model *model, GdlBackendRun *run, GError **error)
{
  const DLTensor *input = &run->inputs[0]->dl_tensor;
  const gint64 rows = input->shape[0];
  const gfloat *stamps = (gfloat *)((guint8 *)input->data + input->byte_offset);
  const gboolean is_late = has_late_frame (stamps, rows);
  const gboolean overflows =
      (has_fault (model, FAULT_OVERFLOWS_LATE, GDL_CHANGE_FLOAT16) && is_late) ||
      (has_fault (model, FAULT_FUSED_OVERFLOWS, GDL_CHANGE_FUSE) && model->n_runs > 12) ||
      (has_fault (model, FAULT_HAS_A_LARGE_STEP, GDL_CHANGE_FLOAT16) &&
       !model->has_large_step_in_float32);
  const gboolean differs = overflows ||
                           has_fault (model, FAULT_FLOAT16_DIFFERS, GDL_CHANGE_FLOAT16) ||
                           has_fault (model, FAULT_FUSED_DIFFERS, GDL_CHANGE_FUSE);
  const gboolean mixes = has_fault (model, FAULT_BATCH_MIXES_ROWS, GDL_CHANGE_BATCH);
  gfloat *output;

  if (rows != 1 && !(model->changes & GDL_CHANGE_BATCH))
    g_error ("a model with a batch of 1 was given %" G_GINT64_FORMAT " rows", rows);
  if (has_fault (model, FAULT_FLOAT16_FAILS_LATE, GDL_CHANGE_FLOAT16) && is_late)
    return gdl_fail (error, GST_DLPACK_ERROR_MODEL, "It cannot run.");
  output =
      add_output (model, run, (GdlTensorInfo){model->output.name, GDL_FLOAT32, 2, {rows, DIGITS}});
  for (gint64 i = 0; i < rows * DIGITS; i++)
    output[i] = differs ? 0.5F : stamps[mixes ? i % DIGITS : i];
  if (model->info.has_peaks)
    add_peaks (model, run, overflows);
  return TRUE;
}

static gboolean
run_model (gpointer data, GdlBackendRun *run, GError **error)
{
  Model *model = data;
  gboolean has_run;

  /* Frames pile up meanwhile, which is what brings further instances. */
  g_usleep (200 + model->n_runs++ % 4 * 100);
  has_run = answer (model, run, error);
  run->inputs[0]->deleter (run->inputs[0]);
  return has_run;
}

static void
close_model (gpointer model)
{
  g_atomic_int_add (&n_open, -1);
  g_free (model);
}

/* These two read the model, so that sanitizers report a call after close(). */
static void
interrupt_model (gpointer data)
{
  g_assert_nonnull (((Model *)data)->host);
}

static void
approve_model (gpointer data, guint rows)
{
  const Model *model = data;

  if (has_fault (model, FAULT_FLOAT16_DIFFERS, GDL_CHANGE_FLOAT16) ||
      (has_fault (model, FAULT_BATCH_MIXES_ROWS, GDL_CHANGE_BATCH) && rows > 1))
    g_error ("a model that is wrong was approved for %u rows", rows);
}

guint
preparation_model_count_open (void)
{
  return g_atomic_int_get (&n_open);
}

GdlRuntime *find_runtime (const gchar *model, const gchar *options,
                          GError **error) __asm__ ("__wrap_gdl_runtime_find");

GdlRuntime *
find_runtime (const gchar *model, const gchar *options, GError **error)
{
  static const GdlBackend backend = {.abi = GDL_BACKEND_ABI,
                                     .open = open_model,
                                     .describe = describe_model,
                                     .run = run_model,
                                     .close = close_model,
                                     .interrupt = interrupt_model,
                                     .approve = approve_model};
  GdlRuntime *runtime = g_new0 (GdlRuntime, 1);

  runtime->backend = &backend;
  /* The engine loads further copies only from a file that has not changed. */
  runtime->model = g_strdup ("/proc/self/exe");
  runtime->identity = g_strdup (model);
  runtime->options = g_hash_table_new_full (g_str_hash, g_str_equal, NULL, g_free);
  g_hash_table_insert (runtime->options, "fault", g_strdup (model));
  return runtime;
}

gboolean is_transient (const GdlInstance *instance,
                       const GdlRequest *request) __asm__ ("__wrap_gdl_batch_is_transient");

/* Only a model that replays graphs is fused, and none does on the CPU. */
gboolean
is_transient (const GdlInstance *instance, const GdlRequest *request)
{
  return !request->keep_tensors;
}
