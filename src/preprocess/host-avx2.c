/* The C path's usual work with AVX2: 8-bit SDR frames that are not on their side, with one or two
 * taps each way.
 *
 * Colours are clamped before they are filtered, so the planes cannot be resized first. Instead each
 * tap's samples are picked while they are still bytes, for eight tensor columns at a time, and only
 * those are converted. Red, green and blue then stay in planes of their own.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

/* As in host.c. */
#if defined(__GNUC__) && !defined(__clang__) && defined(__OPTIMIZE__)
#pragma GCC optimize("O3", "no-trapping-math")
#endif

#include "preprocess/host.h"

#ifdef __x86_64__

#include <immintrin.h>

#define AVX2 __attribute__ ((target ("avx2,fma")))

#define LANES 8

/* A byte shuffle stays within each half of a vector. A half is filled with one wide load where the
 * samples of its four columns are that close, and otherwise with a narrow one for each. */
#define WIDE_LOAD 16
#define NARROW_LOAD 4

/* In a shuffle, this makes zeros of the upper three bytes of a lane. */
#define ZERO_EXTEND 0x80808000U

/* A tensor pixel is the buffer's at @sources[0], moved towards that at @sources[1] by @share. */
typedef struct {
  gint sources[2];
  gfloat share;
} Taps;

/* How the samples of eight columns get from a row of one component into a vector for each tap. */
typedef struct {
  guint32 shuffles[2][LANES];
  gint32 offsets[LANES]; /* bytes to the load that has each column's samples */
} Pick;

typedef struct {
  Pick picks[2]; /* for the first component, and for the other two */
  gfloat shares[LANES];
} Group;

typedef struct {
  __m256 of[3];
} Pixels;

typedef struct {
  GdlPreprocessParams params;
  GdlStyle style;
  GdlFilter filter;
  gint left, width; /* the tensor columns that show the picture */
  gint n_groups;
  gboolean is_wide[2]; /* for each of a group's picks */
  Group *groups;
  gfloat *lines[2]; /* three planes of a buffer row filtered across, by its number's remainder */
  gint cached[2];   /* the row in each */
  gfloat *row;      /* three planes of a tensor row, with its padding */
  gfloat *spare;
} Plan;

AVX2 static Taps
find_taps (const GdlAxis *axis, GdlFilter filter, gint position)
{
  const GdlWindow window = gdl_axis_window (axis, filter, position);
  const gfloat first = gdl_window_weight (&window, filter, window.first);
  const gfloat last = gdl_window_weight (&window, filter, window.end - 1);

  return (Taps){{window.first, window.end - 1}, last / (first + last)};
}

/* Fails if a load of @size bytes cannot hold its columns' samples. None reaches outside the region,
 * where the frame's memory may end. */
static gboolean
plan_pick (const Plan *plan, const Taps *taps, gint component, gint size, Pick *pick)
{
  const GdlSampling *sampling = &plan->style.sampling;
  const GdlAxis *axis = &plan->params.x;
  const gint start = gdl_column_offset (sampling, component, axis->start);
  const gint end = gdl_column_offset (sampling, component, axis->start + axis->length - 1) + 1;
  const gint n_sharing = size / NARROW_LOAD;

  for (gint lane = 0; lane < LANES; lane++) {
    const gint first = lane & -n_sharing;
    const gint leftmost = taps[axis->mirror ? first + n_sharing - 1 : first].sources[0];
    const gint offset = MIN (gdl_column_offset (sampling, component, leftmost), end - size);

    pick->offsets[lane] = offset;
    for (gint tap = 0; tap < 2; tap++) {
      const gint byte = gdl_column_offset (sampling, component, taps[lane].sources[tap]) - offset;

      if (byte >= size)
        return FALSE;
      pick->shuffles[tap][lane] = ZERO_EXTEND | (first * NARROW_LOAD % WIDE_LOAD + byte);
    }
  }
  return end - start >= size;
}

static gboolean
plan_picks (Plan *plan, const Taps *taps, gint component, gint size)
{
  plan->is_wide[component] = size == WIDE_LOAD;
  for (gint i = 0; i < plan->n_groups; i++)
    if (!plan_pick (plan, taps + i * LANES, component, size, &plan->groups[i].picks[component]))
      return FALSE;
  return TRUE;
}

/* The last group is filled up with the last column. */
static gboolean
plan_groups (Plan *plan)
{
  g_autofree Taps *taps = g_new0 (Taps, plan->n_groups * LANES);

  for (gint i = 0; i < plan->n_groups * LANES; i++) {
    taps[i] = find_taps (&plan->params.x, plan->filter, plan->left + MIN (i, plan->width - 1));
    plan->groups[i / LANES].shares[i % LANES] = taps[i].share;
  }
  for (gint component = 0; component < 2; component++)
    if (!plan_picks (plan, taps, component, WIDE_LOAD) &&
        !plan_picks (plan, taps, component, NARROW_LOAD))
      return FALSE;
  return TRUE;
}

static void
plan_memory (Plan *plan, GByteArray *scratch)
{
  const gsize line = 3 * plan->n_groups * LANES, row = 3 * plan->params.x.side;
  const gsize size = plan->n_groups * sizeof (Group) + 2 * (line + row) * sizeof (gfloat);
  guint8 *start = g_byte_array_set_size (scratch, size + sizeof (__m256))->data;

  /* No vector then straddles two cache lines. */
  plan->groups = (Group *)(start + -(guintptr)start % sizeof (__m256));
  plan->lines[0] = (gfloat *)(plan->groups + plan->n_groups);
  plan->lines[1] = plan->lines[0] + line;
  plan->row = plan->lines[1] + line;
  plan->spare = plan->row + row;
}

AVX2 static inline __m256i
load_samples (const guint8 *row, const gint32 *offsets, gboolean is_wide)
{
  __m256i samples;

  if (is_wide)
    return _mm256_loadu2_m128i ((const __m128i_u *)(row + offsets[LANES / 2]),
                                (const __m128i_u *)(row + offsets[0]));

  /* The gather instruction is slower than this on many processors. */
#define LOAD(lane) _mm256_broadcastd_epi32 (_mm_loadu_si32 (row + offsets[lane]))
  samples = _mm256_blend_epi32 (LOAD (0), LOAD (1), 1 << 1);
  samples = _mm256_blend_epi32 (samples, LOAD (2), 1 << 2);
  samples = _mm256_blend_epi32 (samples, LOAD (3), 1 << 3);
  samples = _mm256_blend_epi32 (samples, LOAD (4), 1 << 4);
  samples = _mm256_blend_epi32 (samples, LOAD (5), 1 << 5);
  samples = _mm256_blend_epi32 (samples, LOAD (6), 1 << 6);
  return _mm256_blend_epi32 (samples, LOAD (7), 1 << 7);
#undef LOAD
}

/* gdl_rgb_from_yuv() or gdl_rgb_from_rgb(), with factors that lead to 0 to 255 in both. */
AVX2 static inline Pixels
convert_tap (const GdlColour *colour, gboolean yuv, const __m256i *samples, const Group *group,
             gint tap)
{
  Pixels pixels;

  for (gint i = 0; i < 3; i++) {
    const __m256i shuffle = _mm256_load_si256 ((const __m256i *)group->picks[i > 0].shuffles[tap]);

    pixels.of[i] = _mm256_cvtepi32_ps (_mm256_shuffle_epi8 (samples[i], shuffle));
  }
  if (yuv) {
    const __m256 luma = pixels.of[0] * colour->gain + colour->bias;
    const __m256 cb = pixels.of[1] - colour->neutral, cr = pixels.of[2] - colour->neutral;

    pixels = (Pixels){{luma + cr * colour->r_v, luma + cb * colour->g_u + cr * colour->g_v,
                       luma + cb * colour->b_u}};
  } else {
    for (gint i = 0; i < 3; i++)
      pixels.of[i] = pixels.of[i] * colour->gain + colour->bias;
  }
  for (gint i = 0; i < 3; i++)
    pixels.of[i] =
        _mm256_min_ps (_mm256_max_ps (pixels.of[i], _mm256_setzero_ps ()), _mm256_set1_ps (255));
  return pixels;
}

AVX2 static void
filter_across (const Plan *plan, gint y, gfloat *restrict line)
{
  const GdlSampling *sampling = &plan->style.sampling;
  const GdlColour given = plan->style.colour;
  const gfloat top = sampling->yuv ? 255 : 1;
  const GdlColour colour = {given.gain * top, given.bias * top, given.neutral,  given.r_v * top,
                            given.g_u * top,  given.g_v * top,  given.b_u * top};
  const gboolean yuv = sampling->yuv, has_two_taps = plan->filter != GDL_FILTER_NEAREST;
  const gboolean is_wide[] = {plan->is_wide[0], plan->is_wide[1]};
  const gsize count = plan->n_groups * LANES;
  const Group *group = plan->groups;
  const guint8 *rows[3];

  for (gint i = 0; i < 3; i++)
    rows[i] = plan->params.components[i] + gdl_row_offset (&plan->params, sampling, i, y);

  for (gsize x = 0; x < count; x += LANES, group++) {
    const __m256i samples[] = {load_samples (rows[0], group->picks[0].offsets, is_wide[0]),
                               load_samples (rows[1], group->picks[1].offsets, is_wide[1]),
                               load_samples (rows[2], group->picks[1].offsets, is_wide[1])};
    Pixels pixels = convert_tap (&colour, yuv, samples, group, 0);

    if (has_two_taps) {
      const Pixels next = convert_tap (&colour, yuv, samples, group, 1);

      for (gint i = 0; i < 3; i++)
        pixels.of[i] += (next.of[i] - pixels.of[i]) * _mm256_load_ps (group->shares);
    }
    for (gint i = 0; i < 3; i++)
      _mm256_store_ps (line + i * count + x, pixels.of[i]);
  }
}

static const gfloat *
get_filtered_line (Plan *plan, gint y)
{
  if (plan->cached[y % 2] != y)
    filter_across (plan, y, plan->lines[y % 2]);
  plan->cached[y % 2] = y;
  return plan->lines[y % 2];
}

AVX2 static void
filter_down (Plan *plan, gint y)
{
  const Taps taps = find_taps (&plan->params.y, plan->filter, y);
  const gfloat *upper = get_filtered_line (plan, taps.sources[0]);
  const gfloat *lower = get_filtered_line (plan, taps.sources[1]);
  const gsize width = plan->width, count = plan->n_groups * LANES;

  for (gsize i = 0; i < 3; i++, upper += count, lower += count) {
    gfloat *restrict levels = plan->row + i * plan->params.x.side + plan->left;

    for (gsize x = 0; x < width; x++)
      levels[x] = upper[x] + (lower[x] - upper[x]) * taps.share;
  }
}

static void
pad_row (const Plan *plan)
{
  const gfloat pad = plan->style.encoding.pad;

  for (gint i = 0; i < 3 * plan->params.x.side; i++)
    plan->row[i] = pad;
}

AVX2 static void
run (Plan *plan)
{
  const GdlAxis *down = &plan->params.y;
  const gsize side = plan->params.x.side;
  const GdlHostRow row = {plan->row, plan->row + side, plan->row + 2 * side, 1, side};

  pad_row (plan);
  for (gint y = 0; y < down->side; y++) {
    if (gdl_axis_shows (down, y))
      filter_down (plan, y);
    else if (gdl_axis_shows (down, y - 1))
      pad_row (plan);
    gdl_host_row_store (row, &plan->style.encoding, plan->params.output, y, down->side,
                        plan->spare);
  }
}

gboolean
gdl_host_avx2_run (GByteArray *scratch, const GdlPreprocessItem *item)
{
  Plan plan = {gdl_item_get_params (item), gdl_item_get_style (item), gdl_item_get_filter (item),
               .cached = {-1, -1}};
  const GdlAxis *across = &plan.params.x;

  if (!__builtin_cpu_supports ("avx2") || !__builtin_cpu_supports ("fma") ||
      plan.filter > GDL_FILTER_LINEAR || plan.params.transpose || plan.style.sampling.depth != 8 ||
      gdl_item_get_tone (item).transfer != GDL_TRANSFER_SDR)
    return FALSE;
  plan.left = MAX (0, across->placed_start);
  plan.width = MIN (across->side, across->placed_start + across->placed_length) - plan.left;
  plan.n_groups = (plan.width + LANES - 1) / LANES;
  plan_memory (&plan, scratch);
  if (!plan_groups (&plan))
    return FALSE;
  run (&plan);
  return TRUE;
}

#else

gboolean
gdl_host_avx2_run (GByteArray *scratch, const GdlPreprocessItem *item)
{
  return FALSE;
}

#endif
