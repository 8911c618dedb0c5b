/* Setting up an appsink, and hearing of its buffers.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

#include <gst/app/gstappsink.h>

typedef struct {
  GDestroyNotify notify;
  gpointer data;
  GDestroyNotify release;
} Listener;

static GstFlowReturn
on_sample (GstAppSink *sink, gpointer data)
{
  const Listener *listener = data;

  listener->notify (listener->data);
  return GST_FLOW_OK;
}

static void
listener_free (gpointer data)
{
  Listener *listener = data;

  listener->release (listener->data);
  g_free (listener);
}

void
gdl_py_appsink_prepare (GstElement *sink, GDestroyNotify notify, gpointer data,
                        GDestroyNotify release)
{
  GstAppSinkCallbacks callbacks = {.new_sample = on_sample};
  Listener listener = {notify, data, release};

  gst_dlpack_app_sink_prepare (sink);
  gst_app_sink_set_callbacks (GST_APP_SINK (sink), &callbacks,
                              g_memdup2 (&listener, sizeof listener), listener_free);
}
