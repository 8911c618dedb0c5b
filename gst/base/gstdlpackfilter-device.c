/* A filter's device: choosing it, and moving to another while playing.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "base/gstdlpackfilter.h"

#include "common/report.h"

GdlDevice *
gdl_filter_get_device (GstDLPackFilter *filter)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (GST_OBJECT_GET_LOCK (filter));

  return filter->device;
}

static void
explain_device (GstElement *element, GdlDevice *device, const gchar *reason)
{
  static gint has_explained;
  g_autofree gchar *text =
      g_strdup_printf ("device=auto chose %s. %s", gdl_device_get_name (device), reason);

  if (g_atomic_int_compare_and_exchange (&has_explained, FALSE, TRUE))
    gdl_report_info (element, text);
}

gboolean
gdl_filter_open_device (GstDLPackFilter *filter, GError **error)
{
  g_autoptr (GdlSettings) settings = gdl_filter_copy_settings (filter);
  const gchar *choice = gdl_settings_get_string (settings, "device");
  g_autofree gchar *reason = NULL;
  GdlDevice *device;

  if (!(GST_DLPACK_FILTER_GET_CLASS (filter)->settings & GDL_SETTINGS_DEVICE))
    return TRUE;
  device = gdl_device_choose (choice, &reason, error);
  if (!device)
    return FALSE;
  if (reason)
    explain_device (&filter->element, device, reason);
  if (device == filter->device)
    return TRUE;
  gdl_context_offer (&filter->element, device);
  GDL_FILTER_LOG (INFO, filter, "running on %s, for device=%s", gdl_device_get_name (device),
                  choice);
  GST_OBJECT_LOCK (filter);
  filter->device = device;
  GST_OBJECT_UNLOCK (filter);
  return TRUE;
}

static gboolean
uses_another_gpu (GstPad *pad, GdlDevice *device)
{
  const gint index = gdl_pad_get_peer_gpu (pad);

  return index >= 0 && index != gdl_device_to_dl (device).device_id;
}

static gboolean
needs_cuda_memory (GstPad *srcpad)
{
  g_autoptr (GstCaps) taken = gst_pad_peer_query_caps (srcpad, NULL);
  g_autoptr (GstCaps) on_host = gst_caps_new_empty_simple ("video/x-raw");

  return !gst_caps_is_empty (taken) && !gst_caps_can_intersect (taken, on_host);
}

/* A move that the neighbours cannot follow would end the stream at the next frame. */
gboolean
gdl_filter_check_device (GstDLPackFilter *filter, const gchar *choice, GError **error)
{
  g_autofree gchar *reason = NULL;
  GdlDevice *device = gdl_device_choose (choice && *choice ? choice : NULL, &reason, error);

  if (!device || device == gdl_filter_get_device (filter))
    return device != NULL;
  if (!gdl_device_is_cuda (device))
    return !needs_cuda_memory (filter->srcpad) ||
           gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "device cannot become cpu, because the next element takes only CUDA memory. "
                     "Leave it as it is.");
  return !(uses_another_gpu (filter->sinkpad, device) ||
           uses_another_gpu (filter->srcpad, device)) ||
         gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "device cannot become %s, because the stream is on another GPU. Stop the "
                   "pipeline, and set the same device on all of its elements.",
                   gdl_device_get_name (device));
}

/* Before each frame of a class that can change its device. */
gboolean
gdl_filter_follow_device (GstDLPackFilter *filter, GError **error)
{
  g_autoptr (GdlSettings) settings = NULL;
  GdlDevice *previous = filter->device;

  if (!g_atomic_int_compare_and_exchange (&filter->has_changed, TRUE, FALSE) || !filter->transfer)
    return TRUE;
  settings = gdl_filter_copy_settings (filter);
  gdl_copy_counter_set_policy (filter->counter, gdl_settings_get_enum (settings, "zero-copy"));
  if (!gdl_filter_open_device (filter, error))
    return FALSE;
  if (filter->device == previous)
    return TRUE;
  gdl_transfer_free (filter->transfer);
  filter->transfer = gdl_transfer_new (filter->device, filter->counter);
  gst_pad_mark_reconfigure (filter->srcpad);
  gst_pad_push_event (filter->sinkpad, gst_event_new_reconfigure ());
  return GST_DLPACK_FILTER_GET_CLASS (filter)->change_device (filter, error);
}
