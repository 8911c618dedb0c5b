/* Streams of key frames that take turns at the pool's decoders, of which a GPU has only hundreds.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/turns.h"

#include <stdatomic.h>

#define MOST_TURNS 16

static atomic_uint n_streams;

static GMutex lock;
static GCond ended;
static guint n_turns; /* under the lock */

void
gdl_turn_begin (GdlTurn *turn)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&lock);

  while (n_turns == MOST_TURNS)
    g_cond_wait (&ended, &lock);
  n_turns++;
  turn->is_under_way = TRUE;
}

void
gdl_turn_end (GdlTurn *turn)
{
  if (!turn->is_under_way)
    return;
  turn->is_under_way = FALSE;
  g_mutex_lock (&lock);
  n_turns--;
  g_cond_signal (&ended);
  g_mutex_unlock (&lock);
}

guint
gdl_turn_count (GdlTurn *turn, gboolean takes_turns)
{
  if (takes_turns != turn->is_counted)
    n_streams += takes_turns ? 1 : -1;
  turn->is_counted = takes_turns;
  return takes_turns ? n_streams : 1;
}
