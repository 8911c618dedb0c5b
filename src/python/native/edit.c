/* Calling Python from dlpackedit, and giving a buffer the objects that Python lists.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

typedef struct {
  GstDLPackEditFrame *frame;
  PyObject *function;
  gboolean is_done;
  GError **error;
} Call;

/* @object borrows its label from @item. */
static gboolean
read_object (PyObject *item, GstDLPackDetection *object)
{
  unsigned long long track;
  gint class_id;

  if (!PyArg_ParseTuple (item, "IIsf(iiii)fipK", &object->id, &object->parent, &object->label,
                         &object->score, &object->x, &object->y, &object->width, &object->height,
                         &object->rotation, &class_id, &object->is_tracked, &track))
    return FALSE;
  object->has_class_id = class_id >= 0;
  object->class_id = (guint)class_id;
  object->track = track;
  return TRUE;
}

gboolean
gdl_py_set_objects (GstBuffer **buffer, PyObject *list)
{
  const Py_ssize_t count = PyList_Size (list);
  g_autofree GstDLPackDetection *objects = g_new (GstDLPackDetection, MAX (count, 0));
  g_autoptr (GError) error = NULL;

  for (Py_ssize_t i = 0; i < count && read_object (PyList_GetItem (list, i), &objects[i]); i++)
    continue;
  if (PyErr_Occurred ())
    return FALSE;
  GDL_PY_WITHOUT_GIL (*buffer = gst_dlpack_buffer_make_writable (*buffer);
                      gst_dlpack_buffer_set_objects (*buffer, objects, (guint)count, &error));
  if (error)
    gdl_py_raise (error);
  return !error;
}

/* The buffer is the sample's alone during the call, so that drawing on it needs no copy. It is ours
 * alone again afterwards, unless the application has kept the frame. */
static PyObject *
call_with_sample (GstDLPackEditFrame *frame, PyObject *function)
{
  PyObject *sample = gdl_py_from_sample (g_steal_pointer (&frame->buffer),
                                         frame->caps ? gst_caps_ref (frame->caps) : NULL);
  PyObject *answer;

  if (!sample)
    return NULL;
  answer = PyObject_CallFunction (function, "ONy", sample, gdl_py_from_time (frame->position),
                                  frame->stream);
  GDL_PY_WITHOUT_GIL (frame->buffer = gdl_py_sample_get_buffer (((GdlPyObject *)sample)->sample));
  Py_DECREF (sample);
  return answer;
}

static void
call_function (gpointer data)
{
  Call *call = data;
  const PyGILState_STATE state = PyGILState_Ensure ();
  PyObject *answer = call_with_sample (call->frame, call->function);

  call->is_done = answer == Py_None || (answer && PyList_Check (answer) &&
                                        gdl_py_set_objects (&call->frame->buffer, answer));
  if (!call->is_done) {
    const gchar *reason = PyErr_Occurred () ? NULL : PyUnicode_AsUTF8AndSize (answer, NULL);
    g_autofree gchar *message =
        reason ? g_strdup (reason)
               : gdl_py_take_exception ("The edit function's objects cannot be used: %S");

    if (message)
      g_set_error_literal (call->error, GST_DLPACK_ERROR, GST_DLPACK_ERROR_INVALID, message);
  }
  Py_XDECREF (answer);
  PyGILState_Release (state);
}

gboolean
gdl_py_edit_frame (GstDLPackEditFrame *frame, gpointer function, GError **error)
{
  Call call = {.frame = frame, .function = function, .error = error};

  gdl_py_call_while_alive (call_function, &call);
  return call.is_done;
}
