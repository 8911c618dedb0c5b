/* Reading events and queries, our own event, and event functions that tell a flush from an error.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "common/events.h"

#define DROPPED "dlpack-dropped"

typedef struct {
  GstPadEventFunction function;
  GstPad *src;
} Handler;

/* Its peer does not matter: gst_pad_push_event() keeps a sticky event that the peer refuses, and
 * the next buffer gets the peer's own answer. */
static gboolean
is_closed (GstPad *src)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (GST_OBJECT_GET_LOCK (src));

  return GST_PAD_IS_FLUSHING (src) || GST_PAD_IS_EOS (src);
}

/* The source pad cannot reopen before it is asked, since that takes the stream lock of @sink, which
 * a serialized event holds. */
static GstFlowReturn
handle_event (GstPad *sink, GstObject *parent, GstEvent *event)
{
  const Handler *handler = sink->eventdata;
  const gboolean is_caps = GST_EVENT_TYPE (event) == GST_EVENT_CAPS;

  if (handler->function (sink, parent, event))
    return GST_FLOW_OK;
  if (is_closed (handler->src))
    return GST_FLOW_FLUSHING;
  return is_caps ? GST_FLOW_NOT_NEGOTIATED : GST_FLOW_ERROR;
}

void
gdl_pad_set_event_function (GstPad *sink, GstPadEventFunction function, GstPad *src)
{
  const Handler handler = {function, src};

  gst_pad_set_event_full_function_full (sink, handle_event, g_memdup2 (&handler, sizeof handler),
                                        g_free);
}

GstEvent *
gdl_event_new_dropped (guint64 frames)
{
  return gst_event_new_custom (GST_EVENT_CUSTOM_DOWNSTREAM,
                               gst_structure_new (DROPPED, "frames", G_TYPE_UINT64, frames, NULL));
}

guint64
gdl_event_get_dropped (GstEvent *event)
{
  guint64 frames = 0;

  if (GST_EVENT_TYPE (event) == GST_EVENT_CUSTOM_DOWNSTREAM && gst_event_has_name (event, DROPPED))
    gst_structure_get_uint64 (gst_event_get_structure (event), "frames", &frames);
  return frames;
}

GstCaps *
gdl_event_get_caps (gpointer item)
{
  GstCaps *caps = NULL;

  if (GST_IS_EVENT (item) && GST_EVENT_TYPE (item) == GST_EVENT_CAPS)
    gst_event_parse_caps (item, &caps);
  return caps;
}

gboolean
gdl_query_has_name (GstQuery *query, const gchar *name)
{
  const GstStructure *structure = gst_query_get_structure (query);

  return structure && gst_structure_has_name (structure, name);
}
