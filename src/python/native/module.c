/* The module gstdlpack._native: start-up, its types, errors as exceptions, and what concerns the
 * whole process.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

static PyObject *error_type;

PyObject *
gdl_py_raise (const GError *error)
{
  g_autofree gchar *text = gst_dlpack_redact_uris (error->message);
  PyObject *type = error_type;

  if (g_error_matches (error, GST_DLPACK_ERROR, GST_DLPACK_ERROR_INVALID))
    type = PyExc_ValueError;
  else if (g_error_matches (error, GST_DLPACK_ERROR, GST_DLPACK_ERROR_NOT_FOUND))
    type = PyExc_KeyError;
  else if (g_error_matches (error, GST_DLPACK_ERROR, GST_DLPACK_ERROR_UNSUPPORTED))
    type = PyExc_BufferError;
  else if (g_error_matches (error, GST_DLPACK_ERROR, GST_DLPACK_ERROR_NO_MEMORY))
    type = PyExc_MemoryError;
  return PyErr_Format (type, "%s", text);
}

gchar *
gdl_py_take_exception (const gchar *format)
{
  PyObject *type, *value, *traceback, *text;
  gchar *description;

  PyErr_Fetch (&type, &value, &traceback);
  PyErr_NormalizeException (&type, &value, &traceback);
  text = PyUnicode_FromFormat (format, value);
  description = g_strdup (text ? PyUnicode_AsUTF8AndSize (text, NULL) : NULL);
  PyErr_Clear ();
  Py_XDECREF (text);
  Py_XDECREF (type);
  Py_XDECREF (value);
  Py_XDECREF (traceback);
  return description;
}

PyObject *
gdl_py_none_or_raise (const GError *error)
{
  return error ? gdl_py_raise (error) : Py_NewRef (Py_None);
}

PyObject *
gdl_py_wrap (const GdlPyBinding *binding, gpointer wrapped, const GError *error)
{
  GdlPyObject *self;

  if (!wrapped)
    return gdl_py_raise (error);
  self = PyObject_New (GdlPyObject, binding->type);
  if (!self) {
    gdl_py_drop (binding->release, wrapped);
    return NULL;
  }
  self->binding = binding;
  self->wrapped = wrapped;
  return &self->base;
}

gpointer
gdl_py_unwrap (const GdlPyBinding *binding, PyObject *object)
{
  if (Py_IS_TYPE (object, binding->type))
    return ((GdlPyObject *)object)->wrapped;
  return PyErr_Format (PyExc_TypeError, "expected a %s", binding->type_name);
}

static void
dealloc (GdlPyObject *self)
{
  PyTypeObject *type = Py_TYPE (&self->base);

  gdl_py_drop (self->binding->release, self->wrapped);
  PyObject_Free (self);
  Py_DECREF (type);
}

static gboolean
add_binding (PyObject *module, GdlPyBinding *binding)
{
  PyType_Spec spec = {
      .name = binding->type_name,
      .basicsize = sizeof (GdlPyObject),
      .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
      .slots = (PyType_Slot[]){{Py_tp_dealloc, dealloc}, {Py_tp_methods, binding->methods}, {0}},
  };

  binding->type = (PyTypeObject *)PyType_FromSpec (&spec);
  return binding->type && PyModule_AddType (module, binding->type) == 0;
}

static PyObject *
copy_stats (PyObject *module, PyObject *unused)
{
  g_autoptr (GstStructure) stats = NULL;

  GDL_PY_WITHOUT_GIL (stats = gst_dlpack_get_copy_stats ());
  return gdl_py_from_structure (stats);
}

static PyObject *
audit_start (PyObject *module, PyObject *unused)
{
  g_autoptr (GError) error = NULL;
  guint audit;

  GDL_PY_WITHOUT_GIL (audit = gst_dlpack_audit_start (&error));
  /* Whatever is missing, it is gstdlpack.Error and not the exception for a tensor's fault. */
  return audit ? PyLong_FromUnsignedLong (audit) : PyErr_Format (error_type, "%s", error->message);
}

static PyObject *
audit_stop (PyObject *module, PyObject *arguments)
{
  g_autoptr (GstStructure) report = NULL;
  guint audit;

  if (!PyArg_ParseTuple (arguments, "I", &audit))
    return NULL;
  GDL_PY_WITHOUT_GIL (report = gst_dlpack_audit_stop (audit));
  if (!report)
    return PyErr_Format (PyExc_ValueError, "audit %u is not running", audit);

  g_autofree gchar *json = gst_dlpack_audit_to_json (report);
  g_autofree gchar *text = gst_dlpack_audit_to_text (report);
  return Py_BuildValue ("NN", gdl_py_from_text (json), gdl_py_from_text (text));
}

static PyObject *
redact_uris (PyObject *module, PyObject *arguments)
{
  const gchar *text;

  return PyArg_ParseTuple (arguments, "y", &text) ? gdl_py_from_redacted (text) : NULL;
}

static PyObject *
check_uri (PyObject *module, PyObject *arguments)
{
  g_autoptr (GError) error = NULL;
  const gchar *uri;

  if (!PyArg_ParseTuple (arguments, "s", &uri))
    return NULL;
  GDL_PY_WITHOUT_GIL (gst_dlpack_check_uri (uri, &error));
  return error ? gdl_py_raise (error) : Py_NewRef (Py_None);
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

static PyMethodDef functions[] = {
    {"audit_start", audit_start, METH_NOARGS},
    {"audit_stop", audit_stop, METH_VARARGS},
    {"check_uri", check_uri, METH_VARARGS},
    {"copy_stats", copy_stats, METH_NOARGS},
    {"redact_uris", redact_uris, METH_VARARGS},
    {"to_capsule", gdl_py_to_capsule, METH_VARARGS},
    {"from_capsule", gdl_py_from_capsule, METH_VARARGS},
    {"shut_down", gdl_py_shut_down, METH_NOARGS},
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
  static GdlPyBinding *const bindings[] = {
      &gdl_py_element, &gdl_py_memory,    &gdl_py_pipeline, &gdl_py_publisher, &gdl_py_reader,
      &gdl_py_sample,  &gdl_py_scheduler, &gdl_py_streams,  &gdl_py_video,
  };
  PyObject *module = start_gstreamer () ? PyModule_Create (&definition) : NULL;

  if (!module)
    return NULL;
  error_type = PyErr_NewExceptionWithDoc (
      "gstdlpack.Error", "A pipeline, a device or a model failed.", PyExc_RuntimeError, NULL);
  if (PyModule_AddObjectRef (module, "Error", error_type) < 0 ||
      PyModule_AddStringConstant (module, "VERSION", GDL_VERSION) < 0)
    Py_CLEAR (module);
  for (gsize i = 0; module && i < G_N_ELEMENTS (bindings); i++)
    if (!add_binding (module, bindings[i]))
      Py_CLEAR (module);
  return module;
}
