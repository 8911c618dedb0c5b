/* The memory that heads work in, kept from batch to batch.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "device/device.h"

/* Starts zeroed. It only grows, and by doubling, so allocation soon stops. */
typedef struct {
  gpointer data;
  gsize size;
} GdlArea;

typedef struct {
  GdlDevice *device;
  GdlStream stream; /* of the current batch */
  GdlArea rows;     /* pinned: a GdlRow for each row of the batch, which the head fills */
  GdlArea scratch;  /* on the device */
} GdlWorkspace;

/* Both forget what the area held. No work may be using it. */
gboolean gdl_workspace_reserve_rows (GdlWorkspace *workspace, guint n_rows, GError **error);
gboolean gdl_workspace_reserve_scratch (GdlWorkspace *workspace, gsize size, GError **error);

void gdl_workspace_clear (GdlWorkspace *workspace);
