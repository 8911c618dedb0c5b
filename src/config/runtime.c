/* Finding the back end for a model, and loading its module.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "config/runtime.h"

#include "backends/backends.h"
#include "common/text.h"

#include <dlfcn.h>
#include <errno.h>
#include <glib/gstdio.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackconfig", "A model's settings, and where they come from")

#define FORMATS                                                                             \
  ".onnx, .pt2 (AOTInductor) or .pt (TorchScript) file, a downloaded Hugging Face folder, " \
  "hf://OWNER/NAME, "                                                                       \
  "or file.py:callable"

#define BACKEND_ENTRY(name, ...) {#name, (const gchar *const[]){__VA_ARGS__, NULL}},
static const struct {
  const gchar *name, *const *suffixes;
} backends[] = {GDL_BACKENDS (BACKEND_ENTRY)};

static const gchar *
find_backend_name (const gchar *path)
{
  g_autofree gchar *lower = g_ascii_strdown (path, -1);

  for (gsize i = 0; i < G_N_ELEMENTS (backends); i++)
    for (const gchar *const *suffix = backends[i].suffixes; *suffix; suffix++)
      if (g_str_has_suffix (lower, *suffix))
        return backends[i].name;
  return NULL;
}

/* The folders of GST_DLPACK_BACKEND_PATH, then `gst-dlpack` beside this library. */
static gchar *
get_search_path (void)
{
  const gchar *chosen = g_getenv ("GST_DLPACK_BACKEND_PATH");
  g_autofree gchar *folder = NULL;
  Dl_info library = {.dli_fname = ""};

  dladdr (backends, &library);
  folder = g_path_get_dirname (library.dli_fname);
  return g_strconcat (chosen ? chosen : "", chosen ? ":" : "", folder, "/gst-dlpack", NULL);
}

static const GdlBackend *
load_module (const gchar *path, GError **error)
{
  gpointer module = dlopen (path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  const GdlBackend *(*get) (void) = module ? dlsym (module, "gdl_backend_get") : NULL;

  GST_INFO ("the model's file name asks for the back end %s", path);
  if (!get) {
    gdl_fail (error, GST_DLPACK_ERROR_NOT_FOUND,
              "A back end cannot be loaded: %s. Install the runtime that it was built against, or "
              "build it again.",
              dlerror ());
    return NULL;
  }
  if (get ()->abi != GDL_BACKEND_ABI) {
    gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
              "%s is from another version of gst-dlpack. Build it again.", path);
    return NULL;
  }
  return get ();
}

const GdlBackend *
gdl_runtime_load_backend (const gchar *name, GError **error)
{
  g_autofree gchar *search_path = get_search_path ();
  g_auto (GStrv) folders = g_strsplit (search_path, ":", -1);

  for (gchar **folder = folders; *folder; folder++) {
    g_autofree gchar *path = g_strdup_printf ("%s/libgstdlpack-%s.so", *folder, name);

    if (**folder && g_file_test (path, G_FILE_TEST_EXISTS))
      return load_module (path, error);
  }
  gdl_fail (error, GST_DLPACK_ERROR_NOT_FOUND,
            "This model needs the %s back end, and there is no libgstdlpack-%s.so in %s. Use the "
            "source build (docs/reference/building.md), with -D%s=enabled.",
            name, name, search_path, name);
  return NULL;
}

static gboolean
parse_options (GdlRuntime *runtime, const gchar *text, GString *identity, GError **error)
{
  g_autoptr (GPtrArray) pairs =
      g_ptr_array_new_take_null_terminated ((gpointer *)gdl_text_split (text), g_free);

  g_ptr_array_sort_values (pairs, (GCompareFunc)g_strcmp0);
  for (guint i = 0; i < pairs->len; i++) {
    const gchar *pair = pairs->pdata[i], *equals = strchr (pair, '=');

    if (!equals || equals == pair ||
        !g_hash_table_insert (runtime->options, g_strchomp (g_strndup (pair, equals - pair)),
                              g_strchug (g_strdup (equals + 1))))
      return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                       "backend-options has '%s'. Give key=value pairs with commas between them, "
                       "and each key once.",
                       pair);
    g_string_append_printf (identity, "\n%s", pair);
  }
  return TRUE;
}

static gboolean
check_file (const gchar *path, GStatBuf *status, GError **error)
{
  if (g_stat (path, status) != 0 || g_access (path, R_OK) != 0)
    return gdl_fail (error, GST_DLPACK_ERROR_NOT_FOUND,
                     "The model '%s' cannot be read: %s. Set model to a " FORMATS ".", path,
                     g_strerror (errno));
  if (!S_ISREG (status->st_mode))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "The model '%s' is not a file. Set model to a " FORMATS ".", path);
  if (!find_backend_name (path))
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                     "The model '%s' is of an unknown format. Set model to a " FORMATS ".", path);
  return TRUE;
}

gchar *
gdl_runtime_get_path (const gchar *model)
{
  const gchar *python = g_strrstr (model, ".py:");

  return python && !strchr (python, '/') ? g_strndup (model, python + strlen (".py") - model)
                                         : g_strdup (model);
}

GdlRuntime *
gdl_runtime_find (const gchar *model, const gchar *options, GError **error)
{
  g_autofree gchar *typed = gdl_runtime_get_path (model);
  const gchar *callable = model + strlen (typed);
  g_autofree gchar *here = g_get_current_dir ();
  g_autofree gchar *path =
      g_path_is_absolute (typed) ? g_strdup (typed) : g_build_filename (here, typed, NULL);
  g_autoptr (GdlRuntime) runtime = g_new0 (GdlRuntime, 1);
  g_autoptr (GString) identity = g_string_new (NULL);
  GStatBuf status;

  if (!check_file (typed, &status, error))
    return NULL;
  runtime->model = g_strconcat (path, callable, NULL);
  runtime->options = g_hash_table_new_full (g_str_hash, g_str_equal, g_free, g_free);
  runtime->runs_user_code = g_strcmp0 (find_backend_name (path), "python") == 0;
  g_string_printf (identity, "%ju %ju %jd %jd.%ld%s", (uintmax_t)status.st_dev,
                   (uintmax_t)status.st_ino, (intmax_t)status.st_size,
                   (intmax_t)status.st_mtim.tv_sec, status.st_mtim.tv_nsec, callable);
  if (!parse_options (runtime, options, identity, error))
    return NULL;
  runtime->identity = g_strdup (identity->str);
  runtime->backend = gdl_runtime_load_backend (find_backend_name (path), error);
  return runtime->backend ? g_steal_pointer (&runtime) : NULL;
}

void
gdl_runtime_free (GdlRuntime *runtime)
{
  g_free (runtime->model);
  g_free (runtime->identity);
  g_clear_pointer (&runtime->options, g_hash_table_unref);
  g_free (runtime);
}
