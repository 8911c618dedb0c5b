/* The type Video: a GstDLPackVideo.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

/* The package makes a SourceError of this. */
static PyObject *
raise_for (const GError *error)
{
  if (!g_error_matches (error, GST_DLPACK_ERROR, GST_DLPACK_ERROR_UNSUPPORTED))
    return gdl_py_raise (error);
  return PyErr_Format (PyExc_OSError, "%s", error->message);
}

static PyObject *
video_open (PyObject *no_self, PyObject *arguments)
{
  g_autoptr (GInputStream) stream = NULL;
  g_autoptr (GError) error = NULL;
  g_auto (GStrv) settings = NULL;
  PyObject *file;
  const gchar *location;
  GstDLPackVideo *video;

  if (!PyArg_ParseTuple (arguments, "yOO&", &location, &file, gdl_py_to_strings, &settings) ||
      (file != Py_None && !(stream = gdl_py_to_input_stream (file))))
    return NULL;
  GDL_PY_WITHOUT_GIL (
      video = gst_dlpack_video_open (location, stream, (const gchar *const *)settings, &error));
  return video ? gdl_py_wrap (&gdl_py_video, video, NULL) : raise_for (error);
}

static PyObject *
video_check_process (GdlPyObject *self, PyObject *unused)
{
  g_autoptr (GError) error = NULL;

  if (!gst_dlpack_video_check_process (self->video, &error))
    return PyErr_Format (PyExc_RuntimeError, "%s", error->message);
  Py_RETURN_NONE;
}

GDL_PY_DEFINE_QUERY (video_describe, gst_dlpack_video_describe, gdl_py_take_structure)

static PyObject *
video_find_frame (GdlPyObject *self, PyObject *arguments)
{
  long long time;
  gint64 number;

  if (!PyArg_ParseTuple (arguments, "L", &time))
    return NULL;
  GDL_PY_WITHOUT_GIL (
      number = time < 0 ? -1 : gst_dlpack_video_find_frame (self->video, (GstClockTime)time));
  return PyLong_FromLongLong (number);
}

static PyObject *
video_get_frames (GdlPyObject *self, PyObject *arguments)
{
  g_autoptr (GstDLPackBatch) batch = NULL;
  g_autoptr (GError) error = NULL;
  const guint64 *numbers;
  Py_ssize_t size;

  if (!PyArg_ParseTuple (arguments, "y#", &numbers, &size))
    return NULL;
  GDL_PY_WITHOUT_GIL (batch = gst_dlpack_video_get_frames (
                          self->video, numbers, MIN (size / sizeof *numbers, G_MAXINT), &error));
  return batch ? gdl_py_from_batch (batch) : raise_for (error);
}

static PyObject *
video_pop_warning (GdlPyObject *self, PyObject *unused)
{
  /* The queue's lock is never held for long, nor while waiting for the GIL. */
  g_autofree gchar *text = gst_dlpack_video_pop_warning (self->video);

  return gdl_py_from_text (text);
}

static PyMethodDef methods[] = {
    {"open", video_open, METH_VARARGS | METH_STATIC},
    {"check_process", (PyCFunction)video_check_process, METH_NOARGS},
    {"describe", (PyCFunction)video_describe, METH_NOARGS},
    {"find_frame", (PyCFunction)video_find_frame, METH_VARARGS},
    {"get_frames", (PyCFunction)video_get_frames, METH_VARARGS},
    {"pop_warning", (PyCFunction)video_pop_warning, METH_NOARGS},
    {NULL},
};

GdlPyBinding gdl_py_video = {"gstdlpack._native.Video", g_object_unref, methods};
