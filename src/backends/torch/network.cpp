/* Tells PyTorch's kinds of file apart, and loads AOTInductor packages and TorchScript.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "capability.h"
#include "runtime.h"

#include <algorithm>
#include <caffe2/serialize/inline_container.h>
#include <map>
#include <ranges>
#include <sys/utsname.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/serialization/import.h>

namespace gdl
{
namespace
{

using Archive = caffe2::serialize::PyTorchStreamReader;
using Loader = torch::inductor::AOTIModelPackageLoader;

const std::string PACKAGE_FOLDER = "data/aotinductor/";

class Package : public Network
{
public:
  Package (const std::string &path, Archive &archive, c10::Device device, int capability)
  {
    format = "AOTInductor";
    metadata = Loader::load_metadata_from_package (path, "model");
    check_hardware (device);
    if (device.is_cuda ())
      check_gpu (archive, capability);
    read_signatures (archive);
    /* The single-threaded form records no events, so it can be captured in a graph. */
    loader = std::make_unique<Loader> (path, "model", true, 1, device.index ());
    if (outputs.empty ())
      names = keys_of_tree_spec (loader->get_call_spec ().at (1));
    for (const Declaration &output : outputs)
      names.push_back (output.name);
  }

  Outputs forward (const Inputs &tensors) override
  {
    std::vector<at::Tensor> results = loader->run (tensors);
    Outputs named;

    for (gsize i = 0; i < results.size (); i++)
      named.push_back ({names.size () == results.size () ? names[i] : "output", results[i]});
    return named;
  }

private:
  std::unique_ptr<Loader> loader;
  std::vector<std::string> names;

  std::string stated (const std::string &key) const
  {
    auto found = metadata.find (key);
    return found == metadata.end () ? "" : found->second;
  }

  void check_hardware (c10::Device device) const
  {
    std::string target = stated ("AOTI_DEVICE_KEY");
    std::string ours = device.is_cuda () ? "cuda" : "cpu";

    if (target != ours)
      throw Failure ("The package was compiled for " + target + ", and cannot run on " + ours +
                     ". Set device=" + target + ", or export the model again with --device " +
                     ours + ".");
    if (utsname host; uname (&host) == 0 && !stated ("AOTI_MACHINE").empty () &&
                      stated ("AOTI_MACHINE") != host.machine)
      throw Failure ("The package was compiled for " + stated ("AOTI_MACHINE") +
                     ", and this machine is " + host.machine +
                     ". Export the model again on this machine.");
#ifdef __x86_64__
    if (stated ("AOTI_CPU_ISA").find ("AVX512") != std::string::npos &&
        !__builtin_cpu_supports ("avx512f"))
      throw Failure ("The package was compiled for a processor with AVX-512, which this one lacks. "
                     "Export the model again on this machine.");
#endif
  }

  void check_gpu (Archive &archive, int capability) const
  {
    /* A package of an older PyTorch does not say. */
    const int target = g_ascii_strtoll (stated ("AOTI_COMPUTE_CAPABILITY").c_str (), nullptr, 10);
    const bool has_ptx = std::ranges::any_of (
        archive.getAllRecords (), [] (auto &record) { return record.ends_with (".fatbin"); });

    if (target > 0 && !gdl_kernels_run_on (target, has_ptx, capability))
      throw Failure (c10::str ("The package was compiled for a GPU of compute capability ",
                               target / 10, ".", target % 10, ", and this one has ",
                               capability / 10, ".", capability % 10,
                               ". Export the model again on this GPU."));
  }

  void read_signatures (Archive &archive)
  {
    inputs = parse_signature (stated ("gst-dlpack.inputs"));
    outputs = parse_signature (stated ("gst-dlpack.outputs"));
    for (const std::string &record : archive.getAllRecords ()) {
      if (inputs.empty () && record.starts_with (PACKAGE_FOLDER + "model/") &&
          record.ends_with (".wrapper.cpp")) {
        auto [data, size] = archive.getRecord (record);
        inputs = signature_of_wrapper ({static_cast<const char *> (data.get ()), size});
      }
    }
    if (inputs.empty ())
      throw Failure ("The package does not say which inputs it was compiled for, and others would "
                     "give wrong results. Export it with scripts/export-torch, or with the "
                     "metadata gst-dlpack.inputs, such as image:float16[1..32,3,224,224].");
  }
};

class Script : public Network
{
public:
  Script (const std::string &path, c10::Device device)
  {
    torch::jit::ExtraFilesMap extra = {{"config.txt", ""}};

    module = load (path, device, extra);
    read_ultralytics_config (extra["config.txt"], module, *this);
    format = "TorchScript";
    settling_runs = 3; /* the executor profiles, then optimises */
    if (!module.find_method ("forward"))
      throw Failure ("The TorchScript module has no `forward` method. Give it one.");
    /* A frozen module has lost the flag. */
    if (module.hasattr ("training"))
      module.eval ();

    std::shared_ptr<torch::jit::Graph> graph = module.get_method ("forward").graph ()->copy ();
    torch::jit::Inline (*graph);
    read_precision (*graph);
    assume_evaluation (graph->block ());
    torch::jit::ConstantPropagationImmutableTypes (graph);
    has_host_state = has_node (graph->block (), sets_attribute);
    needs_batch_check = !has_host_state && !has_node (graph->block (), writes_to_attribute);
    sorts = has_node (graph->block (), sorts_values);
    if (needs_batch_check && g_strcmp0 (precision, "float32") == 0 && !is_coarse)
      possible_changes |= GDL_CHANGE_FLOAT16;
    if (!needs_batch_check)
      possible_changes = 0;
  }

  void prepare (GdlChanges changes)
  {
    if (changes & ~std::exchange (possible_changes, 0))
      throw Failure ("The module cannot be changed in that way.");
    if (changes & GDL_CHANGE_BATCH)
      inputs[0].shape[0] = {1, G_MAXINT64};
    if (changes & GDL_CHANGE_FLOAT16) {
      converted = convert_to_float16 (std::exchange (module, {}));
      precision = "float16";
      is_coarse = has_peaks = true;
      settling_runs = 1;
    }
  }

  Outputs forward (const Inputs &tensors) override
  {
    Outputs named;

    if (converted)
      return converted->forward (tensors);
    flatten (module.forward ({tensors.begin (), tensors.end ()}), "output", named);
    return named;
  }

private:
  torch::jit::Module module;
  std::unique_ptr<Network> converted; /* takes the module's place */

  /* A frozen module has its weights as constants. */
  void read_precision (const torch::jit::Graph &graph)
  {
    std::map<c10::ScalarType, gint64> counts;
    auto count = [&] (const at::Tensor &weights) {
      is_coarse |= weights.element_size () < 4;
      counts[weights.scalar_type ()] += weights.numel ();
    };

    for (const at::Tensor &weights : module.parameters ())
      count (weights);
    for (const torch::jit::Node *node : graph.nodes ())
      if (const at::Tensor weights = tensor_constant (node);
          weights.defined () && weights.is_floating_point () && weights.dim () > 1)
        count (weights);
    if (counts.empty ())
      return;

    const c10::ScalarType most =
        std::ranges::max (counts | std::views::keys, {}, [&] (auto type) { return counts[type]; });
    precision = g_intern_string (c10::getDtypeNames (most).first.c_str ());
  }

  static torch::jit::Module load (const std::string &path, c10::Device device,
                                  torch::jit::ExtraFilesMap &extra)
  {
    try {
      return torch::jit::load (path, device, extra);
    } catch (const std::exception &exception) {
      if (message_of (exception).find ("Unknown builtin op: torchvision::") == std::string::npos)
        throw;
      throw Failure ("The module uses torchvision's operators, which are not loaded. Export it "
                     "without them (for Ultralytics, without nms=True), or import torchvision "
                     "in the Python program that runs the pipeline.");
    }
  }

  /* Scripted batch normalisation counts its batches, but only in training. */
  static void assume_evaluation (torch::jit::Block *block)
  {
    for (torch::jit::Node *node : block->nodes ()) {
      std::ranges::for_each (node->blocks (), assume_evaluation);
      if (node->kind () == c10::prim::GetAttr && node->s (c10::attr::name) == "training") {
        torch::jit::WithInsertPoint here (node);

        node->output ()->replaceAllUsesWith (block->owningGraph ()->insertConstant (false));
      }
    }
  }

  static bool has_node (const torch::jit::Block *block, bool (*test) (const torch::jit::Node *))
  {
    for (const torch::jit::Node *node : block->nodes ())
      if (test (node) || std::ranges::any_of (node->blocks (),
                                              [&] (auto inner) { return has_node (inner, test); }))
        return true;
    return false;
  }

  static bool sets_attribute (const torch::jit::Node *node)
  {
    return node->kind () == c10::prim::SetAttr;
  }

  /* Whether @value is an attribute of the module, or a view of one. */
  static bool is_attribute (const torch::jit::Value *value)
  {
    const torch::jit::Node *node = value->node ();
    const c10::FunctionSchema *schema = node->maybeSchema ();

    return node->kind () == c10::prim::GetAttr ||
           (schema && !schema->arguments ().empty () && schema->arguments ()[0].alias_info () &&
            is_attribute (node->input (0)));
  }

  static bool writes_to_attribute (const torch::jit::Node *node)
  {
    const c10::FunctionSchema *schema = node->maybeSchema ();

    for (gsize i = 0; schema && i < MIN (schema->arguments ().size (), node->inputs ().size ());
         i++)
      if (const c10::AliasInfo *alias = schema->arguments ()[i].alias_info ();
          alias && alias->isWrite () && is_attribute (node->input (i)))
        return true;
    return false;
  }

  static bool sorts_values (const torch::jit::Node *node)
  {
    const std::string name = node->kind ().toUnqualString ();

    return name == "topk" || name == "sort" || name == "argsort" || name == "nms";
  }
};

std::unique_ptr<Archive>
open_archive (const std::string &path)
{
  try {
    return std::make_unique<Archive> (path);
  } catch (const c10::Error &) {
    throw Failure ("The file is not a TorchScript module or an AOTInductor package, or it is "
                   "damaged. Write one with torch.jit.save() or scripts/export-torch.");
  }
}

} // namespace

void
flatten (const c10::IValue &value, const std::string &name, Outputs &named)
{
  if (value.isTensor ()) {
    named.push_back ({name, value.toTensor ()});
  } else if (value.isTuple ()) {
    for (const c10::IValue &item : value.toTupleRef ().elements ())
      flatten (item, name, named);
  } else if (value.isList ()) {
    for (const c10::IValue &item : value.toListRef ())
      flatten (item, name, named);
  } else if (value.isGenericDict ()) {
    for (const auto &item : value.toGenericDict ())
      flatten (item.value (), item.key ().isString () ? item.key ().toStringRef () : name, named);
  } else if (!value.isNone ()) {
    throw Failure ("The model returned a value of type " + value.tagKind () +
                   ". Return a tensor, or a tuple, list or dict of tensors.");
  }
}

std::unique_ptr<Network>
load_network (const GdlBackendHost *host, const std::string &path, c10::Device device,
              int capability)
{
  std::unique_ptr<Archive> archive = open_archive (path);
  std::vector<std::string> records = archive->getAllRecords ();
  auto holds = [&] (const std::string &start) {
    return std::ranges::any_of (records, [&] (auto &record) { return record.starts_with (start); });
  };

  if (holds (PACKAGE_FOLDER))
    return std::make_unique<Package> (path, *archive, device, capability);
  if (holds ("constants.pkl")) {
    auto script = std::make_unique<Script> (path, device);

    if (g_atomic_int_get (&host->cancelled))
      throw Failure ("The model is no longer wanted.");
    if (host->preparation)
      script->prepare (host->preparation->changes);
    return script;
  }
  if (holds ("data.pkl"))
    throw Failure ("The file is a checkpoint from torch.save(), such as a state_dict, and only "
                   "Python can make a model of it. Load it there and write it with "
                   "torch.jit.save(), or load it in a Python model: model=file.py:callable.");
  throw Failure ("The file is an archive from torch.export.save(), with no compiled code. Compile "
                 "it with torch._inductor.aoti_compile_and_package(), or use "
                 "scripts/export-torch.");
}

} // namespace gdl
