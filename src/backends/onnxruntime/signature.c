/* A model's inputs, outputs and metadata, as its session declares them.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "session.h"

#include "values.h"

/* The runtime's calls for inputs, or for outputs. Its inputs are those that must be given, so the
 * weights that old files list as inputs are not among them. */
typedef struct {
  const gchar *word;
  OrtStatus *(*get_count) (const OrtSession *session, size_t *count);
  OrtStatus *(*get_name) (const OrtSession *session, size_t index, OrtAllocator *allocator,
                          char **name);
  OrtStatus *(*get_type) (const OrtSession *session, size_t index, OrtTypeInfo **type);
  gboolean has_peaks;
} Side;

/* Whether all tensors so far have the same first dimension. */
typedef struct {
  const gchar *first; /* interned: its symbol, or its size */
  gboolean differs;
} Rows;

static void
note_rows (Rows *rows, const GdlTensorInfo *info, const gchar *symbol)
{
  g_autofree gchar *size = NULL;
  const gchar *first = NULL;

  if (info->ndim > 0 && info->shape[0] >= 0) {
    size = g_strdup_printf ("=%" G_GINT64_FORMAT, info->shape[0]);
    first = g_intern_string (size);
  } else if (info->ndim > 0 && symbol && *symbol) {
    first = g_intern_string (symbol);
  }
  rows->differs |= !first || (rows->first && rows->first != first);
  rows->first = first;
}

static gboolean
read_type (const GdlOrtSession *session, const OrtTypeInfo *type, GdlTensorInfo *info, Rows *rows,
           GError **error)
{
  const OrtApi *api = session->api;
  const OrtTensorTypeAndShapeInfo *tensor = NULL;
  const char *symbols[GDL_MAX_DIMS] = {NULL};
  ONNXType kind = ONNX_TYPE_UNKNOWN;

  if (!gdl_ort_session_check (session, api->GetOnnxTypeFromTypeInfo (type, &kind), error))
    return FALSE;
  if (kind != ONNX_TYPE_TENSOR)
    return GDL_BACKEND_FAIL (
        session->host, error, model,
        "it is not a tensor but a sequence, a map or the like. Export the model with "
        "plain tensors.");
  if (!gdl_ort_session_check (session, api->CastTypeInfoToTensorInfo (type, &tensor), error) ||
      !gdl_ort_read_shape (session, tensor, info, error) ||
      !gdl_ort_session_check (
          session, api->GetSymbolicDimensions (tensor, symbols, (size_t)info->ndim), error))
    return FALSE;
  note_rows (rows, info, symbols[0]);

  /* The runtime declares a scalar and a tensor of unknown rank alike. */
  if (info->ndim == 0)
    info->ndim = -1;
  return TRUE;
}

static gboolean
read_tensor (const GdlOrtSession *session, const Side *side, size_t index, GdlTensorInfo *info,
             Rows *rows, GError **error)
{
  const OrtApi *api = session->api;
  OrtAllocator *allocator = session->library->allocator;
  OrtTypeInfo *type = NULL;
  char *name = NULL;
  gboolean usable;

  if (!gdl_ort_session_check (session, side->get_name (session->handle, index, allocator, &name),
                              error))
    return FALSE;
  info->name = g_intern_string (name);
  allocator->Free (allocator, name);

  usable = gdl_ort_session_check (session, side->get_type (session->handle, index, &type), error) &&
           read_type (session, type, info, rows, error);
  api->ReleaseTypeInfo (type);
  if (!usable)
    g_prefix_error (error, "Cannot use the model's %s `%s`: ", side->word, info->name);
  return usable;
}

static gboolean
read_side (const GdlOrtSession *session, const Side *side, GdlTensorInfo *infos, guint *n_infos,
           Rows *rows, GError **error)
{
  size_t count = 0;
  Rows of_peaks = {0};

  if (!gdl_ort_session_check (session, side->get_count (session->handle, &count), error))
    return FALSE;
  if (count == 0 || count > GDL_MAX_TENSORS)
    return GDL_BACKEND_FAIL (session->host, error, model,
                             "The model has %zu %ss. Export it with 1 to %d.", count, side->word,
                             GDL_MAX_TENSORS);
  for (size_t i = 0; i < count; i++)
    if (!read_tensor (session, side, i, &infos[i],
                      side->has_peaks && i == count - 1 ? &of_peaks : rows, error))
      return FALSE;
  *n_infos = (guint)count;
  return TRUE;
}

gboolean
gdl_ort_signature_read (const GdlOrtSession *session, gboolean has_peaks,
                        GdlOrtSignature *signature, GError **error)
{
  const OrtApi *api = session->api;
  const Side inputs = {"input", api->SessionGetInputCount, api->SessionGetInputName,
                       api->SessionGetInputTypeInfo};
  const Side outputs = {"output", api->SessionGetOutputCount, api->SessionGetOutputName,
                        api->SessionGetOutputTypeInfo, has_peaks};
  Rows rows = {0};

  if (!read_side (session, &inputs, signature->inputs, &signature->n_inputs, &rows, error) ||
      !read_side (session, &outputs, signature->outputs, &signature->n_outputs, &rows, error))
    return FALSE;
  signature->keeps_rows = !rows.differs;
  return TRUE;
}

gint
gdl_ort_signature_find_input (const GdlOrtSignature *signature, const gchar *name)
{
  for (guint i = 0; i < signature->n_inputs; i++)
    if (signature->inputs[i].name == name)
      return (gint)i;
  return -1;
}

GHashTable *
gdl_ort_metadata_read (const GdlOrtSession *session, GError **error)
{
  g_autoptr (GHashTable) table = g_hash_table_new_full (g_str_hash, g_str_equal, g_free, g_free);
  const OrtApi *api = session->api;
  OrtModelMetadata *metadata = NULL;
  OrtAllocator *allocator = session->library->allocator;
  char **keys = NULL;
  int64_t count = 0;
  OrtStatus *status = api->SessionGetModelMetadata (session->handle, &metadata);

  if (!status)
    status = api->ModelMetadataGetCustomMetadataMapKeys (metadata, allocator, &keys, &count);
  for (int64_t i = 0; i < count; i++) {
    char *value = NULL;

    if (!status)
      status = api->ModelMetadataLookupCustomMetadataMap (metadata, allocator, keys[i], &value);
    if (value) {
      g_hash_table_insert (table, g_utf8_make_valid (keys[i], -1), g_utf8_make_valid (value, -1));
      allocator->Free (allocator, value);
    }
    allocator->Free (allocator, keys[i]);
  }
  if (keys)
    allocator->Free (allocator, (gpointer)keys);
  api->ReleaseModelMetadata (metadata);
  return gdl_ort_session_check (session, status, error) ? g_steal_pointer (&table) : NULL;
}
