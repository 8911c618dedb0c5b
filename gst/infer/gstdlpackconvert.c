/* dlpackconvert preprocesses each frame and attaches the result as the tensor `image`.
 *
 *   gst-launch-1.0 dlpackurisrc uri=street.mp4 ! dlpackconvert width=224 height=224 fit=crop \
 *       mean=0.485,0.456,0.406 std=0.229,0.224,0.225 ! dlpackinfer model=resnet50.onnx ! fakesink
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "infer/gstdlpackconvert.h"

#include "infer/gstdlpackfilter.h"

G_DECLARE_FINAL_TYPE (GstDLPackConvert, gst_dlpack_convert, GST, DLPACK_CONVERT, GstDLPackFilter)

struct _GstDLPackConvert {
  GstDLPackFilter parent;
};

G_DEFINE_FINAL_TYPE (GstDLPackConvert, gst_dlpack_convert, GST_TYPE_DLPACK_FILTER)
GST_ELEMENT_REGISTER_DEFINE (dlpackconvert, "dlpackconvert", GST_RANK_NONE,
                             gst_dlpack_convert_get_type ());

static void
gst_dlpack_convert_class_init (GstDLPackConvertClass *klass)
{
  gst_element_class_set_static_metadata (
      GST_ELEMENT_CLASS (klass), "DLPack preprocessing", "Filter/Analyzer/Video",
      "Attaches each frame to itself as a resized, normalised tensor", "The gst-dlpack authors");
  gst_dlpack_filter_class_setup (GST_DLPACK_FILTER_CLASS (klass), FALSE);
}

static void
gst_dlpack_convert_init (GstDLPackConvert *self)
{
}
