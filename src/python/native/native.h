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

#include <gst/dlpack/dlpack.h>

/* module.c */

/* Raises the exception that suits @error, and returns NULL. */
PyObject *gdl_py_raise (const GError *error);

/* Adds a type that only C code can instantiate. The result is never released. */
PyTypeObject *gdl_py_add_type (PyObject *module, const gchar *name, gsize size, PyType_Slot *slots);

/* The last step of such a type's tp_dealloc. */
void gdl_py_free (PyObject *self);

/* interpreter.c */

/* With the GIL: calls @function without it, out of sight of any exception being raised. */
void gdl_py_drop (GDestroyNotify function, gpointer data);

/* The next three need no GIL, and are safe after the interpreter is gone. */

/* Calls @function, which may take the GIL, unless the interpreter is shutting down. */
void gdl_py_call_while_alive (GDestroyNotify function, gpointer data);

/* Calls @function, having released the GIL if this thread holds it. */
void gdl_py_call_unlocked (GDestroyNotify function, gpointer data);

/* Drops a reference to a PyObject. */
void gdl_py_release (gpointer object);

gboolean gdl_py_add_interpreter (PyObject *module);

/* values.c */

/* Text that may be NULL, or not UTF-8. */
PyObject *gdl_py_from_text (const gchar *text);
/* The same, without the secrets of any URI in it. */
PyObject *gdl_py_from_redacted (const gchar *text);
PyObject *gdl_py_from_value (const GValue *value);
PyObject *gdl_py_from_structure (const GstStructure *structure);

/* Its type, its element, its text or structure name, and its fields. */
PyObject *gdl_py_from_message (GstMessage *message);

/* memory.c */

/* Takes @memory. Where it is NULL, raises @error. */
PyObject *gdl_py_from_memory (GstMemory *memory, const GError *error);

/* Converters for `O&`: a borrowed GstMemory; a gpointer from an int; a stream, None for none. */
int gdl_py_to_memory (PyObject *object, void *memory);
int gdl_py_to_pointer (PyObject *object, void *pointer);
int gdl_py_to_stream (PyObject *object, void *stream);

gboolean gdl_py_add_memory (PyObject *module);

/* audit.c */

gboolean gdl_py_add_audit (PyObject *module);

/* capsule.c */

gboolean gdl_py_add_capsule (PyObject *module);

/* sample.c */

/* Takes @buffer and @caps (nullable). */
PyObject *gdl_py_from_sample (GstBuffer *buffer, GstCaps *caps);

/* Takes the buffer out of a Sample, so that elements find it writable, and leaves an empty one.
 * @caps gets a new reference or NULL. Call it without the GIL. */
GstBuffer *gdl_py_sample_take (PyObject *sample, GstCaps **caps);

/* A converter for `O&` that checks the type and gives the borrowed PyObject. */
int gdl_py_to_sample (PyObject *object, void *sample);

gboolean gdl_py_add_sample (PyObject *module);

/* element.c */

PyObject *gdl_py_find_element (GstElement *pipeline, const gchar *name);

/* Whether @pipeline has a sink whose output outlasts it, such as a file. */
PyObject *gdl_py_has_output (GstElement *pipeline);

gboolean gdl_py_add_element (PyObject *module);

/* file.c */

/* @object is a _locations.Bytes. NULL with an exception. */
GInputStream *gdl_py_to_input_stream (PyObject *object);

/* pipeline.c */

gboolean gdl_py_add_pipeline (PyObject *module);

/* properties.c */

gboolean gdl_py_add_properties (PyObject *module);

/* reader.c */

/* Raises @error, which is that of a reader or a video in a forked child, and gives FALSE. */
gboolean gdl_py_refuse_inherited (const GError *error);

/* Copies a list of bytes. NULL with an exception. */
gchar **gdl_py_to_strings (PyObject *list);

/* Its memory, each row's source and length, and each frame's number and time. */
PyObject *gdl_py_from_batch (GstDLPackBatch *batch);

gboolean gdl_py_add_reader (PyObject *module);

/* streams.c */

gboolean gdl_py_add_streams (PyObject *module);

/* video.c */

gboolean gdl_py_add_video (PyObject *module);
