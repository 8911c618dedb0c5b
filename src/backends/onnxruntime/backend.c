/* The ONNX Runtime back end: its function table, and what it tells the engine and the user.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "runner.h"

/* A larger model fills a GPU with one frame, and its copies would fill the memory. */
#define MOST_WEIGHTS_TO_REPEAT 30e6

typedef struct {
  GdlOrtSession *session;
  GdlOrtSignature signature;
  GdlOrtRunner *runner;
  GdlModelInfo info; /* owns its runtime and metadata */
} Model;

static void
model_free (Model *model)
{
  g_clear_pointer (&model->runner, gdl_ort_runner_free);
  g_clear_pointer (&model->session, gdl_ort_session_free);
  g_clear_pointer (&model->info.metadata, g_hash_table_unref);
  g_free ((gchar *)model->info.runtime);
  g_free (model);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC (Model, model_free)

/* The runtime never writes to memory bound to an output that is also an input. */
static gboolean
returns_an_input (const GdlOrtSignature *signature)
{
  for (guint i = 0; i < signature->n_outputs; i++)
    if (gdl_ort_signature_find_input (signature, signature->outputs[i].name) >= 0)
      return TRUE;
  return FALSE;
}

static gboolean
has_16_bits (const GdlTensorInfo *tensors, guint count)
{
  for (guint i = 0; i < count; i++)
    if (gdl_dtype_equal (tensors[i].dtype, GDL_FLOAT16) ||
        gdl_dtype_equal (tensors[i].dtype, GDL_BFLOAT16))
      return TRUE;
  return FALSE;
}

static void
warn_of_cpu_nodes (const GdlOrtSession *session, const gchar *path, gboolean wants_graphs)
{
  const GPtrArray *operators = session->cpu_operators;
  g_autofree gchar *name = g_filename_display_basename (path);
  g_autoptr (GString) text = g_string_new (NULL);

  if (!session->downloads && !(session->uploads && (wants_graphs || operators->len > 0)))
    return;
  g_string_printf (text, "ONNX Runtime runs part of %s on the CPU", name);
  for (guint i = 0; i < operators->len; i++)
    g_string_append_printf (text, "%s%s", i == 0 ? " (it has no CUDA kernel for this " : ", ",
                            (const gchar *)operators->pdata[i]);
  if (operators->len > 0)
    g_string_append_c (text, ')');
  g_string_append (text, session->downloads
                             ? ", so tensors are copied to the host and the GPU waits. Export the "
                               "model without those nodes, or with another operator set."
                             : " and uploads the results, which rules out CUDA graphs. Export the "
                               "model with fixed sizes, or set backend-options=graphs=off.");
  session->host->warn (session->host, text->str);
}

static gchar *
describe_runtime (const GdlOrtSession *session, const GdlOrtOptions *options, gboolean graphs)
{
  if (!session->is_cuda)
    return g_strdup_printf ("ONNX Runtime %s, CPU provider", session->library->version);
  return g_strdup_printf ("ONNX Runtime %s, %s provider, TF32 %s, %s%sgraphs %s",
                          session->library->version, options->tensorrt ? "TensorRT" : "CUDA",
                          options->tf32 ? "on" : "off", options->nhwc ? "channels last, " : "",
                          options->fuse ? "fused, " : "", graphs ? "on" : "off");
}

static gboolean
prepare (Model *model, const gchar *path, const GdlOrtSurvey *survey, const GdlOrtOptions *options,
         GError **error)
{
  const GdlOrtSession *session = model->session;
  const GdlOrtSignature *signature = &model->signature;
  gboolean varying = survey->varying_operator || returns_an_input (signature);
  gboolean wants_graphs = session->is_cuda && options->graphs && !options->tensorrt && !varying &&
                          !survey->eager_operator;
  /* A replay would skip the nodes on the CPU. */
  gboolean graphs = wants_graphs && !session->uploads && !session->downloads;

  model->info = (GdlModelInfo){
      .inputs = signature->inputs,
      .outputs = signature->outputs,
      .n_inputs = signature->n_inputs,
      .n_outputs = signature->n_outputs,
      .keeps_rows = signature->keeps_rows,
      .replays = graphs,
      /* A convolution keeps one cuDNN plan, and builds it again whenever its input changes shape.
       */
      .prefers_few_shapes = graphs || (session->is_cuda && survey->has_convolutions),
      .keeps_one_shape = session->is_fused,
      .is_cheap_to_repeat = survey->n_weights <= MOST_WEIGHTS_TO_REPEAT &&
                            (session->is_cuda || !options->states_threads),
      .runtime = describe_runtime (session, options, graphs),
      .metadata = gdl_ort_metadata_read (session, error),
      .needs_batch_check = TRUE,
      .is_coarse = survey->is_coarse || has_16_bits (signature->inputs, signature->n_inputs) ||
                   has_16_bits (signature->outputs, signature->n_outputs) ||
                   (session->is_cuda && (options->tf32 || options->tensorrt)),
      .sorts = survey->sorts,
      .has_varying_shapes = survey->varying_operator != NULL,
  };
  if (!model->info.metadata)
    return FALSE;
  warn_of_cpu_nodes (session, path, wants_graphs);
  model->runner = gdl_ort_runner_new (session, signature, varying, graphs, error);
  return model->runner != NULL;
}

static Model *
model_new (const GdlBackendHost *host, const gchar *path, GHashTable *given, GError **error)
{
  g_auto (GdlOrtOptions) options = {0};
  g_autoptr (Model) model = g_new0 (Model, 1);
  GdlOrtSurvey survey;

  if (!gdl_ort_survey (host, path, &survey, error) ||
      !gdl_ort_options_parse (&options, host, &survey, given, error))
    return NULL;
  model->session = gdl_ort_session_new (host, path, &options, error);
  if (!model->session || !gdl_ort_signature_read (model->session, &model->signature, error) ||
      !prepare (model, path, &survey, &options, error))
    return NULL;
  host->debug (host, model->session->library->path);
  return g_steal_pointer (&model);
}

static gpointer
backend_open (const GdlBackendHost *host, const gchar *path, GHashTable *options, GError **error)
{
  Model *model;

  gdl_ort_log_to (host);
  model = model_new (host, path, options, error);
  gdl_ort_log_to (NULL);
  return model;
}

static const GdlModelInfo *
backend_describe (gpointer model)
{
  return &((const Model *)model)->info;
}

static gboolean
backend_run (gpointer data, GdlBackendRun *run, GError **error)
{
  const Model *model = data;
  gboolean done;

  gdl_ort_log_to (model->session->host);
  done = gdl_ort_runner_run (model->runner, run, error);
  gdl_ort_log_to (NULL);
  return done;
}

static void
backend_close (gpointer model)
{
  model_free (model);
}

const GdlBackend *
gdl_backend_get (void)
{
  static const GdlBackend backend = {
      .abi = GDL_BACKEND_ABI,
      .open = backend_open,
      .describe = backend_describe,
      .run = backend_run,
      .close = backend_close,
  };

  return &backend;
}
