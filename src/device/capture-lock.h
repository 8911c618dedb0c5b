/* Keeping CUDA graph captures apart from calls that may wait for the whole device, which would
 * spoil them.
 *
 * A thread that holds the lock may ask for it again, but not go from excluding to capturing.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include <glib.h>

typedef struct GdlCaptureLock GdlCaptureLock;

/* No capture is under way until the result is released. Any number of threads can hold this. */
GdlCaptureLock *gdl_capture_lock_exclude (void);

/* For a capture. No other thread holds the lock until the result is released. */
GdlCaptureLock *gdl_capture_lock_take (void);

void gdl_capture_lock_release (GdlCaptureLock *lock);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlCaptureLock, gdl_capture_lock_release)
