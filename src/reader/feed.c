/* One source of a reader: dlpackurisrc in a pipeline of its own, linked to a pad of ours. With no
 * stock sink there is no preroll, no clock to wait for and no frame kept beyond the writer's.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "reader/feed.h"

#include "reader/writer.h"
#include "source/location.h"
#include "tensor/cuda-frame.h"

#define MOST_GRACE_MICROSECONDS (2 * G_TIME_SPAN_SECOND)
#define MOST_WARNINGS_IN_REPORT 8

#define HOST_CAPS GST_VIDEO_CAPS_MAKE (GDL_VIDEO_FORMATS)
#define CUDA_CAPS GST_VIDEO_CAPS_MAKE_WITH_FEATURES (GDL_CUDA_FEATURE, GDL_VIDEO_FORMATS)

static GstStaticPadTemplate host_template =
    GST_STATIC_PAD_TEMPLATE ("sink", GST_PAD_SINK, GST_PAD_ALWAYS, GST_STATIC_CAPS (HOST_CAPS));
static GstStaticPadTemplate cuda_template = GST_STATIC_PAD_TEMPLATE (
    "sink", GST_PAD_SINK, GST_PAD_ALWAYS, GST_STATIC_CAPS (CUDA_CAPS "; " HOST_CAPS));

struct GdlFeed {
  const GdlReading *reading;
  guint index;
  gchar *name;
  GstElement *pipeline, *source, *sink;
  GstPad *pad;

  /* The streaming thread's, while there is one. */
  GdlWriter *writer;
  GdlVideo video;
  GstSegment segment;
  guint64 n_frames, n_taken;

  /* Atomic. */
  gboolean is_live, has_frames, refuses;

  GMutex lock; /* guards what follows */
  GCond changed;
  gboolean ended, cancelled, is_complete;
  GError *error;
  GValue warnings; /* an array of strings */
};

static void
end (GdlFeed *feed)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&feed->lock);

  g_atomic_int_set (&feed->refuses, TRUE);
  feed->ended = TRUE;
  g_cond_signal (&feed->changed);
}

/* Sets one of the atomic flags, for which gdl_feed_start() may be waiting. */
static void
announce (GdlFeed *feed, gboolean *flag)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&feed->lock);

  g_atomic_int_set (flag, TRUE);
  g_cond_signal (&feed->changed);
}

/* Takes @error, and keeps only the first. */
static void
note_error (GdlFeed *feed, GError *error)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&feed->lock);
  g_autofree gchar *quoted = g_strdup_printf ("'%s'", feed->name);

  if (!strstr (error->message, quoted))
    g_prefix_error (&error, "Cannot read %s: ", quoted);
  if (feed->error)
    g_error_free (error);
  else
    feed->error = error;
  g_cond_signal (&feed->changed);
}

/* Takes @error, which may be NULL. */
static void
give_up (GdlFeed *feed, GError *error)
{
  if (error)
    note_error (feed, error);
  end (feed);
}

/* The refusal is FLUSHING, because ERROR would make upstream post an error of its own. */
static GstFlowReturn
on_frame (GstPad *pad, GstObject *parent, GstBuffer *taken)
{
  GdlFeed *feed = gst_pad_get_element_private (pad);
  g_autoptr (GstBuffer) buffer = taken;
  const GdlOrigin origin = {.source = feed->index,
                            .number = feed->n_frames++,
                            .pts = gdl_buffer_get_position (buffer, &feed->segment)};
  GError *error = NULL;

  if (origin.number == 0)
    announce (feed, &feed->has_frames);
  if (g_atomic_int_get (&feed->refuses)) {
    end (feed);
    return GST_FLOW_FLUSHING;
  }
  if (!feed->video.info.finfo)
    return GST_FLOW_NOT_NEGOTIATED;
  if (origin.number % feed->reading->every != 0)
    return GST_FLOW_OK;
  if (!gdl_writer_add (feed->writer, buffer, &feed->video, &origin, gdl_feed_is_live (feed),
                       &error)) {
    give_up (feed, error);
    return GST_FLOW_FLUSHING;
  }
  feed->n_taken++;
  return GST_FLOW_OK;
}

static void
reach_end (GdlFeed *feed)
{
  g_mutex_lock (&feed->lock);
  feed->is_complete |= !g_atomic_int_get (&feed->refuses);
  g_mutex_unlock (&feed->lock);
  end (feed);
}

static gboolean
on_event (GstPad *pad, GstObject *parent, GstEvent *taken)
{
  GdlFeed *feed = gst_pad_get_element_private (pad);
  g_autoptr (GstEvent) event = taken;
  GError *error = NULL;
  GstTagList *tags;
  GstCaps *caps;

  switch (GST_EVENT_TYPE (event)) {
    case GST_EVENT_STREAM_START:
      feed->video.orientation = GST_VIDEO_ORIENTATION_IDENTITY;
      break;
    case GST_EVENT_CAPS:
      gst_event_parse_caps (event, &caps);
      if (!gdl_video_set_caps (&feed->video, caps, feed->reading->colorimetry, &error))
        give_up (feed, error);
      break;
    case GST_EVENT_SEGMENT:
      gst_event_copy_segment (event, &feed->segment);
      break;
    case GST_EVENT_TAG:
      gst_event_parse_tag (event, &tags);
      gdl_video_set_tags (&feed->video, tags);
      break;
    case GST_EVENT_EOS:
      reach_end (feed);
      break;
    default:
      break;
  }
  return TRUE;
}

/* dlpackurisrc gives the decoder its surfaces by this answer. */
static gboolean
on_query (GstPad *pad, GstObject *parent, GstQuery *query)
{
  GdlFeed *feed = gst_pad_get_element_private (pad);
  GstVideoInfo info;
  GstCaps *caps;

  if (GST_QUERY_TYPE (query) != GST_QUERY_ALLOCATION)
    return gst_pad_query_default (pad, parent, query);
  gst_query_parse_allocation (query, &caps, NULL);
  if (!caps || !gst_video_info_from_caps (&info, caps))
    return FALSE;
  gst_query_add_allocation_meta (query, GST_VIDEO_META_API_TYPE, NULL);
  if (gdl_device_is_cuda (feed->reading->device))
    gst_query_add_allocation_pool (query, NULL, (guint)info.size, GDL_WRITER_HELD, 0);
  return TRUE;
}

/* dlpackurisrc names the source where that matters, and stock elements never do. */
static void
pass_on_warning (GdlFeed *feed, GstMessage *message)
{
  g_autoptr (GError) warning = NULL;

  gst_message_parse_warning (message, &warning, NULL);
  if (GST_MESSAGE_SRC (message) != GST_OBJECT (feed->source))
    g_prefix_error (&warning, "While reading '%s': ", feed->name);
  gdl_ledger_warn_once (feed->reading->ledger, warning->message);

  g_mutex_lock (&feed->lock);
  if (gst_value_array_get_size (&feed->warnings) < MOST_WARNINGS_IN_REPORT) {
    GValue text = G_VALUE_INIT;

    g_value_set_string (g_value_init (&text, G_TYPE_STRING), warning->message);
    gst_value_array_append_and_take_value (&feed->warnings, &text);
  }
  g_mutex_unlock (&feed->lock);
}

static gboolean
tells_of_camera (GstMessage *message)
{
  return gst_message_has_name (message, "dlpack-source") &&
         !g_strcmp0 (gst_structure_get_string (gst_message_get_structure (message), "state"),
                     "connecting");
}

static GstBusSyncReply
on_message (GstBus *bus, GstMessage *message, gpointer data)
{
  GdlFeed *feed = data;
  GError *error = NULL;

  if (GST_MESSAGE_TYPE (message) == GST_MESSAGE_ERROR) {
    gst_message_parse_error (message, &error, NULL);
    note_error (feed, error);
  } else if (GST_MESSAGE_TYPE (message) == GST_MESSAGE_WARNING) {
    pass_on_warning (feed, message);
  } else if (tells_of_camera (message)) {
    announce (feed, &feed->is_live);
  }
  gst_message_unref (message);
  return GST_BUS_DROP;
}

/* The pad's element does nothing, but tracers look for frames to arrive at a sink. */
static void
attach_pad (GdlFeed *feed)
{
  g_autoptr (GstPad) frames = gst_element_get_static_pad (feed->source, "src");
  const gboolean on_gpu = gdl_device_is_cuda (feed->reading->device);

  feed->sink = gst_object_ref_sink (gst_bin_new ("dlpackreader"));
  GST_OBJECT_FLAG_SET (feed->sink, GST_ELEMENT_FLAG_SINK);
  feed->pad = gst_pad_new_from_static_template (on_gpu ? &cuda_template : &host_template, "sink");
  gst_element_add_pad (feed->sink, feed->pad);
  gst_pad_set_element_private (feed->pad, feed);
  gst_pad_set_chain_function (feed->pad, on_frame);
  gst_pad_set_event_function (feed->pad, on_event);
  gst_pad_set_query_function (feed->pad, on_query);
  GST_PAD_SET_ACCEPT_TEMPLATE (feed->pad);
  gst_pad_set_active (feed->pad, TRUE);
  gst_pad_link_full (frames, feed->pad, GST_PAD_LINK_CHECK_NOTHING);
}

GdlFeed *
gdl_feed_new (const GdlReading *reading, const gchar *location, guint index)
{
  GdlFeed *feed = g_new0 (GdlFeed, 1);
  g_autoptr (GstBus) bus = NULL;

  feed->reading = reading;
  feed->index = index;
  feed->name = gdl_location_get_name (location);
  gst_segment_init (&feed->segment, GST_FORMAT_UNDEFINED);
  gst_value_array_init (&feed->warnings, 0);
  g_mutex_init (&feed->lock);
  g_cond_init (&feed->changed);

  feed->pipeline = gst_object_ref_sink (gst_pipeline_new (NULL));
  feed->source = gst_element_factory_make_full ("dlpackurisrc", "uri", location, "device",
                                                gdl_device_get_name (reading->device), "zero-copy",
                                                reading->zero_copy, "max-fps", reading->max_fps,
                                                "keyframes-only", reading->keyframes_only, NULL);
  gst_bin_add (GST_BIN (feed->pipeline), feed->source);
  attach_pad (feed);
  bus = gst_element_get_bus (feed->pipeline);
  gst_bus_set_sync_handler (bus, on_message, feed, NULL);
  return feed;
}

void
gdl_feed_start (GdlFeed *feed)
{
  GError *error = NULL;
  GstStateChangeReturn result;

  feed->writer = gdl_writer_new (feed->reading, &error);
  if (!feed->writer) {
    give_up (feed, error);
    return;
  }
  result = gst_element_set_state (feed->pipeline, GST_STATE_PAUSED);
  if (result == GST_STATE_CHANGE_NO_PREROLL)
    announce (feed, &feed->is_live);
  if (result == GST_STATE_CHANGE_FAILURE ||
      gst_element_set_state (feed->pipeline, GST_STATE_PLAYING) == GST_STATE_CHANGE_FAILURE) {
    gdl_fail (&error, GST_DLPACK_ERROR_UNSUPPORTED,
              "it did not start. Run with GST_DEBUG=3 for the cause.");
    give_up (feed, error);
  }

  /* Only the server's answer tells an HTTP camera from a file. */
  g_mutex_lock (&feed->lock);
  while (!gdl_feed_is_live (feed) && !g_atomic_int_get (&feed->has_frames) && !feed->ended &&
         !feed->error && !feed->cancelled)
    g_cond_wait (&feed->changed, &feed->lock);
  g_mutex_unlock (&feed->lock);
}

/* Called with the lock. A demuxer posts its error first, and then sends the EOS that empties the
 * decoder. And parsebin can crash if it is stopped while it is still plugging elements. */
static gboolean
is_too_soon_to_stop (GdlFeed *feed)
{
  if (feed->ended)
    return FALSE;
  if (g_atomic_int_get (&feed->has_frames))
    return !feed->cancelled;
  return !feed->error && !gdl_feed_is_live (feed);
}

static gboolean
take_result (GdlFeed *feed, GError **error)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&feed->lock);

  if (!feed->error || feed->cancelled)
    return TRUE;
  g_propagate_error (error, g_steal_pointer (&feed->error));
  return FALSE;
}

gboolean
gdl_feed_run_to_end (GdlFeed *feed, GError **error)
{
  gint64 deadline;

  g_mutex_lock (&feed->lock);
  while (!feed->ended && !feed->error && !feed->cancelled)
    g_cond_wait (&feed->changed, &feed->lock);
  deadline = g_get_monotonic_time () + MOST_GRACE_MICROSECONDS;
  for (gboolean in_time = TRUE; in_time && is_too_soon_to_stop (feed);)
    in_time = g_cond_wait_until (&feed->changed, &feed->lock, deadline);
  g_mutex_unlock (&feed->lock);

  gst_element_set_state (feed->pipeline, GST_STATE_NULL);
  gst_pad_set_active (feed->pad, FALSE);
  g_clear_pointer (&feed->writer, gdl_writer_finish_and_free);
  return take_result (feed, error);
}

GstStructure *
gdl_feed_make_report (GdlFeed *feed, const GError *error)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&feed->lock);
  GstStructure *report =
      gst_structure_new ("dlpack-report", "index", G_TYPE_UINT, feed->index, "decoded",
                         G_TYPE_UINT64, feed->n_frames, "frames", G_TYPE_UINT64, feed->n_taken,
                         "complete", G_TYPE_BOOLEAN, feed->is_complete && !feed->error && !error,
                         "error", G_TYPE_STRING, error ? error->message : NULL, NULL);

  gst_structure_set_value (report, "warnings", &feed->warnings);
  return report;
}

void
gdl_feed_free (GdlFeed *feed)
{
  gst_object_unref (feed->pipeline);
  gst_object_unref (feed->sink);
  g_cond_clear (&feed->changed);
  g_mutex_clear (&feed->lock);
  g_clear_error (&feed->error);
  g_value_unset (&feed->warnings);
  g_free (feed->name);
  g_free (feed);
}

guint
gdl_feed_get_index (const GdlFeed *feed)
{
  return feed->index;
}

gboolean
gdl_feed_is_live (GdlFeed *feed)
{
  return g_atomic_int_get (&feed->is_live);
}

void
gdl_feed_cancel (GdlFeed *feed)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&feed->lock);

  g_atomic_int_set (&feed->refuses, TRUE);
  feed->cancelled = TRUE;
  g_cond_signal (&feed->changed);
}

GstStructure *
gdl_feed_get_stats (GdlFeed *feed)
{
  GstStructure *stats = NULL;

  g_object_get (feed->source, "stats", &stats, NULL);
  return stats;
}
