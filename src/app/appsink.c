/* Setting up an appsink so that its frames need no copy, and taking them out.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "meta/tensors.h"

#include "base/negotiation.h"

#include <gst/app/gstappsink.h>

/* Beyond the queue: the frame that waits to enter it, and the two that a loop holds while it
 * takes the next. */
#define FRAMES_OUTSIDE_QUEUE 3
/* A decoder has at most 64 surfaces, and copies every frame when asked for more than it has. */
#define MAX_FRAMES_QUEUED 32
#define POLL_MICROSECONDS 500

static GQuark
contents_quark (void)
{
  return g_quark_from_static_string ("gst-dlpack-wrapper-contents");
}

#if GST_CHECK_VERSION(1, 28, 0)

static void
start_counting (GstElement *sink)
{
}

static void
count_wrapper (GstBuffer *wrapper, GstElement *sink)
{
}

static void
discount_wrapper (GstBuffer *wrapper)
{
}

guint
gst_dlpack_app_sink_get_level (GstElement *sink)
{
  g_return_val_if_fail (GST_IS_APP_SINK (sink), 0);
  return (guint)gst_app_sink_get_current_level_buffers (GST_APP_SINK (sink));
}

#else

/* The sink does not tell its level, nor what it drops or flushes. So each wrapper is counted until
 * it is pulled or freed. It may outlive the sink, and both hold a reference to this. */
typedef struct {
  gint wrappers;
  gint is_buffer_last; /* and not an event, of all that has reached the sink in order */
} Level;

static GQuark
level_quark (void)
{
  return g_quark_from_static_string ("gst-dlpack-level");
}

static GstPadProbeReturn
note_last (GstPad *pad, GstPadProbeInfo *info, gpointer level)
{
  const gboolean is_buffer = GST_IS_BUFFER (info->data);

  if (is_buffer || GST_EVENT_IS_SERIALIZED (info->data))
    g_atomic_int_set (&((Level *)level)->is_buffer_last, is_buffer);
  return GST_PAD_PROBE_OK;
}

static void
start_counting (GstElement *sink)
{
  Level *level = g_atomic_rc_box_new0 (Level);

  g_object_set_qdata_full (G_OBJECT (sink), level_quark (), level, g_atomic_rc_box_release);
  gst_pad_add_probe (GST_BASE_SINK_PAD (sink),
                     GST_PAD_PROBE_TYPE_BUFFER | GST_PAD_PROBE_TYPE_EVENT_DOWNSTREAM, note_last,
                     level, NULL);
}

static void
count_down (gpointer level)
{
  g_atomic_int_add (&((Level *)level)->wrappers, -1);
  g_atomic_rc_box_release (level);
}

static void
count_wrapper (GstBuffer *wrapper, GstElement *sink)
{
  Level *level = g_object_get_qdata (G_OBJECT (sink), level_quark ());

  g_atomic_int_inc (&level->wrappers);
  gst_mini_object_set_qdata (GST_MINI_OBJECT (wrapper), level_quark (),
                             g_atomic_rc_box_acquire (level), count_down);
}

static void
discount_wrapper (GstBuffer *wrapper)
{
  gst_mini_object_set_qdata (GST_MINI_OBJECT (wrapper), level_quark (), NULL, NULL);
}

guint
gst_dlpack_app_sink_get_level (GstElement *sink)
{
  Level *level;
  gboolean has_prerolled_buffer;

  g_return_val_if_fail (GST_IS_APP_SINK (sink), 0);
  level = g_object_get_qdata (G_OBJECT (sink), level_quark ());
  g_return_val_if_fail (level, 0);
  /* It does not enter the queue until the sink plays. The lock that guards the sink's flag is held
   * while the sink waits for room. */
  has_prerolled_buffer = g_atomic_int_get (&GST_BASE_SINK (sink)->have_preroll) &&
                         g_atomic_int_get (&level->is_buffer_last);
  return MAX (g_atomic_int_get (&level->wrappers) - has_prerolled_buffer, 0);
}

#endif

/* Upstream fault: an appsink keeps the buffer that was pulled last until the next pull; seen in
 * 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gst-plugins-base/gst-libs/gst/app/gstappsink.c
 * That would pin a decoder surface and make every frame look shared. So it is given an empty
 * wrapper to keep. */
static GstPadProbeReturn
wrap_buffer (GstPad *pad, GstPadProbeInfo *info, gpointer sink)
{
  GstBuffer *buffer = GST_PAD_PROBE_INFO_BUFFER (info);
  GstBuffer *wrapper = gst_buffer_new ();

  gst_buffer_copy_into (wrapper, buffer, GST_BUFFER_COPY_FLAGS | GST_BUFFER_COPY_TIMESTAMPS, 0,
                        (gsize)-1);
  /* A queue that is bounded in bytes needs to see them. */
  if (gst_app_sink_get_max_bytes (sink) > 0)
    for (guint i = 0; i < gst_buffer_n_memory (buffer); i++)
      gst_buffer_append_memory (wrapper, gst_buffer_get_memory (buffer, i));
  count_wrapper (wrapper, sink);
  gst_mini_object_set_qdata (GST_MINI_OBJECT (wrapper), contents_quark (), buffer,
                             (GDestroyNotify)gst_buffer_unref);
  GST_PAD_PROBE_INFO_DATA (info) = wrapper;
  return GST_PAD_PROBE_OK;
}

static gboolean
is_full_while_starting (GstElement *sink)
{
  const guint most = gst_app_sink_get_max_buffers (GST_APP_SINK (sink));
  gboolean is_to_play;

  if (GST_STATE_TRYLOCK (sink)) {
    GST_STATE_UNLOCK (sink);
    return FALSE;
  }
  GST_OBJECT_LOCK (sink);
  is_to_play = GST_STATE_TARGET (sink) == GST_STATE_PLAYING;
  GST_OBJECT_UNLOCK (sink);
  return is_to_play && most > 0 && gst_dlpack_app_sink_get_level (sink) >= most;
}

static gboolean
is_flushing (GstPad *pad)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (GST_OBJECT_GET_LOCK (pad));

  return GST_PAD_IS_FLUSHING (pad);
}

/* Upstream fault: a sink whose first buffer comes as it is being set playing takes buffers before
 * that call is over; seen in 1.28.1.
 * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gstreamer/libs/gst/base/gstbasesink.c
 * Once full it would wait with a lock that the call needs, and the caller may be the one who
 * pulls. So a buffer waits here, where it holds no such lock. */
static GstPadProbeReturn
let_state_change_finish (GstPad *pad, GstPadProbeInfo *info, gpointer sink)
{
  while (is_full_while_starting (sink) && !is_flushing (pad))
    g_usleep (POLL_MICROSECONDS);
  return GST_PAD_PROBE_OK;
}

/* A probe and not the sink's callback, which is the application's to set. */
static GstPadProbeReturn
propose_allocation (GstPad *pad, GstPadProbeInfo *probe, gpointer sink)
{
  if (GST_QUERY_TYPE (probe->data) != GST_QUERY_ALLOCATION)
    return GST_PAD_PROBE_OK;
  const guint queued = MIN (gst_app_sink_get_max_buffers (sink), MAX_FRAMES_QUEUED);

  return gdl_propose_allocation (NULL, probe->data, TRUE, queued + FRAMES_OUTSIDE_QUEUE)
             ? GST_PAD_PROBE_HANDLED
             : GST_PAD_PROBE_OK;
}

void
gst_dlpack_app_sink_prepare (GstElement *sink)
{
  GstPad *pad;

  g_return_if_fail (GST_IS_APP_SINK (sink));
  /* A second wrapper would hide the first. */
  if (!g_object_replace_data (G_OBJECT (sink), "dlpack-prepared", NULL, sink, NULL, NULL))
    return;
  pad = GST_BASE_SINK_PAD (sink);
  gst_app_sink_set_buffer_list_support (GST_APP_SINK (sink), FALSE);
  /* That wait holds a lock which a change of state needs. The queued frames stay either way. */
  gst_app_sink_set_wait_on_eos (GST_APP_SINK (sink), FALSE);
  start_counting (sink);
  gst_pad_add_probe (pad, GST_PAD_PROBE_TYPE_QUERY_DOWNSTREAM | GST_PAD_PROBE_TYPE_PUSH,
                     propose_allocation, sink, NULL);
  gst_pad_add_probe (pad, GST_PAD_PROBE_TYPE_BUFFER, let_state_change_finish, sink, NULL);
  gst_pad_add_probe (pad, GST_PAD_PROBE_TYPE_BUFFER, wrap_buffer, sink, NULL);
}

GstBuffer *
gst_dlpack_app_sink_pull (GstElement *sink, GstClockTime timeout, GstCaps **caps)
{
  g_autoptr (GstSample) sample = NULL;
  GstBuffer *buffer, *contents;
  GstClockTime position;

  g_return_val_if_fail (GST_IS_APP_SINK (sink), NULL);
  if (caps)
    *caps = NULL;
  sample = gst_app_sink_try_pull_sample (GST_APP_SINK (sink), timeout);
  if (!sample)
    return NULL;
  if (caps)
    gst_caps_replace (caps, gst_sample_get_caps (sample));
  buffer = gst_sample_get_buffer (sample);
  discount_wrapper (buffer);
  contents = gst_mini_object_steal_qdata (GST_MINI_OBJECT (buffer), contents_quark ());
  position = gdl_buffer_get_position (buffer, gst_sample_get_segment (sample));
  buffer = contents ? contents : gst_buffer_ref (buffer);

  /* The caller gets no segment. Coded frames keep their PTS, which belongs with their DTS. */
  if (position != GST_BUFFER_PTS (buffer) && !GST_BUFFER_DTS_IS_VALID (buffer)) {
    buffer = gdl_buffer_make_writable (buffer);
    GST_BUFFER_PTS (buffer) = position;
  }
  return buffer;
}
