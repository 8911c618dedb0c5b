/* dlpackresults passes on each frame's results without the frame, whose surface goes back to its
 * decoder. The results can then wait for their turn at a tracker in another pipeline.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "command/gstdlpackresults.h"

#include "common/property.h"
#include "meta/weak.h"

#include <gst/analytics/analytics.h>
#include <gst/base/gstbasetransform.h>
#include <gst/video/video.h>

#define SINK_CAPS "video/x-raw(memory:CUDAMemory); video/x-raw"
#define SRC_CAPS "application/x-dlpack"

G_DECLARE_FINAL_TYPE (GstDLPackResultsFilter, gst_dlpack_results_filter, GST, DLPACK_RESULTS_FILTER,
                      GstBaseTransform)

struct _GstDLPackResultsFilter {
  GstBaseTransform parent;
  gdouble weak_threshold; /* does not change once the element has started */
};

static GstStaticPadTemplate sink_template =
    GST_STATIC_PAD_TEMPLATE ("sink", GST_PAD_SINK, GST_PAD_ALWAYS, GST_STATIC_CAPS (SINK_CAPS));

static GstStaticPadTemplate src_template =
    GST_STATIC_PAD_TEMPLATE ("src", GST_PAD_SRC, GST_PAD_ALWAYS, GST_STATIC_CAPS (SRC_CAPS));

G_DEFINE_FINAL_TYPE (GstDLPackResultsFilter, gst_dlpack_results_filter, GST_TYPE_BASE_TRANSFORM)
GST_ELEMENT_REGISTER_DEFINE (dlpackresults, "dlpackresults", GST_RANK_NONE,
                             gst_dlpack_results_filter_get_type ());

/* Only the size goes on. */
static GstCaps *
transform_caps (GstBaseTransform *base, GstPadDirection direction, GstCaps *caps, GstCaps *filter)
{
  g_autoptr (GstCaps) other =
      gst_caps_from_string (direction == GST_PAD_SRC ? SINK_CAPS : SRC_CAPS);
  gint width, height;

  if (direction == GST_PAD_SINK && gst_caps_is_fixed (caps) &&
      gst_structure_get (gst_caps_get_structure (caps, 0), "width", G_TYPE_INT, &width, "height",
                         G_TYPE_INT, &height, NULL))
    gst_caps_set_simple (other, "width", G_TYPE_INT, width, "height", G_TYPE_INT, height, NULL);
  return filter ? gst_caps_intersect_full (other, filter, GST_CAPS_INTERSECT_FIRST)
                : g_steal_pointer (&other);
}

static gboolean
take_query (GstBaseTransform *base, GstPadDirection direction, GstQuery *query)
{
  if (GST_QUERY_TYPE (query) == GST_QUERY_ALLOCATION) {
    gst_query_add_allocation_meta (query, GST_VIDEO_META_API_TYPE, NULL);
    gst_query_add_allocation_meta (query, GST_VIDEO_CROP_META_API_TYPE, NULL);
    return TRUE;
  }
  return gdl_weak_query_answer (query, (gfloat)GST_DLPACK_RESULTS_FILTER (base)->weak_threshold) ||
         GST_BASE_TRANSFORM_CLASS (gst_dlpack_results_filter_parent_class)
             ->query (base, direction, query);
}

static gboolean
drop_holder_of_memory (GstBuffer *buffer, GstMeta **meta, gpointer unused)
{
  const GType api = (*meta)->info->api;

  if (api == GST_PARENT_BUFFER_META_API_TYPE || api == GST_TENSOR_META_API_TYPE)
    *meta = NULL;
  return TRUE;
}

static GstFlowReturn
generate_output (GstBaseTransform *base, GstBuffer **results)
{
  g_autoptr (GstBuffer) frame = g_steal_pointer (&base->queued_buf);

  *results = frame ? gst_buffer_new () : NULL;
  if (frame) {
    gst_buffer_copy_into (*results, frame, GST_BUFFER_COPY_METADATA, 0, -1);
    gst_buffer_foreach_meta (*results, drop_holder_of_memory, NULL);
  }
  return GST_FLOW_OK;
}

/* Without one, the base class takes the element for one that passes its caps through. */
static GstFlowReturn
transform (GstBaseTransform *base, GstBuffer *frame, GstBuffer *results)
{
  return GST_FLOW_OK;
}

static void
set_property (GObject *object, guint id, const GValue *value, GParamSpec *spec)
{
  if (gdl_property_accept (GST_ELEMENT (object), spec, value))
    GST_DLPACK_RESULTS_FILTER (object)->weak_threshold = g_value_get_double (value);
}

static void
gst_dlpack_results_filter_class_init (GstDLPackResultsFilterClass *klass)
{
  GObjectClass *object_class = G_OBJECT_CLASS (klass);
  GstElementClass *element_class = GST_ELEMENT_CLASS (klass);
  GstBaseTransformClass *transform_class = GST_BASE_TRANSFORM_CLASS (klass);

  object_class->set_property = set_property;
  transform_class->transform_caps = transform_caps;
  transform_class->transform = transform;
  transform_class->query = take_query;
  transform_class->generate_output = generate_output;
  g_object_class_install_property (
      object_class, 1,
      g_param_spec_double ("weak-threshold", NULL, "That of the tracker", 0, 1, 1,
                           G_PARAM_WRITABLE | G_PARAM_CONSTRUCT | G_PARAM_STATIC_STRINGS));
  gst_element_class_add_static_pad_template (element_class, &sink_template);
  gst_element_class_add_static_pad_template (element_class, &src_template);
  gst_element_class_set_static_metadata (element_class, "Results alone", "Filter/Metadata",
                                         "Passes on each frame's results without the frame",
                                         "The gst-dlpack authors");
}

static void
gst_dlpack_results_filter_init (GstDLPackResultsFilter *self)
{
}
