/* The masks or keypoints of the boxes that were kept.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/details.h"

#include "device/kernel.h"

/* The host does not know how many boxes a row has. Few have more than this. */
#define BLOCKS_PER_ROW 32

extern const guint8 gdl_fatbin_details[];

G_STATIC_ASSERT (sizeof (GdlKeypoint) == 3 * sizeof (gfloat));
G_STATIC_ASSERT (G_BYTE_ORDER == G_LITTLE_ENDIAN);

static gsize
bytes_per_box (guint n_keypoints)
{
  return n_keypoints ? n_keypoints * sizeof (GdlKeypoint) : GDL_MASK_WORDS * sizeof (guint32);
}

gboolean
gdl_details_launch (GdlWorkspace *workspace, guint n_rows, GdlDetailJob job, GError **error)
{
  static const GdlKernel kernel = {.fatbin = gdl_fatbin_details, .name = "write_details"};
  const GdlLaunch boxes = {.grid = {BLOCKS_PER_ROW, n_rows}, .block = {GDL_DECODE_THREADS}};

  if (!gdl_workspace_reserve_details (
          workspace, bytes_per_box (job.n_keypoints) * GDL_MAX_DETAILED * n_rows, error))
    return FALSE;
  workspace->yield.n_keypoints = job.n_keypoints;
  workspace->yield.has_masks = job.n_keypoints == 0;
  job.rows = workspace->rows.data;
  job.details = workspace->details.data;
  if (gdl_device_is_cuda (workspace->device))
    return gdl_kernel_launch (workspace->device, workspace->stream, &kernel, &boxes, &job,
                              sizeof job, error);
  for (guint row = 0; row < n_rows; row++)
    for (guint i = 0; i < gdl_count_detailed (&job.rows[row]); i++)
      gdl_write_details (&job, row, i, 0, 1);
  return TRUE;
}

static GdlGrid
copy_mask (const guint8 *words, GdlMaskExtent extent)
{
  return (GdlGrid){
      .cells = g_memdup2 (words, sizeof (guint32) * extent.words_per_line * extent.height),
      .are_bits = TRUE,
      .width = (gint)extent.width,
      .height = (gint)extent.height,
      .stride = (gint)extent.words_per_line * GDL_WORD_BITS,
      .box = {extent.left, extent.top, extent.right, extent.bottom},
  };
}

void
gdl_details_collect (const GdlWorkspace *workspace, guint row, GdlResults *results)
{
  const GdlYield *yield = &workspace->yield;
  const gsize size = bytes_per_box (yield->n_keypoints);
  const guint8 *details = (const guint8 *)workspace->details.data + size * GDL_MAX_DETAILED * row;

  results->n_detailed = MIN (results->count, GDL_MAX_DETAILED);
  if (results->count > GDL_MAX_DETAILED && results->remark == GDL_REMARK_NONE)
    results->remark = GDL_REMARK_TOO_MANY_DETAILS;
  if (!yield->has_masks) {
    results->n_keypoints = yield->n_keypoints;
    results->keypoints = g_memdup2 (details, size * results->n_detailed);
    return;
  }
  results->masks = g_new (GdlGrid, results->n_detailed);
  for (guint i = 0; i < results->n_detailed; i++)
    results->masks[i] = copy_mask (
        details + size * i, gdl_mask_extent (results->findings[i], yield->width, yield->height));
}
