/* dlpackedit: calls the application's function for each frame, which can change its objects.
 *
 *   gstdlpack.Pipeline("dlpackurisrc uri=street.mp4 ! dlpackinfer model=yolo.onnx ! dlpackedit"
 *                      " ! dlpacktrack ! appsink", edit=lambda frame: frame.objects[:1])
 *
 * It is an element and no pad probe, so that those behind it know that any label may come.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "base/gstdlpackfilter.h"
#include "common/property.h"
#include "meta/relations.h"

G_DECLARE_FINAL_TYPE (GstDLPackEdit, gst_dlpack_edit, GST, DLPACK_EDIT, GstDLPackFilter)

struct _GstDLPackEdit {
  GstDLPackFilter parent;

  /* These do not change once the element has started. */
  GstDLPackEditFunc function;
  gpointer user_data;
};

G_DEFINE_FINAL_TYPE (GstDLPackEdit, gst_dlpack_edit, GST_TYPE_DLPACK_FILTER)
GST_ELEMENT_REGISTER_DEFINE (dlpackedit, "dlpackedit", GST_RANK_NONE, gst_dlpack_edit_get_type ());

void
gst_dlpack_edit_set_function (GstElement *element, GstDLPackEditFunc function, gpointer user_data,
                              GDestroyNotify destroy)
{
  g_return_if_fail (GST_IS_DLPACK_EDIT (element) && function);
  g_return_if_fail (!gdl_element_has_started (element));
  GST_DLPACK_EDIT (element)->function = function;
  GST_DLPACK_EDIT (element)->user_data = user_data;
  g_object_set_data_full (G_OBJECT (element), "dlpack-user-data", user_data,
                          user_data ? destroy : NULL);
}

static GstBuffer *
transform (GstDLPackFilter *filter, GstBuffer *buffer, GError **error)
{
  GstDLPackEdit *self = GST_DLPACK_EDIT (filter);
  g_autoptr (GstCaps) caps = gst_pad_get_current_caps (filter->sinkpad);
  GstDLPackEditFrame frame = {.caps = caps,
                              .position = gdl_buffer_get_position (buffer, &filter->segment)};

  frame.buffer = gdl_buffer_make_writable (buffer);
  if (self->function (&frame, self->user_data, error)) {
    g_clear_error (error);
    return frame.buffer;
  }
  if (!*error)
    gdl_fail (error, GST_DLPACK_ERROR_INVALID, "The application's function has failed.");
  gst_clear_buffer (&frame.buffer);
  return NULL;
}

static gboolean
start (GstDLPackFilter *filter, GError **error)
{
  return GST_DLPACK_EDIT (filter)->function ||
         gdl_fail (error, GST_DLPACK_ERROR_INVALID,
                   "dlpackedit has no function to call. Pass edit= in Python, or call "
                   "gst_dlpack_edit_set_function() or gst_dlpack_streams_set_edit_function().");
}

static void
gst_dlpack_edit_class_init (GstDLPackEditClass *klass)
{
  static const GdlFilterDetails details = {
      .name = "dlpackedit",
      .long_name = "Object editor",
      .classification = "Filter/Metadata",
      .description = "Lets an application drop, relabel and add each frame's objects",
      .sink_caps = "video/x-raw(ANY); application/x-dlpack",
  };
  GstDLPackFilterClass *filter_class = &klass->parent_class;

  filter_class->start = start;
  filter_class->transform = transform;
  gdl_filter_class_setup (filter_class, &details);
}

static void
gst_dlpack_edit_init (GstDLPackEdit *self)
{
}
