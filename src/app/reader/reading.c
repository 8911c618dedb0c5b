/* What all sources of a reader share.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "app/reader/reading.h"

#include <unistd.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackapp", "Pipelines of applications")

gboolean
gdl_reading_open (GdlReading *reading, const GdlSettings *settings, const gchar *name,
                  GdlWarnFunc warn, gpointer user_data, GError **error)
{
  g_autofree gchar *reason = NULL;

  if (!gdl_transform_settle (&reading->transform, settings, error))
    return FALSE;
  reading->device =
      gdl_device_choose (gdl_settings_get_string (settings, "device"), &reason, error);
  if (!reading->device)
    return FALSE;
  GST_INFO ("reading on %s. %s", gdl_device_get_name (reading->device), reason ? reason : "");
  reading->process = getpid ();
  reading->zero_copy = gdl_settings_get_enum (settings, "zero-copy");
  reading->counter = gdl_copy_counter_new_for_func (name, reading->zero_copy, warn, user_data);
  reading->transfer = gdl_transfer_new (reading->device, reading->counter);
  return TRUE;
}

void
gdl_reading_clear (GdlReading *reading)
{
  g_clear_pointer (&reading->batcher, gdl_batcher_unref);
  g_clear_pointer (&reading->transfer, gdl_transfer_free);
  g_clear_pointer (&reading->counter, gdl_copy_counter_unref);
  gdl_transform_clear (&reading->transform);
}

gboolean
gdl_reading_check_process (const GdlReading *reading, GError **error)
{
  return reading->process == 0 || reading->process == getpid () ||
         gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "This was opened before a fork. Open it in the process that reads from it, or "
                   "start workers with spawn.");
}
