/* The C path. It works in the upright picture, one tensor row at a time.
 *
 * A line is a row of the upright region: a row of the buffer, or a column if that is transposed.
 * Each line that is needed is converted, at the positions that are needed, and filtered across.
 * Such lines wait in a cache until the rows that they belong to have been summed.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

/* At -O2, GCC vectorises neither a loop of unknown length nor one that clamps. */
#if defined(__GNUC__) && !defined(__clang__) && defined(__OPTIMIZE__)
#pragma GCC optimize("O3", "no-trapping-math")
#endif

#include "preprocess/host.h"

#ifdef __SSE__
#include <xmmintrin.h>
#endif

GDL_DEFINE_DEBUG_CATEGORY ("dlpackpreprocess", "Frames to model input")

/* A smaller cache only means that some lines are filtered again. */
#define MAX_CACHE_PIXELS (1 << 21)

typedef GdlHostPixel Pixel;

/* The bytes from a line's start to one pixel's sample, for each component. */
typedef struct {
  ptrdiff_t of[3];
} Offsets;

struct GdlHostPath {
  const gchar *logged; /* how the last item was run */
  GdlPreprocessParams params;
  GdlStyle style;
  GdlTone tone;
  GdlFilter filter;
  const GdlAxis *across, *down; /* the item's axes, in the tensor's order */
  gint left, width;             /* the tensor columns that show the picture */
  gint n_sources;               /* the pixels of a line that are read */
  gint n_taps;  /* the widest window across, made even; the others are filled up with zeros */
  gint n_slots; /* the lines that the cache holds */

  /* Before the clamp, a pixel is the sum of what its three samples add to @origin. */
  Pixel origin, factors[3];
  Pixel terms[3][256]; /* the same for each 8-bit sample, with @origin in the first */

  GArray *offsets;   /* Offsets, for each pixel that is read */
  GArray *converted; /* Pixel: those of one line */
  GArray *firsts;    /* gint: for each column, where its window starts among them */
  GArray *weights;   /* gfloat: @n_taps for each column */
  GArray *cache;     /* Pixel: filtered lines, each in the slot of its number's remainder */
  GArray *cached;    /* gint: the line in each slot */
  GArray *row;       /* Pixel: one tensor row, with its padding */
  GArray *values;    /* gfloat: the same row, normalised */

  GByteArray *scratch; /* for the AVX2 form */
};

static GArray *
new_array (guint element_size)
{
  return g_array_new (FALSE, FALSE, element_size);
}

static gpointer
resize (GArray *array, guint length)
{
  return g_array_set_size (array, length)->data;
}

GdlHostPath *
gdl_host_path_new (void)
{
  GdlHostPath *path = g_new0 (GdlHostPath, 1);

  path->offsets = new_array (sizeof (Offsets));
  path->converted = new_array (sizeof (Pixel));
  path->firsts = new_array (sizeof (gint));
  path->weights = new_array (sizeof (gfloat));
  path->cache = new_array (sizeof (Pixel));
  path->cached = new_array (sizeof (gint));
  path->row = new_array (sizeof (Pixel));
  path->values = new_array (sizeof (gfloat));
  path->scratch = g_byte_array_new ();
  return path;
}

void
gdl_host_path_free (GdlHostPath *path)
{
  GArray *arrays[] = {path->offsets, path->converted, path->firsts, path->weights,
                      path->cache,   path->cached,    path->row,    path->values};

  for (gsize i = 0; i < G_N_ELEMENTS (arrays); i++)
    g_array_unref (arrays[i]);
  g_byte_array_unref (path->scratch);
  g_free (path);
}

static ptrdiff_t
offset_along (const GdlHostPath *path, const GdlAxis *axis, gint component, gint source)
{
  if (axis == &path->params.x)
    return gdl_column_offset (&path->style.sampling, component, source);
  return gdl_row_offset (&path->params, &path->style.sampling, component, source);
}

static gfloat
total_weight (const GdlWindow *window, GdlFilter filter)
{
  gfloat total = 0;

  for (gint source = window->first; source < window->end; source++)
    total += gdl_window_weight (window, filter, source);
  return total;
}

/* gdl_rgb_from_yuv() and gdl_rgb_from_rgb(), with the three channels side by side. */
static void
plan_colour (GdlHostPath *path)
{
  const GdlColour *colour = &path->style.colour;
  Pixel *factors = path->factors;

  path->origin = (Pixel){colour->bias, colour->bias, colour->bias};
  if (path->style.sampling.yuv) {
    factors[0] = 255 * (Pixel){colour->gain, colour->gain, colour->gain};
    factors[1] = 255 * (Pixel){0, colour->g_u, colour->b_u};
    factors[2] = 255 * (Pixel){colour->r_v, colour->g_v, 0};
    path->origin *= 255;
  } else {
    factors[0] = (Pixel){colour->gain, 0, 0};
    factors[1] = (Pixel){0, colour->gain, 0};
    factors[2] = (Pixel){0, 0, colour->gain};
  }
  for (gint sample = 0; sample < 256; sample++) {
    path->terms[0][sample] = factors[0] * (gfloat)sample + path->origin;
    path->terms[1][sample] = factors[1] * (sample - colour->neutral);
    path->terms[2][sample] = factors[2] * (sample - colour->neutral);
  }
}

/* Lists the pixels that a line needs, in the buffer's order, and finds each column's among them. */
static void
plan_sources (GdlHostPath *path)
{
  Offsets *offsets = resize (path->offsets, path->across->length);
  gint *firsts = resize (path->firsts, path->width);
  gint listed_end = 0;
  Pixel *converted;

  path->n_sources = path->n_taps = 0;
  for (gint i = 0; i < path->width; i++) {
    const gint column = path->across->mirror ? path->width - 1 - i : i;
    const GdlWindow window = gdl_axis_window (path->across, path->filter, path->left + column);

    for (gint source = MAX (window.first, listed_end); source < window.end; source++) {
      for (gint component = 0; component < 3; component++)
        offsets[path->n_sources].of[component] =
            offset_along (path, path->across, component, source);
      path->n_sources++;
    }
    listed_end = window.end;
    firsts[column] = path->n_sources - (window.end - window.first);
    path->n_taps = MAX (path->n_taps, GST_ROUND_UP_2 (window.end - window.first));
  }

  /* The zero weights of the last windows need something finite to multiply. */
  converted = resize (path->converted, path->n_sources + path->n_taps);
  memset (converted + path->n_sources, 0, path->n_taps * sizeof *converted);
}

static void
plan_weights (GdlHostPath *path)
{
  gfloat *weights = resize (path->weights, path->width * path->n_taps);

  for (gint column = 0; column < path->width; column++) {
    const GdlWindow window = gdl_axis_window (path->across, path->filter, path->left + column);
    const gfloat total = total_weight (&window, path->filter);

    for (gint source = window.first; source < window.first + path->n_taps; source++)
      *weights++ =
          source < window.end ? gdl_window_weight (&window, path->filter, source) / total : 0;
  }
}

static void
plan_cache (GdlHostPath *path)
{
  const gdouble widest_window = path->filter < GDL_FILTER_TRIANGLE ? 2 : 4 * path->down->ratio + 5;
  gint *cached;

  path->n_slots =
      MIN ((gint)MIN (widest_window, path->down->length), MAX_CACHE_PIXELS / path->width);
  resize (path->cache, path->n_slots * path->width);
  cached = resize (path->cached, path->n_slots);
  for (gint slot = 0; slot < path->n_slots; slot++)
    cached[slot] = -1;
}

static inline Pixel
clamp_pixel (Pixel pixel)
{
#ifdef __SSE__
  /* GCC makes eight instructions of the portable form. */
  return _mm_min_ps (_mm_max_ps (pixel, _mm_setzero_ps ()), _mm_set1_ps (255));
#else
  for (gint lane = 0; lane < 4; lane++)
    pixel[lane] = fminf (fmaxf (pixel[lane], 0), 255);
  return pixel;
#endif
}

static void
round_levels (const GdlHostPath *path, Pixel *pixels, gint count)
{
  if (!path->style.encoding.rounds)
    return;
  for (gint i = 0; i < count; i++)
    for (gint lane = 0; lane < 4; lane++)
      pixels[i][lane] = gdl_round_level (pixels[i][lane]);
}

static void
convert_line (const GdlHostPath *path, gint line, Pixel *restrict converted)
{
  const GdlSampling sampling = path->style.sampling;
  const gfloat neutral = path->style.colour.neutral;
  const Offsets *offsets = (const Offsets *)path->offsets->data;
  const gint count = path->n_sources;
  const guint8 *starts[3];

  for (gint i = 0; i < 3; i++)
    starts[i] = path->params.components[i] + offset_along (path, path->down, i, line);

  for (gint i = 0; i < count; i++) {
    const guint8 *first = starts[0] + offsets[i].of[0];
    const guint8 *second = starts[1] + offsets[i].of[1];
    const guint8 *third = starts[2] + offsets[i].of[2];

    if (sampling.depth == 8)
      converted[i] =
          clamp_pixel (path->terms[0][*first] + path->terms[1][*second] + path->terms[2][*third]);
    else
      converted[i] =
          clamp_pixel (path->factors[0] * gdl_sample_read (&sampling, first) + path->origin +
                       path->factors[1] * (gdl_sample_read (&sampling, second) - neutral) +
                       path->factors[2] * (gdl_sample_read (&sampling, third) - neutral));
  }
  if (path->tone.transfer != GDL_TRANSFER_SDR)
    gdl_host_tone_map (path->tone, converted, count);
  round_levels (path, converted, count);
}

/* Only the cubic filter overshoots. Pillow clamps that after each pass. */
static void
clamp_overshoot (const GdlHostPath *path, Pixel *pixels)
{
  const gint count = path->filter == GDL_FILTER_CUBIC ? path->width : 0;

  for (gint i = 0; i < count; i++)
    pixels[i] = clamp_pixel (pixels[i]);
  round_levels (path, pixels, path->width);
}

static inline void
filter_across (const GdlHostPath *path, gint n_taps, Pixel *restrict filtered)
{
  const Pixel *converted = (const Pixel *)path->converted->data;
  const gint *firsts = (const gint *)path->firsts->data;
  const gfloat *weights = (const gfloat *)path->weights->data;
  const gint width = path->width;

  for (gint column = 0; column < width; column++, weights += n_taps) {
    const Pixel *sources = converted + firsts[column];
    Pixel sum = sources[0] * weights[0] + sources[1] * weights[1];

    for (gint tap = 2; tap < n_taps; tap += 2)
      sum += sources[tap] * weights[tap] + sources[tap + 1] * weights[tap + 1];
    filtered[column] = sum;
  }
}

static const Pixel *
get_filtered_line (GdlHostPath *path, gint line)
{
  const gint slot = line % path->n_slots;
  gint *cached = &g_array_index (path->cached, gint, slot);
  Pixel *filtered = (Pixel *)path->cache->data + slot * path->width;

  if (*cached != line) {
    convert_line (path, line, (Pixel *)path->converted->data);
    /* With a constant, the usual case loses its inner loop. */
    if (path->n_taps == 2)
      filter_across (path, 2, filtered);
    else
      filter_across (path, path->n_taps, filtered);
    clamp_overshoot (path, filtered);
    *cached = line;
  }
  return filtered;
}

static void
filter_down (GdlHostPath *path, gint y, Pixel *restrict sums)
{
  const GdlWindow window = gdl_axis_window (path->down, path->filter, y);
  const gfloat total = total_weight (&window, path->filter);
  const gint width = path->width;

  /* Each pixel is one that is read, in the same order: nothing is left to filter. */
  if (path->filter == GDL_FILTER_NEAREST && path->n_sources == width && !path->across->mirror &&
      path->down->ratio >= 1) {
    convert_line (path, window.first, sums);
    return;
  }
  for (gint line = window.first; line < window.end; line++) {
    const gfloat weight = gdl_window_weight (&window, path->filter, line) / total;
    const Pixel *filtered = get_filtered_line (path, line);

    if (line == window.first)
      for (gint column = 0; column < width; column++)
        sums[column] = filtered[column] * weight;
    else
      for (gint column = 0; column < width; column++)
        sums[column] += filtered[column] * weight;
  }
  clamp_overshoot (path, sums);
}

static void
store_row (const GdlHostPath *path, gsize y)
{
  const gfloat *lanes = (const gfloat *)path->row->data;
  const GdlHostRow row = {lanes, lanes + 1, lanes + 2, 4, path->across->side};

  gdl_host_row_store (row, &path->style.encoding, path->params.output, y, path->down->side,
                      (gfloat *)path->values->data);
}

static void
pad_row (const GdlHostPath *path)
{
  const gfloat pad = path->style.encoding.pad;
  Pixel *row = (Pixel *)path->row->data;

  for (gint x = 0; x < path->across->side; x++)
    row[x] = (Pixel){pad, pad, pad, 0};
}

static void
plan (GdlHostPath *path, const GdlPreprocessItem *item)
{
  const GdlAxis *across;

  path->params = gdl_item_get_params (item);
  path->style = gdl_item_get_style (item);
  path->tone = gdl_item_get_tone (item);
  path->filter = gdl_item_get_filter (item);
  path->across = across = path->params.transpose ? &path->params.y : &path->params.x;
  path->down = path->params.transpose ? &path->params.x : &path->params.y;
  path->left = MAX (0, across->placed_start);
  path->width = MIN (across->side, across->placed_start + across->placed_length) - path->left;

  plan_colour (path);
  plan_sources (path);
  plan_weights (path);
  plan_cache (path);
  resize (path->row, across->side);
  resize (path->values, 3 * across->side);
}

void
gdl_host_path_run_plain (GdlHostPath *path, const GdlPreprocessItem *item)
{
  plan (path, item);
  pad_row (path);
  for (gint y = 0; y < path->down->side; y++) {
    if (gdl_axis_shows (path->down, y))
      filter_down (path, y, (Pixel *)path->row->data + path->left);
    else if (gdl_axis_shows (path->down, y - 1))
      pad_row (path);
    store_row (path, y);
  }
}

void
gdl_host_path_run (GdlHostPath *path, const GdlPreprocessItem *item)
{
  const gboolean has_run = gdl_host_avx2_run (path->scratch, item);
  const gchar *how = has_run ? "AVX2"
                             : "plain C: AVX2 needs such a CPU, 8-bit SDR, bilinear or nearest, no "
                               "quarter turn and a moderate scale";

  if (how != path->logged)
    GST_DEBUG ("%s is converted by %s", item->frame->format->name, how);
  path->logged = how;
  if (!has_run)
    gdl_host_path_run_plain (path, item);
}
