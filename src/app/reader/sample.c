/* Choosing a few frames or clips from all over a source.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "app/reader/sample.h"

/* The first frame of sample number @part, which spans @length of @n_frames. */
static guint
find_start (const GdlReaderContext *context, guint part, guint n_frames, guint64 length,
            guint64 *seed)
{
  const gdouble place = part + (context->shuffles ? gdl_seed_draw (seed) : 0.5);
  const gint64 middle = (gint64)(place * n_frames / context->n_samples);

  return (guint)MAX (MIN (middle - (gint64)length / 2, (gint64)n_frames - (gint64)length), 0);
}

GPtrArray *
gdl_sample_choose (const GdlReaderContext *context, GdlIndex *index, guint64 seed)
{
  GPtrArray *passes = g_ptr_array_new_with_free_func ((GDestroyNotify)g_array_unref);
  const guint clip = MAX (context->clip, 1);
  GdlSelection selection = context->selection;
  g_autoptr (GArray) frames = NULL;
  GArray *pass = NULL;
  guint64 step = 1;
  guint last = 0;

  /* A clip can begin with any frame, and `every` is the step within it. */
  if (context->clip) {
    step = MAX (selection.every, 1);
    selection.every = 1;
  }
  frames = gdl_selection_list (&selection, index);
  for (guint part = 0; frames->len > 0 && part < context->n_samples; part++) {
    const guint start = find_start (context, part, frames->len, (clip - 1) * step + 1, &seed);

    if (!pass || start <= last) {
      pass = g_array_new (FALSE, FALSE, sizeof (GdlPlannedFrame));
      g_ptr_array_add (passes, pass);
    }
    for (guint i = 0; i < clip && start + i * step < frames->len; i++) {
      last = (guint)(start + i * step);
      g_array_append_val (pass, g_array_index (frames, GdlPlannedFrame, last));
    }
  }
  return passes;
}
