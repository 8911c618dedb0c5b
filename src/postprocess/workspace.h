/* The memory that heads work in, kept from batch to batch.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "device/device.h"
#include "postprocess/row.h"

/* Starts zeroed. It only grows, and by doubling, so allocation soon stops. */
typedef struct {
  gpointer data;
  gsize size;
} GdlWorkBuffer;

/* What a head says of the batch that it launched, for collecting the results. */
typedef struct {
  gint width, height;      /* of the input; 0 where unknown */
  GdlBoxUnits units;       /* of the rows' boxes */
  const gchar *assumption; /* nullable, static: what the user should hear about any box */

  /* What the extras are. */
  gboolean has_masks;
  guint n_keypoints;
  gint map_width, map_height, map_stride; /* of a class map for each row */
} GdlRowLayout;

typedef struct {
  GdlDevice *device;
  GdlStream stream;      /* of the current batch */
  GdlWorkBuffer rows;    /* pinned: a GdlRow for each row of the batch, which the head fills */
  GdlWorkBuffer extras;  /* pinned: masks, keypoints or class maps */
  GdlWorkBuffer scratch; /* on the device */
  GdlRowLayout layout;
} GdlWorkspace;

/* @buffer is one of @workspace's, and forgets what it held. No work may be using it. */
gboolean gdl_workspace_reserve (GdlWorkspace *workspace, GdlWorkBuffer *buffer, gsize size,
                                GError **error);
void gdl_workspace_clear (GdlWorkspace *workspace);
