/* Which steps of a float32 model can run in float16, and what is known of each tensor.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "graph.h"

#define GDL_ONNX_FLOAT16_MAX 65504.0

/* Operators whose results are values of their inputs, or means of them. */
#define GDL_ONNX_MOVES                                                                          \
  "Cast Concat DepthToSpace Dropout Expand Flatten Gather GatherElements Identity Pad Reshape " \
  "Slice SpaceToDepth Split Squeeze Tile Transpose Unsqueeze Where"
#define GDL_ONNX_POOLS "AveragePool GlobalAveragePool GlobalMaxPool MaxPool Resize Upsample"
#define GDL_ONNX_LAYERS "Conv ConvTranspose Einsum Gemm MatMul"

typedef struct {
  gint type;         /* in the model as it is; 0 where unknown */
  gboolean varies;   /* with the picture's values */
  gboolean is_half;  /* its producer can run in float16 */
  gboolean is_large; /* it must not be rounded to float16 */
  gboolean is_inner; /* a learnt layer depends on it, or makes it */
  gdouble magnitude; /* of a float32 constant: the largest */
  gchar *half_name;  /* of its float16 form, once the model has one */
} GdlOnnxFacts;

typedef struct {
  GdlOnnx *model;
  GHashTable *facts;
} GdlOnnxSteps;

/* The tensors that @large (nullable) names stay in float32, and so do the steps that read them. The
 * model must be tidy, and outlive the result. */
GdlOnnxSteps *gdl_onnx_steps_new (GdlOnnx *model, const gchar *const *large);
void gdl_onnx_steps_free (GdlOnnxSteps *steps);

/* Never NULL. */
GdlOnnxFacts *gdl_onnx_facts (const GdlOnnxSteps *steps, const gchar *name);
gboolean gdl_onnx_runs_in_half (const GdlOnnxSteps *steps, const GdlOnnxNode *node);

/* Whether that input has the type of the node's result, unlike an index, a shape or a scale. */
gboolean gdl_onnx_is_operand (const GdlOnnxNode *node, gsize index);

/* Whether @node is a convolution or a product that only weighs the bins of a Softmax, as the box
 * decoders of YOLO and its kin do. */
gboolean gdl_onnx_is_expectation (const GdlOnnx *model, const GdlOnnxNode *node);

/* The tensors whose peaks are measured, in order: the results of float16 steps that can grow, and
 * those that are rounded to float16. */
GStrv gdl_onnx_steps_measured (const GdlOnnxSteps *steps);

G_DEFINE_AUTOPTR_CLEANUP_FUNC (GdlOnnxSteps, gdl_onnx_steps_free)

/* overflow.c */

/* Names of tensors, which belong to the model. While these are all finite, no Inf or NaN has
 * changed an output. */
GPtrArray *gdl_onnx_watched_tensors (const GdlOnnxSteps *steps);
