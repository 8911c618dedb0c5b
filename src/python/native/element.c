/* The type Element: an element's properties, a pipeline's children, and feeding an appsrc.
 *
 * SPDX-License-Identifier: LGPL-2.1-or-later
 */

#include "native.h"

#include <gst/app/gstappsrc.h>

static PyObject *
element_child (GdlPyObject *self, PyObject *arguments)
{
  GstElement *child;
  const gchar *name;

  if (!PyArg_ParseTuple (arguments, "s", &name))
    return NULL;
  GDL_PY_WITHOUT_GIL (child = gst_bin_get_by_name (GST_BIN (self->element), name));
  if (!child)
    return PyErr_Format (PyExc_KeyError, "no element is called '%s'; give it name=%s", name, name);
  return gdl_py_wrap (&gdl_py_element, child, NULL);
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

static PyObject *
element_has_output (GdlPyObject *self, PyObject *unused)
{
  PyThreadState *thread = PyEval_SaveThread ();
  GstIterator *elements = gst_bin_iterate_recurse (GST_BIN (self->element));
  GValue sink = G_VALUE_INIT;
  const gboolean found = gst_iterator_find_custom (elements, compare_output, &sink, NULL);

  g_value_unset (&sink);
  gst_iterator_free (elements);
  PyEval_RestoreThread (thread);
  return PyBool_FromLong (found);
}

static GParamSpec *
find_property (const GdlPyObject *self, const gchar *name, GParamFlags access)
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
element_get (GdlPyObject *self, PyObject *arguments)
{
  GValue value = G_VALUE_INIT;
  const gchar *name;
  PyObject *result;

  if (!PyArg_ParseTuple (arguments, "s", &name) || !find_property (self, name, G_PARAM_READABLE))
    return NULL;
  GDL_PY_WITHOUT_GIL (g_object_get_property (G_OBJECT (self->element), name, &value));
  result = gdl_py_from_value (&value);
  gdl_py_drop ((GDestroyNotify)g_value_unset, &value);
  return result;
}

static PyObject *
element_set (GdlPyObject *self, PyObject *arguments)
{
  g_autoptr (GError) error = NULL;
  const gchar *name, *text;

  if (!PyArg_ParseTuple (arguments, "ss", &name, &text) ||
      !find_property (self, name, G_PARAM_WRITABLE))
    return NULL;
  GDL_PY_WITHOUT_GIL (gst_dlpack_element_set_property (self->element, name, text, &error));
  return gdl_py_none_or_raise (error);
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
push_sample (GstAppSrc *source, GdlPySample *sample, const gchar *stated_caps)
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
element_push (GdlPyObject *self, PyObject *arguments)
{
  const gchar *stated_caps;
  gboolean accepted;
  GdlPySample *sample;
  PyObject *object;

  if (!PyArg_ParseTuple (arguments, "Oz", &object, &stated_caps) ||
      !(sample = gdl_py_unwrap (&gdl_py_sample, object)))
    return NULL;
  GDL_PY_WITHOUT_GIL (accepted = push_sample (GST_APP_SRC (self->element), sample, stated_caps));
  return PyBool_FromLong (accepted);
}

GDL_PY_DEFINE_ACTION (element_end, gst_app_src_end_of_stream)

static PyObject *
element_set_edit_function (GdlPyObject *self, PyObject *function)
{
  Py_INCREF (function);
  GDL_PY_WITHOUT_GIL (
      gst_dlpack_edit_set_function (self->element, gdl_py_edit_frame, function, gdl_py_release));
  Py_RETURN_NONE;
}

static PyObject *
from_choices (GParamSpec *spec)
{
  const GEnumClass *values =
      G_IS_PARAM_SPEC_ENUM (spec) ? G_PARAM_SPEC_ENUM (spec)->enum_class : NULL;
  PyObject *choices = PyList_New (0);

  for (guint i = 0; choices && values && i < values->n_values; i++)
    gdl_py_append (&choices, gdl_py_from_text (values->values[i].value_nick));
  return choices;
}

/* Those of the reader where there is no @factory. */
static GParamSpec **
list_specs (const gchar *factory)
{
  g_autoptr (GObject) object = factory ? (GObject *)gst_element_factory_make (factory, NULL)
                                       : g_object_new (GST_TYPE_DLPACK_READER, NULL);

  return object ? g_object_class_list_properties (G_OBJECT_GET_CLASS (object), NULL) : NULL;
}

static PyObject *
element_properties (PyObject *no_self, PyObject *arguments)
{
  g_autofree GParamSpec **specs = NULL;
  const gchar *factory;
  PyObject *list;

  if (!PyArg_ParseTuple (arguments, "z", &factory))
    return NULL;
  GDL_PY_WITHOUT_GIL (specs = list_specs (factory));
  if (!specs)
    Py_RETURN_NONE;
  list = PyList_New (0);
  /* Only the settings of our own classes, and not those that every bin or transform has. */
  for (GParamSpec **spec = specs; list && *spec; spec++)
    if (((*spec)->flags & (G_PARAM_WRITABLE | G_PARAM_CONSTRUCT_ONLY)) == G_PARAM_WRITABLE &&
        g_str_has_prefix (g_type_name ((*spec)->owner_type), "GstDLPack"))
      gdl_py_append (&list,
                     Py_BuildValue ("(sNNN)", (*spec)->name,
                                    gdl_py_from_text (g_param_spec_get_blurb (*spec)),
                                    gdl_py_from_value (g_param_spec_get_default_value (*spec)),
                                    from_choices (*spec)));
  return list;
}

static PyMethodDef methods[] = {
    {"properties", element_properties, METH_VARARGS | METH_STATIC},
    {"child", (PyCFunction)element_child, METH_VARARGS},
    {"has_output", (PyCFunction)element_has_output, METH_NOARGS},
    {"get", (PyCFunction)element_get, METH_VARARGS},
    {"set", (PyCFunction)element_set, METH_VARARGS},
    {"push", (PyCFunction)element_push, METH_VARARGS},
    {"end", (PyCFunction)element_end, METH_NOARGS},
    {"set_edit_function", (PyCFunction)element_set_edit_function, METH_O},
    {NULL},
};

GdlPyBinding gdl_py_element = {"gstdlpack._native.Element", gst_object_unref, methods};
