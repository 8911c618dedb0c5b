/* The type Pipeline: a GstDLPackRunner.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

static PyObject *
parse (PyObject *no_self, PyObject *arguments)
{
  g_autoptr (GError) error = NULL;
  const gchar *description;
  GstDLPackRunner *runner;

  if (!PyArg_ParseTuple (arguments, "s", &description))
    return NULL;
  GDL_PY_WITHOUT_GIL (runner = gst_dlpack_runner_new (description, &error));
  return gdl_py_wrap (&gdl_py_pipeline, runner, error);
}

static PyObject *
pipeline_elements (GdlPyObject *self, PyObject *unused)
{
  const GPtrArray *elements = gst_dlpack_runner_get_elements (self->runner);
  PyObject *list = PyList_New (0);

  for (guint i = 0; list && i < elements->len; i++) {
    GstElement *element = elements->pdata[i];

    gdl_py_append (&list, Py_BuildValue ("(Ns)", gdl_py_from_text (GST_OBJECT_NAME (element)),
                                         GST_OBJECT_NAME (gst_element_get_factory (element))));
  }
  return list;
}

static PyObject *
pipeline_bin (GdlPyObject *self, PyObject *unused)
{
  return gdl_py_wrap (&gdl_py_element,
                      gst_object_ref (gst_dlpack_runner_get_pipeline (self->runner)), NULL);
}

GDL_PY_DEFINE_QUERY (pipeline_start, gst_dlpack_runner_start, PyBool_FromLong)
GDL_PY_DEFINE_QUERY (pipeline_has_ended, gst_dlpack_runner_has_ended, PyBool_FromLong)
GDL_PY_DEFINE_ACTION (pipeline_end, gst_dlpack_runner_end)
GDL_PY_DEFINE_ACTION (pipeline_stop, gst_dlpack_runner_stop)

static PyObject *
pipeline_seek (GdlPyObject *self, PyObject *arguments)
{
  long long position;
  gboolean done;

  if (!PyArg_ParseTuple (arguments, "L", &position))
    return NULL;
  GDL_PY_WITHOUT_GIL (done = gst_dlpack_runner_seek (self->runner, (GstClockTime)position));
  return PyBool_FromLong (done);
}

static PyObject *
pipeline_wait (GdlPyObject *self, PyObject *arguments)
{
  unsigned long long cookie;
  GstClockTime timeout;

  if (!PyArg_ParseTuple (arguments, "KO&", &cookie, gdl_py_to_timeout, &timeout))
    return NULL;
  GDL_PY_WITHOUT_GIL (cookie = gst_dlpack_runner_wait (self->runner, cookie, timeout));
  return PyLong_FromUnsignedLongLong (cookie);
}

static PyObject *
pipeline_take_sample (GdlPyObject *self, PyObject *unused)
{
  PyThreadState *thread = PyEval_SaveThread ();
  GstElement *sink;
  GstCaps *caps;
  GstBuffer *buffer = gst_dlpack_runner_pull (self->runner, &caps, &sink);

  PyEval_RestoreThread (thread);
  if (!buffer)
    Py_RETURN_NONE;
  return Py_BuildValue ("(NN)", gdl_py_from_sample (buffer, caps),
                        gdl_py_from_text (GST_OBJECT_NAME (sink)));
}

static PyObject *
pipeline_count_queued (GdlPyObject *self, PyObject *unused)
{
  const GPtrArray *elements = gst_dlpack_runner_get_elements (self->runner);
  gulong count = 0;

  for (guint i = 0; i < elements->len; i++)
    if (g_str_equal (GST_OBJECT_NAME (gst_element_get_factory (elements->pdata[i])), "appsink"))
      GDL_PY_WITHOUT_GIL (count += gst_dlpack_app_sink_get_level (elements->pdata[i]));
  return PyLong_FromUnsignedLong (count);
}

static PyObject *
pipeline_take_message (GdlPyObject *self, PyObject *unused)
{
  PyThreadState *thread = PyEval_SaveThread ();
  GstMessage *message = gst_dlpack_runner_pop_message (self->runner);
  PyObject *result;

  PyEval_RestoreThread (thread);
  if (!message)
    Py_RETURN_NONE;
  result = gdl_py_from_message (message);
  gdl_py_drop ((GDestroyNotify)gst_message_unref, message);
  return result;
}

/* The runner's lock is never held for long, nor while waiting for the GIL. */
static PyObject *
pipeline_error (GdlPyObject *self, PyObject *unused)
{
  return gdl_py_from_message (gst_dlpack_runner_get_error (self->runner));
}

static PyMethodDef methods[] = {
    {"parse", parse, METH_VARARGS | METH_STATIC},
    {"elements", (PyCFunction)pipeline_elements, METH_NOARGS},
    {"bin", (PyCFunction)pipeline_bin, METH_NOARGS},
    {"start", (PyCFunction)pipeline_start, METH_NOARGS},
    {"end", (PyCFunction)pipeline_end, METH_NOARGS},
    {"seek", (PyCFunction)pipeline_seek, METH_VARARGS},
    {"stop", (PyCFunction)pipeline_stop, METH_NOARGS},
    {"has_ended", (PyCFunction)pipeline_has_ended, METH_NOARGS},
    {"error", (PyCFunction)pipeline_error, METH_NOARGS},
    {"wait", (PyCFunction)pipeline_wait, METH_VARARGS},
    {"take_sample", (PyCFunction)pipeline_take_sample, METH_NOARGS},
    {"count_queued", (PyCFunction)pipeline_count_queued, METH_NOARGS},
    {"take_message", (PyCFunction)pipeline_take_message, METH_NOARGS},
    {NULL},
};

GdlPyBinding gdl_py_pipeline = {"gstdlpack._native.Pipeline",
                                (GDestroyNotify)gst_dlpack_runner_free, methods};
