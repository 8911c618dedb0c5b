/* The libtorch back end: DLPack tensors in and out, options, and exceptions turned into errors.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "backends/exit-gate.h"
#include "runtime.h"

#include <ATen/ops/from_blob.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>
#include <cstdlib>
#include <torch/version.h>

namespace gdl
{

std::string
message_of (const std::exception &exception)
{
  const auto *from_torch = dynamic_cast<const c10::Error *> (&exception);

  return from_torch ? from_torch->what_without_backtrace () : exception.what ();
}

namespace
{

constexpr struct {
  c10::ScalarType torch;
  DLDataType dlpack;
} TYPES[] = {
    {c10::kFloat, {kDLFloat, 32, 1}},
    {c10::kHalf, {kDLFloat, 16, 1}},
    {c10::kDouble, {kDLFloat, 64, 1}},
    {c10::kBFloat16, {kDLBfloat, 16, 1}},
    {c10::kByte, {kDLUInt, 8, 1}},
    {c10::kUInt16, {kDLUInt, 16, 1}},
    {c10::kUInt32, {kDLUInt, 32, 1}},
    {c10::kUInt64, {kDLUInt, 64, 1}},
    {c10::kChar, {kDLInt, 8, 1}},
    {c10::kShort, {kDLInt, 16, 1}},
    {c10::kInt, {kDLInt, 32, 1}},
    {c10::kLong, {kDLInt, 64, 1}},
    {c10::kBool, {kDLBool, 8, 1}},
    {c10::kComplexFloat, {kDLComplex, 64, 1}},
    {c10::kComplexDouble, {kDLComplex, 128, 1}},
};

struct Model {
  const GdlBackendHost *host = nullptr;
  c10::Device device = c10::kCPU;
  std::unique_ptr<Executor> executor; /* outlives the network, to free what that leaves cached */
  std::unique_ptr<Network> network;
  bool has_run = false;

  GdlModelInfo info = {};
  std::vector<GdlTensorInfo> inputs, outputs;
  std::string runtime;

  ~Model ()
  {
    g_clear_pointer (&info.metadata, g_hash_table_unref);
  }
};

struct LentOutput {
  DLManagedTensorVersioned managed;
  at::Tensor tensor;
  gint64 shape[GDL_MAX_DIMS], strides[GDL_MAX_DIMS];
};

/* Exit handlers and static destructors run in the reverse order of their registration, and PyTorch
 * makes statics as it goes. So this is called again whenever it may have made some. */
void
close_gate_at_exit ()
{
  std::atexit ([] { gdl_exit_gate_close (); });
}

gint
code_of (const GdlBackendHost *host, const std::exception &exception)
{
  const auto *ours = dynamic_cast<const Failure *> (&exception);

  if (ours && ours->kind != Failure::MODEL)
    return ours->kind == Failure::INVALID ? host->error_invalid : host->error_no_device;
  if (dynamic_cast<const c10::OutOfMemoryError *> (&exception) ||
      dynamic_cast<const std::bad_alloc *> (&exception))
    return host->error_no_memory;
  return host->error_model;
}

/* The way into PyTorch from C. */
gboolean
attempt (const GdlBackendHost *host, GError **error, const std::function<void ()> &work)
{
  if (!gdl_exit_gate_enter ())
    return GDL_BACKEND_FAIL (host, error, model, "The process is exiting.");
  auto leave = c10::make_scope_exit (gdl_exit_gate_leave);

  try {
    work ();
    return TRUE;
  } catch (const std::exception &exception) {
    g_autofree gchar *text = g_utf8_make_valid (message_of (exception).c_str (), -1);

    g_set_error_literal (error, host->error_domain, code_of (host, exception), g_strstrip (text));
    return FALSE;
  }
}

template <typename Owner>
void
destroy (Owner *owner)
{
  if (gdl_exit_gate_enter ()) {
    delete owner;
    gdl_exit_gate_leave ();
  }
}

bool
graphs_option (GHashTable *options)
{
  GHashTableIter iter;
  gpointer key, value;
  gboolean graphs = TRUE;

  g_hash_table_iter_init (&iter, options);
  while (g_hash_table_iter_next (&iter, &key, &value)) {
    std::string name = static_cast<const char *> (key), text = static_cast<const char *> (value);

    if (name != "graphs" || !gdl_backend_parse_switch (text.c_str (), &graphs))
      throw Failure ("backend-options has `" + name + "=" + text +
                         "`. The libtorch back end takes graphs=on or graphs=off.",
                     Failure::INVALID);
  }
  return graphs;
}

void
choose_device (Model &model)
{
  if (model.host->device.device_type != kDLCUDA) {
    model.executor = std::make_unique<Executor> ();
    return;
  }
#if GDL_TORCH_CUDA
  model.device = c10::Device (c10::kCUDA, model.host->device.device_id);
  model.executor = make_cuda_executor (model.host);
#else
  throw Failure ("The libtorch back end was built against a PyTorch without CUDA. Install a CUDA "
                 "build of PyTorch and build again, or set device=cpu.",
                 Failure::NO_DEVICE);
#endif
}

void
fill_info (Model &model, bool graphs)
{
  const Network &network = *model.network;
  GdlModelInfo &info = model.info;

  for (const Declaration &input : network.inputs)
    model.inputs.push_back (input.info ());
  for (const Declaration &output : network.outputs)
    model.outputs.push_back (output.info ());
  if (MAX (model.inputs.size (), model.outputs.size ()) > GDL_MAX_TENSORS)
    throw Failure ("The model has more than " G_STRINGIFY (GDL_MAX_TENSORS) " inputs or outputs.");
  info.inputs = model.inputs.data ();
  info.n_inputs = model.inputs.size ();
  info.outputs = model.outputs.data ();
  info.n_outputs = model.outputs.size ();
  info.keeps_rows = TRUE;
  info.needs_batch_check = network.needs_batch_check;
  /* PyTorch lets cuDNN use TF32. */
  info.is_coarse = network.is_coarse || model.device.is_cuda ();
  info.sorts = network.sorts;
  info.precision = network.precision;
  info.possible_changes = static_cast<GdlChanges> (network.possible_changes);
  info.has_peaks = network.has_peaks;
  if (!network.inputs.empty () && !network.inputs[0].shape.empty ())
    info.max_batch = MIN (network.inputs[0].shape[0].max, G_MAXINT);
  info.replays = info.prefers_few_shapes =
      graphs && model.device.is_cuda () && !network.has_host_state;

  model.runtime = "libtorch " TORCH_VERSION ", " + network.format;
  model.runtime += info.replays ? ", CUDA graphs" : "";
  info.runtime = model.runtime.c_str ();

  info.metadata = g_hash_table_new_full (g_str_hash, g_str_equal, g_free, g_free);
  for (const auto &[key, value] : network.metadata)
    g_hash_table_insert (info.metadata, g_strdup (key.c_str ()), g_strdup (value.c_str ()));
}

void
release_input (void *input)
{
  auto *managed = static_cast<DLManagedTensorVersioned *> (input);

  gdl_backend_clear_tensors (&managed, 1);
}

/* Takes @input, unless its type is refused. */
at::Tensor
borrow (DLManagedTensorVersioned *&input, c10::Device device)
{
  const DLTensor &tensor = input->dl_tensor;

  for (const auto &type : TYPES)
    if (gdl_dtype_equal (type.dlpack, tensor.dtype))
      return at::for_blob (static_cast<char *> (tensor.data) + tensor.byte_offset,
                           {tensor.shape, gsize (tensor.ndim)})
          .context (std::exchange (input, nullptr), release_input)
          .options (at::TensorOptions (device).dtype (type.torch))
          .target_device (device)
          .make_tensor ();
  throw Failure ("An input has a type that PyTorch lacks.", Failure::INVALID);
}

DLDataType
dtype_of (const Output &output)
{
  for (const auto &type : TYPES)
    if (type.torch == output.tensor.scalar_type ())
      return type.dlpack;
  throw Failure (c10::str ("Output `", output.name, "` has the type ", output.tensor.scalar_type (),
                           ", which is not supported. Convert it in the model."));
}

/* Makes the names unique and the tensors compact. */
void
settle (const Model &model, Outputs &outputs)
{
  std::unordered_map<std::string, int> uses;

  if (outputs.empty () || outputs.size () > GDL_MAX_TENSORS)
    throw Failure (c10::str ("The model returned ", outputs.size (), " tensors. Return 1 to ",
                             GDL_MAX_TENSORS, "."));
  for (auto &[name, tensor] : outputs) {
    while (int earlier = uses[name]++)
      name += std::to_string (earlier);
    if (tensor.device () != model.device)
      throw Failure (c10::str ("Output `", name, "` is on ", tensor.device (), ", not on ",
                               model.device, ". Leave it on the input's device."));
    if (tensor.layout () != c10::kStrided || tensor.dim () > GDL_MAX_DIMS)
      throw Failure (c10::str ("Output `", name, "` is sparse or has more than ", GDL_MAX_DIMS,
                               " dimensions. Return a dense tensor within that limit."));
    if (!tensor.is_contiguous ())
      model.host->warn (model.host,
                        c10::str ("Output `", name, "` is not contiguous, so it is copied on ",
                                  "every run. Call .contiguous() on it in the model.")
                            .c_str ());
    tensor = tensor.resolve_conj ().resolve_neg ().contiguous ();
  }
}

std::unique_ptr<LentOutput>
lend (const Output &output, DLDevice device)
{
  auto lent = std::make_unique<LentOutput> ();
  gint ndim = output.tensor.dim ();
  gint64 step = 1;

  for (gint axis = ndim - 1; axis >= 0; axis--) {
    lent->shape[axis] = output.tensor.size (axis);
    lent->strides[axis] = step;
    step *= lent->shape[axis];
  }
  lent->tensor = output.tensor;
  lent->managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  lent->managed.dl_tensor = {
      output.tensor.data_ptr (), device, ndim, dtype_of (output), lent->shape, lent->strides, 0};
  lent->managed.manager_ctx = lent.get ();
  lent->managed.deleter = [] (DLManagedTensorVersioned *self) {
    destroy (static_cast<LentOutput *> (self->manager_ctx));
  };
  return lent;
}

void
infer (Model &model, GdlBackendRun *run, std::vector<DLManagedTensorVersioned *> &given)
{
  c10::InferenceMode inference;
  Inputs inputs;
  std::vector<std::unique_ptr<LentOutput>> lent;
  auto forward = [&] (const Inputs &tensors) {
    Outputs outputs = model.network->forward (tensors);
    settle (model, outputs);
    return outputs;
  };

  if (!model.network->inputs.empty ())
    check_inputs (model.network->inputs, run->inputs, run->n_inputs);
  for (DLManagedTensorVersioned *&input : given)
    inputs.push_back (borrow (input, model.device));
  Outputs outputs = run->transient && model.info.replays
                        ? model.executor->replay (forward, inputs, model.network->settling_runs)
                        : forward (inputs);

  for (const Output &output : outputs)
    lent.push_back (lend (output, model.host->device));
  run->n_outputs = outputs.size ();
  for (gsize i = 0; i < outputs.size (); i++) {
    run->outputs[i] = &lent[i].release ()->managed;
    run->output_names[i] = g_intern_string (outputs[i].name.c_str ());
  }
}

gpointer
open_model (const GdlBackendHost *host, const gchar *path, GHashTable *options, GError **error)
{
  Model *opened = nullptr;

  close_gate_at_exit ();
  attempt (host, error, [&] {
    auto model = std::make_unique<Model> ();
    bool graphs = graphs_option (options);

    model->host = host;
    choose_device (*model);
    model->executor->on_stream ([&] {
      model->network =
          load_network (host, path, model->device, model->executor->compute_capability ());
    });
    model->executor->finish_loading ();
    fill_info (*model, graphs);
    opened = model.release ();
    close_gate_at_exit ();
  });
  return opened;
}

const GdlModelInfo *
describe_model (gpointer model)
{
  return &static_cast<Model *> (model)->info;
}

gboolean
run_model (gpointer data, GdlBackendRun *run, GError **error)
{
  Model &model = *static_cast<Model *> (data);
  std::vector<DLManagedTensorVersioned *> given (run->inputs, run->inputs + run->n_inputs);
  gboolean done = attempt (model.host, error, [&] {
    model.executor->on_stream ([&] { infer (model, run, given); });
    if (!std::exchange (model.has_run, true))
      close_gate_at_exit ();
  });

  gdl_backend_clear_tensors (given.data (), given.size ());
  return done;
}

void
close_model (gpointer model)
{
  destroy (static_cast<Model *> (model));
}

} // namespace
} // namespace gdl

const GdlBackend *
gdl_backend_get (void)
{
  static const GdlBackend backend = {
      .abi = GDL_BACKEND_ABI,
      .open = gdl::open_model,
      .describe = gdl::describe_model,
      .run = gdl::run_model,
      .close = gdl::close_model,
      .interrupt = nullptr,
      .approve = nullptr,
      .fetch = nullptr,
  };

  return &backend;
}
