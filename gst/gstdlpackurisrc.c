/* dlpackurisrc: a file or a URI to frames, decoded on the GPU without a copy where it can be.
 *
 *   gst-launch-1.0 dlpackurisrc uri=street.mp4 ! dlpackinfer model=yolo.onnx ! dlpackjson ! fdsink
 *
 * The element keeps the pad, the name and the counts. Reading is left to a GdlReader, of which it
 * makes a new one for each start.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "gstdlpackurisrc.h"

#include "common/report.h"
#include "device/context.h"
#include "model/settings.h"
#include "source/location.h"
#include "source/reader.h"

struct _GstDLPackUriSrc {
  GstBin parent;
  GstPad *src;

  /* Under the object lock. */
  gchar *uri;
  gchar *stream_name;
  guint surfaces;
  GdlSettings *settings;
  GdlDevice *device;
  GdlLedger *ledger;
  GdlReader *reader; /* the bin owns it */
  guint64 frames;
};

G_DEFINE_FINAL_TYPE (GstDLPackUriSrc, gst_dlpack_uri_src, GST_TYPE_BIN)
GST_ELEMENT_REGISTER_DEFINE (dlpackurisrc, "dlpackurisrc", GST_RANK_NONE, GST_TYPE_DLPACK_URI_SRC);

enum {
  PROP_URI = 1,
  PROP_STREAM_NAME,
  PROP_SURFACES,
  PROP_STATS,
  PROP_FIRST_SETTING,
};

static GstStaticPadTemplate src_template = GST_STATIC_PAD_TEMPLATE (
    "src", GST_PAD_SRC, GST_PAD_ALWAYS, GST_STATIC_CAPS (GDL_DECODED_CAPS));

static GstStructure *
make_stats (GstDLPackUriSrc *self)
{
  GST_OBJECT_LOCK (self);
  GstStructure *stats = gst_structure_new ("dlpack-stats", "frames", G_TYPE_UINT64, self->frames,
                                           "drops", G_TYPE_UINT64, (guint64)0, "decoder",
                                           G_TYPE_STRING, "none", "surfaces", G_TYPE_UINT, 0, NULL);
  g_autoptr (GdlLedger) ledger = gdl_ledger_ref (self->ledger);
  g_autoptr (GdlReader) reader = self->reader ? gst_object_ref (self->reader) : NULL;
  GST_OBJECT_UNLOCK (self);

  gdl_ledger_describe (ledger, stats);
  if (reader)
    gdl_reader_describe (reader, stats);
  return stats;
}

/* Call it with the object lock. */
static gchar *
get_stream_name (GstDLPackUriSrc *self)
{
  if (self->stream_name)
    return g_utf8_make_valid (self->stream_name, -1);
  return self->uri ? gdl_location_get_name (self->uri) : NULL;
}

static void
push_stream_name (GstDLPackUriSrc *self)
{
  GST_OBJECT_LOCK (self);
  g_autofree gchar *name = get_stream_name (self);
  GST_OBJECT_UNLOCK (self);

  GstStructure *fields = gst_structure_new ("dlpack-stream", "name", G_TYPE_STRING, name, NULL);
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

  GST_OBJECT_LOCK (self);
  self->frames++;
  GST_OBJECT_UNLOCK (self);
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

/* `cuda:N` where the elements downstream have settled on a GPU, and otherwise NULL. */
static gchar *
ask_downstream_for_device (GstDLPackUriSrc *self)
{
  g_autoptr (GstQuery) query = gst_query_new_context ("gst.cuda.context");
  GstContext *context = NULL;
  guint index;

  if (gst_pad_peer_query (self->src, query))
    gst_query_parse_context (query, &context);
  if (!context ||
      !gst_structure_get_uint (gst_context_get_structure (context), "cuda-device-id", &index))
    return NULL;
  return g_strdup_printf ("cuda:%u", index);
}

static gboolean
open_device (GstDLPackUriSrc *self, GError **error)
{
  GST_OBJECT_LOCK (self);
  g_autofree gchar *choice = g_strdup (gdl_settings_get_string (self->settings, "device"));
  self->device = NULL;
  GST_OBJECT_UNLOCK (self);

  g_autofree gchar *downstream =
      g_strcmp0 (choice, "auto") ? NULL : ask_downstream_for_device (self);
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
reset_counts (GstDLPackUriSrc *self)
{
  GST_OBJECT_LOCK (self);
  GdlZeroCopy policy = gdl_settings_get_enum (self->settings, "zero-copy");
  GST_OBJECT_UNLOCK (self);

  GdlLedger *ledger = gdl_ledger_new (GST_ELEMENT (self), policy);
  GST_OBJECT_LOCK (self);
  gdl_ledger_unref (self->ledger);
  self->ledger = ledger;
  self->frames = 0;
  GST_OBJECT_UNLOCK (self);
}

static gboolean
add_reader (GstDLPackUriSrc *self, GError **error)
{
  GST_OBJECT_LOCK (self);
  g_autofree gchar *uri = g_strdup (self->uri);
  GdlSourceOptions options = {
      .device = self->device, .ledger = self->ledger, .surfaces = self->surfaces};
  GST_OBJECT_UNLOCK (self);

  GdlReader *reader = gdl_reader_new (uri, &options, error);
  if (!reader)
    return FALSE;

  g_autoptr (GstPad) frames = gst_element_get_static_pad (GST_ELEMENT (reader), "src");
  gst_bin_add (GST_BIN (self), GST_ELEMENT (reader));
  gst_ghost_pad_set_target (GST_GHOST_PAD (self->src), frames);
  GST_OBJECT_LOCK (self);
  self->reader = reader;
  GST_OBJECT_UNLOCK (self);
  return TRUE;
}

static void
remove_reader (GstDLPackUriSrc *self)
{
  GST_OBJECT_LOCK (self);
  GstElement *reader = GST_ELEMENT (g_steal_pointer (&self->reader));
  GST_OBJECT_UNLOCK (self);

  if (!reader)
    return;
  gst_element_set_state (reader, GST_STATE_NULL);
  gst_ghost_pad_set_target (GST_GHOST_PAD (self->src), NULL);
  gst_bin_remove (GST_BIN (self), reader);
}

static GstStateChangeReturn
gst_dlpack_uri_src_change_state (GstElement *element, GstStateChange transition)
{
  GstDLPackUriSrc *self = GST_DLPACK_URI_SRC (element);
  gboolean starting = transition == GST_STATE_CHANGE_READY_TO_PAUSED;
  g_autoptr (GError) error = NULL;

  if (starting)
    reset_counts (self);
  /* The context is offered early for stock elements, and again since `device` may have changed. */
  if (((starting || transition == GST_STATE_CHANGE_NULL_TO_READY) && !open_device (self, &error)) ||
      (starting && !add_reader (self, &error))) {
    gdl_report_error (element, error);
    return GST_STATE_CHANGE_FAILURE;
  }

  GstStateChangeReturn result =
      GST_ELEMENT_CLASS (gst_dlpack_uri_src_parent_class)->change_state (element, transition);
  if (GST_STATE_TRANSITION_NEXT (transition) <= GST_STATE_READY ||
      (starting && result == GST_STATE_CHANGE_FAILURE))
    remove_reader (self);
  return result;
}

/* A reader's error is posted as this element's, the one that users named. */
static void
gst_dlpack_uri_src_handle_message (GstBin *bin, GstMessage *message)
{
  g_autoptr (GError) error = NULL;

  if (GST_MESSAGE_TYPE (message) != GST_MESSAGE_ERROR) {
    GST_BIN_CLASS (gst_dlpack_uri_src_parent_class)->handle_message (bin, message);
    return;
  }
  gst_message_parse_error (message, &error, NULL);
  gst_message_unref (message);
  gdl_report_error (GST_ELEMENT (bin), error);
}

static void
gst_dlpack_uri_src_set_property (GObject *object, guint id, const GValue *value, GParamSpec *spec)
{
  GstDLPackUriSrc *self = GST_DLPACK_URI_SRC (object);

  GST_OBJECT_LOCK (self);
  switch (id) {
    case PROP_URI:
      g_free (self->uri);
      self->uri = g_value_dup_string (value);
      break;
    case PROP_STREAM_NAME:
      g_free (self->stream_name);
      self->stream_name = g_value_dup_string (value);
      break;
    case PROP_SURFACES:
      self->surfaces = g_value_get_uint (value);
      break;
    default:
      gdl_settings_set_value (self->settings, spec->name, value);
  }
  GST_OBJECT_UNLOCK (self);
}

static void
gst_dlpack_uri_src_get_property (GObject *object, guint id, GValue *value, GParamSpec *spec)
{
  GstDLPackUriSrc *self = GST_DLPACK_URI_SRC (object);

  if (id == PROP_STATS) {
    g_value_take_boxed (value, make_stats (self));
    return;
  }
  GST_OBJECT_LOCK (self);
  switch (id) {
    case PROP_URI:
      g_value_set_string (value, self->uri);
      break;
    case PROP_STREAM_NAME:
      g_value_take_string (value, get_stream_name (self));
      break;
    case PROP_SURFACES:
      g_value_set_uint (value, self->surfaces);
      break;
    default:
      gdl_settings_get_value (self->settings, spec->name, value);
  }
  GST_OBJECT_UNLOCK (self);
}

static void
gst_dlpack_uri_src_finalize (GObject *object)
{
  GstDLPackUriSrc *self = GST_DLPACK_URI_SRC (object);

  g_free (self->uri);
  g_free (self->stream_name);
  gdl_settings_free (self->settings);
  gdl_ledger_unref (self->ledger);
  G_OBJECT_CLASS (gst_dlpack_uri_src_parent_class)->finalize (object);
}

static void
install_properties (GObjectClass *klass)
{
  const GParamFlags flags = G_PARAM_READWRITE | G_PARAM_STATIC_STRINGS | GST_PARAM_MUTABLE_READY;

  g_object_class_install_property (
      klass, PROP_URI,
      g_param_spec_string ("uri", "URI", "The path or the URI of a video or a picture", NULL,
                           flags));
  g_object_class_install_property (
      klass, PROP_STREAM_NAME,
      g_param_spec_string ("stream-name", "Stream name",
                           "The stream's name in results (default: uri, without any password)",
                           NULL, flags));
  g_object_class_install_property (
      klass, PROP_SURFACES,
      g_param_spec_uint ("surfaces", "Surfaces",
                         "The hardware decoder's output surfaces: two more than the frames that "
                         "downstream holds at once (0: automatic)",
                         0, GDL_MAX_SURFACES, 0, flags));
  g_object_class_install_property (
      klass, PROP_STATS,
      g_param_spec_boxed ("stats", "Statistics", "Frames, copies, the decoder and its surfaces",
                          GST_TYPE_STRUCTURE, G_PARAM_READABLE | G_PARAM_STATIC_STRINGS));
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
      "Decodes a video or a picture, on the GPU without a copy where it can", "gst-dlpack");
}

static void
gst_dlpack_uri_src_init (GstDLPackUriSrc *self)
{
  self->settings = gdl_settings_new ();
  self->ledger = gdl_ledger_new (NULL, GDL_ZERO_COPY_PREFER);
  self->src = gst_ghost_pad_new_no_target_from_template (
      "src", gst_element_get_pad_template (GST_ELEMENT (self), "src"));
  gst_pad_set_query_function (self->src, answer_query);

  g_autoptr (GstPad) inside = GST_PAD (gst_proxy_pad_get_internal (GST_PROXY_PAD (self->src)));
  gst_pad_set_event_function (inside, forward_event);
  gst_pad_set_chain_function (inside, forward_frame);
  gst_element_add_pad (GST_ELEMENT (self), self->src);

  /* It is a source, for EOS sent to the pipeline, even while it has no reader. */
  gst_bin_set_suppressed_flags (GST_BIN (self), GST_ELEMENT_FLAG_SOURCE | GST_ELEMENT_FLAG_SINK);
  GST_OBJECT_FLAG_SET (self, GST_ELEMENT_FLAG_SOURCE);
}
