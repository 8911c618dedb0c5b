/* The type Streams, around GstDLPackStreams.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

typedef struct {
  PyObject base;
  GstDLPackStreams *streams;
} Streams;

static PyTypeObject *streams_type;

static void
streams_dealloc (Streams *self)
{
  gdl_py_drop (g_object_unref, self->streams);
  gdl_py_free (&self->base);
}

static PyObject *
streams_new (PyObject *module, PyObject *arguments)
{
  g_autoptr (GError) error = NULL;
  GstDLPackStreams *streams;
  const gchar *description;
  PyThreadState *thread;
  Streams *self;

  if (!PyArg_ParseTuple (arguments, "y", &description))
    return NULL;
  thread = PyEval_SaveThread ();
  streams = gst_dlpack_streams_new (description, &error);
  PyEval_RestoreThread (thread);
  if (!streams)
    return gdl_py_raise (error);
  self = PyObject_New (Streams, streams_type);
  if (self)
    self->streams = streams;
  else
    gdl_py_drop (g_object_unref, streams);
  return (PyObject *)self;
}

/* The arguments are the name, the URI, and any number of settings. */
static PyObject *
streams_add (Streams *self, PyObject *arguments)
{
  const Py_ssize_t count = PyTuple_Size (arguments);
  g_autofree gchar **texts = g_new0 (gchar *, MAX (count, 2) + 1);
  g_autoptr (GError) error = NULL;
  PyThreadState *thread;
  gboolean added;

  for (Py_ssize_t i = 0; i < MAX (count, 2); i++) {
    PyObject *text = PyTuple_GetItem (arguments, i);

    if (!text || PyBytes_AsStringAndSize (text, &texts[i], NULL) < 0)
      return NULL;
  }
  thread = PyEval_SaveThread ();
  added = gst_dlpack_streams_add (self->streams, texts[0], texts[1],
                                  (const gchar *const *)texts + 2, &error);
  PyEval_RestoreThread (thread);
  if (!added)
    return gdl_py_raise (error);
  Py_RETURN_NONE;
}

static PyObject *
call_with_name (Streams *self, PyObject *arguments,
                gboolean (*function) (GstDLPackStreams *streams, const gchar *name))
{
  PyThreadState *thread;
  const gchar *name;
  gboolean found;

  if (!PyArg_ParseTuple (arguments, "y", &name))
    return NULL;
  thread = PyEval_SaveThread ();
  found = function (self->streams, name);
  PyEval_RestoreThread (thread);
  return PyBool_FromLong (found);
}

static PyObject *
streams_remove (Streams *self, PyObject *arguments)
{
  return call_with_name (self, arguments, gst_dlpack_streams_remove);
}

static PyObject *
streams_end (Streams *self, PyObject *arguments)
{
  return call_with_name (self, arguments, gst_dlpack_streams_end);
}

static PyObject *
streams_set_paused (Streams *self, PyObject *arguments)
{
  PyThreadState *thread;
  const gchar *name;
  gboolean paused, found;

  if (!PyArg_ParseTuple (arguments, "yp", &name, &paused))
    return NULL;
  thread = PyEval_SaveThread ();
  found = gst_dlpack_streams_set_paused (self->streams, name, paused);
  PyEval_RestoreThread (thread);
  return PyBool_FromLong (found);
}

static PyObject *
streams_seek (Streams *self, PyObject *arguments)
{
  PyThreadState *thread;
  long long position;
  const gchar *name;
  gboolean done;

  if (!PyArg_ParseTuple (arguments, "yL", &name, &position))
    return NULL;
  if (position < 0)
    return PyErr_Format (PyExc_ValueError, "pts_ns must not be negative");
  thread = PyEval_SaveThread ();
  done = gst_dlpack_streams_seek (self->streams, name, (GstClockTime)position);
  PyEval_RestoreThread (thread);
  return PyBool_FromLong (done);
}

static PyObject *
from_item (GstDLPackItem *item)
{
  GstMessage *message = gst_dlpack_item_get_message (item);
  GstCaps *caps;
  GstBuffer *buffer = gst_dlpack_item_get_buffer (item, &caps);

  return Py_BuildValue (
      "(yNNN)", gst_dlpack_item_get_stream (item),
      buffer ? gdl_py_from_sample (gst_buffer_ref (buffer), caps ? gst_caps_ref (caps) : NULL)
             : Py_NewRef (Py_None),
      message ? gdl_py_from_message (message) : Py_NewRef (Py_None),
      PyBool_FromLong (gst_dlpack_item_get_kind (item) == GST_DLPACK_ITEM_END));
}

static PyObject *
streams_next (Streams *self, PyObject *arguments)
{
  PyThreadState *thread;
  GstDLPackItem *item;
  PyObject *result;
  double seconds;

  if (!PyArg_ParseTuple (arguments, "d", &seconds))
    return NULL;
  thread = PyEval_SaveThread ();
  item = gst_dlpack_streams_next (self->streams, (GstClockTime)(MAX (seconds, 0) * GST_SECOND));
  PyEval_RestoreThread (thread);
  if (!item)
    Py_RETURN_NONE;
  result = from_item (item);
  gdl_py_drop ((GDestroyNotify)gst_dlpack_item_unref, item);
  return result;
}

/* The set's lock is never held for long, nor while waiting for the GIL. */
static PyObject *
streams_count (Streams *self, PyObject *unused)
{
  return PyLong_FromUnsignedLong (gst_dlpack_streams_get_count (self->streams));
}

static PyObject *
streams_names (Streams *self, PyObject *unused)
{
  g_auto (GStrv) names = gst_dlpack_streams_get_names (self->streams);
  PyObject *list = PyList_New (g_strv_length (names));

  for (guint i = 0; list && names[i]; i++) {
    PyObject *name = PyBytes_FromString (names[i]);

    if (!name || PyList_SetItem (list, i, name) < 0)
      Py_CLEAR (list);
  }
  return list;
}

static PyObject *
streams_element (Streams *self, PyObject *arguments)
{
  const gchar *stream, *name;
  GstElement *pipeline;
  PyThreadState *thread;
  PyObject *element;

  if (!PyArg_ParseTuple (arguments, "ys", &stream, &name))
    return NULL;
  thread = PyEval_SaveThread ();
  pipeline = gst_dlpack_streams_get_pipeline (self->streams, stream);
  PyEval_RestoreThread (thread);
  if (!pipeline) {
    g_autofree gchar *shown = gst_dlpack_redact_uris (stream);

    return PyErr_Format (PyExc_KeyError, "no stream is called '%s'; it may have ended", shown);
  }
  element = gdl_py_find_element (pipeline, name);
  gdl_py_drop (gst_object_unref, pipeline);
  return element;
}

static PyObject *
streams_has_output (Streams *self, PyObject *arguments)
{
  GstElement *pipeline;
  PyThreadState *thread;
  const gchar *stream;
  PyObject *answer;

  if (!PyArg_ParseTuple (arguments, "y", &stream))
    return NULL;
  thread = PyEval_SaveThread ();
  pipeline = gst_dlpack_streams_get_pipeline (self->streams, stream);
  PyEval_RestoreThread (thread);
  if (!pipeline)
    Py_RETURN_FALSE;
  answer = gdl_py_has_output (pipeline);
  gdl_py_drop (gst_object_unref, pipeline);
  return answer;
}

static PyObject *
streams_close (Streams *self, PyObject *unused)
{
  gdl_py_drop ((GDestroyNotify)gst_dlpack_streams_close, self->streams);
  Py_RETURN_NONE;
}

gboolean
gdl_py_add_streams (PyObject *module)
{
  static PyMethodDef methods[] = {
      {"add", (PyCFunction)streams_add, METH_VARARGS},
      {"remove", (PyCFunction)streams_remove, METH_VARARGS},
      {"end", (PyCFunction)streams_end, METH_VARARGS},
      {"set_paused", (PyCFunction)streams_set_paused, METH_VARARGS},
      {"seek", (PyCFunction)streams_seek, METH_VARARGS},
      {"next", (PyCFunction)streams_next, METH_VARARGS},
      {"count", (PyCFunction)streams_count, METH_NOARGS},
      {"names", (PyCFunction)streams_names, METH_NOARGS},
      {"element", (PyCFunction)streams_element, METH_VARARGS},
      {"has_output", (PyCFunction)streams_has_output, METH_VARARGS},
      {"close", (PyCFunction)streams_close, METH_NOARGS},
      {NULL},
  };
  static PyMethodDef functions[] = {
      {"streams_new", streams_new, METH_VARARGS},
      {NULL},
  };
  PyType_Slot slots[] = {{Py_tp_dealloc, streams_dealloc}, {Py_tp_methods, methods}, {0}};

  streams_type = gdl_py_add_type (module, "gstdlpack._native.Streams", sizeof (Streams), slots);
  return streams_type && PyModule_AddFunctions (module, functions) == 0;
}
