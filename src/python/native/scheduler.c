/* The type Scheduler: a GdlSourceScheduler. The GIL is its lock, since no call of it waits.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

static PyObject *
scheduler_new (PyObject *no_self, PyObject *arguments)
{
  int n_sources, max_open, on_gpu;

  if (!PyArg_ParseTuple (arguments, "iip", &n_sources, &max_open, &on_gpu))
    return NULL;
  return gdl_py_wrap (&gdl_py_scheduler, gdl_source_scheduler_new (n_sources, max_open, on_gpu),
                      NULL);
}

static PyObject *
scheduler_open_next (GdlPyObject *self, PyObject *unused)
{
  guint position;

  return gdl_source_scheduler_open_next (self->scheduler, &position)
             ? PyLong_FromUnsignedLong (position)
             : Py_NewRef (Py_None);
}

static PyObject *
scheduler_update (GdlPyObject *self, PyObject *arguments)
{
  guint position, n_parts;
  int is_live;

  if (!PyArg_ParseTuple (arguments, "IIp", &position, &n_parts, &is_live))
    return NULL;
  return PyBool_FromLong (
      gdl_source_scheduler_update (self->scheduler, position, n_parts, is_live));
}

static PyObject *
scheduler_close (GdlPyObject *self, PyObject *arguments)
{
  guint position;

  if (!PyArg_ParseTuple (arguments, "I", &position))
    return NULL;
  gdl_source_scheduler_close (self->scheduler, position);
  Py_RETURN_NONE;
}

static PyObject *
scheduler_may_split (GdlPyObject *self, PyObject *unused)
{
  return PyBool_FromLong (gdl_source_scheduler_may_split (self->scheduler));
}

static PyMethodDef methods[] = {
    {"new", scheduler_new, METH_VARARGS | METH_STATIC},
    {"open_next", (PyCFunction)scheduler_open_next, METH_NOARGS},
    {"update", (PyCFunction)scheduler_update, METH_VARARGS},
    {"close", (PyCFunction)scheduler_close, METH_VARARGS},
    {"may_split", (PyCFunction)scheduler_may_split, METH_NOARGS},
    {NULL},
};

GdlPyBinding gdl_py_scheduler = {"gstdlpack._native.Scheduler", g_free, methods};
