/* dlpackinfer runs a model on each frame, or on upstream tensors, and attaches the results.
 *
 *   gst-launch-1.0 -q dlpackurisrc uri=street.mp4 ! dlpackinfer model=yolo11n.onnx postprocess=yolo
 * \ fit=letterbox labels=coco.names ! dlpackjson ! fdsink
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "infer/gstdlpackinfer.h"

#include "infer/gstdlpackfilter.h"

G_DECLARE_FINAL_TYPE (GstDLPackInfer, gst_dlpack_infer, GST, DLPACK_INFER, GstDLPackFilter)

struct _GstDLPackInfer {
  GstDLPackFilter parent;
};

G_DEFINE_FINAL_TYPE (GstDLPackInfer, gst_dlpack_infer, GST_TYPE_DLPACK_FILTER)
GST_ELEMENT_REGISTER_DEFINE (dlpackinfer, "dlpackinfer", GST_RANK_NONE,
                             gst_dlpack_infer_get_type ());

static void
gst_dlpack_infer_class_init (GstDLPackInferClass *klass)
{
  gst_element_class_set_static_metadata (
      GST_ELEMENT_CLASS (klass), "DLPack inference", "Filter/Analyzer/Video",
      "Runs a model on frames where they are, batched across streams", "The gst-dlpack authors");
  gst_dlpack_filter_class_setup (GST_DLPACK_FILTER_CLASS (klass), TRUE);
}

static void
gst_dlpack_infer_init (GstDLPackInfer *self)
{
}
