/* Renders display lists on one device's frames.
 *
 * On a GPU a frame costs one upload, of its shapes, and one launch, or two with a blur. All of it
 * is on one stream, so every frame can use the same device memory.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "draw/renderer.h"

#include "device/kernel.h"
#include "draw/render-target.h"
#include "tensor/pool.h"

#define LEAST_UPLOAD 4096
#define LEAST_BLOCK (64 * 1024)

extern const guint8 gdl_fatbin_draw[];

struct GdlRenderer {
  GdlDevice *device;
  GdlStream stream;
  GdlPool *pool;
  GdlPool *pinned; /* a list returns when its frame does, so this pool's limit is that of frames */
  GstMemory *list, *means, *atlas; /* on the device; they only grow */
  guint atlas_generation;
  gsize atlas_size; /* uploaded so far */
};

GdlRenderer *
gdl_renderer_new (GdlDevice *device, GdlStream stream)
{
  GdlRenderer *renderer = g_new (GdlRenderer, 1);

  *renderer =
      (GdlRenderer){.device = device,
                    .stream = stream,
                    .pinned = gdl_pool_new (device, GDL_SPACE_PINNED, GDL_MOST_FRAMES_QUEUED),
                    .pool = gdl_pool_new (device, GDL_SPACE_DEVICE, 0)};
  return renderer;
}

static void
retire (GdlRenderer *renderer, GstMemory **block)
{
  if (*block)
    gdl_memory_add_work (*block, renderer->stream, NULL);
  g_clear_pointer (block, gst_memory_unref);
}

void
gdl_renderer_free (GdlRenderer *renderer)
{
  retire (renderer, &renderer->list);
  retire (renderer, &renderer->means);
  retire (renderer, &renderer->atlas);
  gdl_pool_free (renderer->pinned);
  gdl_pool_free (renderer->pool);
  g_free (renderer);
}

/* Few sizes mean few allocations, and few lines in an audit. */
static gsize
round_size (gsize size, gsize least)
{
  return (gsize)1 << g_bit_storage (MAX (size, least) - 1);
}

/* The start of @block, which is replaced if it has less than @size bytes. */
static guint8 *
reserve (GdlRenderer *renderer, GstMemory **block, gsize size, GError **error)
{
  if (!*block || (*block)->size < size) {
    retire (renderer, block);
    *block = gdl_pool_acquire_bytes (renderer->pool, round_size (size, LEAST_BLOCK), error);
  }
  return *block ? gst_dlpack_memory_get_tensor (*block)->data : NULL;
}

static guint8 *
stage (GdlRenderer *renderer, gsize size, GstMemory **staged, GError **error)
{
  *staged = gdl_pool_acquire_bytes (renderer->pinned, round_size (size, LEAST_BLOCK), error);
  return *staged ? gst_dlpack_memory_get_tensor (*staged)->data : NULL;
}

/* Uploads only the words that are new. */
static gboolean
upload_atlas (GdlRenderer *renderer, const GdlAtlas *atlas, GdlDrawParams *params, GError **error)
{
  const gsize size = atlas->bytes->len;
  g_autoptr (GstMemory) staged = NULL;
  guint8 *from, *to;
  gsize known;

  if (atlas->generation != renderer->atlas_generation || !renderer->atlas ||
      renderer->atlas->size < size)
    renderer->atlas_size = 0;
  renderer->atlas_generation = atlas->generation;
  known = renderer->atlas_size;
  params->atlas = to = reserve (renderer, &renderer->atlas, size, error);
  if (!to || known == size)
    return to != NULL;
  from = stage (renderer, size - known, &staged, error);
  if (!from)
    return FALSE;
  memcpy (from, atlas->bytes->data + known, size - known);
  renderer->atlas_size = size;
  return gdl_stream_copy (renderer->device, renderer->stream, to + known, from, size - known,
                          error) &&
         gdl_memory_add_work (staged, renderer->stream, error);
}

/* Moves the arrays that @params points to into one block on the device. */
static gboolean
upload_list (GdlRenderer *renderer, const GdlDisplayList *list, GdlDrawParams *params,
             GstMemory **staged, GError **error)
{
  const gsize tiles = list->shapes->len * sizeof (GdlShape);
  const gsize order = tiles + list->tiles->len * sizeof (GdlTile);
  const gsize data = order + list->order->len * sizeof (guint32);
  const gsize size = round_size (data + list->data->len, LEAST_UPLOAD);
  guint8 *from = stage (renderer, size, staged, error);
  guint8 *to = from ? reserve (renderer, &renderer->list, size, error) : NULL;

  if (!to)
    return FALSE;
  memcpy (from, params->shapes, tiles);
  memcpy (from + tiles, params->tiles, order - tiles);
  memcpy (from + order, params->order, data - order);
  if (params->data)
    memcpy (from + data, params->data, list->data->len);
  params->shapes = (const GdlShape *)to;
  params->tiles = (const GdlTile *)(to + tiles);
  params->order = (const guint32 *)(to + order);
  params->data = to + data;
  return gdl_stream_copy (renderer->device, renderer->stream, to, from, size, error);
}

static gboolean
launch (GdlRenderer *renderer, const GdlDisplayList *list, const GdlDrawParams *params,
        GError **error)
{
  static const GdlKernel measure = {.fatbin = gdl_fatbin_draw, .name = "measure_blurs"};
  static const GdlKernel draw = {.fatbin = gdl_fatbin_draw, .name = "draw_tiles"};
  const GdlLaunch patches = {.grid = {list->n_blurs, GDL_BLUR_PATCHES},
                             .block = {GDL_DRAW_THREADS}};
  const GdlLaunch tiles = {.grid = {list->tiles->len}, .block = {GDL_DRAW_THREADS}};
  GdlDevice *device = renderer->device;

  return (list->n_blurs == 0 || gdl_kernel_launch (device, renderer->stream, &measure, &patches,
                                                   params, sizeof *params, error)) &&
         (list->tiles->len == 0 || gdl_kernel_launch (device, renderer->stream, &draw, &tiles,
                                                      params, sizeof *params, error));
}

/* As the kernel does, but a shape at a time, which spares a CPU the search at every pixel. */
static void
gather_inks (const GdlDrawParams *params, const GdlTile *tile, GdlInk inks[][GDL_DRAW_TILE])
{
  const GdlArea area = tile->area;

  for (gint y = 0; y < area.bottom - area.top; y++)
    memset (inks[y], 0, (area.right - area.left) * sizeof (GdlInk));
  for (guint32 i = tile->count; i-- > 0;) {
    const guint32 index = params->order[tile->first + i];
    const GdlArea bounds = params->shapes[index].bounds;

    for (gint y = MAX (bounds.top, area.top); y < MIN (bounds.bottom, area.bottom); y++) {
      for (gint x = MAX (bounds.left, area.left); x < MIN (bounds.right, area.right); x++) {
        GdlInk *ink = &inks[y - area.top][x - area.left];

        /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): cleared above */
        if (ink->cover < 1)
          *ink = gdl_ink_add (*ink, gdl_shape_ink (params, index, x, y), 1 - ink->cover);
      }
    }
  }
}

/* @surface is a copy, which the compiler knows that no pixel overwrites. */
static void
blend_inks (GdlSurface surface, GdlArea area, GdlInk inks[][GDL_DRAW_TILE])
{
  for (gint top = area.top; top < area.bottom; top += 1 << surface.sampling.sub_y) {
    for (gint left = area.left; left < area.right; left += 1 << surface.sampling.sub_x) {
      const GdlArea cell = gdl_surface_get_cell (&surface, left, top);
      GdlInk sum = {0};

      for (gint y = top; y < cell.bottom; y++) {
        for (gint x = left; x < cell.right; x++) {
          gdl_surface_blend_pixel (&surface, x, y, inks[y - area.top][x - area.left]);
          sum = gdl_ink_add (sum, inks[y - area.top][x - area.left], 1);
        }
      }
      gdl_surface_blend_cell (&surface, cell, sum);
    }
  }
}

static void
draw_on_host (const GdlDisplayList *list, const GdlDrawParams *params)
{
  for (guint index = 0; index < list->n_blurs; index++) {
    const GdlShape *blur = &params->shapes[index];

    for (gint patch = 0; patch < blur->grid.columns * blur->grid.rows; patch++) {
      GdlInk *mean = &params->means[index * GDL_BLUR_PATCHES + patch];

      mean->cover = 1;
      for (gint i = 0; i < 3; i++)
        mean->samples[i] = (gfloat)gdl_area_get_mean (
            &params->surface, gdl_blur_get_patch (blur, patch), i, 0, 0, 1, 1);
    }
  }
  for (guint i = 0; i < list->tiles->len; i++) {
    GdlInk inks[GDL_DRAW_TILE][GDL_DRAW_TILE];

    gather_inks (params, &params->tiles[i], inks);
    blend_inks (params->surface, params->tiles[i].area, inks);
  }
}

gboolean
gdl_renderer_draw (GdlRenderer *renderer, GdlFrame *frame, GdlDisplayList *list,
                   const GdlAtlas *atlas, GError **error)
{
  g_autoptr (GdlEntered) entered = gdl_entered (renderer->device);
  g_autoptr (GdlFrame) owned = frame;
  g_autoptr (GstMemory) staged = NULL;
  g_autoptr (GdlEvent) done = NULL;
  GdlDrawParams params = {.surface = gdl_surface_of (frame)};

  if (list->shapes->len == 0)
    return TRUE;
  gdl_display_list_sort (list, &params.surface);
  params.shapes = (const GdlShape *)list->shapes->data;
  params.tiles = (const GdlTile *)list->tiles->data;
  params.order = (const guint32 *)list->order->data;
  params.data = list->data->data;
  params.atlas = atlas ? atlas->bytes->data : (const guint8 *)"";
  params.means = (GdlInk *)reserve (renderer, &renderer->means,
                                    list->n_blurs * sizeof (GdlInk[GDL_BLUR_PATCHES]), error);
  if (!params.means)
    return FALSE;
  if (!gdl_device_is_cuda (renderer->device)) {
    draw_on_host (list, &params);
    return TRUE;
  }
  if ((atlas && !upload_atlas (renderer, atlas, &params, error)) ||
      !upload_list (renderer, list, &params, &staged, error) ||
      !gdl_stream_wait (renderer->device, renderer->stream, frame->ready, error) ||
      !launch (renderer, list, &params, error) ||
      !gdl_render_target_close (g_steal_pointer (&owned), renderer->stream, &done, error)) {
    /* What was queued may still use the frame and the staged list. */
    gdl_stream_synchronize (renderer->device, renderer->stream, NULL);
    return FALSE;
  }
  gdl_memory_add_event (staged, done);
  return TRUE;
}
