/* The type Element: an element's properties, and feeding it where it is an appsrc.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

#include <gst/app/gstappsrc.h>

typedef struct {
  PyObject base;
  GstElement *element;
} Element;

static PyTypeObject *element_type;

PyObject *
gdl_py_find_element (GstElement *pipeline, const gchar *name)
{
  PyThreadState *thread = PyEval_SaveThread ();
  GstElement *element = gst_bin_get_by_name (GST_BIN (pipeline), name);
  Element *self;

  PyEval_RestoreThread (thread);
  if (!element)
    return PyErr_Format (PyExc_KeyError, "no element is called '%s'; give it name=%s", name, name);
  self = PyObject_New (Element, element_type);
  if (self)
    self->element = element;
  else
    gdl_py_drop (gst_object_unref, element);
  return (PyObject *)self;
}

static gint
compare_output (gconstpointer item, gconstpointer unused)
{
  GstElement *element = g_value_get_object (item);
  GstElementFactory *factory = gst_element_get_factory (element);

  return !GST_OBJECT_FLAG_IS_SET (element, GST_ELEMENT_FLAG_SINK) || GST_IS_BIN (element) ||
         !factory ||
         g_strv_contains ((const gchar *[]){"appsink", "fakesink", NULL},
                          GST_OBJECT_NAME (factory));
}

PyObject *
gdl_py_has_output (GstElement *pipeline)
{
  PyThreadState *thread = PyEval_SaveThread ();
  GstIterator *elements = gst_bin_iterate_recurse (GST_BIN (pipeline));
  GValue sink = G_VALUE_INIT;
  const gboolean found = gst_iterator_find_custom (elements, compare_output, &sink, NULL);

  g_value_unset (&sink);
  gst_iterator_free (elements);
  PyEval_RestoreThread (thread);
  return PyBool_FromLong (found);
}

static void
element_dealloc (Element *self)
{
  gdl_py_drop (gst_object_unref, self->element);
  gdl_py_free (&self->base);
}

static GParamSpec *
find_property (const Element *self, const gchar *name, GParamFlags access)
{
  GParamSpec *property = g_object_class_find_property (G_OBJECT_GET_CLASS (self->element), name);

  if (property && (property->flags & access))
    return property;
  PyErr_Format (PyExc_KeyError, "%s has no %s property '%s'; see gst-inspect-1.0",
                GST_OBJECT_NAME (self->element),
                access == G_PARAM_READABLE ? "readable" : "writable", name);
  return NULL;
}

static PyObject *
element_get (Element *self, PyObject *arguments)
{
  GValue value = G_VALUE_INIT;
  PyThreadState *thread;
  const gchar *name;
  PyObject *result;

  if (!PyArg_ParseTuple (arguments, "s", &name) || !find_property (self, name, G_PARAM_READABLE))
    return NULL;
  thread = PyEval_SaveThread ();
  g_object_get_property (G_OBJECT (self->element), name, &value);
  PyEval_RestoreThread (thread);
  result = gdl_py_from_value (&value);
  gdl_py_drop ((GDestroyNotify)g_value_unset, &value);
  return result;
}

static PyObject *
element_set (Element *self, PyObject *arguments)
{
  g_autoptr (GError) error = NULL;
  const gchar *name, *text;
  PyThreadState *thread;
  gboolean was_set;

  if (!PyArg_ParseTuple (arguments, "ss", &name, &text) ||
      !find_property (self, name, G_PARAM_WRITABLE))
    return NULL;
  thread = PyEval_SaveThread ();
  was_set = gst_dlpack_element_set_property (self->element, name, text, &error);
  PyEval_RestoreThread (thread);
  if (!was_set)
    return gdl_py_raise (error);
  Py_RETURN_NONE;
}

static gboolean
add_if_missing (const GstIdStr *name, const GValue *value, gpointer structure)
{
  if (!gst_structure_id_str_has_field (structure, name) && gst_value_is_fixed (value))
    gst_structure_id_str_set_value (structure, name, value);
  return TRUE;
}

/* Takes @caps, and adds what only the user's caps say, such as the frame rate. */
static GstCaps *
complete_caps (GstCaps *caps, const gchar *stated)
{
  g_autoptr (GstCaps) extra = stated ? gst_caps_from_string (stated) : NULL;
  GstStructure *structure;

  caps = gst_caps_make_writable (caps);
  structure = gst_caps_get_structure (caps, 0);
  if (extra && gst_caps_get_size (extra) &&
      gst_structure_has_name (gst_caps_get_structure (extra, 0),
                              gst_structure_get_name (structure)))
    gst_structure_foreach_id_str (gst_caps_get_structure (extra, 0), add_if_missing, structure);
  if (gst_structure_has_name (structure, "video/x-raw") &&
      !gst_structure_has_field (structure, "framerate"))
    gst_structure_set (structure, "framerate", GST_TYPE_FRACTION, 0, 1, NULL);
  return caps;
}

static gboolean
push_sample (GstAppSrc *source, PyObject *sample, const gchar *stated_caps)
{
  g_autoptr (GstCaps) caps = NULL;
  GstBuffer *buffer = gdl_py_sample_take (sample, &caps);

  if (caps && gst_caps_is_fixed (caps)) {
    caps = complete_caps (caps, stated_caps);
    gst_app_src_set_caps (source, caps);
  }
  return gst_app_src_push_buffer (source, buffer) == GST_FLOW_OK;
}

static PyObject *
element_push (Element *self, PyObject *arguments)
{
  const gchar *stated_caps;
  PyThreadState *thread;
  gboolean accepted;
  PyObject *sample;

  if (!PyArg_ParseTuple (arguments, "O&z", gdl_py_to_sample, &sample, &stated_caps))
    return NULL;
  thread = PyEval_SaveThread ();
  accepted = push_sample (GST_APP_SRC (self->element), sample, stated_caps);
  PyEval_RestoreThread (thread);
  return PyBool_FromLong (accepted);
}

static PyObject *
element_end (Element *self, PyObject *unused)
{
  PyThreadState *thread = PyEval_SaveThread ();

  gst_app_src_end_of_stream (GST_APP_SRC (self->element));
  PyEval_RestoreThread (thread);
  Py_RETURN_NONE;
}

gboolean
gdl_py_add_element (PyObject *module)
{
  static PyMethodDef methods[] = {
      {"get", (PyCFunction)element_get, METH_VARARGS},
      {"set", (PyCFunction)element_set, METH_VARARGS},
      {"push", (PyCFunction)element_push, METH_VARARGS},
      {"end", (PyCFunction)element_end, METH_NOARGS},
      {NULL},
  };
  PyType_Slot slots[] = {{Py_tp_dealloc, element_dealloc}, {Py_tp_methods, methods}, {0}};

  element_type = gdl_py_add_type (module, "gstdlpack._native.Element", sizeof (Element), slots);
  return element_type != NULL;
}
