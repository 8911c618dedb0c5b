/* Paints sketches on one device's frames.
 *
 * On a GPU a frame costs one upload, of its shapes, and one launch, or two with a blur. All of it
 * is on one stream, so every frame can use the same device memory.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "draw/painter.h"

#include "device/kernel.h"
#include "draw/sheet.h"
#include "tensor/pool.h"

#define LEAST_UPLOAD 4096
#define LEAST_BLOCK (64 * 1024)

extern const guint8 gdl_fatbin_draw[];

struct GdlPainter {
  GdlDevice *device;
  GdlStream stream;
  GdlPool *pool;
  GdlPool *pinned; /* a list returns when its frame does, so this pool's limit is that of frames */
  GstMemory *list, *means, *atlas; /* on the device; they only grow */
  guint atlas_edition;
  gsize atlas_size; /* uploaded so far */
};

GdlPainter *
gdl_painter_new (GdlDevice *device, GdlStream stream)
{
  GdlPainter *painter = g_new (GdlPainter, 1);

  *painter = (GdlPainter){.device = device,
                          .stream = stream,
                          .pinned = gdl_pool_new (device, GDL_SPACE_PINNED, GDL_MOST_FRAMES_QUEUED),
                          .pool = gdl_pool_new (device, GDL_SPACE_DEVICE, 0)};
  return painter;
}

static void
retire (GdlPainter *painter, GstMemory **block)
{
  if (*block)
    gdl_memory_add_work (*block, painter->stream, NULL);
  g_clear_pointer (block, gst_memory_unref);
}

void
gdl_painter_free (GdlPainter *painter)
{
  retire (painter, &painter->list);
  retire (painter, &painter->means);
  retire (painter, &painter->atlas);
  gdl_pool_free (painter->pinned);
  gdl_pool_free (painter->pool);
  g_free (painter);
}

/* Few sizes mean few allocations, and few lines in an audit. */
static gsize
round_size (gsize size, gsize least)
{
  return (gsize)1 << g_bit_storage (MAX (size, least) - 1);
}

/* The start of @block, which is replaced if it has less than @size bytes. */
static guint8 *
reserve (GdlPainter *painter, GstMemory **block, gsize size, GError **error)
{
  if (!*block || (*block)->size < size) {
    retire (painter, block);
    *block = gdl_pool_acquire_bytes (painter->pool, round_size (size, LEAST_BLOCK), error);
  }
  return *block ? gst_dlpack_memory_get_tensor (*block)->data : NULL;
}

static guint8 *
stage (GdlPainter *painter, gsize size, GstMemory **staged, GError **error)
{
  *staged = gdl_pool_acquire_bytes (painter->pinned, round_size (size, LEAST_BLOCK), error);
  return *staged ? gst_dlpack_memory_get_tensor (*staged)->data : NULL;
}

/* Uploads only the words that are new. */
static gboolean
upload_atlas (GdlPainter *painter, const GdlAtlas *atlas, GdlDrawJob *job, GError **error)
{
  const gsize size = atlas->bytes->len;
  g_autoptr (GstMemory) staged = NULL;
  guint8 *from, *to;
  gsize known;

  if (atlas->edition != painter->atlas_edition || !painter->atlas || painter->atlas->size < size)
    painter->atlas_size = 0;
  painter->atlas_edition = atlas->edition;
  known = painter->atlas_size;
  job->atlas = to = reserve (painter, &painter->atlas, size, error);
  if (!to || known == size)
    return to != NULL;
  from = stage (painter, size - known, &staged, error);
  if (!from)
    return FALSE;
  memcpy (from, atlas->bytes->data + known, size - known);
  painter->atlas_size = size;
  return gdl_stream_copy (painter->device, painter->stream, to + known, from, size - known,
                          error) &&
         gdl_memory_add_work (staged, painter->stream, error);
}

/* Moves the arrays that @job points to into one block on the device. */
static gboolean
upload_list (GdlPainter *painter, const GdlSketch *sketch, GdlDrawJob *job, GstMemory **staged,
             GError **error)
{
  const gsize tiles = sketch->shapes->len * sizeof (GdlShape);
  const gsize order = tiles + sketch->tiles->len * sizeof (GdlTile);
  const gsize data = order + sketch->order->len * sizeof (guint32);
  const gsize size = round_size (data + sketch->data->len, LEAST_UPLOAD);
  guint8 *from = stage (painter, size, staged, error);
  guint8 *to = from ? reserve (painter, &painter->list, size, error) : NULL;

  if (!to)
    return FALSE;
  memcpy (from, job->shapes, tiles);
  memcpy (from + tiles, job->tiles, order - tiles);
  memcpy (from + order, job->order, data - order);
  if (job->data)
    memcpy (from + data, job->data, sketch->data->len);
  job->shapes = (const GdlShape *)to;
  job->tiles = (const GdlTile *)(to + tiles);
  job->order = (const guint32 *)(to + order);
  job->data = to + data;
  return gdl_stream_copy (painter->device, painter->stream, to, from, size, error);
}

static gboolean
launch (GdlPainter *painter, const GdlSketch *sketch, const GdlDrawJob *job, GError **error)
{
  static const GdlKernel measure = {.fatbin = gdl_fatbin_draw, .name = "measure_blurs"};
  static const GdlKernel draw = {.fatbin = gdl_fatbin_draw, .name = "draw_tiles"};
  const GdlLaunch patches = {.grid = {sketch->n_blurs, GDL_BLUR_PATCHES},
                             .block = {GDL_DRAW_THREADS}};
  const GdlLaunch tiles = {.grid = {sketch->tiles->len}, .block = {GDL_DRAW_THREADS}};
  GdlDevice *device = painter->device;

  return (sketch->n_blurs == 0 || gdl_kernel_launch (device, painter->stream, &measure, &patches,
                                                     job, sizeof *job, error)) &&
         (sketch->tiles->len == 0 ||
          gdl_kernel_launch (device, painter->stream, &draw, &tiles, job, sizeof *job, error));
}

/* As the kernel does, but a shape at a time, which spares a CPU the search at every pixel. */
static void
gather_inks (const GdlDrawJob *job, const GdlTile *tile, GdlInk inks[][GDL_DRAW_TILE])
{
  const GdlArea area = tile->area;

  for (gint y = 0; y < area.bottom - area.top; y++)
    memset (inks[y], 0, (area.right - area.left) * sizeof (GdlInk));
  for (guint32 i = tile->count; i-- > 0;) {
    const guint32 index = job->order[tile->first + i];
    const GdlArea bounds = job->shapes[index].bounds;

    for (gint y = MAX (bounds.top, area.top); y < MIN (bounds.bottom, area.bottom); y++) {
      for (gint x = MAX (bounds.left, area.left); x < MIN (bounds.right, area.right); x++) {
        GdlInk *ink = &inks[y - area.top][x - area.left];

        /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): cleared above */
        if (ink->cover < 1)
          *ink = gdl_ink_add (*ink, gdl_shape_ink (job, index, x, y), 1 - ink->cover);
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
paint_on_host (const GdlSketch *sketch, const GdlDrawJob *job)
{
  for (guint index = 0; index < sketch->n_blurs; index++) {
    const GdlShape *blur = &job->shapes[index];

    for (gint patch = 0; patch < blur->grid.columns * blur->grid.rows; patch++) {
      GdlInk *mean = &job->means[index * GDL_BLUR_PATCHES + patch];

      mean->cover = 1;
      for (gint i = 0; i < 3; i++)
        mean->samples[i] = (gfloat)gdl_area_get_mean (
            &job->surface, gdl_blur_get_patch (blur, patch), i, 0, 0, 1, 1);
    }
  }
  for (guint i = 0; i < sketch->tiles->len; i++) {
    GdlInk inks[GDL_DRAW_TILE][GDL_DRAW_TILE];

    gather_inks (job, &job->tiles[i], inks);
    blend_inks (job->surface, job->tiles[i].area, inks);
  }
}

gboolean
gdl_painter_paint (GdlPainter *painter, GdlFrame *frame, GdlSketch *sketch, const GdlAtlas *atlas,
                   GError **error)
{
  g_autoptr (GdlEntered) entered = gdl_entered (painter->device);
  g_autoptr (GdlFrame) owned = frame;
  g_autoptr (GstMemory) staged = NULL;
  g_autoptr (GdlEvent) done = NULL;
  GdlDrawJob job = {.surface = gdl_surface_of (frame)};

  if (sketch->shapes->len == 0)
    return TRUE;
  gdl_sketch_sort (sketch, &job.surface);
  job.shapes = (const GdlShape *)sketch->shapes->data;
  job.tiles = (const GdlTile *)sketch->tiles->data;
  job.order = (const guint32 *)sketch->order->data;
  job.data = sketch->data->data;
  job.atlas = atlas ? atlas->bytes->data : (const guint8 *)"";
  job.means = (GdlInk *)reserve (painter, &painter->means,
                                 sketch->n_blurs * sizeof (GdlInk[GDL_BLUR_PATCHES]), error);
  if (!job.means)
    return FALSE;
  if (!gdl_device_is_cuda (painter->device)) {
    paint_on_host (sketch, &job);
    return TRUE;
  }
  if ((atlas && !upload_atlas (painter, atlas, &job, error)) ||
      !upload_list (painter, sketch, &job, &staged, error) ||
      !gdl_stream_wait (painter->device, painter->stream, frame->ready, error) ||
      !launch (painter, sketch, &job, error) ||
      !gdl_sheet_close (g_steal_pointer (&owned), painter->stream, &done, error)) {
    /* What was queued may still use the frame and the staged list. */
    gdl_stream_synchronize (painter->device, painter->stream, NULL);
    return FALSE;
  }
  gdl_memory_add_event (staged, done);
  return TRUE;
}
