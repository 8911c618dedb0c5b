/* Shows ThreadSanitizer the ordering that GLib and GStreamer provide.
 *
 * Those libraries are not instrumented, and GLib's locks are futexes, which TSan cannot see. It
 * would report every guarded field, and silencing those reports would leave it nothing to find. So
 * the program defines the functions again: each tells TSan what it orders, and calls the real one.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include <dlfcn.h>
#include <gst/gst.h>
#include <sanitizer/tsan_interface.h>

#define REAL(name)                                                           \
  ({                                                                         \
    static gpointer found;                                                   \
    if (!__atomic_load_n (&found, __ATOMIC_RELAXED))                         \
      __atomic_store_n (&found, dlsym (RTLD_NEXT, #name), __ATOMIC_RELAXED); \
    (__typeof__ (name) *)__atomic_load_n (&found, __ATOMIC_RELAXED);         \
  })

const char *tsan_options (void) __asm__ ("__tsan_default_options");

/* What the libraries do inside, through memcpy() and the like, is ordered by means unseen. */
const char *
tsan_options (void)
{
  return "ignore_noninstrumented_modules=1 halt_on_error=1 report_thread_leaks=0";
}

static gboolean
acquired_if (gboolean taken, gpointer object)
{
  if (taken)
    __tsan_acquire (object);
  return taken;
}

void
g_mutex_lock (GMutex *mutex)
{
  REAL (g_mutex_lock) (mutex);
  __tsan_acquire (mutex);
}

gboolean
g_mutex_trylock (GMutex *mutex)
{
  return acquired_if (REAL (g_mutex_trylock) (mutex), mutex);
}

void
g_mutex_unlock (GMutex *mutex)
{
  __tsan_release (mutex);
  REAL (g_mutex_unlock) (mutex);
}

void
g_cond_wait (GCond *cond, GMutex *mutex)
{
  __tsan_release (mutex);
  REAL (g_cond_wait) (cond, mutex);
  __tsan_acquire (mutex);
}

gboolean
g_cond_wait_until (GCond *cond, GMutex *mutex, gint64 end_time)
{
  gboolean in_time;

  __tsan_release (mutex);
  in_time = REAL (g_cond_wait_until) (cond, mutex, end_time);
  __tsan_acquire (mutex);
  return in_time;
}

void
g_rec_mutex_lock (GRecMutex *mutex)
{
  REAL (g_rec_mutex_lock) (mutex);
  __tsan_acquire (mutex);
}

gboolean
g_rec_mutex_trylock (GRecMutex *mutex)
{
  return acquired_if (REAL (g_rec_mutex_trylock) (mutex), mutex);
}

void
g_rec_mutex_unlock (GRecMutex *mutex)
{
  __tsan_release (mutex);
  REAL (g_rec_mutex_unlock) (mutex);
}

/* Readers release to a place of their own, so that they are not ordered among themselves. */
void
g_rw_lock_reader_lock (GRWLock *lock)
{
  REAL (g_rw_lock_reader_lock) (lock);
  __tsan_acquire (lock);
}

void
g_rw_lock_reader_unlock (GRWLock *lock)
{
  __tsan_release (lock->i);
  REAL (g_rw_lock_reader_unlock) (lock);
}

void
g_rw_lock_writer_lock (GRWLock *lock)
{
  REAL (g_rw_lock_writer_lock) (lock);
  __tsan_acquire (lock);
  __tsan_acquire (lock->i);
}

void
g_rw_lock_writer_unlock (GRWLock *lock)
{
  __tsan_release (lock);
  REAL (g_rw_lock_writer_unlock) (lock);
}

void
g_async_queue_push (GAsyncQueue *queue, gpointer data)
{
  __tsan_release (queue);
  REAL (g_async_queue_push) (queue, data);
}

static gpointer
popped (GAsyncQueue *queue, gpointer data)
{
  return acquired_if (data != NULL, queue) ? data : NULL;
}

gpointer
g_async_queue_pop (GAsyncQueue *queue)
{
  return popped (queue, REAL (g_async_queue_pop) (queue));
}

gpointer
g_async_queue_try_pop (GAsyncQueue *queue)
{
  return popped (queue, REAL (g_async_queue_try_pop) (queue));
}

gpointer
g_async_queue_timeout_pop (GAsyncQueue *queue, guint64 timeout)
{
  return popped (queue, REAL (g_async_queue_timeout_pop) (queue, timeout));
}

typedef struct {
  GstCallAsyncFunc function;
  gpointer data;
} Call;

static void
make_call (gpointer data)
{
  g_autofree Call *call = data;

  __tsan_acquire (call);
  call->function (call->data);
}

void
gst_call_async (GstCallAsyncFunc func, gpointer user_data)
{
  Call *call = g_new (Call, 1);

  *call = (Call){func, user_data};
  __tsan_release (call);
  REAL (gst_call_async) (make_call, call);
}

/* The names are also macros, whose fast path is an atomic load that TSan sees. */
#undef g_once_init_enter
#undef g_once_init_leave
#undef g_once_init_enter_pointer
#undef g_once_init_leave_pointer

gboolean
g_once_init_enter (volatile void *location)
{
  return !acquired_if (!REAL (g_once_init_enter) (location), (gpointer)location);
}

void
g_once_init_leave (volatile void *location, gsize result)
{
  __tsan_release ((gpointer)location);
  REAL (g_once_init_leave) (location, result);
}

gboolean
g_once_init_enter_pointer (void *location)
{
  return !acquired_if (!REAL (g_once_init_enter_pointer) (location), location);
}

void
g_once_init_leave_pointer (void *location, gpointer result)
{
  __tsan_release (location);
  REAL (g_once_init_leave_pointer) (location, result);
}

/* Whoever drops the last reference sees what the other owners did. */

static _Thread_local GDestroyNotify pending_clear;

static void
clear_box (gpointer box)
{
  __tsan_acquire (box);
  if (pending_clear)
    pending_clear (box);
}

void
g_atomic_rc_box_release_full (gpointer box, GDestroyNotify clear)
{
  __tsan_release (box);
  pending_clear = clear;
  REAL (g_atomic_rc_box_release_full) (box, clear_box);
}

gboolean
g_atomic_ref_count_dec (gatomicrefcount *count)
{
  return g_atomic_int_dec_and_test (count);
}

/* FALSE, with nothing changed, for the last reference. */
static gboolean
drop_one_of_several (gint *count)
{
  for (gint seen = g_atomic_int_get (count); seen > 1; seen = g_atomic_int_get (count))
    if (g_atomic_int_compare_and_exchange (count, seen, seen - 1))
      return TRUE;
  return FALSE;
}

void
gst_mini_object_unref (GstMiniObject *object)
{
  if (!drop_one_of_several (&object->refcount))
    REAL (gst_mini_object_unref) (object);
}

void
g_object_unref (gpointer object)
{
  if (!drop_one_of_several ((gint *)&((GObject *)object)->ref_count))
    REAL (g_object_unref) (object);
}
