/* The base of dlpackoverlay and dlpacktovideo.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "base/gstdlpackdrawer.h"

#include "common/events.h"
#include "common/lenient.h"
#include "common/property.h"
#include "common/report.h"
#include "config/settings.h"
#include "device/context.h"
#include "engine/stats.h"

enum {
  PROP_STATS = 1,
  PROP_FIRST_SETTING,
};

typedef struct {
  GdlDrawer drawer; /* its device is written with the object lock */
  gboolean failed;  /* the streaming thread's */
  gint has_changed; /* atomic: a property was set since the latest frame */

  /* Guarded by the object lock. */
  GdlSettings *settings;
  GdlStats *stats; /* of the latest run */
} GstDLPackDrawerPrivate;

G_DEFINE_ABSTRACT_TYPE_WITH_PRIVATE (GstDLPackDrawer, gst_dlpack_drawer, GST_TYPE_ELEMENT)

static GstDLPackDrawerPrivate *
get_private (gpointer self)
{
  return gst_dlpack_drawer_get_instance_private (self);
}

const GdlDrawer *
gst_dlpack_drawer_get (gpointer self)
{
  return &get_private (self)->drawer;
}

void
gst_dlpack_drawer_set_string (gchar **field, const GValue *value)
{
  const gchar *text = g_value_get_string (value);

  g_set_str (field, text && *text ? text : NULL);
}

static GdlDevice *
get_device (gpointer self)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (GST_OBJECT_GET_LOCK (self));

  return get_private (self)->drawer.device;
}

static void
set_device (GstElement *element, GdlDevice *device)
{
  GST_OBJECT_LOCK (element);
  get_private (element)->drawer.device = device;
  GST_OBJECT_UNLOCK (element);
}

/* Whether the peer of @pad has a CUDA context, and on another GPU than @device. */
static gboolean
uses_another_gpu (GstPad *pad, GdlDevice *device)
{
  g_autoptr (GstQuery) query = gst_query_new_context ("gst.cuda.context");
  GstContext *context = NULL;
  guint index;

  if (gst_pad_peer_query (pad, query))
    gst_query_parse_context (query, &context);
  return context &&
         gst_structure_get_uint (gst_context_get_structure (context), "cuda-device-id", &index) &&
         (gint)index != gdl_device_to_dl (device).device_id;
}

static gboolean
needs_cuda_memory (GstPad *srcpad)
{
  g_autoptr (GstCaps) taken = gst_pad_peer_query_caps (srcpad, NULL);
  g_autoptr (GstCaps) on_host = gst_caps_new_empty_simple ("video/x-raw");

  return !gst_caps_is_empty (taken) && !gst_caps_can_intersect (taken, on_host);
}

/* A move that the neighbours cannot follow would end the stream at the next frame. */
static gboolean
check_move (GObject *object, const gchar *choice, GError **error)
{
  const GdlDrawer *drawer = gst_dlpack_drawer_get (object);
  g_autofree gchar *reason = NULL;
  GdlDevice *device = gdl_device_choose (choice && *choice ? choice : NULL, &reason, error);

  if (!device || device == get_device (object))
    return device != NULL;
  if (!gdl_device_is_cuda (device))
    return !needs_cuda_memory (drawer->srcpad) ||
           gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "device cannot become cpu, because the next element takes only CUDA memory. "
                     "Leave it as it is.");
  return !(uses_another_gpu (drawer->sinkpad, device) ||
           uses_another_gpu (drawer->srcpad, device)) ||
         gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "device cannot become %s, because the stream is on another GPU. Stop the "
                   "pipeline, and set the same device on all of its elements.",
                   gdl_device_get_name (device));
}

static void
set_property (GObject *object, guint id, const GValue *value, GParamSpec *spec)
{
  GstElement *element = GST_ELEMENT (object);
  g_autoptr (GError) error = NULL;

  if (!gdl_property_accept (element, spec, value))
    return;
  if (g_str_equal (spec->name, "device") && gdl_element_has_started (element) &&
      !check_move (object, g_value_get_string (value), &error)) {
    gdl_property_refuse (element, error);
    return;
  }
  GST_OBJECT_LOCK (object);
  gdl_settings_set_value (get_private (object)->settings, spec->name, value);
  GST_OBJECT_UNLOCK (object);
  g_atomic_int_set (&get_private (object)->has_changed, TRUE);
}

static void
get_property (GObject *object, guint id, GValue *value, GParamSpec *spec)
{
  GST_OBJECT_LOCK (object);
  if (id == PROP_STATS)
    g_value_take_boxed (value, gdl_stats_describe (get_private (object)->stats));
  else
    gdl_settings_get_value (get_private (object)->settings, spec->name, value);
  GST_OBJECT_UNLOCK (object);
}

static GdlSettings *
copy_settings (GstElement *element)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (GST_OBJECT_GET_LOCK (element));

  return gdl_settings_copy (get_private (element)->settings);
}

static gboolean
open_device (GstElement *element, GError **error)
{
  g_autoptr (GdlSettings) settings = copy_settings (element);
  GdlDevice *device = gdl_open_device (element, gdl_settings_get_string (settings, "device"),
                                       get_private (element)->drawer.device, error);

  if (device)
    set_device (element, device);
  return device != NULL;
}

static gboolean
apply_changes (GstElement *element, GError **error)
{
  g_autoptr (GdlSettings) settings = NULL;
  GdlDrawer *drawer = &get_private (element)->drawer;
  GdlDevice *previous = drawer->device;

  if (!g_atomic_int_compare_and_exchange (&get_private (element)->has_changed, TRUE, FALSE))
    return TRUE;
  settings = copy_settings (element);
  gdl_copy_counter_set_policy (drawer->counter, gdl_settings_get_enum (settings, "zero-copy"));
  if (!open_device (element, error))
    return FALSE;
  if (drawer->device == previous)
    return TRUE;
  gdl_transfer_free (drawer->transfer);
  drawer->transfer = gdl_transfer_new (drawer->device, drawer->counter);
  gst_pad_mark_reconfigure (drawer->srcpad);
  gst_pad_push_event (drawer->sinkpad, gst_event_new_reconfigure ());
  return GST_DLPACK_DRAWER_GET_CLASS (element)->change_device (GST_DLPACK_DRAWER (element), error);
}

/* After an error of ours, the answer is FLUSHING: ERROR would make upstream post a second one. The
 * EOS lets this branch's sink preroll and finish, so that other branches can. */
static GstFlowReturn
chain (GstPad *pad, GstObject *parent, GstBuffer *buffer)
{
  GstDLPackDrawerPrivate *self = get_private (parent);
  g_autoptr (GError) error = NULL;

  if (self->failed || !gst_pad_has_current_caps (pad)) {
    gst_buffer_unref (buffer);
    return self->failed ? GST_FLOW_FLUSHING : GST_FLOW_NOT_NEGOTIATED;
  }
  if (apply_changes (GST_ELEMENT (parent), &error))
    buffer =
        GST_DLPACK_DRAWER_GET_CLASS (parent)->draw (GST_DLPACK_DRAWER (parent), buffer, &error);
  else
    gst_clear_buffer (&buffer);
  if (buffer) {
    gdl_stats_count_frame (self->stats, NULL);
    return gst_pad_push (self->drawer.srcpad, buffer);
  }
  /* A peer that is flushing refuses caps, which is nobody's fault. */
  if (GST_PAD_IS_FLUSHING (self->drawer.srcpad))
    return GST_FLOW_FLUSHING;
  if (!error)
    return GST_FLOW_OK;
  self->failed = TRUE;
  gdl_report_error (GST_ELEMENT (parent), error);
  gst_pad_push_event (self->drawer.srcpad, gst_event_new_eos ());
  return GST_FLOW_FLUSHING;
}

static gboolean
sink_event (GstPad *pad, GstObject *parent, GstEvent *event)
{
  if (GST_EVENT_TYPE (event) == GST_EVENT_EOS)
    gst_element_post_message (
        GST_ELEMENT (parent),
        gst_message_new_element (parent, gdl_stats_describe (get_private (parent)->stats)));
  return GST_DLPACK_DRAWER_GET_CLASS (parent)->sink_event (GST_DLPACK_DRAWER (parent), event);
}

static gboolean
answer_query (GstPad *pad, GstObject *parent, GstQuery *query)
{
  GdlDevice *device = get_device (parent);

  if (GST_QUERY_TYPE (query) == GST_QUERY_SCHEDULING) {
    gst_query_add_scheduling_mode (query, GST_PAD_MODE_PUSH);
    return TRUE;
  }
  return gdl_context_answer (GST_ELEMENT (parent), device, query) ||
         GST_DLPACK_DRAWER_GET_CLASS (parent)->query (GST_DLPACK_DRAWER (parent), pad, device,
                                                      query);
}

static void
release (GdlDrawer *drawer)
{
  g_clear_pointer (&drawer->transfer, gdl_transfer_free);
  g_clear_pointer (&drawer->counter, gdl_copy_counter_unref);
}

static gboolean
start (GstElement *element, GError **error)
{
  GstDLPackDrawerPrivate *self = get_private (element);
  g_autoptr (GdlSettings) settings = NULL;
  GdlDrawer *drawer = &self->drawer;

  g_atomic_int_set (&self->has_changed, FALSE);
  settings = copy_settings (element);
  if (!gdl_lenient_check_object (element, error))
    return FALSE;
  /* Again, because the property may have changed in READY. */
  if (!open_device (element, error))
    return FALSE;
  drawer->counter = gdl_copy_counter_new (element, gdl_settings_get_enum (settings, "zero-copy"));
  drawer->transfer = gdl_transfer_new (drawer->device, drawer->counter);
  self->failed = FALSE;
  GST_OBJECT_LOCK (element);
  gdl_stats_free (self->stats);
  self->stats = gdl_stats_new (drawer->counter);
  GST_OBJECT_UNLOCK (element);
  if (GST_DLPACK_DRAWER_GET_CLASS (element)->start (GST_DLPACK_DRAWER (element), error))
    return TRUE;
  release (drawer);
  return FALSE;
}

static GstStateChangeReturn
change_state (GstElement *element, GstStateChange transition)
{
  g_autoptr (GError) error = NULL;
  GstStateChangeReturn result;

  if ((transition == GST_STATE_CHANGE_NULL_TO_READY && !open_device (element, &error)) ||
      (transition == GST_STATE_CHANGE_READY_TO_PAUSED && !start (element, &error))) {
    gdl_report_error (element, error);
    return GST_STATE_CHANGE_FAILURE;
  }
  result = GST_ELEMENT_CLASS (gst_dlpack_drawer_parent_class)->change_state (element, transition);
  if (transition == GST_STATE_CHANGE_PAUSED_TO_READY) {
    GST_DLPACK_DRAWER_GET_CLASS (element)->stop (GST_DLPACK_DRAWER (element));
    release (&get_private (element)->drawer);
  } else if (transition == GST_STATE_CHANGE_READY_TO_NULL) {
    set_device (element, NULL);
  }
  return result;
}

static GstPad *
make_pad (GstElement *element, const gchar *name)
{
  GstPad *pad = gst_pad_new_from_template (gst_element_get_pad_template (element, name), name);

  gst_pad_set_query_function (pad, answer_query);
  return pad;
}

/* Here and not in init, where the class with the pad templates is not known yet. */
static void
constructed (GObject *object)
{
  GdlDrawer *drawer = &get_private (object)->drawer;

  G_OBJECT_CLASS (gst_dlpack_drawer_parent_class)->constructed (object);
  drawer->sinkpad = make_pad (GST_ELEMENT (object), "sink");
  drawer->srcpad = make_pad (GST_ELEMENT (object), "src");
  /* Caps that an application writes often lack a frame rate. */
  GST_PAD_SET_ACCEPT_INTERSECT (drawer->sinkpad);
  gst_pad_set_chain_function (drawer->sinkpad, chain);
  gdl_pad_set_event_function (drawer->sinkpad, sink_event, drawer->srcpad);
  gst_element_add_pad (GST_ELEMENT (object), drawer->sinkpad);
  gst_element_add_pad (GST_ELEMENT (object), drawer->srcpad);
}

static void
finalize (GObject *object)
{
  gdl_settings_free (get_private (object)->settings);
  gdl_stats_free (get_private (object)->stats);
  G_OBJECT_CLASS (gst_dlpack_drawer_parent_class)->finalize (object);
}

static void
gst_dlpack_drawer_init (GstDLPackDrawer *self)
{
  g_autoptr (GdlCopyCounter) nothing_copied = gdl_copy_counter_new (NULL, GDL_ZERO_COPY_PREFER);

  get_private (self)->settings = gdl_settings_new ();
  get_private (self)->stats = gdl_stats_new (nothing_copied);
}

/* Each class has its own copy of a setting's GParamSpec. */
static void
let_change_while_playing (GObjectClass *klass, const gchar *name)
{
  GParamSpec *spec = g_object_class_find_property (klass, name);

  spec->flags = (spec->flags & ~GST_PARAM_MUTABLE_READY) | GST_PARAM_MUTABLE_PLAYING;
}

static void
gst_dlpack_drawer_class_init (GstDLPackDrawerClass *klass)
{
  GObjectClass *object_class = G_OBJECT_CLASS (klass);

  object_class->constructed = constructed;
  object_class->finalize = finalize;
  object_class->set_property = set_property;
  object_class->get_property = get_property;
  GST_ELEMENT_CLASS (klass)->change_state = change_state;
  g_object_class_install_property (
      object_class, PROP_STATS,
      g_param_spec_boxed ("stats", NULL, "Frames and copies of the latest run", GST_TYPE_STRUCTURE,
                          G_PARAM_READABLE | G_PARAM_STATIC_STRINGS));
  gdl_settings_install (object_class, GDL_SETTINGS_DEVICE, PROP_FIRST_SETTING);
  let_change_while_playing (object_class, "device");
  let_change_while_playing (object_class, "zero-copy");
}
