/* The host as a device.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "device/device-private.h"

#include <stdlib.h>
#include <string.h>

#define ALIGNMENT 256

static gpointer
host_alloc (GdlDevice *device, GdlSpace space, gsize size, GError **error)
{
  gpointer data = NULL;

  if (posix_memalign (&data, ALIGNMENT, size) != 0) {
    g_autofree gchar *amount = g_format_size (size);

    gdl_fail (
        error, GST_DLPACK_ERROR_NO_MEMORY,
        "Out of memory while allocating %s. Lower max-batch, max-in-flight, or width and height.",
        amount);
    return NULL;
  }
  return data;
}

static void
host_free (GdlSpace space, gpointer data)
{
  free (data);
}

static gboolean
host_copy (GdlStream stream, gpointer to, gconstpointer from, gsize size, GError **error)
{
  memcpy (to, from, size);
  return TRUE;
}

static gboolean
host_zero (GdlStream stream, gpointer data, gsize size, GError **error)
{
  memset (data, 0, size);
  return TRUE;
}

GdlDevice *
gdl_device_get_host (void)
{
  static const GdlDeviceOps ops = {
      .alloc = host_alloc, .free = host_free, .copy = host_copy, .zero = host_zero};
  static GdlDevice host = {.ops = &ops, .dl = {kDLCPU, 0}, .name = "cpu"};

  return &host;
}
