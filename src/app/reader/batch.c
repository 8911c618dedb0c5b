/* GstDLPackBatch: a tensor, and where its frames came from.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "app/reader/batch.h"

#include "tensor/memory.h"

G_DEFINE_BOXED_TYPE (GstDLPackBatch, gst_dlpack_batch, gst_dlpack_batch_ref, gst_dlpack_batch_unref)

GstDLPackBatch *
gdl_batch_new (GstMemory *memory, guint slots_per_row)
{
  GstDLPackBatch *batch = g_atomic_rc_box_new (GstDLPackBatch);

  batch->memory = memory;
  batch->slots_per_row = slots_per_row;
  batch->origins =
      g_new0 (GdlFrameOrigin, (gsize)gst_dlpack_batch_get_n_rows (batch) * slots_per_row);
  return batch;
}

GstDLPackBatch *
gdl_batch_close_gaps (GstDLPackBatch *taken, GError **error)
{
  g_autoptr (GstDLPackBatch) batch = taken;
  g_autoptr (GPtrArray) rows = NULL;
  const guint n_rows = gst_dlpack_batch_get_n_rows (batch);
  GstMemory *joined;
  guint n_filled = 0;

  for (guint row = 0; row < n_rows; row++)
    n_filled += batch->origins[row].is_filled;
  if (n_filled == n_rows)
    return g_steal_pointer (&batch);
  rows = g_ptr_array_new_with_free_func ((GDestroyNotify)gst_memory_unref);
  for (guint row = 0; row < n_rows; row++) {
    if (!batch->origins[row].is_filled)
      continue;
    batch->origins[rows->len] = batch->origins[row];
    g_ptr_array_add (rows, gdl_memory_slice (batch->memory, row, 1));
  }
  joined =
      n_filled ? gdl_memory_join ((GstMemory *const *)rows->pdata, n_filled, NULL, error) : NULL;
  if (!joined)
    return NULL;
  gst_memory_unref (batch->memory);
  batch->memory = joined;
  return g_steal_pointer (&batch);
}

gpointer
gdl_batch_get_slot (GstDLPackBatch *batch, guint slot)
{
  const DLTensor *tensor = gst_dlpack_memory_get_tensor (batch->memory);
  const gsize elements = gdl_shape_count (3, tensor->shape + tensor->ndim - 3);

  return (guint8 *)tensor->data + slot * elements * gdl_dtype_size (tensor->dtype);
}

GstDLPackBatch *
gst_dlpack_batch_ref (GstDLPackBatch *batch)
{
  return g_atomic_rc_box_acquire (batch);
}

static void
batch_clear (gpointer data)
{
  GstDLPackBatch *batch = data;

  gst_memory_unref (batch->memory);
  g_free (batch->origins);
}

void
gst_dlpack_batch_unref (GstDLPackBatch *batch)
{
  g_atomic_rc_box_release_full (batch, batch_clear);
}

GstMemory *
gst_dlpack_batch_get_memory (GstDLPackBatch *batch)
{
  return batch->memory;
}

guint
gst_dlpack_batch_get_n_rows (GstDLPackBatch *batch)
{
  return (guint)gst_dlpack_memory_get_tensor (batch->memory)->shape[0];
}

guint
gst_dlpack_batch_get_row (GstDLPackBatch *batch, guint row, guint *source)
{
  const GdlFrameOrigin *origins;
  guint length = batch->slots_per_row;

  g_return_val_if_fail (row < gst_dlpack_batch_get_n_rows (batch), 0);
  origins = batch->origins + (gsize)row * batch->slots_per_row;
  while (origins[length - 1].is_padding)
    length--;
  if (source)
    *source = origins->source;
  return length;
}

guint64
gst_dlpack_batch_get_frame (GstDLPackBatch *batch, guint row, guint position, GstClockTime *pts)
{
  const GdlFrameOrigin *origin;

  g_return_val_if_fail (row < gst_dlpack_batch_get_n_rows (batch), 0);
  g_return_val_if_fail (position < batch->slots_per_row, 0);
  origin = batch->origins + (gsize)row * batch->slots_per_row + position;
  if (pts)
    *pts = origin->pts;
  return origin->number;
}
