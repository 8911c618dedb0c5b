/* Which packets to decode, and from where, for the frames that are wanted.
 *
 * Frames are chosen in the order shown. The next one's packets are given up to its own, from its
 * key frame or from where the decoder stands, less those that no wanted frame depends on.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/plan.h"

#include "decode/bitstream.h"
#include "decode/references.h"

#include <math.h>
#include <stdatomic.h>

/* Periods begin this much early, since containers round timestamps and cameras' clocks jitter. */
#define MOST_TOLERANCE (5 * GST_MSECOND)

struct GdlPlan {
  GdlIndex *index;
  GdlSelection selection;
  gboolean is_listed; /* all frames were given beforehand */
  gboolean splits;

  /* Choosing. */
  guint next_frame; /* GDL_NO_FRAME before the first */
  gboolean has_chosen_all, has_reached_end;
  _Atomic guint64 n_seen, n_dropped;
  guint64 n_wanted;
  guint64 first_position; /* the wanted frames before it were given before it was resumed */
  GstClockTime origin;
  gint64 period;
  GArray *wanted; /* of GdlPlannedFrame; those from @n_given on may not have been given yet */
  guint n_given;

  /* The present run. */
  gboolean is_running, lacks_key;
  gboolean has_left_key;     /* it has passed a key frame only for the frames shown before that */
  guint first_key, last_key; /* it decodes the frames that have these keys, and those between */
  guint cursor;              /* its next packet */
  GdlIndexFrame target;
  gboolean has_target;
  guint first_packet; /* of all runs */
  GdlStep returned;   /* where it has a packet, it is the next */
};

gboolean
gdl_check_range (gdouble start, gdouble end, GError **error)
{
  return end == -1 || end > start ||
         gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "end is %g, which is not after start, %g. Give a later end, in seconds from the "
                   "beginning of the file.",
                   end, start);
}

/* A frame's time, printed to the microsecond, must not pass for a time after it. */
static GstClockTime
to_time (gdouble seconds)
{
  return (GstClockTime)MAX (llround (seconds * GST_SECOND) - (gint64)GST_USECOND / 2, 0);
}

GdlSelection
gdl_select_range (gdouble start, gdouble end)
{
  return (GdlSelection){to_time (start), end < 0 ? GST_CLOCK_TIME_NONE : to_time (end)};
}

gint64
gdl_find_period (gdouble max_fps, GstClockTimeDiff elapsed)
{
  const gdouble length = GDL_PERIOD (max_fps);

  return (gint64)floor (((gdouble)elapsed + MIN (length / 8, MOST_TOLERANCE)) / length);
}

GdlPlan *
gdl_plan_new (GdlIndex *index, const GdlSelection *selection)
{
  GdlPlan *self = g_new0 (GdlPlan, 1);

  self->index = index;
  self->selection = *selection;
  self->first_packet = GDL_NO_FRAME;
  self->wanted = g_array_new (FALSE, FALSE, sizeof (GdlPlannedFrame));
  gdl_plan_resume (self, 0);
  return self;
}

static GdlPlannedFrame *
get_wanted (const GdlPlan *self, guint place)
{
  return &g_array_index (self->wanted, GdlPlannedFrame, place);
}

GdlPlan *
gdl_plan_new_for_frames (GdlIndex *index, const GArray *frames)
{
  GdlPlan *self = gdl_plan_new (index, &GDL_SELECT_ALL);

  self->is_listed = self->has_chosen_all = TRUE;
  self->n_seen = frames->len;
  g_array_append_vals (self->wanted, frames->data, frames->len);
  for (guint i = 0; i < frames->len; i++)
    get_wanted (self, i)->position = i;
  return self;
}

void
gdl_plan_free (GdlPlan *self)
{
  g_clear_pointer (&self->returned.packet, gdl_packet_free);
  g_array_unref (self->wanted);
  g_free (self);
}

GstClockTime
gdl_plan_get_end (const GdlPlan *self)
{
  return self->selection.end;
}

void
gdl_plan_set_splitting (GdlPlan *self, gboolean splits)
{
  self->splits = splits;
}

void
gdl_plan_put_back (GdlPlan *self, const GdlStep *step)
{
  self->returned = *step;
}

/* Frame dropping depends on the frames before, so all are chosen again. */
void
gdl_plan_resume (GdlPlan *self, guint64 position)
{
  g_clear_pointer (&self->returned.packet, gdl_packet_free);
  g_array_set_size (self->wanted, 0);
  *self = (GdlPlan){.index = self->index,
                    .selection = self->selection,
                    .next_frame = GDL_NO_FRAME,
                    .first_position = position,
                    .origin = GST_CLOCK_TIME_NONE,
                    .period = -1,
                    .wanted = self->wanted,
                    .cursor = self->cursor,
                    .first_packet = self->first_packet};
}

/* Periods begin with the first frame, which lines them up with the key frames of most cameras. */
static gboolean
begins_period (GdlPlan *self, GstClockTime time)
{
  const gint64 previous = self->period;

  if (!GST_CLOCK_TIME_IS_VALID (self->origin))
    self->origin = time;
  self->period = gdl_find_period (self->selection.max_fps, GST_CLOCK_DIFF (self->origin, time));
  return self->period != previous;
}

/* Decides on one more frame, and gives it in @frame. FALSE where there is none. */
static gboolean
choose (GdlPlan *self, GdlIndexFrame *frame)
{
  const GdlSelection *selection = &self->selection;
  const gboolean drops = selection->keyframes_only || selection->max_fps > 0;

  if (self->has_chosen_all)
    return FALSE;
  if (self->next_frame == GDL_NO_FRAME)
    self->next_frame = selection->start > 0 && gdl_index_get_container (self->index)->can_seek
                           ? gdl_index_find_frame (self->index, selection->start)
                           : 0;
  self->has_reached_end = !gdl_index_get_frame (self->index, self->next_frame, frame);
  self->has_chosen_all = self->has_reached_end || frame->time >= selection->end;
  if (self->has_chosen_all)
    return FALSE;

  const guint index = self->next_frame++;
  if (frame->time < selection->start)
    return TRUE;

  const guint64 n_left = self->n_seen++ - self->n_dropped;
  if ((selection->keyframes_only && !frame->is_key) ||
      (selection->max_fps > 0 && !begins_period (self, frame->time))) {
    self->n_dropped++;
  } else if (n_left % MAX (selection->every, 1) == 0) {
    const GdlPlannedFrame wanted = {index, drops ? n_left : index, self->n_wanted++, frame->time,
                                    frame->duration};

    if (wanted.position >= self->first_position)
      g_array_append_val (self->wanted, wanted);
  }
  return TRUE;
}

GArray *
gdl_selection_list (const GdlSelection *selection, GdlIndex *index)
{
  g_autoptr (GdlPlan) plan = gdl_plan_new (index, selection);
  GdlIndexFrame frame;

  while (choose (plan, &frame))
    continue;
  return g_array_ref (plan->wanted);
}

static gboolean
was_given (const GdlPlan *self, const GdlIndexFrame *frame)
{
  return self->is_running && frame->last_packet < self->cursor && frame->key >= self->first_key &&
         frame->key <= self->last_key;
}

/* The next wanted frame that the run has not covered. Or, where a pipe's packets pile up before one
 * is found, any frame that uses them up. */
static gboolean
find_target (GdlPlan *self)
{
  for (;; self->n_given++) {
    if (!self->is_listed && self->n_given > 0) {
      g_array_remove_range (self->wanted, 0, self->n_given);
      self->n_given = 0;
    }
    while (self->n_given == self->wanted->len) {
      if (!choose (self, &self->target))
        return FALSE;
      gdl_index_release_packets (self->index, self->target.key);
      if (self->wanted->len == 0 && gdl_index_is_full (self->index) &&
          !was_given (self, &self->target))
        return TRUE;
    }
    if (!gdl_index_get_frame (self->index, get_wanted (self, self->n_given)->index, &self->target))
      return FALSE;
    if (!was_given (self, &self->target))
      return TRUE;
  }
}

static gint
compare_index (gconstpointer index, gconstpointer frame)
{
  const guint a = *(const guint *)index, b = ((const GdlPlannedFrame *)frame)->index;

  return (a > b) - (a < b);
}

/* NULL where the frame is not wanted, or was given already. Valid until more are chosen. */
static const GdlPlannedFrame *
find_wanted (GdlPlan *self, guint index)
{
  GdlIndexFrame later;

  while (self->next_frame <= index && choose (self, &later))
    continue;
  if (self->n_given == self->wanted->len)
    return NULL;
  return bsearch (&index, get_wanted (self, self->n_given), self->wanted->len - self->n_given,
                  sizeof (GdlPlannedFrame), compare_index);
}

static void
assign_role (GdlPlan *self, guint index, GdlStep *step)
{
  const GdlPlannedFrame *wanted;
  GdlIndexFrame frame;

  if (index == GDL_NO_FRAME || !gdl_index_get_frame (self->index, index, &frame) ||
      frame.key < self->first_key)
    return;
  wanted = find_wanted (self, index);
  /* The next run gives it, and it counts there. */
  if (wanted && frame.key > self->last_key)
    return;
  step->role = wanted ? GDL_STEP_WANTED : GDL_STEP_REFERENCE;
  step->frame = wanted ? *wanted : (GdlPlannedFrame){.index = index, .time = frame.time};
  step->is_unordered = frame.is_unordered;
}

/* Whether a wanted frame may depend on packet @number. It goes back from as far as references are
 * known, and takes all that is still kept there as needed. A later call can only find fewer to be
 * needed, so no packet is given that refers to one that was not. */
static gboolean
is_referred_to (GdlPlan *self, guint number)
{
  guint64 needed = 0; /* bit 0 is the packet that the loop is at, and bit 1 the one before */
  GdlIndexPacket later;

  for (guint distance = GDL_REFERENCE_REACH; distance > 0; distance--, needed >>= 1) {
    if (!gdl_index_get_packet (self->index, number + distance, &later))
      continue;
    if (distance == GDL_REFERENCE_REACH)
      needed = (guint64)later.kept << 1;
    else if ((needed & 1) || !later.is_optional ||
             (later.frame != GDL_NO_FRAME && find_wanted (self, later.frame)))
      needed |= (guint64)later.refers_to << 1;
  }
  return needed & 1;
}

/* Of the packet before the cursor. To look ahead in a pipe would hold its frames back. */
static gboolean
is_unused (GdlPlan *self, const GdlIndexPacket *packet, const GdlStep *step)
{
  if (step->role == GDL_STEP_WANTED || step->begins_run)
    return FALSE;
  return packet->is_disposable || (packet->is_optional && !self->lacks_key &&
                                   gdl_index_get_container (self->index)->can_seek &&
                                   !is_referred_to (self, self->cursor - 1));
}

/* A run that had no key frame gives way at the first, from where hardware can take over. */
static gboolean
should_end_run (const GdlPlan *self)
{
  return self->lacks_key ||
         (self->splits && self->cursor - self->first_key >= GDL_LEAST_PACKETS_IN_RUN);
}

static gboolean
needs_new_run (GdlPlan *self, const GdlIndexFrame *previous)
{
  GdlIndexPacket first, next;

  if (!self->is_running || self->target.key < self->first_key)
    return TRUE;
  if (self->target.key <= self->last_key)
    return FALSE;
  gdl_index_get_packet (self->index, self->first_key, &first);
  gdl_index_get_packet (self->index, self->target.key, &next);
  return self->target.key != self->cursor || should_end_run (self) || first.track != next.track ||
         self->target.width != previous->width || self->target.height != previous->height;
}

static gboolean
aim (GdlPlan *self, GdlStep *step)
{
  const GdlIndexFrame previous = self->target;

  self->has_target = find_target (self);
  if (!self->has_target || !needs_new_run (self, &previous))
    return self->has_target;
  step->begins_run = TRUE;
  step->changes_size =
      self->target.width != previous.width || self->target.height != previous.height;
  step->lacks_key = self->lacks_key = self->target.lacks_key;
  self->is_running = TRUE;
  self->has_left_key = FALSE;
  self->cursor = self->first_key = self->last_key = self->target.key;
  self->first_packet = MIN (self->first_packet, self->cursor);
  return TRUE;
}

gboolean
gdl_plan_next (GdlPlan *self, GdlStep *step, GError **error)
{
  GdlIndexPacket packet;
  gboolean is_left_out;

  *step = self->returned;
  self->returned = (GdlStep){0};
  if (step->packet)
    return TRUE;
  do {
    if ((!self->has_target || self->cursor > self->target.last_packet) && !aim (self, step))
      return FALSE;
    step->role = GDL_STEP_NONE;
    if (!gdl_index_get_packet (self->index, self->cursor, &packet)) {
      /* The delay that was allowed for reaches beyond the end. */
      self->cursor = self->target.last_packet + 1;
      packet = (GdlIndexPacket){0};
      is_left_out = TRUE;
      continue;
    }
    if (packet.is_key && self->cursor > self->last_key && should_end_run (self) &&
        !self->target.is_unordered)
      self->has_left_key = TRUE;
    else if (packet.is_key)
      self->last_key = self->cursor;
    self->cursor++;
    assign_role (self, packet.frame, step);
    is_left_out = is_unused (self, &packet, step);
  } while (is_left_out && packet.placeholder_size == 0);

  step->track = packet.track;
  step->is_key = packet.is_key;
  if (is_left_out)
    step->role = GDL_STEP_NONE;
  step->packet = is_left_out ? gdl_index_load_placeholder (self->index, &packet)
                             : gdl_index_load_packet (self->index, self->cursor - 1, error);
  if (!step->packet)
    return FALSE;
  gdl_bitstream_restore_state (packet.track->codec->codec_id,
                               step->begins_run ? packet.state : NULL, step->packet);
  /* A key frame that this run has left to the next is given to both. */
  if (!self->is_listed && !self->has_left_key)
    gdl_index_release_packets (self->index, self->cursor);
  return TRUE;
}

void
gdl_plan_get_counts (const GdlPlan *self, guint64 *n_seen, guint64 *n_left)
{
  const guint64 n_dropped = self->n_dropped;

  *n_seen = self->n_seen;
  *n_left = *n_seen - n_dropped;
}

gchar *
gdl_plan_describe_damage (GdlPlan *self)
{
  const guint last = self->has_reached_end ? G_MAXUINT : self->cursor - 1;
  const gboolean has_run = self->first_packet != GDL_NO_FRAME;

  if (self->selection.start == 0 && !self->is_listed)
    return has_run || self->has_reached_end ? gdl_index_describe_damage (self->index, 0, last)
                                            : NULL;
  if (has_run)
    return gdl_index_describe_damage (self->index, self->first_packet, last);
  /* The part that was asked for may be the one that is missing. */
  return self->has_reached_end ? gdl_index_describe_damage (self->index, GDL_AT_THE_END, last)
                               : NULL;
}
