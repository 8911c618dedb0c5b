/* Which parts of a stream's frames are blurred.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "draw/blur.h"

#include "draw/visualization.h"
#include "meta/marks.h"
#include "meta/weak.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackdraw", "Drawing on frames")

/* Detectors' boxes are tight, and lag behind: each side moves out by this part of the size. */
#define MARGIN_DIVISOR 8

/* A message names so many labels. */
#define MOST_NAMED 12

/* A model on regions looks into no more objects than this. */
#define MOST_OBJECTS 1024

static gchar *
name_labels (const GPtrArray *labels)
{
  GString *names = g_string_new (labels->len ? NULL : "none");

  for (guint i = 0; i < MIN (labels->len, MOST_NAMED); i++)
    g_string_append_printf (names, "%s%s", i ? ", " : "", (const gchar *)labels->pdata[i]);
  if (labels->len > MOST_NAMED)
    g_string_append (names, " and more");
  return g_string_free (names, FALSE);
}

static gboolean
selects (GdlBlur *blur, const gchar *label)
{
  g_hash_table_add (blur->seen, (gpointer)label);
  return gdl_labels_match ((const gchar *const *)blur->labels, label);
}

/* `*` leaves the background alone, which is blurred only where it is named. */
static gboolean
selects_class (GdlBlur *blur, const gchar *label)
{
  if (!label || !selects (blur, label))
    return FALSE;
  for (gchar **named = blur->labels; *named; named++)
    if (g_ascii_strcasecmp (*named, label) == 0)
      return TRUE;
  return !gdl_label_is_background (label);
}

/* The edges are those of cells, so that no chroma sample is shared with a pixel outside. */
static void
add_rect (GdlBlur *blur, GdlRect rect)
{
  gint across, down, right, bottom;

  if (!gdl_rect_intersect (rect, blur->list->picture, &rect))
    return;
  across = (rect.width + MARGIN_DIVISOR - 1) / MARGIN_DIVISOR;
  down = (rect.height + MARGIN_DIVISOR - 1) / MARGIN_DIVISOR;
  right = GST_ROUND_UP_N (rect.x + rect.width + across, blur->cell_width);
  bottom = GST_ROUND_UP_2 (rect.y + rect.height + down);
  rect.x = GST_ROUND_DOWN_N (rect.x - across, blur->cell_width);
  rect.y = GST_ROUND_DOWN_2 (rect.y - down);
  gdl_display_list_blur (blur->list, (GdlRect){rect.x, rect.y, right - rect.x, bottom - rect.y});
}

/* The rectangle around every cell that has a selected class. */
static void
add_class_map (GdlBlur *blur, const GdlMask *map)
{
  GdlArea cells = {G_MAXINT, G_MAXINT, 0, 0};
  gboolean selected[GDL_MASK_IDS], any = FALSE;
  gint64 left, top, right, bottom;

  for (guint id = 0; id < GDL_MASK_IDS; id++) {
    selected[id] = selects_class (blur, map->labels[id]);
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
  add_rect (blur, (GdlRect){map->rect.x + left, map->rect.y + top, right - left, bottom - top});
}

/* Whether the frame's results are all that its detectors would find in it. */
static gboolean
has_all_results (GdlBlur *blur, GstBuffer *buffer, const GdlAnnotations *annotations)
{
  /* Where all models are ours, a mere mark of skipping is a classifier's, and hides no object. */
  if (gdl_buffer_get_missing (buffer) || gdl_buffer_has_mark (buffer, GDL_MARK_INCOMPLETE) ||
      (blur->sources.has_others && gdl_buffer_is_skipped (buffer)) ||
      annotations->objects->len > MOST_OBJECTS)
    return FALSE;
  if (gst_buffer_get_analytics_relation_meta (buffer) &&
      gdl_buffer_count_detector_marks (buffer) >= blur->sources.n_detectors)
    return TRUE;
  gdl_copy_counter_warn_once (
      blur->counter, "Frames come without a detector's results, so they are blurred whole. If "
                     "an element behind the detector drops metadata, move it behind this one.");
  return FALSE;
}

void
gdl_blur_draw (GdlBlur *blur, GstBuffer *buffer, const GdlAnnotations *annotations,
               const GstVideoFormatInfo *format, GdlDisplayList *list)
{
  guint n_weak;
  const GdlWeakBox *weak = gdl_weak_read (buffer, &n_weak);

  if (!blur->labels[0])
    return;
  if (!has_all_results (blur, buffer, annotations)) {
    GST_LOG ("blurring a whole frame, because its results may be incomplete");
    gdl_display_list_blur (list, list->picture);
    return;
  }
  blur->list = list;
  blur->cell_width = MAX (1 << format->w_sub[1], 2);
  for (guint i = 0; i < n_weak; i++)
    if (weak[i].is_for_blur && (!weak[i].label || selects (blur, weak[i].label)))
      add_rect (blur, weak[i].box);
  for (guint i = 0; i < annotations->objects->len; i++) {
    const GdlObject *object = &g_array_index (annotations->objects, GdlObject, i);

    if (selects (blur, object->label))
      add_rect (blur, gdl_object_get_bounds (object));
  }
  for (guint i = 0; i < annotations->class_maps->len; i++)
    add_class_map (blur, &g_array_index (annotations->class_maps, GdlMask, i));
}

void
gdl_blur_finish (GdlBlur *blur)
{
  g_autoptr (GPtrArray) seen = g_hash_table_get_keys_as_ptr_array (blur->seen);
  g_autofree gchar *names = NULL;

  if (!blur->sources.has_others && !blur->sources.has_numbers)
    return;
  g_ptr_array_sort_values (seen, (GCompareFunc)g_strcmp0);
  names = name_labels (seen);
  for (gchar **label = blur->labels; *label; label++) {
    g_autofree gchar *text = NULL, *valid = NULL;
    gboolean found = FALSE;

    for (guint i = 0; i < seen->len; i++)
      found |= gdl_labels_match ((const gchar *[]){*label, NULL}, seen->pdata[i]);
    if (found)
      continue;
    text = g_strdup_printf ("Nothing was blurred for '%s'. The labels that were found: %s. Check "
                            "blur against the model's labels.",
                            *label, names);
    valid = g_utf8_make_valid (text, -1);
    gdl_copy_counter_warn_once (blur->counter, valid);
  }
}
