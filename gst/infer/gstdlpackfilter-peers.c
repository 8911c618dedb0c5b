/* What the filter asks the other elements of its stream, and its answers to the same questions.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "infer/gstdlpackfilter-private.h"

#include "base/detectors.h"
#include "base/negotiation.h"
#include "meta/weak.h"
#include "urisrc/gstdlpackurisrc.h"

#define FILE_FRAMES_IN_FLIGHT 8
#define LIVE_FRAMES_IN_FLIGHT 3
#define MOST_AUTOMATIC_FRAMES_IN_FLIGHT 32

/* Fewer files than this cannot fill a model's batches with 8 frames each. */
#define MANY_FILES 6
#define FRAMES_IN_FLIGHT_OF_FEW_FILES 24

/* Then no other branch needs the decoder's surfaces, and no other model takes more of them. */
static gboolean
follows_decoder (GdlFilter *filter)
{
  g_autoptr (GstPad) peer = gst_pad_get_peer (filter->sinkpad);
  g_autoptr (GstElement) element = peer ? gst_pad_get_parent_element (peer) : NULL;

  return element && (GST_IS_VIDEO_DECODER (element) || GST_IS_DLPACK_URI_SRC (element));
}

static guint
choose_file_capacity (GdlFilter *filter)
{
  const GdlSetup *setup = gdl_processor_get_setup (filter->processor);
  const gboolean batches = setup->max_batch > 1 || (setup->permissions.changes & GDL_CHANGE_BATCH);

  return setup->permissions.adds_instances && batches && follows_decoder (filter) &&
                 gdl_client_count_members (setup->client) < MANY_FILES
             ? FRAMES_IN_FLIGHT_OF_FEW_FILES
             : FILE_FRAMES_IN_FLIGHT;
}

static void
settle_capacity (GdlFilter *filter)
{
  const GdlSettings *settings = gdl_processor_get_setup (filter->processor)->settings;
  const GdlChoice leaky = gdl_settings_get_enum (settings, "leaky");
  const guint every =
      MIN (gdl_processor_get_tuning (filter->processor)->every, MOST_AUTOMATIC_FRAMES_IN_FLIGHT);
  const gboolean live = filter->demands.is_live;
  guint capacity = gdl_settings_get_uint (settings, "max-in-flight");

  if (filter->file_capacity == 0)
    filter->file_capacity = choose_file_capacity (filter);
  /* Frames that are passed over wait in line too. */
  if (capacity == 0)
    capacity = MIN ((live ? LIVE_FRAMES_IN_FLIGHT : filter->file_capacity) + 2 * (every - 1),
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

gboolean
gdl_filter_answer_downstream (GdlFilter *filter, GstQuery *query)
{
  g_mutex_lock (&filter->queue_lock);
  gdl_detectors_answer (query, filter->queue ? filter->processor : NULL);
  g_mutex_unlock (&filter->queue_lock);
  return gst_pad_peer_query (filter->sinkpad, query);
}
