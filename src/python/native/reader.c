/* The type Reader: a GstDLPackReader.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

static PyObject *
reader_new (PyObject *no_self, PyObject *arguments)
{
  g_auto (GStrv) sources = NULL;
  GstDLPackReader *reader;

  if (!PyArg_ParseTuple (arguments, "O&", gdl_py_to_strings, &sources))
    return NULL;
  GDL_PY_WITHOUT_GIL (reader = gst_dlpack_reader_new ((const gchar *const *)sources));
  return gdl_py_wrap (&gdl_py_reader, reader, NULL);
}

static PyObject *
reader_set_file (GdlPyObject *self, PyObject *arguments)
{
  g_autoptr (GInputStream) stream = NULL;
  g_autoptr (GError) error = NULL;
  PyObject *file;
  guint source;

  if (!PyArg_ParseTuple (arguments, "IO", &source, &file) ||
      !(stream = gdl_py_to_input_stream (file)))
    return NULL;
  GDL_PY_WITHOUT_GIL (gst_dlpack_reader_set_stream (self->reader, source, stream, &error));
  return gdl_py_none_or_raise (error);
}

static PyObject *
reader_configure (GdlPyObject *self, PyObject *arguments)
{
  g_autoptr (GError) error = NULL;
  const gchar *name, *text;

  if (!PyArg_ParseTuple (arguments, "ss", &name, &text))
    return NULL;
  GDL_PY_WITHOUT_GIL (gst_dlpack_reader_configure (self->reader, name, text, &error));
  return gdl_py_none_or_raise (error);
}

static PyObject *
reader_start (GdlPyObject *self, PyObject *unused)
{
  g_autoptr (GError) error = NULL;

  GDL_PY_WITHOUT_GIL (gst_dlpack_reader_start (self->reader, &error));
  return gdl_py_none_or_raise (error);
}

static PyObject *
reader_check_process (GdlPyObject *self, PyObject *unused)
{
  g_autoptr (GError) error = NULL;

  if (!gst_dlpack_reader_check_process (self->reader, &error))
    return PyErr_Format (PyExc_RuntimeError, "%s", error->message);
  Py_RETURN_NONE;
}

static PyObject *
reader_next (GdlPyObject *self, PyObject *arguments)
{
  g_autoptr (GstDLPackBatch) batch = NULL;
  g_autoptr (GError) error = NULL;
  PyThreadState *thread;
  gint failed_source = -1;
  gboolean ended = FALSE;
  GstClockTime timeout;

  if (!PyArg_ParseTuple (arguments, "O&", gdl_py_to_timeout, &timeout))
    return NULL;
  thread = PyEval_SaveThread ();
  batch = gst_dlpack_reader_next (self->reader, timeout, &error);
  if (!batch) {
    ended = gst_dlpack_reader_has_ended (self->reader);
    failed_source = gst_dlpack_reader_get_failed_source (self->reader);
  }
  PyEval_RestoreThread (thread);

  if (error && failed_source < 0)
    return gdl_py_raise (error);
  if (error)
    return Py_BuildValue ("(OO(iN))", Py_None, Py_True, failed_source,
                          gdl_py_from_text (error->message));
  return Py_BuildValue ("(NNO)", gdl_py_from_batch (batch), PyBool_FromLong (ended), Py_None);
}

static PyObject *
reader_pop_warning (GdlPyObject *self, PyObject *unused)
{
  /* The queue's lock is never held for long, nor while waiting for the GIL. */
  g_autofree gchar *text = gst_dlpack_reader_pop_warning (self->reader);

  return gdl_py_from_text (text);
}

GDL_PY_DEFINE_QUERY (reader_pop_report, gst_dlpack_reader_pop_report, gdl_py_take_structure)
GDL_PY_DEFINE_ACTION (reader_stop, gst_dlpack_reader_stop)

static PyObject *
reader_stats (GdlPyObject *self, PyObject *unused)
{
  g_autoptr (GstStructure) stats = NULL;

  GDL_PY_WITHOUT_GIL (g_object_get (self->reader, "stats", &stats, NULL));
  return gdl_py_from_structure (stats);
}

static PyMethodDef methods[] = {
    {"new", reader_new, METH_VARARGS | METH_STATIC},
    {"set_file", (PyCFunction)reader_set_file, METH_VARARGS},
    {"configure", (PyCFunction)reader_configure, METH_VARARGS},
    {"start", (PyCFunction)reader_start, METH_NOARGS},
    {"check_process", (PyCFunction)reader_check_process, METH_NOARGS},
    {"next", (PyCFunction)reader_next, METH_VARARGS},
    {"pop_warning", (PyCFunction)reader_pop_warning, METH_NOARGS},
    {"pop_report", (PyCFunction)reader_pop_report, METH_NOARGS},
    {"stats", (PyCFunction)reader_stats, METH_NOARGS},
    {"stop", (PyCFunction)reader_stop, METH_NOARGS},
    {NULL},
};

GdlPyBinding gdl_py_reader = {"gstdlpack._native.Reader", g_object_unref, methods};
