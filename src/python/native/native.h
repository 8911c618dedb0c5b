/* What the files of the extension gstdlpack._native share.
 *
 * One rule keeps it free of deadlocks: no thread holds the GIL while it takes a lock of GStreamer's
 * or drops a reference that may be the last. Streaming threads can then always take the GIL.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "app/source-scheduler.h"

/* @statement must not leave by a jump. */
#define GDL_PY_WITHOUT_GIL(statement)             \
  G_STMT_START                                    \
  {                                               \
    PyThreadState *thread = PyEval_SaveThread (); \
    statement;                                    \
    PyEval_RestoreThread (thread);                \
  }                                               \
  G_STMT_END

/* These define a method with no arguments, which calls @function on what is wrapped, without the
 * GIL. The first gives None, and the second what @convert makes of the result. */
#define GDL_PY_DEFINE_ACTION(name, function)                  \
  static PyObject *name (GdlPyObject *self, PyObject *unused) \
  {                                                           \
    GDL_PY_WITHOUT_GIL (function (self->wrapped));            \
    Py_RETURN_NONE;                                           \
  }
#define GDL_PY_DEFINE_QUERY(name, function, convert)          \
  static PyObject *name (GdlPyObject *self, PyObject *unused) \
  {                                                           \
    __typeof__ (function (NULL)) result;                      \
    GDL_PY_WITHOUT_GIL (result = function (self->wrapped));   \
    return convert (result);                                  \
  }

/* A type of the module, which only C code can instantiate. */
typedef struct {
  const gchar *type_name;
  GDestroyNotify release; /* of what an instance wraps; called without the GIL */
  PyMethodDef *methods;
  PyTypeObject *type; /* made as the module loads, and never released */
} GdlPyBinding;

extern GdlPyBinding gdl_py_element, gdl_py_memory, gdl_py_pipeline, gdl_py_publisher, gdl_py_reader,
    gdl_py_sample, gdl_py_scheduler, gdl_py_streams, gdl_py_video;

typedef struct GdlPySample GdlPySample;

/* An instance of any of those types. */
typedef struct {
  PyObject base;
  const GdlPyBinding *binding;
  union {
    gpointer wrapped;
    GstElement *element;
    GstMemory *memory;
    GstDLPackRunner *runner;
    GstDLPackPublisher *publisher;
    GstDLPackReader *reader;
    GdlPySample *sample;
    GdlSourceScheduler *scheduler;
    GstDLPackStreams *streams;
    GstDLPackVideo *video;
  };
} GdlPyObject;

/* module.c */

/* Raises the exception that suits @error, and returns NULL. */
PyObject *gdl_py_raise (const GError *error);

/* Ends the exception that is being raised, and gives it as the %S or %R of @format, or NULL. */
gchar *gdl_py_take_exception (const gchar *format);
/* Raises @error, or gives None where there is none. */
PyObject *gdl_py_none_or_raise (const GError *error);

/* Takes @wrapped. Where it is NULL, raises @error. */
PyObject *gdl_py_wrap (const GdlPyBinding *binding, gpointer wrapped, const GError *error);

/* What @object wraps, borrowed. NULL with an exception where it is of another type. */
gpointer gdl_py_unwrap (const GdlPyBinding *binding, PyObject *object);

/* capsule.c */

PyObject *gdl_py_to_capsule (PyObject *module, PyObject *arguments);
PyObject *gdl_py_from_capsule (PyObject *module, PyObject *arguments);

/* edit.c */

/* A GstDLPackEditFunc. @function is a reference to an _EditFunction of _native.pyi. */
gboolean gdl_py_edit_frame (GstDLPackEditFrame *frame, gpointer function, GError **error);

/* Gives @buffer the objects of a list from _results.list_changes(). @buffer is replaced where it is
 * shared. FALSE with an exception. */
gboolean gdl_py_set_objects (GstBuffer **buffer, PyObject *list);

/* interpreter.c */

PyObject *gdl_py_shut_down (PyObject *module, PyObject *unused);

/* With the GIL: calls @function without it, out of sight of any exception being raised. */
void gdl_py_drop (GDestroyNotify function, gpointer data);

/* The next three need no GIL, and are safe after the interpreter is gone. */

/* Calls @function, which may take the GIL, unless the interpreter is shutting down. */
void gdl_py_call_while_alive (GDestroyNotify function, gpointer data);

/* Calls @function, having released the GIL if this thread holds it. */
void gdl_py_call_unlocked (GDestroyNotify function, gpointer data);

/* Drops a reference to a PyObject. */
void gdl_py_release (gpointer object);

/* values.c */

/* Takes @item. Where that is NULL with an exception, or there is no room, it clears *@list. */
void gdl_py_append (PyObject **list, PyObject *item);

/* Text that may be NULL, or not UTF-8. */
PyObject *gdl_py_from_text (const gchar *text);
/* The same, without the secrets of any URI in it. */
PyObject *gdl_py_from_redacted (const gchar *text);
PyObject *gdl_py_from_time (GstClockTime time);
PyObject *gdl_py_from_value (const GValue *value);
/* None for NULL. */
PyObject *gdl_py_from_structure (const GstStructure *structure);
PyObject *gdl_py_take_structure (GstStructure *structure);

/* Its type, its element, its text or structure name, and its fields. None for NULL. */
PyObject *gdl_py_from_message (GstMessage *message);

/* Its memory, each row's source and length, and each frame's number and time. None for NULL. */
PyObject *gdl_py_from_batch (GstDLPackBatch *batch);

/* Converters for `O&`: a GStrv, for the caller to free, from a list of bytes; a GstClockTime from
 * seconds; a borrowed GstMemory; a gpointer from an int; a stream, None for none. */
int gdl_py_to_strings (PyObject *list, void *strings);
int gdl_py_to_timeout (PyObject *seconds, void *timeout);
int gdl_py_to_memory (PyObject *object, void *memory);
int gdl_py_to_pointer (PyObject *object, void *pointer);
int gdl_py_to_stream (PyObject *object, void *stream);

/* sample.c */

/* Takes @buffer and @caps (nullable). */
PyObject *gdl_py_from_sample (GstBuffer *buffer, GstCaps *caps);

/* Takes the buffer out of @sample, so that elements find it writable, and leaves an empty one.
 * @caps gets a new reference or NULL. Call it without the GIL. */
GstBuffer *gdl_py_sample_take (GdlPySample *sample, GstCaps **caps);

/* A new reference. Call it without the GIL. */
GstBuffer *gdl_py_sample_get_buffer (GdlPySample *sample);

/* file.c */

/* @object is a _locations.Bytes. NULL with an exception. */
GInputStream *gdl_py_to_input_stream (PyObject *object);
