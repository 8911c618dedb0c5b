/* The process's one Python interpreter: the running one, or else one that we embed.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "backends/backend.h"

typedef struct PyObject PyObject;

/* The part of Python's stable ABI that we use. It is looked up at run time, so that one binary
 * serves every version, and interpreters with no shared library too. */
/* clang-format off */
#define GDL_PYTHON_FUNCTIONS(X) \
  X (wchar_t *, Py_DecodeLocale, (const char *text, size_t *size)) \
  X (void, Py_SetProgramName, (const wchar_t *name)) \
  X (void, Py_InitializeEx, (int install_signal_handlers)) \
  X (int, PyGILState_Ensure, (void)) \
  X (void, PyGILState_Release, (int state)) \
  X (void *, PyEval_SaveThread, (void)) \
  X (void, PyEval_RestoreThread, (void *thread)) \
  X (PyObject *, Py_CompileString, (const char *source, const char *file, int start)) \
  X (PyObject *, PyImport_ExecCodeModule, (const char *name, PyObject *code)) \
  X (PyObject *, PyObject_CallMethod, (PyObject *self, const char *name, const char *types, ...)) \
  X (PyObject *, PyObject_Str, (PyObject *object)) \
  X (PyObject *, PyUnicode_AsUTF8String, (PyObject *text)) \
  X (char *, PyBytes_AsString, (PyObject *bytes)) \
  X (int, PyArg_ParseTuple, (PyObject *tuple, const char *format, ...)) \
  X (void, Py_DecRef, (PyObject *nullable)) \
  X (PyObject *, PyList_New, (gssize size)) \
  X (int, PyList_Append, (PyObject *list, PyObject *item)) \
  X (gssize, PyList_Size, (PyObject *list)) \
  X (PyObject *, PyList_GetItem, (PyObject *list, gssize index)) \
  X (PyObject *, PyCapsule_New, (void *pointer, const char *name, void (*destroy) (PyObject *))) \
  X (int, PyCapsule_IsValid, (PyObject *capsule, const char *name)) \
  X (void *, PyCapsule_GetPointer, (PyObject *capsule, const char *name)) \
  X (int, PyCapsule_SetName, (PyObject *capsule, const char *name)) \
  X (void, PyErr_Fetch, (PyObject **type, PyObject **value, PyObject **traceback)) \
  X (void, PyErr_Clear, (void))
/* clang-format on */

#define GDL_PYTHON_MEMBER(result, name, parameters) __typeof__ (result parameters) *(name);

typedef struct {
  GDL_PYTHON_FUNCTIONS (GDL_PYTHON_MEMBER)
} GdlPythonApi;

/* Filled by gdl_python_start(). */
extern GdlPythonApi gdl_python;

/* The module that bridge.py makes, borrowed for good. From then on, take the GIL only within the
 * exit gate: it closes before the interpreter is finalised. Call this without the GIL. */
PyObject *gdl_python_start (const GdlBackendHost *host, GError **error);

/* With the GIL: clears the pending exception, and gives its message to @error. */
void gdl_python_take_error (GQuark domain, gint code, GError **error);

/* Makes our exit handler run before the static destructors of the libraries loaded so far. */
void gdl_python_renew_exit_handler (void);
