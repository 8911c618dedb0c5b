/* The Python back end: carries the engine's calls to bridge.py.
 *
 * Each model has a thread of its own, from its import to its end. So what it keeps for each thread
 * (a current stream, a gradient mode) lasts, and the engine can leave a call behind at exit.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "backends/exit-gate.h"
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

  /* The thread's from a job's push to its reply, and otherwise the engine's. An abandoned thread
   * can reach nothing else, which is why they are copies. */
  GdlBackendHost lent;
  gchar *path;
  PyObject *bridge;
  GdlModelInfo info;
  gchar *runtime, *warning;
  GdlBackendRun run;
  GError *error;
};

static void
release (DLManagedTensorVersioned *tensor)
{
  if (tensor->deleter)
    tensor->deleter (tensor);
}

static void
release_all (DLManagedTensorVersioned **tensors, guint count)
{
  for (guint i = 0; i < count; i++)
    g_clear_pointer (&tensors[i], release);
}

static void
destroy_capsule (PyObject *capsule)
{
  if (gdl_python.PyCapsule_IsValid (capsule, CAPSULE))
    release (gdl_python.PyCapsule_GetPointer (capsule, CAPSULE));
}

static gboolean
open_job (Model *model)
{
  const GdlBackendHost *host = &model->lent;
  const char *runtime, *names;
  PyObject *result = gdl_python.PyObject_CallMethod (
      model->bridge, "open_model", "yiK", model->path,
      host->device.device_type == kDLCUDA ? host->device.device_id : -1,
      (unsigned long long)host->stream);

  if (!result || !gdl_python.PyArg_ParseTuple (result, "sz", &runtime, &names)) {
    gdl_python.Py_DecRef (result);
    return FALSE;
  }
  model->info.runtime = model->runtime = g_strdup (runtime);
  model->info.keeps_rows = TRUE;
  if (names) {
    model->info.metadata = g_hash_table_new_full (g_str_hash, g_str_equal, NULL, g_free);
    g_hash_table_insert (model->info.metadata, "names", g_strdup (names));
  }
  gdl_python.Py_DecRef (result);
  return TRUE;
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

static gboolean
close_job (Model *model)
{
  PyObject *result = gdl_python.PyObject_CallMethod (model->bridge, "close_model", NULL);

  gdl_python.Py_DecRef (result);
  return result != NULL;
}

static void
set_exiting (const GdlBackendHost *host, GError **error)
{
  g_set_error_literal (error, host->error_domain, host->error_model, "Python is exiting.");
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

  perform (model, close_job, NULL);
  if (model->abandoned)
    return;
  g_thread_join (model->thread);
  g_async_queue_unref (model->jobs);
  g_async_queue_unref (model->replies);
  g_free (model->path);
  g_free (model->runtime);
  g_clear_pointer (&model->info.metadata, g_hash_table_unref);
  g_free (model);
}

static gpointer
open_model (const GdlBackendHost *host, const gchar *path, GHashTable *options, GError **error)
{
  if (options && g_hash_table_size (options) > 0) {
    g_set_error_literal (error, host->error_domain, host->error_invalid,
                         "Python models take no backend-options. Leave the property empty.");
    return NULL;
  }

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
  if (!perform (model, open_job, error))
    g_clear_pointer (&model, close_model);
  gdl_python_renew_exit_handler ();
  return model;
}

static const GdlModelInfo *
describe_model (gpointer model)
{
  return &((Model *)model)->info;
}

static gboolean
run_model (gpointer data, GdlBackendRun *run, GError **error)
{
  Model *model = data;

  if (model->abandoned) {
    release_all (run->inputs, run->n_inputs);
    set_exiting (model->host, error);
    return FALSE;
  }
  model->run = *run;
  model->run.n_outputs = 0;

  gboolean done = perform (model, run_job, error);
  if (model->abandoned)
    return FALSE;

  release_all (model->run.inputs, model->run.n_inputs);
  if (done)
    *run = model->run;
  else
    release_all (model->run.outputs, model->run.n_outputs);
  if (model->warning)
    model->host->warn (model->host, model->warning);
  g_clear_pointer (&model->warning, g_free);
  if (!model->has_run)
    gdl_python_renew_exit_handler ();
  model->has_run = TRUE;
  return done;
}

const GdlBackend *
gdl_backend_get (void)
{
  static const GdlBackend backend = {
      GDL_BACKEND_ABI, open_model, describe_model, run_model, close_model,
  };

  return &backend;
}
