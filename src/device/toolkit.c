/* Finding the libraries of the CUDA Toolkit, wherever they were installed.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "device/device.h"

#include <dlfcn.h>
#include <errno.h>
#include <glob.h>

/* Under a toolkit, a conda environment or a Python environment with NVIDIA's wheels. */
static const gchar *const folders[] = {
    "lib64",
    "lib",
    "extras/CUPTI/lib64",
    "lib/python3*/*-packages/nvidia/*/lib",
};

static gpointer
open_under (const gchar *root, const gchar *name)
{
  gpointer library = NULL;

  for (gsize i = 0; root && *root && i < G_N_ELEMENTS (folders) && !library; i++) {
    g_autofree gchar *pattern = g_build_filename (root, folders[i], name, NULL);
    glob_t found = {0};

    if (glob (pattern, 0, NULL, &found) == 0)
      for (gsize j = 0; j < found.gl_pathc && !library; j++)
        library = dlopen (found.gl_pathv[j], RTLD_NOW | RTLD_LOCAL);
    globfree (&found);
  }
  return library;
}

/* The folder above the one that holds @program. */
static gchar *
find_prefix (const gchar *program)
{
  g_autofree gchar *path = g_find_program_in_path (program);
  g_autofree gchar *folder = path ? g_path_get_dirname (path) : NULL;

  return folder ? g_path_get_dirname (folder) : NULL;
}

/* Python's wheels come before the toolkit: a PyTorch imported later has to share this copy. */
gpointer
gdl_toolkit_open_library (const gchar *name)
{
  g_autofree gchar *own = find_prefix (program_invocation_name);
  g_autofree gchar *python = find_prefix ("python3");
  g_autofree gchar *toolkit = find_prefix ("nvcc");
  const gchar *roots[] = {
      own,     g_getenv ("VIRTUAL_ENV"), g_getenv ("CONDA_PREFIX"),
      python,  g_getenv ("CUDA_HOME"),   g_getenv ("CUDA_PATH"),
      toolkit, "/usr/local/cuda",
  };
  gpointer library = dlopen (name, RTLD_NOW | RTLD_LOCAL);

  for (gsize i = 0; i < G_N_ELEMENTS (roots) && !library; i++)
    library = open_under (roots[i], name);
  return library;
}
