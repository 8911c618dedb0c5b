/* What an element's `stats` property counts.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "model/stats.h"

#define N_LATENCIES 1024

struct GdlStats {
  GdlLedger *ledger;

  GMutex lock; /* guards what follows */
  guint64 frames, drops, requests;
  guint64 batches, batched_frames, largest_batch, last_batch_number;
  gint64 latencies[N_LATENCIES]; /* microseconds; a ring */
};

GdlStats *
gdl_stats_new (GdlLedger *ledger)
{
  GdlStats *stats = g_new0 (GdlStats, 1);

  stats->ledger = gdl_ledger_ref (ledger);
  g_mutex_init (&stats->lock);
  return stats;
}

void
gdl_stats_free (GdlStats *stats)
{
  gdl_ledger_unref (stats->ledger);
  g_mutex_clear (&stats->lock);
  g_free (stats);
}

guint64
gdl_stats_count_frame (GdlStats *stats, const GdlRequest *request)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&stats->lock);

  if (request)
    stats->latencies[stats->requests++ % N_LATENCIES] =
        g_get_monotonic_time () - request->submitted;
  if (request && request->batch_number != stats->last_batch_number) {
    stats->last_batch_number = request->batch_number;
    stats->batches++;
    stats->batched_frames += request->batch_size;
    stats->largest_batch = MAX (stats->largest_batch, request->batch_size);
  }
  return ++stats->frames;
}

void
gdl_stats_count_drop (GdlStats *stats, guint64 *frames, guint64 *drops)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&stats->lock);

  *frames = stats->frames;
  *drops = ++stats->drops;
}

static gint
compare_latencies (gconstpointer a, gconstpointer b)
{
  const gint64 first = *(const gint64 *)a, second = *(const gint64 *)b;

  return (first > second) - (first < second);
}

GstClockTime
gdl_stats_get_latency (GdlStats *stats, guint percentile)
{
  gint64 sorted[N_LATENCIES];
  gsize count;

  g_mutex_lock (&stats->lock);
  count = MIN (stats->requests, N_LATENCIES);
  memcpy (sorted, stats->latencies, count * sizeof *sorted);
  g_mutex_unlock (&stats->lock);
  if (count == 0)
    return 0;
  qsort (sorted, count, sizeof *sorted, compare_latencies);
  return sorted[(count * percentile + 99) / 100 - 1] * GST_USECOND;
}

GstStructure *
gdl_stats_describe (GdlStats *stats)
{
  GstStructure *description = gst_structure_new (
      "dlpack-stats", "latency-p50-ns", G_TYPE_UINT64, gdl_stats_get_latency (stats, 50),
      "latency-p99-ns", G_TYPE_UINT64, gdl_stats_get_latency (stats, 99), NULL);
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&stats->lock);

  gst_structure_set (
      description, "frames", G_TYPE_UINT64, stats->frames, "drops", G_TYPE_UINT64, stats->drops,
      "batches", G_TYPE_UINT64, stats->batches, "batch-size-mean", G_TYPE_DOUBLE,
      stats->batches ? (gdouble)stats->batched_frames / (gdouble)stats->batches : 0.0,
      "batch-size-max", G_TYPE_UINT64, stats->largest_batch, NULL);
  gdl_ledger_describe (stats->ledger, description);
  return description;
}
