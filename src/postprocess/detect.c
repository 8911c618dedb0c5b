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

      *table = (GdlTable){i, output->ndim == 3, last[-1], last[0]};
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
  const gint64 rows = table->batched ? model->outputs[table->output].shape[0] : 1;

  if (model->model_rows == 0 || model->model_rows == rows)
    return TRUE;
  return gdl_head_refuse (head, model, error,
                          "the model was given %u frames and has results for %" G_GINT64_FORMAT
                          ". Set max-batch=1, or export it with a batch dimension.",
                          model->model_rows, rows);
}

GdlAnchors
gdl_table_to_anchors (const GdlTable *table, GdlAnchorForm form, gboolean transposed)
{
  const gint64 n_fields = transposed ? table->lines : table->columns;

  return (GdlAnchors){
      .form = form,
      .n_anchors = transposed ? table->columns : table->lines,
      .n_classes = gdl_needs_suppression (form) ? n_fields - 4 - (form != GDL_ANCHOR_CLASSES) : 0,
      .row_step = table->batched ? table->lines * table->columns : 0,
      .anchor_step = transposed ? 1 : table->columns,
      .field_step = transposed ? table->columns : 1,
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
detect_on_host (const GdlDetectJob *job, guint index)
{
  const GdlRowOptions options = job->options[index];
  const gboolean suppress = gdl_needs_suppression (job->anchors.form);
  GdlRow *row = &job->rows[job->first_row + index];
  guint n_candidates = 0;

  for (guint i = 0; i < job->anchors.n_anchors; i++)
    if (gdl_read_anchor (job->anchors, job->first_row + index, i, options, &job->candidates[i]))
      job->ranks[n_candidates++] = gdl_rank (job->candidates[i].score, i);
  qsort (job->ranks, n_candidates, sizeof (GdlRank), compare_best_first);

  row->count = 0;
  row->remark = GDL_REMARK_NONE;
  for (guint i = 0; i < n_candidates; i++) {
    const GdlFinding candidate = job->candidates[gdl_rank_index (job->ranks[i])];

    if (suppress && is_suppressed (row, candidate, options.iou))
      continue;
    if (row->count == GDL_MAX_DETECTIONS) {
      row->remark = GDL_REMARK_TOO_MANY_BOXES;
      break;
    }
    row->findings[row->count++] = candidate;
  }
}

static gboolean
run (GdlWorkspace *workspace, const GdlDetectJob *job, guint n_rows, GError **error)
{
  static const GdlKernel score = {.fatbin = gdl_fatbin_detect, .name = "score_anchors"};
  static const GdlKernel pick = {.fatbin = gdl_fatbin_detect, .name = "pick_boxes"};
  const guint n_blocks = (job->anchors.n_anchors + GDL_DECODE_THREADS - 1) / GDL_DECODE_THREADS;
  const GdlLaunch anchors = {.grid = {n_blocks, n_rows}, .block = {GDL_DECODE_THREADS}};
  const GdlLaunch rows = {.grid = {n_rows}, .block = {GDL_DECODE_THREADS}};
  GdlDevice *device = workspace->device;

  if (gdl_device_is_cuda (device))
    return gdl_kernel_launch (device, workspace->stream, &score, &anchors, job, sizeof *job,
                              error) &&
           gdl_kernel_launch (device, workspace->stream, &pick, &rows, job, sizeof *job, error);
  for (guint i = 0; i < n_rows; i++)
    detect_on_host (job, i);
  return TRUE;
}

gboolean
gdl_detect_launch (GdlWorkspace *workspace, const GdlDecodeBatch *batch, guint output,
                   GdlAnchors anchors, GError **error)
{
  const gsize rows_at_once =
      gdl_device_is_cuda (workspace->device) ? MIN (batch->n_rows, GDL_ROWS_PER_LAUNCH) : 1;
  const gsize n_slots = rows_at_once * anchors.n_anchors;
  GdlDetectJob job = {.anchors = anchors, .rows = workspace->rows.data};

  for (guint i = 0; i < batch->n_rows; i++)
    if (!gdl_detect_check_options (batch->options[i], error))
      return FALSE;
  if (!gdl_workspace_reserve_scratch (workspace, n_slots * (sizeof (GdlRank) + sizeof (GdlFinding)),
                                      error))
    return FALSE;

  job.anchors.values = gdl_head_get_values (batch, output);
  job.ranks = workspace->scratch.data;
  job.candidates = (GdlFinding *)(job.ranks + n_slots);
  for (; job.first_row < batch->n_rows; job.first_row += GDL_ROWS_PER_LAUNCH)
    if (!run (workspace, &job, gdl_head_get_options (batch, job.first_row, job.options), error))
      return FALSE;
  return TRUE;
}
