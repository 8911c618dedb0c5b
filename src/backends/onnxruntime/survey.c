/* Skims the protocol buffer of an ONNX file for its operators and the types of its weights.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "survey.h"

#include <onnxruntime_c_api.h>
#include <string.h>

/* Field numbers from onnx.proto. */
enum {
  MODEL_GRAPH = 7,
  MODEL_FUNCTION = 25,
  FUNCTION_NODE = 7,
  GRAPH_NODE = 1,
  GRAPH_INITIALIZER = 5,
  NODE_INPUT = 1,
  NODE_OPERATOR = 4,
  NODE_ATTRIBUTE = 5,
  NODE_DOMAIN = 7,
  ATTRIBUTE_GRAPH = 6,
  TENSOR_DIMENSION = 1,
  TENSOR_TYPE = 2,
};

enum {
  WIRE_VARINT = 0,
  WIRE_64_BITS = 1,
  WIRE_BYTES = 2,
  WIRE_32_BITS = 5,
};

typedef struct {
  const guint8 *data;
  gsize size;
} Bytes;

typedef struct {
  guint64 number;
  guint64 integer; /* of a varint */
  Bytes bytes;     /* of any other field */
} Field;

typedef struct {
  GdlOrtSurvey *survey;
  gdouble half_weights, single_weights;
  gboolean malformed;
} Reader;

static gboolean
read_varint (Bytes *input, guint64 *value)
{
  *value = 0;
  for (guint shift = 0; shift < 64 && input->size > 0; shift += 7) {
    guint8 byte = *input->data++;

    input->size--;
    *value |= (guint64)(byte & 0x7f) << shift;
    if (byte < 0x80)
      return TRUE;
  }
  return FALSE;
}

static gboolean
read_payload (Bytes *input, guint64 wire_type, Field *field)
{
  guint64 size = wire_type == WIRE_64_BITS ? 8 : 4;

  if (wire_type == WIRE_VARINT)
    return read_varint (input, &field->integer);
  if (wire_type == WIRE_BYTES ? !read_varint (input, &size)
                              : wire_type != WIRE_64_BITS && wire_type != WIRE_32_BITS)
    return FALSE;
  if (size > input->size)
    return FALSE;
  field->bytes = (Bytes){input->data, size};
  input->data += size;
  input->size -= size;
  return TRUE;
}

/* Returns FALSE at the end of @message, and where it is malformed. */
static gboolean
next_field (Reader *reader, Bytes *message, Field *field)
{
  guint64 tag;

  if (message->size == 0 || reader->malformed)
    return FALSE;
  *field = (Field){0};
  reader->malformed = !read_varint (message, &tag) || !read_payload (message, tag & 7, field);
  field->number = tag >> 3;
  return !reader->malformed;
}

static const gchar *
find_name (Bytes name, const gchar *const *names)
{
  for (; *names; names++)
    if (name.data && strlen (*names) == name.size && memcmp (*names, name.data, name.size) == 0)
      return *names;
  return NULL;
}

static void
note_operator (GdlOrtSurvey *survey, Bytes name)
{
  static const gchar *const convolutions[] = {"Conv", "ConvTranspose", NULL};
  static const gchar *const sorting[] = {"TopK", "NonMaxSuppression", NULL};
  static const gchar *const quantising[] = {"QuantizeLinear", NULL};
  static const gchar *const varying[] = {
      "NonMaxSuppression", "NonZero", "Compress", "Unique", "Loop", NULL};
  /* A replay would repeat one branch, or one draw of random numbers. */
  static const gchar *const eager[] = {"If",
                                       "Scan",
                                       "Bernoulli",
                                       "Multinomial",
                                       "RandomNormal",
                                       "RandomUniform",
                                       "RandomNormalLike",
                                       "RandomUniformLike",
                                       NULL};

  if (find_name (name, convolutions))
    survey->has_convolutions = TRUE;
  survey->sorts |= find_name (name, sorting) != NULL;
  survey->is_coarse |= find_name (name, quantising) != NULL;
  if (!survey->varying_operator)
    survey->varying_operator = find_name (name, varying);
  if (!survey->eager_operator)
    survey->eager_operator =
        survey->varying_operator ? survey->varying_operator : find_name (name, eager);
}

static gboolean
holds_graph (Reader *reader, Bytes attribute)
{
  for (Field field; next_field (reader, &attribute, &field);)
    if (field.number == ATTRIBUTE_GRAPH)
      return TRUE;
  return FALSE;
}

static void
read_node (Reader *reader, Bytes node)
{
  static const gchar *const convolution[] = {"Conv", NULL};
  static const gchar *const channels_last[] = {"com.ms.internal.nhwc", NULL};
  GdlOrtSurvey *survey = reader->survey;
  Bytes operator_name = {0}, domain = {0};
  guint n_inputs = 0;

  for (Field field; next_field (reader, &node, &field);) {
    if (field.number == NODE_INPUT)
      n_inputs += field.bytes.size > 0;
    else if (field.number == NODE_OPERATOR)
      operator_name = field.bytes;
    else if (field.number == NODE_DOMAIN)
      domain = field.bytes;
    else if (field.number == NODE_ATTRIBUTE && holds_graph (reader, field.bytes))
      survey->fusing_obstacle = "It has a subgraph, whose convolutions are not checked.";
  }
  note_operator (survey, operator_name);
  if (!find_name (operator_name, convolution))
    return;
  if (n_inputs > 2 && !find_name (domain, channels_last))
    survey->fusing_obstacle = "It has a convolution that cannot run channels-last.";
  /* A node is listed after those that it depends on. */
  else if (survey->varying_operator)
    survey->fusing_obstacle = "The shape of a convolution's input can depend on the data.";
}

/* Counts by the dimensions, because the values may be in another file. */
static void
read_weights (Reader *reader, Bytes tensor)
{
  gdouble count = 1;
  guint64 type = 0;

  for (Field field; next_field (reader, &tensor, &field);) {
    if (field.number == TENSOR_TYPE)
      type = field.integer;
    else if (field.number == TENSOR_DIMENSION && !field.bytes.data)
      count *= (gdouble)field.integer;
    else if (field.number == TENSOR_DIMENSION)
      for (guint64 packed; read_varint (&field.bytes, &packed);)
        count *= (gdouble)packed;
  }
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16 ||
      type == ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16)
    reader->half_weights += count;
  else if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT)
    reader->single_weights += count;
}

static void
read_graph (Reader *reader, Bytes graph)
{
  for (Field field; next_field (reader, &graph, &field);) {
    if (field.number == GRAPH_NODE)
      read_node (reader, field.bytes);
    else if (field.number == GRAPH_INITIALIZER)
      read_weights (reader, field.bytes);
  }
}

static void
read_function (Reader *reader, Bytes function)
{
  for (Field field; next_field (reader, &function, &field);)
    if (field.number == FUNCTION_NODE)
      read_node (reader, field.bytes);
}

static gboolean
read_model (Bytes model, GdlOrtSurvey *survey)
{
  Reader reader = {.survey = survey};
  gboolean has_graph = FALSE;

  for (Field field; next_field (&reader, &model, &field);) {
    if (field.number == MODEL_GRAPH) {
      has_graph = TRUE;
      read_graph (&reader, field.bytes);
    } else if (field.number == MODEL_FUNCTION) {
      read_function (&reader, field.bytes);
    }
  }
  survey->n_weights = reader.half_weights + reader.single_weights;
  survey->is_half = reader.half_weights > reader.single_weights;
  survey->is_coarse |= reader.half_weights > 0;
  return has_graph && !reader.malformed;
}

static const gchar *
explain_bad_file (Bytes file)
{
  static const gchar pointer[] = "version https://git-lfs";

  if (file.size == 0)
    return "it is empty. Export or download it again";
  if (file.size >= strlen (pointer) && memcmp (file.data, pointer, strlen (pointer)) == 0)
    return "it is a Git LFS pointer. Fetch the model with `git lfs pull`";
  return "it is cut short, damaged or of another format. Export or download it again";
}

gboolean
gdl_ort_survey (const GdlBackendHost *host, const gchar *path, GdlOrtSurvey *survey, GError **error)
{
  g_autoptr (GError) cause = NULL;
  g_autoptr (GMappedFile) mapping = g_mapped_file_new (path, FALSE, &cause);
  Bytes file;

  if (!mapping) {
    g_set_error (error, host->error_domain, host->error_not_found, "Cannot read the model: %s",
                 cause->message);
    return FALSE;
  }
  file.data = (const guint8 *)g_mapped_file_get_contents (mapping);
  file.size = g_mapped_file_get_length (mapping);
  *survey = (GdlOrtSurvey){0};
  if (read_model (file, survey))
    return TRUE;
  g_set_error (error, host->error_domain, host->error_model, "%s is not an ONNX model: %s.", path,
               explain_bad_file (file));
  return FALSE;
}
