/* The type Sample: a buffer with its caps, and the tensors, planes and results that it carries.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

typedef struct {
  PyObject base;
  GMutex lock; /* guards buffer, which writable planes may replace; taken without the GIL */
  GstBuffer *buffer;
  GstCaps *caps; /* nullable */
} Sample;

static PyTypeObject *sample_type;

static void
release (GstBuffer *buffer, GstCaps *caps)
{
  gdl_py_drop ((GDestroyNotify)gst_mini_object_unref, buffer);
  gst_clear_caps (&caps);
}

PyObject *
gdl_py_from_sample (GstBuffer *buffer, GstCaps *caps)
{
  Sample *self = PyObject_New (Sample, sample_type);

  if (!self) {
    release (buffer, caps);
    return NULL;
  }
  g_mutex_init (&self->lock);
  self->buffer = buffer;
  self->caps = caps;
  return &self->base;
}

int
gdl_py_to_sample (PyObject *object, void *sample)
{
  if (!Py_IS_TYPE (object, sample_type)) {
    PyErr_SetString (PyExc_TypeError, "expected a Sample");
    return FALSE;
  }
  *(PyObject **)sample = object;
  return TRUE;
}

GstBuffer *
gdl_py_sample_take (PyObject *sample, GstCaps **caps)
{
  Sample *self = (Sample *)sample;
  g_autoptr (GMutexLocker) locker = g_mutex_locker_new (&self->lock);
  GstBuffer *buffer = self->buffer;

  *caps = self->caps ? gst_caps_ref (self->caps) : NULL;
  self->buffer = gst_buffer_new ();
  return buffer;
}

static void
sample_dealloc (Sample *self)
{
  release (self->buffer, self->caps);
  g_mutex_clear (&self->lock);
  gdl_py_free (&self->base);
}

/* Trades the GIL for the sample's lock. */
static PyThreadState *
enter (Sample *self)
{
  PyThreadState *thread = PyEval_SaveThread ();

  g_mutex_lock (&self->lock);
  return thread;
}

static void
leave (Sample *self, PyThreadState *thread)
{
  g_mutex_unlock (&self->lock);
  PyEval_RestoreThread (thread);
}

static gboolean
get_video_info (const Sample *self, GstVideoInfo *info)
{
  return self->caps && gst_caps_is_fixed (self->caps) &&
         gst_structure_has_name (gst_caps_get_structure (self->caps, 0), "video/x-raw") &&
         gst_video_info_from_caps (info, self->caps);
}

static PyObject *
from_time (GstClockTime time)
{
  return GST_CLOCK_TIME_IS_VALID (time) ? PyLong_FromUnsignedLongLong (time) : Py_NewRef (Py_None);
}

static PyObject *
sample_describe (Sample *self, PyObject *unused)
{
  PyThreadState *thread = enter (self);
  GstClockTime pts = GST_BUFFER_PTS (self->buffer);
  GstClockTime duration = GST_BUFFER_DURATION (self->buffer);
  GstVideoInfo info;
  gboolean is_video = get_video_info (self, &info);

  leave (self, thread);
  if (!is_video)
    return Py_BuildValue ("(NNiiz)", from_time (pts), from_time (duration), 0, 0, NULL);
  return Py_BuildValue ("(NNiis)", from_time (pts), from_time (duration), info.width, info.height,
                        GST_VIDEO_INFO_NAME (&info));
}

static PyObject *
sample_caps (Sample *self, PyObject *unused)
{
  g_autofree gchar *text = self->caps ? gst_caps_to_string (self->caps) : NULL;

  return gdl_py_from_text (text);
}

static PyObject *
sample_tensor_names (Sample *self, PyObject *unused)
{
  PyThreadState *thread = enter (self);
  g_auto (GStrv) names = gst_dlpack_buffer_list_tensors (self->buffer);
  PyObject *list;

  leave (self, thread);
  list = PyList_New (g_strv_length (names));
  for (guint i = 0; list && names[i]; i++) {
    PyObject *name = gdl_py_from_text (names[i]);

    if (!name || PyList_SetItem (list, i, name) < 0)
      Py_CLEAR (list);
  }
  return list;
}

static PyObject *
sample_tensor (Sample *self, PyObject *arguments)
{
  g_autoptr (GError) error = NULL;
  PyThreadState *thread;
  const gchar *name;
  GstMemory *memory;

  if (!PyArg_ParseTuple (arguments, "s", &name))
    return NULL;
  thread = enter (self);
  memory = gst_dlpack_buffer_get_tensor (self->buffer, name, &error);
  leave (self, thread);
  return gdl_py_from_memory (memory, error);
}

/* Takes @memories. */
static PyObject *
from_memories (GPtrArray *memories)
{
  PyObject *list = PyList_New (memories->len);

  for (guint i = 0; list && i < memories->len; i++) {
    PyObject *memory = gdl_py_from_memory (gst_memory_ref (memories->pdata[i]), NULL);

    if (!memory || PyList_SetItem (list, i, memory) < 0)
      Py_CLEAR (list);
  }
  gdl_py_drop ((GDestroyNotify)g_ptr_array_unref, memories);
  return list;
}

static PyObject *
sample_planes (Sample *self, PyObject *writable)
{
  g_autoptr (GError) error = NULL;
  PyThreadState *thread;
  GPtrArray *planes;
  GstVideoInfo info;

  if (!get_video_info (self, &info))
    return PyErr_Format (PyExc_ValueError,
                         "only raw video has planes; use this buffer's .tensors or .data");
  thread = enter (self);
  if (writable == Py_True)
    planes = gst_dlpack_frame_get_writable_planes (&self->buffer, &info, &error);
  else
    planes = gst_dlpack_frame_get_planes (self->buffer, &info, &error);
  leave (self, thread);
  return planes ? from_memories (planes) : gdl_py_raise (error);
}

static PyObject *
sample_results (Sample *self, PyObject *unused)
{
  PyThreadState *thread = enter (self);
  GstStructure *results = gst_dlpack_buffer_get_results (self->buffer);
  PyObject *fields;

  leave (self, thread);
  fields = gdl_py_from_structure (results);
  gdl_py_drop ((GDestroyNotify)gst_structure_free, results);
  return fields;
}

static PyObject *
sample_data (Sample *self, PyObject *unused)
{
  PyThreadState *thread = enter (self);
  gsize size = gst_buffer_get_size (self->buffer);
  g_autofree gchar *data = g_malloc (size);

  if (size)
    size = gst_buffer_extract (self->buffer, 0, data, size);
  leave (self, thread);
  return PyBytes_FromStringAndSize (data, (Py_ssize_t)size);
}

static PyObject *
sample_from_memory (PyObject *module, PyObject *arguments)
{
  g_autoptr (GError) error = NULL;
  GstVideoFormat format;
  PyThreadState *thread;
  GstCaps *caps = NULL;
  GstMemory *memory;
  GstBuffer *buffer;
  const gchar *name;

  if (!PyArg_ParseTuple (arguments, "O&s", gdl_py_to_memory, &memory, &name))
    return NULL;
  format = gst_video_format_from_string (name);
  if (format == GST_VIDEO_FORMAT_UNKNOWN)
    return PyErr_Format (PyExc_ValueError,
                         "'%s' is not a video format; use a name such as RGB, BGRA, GRAY8 or NV12",
                         name);
  thread = PyEval_SaveThread ();
  buffer = gst_dlpack_frame_new (gst_memory_ref (memory), format, &caps, &error);
  PyEval_RestoreThread (thread);
  if (!buffer)
    return gdl_py_raise (error);
  /* An element that works in place must not draw on the caller's array. */
  GST_MINI_OBJECT_FLAG_SET (gst_buffer_peek_memory (buffer, 0), GST_MEMORY_FLAG_READONLY);
  return gdl_py_from_sample (buffer, caps);
}

static PyObject *
sample_new (PyObject *module, PyObject *unused)
{
  return gdl_py_from_sample (gst_buffer_new (), gst_caps_new_empty_simple ("application/x-dlpack"));
}

/* For a sample that nobody else has seen yet. */
static PyObject *
sample_add_tensor (Sample *self, PyObject *arguments)
{
  g_autoptr (GError) error = NULL;
  PyThreadState *thread;
  const gchar *name;
  GstMemory *memory;

  if (!PyArg_ParseTuple (arguments, "sO&", &name, gdl_py_to_memory, &memory))
    return NULL;
  thread = enter (self);
  gst_dlpack_buffer_add_tensor (self->buffer, name, gst_memory_ref (memory), &error);
  leave (self, thread);
  return error ? gdl_py_raise (error) : Py_NewRef (Py_None);
}

/* For a buffer that no pipeline has seen yet. */
static PyObject *
sample_set_times (Sample *self, PyObject *arguments)
{
  unsigned long long pts, duration;
  PyThreadState *thread;

  if (!PyArg_ParseTuple (arguments, "KK", &pts, &duration))
    return NULL;
  thread = enter (self);
  GST_BUFFER_PTS (self->buffer) = pts;
  GST_BUFFER_DTS (self->buffer) = GST_CLOCK_TIME_NONE;
  GST_BUFFER_DURATION (self->buffer) = duration;
  leave (self, thread);
  Py_RETURN_NONE;
}

/* The same memory in a buffer of its own. A stock element that finds a buffer shared copies it, and
 * GStreamer 1.28.1 then loses the detections. */
static PyObject *
sample_share (Sample *self, PyObject *unused)
{
  PyThreadState *thread = enter (self);
  GstBuffer *buffer = gst_dlpack_buffer_make_writable (gst_buffer_ref (self->buffer));

  leave (self, thread);
  return gdl_py_from_sample (buffer, self->caps ? gst_caps_ref (self->caps) : NULL);
}

/* The address is that of a GstBuffer which the caller keeps alive. */
static PyObject *
sample_from_address (PyObject *module, PyObject *arguments)
{
  GstCaps *caps = NULL;
  const gchar *text;
  GstBuffer *buffer;

  if (!PyArg_ParseTuple (arguments, "O&z", gdl_py_to_pointer, &buffer, &text))
    return NULL;
  if (text) {
    caps = gst_caps_from_string (text);
    if (!caps)
      return PyErr_Format (PyExc_ValueError, "'%s' cannot be read as caps", text);
  }
  return gdl_py_from_sample (gst_buffer_ref (buffer), caps);
}

gboolean
gdl_py_add_sample (PyObject *module)
{
  static PyMethodDef methods[] = {
      {"describe", (PyCFunction)sample_describe, METH_NOARGS},
      {"caps", (PyCFunction)sample_caps, METH_NOARGS},
      {"tensor_names", (PyCFunction)sample_tensor_names, METH_NOARGS},
      {"tensor", (PyCFunction)sample_tensor, METH_VARARGS},
      {"planes", (PyCFunction)sample_planes, METH_O},
      {"results", (PyCFunction)sample_results, METH_NOARGS},
      {"data", (PyCFunction)sample_data, METH_NOARGS},
      {"add_tensor", (PyCFunction)sample_add_tensor, METH_VARARGS},
      {"set_times", (PyCFunction)sample_set_times, METH_VARARGS},
      {"share", (PyCFunction)sample_share, METH_NOARGS},
      {NULL},
  };
  static PyMethodDef functions[] = {
      {"sample_new", sample_new, METH_NOARGS},
      {"sample_from_memory", sample_from_memory, METH_VARARGS},
      {"sample_from_address", sample_from_address, METH_VARARGS},
      {NULL},
  };
  PyType_Slot slots[] = {{Py_tp_dealloc, sample_dealloc}, {Py_tp_methods, methods}, {0}};

  sample_type = gdl_py_add_type (module, "gstdlpack._native.Sample", sizeof (Sample), slots);
  return sample_type && PyModule_AddFunctions (module, functions) == 0;
}
