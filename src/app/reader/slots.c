/* A source's places in the batches, for decoders that give its frames out of order.
 *
 * No one waits for room while a slot that they have to fill is reserved, so the batch that the
 * consumer waits for is always completed.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "app/reader/slots.h"

typedef struct {
  GdlSpan span; /* all of it, whatever has been taken */
  guint64 position;
  guint n_left;
  GdlTensorInfo image;
} Reservation;

struct GdlSlots {
  GdlBatcher *batcher;
  gint is_aborted; /* atomic */

  GMutex lock; /* guards what follows; not held while waiting for the batcher */
  GCond changed;
  GQueue reservations; /* the earliest first */
  guint64 end;         /* of the positions that have been reserved */
  gboolean is_reserving;
  GArray *skipped; /* of guint64: positions from @end on */
};

GdlSlots *
gdl_slots_new (GdlBatcher *batcher)
{
  GdlSlots *self = g_new0 (GdlSlots, 1);

  self->batcher = batcher;
  self->skipped = g_array_new (FALSE, FALSE, sizeof (guint64));
  g_mutex_init (&self->lock);
  g_cond_init (&self->changed);
  return self;
}

/* This and the next three are called with the lock. */
static GList *
find_reservation (const GdlSlots *self, guint64 position)
{
  GList *link = self->reservations.tail;

  while (((Reservation *)link->data)->position > position)
    link = link->prev;
  return link;
}

/* Until it is filled, a slot counts as lost. */
static void
cut_out (GdlSlots *self, GList *link, guint64 position, guint n_frames, GdlSpan *span)
{
  Reservation *reservation = link->data;
  const guint first = reservation->span.next + (guint)(position - reservation->position);
  const guint end = MIN (first + n_frames, reservation->span.end);

  *span = (GdlSpan){gst_dlpack_batch_ref (reservation->span.batch), first, end, end - first};
  reservation->n_left -= span->length;
  if (reservation->n_left > 0)
    return;
  gst_dlpack_batch_unref (reservation->span.batch);
  g_free (reservation);
  g_queue_delete_link (&self->reservations, link);
}

static void
give_up_skipped (GdlSlots *self)
{
  for (guint i = self->skipped->len; i-- > 0;) {
    const guint64 position = g_array_index (self->skipped, guint64, i);
    GdlSpan span;

    if (position >= self->end)
      continue;
    g_array_remove_index_fast (self->skipped, i);
    cut_out (self, find_reservation (self, position), position, 1, &span);
    gdl_batcher_commit (self->batcher, &span);
  }
}

static gboolean
reserve_more (GdlSlots *self, const GdlTensorInfo *image, guint64 end)
{
  const guint n_frames = (guint)MIN (end - self->end, G_MAXINT / 2);
  GdlSpan span;
  gboolean has_room;

  self->is_reserving = TRUE;
  g_mutex_unlock (&self->lock);
  has_room = gdl_batcher_reserve (self->batcher, image, n_frames, &self->is_aborted, &span);
  g_mutex_lock (&self->lock);
  self->is_reserving = FALSE;
  g_cond_broadcast (&self->changed);
  if (!has_room)
    return FALSE;

  const Reservation reservation = {span, self->end, span.length, *image};
  g_queue_push_tail (&self->reservations, g_memdup2 (&reservation, sizeof reservation));
  self->end += span.length;
  give_up_skipped (self);
  return TRUE;
}

gboolean
gdl_slots_take (GdlSlots *self, const GdlTensorInfo *image, guint64 position, guint n_frames,
                GdlSpan *span, GError **error)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);
  const Reservation *reservation;
  GList *link;

  while (position >= self->end) {
    if (self->is_reserving)
      g_cond_wait (&self->changed, &self->lock);
    else if (!reserve_more (self, image, position + n_frames))
      return FALSE;
  }
  link = find_reservation (self, position);
  reservation = link->data;
  if (memcmp (reservation->image.shape, image->shape, sizeof image->shape) != 0)
    return gdl_fail (error, GST_DLPACK_ERROR_UNSUPPORTED,
                     "its frames change their size, and those of one batch need the same. Give a "
                     "size, and a fit other than shortest-edge.");
  cut_out (self, link, position, n_frames, span);
  return TRUE;
}

void
gdl_slots_skip (GdlSlots *self, guint64 position)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);

  g_array_append_val (self->skipped, position);
  give_up_skipped (self);
}

void
gdl_slots_abort (GdlSlots *self)
{
  g_atomic_int_set (&self->is_aborted, TRUE);
  gdl_batcher_wake (self->batcher);
}

void
gdl_slots_free (GdlSlots *self)
{
  for (Reservation *reservation; (reservation = g_queue_pop_head (&self->reservations));) {
    reservation->span.length = reservation->n_left;
    gdl_batcher_commit (self->batcher, &reservation->span);
    g_free (reservation);
  }
  g_array_unref (self->skipped);
  g_cond_clear (&self->changed);
  g_mutex_clear (&self->lock);
  g_free (self);
}
