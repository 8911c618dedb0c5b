/* One run of dlpackurisrc: the options, counts and reports that all of its parts share.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "urisrc/source.h"

#include "base/surfaces.h"
#include "common/report.h"
#include "tensor/cuda-frame.h"
#include "urisrc/location.h"

GDL_DEFINE_DEBUG_CATEGORY ("dlpackurisrc", "Files and cameras")

#define JITTER_MILLISECONDS 400

static const gchar *const state_names[] = {
    [GDL_SOURCE_STOPPED] = "stopped",     [GDL_SOURCE_CONNECTING] = "connecting",
    [GDL_SOURCE_STREAMING] = "streaming", [GDL_SOURCE_RECONNECTING] = "reconnecting",
    [GDL_SOURCE_ENDED] = "ended",         [GDL_SOURCE_FAILED] = "failed",
};

GdlSource *
gdl_source_new (GstElement *element, const gchar *location, const gchar *stream_name,
                const GdlSourceOptions *options, GdlZeroCopy policy)
{
  GdlSource *source = g_atomic_rc_box_new0 (GdlSource);

  source->element = element;
  source->options = *options;
  source->counter = gdl_copy_counter_new (element, policy);
  source->location = g_strdup (location ? location : "");
  source->name = gdl_location_get_name (source->location);
  source->stream_name = g_utf8_make_valid (stream_name ? stream_name : source->name, -1);
  source->decoder = "none";
  return source;
}

GdlSource *
gdl_source_ref (GdlSource *source)
{
  return g_atomic_rc_box_acquire (source);
}

static void
clear (gpointer data)
{
  GdlSource *source = data;

  gdl_copy_counter_unref (source->counter);
  g_free (source->location);
  g_free (source->name);
  g_free (source->stream_name);
}

void
gdl_source_unref (GdlSource *source)
{
  g_atomic_rc_box_release_full (source, clear);
}

static gboolean
enter_state (GdlSource *source, GdlSourceState state)
{
  GdlSourceState old = source->state;

  while (old != state && old != GDL_SOURCE_FAILED)
    if (atomic_compare_exchange_weak (&source->state, &old, state))
      return TRUE;
  return FALSE;
}

static void
post_state (GdlSource *source, GdlSourceState state, const gchar *reason)
{
  /* A source that is behind comes to a change later than it happened. */
  const gint64 frame_at =
      state == GDL_SOURCE_STREAMING ? source->frame_at : atomic_exchange (&source->frame_at, 0);
  const guint64 age = frame_at ? (g_get_monotonic_time () - frame_at) * GST_USECOND : 0;
  GstStructure *fields = gst_structure_new (
      "dlpack-source", "stream", G_TYPE_STRING, source->stream_name, "state", G_TYPE_STRING,
      state_names[state], "reason", G_TYPE_STRING, reason ? reason : "", "time-ns", G_TYPE_UINT64,
      g_get_real_time () * GST_USECOND - age, NULL);

  GST_INFO_OBJECT (source->element, "%" GST_PTR_FORMAT, fields);
  gst_element_post_message (source->element,
                            gst_message_new_element (GST_OBJECT (source->element), fields));
}

void
gdl_source_set_state (GdlSource *source, GdlSourceState state, const gchar *reason)
{
  if (enter_state (source, state) && source->is_live && state != GDL_SOURCE_STOPPED)
    post_state (source, state, reason);
}

void
gdl_source_fail (GdlSource *source, const GError *error)
{
  if (!enter_state (source, GDL_SOURCE_FAILED))
    return;
  post_state (source, GDL_SOURCE_FAILED, error->message);
  if (source->options.on_error == GDL_ON_ERROR_SKIP)
    gdl_report_warning (source->element, error->message);
  else
    gdl_report_error (source->element, error);
}

GError *
gdl_source_make_error (const GdlSource *source, const gchar *format, ...)
{
  va_list arguments;

  va_start (arguments, format);
  GError *error =
      g_error_new_valist (GST_DLPACK_ERROR, GST_DLPACK_ERROR_UNSUPPORTED, format, arguments);
  va_end (arguments);
  g_prefix_error (&error, "Cannot read '%s': ", source->name);
  return error;
}

gint64
gdl_source_get_max_lateness (const GdlSource *source)
{
  const GstClockTime pipeline_latency = source->pipeline_latency;
  const GstClockTime latency = MAX (pipeline_latency, source->options.latency * GST_MSECOND);

  return (gint64)GST_TIME_AS_USECONDS (latency) +
         (gint64)(source->max_lateness * G_TIME_SPAN_SECOND);
}

GdlDevice *
gdl_source_choose_device (const GdlSource *source, GstPad *output)
{
  if (!gdl_device_is_cuda (source->device))
    return gdl_device_get_host ();

  g_autoptr (GstCaps) cuda = gst_caps_from_string ("video/x-raw(" GDL_CUDA_FEATURE ")");
  g_autoptr (GstCaps) taken = gst_pad_peer_query_caps (output, cuda);

  if (gst_caps_can_intersect (taken, cuda))
    return source->device;
  GST_INFO_OBJECT (output, "decoding in software, since downstream takes no CUDA memory");
  return gdl_device_get_host ();
}

guint
gdl_source_count_surfaces (const GdlSource *source, GstPad *output, GstQuery *query)
{
  const guint stated = source->options.surfaces;
  const guint count =
      stated ? stated : gdl_surfaces_count_held (output, query) + GDL_DECODER_SURFACES;

  GST_INFO_OBJECT (output, "%u surfaces: %s", count,
                   stated ? "`surfaces` is set" : "what downstream holds, and two for the decoder");
  return count;
}

static void
set_count (GstStructure *stats, const gchar *name, guint64 count)
{
  gst_structure_set (stats, name, G_TYPE_UINT64, count, NULL);
}

/* Packets queue in a camera that keeps up too, while the frame before them is held for `latency`.
 */
static gboolean
is_behind (const GdlSource *source)
{
  const gint64 milliseconds = (gint64)source->options.latency + JITTER_MILLISECONDS;

  return g_get_monotonic_time () - source->waiting_since > milliseconds * G_TIME_SPAN_MILLISECOND;
}

GstStructure *
gdl_source_describe (GdlSource *source)
{
  const gchar *decoder = source->decoder;
  const guint surfaces = source->surfaces;
  GstStructure *stats = gst_structure_new ("dlpack-stats", "state", G_TYPE_STRING,
                                           state_names[source->state], "decoder", G_TYPE_STRING,
                                           decoder, "surfaces", G_TYPE_UINT, surfaces, NULL);

  gst_structure_set (stats, "live", G_TYPE_BOOLEAN, (gboolean)source->is_live, NULL);
  set_count (stats, "decoder-streams", source->decoder_streams);
  set_count (stats, "duration-ns", source->duration);
  set_count (stats, "frames", source->frames);
  set_count (stats, "decoded", source->decoded);
  set_count (stats, "discarded", source->discarded);
  set_count (stats, "skipped", source->skipped);
  set_count (stats, "drops", source->drops);
  set_count (stats, "waiting", is_behind (source) ? source->waiting : 0);
  set_count (stats, "reconnections", source->reconnections);
  gdl_copy_counter_describe (source->counter, stats);
  return stats;
}

gboolean
gdl_element_is_being_stopped (GstElement *element)
{
  g_autoptr (GstObject) parent = gst_object_get_parent (GST_OBJECT (element));
  GstState target;

  GST_OBJECT_LOCK (element);
  target = GST_STATE (element) >= GST_STATE_PAUSED ? GST_STATE_TARGET (element) : GST_STATE_PAUSED;
  GST_OBJECT_UNLOCK (element);
  return target <= GST_STATE_READY ||
         (parent && gdl_element_is_being_stopped (GST_ELEMENT (parent)));
}

gboolean
gdl_pad_push_stream_start (GstPad *pad)
{
  g_autofree gchar *id = g_uuid_string_random ();
  GstEvent *start = gst_event_new_stream_start (id);

  gst_event_set_group_id (start, gst_util_group_id_next ());
  return gst_pad_push_event (pad, start);
}

const gchar *
gdl_flow_explain (GstFlowReturn flow)
{
  return flow == GST_FLOW_NOT_LINKED
             ? "nothing takes its frames. Link dlpackurisrc to an element."
             : "its frames could not be negotiated. Remove any caps after dlpackurisrc that ask "
               "for a size, a rate or a kind of memory, or try device=cpu.";
}
