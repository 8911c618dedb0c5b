/* Which parts of a stream's frames are blurred.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "draw/blur.h"

#include "draw/scene.h"

/* Detectors' boxes are tight, and lag behind: each side moves out by this part of the size. */
#define MARGIN_DIVISOR 8

/* Of the labels that were seen, a warning names so many. */
#define MOST_NAMED 12

struct GdlBlur {
  GdlLedger *ledger;
  GStrv labels;
  GHashTable *seen; /* interned labels, of any object or class map */
  GArray *rects;    /* GdlRect: of the latest frame */
};

GdlBlur *
gdl_blur_new (const gchar *labels, GdlLedger *ledger)
{
  g_autoptr (GStrvBuilder) builder = g_strv_builder_new ();
  g_auto (GStrv) words = g_strsplit (labels ? labels : "", ",", -1);
  GdlBlur *blur = g_new (GdlBlur, 1);

  for (gchar **word = words; *word; word++)
    if (*g_strstrip (*word))
      g_strv_builder_add (builder, *word);
  *blur = (GdlBlur){.ledger = ledger,
                    .labels = g_strv_builder_end (builder),
                    .seen = g_hash_table_new (NULL, NULL),
                    .rects = g_array_new (FALSE, FALSE, sizeof (GdlRect))};
  return blur;
}

void
gdl_blur_free (GdlBlur *blur)
{
  g_strfreev (blur->labels);
  g_hash_table_unref (blur->seen);
  g_array_unref (blur->rects);
  g_free (blur);
}

const gchar *const *
gdl_blur_get_labels (const GdlBlur *blur)
{
  return (const gchar *const *)blur->labels;
}

static gboolean
selects (GdlBlur *blur, const gchar *label)
{
  g_hash_table_add (blur->seen, (gpointer)label);
  return gdl_labels_match (gdl_blur_get_labels (blur), label);
}

/* Even edges, so that no chroma sample is shared with a pixel outside. */
static void
add_rect (GdlBlur *blur, GdlRect rect, GdlRect picture)
{
  gint across, down, right, bottom;

  if (!gdl_rect_intersect (rect, picture, &rect))
    return;
  across = (rect.width + MARGIN_DIVISOR - 1) / MARGIN_DIVISOR;
  down = (rect.height + MARGIN_DIVISOR - 1) / MARGIN_DIVISOR;
  right = GST_ROUND_UP_2 (rect.x + rect.width + across);
  bottom = GST_ROUND_UP_2 (rect.y + rect.height + down);
  rect.x = GST_ROUND_DOWN_2 (rect.x - across);
  rect.y = GST_ROUND_DOWN_2 (rect.y - down);
  g_array_append_vals (blur->rects, &(GdlRect){rect.x, rect.y, right - rect.x, bottom - rect.y}, 1);
}

/* The rectangle around every cell that has a selected class. */
static void
add_class_map (GdlBlur *blur, const GdlMask *map, GdlRect picture)
{
  GdlArea cells = {G_MAXINT, G_MAXINT, 0, 0};
  gboolean selected[GDL_MASK_IDS], any = FALSE;
  gint64 left, top, right, bottom;

  for (guint id = 0; map->pixels && id < GDL_MASK_IDS; id++) {
    selected[id] = !gdl_label_is_background (map->labels[id]) && selects (blur, map->labels[id]);
    any |= selected[id];
  }
  for (gint y = 0; any && y < map->height; y++)
    for (gint x = 0; x < map->width; x++)
      if (selected[map->pixels[(gsize)y * map->stride + x]])
        cells = (GdlArea){MIN (cells.left, x), MIN (cells.top, y), MAX (cells.right, x + 1), y + 1};
  if (cells.right == 0)
    return;
  left = (gint64)cells.left * map->rect.width / map->width;
  top = (gint64)cells.top * map->rect.height / map->height;
  right = ((gint64)cells.right * map->rect.width + map->width - 1) / map->width;
  bottom = ((gint64)cells.bottom * map->rect.height + map->height - 1) / map->height;
  add_rect (blur, (GdlRect){map->rect.x + left, map->rect.y + top, right - left, bottom - top},
            picture);
}

void
gdl_blur_draw (GdlBlur *blur, const GdlAnnotations *annotations, gboolean skipped,
               GdlSketch *sketch)
{
  const guint n_earlier = blur->rects->len;

  if (!blur->labels[0])
    return;
  for (guint i = 0; i < annotations->objects->len; i++) {
    const GdlObject *object = &g_array_index (annotations->objects, GdlObject, i);

    if (selects (blur, object->label))
      add_rect (blur, gdl_object_get_bounds (object), sketch->picture);
    add_class_map (blur, &object->class_map, sketch->picture);
  }
  add_class_map (blur, &annotations->class_map, sketch->picture);

  /* A frame that no model looked at must not show what the one before it hid. */
  if (!skipped || blur->rects->len > n_earlier)
    g_array_remove_range (blur->rects, 0, n_earlier);
  if (skipped && n_earlier > 0)
    gdl_ledger_warn_once (
        blur->ledger, "A model skips frames, so blurs stay where they last were and what moves "
                      "can show. Set every=1 or, for boxes, put dlpacktrack before this element.");
  for (guint i = 0; i < blur->rects->len; i++)
    gdl_sketch_blur (sketch, g_array_index (blur->rects, GdlRect, i));
}

static gint
compare_labels (gconstpointer a, gconstpointer b)
{
  return strcmp (a, b);
}

void
gdl_blur_review (GdlBlur *blur)
{
  g_autoptr (GPtrArray) seen = g_hash_table_get_keys_as_ptr_array (blur->seen);
  g_autoptr (GString) names = g_string_new (seen->len ? NULL : "none");

  g_ptr_array_sort_values (seen, compare_labels);
  for (guint i = 0; i < MIN (seen->len, MOST_NAMED); i++)
    g_string_append_printf (names, "%s%s", i ? ", " : "", (const gchar *)seen->pdata[i]);
  if (seen->len > MOST_NAMED)
    g_string_append (names, " and more");
  for (gchar **label = blur->labels; *label; label++) {
    g_autofree gchar *text = NULL, *valid = NULL;
    gboolean found = FALSE;

    for (guint i = 0; i < seen->len; i++)
      found |= gdl_labels_match ((const gchar *[]){*label, NULL}, seen->pdata[i]);
    if (found)
      continue;
    text = g_strdup_printf ("Nothing was blurred for '%s'. The labels that were found: %s. Check "
                            "blur against the model's labels.",
                            *label, names->str);
    valid = g_utf8_make_valid (text, -1);
    gdl_ledger_warn_once (blur->ledger, valid);
  }
}
