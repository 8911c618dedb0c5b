/* An ONNX Runtime session on the engine's device and stream, and where its nodes were placed.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "library.h"
#include "options.h"

typedef struct {
  const GdlBackendHost *host;
  const GdlOrtLibrary *library;
  const OrtApi *api;
  gboolean is_cuda;
  gboolean is_fused; /* its kernels are compiled for one set of input shapes */

  /* While the handle is being made. */
  GBytes *content;
  OrtSessionOptions *loading;

  OrtSession *handle;
  OrtMemoryInfo *memory; /* of the device */

  /* On CUDA: what the runtime left to the CPU, other than arithmetic on shapes. */
  gboolean uploads;         /* values made on the CPU are copied to the GPU */
  gboolean downloads;       /* tensors are copied to the CPU, or made there as outputs */
  GPtrArray *cpu_operators; /* interned names of the operators that have no CUDA kernel */
} GdlOrtSession;

/* Of @content, or with NULL of the file at @path. Clears options->nhwc and options->fuse where the
 * model cannot have them, but fails where the host's preparation is to fuse. */
GdlOrtSession *gdl_ort_session_new (const GdlBackendHost *host, const gchar *path, GBytes *content,
                                    GdlOrtOptions *options, GError **error);
void gdl_ort_session_free (GdlOrtSession *session);

/* The user hears of the model as given alone, so for a prepared one this goes to the log. */
void gdl_ort_session_warn (const GdlOrtSession *session, const gchar *text);

/* gdl_ort_check() with error_model. */
gboolean gdl_ort_session_check (const GdlOrtSession *session, OrtStatus *status, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlOrtSession, gdl_ort_session_free)

/* signature.c: a model's inputs, outputs and metadata, as its session declares them. */

typedef struct {
  GdlTensorInfo inputs[GDL_MAX_TENSORS], outputs[GDL_MAX_TENSORS];
  guint n_inputs, n_outputs;
  gboolean keeps_rows; /* the peaks apart */
} GdlOrtSignature;

/* Fails for a model that takes or gives anything but tensors that DLPack can carry. @has_peaks: its
 * last output is for the batch as a whole. */
gboolean gdl_ort_signature_read (const GdlOrtSession *session, gboolean has_peaks,
                                 GdlOrtSignature *signature, GError **error);

/* The index of the input with the interned @name, or -1. */
gint gdl_ort_signature_find_input (const GdlOrtSignature *signature, const gchar *name);

/* The model's custom metadata, string to string. */
GHashTable *gdl_ort_metadata_read (const GdlOrtSession *session, GError **error);
