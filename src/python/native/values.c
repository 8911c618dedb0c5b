/* The library's values as Python's, and back.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

void
gdl_py_append (PyObject **list, PyObject *item)
{
  if (!item || (*list && PyList_Append (*list, item) < 0))
    Py_CLEAR (*list);
  Py_XDECREF (item);
}

PyObject *
gdl_py_from_time (GstClockTime time)
{
  return GST_CLOCK_TIME_IS_VALID (time) ? PyLong_FromUnsignedLongLong (time) : Py_NewRef (Py_None);
}

PyObject *
gdl_py_from_text (const gchar *text)
{
  if (!text)
    Py_RETURN_NONE;
  return PyUnicode_DecodeUTF8 (text, (Py_ssize_t)strlen (text), "replace");
}

static PyObject *
from_items (const GValue *value, guint size, const GValue *(*get_item) (const GValue *, guint))
{
  PyObject *list = PyList_New (0);

  for (guint i = 0; list && i < size; i++)
    gdl_py_append (&list, gdl_py_from_value (get_item (value, i)));
  return list;
}

static PyObject *
from_number (const GValue *value, GType widest)
{
  g_auto (GValue) wide = G_VALUE_INIT;

  g_value_transform (value, g_value_init (&wide, widest));
  if (widest == G_TYPE_DOUBLE)
    return PyFloat_FromDouble (g_value_get_double (&wide));
  if (widest == G_TYPE_UINT64)
    return PyLong_FromUnsignedLongLong (g_value_get_uint64 (&wide));
  return PyLong_FromLongLong (g_value_get_int64 (&wide));
}

static PyObject *
from_enum (const GValue *value)
{
  const GEnumValue *known =
      g_enum_get_value (g_type_class_peek (G_VALUE_TYPE (value)), g_value_get_enum (value));

  return known ? gdl_py_from_text (known->value_nick) : from_number (value, G_TYPE_INT64);
}

/* As they are typed. gst_value_serialize() gives their descriptions. */
static PyObject *
from_flags (const GValue *value)
{
  GFlagsClass *known = g_type_class_peek (G_VALUE_TYPE (value));
  g_autoptr (GString) nicks = g_string_new (NULL);
  guint rest = g_value_get_flags (value);

  do {
    const GFlagsValue *first = g_flags_get_first_value (known, rest);

    if (!first)
      return PyLong_FromUnsignedLong (g_value_get_flags (value));
    g_string_append_printf (nicks, "%s%s", nicks->len ? "+" : "", first->value_nick);
    rest &= ~first->value;
  } while (rest);
  return gdl_py_from_text (nicks->str);
}

static PyObject *
from_other (const GValue *value)
{
  g_autofree gchar *text = NULL;

  if (GST_VALUE_HOLDS_ARRAY (value))
    return from_items (value, gst_value_array_get_size (value), gst_value_array_get_value);
  if (GST_VALUE_HOLDS_LIST (value))
    return from_items (value, gst_value_list_get_size (value), gst_value_list_get_value);
  if (g_value_fits_pointer (value) && !g_value_peek_pointer (value))
    Py_RETURN_NONE;
  if (GST_VALUE_HOLDS_STRUCTURE (value))
    return gdl_py_from_structure (gst_value_get_structure (value));
  if (G_VALUE_HOLDS (value, GST_TYPE_MEMORY) && gst_is_dlpack_memory (g_value_get_boxed (value)))
    return gdl_py_wrap (&gdl_py_memory, g_value_dup_boxed (value), NULL);
  text = GST_VALUE_HOLDS_CAPS (value) ? gst_caps_to_string (gst_value_get_caps (value))
                                      : gst_value_serialize (value);
  if (!text)
    text = g_strdup_value_contents (value);
  return gdl_py_from_text (text);
}

PyObject *
gdl_py_from_value (const GValue *value)
{
  switch (G_TYPE_FUNDAMENTAL (G_VALUE_TYPE (value))) {
    case G_TYPE_BOOLEAN:
      return PyBool_FromLong (g_value_get_boolean (value));
    case G_TYPE_CHAR:
    case G_TYPE_INT:
    case G_TYPE_LONG:
    case G_TYPE_INT64:
      return from_number (value, G_TYPE_INT64);
    case G_TYPE_UCHAR:
    case G_TYPE_UINT:
    case G_TYPE_ULONG:
    case G_TYPE_UINT64:
      return from_number (value, G_TYPE_UINT64);
    case G_TYPE_FLOAT:
    case G_TYPE_DOUBLE:
      return from_number (value, G_TYPE_DOUBLE);
    case G_TYPE_STRING:
      return gdl_py_from_text (g_value_get_string (value));
    case G_TYPE_ENUM:
      return from_enum (value);
    case G_TYPE_FLAGS:
      return from_flags (value);
    default:
      return from_other (value);
  }
}

PyObject *
gdl_py_from_structure (const GstStructure *structure)
{
  PyObject *fields = structure ? PyDict_New () : Py_NewRef (Py_None);

  for (gint i = 0; structure && fields && i < gst_structure_n_fields (structure); i++) {
    const gchar *name = gst_structure_nth_field_name (structure, i);
    PyObject *value = gdl_py_from_value (gst_structure_get_value (structure, name));

    if (!value || PyDict_SetItemString (fields, name, value) < 0)
      Py_CLEAR (fields);
    Py_XDECREF (value);
  }
  return fields;
}

PyObject *
gdl_py_take_structure (GstStructure *structure)
{
  g_autoptr (GstStructure) taken = structure;

  return gdl_py_from_structure (taken);
}

PyObject *
gdl_py_from_redacted (const gchar *text)
{
  g_autofree gchar *redacted = gst_dlpack_redact_uris (text);

  return gdl_py_from_text (redacted);
}

PyObject *
gdl_py_from_message (GstMessage *message)
{
  if (!message)
    Py_RETURN_NONE;

  const gchar *source = GST_MESSAGE_SRC (message) ? GST_MESSAGE_SRC_NAME (message) : "";
  const GstStructure *structure = gst_message_get_structure (message);
  const gchar *kind = GST_MESSAGE_TYPE_NAME (message);
  g_autoptr (GError) error = NULL;
  g_autofree gchar *debug = NULL;
  const GstStructure *details = gst_message_get_details (message);

  if (GST_MESSAGE_TYPE (message) == GST_MESSAGE_ELEMENT && structure)
    return Py_BuildValue ("(sNsN)", kind, gdl_py_from_text (source),
                          gst_structure_get_name (structure), gdl_py_from_structure (structure));
  if (GST_MESSAGE_TYPE (message) == GST_MESSAGE_ERROR)
    gst_message_parse_error (message, &error, &debug);
  else if (GST_MESSAGE_TYPE (message) == GST_MESSAGE_WARNING)
    gst_message_parse_warning (message, &error, &debug);
  return Py_BuildValue ("(sNN{sNsz})", kind, gdl_py_from_text (source),
                        gdl_py_from_redacted (error ? error->message : ""), "debug",
                        gdl_py_from_redacted (debug), "copy",
                        details ? gst_structure_get_string (details, "copy") : NULL);
}

PyObject *
gdl_py_from_batch (GstDLPackBatch *batch)
{
  if (!batch)
    Py_RETURN_NONE;

  GstMemory *memory = gst_dlpack_batch_get_memory (batch);
  const DLTensor *tensor = gst_dlpack_memory_get_tensor (memory);
  PyObject *sources = PyList_New (0), *lengths = PyList_New (0);
  PyObject *numbers = PyList_New (0), *times = PyList_New (0);

  for (guint row = 0; row < tensor->shape[0]; row++) {
    GstClockTime pts;
    guint source;

    gdl_py_append (&lengths,
                   PyLong_FromUnsignedLong (gst_dlpack_batch_get_row (batch, row, &source)));
    gdl_py_append (&sources, PyLong_FromUnsignedLong (source));
    for (guint i = 0; i < (tensor->ndim == 5 ? tensor->shape[1] : 1); i++) {
      gdl_py_append (
          &numbers, PyLong_FromUnsignedLongLong (gst_dlpack_batch_get_frame (batch, row, i, &pts)));
      gdl_py_append (&times, gdl_py_from_time (pts));
    }
  }
  return Py_BuildValue ("(NNNNN)", gdl_py_wrap (&gdl_py_memory, gst_memory_ref (memory), NULL),
                        sources, lengths, numbers, times);
}

int
gdl_py_to_strings (PyObject *list, void *strings)
{
  const Py_ssize_t count = PyList_Size (list);
  GStrv copies = *(GStrv *)strings = g_new0 (gchar *, MAX (count, 0) + 1);
  gchar *text;

  for (Py_ssize_t i = 0;
       i < count && PyBytes_AsStringAndSize (PyList_GetItem (list, i), &text, NULL) == 0; i++)
    copies[i] = g_strdup (text);
  return !PyErr_Occurred ();
}

int
gdl_py_to_timeout (PyObject *seconds, void *timeout)
{
  const double value = PyFloat_AsDouble (seconds);

  *(GstClockTime *)timeout = (GstClockTime)(MAX (value, 0) * GST_SECOND);
  return !PyErr_Occurred ();
}

int
gdl_py_to_memory (PyObject *object, void *memory)
{
  return (*(GstMemory **)memory = gdl_py_unwrap (&gdl_py_memory, object)) != NULL;
}

int
gdl_py_to_pointer (PyObject *object, void *pointer)
{
  *(gpointer *)pointer = PyLong_AsVoidPtr (object);
  return !PyErr_Occurred ();
}

int
gdl_py_to_stream (PyObject *object, void *stream)
{
  if (object != Py_None)
    return gdl_py_to_pointer (object, stream);
  *(gpointer *)stream = GST_DLPACK_NO_STREAM;
  return TRUE;
}
