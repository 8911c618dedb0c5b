/* Opens a prepared model through the ONNX back end, on the CPU, and prints what it learns as JSON.
 * It is the way in for tests/python/test_onnx_prepare.py.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "backends/backend.h"

#include <dlfcn.h>
#include <stdio.h>

static gint changes, rows, large = -1, height = -1, width = -1;
static gchar *option, *fingerprint, *picture, *replacement;
static gboolean cancel, interrupt;

static const GOptionEntry entries[] = {
    {"changes", 0, 0, G_OPTION_ARG_INT, &changes, "GdlChanges"},
    {"large", 0, 0, G_OPTION_ARG_INT, &large, "A step that stays in float32"},
    {"height", 0, 0, G_OPTION_ARG_INT, &height, "Of a dynamic input"},
    {"width", 0, 0, G_OPTION_ARG_INT, &width, "Of a dynamic input"},
    {"approve", 0, 0, G_OPTION_ARG_INT, &rows, "Rows to approve"},
    {"option", 0, 0, G_OPTION_ARG_STRING, &option, "KEY=VALUE"},
    {"fingerprint", 0, 0, G_OPTION_ARG_STRING, &fingerprint, "For the cache"},
    {"picture", 0, 0, G_OPTION_ARG_FILENAME, &picture, "Raw input, whose peaks are printed"},
    {"replace", 0, 0, G_OPTION_ARG_FILENAME, &replacement, "Takes the open file's place"},
    {"cancel", 0, 0, G_OPTION_ARG_NONE, &cancel, "Before opening"},
    {"interrupt", 0, 0, G_OPTION_ARG_NONE, &interrupt, "Before running"},
    G_OPTION_ENTRY_NULL,
};

static void
delete_tensor (DLManagedTensorVersioned *tensor)
{
  g_free (tensor->dl_tensor.data);
  g_free (tensor->dl_tensor.shape);
  g_free (tensor);
}

static DLManagedTensorVersioned *
tensor_new (const GdlTensorInfo *info, gpointer data)
{
  DLManagedTensorVersioned *tensor = g_new0 (DLManagedTensorVersioned, 1);

  tensor->deleter = delete_tensor;
  tensor->dl_tensor = (DLTensor){
      data, {kDLCPU}, info->ndim, info->dtype, g_memdup2 (info->shape, sizeof info->shape)};
  return tensor;
}

static void
ignore (const GdlBackendHost *host, const gchar *text)
{
}

static gboolean
print_peaks (const GdlBackend *backend, gpointer model, const GdlTensorInfo *input, GError **error)
{
  GdlBackendRun run = {.n_inputs = 1};
  const DLTensor *peaks;
  gchar *data;

  if (!g_file_get_contents (picture, &data, NULL, error))
    return FALSE;
  run.inputs[0] = tensor_new (input, data);
  if (interrupt)
    backend->interrupt (model);
  if (!backend->run (model, &run, error))
    return FALSE;
  peaks = &run.outputs[backend->describe (model)->n_outputs]->dl_tensor;
  printf (", \"peaks\": [");
  for (gint64 i = 0; i < peaks->shape[0]; i++)
    printf ("%s\"%.9g\"", i ? ", " : "", ((const gfloat *)peaks->data)[i]);
  printf ("]");
  for (guint i = 0; i < run.n_outputs; i++)
    run.outputs[i]->deleter (run.outputs[i]);
  return TRUE;
}

static gboolean
prepare (const GdlBackend *backend, GdlBackendHost host, gpointer given, const gchar *path,
         GHashTable *options, GError **error)
{
  const guint step = (guint)large;
  GdlPreparation preparation = {
      changes, backend->describe (given)->inputs[0], &step, large >= 0, fingerprint, given};
  const GdlModelInfo *info;
  gpointer model;
  gboolean done;

  preparation.input.shape[0] = 1;
  if (height > 0) {
    preparation.input.shape[2] = height;
    preparation.input.shape[3] = width;
  }
  host.preparation = &preparation;
  host.cancelled = cancel;
  if (replacement)
    rename (replacement, path);
  model = backend->open (&host, path, options, error);
  if (!model)
    return FALSE;
  info = backend->describe (model);
  printf (", \"precision\": \"%s\", \"outputs\": %u, \"has_peaks\": %d, \"keeps_rows\": %d, "
          "\"approved_rows\": %u",
          info->precision ? info->precision : "", info->n_outputs, info->has_peaks,
          info->keeps_rows, info->approved_rows);
  if (rows > 0)
    backend->approve (model, (guint)rows);
  done = !picture || print_peaks (backend, model, &preparation.input, error);
  backend->close (model);
  return done;
}

static gboolean
inspect (const GdlBackend *backend, const gchar *path, GError **error)
{
  const GdlBackendHost host = {.device = {kDLCPU},
                               .error_domain = g_quark_from_static_string ("onnx-prepare"),
                               .warn = ignore,
                               .debug = ignore,
                               .n_cores = 1};
  g_autoptr (GHashTable) options = g_hash_table_new (g_str_hash, g_str_equal);
  g_auto (GStrv) pair = option ? g_strsplit (option, "=", 2) : NULL;
  gpointer given;
  gboolean done;

  if (pair)
    g_hash_table_insert (options, pair[0], pair[1]);
  given = backend->open (&host, path, options, error);
  if (!given)
    return FALSE;
  printf ("{\"possible_changes\": %d", backend->describe (given)->possible_changes);
  done = !changes || prepare (backend, host, given, path, options, error);
  printf ("}\n");
  backend->close (given);
  return done;
}

/* Closing waits only a moment for the cache's thread, which a busy machine may not have run yet. */
static gboolean
is_writing (void)
{
  g_autoptr (GDir) threads = g_dir_open ("/proc/self/task", 0, NULL);

  for (const gchar *thread; (thread = g_dir_read_name (threads));) {
    g_autofree gchar *path = g_build_filename ("/proc/self/task", thread, "comm", NULL);
    g_autofree gchar *name = NULL;

    if (g_file_get_contents (path, &name, NULL, NULL) && g_str_has_prefix (name, "dlpack-cache"))
      return TRUE;
  }
  return FALSE;
}

int
main (int argc, char **argv)
{
  g_autoptr (GOptionContext) context = g_option_context_new ("MODULE MODEL");
  g_autoptr (GError) error = NULL;
  const GdlBackend *(*get) (void) = NULL;

  g_option_context_add_main_entries (context, entries, NULL);
  if (g_option_context_parse (context, &argc, &argv, &error) && argc == 3)
    get = dlsym (dlopen (argv[1], RTLD_NOW), "gdl_backend_get");
  if (!get || !inspect (get (), argv[2], &error)) {
    g_printerr ("%s\n", error ? error->message : "Name the back end's module and a model.");
    return 1;
  }
  while (is_writing ())
    g_usleep (1000);
  return 0;
}
