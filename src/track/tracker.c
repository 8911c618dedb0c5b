/* ByteTrack's method: tracks take the detections first, and those left over take the weak boxes,
 * which is what a half-hidden or blurred object gives.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "track/tracker.h"

#include "track/assignment.h"

/* Many weak boxes are background, so they must fit better than detections. */
#define WEAK_MIN_IOU 0.5

/* Detectors waver between labels, such as car and truck, while the box stays. */
#define RELABEL_MIN_IOU 0.7
#define RELABEL_GAIN 0.5

/* Where one object covers another, their one box is more likely that of the one in front. */
#define LOST_GAIN 0.7

/* Until it has had this many boxes, a track's speed is little more than a guess. */
#define BOXES_FOR_SPEED 3

/* Until then this share of their sides is added to each edge of both boxes, so that a fast object
 * can be followed, above all with `every`. */
#define YOUNG_MARGIN 0.5F

typedef struct {
  GdlObservation last; /* the last box that was not weak */
  GdlMotion motion;
  GdlBox predicted;      /* or its box in this frame, once it is paired */
  GstClockTime seen_at;  /* on the tracker's clock */
  guint n_boxes;         /* up to BOXES_FOR_SPEED */
  gboolean is_confirmed; /* others end with their first miss */
  gboolean is_lost;      /* it had no box in the last frame that was looked at */
  gboolean is_shown;     /* it had one there that was not weak */
  gboolean is_paired;    /* in this frame */
} Track;

struct GdlTracker {
  GArray *tracks; /* Track, the oldest first */
  GdlTrackIds *ids;
  gboolean has_looked;
  GstClockTime time;  /* the last frame's, as it was given */
  GstClockTime clock; /* advances with every frame, whatever their times */

  GdlAssignment *assignment;
  GPtrArray *candidates; /* Track: the assignment's columns */
};

/* The rounds of pairing, each among the tracks and the boxes that are still free. */
typedef enum {
  ROUND_CONFIRMED,
  ROUND_CONFIRMED_WEAK,
  ROUND_YOUNG,
  ROUND_TENTATIVE_WEAK,
  N_ROUNDS,
} Round;

static gboolean
takes_part (const Track *track, Round round)
{
  if (round == ROUND_CONFIRMED)
    return track->is_confirmed;
  if (round == ROUND_CONFIRMED_WEAK)
    return track->is_confirmed && !track->is_lost;
  if (round == ROUND_YOUNG)
    return track->n_boxes < BOXES_FOR_SPEED && !track->is_lost;
  return !track->is_confirmed;
}

GdlTracker *
gdl_tracker_new (GdlTrackIds *ids)
{
  GdlTracker *tracker = g_new0 (GdlTracker, 1);

  tracker->tracks = g_array_new (FALSE, FALSE, sizeof (Track));
  tracker->ids = ids;
  tracker->assignment = gdl_assignment_new ();
  tracker->candidates = g_ptr_array_new ();
  gdl_tracker_reset (tracker);
  return tracker;
}

void
gdl_tracker_free (GdlTracker *tracker)
{
  g_array_unref (tracker->tracks);
  gdl_assignment_free (tracker->assignment);
  g_ptr_array_unref (tracker->candidates);
  g_free (tracker);
}

void
gdl_tracker_reset (GdlTracker *tracker)
{
  g_array_set_size (tracker->tracks, 0);
  tracker->has_looked = FALSE;
  tracker->time = GST_CLOCK_TIME_NONE;
  tracker->clock = 0;
}

static Track *
track_at (const GdlTracker *tracker, guint index)
{
  return &g_array_index (tracker->tracks, Track, index);
}

void
gdl_tracker_scale (GdlTracker *tracker, gdouble across, gdouble down)
{
  for (guint i = 0; i < tracker->tracks->len; i++)
    gdl_motion_scale (&track_at (tracker, i)->motion, across, down);
}

/* By time and not by frames, because live sources drop frames and files vary their rate. */
static void
advance (GdlTracker *tracker, GstClockTime time, GstClockTime max_lost)
{
  const GstClockTime elapsed = GST_CLOCK_TIME_IS_VALID (time) && time > tracker->time
                                   ? time - tracker->time
                                   : GDL_MOTION_STEP;
  guint n_kept = 0;

  tracker->time = time;
  tracker->clock += elapsed;
  for (guint i = 0; i < tracker->tracks->len; i++) {
    Track *track = track_at (tracker, i);

    if (track->is_lost && (!track->is_confirmed || tracker->clock - track->seen_at > max_lost))
      continue;
    gdl_motion_predict (&track->motion, (gdouble)elapsed / GDL_MOTION_STEP);
    track->predicted = gdl_motion_get_box (&track->motion);
    track->is_paired = FALSE;
    *track_at (tracker, n_kept++) = *track;
  }
  g_array_set_size (tracker->tracks, n_kept);
}

static GdlBox
widen (GdlBox box, gfloat margin)
{
  const gfloat x = (box.right - box.left) * margin, y = (box.bottom - box.top) * margin;

  return (GdlBox){box.left - x, box.top - y, box.right + x, box.bottom + y};
}

static gdouble
area_of (GdlBox box)
{
  return (gdouble)(box.right - box.left) * (box.bottom - box.top);
}

static gdouble
iou_of (GdlBox a, GdlBox b)
{
  const GdlBox common = {MAX (a.left, b.left), MAX (a.top, b.top), MIN (a.right, b.right),
                         MIN (a.bottom, b.bottom)};

  if (common.right <= common.left || common.bottom <= common.top)
    return 0;
  return area_of (common) / (area_of (a) + area_of (b) - area_of (common));
}

static void
allow_tracks (GdlTracker *tracker, Round round, const GdlObservation *observation, gdouble min_iou)
{
  const gfloat margin = round == ROUND_YOUNG ? YOUNG_MARGIN : 0;
  const GdlBox box = widen (observation->box, margin);

  for (guint i = 0; i < tracker->candidates->len; i++) {
    const Track *track = tracker->candidates->pdata[i];
    const gdouble iou = iou_of (box, widen (track->predicted, margin));
    const gdouble gain = track->is_lost ? iou * LOST_GAIN : iou;

    if (iou <= 0 || iou < min_iou)
      continue;
    if (track->last.label == observation->label)
      gdl_assignment_allow (tracker->assignment, i, gain);
    else if (iou >= RELABEL_MIN_IOU)
      gdl_assignment_allow (tracker->assignment, i, gain * RELABEL_GAIN);
  }
}

static void
take_box (GdlTracker *tracker, Track *track, GdlObservation *observation)
{
  observation->track = track->last.track;
  observation->first_seen = track->last.first_seen;
  observation->last_seen = tracker->time;
  if (!observation->is_weak)
    track->last = *observation;
  track->predicted = observation->box;
  track->seen_at = tracker->clock;
  track->n_boxes = MIN (track->n_boxes + 1, BOXES_FOR_SPEED);
  track->is_lost = FALSE;
  track->is_shown = !observation->is_weak;
  track->is_paired = TRUE;
}

static void
pair (GdlTracker *tracker, Round round, gdouble min_iou, GArray *observations)
{
  const gboolean of_weak_boxes = round == ROUND_CONFIRMED_WEAK || round == ROUND_TENTATIVE_WEAK;
  GPtrArray *candidates = tracker->candidates;

  g_ptr_array_set_size (candidates, 0);
  for (guint i = 0; i < tracker->tracks->len; i++)
    if (!track_at (tracker, i)->is_paired && takes_part (track_at (tracker, i), round))
      g_ptr_array_add (candidates, track_at (tracker, i));
  if (candidates->len == 0)
    return;

  gdl_assignment_begin (tracker->assignment, candidates->len);
  for (guint i = 0; i < observations->len; i++) {
    const GdlObservation *observation = &g_array_index (observations, GdlObservation, i);

    if (!observation->track && observation->is_weak == of_weak_boxes)
      allow_tracks (tracker, round, observation,
                    observation->is_weak ? MAX (min_iou, WEAK_MIN_IOU) : min_iou);
    gdl_assignment_end_row (tracker->assignment);
  }

  for (guint i = 0; i < candidates->len; i++) {
    const guint row = gdl_assignment_get_row (tracker->assignment, i);
    Track *track = candidates->pdata[i];

    if (row == GDL_UNPAIRED)
      continue;
    gdl_motion_correct (&track->motion, g_array_index (observations, GdlObservation, row).box);
    take_box (tracker, track, &g_array_index (observations, GdlObservation, row));
    track->is_confirmed = TRUE;
  }
}

static void
begin_track (GdlTracker *tracker, GdlObservation *observation)
{
  /* What is there from the start is not a flicker. */
  Track track = {.last = {.track = gdl_track_ids_next (tracker->ids), .first_seen = tracker->time},
                 .is_confirmed = !tracker->has_looked};

  gdl_motion_init (&track.motion, observation->box);
  take_box (tracker, &track, observation);
  g_array_append_val (tracker->tracks, track);
}

static void
lose (Track *track)
{
  track->is_lost = TRUE;
  track->is_shown = FALSE;
  /* A box shrinks as its object goes behind another, and would go on to nothing. */
  track->motion.size[0].rate = track->motion.size[1].rate = 0;
}

static void
carry (const Track *track, GArray *observations)
{
  GdlObservation carried = track->last;

  carried.box = track->predicted;
  g_array_append_val (observations, carried);
}

void
gdl_tracker_update (GdlTracker *tracker, const GdlTrackOptions *options, GstClockTime time,
                    gboolean skipped, GArray *observations)
{
  advance (tracker, time, options->max_lost);
  for (Round round = 0; round < N_ROUNDS; round++)
    pair (tracker, round, options->min_iou, observations);

  for (guint i = 0; i < observations->len; i++) {
    GdlObservation *observation = &g_array_index (observations, GdlObservation, i);

    if (!observation->track && !observation->is_weak)
      begin_track (tracker, observation);
  }
  for (guint i = 0; i < tracker->tracks->len; i++) {
    Track *track = track_at (tracker, i);

    if (!track->is_paired && !skipped)
      lose (track);
    else if (!track->is_paired && track->is_shown)
      carry (track, observations);
  }
  tracker->has_looked |= !skipped;
}

void
gdl_tracker_list_undetected (const GdlTracker *tracker, GArray *observations)
{
  for (guint i = 0; i < tracker->tracks->len; i++)
    if (!track_at (tracker, i)->is_shown)
      carry (track_at (tracker, i), observations);
}
