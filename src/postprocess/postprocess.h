/* Model outputs to classes and boxes, once for each batch, on the device that holds them.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "postprocess/class-filter.h"
#include "postprocess/heads.h"
#include "postprocess/labels.h"
#include "postprocess/row.h"
#include "tensor/memory.h"
#include "video/geometry.h"

#include <gst/analytics/analytics.h>

#define GDL_HEAD_CONSTANT(constant, name, blurb) GDL_HEAD_##constant,
typedef enum {
  GDL_HEAD_AUTO,
  GDL_HEAD_NONE,
  GDL_HEADS (GDL_HEAD_CONSTANT)
} GdlHead;

gboolean gdl_head_finds_boxes (GdlHead head);

/* Whether it finds boxes or a class map. */
gboolean gdl_head_locates_classes (GdlHead head);

/* Whether its result is a tensor, which stays on the device. */
gboolean gdl_head_gives_tensor (GdlHead head);

/* For messages: `'NAME' (float32 [1,4]), ...`. */
gchar *gdl_tensors_to_string (const GdlTensorInfo *tensors, guint count);

/* What an output can hold. */
typedef enum {
  GDL_OUTPUT_BOXES,
  GDL_OUTPUT_SCORES,
  GDL_OUTPUT_CLASSES,
  GDL_OUTPUT_COUNT,
  GDL_N_OUTPUT_KINDS,
} GdlOutputKind;

typedef struct {
  GdlHead head;
  guint n_labels; /* 0 without labels */
  GdlActivation activation;
  gfloat threshold; /* for boxes */
  gfloat iou;
  guint top_k; /* for classes */
  GdlBoxFormat box_format;
  GdlBoxUnits box_units;
  GdlBackground background;
  const gchar *outputs[GDL_N_OUTPUT_KINDS]; /* interned names; NULL where the head is to find it */
  guint n_keypoints, keypoint_size;         /* 0 without keypoints */
  GdlLabelsSource labels;
  const GdlClassFilter *classes;
  gfloat lowest_score;         /* that a tracker wants, whatever a class's own threshold is */
  const gchar *embedding;      /* as in @outputs */
  gboolean is_optional;        /* outputs that hold no such tensor are no error */
  const GdlGeometry *geometry; /* of the row's input, for a depth map */
} GdlHeadOptions;

#define GDL_MAX_TOP_K 100

/* From the settings `outputs` and `keypoint-shape`. @text and @metadata, which is the model's, are
 * nullable. */
gboolean gdl_head_options_set_outputs (GdlHeadOptions *options, const gchar *text, GError **error);
gboolean gdl_head_options_set_keypoints (GdlHeadOptions *options, const gchar *text,
                                         GHashTable *metadata, GError **error);

/* The lowest score of a candidate: of one class, which is infinite unless that is kept, and of any.
 */
gfloat gdl_head_options_get_threshold (const GdlHeadOptions *options, gint class_index);
gfloat gdl_head_options_get_lowest_threshold (const GdlHeadOptions *options);

/* Whether rows with these options can be decoded together. */
gboolean gdl_head_options_share_batch (const GdlHeadOptions *a, const GdlHeadOptions *b);

/* One row's classes, boxes, class map or tensor, in tensor pixels. */
typedef struct GdlResults GdlResults;

void gdl_results_free (GdlResults *results);

/* Non-NULL where results were lost to a limit or look wrong: a sentence for the user, in static
 * storage. */
const gchar *gdl_results_get_warning (const GdlResults *results);

/* Adds to @info what the frame of @results has shown. Returns whether that changed them. */
gboolean gdl_results_update_head_info (const GdlResults *results, GdlHeadInfo *info);

/* Counts of boxes, of classes or of a class map's cells. */
typedef struct {
  guint64 n_compared, n_missed;
  gboolean has_wrong_class; /* of a classifier, for which no share may be missed */
} GdlAgreement;

/* How to decode the reference for gdl_results_compare(): with weaker predictions, and none
 * suppressed, since rounding can decide which of two nearly equal ones is reported. */
GdlHeadOptions gdl_head_options_widen (const GdlHeadOptions *options);

/* Adds to @agreement. A box agrees at an IoU of 0.9, and a score within 0.02. @options are those
 * of @results. With @is_strict, an oriented box must all but coincide with the reference's. */
void gdl_results_compare (const GdlResults *results, const GdlResults *reference,
                          const GdlHeadOptions *options, gboolean is_strict,
                          GdlAgreement *agreement);

gboolean gdl_results_are_empty (const GdlResults *results);

typedef struct {
  const GdlResults *results;
  const GdlGeometry *geometry; /* of the input that they came from */
} GdlResultsPart;

typedef struct {
  const GdlLabels *labels;       /* nullable */
  const GstAnalyticsMtd *parent; /* nullable: the buffer's detection whose crop the model saw */
  gfloat iou;                    /* for boxes of different parts */
  gfloat threshold;              /* boxes under it are weak: see meta/weak.h */
  gboolean filters_classes;      /* a classifier's classes under @threshold are left out */
  const GdlClassFilter *classes; /* its thresholds go before @threshold */
  guint top_k;                   /* matters only with @classes */
  guint min_size;

  /* For a tensor. */
  gboolean has_outputs;    /* the model's raw outputs are attached already */
  const gchar *element;    /* nullable; as for gdl_buffer_add_tensors() */
  GdlCopyCounter *counter; /* nullable */
} GdlAttachOptions;

/* Adds results to the GstAnalyticsRelationMeta of @buffer, which is writable. The meta is made even
 * when there are no results, or no parts. Several parts are from one head, for tiles of one picture
 * and perhaps the whole of it, in any order: an object appears once, class maps are joined, and a
 * class gets its best score. With a parent, weak boxes are dropped. A tensor is one part,
 * and goes to the parent or else to the buffer, which then gets no meta for it. */
void gdl_results_attach (const GdlResultsPart *parts, guint n_parts,
                         const GdlAttachOptions *options, GstBuffer *buffer);

/* The head that the outputs belong to for certain, or else GDL_HEAD_NONE. @metadata (nullable) is
 * what the model file says of itself, string to string. Shapes may be dynamic or unknown. */
GdlHead gdl_head_identify (const GdlTensorInfo *outputs, guint n_outputs, guint n_labels,
                           GHashTable *metadata);

/* Refuses, before any frame flows, outputs that cannot be @options' head. What is dynamic or
 * unknown passes, and is checked by gdl_postprocessor_launch(). @width and @height are the input's,
 * or 0.
 * @info (nullable) gets what the shapes tell. */
gboolean gdl_head_check (const GdlHeadOptions *options, const GdlTensorInfo *outputs,
                         guint n_outputs, gint width, gint height, GdlHeadInfo *info,
                         GError **error);

typedef struct {
  const GdlNamedTensor *outputs; /* compact, on the postprocessor's device, ordered on the stream */
  guint n_outputs;
  guint model_rows; /* the batch that the model ran on; where 1, outputs may lack that dimension */
  guint n_rows;     /* how many of those, from the first, to decode */
  const GdlHeadOptions *const *options; /* for each of n_rows */
  gint width, height;                   /* of the model's input */
} GdlHeadBatch;

/* For one thread and one batch at a time. */
typedef struct GdlPostprocessor GdlPostprocessor;

GdlPostprocessor *gdl_postprocessor_new (GdlDevice *device);
void gdl_postprocessor_free (GdlPostprocessor *self);

/* Queues the work on @stream and does not block on the GPU. */
gboolean gdl_postprocessor_launch (GdlPostprocessor *self, GdlStream stream,
                                   const GdlHeadBatch *batch, GError **error);

/* Call it once the launched work has finished. Fails for a class beyond the labels. */
GdlResults *gdl_postprocessor_collect (GdlPostprocessor *self, guint row, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlResults, gdl_results_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlPostprocessor, gdl_postprocessor_free)
