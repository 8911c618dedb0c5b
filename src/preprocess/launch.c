/* The CUDA path: sorts items by kernel, and packs them into as few launches as they fit in.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "preprocess/paths.h"

#include "device/kernel.h"

G_STATIC_ASSERT (sizeof (GdlPreprocessBatch) <= 4096);

extern const guint8 gdl_fatbin_preprocess[], gdl_fatbin_preprocess_hdr[];

typedef struct {
  GdlKernel sdr, hdr;
  gboolean flat_tiles;
} Method;

/* Each kernel has the same name in both modules. */
#define KERNELS(name)               \
  {gdl_fatbin_preprocess, name},    \
  {                                 \
    gdl_fatbin_preprocess_hdr, name \
  }

enum {
  METHOD_NEAREST,
  METHOD_LINEAR,
  METHOD_TRIANGLE,
  METHOD_ROUNDED_TRIANGLE,
  METHOD_ROUNDED_TRIANGLE_TRANSPOSED,
  METHOD_CUBIC,
  METHOD_CUBIC_TRANSPOSED,
  N_METHODS,
};

static const Method methods[N_METHODS] = {
    [METHOD_NEAREST] = {KERNELS ("preprocess_nearest")},
    [METHOD_LINEAR] = {KERNELS ("preprocess_linear")},
    [METHOD_TRIANGLE] = {KERNELS ("preprocess_triangle"), .flat_tiles = TRUE},
    [METHOD_ROUNDED_TRIANGLE] = {KERNELS ("preprocess_rounded_triangle")},
    [METHOD_ROUNDED_TRIANGLE_TRANSPOSED] = {KERNELS ("preprocess_rounded_triangle_transposed"),
                                            .flat_tiles = TRUE},
    [METHOD_CUBIC] = {KERNELS ("preprocess_cubic")},
    [METHOD_CUBIC_TRANSPOSED] = {KERNELS ("preprocess_cubic_transposed"), .flat_tiles = TRUE},
};

/* A launch that is being filled. */
typedef struct {
  GdlPreprocessBatch batch;
  guint n_items, n_styles;
  guint n_tiles; /* of the item that has the most */
} Pending;

static const Method *
method_of (const GdlPreprocessItem *item)
{
  const gboolean transposed = gdl_turn_of (item->geometry.orientation).transpose;

  switch (gdl_item_get_filter (item)) {
    case GDL_FILTER_NEAREST:
      return &methods[METHOD_NEAREST];
    case GDL_FILTER_LINEAR:
      return &methods[METHOD_LINEAR];
    case GDL_FILTER_TRIANGLE:
      return &methods[METHOD_TRIANGLE];
    case GDL_FILTER_ROUNDED_TRIANGLE:
      return &methods[transposed ? METHOD_ROUNDED_TRIANGLE_TRANSPOSED : METHOD_ROUNDED_TRIANGLE];
    default:
      return &methods[transposed ? METHOD_CUBIC_TRANSPOSED : METHOD_CUBIC];
  }
}

static gboolean
rows_are_aligned (const GdlPreprocessParams *params, gint component, guint bytes)
{
  return ((guintptr)params->components[component] | (guint)params->strides[component]) % bytes == 0;
}

static GdlPacking
packing_of (const GdlPreprocessParams *params, const GdlSampling *sampling)
{
  const guint bytes = sampling->depth > 8 ? 2 : 1;

  if (!sampling->yuv || sampling->big_endian || sampling->sub_x != 1 || sampling->sub_y != 1 ||
      sampling->step[0] != bytes || !rows_are_aligned (params, 0, GDL_QUAD * bytes))
    return GDL_PACKING_OTHER;
  if (sampling->step[1] == 2 * bytes && params->components[2] == params->components[1] + bytes &&
      rows_are_aligned (params, 1, GDL_QUAD * bytes))
    return bytes == 1 ? GDL_PACKING_NV12 : GDL_PACKING_P010;
  if (sampling->step[1] == 1 && rows_are_aligned (params, 1, 2) && rows_are_aligned (params, 2, 2))
    return GDL_PACKING_I420;
  return GDL_PACKING_OTHER;
}

static guint
divide_up (guint count, guint size)
{
  return (count + size - 1) / size;
}

/* As wide as one strip of the buffer can feed, and then evened out over the tensor's side. */
static guint
flat_tile_width (const GdlAxis *x, GdlFilter filter)
{
  const gdouble overlap = (filter == GDL_FILTER_CUBIC ? 3 : 1) * MAX (x->ratio, 1) + GDL_QUAD;
  const gdouble fitting = (GDL_STRIP_COLUMNS - overlap) / x->ratio;
  const guint widest = (guint)CLAMP (fitting, 1, GDL_FLAT_TILE_WIDTH);

  return divide_up (x->side, divide_up (x->side, widest));
}

/* FALSE where the launch has no room for @item. */
static gboolean
pending_add (Pending *pending, const Method *method, const GdlPreprocessItem *item)
{
  const GdlStyle style = gdl_item_get_style (item);
  const GdlTone tone = gdl_item_get_tone (item);
  const guint tile_height = method->flat_tiles ? GDL_FLAT_TILE_HEIGHT : GDL_TILE_HEIGHT;
  GdlPreprocessParams params = gdl_item_get_params (item);
  guint n_tiles;

  if (pending->n_items == 0)
    pending->batch.tone = tone;
  else if (memcmp ((const guint8 *)&pending->batch.tone, (const guint8 *)&tone, sizeof tone) != 0)
    return FALSE;
  while (params.style < pending->n_styles &&
         memcmp ((const guint8 *)&pending->batch.styles[params.style], (const guint8 *)&style,
                 sizeof style) != 0)
    params.style++;
  if (pending->n_items == GDL_BATCH_ITEMS || params.style == GDL_BATCH_STYLES)
    return FALSE;
  if (params.style == pending->n_styles)
    pending->batch.styles[pending->n_styles++] = style;

  params.packing = packing_of (&params, &style.sampling);
  params.tile_width =
      method->flat_tiles ? flat_tile_width (&params.x, gdl_item_get_filter (item)) : GDL_TILE_WIDTH;
  n_tiles = divide_up (params.x.side, params.tile_width) * divide_up (params.y.side, tile_height);
  pending->n_tiles = MAX (pending->n_tiles, n_tiles);
  pending->batch.items[pending->n_items++] = params;
  return TRUE;
}

static gboolean
launch_method (GdlDevice *device, GdlStream stream, const Method *method, gboolean hdr,
               const GdlPreprocessItem *items, guint n_items, GError **error)
{
  const GdlKernel *kernel = hdr ? &method->hdr : &method->sdr;

  for (guint next = 0; next < n_items;) {
    Pending pending = {0};
    GdlLaunch launch = {.block = {GDL_BLOCK_THREADS}};

    while (next < n_items &&
           (gdl_transfer_is_hdr (items[next].transfer) != hdr ||
            method_of (&items[next]) != method || pending_add (&pending, method, &items[next])))
      next++;

    launch.grid[0] = pending.n_tiles;
    launch.grid[1] = pending.n_items;
    if (pending.n_items > 0 && !gdl_kernel_launch (device, stream, kernel, &launch, &pending.batch,
                                                   sizeof pending.batch, error))
      return FALSE;
  }
  return TRUE;
}

gboolean
gdl_launch_items (GdlDevice *device, GdlStream stream, const GdlPreprocessItem *items,
                  guint n_items, GError **error)
{
  for (gint i = 0; i < N_METHODS; i++)
    if (!launch_method (device, stream, &methods[i], FALSE, items, n_items, error) ||
        !launch_method (device, stream, &methods[i], TRUE, items, n_items, error))
      return FALSE;
  return TRUE;
}
