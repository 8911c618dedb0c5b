/* Finds the running Python interpreter, or loads and starts the user's.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "interpreter.h"

#include "backends/exit-gate.h"
#include "python-config.h"

#include <dlfcn.h>
#include <stdlib.h>

#define PY_FILE_INPUT 257
#define SYMBOL(result, name, parameters) {#name, G_STRUCT_OFFSET (GdlPythonApi, name)},

static const struct {
  const gchar *name;
  glong offset;
} symbols[] = {GDL_PYTHON_FUNCTIONS (SYMBOL)};

/* Prints the real executable, which a shim on PATH is not, and then where its library may be. */
static const gchar probe[] =
    "import os, sys, sysconfig\n"
    "assert sys.version_info >= (3, 10), 'it is older than 3.10'\n"
    "get = sysconfig.get_config_var\n"
    "assert not get('Py_GIL_DISABLED'), 'free-threaded builds lack the stable ABI'\n"
    "name = 'libpython%s.so.1.0' % get('LDVERSION')\n"
    "folders = get('LIBDIR') or '', os.path.join(sys.base_prefix, 'lib'), ''\n"
    "lines = [sys.executable] + [os.path.join(folder, name) for folder in folders]\n"
    "os.write(1, os.fsencode(''.join('\\n> ' + line for line in lines)))\n";

GdlPythonApi gdl_python;

static GMutex start_lock; /* guards these two until the bridge is set; they never change after */
static PyObject *bridge;
static gboolean embedded;

static gchar *
choose_program (void)
{
  const gchar *chosen = g_getenv ("GST_DLPACK_PYTHON");
  const gchar *environment = g_getenv ("VIRTUAL_ENV");

  if (chosen && *chosen)
    return g_strdup (chosen);
  if (environment && *environment)
    return g_build_filename (environment, "bin", "python3", NULL);
  return g_strdup ("python3");
}

/* Whatever Python printed as it started, its executable, then at least one library path. */
static GStrv
ask_program (const GdlBackendHost *host, GError **error)
{
  g_autofree gchar *program = choose_program ();
  g_autofree gchar *output = NULL;
  g_autofree gchar *complaint = NULL;
  g_autoptr (GError) failure = NULL;
  const gchar *command[] = {program, "-I", "-c", probe, NULL};

  if (g_spawn_sync (NULL, (gchar **)command, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, &output,
                    &complaint, NULL, &failure)) {
    g_auto (GStrv) lines = g_strsplit (output, "\n> ", -1);

    if (g_strv_length (lines) >= 3)
      return g_steal_pointer (&lines);
  }

  g_autofree gchar *reason = g_utf8_make_valid (failure ? failure->message : complaint, -1);
  GDL_BACKEND_FAIL (
      host, error, not_found,
      "`%s` is not a Python that can run the model. Activate a virtual environment, or "
      "set GST_DLPACK_PYTHON to a Python executable.\n%s",
      program, g_strstrip (reason));
  return NULL;
}

/* Global, because extension modules expect Python's symbols to be there already. */
static gboolean
load_library (const GdlBackendHost *host, const gchar *program, gchar **paths, GError **error)
{
  for (gchar **path = paths; *path; path++)
    if (dlopen (*path, RTLD_NOW | RTLD_GLOBAL))
      return TRUE;
  return GDL_BACKEND_FAIL (
      host, error, not_found,
      "%s has no shared library to embed (%s). Install it (on Debian and Ubuntu, "
      "libpython3-dev), or set GST_DLPACK_PYTHON to another Python.",
      program, dlerror ());
}

static gboolean
look_up_symbols (const GdlBackendHost *host, GError **error)
{
  for (gsize i = 0; i < G_N_ELEMENTS (symbols); i++) {
    gpointer address = dlsym (RTLD_DEFAULT, symbols[i].name);

    if (!address)
      return GDL_BACKEND_FAIL (host, error, not_found,
                               "The Python in this process lacks %s. Use CPython 3.10 or newer.",
                               symbols[i].name);
    G_STRUCT_MEMBER (gpointer, &gdl_python, symbols[i].offset) = address;
  }
  return TRUE;
}

/* FALSE where the process has no Python, or one without this function. */
static gboolean
python_says (const gchar *predicate)
{
  int (*function) (void) = dlsym (RTLD_DEFAULT, predicate);

  return function && function ();
}

static gboolean
embed (const GdlBackendHost *host, GError **error)
{
  g_auto (GStrv) answers = ask_program (host, error);
  gboolean linked = dlsym (RTLD_DEFAULT, "Py_IsInitialized") != NULL;

  if (!answers || (!linked && !load_library (host, answers[1], answers + 2, error)) ||
      !look_up_symbols (host, error))
    return FALSE;
  /* From its executable's name, Python finds its library and its virtual environment. */
  gdl_python.Py_SetProgramName (gdl_python.Py_DecodeLocale (answers[1], NULL));
  gdl_python.Py_InitializeEx (FALSE);
  gdl_python.PyEval_SaveThread ();
  embedded = TRUE;
  return TRUE;
}

/* PACKAGE_FOLDER is relative to this module's folder, so that an installation can be moved. */
static gchar *
find_package_folder (void)
{
  Dl_info module = {.dli_fname = ""};
  g_autofree gchar *folder = NULL;

  dladdr (probe, &module);
  folder = g_path_get_dirname (module.dli_fname);
  return g_build_filename (folder, PACKAGE_FOLDER, NULL);
}

static PyObject *
load_bridge (const GdlBackendHost *host, GError **error)
{
  g_autofree gchar *packages = find_package_folder ();
  int gil = gdl_python.PyGILState_Ensure ();
  PyObject *code = gdl_python.Py_CompileString (BRIDGE_SOURCE, "<gst-dlpack>", PY_FILE_INPUT);
  PyObject *module = code ? gdl_python.PyImport_ExecCodeModule ("_gstdlpack_bridge", code) : NULL;
  PyObject *started = NULL;

  if (module)
    started = gdl_python.PyObject_CallMethod (module, "start", "iKy", embedded,
                                              (unsigned long long)gdl_exit_gate_close, packages);
  if (!started) {
    gdl_python_take_error (host->error_domain, host->error_not_found, error);
    g_clear_pointer (&module, gdl_python.Py_DecRef);
  }
  gdl_python.Py_DecRef (started);
  gdl_python.Py_DecRef (code);
  gdl_python.PyGILState_Release (gil);
  return module;
}

PyObject *
gdl_python_start (const GdlBackendHost *host, GError **error)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&start_lock);

  if (bridge)
    return bridge;
  /* Both stay true after finalisation. The first is the name since Python 3.13. */
  if (python_says ("Py_IsFinalizing") || python_says ("_Py_IsFinalizing") ||
      !gdl_exit_gate_enter ()) {
    GDL_BACKEND_FAIL (host, error, model, "Python is exiting.");
    return NULL;
  }
  if (python_says ("Py_IsInitialized") ? look_up_symbols (host, error) : embed (host, error))
    bridge = load_bridge (host, error);
  gdl_exit_gate_leave ();
  return bridge;
}

void
gdl_python_take_error (GQuark domain, gint code, GError **error)
{
  PyObject *type, *value, *traceback;

  gdl_python.PyErr_Fetch (&type, &value, &traceback);

  PyObject *text = value ? gdl_python.PyObject_Str (value) : NULL;
  PyObject *bytes = text ? gdl_python.PyUnicode_AsUTF8String (text) : NULL;
  PyObject *owned[] = {bytes, text, traceback, value, type};

  g_set_error_literal (error, domain, code,
                       bytes ? gdl_python.PyBytes_AsString (bytes) : "Python was interrupted.");
  gdl_python.PyErr_Clear ();
  for (gsize i = 0; i < G_N_ELEMENTS (owned); i++)
    gdl_python.Py_DecRef (owned[i]);
}

static gpointer
call_bridge (gpointer function)
{
  int gil = gdl_python.PyGILState_Ensure ();

  gdl_python.Py_DecRef (gdl_python.PyObject_CallMethod (bridge, function, NULL));
  gdl_python.PyErr_Clear ();
  gdl_python.PyGILState_Release (gil);
  return NULL;
}

/* An embedded interpreter is never finalised, since tensors may outlive any moment at which we
 * could. But frameworks count on their exit functions. */
static void
run_exit_functions (void)
{
  static gboolean done;

  if (done)
    return;
  done = TRUE;

  /* On another thread, because a call that is stuck may never give up the GIL. */
  GThread *interrupter = g_thread_new ("dlpack-exit", call_bridge, "interrupt_calls");
  if (!gdl_exit_gate_close ()) {
    g_thread_unref (interrupter);
    return;
  }
  g_thread_join (interrupter);
  call_bridge ("run_exit_functions");
}

void
gdl_python_renew_exit_handler (void)
{
  if (embedded)
    atexit (run_exit_functions);
}
