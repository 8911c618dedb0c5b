/* The settings that can change from one frame to the next.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "config/tuning.h"

#include "config/preprocessing.h"

gboolean
gdl_tuning_settle (GdlTuning *tuning, const GdlSettings *settings, GError **error)
{
  *tuning = (GdlTuning){
      .has_roi = gdl_settings_is_stated (settings, "roi"),
      .every = gdl_settings_get_uint (settings, "every"),
      .threshold = (gfloat)gdl_settings_get_double (settings, "threshold"),
      .iou = (gfloat)gdl_settings_get_double (settings, "iou"),
      .filters_classes = gdl_settings_is_stated (settings, "threshold"),
      .top_k = gdl_settings_get_uint (settings, "top-k"),
  };
  return gdl_roi_settle (&tuning->roi, settings, error);
}

gboolean
gdl_tuning_check_use (const gchar *name, GdlHead head, GError **error)
{
  const gboolean classifies = head == GDL_HEAD_CLASSIFY, finds_boxes = gdl_head_finds_boxes (head);
  const gchar *users = NULL;

  if (g_str_equal (name, "threshold") && !classifies && !finds_boxes)
    users = "detectors and classifiers";
  else if (g_str_equal (name, "iou") && !finds_boxes)
    users = "detectors";
  else if (g_str_equal (name, "top-k") && !classifies)
    users = "classifiers";
  return !users || gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                             "%s has no effect with postprocess=%s: it is for %s. Leave it unset.",
                             name, gdl_settings_get_nick ("postprocess", head), users);
}
