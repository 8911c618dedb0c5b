/* A pool of tensors. A block comes back only after all work on it has finished.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "tensor/pool.h"

#define ALIGNMENT 256

/* The host promises memory that it lacks, and then kills the process that fills it. */
#define MOST_GIBIBYTES 16

/* Blocks of a size that a stream has left behind are freed after this long. */
#define IDLE_MICROSECONDS (30 * G_TIME_SPAN_SECOND)

typedef struct {
  GList link;
  GdlPool *pool; /* a reference while the block is out */
  gpointer data;
  gsize size;
  gint64 idle_since;
} Block;

struct GdlPool {
  GdlDevice *device;
  GdlSpace space;
  guint limit;

  GMutex lock; /* guards what follows */
  GCond returned;
  GQueue idle; /* the latest first */
  guint n_out;
  gboolean closed;
};

GdlPool *
gdl_pool_new (GdlDevice *device, GdlSpace space, guint limit)
{
  GdlPool *pool = g_atomic_rc_box_new0 (GdlPool);

  pool->device = device;
  pool->space = space;
  pool->limit = limit;
  g_mutex_init (&pool->lock);
  g_cond_init (&pool->returned);
  return pool;
}

GdlPool *
gdl_pool_get_shared (GdlDevice *device, GdlSpace space)
{
  static GMutex lock;
  static GSList *pools;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&lock);

  for (GSList *link = pools; link; link = link->next) {
    GdlPool *pool = link->data;

    if (pool->device == device && pool->space == space)
      return pool;
  }
  pools = g_slist_prepend (pools, gdl_pool_new (device, space, 0));
  return pools->data;
}

static void
pool_clear (gpointer data)
{
  GdlPool *pool = data;

  g_mutex_clear (&pool->lock);
  g_cond_clear (&pool->returned);
}

static void
block_free (Block *block)
{
  gdl_device_free (block->pool->device, block->pool->space, block->data);
  g_free (block);
}

/* Frees the blocks that have been idle since @time or longer. */
static void
trim (GdlPool *pool, gint64 time)
{
  GQueue old = G_QUEUE_INIT;

  g_mutex_lock (&pool->lock);
  while (pool->idle.tail && ((Block *)pool->idle.tail->data)->idle_since <= time)
    g_queue_push_head_link (&old, g_queue_pop_tail_link (&pool->idle));
  g_mutex_unlock (&pool->lock);
  while (old.head)
    block_free (g_queue_pop_head_link (&old)->data);
}

void
gdl_pool_free (GdlPool *pool)
{
  g_mutex_lock (&pool->lock);
  pool->closed = TRUE;
  g_mutex_unlock (&pool->lock);
  trim (pool, G_MAXINT64);
  g_atomic_rc_box_release_full (pool, pool_clear);
}

static void
block_return (gpointer data)
{
  Block *block = data;
  GdlPool *pool = block->pool;
  gboolean keep;

  g_mutex_lock (&pool->lock);
  keep = !pool->closed && block->data;
  if (keep) {
    block->idle_since = g_get_monotonic_time ();
    g_queue_push_head_link (&pool->idle, &block->link);
  }
  pool->n_out--;
  g_cond_signal (&pool->returned);
  g_mutex_unlock (&pool->lock);
  if (!keep)
    block_free (block);
  g_atomic_rc_box_release_full (pool, pool_clear);
}

/* Eight sizes to each power of two, so that tensors of varying length share blocks. */
static gsize
round_size (gsize size)
{
  const gsize step = MAX ((gsize)1 << (g_bit_storage (size | 8) - 4), ALIGNMENT);

  return (MAX (size, 1) + step - 1) / step * step;
}

/* Takes one of the pool's places, and an idle block if there is one of @size. */
static Block *
take_place (GdlPool *pool, gsize size)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&pool->lock);

  while (pool->limit > 0 && pool->n_out >= pool->limit)
    g_cond_wait (&pool->returned, &pool->lock);
  pool->n_out++;
  g_atomic_rc_box_acquire (pool);
  for (GList *link = pool->idle.head; link; link = link->next) {
    if (((Block *)link->data)->size == size) {
      g_queue_unlink (&pool->idle, link);
      return link->data;
    }
  }
  return NULL;
}

static Block *
block_acquire (GdlPool *pool, gsize size, GError **error)
{
  Block *block = take_place (pool, size);

  if (block)
    return block;
  block = g_new (Block, 1);
  *block = (Block){.link.data = block, .pool = pool, .size = size};
  trim (pool, g_get_monotonic_time () - IDLE_MICROSECONDS);
  block->data = gdl_device_alloc (pool->device, pool->space, size, NULL);
  if (!block->data) {
    trim (pool, G_MAXINT64);
    block->data = gdl_device_alloc (pool->device, pool->space, size, error);
  }
  if (!block->data)
    g_clear_pointer (&block, block_return);
  return block;
}

GstMemory *
gdl_pool_acquire (GdlPool *pool, DLDataType dtype, gint ndim, const gint64 *shape, GError **error)
{
  DLTensor tensor = {.ndim = ndim, .dtype = dtype, .shape = (gint64 *)shape};
  gsize size;
  Block *block;

  if (!gdl_tensor_get_span (&tensor, &size)) {
    gdl_fail (error, GST_DLPACK_ERROR_NO_MEMORY,
              "A tensor's size overflows. Check the model's shapes, width and height.");
    return NULL;
  }
  if (size > (gsize)MOST_GIBIBYTES << 30) {
    gdl_fail (error, GST_DLPACK_ERROR_NO_MEMORY,
              "A tensor would take %zu GiB, and the limit for one tensor is %d GiB. Lower the "
              "batch, or width and height.",
              ((size - 1) >> 30) + 1, MOST_GIBIBYTES);
    return NULL;
  }
  block = block_acquire (pool, round_size (size), error);
  if (!block)
    return NULL;
  tensor.data = block->data;
  return gdl_memory_new (pool->device, &tensor, 0, block, block_return);
}

GstMemory *
gdl_pool_acquire_bytes (GdlPool *pool, gsize size, GError **error)
{
  const gint64 length = (gint64)size;

  return gdl_pool_acquire (pool, GDL_UINT8, 1, &length, error);
}
