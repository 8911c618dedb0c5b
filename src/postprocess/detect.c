/* What detection heads share: finding the table of anchors, and turning it into boxes.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "postprocess/detect.h"

#include "device/kernel.h"

#include <stdlib.h>

extern const guint8 gdl_fatbin_detect[];

gboolean
gdl_table_find (const gchar *head, const GdlModelShape *model, GdlTable *table, GError **error)
{
  guint n_tables = 0;

  for (guint i = 0; i < model->n_outputs; i++) {
    const GdlTensorInfo *output = &model->outputs[i];

    if (gdl_head_reads (output->dtype) && (output->ndim == 2 || output->ndim == 3)) {
      const gint64 *last = &output->shape[output->ndim - 1];

      *table = (GdlTable){i, output->ndim == 3, last[-1], last[0], 0};
      n_tables++;
    }
  }
  if (n_tables == 1 && table->lines <= G_MAXINT32 && table->columns <= G_MAXINT32)
    return TRUE;
  return gdl_head_refuse (head, model, error,
                          "it needs one table of boxes with their scores, such as "
                          "[batch,anchors,5+classes], in float32, float16 or bfloat16. Set "
                          "postprocess to the model's kind, or to none for the raw tensors.");
}

gboolean
gdl_table_check_batch (const gchar *head, const GdlModelShape *model, const GdlTable *table,
                       GError **error)
{
  return gdl_head_check_batch (head, model,
                               table->batched ? model->outputs[table->output].shape[0] : 1, error);
}

GdlAnchors
gdl_table_to_anchors (const GdlTable *table, GdlAnchorForm form, gboolean transposed)
{
  const gint64 n_fields = transposed ? table->lines : table->columns;
  const gint64 n_scores = n_fields - table->extras - 4 - (form != GDL_ANCHOR_CLASSES);

  return (GdlAnchors){
      .form = form,
      .n_anchors = transposed ? table->columns : table->lines,
      .n_classes = gdl_needs_suppression (form) ? n_scores : 0,
      .row_step = table->batched ? table->lines * table->columns : 0,
      .anchor_step = transposed ? 1 : table->columns,
      .field_step = transposed ? table->columns : 1,
  };
}

GdlColumn
gdl_column_of (gint64 n_anchors, gint64 n_fields, gboolean transposed)
{
  return (GdlColumn){
      .row_step = n_anchors * n_fields,
      .anchor_step = transposed ? 1 : n_fields,
      .field_step = transposed ? n_anchors : 1,
  };
}

gint64
gdl_count_cells (const GdlModelShape *model, gint finest, gint coarsest)
{
  gint64 cells = 0;

  for (gint64 stride = finest; stride <= coarsest; stride *= 2)
    cells += ((model->width + stride - 1) / stride) * ((model->height + stride - 1) / stride);
  return cells;
}

gboolean
gdl_detect_check_options (const GdlDecodeOptions *options, GError **error)
{
  if (options->activation != GDL_ACTIVATION_SOFTMAX)
    return TRUE;
  return gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "activation=softmax does not apply to this detector, which scores each class "
                   "by itself. Leave activation unset, or set sigmoid if its scores are logits.");
}

GdlTraits
gdl_detect_foresee (const GdlLists *lists, gboolean is_finished)
{
  GdlReading widest = lists->reading;
  GdlTraits traits;

  if (lists->question == GDL_QUESTION_ACTIVATION)
    widest.background = GDL_BACKGROUND_NONE;
  traits = gdl_traits_of_lists (lists, widest, is_finished);
  traits.may_have_background =
      widest.background == GDL_BACKGROUND_NONE &&
      (lists->question == GDL_QUESTION_BACKGROUND || lists->question == GDL_QUESTION_ACTIVATION);
  return traits;
}

static int
compare_best_first (const void *a, const void *b)
{
  const GdlRank first = *(const GdlRank *)a, second = *(const GdlRank *)b;

  return (first < second) - (first > second);
}

static gboolean
is_suppressed (const GdlRow *row, GdlFinding candidate, gfloat iou)
{
  for (guint i = 0; i < row->count; i++)
    if (gdl_suppresses (row->findings[i], candidate, iou))
      return TRUE;
  return FALSE;
}

static void
vote_on_host (const GdlDetectJob *job, guint index)
{
  const GdlLists *lists = &job->anchors.lists;
  guint votes[GDL_VOTE_LAST + 1] = {0};
  gdouble corners = 0;

  for (guint i = 0; i < gdl_count_voters (lists); i++) {
    votes[gdl_vote (lists, job->first_row + index, i)]++;
    corners += gdl_vote_on_corners (lists, job->first_row + index, i);
  }
  job->readings[index] =
      gdl_count_votes (lists, votes[GDL_VOTE_YES], votes[GDL_VOTE_LAST], corners);
}

static void
detect_on_host (const GdlDetectJob *job, guint index)
{
  const GdlRowOptions options = job->options[index];
  GdlRow *row = &job->rows[job->first_row + index];
  guint n_candidates = 0;

  if (job->anchors.lists.question != GDL_QUESTION_NONE)
    vote_on_host (job, index);

  const gboolean suppress = gdl_row_needs_suppression (job, index);

  for (guint i = 0; i < job->anchors.n_anchors; i++)
    if (gdl_read_anchor (job, index, i, &job->candidates[i]))
      job->ranks[n_candidates++] = gdl_rank (job->candidates[i].score, i);
  qsort (job->ranks, n_candidates, sizeof (GdlRank), compare_best_first);

  row->count = 0;
  row->remark = GDL_REMARK_NONE;
  for (guint i = 0; i < n_candidates; i++) {
    const GdlFinding candidate = job->candidates[gdl_rank_index (job->ranks[i])];

    if (suppress && is_suppressed (row, candidate, options.iou))
      continue;
    if (row->count == GDL_MAX_DETECTIONS)
      row->remark = GDL_REMARK_TOO_MANY_BOXES;
    if (row->count == gdl_most_boxes (&job->anchors))
      break;
    row->findings[row->count++] = candidate;
  }
  row->traits = gdl_traits_of_row (job, index, row->count);
}

static gboolean
run (GdlWorkspace *workspace, const GdlDetectJob *job, guint n_rows, GError **error)
{
  static const GdlKernel vote = {.fatbin = gdl_fatbin_detect, .name = "hold_vote"};
  static const GdlKernel score = {.fatbin = gdl_fatbin_detect, .name = "score_anchors"};
  static const GdlKernel pick = {.fatbin = gdl_fatbin_detect, .name = "pick_boxes"};
  const guint n_blocks = (job->anchors.n_anchors + GDL_DECODE_THREADS - 1) / GDL_DECODE_THREADS;
  const GdlLaunch anchors = {.grid = {n_blocks, n_rows}, .block = {GDL_DECODE_THREADS}};
  const GdlLaunch rows = {.grid = {n_rows}, .block = {GDL_DECODE_THREADS}};
  GdlDevice *device = workspace->device;

  if (gdl_device_is_cuda (device))
    return (job->anchors.lists.question == GDL_QUESTION_NONE ||
            gdl_kernel_launch (device, workspace->stream, &vote, &rows, job, sizeof *job, error)) &&
           gdl_kernel_launch (device, workspace->stream, &score, &anchors, job, sizeof *job,
                              error) &&
           gdl_kernel_launch (device, workspace->stream, &pick, &rows, job, sizeof *job, error);
  for (guint i = 0; i < n_rows; i++)
    detect_on_host (job, i);
  return TRUE;
}

static gboolean
launch (GdlWorkspace *workspace, const GdlDecodeBatch *batch, GdlAnchors anchors, GError **error)
{
  const gsize rows_at_once =
      gdl_device_is_cuda (workspace->device) ? MIN (batch->n_rows, GDL_ROWS_PER_LAUNCH) : 1;
  const gsize n_slots = rows_at_once * anchors.n_anchors;
  const gsize size = n_slots * (sizeof (GdlRank) + sizeof (GdlFinding)) +
                     GDL_ROWS_PER_LAUNCH * sizeof (GdlReading);
  GdlDetectJob job = {.anchors = anchors, .rows = workspace->rows.data};

  if (!gdl_workspace_reserve_scratch (workspace, size, error))
    return FALSE;
  job.ranks = workspace->scratch.data;
  job.candidates = (GdlFinding *)(job.ranks + n_slots);
  job.readings = (GdlReading *)(job.candidates + n_slots);
  for (; job.first_row < batch->n_rows; job.first_row += GDL_ROWS_PER_LAUNCH)
    if (!run (workspace, &job, gdl_head_get_options (batch, job.first_row, job.options), error))
      return FALSE;
  return TRUE;
}

gboolean
gdl_detect_launch (GdlWorkspace *workspace, const GdlDecodeBatch *batch, guint output,
                   GdlAnchors anchors, GError **error)
{
  anchors.values = anchors.lists.boxes.values = anchors.lists.scores.values =
      gdl_head_get_values (batch, output);
  return gdl_detect_check_options (batch->options[0], error) &&
         launch (workspace, batch, anchors, error);
}

gboolean
gdl_detect_launch_lists (GdlWorkspace *workspace, const GdlDecodeBatch *batch,
                         const GdlLists *lists, GdlAnchorForm form, GError **error)
{
  const guint n_anchors = lists->n_anchors * (form == GDL_ANCHOR_PAIRS ? lists->n_scores : 1);

  return launch (workspace, batch,
                 (GdlAnchors){.form = form, .n_anchors = n_anchors, .lists = *lists}, error);
}
