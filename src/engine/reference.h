/* The model as given, run on single frames for a prepared model to be compared with.
 *
 * An engine has one. All functions are thread-safe.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "engine/batch.h"
#include "engine/compare.h"

typedef struct GdlReference GdlReference;

/* @given must outlive it. Nothing is loaded yet. */
GdlReference *gdl_reference_new (GdlInstance *given);
void gdl_reference_free (GdlReference *reference);

/* Gets ready for inputs like @picture. Where @preparation has float16 and the back end
 * can, this loads a copy of the model that reports its peaks; otherwise the given one mostly
 * serves. Only with @transient is a graph recorded, which a program that takes raw tensors does not
 * expect. */
void gdl_reference_load (GdlReference *reference, const GdlPreparation *preparation,
                         const GdlTensorInfo *picture, gboolean transient);

/* As gdl_instance_cancel(), for that copy. */
void gdl_reference_cancel (GdlReference *reference);

typedef struct {
  /* Has the results, decoded as gdl_head_options_widen() says, and any peaks. */
  GdlRequest *request;

  /* The worst over the outputs, where the request had any. Otherwise they are those of equals. */
  GdlSimilarity similarity;
  gboolean sorts; /* as in GdlModelInfo */

  gboolean has_content; /* the picture is neither dark nor flat */
} GdlComparison;

/* Runs @request's picture, and compares the outputs. Only sums and results reach the host. */
gboolean gdl_reference_compare (GdlReference *reference, const GdlRequest *request,
                                GdlComparison *comparison, GError **error);

/* As has_content, without running the model. TRUE where that cannot be told. */
gboolean gdl_reference_sees_content (GdlReference *reference, const GdlRequest *request);

void gdl_comparison_clear (GdlComparison *comparison);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC (GdlComparison, gdl_comparison_clear)
