/* How results look: from a frame's annotations to shapes.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "draw/visualization.h"

#define MOST_LINES 16
#define MOST_FRAME_RANKS 3
#define LEAST_KEYPOINT_SCORE 0.5F
#define NO_SCORE (-1)

/* Far beyond any frame, and far from overflow. */
#define FARTHEST (1 << 28)

#define WHITE 0xffffff
#define CHARCOAL 0x14181f

/* Neighbours differ most, because tracks that are near each other often have successive ids. */
static const guint32 palette[] = {
    0xff7eb6, 0x00d0a0, 0xffb020, 0x2f6bff, 0xe5283c, 0xa4e022, 0x8a3ffc, 0x22ccf0, 0xff7a29,
    0x11863c, 0xc81ea8, 0xf5e62a, 0x007d8c, 0xb9a2ff, 0x9c5a1e, 0x7cf0c8, 0x4438ca,
};

/* Without its case, and with one spelling of each accent. */
static gchar *
fold (const gchar *label)
{
  g_autofree gchar *valid = g_utf8_make_valid (label, -1);
  g_autofree gchar *folded = g_utf8_casefold (valid, -1);

  return g_utf8_normalize (folded, -1, G_NORMALIZE_DEFAULT);
}

static gboolean
are_same_label (const gchar *a, const gchar *b)
{
  g_autofree gchar *first = NULL, *second = NULL;

  if (g_str_is_ascii (a) || g_str_is_ascii (b))
    return g_ascii_strcasecmp (a, b) == 0;
  first = fold (a);
  second = fold (b);
  return g_str_equal (first, second);
}

gboolean
gdl_labels_match (const gchar *const *labels, const gchar *label)
{
  for (; *labels; labels++)
    if (g_str_equal (*labels, "*") || are_same_label (*labels, label))
      return TRUE;
  return FALSE;
}

/* `0` is the first class of a model that names none. */
gboolean
gdl_label_is_background (const gchar *label)
{
  static const gchar *const names[] = {"0", "background", "_background_", "__background__", NULL};

  return !label || gdl_labels_match (names, label);
}

static GdlRgb
rgb_of (guint32 colour)
{
  return (GdlRgb){colour >> 16, colour >> 8 & 0xff, colour & 0xff};
}

static GdlInk
ink_of (const GdlVisualization *vis, guint32 colour)
{
  return gdl_colour_matrix_apply (&vis->matrix, rgb_of (colour));
}

static guint32
choose_colour (guint64 number)
{
  return palette[number % G_N_ELEMENTS (palette)];
}

static guint32
colour_of (const GdlObject *object)
{
  return choose_colour (object->is_tracked ? object->track : g_str_hash (object->label));
}

static GdlCaption
make_caption (const GdlVisualization *vis, const gchar *label, gfloat score, guint32 colour)
{
  const gboolean is_light = gdl_rgb_to_gray (rgb_of (colour)) > 128;

  return (GdlCaption){.label = label,
                      .score = vis->show & GDL_SHOW_SCORES ? score : NO_SCORE,
                      .background = ink_of (vis, colour),
                      .text = ink_of (vis, is_light ? CHARCOAL : WHITE)};
}

/* The corner that is @across and @down from the centre, in halves of the box's size. */
static void
find_corner (const GdlObject *object, gint across, gint down, gfloat *x, gfloat *y)
{
  const GdlRect box = object->box;
  const gfloat angle = isfinite (object->rotation) ? object->rotation : 0;
  const gfloat right = across * (box.width / 2.0F), below = down * (box.height / 2.0F);

  *x = box.x + box.width / 2.0F + right * cosf (angle) - below * sinf (angle);
  *y = box.y + box.height / 2.0F + right * sinf (angle) + below * cosf (angle);
}

static gint
near (gfloat position)
{
  return (gint)CLAMP (position, -FARTHEST, FARTHEST);
}

GdlRect
gdl_object_get_bounds (const GdlObject *object)
{
  gfloat left = INFINITY, top = INFINITY, right = -INFINITY, bottom = -INFINITY, x, y;

  if (object->box.width < 1 || object->box.height < 1)
    return (GdlRect){0};
  if (object->rotation == 0)
    return object->box;
  for (gint corner = 0; corner < 4; corner++) {
    find_corner (object, corner & 1 ? 1 : -1, corner & 2 ? 1 : -1, &x, &y);
    left = MIN (left, floorf (x));
    top = MIN (top, floorf (y));
    right = MAX (right, ceilf (x));
    bottom = MAX (bottom, ceilf (y));
  }
  return (GdlRect){near (left), near (top), near (right) - near (left), near (bottom) - near (top)};
}

static void
draw_rotated_box (const GdlVisualization *vis, const GdlObject *object, GdlInk ink)
{
  static const gint signs[] = {-1, -1, 1, 1, -1, -1};
  gfloat x0, y0, x1, y1;

  for (gint side = 0; side < 4; side++) {
    find_corner (object, signs[side + 1], signs[side], &x0, &y0);
    find_corner (object, signs[side + 2], signs[side + 1], &x1, &y1);
    gdl_display_list_line (vis->target.list, x0, y0, x1, y1, vis->line_width / 2.0F, ink);
  }
}

/* The outline lies inside the box, so that all four sides show at the frame's edge. */
static void
draw_box (const GdlVisualization *vis, const GdlObject *object)
{
  const GdlInk ink = ink_of (vis, colour_of (object));
  GdlDisplayList *list = vis->target.list;
  gint across, down;
  GdlRect box;

  if (!gdl_rect_intersect (gdl_object_get_bounds (object), list->picture, &box))
    return;
  if (object->rotation != 0) {
    draw_rotated_box (vis, object, ink);
    return;
  }
  across = MIN (vis->line_width, box.width);
  down = MIN (vis->line_width, box.height);
  gdl_display_list_fill (list, (GdlRect){box.x, box.y, box.width, down}, ink);
  gdl_display_list_fill (list, (GdlRect){box.x, box.y + box.height - down, box.width, down}, ink);
  gdl_display_list_fill (list, (GdlRect){box.x, box.y, across, box.height}, ink);
  gdl_display_list_fill (list, (GdlRect){box.x + box.width - across, box.y, across, box.height},
                         ink);
}

static void
draw_keypoints (const GdlVisualization *vis, const GdlObject *object, const GdlKeypoint *points)
{
  const GdlInk ink = ink_of (vis, colour_of (object));
  const gfloat width = vis->line_width;
  GdlDisplayList *list = vis->target.list;
  guint n_limbs;
  const GdlLimb *limbs = gdl_keypoints_get_skeleton (object->n_keypoints, &n_limbs);

  for (guint i = 0; i < n_limbs; i++) {
    const GdlKeypoint from = points[limbs[i].from], to = points[limbs[i].to];

    if (from.score >= LEAST_KEYPOINT_SCORE && to.score >= LEAST_KEYPOINT_SCORE)
      gdl_display_list_line (list, from.x, from.y, to.x, to.y, width / 2, ink);
  }
  for (const GdlKeypoint *point = points; point < points + object->n_keypoints; point++) {
    if (!(point->score >= LEAST_KEYPOINT_SCORE))
      continue;
    gdl_display_list_line (list, point->x, point->y, point->x, point->y, width * 1.5F + 0.5F, ink);
    gdl_display_list_line (list, point->x, point->y, point->x, point->y, width * 0.75F + 0.25F,
                           ink_of (vis, WHITE));
  }
}

static gboolean
shows_class (const GdlVisualization *vis, const gchar *label)
{
  return !gdl_label_is_background (label) && !gdl_labels_match (vis->hidden, label);
}

static void
draw_class_map (const GdlVisualization *vis, const GdlMask *map)
{
  GdlInk inks[GDL_MASK_IDS];
  gboolean shows_any = FALSE;

  if (!map->pixels)
    return;
  for (guint id = 0; id < GDL_MASK_IDS; id++) {
    const gboolean shows = shows_class (vis, map->labels[id]);

    inks[id] =
        shows ? gdl_ink_scale (ink_of (vis, choose_colour (id)), vis->mask_opacity) : (GdlInk){0};
    shows_any |= shows;
  }
  if (shows_any)
    gdl_display_list_classes (vis->target.list, map, inks);
}

static void
draw_masks (const GdlVisualization *vis, const GdlObject *object)
{
  if (object->mask.pixels)
    gdl_display_list_mask (vis->target.list, &object->mask,
                           gdl_ink_scale (ink_of (vis, colour_of (object)), vis->mask_opacity));
  draw_class_map (vis, &object->class_map);
}

/* Under the object's own line, one for the best class of each model that ran on it. */
static void
write_object (const GdlVisualization *vis, const GdlObject *object, const GArray *classes)
{
  GdlCaption lines[MOST_LINES];
  guint n_lines;

  lines[0] = make_caption (vis, vis->show & GDL_SHOW_LABELS ? object->label : "", object->score,
                           colour_of (object));
  lines[0].has_track = object->is_tracked && (vis->show & GDL_SHOW_TRACKS);
  lines[0].track = object->track;
  n_lines = *lines[0].label || lines[0].has_track || lines[0].score >= 0;
  for (guint i = 0; (vis->show & GDL_SHOW_CLASSES) && i < object->n_classes; i++) {
    const GdlClass found = g_array_index (classes, GdlClass, object->first_class + i);

    if (found.rank == 0 && n_lines < MOST_LINES)
      lines[n_lines++] = make_caption (vis, found.label, found.score, colour_of (object));
  }
  gdl_captions_draw (&vis->target, gdl_object_get_bounds (object), lines, n_lines);
}

/* The frame's best classes, and then the key to its class map. */
static void
write_frame (const GdlVisualization *vis, const GdlAnnotations *annotations)
{
  const GdlShow for_key = GDL_SHOW_MASKS | GDL_SHOW_LABELS;
  const GdlMask *map = &annotations->class_map;
  GdlCaption lines[MOST_LINES];
  guint n_lines = 0;

  for (guint i = 0; (vis->show & GDL_SHOW_CLASSES) && i < annotations->classes->len; i++) {
    const GdlClass found = g_array_index (annotations->classes, GdlClass, i);

    if (found.rank < MOST_FRAME_RANKS && n_lines < MOST_LINES)
      lines[n_lines++] =
          make_caption (vis, found.label, found.score, found.rank ? CHARCOAL : choose_colour (1));
  }
  for (guint id = 0; (vis->show & for_key) == for_key && map->pixels && id < GDL_MASK_IDS; id++)
    if (shows_class (vis, map->labels[id]) && n_lines < MOST_LINES)
      lines[n_lines++] = make_caption (vis, map->labels[id], NO_SCORE, choose_colour (id));
  gdl_captions_draw_footer (&vis->target, lines, n_lines);
}

/* The best objects come first and are drawn last, so that they end up in front. */
static void
draw_layer (const GdlVisualization *vis, const GdlAnnotations *annotations, GdlShow layer)
{
  for (guint i = annotations->objects->len; (vis->show & layer) && i-- > 0;) {
    const GdlObject *object = &g_array_index (annotations->objects, GdlObject, i);

    if (gdl_labels_match (vis->hidden, object->label))
      continue;
    if (layer == GDL_SHOW_MASKS)
      draw_masks (vis, object);
    else if (layer == GDL_SHOW_BOXES)
      draw_box (vis, object);
    else if (layer == GDL_SHOW_TEXT)
      write_object (vis, object, annotations->object_classes);
    else if (object->n_keypoints > 0)
      draw_keypoints (vis, object,
                      &g_array_index (annotations->keypoints, GdlKeypoint, object->first_keypoint));
  }
}

void
gdl_visualization_draw (const GdlVisualization *vis, const GdlAnnotations *annotations)
{
  if (vis->show & GDL_SHOW_MASKS)
    draw_class_map (vis, &annotations->class_map);
  draw_layer (vis, annotations, GDL_SHOW_MASKS);
  draw_layer (vis, annotations, GDL_SHOW_BOXES);
  draw_layer (vis, annotations, GDL_SHOW_KEYPOINTS);
  draw_layer (vis, annotations, GDL_SHOW_TEXT);
  if (vis->show & GDL_SHOW_TEXT)
    write_frame (vis, annotations);
}
