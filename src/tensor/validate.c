/* Checking tensors that come from outside, before anything reads them.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "tensor/memory.h"

gboolean
gdl_tensor_get_span (const DLTensor *tensor, gsize *span)
{
  gint64 compact = (gint64)gdl_dtype_size (tensor->dtype), reach = compact;
  gboolean empty = FALSE;

  for (gint i = tensor->ndim - 1; i >= 0; i--) {
    const gint64 length = MAX (tensor->shape[i], 1);
    gint64 step = compact, whole;

    empty |= tensor->shape[i] == 0;
    if (tensor->strides && length > 1 &&
        __builtin_mul_overflow (tensor->strides[i], (gint64)gdl_dtype_size (tensor->dtype), &step))
      return FALSE;
    if (__builtin_mul_overflow (step, length, &whole) ||
        __builtin_add_overflow (reach, whole - step, &reach) ||
        __builtin_mul_overflow (compact, length, &compact))
      return FALSE;
  }
  *span = empty ? 0 : (gsize)reach;
  return TRUE;
}

static gboolean
check_shape (const DLTensor *tensor, GError **error)
{
  if (tensor->ndim < 0 || tensor->ndim > GDL_MAX_DIMS)
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                     "The tensor has %d dimensions. Reshape it to have 0 to %d.", tensor->ndim,
                     GDL_MAX_DIMS);
  if (tensor->ndim > 0 && !tensor->shape)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID, "The tensor has %d dimensions but no shape.",
                     tensor->ndim);
  if (!gdl_dtype_name (tensor->dtype))
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                     "The tensor's type (DLPack code %u, %u bits, %u lanes) is not supported. "
                     "Convert it to a plain integer or floating-point type.",
                     tensor->dtype.code, tensor->dtype.bits, tensor->dtype.lanes);
  for (gint i = 0; i < tensor->ndim; i++) {
    if (tensor->shape[i] < 0)
      return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                       "The tensor's shape is negative in dimension %d.", i);
    if (tensor->strides && tensor->shape[i] > 1 && tensor->strides[i] < 0)
      return gdl_fail (
          error, GST_DLPACK_ERROR_UNSUPPORTED,
          "The tensor has a negative stride in dimension %d. Make it contiguous first.", i);
  }
  return TRUE;
}

static gboolean
check_bytes (GdlDevice *device, const DLTensor *tensor, GError **error)
{
  /* The halves of a complex number need only their own alignment. */
  const gsize alignment =
      gdl_dtype_size (tensor->dtype) / (tensor->dtype.code == kDLComplex ? 2 : 1);
  gsize span, start, end;

  if (!gdl_tensor_get_span (tensor, &span) ||
      __builtin_add_overflow ((gsize)tensor->data, tensor->byte_offset, &start) ||
      __builtin_add_overflow (start, span, &end))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "The tensor's size overflows. Check its shape, strides and offset.");
  if (span == 0)
    return TRUE;
  if (!tensor->data)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "The tensor has elements, but its data pointer is NULL.");
  if (start % alignment != 0)
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                     "The tensor's pointer is not aligned to its %s elements. Copy it to an "
                     "allocation of its own.",
                     gdl_dtype_name (tensor->dtype));
  return gdl_device_check_pointer (device, (guint8 *)tensor->data + tensor->byte_offset, span,
                                   error);
}

GdlDevice *
gdl_tensor_validate (const DLTensor *tensor, GError **error)
{
  GdlDevice *device =
      check_shape (tensor, error) ? gdl_device_from_dl (tensor->device, error) : NULL;

  return device && check_bytes (device, tensor, error) ? device : NULL;
}
