/* Where a region of a frame lands in a model's input, and the way back.
 *
 * Each fit repeats the arithmetic of its usual Python pipeline, operation by operation, because a
 * size that differs by one pixel shifts the whole picture. rint() rounds as Python's round() does.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "video/geometry.h"

#include <math.h>

/* Of the resized picture before it is cropped. It keeps positions far from overflow. */
#define MAX_PLACED_SIDE (1 << 28)

typedef struct {
  gdouble width, height;
} Size;

GdlTurn
gdl_turn_of (GstVideoOrientationMethod orientation)
{
  static const GdlTurn turns[] = {
      [GST_VIDEO_ORIENTATION_90R] = {.mirror_y = TRUE, .transpose = TRUE},
      [GST_VIDEO_ORIENTATION_180] = {.mirror_x = TRUE, .mirror_y = TRUE},
      [GST_VIDEO_ORIENTATION_90L] = {.mirror_x = TRUE, .transpose = TRUE},
      [GST_VIDEO_ORIENTATION_HORIZ] = {.mirror_x = TRUE},
      [GST_VIDEO_ORIENTATION_VERT] = {.mirror_y = TRUE},
      [GST_VIDEO_ORIENTATION_UL_LR] = {.transpose = TRUE},
      [GST_VIDEO_ORIENTATION_UR_LL] = {.mirror_x = TRUE, .mirror_y = TRUE, .transpose = TRUE},
  };

  return (guint)orientation < G_N_ELEMENTS (turns) ? turns[orientation] : (GdlTurn){0};
}

/* The region as a player shows it: upright, in square pixels. */
static Size
shown_size (const GdlVideo *video, GdlRect region)
{
  gdouble width = region.width;

  if (video->info.par_n > 0 && video->info.par_d > 0)
    width = width * video->info.par_n / video->info.par_d;
  if (gdl_turn_of (video->orientation).transpose)
    return (Size){region.height, width};
  return (Size){width, region.height};
}

/* torchvision's Resize(edge), and Hugging Face's shortest_edge. */
static Size
with_shortest_edge (Size shown, gdouble edge)
{
  if (shown.width <= shown.height)
    return (Size){edge, fmax (edge, floor (edge * shown.height / shown.width))};
  return (Size){fmax (edge, floor (edge * shown.width / shown.height)), edge};
}

/* Hugging Face's shortest_edge with a longest_edge, as DETR has it. */
static Size
with_both_edges (Size shown, gdouble edge, gdouble longest)
{
  const gdouble least = fmin (shown.width, shown.height), most = fmax (shown.width, shown.height);
  const gdouble exact = longest * least / most;
  const gdouble short_side = fmax (1, rint (exact));
  const gdouble long_side = short_side == least ? rint (most) : floor (exact * most / least);

  if (longest == 0 || most / least * edge <= longest)
    return with_shortest_edge (shown, edge);
  if (shown.width < shown.height)
    return (Size){short_side, fmax (1, long_side)};
  return (Size){fmax (1, long_side), short_side};
}

/* Hugging Face's keep_aspect_ratio with ensure_multiple_of, as DPT has it. */
static Size
with_closest_edge (Size shown, const GdlFraming *framing)
{
  const gdouble across = framing->width / shown.width, down = framing->height / shown.height;
  const gdouble ratio = fabs (1 - across) < fabs (1 - down) ? across : down;
  const gdouble multiple = MAX (framing->size_multiple, 1);

  return (Size){fmax (1, rint (ratio * shown.width / multiple)) * multiple,
                fmax (1, rint (ratio * shown.height / multiple)) * multiple};
}

/* timm's evaluation transform. */
static Size
size_before_crop (Size shown, const GdlFraming *framing)
{
  /* A fraction given as a quotient, such as 224/232, must lead back to its divisor. */
  const gdouble slack = 1e-9;
  const gdouble width = floor (framing->width / framing->crop_fraction + slack);
  const gdouble height = floor (framing->height / framing->crop_fraction + slack);
  const gdouble ratio = fmin (shown.width / width, shown.height / height);

  if (framing->fit == GDL_FIT_STRETCH_CROP)
    return (Size){width, height};
  if (width == height)
    return with_shortest_edge (shown, width);
  return (Size){rint (shown.width / ratio), rint (shown.height / ratio)};
}

static Size
resized_size (Size shown, const GdlFraming *framing)
{
  const gdouble ratio = fmin (framing->width / shown.width, framing->height / shown.height);

  switch (framing->fit) {
    case GDL_FIT_LETTERBOX: /* Ultralytics */
    case GDL_FIT_LETTERBOX_RECT:
      return (Size){fmax (1, rint (shown.width * ratio)), fmax (1, rint (shown.height * ratio))};
    case GDL_FIT_LETTERBOX_TOP_LEFT: /* YOLOX */
      return (Size){floor (shown.width * ratio), floor (shown.height * ratio)};
    case GDL_FIT_CROP:
    case GDL_FIT_STRETCH_CROP:
      return size_before_crop (shown, framing);
    case GDL_FIT_SHORTEST_EDGE:
      return with_both_edges (shown, MIN (framing->width, framing->height), framing->longest_edge);
    case GDL_FIT_CLOSEST_EDGE:
      return with_closest_edge (shown, framing);
    default:
      return (Size){framing->width, framing->height};
  }
}

static Size
tensor_size (Size resized, const GdlFraming *framing)
{
  const gdouble stride = MAX (framing->size_multiple, 1);

  /* Ultralytics' LetterBox with auto=True leaves out the whole strides of the padding. */
  if (framing->fit == GDL_FIT_LETTERBOX_RECT)
    return (Size){resized.width + fmod (framing->width - resized.width, stride),
                  resized.height + fmod (framing->height - resized.height, stride)};
  return gdl_fit_varies (framing->fit) ? resized : (Size){framing->width, framing->height};
}

static gint
placed_start (const GdlFraming *framing, gint side, gint resized)
{
  if (gdl_fit_crops (framing->fit) && framing->crop_rounding == GDL_CROP_ROUNDING_EVEN)
    return (gint)rint ((side - resized) / 2.0);
  if (gdl_fit_crops (framing->fit) || framing->fit == GDL_FIT_LETTERBOX ||
      framing->fit == GDL_FIT_LETTERBOX_RECT)
    return (side - resized) / 2;
  return 0;
}

gboolean
gdl_geometry_init (GdlGeometry *geometry, const GdlVideo *video, GdlRect region,
                   const GdlFraming *framing, GError **error)
{
  Size resized, tensor;
  GdlRect placed;

  if (framing->width < 1 || framing->height < 1)
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "A tensor of %dx%d pixels is empty. Set width and height", framing->width,
                     framing->height);
  if (gdl_fit_crops (framing->fit) && !(framing->crop_fraction > 0 && framing->crop_fraction <= 1))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "crop-fraction must be above 0 and at most 1");

  resized = resized_size (shown_size (video, region), framing);
  tensor = tensor_size (resized, framing);
  if (fmax (tensor.width, tensor.height) > GDL_MAX_TENSOR_SIDE)
    return gdl_fail (
        error, GST_DLPACK_ERROR_INVALID,
        "A picture of %dx%d would give a tensor of %.0fx%.0f pixels, and the limit for "
        "a side is %d. Set a smaller width and height, or another fit",
        region.width, region.height, tensor.width, tensor.height, GDL_MAX_TENSOR_SIDE);
  if (!(resized.width <= MAX_PLACED_SIDE && resized.height <= MAX_PLACED_SIDE))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "fit=crop would keep almost nothing of a picture of %dx%d. Set a larger "
                     "crop-fraction, or another fit",
                     region.width, region.height);

  placed.width = MAX (1, (gint)resized.width);
  placed.height = MAX (1, (gint)resized.height);
  placed.x = placed_start (framing, (gint)tensor.width, placed.width);
  placed.y = placed_start (framing, (gint)tensor.height, placed.height);
  *geometry =
      (GdlGeometry){(gint)tensor.width, (gint)tensor.height, region, video->orientation, placed};
  return TRUE;
}

/* A box's extent along one axis. */
typedef struct {
  gdouble from, to;
} Span;

/* As a share of the placed picture. NaN stays NaN. */
static Span
span_from_tensor (gdouble from, gdouble to, gint start, gint length)
{
  from = (from - start) / length;
  to = (to - start) / length;
  return (Span){CLAMP (from, 0, 1), CLAMP (to, 0, 1)};
}

static Span
span_to_frame (Span span, gboolean mirror, gint start, gint length)
{
  if (mirror)
    span = (Span){1 - span.to, 1 - span.from};
  return (Span){start + span.from * length, start + span.to * length};
}

gboolean
gdl_geometry_box_to_frame (const GdlGeometry *geometry, GdlBox box, GdlBox *in_frame)
{
  const GdlTurn turn = gdl_turn_of (geometry->orientation);
  const GdlRect placed = geometry->placed, region = geometry->region;
  const Span across = span_from_tensor (box.left, box.right, placed.x, placed.width);
  const Span down = span_from_tensor (box.top, box.bottom, placed.y, placed.height);
  const Span x =
      span_to_frame (turn.transpose ? down : across, turn.mirror_x, region.x, region.width);
  const Span y =
      span_to_frame (turn.transpose ? across : down, turn.mirror_y, region.y, region.height);

  *in_frame = (GdlBox){(gfloat)x.from, (gfloat)y.from, (gfloat)x.to, (gfloat)y.to};
  return in_frame->left < in_frame->right && in_frame->top < in_frame->bottom;
}

gboolean
gdl_rect_intersect (GdlRect a, GdlRect b, GdlRect *common)
{
  const gint left = MAX (a.x, b.x), top = MAX (a.y, b.y);
  const gint64 right = MIN ((gint64)a.x + a.width, (gint64)b.x + b.width);
  const gint64 bottom = MIN ((gint64)a.y + a.height, (gint64)b.y + b.height);

  if (right <= left || bottom <= top)
    return FALSE;
  *common = (GdlRect){left, top, (gint)(right - left), (gint)(bottom - top)};
  return TRUE;
}
