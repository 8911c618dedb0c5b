/* The type Video: a GstDLPackVideo.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

typedef struct {
  PyObject base;
  GstDLPackVideo *video;
} Video;

static PyTypeObject *video_type;

static void
video_dealloc (Video *self)
{
  gdl_py_drop (g_object_unref, self->video);
  gdl_py_free (&self->base);
}

/* The package makes a SourceError of this. */
static PyObject *
raise_for (const GError *error)
{
  if (!g_error_matches (error, GST_DLPACK_ERROR, GST_DLPACK_ERROR_UNSUPPORTED))
    return gdl_py_raise (error);
  return PyErr_Format (PyExc_OSError, "%s", error->message);
}

static PyObject *
video_open (PyObject *module, PyObject *arguments)
{
  g_autoptr (GInputStream) stream = NULL;
  g_autoptr (GError) error = NULL;
  g_auto (GStrv) settings = NULL;
  PyObject *file, *setting_list;
  const gchar *location;
  GstDLPackVideo *video;
  PyThreadState *thread;
  Video *self;

  if (!PyArg_ParseTuple (arguments, "yOO!", &location, &file, &PyList_Type, &setting_list) ||
      !(settings = gdl_py_to_strings (setting_list)) ||
      (file != Py_None && !(stream = gdl_py_to_input_stream (file))))
    return NULL;
  thread = PyEval_SaveThread ();
  video = gst_dlpack_video_open (location, stream, (const gchar *const *)settings, &error);
  PyEval_RestoreThread (thread);
  if (!video)
    return raise_for (error);
  self = PyObject_New (Video, video_type);
  if (!self) {
    gdl_py_drop (g_object_unref, video);
    return NULL;
  }
  self->video = video;
  return &self->base;
}

static gboolean
check_process (Video *self)
{
  g_autoptr (GError) error = NULL;

  return gst_dlpack_video_check_process (self->video, &error) || gdl_py_refuse_inherited (error);
}

static PyObject *
video_check_process (Video *self, PyObject *unused)
{
  return check_process (self) ? Py_NewRef (Py_None) : NULL;
}

static PyObject *
video_describe (Video *self, PyObject *unused)
{
  g_autoptr (GstStructure) description = NULL;
  PyThreadState *thread;

  if (!check_process (self))
    return NULL;
  thread = PyEval_SaveThread ();
  description = gst_dlpack_video_describe (self->video);
  PyEval_RestoreThread (thread);
  return gdl_py_from_structure (description);
}

static PyObject *
video_find_frame (Video *self, PyObject *arguments)
{
  PyThreadState *thread;
  long long time;
  gint64 number;

  if (!PyArg_ParseTuple (arguments, "L", &time) || !check_process (self))
    return NULL;
  thread = PyEval_SaveThread ();
  number = time < 0 ? -1 : gst_dlpack_video_find_frame (self->video, (GstClockTime)time);
  PyEval_RestoreThread (thread);
  return PyLong_FromLongLong (number);
}

static PyObject *
video_get_frames (Video *self, PyObject *arguments)
{
  g_autoptr (GstDLPackBatch) batch = NULL;
  g_autoptr (GError) error = NULL;
  g_autofree guint64 *numbers = NULL;
  PyThreadState *thread;
  PyObject *list;
  guint count;

  if (!PyArg_ParseTuple (arguments, "O!", &PyList_Type, &list) || !check_process (self))
    return NULL;
  count = (guint)MIN (PyList_Size (list), G_MAXINT);
  numbers = g_new (guint64, count);
  for (guint i = 0; i < count && !PyErr_Occurred (); i++)
    numbers[i] = PyLong_AsUnsignedLongLong (PyList_GetItem (list, i));
  if (PyErr_Occurred ())
    return NULL;
  thread = PyEval_SaveThread ();
  batch = gst_dlpack_video_get_frames (self->video, numbers, count, &error);
  PyEval_RestoreThread (thread);
  return batch ? gdl_py_from_batch (batch) : raise_for (error);
}

static PyObject *
video_pop_warning (Video *self, PyObject *unused)
{
  /* The queue's lock is never held for long, nor while waiting for the GIL. */
  g_autofree gchar *text = gst_dlpack_video_pop_warning (self->video);

  return gdl_py_from_text (text);
}

gboolean
gdl_py_add_video (PyObject *module)
{
  static PyMethodDef methods[] = {
      {"check_process", (PyCFunction)video_check_process, METH_NOARGS},
      {"describe", (PyCFunction)video_describe, METH_NOARGS},
      {"find_frame", (PyCFunction)video_find_frame, METH_VARARGS},
      {"get_frames", (PyCFunction)video_get_frames, METH_VARARGS},
      {"pop_warning", (PyCFunction)video_pop_warning, METH_NOARGS},
      {NULL},
  };
  static PyMethodDef functions[] = {
      {"video_open", video_open, METH_VARARGS},
      {NULL},
  };
  PyType_Slot slots[] = {{Py_tp_dealloc, video_dealloc}, {Py_tp_methods, methods}, {0}};

  video_type = gdl_py_add_type (module, "gstdlpack._native.Video", sizeof (Video), slots);
  return video_type && PyModule_AddFunctions (module, functions) == 0;
}
