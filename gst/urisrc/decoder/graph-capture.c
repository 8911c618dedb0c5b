/* Keeping CUDA graph captures away while one of GStreamer's hardware decoders opens.
 *
 * It does so at its first picture after the allocation query, and pushes frames within the same
 * call. A model downstream may be waiting to capture, so the lock is given up before anything
 * leaves the decoder.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/decoder/decode-bin.h"

#include "device/capture-lock.h"

#include <gst/video/gstvideodecoder.h>

#define WATCH_KEY "dlpack-captures"

/* The streaming thread's. */
typedef struct {
  GstPadChainFunction decode;
  gboolean may_open; /* from the allocation query to the next frame */
  gboolean is_decoding;
} CaptureWatch;

/* Each thread has its own, since others send queries and flushes through the same pad. */
static _Thread_local GdlCaptureLock *held;

static void
hold_if_needed (const CaptureWatch *watch)
{
  if (watch->may_open && watch->is_decoding && !held)
    held = gdl_capture_lock_exclude ();
}

static GstFlowReturn
decode (GstPad *pad, GstObject *decoder, GstBuffer *packet)
{
  CaptureWatch *watch = g_object_get_data (G_OBJECT (decoder), WATCH_KEY);
  GstFlowReturn flow;

  watch->is_decoding = TRUE;
  hold_if_needed (watch);
  flow = watch->decode (pad, decoder, packet);
  g_clear_pointer (&held, gdl_capture_lock_release);
  watch->is_decoding = FALSE;
  return flow;
}

static GstPadProbeReturn
let_go (GstPad *pad, GstPadProbeInfo *info, gpointer watch)
{
  if (info->type & GST_PAD_PROBE_TYPE_BUFFER)
    ((CaptureWatch *)watch)->may_open = FALSE;
  g_clear_pointer (&held, gdl_capture_lock_release);
  return GST_PAD_PROBE_OK;
}

void
gdl_graph_capture_watch (GstElement *decoder)
{
  GstPad *input = GST_VIDEO_DECODER_SINK_PAD (decoder);
  CaptureWatch *watch = g_new0 (CaptureWatch, 1);

  watch->decode = GST_PAD_CHAINFUNC (input);
  g_object_set_data_full (G_OBJECT (decoder), WATCH_KEY, watch, g_free);
  gst_pad_set_chain_function (input, decode);
  gst_pad_add_probe (GST_VIDEO_DECODER_SRC_PAD (decoder),
                     GST_PAD_PROBE_TYPE_DATA_DOWNSTREAM | GST_PAD_PROBE_TYPE_QUERY_DOWNSTREAM |
                         GST_PAD_PROBE_TYPE_PUSH,
                     let_go, watch, NULL);
}

void
gdl_graph_capture_expect_open (GstElement *decoder)
{
  CaptureWatch *watch = g_object_get_data (G_OBJECT (decoder), WATCH_KEY);

  watch->may_open = TRUE;
  hold_if_needed (watch);
}
