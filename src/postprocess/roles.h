/* Which of a model's outputs holds the boxes, the scores, the classes and their count.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "postprocess/head.h"

typedef struct {
  gint of[GDL_N_ROLES]; /* an output, or -1 */
} GdlRoles;

/* -1 where there is none of this name. */
gint gdl_find_output (const GdlModelShape *model, const gchar *name);

/* The roles that the user stated. */
gboolean gdl_roles_read (const gchar *head, const GdlModelShape *model,
                         const GdlDecodeOptions *options, GdlRoles *roles, GError **error);

/* Those, and the rest as far as names and shapes leave no doubt. It always finds boxes: an output
 * of 2 to 4 dimensions. */
gboolean gdl_roles_find (const gchar *head, const GdlModelShape *model,
                         const GdlDecodeOptions *options, GdlRoles *roles, GError **error);

/* Whether the outputs are named as those of TensorFlow's detectors. */
gboolean gdl_roles_are_tensorflows (const GdlModelShape *model, const GdlRoles *roles);

/* The values of @output for each frame, where @batched says that its first dimension counts frames.
 * Negative where that is dynamic. */
gint64 gdl_count_values (const GdlTensorInfo *output, gboolean batched);

/* Whether the model is known to give no class 0. */
gboolean gdl_roles_count_from_1 (const GdlModelShape *model, const GdlRoles *roles);
