/* The settings that can change from one frame to the next.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "config/settings.h"

typedef struct {
  GdlRect roi;
  gboolean has_roi;
  guint every;
  gfloat threshold, iou;
  gboolean filters_classes; /* the default threshold is meant for boxes alone */
  guint top_k;
} GdlTuning;

gboolean gdl_tuning_settle (GdlTuning *tuning, const GdlSettings *settings, GError **error);

/* Fails where @head makes no use of the setting @name. */
gboolean gdl_tuning_check_use (const gchar *name, GdlHead head, GError **error);
