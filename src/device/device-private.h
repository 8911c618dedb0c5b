/* The table that each kind of device fills. device.c calls it with the device entered.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "device/kernel.h"

typedef struct {
  gpointer (*alloc) (GdlDevice *device, GdlSpace space, gsize size, GError **error);
  void (*free) (GdlSpace space, gpointer data);
  gboolean (*copy) (GdlStream stream, gpointer to, gconstpointer from, gsize size, GError **error);
  gboolean (*zero) (GdlStream stream, gpointer data, gsize size, GError **error);

  /* The rest is NULL on the host, which has no contexts, streams, events or kernels. */
  void (*enter) (GdlDevice *device);
  void (*leave) (void);
  void (*get_memory) (gsize *free_bytes, gsize *total_bytes);
  gboolean (*check_pointer) (GdlDevice *device, gconstpointer data, GError **error);
  gboolean (*stream_new) (GdlStream *stream, GError **error);

  gboolean (*stream_is_capturing) (GdlStream stream);
  gboolean (*stream_wait) (GdlStream stream, gpointer event, GError **error);
  gpointer (*event_new) (gboolean waking, GError **error);
  gboolean (*event_record) (gpointer event, GdlStream stream, GError **error);
  gboolean (*event_is_done) (gpointer event);
  gboolean (*event_synchronize) (gpointer event, GError **error);
} GdlDeviceOps;

struct GdlDevice {
  const GdlDeviceOps *ops;
  DLDevice dl;
  gchar name[16];
  gchar product[128];
  gpointer context; /* CUcontext */
  GstObject *gst_context;
  GdlStream shared_stream;

  GMutex lock;               /* guards what follows */
  GdlEvent *spare_events[2]; /* linked lists, by whether they are waking */
  GQueue spare_streams;
  GHashTable *loaded; /* a fatbin to its module, and a GdlKernel to its function */
};

/* Retains the device's primary context for the rest of the process. */
GdlDevice *gdl_cuda_open (gint index, GError **error);
