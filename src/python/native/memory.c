/* The type Memory: a reference to a GstDLPackMemory.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

static PyObject *
from_sizes (const gint64 *sizes, gint count)
{
  PyObject *tuple = PyTuple_New (count);

  for (gint i = 0; tuple && i < count; i++) {
    PyObject *size = PyLong_FromLongLong (sizes[i]);

    if (!size || PyTuple_SetItem (tuple, i, size) < 0)
      Py_CLEAR (tuple);
  }
  return tuple;
}

static PyObject *
memory_describe (GdlPyObject *self, PyObject *unused)
{
  const DLTensor *tensor = gst_dlpack_memory_get_tensor (self->memory);

  return Py_BuildValue ("(N(ii)(ii)NNN)", PyLong_FromVoidPtr (tensor->data),
                        tensor->device.device_type, tensor->device.device_id, tensor->dtype.code,
                        tensor->dtype.bits, from_sizes (tensor->shape, tensor->ndim),
                        from_sizes (tensor->strides, tensor->ndim),
                        PyBool_FromLong (GST_MEMORY_IS_READONLY (self->memory)));
}

static PyObject *
memory_wait (GdlPyObject *self, PyObject *argument)
{
  g_autoptr (GError) error = NULL;
  gpointer stream;

  if (!gdl_py_to_stream (argument, &stream))
    return NULL;
  GDL_PY_WITHOUT_GIL (gst_dlpack_memory_wait (self->memory, stream, &error));
  return gdl_py_none_or_raise (error);
}

static PyObject *
memory_record_stream (GdlPyObject *self, PyObject *argument)
{
  gpointer stream;

  if (!gdl_py_to_pointer (argument, &stream))
    return NULL;
  GDL_PY_WITHOUT_GIL (gst_dlpack_memory_record_stream (self->memory, stream));
  Py_RETURN_NONE;
}

static PyObject *
memory_row (GdlPyObject *self, PyObject *arguments)
{
  GstMemory *view;
  unsigned int row;

  if (!PyArg_ParseTuple (arguments, "I", &row))
    return NULL;
  GDL_PY_WITHOUT_GIL (view = gst_dlpack_memory_get_row (self->memory, row));
  return view ? gdl_py_wrap (&gdl_py_memory, view, NULL)
              : PyErr_Format (PyExc_IndexError, "there is no row %u", row);
}

static PyObject *
memory_copy (GdlPyObject *self, PyObject *arguments)
{
  g_autoptr (GError) error = NULL;
  const gchar *device;
  GstMemory *copy;

  if (!PyArg_ParseTuple (arguments, "z", &device))
    return NULL;
  GDL_PY_WITHOUT_GIL (copy = gst_dlpack_memory_copy (self->memory, device, &error));
  return gdl_py_wrap (&gdl_py_memory, copy, error);
}

static PyObject *
wrap (PyObject *no_self, PyObject *arguments)
{
  g_autoptr (GError) error = NULL;
  Py_ssize_t shape_size, strides_size;
  PyObject *owner;
  DLTensor tensor = {.dtype.lanes = 1};
  int device_type, readonly;
  GstMemory *memory;
  gpointer stream;

  if (!PyArg_ParseTuple (arguments, "O&(ii)(bb)y#y#pO&O", gdl_py_to_pointer, &tensor.data,
                         &device_type, &tensor.device.device_id, &tensor.dtype.code,
                         &tensor.dtype.bits, &tensor.shape, &shape_size, &tensor.strides,
                         &strides_size, &readonly, gdl_py_to_stream, &stream, &owner))
    return NULL;
  tensor.device.device_type = device_type;
  tensor.ndim = (gint32)(shape_size / sizeof (gint64));
  if (strides_size != shape_size)
    return PyErr_Format (PyExc_ValueError, "this shape needs %d strides", tensor.ndim);

  Py_INCREF (owner);
  GDL_PY_WITHOUT_GIL (
      memory = gst_dlpack_memory_new_wrapped (&tensor, readonly ? GST_MEMORY_FLAG_READONLY : 0,
                                              stream, owner, gdl_py_release, &error));
  return gdl_py_wrap (&gdl_py_memory, memory, error);
}

static PyMethodDef methods[] = {
    {"wrap", wrap, METH_VARARGS | METH_STATIC},
    {"describe", (PyCFunction)memory_describe, METH_NOARGS},
    {"wait", (PyCFunction)memory_wait, METH_O},
    {"record_stream", (PyCFunction)memory_record_stream, METH_O},
    {"row", (PyCFunction)memory_row, METH_VARARGS},
    {"copy", (PyCFunction)memory_copy, METH_VARARGS},
    {NULL},
};

GdlPyBinding gdl_py_memory = {"gstdlpack._native.Memory", (GDestroyNotify)gst_mini_object_unref,
                              methods};
