/* The Python back end: carries the engine's calls to bridge.py.
 *
 * Each model has a thread of its own, from its import to its end. So what it keeps for each thread
 * (a current stream, a gradient mode) lasts, and the engine can leave a call behind at exit.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "backends/exit-gate.h"
#include "graphs.h"
#include "interpreter.h"

#define CAPSULE "dltensor_versioned"
#define USED_CAPSULE "used_dltensor_versioned"

typedef struct Model Model;

/* Runs on the model's thread with the GIL. FALSE leaves an exception pending. */
typedef gboolean (*Job) (Model *model);

struct Model {
  const GdlBackendHost *host;
  GThread *thread;
  GAsyncQueue *jobs, *replies;
  gboolean abandoned; /* the process is exiting, and the thread may be stuck in a job */
  gboolean has_run;
  GdlPythonGraphs *graphs; /* NULL where nothing is replayed */

  /* The thread's from a job's push to its reply, and otherwise the engine's. An abandoned thread
   * can reach nothing else, which is why they are copies. */
  GdlBackendHost lent;
  gchar *path, *prompts;
  gboolean is_folder, wants_graphs, will_run;
  gconstpointer given; /* the folder's model that this one copies, or NULL; only a name */
  PyObject *bridge;
  GdlModelInfo info;
  gchar *runtime, *warning;
  GdlBackendRun run;
  gpointer captured;
  GError *error;
};

static void
destroy_capsule (PyObject *capsule)
{
  if (gdl_python.PyCapsule_IsValid (capsule, CAPSULE)) {
    DLManagedTensorVersioned *tensor = gdl_python.PyCapsule_GetPointer (capsule, CAPSULE);

    gdl_backend_clear_tensors (&tensor, 1);
  }
}

/* How the bridge is told of a pointer. */
static unsigned long long
number_of (gconstpointer pointer)
{
  return (guintptr)pointer;
}

static gboolean
open_job (Model *model)
{
  const GdlBackendHost *host = &model->lent;
  const char *runtime, *names;
  const int index = host->device.device_type == kDLCUDA ? host->device.device_id : -1;
  int can_record;
  PyObject *result =
      model->is_folder
          ? gdl_python.PyObject_CallMethod (model->bridge, "open_folder", "yziKKKi", model->path,
                                            model->prompts, index, number_of (host->stream),
                                            number_of (model), number_of (model->given),
                                            model->info.has_peaks)
          : gdl_python.PyObject_CallMethod (model->bridge, "open_file", "yiK", model->path, index,
                                            number_of (host->stream));

  if (!result || !gdl_python.PyArg_ParseTuple (result, "szp", &runtime, &names, &can_record)) {
    gdl_python.Py_DecRef (result);
    return FALSE;
  }
  model->info.replays = model->info.prefers_few_shapes = can_record && model->wants_graphs;
  model->info.runtime = model->runtime =
      g_strconcat (runtime, model->info.replays ? ", CUDA graphs" : "", NULL);
  model->info.keeps_rows = TRUE;
  if (names) {
    model->info.metadata = g_hash_table_new_full (g_str_hash, g_str_equal, NULL, g_free);
    g_hash_table_insert (model->info.metadata, "names", g_strdup (names));
  }
  gdl_python.Py_DecRef (result);
  return TRUE;
}

/* Replaces the model's name with its path. */
static gboolean
fetch_job (Model *model)
{
  PyObject *result =
      gdl_python.PyObject_CallMethod (model->bridge, "fetch", "yi", model->path, model->will_run);

  if (result)
    g_set_str (&model->path, gdl_python.PyBytes_AsString (result));
  gdl_python.Py_DecRef (result);
  return result != NULL;
}

/* Takes each input that it puts in a capsule. */
static PyObject *
wrap_inputs (GdlBackendRun *run)
{
  PyObject *list = gdl_python.PyList_New (0);

  for (guint i = 0; list && i < run->n_inputs; i++) {
    PyObject *capsule = gdl_python.PyCapsule_New (run->inputs[i], CAPSULE, destroy_capsule);

    if (capsule)
      run->inputs[i] = NULL;
    if (!capsule || gdl_python.PyList_Append (list, capsule) < 0)
      g_clear_pointer (&list, gdl_python.Py_DecRef);
    gdl_python.Py_DecRef (capsule);
  }
  return list;
}

/* @list holds a name and a capsule for each output; the bridge keeps to GDL_MAX_TENSORS. */
static gboolean
take_outputs (PyObject *list, GdlBackendRun *run)
{
  for (gssize i = 0; i < MIN (gdl_python.PyList_Size (list), GDL_MAX_TENSORS); i++) {
    const char *name;
    PyObject *capsule;

    if (!gdl_python.PyArg_ParseTuple (gdl_python.PyList_GetItem (list, i), "sO", &name, &capsule) ||
        !(run->outputs[i] = gdl_python.PyCapsule_GetPointer (capsule, CAPSULE)))
      return FALSE;
    gdl_python.PyCapsule_SetName (capsule, USED_CAPSULE);
    run->output_names[i] = g_intern_string (name);
    run->n_outputs++;
  }
  return TRUE;
}

static gboolean
run_job (Model *model)
{
  PyObject *inputs = wrap_inputs (&model->run), *result = NULL, *outputs;
  const char *warning = NULL;

  if (inputs)
    result = gdl_python.PyObject_CallMethod (model->bridge, "run_model", "(O)", inputs);

  gboolean done = result && gdl_python.PyArg_ParseTuple (result, "Oz", &outputs, &warning) &&
                  take_outputs (outputs, &model->run);
  model->warning = g_strdup (warning);
  gdl_python.Py_DecRef (result);
  gdl_python.Py_DecRef (inputs);
  return done;
}

/* On the model's thread, without the GIL. */
static gboolean
record (gpointer data, GError **error)
{
  Model *model = data;
  const int gil = gdl_python.PyGILState_Ensure ();
  PyObject *result = gdl_python.PyObject_CallMethod (model->bridge, "record", NULL);

  if (!result)
    gdl_python_take_error (model->lent.error_domain, model->lent.error_model, error);
  gdl_python.Py_DecRef (result);
  gdl_python.PyGILState_Release (gil);
  return result != NULL;
}

/* Sets the graph and its outputs, or else the error. */
static gboolean
capture_job (Model *model)
{
  PyObject *inputs = wrap_inputs (&model->run), *result = NULL;
  g_autoptr (GError) error = NULL;

  if (inputs)
    result = gdl_python.PyObject_CallMethod (model->bridge, "begin_capture", "KO",
                                             number_of (model), inputs);
  gdl_python.Py_DecRef (inputs);
  if (!result)
    return FALSE;
  gdl_python.Py_DecRef (result);

  /* Captures take turns, and the one before may need the GIL. An abandoned thread has no host. */
  gpointer thread = gdl_python.PyEval_SaveThread ();
  if (!gdl_exit_gate_gave_up ())
    model->captured = model->lent.capture (model->host, record, model, &error);
  gdl_python.PyEval_RestoreThread (thread);

  result = gdl_python.PyObject_CallMethod (model->bridge, "end_capture", "Ki", number_of (model),
                                           model->captured != NULL);
  gboolean done = result && take_outputs (result, &model->run);
  if (done)
    model->error = g_steal_pointer (&error);
  gdl_python.Py_DecRef (result);
  return done;
}

static gboolean
close_job (Model *model)
{
  PyObject *result =
      gdl_python.PyObject_CallMethod (model->bridge, "close_model", "K", number_of (model));

  gdl_python.Py_DecRef (result);
  return result != NULL;
}

static void
set_exiting (const GdlBackendHost *host, GError **error)
{
  GDL_BACKEND_FAIL (host, error, model, "Python is exiting.");
}

static gpointer
serve (gpointer data)
{
  Model *model = data;
  gpointer python_thread = NULL;
  int gil = 0;

  for (Job job = NULL; job != close_job; g_async_queue_push (model->replies, model)) {
    job = g_async_queue_pop (model->jobs);
    if (!gdl_exit_gate_enter ()) {
      set_exiting (&model->lent, &model->error);
      continue;
    }
    if (python_thread)
      gdl_python.PyEval_RestoreThread (python_thread);
    else
      gil = gdl_python.PyGILState_Ensure ();
    if (!job (model))
      gdl_python_take_error (model->lent.error_domain, model->lent.error_model, &model->error);
    if (job == close_job)
      gdl_python.PyGILState_Release (gil);
    else
      python_thread = gdl_python.PyEval_SaveThread ();
    gdl_exit_gate_leave ();
  }
  return NULL;
}

/* Has the model's thread do @job, and waits for it. */
static gboolean
perform (Model *model, Job job, GError **error)
{
  g_async_queue_push (model->jobs, job);
  while (!model->abandoned && !g_async_queue_timeout_pop (model->replies, G_USEC_PER_SEC / 4))
    model->abandoned = gdl_exit_gate_gave_up ();
  if (model->abandoned) {
    set_exiting (model->host, error);
    return FALSE;
  }
  if (!model->error)
    return TRUE;
  g_propagate_error (error, g_steal_pointer (&model->error));
  return FALSE;
}

static void
close_model (gpointer data)
{
  Model *model = data;

  g_clear_pointer (&model->graphs, gdl_python_graphs_free);
  perform (model, close_job, NULL);
  if (model->abandoned)
    return;
  g_thread_join (model->thread);
  g_async_queue_unref (model->jobs);
  g_async_queue_unref (model->replies);
  g_free (model->path);
  g_free (model->prompts);
  g_free (model->runtime);
  g_clear_pointer (&model->info.metadata, g_hash_table_unref);
  g_free (model);
}

static gboolean
names_weights (const gchar *path)
{
  g_autofree gchar *lower = g_ascii_strdown (path, -1);

  return g_str_has_suffix (lower, ".safetensors") ||
         g_str_has_suffix (lower, ".safetensors.index.json");
}

static gboolean
read_options (const GdlBackendHost *host, GHashTable *options, gboolean is_folder, gboolean *graphs,
              GError **error)
{
  const guint count =
      g_hash_table_size (options) - g_hash_table_contains (options, GDL_OPTION_PROMPTS);
  const gchar *text = is_folder && count == 1 ? g_hash_table_lookup (options, "graphs") : NULL;

  *graphs = TRUE;
  if (count == 0 || (text && gdl_backend_parse_switch (text, graphs)))
    return TRUE;
  g_set_error_literal (error, host->error_domain, host->error_invalid,
                       is_folder
                           ? "For safetensors, backend-options takes only graphs=on or graphs=off."
                           : "Python models take no backend-options. Leave the property empty.");
  return FALSE;
}

/* A folder runs a library's architecture, which keeps no state, on weights that load as float32. */
static void
describe_folder (Model *model, const GdlPreparation *preparation)
{
  const gboolean is_float16 = preparation && preparation->changes & GDL_CHANGE_FLOAT16;

  model->is_folder = TRUE;
  model->given = preparation ? preparation->given_model : NULL;
  model->info.precision = is_float16 ? "float16" : "float32";
  model->info.possible_changes = preparation ? 0 : GDL_CHANGE_FLOAT16;
  model->info.has_peaks = is_float16;
  /* PyTorch lets cuDNN use TF32. */
  model->info.is_coarse = is_float16 || model->lent.device.device_type == kDLCUDA;
}

static Model *
model_new (const GdlBackendHost *host, const gchar *path, GError **error)
{
  PyObject *bridge = gdl_python_start (host, error);
  if (!bridge)
    return NULL;

  Model *model = g_new0 (Model, 1);
  model->host = host;
  model->lent = *host;
  model->path = g_strdup (path);
  model->bridge = bridge;
  model->jobs = g_async_queue_new ();
  model->replies = g_async_queue_new ();
  model->thread = g_thread_new ("dlpack-python", serve, model);
  return model;
}

static gchar *
fetch_model (const GdlBackendHost *host, const gchar *name, gboolean will_run, GError **error)
{
  Model *model = model_new (host, name, error);
  gchar *path = NULL;

  if (!model)
    return NULL;
  model->will_run = will_run;
  /* Before a long download, so that an exit during it is orderly. */
  gdl_python_renew_exit_handler ();
  if (perform (model, fetch_job, error))
    path = g_strdup (model->path);
  close_model (model);
  return path;
}

static gpointer
open_model (const GdlBackendHost *host, const gchar *path, GHashTable *options, GError **error)
{
  const gboolean is_folder = names_weights (path);
  gboolean graphs;

  if (!read_options (host, options, is_folder, &graphs, error))
    return NULL;
  if (host->preparation && !gdl_dtype_equal (host->preparation->input.dtype, GDL_FLOAT32)) {
    GDL_BACKEND_FAIL (host, error, invalid,
                      "With this dtype the model runs under autocast. Leave dtype unset.");
    return NULL;
  }

  Model *model = model_new (host, path, error);
  if (!model)
    return NULL;
  model->prompts = g_strdup (g_hash_table_lookup (options, GDL_OPTION_PROMPTS));
  model->wants_graphs = graphs;
  if (is_folder)
    describe_folder (model, host->preparation);
  if (!perform (model, open_job, error))
    g_clear_pointer (&model, close_model);
  else if (model->info.replays)
    model->graphs = gdl_python_graphs_new (host);
  gdl_python_renew_exit_handler ();
  return model;
}

static const GdlModelInfo *
describe_model (gpointer model)
{
  return &((Model *)model)->info;
}

static gboolean
run_eagerly (Model *model, GdlBackendRun *run, GError **error)
{
  model->run = *run;
  model->run.n_outputs = 0;

  gboolean done = perform (model, run_job, error);
  if (model->abandoned)
    return FALSE;

  gdl_backend_clear_tensors (model->run.inputs, model->run.n_inputs);
  if (done)
    *run = model->run;
  else
    gdl_backend_clear_tensors (model->run.outputs, model->run.n_outputs);
  if (model->warning)
    model->host->warn (model->host, model->warning);
  g_clear_pointer (&model->warning, g_free);
  if (!model->has_run)
    gdl_python_renew_exit_handler ();
  model->has_run = TRUE;
  return done;
}

/* An input that is only an address: the engine keeps those of transient runs. */
typedef struct {
  DLManagedTensorVersioned managed;
  gint64 shape[GDL_MAX_DIMS], strides[GDL_MAX_DIMS];
} View;

static DLManagedTensorVersioned *
view_new (const DLManagedTensorVersioned *input)
{
  View *view = g_new (View, 1);
  gint64 step = 1;

  for (gint axis = input->dl_tensor.ndim - 1; axis >= 0; axis--) {
    view->shape[axis] = input->dl_tensor.shape[axis];
    view->strides[axis] = step;
    step *= view->shape[axis];
  }
  view->managed = *input;
  view->managed.dl_tensor.shape = view->shape;
  view->managed.dl_tensor.strides = view->strides;
  view->managed.deleter = (void (*) (DLManagedTensorVersioned *))g_free;
  return &view->managed;
}

/* Takes @input. A failure costs only speed. */
static void
capture (Model *model, GdlPythonGraph *graph, DLManagedTensorVersioned *input)
{
  const GdlBackendHost *host = model->host;
  g_autoptr (GError) error = NULL;
  g_autofree gchar *text = NULL;

  model->run = (GdlBackendRun){.inputs = {input}, .n_inputs = 1};
  text = g_strdup_printf ("captured a CUDA graph for a batch of %" G_GINT64_FORMAT,
                          input->dl_tensor.ndim > 0 ? input->dl_tensor.shape[0] : 1);
  if (!perform (model, capture_job, &error)) {
    if (model->abandoned)
      return;
    g_clear_pointer (&model->captured, host->free_graph);
    gdl_backend_clear_tensors (model->run.outputs, model->run.n_outputs);
    g_prefix_error (&error, "cannot capture a CUDA graph: ");
  }
  gdl_backend_clear_tensors (model->run.inputs, 1);
  host->debug (host, error ? error->message : text);
  gdl_python_graph_set (graph, g_steal_pointer (&model->captured), &model->run);
}

static gboolean
run_model (gpointer data, GdlBackendRun *run, GError **error)
{
  Model *model = data;
  GdlPythonGraph *graph = model->graphs ? gdl_python_graphs_find (model->graphs, run) : NULL;

  if (model->abandoned) {
    gdl_backend_clear_tensors (run->inputs, run->n_inputs);
    set_exiting (model->host, error);
    return FALSE;
  }
  if (!graph)
    return run_eagerly (model, run, error);
  if (gdl_python_graph_is_captured (graph)) {
    const gboolean queued = gdl_python_graph_replay (graph, run, error);

    gdl_backend_clear_tensors (run->inputs, run->n_inputs);
    return queued;
  }

  /* The eager run also sets up cuBLAS and cuDNN for the shape, which a capture does not allow. */
  DLManagedTensorVersioned *view = view_new (run->inputs[0]);
  const gboolean done = run_eagerly (model, run, error);
  if (done)
    capture (model, graph, view);
  else
    g_free (view);
  return done;
}

const GdlBackend *
gdl_backend_get (void)
{
  static const GdlBackend backend = {
      .abi = GDL_BACKEND_ABI,
      .open = open_model,
      .describe = describe_model,
      .run = run_model,
      .close = close_model,
      .fetch = fetch_model,
  };

  return &backend;
}
