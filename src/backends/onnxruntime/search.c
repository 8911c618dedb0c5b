/* The places where ONNX Runtime and NVIDIA's libraries get installed.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "library.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <string.h>

typedef struct {
  GdlOrtVisit visit;
  gpointer user_data;
} Visitor;

GStrv
gdl_ort_glob (const gchar *folder, const gchar *pattern)
{
  g_autoptr (GStrvBuilder) paths = g_strv_builder_new ();
  g_autoptr (GString) escaped = g_string_new (NULL);
  glob_t matches = {0};

  for (const gchar *c = folder; *c; c++) {
    if (strchr ("*?[\\", *c))
      g_string_append_c (escaped, '\\');
    g_string_append_c (escaped, *c);
  }
  g_string_append_printf (escaped, "/%s", pattern);
  if (glob (escaped->str, 0, NULL, &matches) == 0)
    g_strv_builder_addv (paths, (const gchar **)matches.gl_pathv);
  globfree (&matches);
  return g_strv_builder_end (paths);
}

static int
add_loaded_object (struct dl_phdr_info *info, size_t size, void *paths)
{
  if (g_path_is_absolute (info->dlpi_name))
    g_strv_builder_add (paths, info->dlpi_name);
  return 0;
}

static GStrv
list_loaded_objects (void)
{
  g_autoptr (GStrvBuilder) paths = g_strv_builder_new ();

  dl_iterate_phdr (add_loaded_object, paths);
  return g_strv_builder_end (paths);
}

/* A Python process shows its package folders through the extensions that it has loaded. */
static gboolean
search_host_python (GdlOrtVisit visit, gpointer user_data)
{
  g_auto (GStrv) objects = list_loaded_objects ();
  const gchar *previous = NULL;

  for (GStrv path = objects; *path; path++) {
    gchar *packages = strstr (*path, "/site-packages/");

    if (!packages)
      packages = strstr (*path, "/dist-packages/");
    if (!packages)
      continue;
    *strchr (packages + 1, '/') = '\0';
    if (g_strcmp0 (*path, previous) != 0 && visit (*path, user_data))
      return TRUE;
    previous = *path;
  }
  return FALSE;
}

/* Only the interpreter knows its virtual environment, user folder and .pth files. */
static gboolean
search_path_python (GdlOrtVisit visit, gpointer user_data)
{
  const gchar *command[] = {"python3", "-c", "import sys; print(*sys.path, sep='\\n')", NULL};
  g_autofree gchar *output = NULL;
  g_auto (GStrv) folders = NULL;

  if (!g_spawn_sync (NULL, (GStrv)command, NULL, G_SPAWN_SEARCH_PATH | G_SPAWN_STDERR_TO_DEV_NULL,
                     NULL, NULL, &output, NULL, NULL, NULL))
    return FALSE;
  folders = g_strsplit (output, "\n", -1);
  for (GStrv folder = folders; *folder; folder++)
    if (g_path_is_absolute (*folder) && g_file_test (*folder, G_FILE_TEST_IS_DIR) &&
        visit (*folder, user_data))
      return TRUE;
  return FALSE;
}

gboolean
gdl_ort_search_python (GdlOrtVisit visit, gpointer user_data)
{
  return search_host_python (visit, user_data) || search_path_python (visit, user_data);
}

static gboolean
visit_wheel (const gchar *packages, gpointer user_data)
{
  const Visitor *visitor = user_data;
  g_autofree gchar *folder = g_build_filename (packages, "onnxruntime", "capi", NULL);

  return visitor->visit (folder, visitor->user_data);
}

static gboolean
search_loaded (const Visitor *visitor)
{
  g_auto (GStrv) objects = list_loaded_objects ();

  for (GStrv path = objects; *path; path++)
    if (strstr (*path, "/libonnxruntime.so") && visitor->visit (*path, visitor->user_data))
      return TRUE;
  return FALSE;
}

/* This module is installed as LIBDIR/gst-dlpack/NAME. */
static gboolean
search_own_prefix (const Visitor *visitor)
{
  static const gchar in_this_module = 0;
  g_autofree gchar *relative = NULL;
  g_autofree gchar *libdir = NULL;
  Dl_info module;

  if (!dladdr (&in_this_module, &module))
    return FALSE;
  relative = g_build_filename (module.dli_fname, "..", "..", NULL);
  libdir = g_canonicalize_filename (relative, NULL);
  return visitor->visit (libdir, visitor->user_data);
}

static gboolean
search_environment (const gchar *variable, Visitor *visitor)
{
  const gchar *prefix = g_getenv (variable);
  g_autofree gchar *libdir = NULL;
  g_auto (GStrv) packages = NULL;

  if (!prefix || !*prefix)
    return FALSE;
  libdir = g_build_filename (prefix, "lib", NULL);
  if (visitor->visit (libdir, visitor->user_data))
    return TRUE;
  packages = gdl_ort_glob (libdir, "python3*/site-packages");
  for (GStrv folder = packages; *folder; folder++)
    if (visit_wheel (*folder, visitor))
      return TRUE;
  return FALSE;
}

gboolean
gdl_ort_search_library (GdlOrtVisit visit, gpointer user_data)
{
  Visitor visitor = {visit, user_data};

  return search_loaded (&visitor) || search_own_prefix (&visitor) ||
         visit ("libonnxruntime.so.1", user_data) ||
         search_environment ("CONDA_PREFIX", &visitor) ||
         search_environment ("VIRTUAL_ENV", &visitor) ||
         gdl_ort_search_python (visit_wheel, &visitor);
}
