/* Keeps our threads out of a runtime that the exiting process is tearing down.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "backends/exit-gate.h"

#define PATIENCE (5 * G_TIME_SPAN_SECOND)

static GMutex lock; /* guards the rest */
static GCond emptied;
static guint inside;
static gboolean closed, gave_up;

gboolean
gdl_exit_gate_enter (void)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&lock);

  if (!closed)
    inside++;
  return !closed;
}

void
gdl_exit_gate_leave (void)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&lock);

  if (--inside == 0)
    g_cond_broadcast (&emptied);
}

gboolean
gdl_exit_gate_close (void)
{
  gint64 deadline = g_get_monotonic_time () + PATIENCE;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&lock);

  closed = TRUE;
  while (inside > 0 && !gave_up)
    gave_up = !g_cond_wait_until (&emptied, &lock, deadline);
  return inside == 0;
}

gboolean
gdl_exit_gate_gave_up (void)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&lock);

  return gave_up;
}
