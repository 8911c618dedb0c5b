/* From a location to the packets of its first video stream: source ! parsebin.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/demux/demux-bin.h"

#include "common/report.h"
#include "urisrc/location.h"
#include "urisrc/protocol.h"
#include "urisrc/readers.h"

#include <gst/pbutils/pbutils.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackdemux", "Containers and tracks")

/* One frame in each buffer, so that frames can be left out. */
#define WHOLE_FRAMES "video/x-h264,alignment=au; video/x-h265,alignment=au"
#define ENDS_TOO_SOON \
  "it ends before its first frame. It may be damaged or cut short: copy or record it again."
#define PROGRAM_KEY "dlpack-program"

G_DEFINE_FINAL_TYPE (GdlDemuxBin, gdl_demux_bin, GST_TYPE_BIN)

static void
report_unusable (GdlDemuxBin *self, const gchar *cause_and_remedy)
{
  g_autoptr (GError) error = gdl_source_make_error (self->source, "%s", cause_and_remedy);

  if (!atomic_exchange (&self->failed, TRUE))
    gdl_report_error (GST_ELEMENT (self), error);
}

/* The decoder is chosen to suit the stream, so the parser must not be limited by the present one.
 */
static gboolean
answer_for_any_decoder (GstQuery *query)
{
  static GstStaticCaps whole_frames = GST_STATIC_CAPS (WHOLE_FRAMES);
  GstCaps *filter;

  if (GST_QUERY_TYPE (query) == GST_QUERY_ACCEPT_CAPS) {
    gst_query_set_accept_caps_result (query, TRUE);
    return TRUE;
  }
  if (GST_QUERY_TYPE (query) != GST_QUERY_CAPS)
    return FALSE;

  gst_query_parse_caps (query, &filter);
  if (!filter || gst_caps_is_any (filter)) {
    gst_query_set_caps_result (query, GST_CAPS_ANY);
    return TRUE;
  }
  g_autoptr (GstCaps) wanted = gst_static_caps_get (&whole_frames);
  g_autoptr (GstCaps) whole = gst_caps_intersect_full (filter, wanted, GST_CAPS_INTERSECT_FIRST);
  gst_query_set_caps_result (query, gst_caps_is_empty (whole) ? filter : whole);
  return TRUE;
}

static gboolean
on_autoplug_query (GstElement *parsebin, GstPad *pad, GstElement *child, GstQuery *query,
                   gpointer unused)
{
  return answer_for_any_decoder (query);
}

static GstPadProbeReturn
watch_video_queries (GstPad *pad, GstPadProbeInfo *info, gpointer unused)
{
  return answer_for_any_decoder (GST_PAD_PROBE_INFO_QUERY (info)) ? GST_PAD_PROBE_HANDLED
                                                                  : GST_PAD_PROBE_OK;
}

/* Upstream fault: souphttpsrc sends its request downstream, credentials and all. Seen in GStreamer
 * 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-good/ext/soup/gstsouphttpsrc.c
 */
static GstPadProbeReturn
drop_http_headers (GstPad *pad, GstPadProbeInfo *info, gpointer unused)
{
  return gst_event_has_name (info->data, "http-headers") ? GST_PAD_PROBE_DROP : GST_PAD_PROBE_OK;
}

/* Other streams stay unlinked. Until the video has appeared, which in FLV can be late, their data
 * is dropped instead: a demuxer gives up when all of its pads are unlinked. */
static GstPadProbeReturn
watch_other_stream (GstPad *pad, GstPadProbeInfo *info, gpointer user_data)
{
  GdlDemuxBin *self = user_data;

  if (self->video)
    return GST_PAD_PROBE_REMOVE;
  if (!GST_IS_EVENT (info->data))
    return GST_PAD_PROBE_DROP;
  if (GST_EVENT_TYPE (info->data) != GST_EVENT_EOS ||
      GPOINTER_TO_UINT (g_object_get_data (G_OBJECT (pad), PROGRAM_KEY)) != self->program)
    return GST_PAD_PROBE_OK;
  if (self->has_exposed_video)
    gst_pad_push_event (self->src, gst_event_ref (info->data));
  else
    report_unusable (self, "it has no video stream. Set `uri` to a video or a picture.");
  return GST_PAD_PROBE_OK;
}

static void
on_stream_added (GstElement *parsebin, GstPad *pad, GdlDemuxBin *self)
{
  if (pad != self->video) {
    /* The video of an earlier program is about to be removed, which would end the stream. */
    if (!self->video)
      gst_ghost_pad_set_target (GST_GHOST_PAD (self->src), NULL);
    g_object_set_data (G_OBJECT (pad), PROGRAM_KEY, GUINT_TO_POINTER (self->program));
    gst_pad_add_probe (pad, GST_PAD_PROBE_TYPE_DATA_DOWNSTREAM, watch_other_stream, self, NULL);
    return;
  }
  gst_pad_add_probe (pad, GST_PAD_PROBE_TYPE_QUERY_DOWNSTREAM | GST_PAD_PROBE_TYPE_PUSH,
                     watch_video_queries, NULL, NULL);
  gst_pad_add_probe (pad, GST_PAD_PROBE_TYPE_EVENT_DOWNSTREAM, drop_http_headers, NULL, NULL);
  gst_ghost_pad_set_target (GST_GHOST_PAD (self->src), pad);
  self->has_exposed_video = TRUE;
}

/* Upstream fault: parsebin never exposes a stream that ends before its first frame. Where there is
 * sound as well, it takes that for no failure, and nothing else would ever happen. Seen in
 * GStreamer 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-base/gst/playback/gstparsebin.c
 */
static void
on_drained (GstElement *parsebin, GdlDemuxBin *self)
{
  g_autoptr (GstPad) exposed = gst_ghost_pad_get_target (GST_GHOST_PAD (self->src));

  if (self->video && !exposed)
    report_unusable (self, ENDS_TOO_SOON);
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

/* For an answer that shows a camera, which an HTTP address does not. */
static gboolean
turn_live (GdlDemuxBin *self)
{
  if (self->is_live || self->source->options.live != GDL_LIVENESS_AUTO)
    return FALSE;
  if (!atomic_exchange (&self->failed, TRUE))
    gst_element_post_message (
        GST_ELEMENT (self),
        gst_message_new_element (GST_OBJECT (self), gst_structure_new_empty (GDL_TURNS_OUT_LIVE)));
  return TRUE;
}

static gboolean
on_playlist_state (GdlPlaylistState state, gpointer data)
{
  GdlDemuxBin *self = data;

  self->playlist = state;
  return state != GDL_PLAYLIST_LIVE || !turn_live (self);
}

/* Upstream fault: av1parse ends the process on this format unless it pulls its input, and the first
 * few packets of a transport stream pass for it. Seen in GStreamer 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-bad/gst/videoparsers/gstav1parse.c
 */
static gboolean
is_pushed_annex_b (GdlDemuxBin *self, GstCaps *caps)
{
  const GstStructure *format = gst_caps_get_structure (caps, 0);

  return gst_structure_has_name (format, "video/x-av1") &&
         !g_strcmp0 (gst_structure_get_string (format, "stream-format"), "annexb") &&
         !g_strcmp0 (gst_structure_get_string (format, "alignment"), "none") &&
         GST_PAD_MODE (self->input) != GST_PAD_MODE_PULL;
}

/* Streams are offered in the file's order, each on the pad that parsebin will expose for it. Only
 * the first video stream is even parsed. */
static gboolean
on_autoplug_continue (GstElement *parsebin, GstPad *pad, GstCaps *caps, GdlDemuxBin *self)
{
  const gchar *type = gst_structure_get_name (gst_caps_get_structure (caps, 0));

  if (!self->is_local && g_str_equal (type, "multipart/x-mixed-replace") && turn_live (self))
    return FALSE;
  if (is_pushed_annex_b (self, caps)) {
    report_unusable (self, ENDS_TOO_SOON);
    return FALSE;
  }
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

  GstPad *none = NULL;
  if (!atomic_compare_exchange_strong (&self->video, &none, gst_object_ref (pad)))
    gst_object_unref (pad);

  const gboolean is_first = pad == self->video;
  GST_DEBUG_OBJECT (self, "%s is %s", type, is_first ? "the first video stream" : "passed over");
  return is_first;
}

/* Upstream fault: flvdemux says nothing where it has found no frame. Seen in GStreamer 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-good/gst/flv/gstflvdemux.c
 */
static GstPadProbeReturn
watch_flv_input (GstPad *pad, GstPadProbeInfo *info, gpointer self)
{
  if (GST_EVENT_TYPE (info->data) == GST_EVENT_EOS && GST_PAD_PARENT (pad)->numsrcpads == 0)
    report_unusable (self, ENDS_TOO_SOON);
  return GST_PAD_PROBE_OK;
}

/* All of them, whenever one changes: as between two broadcasts, or two links of an Ogg chain. */
static gboolean
replaces_its_tracks (GstElement *element)
{
  const gchar *type = G_OBJECT_TYPE_NAME (element);

  return g_str_equal (type, "GstTSDemux") || g_str_equal (type, "GstOggDemux");
}

static void
on_program_complete (GstElement *element, GdlDemuxBin *self)
{
  self->program_is_complete = TRUE;
}

static void
on_track_added (GstElement *element, GstPad *pad, GdlDemuxBin *self)
{
  if (!self->program_is_complete)
    return;
  self->program_is_complete = FALSE;
  self->program++;
  g_autoptr (GstPad) earlier = atomic_exchange (&self->video, NULL);
}

static void
on_element_added (GstBin *parsebin, GstElement *element, GdlDemuxBin *self)
{
  GST_INFO_OBJECT (self, "parsebin has chosen %s", GST_OBJECT_NAME (element));
  if (gdl_playlist_watch (element, self->source->location, on_playlist_state, self))
    self->playlist = GDL_PLAYLIST_OPENING;
  /* A live source connects again instead. */
  if (replaces_its_tracks (element) && !self->is_live) {
    g_signal_connect (element, "no-more-pads", G_CALLBACK (on_program_complete), self);
    g_signal_connect (element, "pad-added", G_CALLBACK (on_track_added), self);
  }
  if (g_str_equal (G_OBJECT_TYPE_NAME (element), "GstFlvDemux")) {
    g_autoptr (GstPad) input = gst_element_get_static_pad (element, "sink");

    gst_pad_add_probe (input, GST_PAD_PROBE_TYPE_EVENT_DOWNSTREAM, watch_flv_input, self, NULL);
  }
  /* Without this the demuxer waits for more streams, and parsebin with it. */
  if (g_object_class_find_property (G_OBJECT_GET_CLASS (element), "single-stream"))
    g_object_set (element, "single-stream", TRUE, NULL);
}

static gchar *
explain_error (GdlDemuxBin *self, GstMessage *message, const GError *error)
{
  GstObject *sender = GST_MESSAGE_SRC (message);

  if (!self->video && (g_error_matches (error, GST_STREAM_ERROR, GST_STREAM_ERROR_TYPE_NOT_FOUND) ||
                       g_error_matches (error, GST_STREAM_ERROR, GST_STREAM_ERROR_WRONG_TYPE)))
    return g_strdup ("it is not a video or a picture in any known format. Check `uri`.");

  g_autofree gchar *cause = gdl_location_censor (self->source->location, error->message);
  if (g_str_has_suffix (cause, "."))
    cause[strlen (cause) - 1] = '\0';
  if ((error->domain == GST_RESOURCE_ERROR || (!self->is_local && !self->received_at)) &&
      gst_object_has_as_ancestor (sender, GST_OBJECT (self->source_element)))
    return gdl_protocol_explain (self->source, self->source_element, message, cause);
  if (self->is_live)
    return g_strdup_printf ("%s. The stream may be damaged.", cause);
  return g_strdup_printf ("%s. It may be damaged or cut short: copy or record it again.", cause);
}

static void
handle_error (GdlDemuxBin *self, GstMessage *message)
{
  const GstFlowReturn flow = gst_pad_get_last_flow_return (self->src);
  g_autoptr (GError) error = NULL;

  /* What stopped the stream is downstream, and has said why. */
  if (flow < GST_FLOW_EOS || flow == GST_FLOW_NOT_LINKED) {
    self->failed = TRUE;
    return;
  }
  gst_message_parse_error (message, &error, NULL);
  g_autofree gchar *text = explain_error (self, message, error);
  report_unusable (self, text);
}

static void
gdl_demux_bin_handle_message (GstBin *bin, GstMessage *message)
{
  GdlDemuxBin *self = GDL_DEMUX_BIN (bin);

  if (GST_MESSAGE_TYPE (message) == GST_MESSAGE_ERROR)
    handle_error (self, message);
  else if ((self->is_local && !self->playlist) || !gdl_protocol_is_private (message))
    GST_BIN_CLASS (gdl_demux_bin_parent_class)->handle_message (bin, gst_message_ref (message));
  gst_message_unref (message);
}

static gboolean
says_typefind_has_stopped (GstMessage *message)
{
  GstElementFactory *factory;
  GstState old_state, new_state;

  if (GST_MESSAGE_TYPE (message) != GST_MESSAGE_STATE_CHANGED)
    return FALSE;
  gst_message_parse_state_changed (message, &old_state, &new_state, NULL);
  factory = gst_element_get_factory (GST_ELEMENT (GST_MESSAGE_SRC (message)));
  return old_state == GST_STATE_PAUSED && new_state == GST_STATE_READY && factory &&
         g_str_equal (GST_OBJECT_NAME (factory), "typefind");
}

static void
stop_child (const GValue *child, gpointer unused)
{
  if (GST_STATE_TARGET (g_value_get_object (child)) > GST_STATE_READY)
    gst_element_set_state (g_value_get_object (child), GST_STATE_READY);
}

/* Upstream fault: a parsebin that stops passes over the demuxer that it is still trying out, and
 * then frees what that demuxer's thread is working on. Its typefind stops last, just before that.
 * Seen in GStreamer 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-base/gst/playback/gstparsebin.c
 */
static void
stop_children_left_running (GstBin *parsebin)
{
  GstIterator *children = gst_bin_iterate_sorted (parsebin);

  while (gst_iterator_foreach (children, stop_child, NULL) == GST_ITERATOR_RESYNC)
    gst_iterator_resync (children);
  gst_iterator_free (children);
}

/* Upstream fault: parsebin discards the errors of an element that it is still trying out, and keeps
 * its state locked meanwhile. A demuxer's thread can fail that early, and nothing else would ever
 * happen. Seen in GStreamer 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-base/gst/playback/gstparsebin.c
 */
static GstBusSyncReply
watch_children (GstBus *bus, GstMessage *message, gpointer parsebin)
{
  GstObject *sender = GST_MESSAGE_SRC (message);

  if (GST_MESSAGE_TYPE (message) == GST_MESSAGE_ERROR && GST_IS_ELEMENT (sender) &&
      gst_element_is_locked_state (GST_ELEMENT (sender))) {
    g_autoptr (GstObject) self = gst_object_get_parent (parsebin);

    if (self && GST_STATE_TARGET (parsebin) >= GST_STATE_PAUSED)
      handle_error (GDL_DEMUX_BIN (self), message);
  }
  if (says_typefind_has_stopped (message))
    stop_children_left_running (parsebin);
  GST_BIN_GET_CLASS (parsebin)->handle_message (parsebin, message);
  return GST_BUS_DROP;
}

static GstPadProbeReturn
note_data (GstPad *pad, GstPadProbeInfo *info, gpointer self)
{
  GDL_DEMUX_BIN (self)->received_at = g_get_monotonic_time ();
  return GST_PAD_PROBE_OK;
}

static void
on_source_pad_added (GstElement *source_element, GstPad *pad, GdlDemuxBin *self)
{
  gst_pad_link_full (pad, self->input, GST_PAD_LINK_CHECK_NOTHING);
}

static void
add_parsebin (GdlDemuxBin *self, GstElement *parsebin)
{
  g_autoptr (GstPad) output = gst_element_get_static_pad (self->source_element, "src");

  g_signal_connect (parsebin, "autoplug-continue", G_CALLBACK (on_autoplug_continue), self);
  g_signal_connect (parsebin, "autoplug-query", G_CALLBACK (on_autoplug_query), NULL);
  g_signal_connect (parsebin, "drained", G_CALLBACK (on_drained), self);
  g_signal_connect (parsebin, "element-added", G_CALLBACK (on_element_added), self);
  g_signal_connect (parsebin, "pad-added", G_CALLBACK (on_stream_added), self);
  gst_bus_set_sync_handler (GST_BIN (parsebin)->child_bus, NULL, NULL, NULL);
  gst_bus_set_sync_handler (GST_BIN (parsebin)->child_bus, watch_children, parsebin, NULL);
  gst_bin_add (GST_BIN (self), parsebin);

  self->input = gst_element_get_static_pad (parsebin, "sink");
  if (self->is_live || !self->is_local)
    gst_pad_add_probe (self->input, GST_PAD_PROBE_TYPE_BUFFER | GST_PAD_PROBE_TYPE_BUFFER_LIST,
                       note_data, self, NULL);
  if (output)
    on_source_pad_added (self->source_element, output, self);
  else
    g_signal_connect (self->source_element, "pad-added", G_CALLBACK (on_source_pad_added), self);
}

GstElement *
gdl_demux_bin_new (GdlSource *source, GError **error)
{
  g_autoptr (GstElement) source_element = gdl_location_open (source->location, error);

  if (!source_element)
    return NULL;

  g_autofree gchar *path = gdl_location_get_path (source->location);
  GstElement *parsebin = gst_element_factory_make ("parsebin", NULL);
  if (!parsebin) {
    gdl_fail (error, GST_DLPACK_ERROR_NOT_FOUND,
              "Cannot read '%s': parsebin is missing. Install gst-plugins-base.", source->name);
    return NULL;
  }

  GdlDemuxBin *self = g_object_new (GDL_TYPE_DEMUX_BIN, NULL);
  self->source = gdl_source_ref (source);
  self->is_live = source->is_live;
  self->is_local = path != NULL;
  self->source_element = g_steal_pointer (&source_element);
  gdl_protocol_configure (self->source_element, source);
  /* A live source's demuxer is in no pipeline. */
  gst_bin_add (GST_BIN (self), self->is_live || self->is_local
                                   ? self->source_element
                                   : gdl_source_wrapper_new (self->source_element));
  add_parsebin (self, parsebin);
  return GST_ELEMENT (self);
}

/* Upstream fault: parsebin can crash if it is stopped while it is still plugging elements, so the
 * thread that plugs them goes first. Seen in GStreamer 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-base/gst/playback/gstparsebin.c
 */
void
gdl_demux_bin_stop (GdlDemuxBin *self)
{
  self->failed = TRUE;
  gst_pad_send_event (self->input, gst_event_new_flush_start ());
  gst_element_set_locked_state (self->source_element, TRUE);
  gst_element_set_state (self->source_element, GST_STATE_NULL);
  gst_element_set_state (GST_ELEMENT (self), GST_STATE_NULL);
}

static void
gdl_demux_bin_finalize (GObject *object)
{
  GdlDemuxBin *self = GDL_DEMUX_BIN (object);
  g_autoptr (GstPad) video = self->video;

  gst_object_unref (self->input);
  gdl_source_unref (self->source);
  G_OBJECT_CLASS (gdl_demux_bin_parent_class)->finalize (object);
}

static void
gdl_demux_bin_class_init (GdlDemuxBinClass *klass)
{
  G_OBJECT_CLASS (klass)->finalize = gdl_demux_bin_finalize;
  GST_BIN_CLASS (klass)->handle_message = gdl_demux_bin_handle_message;
  gst_pb_utils_init ();
}

static void
gdl_demux_bin_init (GdlDemuxBin *self)
{
  self->src = gst_ghost_pad_new_no_target ("src", GST_PAD_SRC);
  gst_element_add_pad (GST_ELEMENT (self), self->src);
}
