/* Which sources of a list are open.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "app/source-scheduler.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpacksources", "Which sources of a list are open")

/* Enough to keep the seven decoders of the largest GPUs busy while some files open and close. */
#define MAX_OPEN_ON_GPU 16
/* Two for each decoder, since a part takes a while to open and then often waits for the model. */
#define MAX_OPEN_PARTS 14

GdlSourceScheduler *
gdl_source_scheduler_new (guint n_sources, guint max_open, gboolean on_gpu)
{
  GdlSourceScheduler *self = g_malloc0 (sizeof *self + n_sources);
  const guint usual = on_gpu ? MAX_OPEN_ON_GPU : MIN (g_get_num_processors (), MAX_OPEN_ON_GPU);

  self->n_sources = n_sources;
  self->max_open = max_open ? max_open : usual;
  GST_INFO ("%u sources, up to %u at a time, %s", n_sources, self->max_open,
            max_open ? "as max-open says"
            : on_gpu ? "for a GPU's decoders"
                     : "one for each core");
  return self;
}

static void
count (GdlSourceScheduler *self, guint position, guint n)
{
  self->n_counted += n - self->counts[position];
  self->counts[position] = (guint8)n;
}

gboolean
gdl_source_scheduler_open_next (GdlSourceScheduler *self, guint *position)
{
  if (self->next == self->n_sources || self->n_counted >= self->max_open)
    return FALSE;
  *position = self->next++;
  self->n_open++;
  count (self, *position, 1);
  return TRUE;
}

void
gdl_source_scheduler_close (GdlSourceScheduler *self, guint position)
{
  g_return_if_fail (position < self->next);
  self->n_open--;
  count (self, position, 0);
}

gboolean
gdl_source_scheduler_update (GdlSourceScheduler *self, guint position, guint n_parts,
                             gboolean is_live)
{
  g_return_val_if_fail (position < self->next && n_parts <= MAX_OPEN_PARTS, FALSE);
  if (is_live && self->counts[position] > 0)
    GST_DEBUG ("source %u is live, so it no longer counts as open", position);
  count (self, position, is_live ? 0 : MAX (n_parts, 1));
  return n_parts == 0 || (n_parts < MAX_OPEN_PARTS && self->n_counted < self->max_open);
}

gboolean
gdl_source_scheduler_may_split (const GdlSourceScheduler *self)
{
  return self->n_sources - self->next + self->n_open <= self->max_open / 2;
}

void
gdl_source_scheduler_skip_to (GdlSourceScheduler *self, guint position)
{
  self->next = CLAMP (position, self->next, self->n_sources);
}
