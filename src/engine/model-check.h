/* Whether a prepared model agrees with the model as given: which frames are compared, and what
 * follows from them.
 *
 * One is shared by all instances of one prepared model. All functions are thread-safe.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "engine/reference.h"

typedef struct GdlModelCheck GdlModelCheck;

/* What the check keeps of one instance, under its lock. */
typedef struct {
  gboolean is_fused; /* constant */
  guint rows;        /* the largest batch that has agreed, from 0 */
} GdlInstanceCheck;

typedef enum {
  GDL_VERDICT_AGREES,
  GDL_VERDICT_HAS_LARGE_STEPS, /* which are to stay in float32 */
  GDL_VERDICT_OVERFLOWS,
  GDL_VERDICT_DIFFERS,
  GDL_VERDICT_FAILS,         /* to load or to run */
  GDL_VERDICT_MIXES_ROWS,    /* from the batch check */
  GDL_VERDICT_NOT_OUR_FAULT, /* the model as given would fail too */
} GdlVerdict;

/* All three are borrowed. @preparation is that of the instances, and @picture one of their inputs.
 */
GdlModelCheck *gdl_model_check_new (GdlReference *reference, const GdlPreparation *preparation,
                                    const GdlTensorInfo *picture);
void gdl_model_check_free (GdlModelCheck *check);

/* Loads the reference, once; judging does that too. @transient is as in gdl_reference_load(). */
void gdl_model_check_load (GdlModelCheck *check, gboolean transient);

/* Whether frames are only sampled now. */
gboolean gdl_model_check_has_passed (GdlModelCheck *check);

/* The largest batch that has agreed, of an instance of a model that has passed; otherwise 0. */
guint gdl_model_check_get_rows (GdlModelCheck *check, const GdlInstanceCheck *instance);

/* From now on only overflow is looked for. */
void gdl_model_check_waive (GdlModelCheck *check);

/* Before @batch, of GdlRequest, runs: asks for the outputs of those that are to be compared. */
void gdl_model_check_choose (GdlModelCheck *check, const GdlInstanceCheck *instance,
                             GPtrArray *batch);

/* After it has run. With any other verdict than the first, none of its results may go out, and
 * @reason is set. @large_steps, of guint, gets the steps of that verdict. */
GdlVerdict gdl_model_check_judge (GdlModelCheck *check, GdlInstanceCheck *instance,
                                  const GPtrArray *batch, GArray *large_steps, GError **reason);
