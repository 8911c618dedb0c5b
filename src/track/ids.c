/* The ids that the trackers of one pipeline give out.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "track/tracker.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpacktrack", "Object tracker")

/* A tracker that is not ours goes on counting, so it is left this many ids. */
#define LEFT_TO_OTHERS 1000000000

/* Larger ids are hashes, which no count will reach. Ours stay exact in JSON's doubles. */
#define LARGEST_COUNT (G_GUINT64_CONSTANT (1) << 52)

/* The pipeline and each running tracker hold a reference. */
struct GdlTrackIds {
  guint64 last;
  guint n_running;
};

/* Guards every GdlTrackIds, and the making of one. */
static GMutex lock;

static gboolean
has_stock_tracker (GstObject *pipeline)
{
  g_autoptr (GstIterator) trackers = NULL;
  g_auto (GValue) first = G_VALUE_INIT;
  GstIteratorResult result;

  if (!GST_IS_BIN (pipeline))
    return FALSE;
  trackers = gst_bin_iterate_all_by_element_factory_name (GST_BIN (pipeline), "ioutracker");
  while ((result = gst_iterator_next (trackers, &first)) == GST_ITERATOR_RESYNC)
    gst_iterator_resync (trackers);
  return result == GST_ITERATOR_OK;
}

static gboolean
is_running (GstObject *pipeline)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (GST_OBJECT_GET_LOCK (pipeline));

  return GST_STATE (pipeline) >= GST_STATE_PAUSED;
}

GdlTrackIds *
gdl_track_ids_join (GstElement *tracker)
{
  const GQuark key = g_quark_from_static_string ("gst-dlpack-track-ids");
  g_autoptr (GstObject) pipeline = gst_object_get_toplevel (GST_OBJECT (tracker));
  const guint64 least = has_stock_tracker (pipeline) ? LEFT_TO_OTHERS : 0;
  const gboolean joins_late = is_running (pipeline);
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&lock);
  GdlTrackIds *ids = g_object_get_qdata (G_OBJECT (pipeline), key);

  if (!ids) {
    ids = g_atomic_rc_box_new0 (GdlTrackIds);
    g_object_set_qdata_full (G_OBJECT (pipeline), key, ids, g_atomic_rc_box_release);
  }
  ids->last = ids->n_running > 0 || joins_late ? MAX (ids->last, least) : least;
  GST_INFO_OBJECT (tracker, "ids begin after %" G_GUINT64_FORMAT "%s", ids->last,
                   least ? ", to leave room for those of ioutracker" : "");
  ids->n_running++;
  return g_atomic_rc_box_acquire (ids);
}

void
gdl_track_ids_leave (GdlTrackIds *ids)
{
  g_mutex_lock (&lock);
  ids->n_running--;
  g_mutex_unlock (&lock);
  g_atomic_rc_box_release (ids);
}

guint64
gdl_track_ids_next (GdlTrackIds *ids)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&lock);

  return ++ids->last;
}

void
gdl_track_ids_avoid (GdlTrackIds *ids, guint64 id)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&lock);

  if ((id == 0 || id > ids->last) && id < LARGEST_COUNT)
    ids->last = MAX (ids->last, (id / LEFT_TO_OTHERS + 1) * LEFT_TO_OTHERS);
}
