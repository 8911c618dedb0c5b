/* What the elements that read frames agree with their neighbours: caps and allocation.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "common/events.h"
#include "tensor/cuda-frame.h"
#include "video/video.h"

#define GDL_VIDEO_CAPS                                                    \
  GST_VIDEO_CAPS_MAKE_WITH_FEATURES (GDL_CUDA_FEATURE, GDL_VIDEO_FORMATS) \
  "; " GST_VIDEO_CAPS_MAKE (GDL_VIDEO_FORMATS)

/* For an element that reads no pixels. CUDA memory comes first, so that nothing downloads for it.
 */
#define GDL_RESULTS_CAPS \
  "video/x-raw(" GDL_CUDA_FEATURE "); video/x-raw; video/x-raw(ANY); application/x-dlpack"

/* A custom query, answered by an element downstream that reads upstream tensors. */
#define GDL_TENSORS_QUERY "dlpack-wants-tensors"

/* Whether the first structure of @caps is in CUDA memory. */
gboolean gdl_caps_are_cuda (const GstCaps *caps);

/* Of @caps, which it takes, those to offer on @device for a query with the filter @wanted. Both may
 * be NULL. */
GstCaps *gdl_offer_caps (GstCaps *caps, GdlDevice *device, GstCaps *wanted);

/* The sink caps of an element that passes frames on, and downloads them if need be. */
GstCaps *gdl_get_sink_caps (GstPad *srcpad, GdlDevice *device, GstCaps *wanted);

/* Answers the caps @query on @pad of such an element, whose other pad is @other. */
gboolean gdl_answer_caps (GstPad *pad, GstPad *other, GdlDevice *device, GstQuery *query);

/* Why frames of @caps cannot leave @srcpad in CUDA memory; NULL where they can, or are not in it.
 */
const gchar *gdl_find_download_reason (GstPad *srcpad, GstCaps *caps);

/* All source pads upstream of a sink pad, or all sink pads downstream of a source pad, but for
 * those of bins. The array holds references. */
GPtrArray *gdl_pad_list_linked (GstPad *pad);

/* The index of the GPU whose CUDA context the peer of @pad has, or -1. */
gint gdl_pad_get_peer_gpu (GstPad *pad);

/* Whether the source upstream of @sinkpad is live. */
gboolean gdl_upstream_is_live (GstPad *sinkpad);

/* Answers upstream's allocation query for an element that holds @n_held frames. @frames_end_here
 * says that downstream never sees their memory, and so is not asked. */
gboolean gdl_propose_allocation (GstPad *srcpad, GstQuery *query, gboolean frames_end_here,
                                 guint n_held);

/* Takes @caps. What @filter (nullable) allows of them, in its order. */
GstCaps *gdl_caps_filter (GstCaps *caps, GstCaps *filter);
