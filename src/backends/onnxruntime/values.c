/* Between DLPack tensors and the runtime's values, without copying.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "values.h"

#include "graph.h"

/* Reference counted. It owns either another tensor or a value. */
typedef struct {
  DLManagedTensorVersioned managed;
  DLManagedTensorVersioned *inner;
  const OrtApi *api;
  OrtValue *value;
  gint64 shape[GDL_MAX_DIMS], strides[GDL_MAX_DIMS];
} Shared;

gpointer
gdl_ort_tensor_data (const DLManagedTensorVersioned *tensor)
{
  guint8 *data = tensor->dl_tensor.data;

  return data ? data + tensor->dl_tensor.byte_offset : NULL;
}

gboolean
gdl_ort_read_shape (const GdlOrtSession *session, const OrtTensorTypeAndShapeInfo *shape,
                    GdlTensorInfo *info, GError **error)
{
  const GdlBackendHost *host = session->host;
  const OrtApi *api = session->api;
  ONNXTensorElementDataType type;
  size_t ndim;

  if (!gdl_ort_session_check (session, api->GetTensorElementType (shape, &type), error) ||
      !gdl_ort_session_check (session, api->GetDimensionsCount (shape, &ndim), error))
    return FALSE;
  info->dtype = gdl_onnx_dtype ((gint)type);
  if (info->dtype.bits == 0)
    return GDL_BACKEND_FAIL (
        host, error, model,
        "it holds %s (ONNX type %d). Export the model with plain numbers there.",
        type == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING ? "strings" : "an unsupported type", type);
  if (ndim > GDL_MAX_DIMS)
    return GDL_BACKEND_FAIL (host, error, model,
                             "it has %zu dimensions. Export the model with at most %d.", ndim,
                             GDL_MAX_DIMS);
  info->ndim = (gint)ndim;
  return gdl_ort_session_check (session, api->GetDimensions (shape, info->shape, ndim), error);
}

OrtValue *
gdl_ort_value_borrow (const GdlOrtSession *session, const DLManagedTensorVersioned *tensor,
                      GError **error)
{
  const DLTensor *view = &tensor->dl_tensor;
  gsize size = gdl_shape_count (view->ndim, view->shape) * gdl_dtype_size (view->dtype);
  ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  OrtValue *value = NULL;
  OrtStatus *status;

  for (gint i = 0; i < GDL_ONNX_N_TYPES; i++)
    if (gdl_dtype_equal (gdl_onnx_dtype (i), view->dtype))
      type = (ONNXTensorElementDataType)i;
  status = session->api->CreateTensorWithDataAsOrtValue (
      session->memory, gdl_ort_tensor_data (tensor), size, view->shape, (size_t)view->ndim, type,
      &value);
  return gdl_ort_session_check (session, status, error) ? value : NULL;
}

static void
shared_clear (gpointer data)
{
  Shared *shared = data;

  if (shared->inner)
    gdl_backend_clear_tensors (&shared->inner, 1);
  else if (shared->managed.dl_tensor.device.device_type == kDLCUDA)
    gdl_ort_cuda_release_value (shared->api, shared->value);
  else
    shared->api->ReleaseValue (shared->value);
}

static void
shared_unref (DLManagedTensorVersioned *managed)
{
  g_atomic_rc_box_release_full (managed->manager_ctx, shared_clear);
}

static Shared *
shared_new (void)
{
  Shared *shared = g_atomic_rc_box_new0 (Shared);

  shared->managed.version = (DLPackVersion){DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  shared->managed.manager_ctx = shared;
  shared->managed.deleter = shared_unref;
  return shared;
}

DLManagedTensorVersioned *
gdl_ort_tensor_share (DLManagedTensorVersioned *tensor)
{
  Shared *shared = shared_new ();

  shared->inner = tensor;
  shared->managed.flags = tensor->flags;
  shared->managed.dl_tensor = tensor->dl_tensor;
  return &shared->managed;
}

DLManagedTensorVersioned *
gdl_ort_tensor_ref (DLManagedTensorVersioned *shared)
{
  return &((Shared *)g_atomic_rc_box_acquire (shared->manager_ctx))->managed;
}

DLManagedTensorVersioned *
gdl_ort_tensor_adopt (const GdlOrtSession *session, OrtValue *value, GError **error)
{
  const OrtApi *api = session->api;
  OrtTensorTypeAndShapeInfo *shape = NULL;
  GdlTensorInfo info = {0};
  gpointer data = NULL;
  gint64 count = 1;
  Shared *shared;
  gboolean usable =
      gdl_ort_session_check (session, api->GetTensorTypeAndShape (value, &shape), error) &&
      gdl_ort_read_shape (session, shape, &info, error) &&
      gdl_ort_session_check (session, api->GetTensorMutableData (value, &data), error);

  api->ReleaseTensorTypeAndShapeInfo (shape);
  if (!usable) {
    api->ReleaseValue (value);
    return NULL;
  }
  shared = shared_new ();
  shared->api = api;
  shared->value = value;
  for (gint i = info.ndim - 1; i >= 0; i--) {
    shared->shape[i] = info.shape[i];
    shared->strides[i] = count;
    count *= info.shape[i];
  }
  shared->managed.dl_tensor = (DLTensor){
      .data = count > 0 ? data : NULL,
      .device = session->host->device,
      .ndim = info.ndim,
      .dtype = info.dtype,
      .shape = shared->shape,
      .strides = shared->strides,
  };
  return &shared->managed;
}
