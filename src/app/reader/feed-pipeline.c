/* A reader's source that is no file: dlpackurisrc in a pipeline of its own.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "app/reader/feed-private.h"

#include "base/surfaces.h"

#include <unistd.h>

/* How soon a cancelled feed notices, while its camera is silent. */
#define POLL_INTERVAL (50 * GST_MSECOND)

/* In the appsink's queue, and on the way in. */
#define FRAMES_QUEUED 3

static void
fail (GdlFeed *feed, const gchar *cause)
{
  gdl_fail (&feed->error, GST_DLPACK_ERROR_UNSUPPORTED, "Cannot read '%s': %s", feed->name, cause);
}

/* GStreamer's pool of threads counts on those that the parent had. */
static gboolean
is_forked (void)
{
  static _Atomic pid_t first;
  pid_t none = 0;

  return !atomic_compare_exchange_strong (&first, &none, getpid ()) && none != getpid ();
}

static void
take_messages (GdlFeed *feed)
{
  for (GstMessage *taken; (taken = gst_dlpack_runner_pop_message (feed->runner));) {
    g_autoptr (GstMessage) message = taken;
    g_autoptr (GError) warning = NULL;

    if (GST_MESSAGE_TYPE (message) == GST_MESSAGE_WARNING) {
      gst_message_parse_warning (message, &warning, NULL);
      gdl_feed_warn (feed, warning->message);
    } else if (gst_message_has_name (message, "dlpack-source") &&
               !g_strcmp0 (gst_structure_get_string (gst_message_get_structure (message), "state"),
                           "connecting")) {
      g_atomic_int_set (&feed->is_live, TRUE);
    }
  }
}

static gboolean
add_frame (GdlFeed *feed, GstBuffer *buffer, GstCaps *caps, GstElement *sink)
{
  const GdlReading *reading = feed->reading;
  g_autoptr (GstPad) pad = gst_element_get_static_pad (sink, "sink");
  g_autoptr (GstEvent) tag = gst_pad_get_sticky_event (pad, GST_EVENT_TAG, 0);
  const GdlPlacement placement = {
      .origin = {.source = feed->fill.source,
                 .number = feed->n_frames++,
                 .pts = GST_BUFFER_PTS (buffer)},
      .seed = gdl_seed_mix (feed->fill.seed, feed->fill.n_taken / MAX (reading->clip, 1)),
  };
  GstTagList *tags;

  if (placement.origin.number % MAX (reading->selection.every, 1) != 0)
    return TRUE;
  if (tag) {
    gst_event_parse_tag (tag, &tags);
    gdl_video_set_tags (&feed->video, tags);
  }
  if (!gdl_video_set_caps (&feed->video, caps, reading->transform.colorimetry, &feed->error) ||
      !gdl_writer_add (feed->writer, buffer, &feed->video, &placement, gdl_feed_is_live (feed),
                       &feed->error)) {
    g_prefix_error (&feed->error, "Cannot read '%s': ", feed->name);
    return FALSE;
  }
  feed->fill.n_taken++;
  return TRUE;
}

/* Takes what has come, or waits for it. FALSE at the end. */
static gboolean
advance (GdlFeed *feed, guint64 *cookie)
{
  const gboolean has_ended = gst_dlpack_runner_has_ended (feed->runner);
  g_autoptr (GstCaps) caps = NULL;
  g_autoptr (GstBuffer) buffer = NULL;
  GstMessage *failure;
  GstElement *sink;

  take_messages (feed);
  if (g_atomic_int_get (&feed->fill.is_cancelled))
    return FALSE;
  buffer = gst_dlpack_runner_pull (feed->runner, &caps, &sink);
  if (buffer)
    return add_frame (feed, buffer, caps, sink);
  if (!has_ended) {
    *cookie = gst_dlpack_runner_wait (feed->runner, *cookie, POLL_INTERVAL);
    return TRUE;
  }
  failure = gst_dlpack_runner_get_error (feed->runner);
  if (failure)
    gst_message_parse_error (failure, &feed->error, NULL);
  feed->is_complete = TRUE;
  return FALSE;
}

static gboolean
make_pipeline (GdlFeed *feed)
{
  const GdlReading *reading = feed->reading;
  g_autoptr (GstElementFactory) factory = gst_element_factory_find ("dlpackurisrc");
  g_autoptr (GstElement) source = NULL;
  GstDLPackRunner *runner;

  if (!factory)
    return gdl_fail (&feed->error, GST_DLPACK_ERROR_NOT_FOUND,
                     "dlpackurisrc is not registered. Call gst_dlpack_register() first.");
  runner = gst_dlpack_runner_new ("dlpackurisrc name=source ! appsink", &feed->error);
  if (!runner)
    return FALSE;
  source = gst_bin_get_by_name (GST_BIN (gst_dlpack_runner_get_pipeline (runner)), "source");
  g_object_set (source, "uri", feed->location, "device", gdl_device_get_name (reading->device),
                "zero-copy", reading->zero_copy, "max-fps", reading->selection.max_fps,
                "keyframes-only", reading->selection.keyframes_only, "surfaces",
                GDL_WRITER_HELD + FRAMES_QUEUED + GDL_DECODER_SURFACES, NULL);
  g_mutex_lock (&feed->lock);
  feed->runner = runner;
  feed->source = source;
  g_mutex_unlock (&feed->lock);
  return TRUE;
}

void
gdl_feed_start_pipeline (GdlFeed *feed)
{
  const GdlReading *reading = feed->reading;
  guint64 cookie = 0;

  if (reading->n_samples || reading->video_track > 0 || reading->selection.start > 0 ||
      GST_CLOCK_TIME_IS_VALID (reading->selection.end)) {
    fail (feed, "start, end, sample and video-track are for files, and this is a camera or a "
                "stream. Read it with a reader of its own.");
    return;
  }
  if (is_forked ()) {
    fail (feed, "a camera or a stream cannot be read after a fork, where the parent has read one. "
                "Start workers with spawn.");
    return;
  }
  if (!make_pipeline (feed) || !(feed->writer = gdl_writer_new (reading, NULL, &feed->error)))
    return;
  gst_dlpack_runner_start (feed->runner);
  /* Only the server's answer tells a live playlist from a finished one. */
  while (!gdl_feed_is_live (feed) && feed->n_frames == 0 && advance (feed, &cookie))
    continue;
}

void
gdl_feed_run_pipeline (GdlFeed *feed)
{
  guint64 cookie = 0;

  while (!feed->error && !feed->is_complete && advance (feed, &cookie))
    continue;
  gst_dlpack_runner_stop (feed->runner);
  g_clear_pointer (&feed->writer, gdl_writer_finish_and_free);
}
