/* A back end whose output, `stamp`, is its input. It needs no runtime, so sanitizers see all of it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "stamps.h"

#include "config/runtime.h"

typedef struct {
  const GdlBackendHost *host;
  GdlTensorInfo input, output;
  GdlModelInfo info;
  guint n_runs; /* not guarded, so that TSan reports runs that overlap */
} Model;

gboolean (*stamps_model_may_go_on) (GError **error);

static guint n_loads, n_open;

static gpointer
open_model (const GdlBackendHost *host, const gchar *path, GHashTable *options, GError **error)
{
  Model *model;

  if (stamps_model_may_go_on && !stamps_model_may_go_on (error))
    return NULL;
  g_atomic_int_inc (&n_loads);
  g_atomic_int_inc (&n_open);
  model = g_new0 (Model, 1);
  model->host = host;
  model->input = (GdlTensorInfo){g_intern_string ("image"), GDL_FLOAT32, 4, {-1, 1, 4, 4}};
  model->output = (GdlTensorInfo){g_intern_string ("stamp"), GDL_FLOAT32, 2, {-1, 16}};
  if (g_str_equal (path, "boxes"))
    model->output = (GdlTensorInfo){model->output.name, GDL_FLOAT32, 3, {-1, 2, 6}};
  model->info = (GdlModelInfo){.inputs = &model->input,
                               .outputs = &model->output,
                               .n_inputs = 1,
                               .n_outputs = 1,
                               .keeps_rows = TRUE,
                               .replays = host->stream != NULL,
                               .prefers_few_shapes = TRUE,
                               .runtime = "stamps"};
  return model;
}

static const GdlModelInfo *
describe_model (gpointer model)
{
  return &((Model *)model)->info;
}

static gboolean
fill (const Model *model, const DLTensor *input, const DLTensor *output, GError **error)
{
  static const gfloat boxes[] = {0, 0, 2, 2, 0.9F, 0, 2, 2, 4, 4, 0.8F, 1};
  const gsize size = gdl_shape_count (output->ndim - 1, output->shape + 1) * sizeof (gfloat);
  const guint8 *pictures = (guint8 *)input->data + input->byte_offset;

  for (gint64 row = 0; row < output->shape[0]; row++)
    if (!gdl_stream_copy (test_device (), model->host->stream, (guint8 *)output->data + row * size,
                          output->ndim == 2 ? pictures + row * size : (gconstpointer)boxes, size,
                          error))
      return FALSE;
  return TRUE;
}

static DLManagedTensorVersioned *
answer (const Model *model, const DLTensor *input, GError **error)
{
  GdlTensorInfo info = model->output;
  DLManagedTensorVersioned *output;

  info.shape[0] = input->shape[0];
  output = model->host->allocate (model->host, &info, error);
  if (!output || fill (model, input, &output->dl_tensor, error))
    return output;
  output->deleter (output);
  return NULL;
}

static gboolean
run_model (gpointer data, GdlBackendRun *run, GError **error)
{
  Model *model = data;

  /* Runs of varying length let frames pile up into batches, and flushes meet running ones. */
  g_usleep (model->n_runs++ % 4 * 100);
  run->outputs[0] = !stamps_model_may_go_on || stamps_model_may_go_on (error)
                        ? answer (model, &run->inputs[0]->dl_tensor, error)
                        : NULL;
  run->output_names[0] = model->output.name;
  run->n_outputs = run->outputs[0] != NULL;
  run->inputs[0]->deleter (run->inputs[0]);
  return run->n_outputs > 0;
}

static void
close_model (gpointer model)
{
  g_atomic_int_add (&n_open, -1);
  g_free (model);
}

guint
stamps_count_loads (void)
{
  return g_atomic_int_get (&n_loads);
}

guint
stamps_count_open (void)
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
                                     .close = close_model};
  GdlRuntime *runtime = g_new0 (GdlRuntime, 1);

  runtime->backend = &backend;
  runtime->model = g_strdup (model);
  runtime->identity = g_strdup (model);
  runtime->options = g_hash_table_new (g_str_hash, g_str_equal);
  return runtime;
}
