/* The type Pipeline: parsing, state changes, and one place to wait for frames and messages.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

#include <gst/app/app.h>

/* Counts whatever a waiting caller may care about. Shared with streaming threads. */
typedef struct {
  GMutex lock; /* guards count */
  GCond changed;
  guint64 count;
  GAsyncQueue *messages; /* not on the bus, which forgets them when the pipeline stops */
} Activity;

typedef struct {
  PyObject base;
  GstElement *pipeline;
  Activity *activity;
  GPtrArray *sinks, *sources; /* the description's appsinks and appsrcs */
  guint turn;                 /* atomic: the sink to try first */
} Pipeline;

static PyTypeObject *pipeline_type;

static void
activity_clear (gpointer data)
{
  Activity *activity = data;

  g_async_queue_unref (activity->messages);
  g_cond_clear (&activity->changed);
  g_mutex_clear (&activity->lock);
}

static void
activity_unref (gpointer activity)
{
  g_atomic_rc_box_release_full (activity, activity_clear);
}

static void
activity_note (gpointer data)
{
  Activity *activity = data;

  g_mutex_lock (&activity->lock);
  activity->count++;
  g_cond_broadcast (&activity->changed);
  g_mutex_unlock (&activity->lock);
}

/* Left alone, a stock CUDA element makes a context of its own, which no framework shares. */
static void
offer_primary_context (GstMessage *message)
{
  GObject *element = G_OBJECT (GST_MESSAGE_SRC (message));
  g_auto (GValue) device = G_VALUE_INIT;
  g_autoptr (GstContext) context = NULL;
  const gchar *type;

  if (!gst_message_parse_context_type (message, &type) || !g_str_equal (type, "gst.cuda.context"))
    return;
  g_value_init (&device, G_TYPE_INT);
  if (g_object_class_find_property (G_OBJECT_GET_CLASS (element), "cuda-device-id"))
    g_object_get_property (element, "cuda-device-id", &device);
  context = gst_dlpack_context_new (MAX (g_value_get_int (&device), 0), NULL);
  if (context)
    gst_element_set_context (GST_ELEMENT (element), context);
}

static GstBusSyncReply
on_message (GstBus *bus, GstMessage *message, gpointer data)
{
  Activity *activity = data;

  switch (GST_MESSAGE_TYPE (message)) {
    case GST_MESSAGE_NEED_CONTEXT:
      offer_primary_context (message);
      break;
    case GST_MESSAGE_EOS:
    case GST_MESSAGE_ERROR:
    case GST_MESSAGE_WARNING:
    case GST_MESSAGE_ELEMENT:
    case GST_MESSAGE_LATENCY:
      g_async_queue_push (activity->messages, gst_message_ref (message));
      activity_note (activity);
      break;
    default:
      break;
  }
  gst_message_unref (message);
  return GST_BUS_DROP;
}

static GstPadProbeReturn
on_source_buffer (GstPad *pad, GstPadProbeInfo *info, gpointer activity)
{
  activity_note (activity);
  return GST_PAD_PROBE_OK;
}

/* Looks inside the description's own bins, but not inside elements that happen to be bins. */
static void
adopt_ends (Pipeline *self, GstElement *element)
{
  if (GST_IS_APP_SINK (element)) {
    gdl_py_appsink_prepare (element, activity_note, g_atomic_rc_box_acquire (self->activity),
                            activity_unref);
    g_ptr_array_add (self->sinks, element);
  } else if (GST_IS_APP_SRC (element)) {
    gst_pad_add_probe (GST_BASE_SRC_PAD (element), GST_PAD_PROBE_TYPE_BUFFER, on_source_buffer,
                       g_atomic_rc_box_acquire (self->activity), activity_unref);
    g_ptr_array_add (self->sources, element);
  } else if (G_OBJECT_TYPE (element) == GST_TYPE_PIPELINE ||
             G_OBJECT_TYPE (element) == GST_TYPE_BIN) {
    for (GList *child = g_list_last (GST_BIN_CHILDREN (element)); child; child = child->prev)
      adopt_ends (self, child->data);
  }
}

static gboolean
build (Pipeline *self, const gchar *description, GError **error)
{
  GstElement *parsed =
      gst_parse_launch_full (description, NULL, GST_PARSE_FLAG_FATAL_ERRORS, error);
  g_autoptr (GstBus) bus = NULL;

  if (!parsed)
    return FALSE;
  self->pipeline =
      gst_object_ref_sink (GST_IS_PIPELINE (parsed) ? parsed : gst_pipeline_new (NULL));
  if (self->pipeline != parsed)
    gst_bin_add (GST_BIN (self->pipeline), parsed);
  self->activity = g_atomic_rc_box_new0 (Activity);
  self->activity->messages = g_async_queue_new_full ((GDestroyNotify)gst_message_unref);
  self->sinks = g_ptr_array_new ();
  self->sources = g_ptr_array_new ();
  bus = gst_element_get_bus (self->pipeline);
  gst_bus_set_sync_handler (bus, on_message, g_atomic_rc_box_acquire (self->activity),
                            activity_unref);
  adopt_ends (self, self->pipeline);
  return TRUE;
}

static void
tear_down (Pipeline *self)
{
  g_autoptr (GstBus) bus = gst_element_get_bus (self->pipeline);
  GstMessage *message;

  gst_element_set_state (self->pipeline, GST_STATE_NULL);
  gst_bus_set_sync_handler (bus, NULL, NULL, NULL);
  /* Messages hold their elements, which hold the queue. */
  while ((message = g_async_queue_try_pop (self->activity->messages)))
    gst_message_unref (message);
  g_ptr_array_unref (self->sinks);
  g_ptr_array_unref (self->sources);
  gst_object_unref (self->pipeline);
  activity_unref (self->activity);
}

static void
pipeline_dealloc (Pipeline *self)
{
  if (self->pipeline)
    gdl_py_drop ((GDestroyNotify)tear_down, self);
  gdl_py_free (&self->base);
}

static PyObject *
parse (PyObject *module, PyObject *arguments)
{
  g_autoptr (GError) error = NULL;
  const gchar *description;
  PyThreadState *thread;
  gboolean built;
  PyObject *self;

  if (!PyArg_ParseTuple (arguments, "s", &description))
    return NULL;
  self = PyType_GenericAlloc (pipeline_type, 0);
  if (!self)
    return NULL;
  thread = PyEval_SaveThread ();
  built = build ((Pipeline *)self, description, &error);
  PyEval_RestoreThread (thread);
  if (built)
    return self;
  Py_DECREF (self);
  return gdl_py_raise (error);
}

static PyObject *
from_names (const GPtrArray *elements)
{
  PyObject *list = PyList_New (elements->len);

  for (guint i = 0; list && i < elements->len; i++) {
    PyObject *name = gdl_py_from_text (GST_OBJECT_NAME (elements->pdata[i]));

    if (!name || PyList_SetItem (list, i, name) < 0)
      Py_CLEAR (list);
  }
  return list;
}

static PyObject *
pipeline_ends (Pipeline *self, PyObject *unused)
{
  return Py_BuildValue ("(NN)", from_names (self->sources), from_names (self->sinks));
}

static PyObject *
pipeline_element (Pipeline *self, PyObject *arguments)
{
  const gchar *name;

  if (!PyArg_ParseTuple (arguments, "s", &name))
    return NULL;
  return gdl_py_find_element (self->pipeline, name);
}

static PyObject *
pipeline_set_playing (Pipeline *self, PyObject *playing)
{
  PyThreadState *thread = PyEval_SaveThread ();
  GstStateChangeReturn result = gst_element_set_state (
      self->pipeline, playing == Py_True ? GST_STATE_PLAYING : GST_STATE_NULL);

  activity_note (self->activity);
  PyEval_RestoreThread (thread);
  return PyBool_FromLong (result != GST_STATE_CHANGE_FAILURE);
}

/* Returns the count of activity once it is no longer @seen, or when the time is up. */
static PyObject *
pipeline_wait (Pipeline *self, PyObject *arguments)
{
  Activity *activity = self->activity;
  unsigned long long seen, count;
  PyThreadState *thread;
  gint64 deadline;
  double seconds;

  if (!PyArg_ParseTuple (arguments, "Kd", &seen, &seconds))
    return NULL;
  deadline = g_get_monotonic_time () + (gint64)(seconds * G_USEC_PER_SEC);
  thread = PyEval_SaveThread ();
  g_mutex_lock (&activity->lock);
  for (gboolean in_time = TRUE; in_time && activity->count == seen;)
    in_time = g_cond_wait_until (&activity->changed, &activity->lock, deadline);
  count = activity->count;
  g_mutex_unlock (&activity->lock);
  PyEval_RestoreThread (thread);
  return PyLong_FromUnsignedLongLong (count);
}

/* The sinks take turns, so that none is starved. */
static PyObject *
pipeline_take_sample (Pipeline *self, PyObject *unused)
{
  PyThreadState *thread = PyEval_SaveThread ();
  guint first = g_atomic_int_get (&self->turn);
  GstBuffer *buffer = NULL;
  GstCaps *caps = NULL;
  guint index = 0;

  for (guint i = 0; !buffer && i < self->sinks->len; i++) {
    index = (first + i) % self->sinks->len;
    buffer = gst_dlpack_app_sink_pull (self->sinks->pdata[index], 0, &caps);
  }
  PyEval_RestoreThread (thread);
  if (!buffer)
    Py_RETURN_NONE;
  g_atomic_int_set (&self->turn, index + 1);
  return Py_BuildValue ("(NI)", gdl_py_from_sample (buffer, caps), index);
}

static PyObject *
pipeline_take_message (Pipeline *self, PyObject *unused)
{
  /* The queue's lock is never held for long, nor while waiting for the GIL. */
  GstMessage *message = g_async_queue_try_pop (self->activity->messages);
  PyThreadState *thread;
  PyObject *result;

  if (!message)
    Py_RETURN_NONE;
  result = gdl_py_from_message (message);
  thread = PyEval_SaveThread ();
  if (GST_MESSAGE_TYPE (message) == GST_MESSAGE_LATENCY)
    gst_bin_recalculate_latency (GST_BIN (self->pipeline));
  gst_message_unref (message);
  PyEval_RestoreThread (thread);
  return result;
}

gboolean
gdl_py_add_pipeline (PyObject *module)
{
  static PyMethodDef methods[] = {
      {"ends", (PyCFunction)pipeline_ends, METH_NOARGS},
      {"element", (PyCFunction)pipeline_element, METH_VARARGS},
      {"set_playing", (PyCFunction)pipeline_set_playing, METH_O},
      {"wait", (PyCFunction)pipeline_wait, METH_VARARGS},
      {"take_sample", (PyCFunction)pipeline_take_sample, METH_NOARGS},
      {"take_message", (PyCFunction)pipeline_take_message, METH_NOARGS},
      {NULL},
  };
  static PyMethodDef functions[] = {
      {"parse", parse, METH_VARARGS},
      {NULL},
  };
  PyType_Slot slots[] = {{Py_tp_dealloc, pipeline_dealloc}, {Py_tp_methods, methods}, {0}};

  pipeline_type = gdl_py_add_type (module, "gstdlpack._native.Pipeline", sizeof (Pipeline), slots);
  return pipeline_type && PyModule_AddFunctions (module, functions) == 0;
}
