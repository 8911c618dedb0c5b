/* The memory that heads work in, kept from batch to batch.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/workspace.h"

/* Enough for the usual batches, so that their rows are allocated once. */
#define SMALLEST_BUFFER ((gsize)1 << 20)

static GdlSpace
get_space (const GdlWorkspace *workspace, const GdlWorkBuffer *buffer)
{
  return buffer == &workspace->scratch ? GDL_SPACE_DEVICE : GDL_SPACE_PINNED;
}

static void
release (GdlWorkspace *workspace, GdlWorkBuffer *buffer)
{
  if (buffer->data)
    gdl_device_free (workspace->device, get_space (workspace, buffer), buffer->data);
  *buffer = (GdlWorkBuffer){0};
}

gboolean
gdl_workspace_reserve (GdlWorkspace *workspace, GdlWorkBuffer *buffer, gsize size, GError **error)
{
  if (buffer->data && size <= buffer->size)
    return TRUE;
  release (workspace, buffer);
  buffer->size = SMALLEST_BUFFER;
  while (buffer->size < size)
    buffer->size *= 2;
  buffer->data =
      gdl_device_alloc (workspace->device, get_space (workspace, buffer), buffer->size, error);
  return buffer->data != NULL;
}

void
gdl_workspace_clear (GdlWorkspace *workspace)
{
  release (workspace, &workspace->rows);
  release (workspace, &workspace->extras);
  release (workspace, &workspace->scratch);
}
