/* One source of a reader. A file needs no pipeline and no thread but the caller's, which keeps a
 * short one cheap and lets it be read in a forked child.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "app/reader/source.h"

#include "app/runner.h"
#include "base/surfaces.h"
#include "urisrc/location.h"
#include "urisrc/protocol.h"

#include <unistd.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackreader", "Reading sources into batches")

#define MOST_WARNINGS_IN_REPORT 8

/* How soon a cancelled source notices, while its camera is silent. */
#define POLL_INTERVAL (50 * GST_MSECOND)

/* In the appsink's queue, and on the way in. */
#define FRAMES_QUEUED 3

/* Passes @text on to the reader, and keeps it for the report. */
static void
warn (gpointer data, const gchar *text)
{
  GdlReaderSource *self = data;

  gdl_copy_counter_warn_once (self->context->counter, text);
  g_mutex_lock (&self->lock);
  if (self->warnings->len < MOST_WARNINGS_IN_REPORT)
    g_ptr_array_add (self->warnings, g_strdup (text));
  g_mutex_unlock (&self->lock);
}

GdlReaderSource *
gdl_reader_source_new (const GdlReaderContext *context, const gchar *location, GInputStream *stream,
                       guint index, guint n_sources)
{
  GdlReaderSource *self = g_new0 (GdlReaderSource, 1);

  self->context = context;
  self->location = g_strdup (location);
  self->name = gdl_location_get_name (location);
  self->n_sources = n_sources;
  self->counter = gdl_copy_counter_new_for_func ("The reader", context->zero_copy, warn, self);
  gdl_decoding_init (&self->decoding, context->device, self->counter, self->name);
  self->fill.context = context;
  self->fill.decoding = &self->decoding;
  self->fill.source = index;
  self->fill.seed = gdl_seed_mix (context->seed, index);
  g_mutex_init (&self->lock);
  self->warnings = g_ptr_array_new_null_terminated (0, g_free, TRUE);
  if (stream)
    self->input = gdl_input_new_for_stream (stream);
  else if (gdl_protocol_may_be_file (location, GDL_LIVENESS_AUTO))
    self->input = gdl_location_make_input (location, GDL_HTTP_PATIENCE, &self->error);
  return self;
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
    warn (self, warning->message);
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

  if (g_atomic_int_get (&self->fill.is_cancelled))
    return FALSE;
  if (!item) {
    *cookie = gst_dlpack_runner_wait (self->runner, *cookie, POLL_INTERVAL);
    return TRUE;
  }
  if (item->buffer)
    return add_frame (self, item->buffer, item->caps);
  self->is_complete = item->kind == GST_DLPACK_ITEM_END;
  if (!self->is_complete)
    note_message (self, item->message);
  else if (item->message)
    gst_message_parse_error (item->message, &self->error, NULL);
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

/* For a camera, a playlist, and any URI but HTTP's. */
static void
start_pipeline (GdlReaderSource *self)
{
  const GdlReaderContext *context = self->context;
  guint64 cookie = 0;

  if (context->n_samples || context->video_track > 0 || context->selection.start > 0 ||
      GST_CLOCK_TIME_IS_VALID (context->selection.end)) {
    gdl_fail (&self->error, GST_DLPACK_ERROR_UNSUPPORTED,
              "Cannot read '%s': start, end, sample and video-track are for files, and this is a "
              "camera or a stream. Read it with a reader of its own.",
              self->name);
    return;
  }
  if (is_forked ()) {
    gdl_fail (&self->error, GST_DLPACK_ERROR_UNSUPPORTED,
              "Cannot read '%s': a camera or a stream cannot be read after a fork, where the "
              "parent has read one. Start workers with spawn.",
              self->name);
    return;
  }
  if (!make_pipeline (self) || !(self->writer = gdl_writer_new (context, NULL, &self->error)))
    return;
  gst_dlpack_runner_start (self->runner);
  /* Only the server's answer tells a live playlist from a finished one. */
  while (!self->is_live && self->n_frames == 0 && advance (self, &cookie))
    continue;
}

static void
run_pipeline (GdlReaderSource *self)
{
  guint64 cookie = 0;

  while (!self->error && !self->is_complete && advance (self, &cookie))
    continue;
  gst_dlpack_runner_stop (self->runner);
  g_clear_pointer (&self->writer, gdl_writer_finish_and_free);
}

/* Takes @cause. */
static void
fail_to_read (GdlReaderSource *self, GError *cause)
{
  self->error = gdl_location_explain (self->location, self->name, cause);
  /* Among many sources, the user has to learn which one needs the copy. */
  if (g_error_matches (cause, GST_DLPACK_ERROR, GST_DLPACK_ERROR_COPY))
    g_prefix_error (&self->error, "Cannot read '%s': ", self->name);
  g_error_free (cause);
}

void
gdl_reader_source_start (GdlReaderSource *self)
{
  GError *cause = NULL;

  if (self->input)
    self->index = gdl_index_open (self->input, self->context->video_track, &cause);
  if (cause && cause->domain == GDL_NOT_A_FILE && *self->input->path)
    g_clear_error (&cause);
  if (cause)
    fail_to_read (self, cause);
  if (self->error)
    return;
  GST_DEBUG ("'%s' is %s", self->name,
             self->index ? "a file, and is decoded from its index"
                         : "no file, so it needs a pipeline");
  if (!self->index)
    start_pipeline (self);
}

static gboolean
read_through (GdlReaderSource *self, GError **error)
{
  g_autoptr (GdlPlan) plan = gdl_plan_new (self->index, &self->context->selection);
  const gboolean is_read = gdl_fill_run (&self->fill, plan, error);
  guint64 n_seen;

  gdl_plan_get_counts (plan, &n_seen, &self->n_frames);
  if (!is_read || self->context->selection.every <= 1)
    self->n_frames = self->fill.n_taken;
  return is_read && gdl_decoding_check (&self->decoding, self->index, plan, error);
}

/* The first frame of sample number @part, which spans @length of @n_frames. */
static guint
find_start (const GdlReaderContext *context, guint part, guint n_frames, guint64 length,
            guint64 *seed)
{
  const gdouble place = part + (context->shuffles ? gdl_seed_draw (seed) : 0.5);
  const gint64 middle = (gint64)(place * n_frames / context->n_samples);

  return (guint)MAX (MIN (middle - (gint64)length / 2, (gint64)n_frames - (gint64)length), 0);
}

/* The samples of @index, as arrays of GdlPlannedFrame. Within each the frames rise, so it
 * makes a plan; a clip that overlaps the one before begins the next. Only an array's last clip can
 * be short. */
static GPtrArray *
choose_samples (const GdlReaderContext *context, GdlIndex *index, guint64 seed)
{
  GPtrArray *passes = g_ptr_array_new_with_free_func ((GDestroyNotify)g_array_unref);
  const guint clip = MAX (context->clip, 1);
  GdlSelection selection = context->selection;
  g_autoptr (GArray) frames = NULL;
  GArray *pass = NULL;
  guint64 step = 1;
  guint last = 0;

  /* A clip can begin with any frame, and `every` is the step within it. */
  if (context->clip) {
    step = MAX (selection.every, 1);
    selection.every = 1;
  }
  frames = gdl_selection_list (&selection, index);
  for (guint part = 0; frames->len > 0 && part < context->n_samples; part++) {
    const guint start = find_start (context, part, frames->len, (clip - 1) * step + 1, &seed);

    if (!pass || start <= last) {
      pass = g_array_new (FALSE, FALSE, sizeof (GdlPlannedFrame));
      g_ptr_array_add (passes, pass);
    }
    for (guint i = 0; i < clip && start + i * step < frames->len; i++) {
      last = (guint)(start + i * step);
      g_array_append_val (pass, g_array_index (frames, GdlPlannedFrame, last));
    }
  }
  return passes;
}

static gboolean
read_samples (GdlReaderSource *self, GError **error)
{
  const guint64 seed = self->fill.seed;
  g_autoptr (GPtrArray) passes = NULL;
  gboolean is_read = TRUE;

  if (!gdl_index_get_container (self->index)->can_seek)
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                     "it can be read only once, and sampling has to count its frames first. Save "
                     "it as a file.");
  passes = choose_samples (self->context, self->index, ~seed);
  for (guint i = 0; is_read && i < passes->len; i++) {
    g_autoptr (GdlPlan) plan = gdl_plan_new_for_frames (self->index, passes->pdata[i]);

    self->fill.seed = gdl_seed_mix (seed, i);
    is_read = gdl_fill_run (&self->fill, plan, error);
  }
  self->n_frames = self->fill.n_taken;
  return is_read && gdl_decoding_check (&self->decoding, self->index, NULL, error);
}

gboolean
gdl_reader_source_run_to_end (GdlReaderSource *self, GError **error)
{
  GError *cause = NULL;

  if (self->index) {
    gdl_fill_share_device (&self->fill, self->index, self->n_sources);
    self->is_complete =
        self->context->n_samples ? read_samples (self, &cause) : read_through (self, &cause);
    g_clear_pointer (&self->index, gdl_index_free);
  } else if (self->runner) {
    run_pipeline (self);
  }
  if (cause)
    fail_to_read (self, cause);
  return !self->error || g_atomic_int_get (&self->fill.is_cancelled) ||
         gdl_fail_with_copy (self->error, error);
}

GdlSourceReport
gdl_reader_source_make_report (GdlReaderSource *self, const GError *error)
{
  GdlSourceReport report = {self->fill.source, self->is_complete && !self->error, self->n_frames,
                            self->fill.n_taken, error ? g_strdup (error->message) : NULL};

  if (self->warnings->len > 0)
    report.warnings = g_strdupv ((GStrv)self->warnings->pdata);
  return report;
}

void
gdl_reader_source_free (GdlReaderSource *self)
{
  g_clear_pointer (&self->runner, gst_dlpack_runner_free);
  g_clear_pointer (&self->input, gdl_input_free);
  gdl_copy_counter_unref (self->counter);
  g_ptr_array_unref (self->warnings);
  g_mutex_clear (&self->lock);
  g_clear_error (&self->error);
  g_free (self->location);
  g_free (self->name);
  g_free (self);
}

void
gdl_reader_source_cancel (GdlReaderSource *self)
{
  g_atomic_int_set (&self->fill.is_cancelled, TRUE);
  if (self->input)
    gdl_input_interrupt (self->input);
}

GstStructure *
gdl_reader_source_get_stats (GdlReaderSource *self)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);
  GstStructure *stats = NULL;

  if (self->element) {
    g_object_get (self->element, "stats", &stats, NULL);
    return stats;
  }
  stats = gst_structure_new_empty ("dlpack-stats");
  gdl_copy_counter_describe (self->counter, stats);
  return stats;
}
