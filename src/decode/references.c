/* Which pictures each picture of H.264 or HEVC refers to, from its slice headers.
 *
 * What is left of a stream must still conform, since each decoder has its own way with a missing
 * picture. So a picture of HEVC refers to all of its reference picture set, used or not. H.264
 * counts its reference pictures, and each says which others to forget. So one that is not needed
 * gives way to a placeholder with the same numbers and marking, whose macroblocks are all skipped.
 *
 * A picture that is not understood refers to all that are kept, and is not optional. Fields are
 * named as in the standards.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "decode/references.h"

#define MOST_KEPT 17
#define MOST_LISTED 32
#define PLACEHOLDER_PPS 255

typedef struct {
  guint packet;
  gint64 order;
  guint frame_num;
  gboolean is_optional;
} Picture;

struct GdlReferences {
  Picture current;
  Picture kept[MOST_KEPT]; /* the oldest first */
  guint n_kept;

  /* H.264. */
  gboolean is_following; /* @kept is what a decoder has */
  guint prev_ref_frame_num;

  /* HEVC: the latest pictures that have been prevTid0Pic, the latest first. */
  Picture anchors[GDL_REFERENCE_REACH];
  guint n_anchors;
};

GdlReferences *
gdl_references_new (void)
{
  return g_new0 (GdlReferences, 1);
}

static guint32
to_set (const GdlReferences *self, const Picture *picture)
{
  const guint distance = self->current.packet - picture->packet;

  return distance <= GDL_REFERENCE_REACH ? 1U << (distance - 1) : 0;
}

static void
forget (GdlReferences *self, const Picture *picture)
{
  const gsize place = picture - self->kept;

  memmove (&self->kept[place], picture + 1, (--self->n_kept - place) * sizeof *picture);
}

/* H.264, in frames and with short-term references. */

static const Picture *
find_frame_num (const GdlReferences *self, guint frame_num)
{
  for (guint i = 0; i < self->n_kept; i++)
    if (self->kept[i].frame_num == frame_num)
      return &self->kept[i];
  return NULL;
}

/* The nearest first, and all that are shown on one side before those on the other. */
static gint64
rank_for_b (const GdlReferences *self, const Picture *picture, guint list_number)
{
  const gint64 distance = picture->order - self->current.order;

  return ABS (distance) + ((distance > 0) == (list_number == 0) ? G_GINT64_CONSTANT (1) << 40 : 0);
}

/* Section 8.2.4.2. */
static void
init_list (const GdlReferences *self, gboolean is_b, guint list_number, const Picture **list)
{
  guint n_later = 0;

  for (guint i = 0; i < self->n_kept; i++) {
    const Picture *picture = &self->kept[self->n_kept - 1 - i];
    guint place = i;

    for (;
         is_b && place > 0 &&
         rank_for_b (self, list[place - 1], list_number) > rank_for_b (self, picture, list_number);
         place--)
      list[place] = list[place - 1];
    list[place] = picture;
    n_later += picture->order > self->current.order;
  }
  /* With all on one side, the two lists would be the same. */
  if (list_number == 1 && self->n_kept > 1 && (n_later == 0 || n_later == self->n_kept))
    FFSWAP (const Picture *, list[0], list[1]);
}

/* Section 8.2.4.3.1. @list has room for one more than @length. */
static void
move_in_list (const Picture **list, guint length, guint place, const Picture *picture)
{
  guint end = place + 1;

  for (guint i = length; i > place; i--)
    list[i] = list[i - 1];
  list[place] = picture;
  for (guint i = place + 1; i <= length; i++)
    if (list[i] != picture)
      list[end++] = list[i];
}

/* The co-located picture is the first of list 1, so the lists are all that a slice reads. */
static gboolean
add_list (const GdlReferences *self, const GstH264SliceHdr *slice, guint list_number, guint32 *set)
{
  const GstH264RefPicListModification *changes =
      list_number ? slice->ref_pic_list_modification_l1 : slice->ref_pic_list_modification_l0;
  const guint n_changes =
      list_number ? slice->n_ref_pic_list_modification_l1 : slice->n_ref_pic_list_modification_l0;
  const guint length =
      1 + (list_number ? slice->num_ref_idx_l1_active_minus1 : slice->num_ref_idx_l0_active_minus1);
  const Picture *list[MOST_LISTED + 1] = {NULL};
  guint frame_num = slice->frame_num;

  if (length > MOST_LISTED)
    return FALSE;
  init_list (self, GST_H264_IS_B_SLICE (slice), list_number, list);
  for (guint i = 0; i < n_changes && changes[i].modification_of_pic_nums_idc != 3; i++) {
    const guint idc = changes[i].modification_of_pic_nums_idc;
    const guint difference = changes[i].value.abs_diff_pic_num_minus1 + 1;

    frame_num = (idc ? frame_num + difference : frame_num - difference) & (slice->max_pic_num - 1);
    if (idc > 1 || i >= length || !find_frame_num (self, frame_num))
      return FALSE;
    move_in_list (list, length, i, find_frame_num (self, frame_num));
  }
  /* A decoder fills an empty place with a picture of its own choice. */
  for (guint i = 0; i < length; i++)
    *set |= list[i] ? to_set (self, list[i]) : G_MAXUINT32;
  return TRUE;
}

/* Section 8.2.5. */
static gboolean
mark (GdlReferences *self, const GstH264SliceHdr *slice)
{
  const GstH264DecRefPicMarking *marking = &slice->dec_ref_pic_marking;
  const guint most = CLAMP (slice->pps->sequence->num_ref_frames, 1, MOST_KEPT);

  for (guint i = 0; i < marking->n_ref_pic_marking; i++) {
    const GstH264RefPicMarking *operation = &marking->ref_pic_marking[i];
    const Picture *picture =
        find_frame_num (self, (slice->frame_num - operation->difference_of_pic_nums_minus1 - 1) &
                                  (slice->max_pic_num - 1));

    if (operation->memory_management_control_operation != 1 || !picture)
      return FALSE;
    forget (self, picture);
  }
  if (!marking->adaptive_ref_pic_marking_mode_flag && self->n_kept == most)
    forget (self, self->kept);
  if (marking->long_term_reference_flag || self->n_kept >= most)
    return FALSE;
  self->prev_ref_frame_num = self->current.frame_num = slice->frame_num;
  self->kept[self->n_kept++] = self->current;
  return TRUE;
}

static void
write_placeholder (const GstH264SliceHdr *slice, guint nal_ref_idc, GByteArray *stream)
{
  const GstH264DecRefPicMarking *marking = &slice->dec_ref_pic_marking;
  const GstH264SPS *sps = slice->pps->sequence;
  GstBitWriter unit;

  gst_bit_writer_init (&unit);
  /* PPS: CAVLC, one reference, no weights, deblocking_filter_control_present_flag. */
  gdl_nal_put (&unit, 0x68, 8);
  gdl_nal_put_golomb (&unit, PLACEHOLDER_PPS);
  gdl_nal_put_golomb (&unit, sps->id);
  gdl_nal_put_text (&unit, "0 0 1 1 1 0 00 1 1 1 1 0 0");
  gdl_nal_end_unit (&unit, stream);

  /* One P slice with the default list. */
  gdl_nal_put (&unit, nal_ref_idc << 5 | GST_H264_NAL_SLICE, 8);
  gdl_nal_put_text (&unit, "1 00110");
  gdl_nal_put_golomb (&unit, PLACEHOLDER_PPS);
  gdl_nal_put (&unit, slice->frame_num, sps->log2_max_frame_num_minus4 + 4);
  if (sps->pic_order_cnt_type == 0)
    gdl_nal_put (&unit, slice->pic_order_cnt_lsb, sps->log2_max_pic_order_cnt_lsb_minus4 + 4);
  gdl_nal_put_text (&unit, "0 0");
  gdl_nal_put (&unit, marking->adaptive_ref_pic_marking_mode_flag, 1);
  for (guint i = 0; i < marking->n_ref_pic_marking; i++) {
    gdl_nal_put_golomb (&unit, 1);
    gdl_nal_put_golomb (&unit, marking->ref_pic_marking[i].difference_of_pic_nums_minus1 &
                                   (slice->max_pic_num - 1));
  }
  if (marking->adaptive_ref_pic_marking_mode_flag)
    gdl_nal_put_golomb (&unit, 0);
  /* No slice_qp_delta, no deblocking, and mb_skip_run. */
  gdl_nal_put_text (&unit, "1 010");
  gdl_nal_put_golomb (&unit, (sps->width + 15) / 16 * ((sps->height + 15) / 16));
  gdl_nal_end_unit (&unit, stream);
}

static gboolean
parse_h264_slice (GdlReferences *self, const GdlNalSlices *slices, guint place,
                  GstH264SliceHdr *slice)
{
  GstH264NalUnit *unit = &g_array_index (slices->units, GstH264NalUnit, place);
  const GstH264SPS *sps;

  if ((unit->type != GST_H264_NAL_SLICE && unit->type != GST_H264_NAL_SLICE_IDR) ||
      gst_h264_parser_parse_slice_hdr (slices->h264, unit, slice, TRUE, TRUE) != GST_H264_PARSER_OK)
    return FALSE;
  sps = slice->pps->sequence;
  if (unit->idr_pic_flag)
    self->n_kept = 0;
  else if (slice->frame_num != (self->prev_ref_frame_num + 1) % slice->max_pic_num)
    return FALSE;
  return sps->frame_mbs_only_flag && sps->pic_order_cnt_type != 1 &&
         !sps->separate_colour_plane_flag && sps->width <= G_MAXUINT16 &&
         sps->height <= G_MAXUINT16 && (slice->first_mb_in_slice == 0) == (place == 0) &&
         !GST_H264_IS_SP_SLICE (slice) && !GST_H264_IS_SI_SLICE (slice);
}

static gboolean
follow_h264 (GdlReferences *self, const GdlNalSlices *slices, GdlDependence *result,
             GByteArray *placeholders)
{
  const GstH264NalUnit *first = &g_array_index (slices->units, GstH264NalUnit, 0);
  GstH264SliceHdr slice = {0};

  self->is_following |= first->idr_pic_flag;
  for (guint i = 0; i < slices->units->len; i++)
    if (!self->is_following || !parse_h264_slice (self, slices, i, &slice) ||
        (!GST_H264_IS_I_SLICE (&slice) && !add_list (self, &slice, 0, &result->refers_to)) ||
        (GST_H264_IS_B_SLICE (&slice) && !add_list (self, &slice, 1, &result->refers_to)))
      return FALSE;
  if (first->ref_idc == 0)
    return TRUE;
  /* An I picture may be where a run begins. */
  result->is_optional &= !GST_H264_IS_I_SLICE (&slice) && self->n_kept > 0 &&
                         slice.delta_pic_order_cnt_bottom == 0 &&
                         !slices->h264->pps[PLACEHOLDER_PPS].valid;
  if (!slice.pps || !mark (self, &slice))
    return FALSE;
  if (result->is_optional)
    write_placeholder (&slice, first->ref_idc, placeholders);
  return TRUE;
}

/* HEVC, with short-term references. */

static gboolean
is_in_set (const GstH265ShortTermRefPicSet *set, gint64 delta)
{
  for (guint i = 0; i < set->NumNegativePics; i++)
    if (set->DeltaPocS0[i] == delta)
      return TRUE;
  for (guint i = 0; i < set->NumPositivePics; i++)
    if (set->DeltaPocS1[i] == delta)
      return TRUE;
  return FALSE;
}

/* A picture's order count is only coded in part. The rest comes from the last anchor that a decoder
 * has got, which may be any one back to the first that it is sure to get. */
static gboolean
needs_last_anchor (const GdlReferences *self, const GstH265SPS *sps, guint32 refers_to)
{
  const gint64 half = G_GINT64_CONSTANT (8) << sps->log2_max_pic_order_cnt_lsb_minus4;

  for (const Picture *anchor = self->anchors; anchor < self->anchors + self->n_anchors; anchor++) {
    if (ABS (anchor->order - self->current.order) >= half)
      break;
    if (!anchor->is_optional || (to_set (self, anchor) & refers_to))
      return FALSE;
  }
  return self->n_anchors > 0;
}

static gboolean
keep_set (GdlReferences *self, const GstH265SliceHdr *slice, GdlDependence *result)
{
  const GstH265SPS *sps = slice->pps->sps;
  const GstH265ShortTermRefPicSet *set =
      slice->short_term_ref_pic_set_sps_flag
          ? &sps->short_term_ref_pic_set[slice->short_term_ref_pic_set_idx]
          : &slice->short_term_ref_pic_sets;

  for (guint i = self->n_kept; i-- > 0;)
    if (is_in_set (set, self->kept[i].order - self->current.order))
      result->refers_to |= to_set (self, &self->kept[i]);
    else
      forget (self, &self->kept[i]);
  if (needs_last_anchor (self, sps, result->refers_to))
    result->refers_to |= to_set (self, self->anchors);
  /* Some of its set is not known, as after a cut or a picture that was not understood. */
  if (self->n_kept != (guint)set->NumNegativePics + set->NumPositivePics)
    *result = (GdlDependence){result->kept, result->kept, FALSE};
  return slice->num_long_term_sps + slice->num_long_term_pics == 0 && self->n_kept < MOST_KEPT;
}

/* All slices of a picture have the same set. */
static gboolean
follow_h265 (GdlReferences *self, const GdlNalSlices *slices, GdlDependence *result)
{
  GstH265NalUnit *units = &g_array_index (slices->units, GstH265NalUnit, 0);
  const guint type = units->type;
  GstH265SliceHdr slice;
  gboolean is_understood;

  if (gst_h265_parser_parse_slice_hdr (slices->h265, units, &slice) != GST_H265_PARSER_OK)
    return FALSE;
  is_understood = slice.first_slice_segment_in_pic_flag && keep_set (self, &slice, result);
  gst_h265_slice_hdr_free (&slice);
  /* A slice's first bit says whether it begins a picture. */
  for (guint i = 1; i < slices->units->len; i++)
    is_understood &= units[i].size > 2 && units[i].data[units[i].offset + 2] < 0x80;
  if (!is_understood)
    return FALSE;
  result->is_optional &= type < GST_H265_NAL_SLICE_BLA_W_LP;
  self->current.is_optional = result->is_optional;
  self->kept[self->n_kept++] = self->current;
  if (units->temporal_id_plus1 == 1 &&
      (type >= GST_H265_NAL_SLICE_BLA_W_LP || (type < GST_H265_NAL_SLICE_RADL_N && type % 2))) {
    memmove (self->anchors + 1, self->anchors, sizeof self->anchors - sizeof *self->anchors);
    self->anchors[0] = self->current;
    self->n_anchors = MIN (self->n_anchors + 1, GDL_REFERENCE_REACH);
  }
  return TRUE;
}

GdlDependence
gdl_references_add (GdlReferences *self, const GdlNalSlices *slices, gint64 order,
                    GByteArray *placeholders)
{
  GdlDependence result = {0};

  self->current = (Picture){self->current.packet + 1, order};
  for (guint i = 0; i < self->n_kept; i++)
    result.kept |= to_set (self, &self->kept[i]);
  if (self->n_anchors > 0)
    result.kept |= to_set (self, self->anchors);
  if (slices && slices->units->len == 0)
    return result;
  result.is_optional = slices && !slices->has_lasting_units;
  if (slices && slices->are_sets_understood &&
      (slices->h264 ? follow_h264 (self, slices, &result, placeholders)
                    : follow_h265 (self, slices, &result))) {
    result.refers_to &= result.kept;
    return result;
  }
  self->is_following = FALSE;
  self->n_kept = self->n_anchors = 0;
  return (GdlDependence){result.kept, result.kept, FALSE};
}
