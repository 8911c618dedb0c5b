/* How far apart two tensors are.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "engine/compare.h"

#include "device/kernel.h"
#include "engine/compare-math.h"
#include "tensor/pool.h"

/* The search takes the square of a list's length. Larger tensors are maps and tables of anchors. */
#define MOST_ITEMS 1024
#define LARGEST_ITEM 512

extern const guint8 gdl_fatbin_compare[];

static GdlNumbers
get_numbers (const DLTensor *tensor)
{
  const guint8 code = tensor->dtype.code;

  return (GdlNumbers){
      .data = (const guint8 *)tensor->data + tensor->byte_offset,
      .kind = code == kDLFloat    ? GDL_NUMBERS_FLOAT
              : code == kDLBfloat ? GDL_NUMBERS_BFLOAT
              : code == kDLInt    ? GDL_NUMBERS_SIGNED
                                  : GDL_NUMBERS_UNSIGNED,
      .bits = tensor->dtype.bits,
  };
}

static gboolean
is_list (const DLTensor *tensor)
{
  return (tensor->ndim == 2 || (tensor->ndim == 3 && tensor->shape[2] <= LARGEST_ITEM)) &&
         tensor->shape[0] == 1 && tensor->shape[1] <= MOST_ITEMS;
}

static gboolean
sum_on_gpu (GdlDevice *device, GdlStream stream, GdlCompareJob *job, GdlCompareSums *total,
            GError **error)
{
  static const GdlKernel kernel = {.fatbin = gdl_fatbin_compare, .name = "compare"};
  const GdlLaunch launch = {.grid = {GDL_COMPARE_BLOCKS}, .block = {GDL_HEAD_THREADS}};
  g_autoptr (GstMemory) sums = gdl_pool_acquire_bytes (
      gdl_pool_get_shared (device, GDL_SPACE_PINNED), GDL_COMPARE_BLOCKS * sizeof *total, error);

  if (!sums)
    return FALSE;
  job->sums = gst_dlpack_memory_get_tensor (sums)->data;
  if (!gdl_kernel_launch (device, stream, &kernel, &launch, job, sizeof *job, error) ||
      !gdl_stream_synchronize (device, stream, error))
    return FALSE;
  for (guint i = 0; i < GDL_COMPARE_BLOCKS; i++)
    gdl_compare_sums_add (total, job->sums[i]);
  return TRUE;
}

gboolean
gdl_tensor_compare (GstMemory *a, GstMemory *b, gboolean any_order, GdlStream stream,
                    GdlSimilarity *similarity, GError **error)
{
  const DLTensor *first = gst_dlpack_memory_get_tensor (a),
                 *second = gst_dlpack_memory_get_tensor (b);
  GdlDevice *device = gdl_memory_get_device (a);
  GdlTensorInfo shape = gdl_tensor_info_of (NULL, first);
  GdlCompareJob job = {.n_terms = (gint64)gdl_shape_count (first->ndim, first->shape)};
  GdlCompareSums total = {0};
  gdouble mean;

  shape.dtype = second->dtype;
  *similarity = gdl_tensor_fits (second, &shape)
                    ? (GdlSimilarity){.cosine = 1}
                    : (GdlSimilarity){.distance = 1, .difference = INFINITY};
  if (similarity->distance > 0 || job.n_terms == 0)
    return TRUE;
  job.sides[0] = get_numbers (first);
  job.sides[1] = get_numbers (second);
  if (any_order && is_list (first)) {
    job.item_size = job.n_terms / first->shape[1];
    job.n_terms = 2 * first->shape[1];
  }
  if (!gdl_device_is_cuda (device))
    total = gdl_compare_terms (&job, 0, 1);
  else if (!sum_on_gpu (device, stream, &job, &total, error))
    return FALSE;
  similarity->distance = total.difference / MAX (total.count, 1);
  if (total.squares[0] > 0 || total.squares[1] > 0)
    similarity->cosine =
        total.products / MAX (sqrt (total.squares[0]) * sqrt (total.squares[1]), G_MINDOUBLE);
  similarity->difference = sqrt (MAX (total.squares[0] + total.squares[1] - 2 * total.products, 0) /
                                 MAX (total.count, 1));
  mean = total.first / (gdouble)job.n_terms;
  similarity->deviation = sqrt (MAX (total.squares[0] / (gdouble)job.n_terms - mean * mean, 0));
  return TRUE;
}
