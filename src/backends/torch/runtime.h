/* The parts of the libtorch back end: a loaded file, and the device that it runs on.
 * Failures are exceptions until they reach backend.cpp.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "backends/backend.h"
#include "signature.h"

#include <ATen/core/Tensor.h>
#include <functional>
#include <memory>
#include <unordered_map>

namespace torch::jit
{
struct Module;
struct Node;
} // namespace torch::jit

namespace gdl
{

struct Output {
  std::string name; /* need not be unique */
  at::Tensor tensor;
};

using Inputs = std::vector<at::Tensor>;
using Outputs = std::vector<Output>;

struct Network {
  virtual ~Network () = default;

  /* Queues its work on PyTorch's current stream. */
  virtual Outputs forward (const Inputs &tensors) = 0;

  std::string format;
  Signature inputs, outputs; /* empty where the file does not say */
  std::unordered_map<std::string, std::string> metadata;

  /* Runs of one shape, after which it has loaded its kernels and settled on a plan. */
  int settling_runs = 1;

  /* It changes values on the host when it runs, which a replayed graph would not. */
  bool has_host_state = false;

  /* As in GdlModelInfo. */
  bool needs_batch_check = false, is_coarse = false, sorts = false, has_peaks = false;
  const char *precision = nullptr;
  int possible_changes = 0;
};

/* Adds the tensors in @value to @named, under their keys in a dict or else under @name. */
void flatten (const c10::IValue &value, const std::string &name, Outputs &named);

/* @capability is the device's, as from Executor::compute_capability(). */
std::unique_ptr<Network> load_network (const GdlBackendHost *host, const std::string &path,
                                       c10::Device device, int capability);

/* float16.cpp: undefined unless @node is a constant tensor. */
at::Tensor tensor_constant (const torch::jit::Node *node);

/* float16.cpp: a network of which only forward() is set. Its last output is as has_peaks says. */
std::unique_ptr<Network> convert_to_float16 (const torch::jit::Module &module);

/* ultralytics.cpp: gives @network the metadata and the input that @config, the extra/config.txt of
 * @module's file, states. It does nothing where that is not Ultralytics'. */
void read_ultralytics_config (const std::string &config, const torch::jit::Module &module,
                              Network &network);

/* The host's device. This base class is the CPU. */
struct Executor {
  using Forward = std::function<Outputs (const Inputs &)>;

  virtual ~Executor () = default;

  /* Calls @work with the host's stream as PyTorch's current one. */
  virtual void on_stream (const std::function<void ()> &work)
  {
    work ();
  }

  /* 86 for 8.6; 0 on the CPU. */
  virtual int compute_capability () const
  {
    return 0;
  }

  /* Waits for weights that were uploaded outside the host's stream. */
  virtual void finish_loading ()
  {
  }

  /* Within on_stream(): has the effect of @forward, for a transient run. */
  virtual Outputs replay (const Forward &forward, const Inputs &inputs, int settling_runs)
  {
    return forward (inputs);
  }
};

/* Defined where GDL_TORCH_CUDA is 1. */
std::unique_ptr<Executor> make_cuda_executor (const GdlBackendHost *host);

/* The exception's message, without PyTorch's C++ backtrace. */
std::string message_of (const std::exception &exception);

} // namespace gdl
