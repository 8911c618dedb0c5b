/* Whether a prepared model agrees with the model as given.
 *
 * Every frame is compared until several with content have agreed, and every frame with results
 * until enough of those have. Then some are compared whenever an instance meets a larger batch, and
 * samples for good. A frame that agrees keeps the prepared model's results, so which frames were
 * compared does not show in the output. Overflow is looked for in every batch.
 *
 * What an earlier process has found counts for nothing here: it had other frames.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "engine/model-check.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackengine", "Batching and running models")

#define FRAMES_WITH_CONTENT 8
#define LEAST_FINDINGS 100
#define FRAMES_OF_A_NEW_SIZE 4
#define FRAMES_BETWEEN_SAMPLES 4096

/* A night would otherwise cost more than the model as given. */
#define FRAMES_WITHOUT_CONTENT 256
#define FRAMES_BETWEEN_DARK_SAMPLES 64

/* A model that overflows so soon is likely to have steps that always do. */
#define EARLY_FRAMES 64

#define TIME_BETWEEN_LIVE_SAMPLES (10 * G_TIME_SPAN_SECOND)

#define LEAST_COSINE 0.999

/* The cosine follows the largest values, which in a detector's output are the coordinates. This is
 * for the rest: a score of 0.001 may be 0.0013, on average. */
#define GREATEST_DISTANCE 0.15

/* Depths are measurements, and may differ by 1% on average. */
#define GREATEST_DEPTH_DISTANCE 0.005

/* A quarter of float16's range. */
#define LARGE_VALUE 16376

struct GdlModelCheck {
  GdlReference *reference;
  const GdlPreparation *preparation;
  const GdlTensorInfo *picture;
  gsize is_loaded; /* a g_once location */

  GMutex lock; /* guards what follows and each GdlInstanceCheck; taken after the engine's */
  gboolean is_waived;
  GPtrArray *fingerprints; /* those that frames have come with */
  guint64 n_frames, n_with_content, n_without_content;
  GdlAgreement agreements[2]; /* by is_fused: what fusing misses must not count against the rest */
  guint n_since_sample;
  gint64 last_sample; /* monotonic microseconds */
};

GdlModelCheck *
gdl_model_check_new (GdlReference *reference, const GdlPreparation *preparation,
                     const GdlTensorInfo *picture)
{
  GdlModelCheck *check = g_new0 (GdlModelCheck, 1);

  g_mutex_init (&check->lock);
  check->reference = reference;
  check->preparation = preparation;
  check->picture = picture;
  check->fingerprints = g_ptr_array_new ();
  check->last_sample = g_get_monotonic_time ();
  return check;
}

void
gdl_model_check_free (GdlModelCheck *check)
{
  g_ptr_array_unref (check->fingerprints);
  g_mutex_clear (&check->lock);
  g_free (check);
}

void
gdl_model_check_load (GdlModelCheck *check, gboolean transient)
{
  if (!g_once_init_enter (&check->is_loaded))
    return;
  gdl_reference_load (check->reference, check->preparation, check->picture, transient);
  g_once_init_leave (&check->is_loaded, TRUE);
}

gboolean
gdl_model_check_has_passed (GdlModelCheck *check)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&check->lock);

  return check->n_with_content >= FRAMES_WITH_CONTENT || check->is_waived;
}

guint
gdl_model_check_get_rows (GdlModelCheck *check, const GdlInstanceCheck *instance)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&check->lock);

  return check->n_with_content >= FRAMES_WITH_CONTENT && !check->is_waived ? instance->rows : 0;
}

void
gdl_model_check_waive (GdlModelCheck *check)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&check->lock);

  check->is_waived = TRUE;
}

/* Another normalisation or head is not what has been compared. */
static void
note_fingerprint (GdlModelCheck *check, const gchar *fingerprint)
{
  if (g_ptr_array_find (check->fingerprints, fingerprint, NULL))
    return;
  g_ptr_array_add (check->fingerprints, (gpointer)fingerprint);
  check->n_with_content = check->n_without_content = 0;
}

static gboolean
is_sample (GdlModelCheck *check, const GdlRequest *request)
{
  if (++check->n_since_sample < FRAMES_BETWEEN_SAMPLES &&
      !(request->is_live && request->submitted - check->last_sample >= TIME_BETWEEN_LIVE_SAMPLES))
    return FALSE;
  check->n_since_sample = 0;
  check->last_sample = request->submitted;
  return TRUE;
}

void
gdl_model_check_choose (GdlModelCheck *check, const GdlInstanceCheck *instance, GPtrArray *batch)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&check->lock);
  GdlRequest **requests = (GdlRequest **)batch->pdata;

  for (guint i = 0; i < batch->len; i++)
    note_fingerprint (check, requests[i]->permissions.fingerprint);
  if (check->is_waived)
    return;
  for (guint i = 0; i < batch->len; i++) {
    requests[i]->must_be_compared |= is_sample (check, requests[i]);
    requests[i]->wants_outputs =
        requests[i]->must_be_compared || check->n_with_content < FRAMES_WITH_CONTENT;
  }
  for (guint i = 0; batch->len > instance->rows && i < FRAMES_OF_A_NEW_SIZE; i++)
    requests[i * (batch->len - 1) / (FRAMES_OF_A_NEW_SIZE - 1)]->wants_outputs = TRUE;
}

static gboolean
is_due (GdlModelCheck *check, const GdlInstanceCheck *instance, const GdlRequest *request)
{
  gboolean needs_findings, needs_content;

  g_mutex_lock (&check->lock);
  needs_findings =
      check->agreements[instance->is_fused].n_compared < LEAST_FINDINGS && !check->is_waived;
  needs_content = check->n_without_content >= FRAMES_WITHOUT_CONTENT &&
                  check->n_without_content++ % FRAMES_BETWEEN_DARK_SAMPLES != 0;
  g_mutex_unlock (&check->lock);
  if (needs_findings && request->results && !gdl_results_are_empty (request->results))
    return TRUE;
  return request->wants_outputs && (request->must_be_compared || !needs_content ||
                                    gdl_reference_sees_content (check->reference, request));
}

static const gfloat *
get_peaks (const GdlRequest *request, guint *count)
{
  *count = request->peaks ? (guint)(request->peaks->size / sizeof (gfloat)) : 0;
  return request->peaks ? gst_dlpack_memory_get_tensor (request->peaks)->data : NULL;
}

static gboolean
has_overflowed (const GdlRequest *request)
{
  guint count;
  const gfloat *peaks = get_peaks (request, &count);

  for (guint i = 0; i < count; i++)
    if (!isfinite (peaks[i]))
      return TRUE;
  return FALSE;
}

static gboolean
has_step (const guint *steps, guint n_steps, guint step)
{
  for (guint i = 0; i < n_steps; i++)
    if (steps[i] == step)
      return TRUE;
  return FALSE;
}

static void
find_large_steps (const GdlPreparation *preparation, const GdlRequest *expected, GArray *steps)
{
  guint count;
  const gfloat *peaks = get_peaks (expected, &count);

  for (guint step = 0; (preparation->changes & GDL_CHANGE_FLOAT16) && step < count; step++)
    if (!(peaks[step] < LARGE_VALUE) &&
        !has_step (preparation->large_steps, preparation->n_large_steps, step) &&
        !has_step ((const guint *)steps->data, steps->len, step))
      g_array_append_val (steps, step);
}

/* A sorted list has no cosine to speak of: its last items are others. */
static gboolean
check_similarity (const GdlSimilarity *similarity, gboolean sorts, GdlHead head, GError **reason)
{
  const gdouble greatest = head == GDL_HEAD_DEPTH ? GREATEST_DEPTH_DISTANCE : GREATEST_DISTANCE;
  gchar number[G_ASCII_DTOSTR_BUF_SIZE];

  if (!sorts && similarity->cosine < LEAST_COSINE)
    return gdl_fail (reason, GST_DLPACK_ERROR_MODEL,
                     "An output has a cosine of %s with that of the model as given.",
                     g_ascii_formatd (number, sizeof number, "%.4f", similarity->cosine));
  return similarity->distance <= greatest ||
         gdl_fail (reason, GST_DLPACK_ERROR_MODEL,
                   "An output's values differ from those of the model as given by %.0f%%.",
                   200 * similarity->distance);
}

static gboolean
record (GdlModelCheck *check, GdlInstanceCheck *instance, const GdlRequest *request,
        const GdlComparison *comparison, GError **reason)
{
  const gboolean counts = request->wants_outputs && comparison->has_content;
  /* A model that is coarse as given, or by the user's wish, would lose its batches for nothing. */
  const gboolean is_strict =
      (check->preparation->changes & GDL_CHANGE_FLOAT16) && !request->permissions.needs_float16;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&check->lock);
  GdlAgreement *agreement = &check->agreements[instance->is_fused];

  if (check->is_waived)
    return TRUE;
  if (request->results)
    gdl_results_compare (request->results, comparison->request->results, &request->decode,
                         is_strict, agreement);
  GST_DEBUG ("Against the model as given: distance %g, cosine %.6f, %s; %" G_GUINT64_FORMAT
             " of %" G_GUINT64_FORMAT " results missed so far",
             comparison->similarity.distance, comparison->similarity.cosine,
             comparison->has_content ? "content" : "no content", agreement->n_missed,
             agreement->n_compared);
  if (!check_similarity (&comparison->similarity, comparison->sorts, request->decode.head, reason))
    return FALSE;
  if (agreement->has_wrong_class)
    return gdl_fail (reason, GST_DLPACK_ERROR_MODEL,
                     "A class's score is not that of the model as given.");
  /* One miss says nothing of a rate. */
  if (agreement->n_missed > 1 + agreement->n_compared / 100)
    return gdl_fail (reason, GST_DLPACK_ERROR_MODEL,
                     "%" G_GUINT64_FORMAT " of %" G_GUINT64_FORMAT
                     " results were not those of the model as given.",
                     agreement->n_missed, agreement->n_compared);
  check->n_with_content += counts;
  check->n_without_content +=
      !comparison->has_content && check->n_without_content < FRAMES_WITHOUT_CONTENT;
  if (counts && request->batch_size > instance->rows)
    instance->rows = request->batch_size > 1 ? 1U << g_bit_storage (request->batch_size - 1) : 1;
  return TRUE;
}

/* Where the model has overflowed, the reference may still tell which steps did. */
static GdlVerdict
judge_frame (GdlModelCheck *check, GdlInstanceCheck *instance, const GdlRequest *request,
             GArray *large_steps, GError **reason)
{
  g_auto (GdlComparison) comparison = {0};

  gdl_model_check_load (check, !request->keep_tensors);
  if (!gdl_reference_compare (check->reference, request, &comparison, reason))
    return GDL_VERDICT_NOT_OUR_FAULT;
  find_large_steps (check->preparation, comparison.request, large_steps);
  if (large_steps->len > 0 || has_overflowed (request))
    return GDL_VERDICT_AGREES;
  if (request->error) {
    g_propagate_error (reason, g_error_copy (request->error));
    return GDL_VERDICT_FAILS;
  }
  return record (check, instance, request, &comparison, reason) ? GDL_VERDICT_AGREES
                                                                : GDL_VERDICT_DIFFERS;
}

/* TRUE while they are early ones. */
static gboolean
count_frames (GdlModelCheck *check, guint n_frames)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&check->lock);

  check->n_frames += n_frames;
  return check->n_frames - n_frames < EARLY_FRAMES;
}

GdlVerdict
gdl_model_check_judge (GdlModelCheck *check, GdlInstanceCheck *instance, const GPtrArray *batch,
                       GArray *large_steps, GError **reason)
{
  GdlVerdict verdict = GDL_VERDICT_AGREES;
  /* Otherwise an overflow ends float16, whether or not its frame happens to be compared. */
  const gboolean seeks_steps = count_frames (check, batch->len) ||
                               ((GdlRequest *)batch->pdata[0])->permissions.needs_float16;
  gboolean overflows = FALSE;

  for (guint i = 0; i < batch->len && verdict == GDL_VERDICT_AGREES; i++) {
    GdlRequest *request = batch->pdata[i];

    /* What a run that failed has left cannot be compared. */
    if (request->error) {
      g_clear_pointer (&request->outputs, g_array_unref);
      g_clear_pointer (&request->peaks, gst_memory_unref);
    }
    overflows |= has_overflowed (request);
    if (request->error ||
        (has_overflowed (request) ? seeks_steps : is_due (check, instance, request)))
      verdict = judge_frame (check, instance, request, large_steps, reason);
  }
  if (verdict != GDL_VERDICT_AGREES || (large_steps->len == 0 && !overflows))
    return verdict;
  gdl_fail (reason, GST_DLPACK_ERROR_MODEL, "Values in the model %s float16's range.",
            overflows ? "exceed" : "come near");
  return large_steps->len > 0 ? GDL_VERDICT_HAS_LARGE_STEPS : GDL_VERDICT_OVERFLOWS;
}
