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

static void
delete_legacy (gpointer data)
{
  DLManagedTensor *managed = data;

  if (managed->deleter)
    managed->deleter (managed);
}

static void
delete_versioned (gpointer data)
{
  DLManagedTensorVersioned *managed = data;

  if (managed->deleter)
    managed->deleter (managed);
}

static void
return_lent_legacy (DLManagedTensor *wrapper)
{
  gdl_py_call_unlocked (delete_legacy, wrapper->manager_ctx);
  g_free (wrapper);
}

static void
return_lent_versioned (DLManagedTensorVersioned *wrapper)
{
  gdl_py_call_unlocked (delete_versioned, wrapper->manager_ctx);
  g_free (wrapper);
}

static void
return_borrowed_legacy (DLManagedTensor *wrapper)
{
  gdl_py_call_while_alive (delete_legacy, wrapper->manager_ctx);
  g_free (wrapper);
}

static void
return_borrowed_versioned (DLManagedTensorVersioned *wrapper)
{
  gdl_py_call_while_alive (delete_versioned, wrapper->manager_ctx);
  g_free (wrapper);
}

static DLManagedTensor *
wrap_legacy (DLManagedTensor *inner, void (*deleter) (DLManagedTensor *))
{
  DLManagedTensor wrapper = {inner->dl_tensor, inner, deleter};

  return g_memdup2 (&wrapper, sizeof wrapper);
}

static DLManagedTensorVersioned *
wrap_versioned (DLManagedTensorVersioned *inner, void (*deleter) (DLManagedTensorVersioned *))
{
  DLManagedTensorVersioned wrapper = {inner->version, inner, deleter};

  /* Another major version may lay out the rest differently. */
  if (inner->version.major == DLPACK_MAJOR_VERSION) {
    wrapper.flags = inner->flags;
    wrapper.dl_tensor = inner->dl_tensor;
  }
  return g_memdup2 (&wrapper, sizeof wrapper);
}

/* A consumer renames the capsule, and then calls the deleter itself. */
static void
destroy_capsule (PyObject *capsule)
{
  if (PyCapsule_IsValid (capsule, VERSIONED))
    delete_versioned (PyCapsule_GetPointer (capsule, VERSIONED));
  else if (PyCapsule_IsValid (capsule, LEGACY))
    delete_legacy (PyCapsule_GetPointer (capsule, LEGACY));
}

static gpointer
lend (GstMemory *memory, gpointer stream, gboolean versioned, gboolean copied, GError **error)
{
  DLManagedTensorVersioned *managed;

  if (!versioned) {
    DLManagedTensor *legacy = gst_dlpack_memory_export_legacy (memory, stream, error);

    return legacy ? wrap_legacy (legacy, return_lent_legacy) : NULL;
  }
  managed = gst_dlpack_memory_export (memory, stream, error);
  if (!managed)
    return NULL;
  if (copied)
    managed->flags |= DLPACK_FLAG_BITMASK_IS_COPIED;
  return wrap_versioned (managed, return_lent_versioned);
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
    (versioned ? delete_versioned : delete_legacy) (managed);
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
    memory = gst_dlpack_memory_import (wrap_versioned (managed, return_borrowed_versioned), stream,
                                       &error);
  else
    memory = gst_dlpack_memory_import_legacy (wrap_legacy (managed, return_borrowed_legacy), stream,
                                              &error);
  PyEval_RestoreThread (thread);
  return gdl_py_wrap (&gdl_py_memory, memory, error);
}
