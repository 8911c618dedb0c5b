/* The module gstdlpack._native: start-up, and errors as exceptions.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

static PyObject *error_type;

static PyObject *
exception_for (const GError *error)
{
  if (error->domain != GST_DLPACK_ERROR)
    return error_type;
  switch (error->code) {
    case GST_DLPACK_ERROR_INVALID:
      return PyExc_ValueError;
    case GST_DLPACK_ERROR_NOT_FOUND:
      return PyExc_KeyError;
    case GST_DLPACK_ERROR_UNSUPPORTED:
      return PyExc_BufferError;
    case GST_DLPACK_ERROR_NO_MEMORY:
      return PyExc_MemoryError;
    default:
      return error_type;
  }
}

PyObject *
gdl_py_raise (const GError *error)
{
  g_autofree gchar *text = gst_dlpack_redact_uris (error->message);

  return PyErr_Format (exception_for (error), "%s", text);
}

PyTypeObject *
gdl_py_add_type (PyObject *module, const gchar *name, gsize size, PyType_Slot *slots)
{
  PyType_Spec spec = {
      .name = name,
      .basicsize = (int)size,
      .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
      .slots = slots,
  };
  PyTypeObject *type = (PyTypeObject *)PyType_FromSpec (&spec);

  if (type && PyModule_AddType (module, type) < 0)
    Py_CLEAR (type);
  return type;
}

void
gdl_py_free (PyObject *self)
{
  PyTypeObject *type = Py_TYPE (self);

  PyObject_Free (self);
  Py_DECREF (type);
}

static PyObject *
copy_stats (PyObject *module, PyObject *unused)
{
  PyThreadState *thread = PyEval_SaveThread ();
  g_autoptr (GstStructure) stats = gst_dlpack_get_copy_stats ();

  PyEval_RestoreThread (thread);
  return gdl_py_from_structure (stats);
}

static PyObject *
redact_uris (PyObject *module, PyObject *arguments)
{
  const gchar *text;

  return PyArg_ParseTuple (arguments, "y", &text) ? gdl_py_from_redacted (text) : NULL;
}

static gboolean
start_gstreamer (void)
{
  PyThreadState *thread = PyEval_SaveThread ();
  g_autoptr (GError) error = NULL;
  gboolean started = gst_init_check (NULL, NULL, &error);

  if (started) {
    g_autoptr (GstElementFactory) known = gst_element_factory_find ("dlpackinfer");

    started = known || gst_dlpack_register (NULL);
  }
  PyEval_RestoreThread (thread);
  if (!started)
    PyErr_Format (PyExc_ImportError, "GStreamer could not be started: %s",
                  error ? error->message : "the dlpack elements could not be registered");
  return started;
}

static gboolean
add_error (PyObject *module)
{
  error_type = PyErr_NewExceptionWithDoc (
      "gstdlpack.Error", "A pipeline, a device or a model failed.", PyExc_RuntimeError, NULL);
  return PyModule_AddObjectRef (module, "Error", error_type) == 0;
}

static gboolean
add_version (PyObject *module)
{
  return PyModule_AddStringConstant (module, "VERSION", GDL_VERSION) == 0;
}

static PyMethodDef functions[] = {
    {"copy_stats", copy_stats, METH_NOARGS},
    {"redact_uris", redact_uris, METH_VARARGS},
    {NULL},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "gstdlpack._native",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__native (void);

PyMODINIT_FUNC
PyInit__native (void)
{
  static gboolean (*const parts[]) (PyObject *module) = {
      add_error,         gdl_py_add_interpreter, gdl_py_add_memory,   gdl_py_add_capsule,
      gdl_py_add_sample, gdl_py_add_element,     gdl_py_add_pipeline, gdl_py_add_audit,
      gdl_py_add_reader, gdl_py_add_properties,  gdl_py_add_streams,  gdl_py_add_video,
      add_version,
  };
  PyObject *module = start_gstreamer () ? PyModule_Create (&definition) : NULL;

  for (gsize i = 0; module && i < G_N_ELEMENTS (parts); i++) {
    if (!parts[i](module))
      Py_CLEAR (module);
  }
  return module;
}
