/* Launching embedded CUDA kernels, and recording launches as graphs. CUDA devices only.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "device/device.h"

/* A kernel, defined once as a static:
 *
 *   extern const guint8 gdl_fatbin_preprocess[];
 *   static GdlKernel resample = {.fatbin = gdl_fatbin_preprocess, .name = "resample"};
 *
 * The build compiles each entry of `cuda_kernels` into such an array. Without CUDA support the
 * array is a placeholder, so callers need no conditional code. */
typedef struct {
  const guint8 *fatbin;
  const gchar *name;
} GdlKernel;

typedef struct {
  guint grid[3];  /* 0 counts as 1 */
  guint block[3]; /* 0 counts as 1 */
  guint shared_bytes;
} GdlLaunch;

/* The kernel takes one struct by value, of at most 4 kB: @parameters, which is copied. */
gboolean gdl_kernel_launch (GdlDevice *device, GdlStream stream, const GdlKernel *kernel,
                            const GdlLaunch *launch, gconstpointer parameters, gsize size,
                            GError **error);

typedef struct GdlGraph GdlGraph;
typedef gboolean (*GdlCaptureFunc) (gpointer user_data, GError **error);

/* Records, without running it, what @queue puts on @stream. Other threads are not affected. Fails
 * when the work cannot be replayed safely: when it calls the host, copies to it, or reads its
 * pageable memory. Pinned memory that it reads must stay as it is. */
GdlGraph *gdl_graph_capture (GdlDevice *device, GdlStream stream, GdlCaptureFunc queue,
                             gpointer user_data, GError **error);

gboolean gdl_graph_launch (GdlGraph *graph, GdlStream stream, GError **error);
void gdl_graph_free (GdlGraph *graph);
