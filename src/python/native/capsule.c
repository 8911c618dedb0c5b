/* DLPack capsules, out and in.
 *
 * Each managed tensor is wrapped in another, whose deleter keeps the rules of interpreter.c: ours
 * are called with the GIL held, and foreign ones may ask for it.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

#define LEGACY "dltensor"
#define VERSIONED "dltensor_versioned"

typedef void (*Caller) (GDestroyNotify function, gpointer data);

typedef struct {
  union {
    DLManagedTensorVersioned versioned;
    DLManagedTensor legacy;
  };
  gpointer inner;
  GDestroyNotify deleter; /* the inner tensor's; nullable */
  Caller call;
} Wrapper;

static void
unwrap (gpointer data)
{
  g_autofree Wrapper *wrapper = data;

  if (wrapper->deleter)
    wrapper->call (wrapper->deleter, wrapper->inner);
}

static DLManagedTensor *
wrap_legacy (DLManagedTensor *inner, Caller call)
{
  Wrapper wrapper = {.inner = inner, .deleter = (GDestroyNotify)inner->deleter, .call = call};

  wrapper.legacy = (DLManagedTensor){inner->dl_tensor, inner, (void (*) (DLManagedTensor *))unwrap};
  return g_memdup2 (&wrapper, sizeof wrapper);
}

static DLManagedTensorVersioned *
wrap_versioned (DLManagedTensorVersioned *inner, Caller call)
{
  Wrapper wrapper = {.inner = inner, .deleter = (GDestroyNotify)inner->deleter, .call = call};

  /* Another major version may lay out the rest differently. */
  if (inner->version.major == DLPACK_MAJOR_VERSION)
    wrapper.versioned = *inner;
  wrapper.versioned.version = inner->version;
  wrapper.versioned.deleter = (void (*) (DLManagedTensorVersioned *))unwrap;
  return g_memdup2 (&wrapper, sizeof wrapper);
}

/* A consumer renames the capsule, and then calls the deleter itself. */
static void
destroy_capsule (PyObject *capsule)
{
  if (PyCapsule_IsValid (capsule, VERSIONED))
    unwrap (PyCapsule_GetPointer (capsule, VERSIONED));
  else if (PyCapsule_IsValid (capsule, LEGACY))
    unwrap (PyCapsule_GetPointer (capsule, LEGACY));
}

static gpointer
lend (GstMemory *memory, gpointer stream, gboolean versioned, gboolean copied, GError **error)
{
  DLManagedTensorVersioned *managed;

  if (!versioned) {
    DLManagedTensor *legacy = gst_dlpack_memory_export_legacy (memory, stream, error);

    return legacy ? wrap_legacy (legacy, gdl_py_call_unlocked) : NULL;
  }
  managed = gst_dlpack_memory_export (memory, stream, error);
  if (!managed)
    return NULL;
  if (copied)
    managed->flags |= DLPACK_FLAG_BITMASK_IS_COPIED;
  return wrap_versioned (managed, gdl_py_call_unlocked);
}

PyObject *
gdl_py_to_capsule (PyObject *module, PyObject *arguments)
{
  g_autoptr (GError) error = NULL;
  gpointer stream, managed;
  int versioned, copied;
  GstMemory *memory;
  PyObject *capsule;

  if (!PyArg_ParseTuple (arguments, "O&O&pp", gdl_py_to_memory, &memory, gdl_py_to_stream, &stream,
                         &versioned, &copied))
    return NULL;
  GDL_PY_WITHOUT_GIL (managed = lend (memory, stream, versioned, copied, &error));
  if (!managed)
    return gdl_py_raise (error);
  capsule = PyCapsule_New (managed, versioned ? VERSIONED : LEGACY, destroy_capsule);
  if (!capsule)
    unwrap (managed);
  return capsule;
}

PyObject *
gdl_py_from_capsule (PyObject *module, PyObject *arguments)
{
  g_autoptr (GError) error = NULL;
  gpointer stream, managed;
  PyThreadState *thread;
  gboolean versioned;
  GstMemory *memory;
  PyObject *capsule;

  if (!PyArg_ParseTuple (arguments, "OO&", &capsule, gdl_py_to_stream, &stream))
    return NULL;
  versioned = PyCapsule_IsValid (capsule, VERSIONED);
  if (!versioned && !PyCapsule_IsValid (capsule, LEGACY))
    return PyErr_Format (PyExc_ValueError,
                         "%R is not an unused DLPack capsule; each can be consumed once", capsule);
  managed = PyCapsule_GetPointer (capsule, versioned ? VERSIONED : LEGACY);
  PyCapsule_SetName (capsule, versioned ? "used_" VERSIONED : "used_" LEGACY);

  thread = PyEval_SaveThread ();
  if (versioned)
    memory = gst_dlpack_memory_import (wrap_versioned (managed, gdl_py_call_while_alive), stream,
                                       &error);
  else
    memory = gst_dlpack_memory_import_legacy (wrap_legacy (managed, gdl_py_call_while_alive),
                                              stream, &error);
  PyEval_RestoreThread (thread);
  return gdl_py_wrap (&gdl_py_memory, memory, error);
}
