/* Counted copies of tensors: packing, joining, uploading and downloading.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "device/kernel.h"
#include "tensor/gather.h"
#include "tensor/pool.h"

#define GATHER_THREADS 256
#define GATHER_BLOCKS 4096

G_STATIC_ASSERT (G_N_ELEMENTS (((GdlGather *)NULL)->shape) == GDL_MAX_DIMS);

extern const guint8 gdl_fatbin_gather[];

static guint8 *
data_of (GstMemory *memory)
{
  return gst_dlpack_memory_get_tensor (memory)->data;
}

static GdlGather
plan_gather (const DLTensor *tensor, gpointer to)
{
  const gint64 element = (gint64)gdl_dtype_size (tensor->dtype);
  GdlGather params = {
      .from = tensor->data, .to = to, .run_bytes = element, .n_runs = 1, .ndim = tensor->ndim};

  while (params.ndim > 0 && tensor->strides[params.ndim - 1] * element == params.run_bytes)
    params.run_bytes *= tensor->shape[--params.ndim];
  for (gint i = 0; i < params.ndim; i++) {
    params.shape[i] = tensor->shape[i];
    params.byte_strides[i] = tensor->strides[i] * element;
    params.n_runs *= tensor->shape[i];
  }
  return params;
}

static gboolean
launch_gather (GdlDevice *device, GdlStream stream, const GdlGather *params, GError **error)
{
  static const GdlKernel kernel = {.fatbin = gdl_fatbin_gather, .name = "gather"};
  const guint columns = MIN (params->run_bytes, GATHER_THREADS);

  return gdl_kernel_launch (device, stream, &kernel,
                            &(GdlLaunch){.grid = {MIN (params->n_runs, GATHER_BLOCKS)},
                                         .block = {columns, GATHER_THREADS / columns}},
                            params, sizeof *params, error);
}

/* Packs @tensor into @to, which @device can address. */
static gboolean
pack (GdlDevice *device, const DLTensor *tensor, gpointer to, GError **error)
{
  GdlStream stream = gdl_stream_get_shared (device);
  const GdlGather params = plan_gather (tensor, to);

  if (!tensor->data)
    return TRUE;
  if (params.n_runs == 1)
    return gdl_stream_copy (device, stream, to, params.from, params.run_bytes, error);
  if (!gdl_device_is_cuda (device)) {
    for (gint64 run = 0; run < params.n_runs; run++)
      memcpy (params.to + run * params.run_bytes, gdl_gather_find_run (&params, run),
              params.run_bytes);
    return TRUE;
  }
  return launch_gather (device, stream, &params, error);
}

GstMemory *
gdl_pool_snapshot (GdlPool *pool, GstMemory *memory, GdlStream stream, GError **error)
{
  GdlDevice *device = gdl_memory_get_device (memory);
  const DLTensor *tensor = gst_dlpack_memory_get_tensor (memory);
  g_autoptr (GstMemory) copy =
      gdl_pool_acquire (pool, tensor->dtype, tensor->ndim, tensor->shape, error);
  const gint64 count = (gint64)gdl_shape_count (tensor->ndim, tensor->shape);
  const gint64 element = (gint64)gdl_dtype_size (tensor->dtype);
  GdlGather params = {tensor->data, NULL, element, count, {count}, {element}, 1};

  if (!copy || count == 0)
    return g_steal_pointer (&copy);
  params.to = data_of (copy);
  if (!gdl_device_is_cuda (device))
    memcpy (params.to, params.from, count * element);
  else if (!launch_gather (device, stream, &params, error))
    return NULL;
  return g_steal_pointer (&copy);
}

static GstMemory *
acquire_like (const DLTensor *tensor, GdlDevice *device, GdlSpace space, GError **error)
{
  return gdl_pool_acquire (gdl_pool_get_shared (device, space), tensor->dtype, tensor->ndim,
                           tensor->shape, error);
}

static GstMemory *
copy_within (GstMemory *from, GError **error)
{
  GdlDevice *device = gdl_memory_get_device (from);
  GdlStream stream = gdl_stream_get_shared (device);
  const DLTensor *tensor = gst_dlpack_memory_get_tensor (from);
  g_autoptr (GstMemory) to = acquire_like (tensor, device, GDL_SPACE_DEVICE, error);

  if (!to || !gst_dlpack_memory_wait (from, stream, error) ||
      !pack (device, tensor, data_of (to), error) || !gdl_memory_add_work (from, stream, error) ||
      !gdl_memory_add_work (to, stream, error))
    return NULL;
  return g_steal_pointer (&to);
}

static GstMemory *
upload (GstMemory *from, GdlDevice *device, GError **error)
{
  GdlStream stream = gdl_stream_get_shared (device);
  const DLTensor *tensor = gst_dlpack_memory_get_tensor (from);
  g_autoptr (GstMemory) pinned = acquire_like (tensor, device, GDL_SPACE_PINNED, error);
  g_autoptr (GstMemory) to = pinned ? acquire_like (tensor, device, GDL_SPACE_DEVICE, error) : NULL;
  gpointer staged = pinned ? data_of (pinned) : NULL;

  if (!to || !pack (gdl_device_get_host (), tensor, staged, error) ||
      !gdl_stream_copy (device, stream, data_of (to), staged, to->size, error) ||
      !gdl_memory_add_work (pinned, stream, error) || !gdl_memory_add_work (to, stream, error))
    return NULL;
  return g_steal_pointer (&to);
}

static GstMemory *
download (GstMemory *from, GError **error)
{
  GdlDevice *device = gdl_memory_get_device (from);
  const DLTensor *tensor = gst_dlpack_memory_get_tensor (from);
  g_autoptr (GstMemory) pinned = acquire_like (tensor, device, GDL_SPACE_PINNED, error);

  if (!pinned || !gst_dlpack_memory_wait (from, GST_DLPACK_NO_STREAM, error) ||
      !pack (device, tensor, data_of (pinned), error) ||
      !gdl_stream_synchronize (device, gdl_stream_get_shared (device), error))
    return NULL;
  return gdl_memory_new (gdl_device_get_host (), gst_dlpack_memory_get_tensor (pinned), 0,
                         gst_memory_ref (pinned), (GDestroyNotify)gst_memory_unref);
}

GstMemory *
gdl_memory_copy_to (GstMemory *memory, GdlDevice *device, GdlCopyCounter *counter,
                    const gchar *cause, GError **error)
{
  GdlDevice *source = gdl_memory_get_device (memory);
  const DLTensor *tensor = gst_dlpack_memory_get_tensor (memory);
  const gsize size = gdl_shape_count (tensor->ndim, tensor->shape) * gdl_dtype_size (tensor->dtype);
  g_autoptr (GstMemory) on_host = NULL;

  if (source == device)
    return gdl_copy_counter_admit (counter,
                                   gdl_device_is_cuda (device) ? GDL_COPY_DEVICE : GDL_COPY_HOST,
                                   size, cause, error)
               ? copy_within (memory, error)
               : NULL;

  if (!gdl_device_is_cuda (source))
    on_host = gst_memory_ref (memory);
  else if (gdl_copy_counter_admit (counter, GDL_COPY_DOWNLOAD, size, cause, error))
    on_host = download (memory, error);
  if (!on_host || !gdl_device_is_cuda (device))
    return g_steal_pointer (&on_host);
  return gdl_copy_counter_admit (counter, GDL_COPY_UPLOAD, size, cause, error)
             ? upload (on_host, device, error)
             : NULL;
}

GstMemory *
gst_dlpack_memory_copy (GstMemory *memory, const gchar *device, GError **error)
{
  GdlDevice *target;

  g_return_val_if_fail (gst_is_dlpack_memory (memory), NULL);
  target = device ? gdl_device_choose (device, NULL, error) : gdl_memory_get_device (memory);
  return target ? gdl_memory_copy_to (memory, target, NULL, NULL, error) : NULL;
}

/* The rows of all @parts, or -1 where they differ in more than their first dimension. */
static gint64
count_rows (GstMemory *const *parts, guint n_parts)
{
  GdlTensorInfo any_length = gdl_tensor_info_of (NULL, gst_dlpack_memory_get_tensor (parts[0]));
  gint64 rows = 0;

  any_length.shape[0] = -1;
  for (guint i = 0; i < n_parts; i++) {
    const DLTensor *part = gst_dlpack_memory_get_tensor (parts[i]);

    if (!gdl_tensor_fits (part, &any_length) ||
        gdl_memory_get_device (parts[i]) != gdl_memory_get_device (parts[0]))
      return -1;
    rows += part->ndim > 0 ? part->shape[0] : 1;
  }
  return rows;
}

/* NULL where they are not neighbours. */
static GstMemory *
join_in_place (GstMemory *const *parts, guint n_parts, gint64 rows)
{
  GstMemory *whole = gdl_memory_get_whole (parts[0]);
  gsize row_bytes;

  if (!whole || parts[0]->size == 0)
    return NULL;
  for (guint i = 1; i < n_parts; i++)
    if (gdl_memory_get_whole (parts[i]) != whole ||
        data_of (parts[i]) != data_of (parts[i - 1]) + parts[i - 1]->size)
      return NULL;
  row_bytes = whole->size / gst_dlpack_memory_get_tensor (whole)->shape[0];
  return gdl_memory_slice (whole, (gint64)((data_of (parts[0]) - data_of (whole)) / row_bytes),
                           rows);
}

static GstMemory *
join_by_copying (GstMemory *const *parts, guint n_parts, gint64 rows, const gchar *cause,
                 GError **error)
{
  GdlDevice *device = gdl_memory_get_device (parts[0]);
  GdlStream stream = gdl_stream_get_shared (device);
  GdlTensorInfo info = gdl_tensor_info_of (NULL, gst_dlpack_memory_get_tensor (parts[0]));
  g_autoptr (GstMemory) joined = NULL;
  gsize offset = 0;

  info.shape[0] = rows;
  joined = gdl_pool_acquire (gdl_pool_get_shared (device, GDL_SPACE_DEVICE), info.dtype,
                             MAX (info.ndim, 1), info.shape, error);
  if (!joined ||
      !gdl_copy_counter_admit (gdl_memory_get_copy_counter (parts[0]),
                               gdl_device_is_cuda (device) ? GDL_COPY_DEVICE : GDL_COPY_HOST,
                               joined->size, cause, error))
    return NULL;
  for (guint i = 0; i < n_parts; offset += parts[i++]->size)
    if (parts[i]->size > 0 && !(gst_dlpack_memory_wait (parts[i], stream, error) &&
                                gdl_stream_copy (device, stream, data_of (joined) + offset,
                                                 data_of (parts[i]), parts[i]->size, error) &&
                                gdl_memory_add_work (parts[i], stream, error) &&
                                gdl_memory_add_work (joined, stream, error)))
      return NULL;
  return g_steal_pointer (&joined);
}

GstMemory *
gdl_memory_join (GstMemory *const *parts, guint n_parts, const gchar *cause, GError **error)
{
  const gint64 rows = count_rows (parts, n_parts);
  GstMemory *joined;

  if (n_parts == 1 && gst_dlpack_memory_get_tensor (parts[0])->ndim > 0)
    return gst_memory_ref (parts[0]);
  if (rows < 0) {
    gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
              "Tensors of different shapes cannot be joined. Take them one by one.");
    return NULL;
  }
  joined = join_in_place (parts, n_parts, rows);
  if (!joined)
    joined = join_by_copying (parts, n_parts, rows, cause, error);
  if (joined && gdl_memory_get_copy_counter (parts[0]))
    gdl_memory_set_copy_counter (joined, gdl_memory_get_copy_counter (parts[0]));
  return joined;
}
