/* A stream's queue, with this test in the engine's place.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "engine/frame-queue.h"
#include "support.h"

#define SECONDS_OF_RACING 4
#define PATIENCE (20 * G_TIME_SPAN_SECOND)

/* Longer than a thread takes to wake. */
#define LONGEST_DELAY (30 * GST_USECOND)

/* The linker sends the queue's calls here. */
GdlWorker *ignore_requests (GdlClient *client,
                            const GPtrArray *requests) __asm__ ("__wrap_gdl_client_submit");
void ignore_state (GdlClient *client, GdlClientState state) __asm__ ("__wrap_gdl_client_set_state");

GdlWorker *
ignore_requests (GdlClient *client, const GPtrArray *requests)
{
  return NULL;
}

void
ignore_state (GdlClient *client, GdlClientState state)
{
}

static gint n_popped;

static gpointer
pop_all (gpointer queue)
{
  for (GdlEntry entry; gdl_frame_queue_pop (queue, &entry); g_atomic_int_inc (&n_popped))
    gdl_entry_clear (&entry);
  return NULL;
}

/* The request finishes at any moment from before the popping thread wakes to after it gives up. */
static void
run_live_frame (GdlFrameQueue *queue)
{
  g_autoptr (GdlRequest) request = gdl_request_new ();
  GdlEntry entry = {GST_MINI_OBJECT_CAST (gst_buffer_new ()),
                    g_ptr_array_new_with_free_func ((GDestroyNotify)gdl_request_unref)};

  g_ptr_array_add (entry.requests, gdl_request_ref (request));
  gdl_frame_queue_push (queue, &entry, 1, NULL);
  request->nearly_done (request->user_data, g_get_monotonic_time () + g_random_int_range (0, 100));
  for (GstClockTime end = gst_util_get_timestamp () + g_random_int_range (0, LONGEST_DELAY);
       gst_util_get_timestamp () < end;)
    continue;
  g_atomic_int_set (&request->finished, TRUE);
  request->done (request->user_data);
}

GST_START_TEST (a_frame_that_is_polled_for_is_never_left_waiting)
{
  const gint64 end = g_get_monotonic_time () + SECONDS_OF_RACING * G_TIME_SPAN_SECOND;
  GdlFrameQueue *queue = gdl_frame_queue_new (NULL);
  GThread *popper = g_thread_new ("popper", pop_all, queue);

  for (gint n_frames = 1; g_get_monotonic_time () < end; n_frames++) {
    const gint64 deadline = g_get_monotonic_time () + PATIENCE;

    run_live_frame (queue);
    while (g_atomic_int_get (&n_popped) < n_frames && g_get_monotonic_time () < deadline)
      g_thread_yield ();
    fail_unless_equals_int (g_atomic_int_get (&n_popped), n_frames);
  }
  gdl_frame_queue_set_flushing (queue, TRUE);
  g_thread_join (popper);
  gdl_frame_queue_free (queue);
}
GST_END_TEST

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_test (tests, a_frame_that_is_polled_for_is_never_left_waiting);
}

TEST_MAIN (TEST_CPU, add_tests)
