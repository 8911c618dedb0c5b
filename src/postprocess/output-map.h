/* Which of a model's outputs holds the boxes, the scores, the classes and their count.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "postprocess/head.h"

typedef struct {
  gint of[GDL_N_OUTPUT_KINDS]; /* an output, or -1 */
} GdlOutputMap;

/* -1 where there is none of this name. */
gint gdl_find_output (const GdlModelShape *model, const gchar *name);

/* The outputs that the user stated. */
gboolean gdl_output_map_read (const GdlModelShape *model, const GdlHeadOptions *options,
                              GdlOutputMap *named, GError **error);

/* Those, and the rest as far as names and shapes leave no doubt. It always finds boxes: an output
 * of 2 to 4 dimensions. */
gboolean gdl_output_map_find (const GdlModelShape *model, const GdlHeadOptions *options,
                              GdlOutputMap *named, GError **error);

/* Whether the outputs are named as those of TensorFlow's detectors. */
gboolean gdl_output_map_is_tensorflow (const GdlModelShape *model, const GdlOutputMap *named);

/* The values of @output for each frame, where @batched says that its first dimension counts frames.
 * Negative where that is dynamic. */
gint64 gdl_count_values (const GdlTensorInfo *output, gboolean batched);

/* Whether the model is known to give no class 0. */
gboolean gdl_output_map_counts_from_1 (const GdlModelShape *model, const GdlOutputMap *named);
