/* Tensors that ride on buffers.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "meta/tensors.h"

#include "meta/object-tensors.h"

static const struct {
  GstTensorDataType type;
  DLDataType dtype;
} types[] = {
    {GST_TENSOR_DATA_TYPE_FLOAT32, {kDLFloat, 32, 1}},
    {GST_TENSOR_DATA_TYPE_FLOAT16, {kDLFloat, 16, 1}},
    {GST_TENSOR_DATA_TYPE_FLOAT64, {kDLFloat, 64, 1}},
    {GST_TENSOR_DATA_TYPE_BFLOAT16, {kDLBfloat, 16, 1}},
    {GST_TENSOR_DATA_TYPE_UINT8, {kDLUInt, 8, 1}},
    {GST_TENSOR_DATA_TYPE_UINT16, {kDLUInt, 16, 1}},
    {GST_TENSOR_DATA_TYPE_UINT32, {kDLUInt, 32, 1}},
    {GST_TENSOR_DATA_TYPE_UINT64, {kDLUInt, 64, 1}},
    {GST_TENSOR_DATA_TYPE_INT8, {kDLInt, 8, 1}},
    {GST_TENSOR_DATA_TYPE_INT16, {kDLInt, 16, 1}},
    {GST_TENSOR_DATA_TYPE_INT32, {kDLInt, 32, 1}},
    {GST_TENSOR_DATA_TYPE_INT64, {kDLInt, 64, 1}},
    {GST_TENSOR_DATA_TYPE_BOOL, {kDLBool, 8, 1}},
    {GST_TENSOR_DATA_TYPE_COMPLEX64, {kDLComplex, 64, 1}},
    {GST_TENSOR_DATA_TYPE_COMPLEX128, {kDLComplex, 128, 1}},
};

/* On a tensor's data buffer: the name of the element that attached it. */
static GQuark
element_quark (void)
{
  return g_quark_from_static_string ("gst-dlpack-element");
}

/* Upstream fault: gst_tensor_new_simple() aborts on bool and complex, so this is done by hand. Seen
 * in 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-bad/gst-libs/gst/analytics/gsttensor.c
 */
void
gdl_tensor_fill_description (GstTensor *tensor, const GdlNamedTensor *named)
{
  const DLTensor *source = gst_dlpack_memory_get_tensor (named->memory);

  tensor->id = g_quark_from_string (named->name);
  tensor->layout = GST_TENSOR_LAYOUT_CONTIGUOUS;
  tensor->dims_order = GST_TENSOR_DIM_ORDER_ROW_MAJOR;
  for (gsize i = 0; i < G_N_ELEMENTS (types); i++)
    if (gdl_dtype_equal (types[i].dtype, source->dtype))
      tensor->data_type = types[i].type;
  for (gint i = 0; i < source->ndim; i++)
    tensor->dims[i] = source->shape[i];
  tensor->data = gst_buffer_new ();
  gst_buffer_append_memory (tensor->data, gst_memory_ref (named->memory));
}

gboolean
gdl_buffer_add_tensors (GstBuffer *buffer, const gchar *element, const GdlNamedTensor *tensors,
                        guint n_tensors, GError **error)
{
  GstTensor **described;

  for (guint i = 0; i < n_tensors; i++)
    if (!gdl_tensor_is_compact (gst_dlpack_memory_get_tensor (tensors[i].memory)))
      return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                       "The tensor '%s' is strided, and tensors on buffers must be compact. Make "
                       "it contiguous first.",
                       tensors[i].name);
  described = g_new (GstTensor *, n_tensors);
  for (guint i = 0; i < n_tensors; i++) {
    described[i] = gst_tensor_alloc (gst_dlpack_memory_get_tensor (tensors[i].memory)->ndim);
    gdl_tensor_fill_description (described[i], &tensors[i]);
    if (element)
      gst_mini_object_set_qdata (GST_MINI_OBJECT (described[i]->data), element_quark (),
                                 g_strdup (element), g_free);
  }
  gst_tensor_meta_set (gst_buffer_add_tensor_meta (buffer), n_tensors, described);
  return TRUE;
}

gboolean
gst_dlpack_buffer_add_tensor (GstBuffer *buffer, const gchar *name, GstMemory *memory,
                              GError **error)
{
  g_autoptr (GstMemory) owned = memory;

  g_return_val_if_fail (GST_IS_BUFFER (buffer) && gst_buffer_is_writable (buffer), FALSE);
  g_return_val_if_fail (name && gst_is_dlpack_memory (owned), FALSE);
  return gdl_buffer_add_tensors (buffer, NULL, &(GdlNamedTensor){name, owned}, 1, error);
}

gboolean
gdl_buffer_has_tensors (GstBuffer *buffer)
{
  return gst_buffer_get_tensor_meta (buffer) != NULL;
}

/* The GstTensors of all of @buffer's metas, in the order of attachment. */
static GPtrArray *
gather_tensors (GstBuffer *buffer)
{
  GPtrArray *tensors = g_ptr_array_new ();
  gpointer state = NULL;
  GstMeta *meta;

  while ((meta = gst_buffer_iterate_meta_filtered (buffer, &state, GST_TENSOR_META_API_TYPE)))
    for (gsize i = 0; i < ((GstTensorMeta *)meta)->num_tensors; i++)
      g_ptr_array_add (tensors, ((GstTensorMeta *)meta)->tensors[i]);
  return tensors;
}

static gchar *
qualified_name (const GstTensor *tensor)
{
  const gchar *element =
      gst_mini_object_get_qdata (GST_MINI_OBJECT (tensor->data), element_quark ());

  return g_strconcat (element ? element : "upstream", ".", g_quark_to_string (tensor->id), NULL);
}

gchar **
gst_dlpack_buffer_list_tensors (GstBuffer *buffer)
{
  g_autoptr (GPtrArray) tensors = gather_tensors (buffer);
  gchar **names = g_new0 (gchar *, tensors->len + 1);

  for (guint i = 0; i < tensors->len; i++) {
    const GstTensor *tensor = tensors->pdata[i];
    gboolean hidden = FALSE;

    for (guint later = i + 1; later < tensors->len; later++)
      hidden |= ((GstTensor *)tensors->pdata[later])->id == tensor->id;
    names[i] = hidden ? qualified_name (tensor)
                      : g_strdup (tensor->id ? g_quark_to_string (tensor->id) : "");
  }
  return names;
}

typedef struct {
  GstBuffer *buffer;
  GstMapInfo map;
} Mapped;

static void
mapped_free (gpointer data)
{
  Mapped *mapped = data;

  gst_buffer_unmap (mapped->buffer, &mapped->map);
  gst_buffer_unref (mapped->buffer);
  g_free (mapped);
}

/* Upstream fault: its decoders label row-major bytes as column-major, so the order is not read.
 * Seen in 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-bad/gst/tensordecoders/gstyolotensordecoder.c
 */
GstMemory *
gdl_tensor_get_memory (const GstTensor *tensor, GError **error)
{
  gint64 shape[GDL_MAX_DIMS];
  DLTensor view = {.device = {kDLCPU, 0}, .ndim = (gint)tensor->num_dims, .shape = shape};
  g_autofree Mapped *mapped = NULL;
  gsize size = 0;

  if (gst_buffer_n_memory (tensor->data) == 1 &&
      gst_is_dlpack_memory (gst_buffer_peek_memory (tensor->data, 0)))
    return gst_buffer_get_memory (tensor->data, 0);
  mapped = g_new (Mapped, 1);
  for (gsize i = 0; i < G_N_ELEMENTS (types); i++)
    if (types[i].type == tensor->data_type)
      view.dtype = types[i].dtype;
  for (gsize i = 0; i < MIN (tensor->num_dims, GDL_MAX_DIMS); i++)
    shape[i] = (gint64)tensor->dims[i];
  if (tensor->num_dims > GDL_MAX_DIMS || !gdl_tensor_get_span (&view, &size) ||
      size > gst_buffer_get_size (tensor->data) ||
      !gst_buffer_map (tensor->data, &mapped->map, GST_MAP_READ)) {
    gdl_fail (error, GST_DLPACK_ERROR_INVALID,
              "The data of the tensor '%s' does not fit its dimensions. Check the element that "
              "attached it.",
              g_quark_to_string (tensor->id));
    return NULL;
  }
  mapped->buffer = gst_buffer_ref (tensor->data);
  view.data = mapped->map.data;
  return gst_dlpack_memory_new_wrapped (&view, GST_MEMORY_FLAG_READONLY, GST_DLPACK_NO_STREAM,
                                        g_steal_pointer (&mapped), mapped_free, error);
}

static gboolean
has_name (const GstTensor *tensor, const gchar *name)
{
  const gchar *id = g_quark_to_string (tensor->id);
  g_autofree gchar *qualified = NULL;

  if (!id || !g_str_has_suffix (name, id))
    return FALSE;
  qualified = qualified_name (tensor);
  return g_str_equal (name, id) || g_str_equal (name, qualified);
}

static void
fail_not_found (GstBuffer *buffer, const gchar *name, GError **error)
{
  g_auto (GStrv) names = gst_dlpack_buffer_list_tensors (buffer);
  g_autofree gchar *list = g_strjoinv (", ", names);

  if (names[0])
    gdl_fail (error, GST_DLPACK_ERROR_NOT_FOUND, "The buffer has no tensor '%s'. Name one of: %s.",
              name, list);
  else
    gdl_fail (error, GST_DLPACK_ERROR_NOT_FOUND,
              "The buffer has no tensor '%s', nor any other. Put dlpackconvert upstream, or set "
              "attach-tensors=always on dlpackinfer.",
              name);
}

static GstMemory *
find_among_objects (GstBuffer *buffer, const gchar *name, GError **error)
{
  GError *failure = NULL;
  GstMemory *joined = gdl_objects_join_tensors (buffer, name, &failure);

  if (failure)
    g_propagate_error (error, failure);
  else if (!joined)
    fail_not_found (buffer, name, error);
  return joined;
}

static GstMemory *
find_tensor (GstBuffer *buffer, const gchar *name, gboolean only, GError **error)
{
  g_autoptr (GPtrArray) tensors = gather_tensors (buffer);
  const GstTensor *found = NULL;

  for (guint i = 0; i < tensors->len; i++) {
    if (!has_name (tensors->pdata[i], name))
      continue;
    if (found && only) {
      g_autofree gchar *first = qualified_name (found),
                       *second = qualified_name (tensors->pdata[i]);

      gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                "Several tensors are named '%s'. Choose one in inputs, as %s or %s.", name, first,
                second);
      return NULL;
    }
    found = tensors->pdata[i];
  }
  if (!found)
    return find_among_objects (buffer, name, error);
  return gdl_tensor_get_memory (found, error);
}

GstMemory *
gst_dlpack_buffer_get_tensor (GstBuffer *buffer, const gchar *name, GError **error)
{
  g_return_val_if_fail (GST_IS_BUFFER (buffer) && name, NULL);
  return find_tensor (buffer, name, FALSE, error);
}

GstMemory *
gdl_buffer_get_only_tensor (GstBuffer *buffer, const gchar *name, GError **error)
{
  return find_tensor (buffer, name, TRUE, error);
}
