/* Which sizes of batch a model has been shown to get right.
 *
 * A trial proves its own size and the smaller ones, but no larger one: a loop over pictures may
 * have been traced for just that many. So there is one for each power of two that is reached.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "engine/batch-check.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackengine", "Batching and running models")

/* With coarse arithmetic, a score at a threshold inside the model can fall on either side. */
#define COARSE_DISAGREEMENTS 3

/* The frames between trials that prove nothing double up to these. Without variety a trial is
 * cheap, since it runs no batch. */
#define LONGEST_PAUSE 4096
#define LONGEST_PAUSE_WITHOUT_VARIETY 256

struct GdlBatchCheck {
  GMutex lock;            /* guards what follows; taken after the engine's */
  gboolean has_reference; /* constant */
  guint proven_rows;
  gchar *failure;                  /* constant once set */
  guint n_trials, n_disagreements; /* since the last that proved something */
  guint pause, next_pause;         /* in frames */
};

GdlBatchCheck *
gdl_batch_check_new (gboolean has_reference)
{
  GdlBatchCheck *check = g_new0 (GdlBatchCheck, 1);

  g_mutex_init (&check->lock);
  check->has_reference = has_reference;
  check->proven_rows = 1;
  return check;
}

void
gdl_batch_check_free (GdlBatchCheck *check)
{
  g_mutex_clear (&check->lock);
  g_free (check->failure);
  g_free (check);
}

guint
gdl_batch_check_get_limit (GdlBatchCheck *check)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&check->lock);

  return check->failure || check->pause > 0 ? check->proven_rows : G_MAXUINT;
}

void
gdl_batch_check_trust (GdlBatchCheck *check, guint rows)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&check->lock);

  check->proven_rows = MAX (check->proven_rows, rows);
}

const gchar *
gdl_batch_check_get_failure (GdlBatchCheck *check)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&check->lock);

  return check->failure;
}

/* Gives the proven rows. */
static guint
count_frames (GdlBatchCheck *check, guint n_frames)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&check->lock);

  check->pause -= MIN (check->pause, n_frames);
  return check->proven_rows;
}

guint
gdl_batch_check_get_proven_rows (GdlBatchCheck *check)
{
  return count_frames (check, 0);
}

/* Frames that all give one output cannot prove a model right, but they can prove it wrong. That is
 * tried ever more rarely. */
static gboolean
begin_trial (GdlBatchCheck *check, gboolean has_variety)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&check->lock);
  const guint earlier = check->n_trials++;

  return has_variety || (earlier & check->n_trials) == 0;
}

static void
record (GdlBatchCheck *check, const GdlTrial *trial, GdlTrialOutcome outcome, gboolean has_variety,
        const GError *reason)
{
  const guint allowed = trial->runner->instance->info->is_coarse ? COARSE_DISAGREEMENTS : 1;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&check->lock);

  if (check->failure)
    return;
  if (outcome == GDL_TRIAL_AGREES) {
    check->proven_rows = MAX (check->proven_rows, trial->rows);
    check->n_trials = check->n_disagreements = check->pause = check->next_pause = 0;
  } else if (outcome == GDL_TRIAL_NO_CONTENT) {
    check->pause = check->next_pause;
    check->next_pause =
        MIN (2 * check->pause + 4, has_variety ? LONGEST_PAUSE : LONGEST_PAUSE_WITHOUT_VARIETY);
  } else if (outcome == GDL_TRIAL_CANNOT_RUN || ++check->n_disagreements == allowed) {
    check->failure = g_strdup_printf (
        "the model %s a batch. (%s)",
        outcome == GDL_TRIAL_DIFFERS ? "gives other results in" : "fails on", reason->message);
    check->proven_rows = 1;
  }
}

static gboolean
compare (GdlBatchCheck *check, const GdlTrial *trial)
{
  const gboolean has_variety = gdl_trial_has_variety (trial);
  g_autoptr (GError) reason = NULL;
  const GdlTrialOutcome outcome =
      begin_trial (check, has_variety) ? gdl_trial_run (trial, &reason) : GDL_TRIAL_NO_CONTENT;

  GST_INFO ("A batch of %u against single frames: %s", trial->rows,
            reason                        ? reason->message
            : outcome == GDL_TRIAL_AGREES ? "they agree"
                                          : "no content");
  record (check, trial, outcome, has_variety, reason);
  return outcome == GDL_TRIAL_AGREES;
}

/* Where the model has only one shape, the frame is in every row. Whatever the model takes from the
 * other rows is then what it would have in a batch of 1. @rows asks for the same, or is 0. */
static void
run_alone (const GdlTrial *trial, guint index, guint rows)
{
  gdl_batch_run (trial->runner, &(GdlBatch){.requests = trial->requests + index,
                                            .n_requests = 1,
                                            .turn = trial->turn,
                                            .keeps_turn = TRUE,
                                            .rows = rows,
                                            .most_rows = 1,
                                            .repeats = TRUE});
}

/* Runs the trial's frames alone. TRUE where a batch agrees with them. */
static gboolean
hold_trial (GdlBatchCheck *check, GdlTrial *trial, guint rows_alone)
{
  gboolean agrees = TRUE;

  for (guint i = 0; i < trial->n_frames; i++) {
    GdlRequest *request = trial->requests[i];
    const gboolean wanted_outputs = request->wants_outputs;

    request->wants_outputs = TRUE;
    run_alone (trial, i, rows_alone);
    request->wants_outputs = wanted_outputs;
    trial->alone[i] = request->outputs;
    agrees &= !request->error;
  }
  return agrees && compare (check, trial);
}

/* The requests, beginning with @n_first from all over the batch. Neighbours are often one frame,
 * which several elements have. */
static GdlRequest **
spread_out (const GdlBatch *batch, guint n_first)
{
  GdlRequest **requests = g_new (GdlRequest *, batch->n_requests);
  guint first = 0, rest = n_first;

  for (guint i = 0; i < batch->n_requests; i++)
    requests[first < n_first && i == first * batch->n_requests / n_first ? first++ : rest++] =
        batch->requests[i];
  return requests;
}

/* The tensors of one frame's regions can be joined without a copy only where one run made them. */
static gboolean
keeps_tensors (const GdlBatch *batch)
{
  for (guint i = 0; i < batch->n_requests; i++)
    if (batch->requests[i]->keep_tensors)
      return TRUE;
  return FALSE;
}

/* With the turn, which it keeps. @only_rows is 0 where the model takes any number. */
static void
run_unproven (GdlBatchCheck *check, GdlBatchRunner *runner, GdlBatch *batch, guint only_rows)
{
  const guint count = batch->n_requests;
  const guint n_frames = gdl_batch_check_get_failure (check) ? 0 : MIN (count, GDL_MOST_COMPARED);
  g_autofree GdlRequest **requests = spread_out (batch, n_frames);
  GdlTrial trial = {
      .runner = runner,
      .turn = batch->turn,
      .rows = only_rows ? only_rows
                        : MIN (1U << g_bit_storage (count - 1), batch->requests[0]->max_batch),
      .requests = requests,
      .n_frames = n_frames,
  };

  /* The first run of a batch of 1 can take a second, and files may never need one. */
  const guint rows_alone = check->has_reference && !requests[0]->is_live ? trial.rows : 0;

  if (trial.n_frames == 0 || !hold_trial (check, &trial, rows_alone)) {
    for (guint i = 0; i < count; i++) {
      if (i >= trial.n_frames || rows_alone > 0) {
        gdl_request_clear_outcome (requests[i]);
        run_alone (&trial, i, 0);
      }
      requests[i]->batch_size = 1;
    }
  } else if (count > trial.n_frames || keeps_tensors (batch)) {
    for (guint i = 0; i < trial.n_frames; i++)
      gdl_request_clear_outcome (requests[i]);
    batch->most_rows = trial.rows;
    batch->keeps_turn = TRUE;
    gdl_batch_run (runner, batch);
  }
}

void
gdl_batch_check_run (GdlBatchCheck *check, GdlBatchRunner *runner, guint64 turn,
                     GdlRequest *const *requests, guint n_requests)
{
  GdlBatch batch = {.requests = requests, .n_requests = n_requests, .turn = turn};
  guint only_rows, rows;

  if (!requests[0]->checks_batches) {
    gdl_batch_run (runner, &batch);
    return;
  }
  only_rows = gdl_batch_get_only_rows (runner, requests[0]);
  rows = only_rows ? only_rows : n_requests;
  batch.most_rows = count_frames (check, n_requests);
  /* The batch before this one may be proving its size. */
  if (rows > batch.most_rows && n_requests > 1) {
    gdl_instance_wait_for_turn (runner->instance, turn);
    batch.most_rows = gdl_batch_check_get_proven_rows (check);
  }
  batch.repeats = rows > batch.most_rows && n_requests == 1;
  if (rows <= batch.most_rows || n_requests == 1) {
    gdl_batch_run (runner, &batch);
    return;
  }
  run_unproven (check, runner, &batch, only_rows);
  gdl_instance_end_turn (runner->instance, turn);
}
