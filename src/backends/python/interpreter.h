/* The process's one Python interpreter: the running one, or else one that we embed.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#include "backends/backend.h"

typedef struct PyObject PyObject;

/* The part of Python's stable ABI that we use. It is looked up at run time, so that one binary
 * serves every version, and interpreters with no shared library too. */
typedef struct {
  int (*Py_IsInitialized) (void);
  wchar_t *(*Py_DecodeLocale) (const char *text, size_t *size);
  void (*Py_SetProgramName) (const wchar_t *name);
  void (*Py_InitializeEx) (int install_signal_handlers);

  int (*PyGILState_Ensure) (void);
  void (*PyGILState_Release) (int state);
  void *(*PyEval_SaveThread) (void);
  void (*PyEval_RestoreThread) (void *thread);

  PyObject *(*Py_CompileString) (const char *source, const char *file, int start);
  PyObject *(*PyImport_ExecCodeModule) (const char *name, PyObject *code);
  PyObject *(*PyObject_CallMethod) (PyObject *object, const char *name, const char *format, ...);
  PyObject *(*PyObject_Str) (PyObject *object);
  PyObject *(*PyUnicode_AsUTF8String) (PyObject *text);
  char *(*PyBytes_AsString) (PyObject *bytes);
  int (*PyArg_ParseTuple) (PyObject *tuple, const char *format, ...);
  void (*Py_DecRef) (PyObject *nullable);

  PyObject *(*PyList_New) (gssize size);
  int (*PyList_Append) (PyObject *list, PyObject *item);
  gssize (*PyList_Size) (PyObject *list);
  PyObject *(*PyList_GetItem) (PyObject *list, gssize index);

  PyObject *(*PyCapsule_New) (void *pointer, const char *name, void (*destroy) (PyObject *));
  int (*PyCapsule_IsValid) (PyObject *capsule, const char *name);
  void *(*PyCapsule_GetPointer) (PyObject *capsule, const char *name);
  int (*PyCapsule_SetName) (PyObject *capsule, const char *name);

  void (*PyErr_Fetch) (PyObject **type, PyObject **value, PyObject **traceback);
  void (*PyErr_Clear) (void);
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
