/* The memory that heads work in, kept from batch to batch.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/workspace.h"

/* Enough for the usual batches, so that their rows are allocated once. */
#define SMALLEST_AREA ((gsize)1 << 20)

static void
area_clear (GdlWorkBuffer *area, GdlDevice *device, GdlSpace space)
{
  if (area->data)
    gdl_device_free (device, space, area->data);
  *area = (GdlWorkBuffer){0};
}

static gboolean
area_reserve (GdlWorkBuffer *area, GdlDevice *device, GdlSpace space, gsize size, GError **error)
{
  gsize rounded = SMALLEST_AREA;

  if (area->data && size <= area->size)
    return TRUE;
  while (rounded < size)
    rounded *= 2;
  area_clear (area, device, space);
  area->data = gdl_device_alloc (device, space, rounded, error);
  area->size = rounded;
  return area->data != NULL;
}

gboolean
gdl_workspace_reserve_rows (GdlWorkspace *workspace, guint n_rows, GError **error)
{
  return area_reserve (&workspace->rows, workspace->device, GDL_SPACE_PINNED,
                       n_rows * sizeof (GdlRow), error);
}

gboolean
gdl_workspace_reserve_extras (GdlWorkspace *workspace, gsize size, GError **error)
{
  return area_reserve (&workspace->extras, workspace->device, GDL_SPACE_PINNED, size, error);
}

gboolean
gdl_workspace_reserve_scratch (GdlWorkspace *workspace, gsize size, GError **error)
{
  return area_reserve (&workspace->scratch, workspace->device, GDL_SPACE_DEVICE, size, error);
}

void
gdl_workspace_clear (GdlWorkspace *workspace)
{
  area_clear (&workspace->rows, workspace->device, GDL_SPACE_PINNED);
  area_clear (&workspace->extras, workspace->device, GDL_SPACE_PINNED);
  area_clear (&workspace->scratch, workspace->device, GDL_SPACE_DEVICE);
}
