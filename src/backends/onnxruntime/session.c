/* An ONNX Runtime session on the engine's device and stream, and where its nodes were placed.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "session.h"

#include "prepare.h"

#include <errno.h>
#include <glib/gstdio.h>
#include <string.h>
#include <sys/mman.h>

#define NO_KERNEL_MESSAGE "CUDA kernel not found in registries for Op type: "

gboolean
gdl_ort_session_check (const GdlOrtSession *session, OrtStatus *status, GError **error)
{
  return gdl_ort_check (session->api, session->host, status, session->host->error_model, error);
}

void
gdl_ort_session_warn (const GdlOrtSession *session, const gchar *text)
{
  const GdlBackendHost *host = session->host;

  (host->preparation ? host->debug : host->warn) (host, text);
}

static void
note_cpu_operator (GdlOrtSession *session, const gchar *text)
{
  g_autofree gchar *name = g_strndup (text, strcspn (text, " "));
  const gchar *interned = g_intern_string (name);

  if (!g_ptr_array_find (session->cpu_operators, interned, NULL))
    g_ptr_array_add (session->cpu_operators, (gpointer)interned);
}

/* The log is the only account that the runtime gives of the copies that it adds to a model. */
static void
on_log (void *user_data, OrtLoggingLevel severity, const char *category, const char *id,
        const char *location, const char *message)
{
  GdlOrtSession *session = user_data;

  /* The rest is hundreds of lines on the optimiser's passes. */
  if (severity > ORT_LOGGING_LEVEL_INFO || strstr (message, "Memcpy") ||
      g_str_has_prefix (message, NO_KERNEL_MESSAGE))
    session->host->debug (session->host, message);
  /* The runtime logs at each step of loading, and looks at this flag between them. */
  if (session->loading && !gdl_ort_is_wanted (session->host, NULL))
    session->api->ReleaseStatus (
        session->api->SessionOptionsSetLoadCancellationFlag (session->loading, true));
  if (session->handle || !session->is_cuda)
    return;
  if (g_str_has_prefix (message, NO_KERNEL_MESSAGE))
    note_cpu_operator (session, message + strlen (NO_KERNEL_MESSAGE));
  else if (g_str_has_prefix (message, "Add MemcpyToHost"))
    session->downloads = TRUE;
  else if (g_str_has_prefix (message, "Add MemcpyFromHost") ||
           strstr (message, "Memcpy nodes are added"))
    session->uploads = TRUE;
}

static void
add_setting (gpointer key, gpointer value, gpointer settings)
{
  g_hash_table_insert (settings, key, value);
}

/* A provider's options, whose texts are borrowed. */
static GHashTable *
settings_new (const GdlBackendHost *host)
{
  GHashTable *settings = g_hash_table_new (g_str_hash, g_str_equal);
  g_autofree gchar *index = g_strdup_printf ("%d", host->device.device_id);

  g_hash_table_insert (settings, "device_id", (gpointer)g_intern_string (index));
  return settings;
}

/* A provider fails in the same call whether it cannot load or dislikes an option. */
static gboolean
check_provider (const GdlOrtSession *session, const gchar *name, OrtStatus *status, GError **error)
{
  const GdlBackendHost *host = session->host;
  gboolean bad_option =
      status && strstr (session->api->GetErrorMessage (status), "provider option");

  if (gdl_ort_check (session->api, host, status,
                     bad_option ? host->error_invalid : host->error_no_device, error))
    return TRUE;
  if (bad_option)
    g_prefix_error (error, "The %s provider refuses backend-options: ", name);
  else
    g_prefix_error (error, "The %s provider of %s cannot start: ", name, session->library->path);
  return FALSE;
}

static gboolean
add_tensorrt (const GdlOrtSession *session, OrtSessionOptions *target, const GdlOrtOptions *options,
              GError **error)
{
  g_autoptr (GHashTable) settings = settings_new (session->host);
  g_autoptr (GPtrArray) keys = NULL, values = NULL;
  const OrtApi *api = session->api;
  OrtTensorRTProviderOptionsV2 *provider = NULL;
  OrtStatus *status = api->CreateTensorRTProviderOptions (&provider);

  g_hash_table_foreach (options->provider, add_setting, settings);
  keys = g_hash_table_get_keys_as_ptr_array (settings);
  values = g_hash_table_get_values_as_ptr_array (settings);
  if (!status)
    status = api->UpdateTensorRTProviderOptions (provider, (const char **)keys->pdata,
                                                 (const char **)values->pdata, keys->len);
  if (!status)
    status = api->UpdateTensorRTProviderOptionsWithValue (provider, "user_compute_stream",
                                                          session->host->stream);
  if (!status)
    status = api->SessionOptionsAppendExecutionProvider_TensorRT_V2 (target, provider);
  if (provider)
    api->ReleaseTensorRTProviderOptions (provider);
  return check_provider (session, "TensorRT", status, error);
}

static gboolean
add_cuda (const GdlOrtSession *session, OrtSessionOptions *target, const GdlOrtOptions *options,
          GError **error)
{
  g_autoptr (GHashTable) settings = settings_new (session->host);
  g_autoptr (GPtrArray) keys = NULL, values = NULL;
  const OrtApi *api = session->api;
  OrtCUDAProviderOptionsV2 *provider = NULL;
  OrtStatus *status = api->CreateCUDAProviderOptions (&provider);

  g_hash_table_insert (settings, "use_tf32", options->tf32 ? "1" : "0");
  g_hash_table_insert (settings, "prefer_nhwc", options->nhwc ? "1" : "0");
  g_hash_table_insert (settings, "fuse_conv_bias", options->fuse ? "1" : "0");
  g_hash_table_insert (settings, "cudnn_conv_algo_search", "HEURISTIC");
  if (!options->tensorrt)
    g_hash_table_foreach (options->provider, add_setting, settings);
  keys = g_hash_table_get_keys_as_ptr_array (settings);
  values = g_hash_table_get_values_as_ptr_array (settings);

  /* This call resets whatever it is not given, so the stream comes after it. */
  if (!status)
    status = api->UpdateCUDAProviderOptions (provider, (const char **)keys->pdata,
                                             (const char **)values->pdata, keys->len);
  if (!status)
    status = api->UpdateCUDAProviderOptionsWithValue (provider, "user_compute_stream",
                                                      session->host->stream);
  if (!status)
    status = api->SessionOptionsAppendExecutionProvider_CUDA_V2 (target, provider);
  if (provider)
    api->ReleaseCUDAProviderOptions (provider);
  return check_provider (session, "CUDA", status, error);
}

static gboolean
configure (GdlOrtSession *session, OrtSessionOptions *target, const GdlOrtOptions *options,
           GError **error)
{
  const OrtApi *api = session->api;
  OrtStatus *status = api->SetUserLoggingFunction (target, on_log, session);

  if (!status)
    status = api->SetSessionLogSeverityLevel (target, ORT_LOGGING_LEVEL_INFO);
  if (!status)
    status = api->SetIntraOpNumThreads (target, options->threads);
  /* Threads spin between the operators of a run, which is faster, and sleep between runs. */
  if (!status)
    status = api->AddSessionConfigEntry (target, "session.force_spinning_stop", "1");
  /* A memory pattern is one more large allocation in the second run of every shape. */
  if (!status && session->is_cuda)
    status = api->DisableMemPattern (target);
  if (!gdl_ort_session_check (session, status, error))
    return FALSE;
  if (!session->is_cuda)
    return TRUE;
  return (!options->tensorrt || add_tensorrt (session, target, options, error)) &&
         add_cuda (session, target, options, error);
}

static gboolean
load_model (GdlOrtSession *session, OrtSessionOptions *options, const gchar *path, GError **error)
{
  const GdlBackendHost *host = session->host;
  OrtSession *handle = NULL;
  OrtStatus *status;
  gint code = host->error_model;

  if (!gdl_ort_is_wanted (host, error))
    return FALSE;
  if (session->is_cuda)
    g_rw_lock_reader_lock (&gdl_ort_capture_lock);
  session->loading = options;
  if (session->content)
    status = session->api->CreateSessionFromArray (
        session->library->env, g_bytes_get_data (session->content, NULL),
        g_bytes_get_size (session->content), options, &handle);
  else
    status = session->api->CreateSession (session->library->env, path, options, &handle);
  session->loading = NULL;
  if (session->is_cuda)
    g_rw_lock_reader_unlock (&gdl_ort_capture_lock);
  session->handle = handle;

  /* Such as a driver that is too old for the provider: the model may be sound. */
  if (status && g_regex_match_simple ("(CUDA|CUDNN|CUBLAS) failure",
                                      session->api->GetErrorMessage (status), 0, 0))
    code = host->error_no_device;
  if (gdl_ort_check (session->api, host, status, code, error))
    return TRUE;
  g_prefix_error (error, "ONNX Runtime %s cannot load %s: ", session->library->version, path);
  return FALSE;
}

/* The model as the runtime has rewritten it is saved to @rewritten (nullable). */
static gboolean
create_handle (GdlOrtSession *session, const gchar *path, const GdlOrtOptions *options,
               const gchar *rewritten, GError **error)
{
  OrtSessionOptions *target = NULL;
  gboolean created;

  session->uploads = session->downloads = FALSE;
  g_ptr_array_set_size (session->cpu_operators, 0);
  if (!gdl_ort_session_check (session, session->api->CreateSessionOptions (&target), error))
    return FALSE;
  created =
      (!rewritten ||
       gdl_ort_session_check (session, session->api->SetOptimizedModelFilePath (target, rewritten),
                              error)) &&
      configure (session, target, options, error) && load_model (session, target, path, error);
  session->api->ReleaseSessionOptions (target);
  return created;
}

/* Upstream fault: a closing session queues a callback that returns its pinned buffers to their
 * arena. Were that to drop the last reference to the arena, it would call CUDA where that is
 * forbidden. Seen in ONNX Runtime 1.30.
 * https://github.com/microsoft/onnxruntime/blob/main/onnxruntime/core/providers/cuda/cuda_stream_handle.cc
 */
static void
release_cuda_handle (GdlOrtSession *session)
{
  const OrtApi *api = session->api;
  OrtMemoryInfo *pinned = NULL;
  OrtAllocator *arena = NULL;

  api->ReleaseStatus (api->CreateMemoryInfo ("CudaPinned", OrtDeviceAllocator,
                                             session->host->device.device_id, OrtMemTypeCPUOutput,
                                             &pinned));
  if (pinned)
    api->ReleaseStatus (api->CreateAllocator (session->handle, pinned, &arena));

  g_rw_lock_reader_lock (&gdl_ort_capture_lock);
  api->ReleaseSession (g_steal_pointer (&session->handle));
  session->host->synchronize (session->host, NULL);
  if (arena)
    api->ReleaseAllocator (arena);
  g_rw_lock_reader_unlock (&gdl_ort_capture_lock);
  api->ReleaseMemoryInfo (pinned);
}

/* Upstream fault: the provider's fused channels-first convolution clears its output on the default
 * stream, out of order with ours and out of any graph. Only the rewritten model shows whether one
 * is left. Seen in ONNX Runtime 1.30.
 * https://github.com/microsoft/onnxruntime/blob/main/onnxruntime/core/providers/cuda/nn/conv.cc
 */
static gboolean
create_fused_handle (GdlOrtSession *session, const gchar *path, const GdlOrtOptions *options,
                     GError **error)
{
  const GdlBackendHost *host = session->host;
  g_autofree gchar *rewritten = NULL;
  /* It has no name in any folder, so a process that is killed leaves nothing behind. */
  const gint file = memfd_create ("gst-dlpack.onnx", MFD_CLOEXEC);
  GdlOrtSummary summary;
  gboolean usable;

  if (file < 0)
    return GDL_BACKEND_FAIL (host, error, model, "No file can be made for it: %s.",
                             g_strerror (errno));
  rewritten = g_strdup_printf ("/proc/self/fd/%d", file);
  usable = create_handle (session, path, options, rewritten, error) &&
           gdl_ort_summarise (host, rewritten, &summary, NULL, error);
  g_close (file, NULL);
  if (usable && summary.fusing_obstacle) {
    g_set_error_literal (error, host->error_domain, host->error_model, summary.fusing_obstacle);
    usable = FALSE;
  }
  if (!usable && session->handle)
    release_cuda_handle (session);
  return usable;
}

static gboolean
create_best_handle (GdlOrtSession *session, const gchar *path, GdlOrtOptions *options,
                    GError **error)
{
  const GdlPreparation *preparation = session->host->preparation;
  g_autoptr (GError) obstacle = NULL;
  g_autofree gchar *text = NULL;

  if (options->fuse && preparation && (preparation->changes & GDL_CHANGE_FUSE))
    return create_fused_handle (session, path, options, error);
  if (options->fuse && create_fused_handle (session, path, options, &obstacle))
    return TRUE;
  options->fuse = FALSE;
  /* Not every operator has a channels-last kernel for every version of the operator set. */
  options->nhwc = options->nhwc && create_handle (session, path, options, NULL, NULL);
  if (!options->nhwc && !create_handle (session, path, options, NULL, error))
    return FALSE;
  if (obstacle) {
    text = g_strdup_printf ("The model runs without fused convolutions. Leave fuse=on out of "
                            "backend-options to accept that. (%s)",
                            obstacle->message);
    gdl_ort_session_warn (session, text);
  }
  return TRUE;
}

/* Inputs and outputs of nodes on the CPU are copied around the model, with no word in the log. */
static gboolean
note_host_tensors (GdlOrtSession *session, GError **error)
{
  const OrtApi *api = session->api;
  g_autofree const OrtMemoryInfo **places = NULL;
  size_t n_inputs = 0, n_outputs = 0;
  OrtStatus *status = api->SessionGetInputCount (session->handle, &n_inputs);

  if (!status)
    status = api->SessionGetOutputCount (session->handle, &n_outputs);
  places = g_new0 (const OrtMemoryInfo *, n_inputs + n_outputs + 1);
  if (!status)
    status = api->SessionGetMemoryInfoForInputs (session->handle, places, n_inputs);
  if (!status)
    status = api->SessionGetMemoryInfoForOutputs (session->handle, places + n_inputs, n_outputs);
  for (size_t i = 0; !status && i < n_inputs + n_outputs; i++) {
    OrtMemoryInfoDeviceType device = OrtMemoryInfoDeviceType_GPU;

    if (places[i])
      api->MemoryInfoGetDeviceType (places[i], &device);
    session->downloads |= device != OrtMemoryInfoDeviceType_GPU;
  }
  return gdl_ort_session_check (session, status, error);
}

GdlOrtSession *
gdl_ort_session_new (const GdlBackendHost *host, const gchar *path, GBytes *content,
                     GdlOrtOptions *options, GError **error)
{
  const GdlOrtLibrary *library = gdl_ort_library_get (host, error);
  g_autoptr (GdlOrtSession) session = NULL;
  OrtStatus *status;

  if (!library)
    return NULL;
  session = g_new0 (GdlOrtSession, 1);
  session->host = host;
  session->library = library;
  session->api = library->api;
  session->is_cuda = host->device.device_type == kDLCUDA;
  session->cpu_operators = g_ptr_array_new ();
  session->content = content;

  if (!create_best_handle (session, path, options, error))
    return NULL;
  session->content = NULL;
  session->is_fused = options->fuse;
  if (session->is_cuda && !note_host_tensors (session, error))
    return NULL;

  status =
      session->api->CreateMemoryInfo (session->is_cuda ? "Cuda" : "Cpu", OrtDeviceAllocator,
                                      host->device.device_id, OrtMemTypeDefault, &session->memory);
  return gdl_ort_session_check (session, status, error) ? g_steal_pointer (&session) : NULL;
}

void
gdl_ort_session_free (GdlOrtSession *session)
{
  if (session->handle && session->is_cuda)
    release_cuda_handle (session);
  else
    session->api->ReleaseSession (session->handle);
  session->api->ReleaseMemoryInfo (session->memory);
  g_ptr_array_unref (session->cpu_operators);
  g_free (session);
}
