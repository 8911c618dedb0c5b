/* A tensor's description as a GstStructure.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "tensor/memory.h"

static void
set_numbers (GstStructure *structure, const gchar *field, const gint64 *numbers, gint count)
{
  GValue array = G_VALUE_INIT;

  gst_value_array_init (&array, count);
  for (gint i = 0; i < count; i++) {
    GValue number = G_VALUE_INIT;

    g_value_set_int64 (g_value_init (&number, G_TYPE_INT64), numbers[i]);
    gst_value_array_append_and_take_value (&array, &number);
  }
  gst_structure_take_value (structure, field, &array);
}

GstStructure *
gst_dlpack_memory_describe (GstMemory *memory)
{
  const DLTensor *tensor;
  GstStructure *description;

  g_return_val_if_fail (gst_is_dlpack_memory (memory), NULL);
  tensor = gst_dlpack_memory_get_tensor (memory);
  description = gst_structure_new ("dlpack-tensor", "device", G_TYPE_STRING,
                                   gdl_device_get_name (gdl_memory_get_device (memory)), "dtype",
                                   G_TYPE_STRING, gdl_dtype_name (tensor->dtype), "address",
                                   G_TYPE_UINT64, (guint64)(guintptr)tensor->data, NULL);
  set_numbers (description, "shape", tensor->shape, tensor->ndim);
  set_numbers (description, "strides", tensor->strides, tensor->ndim);
  return description;
}
