/* dlpackinfer runs a model on each frame, or on upstream tensors, and attaches the results.
 *
 *   gst-launch-1.0 -q dlpackurisrc uri=street.mp4 ! dlpackinfer model=yolo11n.onnx \
 *       postprocess=yolo fit=letterbox labels=coco.names ! dlpackjson ! fdsink
 *
 * dlpackconvert is the same without a model: it attaches the preprocessed frame as `image`.
 *
 *   gst-launch-1.0 dlpackurisrc uri=street.mp4 ! dlpackconvert width=224 height=224 fit=crop \
 *       mean=0.485,0.456,0.406 std=0.229,0.224,0.225 ! dlpackinfer model=resnet50.onnx ! fakesink
 *
 * In both, frames go to an engine and leave in order. This file has their start and their stop.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "infer/gstdlpackinfer.h"

#include "base/detectors.h"

#define SETTINGS (GDL_SETTINGS_DEVICE | GDL_SETTINGS_PREPROCESS | GDL_SETTINGS_FLOW)

typedef GstDLPackInfer GstDLPackConvert;
typedef GstDLPackFilterClass GstDLPackInferClass, GstDLPackConvertClass;

GType gst_dlpack_infer_get_type (void);
GType gst_dlpack_convert_get_type (void);
G_DEFINE_FINAL_TYPE (GstDLPackInfer, gst_dlpack_infer, GST_TYPE_DLPACK_FILTER)
G_DEFINE_FINAL_TYPE (GstDLPackConvert, gst_dlpack_convert, GST_TYPE_DLPACK_FILTER)
GST_ELEMENT_REGISTER_DEFINE (dlpackinfer, "dlpackinfer", GST_RANK_NONE,
                             gst_dlpack_infer_get_type ());
GST_ELEMENT_REGISTER_DEFINE (dlpackconvert, "dlpackconvert", GST_RANK_NONE,
                             gst_dlpack_convert_get_type ());

gboolean
gdl_infer_has_model (gpointer self)
{
  return (GST_DLPACK_FILTER_GET_CLASS (self)->settings & GDL_SETTINGS_MODEL) != 0;
}

static gboolean
check_regions (GstDLPackInfer *self, const gchar *text, GError **error)
{
  g_auto (GStrv) labels = NULL;

  return !text || (gdl_regions_parse (text, &labels, error) &&
                   gdl_detectors_check_regions (self->parent.sinkpad, (const gchar *const *)labels,
                                                NULL, error));
}

static gboolean
check_property (GstDLPackFilter *filter, GParamSpec *spec, const GValue *value, GError **error)
{
  GstDLPackInfer *self = (GstDLPackInfer *)filter;
  g_autoptr (GdlSettings) change = gdl_settings_new ();
  g_autoptr (GstCaps) caps = gst_pad_get_current_caps (filter->sinkpad);
  g_autoptr (GMutexLocker) locker = NULL;

  gdl_settings_set_value (change, spec->name, value);
  if (g_str_equal (spec->name, "model"))
    return gdl_model_check_name (gdl_settings_get_string (change, "model"), error);
  if (!check_regions (self, gdl_settings_get_string (change, "regions"), error))
    return FALSE;
  locker = g_mutex_locker_new (&self->queue_lock);
  return !self->queue ||
         gdl_processor_check_change (self->processor, change, spec->name, caps, error);
}

static void
property_changed (GstDLPackFilter *filter, GParamSpec *spec)
{
  if (g_str_equal (spec->name, "model"))
    gdl_infer_load_model ((GstDLPackInfer *)filter);
}

static gboolean
has_other_model (GstDLPackFilter *filter, const GdlSettings *settings)
{
  g_autoptr (GdlSettings) latest = gdl_filter_copy_settings (filter);

  return g_strcmp0 (gdl_settings_get_string (latest, "model"),
                    gdl_settings_get_string (settings, "model")) != 0;
}

void
gdl_infer_post_description (GstDLPackInfer *self)
{
  GstStructure *description = gdl_processor_describe (self->finisher);

  GDL_FILTER_LOG (INFO, self, "%" GST_PTR_FORMAT, description);
  gst_element_post_message (GST_ELEMENT (self),
                            gst_message_new_element (GST_OBJECT (self), description));
}

static gboolean
start (GstDLPackFilter *filter, GError **error)
{
  GstDLPackInfer *self = (GstDLPackInfer *)filter;
  g_autoptr (GdlSettings) settings = gdl_filter_copy_settings (filter);
  g_autofree gchar *name = gst_element_get_name (self);
  const GdlSetup *setup;

  gdl_settings_set_demand (settings, gdl_infer_query_demand (self));
  self->processor = gdl_processor_new (settings, filter->device, gdl_infer_has_model (self), name,
                                       filter->counter, error);
  if (!self->processor)
    return FALSE;
  setup = self->processor->setup;
  if (setup->device != filter->device)
    GDL_FILTER_LOG (INFO, self, "moving to %s, where the model runs",
                    gdl_device_get_name (setup->device));
  GST_OBJECT_LOCK (self);
  filter->device = setup->device;
  self->reported_latency = 0;
  GST_OBJECT_UNLOCK (self);
  g_mutex_lock (&self->queue_lock);
  self->queue = gdl_frame_queue_new (setup->client);
  self->finisher = self->processor;
  self->loader = gdl_infer_make_loader (self);
  g_mutex_unlock (&self->queue_lock);
  self->file_capacity = 0;
  self->has_ended = self->has_seen_frame = self->has_new_model = self->is_preparing_change = FALSE;
  g_atomic_int_set (&self->must_ask_peers, TRUE);

  gdl_infer_post_description (self);
  /* It was set while the first one loaded. */
  if (has_other_model (filter, settings))
    gdl_infer_load_model (self);
  return TRUE;
}

static void
stop (GstDLPackFilter *filter)
{
  GstDLPackInfer *self = (GstDLPackInfer *)filter;

  g_mutex_lock (&self->queue_lock);
  g_clear_pointer (&self->queue, gdl_frame_queue_free);
  g_mutex_unlock (&self->queue_lock);
  g_clear_pointer (&self->loader, gdl_model_loader_free);
  if (self->finisher != self->processor)
    gdl_processor_free (self->finisher);
  self->finisher = NULL;
  g_clear_pointer (&self->processor, gdl_processor_free);
  gst_clear_caps (&self->caps);
}

static void
finalize (GObject *object)
{
  g_mutex_clear (&((GstDLPackInfer *)object)->queue_lock);
  G_OBJECT_CLASS (g_type_class_peek (GST_TYPE_DLPACK_FILTER))->finalize (object);
}

static void
set_up_class (GstDLPackFilterClass *klass, const GdlFilterDetails *details)
{
  G_OBJECT_CLASS (klass)->finalize = finalize;
  klass->start = start;
  klass->stop = stop;
  klass->check_property = check_property;
  klass->property_changed = property_changed;
  klass->query = gdl_infer_query;
  gdl_filter_class_setup (klass, details);
}

static void
gst_dlpack_infer_class_init (GstDLPackInferClass *klass)
{
  static const GdlFilterDetails details = {
      .name = "dlpackinfer",
      .long_name = "DLPack inference",
      .classification = "Filter/Analyzer/Video",
      .description = "Runs a model on frames where they are, batched across streams",
      .sink_caps = GDL_VIDEO_CAPS "; application/x-dlpack",
      .src_caps = GDL_VIDEO_CAPS "; application/x-dlpack",
      .settings = SETTINGS | GDL_SETTINGS_MODEL,
  };

  set_up_class (klass, &details);
}

static void
gst_dlpack_convert_class_init (GstDLPackConvertClass *klass)
{
  static const GdlFilterDetails details = {
      .name = "dlpackconvert",
      .long_name = "DLPack preprocessing",
      .classification = "Filter/Analyzer/Video",
      .description = "Attaches each frame to itself as a resized, normalised tensor",
      .sink_caps = GDL_VIDEO_CAPS,
      .src_caps = GDL_VIDEO_CAPS,
      .settings = SETTINGS,
  };

  set_up_class (klass, &details);
}

static void
gst_dlpack_infer_init (GstDLPackInfer *self)
{
  g_mutex_init (&self->queue_lock);
  gst_pad_set_chain_function (self->parent.sinkpad, gdl_infer_chain);
  gst_pad_set_event_full_function (self->parent.sinkpad, gdl_infer_sink_event);
  gst_pad_set_activatemode_function (self->parent.srcpad, gdl_infer_src_activate);
  gst_pad_set_event_function (self->parent.srcpad, gdl_infer_src_event);
}

static void
gst_dlpack_convert_init (GstDLPackConvert *self)
{
  gst_dlpack_infer_init (self);
}
