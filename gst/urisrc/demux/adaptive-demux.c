/* What has to be known about the demuxers of HLS and DASH, which fetch their own segments.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/demux/adaptive-demux.h"

#include "urisrc/location.h"

typedef struct {
  GdlPlaylistFunc func;
  gpointer data;
  gboolean has_passed, is_dropped; /* the streaming thread's, in each track's own copy */
} TrackWatch;

/* They answer that the duration is unknown only where the playlist has no end. */
static GdlPlaylistState
ask_state (GstPad *track)
{
  gint64 duration;

  return gst_pad_query_duration (track, GST_FORMAT_TIME, &duration) && duration == -1
             ? GDL_PLAYLIST_LIVE
             : GDL_PLAYLIST_FINISHED;
}

static GstPadProbeReturn
watch_track (GstPad *track, GstPadProbeInfo *info, gpointer user_data)
{
  TrackWatch *watch = user_data;

  if (watch->is_dropped && !GST_IS_EVENT (info->data))
    return GST_PAD_PROBE_DROP;
  if (GST_IS_EVENT (info->data) ? GST_EVENT_TYPE (info->data) != GST_EVENT_EOS : watch->has_passed)
    return GST_PAD_PROBE_OK;
  watch->has_passed = !watch->is_dropped && watch->func (ask_state (track), watch->data);
  watch->is_dropped = !watch->has_passed;
  return watch->has_passed ? GST_PAD_PROBE_OK : GST_PAD_PROBE_DROP;
}

static void
on_track_added (GstElement *element, GstPad *track, const TrackWatch *watch)
{
  gst_pad_add_probe (track, GST_PAD_PROBE_TYPE_DATA_DOWNSTREAM, watch_track,
                     g_memdup2 (watch, sizeof *watch), g_free);
}

static void
free_watch (gpointer watch, GClosure *closure)
{
  g_free (watch);
}

/* Upstream fault: the demuxer has an HTTP client of its own, which takes a password only from the
 * playlist's URI. Segments inherit it where their URIs are relative, so it reaches no other host.
 * Seen in GStreamer 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-good/ext/adaptivedemux2/downloadhelper.c
 */
static GstPadProbeReturn
add_credentials (GstPad *pad, GstPadProbeInfo *info, gpointer uri)
{
  if (GST_QUERY_TYPE (info->data) == GST_QUERY_URI)
    gst_query_set_uri (info->data, uri);
  return GST_PAD_PROBE_OK;
}

static gboolean
is_adaptive (GstElement *element)
{
  const gchar *kind = gst_element_get_metadata (element, GST_ELEMENT_METADATA_KLASS);

  return kind && strstr (kind, "Demuxer/Adaptive");
}

gboolean
gdl_playlist_watch (GstElement *element, const gchar *location, GdlPlaylistFunc func, gpointer data)
{
  const TrackWatch watch = {.func = func, .data = data};

  if (!is_adaptive (element))
    return FALSE;
  g_signal_connect_data (element, "pad-added", G_CALLBACK (on_track_added),
                         g_memdup2 (&watch, sizeof watch), free_watch, 0);

  g_autoptr (GstPad) input = gst_element_get_static_pad (element, "sink");
  gchar *uri = gdl_location_escape_credentials (location);
  if (uri)
    gst_pad_add_probe (input, GST_PAD_PROBE_TYPE_QUERY_UPSTREAM | GST_PAD_PROBE_TYPE_PULL,
                       add_credentials, uri, g_free);
  return TRUE;
}

static void
drain_if_inside (const GValue *item, gpointer unused)
{
  GstElement *parsebin = g_value_get_object (item);
  g_autoptr (GstObject) parent = gst_object_get_parent (GST_OBJECT (parsebin));
  g_autoptr (GstPad) input = gst_element_get_static_pad (parsebin, "sink");

  if (parent && is_adaptive (GST_ELEMENT (parent)))
    gst_pad_send_event (input, gst_event_new_eos ());
}

/* Upstream fault: hlsdemux2 goes by the playlist before the latest, and so never notices that a
 * live one has been given an end. This does what it would do there. Seen in GStreamer 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-good/ext/adaptivedemux2/hls/gsthlsdemux-stream.c
 */
void
gdl_playlist_drain (GstBin *bin)
{
  GstIterator *parsebins = gst_bin_iterate_all_by_element_factory_name (bin, "parsebin");

  while (gst_iterator_foreach (parsebins, drain_if_inside, NULL) == GST_ITERATOR_RESYNC)
    gst_iterator_resync (parsebins);
  gst_iterator_free (parsebins);
}
