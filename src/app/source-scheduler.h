/* Which sources of a list are open: for the reader, and for the command and Ray over their streams.
 *
 * Sources open in the list's order, each as soon as fewer than `max_open` are being
 * read. A file that is read in parts counts once for each. A live source has no end to wait for, so
 * it does not count.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/common.h"

/* Its owner locks it. No call waits, and none but the first allocates. Free it with g_free(). */
typedef struct {
  guint max_open, n_sources;
  guint next; /* the position of the first source that has not been opened */
  guint n_open, n_counted;
  guint8 counts[]; /* by position: what each source adds to @n_counted */
} GdlSourceScheduler;

/* A @max_open of 0 is the default for the device. */
GdlSourceScheduler *gdl_source_scheduler_new (guint n_sources, guint max_open, gboolean on_gpu);

/* FALSE where no source is waiting, or there is no room. */
gboolean gdl_source_scheduler_open_next (GdlSourceScheduler *scheduler, guint *position);
void gdl_source_scheduler_close (GdlSourceScheduler *scheduler, guint position);

/* Tells what has become of an open source. Gives whether it may open another part. */
gboolean gdl_source_scheduler_update (GdlSourceScheduler *scheduler, guint position, guint n_parts,
                                      gboolean is_live);

/* Whether so few sources are left that reading one in parts is worth it. */
gboolean gdl_source_scheduler_may_split (const GdlSourceScheduler *scheduler);

/* The sources that wait before @position will not be given out. G_MAXUINT is all of them. */
void gdl_source_scheduler_skip_to (GdlSourceScheduler *scheduler, guint position);
