/* The filter's properties and state changes.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "infer/gstdlpackfilter-private.h"

#include "base/negotiation.h"
#include "common/property.h"
#include "common/report.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackinfer", "Inference")

enum {
  PROP_STATS = 1,
  PROP_FIRST_SETTING,
};

typedef GdlFilter GstDLPackFilterPrivate;

G_DEFINE_ABSTRACT_TYPE_WITH_PRIVATE (GstDLPackFilter, gst_dlpack_filter, GST_TYPE_ELEMENT)

static GdlFilter *
get_filter (gpointer object)
{
  return gst_dlpack_filter_get_instance_private (object);
}

GdlSettings *
gdl_filter_copy_settings (GdlFilter *filter)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (GST_OBJECT_GET_LOCK (filter->element));

  return gdl_settings_copy (filter->settings);
}

/* Before the start, a wrong value is kept, and is an error as the element starts. */
static gboolean
check_change (GdlFilter *filter, const gchar *name, const GValue *value, GError **error)
{
  g_autoptr (GdlSettings) change = gdl_settings_new ();
  g_autoptr (GstCaps) caps = gst_pad_get_current_caps (filter->sinkpad);
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&filter->queue_lock);

  gdl_settings_set_value (change, name, value);
  return !filter->queue ||
         gdl_processor_check_change (filter->processor, change, name, caps, error);
}

static void
set_property (GObject *object, guint id, const GValue *value, GParamSpec *spec)
{
  GdlFilter *filter = get_filter (object);
  g_autoptr (GError) error = NULL;

  if (!gdl_property_accept (filter->element, spec, value))
    return;
  if (gdl_element_has_started (filter->element) &&
      !check_change (filter, spec->name, value, &error)) {
    gdl_property_refuse (filter->element, error);
    return;
  }
  GST_OBJECT_LOCK (object);
  gdl_settings_set_value (filter->settings, spec->name, value);
  GST_OBJECT_UNLOCK (object);
  g_atomic_int_set (&filter->must_tune, TRUE);
}

static void
get_property (GObject *object, guint id, GValue *value, GParamSpec *spec)
{
  GST_OBJECT_LOCK (object);
  if (id == PROP_STATS)
    g_value_take_boxed (value, gdl_stats_describe (get_filter (object)->stats));
  else
    gdl_settings_get_value (get_filter (object)->settings, spec->name, value);
  GST_OBJECT_UNLOCK (object);
}

static void
set_device (GdlFilter *filter, GdlDevice *device)
{
  GST_OBJECT_LOCK (filter->element);
  filter->device = device;
  GST_OBJECT_UNLOCK (filter->element);
}

static gboolean
open_device (GdlFilter *filter, GError **error)
{
  g_autoptr (GdlSettings) settings = gdl_filter_copy_settings (filter);
  GdlDevice *device = gdl_open_device (
      filter->element, gdl_settings_get_string (settings, "device"), filter->device, error);

  if (device)
    set_device (filter, device);
  return device != NULL;
}

static void
reset_stats (GdlFilter *filter, GdlCopyCounter *counter)
{
  GST_OBJECT_LOCK (filter->element);
  g_clear_pointer (&filter->stats, gdl_stats_free);
  filter->stats = gdl_stats_new (counter);
  filter->reported_latency = 0;
  GST_OBJECT_UNLOCK (filter->element);
}

void
gdl_filter_post_description (GdlFilter *filter)
{
  GstStructure *description = gdl_processor_describe (filter->processor);

  GST_INFO_OBJECT (filter->element, "%" GST_PTR_FORMAT, description);
  gst_element_post_message (filter->element,
                            gst_message_new_element (GST_OBJECT (filter->element), description));
}

static gboolean
start (GdlFilter *filter, GError **error)
{
  g_autoptr (GdlSettings) settings = gdl_filter_copy_settings (filter);
  g_autoptr (GdlCopyCounter) counter =
      gdl_copy_counter_new (filter->element, gdl_settings_get_enum (settings, "zero-copy"));
  g_autofree gchar *name = gst_element_get_name (filter->element);

  /* Again, because the property may have changed in READY. */
  if (!open_device (filter, error))
    return FALSE;
  gdl_settings_set_demand (settings, gdl_filter_query_demand (filter));
  filter->processor = gdl_processor_new (settings, filter->device,
                                         GST_DLPACK_FILTER_GET_CLASS (filter->element)->with_model,
                                         name, counter, error);
  if (!filter->processor)
    return FALSE;
  set_device (filter, gdl_processor_get_setup (filter->processor)->device);
  reset_stats (filter, counter);
  g_mutex_lock (&filter->queue_lock);
  filter->queue = gdl_frame_queue_new (gdl_processor_get_setup (filter->processor)->client);
  g_mutex_unlock (&filter->queue_lock);
  filter->file_capacity = 0;
  filter->has_ended = filter->has_seen_frame = FALSE;
  g_atomic_int_set (&filter->failed, FALSE);
  g_atomic_int_set (&filter->must_ask_peers, TRUE);
  gst_segment_init (&filter->segment, GST_FORMAT_UNDEFINED);

  gdl_filter_post_description (filter);
  return TRUE;
}

static void
stop (GdlFilter *filter)
{
  g_mutex_lock (&filter->queue_lock);
  g_clear_pointer (&filter->queue, gdl_frame_queue_free);
  g_mutex_unlock (&filter->queue_lock);
  g_clear_pointer (&filter->processor, gdl_processor_free);
  gst_clear_caps (&filter->caps);
}

static GstStateChangeReturn
change_state (GstElement *element, GstStateChange transition)
{
  GdlFilter *filter = get_filter (element);
  g_autoptr (GError) error = NULL;
  GstStateChangeReturn result;

  if ((transition == GST_STATE_CHANGE_NULL_TO_READY && !open_device (filter, &error)) ||
      (transition == GST_STATE_CHANGE_READY_TO_PAUSED && !start (filter, &error))) {
    gdl_report_error (element, error);
    return GST_STATE_CHANGE_FAILURE;
  }
  result = GST_ELEMENT_CLASS (gst_dlpack_filter_parent_class)->change_state (element, transition);
  if (transition == GST_STATE_CHANGE_PAUSED_TO_READY)
    stop (filter);
  else if (transition == GST_STATE_CHANGE_READY_TO_NULL)
    set_device (filter, NULL);
  return result;
}

static void
finalize (GObject *object)
{
  GdlFilter *filter = get_filter (object);

  gdl_settings_free (filter->settings);
  gdl_stats_free (filter->stats);
  g_mutex_clear (&filter->queue_lock);
  G_OBJECT_CLASS (gst_dlpack_filter_parent_class)->finalize (object);
}

static GstPad *
make_pad (GdlFilter *filter, const gchar *name)
{
  GstPad *pad =
      gst_pad_new_from_template (gst_element_get_pad_template (filter->element, name), name);

  gst_pad_set_element_private (pad, filter);
  return pad;
}

/* Here and not in init, where the class with the pad templates is not known yet. */
static void
constructed (GObject *object)
{
  GdlFilter *filter = get_filter (object);

  G_OBJECT_CLASS (gst_dlpack_filter_parent_class)->constructed (object);
  filter->sinkpad = make_pad (filter, "sink");
  /* Caps that an application writes often lack a frame rate. */
  GST_PAD_SET_ACCEPT_INTERSECT (filter->sinkpad);
  gst_pad_set_chain_function (filter->sinkpad, gdl_filter_chain);
  gst_pad_set_event_full_function (filter->sinkpad, gdl_filter_sink_event);
  gst_pad_set_query_function (filter->sinkpad, gdl_filter_sink_query);
  gst_element_add_pad (filter->element, filter->sinkpad);

  filter->srcpad = make_pad (filter, "src");
  gst_pad_set_activatemode_function (filter->srcpad, gdl_filter_src_activate);
  gst_pad_set_event_function (filter->srcpad, gdl_filter_src_event);
  gst_pad_set_query_function (filter->srcpad, gdl_filter_src_query);
  gst_element_add_pad (filter->element, filter->srcpad);
}

static void
gst_dlpack_filter_init (GstDLPackFilter *self)
{
  GdlFilter *filter = get_filter (self);
  g_autoptr (GdlCopyCounter) nothing_copied = gdl_copy_counter_new (NULL, GDL_ZERO_COPY_PREFER);

  filter->element = GST_ELEMENT (self);
  g_mutex_init (&filter->queue_lock);
  filter->settings = gdl_settings_new ();
  filter->stats = gdl_stats_new (nothing_copied);
}

static void
gst_dlpack_filter_class_init (GstDLPackFilterClass *klass)
{
  G_OBJECT_CLASS (klass)->constructed = constructed;
  G_OBJECT_CLASS (klass)->finalize = finalize;
  GST_ELEMENT_CLASS (klass)->change_state = change_state;
}

void
gst_dlpack_filter_class_setup (GstDLPackFilterClass *klass, gboolean with_model)
{
  GObjectClass *object_class = G_OBJECT_CLASS (klass);
  GstElementClass *element_class = GST_ELEMENT_CLASS (klass);
  g_autoptr (GstCaps) caps =
      gst_caps_from_string (with_model ? GDL_VIDEO_CAPS "; application/x-dlpack" : GDL_VIDEO_CAPS);

  klass->with_model = with_model;
  gst_element_class_add_pad_template (
      element_class, gst_pad_template_new ("sink", GST_PAD_SINK, GST_PAD_ALWAYS, caps));
  gst_element_class_add_pad_template (
      element_class, gst_pad_template_new ("src", GST_PAD_SRC, GST_PAD_ALWAYS, caps));

  object_class->set_property = set_property;
  object_class->get_property = get_property;
  g_object_class_install_property (
      object_class, PROP_STATS,
      g_param_spec_boxed ("stats", NULL,
                          "Frames, drops, batch sizes, latency and copies of the latest run",
                          GST_TYPE_STRUCTURE, G_PARAM_READABLE | G_PARAM_STATIC_STRINGS));
  gdl_settings_install (object_class,
                        GDL_SETTINGS_DEVICE | GDL_SETTINGS_PREPROCESS | GDL_SETTINGS_FLOW |
                            (with_model ? GDL_SETTINGS_MODEL : 0),
                        PROP_FIRST_SETTING);
}
