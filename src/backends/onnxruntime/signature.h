/* A model's inputs, outputs and metadata, as its session declares them.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "session.h"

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
