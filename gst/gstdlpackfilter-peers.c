/* What the filter asks the other elements of its stream, and its answers to the same questions.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "gstdlpackfilter-private.h"

#include "detectors.h"
#include "negotiation.h"
#include "results/weak.h"

/* Travels upstream. Each detector sets `answered`, and strikes its labels out of `unknown`. */
#define LABELS_QUERY "dlpack-labels"

#define FILE_FRAMES_IN_FLIGHT 8
#define LIVE_FRAMES_IN_FLIGHT 3
#define MOST_AUTOMATIC_FRAMES_IN_FLIGHT 32

/* A misspelt label would only ever give no results. */
static void
check_region_labels (GdlFilter *filter)
{
  const gchar *const *labels = gdl_job_get_region_labels (filter->job);
  g_autoptr (GstQuery) query = NULL;
  g_auto (GStrv) unknown = NULL;
  g_autofree gchar *text = NULL;

  if (!labels)
    return;
  query = gst_query_new_custom (
      GST_QUERY_CUSTOM, gst_structure_new (LABELS_QUERY, "unknown", G_TYPE_STRV, labels, NULL));
  gst_pad_peer_query (filter->sinkpad, query);
  gst_structure_get (gst_query_get_structure (query), "unknown", G_TYPE_STRV, &unknown, NULL);
  if (!gst_structure_has_field (gst_query_get_structure (query), "answered") || !unknown[0])
    return;
  text = g_strdup_printf ("regions names '%s', which is not a label of any dlpackinfer upstream. "
                          "Check its spelling, and that the detector has labels.",
                          unknown[0]);
  gdl_ledger_warn_once (gdl_job_get_setup (filter->job)->ledger, text);
}

static void
settle_capacity (GdlFilter *filter)
{
  const GdlSettings *settings = gdl_job_get_setup (filter->job)->settings;
  const GdlChoice leaky = gdl_settings_get_enum (settings, "leaky");
  const guint every =
      MIN (gdl_job_get_tuning (filter->job)->every, MOST_AUTOMATIC_FRAMES_IN_FLIGHT);
  const gboolean live = filter->demands.is_live;
  guint capacity = gdl_settings_get_uint (settings, "max-in-flight");

  /* Frames that are passed over wait in line too. */
  if (capacity == 0)
    capacity = MIN ((live ? LIVE_FRAMES_IN_FLIGHT : FILE_FRAMES_IN_FLIGHT) + 2 * (every - 1),
                    MOST_AUTOMATIC_FRAMES_IN_FLIGHT);
  GST_OBJECT_LOCK (filter->element);
  filter->capacity = capacity;
  GST_OBJECT_UNLOCK (filter->element);
  filter->leaks = leaky == GDL_CHOICE_YES || (leaky == GDL_CHOICE_AUTO && live);
}

void
gdl_filter_ask_peers (GdlFilter *filter)
{
  g_autoptr (GstQuery) latency = gst_query_new_latency ();
  g_autoptr (GstQuery) tensors =
      gst_query_new_custom (GST_QUERY_CUSTOM, gst_structure_new_empty (GDL_TENSORS_QUERY));
  g_autoptr (GstQuery) weak = gdl_weak_query_new ();
  GdlDemands *demands = &filter->demands;

  *demands = (GdlDemands){0};
  if (gst_pad_peer_query (filter->sinkpad, latency))
    gst_query_parse_latency (latency, &demands->is_live, NULL, NULL);
  g_atomic_int_set (&filter->is_live, demands->is_live);
  demands->wants_tensors = gst_pad_peer_query (filter->srcpad, tensors);
  gst_pad_peer_query (filter->srcpad, weak);
  if (!gdl_weak_query_parse (weak, &demands->lowest_score))
    demands->lowest_score = 1;
  settle_capacity (filter);
  check_region_labels (filter);
}

static gboolean
is_query (GstQuery *query, const gchar *name)
{
  const GstStructure *structure = gst_query_get_structure (query);

  return structure && gst_structure_has_name (structure, name);
}

static gboolean
binds_tensors (GdlFilter *filter)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (GST_OBJECT_GET_LOCK (filter->element));

  return gdl_settings_is_stated (filter->settings, "inputs");
}

gboolean
gdl_filter_answer_upstream (GdlFilter *filter, GstQuery *query)
{
  return (is_query (query, GDL_TENSORS_QUERY) && binds_tensors (filter)) ||
         gst_pad_peer_query (filter->srcpad, query);
}

static void
strike_out_labels (GdlFilter *filter, GstStructure *question)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&filter->queue_lock);
  g_autoptr (GStrvBuilder) left = g_strv_builder_new ();
  g_auto (GStrv) asked = NULL, unknown = NULL;

  if (!filter->queue || !gdl_job_finds_boxes (filter->job) ||
      !gst_structure_get (question, "unknown", G_TYPE_STRV, &asked, NULL))
    return;
  for (gchar **label = asked; *label; label++)
    if (!gdl_job_has_label (filter->job, *label))
      g_strv_builder_add (left, *label);
  unknown = g_strv_builder_end (left);
  gst_structure_set (question, "unknown", G_TYPE_STRV, unknown, "answered", G_TYPE_BOOLEAN, TRUE,
                     NULL);
}

gboolean
gdl_filter_answer_downstream (GdlFilter *filter, GstQuery *query)
{
  if (is_query (query, LABELS_QUERY) && gst_query_is_writable (query))
    strike_out_labels (filter, gst_query_writable_structure (query));
  g_mutex_lock (&filter->queue_lock);
  gdl_detectors_answer (query, filter->queue ? gdl_job_get_setup (filter->job) : NULL,
                        filter->sinkpad);
  g_mutex_unlock (&filter->queue_lock);
  return gst_pad_peer_query (filter->sinkpad, query);
}
