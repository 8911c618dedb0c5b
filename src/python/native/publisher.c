/* The type Publisher, around GstDLPackPublisher.
 *
 * Its lock is never held for long, nor while waiting for the GIL. So only the calls that wait let
 * go of the GIL, which would cost a busy program more than a line does.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

static PyObject *
publisher_new (PyObject *no_self, PyObject *arguments)
{
  g_autoptr (GError) error = NULL;
  GstDLPackPublisher *publisher;
  const gchar *uri;

  if (!PyArg_ParseTuple (arguments, "y", &uri))
    return NULL;
  GDL_PY_WITHOUT_GIL (publisher = gst_dlpack_publisher_new (uri, &error));
  /* A missing library is no KeyError. */
  if (g_error_matches (error, GST_DLPACK_ERROR, GST_DLPACK_ERROR_NOT_FOUND))
    error->code = GST_DLPACK_ERROR_MODEL;
  return gdl_py_wrap (&gdl_py_publisher, publisher, error);
}

static PyObject *
publisher_add (GdlPyObject *self, PyObject *arguments)
{
  g_autoptr (GError) error = NULL;
  const gchar *stream;

  if (!PyArg_ParseTuple (arguments, "y", &stream))
    return NULL;
  gst_dlpack_publisher_add (self->publisher, stream, &error);
  return gdl_py_none_or_raise (error);
}

static PyObject *
publisher_remove (GdlPyObject *self, PyObject *arguments)
{
  const gchar *stream;

  if (!PyArg_ParseTuple (arguments, "y", &stream))
    return NULL;
  gst_dlpack_publisher_remove (self->publisher, stream);
  Py_RETURN_NONE;
}

static PyObject *
publisher_publish (GdlPyObject *self, PyObject *arguments)
{
  g_autoptr (GError) error = NULL;
  const gchar *stream, *line;
  gboolean is_live, has_room;
  Py_ssize_t size;

  if (!PyArg_ParseTuple (arguments, "yy#p", &stream, &line, &size, &is_live))
    return NULL;
  has_room = gst_dlpack_publisher_publish (self->publisher, stream, line, size, is_live, &error);
  return error ? gdl_py_raise (error) : PyBool_FromLong (has_room);
}

static PyObject *
wait_with (GdlPyObject *self, PyObject *arguments,
           gboolean (*function) (GstDLPackPublisher *, GstClockTime, GError **))
{
  g_autoptr (GError) error = NULL;
  GstClockTime timeout;
  gboolean is_ready;

  if (!PyArg_ParseTuple (arguments, "O&", gdl_py_to_timeout, &timeout))
    return NULL;
  GDL_PY_WITHOUT_GIL (is_ready = function (self->publisher, timeout, &error));
  return error ? gdl_py_raise (error) : PyBool_FromLong (is_ready);
}

static PyObject *
publisher_wait_for_room (GdlPyObject *self, PyObject *arguments)
{
  return wait_with (self, arguments, gst_dlpack_publisher_wait_for_room);
}

static PyObject *
publisher_flush (GdlPyObject *self, PyObject *arguments)
{
  return wait_with (self, arguments, gst_dlpack_publisher_flush);
}

static PyObject *
publisher_stats (GdlPyObject *self, PyObject *unused)
{
  return gdl_py_take_structure (gst_dlpack_publisher_get_stats (self->publisher));
}

static PyObject *
publisher_pop_warning (GdlPyObject *self, PyObject *unused)
{
  g_autofree gchar *text = gst_dlpack_publisher_pop_warning (self->publisher);

  return gdl_py_from_text (text);
}

static PyMethodDef methods[] = {
    {"new", publisher_new, METH_VARARGS | METH_STATIC},
    {"add", (PyCFunction)publisher_add, METH_VARARGS},
    {"remove", (PyCFunction)publisher_remove, METH_VARARGS},
    {"publish", (PyCFunction)publisher_publish, METH_VARARGS},
    {"wait_for_room", (PyCFunction)publisher_wait_for_room, METH_VARARGS},
    {"flush", (PyCFunction)publisher_flush, METH_VARARGS},
    {"stats", (PyCFunction)publisher_stats, METH_NOARGS},
    {"pop_warning", (PyCFunction)publisher_pop_warning, METH_NOARGS},
    {NULL},
};

GdlPyBinding gdl_py_publisher = {"gstdlpack._native.Publisher", g_object_unref, methods};
