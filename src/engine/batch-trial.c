/* One comparison of a model's outputs for frames in a batch with its outputs for each alone.
 *
 * Two batches run. The padded one has one frame, and zeros in all other rows: nothing is further
 * from a frame, so mixing shows even where the frames are much alike. It also shows what each row
 * gives for no picture. The full one has a frame with content in every row, which means that each
 * of the frame's outputs differs from that. So a row that ignores its input cannot agree by chance.
 * Only a count and a list of classes may be the same for every picture.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "engine/batch-check.h"

#include "engine/compare.h"
#include "tensor/pool.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackengine", "Batching and running models")

/* The distances that rounding explains: the batch's size decides which kernels run, and so the
 * order of their sums. In a sorted list it also decides which item is the last to get in. */
#define TOLERANCE 0.001
#define SORTED_TOLERANCE 0.01
#define COARSE_TOLERANCE 0.03

/* How many times further a frame's output must be from that of zeros than from its own row. */
#define CONTRAST 10

/* The first error sticks, and ends all measuring. */
typedef struct {
  const GdlTrial *trial;
  const GdlModelInfo *model;
  GArray *padded, *full;
  guint chosen[GDL_MOST_COMPARED], n_chosen; /* the frames with content */
  gboolean differs, lacks_contrast;
  GError *error;
} Comparison;

static void
comparison_clear (Comparison *comparison)
{
  g_clear_pointer (&comparison->padded, g_array_unref);
  g_clear_pointer (&comparison->full, g_array_unref);
  g_clear_error (&comparison->error);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC (Comparison, comparison_clear)

static GstMemory *
get_output (const GArray *outputs, guint output)
{
  return g_array_index (outputs, GdlNamedTensor, output).memory;
}

/* Between @frame's own @output and @other. */
static gdouble
measure (Comparison *comparison, guint frame, guint output, GstMemory *other)
{
  const GdlTrial *trial = comparison->trial;
  GdlSimilarity similarity = {0};

  if (!comparison->error)
    gdl_tensor_compare (get_output (trial->alone[frame], output), other, comparison->model->sorts,
                        trial->runner->instance->host.stream, &similarity, &comparison->error);
  return similarity.distance;
}

static gdouble
measure_row (Comparison *comparison, guint frame, guint output, const GArray *batch, guint row)
{
  g_autoptr (GstMemory) slice = gdl_memory_slice (get_output (batch, output), row, 1);

  return measure (comparison, frame, output, slice);
}

static gboolean
are_distinct (Comparison *comparison, guint frame, guint other)
{
  GArray *const *alone = comparison->trial->alone;

  if (alone[frame]->len != alone[other]->len)
    return TRUE;
  for (guint i = 0; i < alone[frame]->len; i++)
    if (measure (comparison, frame, i, get_output (alone[other], i)) > 0)
      return TRUE;
  return FALSE;
}

gboolean
gdl_trial_has_variety (const GdlTrial *trial)
{
  g_auto (Comparison) comparison = {trial, trial->runner->instance->info};

  for (guint frame = 1; frame < trial->n_frames; frame++)
    if (are_distinct (&comparison, frame, 0))
      return TRUE;
  return FALSE;
}

static const DLTensor *
get_tensor (const Comparison *comparison, guint frame, guint output)
{
  return gst_dlpack_memory_get_tensor (get_output (comparison->trial->alone[frame], output));
}

/* Whether @frame's @output is not that of no picture. */
static gboolean
responds (Comparison *comparison, guint frame, guint output)
{
  return measure_row (comparison, frame, output, comparison->padded, comparison->trial->rows - 1) >
         0;
}

/* Of an output that has one number for each item, or just one. Otherwise 0. */
static gint64
count_items (const DLTensor *tensor)
{
  const gint64 count = (gint64)gdl_shape_count (tensor->ndim, tensor->shape);

  return count == 1 || (tensor->ndim >= 2 && count == tensor->shape[1]) ? count : 0;
}

/* It is 1 where no value is positive. A kernel reads pinned memory in place. */
static gdouble
measure_from_ones (Comparison *comparison, guint frame, guint output)
{
  const DLTensor *tensor = get_tensor (comparison, frame, output);
  GdlPool *pool =
      gdl_pool_get_shared (comparison->trial->runner->instance->device, GDL_SPACE_PINNED);
  g_autoptr (GstMemory) ones =
      comparison->error
          ? NULL
          : gdl_pool_acquire (pool, GDL_UINT8, tensor->ndim, tensor->shape, &comparison->error);

  if (!ones)
    return 1;
  memset (gst_dlpack_memory_get_tensor (ones)->data, 1, (gsize)count_items (tensor));
  return measure (comparison, frame, output, ones);
}

static gboolean
is_integer (const DLTensor *tensor)
{
  return tensor->dtype.code == kDLInt || tensor->dtype.code == kDLUInt;
}

/* A count above 0 is not empty, and nor are the classes of items whose scores respond. In floats
 * only ones pass for classes, because zeros are what empty scores and boxes are filled with. */
static gboolean
may_be_constant (Comparison *comparison, guint frame, guint output)
{
  const DLTensor *tensor = get_tensor (comparison, frame, output);
  const gint64 n_items = count_items (tensor);

  if (n_items <= 1)
    return n_items == 1 && measure_from_ones (comparison, frame, output) < 1;
  if (!is_integer (tensor) && measure_from_ones (comparison, frame, output) > 0)
    return FALSE;
  for (guint i = 0; i < comparison->padded->len; i++) {
    const DLTensor *scores = get_tensor (comparison, frame, i);

    if (count_items (scores) == n_items && scores->dtype.code == kDLFloat &&
        responds (comparison, frame, i))
      return TRUE;
  }
  return FALSE;
}

/* Every output counts: a detector's masks can vary while its list of boxes is empty. */
static gboolean
has_content (Comparison *comparison, guint frame)
{
  gboolean any_responds = FALSE;

  for (guint i = 0; i < comparison->padded->len; i++)
    if (responds (comparison, frame, i))
      any_responds = TRUE;
    else if (!may_be_constant (comparison, frame, i))
      return FALSE;
  return any_responds;
}

static void
choose_frames (Comparison *comparison, gboolean need_content)
{
  for (guint frame = 0; frame < comparison->trial->n_frames; frame++)
    if ((!need_content || has_content (comparison, frame)) &&
        (comparison->n_chosen == 0 ||
         are_distinct (comparison, frame, comparison->chosen[comparison->n_chosen - 1])))
      comparison->chosen[comparison->n_chosen++] = frame;
}

/* @row of @batch has had @frame. */
static void
judge_row (Comparison *comparison, guint frame, const GArray *batch, guint row)
{
  const GdlModelInfo *model = comparison->model;
  const gdouble tolerance = model->is_coarse ? COARSE_TOLERANCE
                            : model->sorts   ? SORTED_TOLERANCE
                                             : TOLERANCE;

  for (guint i = 0; i < batch->len && !comparison->error; i++) {
    const gdouble distance = measure_row (comparison, frame, i, batch, row);
    const gdouble from_zeros = measure_row (comparison, frame, i, comparison->padded, MAX (row, 1));

    GST_DEBUG ("Row %u, output %u: %g from the frame alone, which is %g from zeros", row, i,
               distance, from_zeros);
    comparison->lacks_contrast |= from_zeros == 0 ? !may_be_constant (comparison, frame, i)
                                                  : from_zeros <= CONTRAST * distance;
    if (distance <= tolerance || comparison->error)
      continue;
    comparison->differs = TRUE;
    gdl_fail (&comparison->error, GST_DLPACK_ERROR_MODEL,
              "In row %u of a batch of %u, its output '%s' is not what the same frame gives alone.",
              row, comparison->trial->rows, g_array_index (batch, GdlNamedTensor, i).name);
  }
}

/* NULL after an error. */
static GArray *
run_frames (Comparison *comparison, const guint *frames, guint n_frames, gboolean repeats)
{
  const GdlTrial *trial = comparison->trial;
  GdlRequest *requests[GDL_MOST_COMPARED];
  const GdlBatch batch = {.requests = requests,
                          .n_requests = MIN (n_frames, trial->rows),
                          .turn = trial->turn,
                          .keeps_turn = TRUE,
                          .rows = trial->rows,
                          .repeats = repeats};
  g_autoptr (GArray) outputs = NULL;

  if (comparison->error)
    return NULL;
  for (guint i = 0; i < n_frames; i++)
    requests[i] = trial->requests[frames[i]];
  outputs = gdl_batch_try (trial->runner, &batch, &comparison->error);
  for (guint i = 0; outputs && i < trial->n_frames; i++)
    if (outputs->len != trial->alone[i]->len) {
      gdl_fail (&comparison->error, GST_DLPACK_ERROR_MODEL,
                "It has %u outputs for a batch of %u, and %u for one frame.", outputs->len,
                trial->rows, trial->alone[i]->len);
      return NULL;
    }
  return g_steal_pointer (&outputs);
}

static gboolean
try_padded (Comparison *comparison, guint frame)
{
  g_clear_pointer (&comparison->padded, g_array_unref);
  comparison->padded = run_frames (comparison, &frame, 1, FALSE);
  comparison->lacks_contrast = FALSE;
  if (comparison->padded)
    judge_row (comparison, frame, comparison->padded, 0);
  return !comparison->error;
}

static void
try_full (Comparison *comparison)
{
  comparison->full = run_frames (comparison, comparison->chosen, comparison->n_chosen, TRUE);
  for (guint row = 0; comparison->full && row < comparison->trial->rows; row++)
    judge_row (comparison, comparison->chosen[row % comparison->n_chosen], comparison->full, row);
}

GdlTrialOutcome
gdl_trial_run (const GdlTrial *trial, GError **reason)
{
  g_auto (Comparison) comparison = {trial, trial->runner->instance->info};

  if (try_padded (&comparison, 0))
    choose_frames (&comparison, TRUE);
  /* The padded batch needs a frame with content too. */
  if (comparison.n_chosen > 0 &&
      (comparison.chosen[0] == 0 || try_padded (&comparison, comparison.chosen[0])))
    try_full (&comparison);
  /* A model that gives every row the first one's result seems to have no content. Frames that
   * differ can still prove it wrong. */
  if (comparison.n_chosen == 0 && !comparison.error) {
    choose_frames (&comparison, FALSE);
    if (comparison.n_chosen > 1)
      try_full (&comparison);
    comparison.lacks_contrast = TRUE;
  }
  if (comparison.error) {
    g_propagate_error (reason, g_steal_pointer (&comparison.error));
    return comparison.differs ? GDL_TRIAL_DIFFERS : GDL_TRIAL_CANNOT_RUN;
  }
  /* Copies of one frame could not have shown that a row takes anything from another. */
  return comparison.n_chosen < 2 || comparison.lacks_contrast ? GDL_TRIAL_NO_CONTENT
                                                              : GDL_TRIAL_AGREES;
}
