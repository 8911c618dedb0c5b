/* Starting and stopping audits.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

static PyObject *
audit_start (PyObject *module, PyObject *unused)
{
  g_autoptr (GError) error = NULL;
  PyThreadState *thread = PyEval_SaveThread ();
  guint audit = gst_dlpack_audit_start (&error);

  PyEval_RestoreThread (thread);
  if (audit)
    return PyLong_FromUnsignedLong (audit);
  /* Whatever is missing, it is gstdlpack.Error and not the exception for a tensor's fault. */
  error->code = GST_DLPACK_ERROR_DEVICE;
  return gdl_py_raise (error);
}

static PyObject *
audit_stop (PyObject *module, PyObject *arguments)
{
  guint audit;

  if (!PyArg_ParseTuple (arguments, "I", &audit))
    return NULL;

  PyThreadState *thread = PyEval_SaveThread ();
  g_autoptr (GstStructure) report = gst_dlpack_audit_stop (audit);
  PyEval_RestoreThread (thread);
  if (!report)
    return PyErr_Format (PyExc_ValueError, "audit %u is not running", audit);

  g_autofree gchar *json = gst_dlpack_audit_to_json (report);
  g_autofree gchar *text = gst_dlpack_audit_to_text (report);
  return Py_BuildValue ("NN", gdl_py_from_text (json), gdl_py_from_text (text));
}

gboolean
gdl_py_add_audit (PyObject *module)
{
  static PyMethodDef functions[] = {
      {"audit_start", audit_start, METH_NOARGS},
      {"audit_stop", audit_stop, METH_VARARGS},
      {NULL},
  };

  return PyModule_AddFunctions (module, functions) == 0;
}
