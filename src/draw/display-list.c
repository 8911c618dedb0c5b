/* One frame's shapes, sorted into the tiles that they reach.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "draw/display-list.h"

#include "video/geometry.h"

/* A patch of fewer pixels would leave a small face its features. */
#define LEAST_PATCH_SIDE 8

/* Far beyond any frame, and far from overflow. */
#define FARTHEST (1 << 24)

GdlDisplayList *
gdl_display_list_new (void)
{
  GdlDisplayList *list = g_new0 (GdlDisplayList, 1);

  list->shapes = g_array_new (FALSE, FALSE, sizeof (GdlShape));
  list->data = g_byte_array_new ();
  list->tiles = g_array_new (FALSE, FALSE, sizeof (GdlTile));
  list->order = g_array_new (FALSE, FALSE, sizeof (guint32));
  list->slots = g_array_new (FALSE, TRUE, sizeof (guint32));
  return list;
}

void
gdl_display_list_free (GdlDisplayList *list)
{
  g_array_unref (list->shapes);
  g_byte_array_unref (list->data);
  g_array_unref (list->tiles);
  g_array_unref (list->order);
  g_array_unref (list->slots);
  g_free (list);
}

void
gdl_display_list_begin (GdlDisplayList *list, GdlRect picture)
{
  list->picture = picture;
  list->n_blurs = 0;
  g_array_set_size (list->shapes, 0);
  g_byte_array_set_size (list->data, 0);
}

static GdlArea
area_of (GdlRect rect)
{
  return (GdlArea){rect.x, rect.y, rect.x + rect.width, rect.y + rect.height};
}

/* NULL where nothing of @rect shows. The shape is valid until the next is added. */
static GdlShape *
add (GdlDisplayList *list, GdlShapeKind kind, GdlRect rect, GdlInk ink)
{
  if (!gdl_rect_intersect (rect, list->picture, &rect))
    return NULL;
  g_array_append_vals (list->shapes,
                       &(GdlShape){.kind = kind, .bounds = area_of (rect), .ink = ink}, 1);
  return &g_array_index (list->shapes, GdlShape, list->shapes->len - 1);
}

void
gdl_display_list_blur (GdlDisplayList *list, GdlRect rect)
{
  GdlShape *shape;
  GdlArea area;

  g_return_if_fail (list->shapes->len == list->n_blurs);
  shape = add (list, GDL_SHAPE_BLUR, rect, (GdlInk){0});
  if (!shape)
    return;
  area = shape->grid.extent = shape->bounds;
  shape->grid.columns = CLAMP ((area.right - area.left) / LEAST_PATCH_SIDE, 1, GDL_BLUR_SIDE);
  shape->grid.rows = CLAMP ((area.bottom - area.top) / LEAST_PATCH_SIDE, 1, GDL_BLUR_SIDE);
  list->n_blurs++;
}

void
gdl_display_list_fill (GdlDisplayList *list, GdlRect rect, GdlInk ink)
{
  add (list, GDL_SHAPE_FILL, rect, ink);
}

void
gdl_display_list_line (GdlDisplayList *list, gfloat x0, gfloat y0, gfloat x1, gfloat y1,
                       gfloat radius, GdlInk ink)
{
  GdlShape *shape;
  GdlRect rect;

  /* NaN fails this too. */
  if (!(fabsf (x0) + fabsf (y0) + fabsf (x1) + fabsf (y1) + radius < FARTHEST))
    return;
  rect.x = (gint)floorf (MIN (x0, x1) - radius);
  rect.y = (gint)floorf (MIN (y0, y1) - radius);
  rect.width = (gint)ceilf (MAX (x0, x1) + radius) - rect.x;
  rect.height = (gint)ceilf (MAX (y0, y1) + radius) - rect.y;
  shape = add (list, GDL_SHAPE_LINE, rect, ink);
  if (shape)
    shape->line = (typeof (shape->line)){{x0, x1}, {y0, y1}, radius};
}

void
gdl_display_list_text (GdlDisplayList *list, GdlRect rect, gint start, gint step_x, gint step_y,
                       GdlInk ink)
{
  GdlShape *shape = add (list, GDL_SHAPE_TEXT, rect, ink);

  if (shape)
    shape->text = (typeof (shape->text)){rect.x, rect.y, start, step_x, step_y};
}

static guint32
add_data (GdlDisplayList *list, gconstpointer rows, gsize n_rows, gsize row_bytes, gsize stride)
{
  const guint32 offset = GST_ROUND_UP_16 (list->data->len);

  g_byte_array_set_size (list->data, offset + n_rows * row_bytes);
  for (gsize row = 0; row < n_rows; row++)
    memcpy (list->data->data + offset + row * row_bytes, (const guint8 *)rows + row * stride,
            row_bytes);
  return offset;
}

static GdlShape *
add_grid (GdlDisplayList *list, GdlShapeKind kind, const GdlMask *grid, GdlInk ink)
{
  GdlShape *shape;

  if (grid->width < 1 || grid->height < 1 ||
      list->data->len + (gint64)grid->width * grid->height > G_MAXINT ||
      MAX (grid->rect.width, grid->rect.height) > FARTHEST)
    return NULL;
  shape = add (list, kind, grid->rect, ink);
  if (shape)
    shape->grid = (typeof (shape->grid)){
        area_of (grid->rect), grid->width, grid->height,
        add_data (list, grid->pixels, grid->height, grid->width, grid->stride)};
  return shape;
}

void
gdl_display_list_mask (GdlDisplayList *list, const GdlMask *grid, GdlInk ink)
{
  add_grid (list, GDL_SHAPE_MASK, grid, ink);
}

void
gdl_display_list_classes (GdlDisplayList *list, const GdlMask *grid, const GdlInk *inks)
{
  GdlShape *shape = add_grid (list, GDL_SHAPE_CLASSES, grid, (GdlInk){0});

  if (shape)
    shape->grid.inks = add_data (list, inks, 1, GDL_MASK_IDS * sizeof *inks, 0);
}

/* Makes the tile in @column and @row, if need be, and grows it to take in its part of @bounds. */
static GdlTile *
reach_tile (GdlDisplayList *list, guint32 *slot, gint column, gint row, GdlArea bounds)
{
  const GdlArea part = {MAX (bounds.left, column * GDL_DRAW_TILE),
                        MAX (bounds.top, row * GDL_DRAW_TILE),
                        MIN (bounds.right, (column + 1) * GDL_DRAW_TILE),
                        MIN (bounds.bottom, (row + 1) * GDL_DRAW_TILE)};
  GdlTile *tile;

  if (!*slot)
    *slot = g_array_append_vals (list->tiles, &(GdlTile){.area = part}, 1)->len;
  tile = &g_array_index (list->tiles, GdlTile, *slot - 1);
  tile->area = (GdlArea){MIN (tile->area.left, part.left), MIN (tile->area.top, part.top),
                         MAX (tile->area.right, part.right), MAX (tile->area.bottom, part.bottom)};
  return tile;
}

/* Counts each tile's shapes, and lists them too once there is an @order. */
static void
visit_tiles (GdlDisplayList *list, const GdlSurface *surface, gint columns, guint32 *order)
{
  const gint across = 1 << surface->sampling.sub_x, down = 1 << surface->sampling.sub_y;

  for (guint32 index = 0; index < list->shapes->len; index++) {
    const GdlArea exact = g_array_index (list->shapes, GdlShape, index).bounds;
    const GdlArea cells = {GST_ROUND_DOWN_N (exact.left, across),
                           GST_ROUND_DOWN_N (exact.top, down), GST_ROUND_UP_N (exact.right, across),
                           GST_ROUND_UP_N (exact.bottom, down)};

    for (gint row = cells.top / GDL_DRAW_TILE; row * GDL_DRAW_TILE < cells.bottom; row++) {
      for (gint column = cells.left / GDL_DRAW_TILE; column * GDL_DRAW_TILE < cells.right;
           column++) {
        guint32 *slot = &g_array_index (list->slots, guint32, row * columns + column);
        GdlTile *tile = reach_tile (list, slot, column, row, cells);

        if (order)
          order[tile->first + tile->count] = index;
        tile->count++;
      }
    }
  }
}

void
gdl_display_list_sort (GdlDisplayList *list, const GdlSurface *surface)
{
  const gint columns = (surface->width + GDL_DRAW_TILE - 1) / GDL_DRAW_TILE;
  const gint rows = (surface->height + GDL_DRAW_TILE - 1) / GDL_DRAW_TILE;
  guint32 total = 0;

  /* A slot for each tile of the frame: 0, or one more than its index in @tiles. */
  g_array_set_size (list->slots, 0);
  g_array_set_size (list->slots, columns * rows);
  g_array_set_size (list->tiles, 0);
  visit_tiles (list, surface, columns, NULL);
  for (guint i = 0; i < list->tiles->len; i++) {
    GdlTile *tile = &g_array_index (list->tiles, GdlTile, i);

    tile->first = total;
    total += tile->count;
    tile->count = 0;
  }
  g_array_set_size (list->order, total);
  visit_tiles (list, surface, columns, (guint32 *)list->order->data);
}
