/* One source of a reader. A file needs no pipeline and no thread but the caller's, which keeps a
 * short one cheap and lets it be read in a forked child.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "app/reader/source.h"

#include "app/reader/sample.h"
#include "urisrc/location.h"
#include "urisrc/protocol.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackreader", "Reading sources into batches")

#define MOST_WARNINGS_IN_REPORT 8

void
gdl_reader_source_warn (gpointer data, const gchar *text)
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
  self->counter = gdl_copy_counter_new_for_func ("The reader", context->zero_copy,
                                                 gdl_reader_source_warn, self);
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
    gdl_reader_source_start_pipeline (self);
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

static gboolean
read_samples (GdlReaderSource *self, GError **error)
{
  const guint64 seed = self->fill.seed;
  g_autoptr (GdlPlan) whole = NULL;
  g_autoptr (GPtrArray) passes = NULL;
  gboolean is_read = TRUE;

  if (!gdl_index_get_container (self->index)->can_seek)
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                     "it can be read only once, and sampling has to count its frames first. Save "
                     "it as a file.");
  passes = gdl_sample_choose (self->context, self->index, ~seed);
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
    gdl_reader_source_run_pipeline (self);
  }
  if (cause)
    fail_to_read (self, cause);
  if (!self->error || g_atomic_int_get (&self->fill.is_cancelled))
    return TRUE;
  g_propagate_error (error, g_error_copy (self->error));
  return FALSE;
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
