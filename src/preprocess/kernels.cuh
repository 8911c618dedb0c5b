/* The preprocessing kernels. A block makes one tile of one tensor, a thread one pixel of that.
 *
 * Here x and y are the buffer's axes, in the tensor too: only the final store transposes.
 *
 * They are compiled twice, so that SDR video pays nothing for tone mapping. The file that includes
 * this one defines Style, which is or extends GdlStyle, style_of(), to_sdr() and PACKS_8_BITS.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "preprocess/read.cuh"

/* For the wide filters, on each multiprocessor. With more, their sums spill out of registers. */
#define RESIDENT_BLOCKS 3

/* A weighted sum of pixels. */
struct Sum {
  GdlRgb pixel;
  float weight;
};

/* Tensor positions along one axis, both ends included. */
struct Range {
  int first, last;
};

struct Tile {
  int x, y;            /* the calling thread's pixel */
  bool stores;         /* whether that is part of the tile and of the tensor */
  Range columns, rows; /* where the tile shows the picture; empty where it is all padding */
};

GDL_INLINE void
add (GdlRgb &sum, GdlRgb pixel, float weight)
{
  sum.r += pixel.r * weight;
  sum.g += pixel.g * weight;
  sum.b += pixel.b * weight;
}

GDL_INLINE void
add (Sum &sum, GdlRgb pixel, float weight)
{
  add (sum.pixel, pixel, weight);
  sum.weight += weight;
}

template <GdlFilter filter>
GDL_INLINE GdlRgb
rounded (const GdlEncoding &encoding, GdlRgb pixel)
{
  if (filter < GDL_FILTER_ROUNDED_TRIANGLE || !encoding.rounds)
    return pixel;
  return {gdl_round_level (pixel.r), gdl_round_level (pixel.g), gdl_round_level (pixel.b)};
}

/* Only the cubic filter overshoots. Pillow clamps that after each pass. */
template <GdlFilter filter>
GDL_INLINE GdlRgb
average (const GdlEncoding &encoding, GdlRgb sum, float weight)
{
  const float share = 1 / weight;
  const GdlRgb pixel = {sum.r * share, sum.g * share, sum.b * share};

  return rounded<filter> (encoding, filter == GDL_FILTER_CUBIC ? gdl_rgb_clamp (pixel) : pixel);
}

GDL_INLINE Range
shown_range (const GdlAxis &axis, int start, int length)
{
  const int end = min (start + length, min (axis.side, axis.placed_start + axis.placed_length));

  return {max (start, axis.placed_start), end - 1};
}

/* Threads lie in rows of @pitch, of which the item's tile width is used. The grid is sized for the
 * largest item, so the tile may be beyond the tensor. */
template <int pitch>
GDL_INLINE Tile
locate_tile (const GdlPreprocessParams &params)
{
  const int height = GDL_BLOCK_THREADS / pitch;
  const unsigned tiles_across =
      (unsigned)(params.x.side + params.tile_width - 1) / params.tile_width;
  const int left = blockIdx.x % tiles_across * params.tile_width;
  const int top = blockIdx.x / tiles_across * height;
  Tile tile;

  tile.x = left + threadIdx.x % pitch;
  tile.y = top + threadIdx.x / pitch;
  tile.stores = tile.x < min (left + params.tile_width, params.x.side) && tile.y < params.y.side;
  tile.columns = shown_range (params.x, left, params.tile_width);
  tile.rows = shown_range (params.y, top, height);
  return tile;
}

GDL_INLINE bool
contains (Range range, int position)
{
  return position >= range.first && position <= range.last;
}

GDL_INLINE bool
shows_picture (const Tile &tile)
{
  return tile.columns.first <= tile.columns.last && tile.rows.first <= tile.rows.last;
}

GDL_INLINE bool
thread_shows_picture (const Tile &tile)
{
  return contains (tile.columns, tile.x) && contains (tile.rows, tile.y);
}

/* The window of @position, or for padding that of the nearest position in @range. */
template <GdlFilter filter>
GDL_INLINE GdlWindow
window_near (const GdlAxis &axis, Range range, int position)
{
  return gdl_axis_window (&axis, filter, min (max (position, range.first), range.last));
}

/* The buffer pixels that the tensor's @range reads. */
template <GdlFilter filter>
GDL_INLINE Range
sources_of (const GdlAxis &axis, Range range)
{
  const GdlWindow a = gdl_axis_window (&axis, filter, range.first);
  const GdlWindow b = gdl_axis_window (&axis, filter, range.last);

  return {min (a.first, b.first), max (a.end, b.end) - 1};
}

/* Stores the average of @sum, or padding, as the calling thread's pixel. */
template <GdlFilter filter>
GDL_INLINE void
store (const GdlPreprocessParams &params, const GdlEncoding &encoding, const Tile &tile,
       const Sum &sum)
{
  if (!tile.stores)
    return;

  const GdlRgb padding = {encoding.pad, encoding.pad, encoding.pad};
  const GdlRgb pixel =
      thread_shows_picture (tile) ? average<filter> (encoding, sum.pixel, sum.weight) : padding;
  const float first = encoding.bgr ? pixel.b : pixel.r, third = encoding.bgr ? pixel.r : pixel.b;
  const float channels[3] = {encoding.gray ? gdl_rgb_to_gray (pixel) : first, pixel.g, third};
  const int place =
      params.transpose ? tile.x * params.y.side + tile.y : tile.y * params.x.side + tile.x;

#pragma unroll
  for (int i = 0; i < 3; i++) {
    const int index =
        encoding.interleaved ? 3 * place + i : i * params.x.side * params.y.side + place;

    if (i == 0 || !encoding.gray)
      gdl_element_store ((GdlElement)encoding.element, params.output, index,
                         channels[i] * encoding.gain[i] + encoding.bias[i]);
  }
}

template <GdlFilter filter>
GDL_INLINE Sum
sum_taps (const GdlPreprocessParams &params, const Style &style, const Tile &tile)
{
  const int taps = filter == GDL_FILTER_NEAREST ? 1 : 2;
  const GdlWindow across = gdl_axis_window (&params.x, filter, tile.x);
  const GdlWindow down = gdl_axis_window (&params.y, filter, tile.y);
  Sum sum = {};

  /* A window of one pixel reads it twice, which the average undoes. */
#pragma unroll
  for (int i = 0; i < taps * taps; i++) {
    const int x = min (across.first + i % taps, across.end - 1);
    const int y = min (down.first + i / taps, down.end - 1);

    add (sum, read_pixel (params, style, x, y),
         gdl_window_weight (&across, filter, x) * gdl_window_weight (&down, filter, y));
  }
  return sum;
}

/* The same style, for an item in NV12. With its sampling as constants no branch is left between the
 * loads of a pixel's taps, so they are all on their way at once. */
GDL_INLINE Style
as_nv12 (Style style)
{
  style.sampling.step[0] = 1;
  style.sampling.step[1] = 2;
  style.sampling.sub_x = style.sampling.sub_y = 1;
  style.sampling.depth = 8;
  style.sampling.yuv = true;
  return style;
}

/* For filters of at most two taps, whose pixels share little: each thread reads its own. */
template <GdlFilter filter>
GDL_INLINE void
sample_directly (const GdlPreprocessBatch &batch)
{
  const GdlPreprocessParams &params = batch.items[blockIdx.y];
  const Style &style = style_of (batch, params);
  const Tile tile = locate_tile<GDL_TILE_WIDTH> (params);
  Sum sum = {};

  if (thread_shows_picture (tile))
    sum = PACKS_8_BITS && params.packing == GDL_PACKING_NV12
              ? sum_taps<filter> (params, as_nv12 (style), tile)
              : sum_taps<filter> (params, style, tile);
  store<filter> (params, style.encoding, tile, sum);
}

/* Filtering down first. Each thread walks down four columns of a strip, so a warp's loads are wide
 * and adjacent, and each pixel is converted once for the tile and summed in registers. Only the
 * result, one line for each row of the tile, passes through shared memory to be filtered across. */

struct Strip {
  alignas (16) float planes[GDL_FLAT_TILE_HEIGHT][3][GDL_STRIP_COLUMNS];
};

template <GdlFilter filter, GdlPacking packing>
GDL_INLINE void
filter_columns (const GdlPreprocessParams &params, const Style &style, const GdlWindow *windows,
                int x, Strip &strip)
{
  /* Where nothing is rounded, scaling to 255 can wait for the sums. */
  constexpr int white = filter == GDL_FILTER_TRIANGLE && packing != GDL_PACKING_OTHER ? 1 : 255;
  const GdlWindow &upper = windows[0], &lower = windows[GDL_FLAT_TILE_HEIGHT - 1];
  const int first = min (upper.first, lower.first), last = max (upper.end, lower.end) - 1;
  Quad sums[GDL_FLAT_TILE_HEIGHT] = {};
  float totals[GDL_FLAT_TILE_HEIGHT] = {};

  const auto add_row = [&] (const Quad &quad, int y) {
#pragma unroll
    for (int row = 0; row < GDL_FLAT_TILE_HEIGHT; row++) {
      const GdlWindow &window = windows[row];

      if ((unsigned)(y - window.first) >= (unsigned)(window.end - window.first))
        continue;

      const float weight = gdl_window_weight (&window, filter, y);

      totals[row] += weight;
#pragma unroll
      for (int i = 0; i < GDL_QUAD; i++)
        add (sums[row].pixels[i], rounded<filter> (style.encoding, quad.pixels[i]), weight);
    }
  };

  if constexpr (packing == GDL_PACKING_OTHER) {
#pragma unroll 1
    for (int y = first; y <= last; y++)
      add_row (read_quad<packing> (params, style, x, y), y);
  } else {
    /* Instructions are the limit here, not memory. So two rows share the work on their chroma,
     * while the next two are on their way. */
    RowPair<packing> next = read_pair<packing> (params, x, first & ~1, last);

#pragma unroll 1
    for (int y = first & ~1; y <= last; y += 2) {
      const RowPair<packing> pair = next;

      next = read_pair<packing> (params, x, y + 2, last);
      add_row (to_quad (style, pair.upper, pair.chroma, white), y);
      add_row (to_quad (style, pair.lower, pair.chroma, white), y + 1);
    }
  }

#pragma unroll
  for (int row = 0; row < GDL_FLAT_TILE_HEIGHT; row++) {
    GdlRgb *p = sums[row].pixels;

#pragma unroll
    for (int i = 0; i < GDL_QUAD; i++)
      p[i] = average<filter> (style.encoding, p[i], totals[row] * (white / 255.F));
    ((float4 *)strip.planes[row][0])[threadIdx.x] = make_float4 (p[0].r, p[1].r, p[2].r, p[3].r);
    ((float4 *)strip.planes[row][1])[threadIdx.x] = make_float4 (p[0].g, p[1].g, p[2].g, p[3].g);
    ((float4 *)strip.planes[row][2])[threadIdx.x] = make_float4 (p[0].b, p[1].b, p[2].b, p[3].b);
  }
}

template <GdlFilter filter>
GDL_INLINE void
fill_strip (const GdlPreprocessParams &params, const Style &style, const Tile &tile, int x,
            Strip &strip)
{
  const int top = tile.y - threadIdx.x / GDL_FLAT_TILE_WIDTH;
  GdlWindow windows[GDL_FLAT_TILE_HEIGHT];

#pragma unroll
  for (int row = 0; row < GDL_FLAT_TILE_HEIGHT; row++)
    windows[row] = window_near<filter> (params.y, tile.rows, top + row);

  switch (packing_up_to (params, x + GDL_QUAD)) {
#if PACKS_8_BITS
    case GDL_PACKING_NV12:
      return filter_columns<filter, GDL_PACKING_NV12> (params, style, windows, x, strip);
    case GDL_PACKING_I420:
      return filter_columns<filter, GDL_PACKING_I420> (params, style, windows, x, strip);
#endif
    case GDL_PACKING_P010:
      return filter_columns<filter, GDL_PACKING_P010> (params, style, windows, x, strip);
    default:
      return filter_columns<filter, GDL_PACKING_OTHER> (params, style, windows, x, strip);
  }
}

template <GdlFilter filter>
GDL_INLINE void
filter_down_first (const GdlPreprocessBatch &batch, Strip &strip)
{
  const GdlPreprocessParams &params = batch.items[blockIdx.y];
  const Style &style = style_of (batch, params);
  const Tile tile = locate_tile<GDL_FLAT_TILE_WIDTH> (params);
  const auto &line = strip.planes[threadIdx.x / GDL_FLAT_TILE_WIDTH];
  Sum sum = {};

  if (shows_picture (tile)) {
    const Range sources = sources_of<filter> (params.x, tile.columns);
    const GdlWindow across = window_near<filter> (params.x, tile.columns, tile.x);

    /* One turn, unless a single pixel's window is wider than a strip. */
    for (int left = quad_start (sources.first); left <= sources.last; left += GDL_STRIP_COLUMNS) {
      const int own_column = left + threadIdx.x * GDL_QUAD;
      const int end = min (across.end, min (left + GDL_STRIP_COLUMNS, sources.last + 1));

      if (own_column <= sources.last)
        fill_strip<filter> (params, style, tile, own_column, strip);
      __syncthreads ();
      if (thread_shows_picture (tile))
        for (int x = max (across.first, left); x < end; x++)
          add (sum, {line[0][x - left], line[1][x - left], line[2][x - left]},
               gdl_window_weight (&across, filter, x));
      __syncthreads ();
    }
  }
  store<filter> (params, style.encoding, tile, sum);
}

/* Filtering across first, where a clamp or a rounding between the passes fixes their order. A
 * band of buffer rows is filtered into shared memory, each thread taking several rows of its column
 * so that they share the weights, and is then summed down. */

#define ROWS_PER_THREAD 4
#define BAND_ROWS (ROWS_PER_THREAD * GDL_TILE_HEIGHT)

struct Band {
  GdlRgb pixels[BAND_ROWS][GDL_TILE_WIDTH];
};

/* Rows beyond @last repeat it. */
template <GdlFilter filter, GdlPacking packing>
GDL_INLINE void
filter_rows (const GdlPreprocessParams &params, const Style &style, const GdlWindow &across,
             int top, int last, GdlRgb *results)
{
  float total = 0;

  for (int x = quad_start (across.first); x < across.end; x += GDL_QUAD) {
    float weights[GDL_QUAD];

#pragma unroll
    for (int i = 0; i < GDL_QUAD; i++) {
      const bool inside = x + i >= across.first && x + i < across.end;

      weights[i] = inside ? gdl_window_weight (&across, filter, x + i) : 0;
      total += weights[i];
    }
#pragma unroll
    for (int row = 0; row < ROWS_PER_THREAD; row++) {
      const Quad quad = read_quad<packing> (params, style, x, min (top + row, last));

#pragma unroll
      for (int i = 0; i < GDL_QUAD; i++)
        add (results[row], rounded<filter> (style.encoding, quad.pixels[i]), weights[i]);
    }
  }
#pragma unroll
  for (int row = 0; row < ROWS_PER_THREAD; row++)
    results[row] = average<filter> (style.encoding, results[row], total);
}

template <GdlFilter filter>
GDL_INLINE void
fill_band (const GdlPreprocessParams &params, const Style &style, const GdlWindow &across,
           Range rows, Band &band)
{
  const int own_row = threadIdx.x / GDL_TILE_WIDTH * ROWS_PER_THREAD;
  const int top = rows.first + own_row;
  GdlRgb results[ROWS_PER_THREAD] = {};

  if (top > rows.last)
    return;
  switch (packing_up_to (params, quad_start (across.end - 1) + GDL_QUAD)) {
#if PACKS_8_BITS
    case GDL_PACKING_NV12:
      filter_rows<filter, GDL_PACKING_NV12> (params, style, across, top, rows.last, results);
      break;
    case GDL_PACKING_I420:
      filter_rows<filter, GDL_PACKING_I420> (params, style, across, top, rows.last, results);
      break;
#endif
    case GDL_PACKING_P010:
      filter_rows<filter, GDL_PACKING_P010> (params, style, across, top, rows.last, results);
      break;
    default:
      filter_rows<filter, GDL_PACKING_OTHER> (params, style, across, top, rows.last, results);
  }
#pragma unroll
  for (int row = 0; row < ROWS_PER_THREAD; row++)
    band.pixels[own_row + row][threadIdx.x % GDL_TILE_WIDTH] = results[row];
}

template <GdlFilter filter>
GDL_INLINE void
filter_across_first (const GdlPreprocessBatch &batch, Band &band)
{
  const GdlPreprocessParams &params = batch.items[blockIdx.y];
  const Style &style = style_of (batch, params);
  const Tile tile = locate_tile<GDL_TILE_WIDTH> (params);
  Sum sum = {};

  if (shows_picture (tile)) {
    const Range sources = sources_of<filter> (params.y, tile.rows);
    const GdlWindow across = window_near<filter> (params.x, tile.columns, tile.x);
    const GdlWindow down = window_near<filter> (params.y, tile.rows, tile.y);

    for (int top = sources.first; top <= sources.last; top += BAND_ROWS) {
      const Range rows = {top, min (top + BAND_ROWS - 1, sources.last)};

      fill_band<filter> (params, style, across, rows, band);
      __syncthreads ();
      for (int y = max (down.first, top); y < min (down.end, rows.last + 1); y++)
        add (sum, band.pixels[y - top][threadIdx.x % GDL_TILE_WIDTH],
             gdl_window_weight (&down, filter, y));
      __syncthreads ();
    }
  }
  store<filter> (params, style.encoding, tile, sum);
}

extern "C" __global__ void
__launch_bounds__ (GDL_BLOCK_THREADS)
    preprocess_nearest (const __grid_constant__ GdlPreprocessBatch batch)
{
  sample_directly<GDL_FILTER_NEAREST> (batch);
}

extern "C" __global__ void
__launch_bounds__ (GDL_BLOCK_THREADS)
    preprocess_linear (const __grid_constant__ GdlPreprocessBatch batch)
{
  sample_directly<GDL_FILTER_LINEAR> (batch);
}

extern "C" __global__ void
__launch_bounds__ (GDL_BLOCK_THREADS, RESIDENT_BLOCKS)
    preprocess_triangle (const __grid_constant__ GdlPreprocessBatch batch)
{
  __shared__ Strip strip;

  filter_down_first<GDL_FILTER_TRIANGLE> (batch, strip);
}

extern "C" __global__ void
__launch_bounds__ (GDL_BLOCK_THREADS, RESIDENT_BLOCKS)
    preprocess_rounded_triangle (const __grid_constant__ GdlPreprocessBatch batch)
{
  __shared__ Band band;

  filter_across_first<GDL_FILTER_ROUNDED_TRIANGLE> (batch, band);
}

extern "C" __global__ void
__launch_bounds__ (GDL_BLOCK_THREADS, RESIDENT_BLOCKS)
    preprocess_rounded_triangle_transposed (const __grid_constant__ GdlPreprocessBatch batch)
{
  __shared__ Strip strip;

  filter_down_first<GDL_FILTER_ROUNDED_TRIANGLE> (batch, strip);
}

extern "C" __global__ void
__launch_bounds__ (GDL_BLOCK_THREADS, RESIDENT_BLOCKS)
    preprocess_cubic (const __grid_constant__ GdlPreprocessBatch batch)
{
  __shared__ Band band;

  filter_across_first<GDL_FILTER_CUBIC> (batch, band);
}

/* Down the buffer is across the upright picture. */
extern "C" __global__ void
__launch_bounds__ (GDL_BLOCK_THREADS, RESIDENT_BLOCKS)
    preprocess_cubic_transposed (const __grid_constant__ GdlPreprocessBatch batch)
{
  __shared__ Strip strip;

  filter_down_first<GDL_FILTER_CUBIC> (batch, strip);
}
