/* The masks or keypoints of the boxes that were kept.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "device/kernel.h"
#include "postprocess/detect.h"

/* The host does not know how many boxes a row has. Few have more than this. */
#define BLOCKS_PER_ROW 32

extern const guint8 gdl_fatbin_extras[];

G_STATIC_ASSERT (sizeof (GdlKeypoint) == 3 * sizeof (gfloat));
G_STATIC_ASSERT (G_BYTE_ORDER == G_LITTLE_ENDIAN);

static gsize
bytes_per_box (guint n_keypoints)
{
  return n_keypoints ? n_keypoints * sizeof (GdlKeypoint) : GDL_MASK_WORDS * sizeof (guint32);
}

gboolean
gdl_extras_launch (GdlWorkspace *workspace, guint n_rows, GdlExtrasParams params, GError **error)
{
  static const GdlKernel kernel = {.fatbin = gdl_fatbin_extras, .name = "write_extras"};
  const GdlLaunch boxes = {.grid = {BLOCKS_PER_ROW, n_rows}, .block = {GDL_HEAD_THREADS}};

  if (!gdl_workspace_reserve (workspace, &workspace->extras,
                              bytes_per_box (params.n_keypoints) * GDL_MAX_WITH_EXTRAS * n_rows,
                              error))
    return FALSE;
  workspace->layout.n_keypoints = params.n_keypoints;
  workspace->layout.has_masks = params.n_keypoints == 0;
  params.rows = workspace->rows.data;
  params.output = workspace->extras.data;
  if (gdl_device_is_cuda (workspace->device))
    return gdl_kernel_launch (workspace->device, workspace->stream, &kernel, &boxes, &params,
                              sizeof params, error);
  for (guint row = 0; row < n_rows; row++)
    for (guint i = 0; i < gdl_count_with_extras (&params.rows[row]); i++)
      gdl_write_extras (&params, row, i, 0, 1);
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
gdl_extras_collect (const GdlWorkspace *workspace, guint row, GdlResults *results)
{
  const GdlRowLayout *layout = &workspace->layout;
  const gsize size = bytes_per_box (layout->n_keypoints);
  const guint8 *extras = (const guint8 *)workspace->extras.data + size * GDL_MAX_WITH_EXTRAS * row;

  results->n_with_extras = MIN (results->count, GDL_MAX_WITH_EXTRAS);
  if (results->count > GDL_MAX_WITH_EXTRAS && results->warning == GDL_WARNING_NONE)
    results->warning = GDL_WARNING_TOO_MANY_EXTRAS;
  if (!layout->has_masks) {
    results->n_keypoints = layout->n_keypoints;
    results->keypoints = g_memdup2 (extras, size * results->n_with_extras);
    return;
  }
  results->masks = g_new (GdlGrid, results->n_with_extras);
  for (guint i = 0; i < results->n_with_extras; i++)
    results->masks[i] =
        copy_mask (extras + size * i,
                   gdl_mask_extent (results->predictions[i], layout->width, layout->height));
}
