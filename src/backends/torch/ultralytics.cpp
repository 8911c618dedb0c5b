/* The metadata in Ultralytics' TorchScript files, and the input that they were traced for.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "runtime.h"

#include <json-glib/json-glib.h>
#include <torch/csrc/jit/api/module.h>

namespace gdl
{
namespace
{

/* As the ONNX export has it, but for lists and dicts, which stay JSON. */
std::string
text_of (JsonNode *node)
{
  if (json_node_get_value_type (node) == G_TYPE_STRING)
    return json_node_get_string (node);
  if (json_node_get_value_type (node) == G_TYPE_BOOLEAN)
    return json_node_get_boolean (node) ? "True" : "False";

  g_autofree gchar *text = json_to_string (node, FALSE);
  return text;
}

/* The number or flag at a JSONPath; 0 where there is none. */
gint64
number_at (JsonNode *root, const char *path)
{
  g_autoptr (JsonNode) found = json_path_query (path, root, nullptr);
  JsonArray *matches = found ? json_node_get_array (found) : nullptr;
  JsonNode *node = matches && json_array_get_length (matches) == 1
                       ? json_array_get_element (matches, 0)
                       : nullptr;

  return node && JSON_NODE_HOLDS_VALUE (node) ? json_node_get_int (node) : 0;
}

/* Older files do not state their head, but each module keeps its class's name. */
std::string
find_head (const torch::jit::Module &module)
{
  std::string head;

  for (const torch::jit::Module &part : module.modules ())
    for (const char *name : {"Detect", "Segment", "Classify", "RTDETRDecoder"})
      if (part.type ()->name () && part.type ()->name ()->name () == name)
        head = name;
  return head;
}

std::string
find_dtype (const torch::jit::Module &module)
{
  for (const at::Tensor &weights : module.parameters ())
    if (weights.is_floating_point ())
      return weights.scalar_type () == c10::kHalf ? "float16" : "float32";
  return "float32";
}

/* A trace fixes every size, unless it was made with dynamic=True. Then the NMS is still a loop that
 * was unrolled for the batch. YOLOv5 states the whole shape. */
std::vector<Extent>
read_shape (JsonNode *root)
{
  const bool is_dynamic = number_at (root, "$.args.dynamic");
  const char *const paths[][2] = {{"$.batch", "$.shape[0]"},
                                  {"$.channels", "$.shape[1]"},
                                  {"$.imgsz[0]", "$.shape[2]"},
                                  {"$.imgsz[1]", "$.shape[3]"}};
  const gint64 usual[] = {1, 3, 0, 0};
  std::vector<Extent> shape;

  for (gsize axis = 0; axis < 4; axis++) {
    const gint64 stated = MAX (number_at (root, paths[axis][0]), number_at (root, paths[axis][1]));
    const gint64 size = stated > 0 ? stated : usual[axis];

    if (size == 0 || (is_dynamic && axis != 1))
      shape.push_back ({1, axis == 0 && number_at (root, "$.args.nms") ? size : G_MAXINT64});
    else
      shape.push_back ({size, size});
  }
  return shape;
}

} // namespace

void
read_ultralytics_config (const std::string &config, const torch::jit::Module &module,
                         Network &network)
{
  g_autoptr (JsonNode) root = json_from_string (config.c_str (), nullptr);
  JsonObject *fields =
      root && JSON_NODE_HOLDS_OBJECT (root) ? json_node_get_object (root) : nullptr;
  JsonObjectIter iter;
  const gchar *key;
  JsonNode *value;

  if (!fields || !json_object_has_member (fields, "names") ||
      !json_object_has_member (fields, "stride"))
    return;
  json_object_iter_init (&iter, fields);
  while (json_object_iter_next (&iter, &key, &value))
    network.metadata[key] = text_of (value);
  if (std::string head = find_head (module); !head.empty ())
    network.metadata.try_emplace ("head", head);
  network.inputs = {{"images", find_dtype (module), read_shape (root)}};
  /* Apart from the NMS, its layers take the batch's size from their input. */
  if (network.inputs[0].shape[0].max < G_MAXINT64 && !number_at (root, "$.args.nms"))
    network.possible_changes |= GDL_CHANGE_BATCH;
}

} // namespace gdl
