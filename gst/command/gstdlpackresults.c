/* dlpackresults passes on each frame's results without the frame, whose surface goes back to its
 * decoder. The results can then wait for their turn at a tracker in another pipeline.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "base/gstdlpackfilter.h"
#include "meta/weak.h"

#include <gst/analytics/analytics.h>

#define SRC_CAPS "application/x-dlpack"

G_DECLARE_FINAL_TYPE (GstDLPackResultsFilter, gst_dlpack_results_filter, GST, DLPACK_RESULTS_FILTER,
                      GstDLPackFilter)

struct _GstDLPackResultsFilter {
  GstDLPackFilter parent;
  gdouble weak_threshold; /* does not change once the element has started */
};

G_DEFINE_FINAL_TYPE (GstDLPackResultsFilter, gst_dlpack_results_filter, GST_TYPE_DLPACK_FILTER)
GST_ELEMENT_REGISTER_DEFINE (dlpackresults, "dlpackresults", GST_RANK_NONE,
                             gst_dlpack_results_filter_get_type ());

/* Of the caps, only the size goes on. */
static gboolean
sink_event (GstDLPackFilter *filter, GstEvent *event)
{
  g_autoptr (GstCaps) caps = NULL;

  if (GST_EVENT_TYPE (event) != GST_EVENT_CAPS)
    return gst_pad_event_default (filter->sinkpad, GST_OBJECT (filter), event);
  caps = gst_caps_new_empty_simple (SRC_CAPS);
  if (filter->width > 0)
    gst_caps_set_simple (caps, "width", G_TYPE_INT, filter->width, "height", G_TYPE_INT,
                         filter->height, NULL);
  gst_event_unref (event);
  return gdl_filter_set_src_caps (filter, caps, NULL);
}

static gboolean
answer_query (GstDLPackFilter *filter, GstPad *pad, GstQuery *query)
{
  const GstDLPackFilterClass *parent_class = gst_dlpack_results_filter_parent_class;

  return gdl_weak_query_answer (query,
                                (gfloat)GST_DLPACK_RESULTS_FILTER (filter)->weak_threshold) ||
         parent_class->query (filter, pad, query);
}

static gboolean
drop_holder_of_memory (GstBuffer *buffer, GstMeta **meta, gpointer unused)
{
  const GType api = (*meta)->info->api;

  if (api == GST_PARENT_BUFFER_META_API_TYPE || api == GST_TENSOR_META_API_TYPE)
    *meta = NULL;
  return TRUE;
}

static GstBuffer *
transform (GstDLPackFilter *filter, GstBuffer *frame, GError **error)
{
  GstBuffer *results = gst_buffer_new ();

  gst_buffer_copy_into (results, frame, GST_BUFFER_COPY_METADATA, 0, -1);
  gst_buffer_foreach_meta (results, drop_holder_of_memory, NULL);
  gst_buffer_unref (frame);
  return results;
}

static void
gst_dlpack_results_filter_class_init (GstDLPackResultsFilterClass *klass)
{
  static const GdlFilterDetails details = {
      .name = "dlpackresults",
      .long_name = "Results alone",
      .classification = "Filter/Metadata",
      .description = "Passes on each frame's results without the frame",
      .sink_caps = "video/x-raw(" GDL_CUDA_FEATURE "); video/x-raw",
      .src_caps = SRC_CAPS,
  };
  GstDLPackFilterClass *filter_class = &klass->parent_class;

  filter_class->transform = transform;
  filter_class->sink_event = sink_event;
  filter_class->query = answer_query;
  gdl_filter_class_setup (filter_class, &details);
  gdl_class_add_field (klass, offsetof (GstDLPackResultsFilter, weak_threshold),
                       gdl_param_spec_number (G_TYPE_DOUBLE, "weak-threshold",
                                              "That of the tracker", 0, 1, 1, GDL_PARAM_READY));
}

static void
gst_dlpack_results_filter_init (GstDLPackResultsFilter *self)
{
}
