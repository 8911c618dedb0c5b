/* Keeping CUDA graph captures apart from calls that may wait for the whole device.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "device/capture-lock.h"

#include <pthread.h>

struct GdlCaptureLock {
  pthread_rwlock_t rwlock;
};

/* With many sources, some decoder is always opening or closing. Under a GRWLock, which prefers
 * readers, a model would then never get to capture. */
static GdlCaptureLock the_lock = {PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};
static _Thread_local guint depth;

GdlCaptureLock *
gdl_capture_lock_exclude (void)
{
  if (depth++ == 0)
    pthread_rwlock_rdlock (&the_lock.rwlock);
  return &the_lock;
}

GdlCaptureLock *
gdl_capture_lock_take (void)
{
  if (depth++ == 0)
    pthread_rwlock_wrlock (&the_lock.rwlock);
  return &the_lock;
}

void
gdl_capture_lock_release (GdlCaptureLock *lock)
{
  if (--depth == 0)
    pthread_rwlock_unlock (&lock->rwlock);
}
