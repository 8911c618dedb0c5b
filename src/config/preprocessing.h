/* Settling the preprocessing from the user's settings and the model's input.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "config/settings.h"

/* @input is NULL where there is no model, or where it declares nothing. */
gboolean gdl_preprocess_config_settle (GdlPreprocessConfig *config, const GdlSettings *settings,
                                       const GdlTensorInfo *input, GError **error);

/* Fails with "The model's input NAME is SHAPE, @complaint". */
gboolean gdl_refuse_input (const GdlTensorInfo *input, const gchar *complaint, GError **error);

/* The `roi` setting; without one, a rectangle that covers any frame. */
gboolean gdl_roi_settle (GdlRect *roi, const GdlSettings *settings, GError **error);

/* Fails where nothing of @roi is within @visible. */
gboolean gdl_roi_clip (GdlRect roi, GdlRect visible, GdlRect *region, GError **error);

/* Fills all of @item but its output. Fails where @roi lies outside the frame. */
gboolean gdl_preprocess_config_plan (const GdlPreprocessConfig *config, const GdlVideo *video,
                                     GdlRect roi, const GdlFrame *frame, GdlPreprocessItem *item,
                                     GError **error);

/* Sets a field for each setting that made @config. */
void gdl_preprocess_config_to_structure (const GdlPreprocessConfig *config,
                                         GstStructure *description);
