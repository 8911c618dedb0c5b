/* Keeping a source element out of graph dumps, which print its URI and its password.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/demux/demux-bin.h"

#define GDL_TYPE_SOURCE_WRAPPER (gdl_source_wrapper_get_type ())
G_DECLARE_FINAL_TYPE (GdlSourceWrapper, gdl_source_wrapper, GDL, SOURCE_WRAPPER, GstElement)

struct _GdlSourceWrapper {
  GstElement parent;
  GstElement *source_element; /* constant; a child */
};

G_DEFINE_FINAL_TYPE (GdlSourceWrapper, gdl_source_wrapper, GST_TYPE_ELEMENT)

static GstBusSyncReply
forward_message (GstBus *bus, GstMessage *message, gpointer self)
{
  gst_element_post_message (self, message);
  return GST_BUS_DROP;
}

GstElement *
gdl_source_wrapper_new (GstElement *source_element)
{
  GdlSourceWrapper *self = g_object_new (GDL_TYPE_SOURCE_WRAPPER, NULL);
  g_autoptr (GstBus) bus =
      gst_object_ref_sink (g_object_new (GST_TYPE_BUS, "enable-async", FALSE, NULL));

  self->source_element = source_element;
  gst_object_set_parent (GST_OBJECT (source_element), GST_OBJECT (self));
  gst_bus_set_sync_handler (bus, forward_message, self, NULL);
  gst_element_set_bus (source_element, bus);
  return GST_ELEMENT (self);
}

static GstStateChangeReturn
gdl_source_wrapper_change_state (GstElement *element, GstStateChange transition)
{
  GstElement *source_element = GDL_SOURCE_WRAPPER (element)->source_element;

  gst_element_set_base_time (source_element, gst_element_get_base_time (element));

  const GstStateChangeReturn result =
      gst_element_set_state (source_element, GST_STATE_TRANSITION_NEXT (transition));
  if (result != GST_STATE_CHANGE_FAILURE)
    GST_ELEMENT_CLASS (gdl_source_wrapper_parent_class)->change_state (element, transition);
  return result;
}

static gboolean
gdl_source_wrapper_set_clock (GstElement *element, GstClock *clock)
{
  return gst_element_set_clock (GDL_SOURCE_WRAPPER (element)->source_element, clock) &&
         GST_ELEMENT_CLASS (gdl_source_wrapper_parent_class)->set_clock (element, clock);
}

static void
gdl_source_wrapper_set_context (GstElement *element, GstContext *context)
{
  gst_element_set_context (GDL_SOURCE_WRAPPER (element)->source_element, context);
}

static gboolean
gdl_source_wrapper_send_event (GstElement *element, GstEvent *event)
{
  return gst_element_send_event (GDL_SOURCE_WRAPPER (element)->source_element, event);
}

static void
gdl_source_wrapper_finalize (GObject *object)
{
  GstElement *source_element = GDL_SOURCE_WRAPPER (object)->source_element;

  gst_element_set_bus (source_element, NULL);
  gst_object_unparent (GST_OBJECT (source_element));
  G_OBJECT_CLASS (gdl_source_wrapper_parent_class)->finalize (object);
}

static void
gdl_source_wrapper_class_init (GdlSourceWrapperClass *klass)
{
  GstElementClass *element_class = GST_ELEMENT_CLASS (klass);

  G_OBJECT_CLASS (klass)->finalize = gdl_source_wrapper_finalize;
  element_class->change_state = gdl_source_wrapper_change_state;
  element_class->set_clock = gdl_source_wrapper_set_clock;
  element_class->set_context = gdl_source_wrapper_set_context;
  element_class->send_event = gdl_source_wrapper_send_event;
}

/* A bin starts its sources last, which it cannot tell from links here. */
static void
gdl_source_wrapper_init (GdlSourceWrapper *self)
{
  GST_OBJECT_FLAG_SET (self, GST_ELEMENT_FLAG_SOURCE);
}
