/* A pool of tensors, so that the steady state allocates nothing.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "tensor/memory.h"

/* Thread-safe. Tensors keep the pool's memory alive after gdl_pool_free(). */
typedef struct GdlPool GdlPool;

/* With a @limit above 0, no more tensors than that are out at once, and acquiring waits. */
GdlPool *gdl_pool_new (GdlDevice *device, GdlSpace space, guint limit);
void gdl_pool_free (GdlPool *pool);

/* A pool for explicit copies, which lives as long as the device. */
GdlPool *gdl_pool_get_shared (GdlDevice *device, GdlSpace space);

/* A compact tensor, aligned to 256 bytes, that no queued work uses. Its contents are stale. Tell it
 * of the work that you queue on it with gdl_memory_add_work(). Pinned tensors have the pool's
 * device, like the others. */
GstMemory *gdl_pool_acquire (GdlPool *pool, DLDataType dtype, gint ndim, const gint64 *shape,
                             GError **error);

/* The same, as @size bytes. */
GstMemory *gdl_pool_acquire_bytes (GdlPool *pool, gsize size, GError **error);

/* Queues on @stream a copy of the compact @memory, which is ready for it, into a tensor of the
 * pool. It is for checking a model, whose CUDA graph would overwrite what is to be compared. Keep
 * both until the stream has finished. */
GstMemory *gdl_pool_snapshot (GdlPool *pool, GstMemory *memory, GdlStream stream, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlPool, gdl_pool_free)
