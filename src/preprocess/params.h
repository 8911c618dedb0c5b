/* One picture's work as plain numbers, small enough for a batch to travel in a kernel's parameters.
 * Compiled both as C and as CUDA.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "preprocess/tone.h"
#include "preprocess/window.h"

/* What the pictures of a batch usually have in common. It has no padding bytes, so that memcmp()
 * can compare two. */
typedef struct {
  GdlSampling sampling;
  GdlColour colour;
  GdlEncoding encoding;
} GdlStyle;

/* The layouts that kernels read four pixels at a time. All are 4:2:0. */
typedef enum {
  GDL_PACKING_OTHER, /* or one of these, but not aligned */
  GDL_PACKING_NV12,
  GDL_PACKING_I420,
  GDL_PACKING_P010,
} GdlPacking;

typedef struct {
  const uint8_t *components[3]; /* each one's first sample in the frame, or in its field */
  void *output;
  GdlAxis x, y;       /* of the buffer */
  int32_t strides[3]; /* bytes */
  bool transpose;     /* the buffer's x becomes the tensor's y */

  /* For kernels only. */
  uint8_t style;      /* an index into the batch's styles */
  uint8_t packing;    /* a GdlPacking */
  uint8_t tile_width; /* tensor pixels along x for each block */
} GdlPreprocessParams;

#define GDL_BATCH_ITEMS 32
#define GDL_BATCH_STYLES 6

/* The parameter of every kernel. blockIdx.y is the item, and blockIdx.x one of its tiles. */
typedef struct {
  GdlPreprocessParams items[GDL_BATCH_ITEMS];
  GdlStyle styles[GDL_BATCH_STYLES];
  GdlTone tone; /* of all items; only the kernels for HDR read it */
} GdlPreprocessBatch;

/* A block has a thread for each pixel of its tile, which is flat for the kernels that filter down
 * the columns first. Those take GDL_STRIP_COLUMNS of the buffer at a time. */
#define GDL_BLOCK_THREADS 256
#define GDL_TILE_WIDTH 32
#define GDL_TILE_HEIGHT (GDL_BLOCK_THREADS / GDL_TILE_WIDTH)
#define GDL_FLAT_TILE_WIDTH 128
#define GDL_FLAT_TILE_HEIGHT (GDL_BLOCK_THREADS / GDL_FLAT_TILE_WIDTH)
#define GDL_QUAD 4
#define GDL_STRIP_COLUMNS (GDL_BLOCK_THREADS * GDL_QUAD)

/* The bytes from a component's first sample to that of the buffer's column @x, or row @y. */

GDL_INLINE ptrdiff_t
gdl_column_offset (const GdlSampling *sampling, int component, int x)
{
  return component == 0 ? x * sampling->step[0] : (x >> sampling->sub_x) * sampling->step[1];
}

GDL_INLINE ptrdiff_t
gdl_row_offset (const GdlPreprocessParams *params, const GdlSampling *sampling, int component,
                int y)
{
  return (ptrdiff_t)(component == 0 ? y : y >> sampling->sub_y) * params->strides[component];
}
