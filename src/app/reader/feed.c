/* One source of a reader. A file needs no pipeline and no thread but the caller's, which keeps a
 * short one cheap and lets it be read in a forked child.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "app/reader/feed-private.h"

#include "app/reader/sample.h"
#include "urisrc/location.h"
#include "urisrc/protocol.h"

#define MOST_WARNINGS_IN_REPORT 8

void
gdl_feed_warn (gpointer data, const gchar *text)
{
  GdlFeed *feed = data;

  gdl_copy_counter_warn_once (feed->reading->counter, text);
  g_mutex_lock (&feed->lock);
  if (feed->warnings->len < MOST_WARNINGS_IN_REPORT)
    g_ptr_array_add (feed->warnings, g_strdup (text));
  g_mutex_unlock (&feed->lock);
}

GdlFeed *
gdl_feed_new (const GdlReading *reading, const gchar *location, GInputStream *stream, guint index,
              guint n_sources)
{
  GdlFeed *feed = g_new0 (GdlFeed, 1);

  feed->reading = reading;
  feed->location = g_strdup (location);
  feed->name = gdl_location_get_name (location);
  feed->n_sources = n_sources;
  feed->counter =
      gdl_copy_counter_new_for_func ("The reader", reading->zero_copy, gdl_feed_warn, feed);
  gdl_decoding_init (&feed->decoding, reading->device, feed->counter, feed->name);
  feed->fill.reading = reading;
  feed->fill.decoding = &feed->decoding;
  feed->fill.source = index;
  feed->fill.seed = gdl_seed_mix (reading->seed, index);
  g_mutex_init (&feed->lock);
  feed->warnings = g_ptr_array_new_null_terminated (0, g_free, TRUE);
  if (stream)
    feed->input = gdl_input_new_for_stream (stream);
  else if (gdl_protocol_may_be_file (location, GDL_LIVENESS_AUTO))
    feed->input = gdl_location_make_input (location, GDL_HTTP_PATIENCE, &feed->error);
  return feed;
}

/* Takes @cause. */
static void
fail_to_read (GdlFeed *feed, GError *cause)
{
  feed->error = gdl_location_explain (feed->location, feed->name, cause);
  /* Among many sources, the user has to learn which one needs the copy. */
  if (g_error_matches (cause, GST_DLPACK_ERROR, GST_DLPACK_ERROR_COPY))
    g_prefix_error (&feed->error, "Cannot read '%s': ", feed->name);
  g_error_free (cause);
}

void
gdl_feed_start (GdlFeed *feed)
{
  GError *cause = NULL;

  if (feed->input)
    feed->index = gdl_index_open (feed->input, feed->reading->video_track, &cause);
  if (cause && cause->domain == GDL_NOT_A_FILE && *feed->input->path)
    g_clear_error (&cause);
  if (cause)
    fail_to_read (feed, cause);
  if (!feed->index && !feed->error)
    gdl_feed_start_pipeline (feed);
}

static gboolean
read_through (GdlFeed *feed, GError **error)
{
  g_autoptr (GdlPlan) plan = gdl_plan_new (feed->index, &feed->reading->selection);
  const gboolean is_read = gdl_fill_run (&feed->fill, plan, error);
  guint64 n_seen;

  gdl_plan_get_counts (plan, &n_seen, &feed->n_frames);
  if (!is_read || feed->reading->selection.every <= 1)
    feed->n_frames = feed->fill.n_taken;
  return is_read && gdl_decoding_check (&feed->decoding, feed->index, plan, error);
}

static gboolean
read_samples (GdlFeed *feed, GError **error)
{
  const guint64 seed = feed->fill.seed;
  g_autoptr (GdlPlan) whole = NULL;
  g_autoptr (GPtrArray) passes = NULL;
  gboolean is_read = TRUE;

  if (!gdl_index_get_container (feed->index)->can_seek)
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                     "it can be read only once, and sampling has to count its frames first. Save "
                     "it as a file.");
  passes = gdl_sample_choose (feed->reading, feed->index, ~seed);
  for (guint i = 0; is_read && i < passes->len; i++) {
    g_autoptr (GdlPlan) plan = gdl_plan_new_for_frames (feed->index, passes->pdata[i]);

    feed->fill.seed = gdl_seed_mix (seed, i);
    is_read = gdl_fill_run (&feed->fill, plan, error);
  }
  feed->n_frames = feed->fill.n_taken;
  return is_read && gdl_decoding_check (&feed->decoding, feed->index, NULL, error);
}

gboolean
gdl_feed_run_to_end (GdlFeed *feed, GError **error)
{
  GError *cause = NULL;

  if (feed->index) {
    gdl_fill_share_device (&feed->fill, feed->index, feed->n_sources);
    feed->is_complete =
        feed->reading->n_samples ? read_samples (feed, &cause) : read_through (feed, &cause);
    g_clear_pointer (&feed->index, gdl_index_free);
  } else if (feed->runner) {
    gdl_feed_run_pipeline (feed);
  }
  if (cause)
    fail_to_read (feed, cause);
  if (!feed->error || g_atomic_int_get (&feed->fill.is_cancelled))
    return TRUE;
  g_propagate_error (error, g_error_copy (feed->error));
  return FALSE;
}

GdlReport
gdl_feed_make_report (GdlFeed *feed, const GError *error)
{
  GdlReport report = {feed->fill.source, feed->is_complete && !feed->error, feed->n_frames,
                      feed->fill.n_taken, error ? g_strdup (error->message) : NULL};

  if (feed->warnings->len > 0)
    report.warnings = g_strdupv ((GStrv)feed->warnings->pdata);
  return report;
}

void
gdl_feed_free (GdlFeed *feed)
{
  g_clear_pointer (&feed->runner, gst_dlpack_runner_free);
  g_clear_pointer (&feed->input, gdl_input_free);
  gdl_copy_counter_unref (feed->counter);
  g_ptr_array_unref (feed->warnings);
  g_mutex_clear (&feed->lock);
  g_clear_error (&feed->error);
  g_free (feed->location);
  g_free (feed->name);
  g_free (feed);
}

guint
gdl_feed_get_index (const GdlFeed *feed)
{
  return feed->fill.source;
}

gboolean
gdl_feed_is_live (GdlFeed *feed)
{
  return g_atomic_int_get (&feed->is_live);
}

void
gdl_feed_cancel (GdlFeed *feed)
{
  g_atomic_int_set (&feed->fill.is_cancelled, TRUE);
  if (feed->input)
    gdl_input_interrupt (feed->input);
}

GstStructure *
gdl_feed_get_stats (GdlFeed *feed)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&feed->lock);
  GstStructure *stats = NULL;

  if (feed->source) {
    g_object_get (feed->source, "stats", &stats, NULL);
    return stats;
  }
  stats = gst_structure_new_empty ("dlpack-stats");
  gdl_copy_counter_describe (feed->counter, stats);
  return stats;
}
