/* Runs PyTorch on the host's CUDA stream, and replays transient runs as graphs.
 *
 * The host captures, and only the memory pool is PyTorch's. at::cuda::CUDAGraph would also switch
 * the process's random generator into capture mode: that makes other threads' random operations and
 * graph replays throw meanwhile, and for good after a capture that fails.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#include "runtime.h"

#include <ATen/core/CachingHostAllocator.h>
#include <ATen/cuda/CUDAGraph.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>
#include <map>
#include <mutex>
#include <set>

namespace gdl
{
namespace
{

namespace allocator = c10::cuda::CUDACachingAllocator;

/* Foreign threads can spoil any attempt by synchronising the device. */
constexpr int CAPTURE_ATTEMPTS = 3;

/* Freeing PyTorch's cache waits for the device, which must not meet a capture. */
std::mutex capture_lock;

c10::cuda::CUDAStream
stream_of (const GdlBackendHost *host)
{
  c10::Device device (c10::kCUDA, host->device.device_id);

  if (device.index () >= c10::cuda::device_count ())
    throw Failure ("PyTorch cannot use " + device.str () +
                       ". Install a PyTorch that suits the driver, or set device=cpu.",
                   Failure::NO_DEVICE);
  /* The first tensor initialises PyTorch's CUDA state. */
  at::empty ({0}, at::TensorOptions (device));
  return c10::cuda::getStreamFromExternal (static_cast<cudaStream_t> (host->stream),
                                           device.index ());
}

class CudaExecutor : public Executor
{
public:
  explicit CudaExecutor (const GdlBackendHost *lender) : host (lender), stream (stream_of (lender))
  {
  }

  ~CudaExecutor () override
  {
    for (auto &[key, slot] : slots)
      g_clear_pointer (&slot.graph, host->free_graph);
    slots.clear ();
    try {
      release_memory ();
    } catch (const std::exception &exception) {
      host->debug (host, message_of (exception).c_str ());
    }
  }

  void on_stream (const std::function<void ()> &work) override
  {
    c10::cuda::CUDAStreamGuard guard (stream);

    work ();
  }

  int compute_capability () const override
  {
    int major = 0, minor = 0;

    C10_CUDA_CHECK (
        cudaDeviceGetAttribute (&major, cudaDevAttrComputeCapabilityMajor, stream.device_index ()));
    C10_CUDA_CHECK (
        cudaDeviceGetAttribute (&minor, cudaDevAttrComputeCapabilityMinor, stream.device_index ()));
    return major * 10 + minor;
  }

  void finish_loading () override
  {
    c10::cuda::getDefaultCUDAStream (stream.device_index ()).synchronize ();
  }

  Outputs replay (const Forward &forward, const Inputs &inputs, int settling_runs) override
  {
    Slot &slot = slots[key_of (inputs)];
    g_autoptr (GError) error = nullptr;

    /* cuBLAS and cuDNN set themselves up on each thread, and cannot while it captures. */
    if (!slot.graph && !cannot_capture && slot.runs >= settling_runs &&
        slot.threads.contains (g_thread_self ()))
      capture (forward, inputs, slot);
    if (!slot.graph) {
      slot.runs++;
      slot.threads.insert (g_thread_self ());
      return forward (inputs);
    }
    if (!host->replay (host, slot.graph, &error))
      throw Failure (error->message);
    return slot.outputs;
  }

private:
  /* What is known of one set of input shapes and addresses. */
  struct Slot {
    int runs = 0, failed_captures = 0;
    std::set<GThread *> threads; /* that have run it */
    gpointer graph = nullptr;
    Outputs outputs; /* where the graph writes */
  };

  const GdlBackendHost *host;
  c10::cuda::CUDAStream stream;
  std::map<std::vector<gint64>, Slot> slots;
  bool cannot_capture = false;

  /* All graphs share one pool, since a run's outputs are finished with before the next run. */
  c10::MempoolId_t pool = at::cuda::graph_pool_handle ();
  int pool_references = 0;

  static std::vector<gint64> key_of (const Inputs &inputs)
  {
    std::vector<gint64> key;

    for (const at::Tensor &input : inputs) {
      key.insert (key.end (), {reinterpret_cast<gint64> (input.const_data_ptr ()),
                               static_cast<gint64> (input.scalar_type ()), input.dim ()});
      key.insert (key.end (), input.sizes ().begin (), input.sizes ().end ());
    }
    return key;
  }

  /* Gives what @work allocates to the pool, which lends it to nobody else between replays. */
  void in_pool (const std::function<void ()> &work)
  {
    at::HostAllocator *pinned = at::getHostAllocator (c10::kCUDA);

    allocator::beginAllocateToPool (stream.device_index (), pool,
                                    [this] (cudaStream_t used) { return used == host->stream; });
    pinned->begin_allocate_to_pool (pool,
                                    [this] (c10::Stream used) { return used == stream.unwrap (); });
    pool_references++;
    auto end = c10::make_scope_exit ([&] {
      allocator::endAllocateToPool (stream.device_index (), pool);
      pinned->end_allocate_to_pool (pool);
    });
    work ();
  }

  static gboolean queue (gpointer work, GError **error)
  {
    try {
      (*static_cast<std::function<void ()> *> (work)) ();
      return TRUE;
    } catch (const std::exception &exception) {
      g_set_error_literal (error, g_quark_from_static_string ("gdl-torch-capture"), 0,
                           message_of (exception).c_str ());
      return FALSE;
    }
  }

  void capture (const Forward &forward, const Inputs &inputs, Slot &slot)
  {
    std::lock_guard lock (capture_lock);
    g_autoptr (GError) error = nullptr;
    Inputs views;

    /* An output that is a view of an input must not keep the engine's tensor for good. */
    for (const at::Tensor &input : inputs)
      views.push_back (at::from_blob (input.data_ptr (), input.sizes (), input.options ()));
    std::function<void ()> work = [&] { slot.outputs = forward (views); };
    in_pool ([&] { slot.graph = host->capture (host, queue, &work, &error); });
    if (slot.graph) {
      host->debug (host, c10::str ("captured a CUDA graph for ", inputs[0].sizes ()).c_str ());
      return;
    }

    /* Otherwise PyTorch's next launch would report the capture's error as its own. */
    cudaGetLastError ();
    slot.outputs.clear ();
    host->debug (host, c10::str ("cannot capture a CUDA graph: ", error->message).c_str ());
    if (++slot.failed_captures < CAPTURE_ATTEMPTS)
      return;
    cannot_capture = true;
    host->warn (host, "The model cannot be captured in a CUDA graph, so it runs without one, more "
                      "slowly. Models that read values on the host or draw random numbers cannot "
                      "be. Set backend-options=graphs=off to accept that.");
  }

  /* PyTorch caches memory for each stream, so nobody could use what it holds for ours. */
  void release_memory ()
  {
    std::lock_guard lock (capture_lock);

    for (; pool_references > 0; pool_references--) {
      allocator::releasePool (stream.device_index (), pool);
      at::getHostAllocator (c10::kCUDA)->release_pool (pool);
    }
    allocator::emptyCache ();
  }
};

} // namespace

std::unique_ptr<Executor>
make_cuda_executor (const GdlBackendHost *host)
{
  return std::make_unique<CudaExecutor> (host);
}

} // namespace gdl
