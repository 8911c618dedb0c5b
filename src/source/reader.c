/* One attempt at reading a source: source ! parsebin ! decoder, in the demuxer's one thread.
 *
 * decodebin3 would add a queue and a thread for each stream, and lets a decoder settle its memory
 * and its surfaces before it is linked. Here the decoder is linked before it sees any caps.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "source/reader.h"

#include "common/report.h"
#include "source/location.h"

#include <gst/pbutils/pbutils.h>

struct _GdlReader {
  GstBin parent;

  /* Constant once it is built. */
  GdlSourceOptions options;
  gchar *location;
  gchar *name;
  GstElement *source;
  GstPad *src;

  /* Set by streaming threads, under the object lock. */
  GstPad *video;         /* parsebin's pad for the first video stream */
  GdlDecodeBin *decoder; /* the bin owns it */

  /* Atomic. */
  gboolean failed;
  gboolean may_end;  /* a frame or a seek has passed, so EOS is no surprise */
  gboolean draining; /* the EOS that comes is only the old decoder's */
};

G_DEFINE_FINAL_TYPE (GdlReader, gdl_reader, GST_TYPE_BIN)

static void
report (GdlReader *self, const GError *error)
{
  if (g_atomic_int_compare_and_exchange (&self->failed, FALSE, TRUE))
    gdl_report_error (GST_ELEMENT (self), error);
}

static void
report_unusable (GdlReader *self, const gchar *cause_and_remedy)
{
  g_autoptr (GError) error = g_error_new (GST_DLPACK_ERROR, GST_DLPACK_ERROR_UNSUPPORTED,
                                          "Cannot read '%s': %s", self->name, cause_and_remedy);

  report (self, error);
}

static gboolean
has_video (GdlReader *self)
{
  GST_OBJECT_LOCK (self);
  gboolean found = self->video != NULL;
  GST_OBJECT_UNLOCK (self);
  return found;
}

static GdlDecodeBin *
ref_decoder (GdlReader *self)
{
  GST_OBJECT_LOCK (self);
  GdlDecodeBin *decoder = self->decoder ? gst_object_ref (self->decoder) : NULL;
  GST_OBJECT_UNLOCK (self);
  return decoder;
}

static void
set_decoder (GdlReader *self, GdlDecodeBin *decoder)
{
  GST_OBJECT_LOCK (self);
  self->decoder = decoder;
  GST_OBJECT_UNLOCK (self);
}

static void
remove_decoder (GdlReader *self, GdlDecodeBin *decoder)
{
  g_autoptr (GstPad) sink = gst_element_get_static_pad (GST_ELEMENT (decoder), "sink");

  g_atomic_int_set (&self->draining, TRUE);
  gst_pad_send_event (sink, gst_event_new_eos ());
  g_atomic_int_set (&self->draining, FALSE);

  set_decoder (self, NULL);
  gst_element_set_locked_state (GST_ELEMENT (decoder), TRUE);
  gst_element_set_state (GST_ELEMENT (decoder), GST_STATE_NULL);
  gst_bin_remove (GST_BIN (self), GST_ELEMENT (decoder));
}

static void
add_decoder (GdlReader *self, GstPad *video, GstCaps *caps)
{
  g_autoptr (GError) error = NULL;
  GdlDecodeBin *decoder = gdl_decode_bin_new (&self->options, self->name, caps, self->src, &error);

  if (!decoder) {
    report (self, error);
    return;
  }

  g_autoptr (GstPad) sink = gst_element_get_static_pad (GST_ELEMENT (decoder), "sink");
  g_autoptr (GstPad) src = gst_element_get_static_pad (GST_ELEMENT (decoder), "src");
  gst_bin_add (GST_BIN (self), GST_ELEMENT (decoder));
  set_decoder (self, decoder);
  gst_ghost_pad_set_target (GST_GHOST_PAD (self->src), src);
  if (gst_element_sync_state_with_parent (GST_ELEMENT (decoder)))
    gst_pad_link_full (video, sink, GST_PAD_LINK_CHECK_NOTHING);
  else
    report_unusable (self, "its decoder did not start. Try device=cpu.");
}

/* The decoder is chosen to suit the stream, so the parser must not be limited by the present one.
 */
static GstPadProbeReturn
accept_any_caps (GstPad *pad, GstPadProbeInfo *info, gpointer unused)
{
  GstQuery *query = GST_PAD_PROBE_INFO_QUERY (info);
  GstCaps *filter;

  switch (GST_QUERY_TYPE (query)) {
    case GST_QUERY_ACCEPT_CAPS:
      gst_query_set_accept_caps_result (query, TRUE);
      return GST_PAD_PROBE_HANDLED;
    case GST_QUERY_CAPS:
      gst_query_parse_caps (query, &filter);
      gst_query_set_caps_result (query, filter ? filter : GST_CAPS_ANY);
      return GST_PAD_PROBE_HANDLED;
    default:
      return GST_PAD_PROBE_OK;
  }
}

static void
suit_decoder (GdlReader *self, GstPad *video, GstCaps *caps)
{
  g_autoptr (GdlDecodeBin) decoder = ref_decoder (self);

  if (g_atomic_int_get (&self->failed) || (decoder && gdl_decode_bin_accepts (decoder, caps)))
    return;
  if (decoder)
    remove_decoder (self, decoder);
  add_decoder (self, video, caps);
}

static GstPadProbeReturn
watch_video (GstPad *pad, GstPadProbeInfo *info, gpointer user_data)
{
  GdlReader *self = user_data;
  GstEventType type = GST_IS_EVENT (info->data) ? GST_EVENT_TYPE (info->data) : GST_EVENT_UNKNOWN;

  if (type == GST_EVENT_CAPS) {
    GstCaps *caps;

    gst_event_parse_caps (info->data, &caps);
    suit_decoder (self, pad, caps);
  } else if (type == GST_EVENT_EOS && !gst_pad_is_linked (pad)) {
    report_unusable (self, "its video stream is empty. Copy or record it again.");
  } else if (!GST_IS_EVENT (info->data) && !gst_pad_is_linked (pad)) {
    /* The caps went by before the pad was exposed. */
    g_autoptr (GstCaps) caps = gst_pad_get_current_caps (pad);

    if (caps)
      suit_decoder (self, pad, caps);
  }
  return GST_PAD_PROBE_OK;
}

/* Other streams stay unlinked. Until the video has appeared, which in FLV can be late, their data
 * is dropped instead: a demuxer gives up when all of its pads are unlinked. */
static GstPadProbeReturn
watch_other_stream (GstPad *pad, GstPadProbeInfo *info, gpointer user_data)
{
  GdlReader *self = user_data;

  if (has_video (self))
    return GST_PAD_PROBE_REMOVE;
  if (!GST_IS_EVENT (info->data))
    return GST_PAD_PROBE_DROP;
  if (GST_EVENT_TYPE (info->data) == GST_EVENT_EOS)
    report_unusable (self, "it has no video stream. Set `uri` to a video or a picture.");
  return GST_PAD_PROBE_OK;
}

static void
on_pad_added (GstElement *parsebin, GstPad *pad, GdlReader *self)
{
  GST_OBJECT_LOCK (self);
  gboolean is_video = pad == self->video;
  GST_OBJECT_UNLOCK (self);

  if (is_video) {
    gst_pad_add_probe (pad, GST_PAD_PROBE_TYPE_QUERY_DOWNSTREAM | GST_PAD_PROBE_TYPE_PUSH,
                       accept_any_caps, NULL, NULL);
    gst_pad_add_probe (pad, GST_PAD_PROBE_TYPE_DATA_DOWNSTREAM, watch_video, self, NULL);
  } else {
    gst_pad_add_probe (pad, GST_PAD_PROBE_TYPE_DATA_DOWNSTREAM, watch_other_stream, self, NULL);
  }
}

static gboolean
can_be_demuxed (GstCaps *caps)
{
  GList *all = gst_element_factory_list_get_elements (
      GST_ELEMENT_FACTORY_TYPE_DEMUXER | GST_ELEMENT_FACTORY_TYPE_DEPAYLOADER, GST_RANK_MARGINAL);
  GList *able = gst_element_factory_list_filter (all, caps, GST_PAD_SINK, TRUE);
  gboolean found = able != NULL;

  gst_plugin_feature_list_free (able);
  gst_plugin_feature_list_free (all);
  return found;
}

/* Streams are offered in the file's order, each on the pad that parsebin will expose for it. Only
 * the first video stream is even parsed. */
static gboolean
on_autoplug_continue (GstElement *parsebin, GstPad *pad, GstCaps *caps, GdlReader *self)
{
  const gchar *type = gst_structure_get_name (gst_caps_get_structure (caps, 0));

  if (can_be_demuxed (caps))
    return TRUE;
  if (gst_pb_utils_get_caps_description_flags (caps) &
      GST_PBUTILS_CAPS_DESCRIPTION_FLAG_CONTAINER) {
    g_autofree gchar *text = g_strdup_printf (
        "no demuxer is installed for %s. Install gst-plugins-good and gst-plugins-bad.", type);
    report_unusable (self, text);
    return FALSE;
  }
  if (!g_str_has_prefix (type, "video/") && !g_str_has_prefix (type, "image/"))
    return FALSE;

  GST_OBJECT_LOCK (self);
  if (!self->video)
    self->video = gst_object_ref (pad);
  gboolean is_first = pad == self->video;
  GST_OBJECT_UNLOCK (self);
  return is_first;
}

static GstPadProbeReturn
watch_output (GstPad *pad, GstPadProbeInfo *info, gpointer user_data)
{
  GdlReader *self = user_data;

  if (!GST_IS_EVENT (info->data) || GST_EVENT_TYPE (info->data) == GST_EVENT_SEEK) {
    g_atomic_int_set (&self->may_end, TRUE);
  } else if (GST_EVENT_TYPE (info->data) == GST_EVENT_EOS) {
    if (g_atomic_int_get (&self->draining))
      return GST_PAD_PROBE_DROP;
    if (!g_atomic_int_get (&self->may_end))
      report_unusable (self,
                       "no frame of it could be decoded. It may be damaged or cut short: copy "
                       "or record it again.");
  }
  return GST_PAD_PROBE_OK;
}

/* What stopped the stream, where @message is the "Internal data stream error" that follows. */
static GstFlowReturn
get_flow_return (GstMessage *message)
{
  const GstStructure *details = NULL;
  gint flow = GST_FLOW_OK;

  gst_message_parse_error_details (message, &details);
  if (details)
    gst_structure_get_int (details, "flow-return", &flow);
  return flow;
}

static gchar *
explain_error (GdlReader *self, GstMessage *message, const GError *error)
{
  GstFlowReturn flow = get_flow_return (message);
  g_autoptr (GdlDecodeBin) decoder = ref_decoder (self);

  if (flow == GST_FLOW_NOT_LINKED && decoder)
    return g_strdup ("nothing takes its frames. Link dlpackurisrc to an element.");
  if (flow == GST_FLOW_NOT_NEGOTIATED && decoder)
    return g_strdup ("its frames could not be negotiated. Remove any caps after dlpackurisrc that "
                     "ask for a size, a rate or a kind of memory, or try device=cpu.");
  if (!has_video (self) &&
      (g_error_matches (error, GST_STREAM_ERROR, GST_STREAM_ERROR_TYPE_NOT_FOUND) ||
       g_error_matches (error, GST_STREAM_ERROR, GST_STREAM_ERROR_WRONG_TYPE)))
    return g_strdup ("it is not a video or a picture in any known format. Check `uri`.");

  /* Elements quote the URI, password and all. */
  g_autoptr (GString) cause = g_string_new (error->message);
  if (!g_str_equal (self->location, self->name))
    g_string_replace (cause, self->location, self->name, 0);
  if (g_str_has_suffix (cause->str, "."))
    g_string_truncate (cause, cause->len - 1);
  if (error->domain == GST_RESOURCE_ERROR && GST_MESSAGE_SRC (message) == GST_OBJECT (self->source))
    return g_strdup_printf ("%s. Check `uri`, and that the source can be reached.", cause->str);
  return g_strdup_printf ("%s. It may be damaged or cut short: copy or record it again%s.",
                          cause->str,
                          decoder && gdl_device_is_cuda (self->options.device)
                              ? ". If it is sound, the GPU may be out of memory: try device=cpu"
                              : "");
}

static void
handle_error (GdlReader *self, GstMessage *message)
{
  g_autoptr (GError) error = NULL;

  gst_message_parse_error (message, &error, NULL);
  if (GDL_IS_DECODE_BIN (GST_MESSAGE_SRC (message))) {
    report (self, error);
  } else if (gst_pad_get_last_flow_return (self->src) == GST_FLOW_ERROR) {
    /* An element downstream has failed, and has said why. */
    g_atomic_int_set (&self->failed, TRUE);
  } else {
    g_autofree gchar *text = explain_error (self, message, error);
    report_unusable (self, text);
  }
}

static void
gdl_reader_handle_message (GstBin *bin, GstMessage *message)
{
  if (GST_MESSAGE_TYPE (message) == GST_MESSAGE_ERROR) {
    handle_error (GDL_READER (bin), message);
    gst_message_unref (message);
  } else {
    GST_BIN_CLASS (gdl_reader_parent_class)->handle_message (bin, message);
  }
}

/* parsebin discards the errors of an element that it is still trying out, and keeps its state
 * locked meanwhile. A demuxer's thread can fail that early, and nothing else would ever happen. */
static GstBusSyncReply
rescue_early_error (GstBus *bus, GstMessage *message, gpointer parsebin)
{
  GstObject *sender = GST_MESSAGE_SRC (message);

  if (GST_MESSAGE_TYPE (message) == GST_MESSAGE_ERROR && GST_IS_ELEMENT (sender) &&
      gst_element_is_locked_state (GST_ELEMENT (sender))) {
    g_autoptr (GstObject) self = gst_object_get_parent (parsebin);

    if (self && GST_STATE_TARGET (parsebin) >= GST_STATE_PAUSED)
      handle_error (GDL_READER (self), message);
  }
  GST_BIN_GET_CLASS (parsebin)->handle_message (parsebin, message);
  return GST_BUS_DROP;
}

GdlReader *
gdl_reader_new (const gchar *location, const GdlSourceOptions *options, GError **error)
{
  g_autoptr (GstElement) source = gdl_location_open (location, error);

  if (!source)
    return NULL;

  g_autofree gchar *name = gdl_location_get_name (location);
  GstElement *parsebin = gst_element_factory_make ("parsebin", NULL);
  if (!parsebin) {
    gdl_fail (error, GST_DLPACK_ERROR_NOT_FOUND,
              "Cannot read '%s': parsebin is missing. Install gst-plugins-base.", name);
    return NULL;
  }

  GdlReader *self = g_object_new (GDL_TYPE_READER, NULL);
  self->options = *options;
  gdl_ledger_ref (options->ledger);
  self->location = g_strdup (location);
  self->name = g_steal_pointer (&name);
  self->source = g_steal_pointer (&source);
  g_signal_connect (parsebin, "autoplug-continue", G_CALLBACK (on_autoplug_continue), self);
  g_signal_connect (parsebin, "pad-added", G_CALLBACK (on_pad_added), self);
  gst_bus_set_sync_handler (GST_BIN (parsebin)->child_bus, NULL, NULL, NULL);
  gst_bus_set_sync_handler (GST_BIN (parsebin)->child_bus, rescue_early_error, parsebin, NULL);
  gst_bin_add_many (GST_BIN (self), self->source, parsebin, NULL);
  gst_element_link_pads_full (self->source, "src", parsebin, "sink", GST_PAD_LINK_CHECK_NOTHING);
  return self;
}

void
gdl_reader_describe (GdlReader *self, GstStructure *stats)
{
  g_autoptr (GdlDecodeBin) decoder = ref_decoder (self);

  if (decoder)
    gdl_decode_bin_describe (decoder, stats);
}

static void
gdl_reader_finalize (GObject *object)
{
  GdlReader *self = GDL_READER (object);

  gdl_ledger_unref (self->options.ledger);
  gst_clear_object (&self->video);
  g_free (self->location);
  g_free (self->name);
  G_OBJECT_CLASS (gdl_reader_parent_class)->finalize (object);
}

static void
gdl_reader_class_init (GdlReaderClass *klass)
{
  G_OBJECT_CLASS (klass)->finalize = gdl_reader_finalize;
  GST_BIN_CLASS (klass)->handle_message = gdl_reader_handle_message;
  gst_pb_utils_init ();
}

static void
gdl_reader_init (GdlReader *self)
{
  self->src = gst_ghost_pad_new_no_target ("src", GST_PAD_SRC);
  gst_pad_add_probe (self->src, GST_PAD_PROBE_TYPE_DATA_BOTH, watch_output, self, NULL);
  gst_element_add_pad (GST_ELEMENT (self), self->src);
}
