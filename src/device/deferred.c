/* Releasing memory only after the device has finished with it.
 *
 * One thread polls the events. Waiting on each in turn would let one slow stream hold back the
 * others' memory, and a callback in the stream would stall the user's work behind it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "device/device.h"

#define SHORTEST_PAUSE_MICROSECONDS 100
#define LONGEST_PAUSE_MICROSECONDS 2000

typedef struct {
  GDestroyNotify release;
  gpointer data;
  guint n_events;
  GdlEvent *events[];
} Pending;

/* Lets go of the events that have happened, and tells whether that was all of them. */
static gboolean
is_due (Pending *pending)
{
  while (pending->n_events > 0 && gdl_event_is_done (pending->events[pending->n_events - 1]))
    gdl_event_unref (pending->events[--pending->n_events]);
  return pending->n_events == 0;
}

static void
release_due (GPtrArray *waiting)
{
  for (guint i = waiting->len; i-- > 0;) {
    Pending *pending = waiting->pdata[i];

    if (is_due (pending)) {
      pending->release (pending->data);
      g_ptr_array_remove_index_fast (waiting, i);
    }
  }
}

static gpointer
watch (gpointer arrivals)
{
  g_autoptr (GPtrArray) waiting = g_ptr_array_new_with_free_func (g_free);
  gulong pause = SHORTEST_PAUSE_MICROSECONDS;

  while (TRUE) {
    Pending *pending =
        waiting->len ? g_async_queue_try_pop (arrivals) : g_async_queue_pop (arrivals);

    for (; pending; pending = g_async_queue_try_pop (arrivals)) {
      g_ptr_array_add (waiting, pending);
      pause = SHORTEST_PAUSE_MICROSECONDS;
    }
    g_usleep (pause);
    pause = MIN (pause * 2, LONGEST_PAUSE_MICROSECONDS);
    release_due (waiting);
  }
  return NULL;
}

static GAsyncQueue *
get_arrivals (void)
{
  static GAsyncQueue *arrivals;

  if (g_once_init_enter_pointer (&arrivals)) {
    GAsyncQueue *queue = g_async_queue_new ();

    g_thread_unref (g_thread_new ("dlpack-release", watch, queue));
    g_once_init_leave_pointer (&arrivals, queue);
  }
  return arrivals;
}

void
gdl_release_after (GdlEvent *const *events, guint n_events, GDestroyNotify release, gpointer data)
{
  Pending *pending;

  while (n_events > 0 && gdl_event_is_done (events[n_events - 1]))
    n_events--;
  if (n_events == 0) {
    release (data);
    return;
  }
  pending = g_malloc (sizeof *pending + n_events * sizeof (GdlEvent *));
  pending->release = release;
  pending->data = data;
  pending->n_events = n_events;
  for (guint i = 0; i < n_events; i++)
    pending->events[i] = gdl_event_ref (events[i]);
  g_async_queue_push (get_arrivals (), pending);
}
