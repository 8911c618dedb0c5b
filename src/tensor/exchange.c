/* DLPack import and export, versioned and legacy. Foreign tensors are checked before anything reads
 * them.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "tensor/memory.h"

/* A loan has a shape and strides of its own, because some consumers write to them. */
typedef struct {
  union {
    DLManagedTensorVersioned versioned;
    DLManagedTensor legacy;
  };
  GstMemory *memory;
  GdlStream stream;
  gint64 shape[GDL_MAX_DIMS], strides[GDL_MAX_DIMS];
} Loan;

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

GstMemory *
gst_dlpack_memory_new_wrapped (const DLTensor *tensor, GstMemoryFlags flags, gpointer stream,
                               gpointer owner, GDestroyNotify release, GError **error)
{
  g_autoptr (GstMemory) memory = NULL;
  GdlDevice *device;

  g_return_val_if_fail (tensor != NULL, NULL);
  device = check_shape (tensor, error) ? gdl_device_from_dl (tensor->device, error) : NULL;
  if (!device || !check_bytes (device, tensor, error)) {
    if (release)
      release (owner);
    return NULL;
  }
  memory = gdl_memory_new (device, tensor, flags, owner, release);
  if (stream != GST_DLPACK_NO_STREAM && !gdl_memory_add_work (memory, stream, error))
    return NULL;
  return g_steal_pointer (&memory);
}

GstMemory *
gst_dlpack_memory_import (DLManagedTensorVersioned *managed, gpointer stream, GError **error)
{
  g_return_val_if_fail (managed != NULL, NULL);
  if (managed->version.major != DLPACK_MAJOR_VERSION) {
    gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
              "The tensor is of DLPack major version %u. Ask its producer for version %d.",
              managed->version.major, DLPACK_MAJOR_VERSION);
    if (managed->deleter)
      managed->deleter (managed);
    return NULL;
  }
  return gst_dlpack_memory_new_wrapped (
      &managed->dl_tensor,
      managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY ? GST_MEMORY_FLAG_READONLY : 0, stream,
      managed, (GDestroyNotify)managed->deleter, error);
}

GstMemory *
gst_dlpack_memory_import_legacy (DLManagedTensor *managed, gpointer stream, GError **error)
{
  g_return_val_if_fail (managed != NULL, NULL);
  return gst_dlpack_memory_new_wrapped (&managed->dl_tensor, 0, stream, managed,
                                        (GDestroyNotify)managed->deleter, error);
}

static Loan *
loan_begin (GstMemory *memory, GdlStream stream, DLTensor *tensor, GError **error)
{
  Loan *loan;

  g_return_val_if_fail (gst_is_dlpack_memory (memory), NULL);
  if (stream != GST_DLPACK_NO_STREAM && !gst_dlpack_memory_wait (memory, stream, error))
    return NULL;
  loan = g_new0 (Loan, 1);
  loan->memory = gst_memory_ref (memory);
  loan->stream = stream;
  *tensor = *gst_dlpack_memory_get_tensor (memory);
  tensor->shape = memcpy (loan->shape, tensor->shape, sizeof loan->shape);
  tensor->strides = memcpy (loan->strides, tensor->strides, sizeof loan->strides);
  return loan;
}

static void
loan_end (Loan *loan)
{
  gdl_memory_return (loan->memory, loan->stream);
  gst_memory_unref (loan->memory);
  g_free (loan);
}

static void
end_versioned (DLManagedTensorVersioned *managed)
{
  loan_end (managed->manager_ctx);
}

static void
end_legacy (DLManagedTensor *managed)
{
  loan_end (managed->manager_ctx);
}

DLManagedTensorVersioned *
gst_dlpack_memory_export (GstMemory *memory, gpointer stream, GError **error)
{
  DLTensor tensor;
  Loan *loan = loan_begin (memory, stream, &tensor, error);

  if (!loan)
    return NULL;
  loan->versioned = (DLManagedTensorVersioned){
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .manager_ctx = loan,
      .deleter = end_versioned,
      .flags = GST_MEMORY_IS_READONLY (memory) ? DLPACK_FLAG_BITMASK_READ_ONLY : 0,
      .dl_tensor = tensor,
  };
  return &loan->versioned;
}

DLManagedTensor *
gst_dlpack_memory_export_legacy (GstMemory *memory, gpointer stream, GError **error)
{
  DLTensor tensor;
  Loan *loan = loan_begin (memory, stream, &tensor, error);

  if (!loan)
    return NULL;
  loan->legacy = (DLManagedTensor){.dl_tensor = tensor, .manager_ctx = loan, .deleter = end_legacy};
  return &loan->legacy;
}
