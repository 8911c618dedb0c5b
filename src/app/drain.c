/* Draining a pipeline.
 *
 * An error stops the flow in the element that posts it and in all that feed it, and EOS may not get
 * through any of them: a queue whose task has paused refuses it. So those elements count as
 * stopped, along with every source, and EOS is sent into each pad that leads from them to the rest.
 * It follows the frames that are under way, and the drain is over when it has reached every sink.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "app/drain.h"

#include "app/parse.h"

#include <gst/app/gstappsrc.h>

GDL_DEFINE_DEBUG_CATEGORY ("dlpackdrain", "Ending a pipeline early")

/* Not every bin that fails sends EOS, and some elements swallow it, as a closed valve does. So it
 * is not awaited once no element has worked for this long. A bin that has not even found its format
 * has next to nothing under way. */
#define IDLE_MICROSECONDS (2 * G_TIME_SPAN_SECOND)
#define BRIEF_IDLE_MICROSECONDS (200 * G_TIME_SPAN_MILLISECOND)
/* Of a longer time between two looks, nothing is known. */
#define LONGEST_STEP_MICROSECONDS (50 * G_TIME_SPAN_MILLISECOND)

struct GdlDrain {
  const GPtrArray *elements;
  GHashTable *stopped;   /* elements */
  GHashTable *finishing; /* those of them that still have frames, and should send EOS themselves */
  GHashTable *ended;     /* the pads that have been sent EOS, each with a reference */
  gboolean has_failed;
  gint64 last_look, idle;
};

GdlDrain *
gdl_drain_new (const GPtrArray *elements)
{
  GdlDrain *drain = g_new0 (GdlDrain, 1);

  drain->elements = elements;
  drain->stopped = g_hash_table_new (NULL, NULL);
  drain->finishing = g_hash_table_new (NULL, NULL);
  drain->ended = g_hash_table_new_full (NULL, NULL, gst_object_unref, NULL);
  return drain;
}

void
gdl_drain_free (GdlDrain *drain)
{
  g_hash_table_unref (drain->stopped);
  g_hash_table_unref (drain->finishing);
  g_hash_table_unref (drain->ended);
  g_free (drain);
}

/* The element that feeds @pad, through the ghost pads of plain bins. The pipeline owns it. */
static GstElement *
find_upstream (GstPad *pad)
{
  g_autoptr (GstPad) peer = gst_pad_get_peer (pad);
  g_autoptr (GstObject) parent = peer ? gst_object_get_parent (GST_OBJECT (peer)) : NULL;
  g_autoptr (GstProxyPad) other_side = NULL;

  if (!parent || !(GST_IS_PAD (parent) || gdl_is_plain_bin (parent)))
    return GST_ELEMENT_CAST (parent);
  other_side = gst_proxy_pad_get_internal (GST_PROXY_PAD (peer));
  return find_upstream (GST_PAD (other_side));
}

/* A late stream-start would take the end back. */
static GstPadProbeReturn
pass_only_eos (GstPad *pad, GstPadProbeInfo *info, gpointer unused)
{
  if (GST_IS_EVENT (info->data))
    return GST_EVENT_TYPE (info->data) == GST_EVENT_EOS ? GST_PAD_PROBE_OK : GST_PAD_PROBE_DROP;
  gst_mini_object_unref (info->data);
  GST_PAD_PROBE_INFO_FLOW_RETURN (info) = GST_FLOW_EOS;
  return GST_PAD_PROBE_HANDLED;
}

static gboolean
close_output (GstElement *element, GstPad *pad, gpointer unused)
{
  gst_pad_add_probe (pad, GST_PAD_PROBE_TYPE_DATA_DOWNSTREAM | GST_PAD_PROBE_TYPE_PUSH,
                     pass_only_eos, NULL, NULL);
  return TRUE;
}

static gboolean
close_input (GstElement *element, GstPad *pad, gpointer unused)
{
  g_autoptr (GstPad) peer = gst_pad_get_peer (pad);

  return !peer || close_output (NULL, peer, NULL);
}

/* Adds all that feed @pad to a set of @elements. */
static gboolean
add_upstream (GstElement *element, GstPad *pad, gpointer elements)
{
  GstElement *upstream = find_upstream (pad);

  if (upstream && g_hash_table_add (elements, upstream))
    gst_element_foreach_sink_pad (upstream, add_upstream, elements);
  return TRUE;
}

/* NULL where @object is the pipeline itself. */
static GstElement *
find_owner (const GdlDrain *drain, GstObject *object)
{
  for (guint i = 0; i < drain->elements->len; i++)
    if (gst_object_has_as_ancestor (object, drain->elements->pdata[i]))
      return drain->elements->pdata[i];
  return NULL;
}

void
gdl_drain_block (const GdlDrain *drain, GstObject *source)
{
  g_autoptr (GHashTable) stopped = g_hash_table_new (NULL, NULL);
  GstElement *failed = find_owner (drain, source);
  GHashTableIter iterator;
  gpointer element;

  if (!failed)
    return;
  if (!GST_IS_BIN (failed))
    gst_element_foreach_src_pad (failed, close_output, NULL);
  g_hash_table_add (stopped, failed);
  gst_element_foreach_sink_pad (failed, add_upstream, stopped);
  g_hash_table_iter_init (&iterator, stopped);
  while (g_hash_table_iter_next (&iterator, &element, NULL))
    gst_element_foreach_sink_pad (element, close_input, NULL);
}

static gboolean
is_live (GstElement *element)
{
  g_autoptr (GstQuery) query = gst_query_new_latency ();
  g_autoptr (GstPad) pad = NULL;
  gboolean live = FALSE;

  GST_OBJECT_LOCK (element);
  pad = element->srcpads ? gst_object_ref (element->srcpads->data) : NULL;
  GST_OBJECT_UNLOCK (element);
  if (pad && gst_pad_query (pad, query))
    gst_query_parse_latency (query, &live, NULL, NULL);
  return live;
}

void
gdl_drain_add_failure (GdlDrain *drain, GstObject *source)
{
  GstElement *failed = find_owner (drain, source);

  drain->has_failed = TRUE;
  if (!failed)
    return;
  /* A demuxer posts its error first, and then sends the EOS that empties the decoder. A live bin
   * might go on for ever. */
  if (g_hash_table_add (drain->stopped, failed) && GST_IS_BIN (failed) && !is_live (failed))
    g_hash_table_add (drain->finishing, failed);
  gst_element_foreach_sink_pad (failed, add_upstream, drain->stopped);
}

typedef gboolean (*PadTest) (GstPad *pad);

static gint
compare_pad (gconstpointer item, gconstpointer test)
{
  return !((PadTest)test) (g_value_get_object (item));
}

static gboolean
has_sink_pad_that (GstElement *element, PadTest test)
{
  g_autoptr (GstIterator) pads = gst_element_iterate_sink_pads (element);
  g_auto (GValue) found = G_VALUE_INIT;

  return gst_iterator_find_custom (pads, compare_pad, &found, test);
}

static gboolean
pulls (GstPad *pad)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (GST_OBJECT_GET_LOCK (pad));

  return GST_PAD_MODE (pad) == GST_PAD_MODE_PULL;
}

static gboolean
awaits_eos (GstPad *pad)
{
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (GST_OBJECT_GET_LOCK (pad));

  return !GST_PAD_IS_EOS (pad);
}

static gboolean
is_streaming (GstPad *pad)
{
  if (!GST_PAD_STREAM_TRYLOCK (pad))
    return TRUE;
  GST_PAD_STREAM_UNLOCK (pad);
  return FALSE;
}

static gboolean
exists (GstPad *pad)
{
  return TRUE;
}

/* An element that pulls its input, as a file's demuxer does, takes no notice of EOS. */
static void
stop_if_source (gpointer element, gpointer data)
{
  GdlDrain *drain = data;
  const gboolean is_source = !has_sink_pad_that (element, exists) ||
                             (has_sink_pad_that (element, pulls) && !gdl_element_is_sink (element));

  if (is_source && g_hash_table_add (drain->stopped, element) && GST_IS_APP_SRC (element) &&
      !drain->has_failed && gst_app_src_end_of_stream (element) == GST_FLOW_OK)
    g_hash_table_add (drain->finishing, element);
}

static void
send_eos (GstObject *pad, gpointer unused)
{
  gst_pad_send_event (GST_PAD (pad), gst_event_new_eos ());
}

/* EOS has to wait for the streaming thread, which may be waiting for our caller to take a frame. So
 * another thread sends it. */
static void
end_pad (GdlDrain *drain, GstPad *pad)
{
  GST_DEBUG_OBJECT (pad, "sending EOS to drain what follows");
  g_hash_table_add (drain->ended, gst_object_ref (pad));
  drain->idle = 0;
  close_input (NULL, pad, NULL);
  gst_object_call_async (GST_OBJECT (pad), send_eos, NULL);
}

static gboolean
end_if_input_has_stopped (GstElement *element, GstPad *pad, gpointer data)
{
  GdlDrain *drain = data;
  GstElement *upstream = find_upstream (pad);
  /* A pad that is not linked may be meant for one that a finishing bin has yet to add. */
  const gboolean may_get_more = upstream ? g_hash_table_contains (drain->finishing, upstream)
                                         : g_hash_table_size (drain->finishing) > 0;
  const gint64 patience = gst_pad_has_current_caps (pad) || GST_IS_APP_SRC (upstream)
                              ? IDLE_MICROSECONDS
                              : BRIEF_IDLE_MICROSECONDS;

  if ((!upstream || g_hash_table_contains (drain->stopped, upstream)) && awaits_eos (pad) &&
      !g_hash_table_contains (drain->ended, pad) && (!may_get_more || drain->idle >= patience))
    end_pad (drain, pad);
  return TRUE;
}

/* A pipeline that fails while it prerolls never goes on to PLAYING, and a paused sink takes no
 * frame. */
static void
keep_playing (GstElement *sink)
{
  gboolean is_held;

  /* Another thread may be stopping the sink, and must not be undone. */
  if (!GST_STATE_TRYLOCK (sink))
    return;
  GST_OBJECT_LOCK (sink);
  is_held = GST_STATE_TARGET (sink) == GST_STATE_PAUSED;
  GST_OBJECT_UNLOCK (sink);
  if (is_held)
    gst_element_set_state (sink, GST_STATE_PLAYING);
  GST_STATE_UNLOCK (sink);
}

static gint
compare_finished (gconstpointer item, gconstpointer unused)
{
  GstElement *element = g_value_get_object (item);

  return !(gdl_element_is_sink (element) && has_sink_pad_that (element, awaits_eos));
}

/* A bin such as splitmuxsink takes EOS into a queue, well before its file is complete. */
static gboolean
is_unfinished_sink (GstElement *sink)
{
  g_autoptr (GstIterator) children = NULL;
  g_auto (GValue) child = G_VALUE_INIT;

  if (has_sink_pad_that (sink, awaits_eos))
    return TRUE;
  if (!GST_IS_BIN (sink))
    return FALSE;
  children = gst_bin_iterate_recurse (GST_BIN (sink));
  return gst_iterator_find_custom (children, compare_finished, &child, NULL);
}

/* A model works on the engine's threads, for as long as it takes, and always passes EOS on. */
static gboolean
is_working (GstElement *element)
{
  g_autoptr (GstPad) output = NULL;

  if (has_sink_pad_that (element, is_streaming))
    return TRUE;
  if (!gdl_element_has_engine (element) || has_sink_pad_that (element, awaits_eos))
    return FALSE;
  output = gst_element_get_static_pad (element, "src");
  return awaits_eos (output);
}

gboolean
gdl_drain_advance (GdlDrain *drain)
{
  const gint64 now = g_get_monotonic_time ();
  gboolean is_complete = TRUE, is_busy = FALSE;

  drain->idle += MIN (now - drain->last_look, LONGEST_STEP_MICROSECONDS);
  drain->last_look = now;
  for (guint i = 0; i < drain->elements->len; i++)
    stop_if_source (drain->elements->pdata[i], drain);

  for (guint i = 0; i < drain->elements->len; i++) {
    GstElement *element = drain->elements->pdata[i];

    if (g_hash_table_contains (drain->stopped, element))
      continue;
    gst_element_foreach_sink_pad (element, end_if_input_has_stopped, drain);
    is_busy |= is_working (element);
    if (!gdl_element_is_sink (element))
      continue;
    if (drain->has_failed)
      keep_playing (element);
    is_complete &= !is_unfinished_sink (element);
  }
  if (is_busy)
    drain->idle = 0;
  if (is_complete || drain->idle < IDLE_MICROSECONDS)
    return is_complete;
  GST_INFO ("gave up waiting for EOS, since no element is working");
  return TRUE;
}
