/* Finding the libraries of the CUDA Toolkit, wherever they were installed, and a GPU that they
 * cannot reach.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "device/toolkit.h"

#include "device/device.h"

#include <dlfcn.h>
#include <errno.h>
#include <glob.h>

#define PCI_VENDOR_NVIDIA "0x10de"
#define PCI_CLASS_DISPLAY "0x03"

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

static gboolean
file_begins_with (const gchar *folder, const gchar *name, const gchar *text)
{
  g_autofree gchar *path = g_build_filename (folder, name, NULL);
  g_autofree gchar *content = NULL;

  return g_file_get_contents (path, &content, NULL, NULL) && g_str_has_prefix (content, text);
}

/* The bus shows a GPU that has no driver, or that a container was not given. Sandboxes hide the
 * bus. */
static gboolean
has_nvidia_gpu (void)
{
  gboolean found = g_file_test ("/dev/nvidiactl", G_FILE_TEST_EXISTS);
  glob_t devices = {0};

  if (glob ("/sys/bus/pci/devices/*", 0, NULL, &devices) == 0)
    for (gsize i = 0; i < devices.gl_pathc && !found; i++)
      found = file_begins_with (devices.gl_pathv[i], "vendor", PCI_VENDOR_NVIDIA) &&
              file_begins_with (devices.gl_pathv[i], "class", PCI_CLASS_DISPLAY);
  globfree (&devices);
  return found;
}

/* It concerns the process and no element, and so does not go to a bus, which nobody may read. */
void
gdl_toolkit_warn_of_unused_gpu (const gchar *reason)
{
  static gint has_looked;
  const gchar *visible = g_getenv ("CUDA_VISIBLE_DEVICES");
  const gboolean is_hidden = visible && (!*visible || *visible == '-');

  if (!is_hidden && g_atomic_int_compare_and_exchange (&has_looked, FALSE, TRUE) &&
      has_nvidia_gpu ())
    g_printerr ("gst-dlpack: warning: Everything runs on the CPU, although this machine has an "
                "NVIDIA GPU. %s See gst-dlpack --check.\n",
                reason);
}

const gchar *
gdl_library_find_functions (gpointer library, const gchar *const *names, gpointer functions)
{
  gpointer *function = functions;

  while (*names && (*function++ = dlsym (library, *names)))
    names++;
  return *names;
}
