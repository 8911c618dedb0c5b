/* The type Streams, around GstDLPackStreams.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

static PyObject *
streams_new (PyObject *no_self, PyObject *arguments)
{
  g_autoptr (GError) error = NULL;
  GstDLPackStreams *streams;
  const gchar *description;

  if (!PyArg_ParseTuple (arguments, "y", &description))
    return NULL;
  GDL_PY_WITHOUT_GIL (streams = gst_dlpack_streams_new (description, &error));
  return gdl_py_wrap (&gdl_py_streams, streams, error);
}

static PyObject *
streams_add (GdlPyObject *self, PyObject *arguments)
{
  g_autoptr (GError) error = NULL;
  g_auto (GStrv) settings = NULL;
  const gchar *name, *uri;

  if (!PyArg_ParseTuple (arguments, "yyO&", &name, &uri, gdl_py_to_strings, &settings))
    return NULL;
  GDL_PY_WITHOUT_GIL (
      gst_dlpack_streams_add (self->streams, name, uri, (const gchar *const *)settings, &error));
  return gdl_py_none_or_raise (error);
}

static PyObject *
streams_set_edit_function (GdlPyObject *self, PyObject *arguments)
{
  g_autoptr (GError) error = NULL;
  const gchar *element;
  PyObject *function;

  if (!PyArg_ParseTuple (arguments, "zO", &element, &function))
    return NULL;
  Py_INCREF (function);
  GDL_PY_WITHOUT_GIL (gst_dlpack_streams_set_edit_function (
      self->streams, element, gdl_py_edit_frame, function, gdl_py_release, &error));
  if (error)
    Py_DECREF (function);
  return gdl_py_none_or_raise (error);
}

static PyObject *
call_with_name (GdlPyObject *self, PyObject *arguments,
                gboolean (*function) (GstDLPackStreams *streams, const gchar *name))
{
  const gchar *name;
  gboolean found;

  if (!PyArg_ParseTuple (arguments, "y", &name))
    return NULL;
  GDL_PY_WITHOUT_GIL (found = function (self->streams, name));
  return PyBool_FromLong (found);
}

static PyObject *
streams_remove (GdlPyObject *self, PyObject *arguments)
{
  return call_with_name (self, arguments, gst_dlpack_streams_remove);
}

static PyObject *
streams_end (GdlPyObject *self, PyObject *arguments)
{
  return call_with_name (self, arguments, gst_dlpack_streams_end);
}

static PyObject *
streams_set_paused (GdlPyObject *self, PyObject *arguments)
{
  const gchar *name;
  gboolean paused, found;

  if (!PyArg_ParseTuple (arguments, "yp", &name, &paused))
    return NULL;
  GDL_PY_WITHOUT_GIL (found = gst_dlpack_streams_set_paused (self->streams, name, paused));
  return PyBool_FromLong (found);
}

static PyObject *
streams_seek (GdlPyObject *self, PyObject *arguments)
{
  long long position;
  const gchar *name;
  gboolean done;

  if (!PyArg_ParseTuple (arguments, "yL", &name, &position))
    return NULL;
  if (position < 0)
    return PyErr_Format (PyExc_ValueError, "pts_ns must not be negative");
  GDL_PY_WITHOUT_GIL (done = gst_dlpack_streams_seek (self->streams, name, (GstClockTime)position));
  return PyBool_FromLong (done);
}

static PyObject *
streams_next (GdlPyObject *self, PyObject *arguments)
{
  GstDLPackItem *item;
  PyObject *result;
  GstClockTime timeout;
  GstBuffer *buffer;
  GstCaps *caps;

  if (!PyArg_ParseTuple (arguments, "O&", gdl_py_to_timeout, &timeout))
    return NULL;
  GDL_PY_WITHOUT_GIL (item = gst_dlpack_streams_next (self->streams, timeout));
  if (!item)
    Py_RETURN_NONE;
  buffer = gst_dlpack_item_get_buffer (item, &caps);
  result = Py_BuildValue (
      "(yNNN)", gst_dlpack_item_get_stream (item),
      buffer ? gdl_py_from_sample (gst_buffer_ref (buffer), caps ? gst_caps_ref (caps) : NULL)
             : Py_NewRef (Py_None),
      gdl_py_from_message (gst_dlpack_item_get_message (item)),
      PyBool_FromLong (gst_dlpack_item_get_kind (item) == GST_DLPACK_ITEM_END));
  gdl_py_drop ((GDestroyNotify)gst_dlpack_item_unref, item);
  return result;
}

/* The set's lock is never held for long, nor while waiting for the GIL. */
static PyObject *
streams_count (GdlPyObject *self, PyObject *unused)
{
  return PyLong_FromUnsignedLong (gst_dlpack_streams_get_count (self->streams));
}

static PyObject *
streams_names (GdlPyObject *self, PyObject *unused)
{
  g_auto (GStrv) names = gst_dlpack_streams_get_names (self->streams);
  PyObject *list = PyList_New (0);

  for (guint i = 0; list && names[i]; i++)
    gdl_py_append (&list, PyBytes_FromString (names[i]));
  return list;
}

static PyObject *
streams_bin (GdlPyObject *self, PyObject *arguments)
{
  GstElement *pipeline;
  const gchar *name;

  if (!PyArg_ParseTuple (arguments, "y", &name))
    return NULL;
  GDL_PY_WITHOUT_GIL (pipeline = gst_dlpack_streams_get_pipeline (self->streams, name));
  return pipeline ? gdl_py_wrap (&gdl_py_element, pipeline, NULL) : Py_NewRef (Py_None);
}

GDL_PY_DEFINE_ACTION (streams_close, gst_dlpack_streams_close)

static PyMethodDef methods[] = {
    {"new", streams_new, METH_VARARGS | METH_STATIC},
    {"add", (PyCFunction)streams_add, METH_VARARGS},
    {"set_edit_function", (PyCFunction)streams_set_edit_function, METH_VARARGS},
    {"remove", (PyCFunction)streams_remove, METH_VARARGS},
    {"end", (PyCFunction)streams_end, METH_VARARGS},
    {"set_paused", (PyCFunction)streams_set_paused, METH_VARARGS},
    {"seek", (PyCFunction)streams_seek, METH_VARARGS},
    {"next", (PyCFunction)streams_next, METH_VARARGS},
    {"count", (PyCFunction)streams_count, METH_NOARGS},
    {"names", (PyCFunction)streams_names, METH_NOARGS},
    {"bin", (PyCFunction)streams_bin, METH_VARARGS},
    {"close", (PyCFunction)streams_close, METH_NOARGS},
    {NULL},
};

GdlPyBinding gdl_py_streams = {"gstdlpack._native.Streams", g_object_unref, methods};
