/* Hands the luma of decoded frames to libtorch, where the decoder left it.
 *
 *   libtorch-frame VIDEO cpu|cuda
 *
 * libtorch's sum of each plane is compared with that of a plain loop over the mapped frame.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "example.h"

#include <ATen/DLConvertor.h>
#include <numeric>

namespace
{

constexpr int n_frames = 5;

/* The tensor keeps the frame alive, and lets go of it with its last reference. */
at::Tensor
to_torch (GstMemory *plane)
{
  g_autoptr (GError) error = nullptr;
  /* NULL is libtorch's default stream. Under a stream guard, pass getCurrentCUDAStream(). */
  DLManagedTensor *loan = gst_dlpack_memory_export_legacy (plane, nullptr, &error);

  example_check (error);
  return at::fromDLPack (loan);
}

/* Only for the check: to map a frame that is on the GPU, GStreamer downloads it. */
gint64
sum_on_cpu (GstBuffer *buffer, const GstVideoInfo *info)
{
  GstVideoFrame frame;
  gint64 sum = 0;

  if (!gst_video_frame_map (&frame, info, buffer, GST_MAP_READ))
    example_fail ("the frame cannot be mapped");
  for (gint64 y = 0; y < info->height; y++) {
    const guint8 *row =
        static_cast<guint8 *> (frame.data[0]) + y * GST_VIDEO_FRAME_PLANE_STRIDE (&frame, 0);

    sum = std::accumulate (row, row + info->width, sum);
  }
  gst_video_frame_unmap (&frame);
  return sum;
}

bool
check_frame (GstBuffer *buffer, GstCaps *caps, at::DeviceType device)
{
  g_autoptr (GError) error = nullptr;
  GstVideoInfo info;

  if (!gst_video_info_from_caps (&info, caps) || !GST_VIDEO_INFO_IS_YUV (&info) ||
      GST_VIDEO_INFO_COMP_PSTRIDE (&info, 0) != 1)
    example_fail ("this example takes planar 8-bit YUV video, such as most H.264");
  g_autoptr (GPtrArray) planes = gst_dlpack_frame_get_planes (buffer, &info, &error);
  example_check (error);

  auto *plane = static_cast<GstMemory *> (planes->pdata[0]);
  const void *address = gst_dlpack_memory_get_tensor (plane)->data;
  const at::Tensor luma = to_torch (plane);
  const gint64 sum = luma.sum ().item<gint64> (), expected = sum_on_cpu (buffer, &info);

  g_print ("%s: plane %p, at::Tensor %p, sum %" G_GINT64_FORMAT ", expected %" G_GINT64_FORMAT "\n",
           luma.device ().str ().c_str (), address, luma.const_data_ptr (), sum, expected);
  return luma.device ().type () == device && luma.const_data_ptr () == address && sum == expected;
}

} // namespace

int
main (int argc, char **argv)
{
  gst_init (&argc, &argv);
  if (argc != 3 || !(g_str_equal (argv[2], "cpu") || g_str_equal (argv[2], "cuda")))
    example_fail ("usage: libtorch-frame VIDEO cpu|cuda");

  GstElement *pipeline = example_parse ("dlpackurisrc name=source ! appsink name=sink");
  bool right = true;

  example_set (pipeline, "source", "uri", argv[1]);
  example_set (pipeline, "source", "device", argv[2]);
  gst_element_set_state (pipeline, GST_STATE_PLAYING);
  for (int i = 0; i < n_frames; i++) {
    g_autoptr (GstCaps) caps = nullptr;
    g_autoptr (GstBuffer) buffer = example_pull (pipeline, &caps);

    if (!buffer && i == 0)
      example_fail ("the video has no frames");
    if (buffer)
      right &= check_frame (buffer, caps, at::Device (argv[2]).type ());
  }
  example_stop (pipeline);
  return example_finish (right);
}
