/* Pulls tensors from an appsink, and runs a kernel of its own on them, on a stream of its own.
 *
 *   appsink-kernel
 *
 * The loop never waits for the GPU. Each checksum is compared with one that the CPU took before the
 * picture went to the GPU.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "checksum.h"
#include "example.h"

#define N_FRAMES 24

/* videotestsrc and cudaupload stand in for a decoder. The tensor has the picture's own bytes. */
#define PIPELINE                                                                          \
  "videotestsrc name=source pattern=snow num-buffers=" G_STRINGIFY (                      \
      N_FRAMES) " ! "                                                                     \
                "video/x-raw,format=RGB,width=320,height=180 ! cudaupload ! "             \
                "video/x-raw(memory:CUDAMemory) ! "                                       \
                "dlpackconvert device=cuda width=320 height=180 layout=nhwc dtype=uint8 " \
                "zero-copy=require ! "                                                    \
                "appsink name=sink"

static void
check_cuda (cudaError_t status)
{
  if (status != cudaSuccess)
    example_fail (cudaGetErrorString (status));
}

/* Gives the tensor's address. */
static gpointer
queue_kernel (GstBuffer *buffer, unsigned long long *sum, cudaStream_t stream)
{
  g_autoptr (GError) error = NULL;
  g_autoptr (GstMemory) memory = gst_dlpack_buffer_get_tensor (buffer, "image", &error);
  DLManagedTensorVersioned *loan;
  gpointer data;
  size_t count = 1;

  example_check (error);
  /* From here on, the stream waits for whatever writes the tensor. */
  loan = gst_dlpack_memory_export (memory, stream, &error);
  example_check (error);
  data = loan->dl_tensor.data;
  for (gint i = 0; i < loan->dl_tensor.ndim; i++)
    count *= loan->dl_tensor.shape[i];
  check_cuda (launch_checksum (data, count, sum, stream));
  /* The kernel may not have started. The memory is reused only after it has finished. */
  loan->deleter (loan);
  return data;
}

static GstPadProbeReturn
checksum_on_cpu (GstPad *pad, GstPadProbeInfo *info, gpointer sums)
{
  GstBuffer *buffer = GST_PAD_PROBE_INFO_BUFFER (info);
  unsigned long long *sum = (unsigned long long *)sums + GST_BUFFER_OFFSET (buffer);
  GstVideoInfo format;
  GstVideoFrame frame;
  g_autoptr (GstCaps) caps = gst_pad_get_current_caps (pad);

  if (!gst_video_info_from_caps (&format, caps) ||
      !gst_video_frame_map (&frame, &format, buffer, GST_MAP_READ))
    example_fail ("the source's frame cannot be read");
  for (gsize y = 0, position = 1; y < (gsize)format.height; y++) {
    const guint8 *row = (guint8 *)frame.data[0] + y * GST_VIDEO_FRAME_PLANE_STRIDE (&frame, 0);

    for (gint x = 0; x < format.width * 3; x++)
      *sum += row[x] * position++;
  }
  gst_video_frame_unmap (&frame);
  return GST_PAD_PROBE_OK;
}

static GstElement *
start (unsigned long long *expected)
{
  g_autoptr (GError) error = NULL;
  g_autoptr (GstContext) context = gst_dlpack_context_new (0, &error);
  GstElement *pipeline = example_parse (PIPELINE);
  g_autoptr (GstElement) source = gst_bin_get_by_name (GST_BIN (pipeline), "source");
  g_autoptr (GstPad) pad = gst_element_get_static_pad (source, "src");

  example_check (error);
  /* Stock elements then use the CUDA runtime's context, and make none of their own. */
  gst_element_set_context (pipeline, context);
  gst_pad_add_probe (pad, GST_PAD_PROBE_TYPE_BUFFER, checksum_on_cpu, expected, NULL);
  gst_element_set_state (pipeline, GST_STATE_PLAYING);
  return pipeline;
}

int
main (int argc, char **argv)
{
  unsigned long long expected[N_FRAMES] = {0}, found[N_FRAMES], *sums;
  gpointer addresses[N_FRAMES];
  GstElement *pipeline;
  cudaStream_t stream;

  gst_init (&argc, &argv);
  check_cuda (cudaStreamCreateWithFlags (&stream, cudaStreamNonBlocking));
  check_cuda (cudaMalloc ((void **)&sums, sizeof found));
  check_cuda (cudaMemsetAsync (sums, 0, sizeof found, stream));

  pipeline = start (expected);
  for (gint i = 0; i < N_FRAMES; i++) {
    g_autoptr (GstBuffer) buffer = example_pull (pipeline, NULL);

    if (!buffer)
      example_fail ("the stream ended early");
    addresses[i] = queue_kernel (buffer, &sums[i], stream);
  }
  check_cuda (cudaMemcpyAsync (found, sums, sizeof found, cudaMemcpyDeviceToHost, stream));
  check_cuda (cudaStreamSynchronize (stream));
  example_stop (pipeline);
  check_cuda (cudaFree (sums));
  check_cuda (cudaStreamDestroy (stream));

  for (gint i = 0; i < N_FRAMES; i++)
    g_print ("frame %d: tensor %p, checksum %llu, expected %llu\n", i, addresses[i], found[i],
             expected[i]);
  return example_finish (memcmp (found, expected, sizeof found) == 0);
}
