/* Ordering between streams. Each test also runs with the ordering left out, and must then see the
 * fault: otherwise it would prove nothing.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "support.h"

#include "tensor/pool.h"

#include <gst/check/gstharness.h>
#if GDL_HAVE_CUDA
#include <gst/cuda/gstcuda.h>
#endif

#define SIDE 64
#define SIZE ((gsize)SIDE * SIDE)
#define N_ROUNDS 5

static GdlStream producer, consumer;
static guint8 *patterns; /* on the device: N_ROUNDS + 1 blocks, each filled with its number */
static guint8 *seen;     /* pinned: N_ROUNDS blocks */

static void
set_up (void)
{
  GdlDevice *device = test_device ();

  fail_unless (gdl_stream_new (device, &producer, NULL) &&
               gdl_stream_new (device, &consumer, NULL));
  patterns = gdl_device_alloc (device, GDL_SPACE_DEVICE, (N_ROUNDS + 1) * SIZE, NULL);
  seen = gdl_device_alloc (device, GDL_SPACE_PINNED, N_ROUNDS * SIZE, NULL);
  for (gint i = 0; i <= N_ROUNDS; i++)
    test_copy (patterns + i * SIZE, memset (seen, i, SIZE), SIZE);
  /* Loading a kernel can synchronise, which would hide the faults. */
  test_delay (producer, 0);
  gdl_stream_synchronize (device, producer, NULL);
}

static void
tear_down (void)
{
  gdl_stream_synchronize (test_device (), producer, NULL);
  gdl_stream_synchronize (test_device (), consumer, NULL);
  gdl_device_free (test_device (), GDL_SPACE_DEVICE, patterns);
  gdl_device_free (test_device (), GDL_SPACE_PINNED, seen);
  gdl_stream_free (test_device (), producer);
  gdl_stream_free (test_device (), consumer);
}

static void
fill (GstMemory *memory, guint value)
{
  gdl_stream_copy (test_device (), producer, test_data (memory), patterns + value * SIZE, SIZE,
                   NULL);
}

static gboolean
is_all (const guint8 *bytes, guint8 value)
{
  return bytes[0] == value && memcmp (bytes, bytes + 1, SIZE - 1) == 0;
}

/* Zeros now, and ones in 50 ms. */
static GstMemory *
produce_late (GdlPool *pool, gboolean ordered)
{
  GstMemory *memory = gdl_pool_acquire (pool, GDL_UINT8, 2, (gint64[]){SIDE, SIDE}, NULL);

  fill (memory, 0);
  gdl_stream_synchronize (test_device (), producer, NULL);
  test_delay (producer, ordered ? 50 : 500);
  fill (memory, 1);
  if (ordered)
    gdl_memory_add_work (memory, producer, NULL);
  return memory;
}

GST_START_TEST (export_makes_the_consumer_wait_for_a_late_producer)
{
  g_autoptr (GdlPool) pool = gdl_pool_new (test_device (), GDL_SPACE_DEVICE, 0);

  for (gint ordered = TRUE; ordered >= FALSE; ordered--) {
    g_autoptr (GstMemory) memory = produce_late (pool, ordered);
    DLManagedTensorVersioned *loan = gst_dlpack_memory_export (memory, consumer, NULL);

    gdl_stream_copy (test_device (), consumer, seen, loan->dl_tensor.data, SIZE, NULL);
    gdl_stream_synchronize (test_device (), consumer, NULL);
    fail_unless (is_all (seen, ordered), "ordered=%d", ordered);
    loan->deleter (loan);
    gdl_stream_synchronize (test_device (), producer, NULL);
  }
}
GST_END_TEST

static GstBuffer *
make_late_frame (GdlPool *pool, gboolean ordered)
{
  return gst_dlpack_frame_new (produce_late (pool, ordered), GST_VIDEO_FORMAT_GRAY8, NULL, NULL);
}

static void
convert (GstHarness *harness, GstBuffer *frame)
{
  g_autoptr (GstBuffer) converted = gst_harness_push_and_pull (harness, frame);
  g_autoptr (GstMemory) image = gst_dlpack_buffer_get_tensor (converted, "image", NULL);

  test_copy (seen, test_data (image), SIZE);
  gdl_stream_synchronize (test_device (), producer, NULL);
}

GST_START_TEST (preprocessing_waits_for_the_stream_of_a_late_frame)
{
  g_autoptr (GdlPool) pool = gdl_pool_new (test_device (), GDL_SPACE_DEVICE, 0);
  GstHarness *harness = gst_harness_new_parse (
      "dlpackconvert device=cuda width=64 height=64 channels=gray dtype=uint8");

  gst_harness_set_src_caps_str (harness,
                                "video/x-raw(memory:CUDAMemory),format=GRAY8,width=64,height=64");
  /* The first frames allocate and load the kernel. */
  for (guint i = 0; i < 3; i++) {
    convert (harness, make_late_frame (pool, TRUE));
    fail_unless (is_all (seen, 1));
  }
  convert (harness, make_late_frame (pool, FALSE));
  fail_unless (is_all (seen, 0));
  gst_harness_teardown (harness);
}
GST_END_TEST

typedef enum {
  RELEASE_ON_STREAM,
  RECORD_STREAM,
  RELEASE_UNORDERED,
} Release;

/* Queues a slow read of each tensor and drops it at once. Gives how many reads were right. */
static guint
read_slowly_and_drop (Release release)
{
  g_autoptr (GdlPool) pool = gdl_pool_new (test_device (), GDL_SPACE_DEVICE, 2);
  GstMemory *warm[] = {gdl_pool_acquire_bytes (pool, SIZE, NULL),
                       gdl_pool_acquire_bytes (pool, SIZE, NULL)};
  guint right = 0;

  gst_memory_unref (warm[0]);
  gst_memory_unref (warm[1]);
  for (guint round = 0; round < N_ROUNDS; round++) {
    g_autoptr (GstMemory) memory = gdl_pool_acquire_bytes (pool, SIZE, NULL);
    DLManagedTensorVersioned *loan;

    fill (memory, round + 1);
    gdl_stream_synchronize (test_device (), producer, NULL);
    loan = gst_dlpack_memory_export (
        memory, release == RELEASE_ON_STREAM ? consumer : GST_DLPACK_NO_STREAM, NULL);
    if (release == RECORD_STREAM)
      gst_dlpack_memory_record_stream (memory, consumer);
    test_delay (consumer, 100);
    gdl_stream_copy (test_device (), consumer, seen + round * SIZE, loan->dl_tensor.data, SIZE,
                     NULL);
    loan->deleter (loan);
  }
  gdl_stream_synchronize (test_device (), consumer, NULL);
  for (guint round = 0; round < N_ROUNDS; round++)
    right += is_all (seen + round * SIZE, round + 1);
  return right;
}

GST_START_TEST (memory_is_reused_only_after_the_borrowers_work)
{
  assert_equals_int (read_slowly_and_drop (RELEASE_ON_STREAM), N_ROUNDS);
  assert_equals_int (read_slowly_and_drop (RECORD_STREAM), N_ROUNDS);
  fail_unless (read_slowly_and_drop (RELEASE_UNORDERED) < N_ROUNDS);
}
GST_END_TEST

GST_START_TEST (a_stock_reader_waits_for_a_write_to_a_plane)
{
  g_autoptr (GdlPool) pool = gdl_pool_new (test_device (), GDL_SPACE_DEVICE, 0);
  g_autoptr (GstBuffer) frame = make_late_frame (pool, TRUE);
  g_autoptr (GPtrArray) planes = NULL;
  DLManagedTensorVersioned *loan;
  GstVideoInfo info;

  gst_buffer_extract (frame, 0, seen, SIZE);
  fail_unless (is_all (seen, 1));
  gst_video_info_set_format (&info, GST_VIDEO_FORMAT_GRAY8, SIDE, SIDE);
  planes = gst_dlpack_frame_get_writable_planes (&frame, &info, NULL);
  loan = gst_dlpack_memory_export (planes->pdata[0], producer, NULL);
  test_delay (producer, 50);
  fill (planes->pdata[0], 2);
  loan->deleter (loan);
  gst_buffer_extract (frame, 0, seen, SIZE);
  fail_unless (is_all (seen, 2));
}
GST_END_TEST

GST_START_TEST (a_stock_reader_gets_the_last_row_of_a_pitched_frame)
{
  gint64 shape[] = {4, 8}, strides[] = {16, 1};
  const DLTensor view = {.data = patterns + 3 * SIZE,
                         .ndim = 2,
                         .dtype = GDL_UINT8,
                         .shape = shape,
                         .strides = strides};
  g_autoptr (GstBuffer) frame = gst_dlpack_frame_new (
      gdl_memory_new (test_device (), &view, 0, NULL, NULL), GST_VIDEO_FORMAT_GRAY8, NULL, NULL);

  assert_equals_int (gst_buffer_extract (frame, (gsize)3 * 16, seen, 8), 8);
  fail_unless (memcmp (seen, "\3\3\3\3\3\3\3\3", 8) == 0);
}
GST_END_TEST

#if GDL_HAVE_CUDA
GST_START_TEST (frames_from_another_context_work_with_one_warning)
{
  const gchar *caps_text = "video/x-raw(memory:CUDAMemory),format=RGBA,width=64,height=64";
  GstCudaContext *foreign = gst_cuda_context_new (0);
  GstElement *element = gst_parse_launch (
      "dlpackconvert device=cuda width=64 height=64 channels=gray dtype=uint8", NULL);
  GstHarness *harness = gst_harness_new_with_element (element, "sink", "src");
  g_autoptr (GstBus) bus = gst_bus_new ();
  g_autoptr (GstMessage) warning = NULL;
  g_autoptr (GError) text = NULL;
  GstVideoInfo info;

  gst_element_set_bus (element, bus);
  gst_harness_set_src_caps_str (harness, caps_text);
  gst_video_info_set_format (&info, GST_VIDEO_FORMAT_RGBA, SIDE, SIDE);
  for (guint8 value = 1; value <= 3; value++) {
    GstBuffer *frame = gst_buffer_new ();
    GstMemory *memory = gst_cuda_allocator_alloc (NULL, foreign, NULL, &info);
    GstVideoInfo *layout = &GST_CUDA_MEMORY_CAST (memory)->info;

    gst_buffer_append_memory (frame, memory);
    gst_buffer_add_video_meta_full (frame, GST_VIDEO_FRAME_FLAG_NONE, GST_VIDEO_FORMAT_RGBA, SIDE,
                                    SIDE, 1, layout->offset, layout->stride);
    gst_buffer_memset (frame, 0, value, gst_buffer_get_size (frame));
    convert (harness, frame);
    fail_unless (is_all (seen, value));
  }
  warning = gst_bus_pop_filtered (bus, GST_MESSAGE_WARNING);
  fail_unless (warning && !gst_bus_pop_filtered (bus, GST_MESSAGE_WARNING));
  gst_message_parse_warning (warning, &text, NULL);
  assert_error_mentions (text, "gst_dlpack_context_new");
  gst_element_set_bus (element, NULL);
  gst_harness_teardown (harness);
  gst_object_unref (element);
  gst_object_unref (foreign);
}
GST_END_TEST
#endif

static void
add_tests (Suite *suite, TCase *tests)
{
  tcase_add_checked_fixture (tests, set_up, tear_down);
  tcase_add_test (tests, export_makes_the_consumer_wait_for_a_late_producer);
  tcase_add_test (tests, preprocessing_waits_for_the_stream_of_a_late_frame);
  tcase_add_test (tests, memory_is_reused_only_after_the_borrowers_work);
  tcase_add_test (tests, a_stock_reader_waits_for_a_write_to_a_plane);
  tcase_add_test (tests, a_stock_reader_gets_the_last_row_of_a_pitched_frame);
#if GDL_HAVE_CUDA
  tcase_add_test (tests, frames_from_another_context_work_with_one_warning);
#endif
}

TEST_MAIN (TEST_CUDA, add_tests)
