/* Reads and checks what a package says about its inputs and outputs. Needs no PyTorch.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "signature.h"

#include <json-glib/json-glib.h>
#include <map>

namespace gdl
{
namespace
{

using Groups = std::vector<std::string>;

/* For each match, the whole of it and then its groups. */
std::vector<Groups>
find_all (const char *pattern, const std::string &text)
{
  g_autoptr (GRegex) regex = g_regex_new (pattern, G_REGEX_RAW, GRegexMatchFlags (0), nullptr);
  g_autoptr (GMatchInfo) match = nullptr;
  std::vector<Groups> found;

  g_regex_match (regex, text.c_str (), GRegexMatchFlags (0), &match);
  for (; g_match_info_matches (match); g_match_info_next (match, nullptr)) {
    Groups &groups = found.emplace_back ();

    for (gint i = 0; i <= g_regex_get_capture_count (regex); i++) {
      g_autofree gchar *group = g_match_info_fetch (match, i);
      groups.emplace_back (group ? group : "");
    }
  }
  return found;
}

gint64
number (const std::string &digits)
{
  return g_ascii_strtoll (digits.c_str (), nullptr, 10);
}

DLDataType
dtype_named (const std::string &name)
{
  for (guint8 code : {kDLFloat, kDLBfloat, kDLUInt, kDLInt, kDLBool, kDLComplex})
    for (guint8 bits : {8, 16, 32, 64, 128})
      if (g_strcmp0 (gdl_dtype_name ({code, bits, 1}), name.c_str ()) == 0)
        return {code, bits, 1};
  throw Failure ("The package has a tensor of type " + name + ", which is not supported.");
}

std::string
to_string (const Declaration &declared)
{
  std::string sizes;

  for (const Extent &extent : declared.shape) {
    sizes += (sizes.empty () ? "" : ",") + std::to_string (extent.min);
    if (extent.max != extent.min)
      sizes += ".." + (extent.max == G_MAXINT64 ? "" : std::to_string (extent.max));
  }
  return declared.dtype + " [" + sizes + "]";
}

/* @strides holds those that are constant; the others lie outside a dynamic dimension. */
void
require_compact (const Declaration &input, const std::map<gsize, gint64> &strides)
{
  gint64 step = 1; /* 0 once it is dynamic */

  for (gsize axis = input.shape.size (); axis-- > 0;) {
    const Extent &extent = input.shape[axis];
    auto stride = strides.find (axis);

    if (extent.max != 1 && (stride == strides.end () ? 0 : stride->second) != step)
      throw Failure ("The package was compiled for a strided input, such as a channels-last one. "
                     "Export it with a contiguous example, and permute inside the model.");
    step = extent.min == extent.max ? step * extent.max : 0;
  }
}

Declaration
input_of_wrapper (gsize index, const std::string &dtype, const std::string &checks)
{
  Declaration input = {"input" + (index ? std::to_string (index) : ""), dtype, {}};
  std::map<gsize, gint64> strides;
  auto axis = [&] (const std::string &digit) -> Extent & {
    input.shape.resize (MAX (input.shape.size (), gsize (number (digit)) + 1));
    return input.shape[number (digit)];
  };

  for (const Groups &check : find_all (R"(if \((\d+) != \w+_size\[(\d)\]\))", checks))
    axis (check[2]) = {number (check[1]), number (check[1])};
  for (const Groups &check : find_all (R"(if \(\w+_size\[(\d)\] > (\d+)\))", checks))
    axis (check[1]).max = number (check[2]);
  /* PyTorch traces every dynamic size as at least 2, also where it allows 1. */
  for (const Groups &check : find_all (R"(if \(\w+_size\[(\d)\] < (\d+)\))", checks))
    axis (check[1]).min = number (check[2]) <= 2 ? 1 : number (check[2]);
  for (const Groups &check : find_all (R"(if \((\d+) != \w+_stride\[(\d)\]\))", checks)) {
    axis (check[2]);
    strides[number (check[2])] = number (check[1]);
  }
  require_compact (input, strides);
  return input;
}

/* The setting that would make @given fit; NULL where it does. */
const char *
remedy_for (const Declaration &declared, const DLTensor &given)
{
  if (g_strcmp0 (gdl_dtype_name (given.dtype), declared.dtype.c_str ()) != 0)
    return "dtype";
  if (gsize (given.ndim) != declared.shape.size ())
    return "the input's shape";
  for (gint axis = given.ndim - 1; axis >= 0; axis--)
    if (given.shape[axis] < declared.shape[axis].min ||
        given.shape[axis] > declared.shape[axis].max)
      return axis == 0 ? "max-batch" : "width, height and layout";
  return nullptr;
}

} // namespace

GdlTensorInfo
Declaration::info () const
{
  GdlTensorInfo info = {g_intern_string (name.c_str ()), dtype_named (dtype), 0, {}};

  if (shape.size () > GDL_MAX_DIMS)
    throw Failure ("`" + name + "` has more than " G_STRINGIFY (GDL_MAX_DIMS) " dimensions.");
  for (const Extent &extent : shape)
    info.shape[info.ndim++] = extent.min == extent.max ? extent.max : -1;
  return info;
}

Signature
parse_signature (const std::string &text)
{
  g_auto (GStrv) items = g_strsplit (text.c_str (), ";", -1);
  Signature signature;

  for (gchar **item = items; *item; item++) {
    auto parts = find_all (R"(^(.+):(\w+)\[((\d+(?:\.\.\d*)?)(?:,(?4))*)?\]$)", *item);

    if (parts.empty ())
      throw Failure ("The package's metadata declares `" + std::string (*item) +
                         "`. The form is image:float16[1..32,3,224,224].",
                     Failure::INVALID);
    Declaration declared = {parts[0][1], parts[0][2], {}};
    for (const Groups &size : find_all (R"((\d+)(\.\.)?(\d*))", parts[0][3])) {
      const std::string &max = size[2].empty () ? size[1] : size[3];
      declared.shape.push_back ({number (size[1]), max.empty () ? G_MAXINT64 : number (max)});
    }
    signature.push_back (declared);
  }
  return signature;
}

Signature
signature_of_wrapper (const std::string &source)
{
  Signature signature;

  for (const Groups &function : find_all (R"((?s)static void check_input_\d+\(.*?\n\})", source)) {
    auto dtype = find_all (R"(_expected_dtype = aoti_torch_dtype_(\w+)\()", function[0]);

    if (dtype.empty ())
      return {};
    signature.push_back (input_of_wrapper (signature.size (), dtype[0][1], function[0]));
  }
  return signature;
}

void
check_inputs (const Signature &signature, DLManagedTensorVersioned *const *inputs, guint count)
{
  if (count != signature.size ())
    throw Failure ("The model takes " + std::to_string (signature.size ()) +
                       " inputs, and was given " + std::to_string (count) + ". Set `inputs`.",
                   Failure::INVALID);
  for (guint i = 0; i < count; i++) {
    if (const char *remedy = remedy_for (signature[i], inputs[i]->dl_tensor)) {
      GdlTensorInfo info = gdl_tensor_info_of (nullptr, &inputs[i]->dl_tensor);
      g_autofree gchar *given = gdl_tensor_info_to_string (&info);

      throw Failure ("The model was exported for `" + signature[i].name + "` as " +
                         to_string (signature[i]) + ", and was given " + given + ". Set " + remedy +
                         " to match, or export the model again.",
                     Failure::INVALID);
    }
  }
}

std::vector<std::string>
keys_of_tree_spec (const std::string &json)
{
  g_autoptr (JsonNode) spec = json_from_string (json.c_str (), nullptr);
  std::vector<std::string> keys;

  if (!spec)
    return keys;
  /* The spec is [version, node], and a dict's context is its list of keys, as JSON again. */
  g_autoptr (JsonReader) node = json_reader_new (spec);
  json_reader_read_element (node, 1);
  json_reader_read_member (node, "context");
  const gchar *context = json_reader_get_string_value (node);
  g_autoptr (JsonNode) list = context ? json_from_string (context, nullptr) : nullptr;

  if (!list || !JSON_NODE_HOLDS_ARRAY (list))
    return keys;
  for (guint i = 0; i < json_array_get_length (json_node_get_array (list)); i++) {
    JsonNode *key = json_array_get_element (json_node_get_array (list), i);

    if (json_node_get_value_type (key) != G_TYPE_STRING)
      return {};
    keys.emplace_back (json_node_get_string (key));
  }
  return keys;
}

} // namespace gdl
