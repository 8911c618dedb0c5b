/* What the elements that read frames agree with their neighbours: device, caps and allocation.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "tensor/cuda-frame.h"
#include "video/video.h"

#define GDL_VIDEO_CAPS                                                    \
  GST_VIDEO_CAPS_MAKE_WITH_FEATURES (GDL_CUDA_FEATURE, GDL_VIDEO_FORMATS) \
  "; " GST_VIDEO_CAPS_MAKE (GDL_VIDEO_FORMATS)

/* A custom query, answered by an element downstream that reads upstream tensors. */
#define GDL_TENSORS_QUERY "dlpack-wants-tensors"

/* The device for the property's value @choice. Its context is offered to the pipeline, unless it is
 * the @previous (nullable) one. */
GdlDevice *gdl_open_device (GstElement *element, const gchar *choice, GdlDevice *previous,
                            GError **error);

/* Whether the first structure of @caps is in CUDA memory. */
gboolean gdl_caps_are_cuda (const GstCaps *caps);

/* Of @caps, which it takes, those to offer on @device for a query with the filter @wanted. Both may
 * be NULL. */
GstCaps *gdl_offer_caps (GstCaps *caps, GdlDevice *device, GstCaps *wanted);

/* The caps of the other pad of an element that passes frames on, and downloads them if need be. */
GstCaps *gdl_get_sink_caps (GstPad *srcpad, GdlDevice *device, GstCaps *wanted);
GstCaps *gdl_get_src_caps (GstPad *sinkpad, GstCaps *wanted);

/* Whether @caps are in CUDA memory and @srcpad's peer refuses them. */
gboolean gdl_must_download (GstPad *srcpad, GstCaps *caps);

/* Answers upstream's allocation query for an element that holds @n_held frames. @frames_end_here
 * says that downstream never sees their memory, and so is not asked. */
gboolean gdl_propose_allocation (GstPad *srcpad, GstQuery *query, gboolean frames_end_here,
                                 guint n_held);
