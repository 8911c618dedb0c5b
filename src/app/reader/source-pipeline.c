/* A reader's source that is no file: dlpackurisrc in a pipeline of its own.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "app/reader/source.h"

#include "app/runner.h"
#include "base/surfaces.h"

#include <unistd.h>

/* How soon a cancelled source notices, while its camera is silent. */
#define POLL_INTERVAL (50 * GST_MSECOND)

/* In the appsink's queue, and on the way in. */
#define FRAMES_QUEUED 3

static void
fail (GdlReaderSource *self, const gchar *cause)
{
  gdl_fail (&self->error, GST_DLPACK_ERROR_UNSUPPORTED, "Cannot read '%s': %s", self->name, cause);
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
note_message (GdlReaderSource *self, GstMessage *message)
{
  g_autoptr (GError) warning = NULL;

  if (GST_MESSAGE_TYPE (message) == GST_MESSAGE_WARNING) {
    gst_message_parse_warning (message, &warning, NULL);
    gdl_reader_source_warn (self, warning->message);
  } else if (gst_message_has_name (message, "dlpack-source") &&
             !g_strcmp0 (gst_structure_get_string (gst_message_get_structure (message), "state"),
                         "connecting")) {
    self->is_live = TRUE;
  }
}

static gboolean
add_frame (GdlReaderSource *self, GstBuffer *buffer, GstCaps *caps)
{
  const GdlReaderContext *context = self->context;
  g_autoptr (GstPad) pad = gst_element_get_static_pad (self->element, "src");
  g_autoptr (GstPad) sink = gst_pad_get_peer (pad);
  g_autoptr (GstEvent) tag = gst_pad_get_sticky_event (sink, GST_EVENT_TAG, 0);
  const GdlPlacement placement = {
      .origin = {.source = self->fill.source,
                 .number = self->n_frames++,
                 .pts = GST_BUFFER_PTS (buffer)},
      .seed = gdl_seed_mix (self->fill.seed, self->fill.n_taken / MAX (context->clip, 1)),
  };
  GstTagList *tags;

  if (placement.origin.number % MAX (context->selection.every, 1) != 0)
    return TRUE;
  if (tag) {
    gst_event_parse_tag (tag, &tags);
    gdl_video_set_tags (&self->video, tags);
  }
  if (!gdl_video_set_caps (&self->video, caps, context->transform.colorimetry, &self->error) ||
      !gdl_writer_add (self->writer, buffer, &self->video, &placement, self->is_live,
                       &self->error)) {
    g_prefix_error (&self->error, "Cannot read '%s': ", self->name);
    return FALSE;
  }
  self->fill.n_taken++;
  return TRUE;
}

/* Takes what has come, or waits for it. FALSE at the end. */
static gboolean
advance (GdlReaderSource *self, guint64 *cookie)
{
  g_autoptr (GstDLPackItem) item = gdl_runner_take_item (self->runner);
  GstMessage *message;
  GstBuffer *buffer;
  GstCaps *caps;

  if (g_atomic_int_get (&self->fill.is_cancelled))
    return FALSE;
  if (!item) {
    *cookie = gst_dlpack_runner_wait (self->runner, *cookie, POLL_INTERVAL);
    return TRUE;
  }
  if ((buffer = gst_dlpack_item_get_buffer (item, &caps)))
    return add_frame (self, buffer, caps);
  message = gst_dlpack_item_get_message (item);
  self->is_complete = gst_dlpack_item_get_kind (item) == GST_DLPACK_ITEM_END;
  if (!self->is_complete)
    note_message (self, message);
  else if (message)
    gst_message_parse_error (message, &self->error, NULL);
  return !self->is_complete;
}

static gboolean
make_pipeline (GdlReaderSource *self)
{
  const GdlReaderContext *context = self->context;
  g_autoptr (GstElementFactory) factory = gst_element_factory_find ("dlpackurisrc");
  g_autoptr (GstElement) source = NULL;
  GstDLPackRunner *runner;

  if (!factory)
    return gdl_fail (&self->error, GST_DLPACK_ERROR_NOT_FOUND,
                     "dlpackurisrc is not registered. Call gst_dlpack_register() first.");
  runner = gst_dlpack_runner_new ("dlpackurisrc name=source ! appsink", &self->error);
  if (!runner)
    return FALSE;
  source = gst_bin_get_by_name (GST_BIN (gst_dlpack_runner_get_pipeline (runner)), "source");
  g_object_set (source, "uri", self->location, "device", gdl_device_get_name (context->device),
                "zero-copy", context->zero_copy, "max-fps", context->selection.max_fps,
                "keyframes-only", context->selection.keyframes_only, "surfaces",
                GDL_WRITER_HELD + FRAMES_QUEUED + GDL_DECODER_SURFACES, NULL);
  g_mutex_lock (&self->lock);
  self->runner = runner;
  self->element = source;
  g_mutex_unlock (&self->lock);
  return TRUE;
}

void
gdl_reader_source_start_pipeline (GdlReaderSource *self)
{
  const GdlReaderContext *context = self->context;
  guint64 cookie = 0;

  if (context->n_samples || context->video_track > 0 || context->selection.start > 0 ||
      GST_CLOCK_TIME_IS_VALID (context->selection.end)) {
    fail (self, "start, end, sample and video-track are for files, and this is a camera or a "
                "stream. Read it with a reader of its own.");
    return;
  }
  if (is_forked ()) {
    fail (self, "a camera or a stream cannot be read after a fork, where the parent has read one. "
                "Start workers with spawn.");
    return;
  }
  if (!make_pipeline (self) || !(self->writer = gdl_writer_new (context, NULL, &self->error)))
    return;
  gst_dlpack_runner_start (self->runner);
  /* Only the server's answer tells a live playlist from a finished one. */
  while (!self->is_live && self->n_frames == 0 && advance (self, &cookie))
    continue;
}

void
gdl_reader_source_run_pipeline (GdlReaderSource *self)
{
  guint64 cookie = 0;

  while (!self->error && !self->is_complete && advance (self, &cookie))
    continue;
  gst_dlpack_runner_stop (self->runner);
  g_clear_pointer (&self->writer, gdl_writer_finish_and_free);
}
