/* What dlpackinfer asks the other elements of its stream, and its answers to the same questions.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "infer/gstdlpackinfer.h"

#include "base/detectors.h"
#include "base/negotiation.h"
#include "meta/weak.h"
#include "urisrc/gstdlpackurisrc.h"

#define FILE_FRAMES_IN_FLIGHT 8
#define LIVE_FRAMES_IN_FLIGHT 3
#define MOST_AUTOMATIC_FRAMES_IN_FLIGHT 32

/* A model's files share these out: enough for two instances to have two full batches each, while
 * as many again are being decoded or pushed. */
#define FRAMES_IN_FLIGHT_OF_A_MODEL 288
#define FRAMES_IN_FLIGHT_OF_FEW_FILES 24

/* Then no other branch needs the decoder's surfaces, and no other model takes more of them. */
static gboolean
follows_decoder (GstDLPackInfer *self)
{
  g_autoptr (GstPad) peer = gst_pad_get_peer (self->parent.sinkpad);
  g_autoptr (GstElement) element = peer ? gst_pad_get_parent_element (peer) : NULL;

  return element && (GST_IS_VIDEO_DECODER (element) || GST_IS_DLPACK_URI_SRC (element));
}

static guint
choose_file_capacity (GstDLPackInfer *self)
{
  const GdlSetup *setup = gdl_processor_get_setup (self->processor);
  const gboolean batches = setup->max_batch > 1 || (setup->permissions.changes & GDL_CHANGE_BATCH);
  const guint share = FRAMES_IN_FLIGHT_OF_A_MODEL / gdl_client_count_members (setup->client);

  if (!setup->permissions.adds_instances || !batches || !follows_decoder (self))
    return FILE_FRAMES_IN_FLIGHT;
  return CLAMP (share, FILE_FRAMES_IN_FLIGHT, FRAMES_IN_FLIGHT_OF_FEW_FILES);
}

static void
settle_capacity (GstDLPackInfer *self)
{
  const GdlSettings *settings = gdl_processor_get_setup (self->processor)->settings;
  const GdlChoice leaky = gdl_settings_get_enum (settings, "leaky");
  const guint every =
      MIN (gdl_processor_get_tuning (self->processor)->every, MOST_AUTOMATIC_FRAMES_IN_FLIGHT);
  const gboolean live = self->demands.is_live;
  guint capacity = gdl_settings_get_uint (settings, "max-in-flight");

  if (self->file_capacity == 0)
    self->file_capacity = choose_file_capacity (self);
  /* Frames that are passed over wait in line too. */
  if (capacity == 0)
    capacity = MIN ((live ? LIVE_FRAMES_IN_FLIGHT : self->file_capacity) + 2 * (every - 1),
                    MOST_AUTOMATIC_FRAMES_IN_FLIGHT);
  GST_OBJECT_LOCK (self);
  self->capacity = capacity;
  GST_OBJECT_UNLOCK (self);
  self->leaks = leaky == GDL_CHOICE_YES || (leaky == GDL_CHOICE_AUTO && live);
  GDL_FILTER_LOG (
      INFO, self, "holding up to %u frames of a %s (max-in-flight=%u every=%u), and then %s",
      capacity, live ? "live source" : "file", gdl_settings_get_uint (settings, "max-in-flight"),
      every, self->leaks ? "dropping the oldest" : "making upstream wait");
}

void
gdl_infer_ask_peers (GstDLPackInfer *self)
{
  g_autoptr (GstQuery) tensors =
      gst_query_new_custom (GST_QUERY_CUSTOM, gst_structure_new_empty (GDL_TENSORS_QUERY));
  g_autoptr (GstQuery) weak = gdl_weak_query_new ();
  GdlDemands *demands = &self->demands;

  *demands = (GdlDemands){.is_live = gdl_upstream_is_live (self->parent.sinkpad)};
  g_atomic_int_set (&self->is_live, demands->is_live);
  demands->wants_tensors = gst_pad_peer_query (self->parent.srcpad, tensors);
  gst_pad_peer_query (self->parent.srcpad, weak);
  if (!gdl_weak_query_parse (weak, &demands->lowest_score))
    demands->lowest_score = 1;
  GDL_FILTER_LOG (DEBUG, self, "downstream %s tensors, and wants weak boxes from a score of %g",
                  demands->wants_tensors ? "reads" : "does not ask for", demands->lowest_score);
  settle_capacity (self);
}

static gboolean
binds_tensors (GstDLPackInfer *self)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (GST_OBJECT_GET_LOCK (self));

  return gdl_settings_is_stated (self->parent.settings, "inputs");
}

gboolean
gdl_infer_answer_upstream (GstDLPackInfer *self, GstQuery *query)
{
  return (gdl_query_has_name (query, GDL_TENSORS_QUERY) && binds_tensors (self)) ||
         gst_pad_peer_query (self->parent.srcpad, query);
}

gboolean
gdl_infer_answer_downstream (GstDLPackInfer *self, GstQuery *query)
{
  g_mutex_lock (&self->queue_lock);
  gdl_detectors_answer (query, self->queue ? self->processor : NULL);
  g_mutex_unlock (&self->queue_lock);
  return gst_pad_peer_query (self->parent.sinkpad, query);
}
