/* Keeping a source element out of graph dumps, which print its URI and its password.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/enclosure.h"

struct _GdlEnclosure {
  GstElement parent;
  GstElement *origin; /* constant; a child */
};

G_DEFINE_FINAL_TYPE (GdlEnclosure, gdl_enclosure, GST_TYPE_ELEMENT)

static GstBusSyncReply
forward_message (GstBus *bus, GstMessage *message, gpointer self)
{
  gst_element_post_message (self, message);
  return GST_BUS_DROP;
}

GstElement *
gdl_enclosure_new (GstElement *origin)
{
  GdlEnclosure *self = g_object_new (GDL_TYPE_ENCLOSURE, NULL);
  g_autoptr (GstBus) bus =
      gst_object_ref_sink (g_object_new (GST_TYPE_BUS, "enable-async", FALSE, NULL));

  self->origin = origin;
  gst_object_set_parent (GST_OBJECT (origin), GST_OBJECT (self));
  gst_bus_set_sync_handler (bus, forward_message, self, NULL);
  gst_element_set_bus (origin, bus);
  return GST_ELEMENT (self);
}

static GstStateChangeReturn
gdl_enclosure_change_state (GstElement *element, GstStateChange transition)
{
  GstElement *origin = GDL_ENCLOSURE (element)->origin;

  gst_element_set_base_time (origin, gst_element_get_base_time (element));

  const GstStateChangeReturn result =
      gst_element_set_state (origin, GST_STATE_TRANSITION_NEXT (transition));
  if (result != GST_STATE_CHANGE_FAILURE)
    GST_ELEMENT_CLASS (gdl_enclosure_parent_class)->change_state (element, transition);
  return result;
}

static gboolean
gdl_enclosure_set_clock (GstElement *element, GstClock *clock)
{
  return gst_element_set_clock (GDL_ENCLOSURE (element)->origin, clock) &&
         GST_ELEMENT_CLASS (gdl_enclosure_parent_class)->set_clock (element, clock);
}

static void
gdl_enclosure_set_context (GstElement *element, GstContext *context)
{
  gst_element_set_context (GDL_ENCLOSURE (element)->origin, context);
}

static gboolean
gdl_enclosure_send_event (GstElement *element, GstEvent *event)
{
  return gst_element_send_event (GDL_ENCLOSURE (element)->origin, event);
}

static void
gdl_enclosure_finalize (GObject *object)
{
  GstElement *origin = GDL_ENCLOSURE (object)->origin;

  gst_element_set_bus (origin, NULL);
  gst_object_unparent (GST_OBJECT (origin));
  G_OBJECT_CLASS (gdl_enclosure_parent_class)->finalize (object);
}

static void
gdl_enclosure_class_init (GdlEnclosureClass *klass)
{
  GstElementClass *element_class = GST_ELEMENT_CLASS (klass);

  G_OBJECT_CLASS (klass)->finalize = gdl_enclosure_finalize;
  element_class->change_state = gdl_enclosure_change_state;
  element_class->set_clock = gdl_enclosure_set_clock;
  element_class->set_context = gdl_enclosure_set_context;
  element_class->send_event = gdl_enclosure_send_event;
}

/* A bin starts its sources last, which it cannot tell from links here. */
static void
gdl_enclosure_init (GdlEnclosure *self)
{
  GST_OBJECT_FLAG_SET (self, GST_ELEMENT_FLAG_SOURCE);
}
