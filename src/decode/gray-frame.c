/* Streams of one gray picture. Each block is predicted from its neighbours, the first from nothing,
 * which gives mid-gray, and none has a residual. Fields are named as in the standards.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/gray-frame.h"

#include "decode/nal.h"

GBytes *
gdl_gray_frame_h264 (guint width, guint height)
{
  GByteArray *stream = g_byte_array_new ();
  GstBitWriter unit;

  gst_bit_writer_init (&unit);
  /* SPS: Main profile, level 5.2, pic_order_cnt_type 2, one reference, frame_mbs_only_flag. */
  gdl_nal_put (&unit, 0x674d0034, 32);
  gdl_nal_put_text (&unit, "1 1 011 010 0");
  gdl_nal_put_golomb (&unit, width / 16 - 1);
  gdl_nal_put_golomb (&unit, height / 16 - 1);
  gdl_nal_put_text (&unit, "1 1 0 0");
  gdl_nal_end_unit (&unit, stream);

  /* PPS: CAVLC, deblocking_filter_control_present_flag. */
  gdl_nal_put (&unit, 0x68, 8);
  gdl_nal_put_text (&unit, "1 1 0 0 1 1 1 0 00 1 1 1 1 0 0");
  gdl_nal_end_unit (&unit, stream);

  /* An I slice with no deblocking, of macroblocks I_16x16_2_0_0 with no coefficients. */
  gdl_nal_put (&unit, 0x65, 8);
  gdl_nal_put_text (&unit, "1 0001000 1 0000 1 0 0 1 010");
  for (guint i = 0; i < width / 16 * (height / 16); i++)
    gdl_nal_put (&unit, 0x27, 8);
  gdl_nal_end_unit (&unit, stream);
  return g_byte_array_free_to_bytes (stream);
}

/* HEVC has only arithmetic coding. This is the encoder of its section 9.3.4. */

#define CTB_SIDE 32
#define LEAST_CB_SIDE 8

typedef enum {
  SPLIT_CU_FLAG,
  PART_MODE,
  PREV_INTRA_LUMA_PRED_FLAG,
  INTRA_CHROMA_PRED_MODE,
  CBF_CHROMA,
  CBF_LUMA,
  N_CONTEXTS,
} Context;

typedef struct {
  GstBitWriter *unit;
  guint width, height;
  guint low, range, outstanding;
  gboolean has_begun;
  guint8 states[N_CONTEXTS], likely[N_CONTEXTS];
} Cabac;

/* clang-format off */
static const guint8 range_of_unlikely[63][4] = {
  {128,176,208,240}, {128,167,197,227}, {128,158,187,216}, {123,150,178,205}, {116,142,169,195},
  {111,135,160,185}, {105,128,152,175}, {100,122,144,166}, {95,116,137,158}, {90,110,130,150},
  {85,104,123,142}, {81,99,117,135}, {77,94,111,128}, {73,89,105,122}, {69,85,100,116},
  {66,80,95,110}, {62,76,90,104}, {59,72,86,99}, {56,69,81,94}, {53,65,77,89}, {51,62,73,85},
  {48,59,69,80}, {46,56,66,76}, {43,53,63,72}, {41,50,59,69}, {39,48,56,65}, {37,45,54,62},
  {35,43,51,59}, {33,41,48,56}, {32,39,46,53}, {30,37,43,50}, {29,35,41,48}, {27,33,39,45},
  {26,31,37,43}, {24,30,35,41}, {23,28,33,39}, {22,27,32,37}, {21,26,30,35}, {20,24,29,33},
  {19,23,27,31}, {18,22,26,30}, {17,21,25,28}, {16,20,23,27}, {15,19,22,25}, {14,18,21,24},
  {14,17,20,23}, {13,16,19,22}, {12,15,18,21}, {12,14,17,20}, {11,14,16,19}, {11,13,15,18},
  {10,12,15,17}, {10,12,14,16}, {9,11,13,15}, {9,11,12,14}, {8,10,12,14}, {8,9,11,13},
  {7,9,11,12}, {7,9,10,12}, {7,8,10,11}, {6,8,9,11}, {6,7,9,10}, {6,7,8,9},
};
/* clang-format on */

static void
init_cabac (Cabac *cabac)
{
  static const guint8 init_values[N_CONTEXTS] = {139, 184, 184, 63, 94, 141};
  const gint quantizer = 26;

  cabac->range = 510;
  for (guint i = 0; i < N_CONTEXTS; i++) {
    const gint slope = (init_values[i] >> 4) * 5 - 45, offset = (init_values[i] & 15) * 8 - 16;
    const gint state = CLAMP ((slope * quantizer >> 4) + offset, 1, 126);

    cabac->likely[i] = state > 63;
    cabac->states[i] = state > 63 ? state - 64 : 63 - state;
  }
}

static void
put_settled_bit (Cabac *cabac, guint bit)
{
  if (cabac->has_begun)
    gdl_nal_put (cabac->unit, bit, 1);
  cabac->has_begun = TRUE;
  for (; cabac->outstanding > 0; cabac->outstanding--)
    gdl_nal_put (cabac->unit, !bit, 1);
}

/* Shifts one bit out of `low`, whose top bit has the value @top. */
static void
shift_out (Cabac *cabac, guint top)
{
  if (cabac->low >= top) {
    cabac->low -= top;
    put_settled_bit (cabac, 1);
  } else if (cabac->low < top / 2) {
    put_settled_bit (cabac, 0);
  } else {
    cabac->low -= top / 2;
    cabac->outstanding++;
  }
}

static void
renormalise (Cabac *cabac)
{
  for (; cabac->range < 256; cabac->range <<= 1, cabac->low <<= 1)
    shift_out (cabac, 512);
}

/* Each context only ever gets one value, so it is the unlikely one only in the first few states. */
static void
put_bin (Cabac *cabac, Context context, guint bin)
{
  static const guint8 after_unlikely[] = {0, 0, 1, 2, 2, 4, 4, 5, 6, 7, 8, 9, 9, 11, 11, 12};
  guint8 *state = &cabac->states[context];
  const guint unlikely = range_of_unlikely[*state][cabac->range >> 6 & 3];

  cabac->range -= unlikely;
  if (bin == cabac->likely[context]) {
    *state = MIN (*state + 1, 62);
  } else {
    g_assert (*state < G_N_ELEMENTS (after_unlikely));
    cabac->low += cabac->range;
    cabac->range = unlikely;
    cabac->likely[context] ^= *state == 0;
    *state = after_unlikely[*state];
  }
  renormalise (cabac);
}

static void
put_end_of_slice (Cabac *cabac, gboolean is_last)
{
  cabac->range -= 2;
  if (is_last) {
    cabac->low += cabac->range;
    cabac->range = 2;
  }
  renormalise (cabac);
  /* The last of the final bits is the unit's stop bit. */
  if (is_last) {
    put_settled_bit (cabac, cabac->low >> 9 & 1);
    gdl_nal_put (cabac->unit, cabac->low >> 8 & 1, 1);
  }
}

/* Only the picture's edges split a block, so no block has a smaller one above or left of it. */
static void
put_quadtree (Cabac *cabac, guint x, guint y, guint side)
{
  if (x >= cabac->width || y >= cabac->height)
    return;
  if (x + side > cabac->width || y + side > cabac->height) {
    for (guint i = 0; i < 4; i++)
      put_quadtree (cabac, x + i % 2 * side / 2, y + i / 2 * side / 2, side / 2);
    return;
  }
  if (side > LEAST_CB_SIDE)
    put_bin (cabac, SPLIT_CU_FLAG, 0);
  else
    put_bin (cabac, PART_MODE, 1);
  put_bin (cabac, PREV_INTRA_LUMA_PRED_FLAG, 1);
  /* mpm_idx 0, which bypasses the contexts. */
  cabac->low <<= 1;
  shift_out (cabac, 1024);
  put_bin (cabac, INTRA_CHROMA_PRED_MODE, 0);
  put_bin (cabac, CBF_CHROMA, 0);
  put_bin (cabac, CBF_CHROMA, 0);
  put_bin (cabac, CBF_LUMA, 0);
}

/* Main, Main 10 or the range extensions, at level 6.2. */
static void
put_profile_tier_level (GstBitWriter *unit, guint depth)
{
  const guint profile = depth == 8 ? 1 : depth <= 10 ? 2 : 4;

  gdl_nal_put (unit, profile, 8);
  gdl_nal_put (unit, 1U << (31 - profile), 32);
  gdl_nal_put (unit, 0x90000000, 32);
  gdl_nal_put (unit, 186, 24);
}

static void
put_hevc_sets (GstBitWriter *unit, GByteArray *stream, guint width, guint height, guint depth)
{
  /* VPS: one layer, and no reordering. */
  gdl_nal_put (unit, 0x4001, 16);
  gdl_nal_put (unit, 0x0c01ffff, 32);
  put_profile_tier_level (unit, depth);
  gdl_nal_put_text (unit, "1 1 1 1 000000 1 0 0");
  gdl_nal_end_unit (unit, stream);

  /* SPS: blocks of 8 to 32, transforms of 4 to 32 that are never split, and no tools. */
  gdl_nal_put (unit, 0x420101, 24);
  put_profile_tier_level (unit, depth);
  gdl_nal_put_text (unit, "1 010");
  gdl_nal_put_golomb (unit, width);
  gdl_nal_put_golomb (unit, height);
  gdl_nal_put (unit, 0, 1);
  gdl_nal_put_golomb (unit, depth - 8);
  gdl_nal_put_golomb (unit, depth - 8);
  gdl_nal_put_text (unit, "1 1 1 1 1 1 011 1 00100 1 1 0 0 0 0 1 0 0 0 0 0");
  gdl_nal_end_unit (unit, stream);

  /* PPS: no tools either. */
  gdl_nal_put (unit, 0x4401, 16);
  gdl_nal_put_text (unit, "1 1 0 0 000 0 0 1 1 1 0 0 0 1 1 0 0 0 0 0 0 0 0 0 0 1 0 0");
  gdl_nal_end_unit (unit, stream);
}

GBytes *
gdl_gray_frame_hevc (guint width, guint height, guint depth)
{
  GByteArray *stream = g_byte_array_new ();
  GstBitWriter unit;
  Cabac cabac = {.unit = &unit, .width = width, .height = height};

  gst_bit_writer_init (&unit);
  put_hevc_sets (&unit, stream, width, height, depth);

  /* The one I slice of an IDR_N_LP picture. */
  gdl_nal_put (&unit, 0x2801, 16);
  gdl_nal_put_text (&unit, "1 0 1 011 1");
  gdl_nal_align (&unit);
  init_cabac (&cabac);
  for (guint y = 0; y < height; y += CTB_SIDE)
    for (guint x = 0; x < width; x += CTB_SIDE) {
      put_quadtree (&cabac, x, y, CTB_SIDE);
      put_end_of_slice (&cabac, x + CTB_SIDE >= width && y + CTB_SIDE >= height);
    }
  gdl_nal_end_unit (&unit, stream);
  return g_byte_array_free_to_bytes (stream);
}
