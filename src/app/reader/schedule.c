/* Working through a list of sources. Each worker thread opens one, waits for its end and closes it,
 * so that a slow start or stop delays no other.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "app/reader/schedule.h"

#include "app/reader/feed.h"
#include "app/reader/jpegs.h"

struct GdlSchedule {
  const GdlReading *reading;
  const GdlSourceList *sources;
  guint max_open;
  guint *turns;    /* by place in the list: its place in the order */
  GdlPool *planes; /* for JPEG pictures */

  GMutex lock; /* guards what follows; no streaming thread takes it */
  GCond idle;
  GPtrArray *threads, *open;
  guint n_taken; /* the turns that workers have taken, which for JPEG files is several at once */
  guint n_working, n_started, n_failed;
  GQueue reports; /* of GdlReport */
  GstStructure *closed_copies;
  gboolean stopped;
  GError *error; /* of the failed source that is first in the list */
  guint failed;
  gboolean gives_up; /* because of that error */
};

static gpointer work (gpointer data);

/* All functions up to work() are called with the lock. */
static void
add_worker (GdlSchedule *schedule)
{
  schedule->n_working++;
  g_ptr_array_add (schedule->threads, g_thread_new ("dlpack-reader", work, schedule));
}

static gboolean
has_more (const GdlSchedule *schedule)
{
  return !schedule->stopped && !schedule->gives_up &&
         schedule->n_taken < schedule->sources->order->len;
}

/* After a failure, the files listed before it are read to their end, as a loop over the list would
 * have read them. A live source has no end to wait for. */
static void
cancel_unwanted (GdlSchedule *schedule)
{
  for (guint i = 0; i < schedule->open->len; i++) {
    GdlFeed *feed = schedule->open->pdata[i];

    if (schedule->stopped || (schedule->gives_up && (schedule->turns[gdl_feed_get_index (feed)] >
                                                         schedule->turns[schedule->failed] ||
                                                     gdl_feed_is_live (feed))))
      gdl_feed_cancel (feed);
  }
}

/* A machine that has run out of memory, or lost its GPU, would pass over every good file. */
static gboolean
can_pass_over (const GdlSchedule *schedule, const GError *error)
{
  return schedule->reading->skips_broken &&
         !g_error_matches (error, GST_DLPACK_ERROR, GST_DLPACK_ERROR_DEVICE) &&
         !g_error_matches (error, GST_DLPACK_ERROR, GST_DLPACK_ERROR_NO_MEMORY) &&
         !g_error_matches (error, GST_RESOURCE_ERROR, GST_RESOURCE_ERROR_NO_SPACE_LEFT);
}

static void
note_failure (GdlSchedule *schedule, guint index, const GError *error)
{
  const gboolean is_fatal = !can_pass_over (schedule, error);

  schedule->n_failed++;
  if (!is_fatal)
    gdl_copy_counter_warn_once (schedule->reading->counter, error->message);
  if (schedule->error &&
      (is_fatal == schedule->gives_up ? schedule->turns[schedule->failed] < schedule->turns[index]
                                      : !is_fatal))
    return;
  g_clear_error (&schedule->error);
  schedule->error = g_error_copy (error);
  schedule->failed = index;
  schedule->gives_up = is_fatal;
  cancel_unwanted (schedule);
}

/* Adds to each count in @sum the one of the same name in @more. */
static void
add_counts (GstStructure *sum, const GstStructure *more)
{
  for (gint i = 0; i < gst_structure_n_fields (sum); i++) {
    const gchar *name = gst_structure_nth_field_name (sum, i);
    guint64 a, b;

    if (gst_structure_get_uint64 (sum, name, &a) && gst_structure_get_uint64 (more, name, &b))
      gst_structure_set (sum, name, G_TYPE_UINT64, a + b, NULL);
  }
}

static void
add_feed_counts (GstStructure *sum, GdlFeed *feed)
{
  g_autoptr (GstStructure) stats = gdl_feed_get_stats (feed);

  add_counts (sum, stats);
}

static void
add_report (GdlSchedule *schedule, GdlReport report)
{
  g_queue_push_tail (&schedule->reports, g_memdup2 (&report, sizeof report));
}

/* Reads a source, for the most part without the lock. A live one would keep its place for
 * ever, so a new worker takes over the list; then the result is FALSE. */
static gboolean
read_source (GdlSchedule *schedule, guint turn)
{
  const GdlSourceList *sources = schedule->sources;
  const guint index = g_array_index (sources->order, guint, turn);
  GdlFeed *feed = gdl_feed_new (schedule->reading, sources->locations[index],
                                g_hash_table_lookup (sources->streams, GUINT_TO_POINTER (index)),
                                index, schedule->max_open);
  g_autoptr (GError) error = NULL;
  gboolean is_live;

  schedule->n_started++;
  g_ptr_array_add (schedule->open, feed);
  g_mutex_unlock (&schedule->lock);
  gdl_feed_start (feed);
  is_live = gdl_feed_is_live (feed);

  g_mutex_lock (&schedule->lock);
  if (is_live && has_more (schedule))
    add_worker (schedule);
  cancel_unwanted (schedule);
  g_mutex_unlock (&schedule->lock);
  gdl_feed_run_to_end (feed, &error);

  g_mutex_lock (&schedule->lock);
  g_ptr_array_remove_fast (schedule->open, feed);
  add_feed_counts (schedule->closed_copies, feed);
  add_report (schedule, gdl_feed_make_report (feed, error));
  if (error)
    note_failure (schedule, index, error);
  g_mutex_unlock (&schedule->lock);
  gdl_feed_free (feed);
  g_mutex_lock (&schedule->lock);
  return !is_live;
}

/* The same for the next source, or for the next JPEG files together. */
static gboolean
read_next (GdlSchedule *schedule)
{
  guint turn = schedule->n_taken;
  g_autoptr (GdlJpegs) jpegs = gdl_jpegs_new (schedule->reading, schedule->sources,
                                              schedule->planes, turn, schedule->max_open);
  const guint end = schedule->n_taken = jpegs ? gdl_jpegs_get_end (jpegs) : turn + 1;
  gboolean goes_on = TRUE;

  while (turn < end && !schedule->stopped &&
         !(schedule->gives_up && turn > schedule->turns[schedule->failed])) {
    guint count = 0;

    if (jpegs) {
      g_mutex_unlock (&schedule->lock);
      count = gdl_jpegs_write (jpegs, turn);
      g_mutex_lock (&schedule->lock);
    }
    if (count == 0)
      goes_on &= read_source (schedule, turn++);
    for (schedule->n_started += count; count > 0; count--)
      add_report (schedule, (GdlReport){g_array_index (schedule->sources->order, guint, turn++),
                                        .is_complete = TRUE, .n_decoded = 1, .n_frames = 1});
  }
  return goes_on;
}

static gpointer
work (gpointer data)
{
  GdlSchedule *schedule = data;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&schedule->lock);

  for (gboolean goes_on = TRUE; goes_on && has_more (schedule);)
    goes_on = read_next (schedule);
  if (--schedule->n_working == 0) {
    gdl_batcher_finish (schedule->reading->batcher);
    g_cond_broadcast (&schedule->idle);
  }
  return NULL;
}

GdlSchedule *
gdl_schedule_new (const GdlReading *reading, const GdlSourceList *sources, guint max_open)
{
  GdlSchedule *schedule = g_new0 (GdlSchedule, 1);

  schedule->reading = reading;
  schedule->sources = sources;
  schedule->max_open = max_open;
  schedule->turns = g_new0 (guint, g_strv_length (sources->locations));
  for (guint turn = 0; turn < sources->order->len; turn++)
    schedule->turns[g_array_index (sources->order, guint, turn)] = turn;
  schedule->planes = gdl_pool_new (reading->device, GDL_SPACE_DEVICE, 0);
  schedule->threads = g_ptr_array_new ();
  schedule->open = g_ptr_array_new ();
  /* Nothing has been copied yet, so this gives the fields with zeros. */
  schedule->closed_copies = gst_structure_new_empty ("copies");
  gdl_copy_counter_describe (reading->counter, schedule->closed_copies);
  g_mutex_init (&schedule->lock);
  g_cond_init (&schedule->idle);

  g_mutex_lock (&schedule->lock);
  for (guint i = 0; i < max_open; i++)
    add_worker (schedule);
  g_mutex_unlock (&schedule->lock);
  return schedule;
}

void
gdl_schedule_stop (GdlSchedule *schedule)
{
  g_mutex_lock (&schedule->lock);
  schedule->stopped = TRUE;
  cancel_unwanted (schedule);
  g_mutex_unlock (&schedule->lock);
  gdl_batcher_stop (schedule->reading->batcher);

  g_mutex_lock (&schedule->lock);
  while (schedule->n_working > 0)
    g_cond_wait (&schedule->idle, &schedule->lock);
  while (schedule->threads->len > 0)
    g_thread_join (g_ptr_array_steal_index_fast (schedule->threads, 0));
  g_clear_pointer (&schedule->planes, gdl_pool_free);
  g_mutex_unlock (&schedule->lock);
}

void
gdl_schedule_free (GdlSchedule *schedule)
{
  gdl_schedule_stop (schedule);
  g_ptr_array_unref (schedule->threads);
  g_ptr_array_unref (schedule->open);
  gst_structure_free (schedule->closed_copies);
  g_queue_clear_full (&schedule->reports, (GDestroyNotify)gdl_report_free);
  g_clear_error (&schedule->error);
  g_cond_clear (&schedule->idle);
  g_mutex_clear (&schedule->lock);
  g_free (schedule->turns);
  g_free (schedule);
}

GstStructure *
gdl_schedule_pop_report (GdlSchedule *schedule)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&schedule->lock);
  GdlReport *report = g_queue_pop_head (&schedule->reports);
  GstStructure *fields = report ? gdl_report_describe (report) : NULL;

  g_clear_pointer (&report, gdl_report_free);
  return fields;
}

gint
gdl_schedule_get_failure (GdlSchedule *schedule, GError **error)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&schedule->lock);

  if (!schedule->error || schedule->stopped ||
      (!schedule->gives_up && schedule->n_failed < schedule->n_started))
    return -1;
  g_propagate_error (error, g_error_copy (schedule->error));
  return (gint)schedule->failed;
}

void
gdl_schedule_describe (GdlSchedule *schedule, GstStructure *stats)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&schedule->lock);

  add_counts (stats, schedule->closed_copies);
  for (guint i = 0; i < schedule->open->len; i++)
    add_feed_counts (stats, schedule->open->pdata[i]);
  gst_structure_set (stats, "sources-open", G_TYPE_UINT, schedule->open->len, "sources-closed",
                     G_TYPE_UINT, schedule->n_started - schedule->open->len, "sources-failed",
                     G_TYPE_UINT, schedule->n_failed, NULL);
}
