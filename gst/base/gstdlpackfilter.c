/* The base class of our filters: properties, state changes, data flow and queries.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "base/gstdlpackfilter.h"

#include "common/events.h"
#include "common/property.h"
#include "common/report.h"

enum {
  PROP_STATS = 1,
  PROP_FIRST_SETTING,
};

static GstElementClass *parent_class;

static gboolean
has_device (GstDLPackFilter *filter)
{
  return (GST_DLPACK_FILTER_GET_CLASS (filter)->settings & GDL_SETTINGS_DEVICE) != 0;
}

GdlSettings *
gdl_filter_copy_settings (GstDLPackFilter *filter)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (GST_OBJECT_GET_LOCK (filter));

  return gdl_settings_copy (filter->settings);
}

static gboolean
check_property (GstDLPackFilter *filter, GParamSpec *spec, const GValue *value, GError **error)
{
  const GstDLPackFilterClass *klass = GST_DLPACK_FILTER_GET_CLASS (filter);

  if (g_str_equal (spec->name, "device"))
    return gdl_filter_check_device (filter, g_value_get_string (value), error);
  return !klass->check_property || klass->check_property (filter, spec, value, error);
}

/* Before the start, a wrong value is kept, and is an error as the element starts. */
static void
set_property (GObject *object, guint id, const GValue *value, GParamSpec *spec)
{
  GstDLPackFilter *filter = (GstDLPackFilter *)object;
  const GstDLPackFilterClass *klass = GST_DLPACK_FILTER_GET_CLASS (filter);
  g_autoptr (GError) error = NULL;

  if (!gdl_property_accept (&filter->element, spec, value))
    return;
  if (gdl_element_has_started (&filter->element) && !check_property (filter, spec, value, &error)) {
    gdl_property_refuse (&filter->element, error);
    return;
  }
  if (gdl_param_spec_is_field (spec)) {
    gdl_field_store (object, id, value);
  } else {
    GST_OBJECT_LOCK (filter);
    gdl_settings_set_value (filter->settings, spec->name, value);
    GST_OBJECT_UNLOCK (filter);
    g_atomic_int_set (&filter->has_changed, TRUE);
  }
  if (klass->property_changed && gdl_element_has_started (&filter->element))
    klass->property_changed (filter, spec);
}

static void
get_property (GObject *object, guint id, GValue *value, GParamSpec *spec)
{
  GstDLPackFilter *filter = (GstDLPackFilter *)object;

  if (gdl_param_spec_is_field (spec)) {
    gdl_field_get (object, id, value, spec);
    return;
  }
  GST_OBJECT_LOCK (filter);
  if (id == PROP_STATS)
    g_value_take_boxed (value, gdl_stats_describe (filter->stats));
  else
    gdl_settings_get_value (filter->settings, spec->name, value);
  GST_OBJECT_UNLOCK (filter);
}

void
gdl_filter_end_with_error (GstDLPackFilter *filter, const GError *error)
{
  g_atomic_int_set (&filter->failed, TRUE);
  gdl_report_error (&filter->element, error);
  gst_pad_push_event (filter->srcpad, gst_event_new_eos ());
}

void
gdl_filter_post_stats (GstDLPackFilter *filter)
{
  GstStructure *stats = gdl_stats_describe (filter->stats);

  GDL_FILTER_LOG (INFO, filter, "the stream has ended: %" GST_PTR_FORMAT, stats);
  gst_element_post_message (&filter->element, gst_message_new_element (GST_OBJECT (filter), stats));
}

gboolean
gdl_filter_set_src_caps (GstDLPackFilter *filter, GstCaps *caps, const gchar *download_reason)
{
  g_autoptr (GstCaps) current = gst_pad_get_current_caps (filter->srcpad);

  if (download_reason)
    gst_caps_set_features_simple (caps, NULL);
  g_atomic_int_set (&filter->downloads, download_reason != NULL);
  if (current && gst_caps_is_equal (current, caps))
    return TRUE;
  if (download_reason)
    GDL_FILTER_LOG (INFO, filter, "frames are downloaded, because %s", download_reason);
  GDL_FILTER_LOG (INFO, filter, "the output is %" GST_PTR_FORMAT, caps);
  return gst_pad_set_caps (filter->srcpad, caps);
}

static GstFlowReturn
chain (GstPad *pad, GstObject *parent, GstBuffer *buffer)
{
  GstDLPackFilter *filter = (GstDLPackFilter *)parent;
  g_autoptr (GstBuffer) input = buffer;
  g_autoptr (GError) error = NULL;
  GstBuffer *output = NULL;

  if (g_atomic_int_get (&filter->failed))
    return GST_FLOW_FLUSHING;
  /* Results alone can be read without caps. */
  if (has_device (filter) && !gst_pad_has_current_caps (pad))
    return GST_FLOW_NOT_NEGOTIATED;
  if (gdl_filter_follow_device (filter, &error))
    output =
        GST_DLPACK_FILTER_GET_CLASS (filter)->transform (filter, g_steal_pointer (&input), &error);
  if (output) {
    if (GST_DLPACK_FILTER_GET_CLASS (filter)->settings)
      gdl_stats_count_frame (filter->stats, NULL, 0);
    return gst_pad_push (filter->srcpad, output);
  }
  /* A peer that is flushing refuses caps, which is nobody's fault. */
  if (GST_PAD_IS_FLUSHING (filter->srcpad))
    return GST_FLOW_FLUSHING;
  if (!error)
    return GST_FLOW_OK;
  gdl_filter_end_with_error (filter, error);
  return GST_FLOW_FLUSHING;
}

void
gdl_filter_read_event (GstDLPackFilter *filter, GstEvent *event)
{
  const GstCaps *caps = gdl_event_get_caps (event);
  const GstStructure *format;

  if (GST_EVENT_TYPE (event) == GST_EVENT_SEGMENT)
    gst_event_copy_segment (event, &filter->segment);
  if (!caps)
    return;
  GDL_FILTER_LOG (DEBUG, filter, "the input is %" GST_PTR_FORMAT, caps);
  format = gst_caps_get_structure (caps, 0);
  if (!gst_structure_get_int (format, "width", &filter->width) ||
      !gst_structure_get_int (format, "height", &filter->height))
    filter->width = filter->height = 0;
  filter->fps_n = 0;
  filter->fps_d = 1;
  gst_structure_get_fraction (format, "framerate", &filter->fps_n, &filter->fps_d);
}

static gboolean
take_event (GstPad *pad, GstObject *parent, GstEvent *event)
{
  GstDLPackFilter *filter = (GstDLPackFilter *)parent;
  const GstDLPackFilterClass *klass = GST_DLPACK_FILTER_GET_CLASS (filter);

  gdl_filter_read_event (filter, event);
  if (GST_EVENT_TYPE (event) == GST_EVENT_EOS && has_device (filter))
    gdl_filter_post_stats (filter);
  return klass->sink_event ? klass->sink_event (filter, event)
                           : gst_pad_event_default (pad, parent, event);
}

static gboolean
take_query (GstPad *pad, GstObject *parent, GstQuery *query)
{
  GstDLPackFilter *filter = (GstDLPackFilter *)parent;

  if (GST_QUERY_TYPE (query) == GST_QUERY_SCHEDULING) {
    gst_query_add_scheduling_mode (query, GST_PAD_MODE_PUSH);
    return TRUE;
  }
  return gdl_context_answer (&filter->element, gdl_filter_get_device (filter), query) ||
         GST_DLPACK_FILTER_GET_CLASS (filter)->query (filter, pad, query);
}

static gboolean
answer_query (GstDLPackFilter *filter, GstPad *pad, GstQuery *query)
{
  g_autoptr (GstCaps) ours = NULL, common = NULL;
  GstCaps *wanted;

  if (GST_DLPACK_FILTER_GET_CLASS (filter)->passes_frames)
    return gst_pad_query_default (pad, GST_OBJECT (filter), query);
  switch (GST_QUERY_TYPE (query)) {
    case GST_QUERY_CAPS:
      /* In our order and not the peer's: CUDA memory comes first, so nothing downloads for us. */
      gst_query_parse_caps (query, &wanted);
      ours = gst_pad_get_pad_template_caps (pad);
      common = wanted ? gst_caps_intersect_full (ours, wanted, GST_CAPS_INTERSECT_FIRST) : NULL;
      gst_query_set_caps_result (query, common ? common : ours);
      return TRUE;
    case GST_QUERY_ALLOCATION:
      /* No layout is worth a copy upstream. */
      gst_query_add_allocation_meta (query, GST_VIDEO_META_API_TYPE, NULL);
      gst_query_add_allocation_meta (query, GST_VIDEO_CROP_META_API_TYPE, NULL);
      return TRUE;
    default:
      return gst_pad_query_default (pad, GST_OBJECT (filter), query);
  }
}

static void
release (GstDLPackFilter *filter)
{
  g_clear_pointer (&filter->transfer, gdl_transfer_free);
  g_clear_pointer (&filter->counter, gdl_copy_counter_unref);
}

static gboolean
start (GstDLPackFilter *filter, GError **error)
{
  const GstDLPackFilterClass *klass = GST_DLPACK_FILTER_GET_CLASS (filter);

  g_atomic_int_set (&filter->has_changed, FALSE);
  g_atomic_int_set (&filter->failed, FALSE);
  gst_segment_init (&filter->segment, GST_FORMAT_UNDEFINED);
  filter->width = filter->height = filter->fps_n = 0;
  filter->fps_d = 1;
  /* The device again, because the property may have changed in READY. */
  if (!gdl_object_check_numbers (filter, error) || !gdl_filter_open_device (filter, error))
    return FALSE;

  g_autoptr (GdlSettings) settings = gdl_filter_copy_settings (filter);
  filter->counter =
      gdl_copy_counter_new (&filter->element, gdl_settings_get_enum (settings, "zero-copy"));
  if (klass->change_device)
    filter->transfer = gdl_transfer_new (filter->device, filter->counter);
  GST_OBJECT_LOCK (filter);
  gdl_stats_free (filter->stats);
  filter->stats = gdl_stats_new (filter->counter);
  GST_OBJECT_UNLOCK (filter);
  if (!klass->start || klass->start (filter, error))
    return TRUE;
  release (filter);
  return FALSE;
}

static GstStateChangeReturn
change_state (GstElement *element, GstStateChange transition)
{
  GstDLPackFilter *filter = (GstDLPackFilter *)element;
  const GstDLPackFilterClass *klass = GST_DLPACK_FILTER_GET_CLASS (filter);
  g_autoptr (GError) error = NULL;
  GstStateChangeReturn result;

  if ((transition == GST_STATE_CHANGE_NULL_TO_READY && !gdl_filter_open_device (filter, &error)) ||
      (transition == GST_STATE_CHANGE_READY_TO_PAUSED && !start (filter, &error))) {
    gdl_report_error (element, error);
    return GST_STATE_CHANGE_FAILURE;
  }
  result = parent_class->change_state (element, transition);
  if (transition == GST_STATE_CHANGE_PAUSED_TO_READY) {
    if (klass->stop)
      klass->stop (filter);
    release (filter);
  } else if (transition == GST_STATE_CHANGE_READY_TO_NULL) {
    GST_OBJECT_LOCK (filter);
    filter->device = NULL;
    GST_OBJECT_UNLOCK (filter);
  }
  return result;
}

static void
finalize (GObject *object)
{
  GstDLPackFilter *filter = (GstDLPackFilter *)object;

  gdl_object_free_fields (object);
  gdl_settings_free (filter->settings);
  gdl_stats_free (filter->stats);
  G_OBJECT_CLASS (parent_class)->finalize (object);
}

static GstPad *
add_pad (GstDLPackFilter *filter, GstElementClass *klass, const gchar *name)
{
  GstPad *pad = gst_pad_new_from_template (gst_element_class_get_pad_template (klass, name), name);

  gst_pad_set_query_function (pad, take_query);
  if (((GstDLPackFilterClass *)klass)->passes_frames)
    GST_OBJECT_FLAG_SET (pad, GST_PAD_FLAG_PROXY_CAPS | GST_PAD_FLAG_PROXY_ALLOCATION);
  gst_element_add_pad (&filter->element, pad);
  return pad;
}

static void
init (GTypeInstance *instance, gpointer final_class)
{
  GstDLPackFilter *filter = (GstDLPackFilter *)instance;
  g_autoptr (GdlCopyCounter) nothing_copied = gdl_copy_counter_new (NULL, GDL_ZERO_COPY_PREFER);

  filter->settings = gdl_settings_new ();
  filter->stats = gdl_stats_new (nothing_copied);
  filter->sinkpad = add_pad (filter, final_class, "sink");
  filter->srcpad = add_pad (filter, final_class, "src");
  /* Caps that an application writes often lack a frame rate. */
  GST_PAD_SET_ACCEPT_INTERSECT (filter->sinkpad);
  if (((GstDLPackFilterClass *)final_class)->transform) {
    gst_pad_set_chain_function (filter->sinkpad, chain);
    gdl_pad_set_event_function (filter->sinkpad, take_event, filter->srcpad);
  }
}

static void
class_init (gpointer klass, gpointer unused)
{
  parent_class = g_type_class_peek_parent (klass);
  G_OBJECT_CLASS (klass)->finalize = finalize;
  GST_ELEMENT_CLASS (klass)->change_state = change_state;
  ((GstDLPackFilterClass *)klass)->query = answer_query;
}

/* Not G_DEFINE_TYPE, whose init is not told the subclass, which has the pad templates. */
GType
gst_dlpack_filter_get_type (void)
{
  static GType type;

  if (g_once_init_enter (&type))
    g_once_init_leave (&type, g_type_register_static_simple (GST_TYPE_ELEMENT, "GstDLPackFilter",
                                                             sizeof (GstDLPackFilterClass),
                                                             class_init, sizeof (GstDLPackFilter),
                                                             init, G_TYPE_FLAG_ABSTRACT));
  return type;
}

static void
add_template (gpointer klass, const gchar *name, GstPadDirection direction, const gchar *text)
{
  g_autoptr (GstCaps) caps = gst_caps_from_string (text);

  gst_element_class_add_pad_template (klass,
                                      gst_pad_template_new (name, direction, GST_PAD_ALWAYS, caps));
}

void
gdl_filter_class_setup (GstDLPackFilterClass *klass, const GdlFilterDetails *details)
{
  static const gchar *const changing[] = {"device", "zero-copy"};
  GObjectClass *object_class = G_OBJECT_CLASS (klass);

  GST_DEBUG_CATEGORY_INIT (klass->category, details->name, 0, details->long_name);
  gst_element_class_set_static_metadata (GST_ELEMENT_CLASS (klass), details->long_name,
                                         details->classification, details->description,
                                         "The gst-dlpack authors");
  add_template (klass, "sink", GST_PAD_SINK, details->sink_caps);
  add_template (klass, "src", GST_PAD_SRC,
                details->src_caps ? details->src_caps : details->sink_caps);
  klass->passes_frames = !details->src_caps;

  klass->settings = details->settings;
  object_class->set_property = set_property;
  object_class->get_property = get_property;
  if (!details->settings)
    return;
  g_object_class_install_property (
      object_class, PROP_STATS,
      g_param_spec_boxed ("stats", NULL,
                          details->settings & GDL_SETTINGS_FLOW
                              ? "Frames, drops, batch sizes, latency and copies of the latest run"
                              : "Frames and copies of the latest run",
                          GST_TYPE_STRUCTURE, G_PARAM_READABLE | G_PARAM_STATIC_STRINGS));
  gdl_settings_install (object_class, details->settings, PROP_FIRST_SETTING);
  /* Each class has its own GParamSpec for a setting. */
  for (guint i = 0; klass->change_device && i < G_N_ELEMENTS (changing); i++) {
    GParamSpec *spec = g_object_class_find_property (object_class, changing[i]);

    spec->flags = (spec->flags & ~GST_PARAM_MUTABLE_READY) | GST_PARAM_MUTABLE_PLAYING;
  }
}
