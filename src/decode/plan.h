/* Which packets to decode, and from where, for the frames that are wanted.
 *
 * Reading straight through, seeking, frame dropping and sampling differ only in which frames those
 * are.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "decode/index.h"

typedef struct {
  guint index;    /* its number in the file */
  guint64 number; /* the same, or after frame dropping its number among the frames that are left */
  guint64 position; /* among the wanted frames, from 0 */
  GstClockTime time, duration;
} GdlPlannedFrame;

/* Each step narrows down the one before. */
typedef struct {
  GstClockTime start, end; /* from @start up to, and not including, @end */
  gboolean keyframes_only;
  gdouble max_fps; /* the first frame of each period; 0 is all */
  guint every;     /* frames 0, N, 2N and so on; 0 is all */
} GdlSelection;

#define GDL_SELECT_ALL ((GdlSelection){.end = GST_CLOCK_TIME_NONE})

#define GDL_MAX_SECONDS 1e9

/* In seconds, as users give them. An @end of -1 is none. */
gboolean gdl_check_range (gdouble start, gdouble end, GError **error);
GdlSelection gdl_select_range (gdouble start, gdouble end);

/* In nanoseconds, for a @max_fps above 0. */
#define GDL_PERIOD(max_fps) MIN (GST_SECOND / (max_fps), (gdouble)G_MAXINT * GST_SECOND)
/* The number of the period of a frame that comes @elapsed after the first. */
gint64 gdl_find_period (gdouble max_fps, GstClockTimeDiff elapsed);

typedef enum {
  GDL_STEP_NONE,      /* no frame, a placeholder, or a frame that this run began too late for */
  GDL_STEP_REFERENCE, /* wanted frames may refer to it */
  GDL_STEP_WANTED,
} GdlStepRole;

/* One packet for a decoder. */
typedef struct {
  AVPacket *packet;
  const GdlTrack *track;
  gboolean begins_run; /* it needs none of the packets before, so any decoder can take over */
  gboolean lacks_key;  /* it begins a run with no key frame */
  gboolean is_key, is_unordered;
  gboolean changes_size; /* it begins a run whose frames may differ in size from the last run's */
  GdlStepRole role;
  GdlPlannedFrame frame; /* unless the role is none */
} GdlStep;

/* For one thread at a time, which is also the only user of the index. */
typedef struct GdlPlan GdlPlan;

GdlPlan *gdl_plan_new (GdlIndex *index, const GdlSelection *selection);

/* For @frames, an array of GdlPlannedFrame with rising indices. It sets their positions. */
GdlPlan *gdl_plan_new_for_frames (GdlIndex *index, const GArray *frames);
void gdl_plan_free (GdlPlan *plan);

/* All the frames of @selection, as an array of GdlPlannedFrame. */
GArray *gdl_selection_list (const GdlSelection *selection, GdlIndex *index);

/* That of its selection. */
GstClockTime gdl_plan_get_end (const GdlPlan *plan);

/* A run costs a new parser, and the wait for its last frames. */
#define GDL_LEAST_PACKETS_IN_RUN 24

/* Makes it begin a new run at key frames even where it could go on, for several decoders. */
void gdl_plan_set_splitting (GdlPlan *plan, gboolean splits);

/* The caller frees the step's packet. FALSE at the end, and with @error. */
gboolean gdl_plan_next (GdlPlan *plan, GdlStep *step, GError **error);

/* Takes the last step back, with its packet, to give it again. */
void gdl_plan_put_back (GdlPlan *plan, const GdlStep *step);

/* Begins a new run, for the wanted frames from @position on. For the plan of a selection, in a file
 * that can seek. */
void gdl_plan_resume (GdlPlan *plan, guint64 position);

/* The frames so far that were within `start` and `end`, and those of them that frame dropping left.
 * Thread-safe. */
void gdl_plan_get_counts (const GdlPlan *plan, guint64 *n_seen, guint64 *n_left);

/* After the end: any damage that the index has in the part that was read. */
gchar *gdl_plan_describe_damage (GdlPlan *plan);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlPlan, gdl_plan_free)
