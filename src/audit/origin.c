/* Which element a thread is working for, and where frames go: what GStreamer's tracer hooks tell.
 *
 * One thread runs many elements, each inside the push of the one before. So each thread keeps a
 * stack of the elements that it has entered with a buffer, an event or a change of state.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "audit/origin.h"

#include "audit/flow.h"

#include <sys/prctl.h>

#define MAX_DEPTH 128

typedef struct {
  GdlCopyOrigin owner; /* the element whose own thread this is, known from its first push */
  GdlCopyOrigin entered[MAX_DEPTH];
  guint depth;
  gboolean is_starting; /* it reads a source with no pipeline, and has had no frame of it */
} Stack;

static GPrivate thread_stack = G_PRIVATE_INIT (g_free);
static _Atomic GdlFrameFunc frame_func;
static gboolean running; /* atomic */

static Stack *
get_stack (void)
{
  Stack *stack = g_private_get (&thread_stack);

  if (!stack) {
    stack = g_new0 (Stack, 1);
    g_private_set (&thread_stack, stack);
  }
  return stack;
}

static GdlCopyOrigin
get_current (const Stack *stack)
{
  return stack->depth ? stack->entered[MIN (stack->depth, MAX_DEPTH) - 1] : stack->owner;
}

static GdlCopyOrigin
identify (GstElement *element)
{
  GstElementFactory *factory = gst_element_get_factory (element);
  g_autoptr (GstObject) parent = factory ? NULL : gst_object_get_parent (GST_OBJECT (element));

  /* Users know the private parts of an element only as that element. */
  if (parent && !GST_IS_PIPELINE (parent))
    return identify (GST_ELEMENT (parent));
  return (GdlCopyOrigin){
      .name = g_intern_string (GST_OBJECT_NAME (element)),
      .factory =
          g_intern_string (factory ? GST_OBJECT_NAME (factory) : G_OBJECT_TYPE_NAME (element)),
  };
}

/* @element is NULL inside a ghost pad. */
static void
enter (GstElement *element)
{
  Stack *stack = get_stack ();

  if (stack->depth < MAX_DEPTH)
    stack->entered[stack->depth] = element ? identify (element) : get_current (stack);
  stack->depth++;
}

static void
leave (void)
{
  Stack *stack = get_stack ();

  /* The hooks may have been installed in the middle of a push. */
  if (stack->depth)
    stack->depth--;
}

static gboolean
carries_frames (GstPad *pad)
{
  g_autoptr (GstCaps) caps = gst_pad_get_current_caps (pad);
  const GstStructure *format =
      caps && gst_caps_get_size (caps) ? gst_caps_get_structure (caps, 0) : NULL;

  return format && (gst_structure_has_name (format, "video/x-raw") ||
                    gst_structure_has_name (format, "application/x-dlpack"));
}

/* A source or a decoder, as opposed to an element that passes frames on. */
static gboolean
makes_frames (GstElement *element)
{
  GST_OBJECT_LOCK (element);
  g_autoptr (GstPad) input = element->sinkpads ? gst_object_ref (element->sinkpads->data) : NULL;
  GST_OBJECT_UNLOCK (element);

  return !input || !carries_frames (input);
}

/* NULL for a bin's pads, which only lead to those of its children. */
static GstElement *
get_element (GstPad *pad)
{
  return pad && !GST_IS_PROXY_PAD (pad) ? gst_pad_get_parent_element (pad) : NULL;
}

static void
before_push (GstTracer *tracer, GstClockTime time, GstPad *pad, GstBuffer *buffer)
{
  Stack *stack = get_stack ();
  g_autoptr (GstPad) peer = gst_pad_get_peer (pad);
  g_autoptr (GstElement) from = get_element (pad);
  g_autoptr (GstElement) to = get_element (peer);

  if (from && !stack->depth)
    stack->owner = identify (from);
  if (carries_frames (pad)) {
    if (from && makes_frames (from))
      frame_func (identify (from).name, TRUE);
    if (to)
      frame_func (identify (to).name, FALSE);
  }
  if (to && GST_OBJECT_FLAG_IS_SET (to, GST_ELEMENT_FLAG_SINK))
    g_atomic_int_set (&running, TRUE);
  enter (to);
}

/* Decoders give their last frames on EOS, and models are loaded on caps. */
static void
before_event (GstTracer *tracer, GstClockTime time, GstPad *pad, GstEvent *event)
{
  g_autoptr (GstElement) element = get_element (pad);

  enter (element);
}

static void
after_data (GstTracer *tracer, GstClockTime time, GstPad *pad, GstFlowReturn flow)
{
  leave ();
}

gboolean
gdl_origin_is_pipeline (GstElement *element)
{
  return GST_IS_PIPELINE (element) && !GST_OBJECT_PARENT (element);
}

static void
before_state (GstTracer *tracer, GstClockTime time, GstElement *element, GstStateChange transition)
{
  if (gdl_origin_is_pipeline (element) && (transition == GST_STATE_CHANGE_NULL_TO_READY ||
                                           transition == GST_STATE_CHANGE_READY_TO_PAUSED))
    g_atomic_int_set (&running, FALSE);
  enter (element);
}

static void
after_state (GstTracer *tracer, GstClockTime time, GstElement *element, GstStateChange transition,
             GstStateChangeReturn result)
{
  leave ();
}

GdlCopyOrigin
gdl_origin_get (void)
{
  GdlCopyOrigin origin = get_current (get_stack ());

  if (!origin.name) {
    gchar thread[16] = "";

    prctl (PR_GET_NAME, thread);
    g_autofree gchar *name = g_utf8_make_valid (thread, -1);
    origin.name = g_intern_string (name);
  }
  origin.running = g_atomic_int_get (&running) && !get_stack ()->is_starting;
  return origin;
}

void
gdl_audit_enter (const gchar *thread)
{
  if (!frame_func)
    return;
  enter (NULL);
  get_stack ()->entered[MIN (get_stack ()->depth, MAX_DEPTH) - 1] =
      (GdlCopyOrigin){.name = g_intern_static_string (thread)};
}

void
gdl_audit_leave (void)
{
  if (frame_func)
    leave ();
}

void
gdl_audit_note_start (void)
{
  if (frame_func)
    get_stack ()->is_starting = TRUE;
}

void
gdl_audit_note_frames (guint count)
{
  if (!frame_func)
    return;
  get_stack ()->is_starting = FALSE;
  g_atomic_int_set (&running, TRUE);
  while (count-- > 0)
    frame_func (NULL, TRUE);
}

void
gdl_origin_watch (GdlFrameFunc count_frame)
{
  static gsize done;

  if (!g_once_init_enter (&done))
    return;
  /* GstTracer is abstract. */
  const GType type =
      g_type_register_static_simple (GST_TYPE_TRACER, "GdlOriginHooks", sizeof (GstTracerClass),
                                     NULL, sizeof (GstTracer), NULL, 0);
  g_autoptr (GstTracer) hooks = gst_object_ref_sink (g_object_new (type, NULL));

  /* Upstream fault: running pipelines read GStreamer's table of hooks without a lock. It has room
   * for seven before it is moved, so add none. Seen in 1.28.1.
   * https://github.com/GStreamer/gstreamer/blob/1.28.1/subprojects/gstreamer/gst/gsttracerutils.h
   *
   * Leaving is hooked before entering, or a stack could stay too deep. */
  frame_func = count_frame;
  gst_tracing_register_hook (hooks, "pad-push-post", G_CALLBACK (after_data));
  gst_tracing_register_hook (hooks, "pad-send-event-post", G_CALLBACK (after_data));
  gst_tracing_register_hook (hooks, "element-change-state-post", G_CALLBACK (after_state));
  gst_tracing_register_hook (hooks, "pad-push-pre", G_CALLBACK (before_push));
  gst_tracing_register_hook (hooks, "pad-send-event-pre", G_CALLBACK (before_event));
  gst_tracing_register_hook (hooks, "element-change-state-pre", G_CALLBACK (before_state));
  g_once_init_leave (&done, 1);
}
