/* Running a session: where its outputs go, and when a CUDA graph replaces it.
 *
 * Declared output shapes are often wrong, so the first run of each input shape lets the runtime
 * allocate, and shows the real ones. From then on the outputs are tensors of the engine's pool. The
 * runtime refuses such a tensor if the shape has changed after all, and then allocates for good.
 *
 * A graph works in arena memory that the runtime believes to be free. So no output from the arena
 * is handed out while there is a graph, and the arena is never asked to shrink.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "runner.h"

#include "values.h"

#define MAX_PLANS 256

/* The arena can still grow in the first attempt, and foreign threads can spoil any by
 * synchronising the device. */
#define CAPTURE_ATTEMPTS 3

/* Kernels pass tables through pinned buffers, which only a synchronising run gives back. */
#define RUNS_BETWEEN_SWEEPS 512

/* cuDNN and the provider's vectorised kernels assume it. */
#define CUDA_ALIGNMENT 16

/* What is known of one set of input shapes. */
typedef struct {
  const GdlBackendHost *host;
  GdlTensorInfo *shapes; /* of the outputs */
  guint failed_captures;
  gpointer graph;
  DLManagedTensorVersioned *graph_outputs[GDL_MAX_TENSORS]; /* shared */
} Plan;

struct GdlOrtRunner {
  const GdlOrtSession *session;
  const GdlOrtSignature *signature;
  const GdlBackendHost *host;
  const OrtApi *api;

  OrtIoBinding *binding;
  OrtRunOptions *queueing, *sweeping;
  guint runs_since_sweep;

  gboolean varying; /* the runtime allocates all outputs */
  gboolean captures;
  gboolean has_graphs;
  gboolean awaits_capture; /* until the first graph of a prepared model, which nobody waits for */
  gint is_interrupted;     /* atomic */
  GHashTable *plans;       /* GBytes from gdl_ort_run_get_key() to Plan */
  GBytes *fused_shapes;    /* what a fused session has compiled its kernels for; nullable */
};

typedef struct {
  GdlOrtRunner *runner;
  GdlBackendRun *run;
} Capture;

static void
plan_free (gpointer data)
{
  Plan *plan = data;

  if (plan->graph)
    plan->host->free_graph (plan->graph);
  gdl_backend_clear_tensors (plan->graph_outputs, GDL_MAX_TENSORS);
  g_free (plan->shapes);
  g_free (plan);
}

GBytes *
gdl_ort_run_get_key (const GdlBackendRun *run, gboolean with_addresses)
{
  GByteArray *key = g_byte_array_new ();

  for (guint i = 0; i < run->n_inputs; i++) {
    const DLTensor *input = &run->inputs[i]->dl_tensor;
    gpointer data = with_addresses ? gdl_ort_tensor_data (run->inputs[i]) : NULL;

    g_byte_array_append (key, (const guint8 *)&data, sizeof data);
    g_byte_array_append (key, (const guint8 *)&input->ndim, sizeof input->ndim);
    if (input->ndim > 0)
      g_byte_array_append (key, (const guint8 *)input->shape, input->ndim * sizeof (gint64));
  }
  return g_byte_array_free_to_bytes (key);
}

gboolean
gdl_ort_runner_forget_graphs (GdlOrtRunner *runner, GError **error)
{
  if (runner->has_graphs && !runner->host->synchronize (runner->host, error))
    return FALSE;
  g_hash_table_remove_all (runner->plans);
  runner->has_graphs = FALSE;
  return TRUE;
}

static gboolean
bind_tensor (GdlOrtRunner *runner,
             OrtStatus *(*bind) (OrtIoBinding *binding, const char *name, const OrtValue *value),
             const gchar *name, const DLManagedTensorVersioned *tensor, GError **error)
{
  OrtValue *value = gdl_ort_value_borrow (runner->session, tensor, error);
  gboolean bound =
      value && gdl_ort_session_check (runner->session, bind (runner->binding, name, value), error);

  runner->api->ReleaseValue (value);
  return bound;
}

/* Outputs that are NULL are left for the runtime to allocate. */
static gboolean
bind_all (GdlOrtRunner *runner, const GdlBackendRun *run, GError **error)
{
  const GdlOrtSignature *signature = runner->signature;
  const GdlOrtSession *session = runner->session;
  const OrtApi *api = runner->api;
  gboolean bound = TRUE;

  for (guint i = 0; bound && i < signature->n_inputs; i++)
    bound = bind_tensor (runner, api->BindInput, signature->inputs[i].name, run->inputs[i], error);
  for (guint i = 0; bound && i < signature->n_outputs; i++) {
    const gchar *name = signature->outputs[i].name;

    if (run->outputs[i])
      bound = bind_tensor (runner, api->BindOutput, name, run->outputs[i], error);
    else
      bound = gdl_ort_session_check (
          session, api->BindOutputToDevice (runner->binding, name, session->memory), error);
  }
  return bound;
}

/* Takes the values of the outputs that the runtime allocated. */
static gboolean
adopt_outputs (GdlOrtRunner *runner, GdlBackendRun *run, GError **error)
{
  const GdlOrtSession *session = runner->session;
  const OrtApi *api = runner->api;
  OrtAllocator *allocator = session->library->allocator;
  OrtValue **values = NULL;
  size_t count = 0;
  gboolean adopted = TRUE;

  if (!gdl_ort_session_check (
          session, api->GetBoundOutputValues (runner->binding, allocator, &values, &count), error))
    return FALSE;
  for (size_t i = 0; i < count; i++) {
    if (!adopted) {
      api->ReleaseValue (values[i]);
      continue;
    }
    run->outputs[i] = gdl_ort_tensor_adopt (session, values[i], error);
    adopted = run->outputs[i] != NULL;
    if (!adopted)
      g_prefix_error (error, "its output `%s`: ", runner->signature->outputs[i].name);
  }
  allocator->Free (allocator, (gpointer)values);
  return adopted;
}

/* Runs into run->outputs, or sets them where they are NULL. */
static gboolean
execute (GdlOrtRunner *runner, GdlBackendRun *run, const OrtRunOptions *options, GError **error)
{
  const GdlOrtSession *session = runner->session;
  const OrtApi *api = runner->api;
  gboolean done =
      bind_all (runner, run, error) &&
      gdl_ort_session_check (
          session, api->RunWithBinding (session->handle, options, runner->binding), error) &&
      (run->outputs[0] || adopt_outputs (runner, run, error));

  api->ClearBoundInputs (runner->binding);
  api->ClearBoundOutputs (runner->binding);
  return done;
}

/* The CUDA runtime remembers a thread's last error, and the next kernel would report it. */
static void
clear_cuda_error (const GdlOrtRunner *runner)
{
  if (runner->session->is_cuda && runner->session->library->take_cuda_error)
    runner->session->library->take_cuda_error ();
}

static gboolean
is_time_to_sweep (const GdlOrtRunner *runner)
{
  return runner->session->is_cuda && runner->runs_since_sweep >= RUNS_BETWEEN_SWEEPS;
}

/* Upstream fault: before ONNX Runtime 1.30, a sweep also frees the pinned buffers that graphs read.
 * https://github.com/microsoft/onnxruntime/blob/main/onnxruntime/core/providers/cuda/cuda_stream_handle.cc
 */
static gboolean
sweep_harms_graphs (const GdlOrtRunner *runner)
{
  return runner->has_graphs && runner->session->library->minor_version < 30;
}

static gboolean
run_eagerly (GdlOrtRunner *runner, GdlBackendRun *run, GError **error)
{
  gboolean sweep = is_time_to_sweep (runner) && !sweep_harms_graphs (runner);

  /* Copies between the devices are not all ordered with our stream. */
  if (runner->session->downloads && !runner->host->synchronize (runner->host, error))
    return FALSE;
  runner->runs_since_sweep = sweep ? 0 : runner->runs_since_sweep + 1;
  if (execute (runner, run, sweep ? runner->sweeping : runner->queueing, error))
    return TRUE;
  clear_cuda_error (runner);
  return FALSE;
}

static gboolean
run_into_arena (GdlOrtRunner *runner, GdlBackendRun *run, GError **error)
{
  if (!run_eagerly (runner, run, error))
    return FALSE;
  for (guint i = 0; i < runner->signature->n_outputs; i++) {
    gint input = gdl_ort_signature_find_input (runner->signature, run->output_names[i]);

    /* The runtime's value only borrows the memory of an input that is also an output. */
    if (input >= 0 && run->inputs[input]) {
      gdl_backend_clear_tensors (&run->outputs[i], 1);
      run->outputs[i] = g_steal_pointer (&run->inputs[input]);
    }
  }
  return TRUE;
}

static gboolean
queue_for_capture (gpointer user_data, GError **error)
{
  const Capture *capture = user_data;

  return execute (capture->runner, capture->run, capture->runner->queueing, error);
}

/* Another session may take seconds to open. A stream does not wait for that, and its next run tries
 * again. */
static gboolean
lock_for_capture (GdlOrtRunner *runner)
{
  while (!g_rw_lock_writer_trylock (&gdl_ort_capture_lock)) {
    if (!runner->awaits_capture || g_atomic_int_get (&runner->is_interrupted) ||
        g_atomic_int_get (&runner->host->cancelled))
      return FALSE;
    g_usleep (G_TIME_SPAN_MILLISECOND);
  }
  return TRUE;
}

/* Records the run that has just been queued, which has built cuDNN's plans for this shape and
 * grown the arena. Nothing runs, so a failure leaves the results as they are. */
static void
try_capture (GdlOrtRunner *runner, Plan *plan, GdlBackendRun *run)
{
  const GdlBackendHost *host = runner->host;
  Capture capture = {runner, run};
  g_autoptr (GError) error = NULL;
  g_autofree gchar *text = NULL;

  if (!lock_for_capture (runner))
    return;
  plan->graph = host->capture (host, queue_for_capture, &capture, &error);
  g_rw_lock_writer_unlock (&gdl_ort_capture_lock);

  if (plan->graph) {
    runner->has_graphs = TRUE;
    runner->awaits_capture = FALSE;
    for (guint i = 0; i < runner->signature->n_outputs; i++) {
      plan->graph_outputs[i] = gdl_ort_tensor_share (run->outputs[i]);
      run->outputs[i] = gdl_ort_tensor_ref (plan->graph_outputs[i]);
    }
    host->debug (host, "Captured the model as a CUDA graph");
    return;
  }
  clear_cuda_error (runner);
  host->debug (host, error->message);
  if (++plan->failed_captures < CAPTURE_ATTEMPTS)
    return;
  runner->captures = FALSE;
  text = g_strdup_printf ("The model cannot be captured as a CUDA graph, so each batch costs more "
                          "CPU time. Set backend-options=graphs=off to accept that. (%s)",
                          error->message);
  gdl_ort_session_warn (runner->session, text);
}

static gboolean
run_with_plan (GdlOrtRunner *runner, Plan *plan, GdlBackendRun *run, GError **error)
{
  const GdlBackendHost *host = runner->host;
  guint n_outputs = runner->signature->n_outputs;
  g_autoptr (GError) cause = NULL;

  for (guint i = 0; i < n_outputs; i++) {
    run->outputs[i] = plan->graph ? gdl_ort_tensor_ref (plan->graph_outputs[i])
                                  : host->allocate (host, &plan->shapes[i], error);
    if (!run->outputs[i])
      return FALSE;
  }
  if (plan->graph)
    return host->replay (host, plan->graph, error);
  if (run_eagerly (runner, run, &cause)) {
    if (run->transient && runner->captures)
      try_capture (runner, plan, run);
    return TRUE;
  }
  if (cause->code == host->error_no_memory) {
    g_propagate_error (error, g_steal_pointer (&cause));
    return FALSE;
  }

  /* An output has changed its shape. Any other fault shows again. */
  runner->varying = TRUE;
  gdl_backend_clear_tensors (run->outputs, n_outputs);
  return gdl_ort_runner_forget_graphs (runner, error) && run_into_arena (runner, run, error);
}

static gboolean
run_new_shape (GdlOrtRunner *runner, GBytes *key, GdlBackendRun *run, GError **error)
{
  const GdlOrtSignature *signature = runner->signature;
  Plan *plan;

  if (g_hash_table_size (runner->plans) >= MAX_PLANS &&
      !gdl_ort_runner_forget_graphs (runner, error))
    return FALSE;
  if (!run_eagerly (runner, run, error))
    return FALSE;

  plan = g_new0 (Plan, 1);
  plan->host = runner->host;
  plan->shapes = g_new (GdlTensorInfo, signature->n_outputs);
  for (guint i = 0; i < signature->n_outputs; i++)
    plan->shapes[i] = gdl_tensor_info_of (signature->outputs[i].name, &run->outputs[i]->dl_tensor);
  g_hash_table_insert (runner->plans, g_bytes_ref (key), plan);
  if (!runner->session->is_cuda)
    return TRUE;

  /* These outputs are in the arena, where graphs may write. */
  gdl_backend_clear_tensors (run->outputs, signature->n_outputs);
  return run_with_plan (runner, plan, run, error);
}

static gboolean
align_input (GdlOrtRunner *runner, DLManagedTensorVersioned **input, GError **error)
{
  const GdlBackendHost *host = runner->host;
  gconstpointer data = gdl_ort_tensor_data (*input);
  DLManagedTensorVersioned *aligned;
  GdlTensorInfo info;
  gboolean copied;

  if ((guintptr)data % CUDA_ALIGNMENT == 0)
    return TRUE;
  info = gdl_tensor_info_of ("aligned", &(*input)->dl_tensor);
  aligned = host->allocate (host, &info, error);
  if (!aligned)
    return FALSE;
  host->warn (host, "An input tensor is not aligned to 16 bytes, as ONNX Runtime's CUDA kernels "
                    "need, so it is copied. Align it, or set max-batch=1 where it is made.");
  copied = gdl_ort_cuda_copy (host, gdl_ort_tensor_data (aligned), data,
                              gdl_shape_count (info.ndim, info.shape) * gdl_dtype_size (info.dtype),
                              error);
  gdl_backend_clear_tensors (input, 1);
  *input = aligned;
  return copied;
}

static gboolean
dispatch (GdlOrtRunner *runner, GdlBackendRun *run, GError **error)
{
  const GdlBackendHost *host = runner->host;
  g_autoptr (GBytes) key = NULL;
  Plan *plan;

  if (g_atomic_int_get (&runner->is_interrupted))
    return GDL_BACKEND_FAIL (host, error, model, "it was interrupted");
  if (run->n_inputs != runner->signature->n_inputs)
    return GDL_BACKEND_FAIL (host, error, invalid, "it takes %u inputs, not %u",
                             runner->signature->n_inputs, run->n_inputs);
  for (guint i = 0; runner->session->is_cuda && i < run->n_inputs; i++)
    if (!align_input (runner, &run->inputs[i], error))
      return FALSE;
  if (runner->varying)
    return run_into_arena (runner, run, error);
  if (is_time_to_sweep (runner) && sweep_harms_graphs (runner) &&
      !gdl_ort_runner_forget_graphs (runner, error))
    return FALSE;

  key = gdl_ort_run_get_key (run, run->transient && runner->captures);
  plan = g_hash_table_lookup (runner->plans, key);
  return plan ? run_with_plan (runner, plan, run, error) : run_new_shape (runner, key, run, error);
}

/* Compiling for other shapes would take many seconds each time. */
static gboolean
dispatch_fused (GdlOrtRunner *runner, GdlBackendRun *run, GError **error)
{
  g_autoptr (GBytes) shapes = gdl_ort_run_get_key (run, FALSE);

  if (runner->fused_shapes && !g_bytes_equal (shapes, runner->fused_shapes))
    return GDL_BACKEND_FAIL (
        runner->host, error, invalid,
        "fuse=on has compiled it for an input of another shape. Give all its elements the "
        "same max-batch, width and height, and a fit other than shortest-edge; or leave "
        "fuse=on out of backend-options.");
  if (!dispatch (runner, run, error))
    return FALSE;
  if (!runner->fused_shapes)
    runner->fused_shapes = g_steal_pointer (&shapes);
  return TRUE;
}

gboolean
gdl_ort_runner_run (GdlOrtRunner *runner, GdlBackendRun *run, GError **error)
{
  const GdlOrtSignature *signature = runner->signature;
  gboolean done;

  for (guint i = 0; i < signature->n_outputs; i++) {
    run->outputs[i] = NULL;
    run->output_names[i] = signature->outputs[i].name;
  }
  done = runner->session->is_fused ? dispatch_fused (runner, run, error)
                                   : dispatch (runner, run, error);
  gdl_backend_clear_tensors (run->inputs, run->n_inputs);
  if (!done) {
    gdl_backend_clear_tensors (run->outputs, signature->n_outputs);
    g_prefix_error (error, "ONNX Runtime cannot run the model: ");
  }
  run->n_outputs = done ? signature->n_outputs : 0;
  return done;
}

void
gdl_ort_runner_interrupt (GdlOrtRunner *runner)
{
  g_atomic_int_set (&runner->is_interrupted, TRUE);
  runner->api->ReleaseStatus (runner->api->RunOptionsSetTerminate (runner->queueing));
  runner->api->ReleaseStatus (runner->api->RunOptionsSetTerminate (runner->sweeping));
}

static OrtStatus *
create_run_options (const OrtApi *api, gboolean synchronize, OrtRunOptions **options)
{
  OrtStatus *status = api->CreateRunOptions (options);

  if (!status)
    status = api->RunOptionsSetRunLogSeverityLevel (*options, ORT_LOGGING_LEVEL_WARNING);
  if (!status)
    status = api->AddRunConfigEntry (*options, "disable_synchronize_execution_providers",
                                     synchronize ? "0" : "1");
  return status;
}

GdlOrtRunner *
gdl_ort_runner_new (const GdlOrtSession *session, const GdlOrtSignature *signature,
                    gboolean varying, gboolean graphs, GError **error)
{
  g_autoptr (GdlOrtRunner) runner = g_new0 (GdlOrtRunner, 1);
  const OrtApi *api = session->api;
  OrtStatus *status;

  runner->session = session;
  runner->signature = signature;
  runner->host = session->host;
  runner->api = api;
  runner->varying = varying;
  runner->captures = graphs;
  runner->awaits_capture = session->host->preparation != NULL;
  runner->plans =
      g_hash_table_new_full (g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, plan_free);

  status = api->CreateIoBinding (session->handle, &runner->binding);
  if (!status)
    status = create_run_options (api, FALSE, &runner->queueing);
  if (!status)
    status = create_run_options (api, TRUE, &runner->sweeping);
  return gdl_ort_session_check (session, status, error) ? g_steal_pointer (&runner) : NULL;
}

void
gdl_ort_runner_free (GdlOrtRunner *runner)
{
  g_hash_table_unref (runner->plans);
  g_bytes_unref (runner->fused_shapes);
  runner->api->ReleaseIoBinding (runner->binding);
  runner->api->ReleaseRunOptions (runner->queueing);
  runner->api->ReleaseRunOptions (runner->sweeping);
  g_free (runner);
}
