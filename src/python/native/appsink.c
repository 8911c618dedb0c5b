/* Setting up an appsink so that its frames need no copy, and taking them out.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

#include <gst/app/gstappsink.h>

/* Beyond the queue: the frame that waits to enter it, and the two that a `for` loop holds while it
 * takes the next. */
#define FRAMES_OUTSIDE_QUEUE 3
/* A decoder has at most 64 surfaces, and copies every frame when asked for more than it has. */
#define MAX_FRAMES_QUEUED 32

typedef struct {
  GDestroyNotify notify;
  gpointer data;
  GDestroyNotify release;
} Listener;

static GQuark
contents_quark (void)
{
  return g_quark_from_static_string ("gst-dlpack-envelope-contents");
}

/* An appsink keeps the buffer that was pulled last until the next pull, which would pin a decoder
 * surface and make every frame look shared. So it is given an envelope to keep. */
static GstPadProbeReturn
put_in_envelope (GstPad *pad, GstPadProbeInfo *info, gpointer unused)
{
  GstBuffer *buffer = GST_PAD_PROBE_INFO_BUFFER (info);
  GstBuffer *envelope = gst_buffer_new ();

  gst_buffer_copy_into (envelope, buffer, GST_BUFFER_COPY_FLAGS | GST_BUFFER_COPY_TIMESTAMPS, 0,
                        (gsize)-1);
  gst_mini_object_set_qdata (GST_MINI_OBJECT (envelope), contents_quark (), buffer,
                             (GDestroyNotify)gst_buffer_unref);
  GST_PAD_PROBE_INFO_DATA (info) = envelope;
  return GST_PAD_PROBE_OK;
}

GstBuffer *
gdl_py_appsink_take (GstElement *sink, GstCaps **caps)
{
  g_autoptr (GstSample) sample = gst_app_sink_try_pull_sample (GST_APP_SINK (sink), 0);
  GstBuffer *buffer, *contents;

  if (!sample)
    return NULL;
  *caps = gst_sample_get_caps (sample);
  if (*caps)
    gst_caps_ref (*caps);
  buffer = gst_sample_get_buffer (sample);
  contents = gst_mini_object_steal_qdata (GST_MINI_OBJECT (buffer), contents_quark ());
  return contents ? contents : gst_buffer_ref (buffer);
}

static gboolean
propose_allocation (GstAppSink *sink, GstQuery *query, gpointer unused)
{
  guint queued = MIN (gst_app_sink_get_max_buffers (sink), MAX_FRAMES_QUEUED);
  GstVideoInfo info;
  GstCaps *caps;

  gst_query_parse_allocation (query, &caps, NULL);
  if (!caps || !gst_structure_has_name (gst_caps_get_structure (caps, 0), "video/x-raw") ||
      !gst_video_info_from_caps (&info, caps))
    return FALSE;
  gst_query_add_allocation_meta (query, GST_VIDEO_META_API_TYPE, NULL);
  /* With no pool, a decoder that runs out of surfaces copies, and does not block. */
  gst_query_add_allocation_pool (query, NULL, (guint)info.size, queued + FRAMES_OUTSIDE_QUEUE, 0);
  return TRUE;
}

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
  GstAppSinkCallbacks callbacks = {.new_sample = on_sample,
                                   .propose_allocation = propose_allocation};
  g_autoptr (GstPad) pad = gst_element_get_static_pad (sink, "sink");
  Listener listener = {notify, data, release};

  gst_app_sink_set_buffer_list_support (GST_APP_SINK (sink), FALSE);
  /* That wait holds a lock which a change of state needs. The queued frames stay either way. */
  gst_app_sink_set_wait_on_eos (GST_APP_SINK (sink), FALSE);
  gst_app_sink_set_callbacks (GST_APP_SINK (sink), &callbacks,
                              g_memdup2 (&listener, sizeof listener), listener_free);
  /* Envelopes are empty, so a queue that is bounded in bytes needs the real buffers. */
  if (gst_app_sink_get_max_bytes (GST_APP_SINK (sink)) == 0)
    gst_pad_add_probe (pad, GST_PAD_PROBE_TYPE_BUFFER, put_in_envelope, NULL, NULL);
}
