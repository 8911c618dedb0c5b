/* dlpackinfer's change of model while playing.
 *
 * The new model takes over between two frames on upstream's thread. The old one finishes the frames
 * that it has, and nothing waits for either.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "infer/gstdlpackinfer.h"

#include "base/detectors.h"
#include "common/report.h"

static const gchar *
get_model (const GdlProcessor *processor)
{
  return gdl_settings_get_string (processor->setup->settings, "model");
}

/* The property goes back to the model that runs or is about to, unless it has been set again. Gives
 * that model, or NULL where the element has stopped. */
static gchar *
restore_property (GstDLPackInfer *self, const gchar *refused)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->queue_lock);
  gchar *kept;

  if (!self->queue)
    return NULL;
  kept = gdl_model_loader_name_ready (self->loader);
  kept = kept ? kept : g_strdup (get_model (self->processor));
  GST_OBJECT_LOCK (self);
  if (g_strcmp0 (gdl_settings_get_string (self->parent.settings, "model"), refused) == 0)
    gdl_settings_set_text (self->parent.settings, GDL_SETTINGS_MODEL, "model", kept, NULL);
  GST_OBJECT_UNLOCK (self);
  return kept;
}

static void
refuse_model (GstDLPackInfer *self, const gchar *model, const GError *error)
{
  g_autofree gchar *kept = restore_property (self, model), *text = NULL;

  if (!kept)
    return;
  text = g_strdup_printf ("The new model '%s' cannot be used, so '%s' keeps running. %s", model,
                          kept, error->message);
  gdl_report_warning (GST_ELEMENT (self), text);
  g_object_notify (G_OBJECT (self), "model");
}

static void
load_failed (gpointer element, const gchar *model, const GError *error)
{
  g_autoptr (GstElement) self = g_weak_ref_get (element);

  if (self)
    refuse_model ((GstDLPackInfer *)self, model, error);
}

static void
free_weak_ref (gpointer element)
{
  g_weak_ref_clear (element);
  g_free (element);
}

GdlModelLoader *
gdl_infer_make_loader (GstDLPackInfer *self)
{
  GWeakRef *element = g_new0 (GWeakRef, 1);

  g_weak_ref_init (element, self);
  return gdl_model_loader_new (self->processor, load_failed, element, free_weak_ref);
}

void
gdl_infer_load_model (GstDLPackInfer *self)
{
  g_autoptr (GstCaps) caps = gst_pad_get_current_caps (self->parent.sinkpad);
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->queue_lock);
  g_autoptr (GdlSettings) properties = gdl_filter_copy_settings (&self->parent);
  GdlModelUse use = {.takes_pictures = TRUE};

  if (!self->queue)
    return;
  if (caps)
    use.takes_pictures = gst_structure_get (gst_caps_get_structure (caps, 0), "width", G_TYPE_INT,
                                            &use.width, "height", G_TYPE_INT, &use.height, NULL) &&
                         !g_atomic_int_get (&self->processor->takes_only_tensors);
  use.n_streams = gdl_client_count_members (self->processor->setup->client);
  GST_OBJECT_LOCK (self);
  use.demands = self->demands;
  GST_OBJECT_UNLOCK (self);
  gdl_model_loader_load (self->loader, properties, &use);
}

/* NULL while the model before the running one still has frames, so that a blocked stream holds no
 * more than two. */
static GdlProcessor *
take_loaded (GstDLPackInfer *self)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->queue_lock);

  return self->finisher == self->processor ? gdl_model_loader_take (self->loader) : NULL;
}

/* Whatever would end the stream at the new model's first frame shows here instead. */
static gboolean
fits_stream (GstDLPackInfer *self, GdlProcessor *next, GdlEntry *entry, GError **error)
{
  g_autoptr (GdlSettings) properties = gdl_filter_copy_settings (&self->parent);
  g_autoptr (GstCaps) caps = gst_pad_get_current_caps (self->parent.sinkpad);

  /* The pad is being stopped. */
  if (!caps)
    return FALSE;
  if (!gdl_infer_accepts_model (self, next, caps))
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                     "The element downstream does not take its tensors. Use a model with outputs "
                     "of the same kind.");
  return gdl_processor_take_over (next, self->processor, properties, caps, error) &&
         gdl_detectors_check_replacement (self->parent.srcpad, next, error) &&
         (!next->cropper->labels ||
          gdl_detectors_check_regions (self->parent.sinkpad,
                                       (const gchar *const *)next->cropper->labels,
                                       GST_BUFFER_CAST (entry->object), error)) &&
         gdl_processor_prepare (next, entry, &self->demands, self->parent.stats, error);
}

gboolean
gdl_infer_begin_model (GstDLPackInfer *self, GdlEntry *entry)
{
  GdlProcessor *next = gdl_model_loader_is_ready (self->loader) ? take_loaded (self) : NULL;
  g_autoptr (GError) error = NULL;

  if (!next)
    return FALSE;
  if (!fits_stream (self, next, entry, &error)) {
    if (error)
      refuse_model (self, get_model (next), error);
    gdl_model_loader_retire (self->loader, next);
    return FALSE;
  }
  GDL_FILTER_LOG (INFO, self, "%s takes over from %s", get_model (next),
                  get_model (self->processor));
  g_mutex_lock (&self->queue_lock);
  self->processor = next;
  g_mutex_unlock (&self->queue_lock);
  gdl_frame_queue_set_client (self->queue, next->setup->client);
  g_atomic_int_set (&self->must_ask_peers, TRUE);
  return TRUE;
}

void
gdl_infer_follow_model (GstDLPackInfer *self, const GdlEntry *entry)
{
  GdlProcessor *old = self->finisher;

  self->is_preparing_change &= old->model_state.is_pending;
  /* Only a frame that has run can tell that the preparation is over. */
  if (self->is_preparing_change && entry->requests && entry->requests->len > 0)
    gdl_model_change_prolong ();
  if (entry->client == old->setup->client)
    return;
  g_mutex_lock (&self->queue_lock);
  self->finisher = self->processor;
  g_mutex_unlock (&self->queue_lock);
  gdl_model_loader_retire (self->loader, old);
  self->has_new_model = self->is_preparing_change = TRUE;
  gst_pad_mark_reconfigure (self->parent.srcpad);
  gdl_infer_post_description (self);
}
