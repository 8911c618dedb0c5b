/* Rewrites a float32 TorchScript module to compute in float16, and to report overflows.
 *
 * The graph has three parts. The body lies between the first learnt layer and the last, and becomes
 * float16. What comes before it, such as position embeddings, and what comes after it, such as box
 * arithmetic, stays float32. The graph does not state types, so the casts look at them as they run.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "runtime.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>
#include <algorithm>
#include <c10/util/ScopeExit.h>
#include <ranges>
#include <set>
#include <torch/csrc/jit/passes/canonicalize_graph_fuser_ops.h>
#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>
#include <torch/csrc/jit/passes/freeze_module.h>
#include <torch/csrc/jit/passes/frozen_conv_folding.h>
#include <torch/csrc/jit/passes/remove_dropout.h>
#include <torch/csrc/jit/passes/remove_mutation.h>
#include <torch/csrc/jit/runtime/custom_operator.h>
#include <torch/csrc/jit/runtime/interpreter.h>

namespace gdl
{
namespace
{

namespace jit = torch::jit;
using Names = std::set<std::string>;

constexpr double FLOAT16_MAX = 65504;

const Names CONVOLUTIONS = {"_convolution", "convolution", "conv1d",
                            "conv2d",       "conv3d",      "conv_transpose2d"};
const Names PRODUCTS = {"linear", "matmul", "mm", "addmm"};

/* With those above, they refuse operands of different types. */
const Names UNMIXED = {"bmm",        "baddbmm",    "einsum", "scaled_dot_product_attention",
                       "layer_norm", "group_norm", "prelu",  "grid_sampler"};

const Names SHAPES = {"size", "dim", "numel", "device"};

/* They can make a finite result of Inf or NaN. */
const Names HIDE_OVERFLOW = {
    "sigmoid",    "tanh",         "hardsigmoid", "hardtanh",   "relu6",   "clamp",   "clip",
    "clamp_max",  "erf",          "atan",        "atan2",      "sign",    "exp",     "rsqrt",
    "min",        "max",          "amin",        "amax",       "minimum", "maximum", "argmin",
    "argmax",     "argsort",      "sort",        "topk",       "lt",      "le",      "gt",
    "ge",         "eq",           "ne",          "reciprocal", "isnan",   "isinf",   "isfinite",
    "nan_to_num", "grid_sampler", "exp2",        "expm1",      "erfc",    "fmin",    "fmax",
    "median",     "special_expit"};

/* They make a number of -Inf. That is the right one where a layer's own sum has overflowed, but not
 * where arithmetic has scaled that sum since. */
const Names ONE_SIDED = {"relu", "elu", "selu", "celu", "softplus", "threshold", "clamp_min"};
const Names SCALING = {"neg", "mul", "div", "sub", "rsub"};

/* Of the run on this thread: a sum for each tensor that is watched. */
thread_local std::vector<at::Tensor> *sums;

c10::IValue
map_tensors (const c10::IValue &value, const std::function<at::Tensor (const at::Tensor &)> &change)
{
  c10::List<at::Tensor> changed;

  if (value.isTensor ())
    return change (value.toTensor ());
  if (!value.isTensorList ())
    return value;
  for (const at::Tensor &tensor : value.toTensorVector ())
    changed.push_back (change (tensor));
  return changed;
}

at::Tensor
narrow (const at::Tensor &tensor)
{
  return tensor.scalar_type () == c10::kFloat ? tensor.to (c10::kHalf) : tensor;
}

at::Tensor
narrow_channels_last (const at::Tensor &tensor)
{
  return tensor.scalar_type () == c10::kFloat && tensor.dim () == 4
             ? tensor.to (c10::kHalf, false, false, c10::MemoryFormat::ChannelsLast)
             : narrow (tensor);
}

/* No number of finite float16 values that fits in memory adds up to float32's limit. */
at::Tensor
watch (const at::Tensor &tensor)
{
  if (tensor.is_floating_point ())
    sums->push_back (tensor.sum (c10::kFloat));
  return tensor;
}

/* Compact, as the rest of the graph has always had it. */
at::Tensor
widen (const at::Tensor &tensor)
{
  return watch (tensor).scalar_type () == c10::kHalf
             ? tensor.to (c10::kFloat, false, false, c10::MemoryFormat::Contiguous)
             : tensor.contiguous ();
}

jit::Operator
make_operator (const std::string &name, at::Tensor (*change) (const at::Tensor &))
{
  auto run = [change] (jit::Stack &stack) { stack.back () = map_tensors (stack.back (), change); };

  return {"gstdlpack::" + name + "(t value) -> t", jit::Operation (run),
          c10::AliasAnalysisKind::CONSERVATIVE};
}

/* Queues one of our operators at the graph's insertion point. */
jit::Value *
insert (const std::string &name, jit::Value *value)
{
  static const jit::RegisterOperators registered ({
      make_operator ("narrow", narrow),
      make_operator ("narrow_channels_last", narrow_channels_last),
      make_operator ("watch", watch),
      make_operator ("widen", widen),
  });
  jit::Graph &graph = *value->owningGraph ();
  jit::Node *node = graph.create (c10::Symbol::fromQualString ("gstdlpack::" + name), {value});

  return graph.insertNode (node)->output ()->setType (value->type ());
}

/* The same for an operation and its form that works in place. */
std::string
name_of (const jit::Node *node)
{
  std::string name = node->kind ().toUnqualString ();

  return name.ends_with ('_') ? name.substr (0, name.size () - 1) : name;
}

bool
holds_tensors (const c10::TypePtr &type)
{
  return type->kind () == c10::TypeKind::TensorType ||
         std::ranges::any_of (type->containedTypes (), holds_tensors);
}

/* Undefined unless @value is a constant of float32 with dimensions. */
at::Tensor
constant_of (const jit::Value *value)
{
  const at::Tensor tensor = tensor_constant (value->node ());

  return tensor.defined () && tensor.scalar_type () == c10::kFloat && tensor.dim () > 0
             ? tensor
             : at::Tensor ();
}

/* Weights of 0, 1, 2 and so on are not learnt: they turn YOLO's distributions into distances. */
bool
is_learnt (const jit::Node *node)
{
  auto is_weight = [] (const jit::Value *input) {
    const at::Tensor tensor = constant_of (input);

    return tensor.defined () &&
           !tensor.flatten ().equal (at::arange (tensor.numel (), tensor.options ()));
  };

  return (CONVOLUTIONS.contains (name_of (node)) || PRODUCTS.contains (name_of (node))) &&
         std::ranges::any_of (node->inputs (), is_weight);
}

/* The inputs of a branch's last node become the outputs of its `if`. */
c10::ArrayRef<jit::Value *>
results_of (jit::Node *node)
{
  jit::Node *owner =
      node->kind () == c10::prim::Return ? node->owningBlock ()->owningNode () : node;

  return owner ? owner->outputs () : c10::ArrayRef<jit::Value *> ();
}

class Conversion
{
public:
  explicit Conversion (jit::Graph &to_convert) : graph (to_convert)
  {
  }

  void run ()
  {
    list_nodes (graph.block ());
    find_body ();
    for (jit::Node *node : nodes)
      check_writes (node);
    for (jit::Node *node : nodes)
      if (body.contains (node) && node->kind () != c10::prim::Return)
        for (jit::Value *output : node->outputs ())
          if (after.contains (output))
            widen_uses (output);
    for (jit::Node *node : nodes)
      if (body.contains (node))
        convert (node);
    /* Frees the float32 weights. Our operators count as having side effects. */
    jit::EliminateDeadCode (graph.block ());
  }

private:
  jit::Graph &graph;
  std::vector<jit::Node *> nodes;       /* as they were before the conversion, in their order */
  std::set<jit::Node *> body;           /* learnt layers, and what lies between them */
  std::set<jit::Value *> after, before; /* tensors that come from a learnt layer, and go to one */

  void list_nodes (jit::Block *block)
  {
    for (jit::Node *node : block->nodes ()) {
      if (!node->blocks ().empty () && node->kind () != c10::prim::If)
        throw Failure ("The module has a loop.");
      for (jit::Block *branch : node->blocks ())
        list_nodes (branch);
      nodes.push_back (node);
    }
    nodes.push_back (block->return_node ());
  }

  static bool has_any (const std::set<jit::Value *> &set, c10::ArrayRef<jit::Value *> values)
  {
    return std::ranges::any_of (values, [&] (jit::Value *value) { return set.contains (value); });
  }

  /* Sizes carry no precision, so they do not count. */
  static void add_tensors (std::set<jit::Value *> &set, c10::ArrayRef<jit::Value *> values)
  {
    for (jit::Value *value : values)
      if (holds_tensors (value->type ()))
        set.insert (value);
  }

  void find_body ()
  {
    for (jit::Node *node : nodes) {
      if (is_learnt (node))
        body.insert (node);
      if (body.contains (node) || has_any (after, node->inputs ()))
        add_tensors (after, results_of (node));
    }
    if (body.empty ())
      throw Failure ("The module has no convolution or linear layer of float32.");
    for (jit::Node *node : nodes | std::views::reverse) {
      if (!body.contains (node) && !has_any (before, results_of (node)))
        continue;
      add_tensors (before, node->inputs ());
      if (has_any (after, results_of (node)))
        body.insert (node);
    }
  }

  /* Whether @value, or what it is a view of, goes to a learnt layer. */
  bool shares_with_body (jit::Value *value) const
  {
    jit::Node *node = value->node ();
    const c10::FunctionSchema *schema = node->maybeSchema ();
    const bool is_view = node->kind () == c10::prim::ListUnpack ||
                         node->kind () == c10::prim::ConstantChunk ||
                         (schema && !schema->arguments ().empty () &&
                          schema->arguments ()[0].alias_info () != nullptr);

    return before.contains (value) || (is_view && shares_with_body (node->input (0)));
  }

  /* A cast is a copy, which a write through another view would miss. */
  void check_writes (jit::Node *node) const
  {
    const c10::FunctionSchema *schema = node->maybeSchema ();

    if (schema && schema->is_mutable () && has_any (after, node->inputs ()) &&
        (body.contains (node) || shares_with_body (node->input (0))))
      throw Failure ("The module changes its features in place between its layers, with " +
                     name_of (node) + ".");
  }

  static bool is_silu (const jit::Node *node)
  {
    return name_of (node) == "sigmoid" &&
           std::ranges::all_of (node->output ()->uses (), [&] (auto use) {
             return name_of (use.user) == "mul" &&
                    use.user->input (1 - use.offset) == node->input (0);
           });
  }

  /* Also with a bias added afterwards. */
  static bool is_scaled (const jit::Value *value)
  {
    const jit::Node *node = value->node ();

    return SCALING.contains (name_of (node)) ||
           (name_of (node) == "add" && SCALING.contains (name_of (node->input (0)->node ())));
  }

  static bool can_hide_overflow (const jit::Node *node, gsize input)
  {
    if (node->kind () == c10::aten::to && node->schema ().argumentIndexWithName ("dtype")) {
      const std::optional<c10::IValue> dtype = node->get (c10::attr::dtype);

      return dtype && dtype->isInt () && !c10::isFloatingType (dtype->toScalarType ());
    }
    if (ONE_SIDED.contains (name_of (node)))
      return is_scaled (node->input (input));
    if (name_of (node) == "pow") {
      const std::optional<c10::IValue> exponent = jit::toIValue (node->input (1));

      return !exponent || !exponent->isScalar () || exponent->toScalar ().toDouble () <= 0;
    }
    return name_of (node) == "div" ? input == 1
                                   : HIDE_OVERFLOW.contains (name_of (node)) && !is_silu (node);
  }

  void convert (jit::Node *node)
  {
    const std::string name = name_of (node);
    const bool is_convolution = CONVOLUTIONS.contains (name);
    const bool is_unmixed = is_convolution || PRODUCTS.contains (name) || UNMIXED.contains (name);
    jit::WithInsertPoint here (node);

    /* It takes both types at once, and variances can lie outside float16's range. */
    if (name == "batch_norm")
      return;
    for (gsize i = 0; i < node->inputs ().size (); i++) {
      jit::Value *input = node->input (i);
      const at::Tensor constant = constant_of (input);

      if (after.contains (input) && can_hide_overflow (node, i))
        insert ("watch", input);
      if (constant.defined ()) {
        if (is_unmixed || constant.abs ().le (FLOAT16_MAX).all ().item<bool> ())
          node->replaceInput (i,
                              graph.insertConstant (is_convolution ? narrow_channels_last (constant)
                                                                   : narrow (constant)));
      } else if (holds_tensors (input->type ()) && (is_unmixed || !after.contains (input))) {
        node->replaceInput (i, insert (is_convolution ? "narrow_channels_last" : "narrow", input));
      }
    }
    /* Not every view can be had of channels-last. */
    if (node->kind () == c10::aten::view && node->input (1)->type ()->cast<c10::ListType> ())
      node->replaceWithNewSymbol (c10::aten::reshape);
  }

  /* All that comes after the body shares one copy, which it may write to. */
  void widen_uses (jit::Value *value)
  {
    const bool can_widen = value->type ()->isSubtypeOf (*c10::OptionalType::ofTensor ()) ||
                           value->type ()->isSubtypeOf (*c10::ListType::ofTensors ());
    jit::Value *widened = nullptr;

    for (const jit::Use &use : jit::use_list (value->uses ())) {
      if (body.contains (use.user) || SHAPES.contains (name_of (use.user)))
        continue;
      if (!can_widen)
        throw Failure ("The module passes on its features in a " + value->type ()->str () + ".");
      if (!widened) {
        jit::WithInsertPoint here (value->node ()->next ());

        widened = insert ("widen", value);
      }
      use.user->replaceInput (use.offset, widened);
    }
  }
};

/* The first argument is the module, and those after the picture have their defaults. */
void
keep_only_picture (jit::Graph &graph, const c10::FunctionSchema &schema)
{
  jit::WithInsertPoint here (*graph.nodes ().begin ());

  for (gsize i = graph.inputs ().size () - 1; i > 1; i--) {
    const std::optional<c10::IValue> &usual = schema.arguments ().at (i).default_value ();

    if (!usual)
      throw Failure ("The module has several inputs.");
    graph.inputs ()[i]->replaceAllUsesWith (graph.insertConstant (*usual));
    graph.eraseInput (i);
  }
  if (graph.inputs ()[0]->hasUses ())
    throw Failure ("The module has attributes that cannot be frozen.");
  graph.eraseInput (0);
}

/* A trace has Python's numbers as tensors, which loading moves to the device. Arithmetic on sizes
 * would then have to wait for the device, and could not be captured. */
void
keep_numbers_on_host (jit::Graph &graph)
{
  for (jit::Node *node : graph.nodes ())
    if (const at::Tensor number = tensor_constant (node);
        number.defined () && number.dim () == 0 &&
        (number.scalar_type () == c10::kLong || number.scalar_type () == c10::kDouble))
      node->t_ (c10::attr::value, number.cpu ());
}

class Float16Script : public Network
{
public:
  explicit Float16Script (const jit::Module &module) : code (rewrite (module), "forward")
  {
  }

  /* Without the graph executor, which would stop to compile kernels for each new batch size. */
  Outputs forward (const Inputs &tensors) override
  {
    std::vector<at::Tensor> watched;
    jit::Stack stack (tensors.begin (), tensors.end ());
    Outputs named;

    sums = &watched;
    auto reset = c10::make_scope_exit ([] { sums = nullptr; });
    jit::InterpreterState (code).run (stack);
    flatten (stack.back (), "output", named);
    named.push_back ({"peaks", at::stack (watched)});
    return named;
  }

private:
  jit::Code code;

  static std::shared_ptr<jit::Graph> rewrite (const jit::Module &module)
  {
    const at::NoGradGuard no_gradients;
    const jit::Module frozen = jit::freeze_module (module);
    std::shared_ptr<jit::Graph> graph = frozen.get_method ("forward").graph ()->copy ();

    keep_only_picture (*graph, module.get_method ("forward").function ().getSchema ());
    /* As the executor does. Otherwise a traced Python number can make a result float64. */
    jit::CanonicalizeOps (graph);
    jit::ConstantPropagation (graph);
    jit::removeDropout (graph);
    jit::RemoveListMutation (graph);
    jit::RemoveTensorMutation (graph);
    jit::FoldFrozenConvBatchnorm (graph);
    while (jit::FoldFrozenConvMulOrDiv (graph) || jit::FoldFrozenConvAddOrSub (graph))
      continue;
    keep_numbers_on_host (*graph);
    Conversion (*graph).run ();
    return graph;
  }
};

} // namespace

at::Tensor
tensor_constant (const jit::Node *node)
{
  return node->kind () == c10::prim::Constant && node->hasAttribute (c10::attr::value) &&
                 node->kindOf (c10::attr::value) == jit::AttributeKind::t
             ? node->t (c10::attr::value)
             : at::Tensor ();
}

std::unique_ptr<Network>
convert_to_float16 (const torch::jit::Module &module)
{
  return std::make_unique<Float16Script> (module);
}

} // namespace gdl
