/* Pushes its own CUDA memory through an appsrc into a model: as a tensor, then as a video frame.
 *
 *   python channel_means.py means.onnx && appsrc-model means.onnx
 *
 * The model gives the mean of each channel, which is compared with the CPU's arithmetic.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "example.h"

#include <cuda_runtime_api.h>

#define HEIGHT 24
#define WIDTH 40

#define INFER \
  "dlpackinfer name=model device=cuda postprocess=none attach-tensors=always zero-copy=require"

typedef struct {
  const gchar *model;
  cudaStream_t stream;
  guint8 pixels[HEIGHT][WIDTH][3];
  double means[3];
  GAsyncQueue *returned; /* allocations that the pipeline has finished with */
} App;

typedef struct {
  App *app;
  gpointer data;
} Allocation;

static void
check_cuda (cudaError_t status)
{
  if (status != cudaSuccess)
    example_fail (cudaGetErrorString (status));
}

/* Runs on any thread, so it leaves cudaFree(), which waits for the whole device, to ours. */
static void
give_back (gpointer allocation)
{
  g_async_queue_push (((Allocation *)allocation)->app->returned, allocation);
}

/* Naming the stream makes the pipeline wait for the work that is still filling the allocation. */
static GstMemory *
lend (Allocation *allocation, DLTensor tensor)
{
  g_autoptr (GError) error = NULL;
  GstMemory *memory;

  tensor.data = allocation->data;
  tensor.device = (DLDevice){kDLCUDA, 0};
  memory = gst_dlpack_memory_new_wrapped (&tensor, GST_MEMORY_FLAG_READONLY,
                                          allocation->app->stream, allocation, give_back, &error);
  example_check (error);
  return memory;
}

/* Takes @buffer, and gives it back with the model's output attached. */
static GstBuffer *
infer (App *app, const gchar *description, GstCaps *caps, GstBuffer *buffer)
{
  GstElement *pipeline = example_parse (description);
  g_autoptr (GstElement) source = gst_bin_get_by_name (GST_BIN (pipeline), "source");

  example_set (pipeline, "model", "model", app->model);
  gst_app_src_set_caps (GST_APP_SRC (source), caps);
  gst_element_set_state (pipeline, GST_STATE_PLAYING);
  GST_BUFFER_PTS (buffer) = 0;
  gst_app_src_push_buffer (GST_APP_SRC (source), buffer);
  gst_app_src_end_of_stream (GST_APP_SRC (source));
  buffer = example_pull (pipeline, NULL);
  if (!buffer)
    example_fail ("the model gave no result");
  example_stop (pipeline);
  return buffer;
}

/* Whether @result has the right means, and its input @seen is still the application's own. */
static gboolean
report (App *app, const gchar *route, GstBuffer *result, GstMemory *seen, gpointer ours)
{
  g_autoptr (GError) error = NULL;
  g_autoptr (GstMemory) output = gst_dlpack_buffer_get_tensor (result, "means", &error);
  DLManagedTensorVersioned *loan;
  gpointer theirs = gst_dlpack_memory_get_tensor (seen)->data;
  gboolean right = theirs == ours;
  float means[3];

  example_check (error);
  if (output->size != sizeof means)
    example_fail ("the output is not three numbers: use the model of channel_means.py");
  loan = gst_dlpack_memory_export (output, app->stream, &error);
  example_check (error);
  check_cuda (cudaMemcpyAsync (means, loan->dl_tensor.data, sizeof means, cudaMemcpyDeviceToHost,
                               app->stream));
  g_print ("%s: pushed %p, pulled %p, output %p\n", route, ours, theirs, loan->dl_tensor.data);
  loan->deleter (loan);
  check_cuda (cudaStreamSynchronize (app->stream));
  for (gint c = 0; c < 3; c++) {
    g_print ("  channel %d: mean %.3f, expected %.3f\n", c, means[c], app->means[c]);
    right &= G_APPROX_VALUE (means[c], app->means[c], 0.01);
  }
  return right;
}

/* A buffer of application/x-dlpack has tensors and nothing else. The model reads them in place. */
static gboolean
push_tensor (App *app, Allocation *allocation)
{
  float planes[3][HEIGHT][WIDTH];
  gint64 shape[] = {1, 3, HEIGHT, WIDTH};
  const DLTensor tensor = {.ndim = 4, .dtype = {kDLFloat, 32, 1}, .shape = shape};
  g_autoptr (GstCaps) caps = gst_caps_new_empty_simple ("application/x-dlpack");
  g_autoptr (GstBuffer) buffer = gst_buffer_new ();
  g_autoptr (GstMemory) seen = NULL;
  g_autoptr (GError) error = NULL;

  for (gint c = 0; c < 3; c++)
    for (gint y = 0; y < HEIGHT; y++)
      for (gint x = 0; x < WIDTH; x++)
        planes[c][y][x] = app->pixels[y][x][c];
  check_cuda (cudaMalloc (&allocation->data, sizeof planes));
  check_cuda (cudaMemcpyAsync (allocation->data, planes, sizeof planes, cudaMemcpyHostToDevice,
                               app->stream));

  gst_dlpack_buffer_add_tensor (buffer, "mine", lend (allocation, tensor), &error);
  example_check (error);
  buffer = infer (
      app, "appsrc name=source format=time ! " INFER " inputs=image=mine ! appsink name=sink", caps,
      buffer);
  seen = gst_dlpack_buffer_get_tensor (buffer, "mine", &error);
  example_check (error);
  return report (app, "tensor", buffer, seen, allocation->data);
}

/* A frame, here with pitched rows, is preprocessed like a decoder's. */
static gboolean
push_frame (App *app, Allocation *allocation)
{
  const size_t row = sizeof app->pixels[0];
  gint64 shape[] = {HEIGHT, WIDTH, 3}, strides[] = {0, 3, 1};
  const DLTensor tensor = {.ndim = 3, .dtype = {kDLUInt, 8, 1}, .shape = shape, .strides = strides};
  g_autoptr (GstCaps) caps = NULL;
  g_autoptr (GstBuffer) buffer = NULL;
  g_autoptr (GPtrArray) planes = NULL;
  g_autoptr (GError) error = NULL;
  GstVideoInfo info;
  size_t pitch;

  check_cuda (cudaMallocPitch (&allocation->data, &pitch, row, HEIGHT));
  check_cuda (cudaMemcpy2DAsync (allocation->data, pitch, app->pixels, row, row, HEIGHT,
                                 cudaMemcpyHostToDevice, app->stream));
  strides[0] = (gint64)pitch;

  buffer = gst_dlpack_frame_new (lend (allocation, tensor), GST_VIDEO_FORMAT_RGB, &caps, &error);
  example_check (error);
  buffer = infer (app, "appsrc name=source format=time ! " INFER " scale=1 ! appsink name=sink",
                  caps, buffer);
  gst_video_info_from_caps (&info, caps);
  planes = gst_dlpack_frame_get_planes (buffer, &info, &error);
  example_check (error);
  return report (app, "frame", buffer, planes->pdata[0], allocation->data);
}

static void
paint (App *app)
{
  for (gint y = 0; y < HEIGHT; y++)
    for (gint x = 0; x < WIDTH; x++)
      for (gint c = 0; c < 3; c++) {
        app->pixels[y][x][c] = x + 3 * y + 70 * c;
        app->means[c] += (double)app->pixels[y][x][c] / (HEIGHT * WIDTH);
      }
}

int
main (int argc, char **argv)
{
  App app = {0};
  Allocation tensor = {&app}, frame = {&app};
  gboolean right;

  gst_init (&argc, &argv);
  if (argc != 2)
    example_fail ("usage: appsrc-model MODEL, where channel_means.py has written MODEL");
  app.model = argv[1];
  app.returned = g_async_queue_new ();
  paint (&app);
  check_cuda (cudaStreamCreateWithFlags (&app.stream, cudaStreamNonBlocking));

  right = push_tensor (&app, &tensor);
  right &= push_frame (&app, &frame);

  for (gint i = 0; i < 2; i++) {
    Allocation *allocation = g_async_queue_timeout_pop (app.returned, 10 * G_TIME_SPAN_SECOND);

    if (!allocation)
      example_fail ("an allocation did not come back");
    g_print ("released %p\n", allocation->data);
    check_cuda (cudaFree (allocation->data));
  }
  check_cuda (cudaStreamDestroy (app.stream));
  g_async_queue_unref (app.returned);
  return example_finish (right);
}
