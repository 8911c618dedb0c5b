/* Decoding options: reading those that are text, and comparing them.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/head.h"

#define MAX_KEYPOINTS 1000

static const gchar *const kind_names[GDL_N_OUTPUT_KINDS] = {"boxes", "scores", "classes", "count"};

const gchar *
gdl_output_kind_get_name (GdlOutputKind kind)
{
  return kind_names[kind];
}

static gboolean
set_output (GdlHeadOptions *options, const gchar *pair)
{
  g_auto (GStrv) sides = g_strsplit (pair, "=", 2);

  for (GdlOutputKind kind = 0; sides[0] && sides[1] && kind < GDL_N_OUTPUT_KINDS; kind++) {
    if (g_str_equal (g_strstrip (sides[0]), kind_names[kind]) && !options->outputs[kind]) {
      options->outputs[kind] = g_intern_string (g_strstrip (sides[1]));
      return TRUE;
    }
  }
  return FALSE;
}

gboolean
gdl_head_options_set_outputs (GdlHeadOptions *options, const gchar *text, GError **error)
{
  g_auto (GStrv) pairs = g_strsplit (text ? text : "", ",", -1);

  for (gchar **pair = pairs; *pair; pair++)
    if (!set_output (options, *pair))
      return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                       "outputs has '%s'. Write boxes=NAME,scores=NAME,classes=NAME,count=NAME, or "
                       "some of those, each once.",
                       *pair);
  return TRUE;
}

gboolean
gdl_head_options_set_keypoints (GdlHeadOptions *options, const gchar *text, GHashTable *metadata,
                                GError **error)
{
  const gchar *shape = text ? text : gdl_metadata_get (metadata, "kpt_shape");
  g_autofree gchar *bare = g_strdup (shape ? shape : "");
  g_auto (GStrv) numbers = g_strsplit (g_strdelimit (bare, "[]()", ' '), ",", -1);
  guint64 count, size;

  if (!shape)
    return TRUE;
  if (g_strv_length (numbers) != 2 ||
      !g_ascii_string_to_unsigned (g_strstrip (numbers[0]), 10, 1, MAX_KEYPOINTS, &count, NULL) ||
      !g_ascii_string_to_unsigned (g_strstrip (numbers[1]), 10, 2, 3, &size, NULL))
    return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                     "%s is '%s'. Set keypoint-shape to the number of points, up to %d, and the "
                     "values of each: 17,3 for x, y and a score, or 17,2.",
                     text ? "keypoint-shape" : "The model's kpt_shape", shape, MAX_KEYPOINTS);
  options->n_keypoints = (guint)count;
  options->keypoint_size = (guint)size;
  return TRUE;
}

gboolean
gdl_head_options_check (const GdlHeadOptions *options, GError **error)
{
  const GdlHead head = options->head;
  const gboolean has_lists = head == GDL_HEAD_BOXES || head == GDL_HEAD_DETR;
  const gchar *stray = NULL;

  for (GdlOutputKind kind = 0; kind < GDL_N_OUTPUT_KINDS; kind++)
    if (options->outputs[kind] && !has_lists && head != GDL_HEAD_SEGMENT)
      stray = "outputs applies only to postprocess=boxes, detr and segment";
  if ((options->box_format || options->box_units) && !has_lists)
    stray = "box-format and box-units apply only to postprocess=boxes and detr";
  if (options->background && head != GDL_HEAD_BOXES)
    stray = "background-class applies only to postprocess=boxes";
  if (options->n_keypoints && head != GDL_HEAD_YOLO)
    stray = "keypoint-shape applies only to postprocess=yolo";
  if (!stray || head == GDL_HEAD_NONE)
    return TRUE;
  return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "The setting %s. Leave it unset, or set postprocess to the model's kind.",
                   stray);
}

gboolean
gdl_head_options_share_batch (const GdlHeadOptions *a, const GdlHeadOptions *b)
{
  for (GdlOutputKind kind = 0; kind < GDL_N_OUTPUT_KINDS; kind++)
    if (a->outputs[kind] != b->outputs[kind])
      return FALSE;
  return a->head == b->head && a->n_labels == b->n_labels &&
         (a->activation == b->activation || a->head == GDL_HEAD_CLASSIFY) &&
         a->box_format == b->box_format && a->box_units == b->box_units &&
         a->background == b->background && a->n_keypoints == b->n_keypoints &&
         a->keypoint_size == b->keypoint_size;
}
