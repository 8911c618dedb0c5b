/* dlpackurisrc: a file or a camera to frames, decoded on the GPU without a copy where it can be.
 *
 *   gst-launch-1.0 dlpackurisrc uri=street.mp4 ! dlpackinfer model=yolo.onnx ! dlpackjson ! fdsink
 *
 * The element keeps the pad and the properties. Reading is left to a GdlFileSrc; for a camera to a
 * GdlLiveSrc; and for any other stream that has an end to a GdlOnDemandSrc. Each start makes a new
 * one.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/gstdlpackurisrc.h"

#include "base/fields.h"
#include "base/negotiation.h"
#include "common/events.h"
#include "common/param-spec.h"
#include "common/property.h"
#include "common/report.h"
#include "config/settings.h"
#include "device/device.h"
#include "urisrc/location.h"
#include "urisrc/protocol.h"
#include "urisrc/readers.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackurisrc", "Files and cameras")

struct _GstDLPackUriSrc {
  GstBin parent;
  GstPad *src;

  GstElement *reader; /* under the state lock; the bin owns it */

  /* Under the object lock. `source` changes only while there is no reader. */
  gchar *uri;
  gchar *stream_name;
  GdlSourceOptions options;
  GdlSettings *settings;
  GdlDevice *device;
  GdlSource *source;
};

G_DEFINE_FINAL_TYPE (GstDLPackUriSrc, gst_dlpack_uri_src, GST_TYPE_BIN)
GST_ELEMENT_REGISTER_DEFINE (dlpackurisrc, "dlpackurisrc", GST_RANK_NONE, GST_TYPE_DLPACK_URI_SRC);

enum {
  PROP_URI = 1,
  PROP_STREAM_NAME,
  PROP_STATS,
  PROP_FIRST_SETTING,
};

static GstStaticPadTemplate src_template =
    GST_STATIC_PAD_TEMPLATE ("src", GST_PAD_SRC, GST_PAD_ALWAYS, GST_STATIC_CAPS (GDL_VIDEO_CAPS));

static GstStructure *
make_stats (GstDLPackUriSrc *self)
{
  GST_OBJECT_LOCK (self);
  g_autoptr (GdlSource) source = gdl_source_ref (self->source);
  GST_OBJECT_UNLOCK (self);

  return gdl_source_describe (source);
}

static void
push_stream_name (GstDLPackUriSrc *self)
{
  GstStructure *fields =
      gst_structure_new ("dlpack-stream", "name", G_TYPE_STRING, self->source->stream_name, NULL);

  gst_pad_push_event (self->src, gst_event_new_custom (GST_EVENT_CUSTOM_DOWNSTREAM_STICKY, fields));
}

/* This and the next are the functions of the pad inside @ghost, which all output passes. */
static gboolean
forward_event (GstPad *pad, GstObject *ghost, GstEvent *event)
{
  GstDLPackUriSrc *self = GST_DLPACK_URI_SRC (GST_OBJECT_PARENT (ghost));
  GstEventType type = GST_EVENT_TYPE (event);

  if (type == GST_EVENT_EOS)
    gst_element_post_message (GST_ELEMENT (self),
                              gst_message_new_element (GST_OBJECT (self), make_stats (self)));

  gboolean pushed = gst_pad_push_event (self->src, event);
  if (type == GST_EVENT_SEGMENT)
    push_stream_name (self);
  return pushed;
}

static GstFlowReturn
forward_frame (GstPad *pad, GstObject *ghost, GstBuffer *frame)
{
  GstDLPackUriSrc *self = GST_DLPACK_URI_SRC (GST_OBJECT_PARENT (ghost));

  self->source->frames++;
  return gst_pad_push (self->src, frame);
}

static gboolean
answer_query (GstPad *pad, GstObject *parent, GstQuery *query)
{
  GstDLPackUriSrc *self = GST_DLPACK_URI_SRC (parent);

  GST_OBJECT_LOCK (self);
  GdlDevice *device = self->device;
  GST_OBJECT_UNLOCK (self);
  return gdl_context_answer (GST_ELEMENT (self), device, query) ||
         gst_pad_query_default (pad, parent, query);
}

static gboolean
open_device (GstDLPackUriSrc *self, GError **error)
{
  GST_OBJECT_LOCK (self);
  g_autofree gchar *choice = g_strdup (gdl_settings_get_string (self->settings, "device"));
  self->device = NULL;
  GST_OBJECT_UNLOCK (self);

  const gint gpu = g_strcmp0 (choice, "auto") ? -1 : gdl_pad_get_peer_gpu (self->src);
  g_autofree gchar *downstream = gpu >= 0 ? g_strdup_printf ("cuda:%d", gpu) : NULL;
  g_autofree gchar *reason = NULL;
  GdlDevice *device = gdl_device_choose (downstream ? downstream : choice, &reason, error);
  if (!device)
    return FALSE;
  GST_INFO_OBJECT (self, "decoding for %s. %s", gdl_device_get_name (device), reason ? reason : "");

  GST_OBJECT_LOCK (self);
  self->device = device;
  GST_OBJECT_UNLOCK (self);
  gdl_context_offer (GST_ELEMENT (self), device);
  return TRUE;
}

static void
renew_source (GstDLPackUriSrc *self)
{
  GST_OBJECT_LOCK (self);
  g_autofree gchar *uri = g_strdup (self->uri);
  g_autofree gchar *stream_name = g_strdup (self->stream_name);
  const GdlSourceOptions options = self->options;
  const GdlZeroCopy policy = gdl_settings_get_enum (self->settings, "zero-copy");
  GST_OBJECT_UNLOCK (self);

  GdlSource *source = gdl_source_new (GST_ELEMENT (self), uri, stream_name, &options, policy);
  GST_OBJECT_LOCK (self);
  source->device = self->device;
  source->max_lateness = self->options.max_lateness;
  gdl_source_unref (self->source);
  self->source = source;
  GST_OBJECT_UNLOCK (self);
}

/* For what GStreamer's own sources read. */
static GstElement *
make_stream_reader (GdlSource *source, GError **error)
{
  const gchar *unheeded = gdl_source_options_find_for_files (&source->options);
  g_autoptr (GstElement) source_element = gdl_location_open (source->location, error);

  if (!source_element)
    return NULL;
  if (unheeded) {
    g_propagate_error (
        error,
        gdl_source_make_error (
            source, "`%s` is for files, and this is a camera or a stream. Remove it.", unheeded));
    return NULL;
  }
  source->is_live |= gdl_protocol_is_live (source->location, source_element, source->options.live);
  GST_INFO_OBJECT (source->element,
                   "'%s' is no file for libavformat, so GStreamer's %s reads it %s", source->name,
                   GST_OBJECT_NAME (gst_element_get_factory (source_element)),
                   source->is_live ? "live" : "to its end");
  return source->is_live ? gdl_live_src_new (source) : gdl_on_demand_src_new (source, error);
}

static GstElement *
make_reader (GdlSource *source, GError **error)
{
  const gdouble timeout = source->options.stall_timeout + GDL_HANDSHAKE_SECONDS;
  GError *failure = NULL;
  GdlInput *input = NULL;

  if (gdl_protocol_may_be_file (source->location, source->options.live) &&
      !(input = gdl_location_take_descriptor (source->location)))
    input = gdl_location_make_input (source->location, timeout, &failure);
  if (failure) {
    g_propagate_error (error, failure);
    return NULL;
  }
  return input ? gdl_file_src_new (source, input) : make_stream_reader (source, error);
}

static void
add_reader (GstDLPackUriSrc *self, GstElement *reader)
{
  g_autoptr (GstPad) frames = gst_element_get_static_pad (reader, "src");
  g_autoptr (GstPad) inside = GST_PAD (gst_proxy_pad_get_internal (GST_PROXY_PAD (self->src)));

  self->reader = reader;
  gst_bin_add (GST_BIN (self), reader);
  gst_pad_link_full (frames, inside, GST_PAD_LINK_CHECK_NOTHING);
}

static void
remove_reader (GstDLPackUriSrc *self)
{
  GstElement *reader = g_steal_pointer (&self->reader);

  if (!reader)
    return;
  gst_element_set_state (reader, GST_STATE_NULL);
  gst_bin_remove (GST_BIN (self), reader);
}

/* For a source that failed as it started. Its branch ends, from the thread of a fakesrc. */
static gboolean
skip_source (GstDLPackUriSrc *self)
{
  if (self->source->options.on_error != GDL_ON_ERROR_SKIP)
    return FALSE;
  add_reader (self, gst_element_factory_make_full ("fakesrc", "num-buffers", 0, "format",
                                                   GST_FORMAT_TIME, NULL));
  return TRUE;
}

static gboolean
check_properties (GstDLPackUriSrc *self, GError **error)
{
  GST_OBJECT_LOCK (self);
  const GdlSourceOptions options = self->options;
  GST_OBJECT_UNLOCK (self);

  return gdl_object_check_numbers (self, error) && gdl_source_options_check (&options, error);
}

/* @reader is NULL where making it gave @error. Returns whether the element can go on. */
static gboolean
use_reader (GstDLPackUriSrc *self, GstElement *reader, const GError *error)
{
  if (reader)
    add_reader (self, reader);
  else
    gdl_source_fail (self->source, error);
  return reader || skip_source (self);
}

static GstStateChangeReturn
gst_dlpack_uri_src_change_state (GstElement *element, GstStateChange transition)
{
  GstElementClass *parent_class = GST_ELEMENT_CLASS (gst_dlpack_uri_src_parent_class);
  GstDLPackUriSrc *self = GST_DLPACK_URI_SRC (element);
  gboolean starting = transition == GST_STATE_CHANGE_READY_TO_PAUSED;
  g_autoptr (GError) error = NULL;

  /* These are errors whatever `on-error` says: the fault is not the source's. The context is
   * offered early for stock elements, and again since `device` may have changed. */
  if ((starting && !check_properties (self, &error)) ||
      ((starting || transition == GST_STATE_CHANGE_NULL_TO_READY) && !open_device (self, &error))) {
    gdl_report_error (element, error);
    return GST_STATE_CHANGE_FAILURE;
  }
  if (starting) {
    renew_source (self);
    GstElement *reader = make_reader (self->source, &error);
    if (!use_reader (self, reader, error))
      return GST_STATE_CHANGE_FAILURE;
  }

  GstStateChangeReturn result = parent_class->change_state (element, transition);
  if (starting && result == GST_STATE_CHANGE_FAILURE) {
    remove_reader (self);
    if (self->source->state == GDL_SOURCE_FAILED && skip_source (self))
      result = parent_class->change_state (element, transition);
  } else if (GST_STATE_TRANSITION_NEXT (transition) <= GST_STATE_READY) {
    remove_reader (self);
    gdl_source_set_state (self->source, GDL_SOURCE_STOPPED, NULL);
  }
  return result;
}

/* Takes @data, the message of a reader that is not the right one. The element may have stopped
 * since. */
static void
replace_reader (GstObject *object, gpointer data)
{
  GstDLPackUriSrc *self = GST_DLPACK_URI_SRC (object);
  g_autoptr (GstMessage) message = data;
  g_autoptr (GError) error = NULL;
  GstElement *reader;

  GST_STATE_LOCK (self);
  if (self->reader &&
      gst_object_has_as_ancestor (GST_MESSAGE_SRC (message), GST_OBJECT (self->reader))) {
    remove_reader (self);
    self->source->is_live = gst_message_has_name (message, GDL_TURNS_OUT_LIVE);
    reader = make_stream_reader (self->source, &error);
    if (use_reader (self, reader, error))
      gst_element_sync_state_with_parent (self->reader);
  }
  GST_STATE_UNLOCK (self);
}

static void
gst_dlpack_uri_src_handle_message (GstBin *bin, GstMessage *message)
{
  if (gst_message_has_name (message, GDL_TURNS_OUT_LIVE) ||
      gst_message_has_name (message, GDL_TURNS_OUT_NO_FILE))
    gst_object_call_async (GST_OBJECT (bin), replace_reader, message);
  else
    GST_BIN_CLASS (gst_dlpack_uri_src_parent_class)->handle_message (bin, message);
}

static void
gst_dlpack_uri_src_set_property (GObject *object, guint id, const GValue *value, GParamSpec *spec)
{
  GstDLPackUriSrc *self = GST_DLPACK_URI_SRC (object);

  if (!gdl_property_accept (GST_ELEMENT (self), spec, value))
    return;
  if (gdl_param_spec_is_field (spec))
    gdl_field_store (object, id, value);
  GST_OBJECT_LOCK (self);
  if (id == PROP_URI)
    g_set_str (&self->uri, g_value_get_string (value));
  else if (id == PROP_STREAM_NAME)
    g_set_str (&self->stream_name, g_value_get_string (value));
  else if (!gdl_param_spec_is_field (spec))
    gdl_settings_set_value (self->settings, spec->name, value);
  self->source->max_lateness = self->options.max_lateness;
  GST_OBJECT_UNLOCK (self);
}

/* `uri` is read without its secrets, since graph dumps and notifications print every property. */
static void
gst_dlpack_uri_src_get_property (GObject *object, guint id, GValue *value, GParamSpec *spec)
{
  GstDLPackUriSrc *self = GST_DLPACK_URI_SRC (object);

  if (gdl_param_spec_is_field (spec)) {
    gdl_field_get (object, id, value, spec);
    return;
  }
  if (id == PROP_STATS) {
    g_value_take_boxed (value, make_stats (self));
    return;
  }
  GST_OBJECT_LOCK (self);
  if (id == PROP_STREAM_NAME && self->stream_name)
    g_value_take_string (value, g_utf8_make_valid (self->stream_name, -1));
  else if (id == PROP_URI || id == PROP_STREAM_NAME)
    g_value_take_string (value, self->uri ? gdl_location_get_name (self->uri) : NULL);
  else
    gdl_settings_get_value (self->settings, spec->name, value);
  GST_OBJECT_UNLOCK (self);
}

static void
gst_dlpack_uri_src_finalize (GObject *object)
{
  GstDLPackUriSrc *self = GST_DLPACK_URI_SRC (object);

  g_free (self->uri);
  g_free (self->stream_name);
  gdl_settings_free (self->settings);
  gdl_source_unref (self->source);
  G_OBJECT_CLASS (gst_dlpack_uri_src_parent_class)->finalize (object);
}

static void
install_properties (GObjectClass *klass)
{
  g_object_class_install_property (
      klass, PROP_URI,
      g_param_spec_string ("uri", "URI", "The path or the URI of a video, a picture or a camera",
                           NULL, GDL_PARAM_READY));
  g_object_class_install_property (
      klass, PROP_STREAM_NAME,
      g_param_spec_string ("stream-name", "Stream name",
                           "The stream's name in results; by default `uri`, without its secrets",
                           NULL, GDL_PARAM_READY));
  g_object_class_install_property (
      klass, PROP_STATS,
      g_param_spec_boxed ("stats", "Statistics", "The state, frames, copies and the decoder",
                          GST_TYPE_STRUCTURE, G_PARAM_READABLE | G_PARAM_STATIC_STRINGS));
  gdl_source_options_install (klass, offsetof (GstDLPackUriSrc, options));
  gdl_settings_install (klass, GDL_SETTINGS_DEVICE, PROP_FIRST_SETTING);
}

static void
gst_dlpack_uri_src_class_init (GstDLPackUriSrcClass *klass)
{
  GObjectClass *object_class = G_OBJECT_CLASS (klass);
  GstElementClass *element_class = GST_ELEMENT_CLASS (klass);

  object_class->set_property = gst_dlpack_uri_src_set_property;
  object_class->get_property = gst_dlpack_uri_src_get_property;
  object_class->finalize = gst_dlpack_uri_src_finalize;
  install_properties (object_class);

  element_class->change_state = gst_dlpack_uri_src_change_state;
  GST_BIN_CLASS (klass)->handle_message = gst_dlpack_uri_src_handle_message;
  gst_element_class_add_static_pad_template (element_class, &src_template);
  gst_element_class_set_static_metadata (
      element_class, "DLPack URI source", "Source/Video",
      "Decodes a file or a camera, on the GPU without a copy where it can",
      "The gst-dlpack authors");
}

static void
gst_dlpack_uri_src_init (GstDLPackUriSrc *self)
{
  self->settings = gdl_settings_new ();
  self->source = gdl_source_new (NULL, NULL, NULL, &(GdlSourceOptions){0}, GDL_ZERO_COPY_PREFER);
  self->src = gst_ghost_pad_new_no_target_from_template (
      "src", gst_element_get_pad_template (GST_ELEMENT (self), "src"));
  gst_pad_set_query_function (self->src, answer_query);

  g_autoptr (GstPad) inside = GST_PAD (gst_proxy_pad_get_internal (GST_PROXY_PAD (self->src)));
  gdl_pad_set_event_function (inside, forward_event, self->src);
  gst_pad_set_chain_function (inside, forward_frame);
  gst_element_add_pad (GST_ELEMENT (self), self->src);

  /* It is a source, for EOS sent to the pipeline, even while it has no reader. */
  gst_bin_set_suppressed_flags (GST_BIN (self), GST_ELEMENT_FLAG_SOURCE | GST_ELEMENT_FLAG_SINK);
  GST_OBJECT_FLAG_SET (self, GST_ELEMENT_FLAG_SOURCE);
}
