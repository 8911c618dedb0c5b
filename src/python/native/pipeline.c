/* The type Pipeline: a GstDLPackRunner.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

typedef struct {
  PyObject base;
  GstDLPackRunner *runner;
} Pipeline;

static PyTypeObject *pipeline_type;

static void
pipeline_dealloc (Pipeline *self)
{
  gdl_py_drop ((GDestroyNotify)gst_dlpack_runner_free, self->runner);
  gdl_py_free (&self->base);
}

static PyObject *
parse (PyObject *module, PyObject *arguments)
{
  g_autoptr (GError) error = NULL;
  const gchar *description;
  GstDLPackRunner *runner;
  PyThreadState *thread;
  Pipeline *self;

  if (!PyArg_ParseTuple (arguments, "s", &description))
    return NULL;
  thread = PyEval_SaveThread ();
  runner = gst_dlpack_runner_new (description, &error);
  PyEval_RestoreThread (thread);
  if (!runner)
    return gdl_py_raise (error);
  self = PyObject_New (Pipeline, pipeline_type);
  if (self)
    self->runner = runner;
  else
    gdl_py_drop ((GDestroyNotify)gst_dlpack_runner_free, runner);
  return (PyObject *)self;
}

static PyObject *
pipeline_elements (Pipeline *self, PyObject *unused)
{
  const GPtrArray *elements = gst_dlpack_runner_get_elements (self->runner);
  PyObject *list = PyList_New (elements->len);

  for (guint i = 0; list && i < elements->len; i++) {
    GstElement *element = elements->pdata[i];
    PyObject *fields = Py_BuildValue ("(Ns)", gdl_py_from_text (GST_OBJECT_NAME (element)),
                                      GST_OBJECT_NAME (gst_element_get_factory (element)));

    if (!fields || PyList_SetItem (list, i, fields) < 0)
      Py_CLEAR (list);
  }
  return list;
}

static PyObject *
pipeline_element (Pipeline *self, PyObject *arguments)
{
  const gchar *name;

  if (!PyArg_ParseTuple (arguments, "s", &name))
    return NULL;
  return gdl_py_find_element (gst_dlpack_runner_get_pipeline (self->runner), name);
}

static PyObject *
pipeline_has_output (Pipeline *self, PyObject *unused)
{
  return gdl_py_has_output (gst_dlpack_runner_get_pipeline (self->runner));
}

static PyObject *
ask (Pipeline *self, gboolean (*function) (GstDLPackRunner *runner))
{
  PyThreadState *thread = PyEval_SaveThread ();
  const gboolean answer = function (self->runner);

  PyEval_RestoreThread (thread);
  return PyBool_FromLong (answer);
}

static PyObject *
pipeline_start (Pipeline *self, PyObject *unused)
{
  return ask (self, gst_dlpack_runner_start);
}

static PyObject *
pipeline_has_ended (Pipeline *self, PyObject *unused)
{
  return ask (self, gst_dlpack_runner_has_ended);
}

static PyObject *
pipeline_end (Pipeline *self, PyObject *unused)
{
  gdl_py_drop ((GDestroyNotify)gst_dlpack_runner_end, self->runner);
  Py_RETURN_NONE;
}

static PyObject *
pipeline_seek (Pipeline *self, PyObject *arguments)
{
  PyThreadState *thread;
  long long position;
  gboolean done;

  if (!PyArg_ParseTuple (arguments, "L", &position))
    return NULL;
  thread = PyEval_SaveThread ();
  done = gst_dlpack_runner_seek (self->runner, (GstClockTime)position);
  PyEval_RestoreThread (thread);
  return PyBool_FromLong (done);
}

static PyObject *
pipeline_stop (Pipeline *self, PyObject *unused)
{
  gdl_py_drop ((GDestroyNotify)gst_dlpack_runner_stop, self->runner);
  Py_RETURN_NONE;
}

static PyObject *
pipeline_wait (Pipeline *self, PyObject *arguments)
{
  unsigned long long cookie;
  PyThreadState *thread;
  double seconds;

  if (!PyArg_ParseTuple (arguments, "Kd", &cookie, &seconds))
    return NULL;
  thread = PyEval_SaveThread ();
  cookie = gst_dlpack_runner_wait (self->runner, cookie, (GstClockTime)(seconds * GST_SECOND));
  PyEval_RestoreThread (thread);
  return PyLong_FromUnsignedLongLong (cookie);
}

static PyObject *
pipeline_take_sample (Pipeline *self, PyObject *unused)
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
pipeline_take_message (Pipeline *self, PyObject *unused)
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
pipeline_error (Pipeline *self, PyObject *unused)
{
  GstMessage *message = gst_dlpack_runner_get_error (self->runner);

  return message ? gdl_py_from_message (message) : Py_NewRef (Py_None);
}

gboolean
gdl_py_add_pipeline (PyObject *module)
{
  static PyMethodDef methods[] = {
      {"elements", (PyCFunction)pipeline_elements, METH_NOARGS},
      {"element", (PyCFunction)pipeline_element, METH_VARARGS},
      {"has_output", (PyCFunction)pipeline_has_output, METH_NOARGS},
      {"start", (PyCFunction)pipeline_start, METH_NOARGS},
      {"end", (PyCFunction)pipeline_end, METH_NOARGS},
      {"seek", (PyCFunction)pipeline_seek, METH_VARARGS},
      {"stop", (PyCFunction)pipeline_stop, METH_NOARGS},
      {"has_ended", (PyCFunction)pipeline_has_ended, METH_NOARGS},
      {"error", (PyCFunction)pipeline_error, METH_NOARGS},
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
