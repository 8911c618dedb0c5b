/* Looks through an ONNX file for its operators and the types of its weights.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "summary.h"

#include "graph.h"

#define VARYING "NonMaxSuppression NonZero Compress Unique Loop"

/* A replay would repeat one branch, or one draw of random numbers. */
#define EAGER \
  "If Scan Bernoulli Multinomial RandomNormal RandomUniform RandomNormalLike RandomUniformLike"

#define QUANTISED                                                                             \
  "ConvInteger DequantizeLinear DynamicQuantizeLinear MatMulInteger MatMulNBits QLinearConv " \
  "QLinearMatMul QuantizeLinear"

/* Leaves room for what a rewrite adds, below the 2 GB of a protocol buffer. */
#define MOST_BYTES_TO_REWRITE 2e9

typedef struct {
  GdlOrtSummary *summary;
  const gchar *path;
  gdouble weights[GDL_ONNX_N_TYPES]; /* by type */
  gdouble bytes;
  GPtrArray *files;
} Reader;

/* Counts by the dimensions, because the values may be in another file. */
static void
read_weights (Reader *reader, const GdlOnnxTensor *tensor)
{
  g_autofree gchar *file = gdl_onnx_external_file (tensor, reader->path);
  gdouble count = 1;

  for (gsize i = 0; i < tensor->n_dims; i++)
    count *= (gdouble)tensor->dims[i];
  if ((guint)tensor->data_type < G_N_ELEMENTS (reader->weights))
    reader->weights[tensor->data_type] += count;
  reader->bytes += count * (gdouble)gdl_onnx_type_size (tensor->data_type);
  if (file && !g_ptr_array_find_with_equal_func (reader->files, file, g_str_equal, NULL))
    g_ptr_array_add (reader->files, g_steal_pointer (&file));
}

static void
note_operator (GdlOrtSummary *summary, const GdlOnnxNode *node)
{
  summary->has_convolutions |= gdl_onnx_is (node, "Conv ConvTranspose");
  summary->has_layers |= gdl_onnx_is (node, "Conv ConvTranspose Gemm MatMul");
  summary->reads_shapes |= gdl_onnx_is (node, "Shape");
  summary->sorts |= gdl_onnx_is (node, "TopK NonMaxSuppression");
  summary->is_coarse |= gdl_onnx_is (node, "QuantizeLinear");
  summary->is_quantised |= gdl_onnx_is (node, QUANTISED);
  summary->has_varying_shapes |= gdl_onnx_is (node, VARYING);
  summary->is_eager |= gdl_onnx_is (node, VARYING " " EAGER);
}

static void
read_node (Reader *reader, const GdlOnnxNode *node)
{
  GdlOrtSummary *summary = reader->summary;
  /* The runtime has operators of these names in domains of its own. */
  const GdlOnnxNode plain = {.op_type = node->op_type};
  guint n_inputs = 0;

  for (gsize i = 0; i < node->n_attribute; i++) {
    if (node->attribute[i]->g) {
      summary->fusing_obstacle = "It has a subgraph, whose convolutions are not checked.";
      summary->is_rewritable = FALSE;
    }
    if (node->attribute[i]->t)
      read_weights (reader, node->attribute[i]->t);
  }
  note_operator (summary, &plain);
  if (!gdl_onnx_is (&plain, "Conv"))
    return;
  for (gsize i = 0; i < node->n_input; i++)
    n_inputs += *node->input[i] != '\0';
  if (n_inputs > 2 && g_strcmp0 (node->domain, "com.ms.internal.nhwc") != 0)
    summary->fusing_obstacle = "It has a convolution that cannot run channels-last.";
  /* A node is listed after those that it depends on. */
  else if (summary->has_varying_shapes)
    summary->fusing_obstacle = "The shape of a convolution's input can depend on the data.";
}

static void
read_model (Reader *reader, const GdlOnnx *model)
{
  GdlOrtSummary *summary = reader->summary;
  const gdouble *weights = reader->weights;
  gdouble half;

  summary->is_rewritable = model->proto->n_functions == 0 &&
                           model->graph->n_sparse_initializer == 0 && model->opset >= 7;
  for (gsize i = 0; i < model->graph->n_node; i++)
    read_node (reader, model->graph->node[i]);
  for (gsize i = 0; i < model->proto->n_functions; i++)
    for (gsize j = 0; j < model->proto->functions[i]->n_node; j++)
      read_node (reader, model->proto->functions[i]->node[j]);
  for (gsize i = 0; i < model->graph->n_initializer; i++)
    read_weights (reader, model->graph->initializer[i]);

  half = weights[GDL_ONNX_TYPE (FLOAT16)] + weights[GDL_ONNX_TYPE (BFLOAT16)];
  summary->n_weights = half + weights[GDL_ONNX_TYPE (FLOAT)];
  summary->is_half = half > weights[GDL_ONNX_TYPE (FLOAT)];
  summary->is_coarse |= half > 0;
  summary->is_rewritable &=
      reader->bytes < MOST_BYTES_TO_REWRITE && !summary->is_eager && !summary->is_quantised;
  if (summary->is_quantised)
    summary->precision = NULL;
  else if (weights[GDL_ONNX_TYPE (DOUBLE)] > summary->n_weights)
    summary->precision = "float64";
  else if (summary->is_half)
    summary->precision = weights[GDL_ONNX_TYPE (FLOAT16)] > half / 2 ? "float16" : "bfloat16";
  else if (summary->n_weights > 0)
    summary->precision = "float32";
}

gboolean
gdl_ort_summarise (const GdlBackendHost *host, const gchar *path, GdlOrtSummary *summary,
                   GStrv *files, GError **error)
{
  g_autoptr (GdlOnnx) model = gdl_onnx_read (host, path, error);
  g_autoptr (GPtrArray) paths = g_ptr_array_new_with_free_func (g_free);
  Reader reader = {.summary = summary, .path = path, .files = paths};

  if (!model)
    return FALSE;
  *summary = (GdlOrtSummary){0};
  g_ptr_array_add (paths, g_strdup (path));
  read_model (&reader, model);
  g_ptr_array_add (paths, NULL);
  if (files)
    *files = (GStrv)g_ptr_array_steal (paths, NULL);
  return TRUE;
}
