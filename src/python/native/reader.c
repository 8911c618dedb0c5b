/* The type Reader: a GstDLPackReader that has started.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

typedef struct {
  PyObject base;
  GstDLPackReader *reader;
} Reader;

static PyTypeObject *reader_type;

static void
reader_dealloc (Reader *self)
{
  gdl_py_drop (g_object_unref, self->reader);
  gdl_py_free (&self->base);
}

gboolean
gdl_py_refuse_inherited (const GError *error)
{
  PyErr_SetString (PyExc_RuntimeError, error->message);
  return FALSE;
}

static gboolean
check_process (Reader *self)
{
  g_autoptr (GError) error = NULL;

  return gst_dlpack_reader_check_process (self->reader, &error) || gdl_py_refuse_inherited (error);
}

gchar **
gdl_py_to_strings (PyObject *list)
{
  g_auto (GStrv) strings = g_new0 (gchar *, PyList_Size (list) + 1);

  for (Py_ssize_t i = 0; i < PyList_Size (list); i++) {
    gchar *text;

    if (PyBytes_AsStringAndSize (PyList_GetItem (list, i), &text, NULL) < 0)
      return NULL;
    strings[i] = g_strdup (text);
  }
  return g_steal_pointer (&strings);
}

/* Of a list with a _locations.Bytes or None for each source. Check for an exception. */
static GPtrArray *
to_streams (PyObject *list)
{
  g_autoptr (GPtrArray) streams = g_ptr_array_new ();

  for (Py_ssize_t i = 0; i < PyList_Size (list) && !PyErr_Occurred (); i++) {
    PyObject *file = PyList_GetItem (list, i);

    g_ptr_array_add (streams, file == Py_None ? NULL : gdl_py_to_input_stream (file));
  }
  return g_steal_pointer (&streams);
}

/* Takes the references of @streams. */
static GstDLPackReader *
start (gchar **sources, const GPtrArray *streams, gchar **names, gchar **values, GError **error)
{
  g_autoptr (GstDLPackReader) reader = gst_dlpack_reader_new ((const gchar *const *)sources);

  for (guint i = 0; i < streams->len; i++) {
    g_autoptr (GInputStream) stream = streams->pdata[i];

    if (stream)
      gst_dlpack_reader_set_stream (reader, i, stream, NULL);
  }
  for (guint i = 0; names[i] && values[i]; i++)
    if (!gst_dlpack_reader_configure (reader, names[i], values[i], error))
      return NULL;
  return gst_dlpack_reader_start (reader, error) ? g_steal_pointer (&reader) : NULL;
}

static PyObject *
reader_start (PyObject *module, PyObject *arguments)
{
  g_auto (GStrv) sources = NULL, names = NULL, values = NULL;
  g_autoptr (GPtrArray) streams = NULL;
  PyObject *source_list, *file_list, *name_list, *value_list;
  g_autoptr (GError) error = NULL;
  GstDLPackReader *reader;
  PyThreadState *thread;
  Reader *self;

  if (!PyArg_ParseTuple (arguments, "O!O!O!O!", &PyList_Type, &source_list, &PyList_Type,
                         &file_list, &PyList_Type, &name_list, &PyList_Type, &value_list))
    return NULL;
  sources = gdl_py_to_strings (source_list);
  names = sources ? gdl_py_to_strings (name_list) : NULL;
  values = names ? gdl_py_to_strings (value_list) : NULL;
  streams = values ? to_streams (file_list) : NULL;
  if (!streams || PyErr_Occurred ())
    return NULL;
  thread = PyEval_SaveThread ();
  reader = start (sources, streams, names, values, &error);
  PyEval_RestoreThread (thread);
  if (!reader)
    return gdl_py_raise (error);

  self = PyObject_New (Reader, reader_type);
  if (!self) {
    gdl_py_drop (g_object_unref, reader);
    return NULL;
  }
  self->reader = reader;
  return &self->base;
}

/* Takes @item, which may be NULL with an exception. */
static gboolean
append (PyObject *list, PyObject *item)
{
  const gboolean appended = item && PyList_Append (list, item) == 0;

  Py_XDECREF (item);
  return appended;
}

static PyObject *
reader_settings (PyObject *module, PyObject *unused)
{
  PyThreadState *thread = PyEval_SaveThread ();
  g_autoptr (GTypeClass) klass = g_type_class_ref (GST_TYPE_DLPACK_READER);
  g_autofree GParamSpec **specs = g_object_class_list_properties (G_OBJECT_CLASS (klass), NULL);
  PyObject *names;

  PyEval_RestoreThread (thread);
  names = PyList_New (0);
  for (GParamSpec **spec = specs; names && *spec; spec++)
    if (!G_IS_PARAM_SPEC_BOXED (*spec) && !append (names, gdl_py_from_text ((*spec)->name)))
      Py_CLEAR (names);
  return names;
}

static gboolean
append_frames (GstDLPackBatch *batch, guint row, PyObject *numbers, PyObject *times)
{
  const DLTensor *tensor = gst_dlpack_memory_get_tensor (gst_dlpack_batch_get_memory (batch));
  const gint64 count = tensor->ndim == 5 ? tensor->shape[1] : 1;

  for (guint position = 0; position < count; position++) {
    GstClockTime pts;
    const guint64 number = gst_dlpack_batch_get_frame (batch, row, position, &pts);

    if (!append (numbers, PyLong_FromUnsignedLongLong (number)) ||
        !append (times, GST_CLOCK_TIME_IS_VALID (pts) ? PyLong_FromUnsignedLongLong (pts)
                                                      : Py_NewRef (Py_None)))
      return FALSE;
  }
  return TRUE;
}

PyObject *
gdl_py_from_batch (GstDLPackBatch *batch)
{
  PyObject *memory =
      gdl_py_from_memory (gst_memory_ref (gst_dlpack_batch_get_memory (batch)), NULL);
  PyObject *fields = Py_BuildValue ("(N[][][][])", memory);

  for (guint row = 0; fields && row < gst_dlpack_batch_get_n_rows (batch); row++) {
    guint source;
    const guint length = gst_dlpack_batch_get_row (batch, row, &source);

    if (!append (PyTuple_GetItem (fields, 1), PyLong_FromUnsignedLong (source)) ||
        !append (PyTuple_GetItem (fields, 2), PyLong_FromUnsignedLong (length)) ||
        !append_frames (batch, row, PyTuple_GetItem (fields, 3), PyTuple_GetItem (fields, 4)))
      Py_CLEAR (fields);
  }
  return fields;
}

static PyObject *
reader_next (Reader *self, PyObject *arguments)
{
  g_autoptr (GstDLPackBatch) batch = NULL;
  g_autoptr (GError) error = NULL;
  PyThreadState *thread;
  gint failed_source = -1;
  gboolean ended = FALSE;
  double seconds;

  if (!PyArg_ParseTuple (arguments, "d", &seconds) || !check_process (self))
    return NULL;
  thread = PyEval_SaveThread ();
  batch = gst_dlpack_reader_next (self->reader, (GstClockTime)(seconds * GST_SECOND), &error);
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
  return Py_BuildValue ("(NNO)", batch ? gdl_py_from_batch (batch) : Py_NewRef (Py_None),
                        PyBool_FromLong (ended), Py_None);
}

static PyObject *
reader_check_process (Reader *self, PyObject *unused)
{
  return check_process (self) ? Py_NewRef (Py_None) : NULL;
}

static PyObject *
reader_pop_warning (Reader *self, PyObject *unused)
{
  /* The queue's lock is never held for long, nor while waiting for the GIL. */
  g_autofree gchar *text = gst_dlpack_reader_pop_warning (self->reader);

  return gdl_py_from_text (text);
}

static PyObject *
reader_pop_report (Reader *self, PyObject *unused)
{
  g_autoptr (GstStructure) report = NULL;
  PyThreadState *thread;

  thread = PyEval_SaveThread ();
  report = gst_dlpack_reader_pop_report (self->reader);
  PyEval_RestoreThread (thread);
  return report ? gdl_py_from_structure (report) : Py_NewRef (Py_None);
}

static PyObject *
reader_stats (Reader *self, PyObject *unused)
{
  g_autoptr (GstStructure) stats = NULL;
  PyThreadState *thread;

  if (!check_process (self))
    return NULL;
  thread = PyEval_SaveThread ();
  g_object_get (self->reader, "stats", &stats, NULL);
  PyEval_RestoreThread (thread);
  return gdl_py_from_structure (stats);
}

static PyObject *
reader_stop (Reader *self, PyObject *unused)
{
  gdl_py_drop ((GDestroyNotify)gst_dlpack_reader_stop, self->reader);
  Py_RETURN_NONE;
}

gboolean
gdl_py_add_reader (PyObject *module)
{
  static PyMethodDef methods[] = {
      {"check_process", (PyCFunction)reader_check_process, METH_NOARGS},
      {"next", (PyCFunction)reader_next, METH_VARARGS},
      {"pop_warning", (PyCFunction)reader_pop_warning, METH_NOARGS},
      {"pop_report", (PyCFunction)reader_pop_report, METH_NOARGS},
      {"stats", (PyCFunction)reader_stats, METH_NOARGS},
      {"stop", (PyCFunction)reader_stop, METH_NOARGS},
      {NULL},
  };
  static PyMethodDef functions[] = {
      {"reader_settings", reader_settings, METH_NOARGS},
      {"reader_start", reader_start, METH_VARARGS},
      {NULL},
  };
  PyType_Slot slots[] = {{Py_tp_dealloc, reader_dealloc}, {Py_tp_methods, methods}, {0}};

  reader_type = gdl_py_add_type (module, "gstdlpack._native.Reader", sizeof (Reader), slots);
  return reader_type && PyModule_AddFunctions (module, functions) == 0;
}
